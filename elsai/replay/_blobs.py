"""A workspace's blobs, as an export has them: a line for each, after the first log that needs it."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from elsai.core.events import Event, trees_in
from elsai.errors import LogFormatError

if TYPE_CHECKING:
    from elsai._workspace.snapshots.trees import BlobSource

BLOB = "Blob"
"""What such a line has for its `type`."""

_BLOBS_AT_A_TIME = 32


class BlobLine(NamedTuple):
    """A blob, and where it was read. Its content is checked only when it is wanted."""

    place: str
    session_id: str
    hash: str
    base64: str

    @classmethod
    def from_dict(cls, data: dict[str, object], place: str) -> "BlobLine":
        """Read a line's data, or raise `LogFormatError`."""
        match data:
            case {"v": 1, "session_id": str(session_id), "hash": str(name), "base64": str(encoded)}:
                return cls(place, session_id, name, encoded)
        raise LogFormatError("This blob is damaged: it needs 'v', 'hash', 'session_id' and 'base64'.")

    def content(self) -> bytes:
        """Give it, or raise `LogFormatError`."""
        try:
            content = b64decode(self.base64, validate=True)
        except ValueError:
            raise LogFormatError(f"{self.place}: This blob is damaged: it is not base64.") from None
        if sha256(content).hexdigest() != self.hash:
            raise LogFormatError(f"{self.place}: This blob is damaged: its content does not have its hash.")
        return content


class ExportedBlobs:
    """The blobs of one export. `read` gives its lines, and is called when they are first needed."""

    def __init__(self, read: Callable[[], Iterable[BlobLine]]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._lines: dict[str, BlobLine] | None = None

    def blobs(self, hashes: Collection[str]) -> dict[str, bytes]:
        """Give those of these contents that it has. Raise `LogFormatError` if one is damaged."""
        with self._lock:
            if self._lines is None:
                self._lines = {line.hash: line for line in self._read()}
        return {name: self._lines[name].content() for name in hashes if name in self._lines}


class BlobWriter:
    """Gives the lines of blobs for one export, in which each stands once, however many logs have it."""

    def __init__(self) -> None:
        self._written: set[str] = set()

    def lines_for(self, events: Sequence[Event], source: "BlobSource") -> Iterator[bytes]:
        """Give those that a log needs, unless it has come without them. This blocks."""
        if not trees_in(events):
            return
        from elsai._workspace.snapshots.trees import read_blobs  # most logs have no workspace
        from elsai.runtime.files.logged import blobs_needed_by

        names = sorted(blobs_needed_by(events, source) - self._written)
        self._written.update(names)
        for start in range(0, len(names), _BLOBS_AT_A_TIME):
            for name, content in sorted(read_blobs(source, names[start : start + _BLOBS_AT_A_TIME]).items()):
                header = {"v": 1, "type": BLOB, "hash": name, "session_id": events[0].session_id}
                yield msgspec.json.encode({**header, "base64": b64encode(content).decode()}) + b"\n"
