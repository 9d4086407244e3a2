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
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from hashlib import sha256
from itertools import chain, islice
from typing import Any

from elsai._concurrency.fork import reset_in_child
from elsai._concurrency.loops import run_sync
from elsai.core.data.frozen import FrozenDict
from elsai.core.events import Event
from elsai.errors import ConflictError, LogFormatError
from elsai.runtime.delivery.context import DeliveryContext
from elsai.runtime.delivery.guarding import GuardedEvents
from elsai.runtime.delivery.lease import Lease
from elsai.runtime.delivery.subscriber import Recipient
from elsai.stores import Store

_EVENTS_IN_HAND = 1024  # a subscriber that falls further behind is served from the store
_EVENTS_IN_A_PAGE = 64
_MOST_STRAGGLERS = 256  # for one subscriber
_POLL_SECONDS = 1
_IDLE_SECONDS = 5
_REST_SECONDS = 0.01  # between rounds, so that a busy run does not wake the thread for every commit

logger = logging.getLogger("elsai")

_STRAGGLERS: "dict[str, set[Courier]]" = {}
"""By subscriber, the couriers that are still at work, though their runs are over and no caller waits."""
reset_in_child(_STRAGGLERS.clear)


def stragglers_on(loop: asyncio.AbstractEventLoop, store: Store) -> "list[Courier]":
    """List the couriers that the worker on this loop and store is to wait for when it stops."""
    everyone = [each for of_a_kind in _STRAGGLERS.copy().values() for each in of_a_kind.copy()]
    return [each for each in everyone if each.loop is loop and each.store.identity == store.identity]


def is_swamped(recipient: Recipient) -> bool:
    """Whether a subscriber is so far behind a worker's runs that further ones must not get a thread each."""
    return len(_STRAGGLERS.get(recipient.kind, ())) >= _MOST_STRAGGLERS


