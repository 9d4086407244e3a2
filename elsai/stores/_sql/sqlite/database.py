"""Logs in a SQLite file."""

import logging
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from elsai._concurrency.fork import around_fork
from elsai._concurrency.standstill import WorthAStandstill
from elsai.errors import ElsaiError
from elsai.stores._sql.database import (
    ROW_COLUMNS,
    Database,
    LogsSince,
    PlacedRow,
    Query,
    batches,
    placeholders,
)
from elsai.stores._sql.layout import LAYOUT
from elsai.stores._sql.rows import Row
from elsai.stores._sql.sqlite import lease as _lease
from elsai.stores._sql.sqlite.driver import error_code
from elsai.stores._sql.sqlite.file import FileConnection, close_orphans, orphans
from elsai.stores._sql.sqlite.file_locks import BUSY_SECONDS
from elsai.stores._sql.sqlite.tables import DIALECT
from elsai.stores._types import parse_cursor

logger = logging.getLogger("elsai")

_WATCH_SECONDS = 0.033  # a compromise between an idle worker's CPU and how soon it hears of an order
_WATCH_AGAIN_SECONDS = 1
_MUST_BE_WRITABLE = "the file and its folder must both be writable"
_HINTS = {
    sqlite3.SQLITE_NOTADB: "it is not an elsai store, and was left as it is",
    sqlite3.SQLITE_BUSY: f"another process has held it for {BUSY_SECONDS} seconds",
    sqlite3.SQLITE_READONLY: _MUST_BE_WRITABLE,
    sqlite3.SQLITE_CANTOPEN: "check that it is a file, and that it and its folder are writable",
    sqlite3.SQLITE_IOERR: "the disk may be full",
}


