"""Locks on a SQLite file that a tool cannot drop by reading it.

SQLite uses POSIX locks, which belong to the process: closing any descriptor of a file drops them all. So a
tool that searches the working folder would leave the store unlocked, and another process would then delete
the WAL from under it, or write at the same time.

Linux also has locks that belong to one open file description. They conflict with POSIX locks, and nothing
but their own descriptor drops them. Here they stand in for each lock that SQLite may have lost:

- Two pins, held while a connection is open, tell others that the WAL and its index are in use.
- The write turn keeps out other writers, and so their checkpoints too.
- Two read marks keep a checkpoint from overwriting what a query is reading.
- The gate keeps others from opening or closing the file while a connection has no pins.

On other systems these locks do nothing. The byte ranges are those of sqlite.org/walformat.html.

The write turn also avoids a rare fault of SQLite before 3.51.3, when two processes write and checkpoint at
the same instant.
"""

import errno
import os
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from elsai._concurrency.standstill import let_loops_go_on

try:
    import fcntl
except ImportError:
    _IS_SUPPORTED = False
else:
    _IS_SUPPORTED = sys.platform == "linux" and hasattr(fcntl, "F_OFD_SETLK")

BUSY_SECONDS = 30
_READ_MARK_SECONDS = 1  # only a frozen checkpoint takes longer, and it must not stop readers too


class ByteRange(NamedTuple):
    """The bytes of a file that one lock covers."""

    start: int
    length: int


SQLITE_LOCK_BYTES = ByteRange(0x40000000, 512)
_DATABASE_IN_USE = ByteRange(0x40000002, 510)
_WRITE_TURN = ByteRange(0x40001000, 1)  # elsai's own, past SQLite's
_GATE = ByteRange(0x40001002, 1)
_INDEX_IN_USE = ByteRange(128, 1)  # this and the read marks are in the -shm file
_READ_MARKS = (ByteRange(123, 1), ByteRange(127, 1))  # a checkpoint needs the first, a WAL reset the second
_ALL_READ_MARKS = ByteRange(123, 5)
_INDEX_HEADER = ByteRange(0, 96)


class LockKind(IntEnum):
    """Linux's numbers for the kinds of lock."""

    SHARED = 0
    EXCLUSIVE = 1
    NONE = 2


class UnsupportedLockError(Exception):
    """This system or file system has no locks on open file descriptions."""


def try_lock(descriptor: int, kind: LockKind, byte_range: ByteRange) -> bool:
    """Take, change or drop a lock without waiting. False when someone else's is in the way."""
    if sys.platform != "linux" or not _IS_SUPPORTED:
        raise UnsupportedLockError
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _request_for(kind, byte_range))
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        if error.errno in (errno.EINVAL, errno.ENOLCK, errno.EOPNOTSUPP):
            raise UnsupportedLockError from None
        raise
    return True


@cache
def _request_for(kind: LockKind, byte_range: ByteRange) -> bytes:
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, byte_range.start, byte_range.length, 0)


def keep_trying(attempt: Callable[[], bool], seconds: float) -> bool:
    """Call `attempt` until it gives true or the time is up, and say which."""
    deadline = time.monotonic() + seconds
    pause = 0.0002
    while not attempt():
        if time.monotonic() > deadline:
            return False
        let_loops_go_on()
        time.sleep(pause)
        pause = min(pause * 2, 0.002)
    return True


