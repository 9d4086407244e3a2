"""Going through a log for one person, from an invocation's opening to its result."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import msgspec

from elsai._concurrency.waiters import growing_pauses
from elsai.core import events as e
from elsai.core.data.frozen import freeze, thaw
from elsai.core.data.labels import NO_LABELS
from elsai.core.data.metrics import Tally, metrics_of
from elsai.core.interrupt import Interrupt, interrupt_of
from elsai.core.loop.common import Spending, count_spending
from elsai.core.open_spending import OpenSpending
from elsai.errors import ConfigError
from elsai.runtime.output.items import RESET
from elsai.runtime.output.watch import Seat, Watcher
from elsai.server._conversations.reader import Reader, Snapshot
from elsai.server._conversations.shown import Conversation, Happening
from elsai.server._conversations.waits import Waits
from elsai.tools._output import OutputShape


class Moment(NamedTuple):
    """An event, or another `item` of a run, with what the person sees of it. The last has the `result`.

    That also has the ids of the `waiting_calls`: those that they see, and that a sleep leaves with no result.
    """

    happenings: list[Happening]
    event: e.Event | None = None
    item: Mapping[str, Any] | None = None
    result: dict[str, Any] | None = None
    waiting_calls: tuple[str, ...] = ()


class _Ending(NamedTuple):
    """How an invocation has ended, or come to rest. `error` is the operator's alone."""

    stop_reason: str = "suspended"
    interrupts: tuple[Interrupt, ...] = ()
    error: object = None
    waits: Waits = Waits()


_REWOUND = _Ending("rewound")
_RESTING_REASONS = {"paused": "interrupt", "sleeping": "sleeping"}


class Bookmark(NamedTuple):
    """All that a follower knew at a pause. It is for one later follower, who need not read up to there."""

    seq: int
    conversation: Conversation
    tally: Tally
    open_spending: OpenSpending
    interrupts: tuple[Interrupt, ...]
    invocation: int
    opening: e.BeforeInvocationEvent | None


