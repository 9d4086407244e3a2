"""A store's logs with their summaries, for searches, statistics and erasing.

The SQL stores have an index for that. For any other, or one that is read-only, every log is read.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter
from typing import TypeVar, get_args

from msgspec.structs import replace

from elsai.core.data.options import check_count
from elsai.core.orders import Content, Feedback, decode, with_labels_of
from elsai.core.summary import Overview, Summary
from elsai.errors import ConfigError, LogFormatError
from elsai.stores._query.entries import (
    Catalog,
    Entry,
    OnProgress,
    Place,
    RunEntry,
    RunPlace,
    summarise,
    summary_of_orders,
)
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.tally import Tally
from elsai.stores._query.text import has_text
from elsai.stores._types import Head, Lane, LogInfo, Order
from elsai.stores.contract import Storage

_REMARKS = ("labels", "feedback")  # the kinds of order that are no input to a run
_place_of = attrgetter("place")

T = TypeVar("T")


class _Scan(Catalog):
    def __init__(self, store: Storage, on_progress: OnProgress) -> None:
        self._store = store
        self._on_progress = on_progress
        self._listed = {info.session_id: info for info in store.logs()}
        self._heads = store.heads(self._listed)
        self._summaries: dict[str, Summary] = {}

    def candidates(self, wanted: LogFilter, after: Place | None, page: int | None) -> Iterator[Entry]:
        return (entry for entry in self._entries if after is None or entry.place < after)

    def entry(self, session_id: str) -> Entry | None:
        info = self._listed.get(session_id)
        if info is None or not self._heads[session_id].exists:
            return None
        return Entry.of(self._heads[session_id], info.updated, self._summary(session_id).overview)

    def naming(self, session_id: str) -> list[Entry]:
        return self._by_named.get(session_id, [])

    def overviews(self, session_ids: Collection[str]) -> dict[str, Overview]:
        existing = (name for name in session_ids if name in self._heads and self._heads[name].exists)
        return {name: self._summary(name).overview for name in existing}

    def run_candidates(
        self, wanted: LogFilter, after: RunPlace | None, page: int | None
    ) -> Iterator[RunEntry]:
        return (entry for entry in self._runs if after is None or entry.place < after)

    def runs_in(self, session_id: str) -> list[RunEntry]:
        runs = self._summary(session_id).runs if session_id in self._heads else []
        return [RunEntry(session_id, run) for run in runs]

    def runs_called_by(self, session_ids: Collection[str]) -> list[RunEntry]:
        return [entry for name in session_ids for entry in self._by_caller.get(name, [])]

    @cached_property
    def _runs(self) -> list[RunEntry]:
        runs = (run for entry in self._entries for run in self.runs_in(entry.session_id))
        return sorted(runs, key=_place_of, reverse=True)

    @cached_property
    def _by_caller(self) -> dict[str, list[RunEntry]]:
        found: dict[str, list[RunEntry]] = {}
        for entry in self._runs:
            if entry.run.caller is not None:
                found.setdefault(entry.run.caller[0], []).append(entry)
        return found

    @cached_property
    def _entries(self) -> list[Entry]:
        names = with_progress(list(self._listed), "Reading", self._on_progress)
        return sorted(filter(None, map(self.entry, names)), key=_place_of, reverse=True)

    @cached_property
    def _by_named(self) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        for entry in self._entries:
            for name in filter(None, {entry.overview.parent, *entry.overview.sources}):
                found.setdefault(name, []).append(entry)
        return found

    def _summary(self, session_id: str) -> Summary:
        if session_id not in self._summaries:
            head, updated = self._heads[session_id], self._listed[session_id].updated
            read = partial(self._store.read, session_id)
            summary = summarise(read, updated) if head.seq else summary_of_orders(head, updated)
            self._summaries[session_id] = summary
        return self._summaries[session_id]


class _WithWaitingRemarks(Catalog):
    """A catalog, with the labels and feedback that wait. If a run is cut off, they may wait for good."""

    def __init__(self, logged: Catalog, waiting: dict[str, list[Content]]) -> None:
        self._logged = logged
        self._waiting = waiting

    def candidates(self, wanted: LogFilter, after: Place | None, page: int | None) -> Iterator[Entry]:
        relabelled = [entry for entry in map(self.entry, self._waiting) if entry is not None]
        relabelled = [entry for entry in relabelled if after is None or entry.place < after]
        relabelled.sort(key=_place_of, reverse=True)
        logged = self._logged.candidates(wanted, after, page)
        others = (entry for entry in logged if entry.session_id not in self._waiting)
        return iter(heapq.merge(relabelled, others, key=_place_of, reverse=True))

    def entry(self, session_id: str) -> Entry | None:
        entry = self._logged.entry(session_id)
        return None if entry is None else self._relabelled(entry)

    def naming(self, session_id: str) -> list[Entry]:
        return list(map(self._relabelled, self._logged.naming(session_id)))

    def overviews(self, session_ids: Collection[str]) -> dict[str, Overview]:
        logged = self._logged.overviews(session_ids)
        return {name: self._with_remarks(name, overview) for name, overview in logged.items()}

    def run_candidates(
        self, wanted: LogFilter, after: RunPlace | None, page: int | None
    ) -> Iterator[RunEntry]:
        relabelled = [entry for name in self._waiting for entry in self.runs_in(name)]
        relabelled = [entry for entry in relabelled if after is None or entry.place < after]
        relabelled.sort(key=_place_of, reverse=True)
        logged = self._logged.run_candidates(wanted, after, page)
        others = (entry for entry in logged if entry.session_id not in self._waiting)
        return iter(heapq.merge(relabelled, others, key=_place_of, reverse=True))

    def runs_in(self, session_id: str) -> list[RunEntry]:
        return self._logged.runs_in(session_id)

    def runs_called_by(self, session_ids: Collection[str]) -> list[RunEntry]:
        return self._logged.runs_called_by(session_ids)

    def tally(self, wanted: LogFilter, without: Collection[str] = ()) -> Tally | None:
        return self._logged.tally(wanted, {*without, *self._waiting})

    def _relabelled(self, entry: Entry) -> Entry:
        info = entry.info
        overview = self._with_remarks(info.session_id, entry.overview)
        return Entry.of(entry.head, info.updated, overview)

    def _with_remarks(self, session_id: str, logged: Overview) -> Overview:
        mail = self._waiting.get(session_id)
        if not mail:
            return logged
        overview = replace(logged, labels=with_labels_of(mail, logged.labels), scores=dict(logged.scores))
        for each in mail:
            if isinstance(each, Feedback):
                overview.give_score(each.invocation, each.name, each.score)
        return overview


def no_progress(doing: str, done: int, total: int) -> None:
    """Tell nobody."""


def with_progress(items: Sequence[T], doing: str, on_progress: OnProgress) -> Iterator[T]:
    """Go through some logs, and say how far that has got."""
    for done, item in enumerate(items, 1):
        yield item
        on_progress(doing, done, len(items))


def catalog_of(store: Storage, on_progress: OnProgress = no_progress) -> Catalog:
    """Give a store's catalog, up to date."""
    # These are read first, so that a label which is being logged is not missed.
    to_relabel = {name for kind in _REMARKS for name in store.logs_awaited_by(kind)}
    waiting = {name: list(_contents_of(store.waiting(name, "mail"))) for name in to_relabel}
    logged = store.index(on_progress) or _Scan(store, on_progress)
    return _WithWaitingRemarks(logged, waiting) if waiting else logged


