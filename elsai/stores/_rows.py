"""Events as a database's rows.

A row holds one commit, as a JSON array of `[type, microseconds, phase, invocation, fields]`, with a
checksum that is chained to the row before. After a row's first event, the time counts from the event
before, and a phase that stays is "".

Each payload is written once: where a message, a call or a result is met again within a turn, a number
gives its place among that turn's `_payloads`. A row's `base` is the `seq` at which the turn of its first
event began, which is where a reader has to start.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple

import attrs
import msgspec

from elsai.core import events as e
from elsai.core.codec import VERSION, fields_of, from_fields
from elsai.core.frozen import FrozenDict
from elsai.core.machine import TABLE
from elsai.core.messages import tool_uses
from elsai.errors import LogFormatError

EVENTS_PER_ROW = 256  # an import or a fork appends a whole log at once

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_ENDS_TURN = (e.BeforeModelCallEvent, e.AfterInvocationEvent)
_SHARED_FIELDS = ("message", "tool_use", "result")
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[tuple[str, int, str, int, dict[str, Any]]]).decode


class Row(NamedTuple):
    first: int
    last: int
    base: int
    version: int
    previous: bytes
    checksum: bytes
    data: bytes


def to_micros(time: datetime) -> int:
    return (time - _EPOCH) // _TICK


def from_micros(micros: int) -> datetime:
    return _EPOCH + _TICK * micros


class RowWriter:
    """Goes on from a log whose last row has this checksum, and whose open turn has these events."""

    def __init__(self, session_id: str, checksum: bytes, base: int, turn: Iterable[e.Event]) -> None:
        self.checksum, self.base, self._name = checksum, base, session_id.encode()
        self._payloads: list[Any] = []  # kept alive, so that their ids stay theirs
        self._places: dict[int | bytes, int] = {}
        for event in turn:
            self._remember(event)

    def rows(self, events: Sequence[e.Event]) -> list[Row]:
        return [self._row(events[i : i + EVENTS_PER_ROW]) for i in range(0, len(events), EVENTS_PER_ROW)]

    def _row(self, events: Sequence[e.Event]) -> Row:
        first, last, base, previous = events[0].seq, events[-1].seq, self.base, self.checksum
        entries: list[tuple[Any, ...]] = []
        time, phase = _EPOCH, None
        for event in events:
            micros, entered = (event.time - time) // _TICK, "" if event.phase is phase else event.phase
            entries.append((e.type_name(event), micros, entered, event.invocation, self._fields(event)))
            time, phase = event.time, event.phase
        data = _encode(entries)
        self.checksum = _checksum(self._name, first, last, base, VERSION, previous, data)
        return Row(first, last, base, VERSION, previous, self.checksum, data)

    def _fields(self, event: e.Event) -> dict[str, Any]:
        fields = fields_of(event)
        if self._payloads and type(event) is not e.UnknownEvent:
            for name in _SHARED_FIELDS:
                if name in fields:
                    fields[name] = self._place(fields[name])
            if type(event) is e.MessageAddedEvent and not isinstance(fields["message"], int):
                blocks = [self._block(block) for block in event.message["content"]]
                fields["message"] = {**event.message, "content": blocks}
        self._remember(event)
        return fields

    def _block(self, block: Any) -> Any:
        return {**block, "toolResult": self._place(block["toolResult"])} if "toolResult" in block else block

    def _place(self, payload: Any) -> Any:
        place = self._places.get(id(payload))
        return self._places.get(_encode(payload), payload) if place is None else place

    def _remember(self, event: e.Event) -> None:
        if isinstance(event, _ENDS_TURN):
            self._payloads, self._places, self.base = [], {}, event.seq + 1
        for payload in _payloads(event):
            if id(payload) not in self._places:
                self._places[id(payload)] = self._places[_encode(payload)] = len(self._payloads)
            self._payloads.append(payload)


class RowReader:
    """Reads consecutive rows, from the one that holds the event `base`."""

    def __init__(self, session_id: str, place: str, base: int) -> None:
        self.seq = base - 1
        self.checksum = b"" if base == 1 else None
        self._session_id, self._name, self._place = session_id, session_id.encode(), place
        self._payloads: list[Any] = []

    def events(self, row: Row) -> Iterator[e.Event]:
        self._check(row)
        time, phase = _EPOCH, ""
        try:
            for seq, (kind, micros, entered, invocation, fields) in enumerate(_decode(row.data), row.first):
                time, phase = time + _TICK * micros, entered or phase
                if seq <= self.seq:
                    continue
                if kind in _MAY_REFER:
                    self._resolve(fields)
                header = seq, time, phase, self._session_id, invocation
                event = from_fields(kind, header, fields, row.version)
                if isinstance(event, _ENDS_TURN):
                    self._payloads = []
                self._payloads += _payloads(event)
                self.seq = seq
                yield event
        except LogFormatError as error:
            raise LogFormatError(f"Log {self._session_id!r} in {self._place}: {error}") from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise self.damaged(f"its row cannot be read ({error})") from None
        if self.seq != row.last:
            raise self.damaged("its row is incomplete")

    def skip(self, row: Row) -> None:
        """Check a row without decoding it."""
        self._check(row)
        self.seq = row.last

    def damaged(self, cause: str) -> LogFormatError:
        return LogFormatError(
            f"Log {self._session_id!r} in {self._place} is damaged at event {self.seq + 1}: {cause}. "
            "The events before it can still be read."
        )

    def _check(self, row: Row) -> None:
        if tuple(map(type, row)) != (int, int, int, int, bytes, bytes, bytes):
            raise self.damaged("its row was edited")
        if row.version > VERSION:  # its checksum may be made another way
            raise LogFormatError(
                f"Log {self._session_id!r} in {self._place} is in format {row.version} from event "
                f"{row.first} on, and this release reads formats up to {VERSION}. Upgrade elsai to open it."
            )
        if not row.first <= self.seq + 1 <= row.last:
            raise self.damaged("its row is missing")
        if row.checksum != _checksum(self._name, *row[:5], row.data):
            raise self.damaged("its row does not match its checksum")
        if self.checksum not in (None, row.previous):
            raise self.damaged("its row does not follow from the row before")
        self.checksum = row.checksum

    def _resolve(self, fields: dict[str, Any]) -> None:
        for name in _SHARED_FIELDS:
            if type(fields.get(name)) is int:
                fields[name] = self._payloads[fields[name]]
        if type(fields.get("message")) is dict:
            for block in fields["message"]["content"]:
                if "toolResult" in block and type(block["toolResult"]) is int:
                    block["toolResult"] = self._payloads[block["toolResult"]]


_MAY_REFER = frozenset(
    kind.__name__ for kind in TABLE if not attrs.fields_dict(kind).keys().isdisjoint(_SHARED_FIELDS)
)


def _payloads(event: Any) -> Sequence[Any]:
    """What later events may refer to. This is part of the format, so it cannot change within a version."""
    kind = type(event)
    if kind is e.AfterModelCallEvent:
        return () if event.message is None else (event.message, *tool_uses(event.message))
    if kind is e.BeforeToolCallEvent:
        return (event.tool_use,)
    if kind is e.AfterToolCallEvent:
        return (event.result,)
    if kind is e.BeforeInvocationEvent:
        return tuple(event.messages)
    if kind is e.VerdictEvent or kind is e.AnswerEvent:
        verdicts = [event.answer] if kind is e.AnswerEvent else [ruling.verdict for ruling in event.rulings]
        values = [getattr(verdict, "value", getattr(verdict, "result", None)) for verdict in verdicts]
        return [
            v
            for value in values
            for v in (value if isinstance(value, list) else [value])
            if type(v) is FrozenDict
        ]
    return ()


def _checksum(
    name: bytes, first: int, last: int, base: int, version: int, previous: bytes, data: bytes
) -> bytes:
    digest = sha256(b"%d %d %d %d %d %b%b" % (first, last, base, version, len(name), name, previous))
    digest.update(data)
    return digest.digest()[:16]
