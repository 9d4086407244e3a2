"""The store and the log that a command line names."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import attrs
from attrs import frozen

from elsai.cli._app import DEFAULT_STORE, Exit, note
from elsai.cli._progress import Progress
from elsai.core.events import Event
from elsai.core.evolve import fold
from elsai.core.machine import DONE
from elsai.errors import ConfigError, ElsaiError, LogFormatError
from elsai.replay._read import is_database, read_log
from elsai.runtime import open_child_logs, parent_log_of
from elsai.stores import LogInfo, Store
from elsai.stores._open import open_store
from elsai.stores._query.catalog import find_logs
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.trials import serves_another_log

_GENERATED_ID = re.compile(r"[0-9a-f]{16}|[0-9a-f]{32}(-[0-9a-f]{8})?")


@frozen
class Found:
    """A log, or as much of it as precedes a `fault`. `source` is where its sub-agents' logs are."""

    events: Sequence[Event]
    source: Store | Path
    fault: LogFormatError | None = None
    session_id: str | None = None
    """Its name, if it is stored."""

    def report_fault(self) -> Exit:
        """Say what is wrong with the log, if anything is, and give the exit code for that."""
        if self.fault is None:
            return Exit.DONE
        note(f"Error: {self.fault}")
        return Exit.BAD_INPUT


def store_at(where: Store | str | None) -> Store:
    """Open the store that was named, or the default one."""
    return open_store(DEFAULT_STORE if where is None else where)


def session_in(store: Store, name: str, *, to_change: bool = False) -> str:
    """Give the id of the log that a name stands for: itself, "last", or a unique prefix.

    The name of a deleted log is no prefix. And for a command that changes the log, neither is a name that
    ends in a number, since `ticket-7` is a whole name and `ticket-72` another.
    """
    if store.head(name).exists:
        return name
    names = [info.session_id for info in store.logs()]
    if name == "last" and names:
        return next((other for other in names if _is_a_conversation(store, other)), names[0])
    if was_deleted(store, name):
        raise ConfigError(f"There is no such log in {store}: {name!r} was deleted.")

    matches = [other for other in names if name and other.startswith(name)]
    if len(matches) > 1:
        raise ConfigError(f"{len(matches)} logs start with {name!r}: {', '.join(map(repr, matches[:5]))}.")
    if matches:
        may_be_another = to_change and name[-1].isdigit() and not _GENERATED_ID.fullmatch(matches[0])
        if not may_be_another:
            return matches[0]
    if os.path.isfile(name):
        raise ConfigError(f"{name} is a file, and this needs a stored log. `elsai import` it first.")
    close = matches or get_close_matches(name[:100], names[:1000], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "See `elsai ls`, or name another store with --store."
    raise ConfigError(f"There is no file {name!r}, and no such log in {store}. {hint}")


def _is_a_conversation(store: Store, name: str) -> bool:
    """A sub-agent's log is not one, nor a judge's, which a scorer writes after each run."""
    with suppress(LogFormatError):
        for first in islice(store.read(name), 1):
            if serves_another_log(first):
                return False
    return parent_log_of(store, name) is None


def was_deleted(store: Store, name: str) -> bool:
    """Whether the store knows that it had a log of this name, and has none now."""
    return store.was_deleted(name) and store.head(name).log_id is None


def find(name: str, where: Store | str | None, *, partly: bool = False, even_empty: bool = False) -> Found:
    """Read the log or the file of that name. The options are those of `read_from`."""
    source: Store | Path
    session_id = None
    if not is_file(name, where):
        source = store_at(where)
        session_id = session_in(source, name)
    elif is_database(Path(name)):
        source = open_store(Path(name))
        if len(logs := source.logs()) != 1:
            raise ConfigError(f"{name} holds {len(logs)} logs. Name one, and pass --store {name}.")
        session_id = logs[0].session_id
    else:
        source = Path(name)
    return read_from(source, session_id, partly=partly, even_empty=even_empty)


def read_from(
    source: Store | Path, session_id: str | None, *, partly: bool, even_empty: bool = False
) -> Found:
    """Read a log by its very name.

    With `partly`, a damaged one gives what precedes the damage. With `even_empty`, it need have no event yet.
    """
    if even_empty and isinstance(source, Store) and not source.head(str(session_id)).seq:
        return Found([], source, session_id=session_id)
    try:
        return Found(read_log(source, session_id), source, session_id=session_id)
    except LogFormatError as error:
        if not (partly and error.events):
            raise
        return Found(error.events, source, error, session_id)


def matching(store: Store, wanted: LogFilter) -> list[LogInfo]:
    """List the logs that pass a filter, the last created first."""
    with Progress() as progress:
        return find_logs(store, wanted, on_progress=progress)


def no_match(store: Store, wanted: LogFilter) -> str:
    """Say that no log passes a filter, with the likeliest reason."""
    statuses = sorted({info.status for info in store.logs()})
    if not statuses:
        return f"No log matches: there are no logs in {store}."
    if wanted.status is not None and wanted.status not in statuses:
        return f"No log matches. The statuses in {store} are {', '.join(statuses)}."
    if not wanted.children and find_logs(store, attrs.evolve(wanted, children=True), limit=1):
        return f"No log matches in {store}, except sub-agents'. `elsai ls` lists those with --children."
    return f"No log matches in {store}."


def new_session(name: str) -> str:
    """Check the name that was given for a new log."""
    if name == "last":
        raise ConfigError("'last' means the newest log, so a new one cannot have that name.")
    return name


def count_paused_runs(store: Store) -> int:
    """Count the logs that wait for an answer, without those of sub-agents."""
    paused = [info.session_id for info in store.logs() if info.status == "paused"]
    return len([name for name in paused if parent_log_of(store, name) is None])


def children_of(found: Found) -> set[str]:
    """Name the sub-agents' logs that a stored log has called."""
    if not isinstance(found.source, Store):
        return set()
    return {child for event in found.events if (child := getattr(event, "child", None)) is not None}


def unfinished_children(found: Found) -> list[str]:
    """Name the sub-agents' logs that a resume of this one would need."""
    store = found.source
    if not isinstance(store, Store) or not found.events or found.events[-1].phase is DONE:
        return []
    try:
        state = fold(found.events)
    except LogFormatError:  # a newer release's, which cannot be resumed here
        return []
    return [log for log in open_child_logs(state) if parent_log_of(store, log) is not None]


def refuse_to_overwrite(output: Path, found: Found) -> None:
    """Refuse to write over the very file that was read, or over any store."""
    is_source = isinstance(found.source, Path) and output.is_file() and output.samefile(found.source)
    if is_source or is_database(output):
        raise ConfigError(f"{output} holds logs that writing to it would destroy. Choose another name.")


def is_file(name: str, where: Store | str | None) -> bool:
    """A log's own id wins over a file that only happens to share it."""
    if not os.path.exists(name) or os.path.isdir(name):
        return False
    if os.path.dirname(name) or name.lower().endswith((".jsonl", ".json", ".db")):
        return True
    with suppress(ElsaiError):
        return not store_at(where).head(name).exists
    return True
