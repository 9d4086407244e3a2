"""Storing an exported log, with what waited for it.

Each of those is submitted anew, to a copy of the log in memory, so an export can bring in nothing that a
sender could not. They are stored without an agent's name. So no worker finds the log until someone submits to
it, which matters because the store that it came from may still run them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from elsai.agent._submission import Request, place
from elsai.core import events as e
from elsai.core import orders
from elsai.core.child_names import last_fork_of
from elsai.core.data.labels import freeze_labels
from elsai.core.data.options import freeze_metadata
from elsai.core.data.prompts import freeze_sent
from elsai.core.evolve import fold
from elsai.core.machine import DONE
from elsai.errors import ConfigError, ElsaiError, LogFormatError
from elsai.replay._json_lines import WaitingLine
from elsai.replay._waiting import Waiting
from elsai.runtime import Seed, Sender, Session, Terms, copy_log
from elsai.runtime.marks import COMMAND_KEY
from elsai.runtime.sending import checked_key
from elsai.stores import MemoryStore, Order, Settlement, Store

_RANDOM_PART = 32  # characters at the end of a message's id. What comes before says whose it is.


class Imported(NamedTuple):
    """What an import has left waiting: its `orders`, and why any others were refused."""

    orders: list[Order]
    faults: list[LogFormatError]


def import_log(
    events: Sequence[e.Event], waiting: Sequence[WaitingLine], store: Store, session_id: str
) -> Imported:
    """Store all of it as a new log, in one commit. This blocks."""
    scratch = MemoryStore()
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
    copy_log(events, store, session_id, orders=all_orders, labels=scratch.head(session_id).labels)
    return imported


class _Copy:
    """A log in a store that no worker has."""

    def __init__(self, events: Sequence[e.Event], scratch: Store, session_id: str) -> None:
        prompts = [order for order in _used_keys(events, session_id) if order.kind == "prompt"]
        copy_log(events, scratch, session_id, orders=prompts)
        self._scratch = scratch
        self._session_id = session_id
        self._state = fold(events)
        self._terms = Terms(agent=self._state.current.opening.agent_name or "imported")
        self._live = Session(scratch, session_id).live  # held, so that the log is read once

    def submit(self, waiting: Waiting) -> list[Order]:
        """Give the order as it is to be stored, unless the log has left it nothing to do."""
        content = waiting.content
        own_labels = content.labels if isinstance(content, orders.Prompt) else {}
        seed = Seed((), freeze_labels(own_labels | waiting.labels))
        last_order = self._scratch.head(self._session_id).last_order
        order = self._place(content, Session(self._scratch, self._session_id, seed=seed))
        if order is None or order.number <= last_order:
            return []
        digest = None if waiting.digest is None or content.key is None else waiting.digest.encode()
        return [order._replace(agent=None, digest=digest, due=_due_of(waiting))]

    def _place(self, content: orders.Content, session: Session) -> Order | None:
        sender = Sender(session.live, session.seed)
        match content:
            case orders.Prompt():
                request = Request(content.messages, output_type=content.output_schema)
            case orders.Retry():
                request = Request(retry=True)
            case orders.Answers():
                answers = self._open_answers(content)
                terms = self._terms._replace(key=content.key)
                return sender.answer(answers, freeze_metadata(content.metadata), terms) if answers else None
            case orders.Cancel():
                is_in_time = self._state.phase is not DONE and content.invocation == self._state.invocation
                return sender.cancel(Terms(content.key)) if is_in_time else None
            case orders.Message():
                message = freeze_sent(content.message["content"])
                prefix = content.event_id[:-_RANDOM_PART]
                return sender.message(message, key=content.key, id_prefix=prefix, may_create=True)
            case orders.Signal() | orders.EarlySignal():
                return sender.signal(content.name, content.value, content.key)
            case orders.Labels():
                return sender.label(freeze_labels(content.labels), may_create=True)
        request = request._replace(limits=content.limits, metadata=content.metadata, due=content.not_before)
        return place(sender, session, request, self._terms._replace(key=content.key))

    def _open_answers(self, content: orders.Answers) -> dict[str, object]:
        open_ids = content.open_ids(self._state)
        return {name: answer for name, answer in content.given().items() if name in open_ids}


def _due_of(waiting: Waiting) -> datetime:
    """One that was due when it came keeps that time, and so its place in the queue."""
    content = waiting.content
    if isinstance(content, orders.Prompt | orders.Retry) and content.not_before is not None:
        return content.not_before
    now = datetime.now(UTC)
    return now if waiting.due is None or waiting.due.utcoffset() is None else min(waiting.due, now)


def _used_keys(events: Sequence[e.Event], session_id: str) -> Iterator[Order]:
    """Give a settled order for each key that the log has taken. What a fork has copied is its source's."""
    forked_at = last_fork_of(events)
    for event in events[forked_at:]:
        if isinstance(event, e.BeforeInvocationEvent | e.AnswerEvent) and COMMAND_KEY in event.metadata:
            kind = "answers" if isinstance(event, e.AnswerEvent) else "prompt"
            with suppress(ConfigError):  # a direct call may have put anything there
                order_id = orders.id_for(session_id, checked_key(event.metadata[COMMAND_KEY]))
                settlement = Settlement(event.invocation, event.seq - 1)
                yield Order(
                    order_id, kind, "urgent" if kind == "answers" else "queued", None, settlement=settlement
                )
