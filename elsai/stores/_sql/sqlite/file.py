"""A SQLite file: creating it, recognising it, and connecting to it under the locks of `file_locks`."""

import atexit
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elsai._concurrency.standstill import let_loops_go_on
from elsai.errors import LogFormatError, StoreError
from elsai.stores._sql.database import Query, rows_of
from elsai.stores._sql.layout import LAYOUT
from elsai.stores._sql.sqlite.driver import connect, error_code
from elsai.stores._sql.sqlite.file_locks import BUSY_SECONDS, FileLocks, file_identity, keep_trying, locks_for
from elsai.stores._sql.sqlite.tables import TABLES

if TYPE_CHECKING:
    from elsai.stores._sql.sqlite.migration import Preview

_APPLICATION_ID = int.from_bytes(b"elsa")
_PAGE_BYTES = 2048  # a commit writes several pages, and each empty table or index takes one
_WAL_PAGES = 256  # a short WAL is soon written over, which syncs faster than growing it
_EMPTY_WAL_SECONDS = 3
_WRITER_PRAGMAS = (
    "PRAGMA synchronous = FULL",
    "PRAGMA fullfsync = ON",
    "PRAGMA secure_delete = ON",
    f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}",
)


class FileConnection:
    """A connection that opens when it is needed, and again when another file has taken the path.

    One thread at a time may use it.
    """

    def __init__(self, path: Path) -> None:
        self.openings = 0
        self._path = path
        self._open: tuple[sqlite3.Connection, FileLocks] | None = None
        self._preview: Preview | None = None  # while it reads a file of an older layout
        self._unpinned_at: object = None  # the file's `_version`, if the connection has no pins

    def read(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """Run a query. There are no rows while there is no database: reading never creates one."""
        self._close_if_replaced()
        if self._open is None and (rows := self._read_or_open(sql, values)) is not None:
            return rows
        assert self._open is not None
        connection, locks = self._open
        try:
            with locks.read_marks():
                if self._preview is not None and not self._preview.refresh():
                    self._preview = None
                return connection.execute(sql, values).fetchall()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[Query]:
        """Write, creating the database if there is none, and migrating it if it is old."""
        self._close_if_replaced()
        connection, locks = self._open or self._open_to_write()
        try:
            with locks.write_turn():
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    yield lambda sql, values: rows_of(connection.execute(sql, values))
                    let_loops_go_on()
                    connection.execute("COMMIT")
                except BaseException:
                    with suppress(sqlite3.Error):  # closing would roll back too, but after the turn
                        connection.rollback()
                    raise
        except BaseException:
            self.close()
            raise

    def index_header(self) -> bytes | None:
        """Give bytes that every commit changes, at far less cost than a query, if it has a WAL open."""
        is_pinned = self._unpinned_at is None
        return self._open[1].index_header() if self._open is not None and is_pinned else None

    def empty_wal(self) -> bool:
        """After a transaction, wipe the old pages in the WAL. False if a reader still needs them."""
        assert self._open is not None
        connection, locks = self._open

        def attempt() -> bool:
            with locks.write_turn():
                was_blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            return not was_blocked

        connection.execute("PRAGMA busy_timeout = 0")  # or other writers would wait for that reader too
        try:
            return keep_trying(attempt, _EMPTY_WAL_SECONDS)
        finally:
            connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def close(self) -> None:
        """Close it, until it is next used."""
        if self._open is None:
            return
        connection, locks = self._open
        self._open = None
        self._preview = None
        with closing(locks), locks.gate(required=False):
            if self._unpinned_at is None:
                locks.unpin()
            connection.close()

    def _close_if_replaced(self) -> None:
        if self._open is None:
            return
        is_replaced = self._open[1].identity != file_identity(self._path)
        if is_replaced or (self._unpinned_at is not None and self._unpinned_at != _version(self._path)):
            self.close()

    def _read_or_open(self, sql: str, values: Sequence[Any]) -> list[Any] | None:
        """Open a connection to keep, and give `None`; or, for a file with no WAL in use, give the rows.

        Such a connection cannot be kept: a sealed one would never see a later commit, and pins would keep
        a writer from turning WAL mode on. A preview costs too much to make for each query, though, so its
        connection is kept without pins until the file changes.
        """
        if file_identity(self._path) is None:
            return []
        with self._opening(create=False) as (connection, locks):
            layout = _layout_of(connection, self._path)
            if not layout:
                return []
            uses_wal = connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            if layout < LAYOUT:
                from elsai.stores._sql.sqlite.migration import Preview

                self._preview = Preview(connection)
            elif not uses_wal:
                return connection.execute(sql, values).fetchall()
            self._keep(connection, locks, pinned=uses_wal)
        return None

    def _open_to_write(self) -> tuple[sqlite3.Connection, FileLocks]:
        _make_folder(self._path.parent)
        with self._opening(create=True) as (connection, locks):
            has_tables = bool(_layout_of(connection, self._path))
            if not has_tables:
                connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
            _use_wal(connection)
            for pragma in _WRITER_PRAGMAS:
                connection.execute(pragma)
            if not has_tables:
                _create_tables(connection, self._path)
            layout = _layout_of(connection, self._path)  # a read, which opens a WAL that was just turned on
            self._keep(connection, locks)
        if layout < LAYOUT:
            from elsai.stores._sql.sqlite.migration import migrate

            with self.transaction() as query:
                migrate(query, self._path)
        return connection, locks

    @contextmanager
    def _opening(self, *, create: bool) -> Iterator[tuple[sqlite3.Connection, FileLocks]]:
        """A new connection, inside the gate. It is closed at the end, unless it was passed to `_keep`."""
        close_orphans()
        locks = locks_for(self._path, create=create)
        try:
            with locks.gate():
                mode = "immutable=1" if not create and _is_sealed(self._path) else "mode=rw"
                connection = connect(self._path, mode)
                try:
                    yield connection, locks
                finally:
                    if self._open is None:
                        connection.close()
        finally:
            if self._open is None:
                locks.close()

    def _keep(self, connection: sqlite3.Connection, locks: FileLocks, *, pinned: bool = True) -> None:
        if pinned:
            locks.pin()
        self._unpinned_at = None if pinned else _version(self._path)
        self.openings += 1
        self._open = (connection, locks)


orphans: list[FileConnection] = []
"""Those of stores that are garbage. Closing takes locks, so the garbage collector must not do it."""


@atexit.register
def close_orphans() -> None:
    """Close the connections in `orphans`."""
    with suppress(IndexError):
        while True:
            orphans.pop().close()


def _is_sealed(path: Path) -> bool:
    """Whether the file has no WAL, and this process could not make one."""
    real_path = path.resolve()
    can_write = os.access(real_path.parent, os.W_OK) and os.access(real_path, os.W_OK)
    return not can_write and not Path(f"{real_path}-wal").exists()


def _version(path: Path) -> object:
    """What changes when a file that has no WAL is written to."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, Path(f"{path.resolve()}-wal").exists()


def _layout_of(connection: sqlite3.Connection, path: Path) -> int:
    """The tables' layout, or 0 if there are none. Raises for a file that this release must leave alone."""
    sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, layout, tables = connection.execute(sql).fetchone()
    if application != _APPLICATION_ID and (application or tables):
        raise StoreError(f"{path} is another program's database, not an elsai store. It was left as it is.")
    if layout > LAYOUT:
        raise LogFormatError(
            f"{path} was written by a newer release (layout {layout}). Upgrade elsai to open it."
        )
    return int(layout) if tables else 0


def _create_tables(connection: sqlite3.Connection, path: Path) -> None:
    connection.execute("BEGIN IMMEDIATE")
    if not _layout_of(connection, path):  # another process may have been quicker
        for statement in TABLES:
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {LAYOUT}")
    connection.execute("COMMIT")


def _use_wal(connection: sqlite3.Connection) -> None:
    """Turn WAL mode on. This is the one statement for which SQLite does not wait its turn."""

    def attempt() -> bool:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error_code(error) != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    if not keep_trying(attempt, BUSY_SECONDS):
        connection.execute("PRAGMA journal_mode = WAL")  # a last try, which raises SQLite's own error


def _make_folder(folder: Path) -> None:
    """The command line's own lies in people's projects, where `git add` must not take their logs along."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if is_new and folder.name == ".elsai":
        (folder / ".gitignore").write_text("*\n")
