"""Logs that live as long as the process."""

import heapq
import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from operator import attrgetter

from msgspec import Struct, field

from elsai._concurrency.fork import reset_in_child
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS
from elsai.core.events import Event
from elsai.stores._copies import as_commits
from elsai.stores._due_index import DueIndex, Entry
from elsai.stores._ledger_table import LedgerTable
from elsai.stores._listeners import Listeners
from elsai.stores._record_table import RecordTable
from elsai.stores._store import Store
from elsai.stores._types import (
    Change,
    Claim,
    Commit,
    Due,
    Expense,
    Head,
    Lane,
    LogInfo,
    Order,
    Plan,
    Record,
    Settlement,
    busy_error,
    check_change,
    check_deletion,
    check_put,
    check_record_keys,
    due_time,
    missing_blob_error,
    parse_cursor,
    stale_record_error,
    taken_over_error,
)

_NO_PLAN = Plan()


class _Log(Struct):
    """One log, what waits for it, and who is writing it."""

    name: str
    id: int
    events: list[Event] = field(default_factory=list)
    commit_numbers: list[int] = field(default_factory=list)
    """Each commit's number in the store."""
    commit_ends: list[int] = field(default_factory=list)
    """The `seq` of each commit's last event. An object for each commit would burden the garbage collector."""
    status: str = "idle"
    plan: Plan = _NO_PLAN
    labels: Mapping[str, str] = NO_LABELS
    writer: Claim | None = None
    orders: dict[str, Order] = field(default_factory=dict)
    lanes: dict[Lane, list[Order]] = field(default_factory=dict)
    """The orders that wait, each lane in its turn."""
    records: dict[tuple[str, str], None] = field(default_factory=dict)
    """These two serve as sets. An empty dict is far smaller, and the garbage collector passes it over."""
    blobs: dict[str, None] = field(default_factory=dict)

    @property
    def exists(self) -> bool:
        return bool(self.events or self.orders)

    @property
    def due(self) -> datetime | None:
        first_queued = self.lanes.get("queued", [])[:1]
        return due_time(self.status, self.plan, [*first_queued, *self.lanes.get("urgent", ())])

    def head(self) -> Head:
        seq, last_order = len(self.events), len(self.orders)
        updated = self.events[-1].time if seq else None
        has_writer = self.writer is not None
        return Head(
            self.name, self.id, seq, updated, self.status, has_writer, last_order, self.labels, self.plan
        )

    def info(self) -> LogInfo:
        head = self.head()
        updated = head.updated or next(iter(self.orders.values())).received
        assert updated is not None
        return LogInfo(self.name, head.seq, head.listed_status, updated)

    def commits_after(self, number: int, limit: int) -> Iterator[tuple[int, tuple[Event, ...]]]:
        """Give the number and the events of up to `limit` commits past this number."""
        first = bisect_right(self.commit_numbers, number)
        for index in range(len(self.commit_numbers))[first : first + limit]:
            start = self.commit_ends[index - 1] if index else 0
            yield self.commit_numbers[index], tuple(self.events[start : self.commit_ends[index]])

    def awaits(self, order_id: str) -> bool:
        return order_id in self.orders and self.orders[order_id].settlement is None

    def add(self, order: Order) -> Order:
        """Add an order whose id is new, and give it as it is stored."""
        now = datetime.now(UTC)
        order = order.as_stored(len(self.orders) + 1, now)
        if order.settlement is None:
            insort(self.lanes.setdefault(order.lane, []), order, key=_turn)
        self.orders[order.id] = order
        self.plan = self.plan.after(order, now)
        return order

    def settle(self, order_id: str, settlement: Settlement) -> None:
        order = self.orders[order_id]
        lane = self.lanes[order.lane]
        del lane[bisect_left(lane, _turn(order), key=_turn)]
        self.orders[order_id] = order._replace(content=None, settlement=settlement)