def all_waiting(store: Storage, head: Head) -> list[Order]:
    """List the orders that wait for a log, lane by lane."""
    lanes = get_args(Lane) if head.last_order else ()
    return [order for lane in lanes for order in store.waiting(head.session_id, lane)]


def has_fresh_input(store: Storage, head: Head, since: datetime) -> bool:
    """Whether input waits for a log that came, or is due, at that time or later. Such a log is not old."""
    orders = (order for order in all_waiting(store, head) if order.kind not in _REMARKS)
    return any(time >= since for order in orders for time in (order.received, order.due) if time is not None)


def _contents_of(orders: list[Order]) -> Iterator[Content]:
    for order in orders:
        with suppress(ValueError):  # the writer that meets a damaged order reports it
            yield decode(order.content or b"")


def find_logs(
    store: Storage,
    wanted: LogFilter,
    *,
    limit: int | None = None,
    cursor: LogInfo | None = None,
    on_progress: OnProgress = no_progress,
) -> list[LogInfo]:
    """Do as `Store.find` says."""
    if limit is not None:
        check_count("limit", limit)
    after = None
    if cursor is not None:
        if not isinstance(cursor, LogInfo) or cursor.created is None:
            raise ConfigError(f"cursor takes the last log of a page from find, not {cursor!r:.60}.")
        after = (cursor.created, cursor.session_id)

    candidates = catalog_of(store, on_progress).candidates(wanted, after, limit)
    entries = (entry for entry in candidates if wanted.passes(entry.info, entry.overview))
    if (before := wanted.before) is not None:
        entries = (entry for entry in entries if not has_fresh_input(store, entry.head, before))
    if (text := wanted.text) is not None:
        unread = entries if limit else with_progress(list(entries), "Searching", on_progress)
        entries = (entry for entry in unread if _has_text(store, entry.head, text))
    return [entry.info for entry in islice(entries, limit)]


def _has_text(store: Storage, head: Head, text: str) -> bool:
    waiting = _contents_of(all_waiting(store, head))  # first, so that what is being logged is not missed
    with suppress(LogFormatError):
        return has_text(waiting, text) or has_text(store.read(head.session_id), text)
    return False
