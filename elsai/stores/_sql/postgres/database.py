"""Logs in PostgreSQL.

A process has one connection that writes, and a small pool that reads. A worker has one more,
to listen. The writing one holds an advisory lock, which is the proof that the process lives: the server
lets go of it when the connection ends.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from elsai._concurrency.fork import ForkSafeLock
from elsai._util.text import hide_secrets
from elsai.errors import ElsaiError, LogFormatError, StoreError, missing_extra_error
from elsai.stores._addresses import PostgresUrl
from elsai.stores._sql.database import Database, LogsSince, PlacedRow, Query, rows_of
from elsai.stores._sql.layout import LAYOUT
from elsai.stores._sql.postgres.commit_order import SERVER_ID, CommitOrder, note_era
from elsai.stores._sql.postgres.tables import DIALECT, create_tables, layout_of
from elsai.stores._sql.rows import from_micros

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout
except ImportError:
    raise missing_extra_error("postgres", "PostgresStore") from None

from elsai.stores._sql.postgres.hints import HINT_IF_DUE, pass_on_hints
from elsai.stores._sql.postgres.pooler import check_pooler, is_pooled, locks_with, new_lock_key
from elsai.stores._sql.postgres.settings import (
    FIRST_SETTINGS,
    client_options,
    cure_for,
    prepare_to_read,
    prepare_to_write,
)

_RETRY_SECONDS = 0.1
_LISTEN_AGAIN_SECONDS = 2
_MALFORMED_URL = (
    "its URL is malformed, and the driver's words are left out because they may hold the password. "
    "Percent-encode any % / ? & or @ in the user name and the password"
)
_inherited: list[object] = []  # a child process must never close its parent's connections


class PostgresDatabase(Database):
    """The connections of one `PostgresStore`."""

    row_lock = " FOR UPDATE"
    row_lock_if_free = " FOR UPDATE SKIP LOCKED"
    hint_if_due = HINT_IF_DUE
    dialect = DIALECT

    def __init__(self, url: PostgresUrl, readers: int, patience: float) -> None:
        self.place = url.shown
        self.identity = url.text
        self._url = url
        self._readers = readers
        self._patience = patience
        self._options = client_options(url)
        self._order = CommitOrder(self)
        self._pool: ConnectionPool | None = None
        self._pool_lock = ForkSafeLock()
        self._servers_read: set[str] = set()  # by the pool
        self._disconnections = 0  # of the readers
        self._writer: psycopg.Connection[Any] | None = None
        self._writer_is_spent = False
        self._lock_key = new_lock_key()
        self._has_connected = False
        self._has_written = False

    def query(self, sql: str, values: Sequence[Any]) -> list[Any]:
        began = time.monotonic()
        while True:
            try:
                return self._read(sql, values)
            except psycopg.errors.UndefinedTable:
                return []
            except (psycopg.Error, UnicodeError) as error:
                if not self.is_worth_retrying(error, time.monotonic() - began):
                    raise self.failure("read the logs", error) from None
            time.sleep(_RETRY_SECONDS)

    @contextmanager
    def transaction(self) -> Iterator[Query]:
        connection = self._writer
        if connection is None or self._writer_is_spent:
            connection = self._replace_writer()
        try:
            with connection.transaction():
                yield partial(_execute, connection)
        except psycopg.errors.ReadOnlySqlTransaction:
            self._writer_is_spent = True  # a session may stay read-only, though new ones can write again
            raise
        finally:
            if connection.broken:
                self._close_writer()
                self.disconnect_readers()  # theirs are likely broken too

    def poll(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """Read on the connection that writes, so that the lock is taken again soon after it is lost."""
        with self.transaction() as query:
            return query(sql, values)

    def migrate(self) -> bool:
        """Migrate the schema, and say whether it needed that."""
        from elsai.stores._sql.postgres.migration import migrate

        try:
            with closing(self._connect(to_migrate=True)) as connection:
                query = partial(_execute, connection)
                prepare_to_write(query)
                with connection.transaction():
                    return migrate(self, query)
        except psycopg.errors.InsufficientPrivilege as error:
            raise StoreError(
                f"Could not migrate the tables in {self.place}: {error.diag.message_primary}. Use the role "
                "that owns the elsai_ tables, which needs GRANT CREATE ON SCHEMA. Nothing was changed."
            ) from None
        except (psycopg.Error, UnicodeError) as error:
            raise self.failure("migrate the tables", error) from None

    def rows_after(self, cursor: str | None, limit: int) -> list[PlacedRow]:
        return self._order.rows_after(cursor, limit)

    def newest_cursor(self) -> str:
        return self._order.newest_cursor()

    def change_mark(self) -> object:
        return self.query("SELECT pg_current_snapshot()::text", ())

    def watch(self, on_hint: Callable[[], None], stopped: threading.Event) -> None:
        while not stopped.is_set():
            with suppress(psycopg.Error, UnicodeError, ElsaiError):  # the worker's own next look reports it
                self._listen(on_hint, stopped)
            stopped.wait(_LISTEN_AGAIN_SECONDS)

    def now(self, query: Query) -> datetime:
        [(micros,)] = query("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint", ())
        return from_micros(micros)

    def logs_since(self, mark: str | None) -> LogsSince:
        """A mark holds the oldest open transaction, whose number means something only on the same server."""
        sql = f"SELECT {SERVER_ID}, pg_snapshot_xmin(pg_current_snapshot())::text"
        [(server, oldest_open)] = self.query(sql, ())
        marked_on, _, xid = (mark or "").rpartition(" from ")
        new_mark = f"{server} from {oldest_open}"
        if marked_on != server or not xid.isdecimal():
            return LogsSince(None, new_mark)
        is_new = f"xid >= '{int(xid)}'::xid8"
        new_in = [f"SELECT log FROM {table} WHERE {is_new}" for table in ("elsai_commits", "elsai_orders")]
        return LogsSince(" UNION ALL ".join(new_in), new_mark)

    def lock_the_index(self, query: Query) -> None:
        query("SELECT pg_advisory_xact_lock(?)", [int.from_bytes(b"elsaiidx")])

    def insert_many(self, query: Query, table: str, rows: Sequence[tuple[int | bytes, ...]]) -> None:
        """Send each column as one array, since the driver spends microseconds on every parameter.

        Bytes go in binary, since their text depends on the settings of the database.
        """
        arrays: list[str] = []
        values: list[Any] = []
        for column in zip(*rows, strict=True):
            has_bytes = isinstance(column[0], bytes)
            arrays.append("%b::bytea[]" if has_bytes else "?::text::bigint[]")
            values.append(list(column) if has_bytes else "{" + ",".join(map(str, column)) + "}")
        if rows:
            query(
                f"INSERT INTO {table} SELECT * FROM unnest({', '.join(arrays)}) ON CONFLICT DO NOTHING",
                values,
            )

    def own_token(self) -> str:
        return str(self._lock_key)

    def is_alive(self, query: Query, token: str) -> bool:
        """A standby cannot see the primary's locks, so there every writer counts as alive."""
        sql = f"SELECT 1 WHERE pg_is_in_recovery() OR EXISTS (SELECT {locks_with('?')})"
        return bool(query(sql, [token]))

    def has_table(self, query: Query, name: str) -> bool:
        """A table that this role may not use counts as missing."""
        [(is_usable,)] = query("SELECT has_table_privilege(to_regclass(?), 'SELECT')", [name])
        return bool(is_usable)

    def disconnect_writer(self) -> None:
        self._close_writer()
        self._lock_key = new_lock_key()

    def disconnect_readers(self) -> None:
        with self._pool_lock:
            pool = self._pool
            self._pool = None
            self._servers_read.clear()
            self._disconnections += 1
        if pool is not None:
            pool.close()

    def before_fork(self) -> None:
        """The parent keeps its connections."""

    def after_fork(self, *, in_child: bool) -> None:
        if not in_child:
            return
        if self._writer is not None and not self._writer.closed:  # or the lock would outlive the parent
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._writer.fileno())
        _inherited.append((self._writer, self._pool))
        self._writer = None
        self._pool = None
        self._lock_key = new_lock_key()

    def is_worth_retrying(self, error: Exception, waited: float) -> bool:
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            return self._has_written and waited < self._patience
        may_pass = psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout
        will_stay = psycopg.errors.DiskFull | psycopg.errors.ProgramLimitExceeded
        is_passing = isinstance(error, may_pass) and not isinstance(error, will_stay)
        return self._has_connected and is_passing and waited < self._patience

    def describe(self, error: Exception) -> str:
        if not self._has_connected and not self._url_is_well_formed():
            return _MALFORMED_URL
        cause = super().describe(error)
        if isinstance(error, psycopg.Error) and (cure := cure_for(error)):
            cause = f"{error.diag.message_primary or cause}. {cure}"
        return hide_secrets(cause, self._url.secrets, shortest=3)

    def _url_is_well_formed(self) -> bool:
        try:
            conninfo_to_dict(self._url.text)
        except (psycopg.Error, UnicodeError):
            return False
        return self._url.is_plain

    def _read(self, sql: str, values: Sequence[Any]) -> list[Any]:
        try:
            with self._open_pool().connection(timeout=2) as connection:
                return _execute(connection, sql, values)
        except PoolClosed:  # by another thread, just now
            return self._read(sql, values)
        except PoolTimeout:
            self._connect().close()  # a pool hides why it cannot connect
            raise
        except psycopg.OperationalError:
            self.disconnect_readers()  # the others are likely broken too
            raise

    def _listen(self, on_hint: Callable[[], None], stopped: threading.Event) -> None:
        """Its connection goes whenever the readers' do: it may be on the wrong server, or be one too many."""
        began_at = self._disconnections
        with closing(self._connect()) as connection:
            pass_on_hints(
                connection, on_hint, lambda: self._disconnections == began_at and not stopped.is_set()
            )

    def _connect(self, *, to_migrate: bool = False) -> psycopg.Connection[Any]:
        log_in = partial(psycopg.connect, self._url.text, **self._options)
        connection = log_in()
        with _closed_on_failure(connection):
            is_the_only_one = self._pool is None and self._writer is None  # as at first, or after a restart
            if is_pooled(connection) and is_the_only_one:
                check_pooler(connection, log_in)
            _prepare(connection)
            layout = layout_of(partial(_execute, connection))
            if layout > LAYOUT:
                raise LogFormatError(
                    f"{self.place} was set up by a newer release (layout {layout}). Upgrade elsai."
                )
            if 0 < layout < LAYOUT and not to_migrate:
                raise StoreError(
                    f"{self.place} was set up by an older release (layout {layout}). Stop every process that "
                    "runs that release, and then run `elsai migrate --store URL`."
                )
        self._has_connected = True
        return connection

    def _replace_writer(self) -> psycopg.Connection[Any]:
        """The old connection is closed last, so that a read-only spell does not free the logs."""
        try:
            connection = self._connect_to_write()
        except psycopg.OperationalError:
            self.disconnect_readers()  # they may have taken all the connections that are allowed
            raise
        self._close_writer()
        self._writer = connection
        self._has_written = True
        return connection

    def _connect_to_write(self) -> psycopg.Connection[Any]:
        """Open the writing connection. Its advisory lock shows others that this process lives."""
        connection = self._connect()
        query = partial(_execute, connection)
        with _closed_on_failure(connection):
            prepare_to_write(query)
            with connection.transaction():
                create_tables(query)
                note_era(query)
            query("SELECT pg_advisory_lock_shared(?)", [self._lock_key])
            readers_are_elsewhere = self._servers_read - {_server_of(connection)}
            if readers_are_elsewhere:  # as after a failover, so they would not see what is written here
                self.disconnect_readers()
        return connection

    def _prepare_reader(self, connection: psycopg.Connection[Any]) -> None:
        with _closed_on_failure(connection):
            _prepare(connection)
            self._servers_read.add(_server_of(connection))

    def _open_pool(self) -> ConnectionPool:
        with self._pool_lock:
            if self._pool is None:
                self._connect().close()  # a pool would hide why it cannot connect
                self._pool = ConnectionPool(
                    self._url.text,
                    kwargs=self._options,
                    configure=self._prepare_reader,
                    min_size=0,
                    max_size=self._readers,
                    open=True,
                    reconnect_timeout=1,
                )
            return self._pool

    def _close_writer(self) -> None:
        connection = self._writer
        self._writer = None
        self._writer_is_spent = False
        if connection is not None:
            connection.close()


@contextmanager
def _closed_on_failure(connection: psycopg.Connection[Any]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


def _execute(connection: psycopg.Connection[Any], sql: str, values: Sequence[Any]) -> list[Any]:
    return rows_of(connection.execute(sql.replace("?", "%s"), values, binary=True))


def _prepare(connection: psycopg.Connection[Any]) -> None:
    connection.execute(FIRST_SETTINGS)
    prepare_to_read(partial(_execute, connection))


def _server_of(connection: psycopg.Connection[Any]) -> str:
    [(server,)] = _execute(connection, f"SELECT {SERVER_ID}", ())
    return str(server)