def _turn(order: Order) -> tuple[datetime | None, int]:
    return order.due if order.lane == "queued" else None, order.number


class MemoryStore(Store):
    """The default store. Events are immutable, so it keeps them as they are."""

    blocking = False

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._clock = 0  # numbers its commits, its claims and its logs
        self._logs: dict[str, _Log] = {}
        self._deleted: dict[int, None] = {}  # a hash of each name
        self._due = DueIndex()
        self._blobs: dict[str, tuple[bytes, set[int]]] = {}  # each with the ids of the logs that name it
        self._listeners = Listeners()
        reset_in_child(self._forget_writers)

    # Reading logs

    def read(self, session_id: str, after: int = 0) -> Iterator[Event]:
        log = self._logs.get(session_id)
        return iter(log.events[after:] if log else ())

    def heads(self, session_ids: Collection[str]) -> dict[str, Head]:
        with self._lock:
            return {name: self._head(name) for name in session_ids}

    def logs(self) -> list[LogInfo]:
        with self._lock:
            logs = [log for log in self._logs.values() if log.exists]
            logs.sort(key=lambda log: log.commit_numbers[-1] if log.events else log.id, reverse=True)
            return [log.info() for log in logs]

    def commits(self, cursor: str | None = None, limit: int = 256) -> list[Commit]:
        [after] = parse_cursor(cursor)
        with self._lock:
            in_order = heapq.merge(*(log.commits_after(after, limit) for log in self._logs.values()))
            return [Commit(str(number), events) for number, events in islice(in_order, limit)]

    def newest_cursor(self) -> str:
        with self._lock:
            return str(self._clock)

    def change_mark(self) -> object:
        with self._lock:
            return self._clock

    # Writing logs

    def claim(self, session_id: str, on_urgent: Callable[[Order], None], *, force: bool = False) -> Claim:
        with self._lock:
            log = self._logs.get(session_id) or self._new_log(session_id)
            if log.writer is not None and not force:
                raise busy_error(session_id)
            waiting = [*log.lanes.get("urgent", ()), *log.lanes.get("mail", ())]
            waiting.sort(key=attrgetter("number"))
            log.writer = None  # so that the claim's head shows none
            log.writer = Claim(log.head(), self._tick(), waiting, on_urgent)
            return log.writer

    def append(self, claim: Claim, change: Change) -> None:
        with self._lock:
            log = self._logs.get(claim.head.session_id)
            if log is None or log.writer is not claim:
                raise taken_over_error(claim.head.session_id)
            events = change.events
            seq = len(log.events)
            is_a_repeat = events and events[0].seq <= seq and log.events[events[0].seq - 1 :] == list(events)
            if is_a_repeat:
                return
            check_change(log.name, change, seq, len(log.orders), log.awaits)
            if has_more := change.has_more_than_events:
                self._check_the_rest(log, change)
            self._add_events(log, change)
            added = self._add_the_rest(log, change) if has_more else ()
            self._note_change(log)
        for order in added:
            _tell_if_urgent(claim, order)
        if not events:
            self._hint_if_due(log)

    def release(self, claim: Claim) -> None:
        with self._lock:
            log = self._logs.get(claim.head.session_id)
            if log is None or log.writer is not claim:
                return
            log.writer = None
            self._tick()
            if not log.exists:
                self._remove(log)
        self._hint_if_due(log)

    def delete_all(self, logs: Mapping[str, Head | None]) -> None:
        with self._lock:
            found = [self._logs[name] for name in logs if name in self._logs]
            for log in found:
                check_deletion(log.head(), logs[log.name])
            for log in found:
                self._remove(log)
                self._deleted[hash(log.name)] = None
            self._tick()

    def was_deleted(self, session_id: str) -> bool:
        return hash(session_id) in self._deleted

    # Orders

    def put(self, order: Order, seen: Head, *, if_unchanged: bool = False, room: int | None = None) -> Order:
        name = seen.session_id
        with self._lock:
            log = self._logs.get(name)
            if log is not None and order.id in log.orders:
                return log.orders[order.id]
            is_full = room is not None and len(log.lanes.get(order.lane, ()) if log else ()) >= room
            check_put(self._head(name), seen, if_unchanged=if_unchanged, is_full=is_full)
            log = log or self._new_log(name)
            if not log.exists:
                log.labels = FrozenDict(seen.labels)
            order = log.add(order)
            self._note_change(log)
            writer = log.writer
        if writer is not None:
            _tell_if_urgent(writer, order)
        self._hint_if_due(log)
        return order

    def settle(self, session_id: str, order_id: str, settlement: Settlement) -> bool:
        with self._lock:
            log = self._logs.get(session_id)
            if log is None or order_id not in log.orders:
                return False
            if log.awaits(order_id):
                log.settle(order_id, settlement)
                self._note_change(log)
            return log.orders[order_id].settlement == settlement

    def order(self, session_id: str, order_id: str | None = None) -> Order | None:
        with self._lock:
            log = self._logs.get(session_id)
            if log is None:
                return None
            if order_id is not None:
                return log.orders.get(order_id)
            return next((order for order in reversed(log.orders.values()) if order.lane != "mail"), None)

    def waiting(self, session_id: str, lane: Lane, limit: int | None = None) -> list[Order]:
        with self._lock:
            log = self._logs.get(session_id)
            return log.lanes.get(lane, [])[:limit] if log else []

    def logs_awaited_by(self, kind: str) -> list[str]:
        with self._lock:
            return [
                name
                for name, log in self._logs.items()
                if any(order.kind == kind for lane in log.lanes.values() for order in lane)
            ]

    def due_logs(self, agents: Collection[str], limit: int, *, latest: bool = False) -> list[Due]:
        with self._lock:
            now = datetime.now(UTC)
            entries = self._due.back_from(now, agents) if latest else self._due.from_the_start(agents)
            free = (entry for entry in entries if self._logs[entry.session_id].writer is None)
            return [
                Due(name, agent, (time - now).total_seconds()) for time, name, agent in islice(free, limit)
            ]

    def lift_obstacles(self, agents: Collection[str]) -> None:
        with self._lock:
            theirs = (log for log in self._logs.values() if log.plan.agent in agents)
            stuck = [log for log in theirs if log.plan.obstacle is not None]
            for log in stuck:
                log.plan = Plan(log.plan.agent, wake_at=datetime.now(UTC))
                self._note_change(log)
        for log in stuck:
            self._hint_if_due(log)

    def listen(self, on_hint: Callable[[], None]) -> AbstractContextManager[None]:
        return self._listeners.including(on_hint)

    # Records and blobs

    def records(
        self, kind: str, prefix: str = "", *, by_due: bool = False, limit: int | None = None
    ) -> list[Record]:
        with self._lock:
            return self._records.find(kind, prefix, by_due=by_due, limit=limit)

    def record_kinds(self) -> set[str]:
        with self._lock:
            return self._records.kinds()

    def write_records(self, records: Sequence[Record]) -> None:
        with self._lock:
            self._check_records(records, begun_log=None)
            self._write_records(records)

    def blob(self, blob_hash: str) -> bytes | None:
        found = self._blobs.get(blob_hash)
        return None if found is None else found[0]

    # The ledger

    def expenses(
        self, per: str, value: str | None, since: datetime | None, before: datetime | None
    ) -> list[Expense]:
        with self._lock:
            return self._ledger.sums(per, value, since, before)

    # The rest, but for the last, need the lock

    @cached_property
    def _records(self) -> RecordTable:
        """It is made on need, like the ledger, since each agent has a store of its own by default."""
        return RecordTable()

    @cached_property
    def _ledger(self) -> LedgerTable:
        return LedgerTable()

    def _tick(self) -> int:
        self._clock += 1
        return self._clock

    def _head(self, session_id: str) -> Head:
        log = self._logs.get(session_id)
        return Head(session_id) if log is None else log.head()

    def _new_log(self, session_id: str) -> _Log:
        log = self._logs[session_id] = _Log(session_id, self._tick())
        return log

    def _check_the_rest(self, log: _Log, change: Change) -> None:
        """Raise if a change's blobs or records cannot be stored."""
        for blob_hash, content in change.blobs.items():
            if content is None and blob_hash not in self._blobs:
                raise missing_blob_error(blob_hash)
        self._check_records(change.records, log.name if change.events or change.orders else None)

    def _add_events(self, log: _Log, change: Change) -> None:
        """Add a change's events, if it has any, with their expenses, its status and its plan."""
        events = change.events
        if change.expenses:
            self._ledger.add(change.expenses, events[-1].time)
        if events:
            log.events.extend(events)
            for commit in as_commits(events):
                self._clock += 1
                log.commit_numbers.append(self._clock)
                log.commit_ends.append(commit[-1].seq)
        log.status = change.status
        if change.plan != log.plan:
            log.plan = change.plan._replace(agent=change.plan.agent or log.plan.agent)

    def _add_the_rest(self, log: _Log, change: Change) -> list[Order]:
        """Make the rest of a change, and give the orders that it has added."""
        for order_id, settlement in change.settles.items():
            log.settle(order_id, settlement)
        if change.orders and not log.exists:
            log.labels = FrozenDict(change.labels)
        added = [log.add(order) for order in change.orders if order.id not in log.orders]
        self._write_records(change.records)
        for blob_hash, content in change.blobs.items():
            _, named_by = self._blobs.setdefault(blob_hash, (content or b"", set()))
            named_by.add(log.id)
            log.blobs[blob_hash] = None
        return added

    def _note_change(self, log: _Log) -> None:
        self._clock += 1
        if log.plan.agent is None:
            return
        if (due := log.due) is None:
            self._due.discard(log.name)
        else:
            self._due.put(Entry(due, log.name, log.plan.agent))

    def _check_records(self, records: Sequence[Record], begun_log: str | None) -> None:
        """`begun_log` is one that exists once this commit is made."""
        check_record_keys(records)
        for record in records:
            stored = self._records.get(record.kind, record.key)
            is_stale = record.version not in (None, stored.version if stored else 0)
            name = record.session_id
            lacks_its_log = name is not None and name != begun_log and not self._head(name).exists
            if is_stale or lacks_its_log:
                raise stale_record_error(record)

    def _write_records(self, records: Sequence[Record]) -> None:
        for record in records:
            place = (record.kind, record.key)
            old = self._records.pop(*place)
            if old is not None and old.session_id is not None:
                del self._logs[old.session_id].records[place]
            if record.value is None:
                continue
            writes = 0 if old is None else old.version or 0
            self._records.add(record._replace(version=writes + 1))
            if record.session_id is not None:
                self._logs[record.session_id].records[place] = None

    def _remove(self, log: _Log) -> None:
        del self._logs[log.name]
        self._due.discard(log.name)
        for place in log.records:
            self._records.pop(*place)
        for blob_hash in log.blobs:
            _, named_by = self._blobs[blob_hash]
            named_by.remove(log.id)
            if not named_by:
                del self._blobs[blob_hash]

    def _forget_writers(self) -> None:
        """Those that `os.fork` has left behind would never release their logs here, or the lock."""
        self._lock = threading.RLock()
        for log in self._logs.values():
            log.writer = None

    def _hint_if_due(self, log: _Log) -> None:
        if log.name in self._due:
            self._listeners.hint()


def _tell_if_urgent(writer: Claim, order: Order) -> None:
    if order.lane == "urgent" and order.settlement is None:
        writer.on_urgent(order)
