"""Model calls that are in flight under a limit which many share.

What a call costs is known only when it ends. Until then it counts at an estimate, and a call that only those
estimates stand in the way of waits for them. So however many begin at once, the limit is overshot by about
one call. They may run on any thread's event loop.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeAlias

from msgspec import Struct

from elsai._concurrency.fork import ForkSafeLock
from elsai.core.data.limits import first_used_up, less
from elsai.core.data.model import Charge, ModelRequest
from elsai.core.events import AfterModelCallEvent, ResumedEvent
from elsai.models._model import longest_reply_of, model_name
from elsai.models._pricing import Pricing, guess_usage

Amounts: TypeAlias = Mapping[str, float]
"""Tokens and dollars, by the names of their limits."""

_LARGEST_USAGE = {"inputTokens": 1_000_000, "outputTokens": 64_000}
"""What a model's call counts as until one has ended, since nothing else says how much it takes."""
_LONG_REPLY = 8192
"""The tokens that any reply counts as at least, since short replies are no promise of the next."""

_lock = ForkSafeLock()  # one for all, since a call takes its place under several limits at once
_ENCLOSING = ContextVar[tuple["Reservation", ...]]("elsai_reservations", default=())
"""Those of the runs within whose hooks or models the running code is."""


class _Waiter:
    """A task that waits for room."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._is_woken = asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(self._is_woken.set)

    async def sleep(self, seconds: float | None) -> bool:
        """Say whether it was woken within that time."""
        try:
            async with asyncio.timeout(seconds):
                await self._is_woken.wait()
        except TimeoutError:
            return False
        self._is_woken.clear()
        return True


class CallsInFlight:
    """The calls that draw on the same tokens or dollars.

    With `patience`, one waiting call goes ahead after so many seconds in which none has ended. That is for
    unrelated runs, one of which may never end, as when nobody reads its stream. With `at_worst`, each call
    counts at the most that it can take, and not at what is likely.
    """

    def __init__(self, *, patience: float | None = None, at_worst: bool = False) -> None:
        self._at_worst = at_worst
        self._patience = patience
        self._estimates: dict[Reservation, Amounts] = {}
        self._not_estimated: set[Reservation] = set()  # until another needs room, as that reads the request
        self._reserved: dict[str, float] = {}
        self._largest: dict[str, Amounts] = {}  # of the calls that have ended, by model
        self._waiters: dict[_Waiter, None] = {}  # in order. An ending wakes the first, and that one the next.

    def may_take_all(self, left: Callable[[], Amounts]) -> bool:
        """Whether a limit has something `left`, which these calls may take all of."""
        with _lock:
            while self._not_estimated:
                self._estimate(self._not_estimated.pop())
            if not self._estimates:
                return False
            amounts = left()
            return first_used_up(amounts) is None and first_used_up(less(amounts, self._reserved)) is not None

    async def wait_for_room(self, left: Callable[[], Amounts]) -> bool:
        """Wait until there is room for a call, or certainly none. Give `False` if patience ran out first."""
        waiter = _Waiter()
        with _lock:
            self._waiters[waiter] = None
        try:
            while self.may_take_all(left):
                was_woken = await waiter.sleep(self._patience)
                if not was_woken and self._first_waiter() is waiter:
                    return False
            return True
        finally:
            with _lock:
                del self._waiters[waiter]
                self._wake_the_first()

    def add(self, call: "Reservation") -> None:
        """Count a call that begins."""
        with _lock:
            self._not_estimated.add(call)

    def remove(self, call: "Reservation") -> None:
        """Stop counting a call, which has ended."""
        with _lock:
            self._not_estimated.discard(call)
            if call in self._estimates:
                self._reserved = less(self._reserved, self._estimates.pop(call))
                self._wake_the_first()

    def learn(self, model: str, taken: Amounts) -> None:
        """Note what a call of this model has really taken."""
        with _lock:
            is_the_first = model not in self._largest
            self._largest[model] = _most(taken, self._largest.get(model, {}))
            if is_the_first:
                self._estimate_anew()

    def estimate_of(self, call: "Reservation") -> Amounts:
        """Give what a call counts as among these."""
        largest = self._largest.get(call.model_name)
        return call.at_worst(largest) if self._at_worst else call.estimate(largest)

    def _estimate_anew(self) -> None:
        self._not_estimated.update(self._estimates)
        self._estimates.clear()
        self._reserved = {}
        self._wake_the_first()

    def _estimate(self, call: "Reservation") -> None:
        estimate = self._estimates[call] = self.estimate_of(call)
        for name, amount in estimate.items():
            self._reserved[name] = self._reserved.get(name, 0) + amount

    def _first_waiter(self) -> _Waiter | None:
        with _lock:
            return next(iter(self._waiters), None)

    def _wake_the_first(self) -> None:
        if (waiter := self._first_waiter()) is not None:
            waiter.wake()


class Room(Struct, frozen=True):
    """Where a model call needs a place: among `calls`, within what its limits have `left` for them all."""

    calls: CallsInFlight
    left: Callable[[], Amounts]


class Reservation:
    """One model call's place under all the limits that it shares. Release it once the call is counted."""

    def __init__(self, rooms: Sequence[Room], model: object, request: ModelRequest, pricing: Pricing) -> None:
        self.model_name = model_name(model)
        self._rooms = rooms
        self._model = model
        self._request = request
        self._pricing = pricing
        self.is_held = False

    def take_if_free(self) -> bool:
        """Take the place if no room is full, and say whether it has."""
        return self._take_unless_full(()) is None

    async def wait_for_room(self) -> None:
        """Take the place, once no room is full. A limit may be used up by then."""
        waited_in_vain: list[Room] = []
        while (full := self._take_unless_full(waited_in_vain)) is not None:
            if not await full.calls.wait_for_room(full.left):
                waited_in_vain.append(full)

    def estimate(self, largest: Amounts | None) -> Amounts:
        """Give what it counts as, beside the `largest` call of its model that has ended, if any has."""
        return _most(largest or self._amounts_of(_LARGEST_USAGE), self._with_a_long_reply())

    def at_worst(self, largest: Amounts | None) -> Amounts:
        """Give what it takes with its model's longest reply."""
        longest = longest_reply_of(self._model)
        return _most(
            self._amounts_of(guess_usage(self._request, 0) | {"outputTokens": longest}), largest or {}
        )

    def is_among(self, calls: CallsInFlight) -> bool:
        """Whether it needs a place beside these."""
        return any(room.calls is calls for room in self._rooms)

    def learn_from(self, event: AfterModelCallEvent) -> None:
        """Have later calls of the model count at no less than this one took, if it gave a whole reply."""
        if event.error is None and event.stop_reason != "cancelled":
            self._learn(amounts_in(event))

    def learn_from_the_request(self) -> None:
        """Make do with that, so that others need not wait to see what a call takes that may never end."""
        self._learn(self._with_a_long_reply())

    def release(self) -> None:
        """Give the place up, if it has one."""
        self.is_held = False
        for room in self._rooms:
            room.calls.remove(self)

    def _learn(self, taken: Amounts) -> None:
        for room in self._rooms:
            room.calls.learn(self.model_name, taken)

    def _take_unless_full(self, passed_over: Sequence[Room]) -> Room | None:
        """Take the place, or else give a room that is full.

        It does not wait where a run that it is within has a place, since that run waits for it.
        """
        enclosing = [outer for outer in _ENCLOSING.get() if outer.is_held]
        with _lock:
            for room in self._rooms:
                if room.calls.may_take_all(room.left) and room not in passed_over:
                    is_waited_for = any(outer.is_among(room.calls) for outer in enclosing)
                    if not is_waited_for:
                        return room
            for room in self._rooms:
                room.calls.add(self)
        self.is_held = True
        _ENCLOSING.set((*enclosing, self))
        return None

    def _with_a_long_reply(self) -> Amounts:
        return self._amounts_of(guess_usage(self._request, 0) | {"outputTokens": _LONG_REPLY})

    def _amounts_of(self, usage: Mapping[str, int]) -> Amounts:
        return {
            "total_tokens": usage["inputTokens"] + usage["outputTokens"],
            "output_tokens": usage["outputTokens"],
            "cost": self._pricing.estimate(self._model, Charge(usage)),
        }


def dollars_in(event: AfterModelCallEvent | ResumedEvent) -> float:
    """Give what a model call is charged, or a resume for one that was cut off."""
    known = event.cost if isinstance(event, AfterModelCallEvent) else None
    return known or event.estimate or 0


def amounts_in(event: AfterModelCallEvent | ResumedEvent) -> Amounts:
    """Give what a model call counts against limits, or what a resume is charged for one that was cut off."""
    if isinstance(event, ResumedEvent):
        return {"cost": dollars_in(event)}
    return {
        "total_tokens": event.usage.get("totalTokens", 0),
        "output_tokens": event.usage.get("outputTokens", 0),
        "cost": dollars_in(event),
    }


def _most(one: Amounts, other: Amounts) -> Amounts:
    return {name: max(amount, other.get(name, 0)) for name, amount in one.items()}