class Courier:
    """Delivers what it is offered until it is closed, then all else that is owed, and then it is `done`.

    An async callback runs on `loop`, while there is one. With `is_eager`, its first try ignores a backoff.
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
        self.error: Exception | None = None
        """What has kept it from its last round, such as a failure of the store."""
        self._recipient = recipient
        self._session_id = session_id
        self._is_eager = is_eager
        self._in_hand: deque[Event] = deque(maxlen=_EVENTS_IN_HAND)
        self._last_offered = 0
        self._news = threading.Event()
        self._closed = threading.Event()
        self._lease: Lease | None = None
        self._awaited: Future[BaseException | None] | None = None
        self._has_started = False
        self._must_stop = False

    def offer(self, events: Sequence[Event], *, are_of_interest: bool) -> None:
        """Take the events of a commit."""
        if events and (are_of_interest or self._has_started):
            self._in_hand.extend(events)
            self._last_offered = events[-1].seq
        if are_of_interest:
            self._wake()

    def close(self, *, even_if_idle: bool, is_waited_for: bool) -> None:
        """Say that nothing more is offered. With `even_if_idle` it looks for a backlog in any case."""
        if not (self._has_started or even_if_idle):
            self.done.set_result(None)
            return
        if not is_waited_for:
            _STRAGGLERS.setdefault(self._recipient.kind, set()).add(self)
        self._closed.set()
        self._wake()

    def stop(self) -> None:
        """Have it leave the rest to others. A sync callback finishes first, and an async one is cancelled."""
        self._must_stop = True
        if (awaited := self._awaited) is not None:
            awaited.cancel()

    def _wake(self) -> None:
        if not self._news.is_set():
            self._news.set()
        if self._has_started:
            return
        try:
            threading.Thread(target=self._work, name="elsai-delivery", daemon=True).start()
            self._has_started = True
        except RuntimeError as error:  # there is no thread to be had, which must not end the run
            if self._closed.is_set():
                self._note(error)
                self._end()

    def _work(self) -> None:
        try:
            is_the_last_round = False
            while not is_the_last_round:
                has_news = self._news.wait(_POLL_SECONDS if self._lease is None else _IDLE_SECONDS)
                self._news.clear()
                is_the_last_round = self._closed.is_set()
                self._make_a_round(is_the_last=is_the_last_round, has_news=has_news)
                self._closed.wait(_REST_SECONDS)
        finally:
            self._end()

    def _end(self) -> None:
        _STRAGGLERS.get(self._recipient.kind, set()).discard(self)
        self.done.set_result(None)

    def _make_a_round(self, *, is_the_last: bool, has_news: bool) -> None:
        """Deliver what there is. If the store fails, the backlog is due again once its lease has lapsed."""
        try:
            lease = self._lease = self._lease or self._take_the_lease()
            if lease is not None:
                to_the_end = is_the_last or (not has_news and self._has_another_writer())
                if not self._deliver(lease, to_the_end=to_the_end):
                    self._lease = None
            self.error = None
        except Exception as error:
            lease, self._lease = self._lease, None
            if lease is not None:
                with suppress(Exception):
                    lease.give_back()
            if not isinstance(error, ConflictError):  # which says that another has it, or the log is gone
                self._note(error)

    def _note(self, error: Exception) -> None:
        if self.error is None:
            logger.warning("Could not go on with the deliveries of log %r. %s", self._session_id, error)
        self.error = error

    def _take_the_lease(self) -> Lease | None:
        is_eager, self._is_eager = self._is_eager, False
        return Lease.take(self.store, self._recipient.kind, self._session_id, self.holder, is_eager=is_eager)

    def _has_another_writer(self) -> bool:
        """Whether the log has gone on without its run, as when that is frozen and was taken over."""
        return self.store.head(self._session_id).seq > self._last_offered

    def _deliver(self, lease: Lease, *, to_the_end: bool) -> bool:
        """Deliver what was offered, or all that is owed. Say whether it still holds the lease."""
        unjudged = self._offered_events(lease)
        while True:
            events = GuardedEvents(unjudged, lease.backlog.guarding, self._recipient)
            if not self._deliver_each(lease, events):
                return False
            if not to_the_end or lease.finish(events.last_read):
                return not to_the_end
            unjudged = self._stored_events(lease)

    def _offered_events(self, lease: Lease) -> Iterable[Event]:
        """Give those in hand, unless some are missing: older ones, or those of a try that has failed."""
        after, last_offered = lease.backlog.after, self._last_offered
        taken = [self._in_hand.popleft() for _ in range(len(self._in_hand))]
        events = [event for event in taken if event.seq > after]
        if events:
            has_all = (events[0].seq, events[-1].seq) == (after + 1, after + len(events))
        else:
            has_all = after >= last_offered
        return events if has_all else self._stored_events(lease)

    def _stored_events(self, lease: Lease) -> Iterator[Event]:
        """Read what is owed. If the log was erased, another may have its name, so this then raises."""
        events = iter(self.store.read(self._session_id, lease.backlog.after))
        first = list(islice(events, 1))
        lease.require_its_record()
        yield from chain(first, events)

    def _deliver_each(self, lease: Lease, events: Iterable[Event]) -> bool:
        """Say whether all have arrived. If not, it has let go of the lease."""
        try:
            for page in _pages_of(events):
                while page:
                    if self._must_stop:
                        lease.give_back()
                        return False
                    lease.confirm()
                    if not self._try(lease, page):
                        return False
        except LogFormatError as error:
            self._fail(lease, error)
            return False
        return True

    def _try(self, lease: Lease, page: deque[Event]) -> bool:
        """Deliver from a page, and say whether no call failed. If one did, it has let go of the lease.

        An async function makes the rest of the page's calls on its event loop, to spare a trip for each.
        """
        calls = self._calls(lease, page)
        try:
            for outcome in calls:
                if outcome is not None and inspect.isawaitable(outcome):
                    self._await(chain([outcome], calls if self._recipient.is_async else ()))
        except BaseException as error:  # in this thread, even SystemExit ends only the callback
            if self._must_stop:
                lease.give_back()
            else:
                self._fail(lease, error)
            return False
        return True

    def _calls(self, lease: Lease, page: deque[Event]) -> Iterator[Any]:
        """Give what the callback returns for each event, which has arrived once the next is asked for.

        It ends early when the lease needs confirming, so it never waits for the store.
        """
        recipient = self._recipient
        while page and lease.is_surely_held and not self._must_stop:
            event = page[0]
            if lease.backlog.covers(event):
                recipient.require_same_agent(lease.backlog)
                if recipient.wants(event):
                    yield recipient.call(event, self._context_for(lease, event))
            lease.pass_event(page.popleft())

    def _context_for(self, lease: Lease, event: Event) -> DeliveryContext:
        """Make the context. Its key has the event's time, since a log's name may be used again.

        It lacks the agent's name, so namesakes on a caller and its sub-agent only repeat an event.
        """
        backlog = lease.backlog
        identity = [backlog.subscriber, event.session_id, event.seq, event.time.timestamp()]
        key = sha256(ascii(identity).encode()).hexdigest()[:32]
        labels = FrozenDict(backlog.labels_at(event))
        return DeliveryContext(
            key,
            labels,
            backlog.parent,
            backlog.failures + 1,
            store=self.store,
            _output=self._recipient.output,
        )

    def _await(self, outcomes: Iterable[Awaitable[object]]) -> None:
        """Await these in turn, on its loop while that runs, and else on a borrowed one."""

        async def awaited() -> BaseException | None:
            try:
                for outcome in outcomes:
                    await outcome
            except (KeyboardInterrupt, SystemExit) as error:  # out of a task, these would end the event loop
                return error
            return None

        if self.loop is None or not self.loop.is_running():
            error = run_sync(awaited)
        else:
            future = self._awaited = asyncio.run_coroutine_threadsafe(awaited(), self.loop)
            while wait([future], _POLL_SECONDS).not_done and not future.cancelled():
                if self._must_stop or not self.loop.is_running():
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


def _pages_of(events: Iterable[Event]) -> Iterator[deque[Event]]:
    """Split events into pages. If the log is damaged, give the events before that, and then raise."""
    rest = iter(events)
    while True:
        page: deque[Event] = deque()
        try:
            page.extend(islice(rest, _EVENTS_IN_A_PAGE))
        except LogFormatError:
            yield page
            raise
        if not page:
            return
        yield page
