"""The store and the log that a command line names."""

import os
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from attrs import frozen

from elsai.cli._app import DEFAULT_STORE, Exit, note
from elsai.core.events import BeforeInvocationEvent, Event, child_named_by
from elsai.core.evolve import fold
from elsai.core.machine import DONE
from elsai.errors import ConfigError, ElsaiError, LogFormatError
from elsai.replay._read import is_database, read_log
from elsai.stores import Store
from elsai.stores._open import open_store


@frozen
class Found:
    """A log, or as much of it as precedes a `fault`. `source` is where its sub-agents' logs are."""

    events: Sequence[Event]
    source: Store | Path
    fault: LogFormatError | None = None

    def verdict(self) -> Exit:
        if self.fault is not None:
            note(f"Error: {self.fault}")
        return Exit.DONE if self.fault is None else Exit.BAD_INPUT


def store_at(where: Store | str | None) -> Store:
    return open_store(where or DEFAULT_STORE)


def session_in(store: Store, name: str) -> str:
    names = [info.session_id for info in store.logs()]
    if name in names:
        return name
    if name == "last" and names:
        return next((other for other in names if _parent_of(store, other) is None), names[0])
    matches = [other for other in names if name and other.startswith(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ConfigError(f"{len(matches)} logs start with {name!r}: {', '.join(map(repr, matches[:5]))}.")
    if os.path.isfile(name):
        raise ConfigError(f"{name} is a file, and this needs a stored log. `elsai import` it first.")
    close = get_close_matches(name[:100], names[:1000], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "See `elsai ls`, or name another store with --store."
    raise ConfigError(f"There is no file {name!r}, and no such log in {store}. {hint}")


def find(name: str, where: Store | str | None, *, partly: bool = False) -> Found:
    """With `partly`, a damaged log gives what precedes the damage."""
    source: Store | Path
    if _is_file(name, where):
        source, session_id = Path(name), None
        if is_database(source):
            source = open_store(source)
            if len(logs := source.logs()) != 1:
                raise ConfigError(f"{name} holds {len(logs)} logs. Name one, and pass --store {name}.")
    else:
        source = store_at(where)
        session_id = session_in(source, name)
    try:
        return Found(read_log(source, session_id), source)
    except LogFormatError as error:
        if not (partly and error.events):
            raise
        return Found(error.events, source, error)


def new_session(name: str) -> str:
    if name == "last":
        raise ConfigError("'last' means the newest log, so a new one cannot have that name.")
    return name


def paused_runs(store: Store) -> int:
    return sum(i.status == "paused" and _parent_of(store, i.session_id) is None for i in store.logs())


def unfinished_children(found: Found) -> list[str]:
    store = found.source
    if not isinstance(store, Store) or found.events[-1].phase is DONE:
        return []
    state = fold(found.events)
    logs = [call.child_log(state.session_id) for call in state.run.open.values() if call.key]
    return [log for log in logs if _parent_of(store, log) is not None]


def _is_file(name: str, where: Store | str | None) -> bool:
    """A log's own id wins over a file that only happens to share it."""
    if not os.path.exists(name) or os.path.isdir(name):
        return False
    if os.path.dirname(name) or name.lower().endswith((".jsonl", ".json", ".db")):
        return True
    with suppress(ElsaiError):
        return all(info.session_id != name for info in store_at(where).logs())
    return True


def _parent_of(store: Store, session_id: str) -> str | None:
    with suppress(LogFormatError):
        for event in islice(store.read(session_id), 2):  # its initial messages may come first
            if isinstance(event, BeforeInvocationEvent) and event.parent is not None:
                return event.parent.session_id
    return None


def children_of(store: Store, session_id: str) -> list[str]:
    """The logs of the sub-agents that this very log started. A fork's inherited ones are its source's."""
    keys: dict[str, None] = {}
    with suppress(LogFormatError):
        for event in store.read(session_id):
            if name := child_named_by(event):
                keys[name] = None
    return [key for key in keys if _parent_of(store, key) == session_id]


def refuse_to_overwrite(output: Path, found: Found) -> None:
    is_source = isinstance(found.source, Path) and output.is_file() and output.samefile(found.source)
    if is_source or is_database(output):
        raise ConfigError(f"{output} holds logs that writing to it would destroy. Choose another name.")
