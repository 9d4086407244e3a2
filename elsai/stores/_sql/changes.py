"""Making a change to a log.

The usual one has only events, and perhaps their expenses. It is one update of the log's row, whose
conditions make every check, and one insert. Any other locks the row and checks first, since a job that is
refused must have written nothing.
"""

from collections.abc import Callable, Sequence

from attrs import define

from elsai.stores._sql.blobs import check_blobs, keep_blobs
from elsai.stores._sql.database import NO_LIMIT, ROW_COLUMNS, Database, Query
from elsai.stores._sql.ledger import add_expenses, read_expenses
from elsai.stores._sql.log_row import SET_PLAN, LogRow, find_row, locked_row, plan_values
from elsai.stores._sql.orders import Orders, add_orders, settle_orders
from elsai.stores._sql.reading import read_events
from elsai.stores._sql.records import write_records
from elsai.stores._sql.rows import Row, RowWriter, to_micros
from elsai.stores._types import Change, Claim, Order, check_change, taken_over_error

_MAX_EVENTS_READ_BACK = 32  # past so many, a new writer begins a turn and does not go on with the open one
_MOVE_HEAD = (
    f"UPDATE elsai_logs SET seq = ?, base = ?, checksum = ?, updated = ?, status = ?, {SET_PLAN} "
    "WHERE id = ? AND claims = ? AND seq = ? AND checksum = ? AND last_order <= ?"
)
_ADD_ROW = f"INSERT INTO elsai_commits (log, {ROW_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"


@define(eq=False)
class SqlClaim(Claim):
    """A claim on the log whose id is `log`. `last_heard` is the number of the last order that it knows of."""

    log: int
    last_heard: int
    row_writer: RowWriter | None = None  # None when it is not known to match the database

    @classmethod
    def following(
        cls, row: LogRow, orders: Sequence[Order], on_urgent: Callable[[Order], None]
    ) -> "SqlClaim":
        """The next claim on the log. The caller stores its epoch."""
        claim = cls(row.head(), row.claims + 1, orders, on_urgent, row.id, row.last_order)
        is_between_turns = row.base > row.seq
        if is_between_turns:
            claim.row_writer = RowWriter(row.session_id, row.checksum, row.base, ())
        return claim


class Append:
    """One change, as the work of a job."""

    def __init__(self, database: Database, claim: SqlClaim, change: Change) -> None:
        self._database = database
        self._claim = claim
        self._change = change
        self._name = claim.head.session_id

    def run(self, query: Query) -> None:
        """Do as `Store.append` says."""
        change = self._change
        if change.events and not change.has_more_than_events and self._claim.row_writer is not None:
            writer = self._claim.row_writer
            self._claim.row_writer = None
            if self._add_events(query, writer, writer.rows(change.events)):
                return

        row = find_row(self._database, query, self._name, locked=True)
        if row is None or (row.id, row.claims) != (self._claim.log, self._claim.epoch):
            raise taken_over_error(self._name)
        if not self._is_a_repeat(query, row):
            check_change(self._name, change, row.seq, row.last_order, Orders(query, row.id).awaits)
            if change.blobs:
                check_blobs(self._database, query, change.blobs)
            self._write(query, row)

    def undo(self) -> None:
        """Forget the rows of a transaction that has failed."""
        self._claim.row_writer = None

    def _is_a_repeat(self, query: Query, row: LogRow) -> bool:
        events = self._change.events
        if not events or events[0].seq > row.seq:
            return False
        return list(read_events(self._database, query, row, events[0].seq - 1)) == list(events)

    def _write(self, query: Query, row: LogRow) -> None:
        change, database = self._change, self._database
        writer = self._take_row_writer(query, row) if change.events else None
        rows = writer.rows(change.events) if writer else []
        if change.records:  # the last that may be refused
            begun_log = self._name if change.events or change.orders else None
            write_records(database, query, change.records, begun_log)
        if change.settles:
            settle_orders(query, row.id, change.settles)
        if writer is not None:
            self._add_events(query, writer, rows)
        else:
            sql = f"UPDATE elsai_logs SET status = ?, {SET_PLAN} WHERE id = ?{database.hint_if_due}"
            query(sql, [change.status, *plan_values(change.plan), row.id])
        if change.orders:
            add_orders(database, query, locked_row(database, query, self._name), change.orders, change.labels)
        if change.blobs:
            keep_blobs(database, query, change.blobs, row.id)

    def _take_row_writer(self, query: Query, row: LogRow) -> RowWriter:
        """The claim does without it until its rows are added."""
        writer = self._claim.row_writer
        self._claim.row_writer = None
        if writer is not None and writer.checksum == row.checksum:
            return writer
        base = row.base if row.seq - row.base < _MAX_EVENTS_READ_BACK else row.seq + 1
        return RowWriter(self._name, row.checksum, base, read_events(self._database, query, row, base - 1))

    def _add_events(self, query: Query, writer: RowWriter, rows: list[Row]) -> bool:
        """Add the rows that `writer` has made, if the log is still as they and the change expect it."""
        claim, change = self._claim, self._change
        last = change.events[-1]
        new = [last.seq, writer.base, writer.checksum, to_micros(last.time), change.status]
        last_order = NO_LIMIT if change.unless_order_after is None else change.unless_order_after
        expected = [claim.log, claim.epoch, rows[0].first - 1, rows[0].previous, last_order]
        [(moved,)] = query(_MOVE_HEAD, new + plan_values(change.plan) + expected)
        if not moved:
            return False
        for row in rows:
            query(_ADD_ROW, [claim.log, *row])
        if change.expenses:
            add_expenses(self._database, query, change.expenses, last.time)
        for reading in change.readings:
            reading.found = read_expenses(query, reading.per, reading.value, reading.since, None)
        claim.row_writer = writer
        return True
