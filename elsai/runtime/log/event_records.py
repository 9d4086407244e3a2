"""Records and blobs that are stored in the commit of one event, or else not at all."""

from collections.abc import Iterable

from msgspec.structs import replace

from elsai.core.events import Event
from elsai.runtime.definition.kit import Addition, RecordsFor
from elsai.runtime.log.writer import LogWriter
from elsai.stores.contract import Change, Record


class EventRecords:
    """A `Bookkeeper`. Where two events of a commit write one record, the later counts."""

    def __init__(self) -> None:
        self._waiting: dict[int, tuple[Event, RecordsFor]] = {}  # by identity, since stamping changes a hash
        self._additions: dict[int, Addition] = {}

    def store_with(self, event: Event, records_for: RecordsFor) -> None:
        """Have these records go with an event that is yet to be committed."""
        self._waiting[id(event)] = (event, records_for)

    def store_blobs_of(self, addition: Addition) -> None:
        """Have its blobs go with its event, which is yet to be committed."""
        self._additions[id(addition.event)] = addition

    def add_to(self, change: Change) -> Change:
        """Add the records and the blobs of its events."""
        records: dict[tuple[str, str], Record] = {}
        blobs = dict(change.blobs)
        for event in change.events:
            if id(event) in self._additions:
                its_own = self._additions[id(event)].blobs
                blobs |= {name: content for name, content in its_own.items() if blobs.get(name) is None}
            if id(event) in self._waiting:
                _, records_for = self._waiting[id(event)]
                records |= {(record.kind, record.key): record for record in records_for(event)}
        return replace(change, records=[*change.records, *records.values()], blobs=blobs)

    def note_committed(self, change: Change) -> None:
        """Forget those that are stored."""
        for event in change.events:
            self._waiting.pop(id(event), None)
            self._additions.pop(id(event), None)

    def close(self) -> None:
        """What was not committed is dropped."""


def append_with_blobs(writer: LogWriter, additions: Iterable[Addition]) -> None:
    """Append events, and have their blobs stored in the same commit."""
    records = EventRecords()
    writer.add_bookkeeper(records)
    for addition in additions:
        records.store_blobs_of(addition)
        writer.append(addition.event)
