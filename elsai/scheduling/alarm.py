"""Firing one schedule of one agent, whenever it is due. A firing only leaves a prompt, as `submit` does."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace

from elsai._concurrency.own_threads import in_own_thread
from elsai._concurrency.threads import call_store
from elsai.core import orders
from elsai.errors import ConfigError, ConflictError, ElsaiError, StoreError
from elsai.runtime import AgentDefinition, Invoke
from elsai.runtime.definition.commands import label_of_a_namesake
from elsai.runtime.definition.cron import Cron
from elsai.runtime.definition.schedule import Schedule, check_prompt, labels_for
from elsai.runtime.marks import DUE_KEY, SKIPPED_KEY
from elsai.scheduling.firings import Owed, Progress, ScheduleRecord, is_unfinished, owed
from elsai.stores import Store

MAX_MISSED = 1000

_LOOK_SECONDS = 60  # at the latest, since other workers may have changed the record
_FIRST_RETRY_SECONDS = 1
_NAP_SECONDS = 1  # between looks at this machine's clock, which may jump
_GIVE_WAY_SECONDS = 0.05  # to a worker that was quicker
_MAX_PROMPT_SECONDS = 60

logger = logging.getLogger("elsai")


class Alarm:
    """One worker's part in a schedule. Any number may have one on the same store."""

    def __init__(self, schedule: Schedule, definition: AgentDefinition, store: Store) -> None:
        self._schedule = schedule
        self._definition = definition
        self._store = store
        self._cron = Cron(" ".join(schedule.cron.split()), schedule.timezone)
        self._record = ScheduleRecord(store, str(definition.name), schedule.name)
        self._title = f"Schedule {schedule.name!r} of {definition.name!r}"
        self._started: datetime | None = None

    def describe(self) -> str:
        """Say when it fires next, and when it last did. This blocks."""
        now = self._store.now()
        progress = self._record.read() or Progress(self._cron, now)
        upcoming = next(self._cron.times_after(max(now, progress.through)), None)
        text = f"{self._title} is next due {'at no time' if upcoming is None else self._shown(upcoming)}."
        if progress.last is not None:
            text += f" It last fired for {self._shown(progress.last.due)}, in log {progress.last.log}."
        return text

    async def prepare(self) -> None:
        """Have the schedule count from now, unless it counts already."""
        with suppress(StoreError):  # the first look tries again, and tells of it
            await call_store(self._store, self._look)

    async def keep_firing(self) -> None:
        """Fire on time until cancelled. It outlasts any error, and the firing that failed is still owed."""
        retry = _FIRST_RETRY_SECONDS
        while True:
            try:
                upcoming = await self.fire_what_is_due()
                since = datetime.now(UTC)  # first, so that a jump of the clock shows in one of the two
                now = await call_store(self._store, self._store.now)
                seconds = _LOOK_SECONDS if upcoming is None else (upcoming - now).total_seconds()
                retry = _FIRST_RETRY_SECONDS
            except Exception:
                logger.exception("%s could not fire, and tries again in %d s.", self._title, retry)
                since = datetime.now(UTC)
                seconds, retry = retry, min(2 * retry, _LOOK_SECONDS)
            await _sleep(min(seconds, _LOOK_SECONDS), since)

    async def fire_what_is_due(self) -> datetime | None:
        """Fire all that is owed by now, and give the next time, if there is one."""
        while True:
            with suppress(ConflictError):
                return await self._catch_up()
            await asyncio.sleep(_GIVE_WAY_SECONDS)

    async def _catch_up(self) -> datetime | None:
        progress, now, (times, dropped_from) = await call_store(self._store, self._look)
        if dropped_from is not None:
            progress = await call_store(self._store, self._drop, progress, dropped_from, times[0])
        for due in times:
            progress = await self._fire(progress, due)
            await asyncio.sleep(0)  # a store in memory would else keep the event loop for all of them
        if progress.cron != self._cron or progress.removed is not None:
            progress = replace(progress, cron=self._cron, through=max(progress.through, now), removed=None)
            await call_store(self._store, self._record.write, progress)
        return next(self._cron.times_after(max(progress.through, now)), None)

    def _look(self) -> tuple[Progress, datetime, Owed]:
        """Read the progress, and begin it if it is new or has lapsed. This blocks."""
        now = self._store.now()
        started = self._started = self._started or now
        progress = self._record.read()
        if progress is None:
            progress = Progress(self._cron, started)
            self._record.write(progress)
        elif progress.has_lapsed_by(started):
            removed = progress.removed
            progress = Progress(self._cron, max(progress.through, started), progress.last)
            self._record.write(progress)
            logger.warning("%s was removed on %s, so it counts from now.", self._title, f"{removed:%Y-%m-%d}")
        progress = self._with_own_labels(progress)
        return progress, now, owed(progress, self._cron, started, now, 1 if self._runs_one else MAX_MISSED)

    def _with_own_labels(self, progress: Progress) -> Progress:
        """Refuse a namesake, since each time would fire for only one of the two."""
        labels = self._definition.labels
        if (key := label_of_a_namesake(self._definition, progress.agent_labels)) is not None:
            raise ConfigError(
                f"{self._title} belongs to an agent of that name with another {key!r}. Give each a "
                "name of its own. If the label has only changed, move it from the agent to the schedule."
            )
        if labels.items() <= progress.agent_labels.items():
            return progress
        progress = replace(progress, agent_labels={**progress.agent_labels, **labels})
        self._record.write(progress)
        return progress

    @property
    def _runs_one(self) -> bool:
        """Whether only the latest of missed firings runs. Several would overlap."""
        return self._schedule.missed == "last" or self._schedule.overlap == "skip"

    def _drop(self, progress: Progress, first: datetime, first_kept: datetime) -> Progress:
        """Pass over the missed firings that are not to run. This blocks."""
        progress = progress.skipping(first, through=first_kept - timedelta(seconds=1))
        self._record.write(progress)
        logger.log(
            logging.WARNING if self._runs_one else logging.ERROR,
            "%s drops its missed firings from %s on, and goes on at %s: it runs only the latest%s.",
            self._title,
            self._shown(first),
            self._shown(first_kept),
            "" if self._runs_one else f" {MAX_MISSED:,}",
        )
        return progress

    async def _fire(self, progress: Progress, due: datetime) -> Progress:
        store, last = self._store, progress.last
        must_not_overlap = self._schedule.overlap == "skip"
        if must_not_overlap and last is not None and await call_store(store, is_unfinished, store, last):
            progress = progress.skipping(due, through=due)
            await call_store(store, self._record.write, progress)
            logger.warning(
                "%s skips %s, since log %r is unfinished.", self._title, self._shown(due), last.log
            )
            return progress

        metadata = {DUE_KEY: self._local(due).isoformat()}
        if progress.skipped_from is not None:
            metadata[SKIPPED_KEY] = self._local(progress.skipped_from).isoformat()
        labels = self._definition.labels | labels_for(self._schedule.name, self._schedule.labels)
        prompt = orders.Prompt(
            messages=list(Invoke.of(self._definition, None, await self._prompt_for(due)).messages),
            labels=labels,
            agent_labels=self._definition.labels,
            metadata=metadata,
        )
        return await call_store(store, self._record.fire, progress, due, prompt)

    async def _prompt_for(self, due: datetime) -> Any:
        """A function runs in a thread of its own, so a slow one holds up only its schedule."""
        prompt: Any = self._schedule.prompt
        if not callable(prompt):
            return prompt
        try:
            prompt = await _within(_MAX_PROMPT_SECONDS, _call(prompt, self._local(due)))
            check_prompt(prompt)
        except BaseException as error:
            if _is_being_cancelled():
                raise
            raise ElsaiError(
                f"{self._title} has no prompt for {self._shown(due)}, which stays due: {error!r}"
            ) from error
        return prompt

    def _local(self, moment: datetime) -> datetime:
        return moment.astimezone(self._cron.zone)

    def _shown(self, moment: datetime) -> str:
        return f"{self._local(moment):%Y-%m-%d %H:%M %Z}"


async def _call(function: Callable[[datetime], Any], due: datetime) -> Any:
    result = await in_own_thread(partial(function, due), "elsai-schedule")
    return await result if inspect.isawaitable(result) else result


async def _within(seconds: float, work: Awaitable[Any]) -> Any:
    """Give the result of some work, or raise `TimeoutError` once `_sleep` would have ended."""
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(None) as limit:

            async def run_out() -> None:
                await _sleep(seconds, datetime.now(UTC))
                limit.reschedule(loop.time())

            timer = loop.create_task(run_out())
            try:
                return await work
            finally:
                timer.cancel()
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimeoutError(f"It has taken over {seconds} seconds.") from None


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def _sleep(seconds: float, since: datetime) -> None:
    """Wait so long, or until the clock says so, as it may sooner on a machine that was suspended."""
    until = since + timedelta(seconds=seconds)
    while seconds > 0 and datetime.now(UTC) < until:
        await asyncio.sleep(min(seconds, _NAP_SECONDS))
        seconds -= _NAP_SECONDS
