"""The index of a SQL store: each log's summary and runs, and tags to find them by.

It is only a cache. No run writes to it: whoever searches first catches it up, so dropping its tables loses
nothing. A row belongs to a log's id, which is never used again, and goes when the log is deleted. A tag's
rows are in the order that a search gives.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import msgspec

from elsai.core.summary import Overview
from elsai.errors import StoreError
from elsai.stores._query.entries import Catalog, Entry, OnProgress, Place, RunEntry, RunPlace
from elsai.stores._query.families import Families
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.tally import Tally
from elsai.stores._sql.database import Database, Query, batches, placeholders, stored_text, text_of
from elsai.stores._sql.deleting import was_deleted
from elsai.stores._sql.index_families import add_up
from elsai.stores._sql.index_figures import SqlTally, can_be_tallied
from elsai.stores._sql.index_tags import (
    STUCK,
    TO_ADD_UP,
    tag,
    tags_for_logs,
    tags_for_runs,
    tags_for_untallied_runs,
)
from elsai.stores._sql.indexing import OVERVIEW, RUN, Indexer
from elsai.stores._sql.log_row import LOG_COLUMNS, LogRow
from elsai.stores._sql.rows import from_micros, to_micros
from elsai.stores._sql.writer import Writer

_SMALLEST_PAGE = 64
_LARGEST_PAGE = 10_000
_FAMILIES_PER_WRITE = 200
_MOST_LEFT_OUT = 10_000  # of a tally, since each is a parameter of its statements
_ENTRY = f"i.seq, i.overview, {LOG_COLUMNS}"
_TAGGED = (
    "elsai_index_tags t CROSS JOIN elsai_index i CROSS JOIN elsai_logs l WHERE i.log = t.log AND l.id = t.log"
)
_ALSO_TAGGED = (
    "EXISTS (SELECT 1 FROM elsai_index_tags o WHERE (o.tag, o.created, o.log) = (?, t.created, t.log))"
)
_NAME_OF_LOG = "(SELECT name FROM elsai_logs WHERE id = t.log)"
_TAGGED_RUNS = (
    f"SELECT {_NAME_OF_LOG} AS name, "
    "(SELECT run FROM elsai_index_runs r WHERE r.log = t.log AND r.invocation = t.invocation) "
    "FROM elsai_index_run_tags t"
)
_RUN_ALSO_TAGGED = (
    "(SELECT 1 FROM elsai_index_run_tags o "
    "WHERE (o.tag, o.started, o.log, o.invocation) = (?, t.started, t.log, t.invocation)) = 1"
)

_Decoded = Callable[["msgspec.msgpack.Decoder[Any]", bytes], Any]

logger = logging.getLogger("elsai")


def caught_up_index(database: Database, writer: Writer, on_progress: OnProgress) -> Catalog | None:
    """Give the index, or `None` if the store is empty, or its index is behind and cannot be written."""
    if not database.query("SELECT 1 FROM elsai_logs LIMIT 1", ()):
        return None
    if database.awaits_migration():  # which no search may set off
        return None
    indexer = Indexer(database, writer)
    try:
        indexer.catch_up(on_progress)
    except StoreError as error:
        logger.info("Every log is read, since the index cannot be caught up. %s", error)
        return None
    return _Index(database, indexer, database.query, indexer.decoded)


class _Index(Catalog):
    def __init__(self, database: Database, indexer: Indexer, query: Query, decoded: _Decoded) -> None:
        self._database = database
        self._indexer = indexer
        self._query = query
        self._decoded = decoded

    @cached_property
    def _is_alive(self) -> Callable[[Any], bool]:
        return self._database.liveness_check()

    def candidates(self, wanted: LogFilter, after: Place | None, page: int | None) -> Iterator[Entry]:
        first, *others = tags_for_logs(wanted)
        conditions = ["t.tag = ?", *[_ALSO_TAGGED] * len(others)]
        values: list[Any] = [first, *others]
        if wanted.status == STUCK:
            conditions.append("t.log IN (SELECT id FROM elsai_logs WHERE obstacle IS NOT NULL)")
        for condition, time in (("i.last_active >= ?", wanted.since), ("i.last_active < ?", wanted.before)):
            if time is not None:
                conditions.append(condition)
                values.append(to_micros(time))

        size = min(max(page or _LARGEST_PAGE, _SMALLEST_PAGE), _LARGEST_PAGE)
        while True:
            past = [] if after is None else ["t.created <= ? AND (t.created < ? OR l.name < ?)"]
            place = [] if after is None else [to_micros(after[0]), to_micros(after[0]), stored_text(after[1])]
            where = " AND ".join(conditions + past)
            order = f"ORDER BY t.created DESC, l.name DESC LIMIT {size}"
            sql = f"SELECT {_ENTRY} FROM {_TAGGED} AND {where} {order}"
            entries = list(map(self._entry_of, self._query(sql, values + place)))
            yield from entries
            if len(entries) < size:
                return
            after = entries[-1].place

    def entry(self, session_id: str) -> Entry | None:
        sql = f"SELECT {_ENTRY} FROM elsai_logs l JOIN elsai_index i ON i.log = l.id WHERE l.name = ?"
        return next(map(self._entry_of, self._query(sql, [stored_text(session_id)])), None)

    def naming(self, session_id: str) -> list[Entry]:
        sql = f"SELECT {_ENTRY} FROM {_TAGGED} AND t.tag = ? ORDER BY t.created DESC"
        return list(map(self._entry_of, self._query(sql, [tag("names", session_id)])))

    def overviews(self, session_ids: Collection[str]) -> dict[str, Overview]:
        sql = "SELECT name, (SELECT overview FROM elsai_index WHERE log = l.id) FROM elsai_logs l"
        found = {}
        for names in batches([stored_text(name) for name in session_ids]):
            for name, overview in self._query(f"{sql} WHERE name IN ({placeholders(names)})", names):
                if overview is not None:
                    found[text_of(name)] = self._decoded(OVERVIEW, overview)
        return found

    def run_candidates(
        self, wanted: LogFilter, after: RunPlace | None, page: int | None
    ) -> Iterator[RunEntry]:
        return self._tagged_runs(tags_for_runs(wanted), wanted, after, page)

    def tally(self, wanted: LogFilter, without: Collection[str] = ()) -> Tally | None:
        if not can_be_tallied(wanted) or len(without) > _MOST_LEFT_OUT:
            return None
        with suppress(StoreError, msgspec.DecodeError):  # then those runs are read, which reports any damage
            while self._query("SELECT 1 FROM elsai_index_run_tags WHERE tag = ? LIMIT 1", [TO_ADD_UP]):
                if not self._indexer.write(self._add_up_some_families):
                    break
        return SqlTally(self._query, wanted, without, self._not_tallied(wanted, without))

    def _add_up_some_families(self, query: Query) -> int:
        """Say how many. It reads in the transaction that writes, so that no member changes meanwhile."""
        locked = _Index(self._database, self._indexer, query, msgspec.msgpack.Decoder.decode)
        families = Families(locked, partial(was_deleted, query))
        first = f"{_TAGGED_RUNS} WHERE t.tag = ? LIMIT {_FAMILIES_PER_WRITE}"
        roots = families.with_overviews(
            [(text_of(name), RUN.decode(run)) for name, run in query(first, [TO_ADD_UP])]
        )
        families.add_sub_agents(roots)
        add_up(self._database, query, roots)
        return len(roots)

    def _not_tallied(self, wanted: LogFilter, without: Collection[str]) -> Iterator[RunEntry]:
        for name in without:
            yield from self.runs_in(name)
        for first in tags_for_untallied_runs(wanted):
            found = self._tagged_runs([first, *tags_for_runs(wanted)], wanted, None, None)
            yield from (entry for entry in found if entry.session_id not in without)

    def _tagged_runs(
        self, tags: list[int], wanted: LogFilter, after: RunPlace | None, page: int | None
    ) -> Iterator[RunEntry]:
        first, *others = tags
        conditions = ["t.tag = ?", *[_RUN_ALSO_TAGGED] * len(others)]
        values: list[Any] = [first, *others]
        if wanted.since is not None:
            conditions.append("t.started >= ?")
            values.append(to_micros(wanted.since))
        if wanted.before is not None and (after is None or after[0] >= wanted.before):
            after = (wanted.before, "", 0)  # which every run that started at that very time is past

        size = page or _LARGEST_PAGE
        while True:
            past: list[str] = []
            place: list[Any] = []
            if after is not None:
                started, name, invocation = after
                past = [f"t.started <= ? AND (t.started < ? OR ({_NAME_OF_LOG}, t.invocation) < (?, ?))"]
                place = [to_micros(started), to_micros(started), stored_text(name), invocation]
            order = f"ORDER BY t.started DESC, name DESC, t.invocation DESC LIMIT {size}"
            sql = f"{_TAGGED_RUNS} WHERE {' AND '.join(conditions + past)} {order}"
            entries = self._runs_of(self._query(sql, values + place))
            yield from entries
            if len(entries) < size:
                return
            after = entries[-1].place

    def runs_in(self, session_id: str) -> list[RunEntry]:
        sql = (
            "SELECT l.name, r.run FROM elsai_logs l JOIN elsai_index_runs r ON r.log = l.id WHERE l.name = ?"
        )
        return self._runs_of(self._query(sql, [stored_text(session_id)]))

    def runs_called_by(self, session_ids: Collection[str]) -> list[RunEntry]:
        found = []
        for tags in batches([tag("caller", name) for name in session_ids]):
            found += self._runs_of(self._query(f"{_TAGGED_RUNS} WHERE t.tag IN ({placeholders(tags)})", tags))
        return [entry for entry in found if entry.run.caller and entry.run.caller[0] in session_ids]

    def _runs_of(self, rows: Sequence[Any]) -> list[RunEntry]:
        return [RunEntry(text_of(name), self._decoded(RUN, run)) for name, run in rows]

    def _entry_of(self, row: Sequence[Any]) -> Entry:
        seq, overview, *columns = row
        log = LogRow(*columns)._replace(seq=seq)
        head = log.head(has_writer=self._is_alive(log.writer))
        return Entry.of(head, from_micros(log.updated), self._decoded(OVERVIEW, overview))
