"""The index of a SQL store: each log's summary, and tags to find it by.

It is only a cache. No run writes to it: whoever searches first catches it up, so dropping its tables loses
nothing. A row belongs to a log's id, which is never used again, and goes when the log is deleted. A tag is
the hash of one fact about a log, such as a label, and its rows are in the order that a search gives.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple, TypeVar

import msgspec

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS
from elsai.core.summary import REVISION, Figures, Overview, Summary
from elsai.errors import StoreError
from elsai.stores._query.entries import Catalog, Entry, OnProgress, Place, summarise
from elsai.stores._query.filter import LogFilter
from elsai.stores._sql.database import Database, Query, insert_rows, placeholders, stored_text
from elsai.stores._sql.deleting import INDEX_TABLES
from elsai.stores._sql.log_row import LOG_COLUMNS, LogRow
from elsai.stores._sql.reading import read_events
from elsai.stores._sql.rows import from_micros, to_micros
from elsai.stores._sql.writer import Job, Writer

_ALL_TABLES = (*INDEX_TABLES, "elsai_index_mark")
_STUCK = "stuck"  # the one status that comes with no event, and so has no tag
_LOGS_PER_WRITE = 200
_SMALLEST_PAGE = 64
_LARGEST_PAGE = 10_000
_ENTRY = f"i.seq, i.overview, {LOG_COLUMNS}"
_TAGGED = (
    "elsai_index_tags t CROSS JOIN elsai_index i CROSS JOIN elsai_logs l WHERE i.log = t.log AND l.id = t.log"
)
_ALSO_TAGGED = (
    "EXISTS (SELECT 1 FROM elsai_index_tags o WHERE (o.tag, o.created, o.log) = (?, t.created, t.log))"
)

_encode = msgspec.msgpack.Encoder().encode
_OVERVIEW = msgspec.msgpack.Decoder(Overview)
_FIGURES = msgspec.msgpack.Decoder(Figures, dec_hook=lambda _, usage: FrozenDict(usage))

T = TypeVar("T")

logger = logging.getLogger("elsai")


class _Indexed(NamedTuple):
    """A log's summary, as of this row."""

    log: LogRow
    summary: Summary

    def row(self) -> tuple[int, int, int, bytes, bytes]:
        """Give its row of `elsai_index`."""
        overview = self.summary.overview
        last_active = to_micros(overview.last_active)
        return self.log.id, self.log.seq, last_active, _encode(overview), _encode(self.summary.figures)


def caught_up_index(database: Database, writer: Writer, on_progress: OnProgress) -> Catalog | None:
    """Give the index, or `None` if the store is empty, or its index is behind and cannot be written."""
    if not database.query("SELECT 1 FROM elsai_logs LIMIT 1", ()):
        return None
    if database.awaits_migration():  # which no search may set off
        return None
    index = _Index(database, writer)
    try:
        index.catch_up(on_progress)
    except StoreError as error:
        logger.info("Every log is read, since the index cannot be caught up. %s", error)
        return None
    return index


