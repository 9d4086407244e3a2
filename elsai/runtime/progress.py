"""Carrying a tool's word of how far it has got, from any thread, to its run's outlet."""

import asyncio
from collections import deque
from contextlib import suppress

from elsai._loops import running_loop
from elsai.core.messages import ToolUse
from elsai.runtime.items import Item
from elsai.runtime.outlet import Outlet

_MAX_WAITING = 1000  # a thread can report faster than the loop passes it on, and then the oldest go


class ProgressRelay:
    """The progress of one call. What is reported after `close` is dropped."""

    def __init__(self, tool_use: ToolUse, outlet: Outlet, loop: asyncio.AbstractEventLoop) -> None:
        self._call = {"toolUseId": tool_use["toolUseId"], "name": tool_use["name"]}
        self._outlet = outlet
        self._loop = loop
        self._waiting: deque[Item] = deque(maxlen=_MAX_WAITING)
        self._is_scheduled = False
        self._is_closed = False

    def report(self, progress: Item) -> None:
        """Take a report, which has `message`, `done` and `total`."""
        self._waiting.append(self._call | progress)
        if running_loop() is self._loop:
            self._pass_on()
        elif not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # the loop has closed, and the run with it
                self._loop.call_soon_threadsafe(self._pass_on)

    def close(self) -> None:
        """Pass on what is waiting, so that none of it follows the call's result."""
        self._pass_on()
        self._is_closed = True

    def _pass_on(self) -> None:
        self._is_scheduled = False
        for _ in range(0 if self._is_closed else len(self._waiting)):
            self._outlet.put_progress(self._waiting.popleft())
