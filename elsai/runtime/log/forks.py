"""Whole logs, written in one commit: imports and forks."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec.structs import replace

from elsai.core.child_names import forked_child_log, origin_of
from elsai.core.data.labels import NO_LABELS
from elsai.core.events import (
    BeforeInvocationEvent,
    Event,
    FilesChangedEvent,
    ForkedEvent,
    LabelledEvent,
    trees_in,
)
from elsai.core.evolve import fold
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.runtime.definition.guards import guards_of
from elsai.runtime.definition.team import Team
from elsai.runtime.log.child_logs import child_log_of
from elsai.runtime.log.loader import StateLoader
from elsai.runtime.log.question_ids import ending_for_ids, order_with_id_ending, with_id_ending
from elsai.runtime.log.writer import log_exists_error, writing
from elsai.stores import Store
from elsai.stores.contract import Order, Record

if TYPE_CHECKING:
    from elsai._workspace.snapshots.trees import BlobSource

logger = logging.getLogger("elsai")


def copy_log(
    events: Sequence[Event],
    store: Store,
    session_id: str,
    *,
    then: Sequence[Event] = (),
    orders: Sequence[Order] = (),
    records: Sequence[Record] = (),
    labels: Mapping[str, str] = NO_LABELS,
    blobs: "BlobSource | None" = None,
) -> None:
    """Store events as a new log, with their numbers and times.

    `then` are new events to end it with, `orders` are to wait for it, and `records` belong to it. With no
    event, it must begin with `labels`. If its name was used before, open questions get new ids, but for a
    sub-agent's, which its caller's log has. `blobs` has the files of its workspaces.
    """
    state = fold(events)  # so that a log which breaks a rule leaves no trace in the store
    files = _files_of([*events, *then], blobs, store)
    with writing(StateLoader(store, session_id)) as writer:
        if writer.head.exists:
            raise log_exists_error(session_id)
        can_be_answered = state.phase is not DONE and state.current.opening.parent is None
        ending = ending_for_ids(store, session_id) if can_be_answered else ""
        for event in _under_the_name(session_id, state, events, ending):
            writer.append_copy(event)
        for event in then:
            writer.append(event)
        orders = [order_with_id_ending(order, ending) for order in orders]
        writer.commit(orders=orders, records=records, labels=labels, blobs=files)


def _files_of(events: Sequence[Event], source: "BlobSource | None", store: Store) -> dict[str, bytes | None]:
    if source is None or not trees_in(events):
        return {}
    from elsai.runtime.files.logged import blobs_needed_by, blobs_to_copy  # most logs have no workspace

    return blobs_to_copy(blobs_needed_by(events, source), source, store)


def _under_the_name(session_id: str, state: State, events: Sequence[Event], ending: str) -> list[Event]:
    """Give events as those of another log, with an `ending` to the ids of the last invocation's questions."""
    renamed = (
        event if event.session_id == session_id else replace(event, session_id=session_id) for event in events
    )
    return [
        with_id_ending(event, ending) if event.invocation == state.invocation else event for event in renamed
    ]


def fork_log(
    events: Sequence[Event],
    at: int | None,
    store: Store,
    session_id: str,
    source: object,
    *,
    new_prompt: bool = False,
    team: Team | None = None,
    until: datetime | None = None,
    records: Sequence[Record] = (),
    blobs: "BlobSource | None" = None,
) -> None:
    """Store the first `at` events as a new log, which can be resumed apart from the one that they are from.

    When `source` is a store, the logs of unfinished sub-agents are forked too, as they stood at that event.
    Of what came later, the fork gets only labels that never change, since access rests on those, and a
    workspace's first snapshot. Its files come from `blobs`, or else from that store.
    `team` is who is to go on with it. For a sub-agent's log, `until` is the time of that event.
    `records` are stored in the commit that creates the fork.
    """
    at = len(events) if at is None else at
    if type(at) is not int or not 0 <= at <= len(events):
        raise ConfigError(f"Cannot fork at {at!r}: the log has events 1 to {len(events)}, and 0 keeps none.")
    state = fold(events[:at])
    if new_prompt and state.active not in (None, state.current.opening.agent_name):
        logger.warning(
            "The fork's prompt and model are the first agent's, and %r is answering.", state.active
        )
    later_labels = [
        LabelledEvent(labels=each.labels, defaults=each.defaults)
        for each in events[at:]
        if isinstance(each, LabelledEvent) and each.id is None
    ]
    later_forks = [each for each in events[at:] if isinstance(each, ForkedEvent)]
    ancestors = tuple(name for each in later_forks for name in (*each.ancestors, each.source))
    forked = ForkedEvent(source=events[0].session_id, new_prompt=new_prompt, ancestors=ancestors)
    if at == 0:
        forked = replace(forked, origin=origin_of(events[0]))
    if team is not None:
        workflow = team.first.definition.workflow
        forked = replace(
            forked, guards=guards_of(team), workflow_code=None if workflow is None else workflow.code
        )
    first_snapshots = [
        replace(each) for each in events[at:] if isinstance(each, FilesChangedEvent) and each.previous is None
    ]
    if blobs is None and isinstance(source, Store):
        blobs = source
    then = [forked, *later_labels, *first_snapshots]
    copy_log(events[:at], store, session_id, then=then, records=records, blobs=blobs)

    if at == 0 or not isinstance(source, Store):
        return
    if at < len(events):
        until = until or events[at - 1].time
    steps = [] if state.workflow is None else state.workflow.resumable(state.batch)
    for call in (*state.batch.open_calls(), *steps):
        if call.idempotency_key is None:
            continue
        child_events = source.read(child_log_of(call, state.session_id))
        adopted = adopted_by(session_id, child_events)
        if child_at := _count_until(until, adopted):
            child_log = forked_child_log(call.idempotency_key, session_id)
            fork_log(adopted, child_at, store, child_log, source, until=until)


def _count_until(time: datetime | None, events: Sequence[Event]) -> int:
    """Count the events that a log had at a time, or has now."""
    is_later = (time is not None and event.time > time for event in events)
    return next((index for index, later in enumerate(is_later) if later), len(events))


def adopted_by(parent_log: str, events: Iterable[Event]) -> list[Event]:
    """Give a sub-agent's events, as they would be if another log had called it."""
    return [_with_parent(event, parent_log) for event in events]


def _with_parent(event: Event, parent_log: str) -> Event:
    if isinstance(event, BeforeInvocationEvent) and event.parent is not None:
        return replace(event, parent=replace(event.parent, session_id=parent_log))
    return event
