"""The activities of a log's workflow. They add to `drive` only what Temporal needs."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from temporalio import activity

from elsai._concurrency.threads import in_io_thread
from elsai.agent import Agent
from elsai.core.events import AfterToolsEvent, Event
from elsai.errors import ConfigError, LogFormatError
from elsai.runtime import Sender, Session, Terms
from elsai.scheduling.drive import drive
from elsai.scheduling.roster import Roster
from elsai.stores import Store
from elsai.temporal._workflow import CANCEL, DRIVE

_SLICE_SECONDS = 600  # then the log goes back to the queue, so that no worker keeps one for ever
_BEAT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 1  # of a workflow, whose timer would put its log in the queue whatever the backlog


class Activities:
    """What a worker does for the logs of one agent."""

    def __init__(self, roster: Roster, agent_name: str, worker_is_stopping: asyncio.Event) -> None:
        self._roster = roster
        self._agent_name = agent_name
        self._worker_is_stopping = worker_is_stopping

    @activity.defn(name=DRIVE)
    async def drive(self, session_id: str) -> float | None:
        """Give the seconds until the log needs a worker again, or `None` to leave that to the sweep."""
        async with self._roster.agent_on(self._agent_name, session_id) as agent:
            due = await _Shift(agent, self._worker_is_stopping).work()
        if due is None:
            return None
        seconds = max((due - datetime.now(UTC)).total_seconds(), 0)
        return seconds if seconds <= _LONGEST_WAIT_SECONDS else None

    @activity.defn(name=CANCEL)
    async def cancel(self, session_id: str) -> None:
        """Leave a cancel for the log. It counts once, however often Temporal tries this."""
        terms = Terms(key=f"{CANCEL} {activity.info().workflow_run_id}")
        session = Session(self._roster.store, session_id)
        with suppress(ConfigError, LogFormatError):  # it was erased, or no worker can run it
            await in_io_thread(Sender(session.live, session.seed).cancel, terms)


class _Shift:
    """Drives one log with a heartbeat, until the log rests or this worker must hand it over."""

    def __init__(self, agent: Agent[Any], worker_is_stopping: asyncio.Event) -> None:
        self._agent = agent
        self._worker_is_stopping = worker_is_stopping
        self._slice_ends_at = time.monotonic() + _SLICE_SECONDS
        self._is_dismissed = False
        agent.subscribe(self._suspend_if_the_slice_is_over, AfterToolsEvent)

    async def work(self) -> datetime | None:
        driving = asyncio.create_task(self._drive())
        while not driving.done():
            activity.heartbeat()
            if self._must_hand_over:
                self._agent.suspend()
            try:
                await asyncio.wait([driving], timeout=_BEAT_SECONDS)
            except asyncio.CancelledError:  # Temporal has cancelled the activity, which is not the run
                self._is_dismissed = True
        return driving.result()

    @property
    def _must_hand_over(self) -> bool:
        return self._is_dismissed or self._worker_is_stopping.is_set()

    @property
    def _slice_is_over(self) -> bool:
        return time.monotonic() > self._slice_ends_at

    async def _drive(self) -> datetime | None:
        if activity.info().attempt > 1:  # Temporal has given up on the last worker, which may be only frozen
            await in_io_thread(_fence_off_writer, self._agent.store, self._agent.session_id)
        return await drive(self._agent, lambda: self._must_hand_over or self._slice_is_over)

    def _suspend_if_the_slice_is_over(self, _: Event) -> None:
        if self._slice_is_over:
            self._agent.suspend()


def _fence_off_writer(store: Store, session_id: str) -> None:
    head = store.head(session_id)
    is_a_scripts_run = head.status == "unfinished" and head.plan.wake_at is None
    if head.has_writer and not is_a_scripts_run:
        store.release(store.claim(session_id, lambda _: None, force=True))
