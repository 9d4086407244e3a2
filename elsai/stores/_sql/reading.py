"""One log's events, in the table `elsai_commits`."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Any

from elsai.core.events import Event
from elsai.stores._sql.database import ROW_COLUMNS, Database, Query, is_among
from elsai.stores._sql.log_row import LogRow, is_deleted
from elsai.stores._sql.rows import Row, RowReader, RowSkimmer

_ROWS_AFTER = "FROM elsai_commits WHERE log = ? AND last_seq > ? ORDER BY last_seq LIMIT ?"
_ROWS_PER_READ = 256


def read_events(database: Database, query: Query, log: LogRow, after: int) -> Iterator[Event]:
    """Give the events past that `seq`, up to where the log's row says that it ends."""
    if after >= log.seq:
        return
    reader = RowReader(log.session_id, database.place, _start_of_turn(query, log, after))
    for row in _rows(query, log, reader):
        for event in reader.events(row):
            if event.seq > after:
                yield event


def rows_of_short_logs(query: Query, logs: Sequence[LogRow]) -> dict[int, list[Any]]:
    """Read the rows of many logs at once, by their ids, for `skim_events`. Long logs are left out."""
    found: dict[int, list[Any]] = {log.id: [] for log in logs if log.seq <= _ROWS_PER_READ}
    if found:
        where = f"{is_among('log', found)} ORDER BY log, last_seq"
        for row in query(f"SELECT log, {ROW_COLUMNS} FROM elsai_commits WHERE {where}", ()):
            found[row[0]].append(row[1:])
    return found


def skim_events(database: Database, log: LogRow, after: int, first_rows: Sequence[Any]) -> Iterator[Event]:
    """As `read_events`, but only for a summary. `first_rows` are those that it need not read, if any."""
    if after >= log.seq:
        return iter(())
    skimmer = RowSkimmer(log.session_id, database.place, _start_of_turn(database.query, log, after))
    events = skimmer.skim(_rows(database.query, log, skimmer, first_rows))
    return dropwhile(lambda event: event.seq <= after, events) if after else events


def checked_rows(query: Query, log: LogRow, first: int = 1) -> Iterator[Row]:
    """Give undecoded rows, from the one that has the event `first`. Damage raises `LogFormatError`."""
    reader = RowReader(log.session_id, "the store", first)
    for row in _rows(query, log, reader):
        reader.skip(row)
        yield row


def _start_of_turn(query: Query, log: LogRow, after: int) -> int:
    """Where a reader must start, to decode the event that follows `after`."""
    if after == 0:
        return 1
    found = query(f"SELECT first_seq, base {_ROWS_AFTER}", [log.id, after, 1])
    if not found:
        return after + 1  # the reader will find the rows missing
    first, base = found[0]
    is_credible = type(base) is int and type(first) is int and 0 < base <= first <= after + 1
    return base if is_credible else 1


def _rows(query: Query, log: LogRow, reader: RowReader, rows: Sequence[Any] = ()) -> Iterator[Row]:
    """The rows from where `reader` is to the log's end. The caller passes each to it."""
    while reader.seq < log.seq:
        rows = rows or query(f"SELECT {ROW_COLUMNS} {_ROWS_AFTER}", [log.id, reader.seq, _ROWS_PER_READ])
        if not rows:
            if is_deleted(query, log.id):
                return
            raise reader.damaged(f"the rows from there to event {log.seq} are missing")
        for row in rows:
            if reader.seq < log.seq:
                yield Row(*row)
        rows = ()
    if reader.checksum != log.checksum:
        raise reader.damaged("the log does not end where its heading says")
