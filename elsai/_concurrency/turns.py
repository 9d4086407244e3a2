"""An event loop and a thread take turns, where both have Python to run.

Side by side, they pass the GIL back and forth at each of the thread's system calls, which costs more than a
query of SQLite does. So the loop stands still for a moment. The thread ends its turn when its work is done,
or before it waits for anything slow, such as a sync to disk.
"""

import threading
import time

_LONGEST_SECONDS = 0.005  # as long as Python lets any thread keep the GIL from a loop
_REST_SECONDS = 0.05  # after a turn that ran out, so that slow work takes at most a tenth of a loop's time


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.endings: list[threading.Lock] = []


_this_thread = _ThisThread()


class TakesTurns:
    """Marks what works in this process, and calls `end_turn` before it waits for a sync or for others."""


class Turn:
    """One wait of an event loop for a thread."""

    _resting_until = 0.0  # by the monotonic clock

    def __init__(self) -> None:
        self._ending = threading.Lock()
        self._ending.acquire()

    def wait(self) -> None:
        """Hold up the calling loop until the turn ends, or runs out."""
        is_resting = time.monotonic() < Turn._resting_until
        if not is_resting and not self._ending.acquire(timeout=_LONGEST_SECONDS):
            Turn._resting_until = time.monotonic() + _REST_SECONDS

    def begin(self) -> None:
        """Take the turn on this thread, which must then call `end_turn`."""
        _this_thread.endings.append(self._ending)


def end_turn() -> None:
    """Let the event loops go on that stand still for this thread, if any do."""
    endings = _this_thread.endings
    while endings:
        endings.pop().release()
