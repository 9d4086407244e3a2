"""Telling a call's changes from a person's, when a crash has kept them from being logged.

While a call may write, a file on this machine marks it, and is touched ten times a second. So it says when
the call ended, and what has changed since is somebody else's. With no such file, everything is.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from elsai._workspace.trees import Changes, folders_above

_TOUCH_SECONDS = 0.1
_MARGIN_NS = 250_000_000


class Call(Struct, frozen=True):
    """A call that may write: its idempotency key, its tool, and the one path that it is for, if any."""

    key: str
    tool: str
    path: str | None = None

    def paths(self) -> list[str]:
        """List that path, with the folders that may have to be made for it."""
        return [] if self.path is None else [self.path, *folders_above(self.path)]

    def own_among(self, changes: Changes) -> Changes:
        """Give those of the changes during the call that it may have made."""
        if self.path is None:
            return changes
        return {path: changes[path] for path in self.paths() if path in changes}


class CallMark:
    """The mark of one log's last call in one folder."""

    def __init__(self, file: Path) -> None:
        self._file = file

    @contextmanager
    def during(self, call: Call) -> Iterator[None]:
        """Keep the mark fresh within this block. It stays until `remove`."""
        path = None if call.path is None else os.fsencode(call.path)
        self._file.write_bytes(msgspec.msgpack.encode([call.key, call.tool, path]))
        has_ended = threading.Event()
        threading.Thread(target=self._touch_until, args=[has_ended], name="elsai-mark", daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
            self._touch()

    def call(self) -> Call | None:
        """Give the call that is marked, if any is."""
        try:
            key, tool, path = msgspec.msgpack.decode(self._file.read_bytes())
        except (FileNotFoundError, msgspec.DecodeError):  # the latter was cut off before its call began
            return None
        return Call(key, tool, None if path is None else os.fsdecode(path))

    def made_in_time(self, root: Path, changes: Changes) -> Changes:
        """Give those of these changes that were made before the call ended, with their folders'."""
        end = self._file.stat().st_mtime_ns + _MARGIN_NS
        in_time = [path for path in changes if _last_change_of(root, path) <= end]
        folders = [folder for path in in_time if changes[path].new for folder in folders_above(path)]
        return {path: changes[path] for path in (*in_time, *folders) if path in changes}

    def remove(self) -> None:
        """Say that the call's changes are logged."""
        self._file.unlink(missing_ok=True)

    def _touch_until(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(_TOUCH_SECONDS):
            self._touch()

    def _touch(self) -> None:
        with suppress(OSError):
            os.utime(self._file)


def _last_change_of(root: Path, path: str) -> int:
    """What is gone went no later than the nearest thing above it last changed."""
    for each in (path, *folders_above(path)):
        with suppress(OSError):
            return (root / each).lstat().st_ctime_ns
    return root.lstat().st_ctime_ns
