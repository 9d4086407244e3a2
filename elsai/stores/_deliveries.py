"""What operators see of durable subscribers' backlogs, and what they can do about them.

A backlog's record says only that something may be owed, so its log is read to find out. A change is written
by the record's version, and never while its lease is held. It needs no agent.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import attrs
from attrs import field, frozen
from msgspec.structs import replace

from elsai.core.data.options import check_count
from elsai.core.events import BeforeInvocationEvent, Event, ResumedEvent, type_name
from elsai.errors import ConfigError, ConflictError, LogFormatError, StoreError, UndeliveredError
from elsai.stores._backlogs import KIND_PREFIX, Backlog, backlog_in, prefix_for, removal_of
from elsai.stores._types import Record
from elsai.stores.contract import Storage

_OVERDUE = timedelta(minutes=1)
_CHANGES_PER_COMMIT = 200
_TRIES_AT_A_CHANGE = 3

_Status: TypeAlias = Literal["waiting", "sending", "failing", "overdue", "set_aside"]


@frozen(kw_only=True)
class Delivery:
    """What one durable subscriber, of `agent`, has yet to get of one log.

    That begins with event `seq`, whose type is `event` and whose time is `since`, unless it cannot be read.
    The log ends at `last_seq`. `failures` counts the tries that have failed, the last with `error`. It is
    `overdue` when no worker has taken it up a minute after `next_try`.
    """

    session_id: str
    subscriber: str
    agent: str | None
    status: _Status
    seq: int
    event: str | None
    since: datetime | None
    last_seq: int
    failures: int
    error: str | None
    next_try: datetime | None
    _place: tuple[str, str] = field(repr=False, alias="_place")  # its record's kind and key


def delivery_data(delivery: Delivery) -> dict[str, Any]:
    """Give a delivery as JSON has it."""
    fields = attrs.asdict(delivery, filter=lambda attribute, _: not attribute.name.startswith("_"))
    return fields | {name: value.isoformat() for name, value in fields.items() if isinstance(value, datetime)}


class _Stored(NamedTuple):
    """One log's records for one subscriber. `backlog` is what the first holds, or stands in for that."""

    session_id: str
    records: list[Record]
    backlog: Backlog
    is_damaged: bool

    @classmethod
    def of(cls, records: list[Record]) -> "_Stored":
        first = records[0]
        assert first.session_id is not None, "a backlog belongs to its log"
        try:
            return cls(first.session_id, records, backlog_in(first), False)
        except StoreError as error:
            stand_in = Backlog(subscriber="unknown", after=0, error=str(error), is_set_aside=True)
            return cls(first.session_id, records, stand_in, True)

    @property
    def due(self) -> datetime | None:
        if self.backlog.is_set_aside:
            return None
        return self.backlog.retry_at or min((each.due for each in self.records if each.due), default=None)


# Listing


def find_deliveries(
    store: Storage,
    filters: Mapping[str, str],
    limit: int | None,
    admits: Callable[[str], bool] = lambda session_id: True,
) -> list[Delivery]:
    """Do as `Store.deliveries` says, for the logs that it `admits`. Only those that it gives are read."""
    for name, value in filters.items():
        if not (isinstance(value, str) and value):
            raise ConfigError(f"The filter {name} takes text that is not empty, not {value!r:.60}.")
    if limit is not None:
        check_count("limit", limit)
    of_the_backlog = {name: filters[name] for name in ("subscriber", "agent") if name in filters}
    found = [
        stored
        for stored in _backlogs(store, _kinds(store), filters.get("session_id"))
        if all(getattr(stored.backlog, name) == value for name, value in of_the_backlog.items())
    ]
    if not found:
        return []
    now = store.now()
    found.sort(key=lambda each: (not each.backlog.is_set_aside, not each.backlog.failures, each.due or now))
    deliveries = (_delivery_of(store, stored, now) for stored in found if admits(stored.session_id))
    return list(islice(filter(None, deliveries), limit))


def logs_with_deliveries(store: Storage, session_ids: Sequence[str]) -> Iterator[str]:
    """Yield those logs of which something is owed. With no backlog in the store, that takes one read."""
    kinds = _kinds(store) if session_ids else []
    for name in session_ids:
        if any(_delivery_of(store, stored, store.now()) for stored in _backlogs(store, kinds, name)):
            yield name


def require_delivered(store: Storage, session_ids: Sequence[str]) -> None:
    """Refuse to delete logs of which something is owed."""
    for name in logs_with_deliveries(store, session_ids):
        raise UndeliveredError(
            f"Log {name!r} has events that a durable subscriber has yet to get, so nothing was deleted. "
            f"See `elsai deliveries {shlex.quote(name)}`, or store.deliveries(). "
            "To discard them, use --force, or force=True."
        )


def _kinds(store: Storage) -> list[str]:
    return sorted(kind for kind in store.record_kinds() if kind.startswith(KIND_PREFIX))


def _backlogs(store: Storage, kinds: list[str], session_id: str | None) -> Iterator[_Stored]:
    for kind in kinds:
        records = store.records(kind, "" if session_id is None else prefix_for(session_id))
        for _, of_one_log in groupby(records, key=attrgetter("session_id")):
            yield _Stored.of(list(of_one_log))


