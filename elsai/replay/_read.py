"""A log, from a store or an export, checked against the machine's rules."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec

from elsai.core.codec import from_dict
from elsai.core.events import Event
from elsai.core.evolve import evolve
from elsai.core.frozen import MAX_BYTES, FrozenList
from elsai.core.state import State
from elsai.errors import ConfigError, LogFormatError
from elsai.stores import Store
from elsai.stores._addresses import is_postgres_url, refuse_near_miss
from elsai.stores._open import open_store

Source: TypeAlias = Store | str | os.PathLike[str]
Log: TypeAlias = Iterable[Event] | Source

_MAX_LINE = 4 * MAX_BYTES  # an event may hold a payload and its replacements


def read_log(source: Source, session_id: str | None = None) -> Sequence[Event]:
    """The events in a store, a SQLite file or an export. `session_id` may be left out where there is one log.

    A fault raises `LogFormatError`, whose `events` are those before it.
    """
    events = _checked(_placed(source, session_id))
    if not events:
        if session_id is None:
            raise LogFormatError(f"{source} holds no events.")
        raise ConfigError(f"There is no log {session_id!r} in {source}.")
    return events


def read_logs(path: Path) -> dict[str, Sequence[Event]]:
    """Every log in an export. One that a subscriber wrote may hold many, interleaved."""
    logs: defaultdict[str, list[tuple[str, Event]]] = defaultdict(list)
    for place, event in _placed(path, None) if is_database(path) else _exported(path):
        logs[event.session_id].append((place, event))
    if not logs:
        raise LogFormatError(f"{path} holds no events.")
    return {session_id: _checked(placed) for session_id, placed in logs.items()}


def _checked(placed: Iterable[tuple[str, Event]]) -> Sequence[Event]:
    events: list[Event] = []
    state = State()
    try:
        for place, event in placed:
            try:
                evolve(state, event)
            except LogFormatError as error:
                raise LogFormatError(f"{place}: {error}") from None
            events.append(event)
    except LogFormatError as error:
        error.events = FrozenList(events)
        raise
    return FrozenList(events)


def events_of(log: Log) -> Sequence[Event]:
    if isinstance(log, Store | str | os.PathLike):
        return read_log(log)
    events = list(log) if isinstance(log, Iterable) else None
    if events is None or not all(isinstance(event, Event) for event in events):
        raise ConfigError("A log is a sequence of events, such as agent.log or what read_log returns.")
    return events


def is_database(path: Path) -> bool:
    """Told by its companions first: closing a file drops the locks that SQLite has on it in this process."""
    if not path.is_file():
        return False
    if Path(f"{path.resolve()}-wal").exists():
        return True
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _placed(source: Source, session_id: str | None) -> Iterator[tuple[str, Event]]:
    if isinstance(source, str | os.PathLike) and not is_postgres_url(os.fspath(source)):
        refuse_near_miss(os.fspath(source))
        path = Path(source).expanduser()
        try:
            if not is_database(path):
                yield from _lines(path, session_id)
                return
        except OSError as error:
            raise ConfigError(f"Cannot read {source}: {error.strerror}.") from None
    store = open_store(source)
    session_id = _only_log(store) if session_id is None else session_id
    place, event = f"Log {session_id!r}", None
    for event in store.read(session_id):
        yield place, event
    if event is None:
        raise ConfigError(f"There is no log {session_id!r} in {store}.")


def _only_log(store: Store) -> str:
    names = [info.session_id for info in store.logs()]
    if len(names) != 1:
        choices = f" Name one, such as {names[0]!r}." if names else ""
        raise ConfigError(f"{store} holds {len(names)} logs.{choices}")
    return names[0]


def _lines(path: Path, session_id: str | None) -> Iterator[tuple[str, Event]]:
    first = None
    for place, event in _exported(path):
        first = event.session_id if first is None else first
        if session_id is None and event.session_id != first:
            raise LogFormatError(
                f"{place}: A second log, {event.session_id!r}, begins. "
                "Pass read_log the session_id of one, or `elsai import` them all."
            )
        if session_id in (None, event.session_id):
            yield place, event


def _exported(path: Path) -> Iterator[tuple[str, Event]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), 1):
            if line.isspace():
                continue
            place = f"{path}, line {number}"
            try:
                parsed = _parse(line)  # a list, if --json wrote it
                for data in parsed if isinstance(parsed, list) and parsed else [parsed]:
                    yield place, from_dict(data)
            except LogFormatError as error:
                raise LogFormatError(f"{place}: {error}") from None


def _parse(line: str) -> object:
    if len(line) >= _MAX_LINE:
        raise LogFormatError(f"The line is over the limit of {_MAX_LINE // 2**20} MiB.")
    try:
        return msgspec.json.decode(line)
    except (ValueError, RecursionError) as error:
        if not line.endswith("\n") and line.lstrip().startswith("{"):
            raise LogFormatError("The last line is cut off.") from None
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise LogFormatError(
            f"This is not an elsai export, which has one JSON event a line: {cause}."
        ) from None
