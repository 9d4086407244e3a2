"""Files' hashes, remembered by their metadata, so that a file which has not changed is not read again."""

import os
import stat
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

import msgspec

from elsai._workspace.snapshots.trees import Entry, with_paths_as_text
from elsai._workspace.view import MAX_FILE_BYTES

_SECOND_NS = 10**9
_TICK_NS = 20_000_000

_Signature: TypeAlias = tuple[int, int, int, int]
_Known: TypeAlias = dict[bytes, tuple[_Signature, Entry]]


class Hashes:
    """Those of the files under one `root`. They outlast the process if there is a file to keep them in."""

    def __init__(self, root: Path, kept_in: Path | None = None) -> None:
        self._root = root
        self._kept_in = kept_in
        self._known: dict[str, tuple[_Signature, Entry]] = {}
        self._is_saved = True
        if kept_in is not None:
            with suppress(OSError, msgspec.DecodeError):
                kept = msgspec.msgpack.decode(kept_in.read_bytes(), type=_Known)
                self._known = with_paths_as_text(kept)

    def entry_if_known(self, path: str, status: os.stat_result) -> Entry | None:
        """Give a file's entry, unless it has to be read."""
        known = self._known.get(path)
        return known[1] if known is not None and known[0] == _signature_of(status) else None

    def read(self, path: str) -> tuple[Entry, bytes]:
        """Give a file's entry and its content. Raise `OSError` if it is no longer a file that may be kept."""
        began = time.time_ns()
        descriptor = os.open(f"{self._root}/{path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, "rb", buffering=0) as file:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
                raise OSError(f"{path} has just changed")
            content = file.readall()
        entry = Entry("file", status.st_mode & 0o777, sha256(content).digest(), len(content))
        if _would_show_a_change(status, began):
            self._known[path] = (_signature_of(status), entry)
            self._is_saved = False
        return entry, content

    def save(self, paths: set[str]) -> None:
        """Keep those of these paths for other processes, if there is anything new."""
        if self._is_saved or self._kept_in is None:
            return
        self._is_saved = True
        known = {os.fsencode(path): each for path, each in self._known.items() if path in paths}
        draft = self._kept_in.with_suffix(f".{os.urandom(8).hex()}")
        with suppress(OSError):  # it only saves time
            draft.write_bytes(msgspec.msgpack.encode(known))
            draft.replace(self._kept_in)


def _signature_of(status: os.stat_result) -> _Signature:
    """No program can set the last of these."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _would_show_a_change(status: os.stat_result, read_at: int) -> bool:
    """A file that is written twice within one tick of its disk's clock keeps its times."""
    has_only_seconds = status.st_ctime_ns % _SECOND_NS == 0
    return status.st_ctime_ns < read_at - (2 * _SECOND_NS if has_only_seconds else _TICK_NS)
