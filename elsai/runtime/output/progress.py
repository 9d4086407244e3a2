"""Carrying tools' word of how far they have got, from any thread, to their run's outlet."""

import asyncio
from collections import deque
from contextlib import suppress

from msgspec import Struct

from elsai._concurrency.loops import running_loop
from elsai.core.data.messages import ToolUse
from elsai.runtime.output.items import Item
from elsai.runtime.output.outlet import Outlet

_MAX_WAITING = 1000  # a thread can report faster than the loop passes it on, and then the oldest go


class Reporter(Struct, eq=False):
    """Takes the progress of one call, from any thread."""

    _relay: "ProgressRelay"
    _tool_use: ToolUse
    is_logged: bool = False
    """Whether the call's result has gone to the log, after which its reports are dropped."""

    def __call__(self, progress: Item) -> None:
        """Report how far the call has got."""
        use = self._tool_use
        self._relay.report(self, {"toolUseId": use["toolUseId"], "name": use["name"], **progress})


class ProgressRelay:
    """The progress of one run's calls."""

    def __init__(self, outlet: Outlet, loop: asyncio.AbstractEventLoop) -> None:
        self.waiting: deque[tuple[Reporter, Item]] = deque(maxlen=_MAX_WAITING)
        self._outlet = outlet
        self._loop = loop
        self._is_scheduled = False

    def report(self, reporter: Reporter, progress: Item) -> None:
        """Take a report, from any thread."""
        self.waiting.append((reporter, progress))
        if running_loop() is self._loop:
            self.pass_on()
        elif not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # the loop has closed, and the run with it
                self._loop.call_soon_threadsafe(self.pass_on)

    def pass_on(self) -> None:
        """Give the outlet what is waiting."""
        self._is_scheduled = False
        for _ in range(len(self.waiting)):
            reporter, progress = self.waiting.popleft()
            if not reporter.is_logged:
                self._outlet.put_progress(progress)
