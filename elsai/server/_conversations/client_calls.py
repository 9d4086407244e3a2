"""The calls that a caller's client runs: how they are named, and the results that it may give them.

A call's id is made of its wait, so a result can end no other wait, in this log or a later one of its name.
"""

import re
from collections.abc import Iterable

from elsai.core import events as e
from elsai.stores import Store

_CALL_ID = re.compile(r"elsai-([1-9][0-9]{0,17})-client-[0-9a-f]+")


def call_id_of(wait: e.WaitStartedEvent) -> str:
    """Name the call that waits for a client."""
    return f"elsai-{wait.seq}-{wait.signal}"


def is_a_clients_call(call_id: object) -> bool:
    """Whether an id is of that kind."""
    return isinstance(call_id, str) and _CALL_ID.fullmatch(call_id) is not None


def seq_of_call(call_id: str) -> int | None:
    """Say which event would have begun the wait of a client's call."""
    named = _CALL_ID.fullmatch(call_id)
    return None if named is None else int(named[1])


def by_call_id(waits: Iterable[e.WaitStartedEvent]) -> dict[str, e.WaitStartedEvent]:
    """Give those of the waits that are for a client."""
    return {call_id_of(wait): wait for wait in waits if wait.client}


def ending_of(call_id: str, store: Store, log: str) -> e.Event | None:
    """Find the event that has ended a client's call, if the log has had that call. This blocks."""
    if (seq := seq_of_call(call_id)) is None:
        return None
    events = store.read(log, seq - 1)
    wait = next(events, None)
    if not (isinstance(wait, e.WaitStartedEvent) and call_id in by_call_id([wait])):
        return None
    for event in events:
        if isinstance(event, e.WaitEndedEvent) and event.id == wait.id:
            return event
        if isinstance(event, e.AfterToolCallEvent) and event.call == wait.call:
            return event
    return None
