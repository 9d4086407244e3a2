"""Erasing a log with what it owns: its sub-agents' logs, its forks and what evals made of it, to any depth.

Names get used again, so that a log names another is not enough. A sub-agent's log must be named by a call in
its parent, and a fork must begin with the very events of its source, or else say when that began.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from elsai._concurrency.loops import ctrl_c_deferred
from elsai.core.child_names import child_logs_in, origin_of
from elsai.core.events import BeforeInvocationEvent, Event, ForkedEvent
from elsai.errors import ConfigError, LogFormatError
from elsai.stores._deliveries import require_delivered
from elsai.stores._notes.managing import erase_notes_of, keep_notes_of
from elsai.stores._query.catalog import catalog_of
from elsai.stores._query.entries import Catalog, Entry
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.trials import BISECT_PREFIX, JUDGED, MADE_FROM, TRIAL_STORE, quoting, source_mark
from elsai.stores._types import Head, busy_error, check_session_id
from elsai.stores.contract import Storage

LOGS_PER_DELETE = 200

logger = logging.getLogger("elsai")


class Family(NamedTuple):
    """`owned` are a log and what goes with it, each before its own. The others are left alone."""

    owned: list[Entry]
    forks: list[str]
    """Its forks, if they were not to go."""
    strangers: list[str]
    """Logs that name one of the family as their parent or source, and cannot be proved to be its."""
    trials: Sequence["TrialLog"] = ()
    """What evals made from those that are owned, once that has been looked for."""


class TrialLog(NamedTuple):
    """What an eval made from a log: a trial, a bisection's fork or a verdict, or a log that one owns."""

    store: Storage
    entry: Entry


def erase_log(store: Storage, session_id: str, *, force: bool) -> list[str]:
    """Do as `Store.erase` says."""
    catalog = catalog_of(store)
    family = family_of(store, catalog, check_session_id(session_id), with_forks=True)
    for name in family.strangers:
        logger.warning("Log %r names one that is erased, but cannot be proved to be its. It is left.", name)
    if not family.owned:
        erase_notes_of(store, [session_id])  # which may have outlived it
        # This finishes the wiping of one that was erased before.
        store.delete_all({session_id: None})
    trials = TrialFinder(store, catalog).made_from(family.owned)
    delete_logs(store, family.owned, trials, force=force)
    return [entry.session_id for entry in (*family.owned, *(trial.entry for trial in trials))]


def erase_if_still_there(store: Storage, seen: Head) -> None:
    """Erase that very log, and never a later one that has its name.

    Its notes go even if it must wait, since other conversations would still be shown them.
    """
    catalog = catalog_of(store)
    owned = family_of(store, catalog, seen.session_id, with_forks=True).owned
    if owned and owned[0].head.log_id == seen.log_id:
        erase_notes_of(store, [entry.session_id for entry in owned])
        delete_logs(store, owned, TrialFinder(store, catalog).made_from(owned))


def family_of(store: Storage, catalog: Catalog, session_id: str, *, with_forks: bool) -> Family:
    """Find what a log owns. A fork shares its calls' children with its source, and does not own those."""
    first = catalog.entry(session_id)
    if first is None:
        return Family([], [], [entry.session_id for entry in catalog.naming(session_id)])
    owned = {session_id: first}
    forks: dict[str, None] = {}
    strangers: dict[str, None] = {}
    waiting = [first]
    for entry in waiting:
        owner = _Owner(store, entry)
        for other in catalog.naming(entry.session_id):
            name = other.session_id
            if name in owned:
                continue
            is_a_child = owner.has_the_child(other)
            is_a_fork = not is_a_child and owner.has_the_fork(other, store)
            if is_a_child or (is_a_fork and with_forks):
                owned[name] = other
                waiting.append(other)
            else:
                (forks if is_a_fork else strangers)[name] = None
    in_order = sorted(waiting[1:], key=lambda entry: entry.place)  # nothing is older than what owns it
    return Family(
        [first, *in_order],
        [name for name in forks if name not in owned],
        [name for name in strangers if name not in owned and name not in forks],
    )


class TrialFinder:
    """Finds what evals made from a store's logs, in that store and in the default trial store."""

    def __init__(self, store: Storage, catalog: Catalog) -> None:
        self._store = store
        self._places = [(store, catalog), *((each, catalog_of(each)) for each in _trial_stores_near(store))]

    def made_from(self, logs: Sequence[Entry]) -> list[TrialLog]:
        """List them to any depth, each after what it was made from. None is among `logs`."""
        waiting = [(self._store, entry) for entry in logs]
        seen = {(id(self._store), entry.session_id) for entry in logs}
        found = []
        for home, source in waiting:
            for store, entry in self._made_directly_from(home, source):
                if (id(store), entry.session_id) not in seen:
                    seen.add((id(store), entry.session_id))
                    waiting.append((store, entry))
                    found.append(TrialLog(store, entry))
        return found

    def _made_directly_from(self, home: Storage, source: Entry) -> Iterator[tuple[Storage, Entry]]:
        """Give each such log, and then those that it owns."""
        name, created = source.session_id, source.overview.created
        owner = _Owner(home, source)
        for store, catalog in self._places:
            made = _labelled(catalog, {MADE_FROM: source_mark(name, created)})
            made += _labelled(catalog, quoting(name, created))
            for other in catalog.naming(name):
                if other.session_id.startswith(BISECT_PREFIX) and owner.has_the_fork(other, store):
                    made.append(other)
            if store is home:
                made += [
                    each for each in _labelled(catalog, {JUDGED: name}) if each.overview.created >= created
                ]
            for entry in sorted(made, key=lambda entry: entry.place):
                owned = family_of(store, catalog, entry.session_id, with_forks=True).owned
                yield from ((store, each) for each in owned)


