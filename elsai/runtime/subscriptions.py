"""Subscribers: they see every committed event, in order, and cannot alter the run."""

import asyncio
import inspect
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Iterable, Sequence

from elsai.core.events import Event, type_name
from elsai.errors import ConfigError
from elsai.hooks._registry import Hook
from elsai.runtime.bridge import run_sync, running_loop

QUEUE_LIMIT = 256

logger = logging.getLogger("elsai")


class Subscription:
    """The handle that `Agent.subscribe` returns."""

    def __init__(self, owner: "Subscribers", subscriber: Hook, after: int | None) -> None:
        self._owner, self._subscriber = owner, subscriber
        self._seen = after  # None for one that wants only what this agent writes
        self._backlog: list[Event] | None = None if after is None else []  # held while it catches up
        self._queue: deque[tuple[Event, Awaitable[object]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._closed = False

    def close(self) -> None:
        """Stop getting events. Those already queued are still delivered."""
        self._closed = True
        self._owner.remove(self)

    def _offer(self, events: Iterable[Event]) -> None:
        if self._backlog is not None:
            with self._owner.lock:
                if self._backlog is not None:
                    self._backlog += events
                    return
        self._deliver(events)

    def _catch_up(self, stored: Iterable[Event]) -> None:
        self._deliver(stored)
        while True:
            with self._owner.lock:
                held, self._backlog = self._backlog, [] if self._backlog else None
            if not held:
                return
            self._deliver(held)

    def _deliver(self, events: Iterable[Event]) -> None:
        subscriber = self._subscriber
        for event in events:
            if self._seen is not None:
                if event.seq <= self._seen:
                    continue
                self._seen = event.seq
            if isinstance(event, subscriber.types) and not self._closed:
                try:
                    outcome = subscriber.callback(event)
                except Exception:
                    report(subscriber, event)
                else:
                    if outcome is not None and inspect.isawaitable(outcome):
                        self._queue.append((event, outcome))
        if self._queue and (self._worker is None or self._worker.done()):
            if (loop := running_loop()) is None:
                run_sync(self._work)
            else:
                self._worker = loop.create_task(self._work())
                self._owner.working.add(self)

    async def _work(self) -> None:
        try:
            while self._queue:
                event, outcome = self._queue.popleft()
                try:
                    await outcome
                except Exception:
                    report(self._subscriber, event)
        finally:
            self._owner.working.discard(self)


class Subscribers:
    def __init__(self, subscribers: Iterable[Hook] = ()) -> None:
        self.lock = threading.Lock()
        self.working: set[Subscription] = set()
        self._all: tuple[Subscription, ...] = ()
        for subscriber in subscribers:
            self.add(subscriber)

    def add(self, subscriber: Hook, after: int | None = None, stored: Iterable[Event] = ()) -> Subscription:
        """`stored` must be read lazily: whatever it misses is then certain to be published."""
        if subscriber.takes_context:
            raise ConfigError(f"The subscriber {subscriber.name} must take only the event.")
        subscription = Subscription(self, subscriber, after)
        with self.lock:
            self._all += (subscription,)
        if after is not None:
            try:
                subscription._catch_up(stored)
            except BaseException:
                subscription.close()
                raise
        return subscription

    def remove(self, subscription: Subscription) -> None:
        with self.lock:
            self._all = tuple(other for other in self._all if other is not subscription)

    def publish(self, events: Sequence[Event]) -> None:
        for subscription in self._all:
            subscription._offer(events)

    def oldest_seen(self) -> int | None:
        """How far the subscribers that follow the whole log have got."""
        return min((s._seen for s in self._all if s._seen is not None), default=None)

    def publish_missed(self, events: Sequence[Event]) -> None:
        """Events that another writer stored."""
        for subscription in self._all:
            if subscription._seen is not None:
                subscription._offer(events)

    async def drain(self, over: int = -1) -> None:
        """Wait for the async subscribers that have more than `over` events queued."""
        loop = asyncio.get_running_loop()
        for subscription in list(self.working):
            worker = subscription._worker
            if worker is not None and worker.get_loop() is loop and len(subscription._queue) > over:
                await asyncio.wait([worker])


def report(callback: Hook, event: Event) -> None:
    logger.exception("%s failed on event %d (%s)", callback.name, event.seq, type_name(event))
