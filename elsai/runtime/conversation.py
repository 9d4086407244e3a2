"""One log and whoever is using it: at most one run or write at a time, from any thread."""

import asyncio
import threading
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from typing import Any

from elsai.core.events import Event, HistoryReplacedEvent
from elsai.core.machine import DONE
from elsai.core.result import AgentResult
from elsai.core.state import State
from elsai.errors import ConcurrencyError
from elsai.hooks._registry import HookContext, HookRegistry
from elsai.runtime.bridge import run_sync, running_loop
from elsai.runtime.control import CANCEL, LEAVE, SUSPEND, Control
from elsai.runtime.journal import Journal
from elsai.runtime.orders import Close, Order, require_done
from elsai.runtime.recorder import Recorder, observe
from elsai.runtime.runner import Runner
from elsai.runtime.setup import STAND_IN, Setup
from elsai.runtime.stream import Stream
from elsai.runtime.subscriptions import Subscribers

CLOSING_SECONDS = 10  # how long a call waits for a cancelled one to finish

Outcome = AgentResult[Any] | BaseException


class Conversation:
    def __init__(self, setup: Setup, journal: Journal, hooks: HookRegistry, subscribers: Subscribers) -> None:
        self.setup, self.journal, self.hooks, self.subscribers = setup, journal, hooks, subscribers
        self._busy = threading.Lock()
        self._control: Control | None = None
        self._after_write: list[Callable[[], None]] | None = None

    @property
    def idle(self) -> bool:
        return self._control is None

    @property
    def on_this_loop(self) -> bool:
        return (control := self._control) is not None and control.loop is running_loop()

    def call(self, order: Order, context: HookContext) -> AgentResult[Any]:
        if self.on_this_loop:  # waiting here would block the very loop that must finish it
            raise ConcurrencyError(
                f"The agent is busy with log {self.journal.session_id!r} on this event loop, which a sync "
                "call would block. Use `await agent.invoke_async(...)`, or another agent.session()."
            )
        return run_sync(partial(self.invoke, order, context))

    async def invoke(self, order: Order, context: HookContext) -> AgentResult[Any]:
        control, task = await self._start(order, context, None)
        try:
            return _unwrap(await asyncio.shield(task))
        except asyncio.CancelledError:
            await _leave(control, task)
            raise

    def stream(
        self, order: Order, context: HookContext, *, events: bool
    ) -> AsyncGenerator[dict[str, Any], None]:
        started: list[Control] = []

        async def items() -> AsyncGenerator[dict[str, Any], None]:
            stream = Stream(events=events)
            control, task = await self._start(order, context, stream)
            started.append(control)
            task.add_done_callback(stream.close)
            try:
                while stream.items or await stream.more():
                    yield stream.items.popleft()
            finally:
                await _leave(control, task)
            yield {"result": _unwrap(task.result())}

        generator = items()
        # After a bare `break`, Python closes the generator only later. The next call must already know.
        weakref.finalize(generator, _leave_all, started).atexit = False
        return generator

    def cancel(self, context: HookContext) -> None:
        journal = self.journal
        while self._control is None and not self._stood_in_for():
            if self._after_write is not None:  # from a subscriber of that write, which holds the log
                self._after_write.append(partial(self.cancel, context))
                return
            if journal.store.request_cancel(journal.session_id):
                return
            try:
                if journal.stale() or journal.load().phase is not DONE:
                    self.call(Close(), context)
                return
            except ConcurrencyError:  # someone has just taken the log, and can now be asked
                time.sleep(0.001)
        self.steer(True)

    def steer(self, cancel: bool) -> None:
        """Cancel or suspend the run that is under way here, if there is one."""
        if (control := self._control) is not None and not self._stood_in_for():
            control.request(CANCEL if cancel else SUSPEND)

    def write(self, event: Event | None, context: HookContext) -> None:
        """Append outside a run. With `None`, only the initial messages are written."""
        if self._stood_in_for():
            return
        if not self._busy.acquire(blocking=False):
            raise self._taken()
        journal, deferred = self.journal, list[Callable[[], None]]()
        try:
            try:
                state = journal.open(lambda: None)
                if (seen := self.subscribers.oldest_seen()) is not None and seen < state.seq:
                    self.subscribers.publish_missed(list(journal.store.read(journal.session_id, seen)))
                if isinstance(event, HistoryReplacedEvent):
                    require_done(state)
                if event is not None:
                    journal.append(event)
                events = journal.commit() if journal.pending else []
            finally:
                journal.close()
            self._after_write = deferred
            self.subscribers.publish(events)
            for written in events:
                if type(written) in self.hooks._table:
                    run_sync(partial(observe, self.hooks, written, context))
        finally:
            self._after_write = None
            self._busy.release()
        for call in deferred:
            call()

    def state(self, context: Callable[[], HookContext]) -> State:
        if (stand_in := STAND_IN.get()) is not None and stand_in[0] is self:
            return stand_in[1]
        if self.journal.seed and not self.journal.load().seq and not self._busy.locked():
            self.write(None, context())
        return self.journal.load()

    def read(self, after: int) -> Iterator[Event]:
        """The store is asked only once iteration begins."""
        yield from self.journal.store.read(self.journal.session_id, after)

    async def wait_until_idle(self) -> None:
        deadline = time.monotonic() + CLOSING_SECONDS
        while (control := self._control) is not None and control.wish >= LEAVE:
            if control.task is asyncio.current_task() or time.monotonic() > deadline:
                return
            await asyncio.sleep(0.001)

    async def _start(
        self, order: Order, context: HookContext, stream: Stream | None
    ) -> tuple[Control, asyncio.Task[Outcome]]:
        if self._control is not None:
            await self.wait_until_idle()
        if not self._busy.acquire(blocking=False):
            raise self._taken()
        self._control = control = Control()
        recorder = Recorder(self.journal, self.subscribers, self.hooks, context, control, stream)
        task = control.task = control.loop.create_task(
            self._run(Runner(self.setup, recorder, control), order, control)
        )
        task.add_done_callback(lambda _: self._finish(control))  # in case it is cancelled before it begins
        return control, task

    async def _run(self, runner: Runner, order: Order, control: Control) -> Outcome:
        """The caller raises the exception: from a task, KeyboardInterrupt would end the event loop."""
        try:
            result = await runner.run(order)
        except GeneratorExit:
            raise
        except BaseException as error:
            return error
        finally:
            self._finish(control)
        return control.keyboard_interrupt or result

    def _finish(self, control: Control) -> None:
        if self._control is control:
            self._control = None
            self._busy.release()

    def _stood_in_for(self) -> bool:
        """While a log is verified, its hooks must not touch the agent's real one."""
        return (stand_in := STAND_IN.get()) is not None and stand_in[0] is self

    def _taken(self) -> ConcurrencyError:
        return ConcurrencyError(
            f"The agent is busy with log {self.journal.session_id!r}. Wait for that call, close its stream "
            "or cancel() it; for a parallel conversation, use agent.session(). During a run, state can be "
            "written only by its tools, and by its hooks on events that they do not merely observe."
        )


async def _leave(control: Control, task: asyncio.Task[Outcome]) -> None:
    if not task.done():
        control.request(LEAVE)
    await asyncio.wait([task])


def _leave_all(controls: list[Control]) -> None:
    for control in controls:
        control.request(LEAVE)


def _unwrap(outcome: Outcome) -> AgentResult[Any]:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