class _Index(Catalog):
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database = database
        self._query = database.query
        self._writer = writer
        self._is_alive = database.liveness_check()

    # Reading

    def candidates(self, wanted: LogFilter, after: Place | None, page: int | None) -> Iterator[Entry]:
        first, *others = _tags_for(wanted)
        conditions = ["t.tag = ?", *[_ALSO_TAGGED] * len(others)]
        values: list[Any] = [first, *others]
        if wanted.status == _STUCK:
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
        return list(map(self._entry_of, self._query(sql, [_tag("names", session_id)])))

    def figures(self) -> Iterator[tuple[str, Overview, Figures]]:
        sql = (
            "SELECT i.log, l.name, i.overview, i.figures FROM elsai_index i "
            "JOIN elsai_logs l ON l.id = i.log "
            f"WHERE i.log > ? AND l.id > ? ORDER BY i.log LIMIT {_LARGEST_PAGE}"
        )
        last = 0
        while rows := self._query(sql, [last, last]):
            last = rows[-1][0]
            for _, name, overview, figures in rows:
                yield name.decode(), self._read(_OVERVIEW, overview), self._read(_FIGURES, figures)

    def _entry_of(self, row: Sequence[Any]) -> Entry:
        seq, overview, *columns = row
        log = LogRow(*columns)._replace(seq=seq)
        head = log.head(has_writer=self._is_alive(log.writer))
        return Entry.of(head, from_micros(log.updated), self._read(_OVERVIEW, overview))

    def _read(self, decoder: "msgspec.msgpack.Decoder[T]", data: bytes) -> T:
        try:
            return decoder.decode(data)
        except (ValueError, TypeError):
            self._write(lambda query: query("DELETE FROM elsai_index_mark", ()))
            raise StoreError(
                f"The index of {self._database.place} was damaged. The next search makes it anew."
            ) from None

    # Writing

    def catch_up(self, on_progress: OnProgress) -> None:
        """Summarise what was written since the last time. A kill loses only the logs that were being read."""
        mark = self._mark(self._query)
        if mark is None:
            self._write(self._make_tables)
        written, new_mark = self._database.logs_since(mark)
        changed = "" if written is None else f"AND l.id IN ({written})"
        is_behind = "l.seq <> coalesce((SELECT seq FROM elsai_index WHERE log = l.id), 0)"
        has_only_orders = "l.seq = 0 AND l.last_order > 0"
        sql = (
            f"SELECT l.id FROM elsai_logs l WHERE ({is_behind} OR {has_only_orders}) {changed} ORDER BY l.id"
        )
        stale = [log for (log,) in self._query(sql, ())]
        for start in range(0, len(stale), _LOGS_PER_WRITE):
            self._index(stale[start : start + _LOGS_PER_WRITE])
            on_progress("Indexing", min(start + _LOGS_PER_WRITE, len(stale)), len(stale))
        if stale or written is None:
            self._write(lambda query: query("UPDATE elsai_index_mark SET mark = ?", [new_mark]))

    def _mark(self, query: Query) -> str | None:
        """Give how far the index has got, or `None` if it has to be made anew."""
        if not all(self._database.has_table(query, table) for table in _ALL_TABLES):
            return None
        found = query("SELECT mark FROM elsai_index_mark WHERE revision = ?", [REVISION])
        return str(found[0][0]) if found else None

    def _make_tables(self, query: Query) -> None:
        if self._mark(query) is not None:  # another process was quicker
            return
        blob = self._database.dialect.bytes_type
        for statement in (
            *(f"DROP TABLE IF EXISTS {table}" for table in _ALL_TABLES),
            f"""CREATE TABLE elsai_index (
                log bigint PRIMARY KEY, seq bigint NOT NULL, last_active bigint NOT NULL,
                overview {blob} NOT NULL, figures {blob} NOT NULL)""",
            f"""CREATE TABLE elsai_index_tags (
                tag {blob} NOT NULL, created bigint NOT NULL, log bigint NOT NULL,
                PRIMARY KEY (tag, created, log)) {self._database.dialect.keyed_table}""",
            "CREATE INDEX elsai_index_tags_by_log ON elsai_index_tags (log)",
            "CREATE TABLE elsai_index_mark (revision integer NOT NULL, mark text NOT NULL)",
            f"INSERT INTO elsai_index_mark VALUES ({REVISION}, '')",
        ):
            query(statement, ())

    def _index(self, logs: list[int]) -> None:
        rows = self._query(
            f"SELECT i.seq, i.overview, i.figures, {LOG_COLUMNS} FROM elsai_logs l "
            f"LEFT JOIN elsai_index i ON i.log = l.id WHERE l.id IN ({placeholders(logs)})",
            logs,
        )
        summaries = list(map(self._summary_of, rows))
        self._write(lambda query: self._store(query, summaries))

    def _summary_of(self, row: Sequence[Any]) -> _Indexed:
        seq, overview, figures, *columns = row
        log = LogRow(*columns)
        summary = Summary.empty()
        if seq is not None and seq <= log.seq:
            summary = Summary(self._read(_OVERVIEW, overview), self._read(_FIGURES, figures), seq)
        read = partial(read_events, self._database, self._query, log, summary.seq)
        return _Indexed(log, summarise(summary, log.head(), read, from_micros(log.updated)))

    def _store(self, query: Query, summaries: list[_Indexed]) -> None:
        """Keep the summaries, except of logs that are gone, or that another process has got further with."""
        if not summaries:
            return
        logs = [each.log.id for each in summaries]
        indexed_seq = "(SELECT seq FROM elsai_index WHERE log = l.id)"
        found = query(
            f"SELECT id, seq, {indexed_seq} FROM elsai_logs l WHERE id IN ({placeholders(logs)})", logs
        )
        # A log that has only orders may have changed though its `seq` has not, so 0 is never far enough.
        reached = {log: indexed if indexed and indexed <= seq else -1 for log, seq, indexed in found}
        summaries = [each for each in summaries if reached.get(each.log.id, each.log.seq) < each.log.seq]
        logs = [each.log.id for each in summaries]
        for table in INDEX_TABLES if logs else ():
            query(f"DELETE FROM {table} WHERE log IN ({placeholders(logs)})", logs)

        insert_rows(query, "elsai_index", [each.row() for each in summaries])
        tags = [
            (tag, to_micros(summary.overview.created), log.id)
            for log, summary in summaries
            for tag in _tags_of(summary.overview, log.status)
        ]
        insert_rows(query, "elsai_index_tags", tags)

    def _write(self, work: Callable[[Query], object]) -> None:
        def locked(query: Query) -> None:
            self._database.lock_the_index(query)
            work(query)

        self._writer.run(Job("write the index", locked))


def _tag(*fact: str) -> bytes:
    return blake2b(_encode(fact), digest_size=10).digest()


def _status_tag(status: str) -> bytes:
    """Whether an unfinished log is running depends on its writer, so all of those share a tag."""
    is_unfinished = status in ("unfinished", "paused", "sleeping", "running", "abandoned")
    return _tag("status", "unfinished" if is_unfinished else status)


def _tags_of(overview: Overview, status: str) -> set[bytes]:
    return {
        _tag("any"),
        _status_tag(status),
        *(_tag("label", *label) for label in overview.labels.items()),
        *(_tag("tool", name) for name in overview.tools),
        *(_tag("names", name) for name in (overview.parent, *overview.sources) if name is not None),
        *([] if overview.agent is None else [_tag("agent", overview.agent)]),
        *([_tag("top")] if overview.parent is None else []),
        *([_tag("errors")] if overview.errors else []),
    }


def _tags_for(wanted: LogFilter) -> list[bytes]:
    """List the tags that a log must have. The first leads the search, so it is likely the rarest."""
    labels = wanted.labels or NO_LABELS
    tags = [_tag("label", *label) for label in labels.items()]
    if wanted.status is not None and wanted.status != _STUCK:
        tags.insert(len(tags) if wanted.status == "end_turn" else 0, _status_tag(wanted.status))
    if wanted.errors:
        tags.append(_tag("errors"))
    tags += [_tag(kind, name) for kind, name in (("tool", wanted.tool), ("agent", wanted.agent)) if name]
    if not wanted.children:
        tags.append(_tag("top"))
    return tags or [_tag("any")]
