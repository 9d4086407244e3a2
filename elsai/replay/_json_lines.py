"""Reading a file in the export format, which has one JSON event a line, and then its blobs and what waits.

A subscriber may write many logs to one file, and a full disk or a crash can tear one of its lines. That is
a fault of the one log whose line it was, and only until the subscriber has written that event again.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import msgspec

from elsai.core.data.frozen import MAX_BYTES
from elsai.core.events import Event, event_codec
from elsai.errors import LogFormatError
from elsai.replay._blobs import BLOB, BlobLine
from elsai.replay._lines import lines_in, parse_line
from elsai.replay._waiting import WAITING

_MAX_LINE = 4 * MAX_BYTES  # an event may hold a payload and its replacements
_LINE_START = '{"v":'
_SESSION_ID = re.compile(r'"session_id":\s*("(?:[^"\\]|\\.)*+")')
_HEADER_CHARACTERS = 10_000  # enough to hold a line's session id, however long that is
_MAX_SALVAGE_TRIES = 16

logger = logging.getLogger("elsai")


class PlacedEvent(NamedTuple):
    """An event, and where it was read, for an error message."""

    place: str
    event: Event

    @property
    def session_id(self) -> str:
        """The log that it belongs to."""
        return self.event.session_id


class TornLine(NamedTuple):
    """The beginning of an event. `session_id` is `None` if it ends before it says which log's it is.

    `heading` is its text up to there, which has the event's `seq` and time.
    """

    place: str
    session_id: str | None
    fault: str
    heading: str


class WaitingLine(NamedTuple):
    """Something that waits for a log. Only an import looks into its `data`."""

    place: str
    session_id: str
    data: dict[str, Any]


Entry: TypeAlias = PlacedEvent | TornLine | WaitingLine | BlobLine


def read_json_lines(path: Path) -> Iterator[Entry]:
    """Give the whole lines of a file, and those of its torn lines that were not written again.

    Raise `LogFormatError` at a line that is neither.
    """
    undecided: list[TornLine] = []  # until the next event of their logs
    for line, entry in _entries_of(path):
        if isinstance(entry, TornLine):
            undecided.append(entry)
            continue
        for torn in list(undecided):
            is_written_again = line.startswith(torn.heading) and torn.session_id in (None, entry.session_id)
            if is_written_again:
                undecided.remove(torn)
            elif torn.session_id == entry.session_id:
                undecided.remove(torn)
                yield torn
        yield entry
    yield from undecided


def from_the_last_beginning(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Of the entries under one name, give the latest log's. A name is used again once its log is deleted."""
    latest: list[Entry] = []
    try:
        for entry in entries:
            begins_again = bool(latest) and isinstance(entry, PlacedEvent) and entry.event.seq == 1
            if begins_again:
                logger.warning(
                    "%s: Log %r begins again, and is read from there.", entry.place, entry.session_id
                )
                latest.clear()
            latest.append(entry)
    except LogFormatError:
        yield from latest  # so that what precedes the fault can be inspected
        raise
    yield from latest


def _entries_of(path: Path) -> Iterator[tuple[str, Entry]]:
    """Give each entry with the text of its line."""
    with path.open("rb") as file:
        for number, line in enumerate(lines_in(file, path, _MAX_LINE), 1):
            if line.isspace():
                continue
            place = f"{path}, line {number}"
            try:
                for entry in _read_line(line, place):
                    yield line, entry
            except LogFormatError as error:
                raise LogFormatError(f"{place}: {error}") from None


def _read_line(line: str, place: str) -> Iterator[Entry]:
    if len(line) >= _MAX_LINE:
        raise LogFormatError(f"The line is over the limit of {_MAX_LINE // 2**20} MiB.")
    try:
        parsed = parse_line(line)
    except (ValueError, RecursionError) as error:
        yield from _read_broken_line(line, place, error)
        return
    is_from_json_option = isinstance(parsed, list) and len(parsed) > 0
    for data in parsed if is_from_json_option else [parsed]:
        yield _entry_of(data, place)


def _entry_of(data: object, place: str) -> Entry:
    if isinstance(data, dict) and data.get("type") == BLOB:
        return BlobLine.from_dict(data, place)
    if not (isinstance(data, dict) and data.get("type") == WAITING):
        return PlacedEvent(place, event_codec().from_dict(data))
    if not isinstance(data.get("session_id"), str):
        raise LogFormatError("This waits for no log: it has no 'session_id'.")
    return WaitingLine(place, data["session_id"], data)


def _read_broken_line(line: str, place: str, error: Exception) -> Iterator[Entry]:
    is_last = not line.endswith("\n")
    cause = str(error).rstrip(".")
    if is_last and line.lstrip().startswith("{"):
        fault = "The last line is cut off."
    elif _begins_like_an_event(line):
        fault = f"The line is cut off or damaged: {cause}."
    else:
        raise LogFormatError(f"This is not an elsai export, which has one JSON event a line: {cause}.")

    torn_length, next_event = _salvage(line)
    fragment = line[:torn_length].rstrip()
    heading = fragment[:_HEADER_CHARACTERS].partition('"session_id"')[0]
    yield TornLine(place, _session_id_in(fragment), fault, heading)
    if next_event is not None:
        yield PlacedEvent(place, next_event)


def _begins_like_an_event(line: str) -> bool:
    """Its first event may be torn within the very characters that all begin with."""
    first_piece = "{" + line.rstrip()[1 : len(_LINE_START)].partition("{")[0]
    return line.startswith("{") and _LINE_START.startswith(first_piece)


def _salvage(line: str) -> tuple[int, Event | None]:
    """Find a whole event that was written straight after a torn one, and say where it begins."""
    starts = (match.start() for match in re.finditer(re.escape(_LINE_START), line) if match.start() > 0)
    for start in islice(starts, _MAX_SALVAGE_TRIES):
        with suppress(ValueError, RecursionError, LogFormatError):
            return start, event_codec().from_dict(msgspec.json.decode(line[start:]))
    return len(line), None


def _session_id_in(fragment: str) -> str | None:
    if match := _SESSION_ID.search(fragment[:_HEADER_CHARACTERS]):
        with suppress(ValueError):
            return msgspec.json.decode(match[1], type=str)
    return None
