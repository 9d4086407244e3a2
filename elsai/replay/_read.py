"""A log, from a store or an export, checked against the machine's rules."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from attrs import frozen

from elsai.core.data.frozen import FrozenList
from elsai.core.events import Event, trees_in
from elsai.core.evolve import evolve
from elsai.core.state import State
from elsai.errors import ConfigError, LogFormatError, needs_upgrade
from elsai.replay._blobs import BlobLine, ExportedBlobs
from elsai.replay._json_lines import (
    Entry,
    PlacedEvent,
    TornLine,
    WaitingLine,
    from_the_last_beginning,
    read_json_lines,
)
from elsai.replay._waiting import waiting_for
from elsai.stores import Store
from elsai.stores._addresses import is_postgres_url, refuse_near_miss
from elsai.stores._log_with_source import LogWithSource
from elsai.stores._open import open_store

Source: TypeAlias = Store | str | os.PathLike[str]
Log: TypeAlias = Iterable[Event] | Source


@frozen
class ExportedLogs:
    """The sound logs of a file by their ids, and what is wrong with the others.

    A log that has no event yet is only in `waiting`. `blobs` has the files of their workspaces.
    """

    sound: dict[str, Sequence[Event]]
    waiting: dict[str, list[WaitingLine]]
    faults: list[LogFormatError]
    blobs: Store | ExportedBlobs


def read_log(source: Source, session_id: str | None = None) -> Sequence[Event]:
    """Give the events in a store, a SQLite file or an export.

    `session_id` may be left out where there is one log. A fault raises `LogFormatError`, whose `events` are
    those before it.
    """
    events = LogWithSource(_checked(_read(source, session_id))[0], source)
    if events:
        return events
    if session_id is None:
        raise LogFormatError(f"{source} holds no events.")
    raise ConfigError(f"There is no log {session_id!r} in {source}.")


def read_logs(path: Path) -> ExportedLogs:
    """Read every log in an export. One that a subscriber wrote may hold many, interleaved."""
    entries: defaultdict[str | None, list[Entry]] = defaultdict(list)
    blob_lines: list[BlobLine] = []
    store = open_store(path) if is_database(path) else None
    for entry in read_json_lines(path) if store is None else _read_with_waiting(store):
        if isinstance(entry, BlobLine):
            blob_lines.append(entry)
        else:
            entries[entry.session_id].append(entry)
    if not entries:
        raise LogFormatError(f"{path} holds no events.")

    logs = ExportedLogs({}, {}, [], ExportedBlobs(lambda: blob_lines) if store is None else store)
    logs_with_blobs = {line.session_id for line in blob_lines}
    for session_id, own_entries in entries.items():
        try:
            events, waiting = _checked(own_entries)
            if session_id in logs_with_blobs:
                _require_whole_files(events, logs.blobs, path)
        except LogFormatError as fault:
            logs.faults.append(fault)
            continue
        if events:
            logs.sound[str(session_id)] = events
        if waiting:
            logs.waiting[str(session_id)] = waiting
    return logs


def blobs_in(source: Store | Path) -> Store | ExportedBlobs:
    """Give the files of the logs in a store or an export, which is read when they are first needed."""
    return source if isinstance(source, Store) else ExportedBlobs(partial(_blob_lines_in, source.absolute()))


def events_of(log: Log) -> Sequence[Event]:
    """Give the events of whatever a user may pass as a log."""
    if isinstance(log, Store | str | os.PathLike):
        return read_log(log)
    events = list(log) if isinstance(log, Iterable) else None
    if events is None or not all(isinstance(event, Event) for event in events):
        raise ConfigError("A log is a sequence of events, such as agent.log or what read_log returns.")
    return events


def is_database(path: Path) -> bool:
    """Whether a file is a SQLite database.

    Its companion is looked for first, since closing a file drops the locks that SQLite has on it in this
    process.
    """
    if not path.is_file():
        return False
    if Path(f"{path.resolve()}-wal").exists():
        return True
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _blob_lines_in(path: Path) -> Iterator[BlobLine]:
    return (entry for entry in read_json_lines(path) if isinstance(entry, BlobLine))


def _require_whole_files(events: Sequence[Event], blobs: Store | ExportedBlobs, path: Path) -> None:
    """Refuse a log whose blobs are cut off among its snapshots, which would pass for one that has none."""
    if missing := [tree for tree in trees_in(events) if not blobs.blobs([tree])]:
        fault = LogFormatError(
            f"{path} is cut off or damaged: log {events[0].session_id!r} lacks the blob {min(missing)}."
        )
        fault.events = events
        raise fault


def _checked(entries: Iterable[Entry]) -> tuple[Sequence[Event], list[WaitingLine]]:
    """Give the events of one log, if they are whole and keep the machine's rules, and what waits for it."""
    events: list[Event] = []
    waiting: list[WaitingLine] = []
    state = State()
    knows_the_rules = True
    try:
        for entry in from_the_last_beginning(entries):
            if isinstance(entry, TornLine):
                raise LogFormatError(f"{entry.place}: {entry.fault}")
            if isinstance(entry, WaitingLine):
                if entry.data.get("number") == 1:  # of two exports of a log with no event, the later counts
                    waiting.clear()
                waiting.append(entry)
                continue
            assert isinstance(entry, PlacedEvent), "blobs are read apart"
            waiting.clear()  # it may have been logged since
            try:
                if knows_the_rules:
                    evolve(state, entry.event)
            except LogFormatError as error:
                if not needs_upgrade(error):
                    raise LogFormatError(f"{entry.place}: {error}") from None
                knows_the_rules = False  # the rest is a newer release's, and is only listed
            events.append(entry.event)
    except LogFormatError as error:
        error.events = FrozenList(events)
        raise
    return FrozenList(events), waiting


