"""Carrying a request to stop, from any thread, to the run that it is for.

A request is only a flag, which the runner reads between steps. The runner is woken from a wait only inside
a `StopScope`, so a commit is never cut in half. What a request then does is for `core.loop.stopping` to say.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from msgspec import Struct

from elsai._concurrency.loops import running_loop
from elsai._concurrency.threads import Unstoppable, in_io_thread
from elsai.core.events import CancelRequestedEvent
from elsai.core.loop.stopping import StopRequest
from elsai.stores import Store

T = TypeVar("T")

GRACE_SECONDS = 1  # for a hook that begins when the run is already ending


class StopSignal:
    """The strongest request to stop that one run has had."""

    def __init__(self) -> None:
        self.request = StopRequest.NONE
        self.is_taken_up_later = False
        """Whether a worker will resume the run. If its event loop shuts down, it then ends as in a crash."""
        self.loop = asyncio.get_running_loop()
        self.task: asyncio.Task[Any] | None = None
        """The task of the run."""
        self.owns_its_loop = False
        """Whether the event loop was borrowed for this run, by a sync call."""
        self.active_scope: StopScope | None = None
        self.on_suspend: Callable[[], None] | None = None
        """Called on the run's loop when it is asked to suspend, even while it waits for something else."""
        self.keyboard_interrupt: KeyboardInterrupt | None = None
        """A Ctrl-C that landed in a hook or a tool. The caller raises it when the run has ended."""
        self.obstacle: Exception | None = None
        """Why the run has had to suspend itself. The caller gets this in place of a result."""
        self.is_out_of_time = False
        """Whether a limit on seconds is what has asked it to cancel."""
        self._deadline: asyncio.TimerHandle | None = None
        self._deadline_at = 0.0

    def request_stop(self, request: StopRequest) -> None:
        """Ask the run to stop. Any thread may call this."""
        self.request = max(self.request, request)
        if running_loop() is self.loop:
            self._pass_on_a_suspend()  # now, or sub-agents would begin more calls while it waits its turn
        with suppress(RuntimeError):  # the loop has closed, and the run with it
            self.loop.call_soon_threadsafe(self._deliver)

    def cancel(self) -> None:
        """Ask the run to cancel its invocation."""
        self.request_stop(StopRequest.CANCEL)

    def run_out_of_time(self) -> None:
        """Ask the run to cancel its invocation, because a limit on seconds is used up."""
        self.is_out_of_time |= self.request is not StopRequest.CANCEL
        self.cancel()

    def set_deadline(self, seconds: float | None) -> None:
        """Have the run out of time after so long, or with `None` never, in place of any earlier deadline."""
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
        if seconds is not None:
            self._deadline_at = self.loop.time() + seconds
            self._deadline = self.loop.call_later(seconds, self.run_out_of_time)

    def check_deadline(self) -> None:
        """Run out of time now if that is due. A hook that blocks the event loop holds its timer up."""
        if self._deadline is not None and self.loop.time() >= self._deadline_at:
            self.run_out_of_time()

    def cancel_event(self) -> CancelRequestedEvent:
        """Give the event that logs a request to cancel."""
        return CancelRequestedEvent(out_of_time=self.is_out_of_time)

    def suspend_for(self, obstacle: Exception) -> None:
        """Let running tools finish, and then raise an error that leaves the log to be resumed."""
        self.obstacle = self.obstacle or obstacle
        self.request_stop(StopRequest.SUSPEND)

    def note_keyboard_interrupt(self, error: KeyboardInterrupt) -> None:
        """Stop the run as if Ctrl-C had reached its caller."""
        self.keyboard_interrupt = error
        self.request_stop(StopRequest.CALLER_GONE)

    def scope(self, ends_at: StopRequest, grace_seconds: float = 0) -> "StopScope":
        """Give a `with` block that is cut short by a request of at least this strength."""
        return StopScope(self, ends_at, grace_seconds)

    async def await_shielded(self, future: asyncio.Future[T]) -> T:
        """Wait for a store's answer, whatever happens meanwhile."""
        while True:
            try:
                return await (future if isinstance(future, Unstoppable) else asyncio.shield(future))
            except asyncio.CancelledError:
                if future.cancelled():
                    raise
                if self.is_taken_up_later:
                    await asyncio.wait([future])
                    raise
                self.uncancel()
                self.request_stop(StopRequest.CALLER_GONE)

    async def call_store(self, store: Store, call: Callable[[], T]) -> T:
        """Make a call that reaches the store, off the event loop if it can block, and see it through.

        The loop does not stand still for it, since most such calls are long, or run a user's code.
        """
        if store.blocking:
            return await self.await_shielded(in_io_thread(call))
        return call()

    def uncancel(self) -> None:
        """Tell asyncio that the run's task has dealt with being cancelled, and goes on."""
        while self.task is not None and self.task.uncancel():
            pass

    def _deliver(self) -> None:
        self._pass_on_a_suspend()
        if self.active_scope is not None:
            self.active_scope.end_if_requested()

    def _pass_on_a_suspend(self) -> None:
        if self.request is StopRequest.SUSPEND and self.on_suspend is not None:
            self.on_suspend()


class StopScope(Struct, eq=False):
    """A block that a request ends at its next wait, after a grace period. Then see `was_interrupted`."""

    _signal: StopSignal
    _ends_at: StopRequest
    _grace_seconds: float
    was_interrupted: bool = False
    _has_cancelled: bool = False
    _timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._signal.active_scope = self
        if self._signal.request >= self._ends_at:
            self._signal.loop.call_soon(self.end_if_requested)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        signal = self._signal
        signal.active_scope = None
        if self._timer is not None:
            self._timer.cancel()

        if isinstance(error, KeyboardInterrupt):
            signal.note_keyboard_interrupt(error)
        elif not self._has_cancelled:
            if not isinstance(error, asyncio.CancelledError) or signal.is_taken_up_later:
                return False
            signal.request_stop(StopRequest.CALLER_GONE)  # the event loop is shutting down
        signal.uncancel()
        self.was_interrupted = error is not None
        return True

    def end_if_requested(self) -> None:
        """Cut the block short, now or when its grace is over, if the request is strong enough."""
        signal = self._signal
        is_ending_already = self._has_cancelled or self._timer is not None
        if signal.active_scope is not self or signal.request < self._ends_at or is_ending_already:
            return
        if self._grace_seconds:
            self._timer = signal.loop.call_later(self._grace_seconds, self._cancel_task)
        else:
            self._cancel_task()

    def _cancel_task(self) -> None:
        if self._signal.task is not None:
            self._has_cancelled = True
            self._signal.task.cancel()
