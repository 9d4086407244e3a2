"""Logs in PostgreSQL.

A process has one connection that writes, and a small pool that reads. The writing one holds an advisory
lock, which is the proof that the process lives: the server lets go of it when the connection ends.
"""

import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from elsai.core.options import check_count, check_seconds
from elsai.errors import ConfigError, LogFormatError, _missing_extra
from elsai.stores._claims import SharedStore
from elsai.stores._postgres_tables import LAYOUT, create_tables, layout_of
from elsai.stores._rows import Row
from elsai.stores._sql import ROW, Query, name_of, rows_of
from elsai.stores._store import Commit, read_cursor

try:
    import psycopg
    from psycopg_pool import ConnectionPool
except ImportError:
    raise _missing_extra("postgres", "PostgresStore") from None

_SETTLED = "pg_snapshot_xmin(pg_current_snapshot())"  # no transaction below it can still commit
_SESSION = {
    "idle_in_transaction_session_timeout": "10s",  # a frozen process must not hold rows locked
    "tcp_keepalives_idle": "3",  # nor a dead machine its logs
    "tcp_keepalives_interval": "1",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "8000",
    "default_transaction_isolation": "read committed",
}
_CLIENT = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 20_000}
_inherited: list[object] = []  # a child process must never close its parent's connections


class PostgresStore(SharedStore):
    """A database that many machines share. It creates its own tables, in the URL's current schema.

    Once it has connected, it waits up to `patience` seconds for a database that has gone away.
    """

    _LOCK_ROW = " FOR UPDATE"

    def __init__(self, url: str, *, readers: int = 4, patience: float = 60) -> None:
        if not (isinstance(url, str) and re.match("postgres(ql)?://", url)):
            raise ConfigError("A PostgreSQL store needs a URL that starts with postgresql://.")
        check_count("readers", readers)
        check_seconds("patience", patience, zero=True)
        self._url, self._readers, self._patience = url, readers, patience
        self._options: dict[str, Any] = {k: v for k, v in _CLIENT.items() if k not in url} | {
            "autocommit": True
        }
        self._pool: ConnectionPool | None = None
        self._writing: psycopg.Connection[Any] | None = None
        self._lock, self._reached = threading.Lock(), False
        super().__init__(re.sub(r"(://[^:/@]*):.*@", r"\1@", url, flags=re.DOTALL).partition("?")[0])

    def commits(self, cursor: str | None = None, limit: int = 256) -> list[Commit]:
        """In order of transaction, and only from those that are older than any open one."""
        sql = (
            f"SELECT xid::text || ':' || id, log, (SELECT name FROM elsai_logs l WHERE l.id = log), {ROW} "
            f"FROM elsai_commits WHERE (xid, id) > (?::text::xid8, ?) AND xid < {_SETTLED} "
            "ORDER BY xid, id LIMIT ?"
        )
        xid, number = read_cursor(cursor, 2)
        found = self._query(sql, [str(xid), number, limit])
        return self._commits((place, log, name, Row(*row)) for place, log, name, *row in found)

    def close(self) -> None:
        super().close()
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.close()

    def _newest(self) -> str | None:
        return f"{self._query(f'SELECT {_SETTLED}::text', ())[0][0]}:0"

    def _query(self, sql: str, values: Sequence[Any]) -> list[Any]:
        began = time.monotonic()
        while True:
            try:
                with self._open_pool().connection(timeout=2) as connection:
                    return _execute(connection, sql, values)
            except psycopg.errors.UndefinedTable:
                return []
            except psycopg.Error as error:
                if not self._worth_another_try(error, time.monotonic() - began):
                    raise self._failure("read the logs", error) from None
            time.sleep(0.1)

    @contextmanager
    def _transaction(self) -> Iterator[Query]:
        connection = self._writing = self._writing or self._connect_to_write()
        try:
            with connection.transaction():
                yield lambda sql, values: _execute(connection, sql, values)
        finally:
            if connection.broken:
                self._disconnect()

    def _poll(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """On the connection that writes, so that the lock is taken again soon after it is lost."""
        with self._transaction() as query:
            return query(sql, values)

    def _token(self, query: Query) -> str:
        return str(self._key)

    def _is_alive(self, query: Query, token: str) -> bool:
        key = "(classid::int8 << 32 | objid::int8)::text"
        return bool(query(f"SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND {key} = ?", [token]))

    def _rest(self) -> None:
        self._disconnect()
        self._key = _new_key()

    def _forget(self, query: Query, session_id: str) -> None:
        query("DELETE FROM elsai_inbox WHERE name = ?", [name_of(session_id)])

    def _worth_another_try(self, error: Exception, waited: float) -> bool:
        passing = psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout
        full = isinstance(error, psycopg.errors.DiskFull)
        return self._reached and isinstance(error, passing) and not full and waited < self._patience

    def _cause(self, error: Exception) -> str:
        text = super()._cause(error)
        for password in re.findall(r"://[^:/@]*:(.*)@|password=([^&]*)", self._url, re.DOTALL):
            pieces = re.split("[@/:?]", "".join(password))  # libpq may cut it up
            for piece in sorted(pieces, key=len, reverse=True):
                text = text.replace(piece, "***").replace(unquote(piece), "***") if len(piece) > 2 else text
        return text

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._key = _new_key()

    def _after_fork(self, *, child: bool) -> None:
        if child:
            if self._writing is not None and not self._writing.closed:  # or the lock would outlive the parent
                with open(os.devnull) as nothing:
                    os.dup2(nothing.fileno(), self._writing.fileno())
            _inherited.append((self._writing, self._pool))
            self._writing, self._pool, self._lock = None, None, threading.Lock()
        super()._after_fork(child=child)

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(self._url, **self._options)
        try:
            if (layout := layout_of(connection)) > LAYOUT:
                raise LogFormatError(
                    f"{self} was set up by a newer release (layout {layout}). Upgrade elsai."
                )
        except BaseException:
            connection.close()
            raise
        self._reached = True
        return connection

    def _connect_to_write(self) -> psycopg.Connection[Any]:
        connection = self._connect()
        try:
            for setting in _SESSION.items():
                connection.execute("SELECT set_config(%s, %s, false)", setting)
            connection.execute(
                "SELECT set_config('synchronous_commit', 'on', false) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
            create_tables(connection)
            connection.execute("SELECT pg_advisory_lock_shared(%s)", [self._key])
        except BaseException:
            connection.close()
            raise
        return connection

    def _open_pool(self) -> ConnectionPool:
        with self._lock:
            if self._pool is None:
                self._connect().close()  # a pool would hide why it cannot connect
                self._pool = ConnectionPool(
                    self._url,
                    kwargs=self._options,
                    min_size=0,
                    max_size=self._readers,
                    open=True,
                    reconnect_timeout=1,
                )
            return self._pool

    def _disconnect(self) -> None:
        connection, self._writing = self._writing, None
        if connection is not None:
            connection.close()


def _execute(connection: psycopg.Connection[Any], sql: str, values: Sequence[Any]) -> list[Any]:
    return rows_of(connection.execute(sql.replace("?", "%s"), values, binary=True))


def _new_key() -> int:
    return int.from_bytes(os.urandom(7))
