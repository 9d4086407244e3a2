"""What the SQL stores share: reading rows, and appending them under a claim.

A log's own row holds its head (last `seq`, checksum and open turn), so a lost tail is noticed, and its
`epoch`, which every claim raises and every append checks.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from attrs import define

from elsai.core.events import Event
from elsai.errors import LogFormatError
from elsai.stores._rows import Row, RowReader, RowWriter, from_micros, to_micros
from elsai.stores._store import Claim, Commit, Store, out_of_step, taken_over

Query: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]

ROW = "first_seq, last_seq, base, version, previous, checksum, data"
_FOLLOWING = "FROM elsai_commits WHERE log = ? AND last_seq > ? ORDER BY last_seq LIMIT ?"
_PAGE = 256


class Head(NamedTuple):
    log: int
    epoch: int
    seq: int
    base: int
    checksum: bytes
    updated: int
    status: str
    writer: str | None
    cancel: bool


@define(eq=False)
class SqlClaim(Claim):
    log: int
    rows: RowWriter | None = None  # None when it is not known to match the database


class SqlStore(Store):
    """Queries use `?`. An UPDATE gives one row, with the number of rows that it changed."""

    _LOCK_ROW: ClassVar[str] = ""
    _place: str  # names the database in errors

    @abstractmethod
    def _query(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """Read, outside any transaction. A database that does not exist yet has no rows."""

    @abstractmethod
    def _newest(self) -> str | None:
        """The cursor from which `commits` gives only what is yet to come."""

    def read(self, session_id: str, after: int = 0) -> Iterator[Event]:
        head = self._head(self._query, session_id)
        if head is not None:
            yield from self._events(self._query, session_id, head, after)

    def __str__(self) -> str:
        return self._place

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._place!r})"

    def _generation(self, session_id: str) -> int | None:
        head = self._head(self._query, session_id)
        return head and head.log

    def _head(self, query: Query, session_id: str, locking: str = "") -> Head | None:
        columns = "id, epoch, seq, base, checksum, updated, status, writer, cancel"
        found = query(f"SELECT {columns} FROM elsai_logs WHERE name = ?{locking}", [name_of(session_id)])
        if found and tuple(map(type, found[0][:7])) != (int, int, int, int, bytes, int, str):
            raise LogFormatError(f"Log {session_id!r} in {self._place} is damaged: its heading was edited.")
        return Head(*found[0]) if found else None

    def _events(self, query: Query, session_id: str, head: Head, after: int) -> Iterator[Event]:
        if after >= head.seq:
            return
        start = query(f"SELECT first_seq, base {_FOLLOWING}", [head.log, after, 1]) if after else [(1, 1)]
        first, base = start[0] if start else (after + 1, after + 1)
        known = type(base) is int and type(first) is int and 0 < base <= first <= after + 1
        reader = RowReader(session_id, self._place, base if known else 1)
        for row in self._rows(query, session_id, head, reader):
            for event in reader.events(row):
                if event.seq > after:
                    yield event

    def _rows(self, query: Query, session_id: str, head: Head, reader: RowReader) -> Iterator[Row]:
        """The rows from where `reader` is to the head. The caller passes each to it."""
        while reader.seq < head.seq:
            rows = query(f"SELECT {ROW} {_FOLLOWING}", [head.log, reader.seq, _PAGE])
            if not rows:
                now = self._head(query, session_id)
                if now is None or now.log != head.log:  # deleted meanwhile
                    return
                raise reader.damaged(f"the rows from there to event {head.seq} are missing")
            for row in rows:
                if reader.seq < head.seq:
                    yield Row(*row)
        if reader.checksum != head.checksum:
            raise reader.damaged("the log does not end where its heading says")

    def _commits(self, found: Iterable[tuple[str, int, bytes, Row]]) -> list[Commit]:
        """Each is a cursor, a log's id and name, and a row. Those before a damaged one are returned first."""
        readers: dict[int, RowReader] = {}
        commits: list[Commit] = []
        for cursor, log, name, row in found:
            try:
                reader = readers.get(log)
                if reader is None or reader.seq + 1 != row.first:
                    reader = readers[log] = self._reader_at(log, name.decode(), row)
                commits.append(Commit(cursor, tuple(reader.events(row))))
            except LogFormatError:
                if commits:
                    break
                if self._query("SELECT 1 FROM elsai_logs WHERE id = ?", [log]):
                    raise
        return commits

    def _reader_at(self, log: int, session_id: str, row: Row) -> RowReader:
        reader = RowReader(session_id, self._place, row.base)
        sql = f"SELECT {ROW} FROM elsai_commits WHERE log = ? AND last_seq BETWEEN ? AND ? ORDER BY last_seq"
        for earlier in self._query(sql, [log, row.base, row.first - 1]) if row.base < row.first else ():
            list(reader.events(Row(*earlier)))
        return reader

    def _claim_of(self, session_id: str, head: Head, on_cancel: Callable[[], None]) -> SqlClaim:
        """The claim that follows `head`, whose epoch the caller raises."""
        updated = from_micros(head.updated) if head.seq else None
        claim = SqlClaim(session_id, head.epoch + 1, head.seq, updated, on_cancel, head.log)
        claim._generation = head.log
        if head.base > head.seq:
            claim.rows = RowWriter(session_id, head.checksum, head.base, ())
        return claim

    def _append(self, query: Query, claim: Claim, events: Sequence[Event], status: str) -> None:
        """Inside a transaction. If that then fails, the caller must forget `claim.rows`."""
        if not isinstance(claim, SqlClaim):
            raise taken_over(claim.session_id)
        writer, claim.rows = claim.rows, None
        if writer is None or not self._insert(query, claim, writer, events, status):
            head = self._head(query, claim.session_id)
            if head is None or (head.log, head.epoch) != (claim.log, claim.epoch):
                raise taken_over(claim.session_id)
            if (first := events[0].seq) != head.seq + 1:
                if list(self._events(query, claim.session_id, head, first - 1)) == list(events):
                    return
                raise out_of_step(claim.session_id, first, head.seq)
            turn = self._events(query, claim.session_id, head, head.base - 1)
            writer = RowWriter(claim.session_id, head.checksum, head.base, turn)
            if not self._insert(query, claim, writer, events, status):
                raise taken_over(claim.session_id)
        claim.rows = writer

    def _insert(
        self, query: Query, claim: SqlClaim, writer: RowWriter, events: Sequence[Event], status: str
    ) -> bool:
        rows, last = writer.rows(events), events[-1]
        [(moved,)] = query(
            "UPDATE elsai_logs SET seq = ?, base = ?, checksum = ?, updated = ?, status = ? "
            "WHERE id = ? AND epoch = ? AND seq = ? AND checksum = ?",
            [
                *(last.seq, writer.base, writer.checksum, to_micros(last.time), status),
                *(claim.log, claim.epoch, rows[0].first - 1, rows[0].previous),
            ],
        )
        for row in rows if moved else ():
            query(
                f"INSERT INTO elsai_commits (log, {ROW}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [claim.log, *row]
            )
        return bool(moved)


def rows_of(cursor: Any) -> list[Any]:
    return list(cursor.fetchall()) if cursor.description else [(cursor.rowcount,)]


def name_of(session_id: str) -> bytes:
    return session_id.encode(errors="surrogatepass")
