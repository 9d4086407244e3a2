"""The contract, on a SQL database. SQLite and PostgreSQL differ only in their `Database`."""

import asyncio
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from elsai.core.checkpoint import to_checkpoint
from elsai.core.data.frozen import MAX_BYTES
from elsai.core.events import Event
from elsai.core.state import State
from elsai.stores._listeners import Listeners
from elsai.stores._sql import deleting, orders
from elsai.stores._sql.changes import Append, SqlClaim
from elsai.stores._sql.checkpoints import FullChecks, read_checkpoint, replace_checkpoint
from elsai.stores._sql.claims import Claims
from elsai.stores._sql.database import Database, Query, batches, placeholders, stored_text, text_of
from elsai.stores._sql.feed import CommitFeed
from elsai.stores._sql.ledger import read_expenses
from elsai.stores._sql.log_row import LOG_COLUMNS, LogRow, find_row
from elsai.stores._sql.reading import read_events
from elsai.stores._sql.receipts import at_most_once
from elsai.stores._sql.records import read_records, record_kinds, write_records
from elsai.stores._sql.rows import from_micros
from elsai.stores._sql.writer import Job
from elsai.stores._types import (
    Change,
    Claim,
    Commit,
    Due,
    Expense,
    Head,
    Lane,
    LogInfo,
    Order,
    Record,
    Settlement,
    check_deletion,
    listed_status,
    taken_over_error,
)
from elsai.stores.contract import Storage

if TYPE_CHECKING:
    from elsai.stores._query.entries import Catalog, OnProgress

_STOP_WATCHING_SECONDS = 0.5  # a watcher that is still connecting ends by itself


