"""What a chat client's request comes to, in either UI protocol.

A client sends its whole conversation, and has no way to take a message back. So whatever state the session
is in, a new message is taken, and a message that the log knows is followed, retried or gone back to.

Here `answers` are all that a client gives for what waits: answers by the ids of their questions, and results
by the ids of the calls that it runs.
"""

import logging
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from enum import IntEnum
from typing import Any, NamedTuple

from elsai.core import events as e
from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import Json, LoggedMessage
from elsai.core.data.verdicts import Deny
from elsai.core.loop.tools import OUTCOME_UNKNOWN, seq_of_question
from elsai.errors import ConfigError
from elsai.runtime.marks import COMMAND_KEY, MESSAGE_KEY, QUEUED_KEY, REQUEST_KEY
from elsai.runtime.sending import CANCELLED
from elsai.server._conversations.chat_history import ChatHistory
from elsai.server._conversations.client_calls import by_call_id, is_a_clients_call, seq_of_call
from elsai.server._conversations.following import Moment, result_in
from elsai.server._conversations.reader import Snapshot
from elsai.server._conversations.refusals import Refusal, key_reused, over_limit
from elsai.server._conversations.results import result_of_refusal
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.submitting import Receipt, Submitter, is_a_yes
from elsai.server._conversations.turns import MessageRecord, Queued, Turn, Turns, seq_in
from elsai.stores.contract import Order

MAX_QUEUED_MESSAGES = 20
TYPED_PAST = Deny("The user has written a new message instead, which comes next. Do not ask again before it.")
_GIVEN_UP = {"error": f"{TYPED_PAST.reason} {OUTCOME_UNKNOWN}"}

_SECONDS_BETWEEN_LOOKS = 0.25  # for a new question, while a message waits its turn
_PATIENCE_SECONDS = 10  # for an earlier rewind, which waits for the tools of the run that it ends

logger = logging.getLogger("elsai")


class Intent(IntEnum):
    """What a client wants of a message that the log has, unchanged. Each does all that those before it do."""

    FOLLOW = 0
    """To be told its reply again."""
    GO_ON = 1
    """To have its run retried, if that has failed."""
    DROP_THE_REST = 2
    """To go back to it, if other messages follow it."""
    RUN_AGAIN = 3
    """To have another reply, if its run has ended."""
    REGENERATE = 4
    """To have another reply, even if its run has not."""


class UserMessage(NamedTuple):
    """The user's last message, which in the client follows those with the `earlier_ids`.

    `request_id` is the same if the request is sent again, and is `None` if nothing tells that.
    """

    id: str
    message: LoggedMessage
    intent: Intent
    request_id: str | None
    earlier_ids: Collection[str]

    @property
    def request(self) -> str | None:
        """How a log names the request."""
        return None if self.request_id is None else fingerprint([self.request_id, self.message])


class Reply(NamedTuple):
    """Which part of the log to tell a client, as the reply to a message."""

    key: str
    """Names the reply, also before it has begun and after a reload."""
    receipt: Receipt
    """Where its last invocation is to be followed from."""
    paid_until: int
    """Model calls up to this event were made for earlier requests, which have reported their usage."""
    earlier: Sequence[int] = ()
    """Where each invocation that the last one retries is to be followed from."""
    is_whole: bool = True
    """Whether it is told from its prompt, and not only from the client's answers on."""
    is_queued: bool = False
    was_queued: bool = False
    """Whether it waits or has waited its turn, so that earlier replies may have gone on meanwhile."""


