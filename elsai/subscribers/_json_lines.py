"""A file with every event of some logs, each log from its first event on.

The file itself says how far it has got with a log: as far as that log's last whole line. So whatever kept
events out of it, be it a kill, a full disk or a rotation, the next writer knows what to add.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from elsai._concurrency.fork import ForkSafeLock
from elsai.core.events import Event
from elsai.replay._export import export_lines
from elsai.runtime.output.catching_up import Recorder
from elsai.stores._tail import Position
from elsai.subscribers._files import open_privately
from elsai.subscribers._last_lines import LastLines

_PATIENCE_SECONDS = 1  # with another process that has the file, and may be frozen
_POLL_SECONDS = 0.001


class JsonLinesSubscriber(Recorder):
    """Appends each event to a file in the export format. A new file is readable by its owner alone.

    Whenever its agent runs a log or writes to it, the file first gets the events of that log that it lacks.

    Processes may share the file. A large one gets a hidden `.NAME.index` beside it, which is only a cache. A
    pipe, a subscription to some types, and a subclass with its own `__call__` get only new events.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(_File(Path(path).absolute()))


class _File:
    """The subscriber's `Record`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = ForkSafeLock()
        self._last_lines = LastLines(path)

    def can_be_read_back(self) -> bool:
        is_a_readable_file = os.path.isfile(self._path) and os.access(self._path, os.R_OK)
        return is_a_readable_file or not os.path.exists(self._path)

    def append(self, events: Sequence[Event]) -> None:
        with self._turn_to_append() as file:
            self._write(file, events)

    def extend(self, session_id: str, events_past: Callable[[Position], Sequence[Event]]) -> None:
        with self._turn_to_append() as file:
            place = self._last_lines.place_in(file, session_id)
            self._write(file, events_past(place))

    @contextmanager
    def _turn_to_append(self) -> Iterator[BinaryIO]:
        """Open the file anew, since it may have been rotated. If its last line is torn, end that."""
        with self._lock:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._open() as file, _turn_among_processes(file):
                if file.readable() and _ends_mid_line(file):
                    file.write(b"\n")
                    file.flush()
                yield file

    def _open(self) -> BinaryIO:
        if self.can_be_read_back():
            return open(self._path, "a+b", opener=open_privately)
        return open(self._path, "ab", opener=open_privately)

    def _write(self, file: BinaryIO, events: Sequence[Event]) -> None:
        lines = b"".join(export_lines(events))
        file.write(lines)
        file.flush()
        if file.readable():
            self._last_lines.keep_up(file, len(lines))


def _ends_mid_line(file: BinaryIO) -> bool:
    size = file.seek(0, os.SEEK_END)
    if size == 0:
        return False
    file.seek(size - 1)
    return file.read(1) != b"\n"


@contextmanager
def _turn_among_processes(file: BinaryIO) -> Iterator[None]:
    """Keep other processes from adding the same missing events. Where that cannot be had, go on without."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)
        except OSError:  # its file system has no locks
            break
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough, if a forked child has it open too
