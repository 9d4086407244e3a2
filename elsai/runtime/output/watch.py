"""Watching a log: what is stored, and then what its run produces, with no gap and no repeat.

A watcher reads the store up to a feed's entry point, and the feed from there. The feed is the run's own if
that is in this process, and else the poller's.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import islice, takewhile
from typing import Any, NamedTuple

from elsai._concurrency.threads import call_store, has_succeeded
from elsai._concurrency.waiters import growing_pauses
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import require_begun_with
from elsai.core.events import Event
from elsai.core.result import AgentResult
from elsai.errors import ConfigError, StoreError
from elsai.runtime.log.intake import due_prompts, rewinds_with_prompts
from elsai.runtime.output.feed import Feed
from elsai.runtime.output.items import RESET, Item, Itemiser
from elsai.runtime.output.live_log import LiveLog
from elsai.runtime.output.poller import join_stored_feed
from elsai.runtime.output.results import typed_result_of
from elsai.stores._types import RESTING_STATUSES
from elsai.tools._output import OutputShape

_EVENTS_PER_READ = 1000


class Seat(NamedTuple):
    """A feed, and its `entry_point` at some earlier time, from which a watcher is to miss no piece."""

    feed: Feed
    entry_point: tuple[int, int]


class Watcher:
    """One reader's place in a log. With no `after`, it begins where the latest invocation does.

    A log that has other `labels` than these is refused.
    """

    def __init__(
        self,
        live: LiveLog,
        after: int | None,
        output: OutputShape | None,
        labels: FrozenDict,
        seat: Seat | None = None,
    ) -> None:
        self._live = live
        self._store = live.store
        self._after = after
        self._output = output
        self._labels = labels
        self._seat = seat
        self._seq = 0  # of the last event that it has had
        self._itemiser = Itemiser(with_events=True)

    async def items(self) -> AsyncGenerator[Item, None]:
        """Yield items until the invocation ends, pauses, sleeps or has no writer, and last its result."""
        feed = await self._join()
        try:
            if self._after is None:
                await feed.wait_for_opening()
            await self._require_own_labels()
            self._seq = feed.start if self._after is None else self._after
            async with aclosing(self._follow(feed)) as items:
                async for item in items:
                    if "event" in item and item["event"].seq == 1:  # of a log that has only just begun
                        await self._require_own_labels()
                    yield item
        finally:
            feed.watchers.discard(self)
        if feed.error is not None:
            raise feed.error
        await self._require_own_labels()
        yield {"result": feed.result or await call_store(self._store, self._stored_result, feed.seq)}

    async def _require_own_labels(self) -> None:
        if self._labels:
            state = await call_store(self._store, self._live.latest_state)
            if state.seq:
                require_begun_with(self._labels, state.fixed_labels, self._live.session_id)

    async def _join(self) -> Feed:
        live = self._live
        if self._seat is not None:
            self._seat.feed.watchers.add(self)
            return self._seat.feed
        if live.activity.run is None:
            await asyncio.sleep(0)  # a call whose task has only just been made gets to begin
        for pause in growing_pauses():
            if (run := await live.activity.settled_run()) is not None:
                run.feed.watchers.add(self)
                return run.feed
            if self._after is not None or not await call_store(self._store, self._awaits_a_worker):
                break
            await asyncio.sleep(pause)
        joining = asyncio.ensure_future(call_store(self._store, join_stored_feed, live, self))
        try:
            return await asyncio.shield(joining)
        except asyncio.CancelledError:
            joining.add_done_callback(self._leave_unread)
            raise

    def _awaits_a_worker(self) -> bool:
        """Whether something was submitted that the log can take now, so that its last result is outdated."""
        head = self._store.head(self._live.session_id)
        if head.plan.agent is None or head.listed_status in ("running", "stuck"):
            return False
        if head.status in RESTING_STATUSES:
            return bool(self._store.waiting(head.session_id, "urgent", 1))
        if head.status == "unfinished":
            return False
        log = head.session_id
        return bool(due_prompts(self._store, log, 1) or rewinds_with_prompts(self._store, log))

    def _leave_unread(self, joining: "asyncio.Future[Feed]") -> None:
        if has_succeeded(joining):
            joining.result().watchers.discard(self)

    async def _follow(self, feed: Feed) -> AsyncGenerator[Item, None]:
        """Yield all that the feed has and will have, and from the store whatever it no longer has."""
        number, feed_seq = feed.entry_point if self._seat is None else self._seat.entry_point
        while True:
            while self._seq < feed_seq:
                for event in await call_store(self._store, self._read_up_to, feed_seq):
                    self._seq = event.seq
                    for item in self._itemiser.items_of(event):
                        yield item

            while True:
                was_closed = feed.is_closed  # before looking, so that the last entries are not missed
                entries = feed.entries_from(number)
                if entries is None:
                    break
                if was_closed and not entries:
                    return
                for entry in entries:
                    is_new = feed_seq >= self._seq  # the watcher may have asked to begin later
                    if isinstance(entry, Event):
                        feed_seq = entry.seq
                        self._seq = max(self._seq, feed_seq)
                    for item in self._itemiser.items_of(entry) if is_new else ():
                        yield item
                number += len(entries)
                await feed.wait_for(number)

            self._itemiser.has_open_reply = False
            yield dict(RESET)
            number, feed_seq = feed.entry_point

    def _read_up_to(self, last_seq: int) -> list[Event]:
        stored = self._store.read(self._live.session_id, self._seq)
        events = list(takewhile(lambda event: event.seq <= last_seq, islice(stored, _EVENTS_PER_READ)))
        if not events:
            raise StoreError(f"Log {self._live.session_id!r} was deleted while it was being watched.")
        return events

    def _stored_result(self, seq: int) -> AgentResult[Any]:
        live = self._live
        with live.lock:
            state = live.reader.refresh(last_seq=seq)
            if not state.invocation:
                raise ConfigError(f"There is nothing to watch: log {live.session_id!r} has no invocation.")
            return typed_result_of(state, self._output, self._store.head(live.session_id))