class Chat:
    """One request of a chat client."""

    def __init__(self, served: ServedSession) -> None:
        self._served = served
        self._reader = served.reader
        self._turns = Turns(served)
        self.history = ChatHistory(served)

    # Taking input

    async def knows(self, message_id: str, message: LoggedMessage | None) -> bool:
        """Whether the session has ever had this message."""
        return not (await self._reader.call(self._turns.record_of, message_id, message)).is_new

    async def answer(self, answers: Mapping[str, Any]) -> Reply:
        """Answer questions. If they are all closed, the client is told what has happened since."""
        submitter = Submitter(self._served)
        results = {name: given for name, given in answers.items() if is_a_clients_call(name)}
        others = {name: given for name, given in answers.items() if name not in results}
        receipts = [await submitter.give(results, may_be_resent=True)] if results else []
        if others:
            receipts.append(await submitter.answer(others, may_be_resent=True))
        receipt = min(receipts, key=lambda each: each.seq)
        snapshot = self._served.snapshot
        return Reply(_key_of(snapshot.opening), receipt, snapshot.head.seq, is_whole=False)

    async def take(self, typed: UserMessage, answers: Mapping[str, Any]) -> Reply:
        """Take the user's last message, and any answers that came with it."""
        try:
            return await self._take(typed, answers)
        except Refusal as refusal:
            if refusal.status != key_reused().status:
                raise
        return await self._take(typed, answers)  # another request has made that attempt meanwhile

    async def _take(self, typed: UserMessage, answers: Mapping[str, Any]) -> Reply:
        """Go by what the log has of the message: its run, an order that waits, or nothing that stands."""
        record = await self._reader.call(self._turns.record_of, typed.id, typed.message)
        if not record.is_new and await self._wait_for_redos(record.attempts[-1:]):
            record = await self._reader.call(self._turns.record_of, typed.id, typed.message)

        if record.sent_at is not None and not record.attempts and typed.intent < Intent.DROP_THE_REST:
            seq = self._served.snapshot.head.seq
            return Reply(str(record.sent_at), Receipt(record.sent_at), seq, is_whole=False)
        if record.turn is not None:
            return await self._take_again(typed, record, record.turn, answers)
        if record.attempts and record.attempts[-1].settlement is None:
            return await self._take_while_queued(typed, record, answers)
        if _was_cancelled(record) and typed.intent < Intent.DROP_THE_REST:
            return Reply(record.last_key, Receipt(0, record.attempts[-1]), 0, was_queued=True)
        if typed.request in record.requests:
            raise Refusal(409, "This request has been carried out, and its message was rewound since.")

        has_gone_back = typed.intent >= Intent.DROP_THE_REST and not record.is_new
        names_its_message = typed.intent in (Intent.DROP_THE_REST, Intent.REGENERATE)
        if (has_gone_back or names_its_message) and typed.earlier_ids:
            # The client has gone back to a message that never ran, and has dropped those after it.
            left_out = await self._reader.call(self._turns.first_left_out, typed.earlier_ids)
            if left_out is not None:
                return await self._go_back(typed, record, left_out, typed.message)
        return await self._send(typed, record, answers)

    async def _wait_for_redos(self, attempts: Sequence[Order]) -> bool:
        """Wait for any rewind, and any retry among these attempts, and say whether there was one.

        Until the log has taken those, it cannot say how its messages stand.
        """
        urgent = await self._reader.call(self._served.service.store.waiting, self._served.log, "urgent")
        unsettled = [order for order in (*urgent, *attempts) if order.settlement is None]
        redos = [order for order in unsettled if order.kind in ("rewind", "retry")]
        for order in redos:
            if (await self._served.waiter.wait(order, seconds=_PATIENCE_SECONDS)).settlement is None:
                raise Refusal(409, "An earlier edit, regenerate or retry has yet to begin. Try again soon.")
        return bool(redos)

    async def _take_again(
        self, typed: UserMessage, record: MessageRecord, turn: Turn, answers: Mapping[str, Any]
    ) -> Reply:
        """Take a message that has run: as an edit, a retry, answers, a regenerate, or a reconnection."""
        prompt = turn.openings[0]
        if not (self._served.person.is_operator or self._served.person.has_begun(prompt)):
            raise Refusal(403, "That message is not yours.")
        if typed.request in record.requests:
            return self._told_again(turn)
        if not _is_the_same(typed, turn.content):
            return await self._go_back(typed, record, prompt, typed.message)

        snapshot = self._served.snapshot
        has_failed = snapshot.head.status == "error" or snapshot.head.status.startswith("limit_")
        if turn.is_latest and has_failed and typed.intent >= Intent.GO_ON:
            receipt = await self._submitter(typed, record).retry()
            earlier = [opening.seq - 1 for opening in turn.openings]
            return Reply(record.next_key, receipt, snapshot.head.seq, earlier)

        begun = turn.openings[-1].seq
        its_own = {name: given for name, given in answers.items() if _seq_of(name) > begun}
        is_left_behind = not turn.is_latest or snapshot.head.status == "cancelled"
        if its_own and not (is_left_behind and typed.intent >= Intent.DROP_THE_REST):
            return await self._answer_in(turn, its_own, has_its_calls=typed.intent < Intent.DROP_THE_REST)
        if not self._wants_another_reply(typed, record, turn):
            return self._told_again(turn)
        try:
            return await self._go_back(typed, record, prompt, prompt.messages[-1])
        except Refusal as refusal:
            may_be_reconnecting = typed.intent is Intent.RUN_AGAIN and turn.is_latest
            if may_be_reconnecting and refusal.status == 409:  # as from a workflow whose step has acted
                return self._told_again(turn)
            raise

    def _wants_another_reply(self, typed: UserMessage, record: MessageRecord, turn: Turn) -> bool:
        """Whether to rewind and run the message again.

        While a regenerate is being answered, another with no id is taken for the same request, sent twice.
        """
        snapshot = self._served.snapshot
        if not turn.is_latest:
            return typed.intent >= Intent.DROP_THE_REST
        if not snapshot.is_unfinished:
            return typed.intent >= Intent.RUN_AGAIN
        is_being_redone = snapshot.head.status == "unfinished" and len(record.attempts) > 1
        return typed.intent is Intent.REGENERATE and not (is_being_redone and typed.request is None)

    async def _answer_in(self, turn: Turn, answers: Mapping[str, Any], *, has_its_calls: bool) -> Reply:
        """Give the answers that came with a turn's message, passing over a no to somebody else's question.

        An AG-UI client cannot reconnect without such a no. A client that has dropped the calls, to
        regenerate, must be told of them again before their results.
        """
        questions = [asked for asked in self._served.snapshot.interrupts if asked.id in answers]
        approved = {asked.id for asked in questions if is_a_yes(answers[asked.id])}
        others = {asked.id for asked in questions if not await self._served.may_answer(asked)} - approved
        theirs = {name: given for name, given in answers.items() if name not in others}
        if not theirs:
            return self._told_again(turn)
        reply = await self.answer(theirs)
        return reply if has_its_calls or approved else self._told_again(turn)

    async def _take_while_queued(
        self, typed: UserMessage, record: MessageRecord, answers: Mapping[str, Any]
    ) -> Reply:
        """Take a message that waits its turn. An edit withdraws it and those behind it, and is sent anew."""
        queued = await self._reader.call(self._turns.queued)
        message_ids = [each.message_id for each in queued]
        if record.message_id not in message_ids:  # it has begun just now
            await self._served.waiter.wait(record.attempts[-1], seconds=_PATIENCE_SECONDS)
            record = await self._reader.call(self._turns.record_of, typed.id, typed.message)
            if record.turn is None:
                raise Refusal(409, "This message is being taken by another request.")
            return self._told_again(record.turn)

        own, *later = queued[message_ids.index(record.message_id) :]
        if _is_the_same(typed, own.content) and not (later and typed.intent >= Intent.DROP_THE_REST):
            await self._answer_those_open(answers)
            return self._still_queued(own)
        if not await Submitter(self._served).withdraw([each.order for each in (own, *later)]):
            return await self.take(typed, answers)
        return await self._send(typed, record, answers)

    async def _send(self, typed: UserMessage, record: MessageRecord, answers: Mapping[str, Any]) -> Reply:
        """Queue the message, and only then deny the questions in its way, since it may be refused."""
        snapshot = self._served.snapshot
        if snapshot.is_unfinished:
            if len(await self._reader.call(self._turns.queued)) >= MAX_QUEUED_MESSAGES:
                raise over_limit(
                    f"{MAX_QUEUED_MESSAGES} messages are waiting. Wait for the run, or cancel it."
                )
            await self._answer_those_open(answers)
        submitter = self._submitter(typed, record, {QUEUED_KEY: True} if snapshot.is_unfinished else {})
        receipt = await submitter.prompt(typed.message, may_wait=True)
        is_queued = snapshot.is_unfinished or self._served.snapshot.is_unfinished
        if is_queued and receipt.order is not None and receipt.order.settlement is None:
            await self._answer_those_open(_typing_past(await self._served.look()))
        return Reply(record.next_key, receipt, 0, is_queued=is_queued, was_queued=is_queued)

    async def _go_back(
        self,
        typed: UserMessage,
        record: MessageRecord,
        prompt: e.BeforeInvocationEvent,
        message: LoggedMessage,
    ) -> Reply:
        receipt = await self._submitter(typed, record).rewind(prompt.invocation, message)
        return Reply(record.next_key, receipt, 0)

    def _submitter(
        self, typed: UserMessage, record: MessageRecord, marks: Mapping[str, Any] | None = None
    ) -> Submitter:
        request = {} if typed.request is None else {REQUEST_KEY: typed.request}
        return Submitter(
            self._served, record.next_key, {MESSAGE_KEY: record.message_id, **request, **(marks or {})}
        )

    async def _answer_those_open(self, answers: Mapping[str, Any]) -> bool:
        """Give those answers that this person can still give, and say whether there were any."""
        snapshot = await self._served.look()
        theirs = {
            asked.id: answers[asked.id]
            for asked in snapshot.interrupts
            if asked.id in answers and await self._served.may_answer(asked)
        }
        theirs |= {name: answers[name] for name in by_call_id(snapshot.waits.open) if name in answers}
        if theirs:
            with suppress(Refusal):  # somebody was quicker, or it has expired. The message still counts.
                await self.answer(theirs)
        return bool(theirs)

    # Telling

    async def latest(self) -> Reply | None:
        """Give the reply to the last message, whether that waits, is being answered or has been."""
        await self._served.look(must_exist=False)
        await self._wait_for_redos(())
        if queued := await self._reader.call(self._turns.queued):
            return self._still_queued(queued[-1])
        turn = await self._reader.call(self._turns.latest)
        return None if turn is None else self._told_again(turn)

    def _told_again(self, turn: Turn) -> Reply:
        *earlier, last = [opening.seq - 1 for opening in turn.openings]
        was_queued = QUEUED_KEY in turn.openings[0].metadata
        seq = self._served.snapshot.head.seq
        return Reply(_key_of(turn.openings[-1]), Receipt(last), seq, earlier, was_queued=was_queued)

    def _still_queued(self, queued: Queued) -> Reply:
        receipt = Receipt(self._served.snapshot.head.seq, queued.order)
        return Reply(str(queued.prompt.key), receipt, 0, is_queued=True, was_queued=True)

    async def wait_for_its_turn(self, reply: Reply) -> bool:
        """Wait while the runs before a queued message go on. Give `False` if one pauses or sleeps instead.

        Each question that they ask meanwhile is denied too, since this person has moved on.
        """
        order = reply.receipt.order
        assert order is not None, "only an order waits"
        while True:
            outlook = await self._reader.call(self._reader.outlook)
            snapshot = await self._served.look()
            order = await self._reader.call(self._served.waiter.look_at, order)
            if order.settlement is not None:
                break
            has_denied = await self._answer_those_open(_typing_past(snapshot))
            has_moved = outlook.head.seq != snapshot.head.seq
            if not (has_denied or has_moved or outlook.will_go_on):
                return False
            await self._served.waiter.wait(order, seconds=_SECONDS_BETWEEN_LOOKS)

        snapshot = await self._served.look()
        if order.settlement == CANCELLED:  # whose run has yet to end, and to show how far it has got
            await result_in(self._served.follow(snapshot.head.seq))
        return True

    async def moments(self, reply: Reply) -> AsyncGenerator[Moment, None]:
        """Yield all of a reply, and last its result. An order that is refused by now has one too."""
        for start in reply.earlier:
            async with aclosing(self._served.follow(start)) as moments:
                async for moment in moments:
                    if moment.result is None:
                        yield moment
        try:
            async with aclosing(self._served.follow(*reply.receipt)) as moments:
                async for moment in moments:
                    yield moment
        except (Refusal, ConfigError) as error:
            shows_the_reason = isinstance(error, Refusal) or self._served.person.is_operator
            if not shows_the_reason:
                logger.error("A chat's message was refused.", exc_info=error)
            yield Moment([], result=result_of_refusal(str(error), shows_the_reason=shows_the_reason))


def _was_cancelled(record: MessageRecord) -> bool:
    return bool(record.attempts) and record.attempts[-1].settlement == CANCELLED


def _seq_of(name: str) -> int:
    """Say which event would have opened the question, or the client's call, that has this id."""
    return seq_of_question(name) or seq_of_call(name) or 0


def _typing_past(snapshot: Snapshot) -> dict[str, Any]:
    """Give the answers and results that get all which is open out of a new message's way."""
    denials = {asked.id: TYPED_PAST for asked in snapshot.interrupts}
    return denials | dict.fromkeys(by_call_id(snapshot.waits.open), _GIVEN_UP)


def _key_of(opening: e.BeforeInvocationEvent) -> str:
    return str(opening.metadata.get(COMMAND_KEY, opening.seq))


def _is_the_same(typed: UserMessage, logged: Sequence[Json]) -> bool:
    """Whether a message is unedited. One loaded from the server may have its texts joined, and no files."""
    content = typed.message["content"]
    if seq_in(typed.id) is not None and all("text" in block for block in content):
        return _letters_in(content) == _letters_in(logged)
    return list(content) == list(logged)


def _letters_in(content: Sequence[Json]) -> str:
    return "".join(word for block in content for word in block.get("text", "").split())