class Follower:
    """Takes a log's events past `start`, which is between two invocations. It needs no earlier ones."""

    def __init__(
        self,
        reader: Reader,
        start: int,
        conversation: Conversation,
        may_answer: Callable[[Interrupt], Awaitable[bool]],
        output_shape: OutputShape | None,
    ) -> None:
        self._reader = reader
        self._seq = start
        self._conversation = conversation
        self._may_answer = may_answer
        self._output_shape = output_shape
        self._invocation = 0
        self._opening: e.BeforeInvocationEvent | None = None
        self._ending = _Ending()
        self._output: str | None = None
        self._tally = Tally()
        self._open_spending = OpenSpending()

    def bookmark(self) -> Bookmark | None:
        """Give what it knows once it has given its result, if that was a pause."""
        interrupts = self._ending.interrupts
        if not interrupts:
            return None
        return Bookmark(
            self._seq,
            self._conversation,
            self._tally,
            self._open_spending,
            interrupts,
            self._invocation,
            self._opening,
        )

    async def skip_to(self, bookmark: Bookmark) -> None:
        """Go on from there, unless the person may now answer other questions than they could then."""
        for asked in bookmark.interrupts:
            if await self._may_answer(asked) != (asked.id in bookmark.conversation.call_ids):
                return
        self._seq = bookmark.seq
        self._conversation = bookmark.conversation
        self._tally = bookmark.tally
        self._open_spending = bookmark.open_spending
        self._invocation = bookmark.invocation
        self._opening = bookmark.opening

    async def take(self, event: e.Event) -> Moment:
        """Take the next event."""
        self._seq = event.seq
        self._invocation = event.invocation
        if isinstance(event, e.BeforeInvocationEvent):
            self._opening = event
            self._tally = Tally()
            self._output = None
        elif isinstance(event, e.RewoundEvent):
            self._ending = _REWOUND
            self._output = None
        elif isinstance(event, e.AfterInvocationEvent):
            self._ending = _Ending(event.stop_reason, error=event.error)
            self._output = event.output
        if isinstance(event, Spending):
            count_spending(self._tally, event)
        self._open_spending.take(event)
        may_answer = isinstance(event, e.InterruptEvent) and await self._may_answer(interrupt_of(event))
        return Moment(list(self._conversation.take(event, may_answer=may_answer)), event)

    async def moments(self, after: int, seat: Seat | None, *, one_run: bool) -> AsyncGenerator[Moment, None]:
        """Yield what happens past `after`, and last the result."""
        async with aclosing(self._items(seat)) as items:
            async for item in items:
                if "event" not in item:
                    yield Moment(list(self._conversation.take_item(item)), item=item)
                    continue
                moment = await self.take(item["event"])
                if self._seq > after:
                    yield moment
                    if one_run and isinstance(moment.event, e.AfterInvocationEvent):
                        break
        if self._conversation.is_rewound:
            self._ending = _REWOUND
            self._output = None
        yield Moment([], result=self._result(), waiting_calls=self._waiting_calls())

    def waiting_for(self, interrupts: tuple[Interrupt, ...], waits: Waits) -> dict[str, Any]:
        """Give all that a run waits for as JSON, as the person sees it."""
        return {"interrupts": self._questions(interrupts), **waits.as_seen_in(self._conversation, interrupts)}

    def result_at(self, event: e.Event, snapshot: Snapshot) -> dict[str, Any]:
        """Give the result as of the last event that it has taken: an ending, or else the snapshot's last.

        A run that neither has ended nor waits is `suspended`.
        """
        if not isinstance(event, e.AfterInvocationEvent):
            stop_reason = _RESTING_REASONS.get(snapshot.head.listed_status, "suspended")
            error = snapshot.head.plan.obstacle
            self._ending = _Ending(stop_reason, snapshot.interrupts, error, snapshot.waits)
        return self._result()

    def _waiting_calls(self) -> tuple[str, ...]:
        if not self._ending.waits.open:
            return ()
        conversation = self._conversation
        asking = {conversation.call_ids.get(asked.id) for asked in self._ending.interrupts}
        return tuple(call_id for call_id in conversation.open_call_ids() if call_id not in asking)

    def _questions(self, interrupts: Iterable[Interrupt]) -> list[dict[str, Any]]:
        """Give questions as the person sees them. Of one that they may not answer, they get only the id."""
        call_ids = self._conversation.call_ids
        return [
            question_data(asked) | {"call_id": call_ids[asked.id]}
            if asked.id in call_ids
            else {"id": asked.id}
            for asked in interrupts
        ]

    async def _items(self, seat: Seat | None) -> AsyncGenerator[Mapping[str, Any], None]:
        """Watch one writer after another, through any gap between them, until the log rests."""
        pauses = growing_pauses()
        has_open_reply = False
        while True:
            watcher = Watcher(self._reader.live, self._seq, None, NO_LABELS, seat)
            seat = None
            has_had_items = False
            with suppress(ConfigError):  # it has had no invocation yet
                async with aclosing(watcher.items()) as items:
                    async for item in items:
                        if (result := item.get("result")) is not None:
                            waits = Waits(result.waits, result.wake_at, result.needs_resume)
                            self._ending = _Ending(result.stop_reason, result.interrupts, result.error, waits)
                        elif "message" not in item:
                            has_had_items = True
                            has_open_reply = "event" not in item
                            yield item

            outlook = await self._reader.call(self._reader.outlook)
            if outlook.head.seq <= self._seq and not outlook.will_go_on:
                break
            if has_open_reply:
                has_open_reply = False
                yield RESET
            if has_had_items:
                pauses = growing_pauses()
            await asyncio.sleep(next(pauses))
        if outlook.is_stuck:
            self._ending = self._ending._replace(stop_reason="suspended", error=outlook.head.plan.obstacle)

    def _output_as_understood(self) -> Any:
        """A model may write "5" for a number, and a client relies on the agent's type."""
        if self._output is None:
            return None
        output = msgspec.json.decode(self._output)
        shape, opening = self._output_shape, self._opening
        if shape is not None and opening is not None and shape.is_that_of(opening):
            with suppress(ValueError):  # the type's own checks have changed since
                return thaw(shape.normalise(freeze(output)))
        return output

    def _result(self) -> dict[str, Any]:
        ending = self._ending
        result = {
            "stop_reason": ending.stop_reason,
            "invocation": self._invocation,
            "text": self._conversation.last_text,
            "output": self._output_as_understood(),
            **self.waiting_for(ending.interrupts, ending.waits),
            "usage": metrics_of(self._tally, self._open_spending.tally()).accumulated_usage,
        }
        shows_an_error = ending.error is not None and self._conversation.person.is_operator
        return result | {"error": str(ending.error)} if shows_an_error else result


async def result_in(moments: AsyncGenerator[Moment, None]) -> dict[str, Any]:
    """Follow a run to its end or its rest, and give only its result."""
    result = None
    async with aclosing(moments):
        async for moment in moments:
            result = moment.result
    assert result is not None, "the last moment has it"
    return result


def stand_in_for(call_id: str, result: Mapping[str, Any]) -> dict[str, Any]:
    """Give what a chat client is to show for a call while it waits. With no result, it would spin."""
    until = next((wait["until"] for wait in result["waits"] if wait["call_id"] == call_id), None)
    return {"status": "waiting", "until": until}


def question_data(asked: Interrupt) -> dict[str, Any]:
    """Give a question as JSON, for somebody who may answer it."""
    use = asked.tool_use
    return {
        "id": asked.id,
        "kind": asked.kind,
        "reason": asked.reason,
        "name": use["name"],
        "input": use["input"],
        "expires": asked.expires,
    }