def _read(source: Source, session_id: str | None) -> Iterator[Entry]:
    if isinstance(source, str | os.PathLike) and not is_postgres_url(os.fspath(source)):
        refuse_near_miss(os.fspath(source))
        path = Path(source).expanduser()
        try:
            if not is_database(path):
                yield from _read_only_log(path) if session_id is None else _read_named_log(path, session_id)
                return
        except OSError as error:
            raise ConfigError(f"Cannot read {source}: {error.strerror}.") from None
    store = open_store(source)
    yield from _read_stored_log(store, _only_log_in(store) if session_id is None else session_id)


def _read_stored_log(store: Store, session_id: str) -> Iterator[PlacedEvent]:
    place = f"Log {session_id!r}"
    is_empty = True
    for event in store.read(session_id):
        is_empty = False
        yield PlacedEvent(place, event)
    if is_empty and store.head(session_id).exists:
        raise ConfigError(f"Log {session_id!r} has no events yet. `elsai show` says what waits for it.")
    if is_empty:
        raise ConfigError(f"There is no log {session_id!r} in {store}.")


def _read_with_waiting(store: Store) -> Iterator[Entry]:
    head, waiting = waiting_for(store, _only_log_in(store))
    if head.seq:
        yield from islice(_read_stored_log(store, head.session_id), head.seq)
    yield from (WaitingLine(f"Log {head.session_id!r}", head.session_id, each.to_dict()) for each in waiting)


def _only_log_in(store: Store) -> str:
    names = [info.session_id for info in store.logs()]
    if len(names) != 1:
        advice = f" Name one, such as {names[0]!r}." if names else ""
        raise ConfigError(f"{store} holds {len(names)} logs.{advice}")
    return names[0]


def _read_without_blobs(path: Path) -> Iterator[Entry]:
    return (entry for entry in read_json_lines(path) if not isinstance(entry, BlobLine))


def _read_named_log(path: Path, session_id: str) -> Iterator[Entry]:
    """A line that is torn before it names its log is passed over. If it was this log's, the gap shows."""
    return (entry for entry in _read_without_blobs(path) if entry.session_id == session_id)


def _read_only_log(path: Path) -> Iterator[Entry]:
    first_log = None
    for entry in _read_without_blobs(path):
        if isinstance(entry, WaitingLine):
            continue
        first_log = first_log or entry.session_id
        if isinstance(entry, PlacedEvent) and entry.session_id != first_log:
            raise LogFormatError(
                f"{entry.place}: A second log, {entry.session_id!r}, begins. "
                "Pass read_log the session_id of one, or `elsai import` them all."
            )
        yield entry