def file_identity(path: Path) -> tuple[int, int] | None:
    """What tells the file at this path from one that takes its place. `None` when there is none."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


class FileLocks:
    """This process's locks on one database.

    All its connections to that file share them. Closing a descriptor of their own would drop SQLite's
    locks, and those are all that keep out a program that is not elsai, or an older release.
    """

    def __init__(self, path: Path, descriptor: int, *, writable: bool) -> None:
        status = os.fstat(descriptor)
        self.identity = (status.st_dev, status.st_ino)
        self.users = 0
        self._path = path
        self._database = descriptor
        self._writable = writable
        self._index: int | None = None  # the descriptor of the -shm file, while there are pins
        self._pins = 0
        self._queries = 0
        self._gate_mutex = threading.Lock()  # the file's locks do not keep this process's threads apart
        self._turn_mutex = threading.Lock()
        self._queries_mutex = threading.Lock()

    @contextmanager
    def gate(self, *, required: bool = True) -> Iterator[None]:
        """Keep others from opening or closing the file. Unless `required`, a long wait is no error."""
        kind = LockKind.EXCLUSIVE if self._writable else LockKind.SHARED
        with self._gate_mutex:
            try:
                if not _lock(self._database, kind, _GATE, BUSY_SECONDS) and required:
                    raise _held_too_long()
                yield
            finally:
                _unlock(self._database, _GATE)

    @contextmanager
    def write_turn(self) -> Iterator[None]:
        """Be the only one that writes to the file, or makes a checkpoint."""
        if not self._writable:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with self._turn_mutex:
            try:
                if not _lock(self._database, LockKind.EXCLUSIVE, _WRITE_TURN, BUSY_SECONDS):
                    raise _held_too_long()
                yield
            finally:
                _unlock(self._database, _WRITE_TURN)

    @contextmanager
    def read_marks(self) -> Iterator[None]:
        """Keep what a query reads from being overwritten. The connection must be pinned."""
        index = self._index
        if index is None:
            yield
            return
        with self._queries_mutex:
            self._queries += 1
        try:
            for mark in _READ_MARKS:
                _lock(index, LockKind.SHARED, mark, _READ_MARK_SECONDS)
            yield
        finally:
            with self._queries_mutex:
                self._queries -= 1
                if self._queries == 0:
                    _unlock(index, _ALL_READ_MARKS)

    def index_header(self) -> bytes | None:
        """Read the start of the WAL's index, which every commit changes. The connection must be pinned."""
        if self._index is None or not _IS_SUPPORTED:
            return None
        return os.pread(self._index, _INDEX_HEADER.length, _INDEX_HEADER.start)

    def pin(self) -> None:
        """Say that one more connection has the WAL open. Call it inside the gate."""
        if self._index is None:
            with suppress(FileNotFoundError, PermissionError):  # SQLite then keeps the index in memory
                self._index = os.open(f"{self._path.resolve()}-shm", os.O_RDONLY)
        _lock(self._database, LockKind.SHARED, _DATABASE_IN_USE, BUSY_SECONDS)
        if self._index is not None:
            _lock(self._index, LockKind.SHARED, _INDEX_IN_USE, BUSY_SECONDS)
        self._pins += 1

    def unpin(self) -> None:
        """Undo `pin`, inside the gate and just before closing, so that the last to close tidies the WAL."""
        self._pins -= 1
        if self._pins == 0:
            _unlock(self._database, _DATABASE_IN_USE)
            if self._index is not None:
                _unlock(self._index, _INDEX_IN_USE)  # a child that has yet to exec may share the descriptor
                os.close(self._index)
                self._index = None

    def close(self) -> None:
        """Say that one connection fewer uses these locks."""
        with _registry_mutex:
            self.users -= 1
            if self.users == 0:
                del _registry[self.identity]
                os.close(self._database)


_registry: dict[tuple[int, int] | None, FileLocks] = {}
_registry_mutex = threading.Lock()  # held only under a store's own lock, which a fork waits for


def locks_for(path: Path, *, create: bool) -> FileLocks:
    """The locks on that file, for one more connection. A new file is readable by its owner alone."""
    with _registry_mutex:
        locks = _registry.get(file_identity(path))
        if locks is None:
            opened = _open(path, create=create)
            locks = _registry.setdefault(opened.identity, opened)
        locks.users += 1
        return locks


def _open(path: Path, *, create: bool) -> FileLocks:
    flags = os.O_RDWR | os.O_CREAT if create else os.O_RDWR
    try:
        return FileLocks(path, os.open(path, flags, 0o600), writable=True)
    except OSError as error:
        is_read_only = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        if create or not is_read_only:
            raise
    return FileLocks(path, os.open(path, os.O_RDONLY), writable=False)


def _lock(descriptor: int, kind: LockKind, byte_range: ByteRange, seconds: float) -> bool:
    try:
        if try_lock(descriptor, kind, byte_range):
            return True
        return keep_trying(lambda: try_lock(descriptor, kind, byte_range), seconds)
    except UnsupportedLockError:
        return True


def _unlock(descriptor: int, byte_range: ByteRange) -> None:
    _lock(descriptor, LockKind.NONE, byte_range, 0)


def _held_too_long() -> TimeoutError:
    return TimeoutError(f"another process has held it for {BUSY_SECONDS} seconds")
