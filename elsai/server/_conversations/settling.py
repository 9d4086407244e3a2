"""Waiting until a log has taken an order."""

import asyncio
import time
from collections.abc import Mapping
from itertools import repeat
from math import inf

from elsai._concurrency.waiters import LONGEST_PAUSE_SECONDS, growing_pauses
from elsai.errors import ConfigError
from elsai.runtime.effects.answers import TOO_LATE
from elsai.runtime.log.rewinds import Reason
from elsai.runtime.output.watch import Seat
from elsai.runtime.sending import CANCELLED
from elsai.scheduling.drive import NOT_OPEN, OVERTAKEN
from elsai.server._conversations.reader import Reader
from elsai.server._conversations.refusals import Refusal, cannot_go_back, too_late
from elsai.stores.contract import Order, Settlement


class SettlementWaiter:
    """One request's wait. It takes a `seat` at the run as that begins here, so as to miss no piece of it."""

    def __init__(self, reader: Reader) -> None:
        self.seat: Seat | None = None
        self._reader = reader
        self._settled_here: Mapping[str, Settlement] = {}
        self._news = asyncio.Event()

    async def wait(
        self, order: Order, driving: asyncio.Task[None] | None = None, seconds: float = inf
    ) -> Order:
        """Give the order once it is settled, or as it is after so many seconds, or if its log is stuck.

        With the task that is `driving` the log here, the wait ends when that does.
        """
        if order.settlement is not None:
            return order
        deadline = time.monotonic() + seconds
        pauses = growing_pauses() if driving is None else repeat(LONGEST_PAUSE_SECONDS)
        listening = asyncio.create_task(self._listen_to_runs())
        if driving is not None:
            driving.add_done_callback(self._wake)
        try:
            while True:
                await self._wait_for_news(next(pauses))
                if (settlement := self._settled_here.get(order.id)) is not None:
                    return order._replace(content=None, settlement=settlement)
                is_the_last_look = time.monotonic() > deadline or (driving is not None and driving.done())
                order, is_stuck = await self._reader.call(self._look_again, order)
                if order.settlement is not None or is_stuck or is_the_last_look:
                    return order
        finally:
            listening.cancel()
            if driving is not None:
                driving.remove_done_callback(self._wake)

    def look_at(self, order: Order) -> Order:
        """Give the order as it is now. This blocks."""
        return self._look_again(order)[0]

    def _look_again(self, order: Order) -> tuple[Order, bool]:
        live = self._reader.live
        stored = live.store.order(live.session_id, order.id)
        if stored is None:
            raise Refusal(404, "This session has been erased.")
        is_stuck = stored.settlement is None and live.store.head(live.session_id).listed_status == "stuck"
        return stored, is_stuck

    async def _wait_for_news(self, seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds, self._news.set)
        try:
            await self._news.wait()
        finally:
            timer.cancel()
        self._news.clear()

    async def _listen_to_runs(self) -> None:
        """Any commit of a run in this process may be the one that settles the order."""
        while True:
            run = await self._reader.live.activity.next_run()
            feed = run.feed
            self._settled_here = run.settled
            self.seat = Seat(feed, feed.entry_point)
            while not feed.is_closed:
                await feed.wait_past(feed.seq)
                self._news.set()

    def _wake(self, _: object) -> None:
        self._news.set()


def seq_before(order: Order) -> int | None:
    """Give the `seq` past which a log has taken an order, or `None` while that waits. Raise its refusal.

    Any other reason than these may tell of keys, servers and prices, so it is a `ConfigError`.
    """
    settlement = order.settlement
    if settlement is None:
        return None
    if settlement.refusal is None:
        return settlement.seq
    if settlement.refusal in (NOT_OPEN, OVERTAKEN, CANCELLED.refusal):
        raise Refusal(409, settlement.refusal)
    if settlement.refusal in list(Reason):
        raise cannot_go_back(Reason(settlement.refusal))
    if TOO_LATE in settlement.refusal:
        raise too_late()
    raise ConfigError(settlement.refusal)
