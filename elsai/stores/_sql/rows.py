"""Events as a database's rows.

A row holds one commit, as a JSON array of `[type, microseconds, phase, invocation, fields]`, with a
checksum that is chained to the row before. After a row's first event, the time counts from the event
before, and a phase that stays is "".

Each payload is written once: where a message, a call or a result is met again within a turn, a number
gives its place among that turn's payloads. A row's `base` is the `seq` at which the turn of its first
event began, which is where a reader has to start. A row that is its own base always begins a turn. So a new
writer need not read a long one back, as it would for each answer to a batch with a thousand questions.

Each batch of a workflow is a turn too. In the rows that older releases wrote for those, a place is negative,
and counts from the end of the list.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from elsai.core import events as e
from elsai.core.codec import VERSION
from elsai.core.data.frozen import AlreadyFrozen, FrozenDict
from elsai.core.data.messages import tool_uses
from elsai.core.data.verdicts import Replace, Respond
from elsai.core.machine import TABLE
from elsai.core.upcasters import UPCASTERS
from elsai.errors import LogFormatError, newer_format_error
from elsai.stores._copies import as_commits

EVENTS_PER_ROW = 256  # an import or a fork appends a whole log at once

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_BETWEEN_TURNS = (e.BeforeModelCallEvent, e.AfterInvocationEvent, e.StepsRequestedEvent)
_NAMES_BETWEEN_TURNS = frozenset(kind.__name__ for kind in _BETWEEN_TURNS)
_SHARED_FIELDS = ("message", "tool_use", "result")
_SHARED_FIELDS_OF = {
    kind.__name__: [name for name in _SHARED_FIELDS if name in kind.__struct_fields__] for kind in TABLE
}
_TYPES_WITH_SHARED_FIELDS = frozenset(kind for kind, names in _SHARED_FIELDS_OF.items() if names)
_TYPED_FIELDS = frozenset({"parent", "spend", "rulings", "answer"})
"""Those that are more than plain JSON, and that a summary or `_PAYLOADS_OF` looks into."""
_PLAIN_FIELDS = {kind.__name__: frozenset(kind.__struct_fields__) - _TYPED_FIELDS for kind in TABLE}
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in TABLE}
_PHASES = {phase.value: phase for phase in e.Phase}
_MERE_STEPS = frozenset({"MessageAddedEvent", "BeforeModelCallEvent", "BeforeToolsEvent", "ToolStartedEvent"})
"""Of these a summary takes only the time, unless one names a sub-agent's log."""
_TIMED_STEPS = frozenset(
    {"AfterModelCallEvent", "BeforeToolCallEvent", "AfterToolCallEvent", "AfterInvocationEvent"}
)
"""The time before one of these always counts, so a summary needs none of the mere steps that led to it."""
_ROW_TYPES = (int, int, int, int, bytes, bytes, bytes)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[tuple[str, int, str, int, dict[str, Any]]]).decode


class Row(NamedTuple):
    """The events `first` to `last` of a log. `previous` is the checksum of the row before."""

    first: int
    last: int
    base: int
    version: int
    previous: bytes
    checksum: bytes
    data: bytes

    @property
    def is_full(self) -> bool:
        """Whether it has as many events as a row may, so that its append may go on in the next."""
        return type(self.first) is int and self.last == self.first + EVENTS_PER_ROW - 1

    @property
    def has_a_fork(self) -> bool:
        """Whether one of its events is a `ForkedEvent`. This does not check the row, and so is quick."""
        name = e.ForkedEvent.__name__
        try:
            return name.encode() in self.data and any(kind == name for kind, *_ in _decode(self.data))
        except (ValueError, TypeError, RecursionError):  # whoever reads its events reports the damage
            return False


