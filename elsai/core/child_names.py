"""The names of sub-agents' logs. They come from random keys, so no other log has one by chance."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from zlib import crc32

from msgspec import Struct

from elsai.core import events as e
from elsai.core.data.revision import FIRST_REVISION

_MAY_NAME_A_CHILD = (e.ToolStartedEvent, e.InterruptEvent, e.AfterToolCallEvent)


class ChildLog(Struct, frozen=True):
    """The name of a log that a sub-agent has, or may have."""

    name: str
    started_at: int | None = None
    """The `seq` at which its call first started, if the events tell both that and the name."""


def forked_child_log(idempotency_key: str, session_id: str) -> str:
    """Name a fork's own copy of the log of a sub-agent that was unfinished in its source."""
    return f"{idempotency_key}-{crc32(session_id.encode()):08x}"


def is_forked_child_log(name: str, caller: str) -> bool:
    """Whether a log is such a copy, which the fork `caller` has."""
    return name == forked_child_log(call_key_in(name), caller)


def call_key_in(child_log: str) -> str:
    """Give the idempotency key that a sub-agent's log is named after."""
    return child_log.partition("-")[0]


def child_logs_in(events: Iterable[e.Event]) -> Iterator[ChildLog]:
    """Name every log that may be a sub-agent's in these events, some more than once.

    Two kinds go unnamed, and are guessed: a fork's copies, until it is resumed, and under the first revision
    the log of a call that has yet to ask or end.
    """
    first_starts: dict[int, int] = {}  # in the batch, since a call may be started more than once
    keys: list[str] = []  # of the calls that may have had a sub-agent
    starts_name_children = False
    for event in events:
        if isinstance(event, e.BeforeInvocationEvent | e.ResumedEvent):
            starts_name_children = event.revision != FIRST_REVISION
        elif isinstance(event, e.BeforeToolsEvent):
            first_starts = {}
        elif isinstance(event, e.ForkedEvent):
            yield from (ChildLog(forked_child_log(key, event.session_id)) for key in keys)
            keys = []  # a later fork has copies of the same names
        elif isinstance(event, e.ToolStartedEvent):
            first_starts.setdefault(event.call, event.seq)
            if event.child is not None or not starts_name_children:
                keys.append(event.idempotency_key)
            if not starts_name_children:
                yield ChildLog(event.idempotency_key)
        if isinstance(event, _MAY_NAME_A_CHILD) and event.child is not None:
            yield ChildLog(event.child, first_starts.get(event.call))


def opening_of(events: Iterable[e.Event]) -> e.BeforeInvocationEvent | None:
    """Give the event that begins a log's first invocation."""
    return next((event for event in events if isinstance(event, e.BeforeInvocationEvent)), None)


def last_fork_of(events: Iterable[e.Event]) -> int:
    """Give the `seq` of a log's last fork, or 0. The events before that are another log's."""
    return max((event.seq for event in events if isinstance(event, e.ForkedEvent)), default=0)


def origin_of(first: e.Event) -> datetime:
    """Given a log's first event, say when it began, or else the earliest log that it was forked from."""
    if isinstance(first, e.ForkedEvent) and first.origin is not None:
        return first.origin
    return first.time


def parent_of(events: Iterable[e.Event]) -> str | None:
    """Name the log whose call began this one, if it is a sub-agent's."""
    opening = opening_of(events)
    return None if opening is None or opening.parent is None else opening.parent.session_id
