"""Following a log, and noticing when another has taken its place.

A log that is deleted and begun again gets a new id. One that is put back from a backup keeps its id, so a
position also has the time of its event.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from elsai.core.events import Event
from elsai.stores._types import Head
from elsai.stores.contract import Storage


class Position(Struct, frozen=True):
    """The last event that a reader has had. What it does not know of that event is `None`."""

    seq: int = 0
    time: datetime | None = None
    log_id: int | None = None


def events_past(position: Position, head: Head, store: Storage) -> Iterator[Event] | None:
    """Give a log's events past a position, or `None` if that is not in the log which now has this head."""
    if position.log_id not in (None, head.log_id):
        return None
    if position.time is None:
        return iter(store.read(head.session_id, position.seq) if position.seq < head.seq else ())
    if position.seq >= head.seq:
        is_at_the_head = (position.seq, position.time) == (head.seq, head.updated)
        return iter(()) if is_at_the_head else None
    events = iter(store.read(head.session_id, position.seq - 1))
    event_there = next(events, None)
    return events if event_there is not None and event_there.time == position.time else None


class Tail:
    """One reader's moving position in a log. If the log is replaced, it starts over at event 1."""

    def __init__(self, store: Storage, session_id: str, position: Position) -> None:
        self.position = position
        self._store = store
        self._session_id = session_id

    def read(self, head: Head | None = None) -> Iterator[Event]:
        """Yield the events that are new. `head` saves a look at the store. This blocks."""
        head = head or self._store.head(self._session_id)
        if self.position.time is None:
            self._learn_where_it_is(head)
        events = events_past(self.position, head, self._store)
        if events is None:
            self.position = Position()
            events = iter(self._store.read(self._session_id))
        for event in events:
            self.position = Position(event.seq, event.time, head.log_id)
            yield event

    def _learn_where_it_is(self, head: Head) -> None:
        """A reader that began with a bare `seq` needs the rest, to know this log again."""
        if 0 < self.position.seq <= head.seq:
            for event in self._store.read(self._session_id, self.position.seq - 1):
                self.position = Position(event.seq, event.time, head.log_id)
                return
