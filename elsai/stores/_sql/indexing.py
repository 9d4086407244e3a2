"""Making the index of a SQL store, and catching it up.

Logs are read on the caller's thread. The store's writer gets only short jobs, so that runs go on meanwhile.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import msgspec

from elsai.core.data.frozen import FrozenDict
from elsai.core.summary import REVISION, Bookmark, Overview, Run, Summary
from elsai.errors import StoreError
from elsai.stores._query.entries import OnProgress, summarise, summary_of_orders
from elsai.stores._query.tally import is_self_contained, own_spending
from elsai.stores._sql.database import Database, Query, is_among
from elsai.stores._sql.deleting import INDEX_TABLES, reopen_families
from elsai.stores._sql.index_families import FAMILIES_TABLES, reopen_callers_of
from elsai.stores._sql.index_figures import figures_row, figures_tables
from elsai.stores._sql.index_tags import tags_of_log, tags_of_run
from elsai.stores._sql.log_row import LOG_COLUMNS, LogRow
from elsai.stores._sql.reading import rows_of_short_logs, skim_events
from elsai.stores._sql.rows import from_micros, to_micros
from elsai.stores._sql.writer import Job, Writer

OVERVIEW = msgspec.msgpack.Decoder(Overview)
RUN = msgspec.msgpack.Decoder(Run)

_BOOKMARK = msgspec.msgpack.Decoder(Bookmark, dec_hook=lambda _, usage: FrozenDict(usage))
_ALL_TABLES = (*INDEX_TABLES, "elsai_index_mark")
_LOGS_PER_WRITE = 200
_EVENTS_PER_WRITE = 10_000
_LOGS_PER_LOOK = 20_000
_encode = msgspec.msgpack.Encoder().encode

T = TypeVar("T")


class _Rows(NamedTuple):
    """What a log gets in each of `INDEX_TABLES`. It keeps the runs that it has before `first_run`."""

    log: LogRow
    first_run: int
    runs: list[Run]
    by_table: tuple[list[tuple[Any, ...]], ...]


class Indexer:
    """Writes the index."""

    def __init__(self, database: Database, writer: Writer) -> None:
        self._database = database
        self._query = database.query
        self._writer = writer

    def catch_up(self, on_progress: OnProgress) -> None:
        """Summarise what was written since the last time. A kill loses only the logs that were being read."""
        mark = self._mark(self._query)
        while mark is None and not self.write(self._make_tables):
            on_progress("Clearing the old index", 0, 0)
        written, new_mark = self._database.logs_since(mark)
        stale = list(self._stale_logs(written))
        done = count(1)
        for logs in _in_writes(stale):
            self._index(logs, lambda: on_progress("Indexing", next(done), len(stale)))
        if stale or written is None:
            self.write(lambda query: query("UPDATE elsai_index_mark SET mark = ?", [new_mark]))

    def decoded(self, decoder: "msgspec.msgpack.Decoder[T]", data: bytes) -> T:
        """Read a value of the index. If it is damaged, have the next search make the index anew."""
        try:
            return decoder.decode(data)
        except (ValueError, TypeError):
            self.write(lambda query: query("DELETE FROM elsai_index_mark", ()))
            raise StoreError(
                f"The index of {self._database.place} was damaged. The next search makes it anew."
            ) from None

    def _stale_logs(self, written: str | None) -> Iterator[tuple[int, int]]:
        """Give each one's id, and how many events it is behind. A long look would hold up other readers."""
        behind = "l.seq - coalesce((SELECT seq FROM elsai_index WHERE log = l.id), 0)"
        has_only_orders = "l.seq = 0 AND l.last_order > 0"
        is_stale = f"({behind} <> 0 OR {has_only_orders})"
        if written is not None:  # with a join, PostgreSQL might go through all the logs
            if_stale = f"SELECT {behind} FROM elsai_logs l WHERE l.id = written.log AND {is_stale}"
            sql = f"SELECT log, ({if_stale}) FROM ({written}) AS written GROUP BY log ORDER BY log"
            yield from ((log, events) for log, events in self._query(sql, ()) if events is not None)
            return
        sql = f"SELECT l.id, {behind} FROM elsai_logs l WHERE {is_stale}"
        next_ids = f"SELECT id FROM elsai_logs WHERE id > ? ORDER BY id LIMIT {_LOGS_PER_LOOK}"
        after = 0
        while last := self._query(f"SELECT max(id) FROM ({next_ids}) AS ids", [after])[0][0]:
            yield from self._query(f"{sql} AND l.id > ? AND l.id <= ? ORDER BY l.id", [after, last])
            after = last

    def _mark(self, query: Query) -> str | None:
        """Give how far the index has got, or `None` if it has to be made anew."""
        if not all(self._database.has_table(query, table) for table in _ALL_TABLES):
            return None
        found = query("SELECT mark FROM elsai_index_mark WHERE revision = ?", [REVISION])
        return str(found[0][0]) if found else None

    def _make_tables(self, query: Query) -> bool:
        """Say whether they are there now. Old ones are first emptied bit by bit, as a drop is slow."""
        if self._mark(query) is not None:  # another process was quicker
            return True
        query("DROP TABLE IF EXISTS elsai_index_mark", ())
        removed = 0
        for table in INDEX_TABLES:
            if self._database.has_table(query, table):
                first_logs = f"log < (SELECT min(log) FROM {table}) + {_LOGS_PER_WRITE}"
                removed += query(f"DELETE FROM {table} WHERE {first_logs}", ())[0][0]
        if removed:
            return False

        blob = self._database.dialect.bytes_type
        keyed = self._database.dialect.keyed_table
        for statement in (
            *(f"DROP TABLE IF EXISTS {table}" for table in INDEX_TABLES),
            f"""CREATE TABLE elsai_index (
                log bigint PRIMARY KEY, seq bigint NOT NULL, last_active bigint NOT NULL,
                overview {blob} NOT NULL, bookmark {blob} NOT NULL)""",
            f"""CREATE TABLE elsai_index_tags (
                tag bigint NOT NULL, created bigint NOT NULL, log bigint NOT NULL,
                PRIMARY KEY (tag, created, log)) {keyed}""",
            "CREATE INDEX elsai_index_tags_by_log ON elsai_index_tags (log)",
            f"""CREATE TABLE elsai_index_runs (
                log bigint NOT NULL, invocation bigint NOT NULL, run {blob} NOT NULL,
                PRIMARY KEY (log, invocation))""",
            f"""CREATE TABLE elsai_index_run_tags (
                tag bigint NOT NULL, started bigint NOT NULL, log bigint NOT NULL, invocation bigint NOT NULL,
                PRIMARY KEY (tag, started, log, invocation)) {keyed}""",
            "CREATE INDEX elsai_index_run_tags_by_log ON elsai_index_run_tags (log, invocation)",
            *figures_tables(self._database.dialect),
            *FAMILIES_TABLES,
            "CREATE TABLE elsai_index_mark (revision integer NOT NULL, mark text NOT NULL)",
            f"INSERT INTO elsai_index_mark VALUES ({REVISION}, '')",
        ):
            query(statement, ())
        return True

    def _index(self, ids: list[int], after_each: Callable[[], None]) -> None:
        summaries = f"SELECT log, seq, overview, bookmark FROM elsai_index WHERE {is_among('log', ids)}"
        known = {row[0]: row[1:] for row in self._query(summaries, ())}
        # These are read second, so that no summary is ahead of its log's row.
        found = self._query(f"SELECT {LOG_COLUMNS} FROM elsai_logs l WHERE {is_among('id', ids)}", ())
        logs = [LogRow(*row) for row in found]
        read_ahead = rows_of_short_logs(self._query, [log for log in logs if log.id not in known])
        rows = []
        for log in logs:
            first_rows = read_ahead.pop(log.id, ())  # let go of at once, to spare the garbage collector
            rows.append(self._rows_of(log, known.get(log.id, (0, b"", b"")), first_rows))
            after_each()
        if rows:
            self.write(partial(self._store, rows))

    def _rows_of(self, log: LogRow, indexed: Sequence[Any], read_ahead: Sequence[Any]) -> _Rows:
        seq, stored_overview, bookmark = indexed
        after = seq if seq <= log.seq else 0
        start = None
        if after:
            start = Summary(self.decoded(OVERVIEW, stored_overview), self.decoded(_BOOKMARK, bookmark), seq)
        updated = from_micros(log.updated)
        if log.seq:
            summary = summarise(partial(skim_events, self._database, log, after, read_ahead), updated, start)
        else:
            summary = summary_of_orders(log.head(), updated)

        overview = summary.overview
        runs = summary.runs
        first_run = 0
        if after:
            runs = self._relabelled_runs(log, summary) + runs
            past_every_run = log.seq + 1
            first_run = runs[0].invocation if runs else past_every_run
        created = to_micros(overview.created)
        own = (log.id, log.seq, to_micros(overview.last_active), _encode(overview), _encode(summary.bookmark))
        tags = [(tag, created, log.id) for tag in tags_of_log(overview, log.status)]
        run_rows = [(log.id, run.invocation, _encode(run)) for run in runs]
        run_tags = []
        for run in runs:
            started = to_micros(run.started)
            run_tags += [(tag, started, log.id, run.invocation) for tag in tags_of_run(run, overview)]
        tallied = [run for run in runs if is_self_contained(run, overview)]
        figures = [figures_row(log.id, run, overview, own_spending(run)) for run in tallied]
        return _Rows(log, first_run, runs, ([own], tags, run_rows, run_tags, figures, []))

    def _relabelled_runs(self, log: LogRow, summary: Summary) -> list[Run]:
        """Read the earlier runs whose tags or figures may have changed. Only labels and feedback do that."""
        if summary.relabelled_from is None:
            return []
        sql = "SELECT run FROM elsai_index_runs WHERE log = ? AND invocation >= ? ORDER BY invocation"
        runs = [self.decoded(RUN, run) for (run,) in self._query(sql, [log.id, summary.relabelled_from])]
        newer = summary.runs
        return [run for run in runs if not newer or run.invocation < newer[0].invocation]

    def _store(self, rows: list[_Rows], query: Query) -> None:
        """Keep the rows, except of logs that are gone, or that another process has got further with."""
        ids = [each.log.id for each in rows]
        indexed_seq = "(SELECT seq FROM elsai_index WHERE log = l.id)"
        found = query(f"SELECT id, seq, {indexed_seq} FROM elsai_logs l WHERE {is_among('id', ids)}", ())
        # A log that has only orders may have changed though its `seq` has not, so 0 is never far enough.
        reached = {log: indexed if indexed and indexed <= seq else -1 for log, seq, indexed in found}
        known = {log for log, _, indexed in found if indexed is not None}
        rows = [each for each in rows if reached.get(each.log.id, each.log.seq) < each.log.seq]
        # If the index was made anew meanwhile, the earlier runs are gone, and the next search reads them.
        rows = [each for each in rows if each.log.id in known or not each.first_run]

        reopen_callers_of(query, (run for each in rows for run in each.runs))
        if outdated := [(each.log.id, each.first_run) for each in rows if each.log.id in known]:
            logs = [log for log, _ in outdated]
            for table in ("elsai_index", "elsai_index_tags"):
                query(f"DELETE FROM {table} WHERE {is_among('log', logs)}", ())
            these_runs = " OR ".join(["(log = ? AND invocation >= ?)"] * len(outdated))
            values = [value for pair in outdated for value in pair]
            reopen_families(query, these_runs, values)
            for table in ("elsai_index_runs", "elsai_index_run_tags", "elsai_index_figures"):
                query(f"DELETE FROM {table} WHERE {these_runs}", values)
        for place, table in enumerate(INDEX_TABLES):
            self._database.insert_many(query, table, [row for each in rows for row in each.by_table[place]])

    def write(self, work: Callable[[Query], object]) -> object:
        """Do a short job, in one transaction that has the index's lock."""

        def locked(query: Query) -> object:
            self._database.lock_the_index(query)
            return work(query)

        return self._writer.run(Job("write the index", locked))


def _in_writes(stale: Sequence[tuple[int, int]]) -> Iterator[list[int]]:
    """Divide logs, given with their numbers of new events, into as many as one short write can take."""
    logs: list[int] = []
    events = 0
    for log, new_events in stale:
        logs.append(log)
        events += new_events
        if len(logs) == _LOGS_PER_WRITE or events >= _EVENTS_PER_WRITE:
            yield logs
            logs = []
            events = 0
    if logs:
        yield logs