def to_micros(time: datetime) -> int:
    """Microseconds since 1970, exactly."""
    return (time - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    """The time that `to_micros` gave this number for."""
    return _EPOCH + _MICROSECOND * micros


class RowWriter:
    """Encodes a log's next rows, given its last row's checksum and the events of its open turn."""

    def __init__(self, session_id: str, checksum: bytes, base: int, open_turn: Iterable[e.Event]) -> None:
        self.checksum = checksum
        self.base = base
        self._name = session_id.encode()
        self._codec = e.event_codec()
        self._payloads: list[Any] = []  # kept alive, so that their ids stay theirs
        self._places: dict[int | bytes, int] = {}  # by a payload's id, and by its JSON
        for event in open_turn:
            self._remember(event)

    def rows(self, events: Sequence[e.Event]) -> list[Row]:
        """The rows for events that follow those that it has had."""
        rows = []
        for commit in as_commits(events):
            for start in range(0, len(commit), EVENTS_PER_ROW):
                rows.append(self._row(commit[start : start + EVENTS_PER_ROW]))
        return rows

    def _row(self, events: Sequence[e.Event]) -> Row:
        base = self.base  # as it is before these events move it on
        entries: list[tuple[Any, ...]] = []
        time = _EPOCH
        phase = None
        for event in events:
            name = e.type_name(event)
            fields = self._codec.fields_of(event)
            if self._payloads and name in _TYPES_WITH_SHARED_FIELDS:
                self._refer_to_payloads(event, fields)
            self._remember(event)
            micros = (event.time - time) // _MICROSECOND
            new_phase = "" if event.phase is phase else event.phase
            entries.append((name, micros, new_phase, event.invocation, fields))
            time = event.time
            phase = event.phase
        data = _encode(entries)
        heading = (events[0].seq, events[-1].seq, base, VERSION, self.checksum)
        self.checksum = _checksum(self._name, *heading, data)
        return Row(*heading, self.checksum, data)

    def _refer_to_payloads(self, event: e.Event, fields: dict[str, Any]) -> None:
        for name in _SHARED_FIELDS:
            if name in fields:
                fields[name] = self._place_or_payload(fields[name])
        if type(event) is e.MessageAddedEvent and type(fields["message"]) is not int:
            blocks = [self._block(block) for block in event.message["content"]]
            fields["message"] = {**event.message, "content": blocks}

    def _block(self, block: Any) -> Any:
        if "toolResult" not in block:
            return block
        return {**block, "toolResult": self._place_or_payload(block["toolResult"])}

    def _place_or_payload(self, payload: Any) -> Any:
        place = self._places.get(id(payload))
        if place is None:
            place = self._places.get(_encode(payload))
        return payload if place is None else place

    def _remember(self, event: e.Event) -> None:
        if type(event) in _BETWEEN_TURNS:
            self._payloads = []
            self._places = {}
            self.base = event.seq + 1
        if type(event) not in _PAYLOADS_OF:
            return
        for payload in _PAYLOADS_OF[type(event)](event):
            if id(payload) not in self._places:
                self._places[id(payload)] = len(self._payloads)
                self._places[_encode(payload)] = len(self._payloads)
            self._payloads.append(payload)


class RowReader:
    """Checks and decodes consecutive rows, from the one that holds the event `base`."""

    def __init__(self, session_id: str, place: str, base: int) -> None:
        self.seq = base - 1
        self.checksum = b"" if base == 1 else None
        self._session_id = session_id
        self._name = session_id.encode()
        self._place = place
        self._payloads: list[Any] = []

    def events(self, row: Row) -> Iterator[e.Event]:
        """The events of the next row that it has not read yet. Raises `LogFormatError` for damage."""
        self._check(row)
        if row.base == row.first:
            self._payloads = []
        time = _EPOCH
        phase = ""
        try:
            for seq, entry in enumerate(_decode(row.data), row.first):
                kind, micros, new_phase, invocation, fields = entry
                time += _MICROSECOND * micros
                phase = new_phase or phase
                if seq <= self.seq:
                    continue
                if kind in _TYPES_WITH_SHARED_FIELDS:
                    self._put_payloads_back(fields)
                header = (seq, time, phase, self._session_id, invocation)
                event = e.event_codec().from_fields(kind, header, fields, row.version)
                if type(event) in _BETWEEN_TURNS:
                    self._payloads = []
                elif type(event) in _PAYLOADS_OF:
                    self._payloads += _PAYLOADS_OF[type(event)](event)
                self.seq = seq
                yield event
        except LogFormatError as error:
            raise LogFormatError(f"Log {self._session_id!r} in {self._place}: {error}") from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise self.damaged(f"its row cannot be read ({error})") from None
        if self.seq != row.last:
            raise self.damaged("its row is incomplete")

    def skip(self, row: Row) -> None:
        """Check the next row without decoding it."""
        self._check(row)
        self.seq = row.last

    def damaged(self, cause: str) -> LogFormatError:
        """The error for damage at the next event."""
        return LogFormatError(
            f"Log {self._session_id!r} in {self._place} is damaged at event {self.seq + 1}: {cause}. "
            "The events before it can still be read."
        )

    def _check(self, row: Row) -> None:
        """Refuse a row that is damaged, out of order, or in a newer format."""
        if tuple(map(type, row)) != _ROW_TYPES:
            raise self.damaged("its row was edited")
        first, last, base, version, previous, checksum, data = row
        if version > VERSION:  # its checksum may be made another way
            raise newer_format_error(
                f"Log {self._session_id!r} in {self._place} is in format {version} from event "
                f"{first} on, and this release reads formats up to {VERSION}. Upgrade elsai to open it."
            )
        if not first <= self.seq + 1 <= last:
            raise self.damaged("its row is missing")
        if checksum != _checksum(self._name, first, last, base, version, previous, data):
            raise self.damaged("its row does not match its checksum")
        if self.checksum is not None and self.checksum != previous:
            raise self.damaged("its row does not follow from the row before")
        self.checksum = checksum

    def _put_payloads_back(self, fields: dict[str, Any]) -> None:
        for name in _SHARED_FIELDS:
            if type(fields.get(name)) is int:
                fields[name] = AlreadyFrozen(self._payloads[fields[name]])
        if type(fields.get("message")) is dict:
            for block in fields["message"]["content"]:
                if "toolResult" in block and type(block["toolResult"]) is int:
                    block["toolResult"] = AlreadyFrozen(self._payloads[block["toolResult"]])


class RowSkimmer(RowReader):
    """Reads rows for a summary and for nothing else, several times as quickly as whole events are read.

    It lets the checksums vouch for the rows, and so leaves fields as plain JSON where it can.
    """

    def skim(self, rows: Iterable[Row]) -> Iterator[e.Event]:
        """Give events that have the same summary as those of these rows."""
        mere_step: tuple[int, int] | None = None  # the `seq` and time of one that the summary may yet need
        for row in rows:
            self._check(row)
            if row.base == row.first:
                self._payloads = []
            micros = 0
            phase = ""
            try:
                for seq, entry in enumerate(_decode(row.data), row.first):
                    kind, since_the_last, new_phase, invocation, fields = entry
                    micros += since_the_last
                    phase = new_phase or phase
                    if seq <= self.seq:
                        continue
                    self.seq = seq
                    if kind in _NAMES_BETWEEN_TURNS:
                        self._payloads = []
                    if kind in _MERE_STEPS and "child" not in fields:
                        mere_step = (seq, micros)
                        continue
                    if mere_step is not None and kind not in _TIMED_STEPS:
                        yield _bare_event(*mere_step)
                    mere_step = None
                    yield self._event(
                        kind, seq, _EPOCH + _MICROSECOND * micros, phase, invocation, fields, row
                    )
            except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
                raise self.damaged(f"its row cannot be read ({error})") from None
            if self.seq != row.last:
                raise self.damaged("its row is incomplete")
        if mere_step is not None:
            yield _bare_event(*mere_step)

    def _event(
        self,
        kind: str,
        seq: int,
        time: datetime,
        phase: str,
        invocation: int,
        fields: dict[str, Any],
        row: Row,
    ) -> e.Event:
        if kind in UPCASTERS:
            fields = UPCASTERS[kind](fields)
        event: e.Event
        if kind in _TYPES and _PLAIN_FIELDS[kind].issuperset(fields):
            for name in _SHARED_FIELDS_OF[kind]:
                if type(fields.get(name)) is int:
                    fields[name] = self._payloads[fields[name]]
            event = _TYPES[kind](
                **fields,
                seq=seq,
                time=time,
                phase=_PHASES[phase],
                session_id=self._session_id,
                invocation=invocation,
            )
        else:
            if kind in _TYPES_WITH_SHARED_FIELDS:
                self._put_payloads_back(fields)
            header = (seq, time, phase, self._session_id, invocation)
            event = e.event_codec().from_fields(kind, header, fields, row.version)
        if type(event) in _PAYLOADS_OF:
            self._payloads += _PAYLOADS_OF[type(event)](event)
        return event


def _bare_event(seq: int, micros: int) -> e.Event:
    return e.Event(seq=seq, time=from_micros(micros))


_PAYLOADS_OF: dict[type, Callable[[Any], Sequence[Any]]] = {
    e.BeforeInvocationEvent: lambda event: event.messages,
    e.AfterModelCallEvent: lambda event: _reply_payloads(event.message),
    e.BeforeToolCallEvent: lambda event: [event.tool_use],
    e.AfterToolCallEvent: lambda event: [event.result],
    e.AnswerEvent: lambda event: _verdict_payloads(event.answer),
    e.VerdictEvent: lambda event: [
        payload for ruling in event.rulings for payload in _verdict_payloads(ruling.verdict)
    ],
}
"""What later events may refer to. This is part of the format, so it cannot change within a version."""


def _reply_payloads(message: Any) -> list[Any]:
    return [] if message is None else [message, *tool_uses(message)]


def _verdict_payloads(verdict: object) -> list[FrozenDict]:
    match verdict:
        case Replace(value) | Respond(value):
            values = value if isinstance(value, list) else [value]
            return [item for item in values if type(item) is FrozenDict]
    return []


def _checksum(
    name: bytes, first: int, last: int, base: int, version: int, previous: bytes, data: bytes
) -> bytes:
    digest = sha256(b"%d %d %d %d %d %b%b" % (first, last, base, version, len(name), name, previous))
    digest.update(data)
    return digest.digest()[:16]
