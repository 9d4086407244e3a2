"""One set of limits for an agent and its sub-agents, at any depth.

A log counts a sub-agent's spending only when its call ends. Until then it is kept here, where every sub-agent
asks before each model call. They all run on one event loop, which is why nothing here is locked.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import cached_property

from elsai.core.data.limits import first_used_up, less, spent_by
from elsai.core.loop.batch import ToolCall
from elsai.core.state import State
from elsai.runtime.log.child_logs import spending_so_far, uncounted_calls
from elsai.runtime.meters.in_flight import Amounts, CallsInFlight, Room, amounts_in
from elsai.runtime.meters.meter import Billed, Meter
from elsai.stores import Store


class Waits:
    """The time during which any model call within one tool call has been waiting for room."""

    def __init__(self) -> None:
        self._count = 0
        self._seconds = 0.0
        self._since = 0.0

    @contextmanager
    def one_more(self) -> Iterator[None]:
        """Give a `with` block for one wait."""
        self._bring_up_to_date()
        self._count += 1
        try:
            yield
        finally:
            self._bring_up_to_date()
            self._count -= 1

    def take_seconds(self) -> float:
        """Say how much that is, since this was last asked."""
        self._bring_up_to_date()
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _bring_up_to_date(self) -> None:
        now = time.monotonic()
        if self._count:
            self._seconds += now - self._since
        self._since = now


class SharedLimits:
    """A run's limits, which its sub-agents draw on together. `above` is its own share of its caller's."""

    def __init__(self, state: State, above: Meter | None) -> None:
        self.above = above
        self._state = state
        self._unlogged: dict[str | None, dict[str, float]] = {}  # by the call's idempotency key
        self._unlogged_total: dict[str, float] = {}

    def left_by_the_log(self) -> dict[str, float]:
        """Give what the log alone leaves under each limit that is shared, which all but `turns` are."""
        current = self._state.current
        if not current.has_limits:
            return {}
        left = current.left(datetime.now(UTC))
        left.pop("turns", None)
        return left

    def left(self) -> dict[str, float]:
        """Give what is left once the sub-agents that are under way are counted too."""
        return less(self.left_by_the_log(), self._unlogged_total)

    @cached_property
    def room(self) -> Room:
        """The room for its sub-agents' model calls."""
        return Room(CallsInFlight(), self.left)

    def add(self, call: str | None, amounts: Amounts) -> None:
        """Add to what a call's sub-agent has spent."""
        spent = self._unlogged.setdefault(call, {})
        for name, amount in amounts.items():
            spent[name] = spent.get(name, 0) + amount
            self._unlogged_total[name] = self._unlogged_total.get(name, 0) + amount

    def hand_over_to_the_log(self, call: ToolCall) -> None:
        """Forget what a call has spent, as the event that counts it is about to be appended."""
        if call.idempotency_key in self._unlogged:
            for name, amount in self._unlogged.pop(call.idempotency_key).items():
                self._unlogged_total[name] -= amount

    def recall(self, store: Store) -> None:
        """Read what the open calls' sub-agents had spent before this run, paused ones too. This blocks."""
        for call in uncounted_calls(self._state):
            self.add(call.idempotency_key, spent_by(spending_so_far(call, self._state, store)))


class Share(Meter):
    """The meter of one call's sub-agent: its caller's limits, and through those all above."""

    def __init__(self, limits: SharedLimits, call: str) -> None:
        self.waits = Waits()
        self._limits = limits
        self._above = limits.above
        self._call = call

    async def admit(self) -> str | None:
        """Give the stop reason of a limit that is used up, in any run that led to the sub-agent."""
        stop_reason = first_used_up(self._limits.left())
        if stop_reason is None and self._above is not None:
            return await self._above.admit()
        return stop_reason

    def count(self, event: Billed) -> None:
        """Add to what the call has spent, in each of those runs."""
        self._limits.add(self._call, amounts_in(event))
        if self._above is not None:
            self._above.count(event)

    def rooms(self) -> list[Room]:
        """List the room under each of those runs that limits tokens or cost."""
        limits_spending = bool(self._limits.left_by_the_log().keys() - {"seconds"})
        own = [self._limits.room] if limits_spending else []
        return own if self._above is None else [*own, *self._above.rooms()]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Note the wait on this call, and on each call that led to it."""
        with self.waits.one_more(), nullcontext() if self._above is None else self._above.waiting():
            yield
