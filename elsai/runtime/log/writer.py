"""The one way that an event gets into a log."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NoReturn, Protocol

from msgspec.structs import replace

from elsai._concurrency.loops import ctrl_c_deferred
from elsai._concurrency.threads import has_succeeded
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS
from elsai.core.events import AfterInvocationEvent, Event
from elsai.core.evolve import evolve, stamp
from elsai.core.loop.waiting import due_at, needs_waking
from elsai.core.machine import DONE
from elsai.core.result import status_of
from elsai.core.state import State
from elsai.errors import ConfigError, ElsaiError, StoreError
from elsai.runtime.delivery.subscriber import Deliveries
from elsai.runtime.log.intake import Intake, Mail
from elsai.runtime.log.loader import StateLoader
from elsai.runtime.stop import StopSignal
from elsai.stores import Claim
from elsai.stores._types import NEVER, UNFINISHED_STATUSES
from elsai.stores.contract import Change, Head, NewOrderError, Order, Plan, Record

NO_PLAN = Plan()

_NOTHING_SETTLED = FrozenDict()
_NO_BLOBS = FrozenDict()


def _ignore() -> None:
    pass


class Bookkeeper(Protocol):
    """Keeps something beside a log in step with it, by storing that in the commit of the events behind it."""

    def add_to(self, change: Change) -> Change:
        """Give the change with what must be stored beside its events. The commit may yet fail."""

    def note_committed(self, change: Change) -> None:
        """Hear that the last change is stored."""

    def close(self) -> None:
        """Hear that the writer has let go of the log. This must not block."""


class LogWriter:
    """The sole writer of one log, from `open` until `close`. `on_cancel` hears when someone cancels its run.

    `append` folds an event in at once, and holds it until the next commit. If that commit fails, the state
    is ahead of the store, so it is forgotten, and the next use reads the log again.
    """

    state: State
    head: Head
    """How the log stood when it was opened."""
    plan: Plan
    """What commits tell workers, until the invocation has ended. It begins as the log had it."""
    stored_plan: Plan
    bookkeepers: tuple[Bookkeeper, ...] = ()
    woken_by: str | None = None
    """The agent whose workers are to wake a run that is no worker's, should it come to sleep or to expire."""
    left_to: str | None = None
    """The agent whose workers were to wake the log. Unless this run moves it on, they still are."""
    has_done_all_it_can = False
    """Set as a run returns. Before that, one with work left is due at once, so a crash cannot strand it."""
    _claim: Claim

    def __init__(self, loader: StateLoader, on_cancel: Callable[[], None] = _ignore) -> None:
        self.store = loader.store
        self.uncommitted: list[Event] = []
        self.intake = Intake(loader.store, loader.session_id, on_cancel)
        self._loader = loader
        self._is_open = False

    def open(self, *, force: bool = False) -> None:
        """Claim the log, and catch up with it. Call `close` even if this raises.

        `force` takes the log from a writer that lives.
        """
        self._hold(self.store.claim(self._loader.session_id, self.intake.hear_of, force=force))
        self._catch_up()

    async def open_async(self, stop: StopSignal, *, force: bool) -> None:
        """Do as `open` does, off the event loop. A log with nothing to read needs no thread of its own."""
        if not self.store.blocking:
            self.open(force=force)
            return
        claiming = self.store.claim_async(self._loader.session_id, self.intake.hear_of, force=force)
        try:
            await stop.await_shielded(claiming)
        finally:
            if has_succeeded(claiming):  # even if the wait was cancelled, so that it is released
                self._hold(claiming.result())
        if self._claim.orders or not self._loader.is_at(self.head):
            await stop.call_store(self.store, self._catch_up)
        else:
            self._catch_up()

    def deliver_to(
        self, deliveries: Deliveries, loop: asyncio.AbstractEventLoop | None, *, is_eager: bool
    ) -> None:
        """Have what it commits reach these durable subscribers, and those that the log names."""
        if deliveries.recipients or self.state.current.subscribers:
            from elsai.runtime.delivery.outbox import Outbox  # most agents never need it

            self.add_bookkeeper(Outbox(self.store, self.state, deliveries, loop, is_eager=is_eager))

    def add_bookkeeper(self, bookkeeper: Bookkeeper) -> None:
        """Give it a part in every commit from now on."""
        self.bookkeepers += (bookkeeper,)

    def append(self, event: Event) -> None:
        """Number an event, and fold it into the state. It is not stored until the next commit."""
        state = self.state
        stamp(state, event, datetime.now(UTC))
        self.uncommitted.append(event)
        evolve(state, event, is_stamped=True)

    def append_copy(self, event: Event) -> None:
        """Append an event that has its number and time already, as in an import or a fork."""
        self.uncommitted.append(event)
        evolve(self.state, event)

    def append_mail(self, mail: Sequence[Mail]) -> None:
        """Append the events of sent messages and labels."""
        for order_id, content in mail:
            self.intake.taken[order_id] = content
            self.append(content.event_for(self.state))

    def append_signals(self) -> None:
        """Append the events of the signals that the intake has found."""
        signals, self.intake.signals = self.intake.signals, ()
        for order_id, content, sent, invocation in signals:
            is_under_way = invocation == self.state.invocation and self.state.phase is not DONE
            self.intake.taken[order_id] = content
            self.append(content.event_for(sent, is_unused=not is_under_way))

    @property
    def has_appended(self) -> bool:
        """Whether the log has any event that it lacked when it was opened."""
        return self.state.seq > self.head.seq

    def plan_for(self, status: str) -> Plan:
        """Give what a commit that leaves the log with this status tells workers."""
        if status not in UNFINISHED_STATUSES:
            return NO_PLAN
        if status == "unfinished" or not needs_waking(self.state):
            return self.plan
        waker = self.woken_by or self.left_to
        if waker is None:
            return Plan(self.head.plan.agent, NEVER) if self._must_keep_workers_off() else self.plan
        is_at_rest = self.has_done_all_it_can or self.state.batch.only_waits
        return Plan(waker, due_at(self.state) if is_at_rest else self.state.time)

    def commit(
        self,
        *,
        orders: Sequence[Order] = (),
        records: Sequence[Record] = (),
        labels: Mapping[str, str] = NO_LABELS,
        blobs: Mapping[str, bytes | None] = _NO_BLOBS,
    ) -> list[Event]:
        """Store the appended events, all or none, and give them. The rest is as in `Change`. This blocks."""
        if not (self.uncommitted or orders):
            return []
        change = self._change(status_of(self.state), None)
        change = replace(change, orders=orders, records=[*change.records, *records], labels=labels)
        change = replace(change, blobs={**change.blobs, **blobs})
        try:
            self.store.append(self._claim, change)
        except Exception as error:
            self._raise_as_store_error(error)
        return self._take_committed(change)

    async def commit_async(
        self, stop: StopSignal, unless_order: Event | None, may_block: bool
    ) -> list[Event]:
        """Commit without holding up anything else on the event loop. No request to stop cuts it short.

        `unless_order` is a last event to commit with the rest. If an order has come since the intake last
        looked, this raises `NewOrderError` and changes nothing. So it is folded in only once it is stored.
        """
        if unless_order is None:
            change = self._change(status_of(self.state), None)
        else:
            stamp(self.state, unless_order, datetime.now(UTC))
            self.uncommitted.append(unless_order)
            status = unless_order.stop_reason if type(unless_order) is AfterInvocationEvent else "unfinished"
            change = self._change(status, self.intake.last_order)
        try:
            if self.store.blocking:
                await stop.await_shielded(self.store.append_async(self._claim, change, may_block=may_block))
            else:
                self.store.append(self._claim, change)
        except NewOrderError:
            self.uncommitted.pop()
            raise
        except Exception as error:
            self._raise_as_store_error(error)
        if unless_order is not None:
            evolve(self.state, unless_order, is_stamped=True)
        return self._take_committed(change)

    def is_checkpoint_due(self) -> bool:
        """Whether `offer_checkpoint` would have anything to do."""
        return self._loader.is_checkpoint_due() and not self.uncommitted

    def offer_checkpoint(self) -> None:
        """Let the store keep the state, so that the log opens sooner. This blocks."""
        self._loader.offer_checkpoint(self._claim)

    def close(self) -> None:
        """Drop what was not committed, and let go of the log. This blocks."""
        if not self._is_open:
            return
        try:
            if not self.uncommitted:
                self.offer_checkpoint()
        finally:
            with self._letting_go():
                self.store.release(self._claim)

    async def close_async(self, stop: StopSignal) -> None:
        """Close without holding up the event loop."""
        if self._is_open and self.store.blocking and not self.is_checkpoint_due():
            with self._letting_go():
                await stop.await_shielded(self.store.release_async(self._claim))
        else:
            await stop.call_store(self.store, self.close)

    def _hold(self, claim: Claim) -> None:
        self._claim = claim
        self._is_open = True
        self.head = claim.head
        self.plan = self.stored_plan = self.head.plan

    def _catch_up(self) -> None:
        self.state = self._loader.refresh(self.head)
        self.intake.begin(self._claim, self.state)

    @contextmanager
    def _letting_go(self) -> Iterator[None]:
        """Release the claim within this block."""
        self._is_open = False
        if self.uncommitted:
            self._loader.forget()
        try:
            yield
        except StoreError:  # the work is safe, and a store sees to claims that it cannot release
            pass
        finally:
            for bookkeeper in self.bookkeepers:
                bookkeeper.close()

    def _must_keep_workers_off(self) -> bool:
        """Whether a signal would else hand a run that only a resume may wake to its log's workers."""
        is_a_direct_run = self.plan == NO_PLAN
        log_has_workers = self.head.plan.agent is not None
        log_says_so_itself = self.state.current.needs_its_callers_objects
        return is_a_direct_run and log_has_workers and not log_says_so_itself

    def _change(self, status: str, unless_order_after: int | None) -> Change:
        plan = self.plan_for(status)
        settles = self.intake.settlements_by(self.uncommitted) if self.intake.taken else _NOTHING_SETTLED
        change = Change(self.uncommitted, status, plan, settles, unless_order_after)
        for bookkeeper in self.bookkeepers:
            change = bookkeeper.add_to(change)
        return change

    def _take_committed(self, change: Change) -> list[Event]:
        self.stored_plan = change.plan
        if change.settles:
            self.intake.note_settled(change.settles)
        events = self.uncommitted
        self.uncommitted = []
        for bookkeeper in self.bookkeepers:
            bookkeeper.note_committed(change)
        return events

    def _raise_as_store_error(self, error: Exception) -> NoReturn:
        if isinstance(error, ElsaiError):
            raise error
        what = f"Event {self.uncommitted[0].seq}" if self.uncommitted else "The status"
        raise StoreError(
            f"{what} of log {self._loader.session_id!r} may not have been stored: {error!r}"
        ) from error


@contextmanager
def writing(loader: StateLoader) -> Iterator[LogWriter]:
    """Be a log's writer for a moment, outside any run. Whatever is not committed is dropped. This blocks."""
    writer = LogWriter(loader)
    with ctrl_c_deferred():
        try:
            writer.open()
            yield writer
        finally:
            writer.close()


def log_exists_error(session_id: str) -> ConfigError:
    """Give the error for a new log whose name is taken."""
    return ConfigError(f"Log {session_id!r} already exists. Choose another session id, or delete it first.")
