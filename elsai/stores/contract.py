"""What a store must do, for those who write one. `elsai.testing.StoreContract` tests all of it.

Beside the logs, a store keeps orders that wait to be logged, records, blobs and a ledger. Anything else
is a cache.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from elsai._concurrency.threads import in_io_thread
from elsai.core.events import Event
from elsai.core.state import State
from elsai.stores._types import (
    Change,
    Claim,
    Commit,
    Due,
    Expense,
    Head,
    Lane,
    LogInfo,
    NewOrderError,
    Order,
    Plan,
    QueueFullError,
    Record,
    Settlement,
    due_time,
)

if TYPE_CHECKING:
    from elsai.stores._query.entries import Catalog, OnProgress

__all__ = [
    "Change",
    "Due",
    "Expense",
    "Head",
    "NewOrderError",
    "Order",
    "Plan",
    "QueueFullError",
    "Record",
    "Settlement",
    "due_time",
]


class Storage(ABC):
    """What a store implements. Any thread may call its methods, which raise `StoreError` when they fail.

    Each one that writes is all or nothing, and durable on return. A run uses a method's `_async` twin if it
    has one. Those of the SQL stores do the work themselves, so their subclasses must override both.
    """

    blocking: ClassVar[bool] = True
    """Whether its methods wait for I/O, and so must be kept off the event loop."""

    # Reading logs

    @abstractmethod
    def read(self, session_id: str, after: int = 0) -> Iterator[Event]:
        """A log's events past that `seq`. An unknown log is empty."""

    @abstractmethod
    def heads(self, session_ids: Collection[str]) -> dict[str, Head]:
        """How each of these logs stands. An unknown one has a bare `Head(session_id)`."""

    def head(self, session_id: str) -> Head:
        """How one log stands."""
        return self.heads([session_id])[session_id]

    @abstractmethod
    def logs(self) -> list[LogInfo]:
        """Every log that exists, the last written first. One with no event goes by its first order."""

    @abstractmethod
    def commits(self, cursor: str | None = None, limit: int = 256) -> list[Commit]:
        """The commits of events to all logs after `cursor`. Going on from the last one skips none."""

    # Writing logs

    @abstractmethod
    def claim(self, session_id: str, on_urgent: Callable[[Order], None], *, force: bool = False) -> Claim:
        """Become the log's one writer. While another lives, raise `ConcurrencyError`, unless forced.

        Until it is released, each new urgent order reaches `on_urgent` once, within a second, on any thread.
        """

    @abstractmethod
    def append(self, claim: Claim, change: Change) -> None:
        """Commit a change. Repeating the last one that had events does nothing.

        Even one with no events waits for any `put` to the log that has stamped its order.

        Raise `ConflictError` when the claim is stale, the first `seq` is not the next one, an order that it
        settles no longer waits, a record is stale or a blob is missing. Raise `NewOrderError` when the log's
        last order is past `unless_order_after`.
        """

    @abstractmethod
    def release(self, claim: Claim) -> None:
        """Give up the claim. A stale one changes nothing. A log that does not exist leaves no trace."""

    @abstractmethod
    def delete_all(self, logs: Mapping[str, Head | None]) -> None:
        """Remove logs, with their orders and records, and the blobs that no other log has named.

        Raise `ConcurrencyError` if one has a live writer, or `has_moved_from` the head that it has here.
        """

    @abstractmethod
    def was_deleted(self, session_id: str) -> bool:
        """Whether a log of that name was ever deleted. To know that, keep a hash of the name."""

    # Orders

    def now(self) -> datetime:
        """The time by the clock that stamps orders, which `put` reads while no commit to its log can be made.

        Override it if that is not this machine's.
        """
        return datetime.now(UTC)

    @abstractmethod
    def put(self, order: Order, seen: Head, *, if_unchanged: bool = False, room: int | None = None) -> Order:
        """Add an order to the log whose head its sender has `seen`, and give it as it is stored.

        If the log has had an order with that id, give that one, and change nothing. Else:

        - Raise `ConflictError` if the log's id is not the one seen, or with `if_unchanged`, if it has had an
          event or an order since. Raise `QueueFullError` if `room` orders wait in the lane.
        - If the log does not exist, create it with `seen.labels`.
        - The order's agent, if it names one, becomes the plan's. Unless it is mail, it lifts an obstacle, in
          place of which the plan gets a `wake_at` of now.
        """

    @abstractmethod
    def settle(self, session_id: str, order_id: str, settlement: Settlement) -> bool:
        """Settle a waiting order that is never to be logged. Say whether it now has this settlement."""

    @abstractmethod
    def order(self, session_id: str, order_id: str | None = None) -> Order | None:
        """The log's order with that id, waiting or settled. With no id, it is the last that was not mail."""

    @abstractmethod
    def waiting(self, session_id: str, lane: Lane, limit: int | None = None) -> list[Order]:
        """The orders that wait in one of a log's lanes, by `number`. Queued ones go by `due` first."""

    @abstractmethod
    def logs_awaited_by(self, kind: str) -> list[str]:
        """The logs for which an order of this kind waits."""

    @abstractmethod
    def due_logs(self, agents: Collection[str], limit: int, *, latest: bool = False) -> list[Due]:
        """These agents' logs that have a `due_time`, past or to come, and no live writer, earliest first.

        With `latest`, give only those whose time has come, and the latest first.

        Every worker calls it once a second, so keep that time in an index that can be read both ways.
        """

    @abstractmethod
    def lift_obstacles(self, agents: Collection[str]) -> None:
        """Have these agents' stuck logs tried again: each obstacle gives way to a `wake_at` of now."""

    # Records and blobs

    @abstractmethod
    def records(
        self, kind: str, prefix: str = "", *, by_due: bool = False, limit: int | None = None
    ) -> list[Record]:
        """The records of a kind whose keys begin so, by key. `by_due` gives those that have one, by that."""

    @abstractmethod
    def record_kinds(self) -> set[str]:
        """The kinds that have a record. They are few, and this must be quick however many the records are."""

    @abstractmethod
    def write_records(self, records: Sequence[Record]) -> None:
        """Write records, with no claim. Raise `ConflictError` if one is stale, or its log does not exist."""

    @abstractmethod
    def blob(self, blob_hash: str) -> bytes | None:
        """The content that has this hash."""

    # The ledger

    @abstractmethod
    def expenses(
        self, per: str, value: str | None, since: datetime | None, before: datetime | None
    ) -> list[Expense]:
        """The sums under a label, one for each `value` and `budgets` that has any. `None` stands for all.

        A minute counts whole if any of it lies between the two times. A few minutes of one value must be
        quick to add up, however long the ledger is.
        """

    # What only saves time

    def append_async(self, claim: Claim, change: Change, *, may_block: bool = False) -> asyncio.Future[None]:
        """`append`, off the event loop. Override it to group concurrent commits.

        With `may_block` the loop has nothing else to do, so the work may as well be done on it.
        """
        return in_io_thread(self.append, claim, change)

    def claim_async(
        self, session_id: str, on_urgent: Callable[[Order], None], *, force: bool = False
    ) -> asyncio.Future[Claim]:
        """`claim`, off the event loop."""
        return in_io_thread(partial(self.claim, session_id, on_urgent, force=force))

    def release_async(self, claim: Claim) -> asyncio.Future[None]:
        """`release`, off the event loop."""
        return in_io_thread(self.release, claim)

    def blobs(self, hashes: Collection[str]) -> dict[str, bytes]:
        """The contents that have these hashes, as far as it has them."""
        return {name: content for name in hashes if (content := self.blob(name)) is not None}

    def missing_blobs(self, hashes: Collection[str]) -> set[str]:
        """Those of these hashes that it has no content for."""
        return {name for name in hashes if self.blob(name) is None}

    def checkpoint(self, session_id: str) -> State | None:
        """What the log's first events add up to, if `keep_checkpoint` has kept that."""
        return None

    def keep_checkpoint(self, claim: Claim, state: State) -> None:  # noqa: B027
        """Keep the state of the whole log, which is offered between turns. It goes on changing afterwards."""

    def newest_cursor(self) -> str | None:
        """The cursor from which `commits` gives only what is yet to come."""
        cursor = None
        while commits := self.commits(cursor):
            cursor = commits[-1].cursor
        return cursor

    def change_mark(self) -> object | None:
        """A value that changes with every commit and release. Without one, watchers poll each log's head."""
        return None

    def index(self, on_progress: "OnProgress") -> "Catalog | None":
        """The logs' summaries, as the SQL stores keep them. Without those, a search reads every log."""
        return None

    def listen(self, on_hint: Callable[[], None]) -> AbstractContextManager[None]:
        """Within this block, call `on_hint` from any thread when `due_logs` may have something new.

        Without that, workers look once a second.
        """
        return nullcontext()

    @property
    def identity(self) -> object:
        """What is equal for all the objects that stand for one store, so that they share their work."""
        return id(self)

    def close(self) -> None:  # noqa: B027 (a store may hold nothing)
        """Let go of idle connections. The store opens them again when it is next used."""
