"""An event loop stands still for a moment, while a thread has Python to run for it.

Side by side, they pass the GIL back and forth at each of the thread's system calls, which costs more than a
query of SQLite does. The thread lets the loop go on when its work is done, or before it waits for anything
slow, such as a sync to disk.
"""

import asyncio
import threading
import time
from weakref import WeakKeyDictionary

_LONGEST_SECONDS = 0.005  # as long as Python lets any thread keep the GIL from a loop
_SECONDS_PER_ITERATION = 0.02  # after which a loop begins no more, until it has seen to its sockets
_REST_SECONDS = 0.05  # after one that ran out, so that slow work takes at most a tenth of a loop's time


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.endings: list[threading.Lock] = []


_this_thread = _ThisThread()
_seconds_so_far: WeakKeyDictionary[asyncio.AbstractEventLoop, float] = WeakKeyDictionary()


class WorthAStandstill:
    """Marks what works in this process, and calls `let_loops_go_on` before it waits for anything slow."""


class Standstill:
    """One wait of an event loop for a thread."""

    _resting_until = 0.0  # by the monotonic clock

    def __init__(self) -> None:
        self._ending = threading.Lock()
        self._ending.acquire()

    def wait(self) -> None:
        """Hold up the running loop until the thread lets it go on, or it can spare no more time."""
        loop = asyncio.get_running_loop()
        so_far = _seconds_so_far.get(loop)
        if so_far is None:
            so_far = _seconds_so_far[loop] = 0.0
            loop.call_soon(_seconds_so_far.pop, loop)
        began = time.monotonic()
        if began < Standstill._resting_until or so_far >= _SECONDS_PER_ITERATION:
            return
        if not self._ending.acquire(timeout=_LONGEST_SECONDS):
            Standstill._resting_until = time.monotonic() + _REST_SECONDS
        _seconds_so_far[loop] += time.monotonic() - began

    def take_over(self) -> None:
        """Make the calling thread the one that is waited for. It must then call `let_loops_go_on`."""
        _this_thread.endings.append(self._ending)


def let_loops_go_on() -> None:
    """End the standstills that wait for this thread, if any do."""
    endings = _this_thread.endings
    while endings:
        endings.pop().release()
