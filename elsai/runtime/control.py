"""Stopping a run, from any thread.

A request is only a flag, which the runner reads between steps. The runner's task is woken from a wait
only inside `interruptible`, so a commit is never cut in half.
"""

import asyncio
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

    def request(self, wish: Wish) -> None:
        self.wish = max(self.wish, wish)
        with suppress(RuntimeError):  # the loop has closed, and the run with it
            self.loop.call_soon_threadsafe(self._interrupt)

    def cancel(self) -> None:
        self.request(CANCEL)

    def on_keyboard_interrupt(self, error: KeyboardInterrupt) -> None:
        self.keyboard_interrupt = error
        self.request(LEAVE)

    def interruptible(self, threshold: Wish) -> Self:
        """A block that a wish this strong ends at its next wait. Check `interrupted` after it."""
        self._threshold, self.interrupted = threshold, False
        if self.wish >= threshold:
            self.loop.call_soon(self._interrupt)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        fired, self._fired, self._threshold = self._fired, False, None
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
        if self.task and self._threshold is not None and self.wish >= self._threshold and not self._fired:
            self._fired = True
            self.task.cancel()

    def _uncancel(self) -> None:
        while self.task and self.task.uncancel():
            pass
