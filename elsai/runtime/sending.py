"""Leaving orders for a log, from outside its run. Every input that waits for a log comes through here.

An order is checked against the log, and put only if that is still the same log. So a sender needs no
claim, and cannot keep a run from starting. Every method blocks.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from elsai.core import orders
from elsai.core.data.durations import moment_of
from elsai.core.data.frozen import FrozenDict, escape_surrogates, fingerprint
from elsai.core.data.labels import freeze_labels, split_changes
from elsai.core.data.messages import LoggedMessage
from elsai.core.data.rewound_spans import last_that_stands
from elsai.core.data.signals import MAX_SIGNALS, checked_signal_name
from elsai.core.data.verdicts import Approve, Deny, Replace, Respond
from elsai.core.events import Event, FeedbackEvent
from elsai.core.loop.feedback import USERS_NAME, check_feedback, scores_in
from elsai.core.loop.queue import MAX_QUEUED
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.errors import (
    ConcurrencyError,
    ConfigError,
    ConflictError,
    KeyReusedError,
    NoInvocationError,
    NoLogError,
)
from elsai.runtime.definition.commands import Resume, require_done
from elsai.runtime.definition.seed import Seed
from elsai.runtime.effects.answers import answer_events, deadlines_of, too_late_error
from elsai.runtime.log.intake import due_prompts, is_to_be_erased, mail_among, rewinds_with_prompts
from elsai.runtime.log.rewinds import checked_rewind, standing_invocation
from elsai.runtime.log.signal_checks import require_room_and_fit, signal_value
from elsai.runtime.output.live_log import LiveLog
from elsai.stores._types import moved_on_error
from elsai.stores.contract import Head, Order, QueueFullError, Settlement
from elsai.tools._results import json_form

MAX_KEY = 1024
CANCELLED = Settlement(refusal="It was cancelled before it began.")


class Terms(NamedTuple):
    """How an order is to be taken.

    With a `key` it counts once. `agent` is whose workers are to take it. They hear of it only after its
    `head_start`, which lets the sender's own worker be first.
    """

    key: str | None = None
    agent: str | None = None
    head_start: timedelta | None = None


class Feedback(NamedTuple):
    """A score, as its sender gives it. With no `invocation`, it is for the last that stands."""

    score: float | None
    comment: str | None = None
    invocation: int | None = None
    name: str = USERS_NAME


class _Look(NamedTuple):
    """A log, as an order is checked against it."""

    head: Head
    state: State


class Sender:
    """Leaves orders for one log. It is refused a log that was not begun with the seed's labels."""

    def __init__(self, live: LiveLog, seed: Seed) -> None:
        self._live = live
        self._store = live.store
        self._session_id = live.session_id
        self._seed = seed

    # For workers

    def prompt(
        self,
        prompt: orders.Prompt,
        terms: Terms,
        *,
        due: datetime | timedelta | None = None,
        only_if_idle: bool = False,
        may_create: bool = True,
        check_labels: Callable[[Mapping[str, str]], None] | None = None,
    ) -> Order:
        """Queue a prompt, which creates the log if there is none and it `may_create` one.

        With `only_if_idle`, raise `UnfinishedError` or `ConcurrencyError` where it would have to wait.
        `check_labels` gets the log's fixed labels, and may refuse it too, by raising.
        """

        def make(look: _Look) -> orders.Content:
            if check_labels is not None:
                check_labels(self._fixed_labels(look))
            if only_if_idle and look.head.exists:
                self._require_idle(look, terms)
            return replace(prompt, labels=dict(self._seed.labels), not_before=_moment_of(due))

        return self._place(make, (prompt, due), terms, may_create=may_create, if_unchanged=only_if_idle)

    def retry(
        self,
        retry: orders.Retry,
        terms: Terms,
        *,
        due: datetime | timedelta | None = None,
        check: Callable[[State], None] | None = None,
    ) -> Order:
        """Queue a retry, behind the prompts that wait.

        With `check`, it is refused where it would have to wait, as a prompt is with `only_if_idle`. Then
        `check` gets the log's state, and may refuse it too, by raising.
        """

        def make(look: _Look) -> orders.Content:
            if check is not None:
                self._require_idle(look, terms)
                check(look.state)
            return replace(retry, not_before=_moment_of(due))

        return self._place(make, (retry, due), terms, if_unchanged=check is not None)

    def answer(self, answers: Mapping[str, Any], metadata: FrozenDict, terms: Terms) -> Order:
        """Answer open questions. They are checked as far as can be done without the agent's tools."""
        if not answers:
            raise ConfigError("There are no answers to give.")

        deadlines: dict[str, datetime] = {}

        def make(look: _Look) -> orders.Content:
            deadlines.update(deadlines_of(answers, look.state))
            now = self._store.now() if deadlines else None
            events = answer_events(Resume(answers=answers, answered_at=now), look.state, None)
            given = [event.to_dict() for event in events]
            return orders.Answers(invocation=look.state.invocation, answers=given, metadata=metadata)

        request = ({name: _as_data(answer) for name, answer in answers.items()}, metadata)
        order = self._place(make, request, terms)
        if terms.key is not None and not deadlines:  # it may be a repeat, whose first sender was never told
            with self._live.lock:
                deadlines = deadlines_of(answers, self._look().state)
        self._refuse_if_late(order, deadlines)
        return order

    def _refuse_if_late(self, order: Order, deadlines: Mapping[str, datetime]) -> None:
        """A deadline may have passed since the answers were checked, and their order's stamp decides."""
        assert order.received is not None, "it is stored"
        for question_id, deadline in deadlines.items():
            if order.received >= deadline:
                error = too_late_error(question_id, deadline)
                self._store.settle(self._session_id, order.id, Settlement(refusal=str(error)))
                raise error

    def signal(self, name: object, value: object, key: str | None) -> Order:
        """Leave a signal for the invocation that is under way, or else for the next that is queued."""
        signal = checked_signal_name(name)
        data = signal_value(value)
        event_id = _new_id()

        def make(look: _Look) -> orders.Content:
            self._require_top_level(look, "Signal")
            if look.state.phase is not DONE:
                require_room_and_fit(signal, data, look.state, self._store)
                return orders.Signal(
                    event_id=event_id, name=signal, value=data, invocation=look.state.invocation
                )
            prompt = self._next_prompt(look)
            require_room_and_fit(signal, data, look.state, self._store)
            return orders.EarlySignal(event_id=event_id, name=signal, value=data, prompt=prompt.id)

        return self._place(make, (signal, data), Terms(key))

    def early_signal(self, name: object, value: object, key: str | None, prompt: str) -> Order:
        """Leave a signal for the queued order with the id `prompt`, as an import does."""
        signal = checked_signal_name(name)
        data = signal_value(value)
        content = orders.EarlySignal(event_id=_new_id(), name=signal, value=data, prompt=prompt)
        return self._place(lambda _: content, (signal, data), Terms(key), room=MAX_SIGNALS + MAX_QUEUED)

    def _next_prompt(self, look: _Look) -> Order:
        for order in self._store.waiting(self._session_id, "queued", 1):
            return order
        if self._store.head(self._session_id).has_moved_from(look.head):  # as when it has just begun
            raise moved_on_error(self._session_id)
        raise NoInvocationError(
            f"Log {self._session_id!r} has no invocation under way or queued, so nothing can take a signal."
        )

    def cancel(self, terms: Terms) -> Order:
        """Drop the prompts that are due, and have the log's writer, or else a worker, end its invocation."""
        is_beginning = self._store.head(self._session_id).has_writer
        return self._place(lambda _: self._cancel_for_now(), "cancel", terms, may_create=is_beginning)

    def cancel_only(self, invocation: int, terms: Terms) -> Order:
        """Have this invocation ended, if it is unfinished. The prompts that wait behind it stay."""
        return self._place(lambda _: orders.Cancel(invocation=invocation), ("cancel", invocation), terms)

    def _cancel_for_now(self) -> orders.Cancel:
        self.drop_due_prompts()
        head, state = self._look()  # again, since one of those may have begun meanwhile
        is_about_to_begin = state.phase is DONE and head.has_writer
        return orders.Cancel(invocation=state.invocation + 1 if is_about_to_begin else state.invocation)

    def erase(self, terms: Terms) -> Order:
        """Have a worker cancel the log's run, and erase the log. Until then it takes nothing new."""
        order = self._place(lambda _: orders.Erase(), "erase", terms, order_id=orders.ERASE_ID)

        def make_cancel(look: _Look) -> orders.Content:
            if not is_to_be_erased(self._store, look.head):
                raise NoLogError(f"Log {self._session_id!r} was erased, and another has its name.")
            return self._cancel_for_now()  # since a live run does not hear of an erase

        with suppress(NoLogError):
            self._place(make_cancel, "cancel", terms)
        return order

    def rewind(
        self,
        before: int | None,
        terms: Terms,
        prompt: orders.Prompt | None = None,
        check: Callable[[int, State], None] | None = None,
        *,
        files: bool = True,
        by_a_caller: bool = False,
    ) -> Order:
        """Have a worker end the invocation, go back to before one, and then take a prompt, if there is one.

        The prompts that are due are dropped, since they were meant to follow what is discarded. Before
        that, `check` gets the first `seq` that would be discarded and the state, and may refuse by raising.
        """
        event_id = _new_id()

        def make(look: _Look) -> orders.Content:
            opening = checked_rewind(self._store, look.state, before)
            if check is not None:
                check(opening.seq, look.state)
            # Rewinds that wait are not dropped, since one may be this very request, sent twice.
            self._drop(due_prompts(self._store, self._session_id))
            then = None if prompt is None else replace(prompt, labels=dict(self._seed.labels))
            return orders.Rewind(
                event_id=event_id,
                invocation=look.state.invocation,
                before=opening.invocation,
                prompt=then,
                files=files,
                by_a_caller=by_a_caller,
            )

        order = self._place(make, (before, prompt, files), terms)
        rewind = None if order.content is None else orders.decode(order.content)
        if isinstance(rewind, orders.Rewind) and self._store.head(self._session_id).has_writer:
            cancel = orders.Cancel(invocation=rewind.invocation)  # a live run does not hear of a rewind
            self._place(lambda _: cancel, "cancel", Terms(agent=terms.agent))
        return order

    def drop_due_prompts(self) -> None:
        """Refuse the prompts and retries that wait only for their turn, or for their rewind."""
        store, log = self._store, self._session_id
        self._drop([*rewinds_with_prompts(store, log), *due_prompts(store, log)])

    def _drop(self, due: list[Order]) -> None:
        if due:
            self.require_own_labels()
        for order in reversed(due):  # or a later one could begin
            self._store.settle(self._session_id, order.id, CANCELLED)

    def withdraw(self, key: str) -> bool:
        """Take back what was submitted with this key, and say whether it had yet to begin."""
        self.require_own_labels()
        order = self._store.order(self._session_id, orders.id_for(self._session_id, checked_key(key)))
        if order is None or order.kind not in ("prompt", "retry", "answers"):
            return False
        return self._store.settle(self._session_id, order.id, Settlement(refusal="It was withdrawn."))

    # Mail

    def message(self, message: LoggedMessage, *, key: str | None, id_prefix: str, may_create: bool) -> Order:
        """Leave a message. `id_prefix` marks it as the sender's."""
        room = MAX_QUEUED - len(self._live.latest_state().queue)
        content = orders.Message(event_id=id_prefix + _new_id(), message=message)
        try:
            return self._place(
                lambda _: content, (message, id_prefix), Terms(key), may_create=may_create, room=room
            )
        except QueueFullError:
            raise QueueFullError(
                f"Log {self._session_id!r} has {MAX_QUEUED} messages waiting, which is the limit. "
                "This one was not sent."
            ) from None

    def label(self, changes: Mapping[str, str | None], *, may_create: bool) -> Order:
        """Leave labels. `None` removes one."""
        labels, removed = split_changes(changes)
        content = orders.Labels(event_id=_new_id(), labels=labels, removed=removed)

        def make(look: _Look) -> orders.Content:
            seeded = self._seed.for_log(look.head).labels_once_seeded(look.state)
            fixed = self._fixed_labels(look)
            if changed := [key for key, value in changes.items() if fixed.get(key, value) != value]:
                raise ConfigError(
                    f"The label {changed[0]!r} was given with the log itself, so it never changes."
                )
            freeze_labels(orders.with_labels_of([*self.waiting_mail(), content], seeded))  # not one too many
            return content

        return self._place(make, labels, Terms(), may_create=may_create, room=MAX_QUEUED)

    def labels(self) -> FrozenDict:
        """Give the log's labels, with those that it is yet to be given."""
        mail = self.waiting_mail()  # first, so that one which moves on is not missed
        head, state = self._look()
        seeded = self._seed.for_log(head).labels_once_seeded(state)
        return FrozenDict(orders.with_labels_of(mail, seeded) | state.fixed_labels)

    def feedback(self, given: Feedback, key: str | None = None, *, may_be_rewound: bool = False) -> Order:
        """Leave a score for an invocation. Only imports and scorers give one for what was rewound."""
        check_feedback(given.score, given.comment, given.name)
        score = None if given.score is None else float(given.score)
        comment = None if given.comment is None else escape_surrogates(given.comment)
        event_id = _new_id()

        def make(look: _Look) -> orders.Content:
            number = given.invocation
            if number is None:
                number = last_that_stands(look.state.discarded, look.state.invocation)
                if not number:
                    raise NoInvocationError(
                        f"Log {self._session_id!r} has no invocation to give feedback on."
                    )
            elif not (may_be_rewound and 0 < number <= look.state.invocation):
                number = standing_invocation(look.state, number)
            return orders.Feedback(
                event_id=event_id, invocation=number, name=given.name, score=score, comment=comment
            )

        request = ("feedback", score, comment, given.invocation, given.name)
        return self._place(make, request, Terms(key), room=MAX_QUEUED)

    def scores(self) -> tuple[FeedbackEvent, ...]:
        """Give the feedback that counts, with that which is yet to be logged. This reads the whole log."""
        mail = self.waiting_mail()  # first, so that one which moves on is not missed
        state = self._look().state
        waiting = {each.event_id: each.event_for(state) for each in mail if isinstance(each, orders.Feedback)}

        def events() -> Iterator[Event]:
            for event in self._store.read(self._session_id):
                if isinstance(event, FeedbackEvent):
                    waiting.pop(event.id, None)
                yield event
            yield from waiting.values()

        return scores_in(events())

    def queued(self) -> list[LoggedMessage]:
        """List the messages that wait, in the log and then beside it."""
        mail = self.waiting_mail()  # first, so that one which moves on is not missed
        logged = {event.id: event.message for event in self._look().state.queue.copy()}
        waiting = [each for each in mail if isinstance(each, orders.Message) and each.event_id not in logged]
        return [*logged.values(), *(each.frozen_message for each in waiting)]

    def waiting_mail(self) -> list[orders.Mail]:
        """List the messages, labels and feedback that are yet to be logged."""
        waiting = self._store.waiting(self._session_id, "mail")
        return [content for _, content in mail_among(waiting, self._store, self._session_id)]

    def require_own_labels(self) -> None:
        """Refuse a log that has other labels than the seed."""
        if self._seed.labels:
            self._look()

    def _fixed_labels(self, look: _Look) -> FrozenDict:
        """Give those that the log has, or is to begin with."""
        return self._seed.for_log(look.head).fixed_labels_once_seeded(look.state)

    def _look(self) -> _Look:
        with self._live.lock:
            head = self._store.head(self._session_id)
            state = self._live.reader.refresh(head)
            self._seed.for_log(head).require_fit(state)
            return _Look(head, state)

    def _place(
        self,
        make: Callable[[_Look], orders.Content],
        request: object,
        terms: Terms,
        *,
        may_create: bool = False,
        if_unchanged: bool = False,
        room: int | None = None,
        order_id: str | None = None,
    ) -> Order:
        """Put the order that `make` gives for the log as it is. `request` is all that its sender has said."""
        key = None if terms.key is None else checked_key(terms.key)
        if order_id is None:
            order_id = _new_id() if key is None else orders.id_for(self._session_id, key)
        digest = None if key is None else fingerprint(request).encode()
        while True:
            with suppress(ConflictError):  # the log has moved, so the order is made anew
                with self._live.lock:  # so that the state stands still
                    look = self._look()
                    if not (look.head.exists or may_create):
                        raise NoLogError(f"There is no log {self._session_id!r}. Only a prompt begins one.")
                    may_be_a_repeat = key is not None and look.head.exists
                    earlier = self._store.order(self._session_id, order_id) if may_be_a_repeat else None
                    if earlier is not None:
                        return self._as_a_repeat(earlier, digest, key)
                    content = replace(make(look), key=key)
                    ends_the_log = isinstance(content, orders.Cancel | orders.Erase)
                    if not ends_the_log and is_to_be_erased(self._store, look.head):
                        raise NoLogError(f"Log {self._session_id!r} was deleted, and waits to be erased.")
                    agent = self._agent_for(content, look, terms.agent)

                due = self._due_time_for(content, look.head, terms.head_start)
                order = Order(
                    order_id, content.kind, content.lane, orders.encode(content), digest, agent, due
                )
                seen = look.head if look.head.exists else look.head._replace(labels=self._seed.labels)
                wakes_nobody = isinstance(content, orders.EarlySignal)  # so its prompt must not have begun
                must_be_unchanged = if_unchanged or wakes_nobody or not seen.exists
                stored = self._store.put(order, seen, if_unchanged=must_be_unchanged, room=room)
                return self._as_a_repeat(stored, digest, key)

    def _due_time_for(
        self, content: orders.Content, head: Head, head_start: timedelta | None
    ) -> datetime | None:
        """Prompts queue by this time, so one gives up its head start if another would get ahead of it.

        It stays behind those whose own head start has yet to end.
        """
        if isinstance(content, orders.Queued) and content.not_before is not None:
            return content.not_before
        due = _moment_of(head_start)
        if due is None or content.lane != "queued" or not head.last_order:
            return due
        first = self._store.waiting(self._session_id, "queued", 1)
        if not any(order.due is not None and order.due < due for order in first):
            return due
        ahead = [order.due for order in due_prompts(self._store, self._session_id) if order.due is not None]
        return max(ahead) if ahead and max(ahead) > self._store.now() else None

    def _as_a_repeat(self, stored: Order, digest: bytes | None, key: str | None) -> Order:
        """Refuse a key that has come with other content. One from before digests were kept has none."""
        if stored.digest not in (None, digest):
            raise KeyReusedError(
                f"Log {self._session_id!r} has had the key {key!r:.60} with other content. Use a new key."
            )
        return stored

    def _agent_for(self, content: orders.Content, look: _Look, wanted: str | None) -> str | None:
        """Name those whose workers are to take an order. A fork is anybody's, until it is submitted to."""
        current = look.state.current
        if content.lane == "mail" or isinstance(content, orders.Signal):  # these hand no log to workers
            return None
        if isinstance(content, orders.Cancel) and current.calling_log is not None:
            return None
        self._require_top_level(look, "Submit to")
        logged = current.opening.agent_name
        owner = look.head.plan.agent if current.forked_at or logged is None else logged
        if wanted is not None and owner not in (None, wanted):
            raise ConfigError(f"Log {self._session_id!r} belongs to the agent {owner!r}.")
        agent = wanted or owner or logged
        if agent is None and not isinstance(content, orders.Cancel):
            raise ConfigError(f"Workers find an agent by its name, and log {self._session_id!r} has none.")
        return agent

    def _require_top_level(self, look: _Look, verb: str) -> None:
        if (caller := look.state.current.calling_log) is not None:
            raise ConfigError(f"Log {self._session_id!r} is a sub-agent's. {verb} its caller, {caller!r}.")

    def _require_idle(self, look: _Look, terms: Terms) -> None:
        """A twin of this very prompt, with its key, is not in its way."""
        require_done(look.state)
        twin = None if terms.key is None else orders.id_for(self._session_id, terms.key)
        if any(order.id != twin for order in due_prompts(self._store, self._session_id, limit=1)):
            raise ConcurrencyError(f"Log {self._session_id!r} has a prompt that is about to begin.")


def checked_key(key: object) -> str:
    """Give a valid idempotency key, and raise `ConfigError` for anything else."""
    if isinstance(key, str) and 0 < len(key) <= MAX_KEY and key.isprintable():
        return key
    raise ConfigError(f"An idempotency key is printable text of 1 to {MAX_KEY} characters, not {key!r:.60}.")


def given_or_new_key(key: object) -> str:
    """Check an idempotency key, or make one up for a sender that has given none."""
    return os.urandom(8).hex() if key is None else checked_key(key)


def _moment_of(due: datetime | timedelta | None) -> datetime | None:
    return moment_of(due, datetime.now(UTC))


def _as_data(answer: object) -> object:
    """Give an answer as JSON data, which is equal for equal answers."""
    match answer:
        case Approve(always=always):
            return {"always": always}
        case Deny(reason):
            return {"deny": ascii(reason)}
        case Replace(value):
            return {"replace": _as_data(value)}
        case Respond(value):
            return {"respond": _as_data(value)}
    return json_form(answer, "An answer")


def _new_id() -> str:
    return os.urandom(16).hex()
