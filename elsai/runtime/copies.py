"""Whole logs, written in one commit: imports and forks."""

from collections.abc import Sequence
from datetime import UTC, datetime

from attrs import evolve as changed

from elsai.core.events import BeforeInvocationEvent, Event, ForkedEvent, stamp
from elsai.core.evolve import fold
from elsai.core.result import status_of
from elsai.errors import ConfigError, LogFormatError
from elsai.stores import Store


def copy_log(events: Sequence[Event], store: Store, session_id: str) -> None:
    copies = [
        event if event.session_id == session_id else changed(event, session_id=session_id) for event in events
    ]
    status = status_of(fold(copies))
    claim = store.claim(session_id, lambda: None)
    try:
        if claim.seq:
            raise exists(session_id)
        store.append(claim, copies, status)
    finally:
        store.release(claim)


def exists(session_id: str) -> ConfigError:
    return ConfigError(f"Log {session_id!r} already exists. Choose another session id, or delete it first.")


def fork_log(events: Sequence[Event], at: int | None, store: Store, session_id: str, source: object) -> None:
    """When `source` is a store, the logs of unfinished sub-agents are forked too, as they stand now."""
    at = len(events) if at is None else at
    if type(at) is not int or not 0 < at <= len(events):
        raise ConfigError(f"Cannot fork at {at!r}: the log has events 1 to {len(events)}.")
    state = fold(events[:at])
    if state.unknown is not None:
        raise LogFormatError(
            f"Event {state.unknown.seq} is from a newer release. Fork before it, or upgrade."
        )
    forked = ForkedEvent(source=state.session_id)
    stamp(forked, at + 1, datetime.now(UTC), state.phase, session_id, state.invocation)
    copy_log([*events[:at], forked], store, session_id)
    for call in state.run.open.values():
        if call.key and isinstance(source, Store):
            child = [_adopted(event, session_id) for event in source.read(call.child_log(state.session_id))]
            if child:
                fork_log(child, None, store, changed(call, inherited=True).child_log(session_id), source)


def _adopted(event: Event, parent: str) -> Event:
    if isinstance(event, BeforeInvocationEvent) and event.parent is not None:
        return changed(event, parent=changed(event.parent, session_id=parent))
    return event
