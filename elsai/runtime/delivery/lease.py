"""The right to deliver one log's events to one subscriber, which one holder has at a time.

Every write requires the version of the record that its holder last saw. So one that has lost its lease, or
whose log was erased, finds out with a `ConflictError`. All of this blocks.
"""

import random
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from elsai._concurrency.fork import reset_in_child
from elsai._concurrency.threads import io_pool
from elsai.core import events as e
from elsai.core.data.model import Failure
from elsai.core.data.retry import Backoff, backoff
from elsai.errors import ConflictError
from elsai.runtime.delivery.subscriber import RefusedDeliveryError
from elsai.stores import Store
from elsai.stores._backlogs import Backlog, backlog_in, prefix_for, removal_of
from elsai.stores._types import stale_record_error
from elsai.stores.contract import Record

LEASE = timedelta(seconds=15)

_RENEWAL = LEASE / 3
_TICK_SECONDS = 1  # so a crash repeats at most a second's deliveries
_BACKOFF = Backoff(initial_delay=1, max_delay=3600)
_PATIENCE = timedelta(days=3)
_SOON = timedelta(seconds=1)
_NEXT_LOOK_AT_A_CUT_OFF_RUN = timedelta(hours=1)
_MAX_ERROR = 500


class Lease:
    """A backlog that this process holds. Until it is let go of, a thread renews it and saves its progress."""

    def __init__(self, store: Store, session_id: str, record: Record, holder: str, now: datetime) -> None:
        backlog = backlog_in(record)
        self.backlog = replace(backlog, holder=holder)
        self._store = store
        self._session_id = session_id
        self._record = record
        self._saved_after = backlog.after
        self._lock = threading.Lock()  # to write

        until_renewal = timedelta(0)
        if backlog.holder == holder and backlog.held_until is not None:
            # A writer's new record comes with the lease, which spares a commit.
            taken_at = backlog.held_until - LEASE
            until_renewal = taken_at + _RENEWAL - now
        self._renew_at = time.time() + until_renewal.total_seconds()  # a clock that counts a suspension too
        if until_renewal <= timedelta(0):
            self._renew()
        _KEEPER.add(self)

    @classmethod
    def take(cls, store: Store, kind: str, session_id: str, holder: str, *, is_eager: bool) -> "Lease | None":
        """Take a log's backlog, unless it has none, another holds it, or its next try is not due.

        With `is_eager`, as in a direct call, only a receiver's Retry-After is waited out, and no backoff.
        """
        records = store.records(kind, prefix_for(session_id))
        if not records:
            return None
        first, *later = records
        backlog = backlog_in(first)
        now = store.now()
        with suppress(ConflictError):  # another was quicker
            if backlog.is_held_at(now) and backlog.holder != holder:
                store.write_records([_put_off(record, now + _SOON) for record in later])
            elif not _is_due(backlog, now, is_eager=is_eager):
                if later or first.due != backlog.retry_at:  # as when an early try was cut off
                    store.write_records([first._replace(due=backlog.retry_at), *map(removal_of, later)])
            else:
                return cls(store, session_id, first, holder, now)
        return None

    @property
    def is_surely_held(self) -> bool:
        """Whether it is held, and will be for a good while."""
        return time.time() <= self._renew_at + _RENEWAL.total_seconds()

    def confirm(self) -> None:
        """Renew it now, unless it is surely held. Raise `ConflictError` if another has taken it."""
        if not self.is_surely_held:
            with self._lock:
                self._renew()

    def require_its_record(self) -> None:
        """Make sure that its log has not been erased."""
        if not self._store.records(self._record.kind, self._record.key):
            raise stale_record_error(self._record)

    @property
    def needs_keeping(self) -> bool:
        """Whether a renewal is due, or there is progress to save."""
        return time.time() > self._renew_at or self.backlog.after > self._saved_after

    def keep(self) -> None:
        """Renew it, unless it was let go of. `confirm` finds out about a failure."""
        with self._lock:
            if self in _KEEPER:
                try:
                    self._renew()
                except ConflictError:
                    self._renew_at = 0.0
                    _KEEPER.discard(self)
                except Exception:
                    self._renew_at = 0.0

    def pass_event(self, event: e.Event) -> None:
        """Note that the next event was delivered, or was not wanted."""
        backlog = self.backlog
        if backlog.failures or backlog.retry_at is not None:
            backlog = backlog.without_failures()
        self.backlog = backlog.past(event)

    def fail(self, error: BaseException) -> Backlog:
        """Let go of it, with the time of its next try. After three days of those it is set aside."""
        now = self._store.now()
        failures = self.backlog.failures + 1
        failing_since = self.backlog.failing_since or now
        refusal = error if isinstance(error, RefusedDeliveryError) else RefusedDeliveryError("")
        failure = replace(Failure.of(error), retry_after=None)
        is_set_aside = refusal.is_gone or now - failing_since >= _PATIENCE
        delay = _delay_after(failure, failures, now - failing_since)
        asked_for = timedelta(seconds=min(refusal.retry_after or 0, _PATIENCE.total_seconds()))
        self.backlog = replace(
            self.backlog,
            failures=failures,
            failing_since=failing_since,
            error=(failure.message if error is refusal else str(failure))[:_MAX_ERROR],
            retry_at=None if is_set_aside else now + max(delay, asked_for),
            must_wait=refusal.retry_after is not None,
            is_set_aside=is_set_aside,
        )
        with self._lock:
            self._let_go(self.backlog.retry_at)
        return self.backlog

    def finish(self, last_read: int) -> bool:
        """Let go of it if the log has no further event, and say whether that was so.

        Those up to `last_read` that it has not passed await a verdict, so they stay owed.
        The backlog of a log that has come to rest is removed, since its next commit adds another.
        """
        with self._lock:
            head = self._store.head(self._session_id)  # first, so that the records of its commits are found
            if head.seq > max(self.backlog.after, last_read):
                return False
            if head.status == "unfinished" or head.seq > self.backlog.after:
                self._let_go(self._store.now() + (_SOON if head.has_writer else _NEXT_LOOK_AT_A_CUT_OFF_RUN))
                return True
            _KEEPER.discard(self)
            behind = [record for record in self._later_records() if backlog_in(record).after < head.seq]
            self._store.write_records([self._record._replace(value=None), *map(removal_of, behind)])
            return True

    def give_back(self) -> None:
        """Let go of it, for another to go on with at once. If it was let go of already, do nothing."""
        with self._lock:
            if self in _KEEPER:
                self._let_go(self._store.now())

    def _renew(self) -> None:
        began = time.time()
        held_until = self._store.now() + LEASE
        self._write(replace(self.backlog, held_until=held_until), held_until)
        self._renew_at = began + _RENEWAL.total_seconds()

    def _let_go(self, due: datetime | None) -> None:
        _KEEPER.discard(self)
        self._renew_at = 0.0
        self._write(self.backlog.without_holder(), due)

    def _write(self, backlog: Backlog, due: datetime | None) -> None:
        record = self._record._replace(value=backlog.encode(), due=due)
        self._store.write_records([record, *map(removal_of, self._later_records())])
        self._record = record._replace(version=(record.version or 0) + 1)
        self._saved_after = backlog.after

    def _later_records(self) -> list[Record]:
        records = self._store.records(self._record.kind, prefix_for(self._session_id))
        return [record for record in records if record.key > self._record.key]


