"""How far long work has got, on standard error. Work that is soon over shows nothing."""

import sys
import time
from typing import Self

_QUIET_SECONDS = 1
_TERMINAL_SECONDS = 0.1
_PIPE_SECONDS = 5
ERASE_LINE = "\r\x1b[K"


class Progress:
    """One line that is written over on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        self._is_a_terminal = sys.stderr.isatty()
        self._stderr = sys.stderr
        self._due = time.monotonic() + _QUIET_SECONDS
        self._has_a_line = False

    def __call__(self, doing: str, done: int, total: int) -> None:
        """Say so, if it is time to. A `total` of 0 is not known."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (_TERMINAL_SECONDS if self._is_a_terminal else _PIPE_SECONDS)
        text = f"{doing}: {done:,} of {total:,}" if total else f"{doing}: {done:,}"
        self._stderr.write(ERASE_LINE + text if self._is_a_terminal else text + "\n")
        self._stderr.flush()
        self._has_a_line = self._is_a_terminal

    def clear(self) -> None:
        """Take its line off the terminal."""
        if self._has_a_line:
            self._stderr.write(ERASE_LINE)
            self._stderr.flush()
            self._has_a_line = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
