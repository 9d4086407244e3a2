"""Reading recorded logs, with their sub-agents' logs, from a store, an export or a list."""

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from elsai.core import events as e
from elsai.core.child_names import opening_of, parent_of
from elsai.errors import ConfigError, LogFormatError
from elsai.evals._one_run import children_named_in
from elsai.replay._read import Log, Source, blobs_in, events_of, is_database, read_log, read_logs
from elsai.runtime.log.tree import NO_BLOBS, LogTree, finder_in
from elsai.stores import Store
from elsai.stores._addresses import is_postgres_url
from elsai.stores._log_with_source import LogWithSource
from elsai.stores._open import open_store
from elsai.stores._query.trials import serves_another_log, source_mark

Logs: TypeAlias = Iterable[Log] | Log


class Unreadable(NamedTuple):
    """A damaged log, which does not keep the others from being used."""

    session_id: str
    fault: str


class StoredLog(NamedTuple):
    """A log that is yet to be read."""

    store: Store
    session_id: str


def created_at(tree: LogTree) -> datetime:
    """Give the time that tells a log from others of its name. A fork is created as it forks."""
    return tree.events[max(tree.forked_at - 1, 0)].time


def mark_of(tree: LogTree) -> str:
    """Give the label's value by which erasing a log finds its trials."""
    return source_mark(tree.session_id, created_at(tree))


def _is_a_run_of_its_own(events: Sequence[e.Event]) -> bool:
    """Whether it has had a prompt, and is not a sub-agent's, a judge's or the like."""
    return opening_of(events) is not None and parent_of(events) is None and not serves_another_log(events[0])


def _store_at(source: Source) -> Store | None:
    """Give the store that a source is, unless it is an export."""
    is_a_store = (
        isinstance(source, Store)
        or is_postgres_url(os.fspath(source))
        or is_database(Path(source).expanduser())
    )
    return open_store(source) if is_a_store else None


class LogReader:
    """Reads what users pass as logs. A sub-agent's is looked for beside its caller's, then in `fallback`."""

    def __init__(self, fallback: Store | None = None) -> None:
        self._fallback = fallback
        self._given: dict[str, Sequence[e.Event]] = {}
        self._exported = cache(read_logs)
        self._blobs_in = cache(blobs_in)

    def one(self, log: Log) -> LogTree:
        """Read a single log. This may block."""
        is_an_export = isinstance(log, str | os.PathLike) and _store_at(log) is None
        if is_an_export:
            found = list(self.many(log))
            if len(found) > 1:
                raise ConfigError(
                    f"{log} holds {len(found)} logs. Choose one, with read_log or `elsai export`."
                )
            if not found:
                raise ConfigError(f"{log} holds no log of an agent's own run.")
            if isinstance(found[0], Unreadable):
                raise LogFormatError(found[0].fault)
            return found[0]
        events = log if isinstance(log, LogWithSource) else events_of(log)
        if not events:
            raise ConfigError("The log has no events.")
        return self._tree_of(events, events.source if isinstance(events, LogWithSource) else None)

    def many(self, logs: Logs) -> Iterator[LogTree | Unreadable]:
        """Read logs one at a time. Of a store or an export, only those that are no other's sub-agents."""
        if isinstance(logs, Store | str | os.PathLike):
            store = _store_at(logs)
            yield from (
                self._in_export(Path(str(logs)).expanduser()) if store is None else self._in_store(store)
            )
        elif not isinstance(logs, Iterable):
            raise ConfigError(f"logs must be a store, an export or a list of logs, not {logs!r:.60}.")
        else:
            yield from self._in_iterable(logs)

    def _in_store(self, store: Store) -> Iterator[LogTree | Unreadable]:
        for info in reversed(store.logs()):
            tree = self._stored(store, info.session_id)
            if isinstance(tree, Unreadable) or _is_a_run_of_its_own(tree.events):
                yield tree

    def _stored(self, store: Store, session_id: str) -> LogTree | Unreadable:
        try:
            return self._tree_of(read_log(store, session_id), store)
        except (LogFormatError, ConfigError) as fault:  # it is damaged, or has been deleted since
            return Unreadable(session_id, str(fault))

    def _in_export(self, path: Path) -> Iterator[LogTree | Unreadable]:
        try:
            exported = self._exported(path)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        # A fork's earlier sub-agents name its source as their parent, so their own word is not enough.
        called = {name for events in exported.sound.values() for name in children_named_in(events)}
        for name, events in exported.sound.items():
            is_a_sub_agents = name in called or parent_of(events) in exported.sound
            is_in_the_way = serves_another_log(events[0]) and len(exported.sound) > 1
            if not (is_a_sub_agents or is_in_the_way):
                yield self._tree_of(events, path)
        for fault in exported.faults:
            yield Unreadable(fault.events[0].session_id if fault.events else path.name, str(fault))

    def _in_iterable(self, logs: Iterable[Any]) -> Iterator[LogTree | Unreadable]:
        if _is_a_list_of_events(logs):
            yield self.one(logs)
            return
        if isinstance(logs, Sequence):  # which may hold the logs of its own sub-agents
            self._given = {log[0].session_id: log for log in logs if _is_a_list_of_events(log)}
        for log in logs:
            if isinstance(log, StoredLog):
                yield self._stored(*log)
            elif isinstance(log, Store | str | os.PathLike):
                yield from self.many(log)
            elif parent_of((tree := self.one(log)).events) not in self._given:
                yield tree

    def _tree_of(self, events: Sequence[e.Event], source: Source | None) -> LogTree:
        store = None if source is None else _store_at(source)

        def find(name: str) -> Sequence[e.Event]:
            if name in self._given:
                return self._given[name]
            if source is not None and store is None:
                exported = self._exported(Path(str(source)).expanduser()).sound
                if name in exported:
                    return exported[name]
            stores = filter(None, (store, self._fallback))
            return next(filter(None, (finder_in(each)(name) for each in stores)), ())

        if store is None and source is not None:
            return LogTree.of(events, find, blobs=self._blobs_in(Path(str(source)).expanduser()))
        return LogTree.of(events, find, store, store or self._fallback or NO_BLOBS)


def _is_a_list_of_events(log: object) -> bool:
    return isinstance(log, Sequence) and len(log) > 0 and isinstance(log[0], e.Event)
