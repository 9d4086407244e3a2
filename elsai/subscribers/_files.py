"""Events written out as they happen: for people, and for programs."""

import os
import sys
from pathlib import Path
from typing import BinaryIO, TextIO

from elsai._threads import ForkSafeLock
from elsai.core.events import Event
from elsai.replay._describe import Tone, line, tone
from elsai.replay._export import export_lines


class ConsoleSubscriber:
    """A line for each step, on `file` or standard error. `verbose` adds the events that repeat another."""

    def __init__(self, file: TextIO | None = None, *, verbose: bool = False) -> None:
        self._file = file
        self._verbose = verbose

    def __call__(self, event: Event) -> None:
        """Write the event's line."""
        if self._verbose or tone(event) is not Tone.QUIET:
            file = self._file or sys.stderr
            file.write(line(event, colour=in_colour(file)) + "\n")
            file.flush()


class JsonLinesSubscriber:
    """Appends each event to a file in the export format. A new file is readable by its owner alone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self._lock = ForkSafeLock()

    def __call__(self, event: Event) -> None:
        """Append the event's line. If a full disk has torn the last one, it begins a line of its own."""
        with self._lock:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open(self._path, "ab", opener=open_privately) as file:
                line_break = b"\n" if self._ends_mid_line(file) else b""
                file.write(line_break + b"".join(export_lines([event])))

    def _ends_mid_line(self, appending: BinaryIO) -> bool:
        if not appending.seekable() or appending.tell() == 0 or not os.access(self._path, os.R_OK):
            return False
        with self._path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"


def in_colour(file: TextIO) -> bool:
    """Whether text for this file should be coloured."""
    return file.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def open_privately(path: str, flags: int) -> int:
    """Open a file so that, if it is new, only its owner can read it. It is an `opener` for `open`."""
    return os.open(path, flags, 0o600)
