"""Events written out as they happen: for people, and for programs."""

import os
import sys
import threading
from pathlib import Path
from typing import TextIO

from elsai.core.events import Event
from elsai.replay._describe import line, tone
from elsai.replay._export import export_lines


class ConsoleSubscriber:
    """A line for each step, on `file` or standard error. `verbose` adds the events that repeat another."""

    def __init__(self, file: TextIO | None = None, *, verbose: bool = False) -> None:
        self._file, self._verbose = file, verbose

    def __call__(self, event: Event) -> None:
        if self._verbose or tone(event) != "quiet":
            file = self._file or sys.stderr
            file.write(line(event, colour=in_colour(file)) + "\n")
            file.flush()


class JsonLinesSubscriber:
    """Appends each event to a file in the export format. A new file is readable by its owner alone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self._lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open(self._path, "ab", opener=private) as file:
                file.writelines(export_lines([event]))


def in_colour(file: TextIO) -> bool:
    return file.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
