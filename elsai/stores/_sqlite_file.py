"""A SQLite file: creating it, recognising it, and telling which of its writers are alive.

A writing process holds a lock on a small file beside the database. The operating system lets go of it
when the process dies, however it dies, so a dead writer's log can be resumed at once.
"""

import os
import re
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from elsai.errors import LogFormatError, StoreError

BUSY_SECONDS = 30
_APPLICATION_ID = int.from_bytes(b"elsa")
_LAYOUT = 1
_WAL_PAGES = 128  # a short WAL is soon written over, which syncs faster than growing it
_TABLES = (
    """CREATE TABLE elsai_logs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB NOT NULL UNIQUE, epoch INTEGER NOT NULL DEFAULT 0,
        seq INTEGER NOT NULL DEFAULT 0, base INTEGER NOT NULL DEFAULT 1, checksum BLOB NOT NULL DEFAULT x'',
        updated INTEGER NOT NULL DEFAULT 0, status TEXT NOT NULL DEFAULT 'idle', writer TEXT,
        cancel INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX elsai_cancels ON elsai_logs (writer) WHERE cancel",
    """CREATE TABLE elsai_commits (
        id INTEGER PRIMARY KEY AUTOINCREMENT, log INTEGER NOT NULL, first_seq INTEGER NOT NULL,
        last_seq INTEGER NOT NULL, base INTEGER NOT NULL, version INTEGER NOT NULL, previous BLOB NOT NULL,
        checksum BLOB NOT NULL, data BLOB NOT NULL, UNIQUE (log, last_seq))""",
    """CREATE TABLE elsai_checkpoints (
        log INTEGER PRIMARY KEY, seq INTEGER NOT NULL, checksum BLOB NOT NULL, data BLOB NOT NULL)""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_LAYOUT}",
)
_creating = threading.Lock()  # closing any descriptor of a file drops all this process's locks on it


def open_to_read(path: Path) -> sqlite3.Connection | None:
    """`None` while there is no database. Reading never creates one."""
    if not path.exists():
        return None
    sealed = not os.access(path.resolve().parent, os.W_OK) and not Path(f"{path.resolve()}-wal").exists()
    connection = _connect(path, "immutable=1" if sealed else "mode=rw")
    try:
        if _is_ready(connection, path):
            return connection
    except BaseException:
        connection.close()
        raise
    connection.close()
    return None


def open_to_write(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _creating, suppress(FileExistsError):
        os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
    connection = _connect(path, "mode=rw")
    try:
        ready = _is_ready(connection, path)
        _use_wal(connection)
        for pragma in (
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = ON",
            f"wal_autocheckpoint = {_WAL_PAGES}",
        ):
            connection.execute(f"PRAGMA {pragma}")
        if not ready:
            connection.execute("BEGIN IMMEDIATE")
            for statement in () if _is_ready(connection, path) else _TABLES:
                connection.execute(statement)
            connection.execute("COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


def _connect(path: Path, mode: str, timeout: float = BUSY_SECONDS) -> sqlite3.Connection:
    with _creating:
        uri = f"{path.as_uri()}?{mode}"
        return sqlite3.connect(uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True)


def _is_ready(connection: sqlite3.Connection, path: Path) -> bool:
    sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, layout, tables = connection.execute(sql).fetchone()
    if application != _APPLICATION_ID and (application or tables):
        raise StoreError(f"{path} is another program's database, not an elsai store. It was left as it is.")
    if layout > _LAYOUT:
        raise LogFormatError(
            f"{path} was written by a newer release (layout {layout}). Upgrade elsai to open it."
        )
    return bool(tables)


def _use_wal(connection: sqlite3.Connection) -> None:
    """This is the one statement for which SQLite does not wait its turn."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


class Lease:
    """Proof that this process lives. Take it inside a write transaction, which keeps out other sweeps."""

    def __init__(self, database: Path) -> None:
        real = database.resolve()
        for other in real.parent.iterdir():
            if (token := other.name.removeprefix(f"{real.name}-writer-")) != other.name and _is_token(token):
                with suppress(OSError):
                    if not is_alive(database, token):
                        other.unlink()
        self.token = os.urandom(8).hex()
        self._path = _lease_path(database, self.token)
        self._lock = _connect(self._path, "mode=rwc")
        self._lock.execute("PRAGMA journal_mode = OFF")
        self._lock.execute("BEGIN EXCLUSIVE")

    def close(self) -> None:
        self._lock.close()
        with suppress(OSError):
            self._path.unlink()


def is_alive(database: Path, token: object) -> bool:
    if not _is_token(token):
        return False
    try:
        with closing(_connect(_lease_path(database, token), "mode=ro", timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
    return False


def _is_token(token: object) -> bool:
    return isinstance(token, str) and re.fullmatch("[0-9a-f]{16}", token) is not None


def _lease_path(database: Path, token: object) -> Path:
    return Path(f"{database.resolve()}-writer-{token}")
