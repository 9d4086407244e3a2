"""Erasing a log with what it owns: its sub-agents' logs and its forks, to any depth.

Names get used again, so that a log names another is not enough. A sub-agent's log must be named by a call in
its parent, and a fork must begin with the very events of its source.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from elsai._loops import ctrl_c_deferred
from elsai.core.child_names import child_logs_named_in
from elsai.core.events import BeforeInvocationEvent, Event
from elsai.errors import LogFormatError
from elsai.stores._catalog import Catalog, Entry, catalog_of
from elsai.stores._store import LogInfo, Store, busy_error, changed_error, check_session_id, extras_of

LOGS_PER_DELETE = 200

logger = logging.getLogger("elsai")


class Family(NamedTuple):
    """`owned` are a log and what goes with it, each before its own. The others are left alone."""

    owned: list[LogInfo]
    forks: list[str]
    """Its forks, if they were not to go."""
    strangers: list[str]
    """Logs that name one of the family as their parent or source, and cannot be proved to be its."""


def erase_log(store: Store, session_id: str) -> list[str]:
    """Do as `Store.erase` says."""
    catalog = catalog_of(store)
    catalog.forget_deleted()
    family = family_of(store, catalog, check_session_id(session_id), with_forks=True)
    for name in family.strangers:
        logger.warning("Log %r names one that is erased, but cannot be proved to be its. It is left.", name)
    if not family.owned:
        store.delete(session_id)  # which finishes the wiping of one that was erased before
    names = [info.session_id for info in family.owned]
    delete_logs(store, family.owned)
    return names


def family_of(store: Store, catalog: Catalog, session_id: str, *, with_forks: bool) -> Family:
    """Find what a log owns. A fork shares its calls' children with its source, and does not own those."""
    first = catalog.entry(session_id)
    if first is None:
        return Family([], [], [entry.info.session_id for entry in catalog.naming(session_id)])
    owned = {session_id: first}
    forks: dict[str, None] = {}
    strangers: dict[str, None] = {}
    waiting = [first]
    for entry in waiting:
        owner = _Owner(store, entry)
        for other in catalog.naming(entry.info.session_id):
            name = other.info.session_id
            if name in owned:
                continue
            is_a_child = owner.has_the_child(other)
            is_a_fork = not is_a_child and owner.has_the_fork(other)
            if is_a_child or (is_a_fork and with_forks):
                owned[name] = other
                waiting.append(other)
            else:
                (forks if is_a_fork else strangers)[name] = None
    in_order = sorted(waiting[1:], key=lambda entry: entry.place)  # nothing is older than what owns it
    return Family(
        [entry.info for entry in (first, *in_order)],
        [name for name in forks if name not in owned],
        [name for name in strangers if name not in owned and name not in forks],
    )


def delete_logs(store: Store, logs: Sequence[LogInfo]) -> None:
    """Delete logs from the last to the first. Stop at one that is running, or has changed since.

    So whatever stops this half way leaves no log that its owner does not still lead to.
    """
    for info in logs:
        if info.status == "running":
            raise busy_error(info.session_id)
    last_first = logs[::-1]
    for start in range(0, len(logs), LOGS_PER_DELETE):
        some = last_first[start : start + LOGS_PER_DELETE]
        with ctrl_c_deferred():
            if not extras_of(store).delete_all({info.session_id: info for info in some}):
                _delete_one_by_one(store, some)


def _delete_one_by_one(store: Store, logs: Sequence[LogInfo]) -> None:
    for info in logs:
        with suppress(LogFormatError):
            if next(iter(store.read(info.session_id, info.seq)), None) is not None:
                raise changed_error(info.session_id)
        store.delete(info.session_id)


class _Owner:
    """A log, read only as far as it takes to prove what it owns."""

    def __init__(self, store: Store, entry: Entry) -> None:
        self._store = store
        self._name = entry.info.session_id
        self._created = entry.overview.created

    def has_the_child(self, other: Entry) -> bool:
        if other.overview.parent != self._name:
            return False
        return self._named_children is None or other.info.session_id in self._named_children

    def has_the_fork(self, other: Entry) -> bool:
        if self._name not in other.overview.sources or other.overview.created < self._created:
            return False
        first = _first_event(self._store, self._name)
        return first is not None and first == _first_event(self._store, other.info.session_id)

    @cached_property
    def _named_children(self) -> set[str] | None:
        """`None` if the log is damaged, so that its children's own word has to do."""
        with suppress(LogFormatError):
            return set(child_logs_named_in(self._store.read(self._name)))
        return None


def _first_event(store: Store, session_id: str) -> Event | None:
    """Give it without the names that a fork changes: the log's own, and its parent's."""
    with suppress(LogFormatError):
        events: Iterator[Event] = iter(store.read(session_id))
        for event in events:
            if isinstance(event, BeforeInvocationEvent):
                event = replace(event, parent=None)
            return replace(event, session_id="")
    return None
