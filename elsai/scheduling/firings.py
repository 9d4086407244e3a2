"""How far a schedule has got, and what it owes. Whatever reaches the store blocks.

Each schedule has one record, which belongs to no log. It is written only at the version that was read, and a
firing writes it in the commit that creates its log. So each time fires once, whoever races or is killed.

The record keeps the cron line that is in force. A worker owes that line's times, and those of its own since
it started. So a new line owes nothing from before it was seen, and a deploy loses nothing of the old one.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from elsai.core import orders
from elsai.errors import StoreError
from elsai.runtime.definition.cron import Cron
from elsai.stores import Store
from elsai.stores._types import UNFINISHED_STATUSES
from elsai.stores.contract import Change, Order, Record

KIND = "schedule"

_ORDER_ID = "firing"
_LONGEST_DEPLOY = timedelta(days=1)  # for which workers that lack a schedule may only be the old ones


class Firing(msgspec.Struct, frozen=True):
    """A time that has fired, and its log."""

    due: datetime
    log: str


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a schedule's record holds."""

    cron: Cron
    through: datetime
    """No time up to this one is owed."""
    last: Firing | None = None
    skipped_from: datetime | None = None
    """The first of the times since then that were passed over."""
    removed: datetime | None = None
    """When a worker of its agent started without it, if none that has it has looked since."""
    agent_labels: dict[str, str] = {}
    """Those of the agent that it belongs to, by which a namesake is told from it."""

    def has_lapsed_by(self, started: datetime) -> bool:
        """Whether it had long been removed when a worker that has it started."""
        return self.removed is not None and started - self.removed > _LONGEST_DEPLOY

    def skipping(self, first: datetime, through: datetime) -> "Progress":
        """Give the progress once some times are passed over."""
        return replace(self, through=through, skipped_from=self.skipped_from or first)


class Owed(NamedTuple):
    """The latest `times` that are yet to fire. If earlier ones are left out, `dropped_from` is the first."""

    times: list[datetime]
    dropped_from: datetime | None


def owed(progress: Progress, own: Cron, started: datetime, now: datetime, most: int) -> Owed:
    """Say what a worker with this line owes. It looks back only far enough to find `most` times."""
    counted_from = {own: max(progress.through, started), progress.cron: progress.through}
    firsts = (next(cron.times_after(start), None) for cron, start in counted_from.items())
    first = min(filter(None, firsts), default=None)
    if first is None or first > now:
        return Owed([], None)

    span = timedelta(minutes=most)
    while True:
        rounds = (cron.times_after(max(start, now - span)) for cron, start in counted_from.items())
        times = sorted({time for each in rounds for time in takewhile(lambda time: time <= now, each)})
        if len(times) >= most or now - span < first:
            kept = times[-most:]
            return Owed(kept, None if kept[:1] == [first] else first)
        span *= 2


class ScheduleRecord:
    """A schedule's record. A write raises `ConflictError` if another has come since it was read here."""

    def __init__(self, store: Store, agent_name: str, schedule_name: str) -> None:
        self._store = store
        self._agent_name = agent_name
        self._schedule_name = schedule_name
        self._key = _key_of(agent_name, schedule_name)
        self._version = 0

    def read(self) -> Progress | None:
        """Give the progress, unless no worker has seen the schedule yet."""
        self._version = 0
        for record in self._store.records(KIND, self._key, limit=1):
            if record.key == self._key:
                self._version = record.version or 0
                return _progress_in(record)
        return None

    def write(self, progress: Progress) -> None:
        """Store progress that comes with no log."""
        self._store.write_records([self._record_of(progress)])
        self._version += 1

    def fire(self, progress: Progress, due: datetime, prompt: orders.Prompt) -> Progress:
        """Create a log that has this prompt waiting, and give the progress that its commit has stored."""
        # It has no slash, as every caller's has, and with its random end nobody can take it beforehand.
        name = f"schedule-{self._schedule_name}-{due:%Y%m%dT%H%MZ}-{os.urandom(6).hex()}"
        progress = replace(progress, through=due, last=Firing(due, name), skipped_from=None)
        order = Order(_ORDER_ID, prompt.kind, prompt.lane, orders.encode(prompt), agent=self._agent_name)
        change = Change((), "idle", orders=[order], records=[self._record_of(progress)], labels=prompt.labels)
        claim = self._store.claim(name, lambda _: None)
        try:
            self._store.append(claim, change)
        finally:
            self._store.release(claim)
        self._version += 1
        return progress

    def _record_of(self, progress: Progress) -> Record:
        return Record(KIND, self._key, msgspec.json.encode(progress), version=self._version)


def is_unfinished(store: Store, firing: Firing) -> bool:
    """Whether a firing's run is yet to begin, or to end."""
    order = store.order(firing.log, _ORDER_ID)  # first, so that one which begins meanwhile is not missed
    is_waiting = order is not None and order.settlement is None
    return is_waiting or store.head(firing.log).status in UNFINISHED_STATUSES


def note_removals(store: Store, names_by_agent: Mapping[str, Iterable[str]]) -> None:
    """Mark the schedules that these agents no longer have, so that they owe nothing when they come back."""
    for record in _records_left_over(store, names_by_agent):
        with suppress(StoreError):  # a worker that has it is alive, or the next to start tries again
            progress = _progress_in(record)
            if progress.removed is None:
                value = msgspec.json.encode(replace(progress, removed=store.now()))
                store.write_records([record._replace(value=value)])


def _records_left_over(store: Store, names_by_agent: Mapping[str, Iterable[str]]) -> Iterator[Record]:
    kept = {_key_of(agent, name) for agent, names in names_by_agent.items() for name in names}
    for record in store.records(KIND):
        agent_name = record.key.rpartition("/")[0]
        if agent_name in names_by_agent and record.key not in kept:
            yield record


def _key_of(agent_name: str, schedule_name: str) -> str:
    return f"{agent_name}/{schedule_name}"


def _progress_in(record: Record) -> Progress:
    try:
        return msgspec.json.decode(record.value or b"", type=Progress)
    except msgspec.DecodeError as error:
        raise StoreError(
            f"The record of schedule {record.key!r} is damaged: {error}. Rename the schedule."
        ) from None
