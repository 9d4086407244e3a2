"""Delivering one log's events to one durable subscriber, in a thread of its own.

So a slow subscriber holds up neither a run nor its event loop. The run that writes the log hands its events
over as it commits them. Any others are read from the store, a page at a time.
"""

import asyncio
import inspect
import logging
import os
import threading
from collections import deque
from collections.abc import Awaitable, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from hashlib import sha256

from elsai._concurrency.fork import reset_in_child
from elsai._concurrency.loops import run_sync
from elsai.core.data.frozen import FrozenDict
from elsai.core.events import Event, LabelledEvent
from elsai.errors import ConflictError, LogFormatError, StoreError
from elsai.runtime.delivery.lease import Lease
from elsai.runtime.delivery.subscriber import DeliveryContext, Recipient
from elsai.stores import Store

_EVENTS_IN_HAND = 1024  # a subscriber that falls further behind is served from the store
_POLL_SECONDS = 1

logger = logging.getLogger("elsai")

_AT_WORK: "set[Courier]" = set()
reset_in_child(_AT_WORK.clear)


def couriers_on(loop: asyncio.AbstractEventLoop, store: Store) -> "list[Courier]":
    """List the couriers at work that no run is feeding any more, for a worker to wait for."""
    return [
        each
        for each in _AT_WORK.copy()
        if each.is_closed and each.loop is loop and each.store.identity == store.identity
    ]


