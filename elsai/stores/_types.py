"""The values that a store takes and gives, and its errors."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from typing import Literal, NamedTuple, TypeAlias

from attrs import define, field, frozen
from msgspec import Struct

from elsai.core.data.by_fields import ByFields
from elsai.core.data.frozen import FrozenDict
from elsai.core.events import Event
from elsai.errors import ConcurrencyError, ConfigError, ConflictError, ElsaiError
from elsai.stores._copies import closing_fork

MAX_SESSION_ID = 1024
RESTING_STATUSES = ("paused", "sleeping")
"""Those of a run that has nothing to do until an answer, a signal or a time comes."""
UNFINISHED_STATUSES = ("unfinished", *RESTING_STATUSES)
NEVER = datetime(9000, 1, 1, tzinfo=UTC)
"""The `wake_at` of a run that workers must not wake, even for a signal, in a log that they serve."""

_MAX_RECORD_KEY = 512  # so that any key fits PostgreSQL's index
_MAX_CURSOR_DIGITS = 18  # so that every part fits a 64-bit column

Lane: TypeAlias = Literal["urgent", "mail", "queued"]


class Settlement(NamedTuple):
    """What became of an order: it was logged in that `invocation`, past that `seq`, or met a `refusal`."""

    invocation: int | None = None
    seq: int | None = None
    refusal: str | None = None


class Order(NamedTuple):
    """Input that waits for a log's writer. Its `id` counts once in that log.

    A store need not understand its `kind` or its `content`, but only its `lane`:

    - "queued", as a prompt is, waits until the log's invocation has ended;
    - "urgent", as an answer or a cancel is, waits for nothing;
    - "mail", as a sent message is, is left for the next run, and never makes its log due.

    `agent` names those whose workers are to serve the log. The store sets `number`, which counts a log's
    orders from 1, and by its own clock `received` and `due`, if those were left out. Once the order has a
    `settlement`, the store drops its `content`. The `digest` stays, to tell a repeat from other content
    under the same id.
    """

    id: str
    kind: str
    lane: Lane
    content: bytes | None
    digest: bytes | None = None
    agent: str | None = None
    due: datetime | None = None
    number: int = 0
    received: datetime | None = None
    settlement: Settlement | None = None

    def as_stored(self, number: int, now: datetime) -> "Order":
        """Give it with what a store sets."""
        content = self.content if self.settlement is None else None
        received = self.received or now
        return self._replace(content=content, due=self.due or now, number=number, received=received)


class Plan(NamedTuple):
    """What workers are to do about a log, apart from its orders.

    Those that serve `agent` take it at `wake_at`. While a worker runs the log that time is past, so that
    another goes on after a crash. `obstacle` says why the last one could not go on.
    """

    agent: str | None = None
    wake_at: datetime | None = None
    obstacle: str | None = None

    def after(self, order: Order, now: datetime) -> "Plan":
        """Give the plan once an order has been added: it may name the agent, and may lift the obstacle."""
        agent = order.agent or self.agent
        lifts_the_obstacle = self.obstacle is not None and order.lane != "mail"
        return Plan(agent, wake_at=now) if lifts_the_obstacle else self._replace(agent=agent)


class Head(NamedTuple):
    """How a log stands. `log_id` is never given to another log, and is `None` if the store has no such one.

    `updated` is the time of the event `seq`, `status` is that of the last change, and `last_order` is a
    number. `labels` are those that a log must begin with, if an order has created it.
    """

    session_id: str
    log_id: int | None = None
    seq: int = 0
    updated: datetime | None = None
    status: str = "idle"
    has_writer: bool = False
    last_order: int = 0
    labels: Mapping[str, str] = FrozenDict()
    plan: Plan = Plan()

    @property
    def exists(self) -> bool:
        """Whether the log has had an event or an order. One that is only claimed has not."""
        return bool(self.seq or self.last_order)

    def has_moved_from(self, seen: "Head") -> bool:
        """Whether the log has had an event or an order since it was `seen`, or is another log."""
        return (self.log_id, self.seq, self.last_order) != (seen.log_id, seen.seq, seen.last_order)

    @property
    def listed_status(self) -> str:
        """The status that a listing shows."""
        is_stuck = self.plan.obstacle is not None
        return listed_status(self.status, self.plan.wake_at, has_writer=self.has_writer, is_stuck=is_stuck)


class Due(NamedTuple):
    """A log that is due for `agent` in so many `seconds`, by the store's clock. They may be negative."""

    session_id: str
    agent: str
    seconds: float


class Record(NamedTuple):
    """A value that is kept beside the logs, under a `kind` and a `key`. To write `None` removes it.

    One with a `session_id` is deleted with that log, which must exist. `version` counts its writes. To write
    with one is to require that the record is still at it, or with 0 that there is none. A key that has over
    512 characters, or is written twice in a commit, is a `ConfigError`.
    """

    kind: str
    key: str
    value: bytes | None
    session_id: str | None = None
    due: datetime | None = None
    version: int | None = None


