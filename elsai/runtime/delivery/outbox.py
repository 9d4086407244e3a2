"""What a log's writer does for durable subscribers: it notes what is owed, in the commit that makes it so.

The log names the subscribers of its latest invocation. So even a writer that has no agent, as the command
line has none when it cancels, leaves its events for workers to deliver.
"""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from elsai.core.events import Event, Subscribed, labels_after, type_name
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.runtime.delivery.courier import Courier, is_swamped
from elsai.runtime.delivery.lease import LEASE
from elsai.runtime.delivery.subscriber import Deliveries
from elsai.stores import Store
from elsai.stores._backlogs import Backlog, Guarding, new_record
from elsai.stores.contract import Change, Record

_Name = tuple[str | None, str]


class Outbox:
    """One writer's `Bookkeeper`. Couriers give their events at once to the subscribers in this process.

    With `is_eager`, as in a direct call, each makes a try at any older backlog too.
    """

    def __init__(
        self,
        store: Store,
        state: State,
        deliveries: Deliveries,
        loop: asyncio.AbstractEventLoop | None,
        *,
        is_eager: bool,
    ) -> None:
        self._state = state
        self._labels = state.labels  # as stored, since the state is ahead by the commit that is being made
        self._is_eager = is_eager
        self._under_way = deliveries.under_way
        self._own = {_name_of(each.subscribed): each.subscribed for each in deliveries.recipients}
        self._couriers = {
            _name_of(each.subscribed): Courier(each, store, state.session_id, loop, is_eager=is_eager)
            for each in deliveries.recipients
            if deliveries.under_way is not None or not is_swamped(each)
        }
        self._noted: set[_Name] = set()  # whose backlog the store has, and keeps until the log rests
        self._interested: set[_Name] = set()  # in the commit that is being made

    def add_to(self, change: Change) -> Change:
        """Add a backlog for each subscriber that wants one of its events, and has none yet."""
        events = change.events
        logged = {_name_of(each): each for each in self._state.current.subscribers}
        self._interested.clear()
        records = []
        for name, subscribed in (logged | self._own).items():
            first = _first_wanted(subscribed, events)
            if first is not None:
                self._interested.add(name)
                if name not in self._noted:
                    records.append(self._record_for(subscribed, first, events))
        return replace(change, records=[*change.records, *records]) if records else change

    def note_committed(self, change: Change) -> None:
        """Hand its events to the couriers."""
        self._labels = self._state.labels
        self._noted = self._noted | self._interested if change.status == "unfinished" else set()
        is_guarded = bool(self._state.current.guards)
        for name, courier in self._couriers.items():
            may_bring_a_verdict = is_guarded and name in self._noted
            courier.offer(change.events, are_of_interest=name in self._interested or may_bring_a_verdict)

    def close(self) -> None:
        """Have the couriers finish. The log must have been let go of."""
        under_way = self._under_way
        for name, courier in self._couriers.items():
            if under_way is not None:
                under_way.add(courier.done)
                courier.done.add_done_callback(under_way.discard)
            may_have_a_lease = name in self._interested  # from a commit whose fate is unknown
            courier.close(
                even_if_idle=self._is_eager or may_have_a_lease, is_waited_for=under_way is not None
            )

    def _record_for(self, subscribed: Subscribed, first: Event, events: Sequence[Event]) -> Record:
        state = self._state
        labels = dict(self._labels)
        for event in events:
            if event.seq < first.seq:
                labels = labels_after(event, labels)
        courier = self._couriers.get(_name_of(subscribed))
        now = datetime.now(UTC)
        backlog = Backlog(
            subscriber=subscribed.name,
            agent=subscribed.agent,
            agent_labels=dict(subscribed.agent_labels),
            events=subscribed.events,
            parent=state.current.calling_log,
            after=first.seq - 1,
            labels=labels,
            guarding=_guarding_in(state),
            holder=None if courier is None else courier.holder,
            held_until=None if courier is None else now + LEASE,
        )
        return new_record(state.session_id, backlog, backlog.held_until or now)


def _guarding_in(state: State) -> Guarding:
    """Between invocations, the last one's guards stand for those of the next, though it was rewound."""
    current = state.current
    guards = current.guards + current.opening.guards if state.phase is DONE else current.guards
    return Guarding(tuple(dict.fromkeys(guards)), state.active).without(current.without_hooks)


def _first_wanted(subscribed: Subscribed, events: Sequence[Event]) -> Event | None:
    for event in events:
        if not subscribed.events or type_name(event) in subscribed.events:
            return event
    return None


def _name_of(subscribed: Subscribed) -> _Name:
    return subscribed.agent, subscribed.name
