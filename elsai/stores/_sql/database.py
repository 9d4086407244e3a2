"""What differs between the SQL stores: how each connects, and how it tells that a writer is alive."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence, Sized
from contextlib import AbstractContextManager
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar, overload

from elsai.errors import ElsaiError, StoreError
from elsai.stores._sql.layout import Dialect
from elsai.stores._sql.rows import Row

Query: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""Runs SQL whose parameters are `?`. A write gives one row, with the number of rows that it changed."""

ROW_COLUMNS = "first_seq, last_seq, base, version, previous, checksum, data"
NO_LIMIT = 2**63 - 1

_ITEMS_PER_STATEMENT = 400

T = TypeVar("T")


class PlacedRow(NamedTuple):
    """A row in the order of the whole store. `log` and `name` are its log's."""

    cursor: str
    log: int
    name: bytes | None
    row: Row


class LogsSince(NamedTuple):
    """`logs` is SQL that gives at least the ids of those with new commits or orders, if that can be known."""

    logs: str | None
    new_mark: str


class Database(ABC):
    """One process's connections to a database. Any thread may read; one at a time writes."""

    row_lock: ClassVar[str] = ""
    """What a SELECT ends with, to keep others from changing its rows before the transaction ends."""

    row_lock_if_free: ClassVar[str] = ""
    """The same, but it leaves out the rows that others have locked."""

    hint_if_due: ClassVar[str] = ""
    """What an UPDATE of `elsai_logs` ends with, to tell those who `watch` of a log that it leaves due."""

    dialect: ClassVar[Dialect]

    place: str
    """Names the database in errors."""
    identity: str
    """Tells the database from any other. It may hold a password."""

    @abstractmethod
    def query(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """Read, outside any transaction. A database that does not exist yet has no rows."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Query]:
        """Write, all or nothing, durably."""

    @abstractmethod
    def rows_after(self, cursor: str | None, limit: int) -> list[PlacedRow]:
        """The rows of all logs that follow the cursor, in an order that no later commit can come into."""

    @abstractmethod
    def newest_cursor(self) -> str | None:
        """The cursor that only rows yet to come follow."""

    @abstractmethod
    def change_mark(self) -> object:
        """A value that changes whenever a transaction has written anything."""

    @abstractmethod
    def watch(self, on_hint: Callable[[], None], stopped: threading.Event) -> None:
        """Until stopped, call `on_hint` whenever a log may have become due. It outlasts any failure."""

    @abstractmethod
    def now(self, query: Query) -> datetime:
        """The time, by the clock that all who share the database go by."""

    @abstractmethod
    def logs_since(self, mark: str | None) -> LogsSince:
        """Tell the logs that were written to since this mark, and make a new one."""

    @abstractmethod
    def own_token(self) -> str:
        """This process's token, kept alive from now until `disconnect_writer`. Call it in a transaction."""

    @abstractmethod
    def is_alive(self, query: Query, token: str) -> bool:
        """Whether the process with this token still lives."""

    @abstractmethod
    def has_table(self, query: Query, name: str) -> bool:
        """Whether one of the index's tables is there. The first search makes them."""

    @abstractmethod
    def disconnect_writer(self) -> None:
        """Let go of the token, and of the connection that writes."""

    @abstractmethod
    def disconnect_readers(self) -> None:
        """Let go of the connections that read."""

    @abstractmethod
    def before_fork(self) -> None:
        """Get ready for `os.fork`."""

    @abstractmethod
    def after_fork(self, *, in_child: bool) -> None:
        """Go on after `os.fork`. A child shares no connection and no token with its parent."""

    def liveness_check(self) -> Callable[[str | None], bool]:
        """Make a test of whether a log's `writer` lives, which asks only once about each."""
        return cache(lambda token: token is not None and self.is_alive(self.query, token))

    def awaits_migration(self) -> bool:
        """Whether the next write would migrate the tables, and so lock older releases out."""
        return False

    def lock_the_index(self, query: Query) -> None:  # noqa: B027 (SQLite has one writer at a time)
        """Keep others from making or changing the index until the transaction ends."""

    @abstractmethod
    def insert_many(self, query: Query, table: str, rows: Sequence[tuple[int | bytes, ...]]) -> None:
        """Add thousands of rows of numbers and bytes, as the index does."""

    def wipe_after_commit(self) -> None:  # noqa: B027 (only SQLite's files are the store's to wipe)
        """Leave nothing in the files of what this transaction deletes."""

    def poll(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """Read, as the store's thread does several times a second while it holds claims."""
        return self.query(sql, values)

    def is_worth_retrying(self, error: Exception, waited: float) -> bool:
        """Whether to try again after this error, having tried for `waited` seconds."""
        return False

    def describe(self, error: Exception) -> str:
        """The cause of a driver's error, as part of a sentence."""
        return " ".join(str(error).split()).rstrip(".") or type(error).__name__

    def failure(self, action: str, error: Exception) -> Exception:
        """The error to raise, when `error` kept the store from doing `action`."""
        if isinstance(error, ElsaiError):
            return error
        return StoreError(f"Could not {action} in {self.place}: {self.describe(error)}.")

    def lost_cursor_error(self, cursor: str | None) -> StoreError:
        """The error for a cursor that is past anything that this database has held."""
        return StoreError(
            f"The cursor {cursor!r} is ahead of {self.place}, which was replaced or put back from a backup. "
            "Going on from it would miss commits, so start again with no cursor."
        )


def rows_of(cursor: Any) -> list[Any]:
    """What a `Query` gives for a driver's cursor."""
    return list(cursor.fetchall()) if cursor.description else [(cursor.rowcount,)]


def placeholders(values: Sized) -> str:
    """A `?` for each of these values."""
    return ", ".join("?" * len(values))


def is_among(column: str, ids: Collection[int]) -> str:
    """SQL that tests for some ids. The range keeps PostgreSQL on the key, even without statistics."""
    listed = ", ".join(f"{each:d}" for each in ids)
    return f"{column} BETWEEN {min(ids):d} AND {max(ids):d} AND {column} IN ({listed})"


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Divide items into as many as one statement may take."""
    for start in range(0, len(items), _ITEMS_PER_STATEMENT):
        yield items[start : start + _ITEMS_PER_STATEMENT]


def insert_rows(query: Query, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Add those of these rows that a table lacks."""
    for some in batches(rows):
        groups = ", ".join([f"({placeholders(some[0])})"] * len(some))
        values = [value for row in some for value in row]
        query(f"INSERT INTO {table} VALUES {groups} ON CONFLICT DO NOTHING", values)


@overload
def stored_text(text: str) -> bytes: ...
@overload
def stored_text(text: None) -> None: ...
def stored_text(text: str | None) -> bytes | None:
    """Text that a user has chosen, such as a session id, as the tables hold it."""
    return None if text is None else text.encode(errors="surrogatepass")


def text_of(stored: bytes | None) -> Any:
    """The text, or the `None`, that `stored_text` gave this for."""
    return None if stored is None else stored.decode(errors="surrogatepass")
