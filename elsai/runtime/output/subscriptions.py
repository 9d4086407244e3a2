"""Subscribers: they see every committed event, in order, and cannot alter the run."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TypeAlias

from msgspec import Struct

from elsai._concurrency.fork import ForkSafeLock
from elsai._concurrency.loops import is_being_cancelled, run_sync, running_loop
from elsai.core.events import Event, type_name
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.hooks._registry import Hook
from elsai.runtime.output.catching_up import Record, record_of
from elsai.stores._tail import Position, Tail
from elsai.stores.contract import Head

QUEUE_LIMIT = 256
_STUCK_SECONDS = 1  # on one event

TailAt: TypeAlias = Callable[[Position], Tail]
"""Gives a reader of one log, from some position in it."""

_PUBLISHED: ContextVar[State | None] = ContextVar("elsai_published", default=None)

logger = logging.getLogger("elsai")
_lock = ForkSafeLock()  # never held while a subscriber runs, so one serves all


def labels_at(event: Event) -> Mapping[str, str]:
    """Give the labels of the log whose event a subscriber is being given. One that catches up gets none."""
    state = _PUBLISHED.get()
    return state.labels if state is not None and state.session_id == event.session_id else {}


class Subscription:
    """The handle that `Agent.subscribe` returns."""

    def __init__(self, on_close: Callable[[], None]) -> None:
        self._on_close = on_close

    def close(self) -> None:
        """Stop getting events. Those already queued are still delivered."""
        self._on_close()


class _Subscriber(Struct, eq=False):
    """A callback. A template shares it with the sessions made from it, so closing it ends it for all."""

    hook: Hook
    is_closed: bool = False


class _Channel:
    """Gives one subscriber the events that this session writes. An async one gets them through a queue."""

    def __init__(self, subscriber: _Subscriber, working: "dict[_Channel, None]") -> None:
        self.subscriber = subscriber
        self.queue: deque[tuple[Event, Awaitable[object]]] = deque()
        self.worker: asyncio.Task[None] | None = None
        self._working = working

    def offer(self, events: Iterable[Event]) -> None:
        """Call the subscriber on each event that it asked for."""
        subscriber = self.subscriber
        hook = subscriber.hook
        for event in events:
            if subscriber.is_closed or not isinstance(event, hook.types):
                continue
            try:
                outcome = hook.callback(event)
            except (Exception, asyncio.CancelledError):
                report_failure(hook, event)
                continue
            if outcome is not None and inspect.isawaitable(outcome):
                self.queue.append((event, outcome))
        if self.queue:
            self._start_worker()

    async def finish_unless_stuck(self) -> None:
        """Wait for the queue to be worked off, for as long as it gets shorter. The worker is left running."""
        while self.worker is not None and not self.worker.done():
            queued = len(self.queue)
            await asyncio.wait([self.worker], timeout=_STUCK_SECONDS)
            if not self.worker.done() and len(self.queue) >= queued:
                name = self.subscriber.hook.name
                logger.warning(
                    "The run has stopped without waiting for %s, which is %d events behind.", name, queued + 1
                )
                return

    def _start_worker(self) -> None:
        if self.worker is not None and not self.worker.done():
            return
        loop = running_loop()
        if loop is None:
            run_sync(self._work)
        else:
            self.worker = loop.create_task(self._work())
            self._working[self] = None

    async def _work(self) -> None:
        try:
            while self.queue:
                event, outcome = self.queue.popleft()
                try:
                    await outcome
                except (Exception, asyncio.CancelledError) as error:
                    if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
                        raise
                    report_failure(self.subscriber.hook, event)
        finally:
            self._working.pop(self, None)


class _WholeLogChannel(_Channel):
    """Gives one subscriber every event of the log past some `seq`, whoever wrote it, once."""

    def __init__(self, subscriber: _Subscriber, working: dict[_Channel, None], tail: Tail) -> None:
        super().__init__(subscriber, working)
        self._tail = tail
        self._held: list[Event] | None = []  # new events wait here until it has had the stored ones

    def offer(self, events: Iterable[Event]) -> None:
        """Deliver the events that it has not had, unless older ones must come first."""
        with _lock:
            if self._held is not None:
                self._held += events
                return
        super().offer(self._unseen(events))

    def catch_up(self) -> None:
        """Deliver the stored events, and then those that were published meanwhile."""
        events = self._tail.read()
        while True:
            super().offer(events)
            with _lock:
                if not self._held:
                    self._held = None
                    return
                events = self._unseen(self._held)
                self._held = []

    def read_missed(self, head: Head) -> list[Event]:
        """Read what other writers have stored. If the log was deleted and begun again, that is all of it."""
        events = list(self._tail.read(head))
        if events:
            self._tail.position = Position(events[0].seq - 1)  # until they are offered
        return events

    def _unseen(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if event.seq > self._tail.position.seq:
                self._tail.position = Position(event.seq, event.time)
                yield event


class _RecordChannel(_Channel):
    """Keeps the whole log in a subscriber's record.

    Other sessions and processes write to the record too, and a write may fail. So at each commit, it is the
    record that says how far it has got.
    """

    def __init__(
        self, subscriber: _Subscriber, working: dict[_Channel, None], record: Record, tail_at: TailAt
    ) -> None:
        super().__init__(subscriber, working)
        self._record = record
        self._tail_at = tail_at
        self._known = Position()  # an event that the log is known to have, so that it need not be read

    def offer(self, events: Iterable[Event]) -> None:
        """Add a commit's events, after any that the record lacks."""
        new = list(events)
        if not new or self.subscriber.is_closed:
            return
        try:
            if new[0].seq == 1 or not self._record.can_be_read_back():
                self._record.append(new)
            else:
                self._record.extend(new[0].session_id, partial(self._events_past, new, new[0].seq - 1))
        except Exception:
            report_failure(self.subscriber.hook, new[0])
        self._known = Position(new[-1].seq, new[-1].time)

    def catch_up_with(self, head: Head) -> None:
        """Add what the record lacks of a log that has just been claimed. This blocks."""
        if not head.seq or self.subscriber.is_closed or not self._record.can_be_read_back():
            return
        self._known = Position(head.seq, head.updated)
        try:
            self._record.extend(head.session_id, partial(self._events_past, [], head.seq))
        except Exception:
            logger.exception("%s could not catch up with log %r", self.subscriber.hook.name, head.session_id)

    def _events_past(self, new: list[Event], seq_before_new: int, place: Position) -> list[Event]:
        has_all_before_new = place == self._known and place.seq == seq_before_new
        if has_all_before_new:
            return new
        return list(self._tail_at(place).read())