class SQLiteDatabase(Database, WorthAStandstill):
    """One connection that reads, one that writes, and a lease that shows this process to be alive."""

    dialect = DIALECT

    def __init__(self, path: Path) -> None:
        self.place = str(path)
        self.identity = str(path)
        self._path = path
        self._reader = FileConnection(path)
        self._writer = FileConnection(path)
        self._read_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._lease: _lease.Lease | None = None
        self._has_deleted = False  # in the transaction that is under way
        weakref.finalize(self, orphans.append, self._reader).atexit = False

    def query(self, sql: str, values: Sequence[Any]) -> list[Any]:
        with self._read_lock:
            try:
                return self._reader.read(sql, values)
            except (sqlite3.Error, OSError) as error:
                raise self.failure("read the logs", error) from None

    @contextmanager
    def transaction(self) -> Iterator[Query]:
        with self._write_lock:
            self._has_deleted = False
            with self._writer.transaction() as query:
                yield query
            if self._has_deleted:
                self._wipe_deleted_text()

    def awaits_migration(self) -> bool:
        return any(layout < LAYOUT for (layout,) in self.query("PRAGMA user_version", ()))

    def migrate(self) -> bool:
        """Migrate the file, and say whether it needed that."""
        try:
            if not self.awaits_migration():
                return False
            with self.transaction():  # as any first write does
                return True
        except (sqlite3.Error, OSError) as error:
            raise self.failure("migrate the tables", error) from None
        finally:
            self.disconnect_writer()

    def rows_after(self, cursor: str | None, limit: int) -> list[PlacedRow]:
        [after] = parse_cursor(cursor)
        found = self.query(
            f"SELECT id, log, (SELECT name FROM elsai_logs WHERE id = log), {ROW_COLUMNS} "
            "FROM elsai_commits WHERE id > ? ORDER BY id LIMIT ?",
            [after, limit],
        )
        if not found and after > int(self.newest_cursor() or 0):
            raise self.lost_cursor_error(cursor)
        return [PlacedRow(str(number), log, name, Row(*row)) for number, log, name, *row in found]

    def newest_cursor(self) -> str | None:
        found = self.query("SELECT seq FROM sqlite_sequence WHERE name = 'elsai_commits'", ())
        return str(found[0][0]) if found else None

    def change_mark(self) -> object:
        """Each new connection counts versions afresh. The one that reads sees this process's writes too."""
        return self.query("PRAGMA data_version", ()), self._reader.openings

    def watch(self, on_hint: Callable[[], None], stopped: threading.Event) -> None:
        last_mark = None
        while not stopped.is_set():
            try:
                with self._read_lock:
                    header = self._reader.index_header()
                mark = header or self.change_mark()
            except (ElsaiError, OSError):  # the worker's own next look reports it
                stopped.wait(_WATCH_AGAIN_SECONDS)
                continue
            if mark != last_mark:
                last_mark = mark
                on_hint()
            stopped.wait(_WATCH_SECONDS)

    def now(self, query: Query) -> datetime:
        return datetime.now(UTC)

    def logs_since(self, mark: str | None) -> LogsSince:
        """A mark holds the numbers of the last commit and of the last order."""
        newest = dict(self.query("SELECT name, seq FROM sqlite_sequence", ()))
        last_commit, last_order = newest.get("elsai_commits", 0), newest.get("elsai_orders", 0)
        new_mark = f"{last_commit}:{last_order}"
        commit, _, order = (mark or "").partition(":")
        is_a_mark = commit.isdecimal() and order.isdecimal()
        if not is_a_mark or int(commit) > last_commit or int(order) > last_order:
            return LogsSince(None, new_mark)
        return LogsSince(
            f"SELECT log FROM elsai_commits WHERE id > {int(commit)} "
            f"UNION ALL SELECT log FROM elsai_orders WHERE place > {int(order)}",
            new_mark,
        )

    def own_token(self) -> str:
        if self._lease is None:
            self._lease = _lease.Lease(self._path)
        return self._lease.token

    def is_alive(self, query: Query, token: str) -> bool:
        if (own := self._lease) is not None and token == own.token:
            return True
        with self._read_lock:  # so that no fork comes while this thread is inside SQLite
            return _lease.is_alive(self._path, token)

    def insert_many(self, query: Query, table: str, rows: Sequence[tuple[int | bytes, ...]]) -> None:
        """With `OR IGNORE` no constraint can fail, so SQLite copies no pages to undo the statement with."""
        for some in batches(rows):
            groups = ", ".join([f"({placeholders(some[0])})"] * len(some))
            query(f"INSERT OR IGNORE INTO {table} VALUES {groups}", list(chain.from_iterable(some)))

    def has_table(self, query: Query, name: str) -> bool:
        return bool(query("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def wipe_after_commit(self) -> None:
        self._has_deleted = True

    def disconnect_writer(self) -> None:
        with self._write_lock, self._read_lock:
            self._reader.close()
            self._writer.close()
            if self._lease is not None:
                self._lease.close()
                self._lease = None

    def disconnect_readers(self) -> None:
        with self._read_lock:
            self._reader.close()

    def before_fork(self) -> None:
        """Close the connections, because SQLite's locks go wrong in a child that inherits one."""
        self._write_lock.acquire()
        self._read_lock.acquire()
        self._reader.close()
        self._writer.close()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child and self._lease is not None:
            self._lease.leave_to_parent()
            self._lease = None
        self._read_lock.release()
        self._write_lock.release()

    def describe(self, error: Exception) -> str:
        cause = super().describe(error)
        hint = _MUST_BE_WRITABLE if isinstance(error, PermissionError) else _HINTS.get(error_code(error))
        return f"{cause} ({hint})" if hint else cause

    def _wipe_deleted_text(self) -> None:
        """The database's own pages are overwritten as they are freed, but the WAL holds older copies."""
        with suppress(sqlite3.Error, OSError):  # the commit stands, whatever happens here
            if self._writer.empty_wal():
                return
        logger.warning(
            "A log was deleted, but another program is in the middle of reading %s, so its text is still in "
            "the files. Delete it again once that read has ended.",
            self._path,
        )


around_fork(close_orphans)