def _labelled(catalog: Catalog, labels: dict[str, str]) -> list[Entry]:
    try:
        wanted = LogFilter(labels=labels, children=True)
    except ConfigError:  # a log may have a name that no label can hold
        return []
    return [
        entry for entry in catalog.candidates(wanted, None, None) if wanted.passes(entry.info, entry.overview)
    ]


def delete_logs(
    store: Storage,
    logs: Sequence[Entry],
    trials: Sequence[TrialLog] = (),
    *,
    force: bool = False,
    keeps_notes: bool = False,
) -> None:
    """Delete logs, and first their trials, which only they lead to.

    If any is running, or unless forced, has deliveries that wait, delete nothing. With `keeps_notes`, their
    notes outlive them.
    """
    for entry in (*logs, *(trial.entry for trial in trials)):
        if entry.info.status == "running":
            raise busy_error(entry.session_id)
    if not force:
        require_delivered(store, [entry.session_id for entry in logs])
        for its_store, group in groupby(trials, key=lambda trial: trial.store):
            require_delivered(its_store, [trial.entry.session_id for trial in group])
    for its_store, group in groupby(reversed(trials), key=lambda trial: trial.store):
        _delete_last_first(its_store, [trial.entry for trial in group][::-1])
    names = [entry.session_id for entry in logs]
    if keeps_notes:
        keep_notes_of(store, names)
    else:
        erase_notes_of(store, names)
    _delete_last_first(store, logs)


def _delete_last_first(store: Storage, logs: Sequence[Entry]) -> None:
    """Delete logs from the last to the first. Stop at one that has changed since it was listed.

    So whatever stops this half way leaves no log that its owner does not still lead to.
    """
    last_first = logs[::-1]
    for start in range(0, len(logs), LOGS_PER_DELETE):
        some = last_first[start : start + LOGS_PER_DELETE]
        with ctrl_c_deferred():
            store.delete_all({entry.session_id: entry.head for entry in some})


class _Owner:
    """A log, read only as far as it takes to prove what it owns."""

    def __init__(self, store: Storage, entry: Entry) -> None:
        self._store = store
        self._name = entry.session_id
        self._created = entry.overview.created

    def has_the_child(self, other: Entry) -> bool:
        if other.overview.parent != self._name:
            return False
        return self._named_children is None or other.session_id in self._named_children

    def has_the_fork(self, other: Entry, its_store: Storage) -> bool:
        if self._name not in other.overview.sources or other.overview.created < self._created:
            return False
        ours = _first_event(self._store, self._name)
        theirs = _first_event(its_store, other.session_id)
        if ours is None:
            return False
        if isinstance(theirs, ForkedEvent) and theirs.origin is not None:
            return theirs.origin == origin_of(ours)
        return theirs == ours

    @cached_property
    def _named_children(self) -> set[str] | None:
        """`None` if the log is damaged, so that its children's own word has to do."""
        with suppress(LogFormatError):
            return {log.name for log in child_logs_in(self._store.read(self._name))}
        return None


def _first_event(store: Storage, session_id: str) -> Event | None:
    """Give it without the names that a fork changes: the log's own, and its parent's."""
    with suppress(LogFormatError):
        events: Iterator[Event] = iter(store.read(session_id))
        for event in events:
            if isinstance(event, BeforeInvocationEvent):
                event = replace(event, parent=None)
            return replace(event, session_id="")
    return None


def _trial_stores_near(store: Storage) -> list[Storage]:
    """Open the default trial stores of the working folder and of the folder that a store belongs to."""
    paths = [Path(TRIAL_STORE)]
    own_path = Path(store.identity if isinstance(store.identity, str) else "")
    if own_path.is_absolute():  # so it is a SQLite file, in that folder or in its .elsai
        paths += [own_path.parent / TRIAL_STORE, own_path.parent.parent / TRIAL_STORE]
    found = dict.fromkeys(path.resolve() for path in paths if os.path.isfile(path))
    return [_open(path) for path in found if path != own_path.resolve()]


def _open(path: Path) -> Storage:
    from elsai.stores._sql.sqlite.database import SQLiteDatabase  # a memory store needs no SQLite
    from elsai.stores._sql.storage import SqlStorage

    return SqlStorage(SQLiteDatabase(path))
