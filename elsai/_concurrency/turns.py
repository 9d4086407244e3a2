"""An event loop and a thread take turns, where both have Python to run.

Side by side, they pass the GIL back and forth at each of the thread's system calls, which costs more than a
query of SQLite does. So the loop stands still for a moment. The thread ends its turn when its work is done,
or before it waits for anything slow, such as a sync to disk.
"""

import threading
import time
from contextvars import ContextVar

_LONGEST_SECONDS = 0.005  # as long as Python lets any thread keep the GIL from a loop
_REST_SECONDS = 0.05  # after a turn that ran out, so that slow work takes at most a tenth of a loop's time

_CURRENT: "ContextVar[Turn | None]" = ContextVar("elsai_turn", default=None)


class TakesTurns:
    """Marks what works in this process, and calls `end_turn` before it waits for a sync or for others."""


class Turn:
    """One wait of an event loop for a thread."""

    _resting_until = 0.0  # by the monotonic clock

    def __init__(self) -> None:
        self._has_ended = False
        self._ending = threading.Lock()
        self._ending.acquire()

    def wait(self) -> None:
        """Hold up the calling loop until the turn ends, or runs out."""
        is_resting = time.monotonic() < Turn._resting_until
        if not is_resting and not self._ending.acquire(timeout=_LONGEST_SECONDS):
            Turn._resting_until = time.monotonic() + _REST_SECONDS

    def __enter__(self) -> None:
        """Take the turn on this thread, until the block ends or calls `end_turn`."""
        self._token = _CURRENT.set(self)

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)
        self.end()

    def end(self) -> None:
        """Let the loop go on. Only the thread whose turn it is may call this."""
        if not self._has_ended:
            self._has_ended = True
            self._ending.release()


def end_turn() -> None:
    """If an event loop stands still for the running code, let it go on."""
    if (turn := _CURRENT.get()) is not None:
        turn.end()
