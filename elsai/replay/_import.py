"""Storing an exported log, with what waited for it.

Each of those is submitted anew, to a copy of the log in memory, so an export can bring in nothing that a
sender could not. They are stored without an agent's name. So no worker finds the log until someone submits to
it, which matters because the store that it came from may still run them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from elsai.agent._submission import Request, checked_prompt, place
from elsai.core import events as e
from elsai.core import orders
from elsai.core.child_names import last_fork_of
from elsai.core.data.labels import freeze_labels
from elsai.core.data.options import freeze_metadata
from elsai.core.data.prompts import freeze_sent
from elsai.core.evolve import fold
from elsai.core.machine import DONE
from elsai.errors import ConfigError, ElsaiError, LogFormatError
from elsai.replay._blobs import ExportedBlobs
from elsai.replay._json_lines import WaitingLine
from elsai.replay._waiting import Waiting
from elsai.runtime import Seed, Sender, Session, Terms, copy_log
from elsai.runtime.marks import COMMAND_KEY
from elsai.runtime.sending import Feedback, checked_key
from elsai.stores import MemoryStore, Store
from elsai.stores._imports import import_mark
from elsai.stores._types import Lane
from elsai.stores.contract import Head, Order, Settlement

_RANDOM_PART = 32  # characters at the end of a message's id. What comes before says whose it is.


class Imported(NamedTuple):
    """What an import has left waiting: its `orders`, and why any others were refused."""

    orders: list[Order]
    faults: list[LogFormatError]


def import_log(
    events: Sequence[e.Event],
    waiting: Sequence[WaitingLine],
    blobs: Store | ExportedBlobs,
    store: Store,
    session_id: str,
) -> Imported:
    """Store all of it as a new log, in one commit, or raise `LogFormatError` for a blob. This blocks."""
    scratch = _Scratch()
    imported = Imported([], [])
    if waiting:
        copy = _Copy(events, scratch, session_id)
        for line in waiting:
            try:
                imported.orders.extend(copy.submit(Waiting.from_dict(line.data)))
            except ElsaiError as error:
                imported.faults.append(LogFormatError(f"{line.place}: {error}"))
    # Answers that a crash had logged only in part still wait, so they come before their used key.
    all_orders = [*imported.orders, *_used_keys(events, session_id)]
    labels = scratch.head(session_id).labels
    records = [import_mark(session_id)]
    copy_log(events, store, session_id, orders=all_orders, records=records, labels=labels, blobs=blobs)
    return imported


class _Scratch(MemoryStore):
    """A store whose clock can be put back, so that what was sent in time is still in time."""

    moment: datetime | None = None

    def now(self) -> datetime:
        return self.moment or super().now()

    def put(self, order: Order, seen: Head, **conditions: Any) -> Order:
        return super().put(order._replace(received=self.moment), seen, **conditions)


class _Copy:
    """A log in a store that no worker has."""

    def __init__(self, events: Sequence[e.Event], scratch: _Scratch, session_id: str) -> None:
        prompts = [order for order in _used_keys(events, session_id) if order.kind == "prompt"]
        copy_log(events, scratch, session_id, orders=prompts)
        self._scratch = scratch
        self._session_id = session_id
        self._state = fold(events)
        self._queued: dict[str, str] = {}  # the id of each prompt or retry, by the number of its line
        self._terms = Terms(agent=self._state.current.opening.agent_name or "imported")
        self._live = Session(scratch, session_id).live  # held, so that the log is read once

    def submit(self, waiting: Waiting) -> list[Order]:
        """Give the order as it is to be stored, unless the log has left it nothing to do."""
        content = waiting.content
        prompt = content.prompt if isinstance(content, orders.Rewind) else content
        own_labels = prompt.labels if isinstance(prompt, orders.Prompt) else {}
        seed = Seed((), freeze_labels(own_labels | waiting.labels))
        last_order = self._scratch.head(self._session_id).last_order
        self._scratch.moment = _past_moment(waiting.received)
        order = self._place(content, Session(self._scratch, self._session_id, seed=seed))
        if order is None or order.number <= last_order:
            return []
        if isinstance(content, orders.Queued):
            self._queued[str(waiting.number)] = order.id
        digest = None if waiting.digest is None or content.key is None else waiting.digest.encode()
        received = self._scratch.moment
        return [order._replace(agent=None, digest=digest, due=_due_of(waiting), received=received)]

    def _place(self, content: orders.Content, session: Session) -> Order | None:
        sender = Sender(session.live, session.seed)
        match content:
            case orders.Prompt() | orders.Retry():
                return place(sender, session, _request_for(content), self._terms._replace(key=content.key))
            case orders.Answers():
                answers = self._open_answers(content)
                terms = self._terms._replace(key=content.key)
                return sender.answer(answers, freeze_metadata(content.metadata), terms) if answers else None
            case orders.Cancel():
                return sender.cancel(Terms(content.key)) if self._is_under_way(content.invocation) else None
            case orders.Message():
                message = freeze_sent(content.message["content"])
                prefix = content.event_id[:-_RANDOM_PART]
                return sender.message(message, key=content.key, id_prefix=prefix, may_create=True)
            case orders.Signal():
                is_wanted = self._is_under_way(content.invocation)
                return sender.signal(content.name, content.value, content.key) if is_wanted else None
            case orders.EarlySignal():
                prompt = self._queued.get(content.prompt)
                if prompt is None:
                    return None
                return sender.early_signal(content.name, content.value, content.key, prompt)
            case orders.Rewind():
                return self._place_rewind(content, session)
            case orders.Erase():  # which is kept from the copy, or that would refuse the rest
                number = self._scratch.head(self._session_id).last_order + 1
                return Order(
                    orders.ERASE_ID, content.kind, content.lane, orders.encode(content), number=number
                )
            case orders.Labels():
                return sender.label(content.labels | dict.fromkeys(content.removed), may_create=True)
            case orders.Feedback():
                given = Feedback(content.score, content.comment, content.invocation, content.name)
                return sender.feedback(given, content.key, may_be_rewound=True)

    def _place_rewind(self, rewind: orders.Rewind, session: Session) -> Order | None:
        """Leave a rewind, or only its prompt if it is logged. Drop one that an invocation has overtaken."""
        if rewind.invocation != self._state.invocation:
            return None
        sender = Sender(session.live, session.seed)
        terms = self._terms._replace(key=rewind.key)
        prompt = None if rewind.prompt is None else checked_prompt(session, _request_for(rewind.prompt))
        if rewind.event_id != self._state.rewind_id:
            return sender.rewind(
                rewind.before, terms, prompt, files=rewind.files, by_a_caller=rewind.by_a_caller
            )
        return None if prompt is None else sender.prompt(prompt, terms)

    def _is_under_way(self, invocation: int) -> bool:
        return self._state.phase is not DONE and invocation == self._state.invocation

    def _open_answers(self, content: orders.Answers) -> dict[str, object]:
        open_ids = content.open_ids(self._state)
        return {name: answer for name, answer in content.given().items() if name in open_ids}


def _due_of(waiting: Waiting) -> datetime:
    """One that was due when it came keeps that time, and so its place in the queue."""
    content = waiting.content
    if isinstance(content, orders.Prompt | orders.Retry) and content.not_before is not None:
        return content.not_before
    return _past_moment(waiting.due) or datetime.now(UTC)


def _request_for(content: orders.Queued) -> Request:
    request = Request(limits=content.limits, metadata=content.metadata, due=content.not_before)
    if isinstance(content, orders.Retry):
        return request._replace(retry=True)
    return request._replace(
        prompt=content.messages, output_type=content.output_schema, agent_labels=content.agent_labels
    )


def _past_moment(moment: datetime | None) -> datetime | None:
    return None if moment is None or moment.utcoffset() is None else min(moment, datetime.now(UTC))


def _used_keys(events: Sequence[e.Event], session_id: str) -> Iterator[Order]:
    """Give a settled order for each key that the log has taken. What a fork has copied is its source's."""
    forked_at = last_fork_of(events)
    for event in events[forked_at:]:
        lane: Lane = "urgent"
        match event:
            case e.BeforeInvocationEvent():
                kind, key = "prompt", event.metadata.get(COMMAND_KEY)
                lane = "queued"
            case e.AnswerEvent():
                kind, key = "answers", event.metadata.get(COMMAND_KEY)
            case e.SignalReceivedEvent():
                kind, key = "signal", event.key
            case _:
                continue
        with suppress(ConfigError):  # there is none, or a direct call has put something else there
            order_id = orders.id_for(session_id, checked_key(key))
            yield Order(order_id, kind, lane, None, settlement=Settlement(event.invocation, event.seq - 1))
