"""Logs in a SQLite file."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from elsai.errors import ConfigError
from elsai.stores._claims import SharedStore
from elsai.stores._rows import Row
from elsai.stores._sql import ROW, Query, rows_of
from elsai.stores._sqlite_file import BUSY_SECONDS, Lease, is_alive, open_to_read, open_to_write
from elsai.stores._store import Commit, read_cursor

_HINTS = {
    sqlite3.SQLITE_NOTADB: "it is not an elsai store, and was left as it is",
    sqlite3.SQLITE_BUSY: f"another process has held it for {BUSY_SECONDS} seconds",
    sqlite3.SQLITE_READONLY: "the file and its folder must both be writable",
    sqlite3.SQLITE_CANTOPEN: "check that it is a file, and that it and its folder are writable",
    sqlite3.SQLITE_IOERR: "the disk may be full",
}
_inherited: list[object] = []  # a child process must never close its parent's lease


class SQLiteStore(SharedStore):
    """One file, on a local disk, for any number of agents, threads and processes. Every commit is synced."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
            raise ConfigError(f"A SQLite store needs a path, not {path!r:.60}.")
        self._path = Path(os.path.abspath(os.path.expanduser(path)))
        self._reading: sqlite3.Connection | None = None
        self._writing: sqlite3.Connection | None = None
        self._lease: Lease | None = None
        self._read_lock, self._write_lock = threading.Lock(), threading.Lock()
        super().__init__(str(self._path))

    def commits(self, cursor: str | None = None, limit: int = 256) -> list[Commit]:
        sql = (
            f"SELECT id, log, (SELECT name FROM elsai_logs WHERE id = log), {ROW} "
            "FROM elsai_commits WHERE id > ? ORDER BY id LIMIT ?"
        )
        found = self._query(sql, [*read_cursor(cursor), limit])
        return self._commits((str(number), log, name, Row(*row)) for number, log, name, *row in found)

    def _newest(self) -> str | None:
        found = self._query("SELECT id FROM elsai_commits ORDER BY id DESC LIMIT 1", ())
        return str(found[0][0]) if found else None

    def close(self) -> None:
        super().close()
        with self._read_lock:
            self._reading = _closed(self._reading)

    def __del__(self) -> None:
        _closed(getattr(self, "_reading", None))

    def _query(self, sql: str, values: Sequence[Any]) -> list[Any]:
        with self._read_lock:
            try:
                self._reading = self._reading or open_to_read(self._path)
                return [] if self._reading is None else self._reading.execute(sql, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                self._reading = _closed(self._reading)
                raise self._failure("read the logs", error) from None

    @contextmanager
    def _transaction(self) -> Iterator[Query]:
        with self._write_lock:
            connection = self._writing = self._writing or open_to_write(self._path)
            try:
                connection.execute("BEGIN IMMEDIATE")
                yield lambda sql, values: rows_of(connection.execute(sql, values))
                connection.execute("COMMIT")
            except BaseException:
                self._writing = _closed(connection)  # which rolls back
                raise

    def _token(self, query: Query) -> str:
        self._lease = self._lease or Lease(self._path)
        return self._lease.token

    def _is_alive(self, query: Query, token: str) -> bool:
        return is_alive(self._path, token)

    def _rest(self) -> None:
        with self._write_lock, self._read_lock:
            self._reading, self._writing = _closed(self._reading), _closed(self._writing)
            self._lease = _closed(self._lease)

    def _cause(self, error: Exception) -> str:
        hint = _HINTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
        return f"{super()._cause(error)} ({hint})" if hint else super()._cause(error)

    def _before_fork(self) -> None:
        """SQLite's locks go wrong in a child that inherits a connection."""
        self._write_lock.acquire()
        self._read_lock.acquire()
        self._reading, self._writing = _closed(self._reading), _closed(self._writing)

    def _after_fork(self, *, child: bool) -> None:
        super()._after_fork(child=child)
        if child:
            _inherited.append(self._lease)
            self._lease = None
        self._read_lock.release()
        self._write_lock.release()


def _closed(resource: sqlite3.Connection | Lease | None) -> Any:
    if resource is not None:
        resource.close()