class SqlStorage(Storage):
    """Reads on the caller's thread, and hands every write to one thread that groups them.

    A write that may have nothing to do reads first, so that it creates no database.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._claims = Claims(database, self)
        self._feed = CommitFeed(database)
        self._listeners = Listeners()
        self._full_checks = FullChecks()

    def __str__(self) -> str:
        return self._database.place

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._database.place!r})"

    # Reading logs

    def read(self, session_id: str, after: int = 0) -> Iterator[Event]:
        row = self._row(session_id)
        if row is not None:
            yield from read_events(self._database, self._database.query, row, after)

    def heads(self, session_ids: Collection[str]) -> dict[str, Head]:
        is_alive = self._database.liveness_check()
        heads = {name: Head(name) for name in session_ids}
        for some in batches([stored_text(name) for name in heads]):
            sql = f"SELECT {LOG_COLUMNS} FROM elsai_logs l WHERE name IN ({placeholders(some)})"
            for values in self._database.query(sql, some):
                row = LogRow.checked(values, self._database.place)
                heads[row.session_id] = row.head(has_writer=is_alive(row.writer))
        return heads

    def head(self, session_id: str) -> Head:
        row = self._row(session_id)
        if row is None:
            return Head(session_id)
        has_writer = row.writer is not None and self._database.is_alive(self._database.query, row.writer)
        return row.head(has_writer=has_writer)

    def logs(self) -> list[LogInfo]:
        is_alive = self._database.liveness_check()
        sql = (
            "SELECT name, seq, status, updated, writer, wake_at, obstacle IS NOT NULL FROM elsai_logs "
            "WHERE seq > 0 OR last_order > 0 ORDER BY updated DESC, id DESC"
        )
        infos = []
        for name, seq, stored_status, updated, writer, wake, is_stuck in self._database.query(sql, ()):
            wake_at = None if wake is None else from_micros(wake)
            status = listed_status(stored_status, wake_at, has_writer=is_alive(writer), is_stuck=is_stuck)
            infos.append(LogInfo(text_of(name), seq, status, from_micros(updated)))
        return infos

    def commits(self, cursor: str | None = None, limit: int = 256) -> list[Commit]:
        return self._feed.after(cursor, limit)

    # Writing logs

    def claim(self, session_id: str, on_urgent: Callable[[Order], None], *, force: bool = False) -> Claim:
        return self._claims.acquire(session_id, on_urgent, force=force)

    def append(self, claim: Claim, change: Change) -> None:
        self._claims.writer.run(self._append_job(claim, change))

    def release(self, claim: Claim) -> None:
        if isinstance(claim, SqlClaim):
            self._claims.writer.run(self._claims.job_to_release(claim))

    def delete_all(self, logs: Mapping[str, Head | None]) -> None:
        def work(query: Query) -> None:
            self._database.lock_the_index(query)
            found = (find_row(self._database, query, name, locked=True) for name in logs)
            rows = [row for row in found if row is not None]
            for row in rows:
                head = row.head(has_writer=self._claims.has_writer(query, row))
                check_deletion(head, logs[row.session_id])
            for row in rows:
                deleting.remove_rows(self._database, query, row.id)
                deleting.note_deletion(query, row.session_id)
            deleting.remove_from_the_index(self._database, query, [row.id for row in rows])
            self._database.wipe_after_commit()

        # Deleting a log again finishes the wiping that a reader may have held up the first time.
        if any(self._row(name) or self.was_deleted(name) for name in logs):
            self._claims.writer.run(Job(f"delete log {list(logs)[-1]!r}", at_most_once(self._database, work)))

    def was_deleted(self, session_id: str) -> bool:
        return deleting.was_deleted(self._database.query, session_id)

    # Orders

    def now(self) -> datetime:
        return self._database.now(self._database.query)

    def put(self, order: Order, seen: Head, *, if_unchanged: bool = False, room: int | None = None) -> Order:
        def work(query: Query) -> Order:
            return orders.put_order(self._database, query, order, seen, if_unchanged=if_unchanged, room=room)

        stored: Order = self._claims.writer.run(Job(f"send to log {seen.session_id!r}", work))
        # This process need not wait to hear of it from the database.
        if order.lane == "urgent":
            self._claims.pass_on_urgent_orders(seen.log_id)
        is_for_later = stored.due is not None and stored.received is not None and stored.due > stored.received
        if order.lane != "mail" and not is_for_later:
            self._listeners.hint()
        return stored

    def settle(self, session_id: str, order_id: str, settlement: Settlement) -> bool:
        def work(query: Query) -> bool:
            row = find_row(self._database, query, session_id, locked=True)
            if row is None:
                return False
            table = orders.Orders(query, row.id)
            if table.awaits(order_id):
                orders.settle_orders(query, row.id, {order_id: settlement})
            order = table.get(order_id)
            return order is not None and order.settlement == settlement

        if self.order(session_id, order_id) is None:
            return False
        return bool(self._claims.writer.run(Job(f"withdraw from log {session_id!r}", work)))

    def order(self, session_id: str, order_id: str | None = None) -> Order | None:
        table = orders.Orders(self._database.query, session_id)
        return table.last() if order_id is None else table.get(order_id)

    def waiting(self, session_id: str, lane: Lane, limit: int | None = None) -> list[Order]:
        return orders.Orders(self._database.query, session_id).waiting(lane, limit)

    def logs_awaited_by(self, kind: str) -> list[str]:
        return orders.logs_awaited_by(self._database.query, kind)

    def due_logs(self, agents: Collection[str], limit: int, *, latest: bool = False) -> list[Due]:
        return orders.due_logs(self._database, agents, limit, latest=latest)

    def lift_obstacles(self, agents: Collection[str]) -> None:
        if stuck := [agent for agent in agents if orders.has_stuck_logs(self._database.query, agent)]:
            work = partial(orders.lift_obstacles, self._database, agents=stuck)
            self._claims.writer.run(Job("try the stuck logs again", work))

    # Records and blobs

    def records(
        self, kind: str, prefix: str = "", *, by_due: bool = False, limit: int | None = None
    ) -> list[Record]:
        return read_records(self._database.query, kind, prefix, by_due=by_due, limit=limit)

    def record_kinds(self) -> set[str]:
        return record_kinds(self._database.query)

    def write_records(self, records: Sequence[Record]) -> None:
        if records:
            work = at_most_once(self._database, partial(write_records, self._database, records=records))
            self._claims.writer.run(Job(f"write a {records[0].kind} record", work))

    def blob(self, blob_hash: str) -> bytes | None:
        found = self._database.query("SELECT content FROM elsai_blobs WHERE hash = ?", [blob_hash])
        return found[0][0] if found else None

    # The ledger

    def expenses(
        self, per: str, value: str | None, since: datetime | None, before: datetime | None
    ) -> list[Expense]:
        return read_expenses(self._database.query, per, value, since, before)

    # What only saves time

    def append_async(self, claim: Claim, change: Change, *, may_block: bool = False) -> asyncio.Future[None]:
        return self._claims.writer.submit_async(self._append_job(claim, change), may_block=may_block)

    def claim_async(
        self, session_id: str, on_urgent: Callable[[Order], None], *, force: bool = False
    ) -> asyncio.Future[Claim]:
        return self._claims.writer.submit_async(self._claims.job_to_claim(session_id, on_urgent, force=force))

    def release_async(self, claim: Claim) -> asyncio.Future[None]:
        if not isinstance(claim, SqlClaim):
            return super().release_async(claim)
        return self._claims.writer.submit_async(self._claims.job_to_release(claim))

    def blobs(self, hashes: Collection[str]) -> dict[str, bytes]:
        return dict(self._blob_rows("hash, content", hashes))

    def missing_blobs(self, hashes: Collection[str]) -> set[str]:
        return set(hashes) - {name for (name,) in self._blob_rows("hash", hashes)}

    def checkpoint(self, session_id: str) -> State | None:
        row = self._row(session_id)
        return None if row is None else read_checkpoint(self._database.query, row, self._full_checks)

    def keep_checkpoint(self, claim: Claim, state: State) -> None:
        data = to_checkpoint(state)
        if not isinstance(claim, SqlClaim) or len(data) > MAX_BYTES:
            return
        name = claim.head.session_id

        def work(query: Query) -> None:
            row = find_row(self._database, query, name, locked=True)
            if row is not None and (row.id, row.seq) == (claim.log, state.seq):
                replace_checkpoint(query, row, data)

        self._claims.writer.run(Job(f"keep a checkpoint of {name!r}", work))

    def newest_cursor(self) -> str | None:
        return self._database.newest_cursor()

    def change_mark(self) -> object:
        return self._database.change_mark()

    def index(self, on_progress: "OnProgress") -> "Catalog | None":
        from elsai.stores._sql.index import caught_up_index  # only searches need it

        return caught_up_index(self._database, self._claims.writer, on_progress)

    @contextmanager
    def listen(self, on_hint: Callable[[], None]) -> Iterator[None]:
        stopped = threading.Event()
        watcher = threading.Thread(
            target=self._database.watch, args=(on_hint, stopped), name="elsai-listen", daemon=True
        )
        watcher.start()
        try:
            with self._listeners.including(on_hint):
                yield
        finally:
            stopped.set()
            watcher.join(_STOP_WATCHING_SECONDS)

    @property
    def identity(self) -> object:
        return self._database.identity

    def close(self) -> None:
        self._claims.close()

    def _blob_rows(self, columns: str, hashes: Collection[str]) -> Iterator[Any]:
        for some in batches(list(hashes)):
            sql = f"SELECT {columns} FROM elsai_blobs WHERE hash IN ({placeholders(some)})"
            yield from self._database.query(sql, some)

    def _row(self, session_id: str) -> LogRow | None:
        return find_row(self._database, self._database.query, session_id)

    def _append_job(self, claim: Claim, change: Change) -> Job:
        name = claim.head.session_id
        if not isinstance(claim, SqlClaim):
            raise taken_over_error(name)
        append = Append(self._database, claim, change)
        if change.events:
            return Job(f"store event {change.events[0].seq} of log {name!r}", append.run, append.undo)
        return Job(f"write to log {name!r}", at_most_once(self._database, append.run))
