"""The steps of a run that concern what it waits for: timers, signals and expiries.

An answer or a signal, and its deadline, never both count. An order is stamped by the store's clock while it
holds its log's lock. So a run that has read that clock, and then taken the lock, sees every order that was
stamped earlier. It takes those first, and only then lets anything expire.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from elsai.core import orders
from elsai.core.loop import waiting
from elsai.core.loop.batch import STARTED
from elsai.core.loop.signals import ending_by_a_signal
from elsai.core.loop.stopping import StopRequest
from elsai.core.loop.waiting import has_come
from elsai.core.machine import RETRYING
from elsai.errors import ConfigError
from elsai.runtime.definition.commands import Command, resume_for
from elsai.runtime.effects.active_agent import ActiveAgent
from elsai.runtime.effects.answers import answer_events
from elsai.runtime.effects.call_steps import CallSteps
from elsai.runtime.effects.recorder import Recorder
from elsai.runtime.log.writer import LogWriter
from elsai.runtime.output.committer import Committer
from elsai.runtime.stop import StopSignal

_WORKERS_PATIENCE = timedelta(seconds=5)


class WaitSteps:
    """Takes those steps for the agent that is answering."""

    def __init__(
        self,
        command: Command,
        agent: ActiveAgent,
        calls: CallSteps,
        recorder: Recorder,
        committer: Committer,
        writer: LogWriter,
        stop: StopSignal,
        *,
        is_confined: bool,
    ) -> None:
        self._is_confined = is_confined  # to an eval's sandbox, which ends its waits without a clock
        self._command = command
        self._agent = agent
        self._calls = calls
        self._recorder = recorder
        self._committer = committer
        self._state = writer.state
        self._store = writer.store
        self._intake = writer.intake
        self._stop = stop

    async def is_anything_to_do(self) -> bool:
        """Whether a run that would begin with a pause would get past it."""
        if self._stays_for_a_backoff():
            return True
        deadline = self._next_deadline()
        return deadline is not None and deadline <= await self._now()

    async def pause(self) -> bool:
        """End what is due, or else wait out a backoff. Say whether the run goes on."""
        if await self._end_what_is_due():
            return True
        if not self._stays_for_a_backoff():
            return False
        await self._committer.commit_before_effect()
        timer = waiting.next_timer_at(self._state)
        assert timer is not None, "a backoff is one"
        if not self._stop.request and await self._sleep_until(timer):
            await self._recorder.record(waiting.timer_event(self._state))
        return True

    async def await_calls(self) -> None:
        """Wait for a running tool, but no longer than until another call's wait can end."""
        if await self._end_what_is_due():
            return
        with self._alarm(self._agent.tool_runner.wake, await self._seconds_to(self._next_deadline())):
            await self._calls.await_next()

    async def take_submitted_answers(self) -> bool:
        """Log the signals that wait, and the answers that are in time. Say whether there were any."""
        seq = self._state.seq
        await self._receive_signals()
        for order in self._intake.answers:
            await self._take_if_in_time(order)
        return self._state.seq > seq

    def _stays_for_a_backoff(self) -> bool:
        """A worker is not held for long. A sub-agent can leave only a tool's backoff to its caller."""
        next_try = waiting.next_try_at(self._state)
        if next_try is None or (self._is_confined and self._state.phase is not RETRYING):
            return False
        is_a_sub_agents_model = self._command.caller is not None and self._state.phase is RETRYING
        may_let_go = self._command.is_taken_up_later and not is_a_sub_agents_model
        return not (may_let_go and next_try - datetime.now(UTC) > _WORKERS_PATIENCE)

    def _next_expiry(self) -> datetime | None:
        decides_for_itself = self._command.caller is None and not self._is_confined
        return waiting.next_expiry_at(self._state) if decides_for_itself else None

    def _next_deadline(self) -> datetime | None:
        return min(filter(None, [waiting.next_timer_at(self._state), self._next_expiry()]), default=None)

    async def _end_what_is_due(self) -> bool:
        """Log new signals, and the deadlines that have passed. Say whether there were any."""
        seq = self._state.seq
        if self._intake.has_new_signals:
            await self._receive_signals()
        if self._next_deadline() is not None:
            now = await self._now()
            while has_come(waiting.next_timer_at(self._state), now):
                await self._recorder.record(waiting.timer_event(self._state))
            if has_come(self._next_expiry(), now):
                await self._expire(now)
        return self._state.seq > seq

    async def _expire(self, now: datetime) -> None:
        """Let what was due by `now` expire, unless its answer or signal was sent in time."""
        state = self._state
        await self._committer.commit_even_if_empty()  # which waits for the log's lock
        await self.take_submitted_answers()
        while not state.ending.is_broken_off and (ending := ending_by_a_signal(state.current, state.batch)):
            await self._recorder.record(ending)
        while has_come(self._next_expiry(), now):
            await self._recorder.record(waiting.expiry_event(state))

    async def _receive_signals(self) -> None:
        await self._committer.look_for_orders()
        await self._committer.receive_signals()

    async def _take_if_in_time(self, order: orders.Taken) -> None:
        """Log submitted answers. Any that are late or unfit are left for a worker to refuse."""
        state = self._state
        assert isinstance(order.content, orders.Answers), "the intake keeps only answers there"
        if (still_open := order.content.still_open(state)) is None:
            return
        try:
            command = resume_for(replace(order, content=still_open))
            answers = answer_events(command, state, self._agent.inputs)
        except ConfigError:
            return
        takeable = [each for each in answers if state.batch.calls[each.call].stage is not STARTED]
        if len(takeable) == len(answers):
            self._intake.taken[order.id] = still_open
        for answer in takeable:
            await self._calls.record_answer(answer)

    async def _sleep_until(self, timer: datetime) -> bool:
        """Say whether it has slept so long. A signal, an expiry or a request to stop ends it early."""
        seconds = (timer - datetime.now(UTC)).total_seconds()
        alarm = asyncio.Event()
        to_the_expiry = await self._seconds_to(self._next_expiry())
        scope = self._stop.scope(StopRequest.SUSPEND)
        with self._alarm(alarm.set, to_the_expiry), scope, suppress(TimeoutError):
            await asyncio.wait_for(alarm.wait(), seconds)
        return not (alarm.is_set() or scope.was_interrupted)

    @contextmanager
    def _alarm(self, ring: Callable[[], None], seconds: float | None) -> Iterator[None]:
        """Within this block, ring after so many seconds, or as soon as a signal has come."""
        loop = self._stop.loop

        def ring_from_any_thread() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(ring)

        timer = None if seconds is None else loop.call_later(seconds, ring)
        self._intake.on_new_signal = ring_from_any_thread
        if self._intake.has_new_signals:
            ring()
        try:
            yield
        finally:
            self._intake.on_new_signal = None
            if timer is not None:
                timer.cancel()

    async def _seconds_to(self, moment: datetime | None) -> float | None:
        return None if moment is None else (moment - await self._now()).total_seconds()

    async def _now(self) -> datetime:
        return await self._stop.call_store(self._store, self._store.now)