class Courier:
    """Delivers what it is offered until it is closed, then all else that is owed, and then it is `done`.

    An async callback runs on `loop`, if there is one. With `is_eager`, its first try ignores a backoff.
    """

    def __init__(
        self,
        recipient: Recipient,
        store: Store,
        session_id: str,
        loop: asyncio.AbstractEventLoop | None,
        *,
        is_eager: bool = False,
    ) -> None:
        self.holder = os.urandom(8).hex()
        self.store = store
        self.loop = loop
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()  # so that giving up the wait cancels nothing
        self.is_closed = False
        self.store_error: Exception | None = None
        """What the store failed with, if that is why it has stopped."""
        self._recipient = recipient
        self._session_id = session_id
        self._is_eager = is_eager
        self._in_hand: deque[Event] = deque(maxlen=_EVENTS_IN_HAND)
        self._news = threading.Event()
        self._lease: Lease | None = None
        self._has_started = False
        self._must_stop = False

    def offer(self, events: Sequence[Event], *, are_of_interest: bool) -> None:
        """Take the events of a commit."""
        if are_of_interest or self._has_started:
            self._in_hand.extend(events)
        if are_of_interest:
            self._wake()

    def close(self, *, even_if_idle: bool) -> None:
        """Say that nothing more is offered. One that has had nothing may still look for a backlog."""
        self.is_closed = True
        if self._has_started or even_if_idle:
            self._wake()
        else:
            self.done.set_result(None)

    def stop(self) -> None:
        """Have it finish the delivery that is under way, and leave the rest to others."""
        self._must_stop = True

    def _wake(self) -> None:
        self._news.set()
        if not self._has_started:
            self._has_started = True
            _AT_WORK.add(self)
            threading.Thread(target=self._work, name="elsai-delivery", daemon=True).start()

    def _work(self) -> None:
        try:
            is_the_last_round = False
            while not is_the_last_round:
                self._news.wait(_POLL_SECONDS if self._lease is None else None)
                self._news.clear()
                is_the_last_round = self.is_closed
                self._make_a_round(to_the_end=is_the_last_round)
        finally:
            _AT_WORK.discard(self)
            self.done.set_result(None)

    def _make_a_round(self, *, to_the_end: bool) -> None:
        """If the store fails, the backlog stays in it, and is due again once its lease has lapsed."""
        try:
            lease = self._lease = self._lease or self._take_the_lease()
            if lease is not None and not self._deliver(lease, to_the_end=to_the_end):
                self._lease = None
            self.store_error = None
        except Exception as error:
            lease, self._lease = self._lease, None
            if lease is not None:
                with suppress(StoreError):
                    lease.give_back()
            if not isinstance(error, ConflictError):  # which says that another has it, or the log is gone
                self.store_error = error
                logger.warning("Could not go on with the deliveries of log %r. %s", self._session_id, error)

    def _take_the_lease(self) -> Lease | None:
        is_eager, self._is_eager = self._is_eager, False
        return Lease.take(self.store, self._recipient.kind, self._session_id, self.holder, is_eager=is_eager)

    def _deliver(self, lease: Lease, *, to_the_end: bool) -> bool:
        """Deliver what is in hand, or all that is owed. Say whether it still holds the lease."""
        if not self._deliver_each(lease, self._events_past(lease.backlog.after)):
            return False
        while to_the_end and not lease.finish():
            lease.confirm()
            if not self._deliver_each(lease, self.store.read(self._session_id, lease.backlog.after)):
                return False
        return not to_the_end

    def _events_past(self, after: int) -> Iterable[Event]:
        """Give those in hand, unless the store has some that must come first."""
        taken = [self._in_hand.popleft() for _ in range(len(self._in_hand))]
        events = [event for event in taken if event.seq > after]
        has_no_gap = not events or (events[0].seq, events[-1].seq) == (after + 1, after + len(events))
        return events if has_no_gap else self.store.read(self._session_id, after)

    def _deliver_each(self, lease: Lease, events: Iterable[Event]) -> bool:
        """Say whether all have arrived. If not, it has let go of the lease."""
        try:
            for event in events:
                if self._must_stop:
                    lease.give_back()
                    return False
                if lease.backlog.covers(event) and not self._try(lease, event):
                    return False
                lease.pass_event(event)
        except LogFormatError as error:
            self._fail(lease, error)
            return False
        return True

    def _try(self, lease: Lease, event: Event) -> bool:
        lease.confirm()
        try:
            self._recipient.require_to_be_that_of(lease.backlog)
            if self._recipient.wants(event):
                outcome = self._recipient.call(event, self._context_for(lease, event))
                if outcome is not None and inspect.isawaitable(outcome):
                    self._await(outcome)
        except BaseException as error:  # in this thread, even SystemExit ends only the callback
            self._fail(lease, error)
            return False
        return True

    def _context_for(self, lease: Lease, event: Event) -> DeliveryContext:
        """The key has the event's time, since a log's name and its numbers may be used again."""
        backlog = lease.backlog
        identity = [self._recipient.kind, event.session_id, event.seq, event.time.timestamp()]
        key = sha256(ascii(identity).encode()).hexdigest()[:32]
        labels = backlog.labels | event.labels if isinstance(event, LabelledEvent) else backlog.labels
        return DeliveryContext(key, FrozenDict(labels), backlog.parent, backlog.failures + 1)

    def _await(self, outcome: Awaitable[object]) -> None:
        async def awaited() -> BaseException | None:
            try:
                await outcome
            except (KeyboardInterrupt, SystemExit) as error:  # out of a task, these would end the event loop
                return error
            return None

        if self.loop is None:
            error = run_sync(awaited)
        else:
            future = asyncio.run_coroutine_threadsafe(awaited(), self.loop)
            while wait([future], _POLL_SECONDS).not_done and not future.cancelled():
                if not self.loop.is_running():
                    future.cancel()
            error = future.result()
        if error is not None:
            raise error

    def _fail(self, lease: Lease, error: BaseException) -> None:
        backlog = lease.fail(error)
        what_next = (
            "It is set aside: see `elsai deliveries`." if backlog.is_set_aside else "It will be tried again."
        )
        logger.log(
            logging.ERROR if backlog.is_set_aside else logging.WARNING,
            "Event %d of log %r has not reached %s. %s %s",
            backlog.after + 1,
            self._session_id,
            backlog.subscriber,
            backlog.error,
            what_next,
            exc_info=error if backlog.failures == 1 and backlog.error != str(error) else None,
        )
