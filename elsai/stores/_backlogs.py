"""How far a durable subscriber has got with a log, as a store keeps it.

A backlog is a record that belongs to its log, and exists only while something may be left to deliver. Each
subscriber has a kind of record to itself, so that no other's outage is in its way.

A log's writer never reads or changes one. It adds a new record, in the very commit that has an event of
interest, unless it has added one since the log last came to rest: since a commit left it ended, paused or
asleep. So a log may have several for a subscriber. The first counts, and whoever has its lease removes the
others.
"""

import os
from collections.abc import Collection
from datetime import datetime

import msgspec
from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import fingerprint
from elsai.errors import StoreError
from elsai.stores._types import Record

KIND_PREFIX = "backlog "


class Guarding(msgspec.Struct, frozen=True, omit_defaults=True):
    """The guards of an invocation, and the member of its team that is `active`, as of some event."""

    guards: tuple[e.Guard, ...] = ()
    active: str | None = None

    def has_a_guard_on(self, kind: type[e.Event]) -> bool:
        """Whether such an event is judged by the agent that answers."""
        return any(
            guard.event == kind.__name__ and guard.sub_agent is None and guard.member in (None, self.active)
            for guard in self.guards
        )

    def without(self, hooks: Collection[str]) -> "Guarding":
        """Give it without the guards of these names."""
        return Guarding(tuple(guard for guard in self.guards if guard.hook not in hooks), self.active)

    def past(self, event: e.Event) -> "Guarding":
        """Give it as the next event leaves it."""
        match event:
            case e.BeforeInvocationEvent():
                return Guarding(event.guards, event.active)
            case e.ResumedEvent():
                return Guarding(self.without(event.without_hooks).guards + event.guards, self.active)
            case e.ForkedEvent():
                return Guarding(event.guards, self.active)
            case e.HandoffEvent():
                return Guarding(self.guards, event.to)
        return self


class Backlog(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What such a record holds."""

    subscriber: str
    agent: str | None = None
    agent_labels: dict[str, str] = {}
    """That agent's own, which tell it from a namesake of another tenant."""
    events: tuple[str, ...] = ()
    """The types that the subscriber asks for, unless that is all."""
    parent: str | None = None
    """The calling log, if this is a sub-agent's."""

    after: int
    """The `seq` up to which nothing is owed."""
    is_covered: bool = True
    """Whether the invocation at that event is of an agent that has the subscriber."""
    labels: dict[str, str] = {}
    guarding: Guarding = Guarding()

    holder: str | None = None
    held_until: datetime | None = None

    failures: int = 0
    """In a row, on the next event."""
    failing_since: datetime | None = None
    error: str | None = None
    retry_at: datetime | None = None
    must_wait: bool = False
    """Whether the receiver has asked for that time, so that even a new run keeps to it."""
    is_set_aside: bool = False

    def is_for(self, subscribed: e.Subscribed) -> bool:
        """Whether it is that subscriber's."""
        return (subscribed.agent, subscribed.name) == (self.agent, self.subscriber)

    def covers(self, event: e.Event) -> bool:
        """Whether the next event is part of a run that the subscriber is to hear of, or follows one."""
        if not isinstance(event, e.BeforeInvocationEvent | e.ResumedEvent):
            return self.is_covered
        is_named = any(map(self.is_for, event.subscribers))
        return is_named or (self.is_covered and isinstance(event, e.ResumedEvent))

    def labels_at(self, event: e.Event) -> dict[str, str]:
        """Give the log's labels as of the next event."""
        return e.labels_after(event, self.labels)

    def past(self, event: e.Event) -> "Backlog":
        """Give it as it is once the next event is owed no more."""
        return replace(
            self,
            after=event.seq,
            is_covered=self.covers(event),
            labels=self.labels_at(event),
            guarding=self.guarding.past(event),
        )

    def without_backoff(self) -> "Backlog":
        """Give it as ready for a try now, with the days until it is set aside counted afresh."""
        return replace(self, failing_since=None, retry_at=None, must_wait=False, is_set_aside=False)

    def without_failures(self) -> "Backlog":
        """Give it as if no try had failed."""
        return replace(self.without_backoff(), failures=0, error=None)

    def without_holder(self) -> "Backlog":
        """Give it with its lease free."""
        return replace(self, holder=None, held_until=None)

    def is_held_at(self, now: datetime) -> bool:
        """Whether someone has its lease."""
        return self.held_until is not None and now < self.held_until

    def encode(self) -> bytes:
        """Give the record's value."""
        return msgspec.json.encode(self)


def kind_for(agent: str | None, subscriber: str) -> str:
    """Name the kind of record that a subscriber's backlogs are."""
    return KIND_PREFIX + fingerprint([agent, subscriber])


def prefix_for(session_id: str) -> str:
    """Give what the keys of a log's backlogs begin with."""
    return f"{fingerprint(session_id)}{fingerprint([session_id])}/"


def new_record(session_id: str, backlog: Backlog, due: datetime) -> Record:
    """Make a backlog's record. It sorts after the log's earlier ones, and its key is never used again."""
    key = f"{prefix_for(session_id)}{backlog.after:018d}/{os.urandom(6).hex()}"
    return Record(kind_for(backlog.agent, backlog.subscriber), key, backlog.encode(), session_id, due)


def backlog_in(record: Record) -> Backlog:
    """Read a record, or raise `StoreError`."""
    try:
        return msgspec.json.decode(record.value or b"", type=Backlog)
    except msgspec.DecodeError as error:
        raise StoreError(f"The deliveries of log {record.session_id!r} are damaged: {error}.") from None


def removal_of(record: Record) -> Record:
    """Give the write that removes a later record, whatever has become of it."""
    return record._replace(value=None, version=None)