def _delivery_of(store: Storage, stored: _Stored, now: datetime) -> Delivery | None:
    """Give `None` if nothing is owed."""
    backlog, error = stored.backlog, stored.backlog.error
    event = None
    try:
        event = _first_owed(backlog, store.read(stored.session_id, backlog.after))
        if event is None:
            return None
    except LogFormatError as damage:
        error = error or str(damage)
    status = _status_of(stored, now)
    return Delivery(
        session_id=stored.session_id,
        subscriber=backlog.subscriber,
        agent=backlog.agent,
        status=status,
        seq=backlog.after + 1 if event is None else event.seq,
        event=None if event is None else type_name(event),
        since=None if event is None else event.time,
        last_seq=store.head(stored.session_id).seq,
        failures=backlog.failures,
        error=error,
        next_try=None if status == "sending" else stored.due,
        _place=(stored.records[0].kind, stored.records[0].key),
    )


def _first_owed(backlog: Backlog, events: Iterable[Event]) -> Event | None:
    """Find the first event of a type that the subscriber has asked for. Only its code knows its `when`."""
    asked_for = {backlog.events}
    for event in events:
        if backlog.error is not None:  # a try has failed on this very event
            return event
        if isinstance(event, BeforeInvocationEvent | ResumedEvent):
            asked_for |= {each.events for each in event.subscribers if backlog.is_for(each)}
        is_asked_for = any(not types or type_name(event) in types for types in asked_for)
        if is_asked_for and backlog.covers(event):
            return event
        backlog = backlog.past(event)
    return None


def _status_of(stored: _Stored, now: datetime) -> _Status:
    if stored.backlog.is_set_aside:
        return "set_aside"
    if stored.backlog.is_held_at(now):
        return "sending"
    if now - (stored.due or now) > _OVERDUE:
        return "overdue"
    return "failing" if stored.backlog.failures else "waiting"


# Changing

_Plan: TypeAlias = Callable[[Storage, Delivery, _Stored, datetime], list[Record]]
"""Gives the writes that change a backlog which nobody holds, or none to leave it alone."""


def retry(store: Storage, deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Do as `Store.retry_deliveries` says."""
    return _change_all(store, deliveries, _plan_a_retry)


def skip(store: Storage, deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Do as `Store.skip_deliveries` says."""
    return _change_all(store, deliveries, _plan_a_skip)


def drop(store: Storage, deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Do as `Store.drop_deliveries` says."""
    return _change_all(store, deliveries, _plan_a_drop)


def _plan_a_retry(store: Storage, delivery: Delivery, stored: _Stored, now: datetime) -> list[Record]:
    return [_due_afresh(stored, stored.backlog, now)] if stored.backlog.failures else []


def _plan_a_skip(store: Storage, delivery: Delivery, stored: _Stored, now: datetime) -> list[Record]:
    return [] if stored.is_damaged else _discarding(store, stored, delivery.seq, now)


def _plan_a_drop(store: Storage, delivery: Delivery, stored: _Stored, now: datetime) -> list[Record]:
    """A backlog is removed only if its log is at rest, since a run under way would not add another."""
    head = store.head(stored.session_id)
    if head.status != "unfinished" and head.seq == delivery.last_seq:
        first, *later = stored.records
        return [first._replace(value=None), *map(removal_of, later)]
    return [] if stored.is_damaged else _discarding(store, stored, delivery.last_seq, now)


def _discarding(store: Storage, stored: _Stored, through: int, now: datetime) -> list[Record]:
    backlog = stored.backlog
    if backlog.after >= through:
        return []
    with suppress(LogFormatError):
        for event in islice(store.read(stored.session_id, backlog.after), through - backlog.after):
            backlog = backlog.past(event)
    return [_due_afresh(stored, replace(backlog.without_failures(), after=through), now)]


def _due_afresh(stored: _Stored, backlog: Backlog, now: datetime) -> Record:
    backlog = backlog.without_holder().without_backoff()
    return stored.records[0]._replace(value=backlog.encode(), due=now)


def _change_all(store: Storage, deliveries: Iterable[Delivery], plan: _Plan) -> list[Delivery]:
    """Change many in a commit. If another writer gets in between, change those one by one."""
    given = list(deliveries) if isinstance(deliveries, Iterable) else None
    if given is None or not all(isinstance(each, Delivery) for each in given):
        raise ConfigError(f"This takes a list of what store.deliveries() gives, not {deliveries!r:.60}.")
    distinct = list({_place_of(each): each for each in given}.values())
    changed = []
    for start in range(0, len(distinct), _CHANGES_PER_COMMIT):
        some = distinct[start : start + _CHANGES_PER_COMMIT]
        try:
            changed += _change(store, some, plan)
        except ConflictError:
            changed += [each for each in some if _change_unless_busy(store, each, plan)]
    return changed


def _change_unless_busy(store: Storage, delivery: Delivery, plan: _Plan) -> bool:
    for _ in range(_TRIES_AT_A_CHANGE):
        with suppress(ConflictError):
            return bool(_change(store, [delivery], plan))
    return False


def _change(store: Storage, deliveries: list[Delivery], plan: _Plan) -> list[Delivery]:
    """A record's key is never used again, so one that has gone is not mistaken for its successor."""
    now = store.now()
    changed = []
    writes: list[Record] = []
    for delivery in deliveries:
        kind, key = _place_of(delivery)
        for stored in _backlogs(store, [kind], delivery.session_id):
            is_free = stored.records[0].key == key and not stored.backlog.is_held_at(now)
            if is_free and (its_writes := plan(store, delivery, stored, now)):
                changed.append(delivery)
                writes += its_writes
    store.write_records(writes)
    return changed


def _place_of(delivery: Delivery) -> tuple[str, str]:
    return delivery._place  # noqa: SLF001 (here, so that the public class gains no name)