def key_for_log(session_id: str) -> str:
    """Give the key of a log's one record of some kind. Its name may be too long to be that."""
    return sha256(session_id.encode()).hexdigest()


class Expense(NamedTuple):
    """Dollars in the ledger, spent where the label `per` has this `value`.

    `budgets` says which budgets they count against. To a store it is only text.
    """

    per: str
    value: str
    budgets: str
    dollars: float


class Reading(Struct, eq=False):
    """A question for `Store.expenses`. To save a call, a store may answer in `found` as it commits."""

    per: str
    value: str
    since: datetime | None
    found: Sequence[Expense] | None = None


class Change(Struct, frozen=True):
    """All that one commit does to a log. It may have no `events`.

    - `status` and `plan` are the log's from then on. If the plan names no agent, the log keeps its agent.
    - `settles` has what became of orders, by their ids.
    - `unless_order_after` is the number of the last order that the writer has seen, if it must see them all.
    - `orders` are added as `put` would add them. They may come settled. If they create the log, it gets
      `labels`.
    - `records` are written as `write_records` would write them.
    - `blobs` are contents by their SHA-256 in hex, kept for as long as any log that has named them. For one
      that the store has already, `None` will do.
    - `expenses` join the ledger, in the minute of the last event. They stay when the log is deleted.
    - `readings` may be left alone.
    """

    events: Sequence[Event]
    status: str
    plan: Plan = Plan()
    settles: Mapping[str, Settlement] = FrozenDict()
    unless_order_after: int | None = None
    orders: Sequence[Order] = ()
    records: Sequence[Record] = ()
    blobs: Mapping[str, bytes | None] = FrozenDict()
    labels: Mapping[str, str] = FrozenDict()
    expenses: Sequence[Expense] = ()
    readings: Sequence[Reading] = ()

    @property
    def has_more_than_events(self) -> bool:
        """Whether it touches orders, records or blobs. Most do not."""
        return bool(self.settles or self.orders or self.records or self.blobs)


@define(eq=False)
class Claim:
    """The right to append to a log.

    `head` is how the log stood before, and `orders` are the urgent ones and the mail that waited, by number.
    """

    head: Head
    epoch: int
    orders: Sequence[Order]
    on_urgent: Callable[[Order], None]


@frozen(eq=False, repr=False)
class LogInfo(ByFields):
    """One line of a listing. `status` is running, paused, sleeping, abandoned, stuck, idle, or a stop reason.

    Only `find` and `info` fill in the fields after `updated`. `parent` is a sub-agent's calling log. `turns`,
    `tokens` and `cost` are as in `agent.metrics`, and `errors` counts the events that tell of a failure.
    `score` is the lowest feedback on any of its invocations, and `source` the log that a fork was made from.

    `updated` is the time of the last write. `last_active` is when the conversation last went on, which
    labels and state writes do not change.
    """

    session_id: str
    seq: int
    status: str
    updated: datetime
    labels: Mapping[str, str] = field(default=FrozenDict(), kw_only=True, hash=False)
    agent: str | None = field(default=None, kw_only=True)
    parent: str | None = field(default=None, kw_only=True)
    created: datetime | None = field(default=None, kw_only=True)
    last_active: datetime | None = field(default=None, kw_only=True)
    turns: int = field(default=0, kw_only=True)
    tokens: int = field(default=0, kw_only=True)
    cost: float | None = field(default=None, kw_only=True)
    errors: int = field(default=0, kw_only=True)
    rewinds: int = field(default=0, kw_only=True)
    score: float | None = field(default=None, kw_only=True)
    source: str | None = field(default=None, kw_only=True)


@frozen(eq=False, repr=False)
class Commit(ByFields):
    """Events that were appended together. Pass `cursor` back to get what came after them.

    `skipped` has a message for each damaged or missing commit, of any log, that lay just before this one.

    `copied` says that the events are a fork's copy of its source's, so they have not happened again. The
    `ForkedEvent` that ends the copy comes with them. If a store leaves it out, the events decide.
    """

    cursor: str
    events: tuple[Event, ...]
    skipped: tuple[str, ...] = ()
    copied: bool = field(kw_only=True)

    @copied.default
    def _ends_a_copy(self) -> bool:
        return closing_fork(self.events) is not None


class NewOrderError(ElsaiError):
    """A change was to give way to any new order, and one has come. Nothing was stored."""


class StaleRecordError(ConflictError):
    """A record is not as its writer has read it. Nothing was stored."""


class QueueFullError(ConfigError):
    """A log has as many orders waiting in a lane as it may."""


def listed_status(status: str, wake_at: datetime | None, *, has_writer: bool, is_stuck: bool) -> str:
    """Give what a listing shows for a log whose last change had this status."""
    if has_writer and status in UNFINISHED_STATUSES:
        return "running"
    if is_stuck:
        return "stuck"
    if status != "unfinished":
        return status
    is_in_a_backoff = wake_at is not None and wake_at > datetime.now(UTC)  # for which its worker has let go
    return "sleeping" if is_in_a_backoff else "abandoned"