Missed: TypeAlias = list[tuple[_Channel, list[Event]]]


class Subscribers:
    """The subscribers of one session. `tail_at` reads its log, for those that keep whole logs."""

    def __init__(self, hooks: Iterable[Hook] = (), tail_at: TailAt | None = None) -> None:
        self._tail_at = tail_at
        self._working: dict[_Channel, None] = {}
        self._channels: tuple[_Channel, ...] = ()
        for hook in hooks:
            self.add(hook)

    def copy(self, tail_at: TailAt) -> "Subscribers":
        """Give the same subscribers, for a session on another log."""
        return Subscribers.sharing((channel.subscriber for channel in self._channels), tail_at)

    @classmethod
    def sharing(cls, subscribers: Iterable[_Subscriber], tail_at: TailAt) -> "Subscribers":
        """Give channels of their own to subscribers that another session has too."""
        made = cls((), tail_at)
        made._channels = tuple(made._channel_for(subscriber) for subscriber in subscribers)
        return made

    def add(self, hook: Hook) -> Subscription:
        """Add a subscriber to what this session writes from now on."""
        return self._add(self._channel_for(_subscriber_of(hook)))

    def follow(self, hook: Hook, tail: Tail) -> Subscription:
        """Add a subscriber to the whole log, and first give it the stored events that the tail has."""
        channel = _WholeLogChannel(_subscriber_of(hook), self._working, tail)
        subscription = self._add(channel)  # before reading, so that whatever the read misses is published
        try:
            channel.catch_up()
        except BaseException:
            subscription.close()
            raise
        return subscription

    def publish(self, events: Sequence[Event], state: State) -> None:
        """Give every subscriber the events of a commit, which have led to this state."""
        if self._channels:
            token = _PUBLISHED.set(state)
            try:
                for channel in self._channels:
                    channel.offer(events)
            finally:
                _PUBLISHED.reset(token)

    @property
    def may_have_missed_events(self) -> bool:
        """Whether any is to get what other writers have stored."""
        return any(isinstance(channel, (_WholeLogChannel, _RecordChannel)) for channel in self._channels)

    def read_missed(self, head: Head) -> Missed:
        """Read what those who follow the whole log have missed of it. This blocks.

        Records get theirs at once, since writing to them blocks too.
        """
        for channel in self._channels:
            if isinstance(channel, _RecordChannel):
                channel.catch_up_with(head)
        return [
            (channel, channel.read_missed(head))
            for channel in self._channels
            if isinstance(channel, _WholeLogChannel)
        ]

    def publish_missed(self, missed: Missed) -> None:
        """Deliver what `read_missed` gave."""
        for channel, events in missed:
            channel.offer(events)

    @property
    def are_working(self) -> bool:
        """Whether an async subscriber has events that it has not finished with."""
        return bool(self._working)

    async def drain(self, *, only_full_queues: bool = False) -> None:
        """Wait for the async subscribers on this event loop to finish with their events."""
        loop = asyncio.get_running_loop()
        for channel in list(self._working):
            has_room = len(channel.queue) <= QUEUE_LIMIT
            if only_full_queues and has_room:
                continue
            if channel.worker is not None and channel.worker.get_loop() is loop:
                await asyncio.wait([channel.worker])

    async def drain_unless_stuck(self) -> None:
        """Wait like `drain`, but give up on each subscriber that takes too long over one event."""
        loop = asyncio.get_running_loop()
        channels = [
            channel for channel in list(self._working) if channel.worker and channel.worker.get_loop() is loop
        ]
        await asyncio.gather(*(channel.finish_unless_stuck() for channel in channels))

    def _channel_for(self, subscriber: _Subscriber) -> _Channel:
        record = record_of(subscriber.hook)
        if record is None or self._tail_at is None:
            return _Channel(subscriber, self._working)
        return _RecordChannel(subscriber, self._working, record, self._tail_at)

    def _add(self, channel: _Channel) -> Subscription:
        with _lock:
            self._channels += (channel,)
        return Subscription(partial(self._remove, channel))

    def _remove(self, channel: _Channel) -> None:
        channel.subscriber.is_closed = True
        with _lock:
            self._channels = tuple(other for other in self._channels if other is not channel)


def _subscriber_of(hook: Hook) -> _Subscriber:
    if hook.takes_context:
        raise ConfigError(f"The subscriber {hook.name} must take only the event.")
    return _Subscriber(hook)


def report_failure(hook: Hook, event: Event) -> None:
    """Log the exception being handled, which came from a callback that only observes."""
    logger.exception("%s failed on event %d (%s)", hook.name, event.seq, type_name(event))
