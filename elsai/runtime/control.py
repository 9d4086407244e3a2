"""Stopping a run, from any thread.

A request is only a flag, which the runner reads between steps. The runner's task is woken from a wait
only inside `interruptible`, so a commit is never cut in half.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Wish(IntEnum):
    GO_ON = 0
    SUSPEND = 1  # running tools and hooks finish
    LEAVE = 2  # the caller is gone: cancel, unless a person has been asked something
    CANCEL = 3


GO_ON, SUSPEND, LEAVE, CANCEL = Wish


class Control:
    def __init__(self) -> None:
        self.wish = GO_ON
        self.interrupted = False  # whether the last interruptible block was cut short
        self.keyboard_interrupt: KeyboardInterrupt | None = None
        self.loop = asyncio.get_running_loop()
        self.task: asyncio.Task[Any] | None = None
        self._threshold: Wish | None = None
        self._fired = False
        self._grace = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self.on_suspend: Callable[[], None] | None = None

    def request(self, wish: Wish) -> None:
        self.wish = max(self.wish, wish)
        with suppress(RuntimeError):  # the loop has closed, and the run with it
            self.loop.call_soon_threadsafe(self._interrupt)

    def cancel(self) -> None:
        self.request(CANCEL)

    def on_keyboard_interrupt(self, error: KeyboardInterrupt) -> None:
        self.keyboard_interrupt = error
        self.request(LEAVE)

    def interruptible(self, threshold: Wish, grace: float = 0) -> Self:
        """A block that a wish this strong ends at a wait, after `grace` seconds. Then see `interrupted`."""
        self._threshold, self._grace, self.interrupted = threshold, grace, False
        if self.wish >= threshold:
            self.loop.call_soon(self._interrupt)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        fired, self._fired, self._threshold = self._fired, False, None
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if error is None and not fired:
            return False
        if isinstance(error, KeyboardInterrupt):
            self.on_keyboard_interrupt(error)
        elif isinstance(error, asyncio.CancelledError) and not fired:  # the event loop is shutting down
            self.request(LEAVE)
        elif not fired:
            return False
        self._uncancel()
        self.interrupted = error is not None
        return True

    async def settle(self, future: asyncio.Future[T]) -> T:
        """Wait for a store's answer, whatever happens meanwhile."""
        while True:
            try:
                return await asyncio.shield(future)
            except asyncio.CancelledError:
                if future.cancelled():
                    raise
                self._uncancel()
                self.request(LEAVE)

    def _interrupt(self) -> None:
        if self.wish is SUSPEND and self.on_suspend is not None:
            self.on_suspend()
        if self.task is None or self._threshold is None or self.wish < self._threshold or self._fired:
            return
        if self._grace:
            self._timer = self._timer or self.loop.call_later(self._grace, self._end_grace)
        else:
            self._fired = True
            self.task.cancel()

    def _end_grace(self) -> None:
        self._grace = 0
        self._interrupt()

    def _uncancel(self) -> None:
        while self.task and self.task.uncancel():
            pass
