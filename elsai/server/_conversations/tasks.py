"""One invocation, for a client that holds on to it by a name, from before it begins until long after its end.

A prompt has no invocation while it waits its turn, so a task is named by its order's id. Any invocation,
however it was begun, also goes by its number.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

from elsai._concurrency.waiters import growing_pauses
from elsai.core import events as e
from elsai.core import orders
from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import LoggedMessage
from elsai.core.data.rewound_spans import last_that_stands
from elsai.runtime.log.intake import content_of
from elsai.runtime.marks import BY_KEY, COMMAND_KEY, MESSAGE_KEY, REQUEST_KEY
from elsai.runtime.sending import CANCELLED
from elsai.server._conversations.chat import MAX_QUEUED_MESSAGES
from elsai.server._conversations.refusals import Refusal, key_reused, over_limit
from elsai.server._conversations.results import Status, result_of_refusal, status_of
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.settling import seq_before
from elsai.server._conversations.shown import Happening
from elsai.server._conversations.submitting import Submitter
from elsai.server._conversations.turns import key_of
from elsai.stores._types import RESTING_STATUSES
from elsai.stores.contract import Order

_NUMBER = re.compile(r"[1-9][0-9]{0,17}")
_ORDER_ID = re.compile(r"[0-9a-f]{64}")
_PATIENCE_SECONDS = 5  # for a cancel, which waits for the run's tools


class TaskState(NamedTuple):
    """How a task stands at the event `seq`. It has a `result` once it has ended, and while it rests."""

    status: Status
    seq: int
    result: Mapping[str, Any] | None = None

    @property
    def has_ended(self) -> bool:
        """Whether it will never change again."""
        return self.status in ("done", "failed", "cancelled")


class Task:
    """A task, for one request. Its `state` and `happenings` are as far as it has read."""

    state: TaskState

    def __init__(self, served: ServedSession, name: str, order: Order | None = None) -> None:
        self.name = name
        self.session_name = served.name
        self.happenings: list[Happening] = []
        self._served = served
        self._reader = served.reader
        self._store = served.service.store
        self._order = order

    @classmethod
    async def begin(cls, served: ServedSession, message_id: str, message: LoggedMessage) -> "Task":
        """Leave a prompt, which waits its turn. If the session has had this message, give its task."""
        key = key_of(message_id, 0)
        order_id = orders.id_for(served.log, key)
        await served.reader.call(_require_room_in_the_queue, served, order_id)
        try:
            receipt = await Submitter(served, key, {MESSAGE_KEY: message_id}).prompt(message, may_wait=True)
        except Refusal as refusal:
            if str(refusal) != CANCELLED.refusal:
                raise
            return await cls.find(served, order_id)

        task = cls(served, order_id, receipt.order)
        is_new = receipt.seq >= served.snapshot.head.seq
        if is_new:
            task.state = TaskState("queued" if task._invocation is None else "running", receipt.seq)
        else:
            await task._catch_up()
        return task

    @classmethod
    async def find(cls, served: ServedSession, name: str) -> "Task":
        """Give the task of this name, unless it was rewound."""
        if not (_NUMBER.fullmatch(name) or _ORDER_ID.fullmatch(name)):
            raise no_such_task()
        task = cls(served, name)
        await task._catch_up()
        return task

    # Reading

    @property
    def _invocation(self) -> int | None:
        if self._order is None:
            return int(self.name)
        return None if self._order.settlement is None else self._order.settlement.invocation

    async def _catch_up(self) -> None:
        takes_an_order = await self._reader.call(self._look)
        snapshot, invocation = self._served.snapshot, self._invocation
        if invocation is None:
            self.state = self._state_before_it_begins()
            return
        has_begun = invocation <= snapshot.opening.invocation
        if not has_begun or last_that_stands(snapshot.rewound, invocation) != invocation:
            raise no_such_task()
        self.happenings, result = await self._served.so_far(invocation)
        self.state = _state_with(result, snapshot.head.seq)
        is_at_rest = snapshot.head.listed_status in (*RESTING_STATUSES, "stuck")
        if not self.state.has_ended and (takes_an_order or not is_at_rest):
            self.state = TaskState("running", snapshot.head.seq)

    def _look(self) -> bool:
        """Say whether the log is about to take an order. The snapshot is no older than that. This blocks."""
        self._served.checked_snapshot(must_exist=True)
        if _ORDER_ID.fullmatch(self.name):
            self._order = self._store.order(self._served.log, self.name)
            if self._order is None or not self._may_see(self._order):
                raise no_such_task()
        outlook = self._reader.outlook()
        self._served.checked_snapshot(must_exist=True)
        return outlook.has_orders and outlook.will_go_on

    def _may_see(self, order: Order) -> bool:
        """Whether the order is a prompt that has had its turn, or that this person may see before then."""
        if order.kind != "prompt":
            return False
        if order.settlement is not None or self._served.person.is_operator:
            return True
        prompt = content_of(order, self._store, self._served.log)
        return isinstance(prompt, orders.Prompt) and self._is_theirs(prompt.metadata)

    def _is_theirs(self, metadata: Mapping[str, Any]) -> bool:
        return metadata.get(BY_KEY) == self._served.person.signature

    def _state_before_it_begins(self) -> TaskState:
        """Say that it is queued or was refused. The reason may tell of keys, so it is for the operator."""
        assert self._order is not None, "any other task has begun"
        seq, settlement = self._served.snapshot.head.seq, self._order.settlement
        if settlement is None:
            return TaskState("queued", seq)
        result = result_of_refusal(str(settlement.refusal), shows_the_reason=self._served.person.is_operator)
        return _state_with(result, seq)

    async def updates(self) -> AsyncGenerator[Happening | TaskState, None]:
        """Yield what happens from here on, through any sleep, until the task ends, asks anew or is stuck."""
        if self.state.status == "queued":
            await self._wait_for_its_turn()
            yield self.state
        while self.state.status in ("running", "sleeping", "asking"):
            if self.state.status != "running":
                await self._wait_for_an_event()
            async with aclosing(self._follow()) as updates:
                async for update in updates:
                    yield update
            if self.state.status == "asking":
                return

    async def _wait_for_its_turn(self) -> None:
        """Wait until its prompt is taken or refused. It stays queued if the log is stuck."""
        assert self._order is not None, "only an order waits"
        self._order = await self._served.waiter.wait(self._order)
        await self._served.look()
        settlement = self._order.settlement
        if settlement is None or settlement.seq is None:
            self.state = self._state_before_it_begins()
        else:
            self.state = TaskState("running", settlement.seq)

    async def _wait_for_an_event(self) -> None:
        log_id = (await self._served.look()).head.log_id
        for pause in growing_pauses():
            head = await self._reader.call(self._store.head, self._served.log)
            if head.log_id != log_id:
                raise no_such_task()
            if head.seq > self.state.seq or head.listed_status == "stuck":
                break
            await asyncio.sleep(pause)
        await self._served.look()

    async def _follow(self) -> AsyncGenerator[Happening | TaskState, None]:
        """Follow it until it ends or rests."""
        seq = self.state.seq
        settlement = None if self._order is None else self._order.settlement
        is_at_its_start = settlement is not None and settlement.seq == seq
        async with aclosing(self._served.follow(seq, self._order if is_at_its_start else None)) as moments:
            async for moment in moments:
                if moment.event is not None:
                    seq = moment.event.seq
                if isinstance(moment.event, e.ResumedEvent) and self.state.status != "running":
                    self.state = TaskState("running", seq)
                    yield self.state
                self.happenings += moment.happenings
                for happening in moment.happenings:
                    yield happening
                if moment.result is not None:
                    if await self._is_taken_back(moment.result["stop_reason"]):
                        raise no_such_task()
                    self.state = _state_with(moment.result, seq)
                    yield self.state
        self._served.waiter.seat = None  # which would keep that run in memory through a sleep

    async def _is_taken_back(self, stop_reason: str) -> bool:
        """Whether a rewind has discarded it, or is about to: a rewind first cancels the run."""
        if stop_reason != "cancelled":
            return stop_reason == "rewound"
        urgent = await self._reader.call(self._store.waiting, self._served.log, "urgent")
        snapshot = await self._served.look()  # second, so that a rewind which is taken meanwhile shows
        invocation = self._invocation
        is_discarded = invocation is not None and last_that_stands(snapshot.rewound, invocation) != invocation
        return is_discarded or any(order.kind == "rewind" for order in urgent)

    async def wait(self) -> None:
        """Read on for as long as `updates` does."""
        async with aclosing(self.updates()) as updates:
            async for _ in updates:
                pass

    # Acting

    async def answer(self, message_id: str, given: Mapping[str, Any] | bool, request: object) -> None:
        """Answer questions by their ids, or with a bare yes or no all those that this person may answer.

        The message counts once. `request` is what it says, as JSON data, to tell a repeat by.
        """
        key, mark = key_of(message_id, 0), fingerprint([self._invocation, request])
        if not await self._reader.call(self._is_a_repeat, key, mark):
            try:
                answers = await self._by_their_ids(given)
                await Submitter(self._served, key, {REQUEST_KEY: mark}).answer(answers)
            except Refusal:
                if not await self._reader.call(
                    self._is_a_repeat, key, mark
                ):  # as when it was sent twice at once
                    raise
        await self._catch_up()

    def _is_a_repeat(self, key: str, mark: str) -> bool:
        """Whether the answer is a repeat. If it was refused then, it is refused again. This blocks."""
        log = self._served.log
        order = self._store.order(log, orders.id_for(log, key))
        if order is None:
            return False
        if order.kind != "answers":
            raise key_reused()
        seq = seq_before(order)
        logged = [content_of(order, self._store, log)] if seq is None else self._store.read(log, seq)
        for each in logged:
            if isinstance(each, orders.Answers | e.AnswerEvent) and each.metadata.get(REQUEST_KEY) == mark:
                return True
            if isinstance(each, e.AfterInvocationEvent):
                break
        raise key_reused()

    async def _by_their_ids(self, given: Mapping[str, Any] | bool) -> Mapping[str, Any]:
        """Give answers by the ids of open questions, or refuse them if the task cannot take them."""
        if self.state.has_ended:
            raise Refusal(409, "This task has ended. Begin another.")
        snapshot = self._served.snapshot
        if self.state.status == "queued" or snapshot.head.status != "paused":
            raise Refusal(409, "This task has no open question, so it takes no message.")
        if not isinstance(given, bool):
            if unknown := given.keys() - {asked.id for asked in snapshot.interrupts}:
                raise Refusal(409, f"This task has no open question {min(unknown)!r:.60}.")
            return given
        theirs = [asked.id for asked in await self._served.own_questions()]
        if not theirs:
            raise Refusal(403, "Somebody else has to answer.")
        if given and await self._served.has_missed_a_question():
            raise Refusal(
                409, "An earlier question was closed without you. Say by its id which one this yes is for."
            )
        return dict.fromkeys(theirs, given)

    async def cancel(self) -> None:
        """End this task and no other, and wait a little for that."""
        submitter = Submitter(self._served)
        if self._order is not None and self.state.status == "queued":
            await submitter.withdraw([self._order])
            await self._catch_up()  # since it may have begun just now
        if self.state.has_ended:
            return
        assert self._invocation is not None, "it would have been withdrawn"
        await submitter.cancel_only(self._invocation)
        self.state = TaskState("running", self.state.seq)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self.wait()


class OpenQuestionError(Refusal):
    """No task can begin before the one with this `name` has had its answer."""

    def __init__(self, name: str) -> None:
        super().__init__(409, "This session waits for an answer. Answer it, or cancel it.")
        self.name = name


def no_such_task() -> Refusal:
    """Refuse a task that never was, or has been rewound or erased."""
    return Refusal(404, "There is no such task.")


def _require_room_in_the_queue(served: ServedSession, order_id: str) -> None:
    """Refuse a new prompt behind a question, for which it may be meant, or behind too many. This blocks."""
    store, log = served.service.store, served.log
    snapshot = served.checked_snapshot(must_exist=False)
    if not snapshot.head.exists or store.order(log, order_id) is not None:
        return
    if snapshot.interrupts and not store.waiting(log, "urgent", 1):
        raise OpenQuestionError(_name_of(snapshot.opening, served))
    if len(store.waiting(log, "queued", MAX_QUEUED_MESSAGES)) >= MAX_QUEUED_MESSAGES:
        raise over_limit(f"{MAX_QUEUED_MESSAGES} tasks are waiting their turn in this session.")


def _name_of(opening: e.BeforeInvocationEvent, served: ServedSession) -> str:
    """Give the name that an invocation has had from the first, or else its number. This blocks."""
    key = opening.metadata.get(COMMAND_KEY)
    order = None if key is None else served.service.store.order(served.log, orders.id_for(served.log, key))
    return order.id if order is not None and order.kind == "prompt" else str(opening.invocation)


def _state_with(result: Mapping[str, Any], seq: int) -> TaskState:
    return TaskState(status_of(result), seq, result)