def _delay_after(failure: Failure, failures: int, outage: timedelta) -> timedelta:
    """Give the backoff. Direct calls make their tries early, and those must not lengthen it.

    So no more failures count than a delay that doubles from one second fits into the outage so far.
    """
    timely_tries = (int(outage.total_seconds()) + 1).bit_length()
    return timedelta(seconds=backoff(_BACKOFF, failure, min(failures, timely_tries), random.random()))


def _is_due(backlog: Backlog, now: datetime, *, is_eager: bool) -> bool:
    if backlog.is_set_aside:
        return False
    return backlog.retry_at is None or backlog.retry_at <= now or (is_eager and not backlog.must_wait)


def _put_off(record: Record, due: datetime) -> Record:
    """Have a later record looked at again, in case the first one's holder lets go without having seen it."""
    return record._replace(value=backlog_in(record).without_holder().encode(), due=due)


class _Keeper:
    """The leases that this process holds, and the thread that keeps them while there are any."""

    def __init__(self) -> None:
        self._start_afresh()
        reset_in_child(self._start_afresh)

    def _start_afresh(self) -> None:
        self._leases: set[Lease] = set()
        self._lock = threading.Lock()
        self._is_running = False

    def __contains__(self, lease: Lease) -> bool:
        return lease in self._leases

    def add(self, lease: Lease) -> None:
        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._keep_them, name="elsai-leases", daemon=True).start()
                self._is_running = True
            self._leases.add(lease)

    def discard(self, lease: Lease) -> None:
        with self._lock:
            self._leases.discard(lease)

    def _keep_them(self) -> None:
        """They are renewed side by side, so they share commits, and a store that hangs delays no other."""
        renewals: dict[Lease, Future[None]] = {}
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                leases = list(self._leases)
                self._is_running = bool(leases)
            if not leases:
                return
            renewals = {lease: renewal for lease, renewal in renewals.items() if not renewal.done()}
            for lease in leases:
                if lease.needs_keeping and lease not in renewals:
                    try:
                        renewals[lease] = io_pool().submit(lease.keep)
                    except RuntimeError:  # the main thread has ended, and others go on
                        lease.keep()


_KEEPER = _Keeper()