def due_time(status: str, plan: Plan, waiting: Iterable[Order]) -> datetime | None:
    """Say when a log needs a worker: at its own `wake_at`, or at the first order that it can take.

    It takes no order while it has an obstacle, nor a queued one if it is paused, sleeps or has a `wake_at`.
    """
    if plan.obstacle is not None:
        return plan.wake_at
    takes_queued = status not in RESTING_STATUSES and plan.wake_at is None
    lanes = ("urgent", "queued") if takes_queued else ("urgent",)
    times = [plan.wake_at, *(order.due for order in waiting if order.lane in lanes)]
    return min(filter(None, times), default=None)


def minute_of(time: datetime) -> int:
    """Number the minute that has this time, as the ledger does."""
    return int(time.timestamp() // 60)


def minutes_between(since: datetime | None, before: datetime | None) -> range:
    """Give the numbers of the minutes that lie in this span, in whole or in part."""
    first = 0 if since is None else minute_of(since)
    return range(first, math.ceil((before or NEVER).timestamp() / 60))


def check_session_id(session_id: object) -> str:
    """Return a valid session id, and raise `ConfigError` for anything else."""
    if not isinstance(session_id, str) or not 0 < len(session_id) <= MAX_SESSION_ID:
        raise ConfigError(
            f"A session id is text of 1 to {MAX_SESSION_ID} characters, not {session_id!r:.60}."
        )
    try:
        session_id.encode()
    except UnicodeEncodeError:
        raise ConfigError(f"The session id {session_id!r} is not valid Unicode.") from None
    return str.__str__(session_id)


def check_change(name: str, change: Change, seq: int, last_order: int, awaits: Callable[[str], bool]) -> None:
    """Raise if a change does not fit a log that has got this far. `awaits` says whether an order waits."""
    if change.events and (first := change.events[0].seq) != seq + 1:
        raise ConflictError(f"Log {name!r} ends at event {seq}, so event {first} cannot be appended.")
    if change.unless_order_after is not None and last_order > change.unless_order_after:
        raise NewOrderError(f"Something new waits for log {name!r}.")
    if change.settles and not all(map(awaits, change.settles)):
        raise ConflictError(f"What log {name!r} was about to take has been withdrawn, or taken by another.")


def check_put(head: Head, seen: Head, *, if_unchanged: bool, is_full: bool) -> None:
    """Raise if a new order may not be put."""
    if head.log_id != seen.log_id or (if_unchanged and head.has_moved_from(seen)):
        raise moved_on_error(head.session_id)
    if is_full:
        raise QueueFullError(f"Log {head.session_id!r} has as much waiting as it may.")


def check_deletion(head: Head, seen: Head | None) -> None:
    """Raise if a log is in use, or was written to after it was found."""
    name = head.session_id
    if head.has_writer:
        raise busy_error(name)
    if seen is not None and head.has_moved_from(seen):
        raise ConcurrencyError(f"Log {name!r} was written to just now, so it was not deleted. Try again.")


def check_record_keys(records: Sequence[Record]) -> None:
    """Raise `ConfigError` if one commit may not write these."""
    seen = set()
    for kind, key, *_ in records:
        if len(key) > _MAX_RECORD_KEY:
            raise ConfigError(f"A record's key has at most {_MAX_RECORD_KEY} characters, not {len(key)}.")
        if (kind, key) in seen:
            raise ConfigError(f"The {kind} record {key!r} is written twice in one commit.")
        seen.add((kind, key))


def parse_cursor(cursor: str | None, parts: int = 1) -> list[int]:
    """The numbers in a cursor, which has this many. They are all zero for `None`."""
    if cursor is None:
        return [0] * parts
    numbers = str(cursor).split(":")
    all_fit = all(n.isascii() and n.isdigit() and len(n) <= _MAX_CURSOR_DIGITS for n in numbers)
    if len(numbers) != parts or not all_fit:
        raise ConfigError(f"{cursor!r} is not a cursor of this store.")
    return [int(number) for number in numbers]


def busy_error(session_id: str) -> ConcurrencyError:
    """The error for a log that has a live writer."""
    return ConcurrencyError(
        f"Log {session_id!r} is being written by another agent or process. Wait for it, or cancel it. "
        "If it is frozen, take over with resume(force=True) or `elsai resume --force`."
    )


def taken_over_error(session_id: str) -> ConflictError:
    """The error for an append under a stale claim."""
    return ConflictError(f"Another writer took over log {session_id!r}, so this one has stopped.")


def moved_on_error(session_id: str) -> ConflictError:
    """The error for an order whose log is no longer as its sender saw it."""
    return ConflictError(f"Log {session_id!r} has changed since it was looked at.")


def stale_record_error(record: Record) -> ConflictError:
    """The error for a record that is not at the version which its writer expects, or whose log is gone."""
    return StaleRecordError(f"The {record.kind} record {record.key!r} has changed since it was read.")


def missing_blob_error(blob_hash: str) -> ConflictError:
    """The error for a change that names a blob which the store does not have."""
    return ConflictError(f"The store has no blob {blob_hash}. If its last log was just erased, try again.")
