"""Carrying tools' word of how far they have got, from any thread, to their run's outlet."""

import asyncio
from collections import deque
from contextlib import suppress

from elsai._concurrency.loops import running_loop
from elsai.core.data.messages import ToolUse
from elsai.runtime.output.items import Item
from elsai.runtime.output.outlet import Outlet

_MAX_WAITING = 1000  # a thread can report faster than the loop passes it on, and then the oldest go


class Reporter:
    """Takes the progress of one call, from any thread."""

    def __init__(self, tool_use: ToolUse, outlet: Outlet, loop: asyncio.AbstractEventLoop) -> None:
        self._tool_use = tool_use
        self._outlet = outlet
        self._loop = loop
        self._waiting: deque[Item] = deque(maxlen=_MAX_WAITING)
        self._is_scheduled = False
        self._is_closed = False

    def __call__(self, progress: Item) -> None:
        """Report how far the call has got."""
        use = self._tool_use
        self._waiting.append({"toolUseId": use["toolUseId"], "name": use["name"], **progress})
        if running_loop() is self._loop:
            self._pass_on()
        elif not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # the loop has closed, and the run with it
                self._loop.call_soon_threadsafe(self._pass_on)

    def close(self) -> None:
        """Pass on what is waiting, and drop later reports, so that none follows the call's result."""
        if self._waiting:
            self._pass_on()
        self._is_closed = True

    def _pass_on(self) -> None:
        self._is_scheduled = False
        for _ in range(len(self._waiting)):
            progress = self._waiting.popleft()
            if not self._is_closed:
                self._outlet.put_progress(progress)
