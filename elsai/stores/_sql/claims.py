"""One writer per log, in a database that many processes share.

A claim writes this process's token into the log's row and raises its count of claims, which is the claim's
epoch. How a token is known to be alive is the database's own business.
"""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from elsai._concurrency.fork import around_fork
from elsai.errors import StoreError
from elsai.stores._sql.changes import SqlClaim
from elsai.stores._sql.database import Database, Query
from elsai.stores._sql.deleting import remove_rows
from elsai.stores._sql.log_row import LogRow, locked_row
from elsai.stores._sql.orders import Orders
from elsai.stores._sql.writer import Job, Writer
from elsai.stores._types import Order, busy_error

_IS_UNUSED = "SELECT 1 FROM elsai_logs WHERE id = ? AND claims = ? AND seq = 0 AND last_order = 0"
_RELEASE = "UPDATE elsai_logs SET writer = NULL WHERE id = ? AND claims = ?"


class Claims:
    """The claims that one store holds. Only the jobs and ticks of its `writer` change them."""

    def __init__(self, database: Database, store: object) -> None:
        self.database = database
        self._store = store  # kept alive with the thread, so that the next agent shares it
        self.start_afresh()
        with _fork_lock:
            _all_claims.add(self)

    def start_afresh(self) -> None:
        """Hold nothing, and have no thread, as a forked child must."""
        self.writer = Writer(self.database, self._tick)
        self._own_token: str | None = None
        self._held: dict[int, SqlClaim] = {}  # by the log's id
        self._unreleased: list[SqlClaim] = []
        self._hearing = threading.Lock()  # to move a claim's `last_heard`

    def acquire(self, session_id: str, on_urgent: Callable[[Order], None], *, force: bool) -> SqlClaim:
        """Claim a log, and wait for that."""
        job = self.job_to_claim(session_id, on_urgent, force=force)

        def release_unwanted(query: Query) -> None:
            if job.result is not None:
                self._release(job.result, query)

        try:
            claim: SqlClaim = self.writer.run(job)
        except (KeyboardInterrupt, SystemExit):  # the job goes on, though nobody waits for its claim
            self.writer.submit(Job(job.action, release_unwanted, job.undo))
            raise
        return claim

    def job_to_claim(self, session_id: str, on_urgent: Callable[[Order], None], *, force: bool) -> Job:
        """Make the job that claims a log, and creates its row if it has none."""
        made: list[SqlClaim] = []

        def work(query: Query) -> SqlClaim:
            self._own_token = self.database.own_token()
            row = locked_row(self.database, query, session_id)
            if not force and self.has_writer(query, row):
                raise busy_error(session_id)
            claim = SqlClaim.following(row, self._orders_for_a_writer(query, row), on_urgent)
            made.append(claim)
            sql = "UPDATE elsai_logs SET claims = ?, writer = ? WHERE id = ?"
            query(sql, [claim.epoch, self._own_token, row.id])
            self._unreleased = [other for other in self._unreleased if other.log != row.id]
            self._held[row.id] = claim
            return claim

        def undo() -> None:
            while made:
                self._release_later(made.pop())

        return Job(f"write to log {session_id!r}", work, undo)

    def job_to_release(self, claim: SqlClaim) -> Job:
        """Make the job that gives up a claim. If the database is away, that is done as soon as it is back."""
        action = f"release log {claim.head.session_id!r}"
        return Job(action, partial(self._release, claim), partial(self._release_later, claim))

    def pass_on_urgent_orders(self, log: int | None) -> None:
        """If the log with this id is held here, tell its writer of new urgent orders before the next tick."""
        if log is not None and (claim := self._held.get(log)) is not None:
            with suppress(StoreError):  # the tick tries again
                self._tell(claim, self.database.query)

    def has_writer(self, query: Query, row: LogRow) -> bool:
        """Whether someone who lives holds a claim on the log."""
        if row.writer is None:
            return False
        if row.writer == self._own_token:
            return row.id in self._held
        return self.database.is_alive(query, row.writer)

    def close(self) -> None:
        """Let go of the thread and the connections, as far as they are idle."""
        self.writer.stop()
        self.database.disconnect_readers()

    def _orders_for_a_writer(self, query: Query, row: LogRow) -> list[Order]:
        return Orders(query, row.id).urgent_and_mail() if row.last_order else []

    def _release(self, claim: SqlClaim, query: Query) -> None:
        self._forget(claim)
        this_claim = [claim.log, claim.epoch]
        if not claim.head.exists and query(_IS_UNUSED + self.database.row_lock, this_claim):
            remove_rows(self.database, query, claim.log)
        else:
            query(_RELEASE + self.database.hint_if_due, this_claim)

    def _release_later(self, claim: SqlClaim) -> None:
        """Other processes think that the claim is still held, so `_tick` keeps trying to release it."""
        self._forget(claim)
        self._unreleased.append(claim)

    def _forget(self, claim: SqlClaim) -> None:
        if self._held.get(claim.log) is claim:
            del self._held[claim.log]

    def _tick(self) -> bool:
        """Do what the thread does between jobs, and say whether claims are still held."""
        with suppress(Exception):  # the database is away, and the next tick tries again
            if self._unreleased:
                self._release_overdue()
            if self._held:
                self._look_for_urgent_orders()
        return bool(self._held)

    def _release_overdue(self) -> None:
        sql = f"{_RELEASE} AND writer = ?{self.database.hint_if_due}"
        with self.database.transaction() as query:
            for claim in self._unreleased:
                query(sql, [claim.log, claim.epoch, self._own_token])
        self._unreleased.clear()

    def _look_for_urgent_orders(self) -> None:
        sql = "SELECT id, last_order FROM elsai_logs WHERE urgent_due IS NOT NULL AND writer = ?"
        for log, last_order in self.database.poll(sql, [self._own_token]):
            claim = self._held.get(log)
            if claim is not None and last_order > claim.last_heard:
                self._tell(claim, self.database.poll, last_order)

    def _tell(self, claim: SqlClaim, query: Query, last_order: int = 0) -> None:
        """Tell a writer of the urgent orders that it has not heard of. The log has at least `last_order`."""
        waiting = Orders(query, claim.log).waiting("urgent")
        with self._hearing:
            unheard = [order for order in waiting if order.number > claim.last_heard]
            claim.last_heard = max(claim.last_heard, last_order, *(order.number for order in unheard))
        for order in unheard:
            claim.on_urgent(order)


_all_claims: WeakSet[Claims] = WeakSet()
_forking: list[Claims] = []
_fork_lock = threading.Lock()


def _before_fork() -> None:
    _fork_lock.acquire()
    _forking.extend(_all_claims)
    for claims in _forking:
        claims.database.before_fork()


def _after_fork(*, in_child: bool) -> None:
    while _forking:
        claims = _forking.pop()
        claims.database.after_fork(in_child=in_child)
        if in_child:
            claims.start_afresh()
    _fork_lock.release()


@atexit.register
def _close_all() -> None:
    for claims in list(_all_claims):
        claims.close()


around_fork(
    _before_fork, in_parent=partial(_after_fork, in_child=False), in_child=partial(_after_fork, in_child=True)
)
