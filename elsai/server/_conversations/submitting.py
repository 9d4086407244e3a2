"""Leaving one person's order for their session, and having it taken.

What the runtime refuses is said here in words that a caller may have.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from typing import Any, NamedTuple

from msgspec.structs import replace

from elsai._concurrency.threads import in_io_thread
from elsai._concurrency.waiters import growing_pauses
from elsai.core import orders
from elsai.core.data.frozen import FrozenDict, json_size
from elsai.core.data.messages import LoggedMessage
from elsai.core.data.signals import MAX_SIGNAL_BYTES
from elsai.core.data.verdicts import Deny
from elsai.core.events import BeforeInvocationEvent, WaitEndedEvent, WaitStartedEvent, own_limits_of
from elsai.core.interrupt import interrupt_of
from elsai.core.loop.feedback import USERS_NAME
from elsai.core.state import State
from elsai.errors import (
    ConcurrencyError,
    ConfigError,
    KeyReusedError,
    NoInvocationError,
    NoLogError,
    TooLateError,
    UnfinishedError,
)
from elsai.runtime import Invoke, Sender, Session, Terms
from elsai.runtime.log.intake import content_of, due_prompts
from elsai.runtime.log.rewinds import RewindError
from elsai.runtime.marks import BY_KEY, CALLERS_MAIL, LOCAL_KEY, without_marks
from elsai.runtime.sending import CANCELLED, Feedback
from elsai.server._conversations.client_calls import by_call_id, ending_of
from elsai.server._conversations.reader import Snapshot
from elsai.server._conversations.refusals import (
    Refusal,
    cannot_go_back,
    key_reused,
    no_such_session,
    over_limit,
    too_late,
)
from elsai.server._conversations.rewinding import (
    require_only_own_prompts,
    require_the_right_to_retry,
    require_the_right_to_rewind,
)
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.settling import seq_before
from elsai.stores.contract import Order, QueueFullError

_PATIENCE_SECONDS = 2  # for an order that waits for a run's tools, which may take any time


class Receipt(NamedTuple):
    """Where to follow a session from: past the event `seq`, or past wherever it takes the `order`."""

    seq: int
    order: Order | None = None


class Submitter:
    """Stores one order durably. With a `key`, it counts once. Its `marks` are logged with it.

    If this server takes the order at once, that is awaited, so that a refusal is raised here. Else it is
    raised in following the session.
    """

    def __init__(
        self, served: ServedSession, key: str | None = None, marks: Mapping[str, Any] | None = None
    ) -> None:
        self._served = served
        self._person = served.person
        self._reader = served.reader
        self._store = served.service.store
        self._workers = served.service.workers
        self._definition = served.template.definition
        self._sender = Sender(self._reader.live, served.template.seed_for_an_instance(served.person.labels))
        self._terms = Terms(key, served.agent_name, self._workers.head_start)
        local = {LOCAL_KEY: True} if served.person.is_local else {}
        self._metadata = FrozenDict({BY_KEY: served.person.signature, **local, **(marks or {})})

    async def prompt(self, message: LoggedMessage, *, may_wait: bool = False) -> Receipt:
        """Begin a run. If one is unfinished, that is refused, unless it `may_wait` its turn."""
        return await self._begin(partial(self._put_prompt, self._prompt_of(message), may_wait))

    async def prompt_in_place_of(self, opening: BeforeInvocationEvent, message: LoggedMessage) -> Receipt:
        """Begin a run as that one began, with its own limits and output type, but another last message."""
        prompt = self._prompt_of(message, like=opening)
        prompt = replace(prompt, messages=[*opening.messages[:-1], *prompt.messages])
        return await self._begin(partial(self._put_prompt, prompt, True))

    async def withdraw(self, queued: Sequence[Order]) -> bool:
        """Take back prompts that wait, the last first. Say whether none had begun."""
        for order in reversed(queued):
            if not await self._reader.call(self._store.settle, self._served.log, order.id, CANCELLED):
                return False
        return True

    async def retry(self) -> Receipt:
        """Go on with a run that has failed, was cancelled or hit a limit."""
        return await self._begin(self._put_retry)

    async def rewind(
        self,
        before: int | None,
        message: LoggedMessage | None = None,
        *,
        files: bool = True,
        like: BeforeInvocationEvent | None = None,
    ) -> Receipt:
        """End the run, go back to before an invocation, or else the last prompt, and begin with a `message`.

        The receipt is for the run of that message, or with none for the rewind itself. With `like`, that run
        has what an earlier call set for itself, such as its limits.
        """
        return await self._begin(partial(self._put_rewind, before, message, files, like))

    async def answer(self, answers: Mapping[str, Any], *, may_be_resent: bool = False) -> Receipt:
        """Answer questions, by their ids.

        With `may_be_resent`, those that are closed are passed over, since a chat client reconnects by sending
        the same again. A yes to one that has expired is still refused, so that nobody thinks it counted.
        """
        snapshot = await self._served.look(must_exist=False)
        open_ids = {asked.id for asked in snapshot.interrupts}
        if may_be_resent:
            if still_open := {name: given for name, given in answers.items() if name in open_ids}:
                answers = still_open
            elif (seq := await self._reader.call(self._reader.seq_before_closing, answers)) is not None:
                await self._refuse_a_late_yes(answers)
                return Receipt(seq)
        if self._terms.key is None or not await self._reader.call(self._is_a_repeat):
            await self._require_the_right_to_give(answers, snapshot)
        return await self._begin(partial(self._put_answers, answers, may_be_resent))

    async def give(self, results: Mapping[str, Any], *, may_be_resent: bool = False) -> Receipt:
        """Give a client's results, each `{"result": value}` or `{"error": text}`, by the ids of their calls.

        The first for a call counts, and the same again is a repeat. With `may_be_resent`, any other is
        passed over too, and the receipt leads to what has become of that call.
        """
        snapshot = await self._served.look()
        waits = by_call_id(snapshot.waits.open)
        for given in results.values():
            if json_size(given) > MAX_SIGNAL_BYTES:
                raise Refusal(413, f"A result is over the limit of {MAX_SIGNAL_BYTES:,} bytes.")
        seq = snapshot.head.seq
        for call_id in results.keys() - waits.keys():
            ended_at = await self._reader.call(self._end_of_call, call_id, results[call_id], may_be_resent)
            seq = min(seq, ended_at - 1)
        if wanted := [(waits[call_id], given) for call_id, given in results.items() if call_id in waits]:
            await self._begin(partial(self._put_results, wanted, may_be_resent))
        return Receipt(seq)

    async def send(self, message: LoggedMessage) -> bool:
        """Add a message before the next model call, and say whether a run is under way."""
        return await self._reader.call(self._put_message, self._own_session(), message)

    async def signal(self, name: str, value: Any) -> None:
        """Leave a signal. With no room for its run it is kept all the same, for a worker to find."""
        async with self._workers.room_for(self._served.log, self._person.account) as lack_of_room:
            order = await self._reader.call(self._put_signal, name, value)
            is_left_to_workers = self._served.snapshot.head.plan.agent is not None  # unlike a fork
            if is_left_to_workers and lack_of_room is None:
                await self._ring_for(order)

    async def cancel(self) -> None:
        """End the run, even at rest. This needs no room. The wait lets the next request find the log free."""
        order = await self._reader.call(self._put_cancel)
        if (driving := await self._ring_for(order)) is not None:
            await asyncio.wait([driving], timeout=_PATIENCE_SECONDS)

    async def cancel_only(self, invocation: int) -> None:
        """Have this invocation ended, and leave all else as it is. This does not wait."""
        await self._ring_for(await self._reader.call(self._put_cancel_of, invocation))

    async def feedback(self, given: Feedback) -> None:
        """Score an invocation. A caller has only the user's score to give."""
        if given.name != USERS_NAME and not self._person.is_operator:
            raise Refusal(403, f"You may give feedback only under the name {USERS_NAME!r}.")
        await in_io_thread(self._own_session().log.remark, lambda _: self._put_feedback(given))

    async def delete(self) -> None:
        """Hide the session, and have it cancelled and erased. The wait lets its id be used again at once."""
        order = await self._reader.call(self._put_erase)
        log_id = self._served.snapshot.head.log_id
        await self._ring_for(order)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                for pause in growing_pauses():
                    if (await self._reader.call(self._store.head, self._served.log)).log_id != log_id:
                        break
                    await asyncio.sleep(pause)

    async def _refuse_a_late_yes(self, answers: Mapping[str, Any]) -> None:
        for name, answer in answers.items():
            if not is_a_yes(answer):
                continue
            asked = await self._reader.call(self._reader.expired_question, name)
            if asked is not None and await self._served.may_answer(interrupt_of(asked)):
                raise too_late()

    async def _require_the_right_to_give(self, answers: Mapping[str, Any], snapshot: Snapshot) -> None:
        await self._reader.call(self._require_open, snapshot, answers)
        questions = {asked.id: asked for asked in snapshot.interrupts}
        for name, answer in answers.items():
            if not await self._served.may_answer(questions[name]):
                raise Refusal(403, f"You may not answer {name}.")
            gives_a_value = self._person.may_give_values and questions[name].kind == "question"
            if not (self._person.may_answer_anything or gives_a_value or isinstance(answer, bool | Deny)):
                raise Refusal(403, "You may answer only with true or false, or deny with a reason.")

    async def _begin(self, put: Callable[[Refusal | None], Order]) -> Receipt:
        """Store an order that takes a run. `put` is told of a lack of room, since a repeat needs none."""
        async with self._workers.room_for(self._served.log, self._person.account) as lack_of_room:
            order = await self._reader.call(put, lack_of_room)
            driving = await self._ring_for(order)
        seen = self._served.snapshot
        waits_its_turn = order.lane == "queued" and seen.is_unfinished
        if driving is not None and not waits_its_turn:
            is_behind_a_run = seen.head.has_writer and seen.is_unfinished
            order = await self._served.waiter.wait(
                order, driving, _PATIENCE_SECONDS if is_behind_a_run else inf
            )
        seq = seq_before(order)
        return Receipt(seen.head.seq if seq is None else seq, order)

    async def _ring_for(self, order: Order) -> asyncio.Task[None] | None:
        if order.settlement is not None:
            return None
        return await self._workers.ring(self._served.agent_name, self._served.log)

    def _own_session(self) -> Session:
        """Make a session on the log, for mail. That is logged here and now if the log has no writer."""
        return self._served.template.instance(self._store, self._served.log, self._person.labels)

    # The rest blocks

    @contextmanager
    def _putting(self, *, must_exist: bool = True) -> Iterator[Snapshot]:
        """Refuse a log that is not this person's. This server's requests about one log take turns here."""
        with self._reader.live.lock:
            try:
                yield self._served.checked_snapshot(must_exist)
            except KeyReusedError:
                raise key_reused() from None
            except NoLogError:
                raise no_such_session() from None

    def _put_prompt(self, prompt: orders.Prompt, may_wait: bool, lack_of_room: Refusal | None) -> Order:
        with self._putting(must_exist=False) as snapshot:
            if lack_of_room is not None and not self._is_a_repeat():
                raise _busy(snapshot) if snapshot.is_unfinished and not may_wait else lack_of_room
            try:
                return self._sender.prompt(
                    prompt,
                    self._terms,
                    only_if_idle=not may_wait,
                    may_create=self._served.may_create,
                    check_labels=self._require_labels,
                )
            except (UnfinishedError, ConcurrencyError):
                raise _busy(self._reader.snapshot()) from None

    def _require_labels(self, fixed_labels: Mapping[str, str]) -> None:
        try:
            self._definition.require_labels(fixed_labels)
        except ConfigError as error:
            raise Refusal(400, str(error)) from None

    def _prompt_of(self, message: LoggedMessage, like: BeforeInvocationEvent | None = None) -> orders.Prompt:
        try:
            invoke = Invoke.of(self._definition, None, [message])
        except ConfigError as error:  # such as an image for a workflow
            raise Refusal(400, str(error)) from None
        prompt = orders.Prompt(messages=list(invoke.messages), metadata=self._metadata)
        if like is None:
            return prompt
        return replace(
            prompt,
            limits=own_limits_of(like) or None,
            output_schema=like.output_schema if "output_type" in like.per_call else None,
            metadata=without_marks(like.metadata) | prompt.metadata,
        )

    def _put_retry(self, lack_of_room: Refusal | None) -> Order:
        with self._putting() as snapshot:
            if lack_of_room is not None and not self._is_a_repeat():
                raise _busy(snapshot) if snapshot.is_unfinished else lack_of_room
            retry = orders.Retry(metadata=self._metadata)
            try:
                return self._sender.retry(retry, self._terms, check=self._check_retry)
            except (UnfinishedError, ConcurrencyError):
                raise _busy(self._reader.snapshot()) from None

    def _check_retry(self, state: State) -> None:
        require_the_right_to_retry(self._person, state)
        self._require_labels(state.fixed_labels)

    def _put_rewind(
        self,
        before: int | None,
        message: LoggedMessage | None,
        files: bool,
        like: BeforeInvocationEvent | None,
        lack_of_room: Refusal | None,
    ) -> Order:
        with self._putting():
            if lack_of_room is not None and not self._is_a_repeat():
                raise lack_of_room
            prompt = None if message is None else self._prompt_of(message, like)
            check = partial(self._check_rewind, with_a_prompt=prompt is not None)
            try:
                return self._sender.rewind(
                    before, self._terms, prompt, check, files=files, by_a_caller=not self._person.is_operator
                )
            except RewindError as error:
                raise cannot_go_back(error.reason, str(error) if self._person.is_operator else None) from None

    def _check_rewind(self, since: int, state: State, *, with_a_prompt: bool) -> None:
        if with_a_prompt:  # which would else be refused only once the rewind was done
            self._require_labels(state.fixed_labels)
        discarded = self._store.read(self._served.log, since - 1)
        require_the_right_to_rewind(self._person, state, discarded)
        due = due_prompts(self._store, self._served.log)
        require_only_own_prompts(
            self._person, [content_of(each, self._store, self._served.log) for each in due]
        )

    def _put_answers(
        self, answers: Mapping[str, Any], may_be_resent: bool, lack_of_room: Refusal | None
    ) -> Order:
        with self._putting():
            if not self._is_a_repeat():
                if lack_of_room is not None:
                    raise lack_of_room
                if (earlier := self._waiting_answer_to(answers)) is not None:
                    if may_be_resent:
                        return earlier
                    raise Refusal(409, "That question has been answered just now.")
            try:
                return self._sender.answer(answers, self._metadata, self._terms)
            except KeyReusedError:
                raise
            except TooLateError:
                raise too_late() from None
            except ConfigError as error:
                self._require_open(self._reader.snapshot(), answers)
                raise Refusal(400, str(error)) from None

    def _put_message(self, session: Session, message: LoggedMessage) -> bool:
        is_operator = self._person.is_operator
        id_prefix = "" if is_operator else CALLERS_MAIL
        with self._putting():
            try:
                return session.send(message, key=self._terms.key, id_prefix=id_prefix)
            except QueueFullError:
                raise over_limit("Too many messages are waiting in this session.") from None
            except (KeyReusedError, NoLogError):
                raise
            except ConfigError as error:
                reason = str(error) if is_operator else "This agent takes no messages, only prompts."
                raise Refusal(409, reason) from None

    def _put_signal(self, name: str, value: Any) -> Order:
        if json_size(value) > MAX_SIGNAL_BYTES:
            raise Refusal(413, f"The signal's value is over the limit of {MAX_SIGNAL_BYTES:,} bytes.")
        with self._putting():
            try:
                return self._sender.signal(name, value, self._terms.key)
            except NoInvocationError:
                raise Refusal(409, "This session has no run under way or queued to take a signal.") from None
            except QueueFullError:
                raise over_limit("Too many signals are waiting in this session.") from None

    def _end_of_call(self, call_id: str, given: Any, may_be_resent: bool) -> int:
        """Give the `seq` at which a client's call has ended. Refuse a result that is not the one it got."""
        ending = ending_of(call_id, self._store, self._served.log)
        if ending is None:
            raise Refusal(409, f"No call {call_id!r:.60} is waiting for a client's result.")
        has_had_one = isinstance(ending, WaitEndedEvent) and ending.by == "signal"
        is_a_repeat = isinstance(ending, WaitEndedEvent) and ending.value == given
        if not (may_be_resent or is_a_repeat):
            raise _given_already() if has_had_one else _no_longer_wanted()
        return ending.seq

    def _put_results(
        self, results: list[tuple[WaitStartedEvent, Any]], may_be_resent: bool, lack_of_room: Refusal | None
    ) -> Order:
        """All are stored before any is taken here, and the signal's name is the key, so each counts once."""
        if lack_of_room is not None:
            raise lack_of_room
        with self._putting():
            return [self._put_result(wait, given, may_be_resent) for wait, given in results][-1]

    def _put_result(self, wait: WaitStartedEvent, given: Any, may_be_resent: bool) -> Order:
        log, key = self._served.log, str(wait.signal)
        if may_be_resent and (earlier := self._store.order(log, orders.id_for(log, key))) is not None:
            return earlier
        try:
            order = self._sender.signal(wait.signal, given, key)
        except KeyReusedError:
            raise _given_already() from None
        except NoInvocationError:
            raise _no_longer_wanted() from None
        except ConfigError as error:  # such as a value that is nested too deeply
            raise Refusal(400, str(error)) from None
        is_late = wait.until is not None and order.received is not None and order.received >= wait.until
        if is_late and not may_be_resent:
            raise _no_longer_wanted()
        return order

    def _put_cancel(self) -> Order:
        with self._putting():
            return self._sender.cancel(self._terms)

    def _put_cancel_of(self, invocation: int) -> Order:
        with self._putting():
            return self._sender.cancel_only(invocation, self._terms)

    def _put_feedback(self, given: Feedback) -> Order:
        with self._putting():
            try:
                return self._sender.feedback(given, self._terms.key)
            except QueueFullError:
                raise over_limit("Too much feedback is waiting in this session.") from None
            except (KeyReusedError, NoLogError):
                raise
            except NoInvocationError:
                raise Refusal(409, "This session has no invocation to give feedback on.") from None
            except RewindError as error:
                raise cannot_go_back(error.reason) from None
            except ConfigError as error:
                raise Refusal(400, str(error)) from None

    def _put_erase(self) -> Order:
        with self._putting():
            return self._sender.erase(self._terms)

    def _is_a_repeat(self) -> bool:
        log, key = self._served.log, self._terms.key
        return key is not None and self._store.order(log, orders.id_for(log, key)) is not None

    def _waiting_answer_to(self, question_ids: Collection[str]) -> Order | None:
        """Only the first answer will count, so a second must not be told that it was accepted."""
        for order in self._store.waiting(self._served.log, "urgent"):
            content = content_of(order, self._store, self._served.log)
            answers = content.answers if isinstance(content, orders.Answers) else []
            if any(each["id"] in question_ids for each in answers):
                return order
        return None

    def _require_open(self, snapshot: Snapshot, question_ids: Collection[str]) -> None:
        waiting = [asked.id for asked in snapshot.interrupts]
        for name in question_ids:
            if name in waiting:
                continue
            if self._reader.expired_question(name) is not None:
                raise too_late()
            others = ", ".join(waiting) or "none"
            raise Refusal(409, f"No question {name!r:.60} is waiting. Those that are: {others}.")


def _given_already() -> Refusal:
    return Refusal(409, "That call has been given another result.")


def _no_longer_wanted() -> Refusal:
    return Refusal(410, "That call no longer waits for its result.")


def is_a_yes(answer: object) -> bool:
    """Whether an answer lets something happen."""
    return answer is not False and not isinstance(answer, Deny)


def _busy(snapshot: Snapshot) -> Refusal:
    """Give the refusal of a prompt that would have to wait."""
    if snapshot.interrupts:
        return Refusal(409, "This session waits for an answer. Answer it, or cancel it.")
    if snapshot.head.listed_status == "stuck":
        return Refusal(409, "This session is stuck. Cancel its run, or begin a new session.")
    if by_call_id(snapshot.waits.open):
        return Refusal(409, "This session waits for a client's result. Give that, or cancel it.")
    if snapshot.head.listed_status == "sleeping":
        return Refusal(409, "This session is sleeping. Wait for its run, send it a message, or cancel it.")
    return Refusal(409, "This session is busy. Wait for its run, send it a message, or cancel it.")
