"""Finding a chat client's message in a log, which a reload or a restart must not disturb.

Each attempt at a message is an order, whose key is the message's id and a count: its sending, and then each
edit, regenerate and retry. So the store alone says whether a message is new, with no reading of the log.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from elsai.core import events as e
from elsai.core import orders
from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import Json, LoggedMessage
from elsai.core.data.rewound_spans import is_rewound
from elsai.runtime.log.intake import content_of, due_prompts
from elsai.runtime.marks import BY_KEY, MESSAGE_KEY, REQUEST_KEY
from elsai.server._conversations.session import ServedSession
from elsai.stores.contract import Order

_OWN_ID = re.compile(r"elsai-([1-9]\d{0,17})")


class Turn(NamedTuple):
    """The `openings` of a prompt and of its retries. Nothing follows it if it `is_latest`."""

    openings: tuple[e.BeforeInvocationEvent, ...]
    is_latest: bool

    @property
    def content(self) -> list[Json]:
        """The prompt, as its author wrote it."""
        return [block for message in self.openings[0].messages for block in message["content"]]


class Queued(NamedTuple):
    """A person's prompt that waits its turn."""

    order: Order
    prompt: orders.Prompt

    @property
    def message_id(self) -> str:
        """The id that its client gave it."""
        return str(self.prompt.metadata[MESSAGE_KEY])

    @property
    def content(self) -> list[Json]:
        """The prompt, as its author wrote it."""
        return [block for message in self.prompt.messages for block in message["content"]]


class MessageRecord(NamedTuple):
    """What a log has of a message: the `attempts` at it, the `requests` that made those, and its `turn`.

    `message_id` is the one that it first came with. If it is no prompt, it was `sent_at` this `seq`.
    """

    message_id: str
    attempts: Sequence[Order]
    requests: Collection[str]
    turn: Turn | None
    sent_at: int | None

    @property
    def last_key(self) -> str:
        """The key of the last attempt."""
        return key_of(self.message_id, len(self.attempts) - 1)

    @property
    def next_key(self) -> str:
        """The key for another attempt."""
        return key_of(self.message_id, len(self.attempts))

    @property
    def is_new(self) -> bool:
        """Whether the log has never heard of it."""
        return not self.attempts and self.turn is None and self.sent_at is None


def seq_in(message_id: str) -> int | None:
    """Give the `seq` in the id of a user's message that a client has loaded from the server."""
    own = _OWN_ID.fullmatch(message_id)
    return None if own is None else int(own[1])


class Turns:
    """A session's prompts, as one person may know them. Its methods block, and each looks at the log."""

    def __init__(self, served: ServedSession) -> None:
        self._served = served
        self._store = served.service.store
        self._log = served.log

    def record_of(self, message_id: str, message: LoggedMessage | None) -> MessageRecord:
        """Find a message by the client's own id, or by the one that the server has shown it under."""
        if not self._served.checked_snapshot(must_exist=False).head.exists:
            return MessageRecord(message_id, (), (), None, None)
        named = self._event_named_by(message_id)
        openings = [named] if isinstance(named, e.BeforeInvocationEvent) else []
        if openings:
            message_id = message_id_in(openings[0])

        attempts = list(self._attempts_at(message_id))
        unnumbered = None if attempts else self.order(fingerprint([message_id, message]))  # an older log's
        openings += filter(None, map(self._opening_for, [unnumbered] if unnumbered else attempts))
        if openings:
            self._served.checked_snapshot(must_exist=True)  # so that it has them all
        prompts = [each for each in openings if not each.goes_on and self._stands(each.seq)]
        return MessageRecord(
            message_id,
            attempts,
            {each.metadata[REQUEST_KEY] for each in openings if REQUEST_KEY in each.metadata},
            self._turn_from(prompts[-1]) if prompts else None,
            named.seq if isinstance(named, e.MessageReceivedEvent) else None,
        )

    def first(self) -> Turn | None:
        """Give the first turn that stands."""
        if not self._served.checked_snapshot(must_exist=False).head.seq:
            return None
        opening = next(self._openings_after(0), None)
        return None if opening is None else self._turn_from(opening)

    def latest(self) -> Turn | None:
        """Give the turn of the log's last invocation, unless that was rewound."""
        opening = self._served.checked_snapshot(must_exist=False).opening
        if not (opening.seq and self._stands(opening.seq)):
            return None
        while opening.invocation > 1 and (opening.goes_on or not self._stands(opening.seq)):
            opening = self._opening_before(opening)
        return self._turn_from(opening)

    def first_ids(self, message_ids: Iterable[str]) -> dict[str, str]:
        """Give the id that each message first came with. A client that has reloaded may have another."""
        named = {each: self._event_named_by(each) for each in set(message_ids)}
        return {
            each: message_id_in(event) if isinstance(event, e.BeforeInvocationEvent) else each
            for each, event in named.items()
        }

    def first_left_out(self, kept_ids: Collection[str]) -> e.BeforeInvocationEvent | None:
        """Give the prompt that follows the last of these messages, if the log has any of them."""
        kept = set(self.first_ids(kept_ids).values())
        left_out: list[e.BeforeInvocationEvent] | None = None
        for opening in self._openings_after(0):
            if message_id_in(opening) in kept:
                left_out = []
            elif left_out is not None and not opening.goes_on:
                left_out.append(opening)
        return left_out[0] if left_out else None

    def queued(self) -> list[Queued]:
        """List the messages of this person's chat clients that wait their turn."""
        waiting = self._store.waiting(self._log, "queued")
        contents = [(order, content_of(order, self._store, self._log)) for order in waiting]
        return [
            Queued(order, content)
            for order, content in contents
            if isinstance(content, orders.Prompt)
            and MESSAGE_KEY in content.metadata
            and content.metadata.get(BY_KEY) == self._served.person.signature
        ]

    def order(self, key: str) -> Order | None:
        """Give the order that was left under a key."""
        return self._store.order(self._log, orders.id_for(self._log, key))

    def _event_named_by(self, message_id: str) -> e.Event | None:
        seq = seq_in(message_id)
        is_in_the_log = seq is not None and seq <= self._served.snapshot.head.seq
        return next(self._store.read(self._log, seq - 1), None) if seq and is_in_the_log else None

    def _attempts_at(self, message_id: str) -> Iterator[Order]:
        for number in count():
            if (order := self.order(key_of(message_id, number))) is None:
                return
            yield order

    def _opening_for(self, order: Order) -> e.BeforeInvocationEvent | None:
        settlement = order.settlement
        if settlement is None or settlement.seq is None:
            return None
        for event in self._store.read(self._log, settlement.seq):
            if isinstance(event, e.BeforeInvocationEvent):
                return event if event.invocation == settlement.invocation else None
        return None

    def _turn_from(self, prompt: e.BeforeInvocationEvent) -> Turn:
        openings = [prompt]
        if prompt.seq < self._served.snapshot.opening.seq:
            for opening in self._openings_after(prompt.seq):
                if not opening.goes_on:
                    return Turn(tuple(openings), is_latest=False)
                openings.append(opening)
        return Turn(tuple(openings), is_latest=not due_prompts(self._store, self._log, limit=1))

    def _openings_after(self, seq: int) -> Iterator[e.BeforeInvocationEvent]:
        for event in self._store.read(self._log, seq):
            if isinstance(event, e.BeforeInvocationEvent) and self._stands(event.seq):
                yield event

    def _opening_before(self, opening: e.BeforeInvocationEvent) -> e.BeforeInvocationEvent:
        def invocation_after(seq: int) -> int:
            return next(self._store.read(self._log, seq)).invocation

        start = bisect_left(range(opening.seq), opening.invocation - 1, key=invocation_after)
        events = self._store.read(self._log, start)
        return next(event for event in events if isinstance(event, e.BeforeInvocationEvent))

    def _stands(self, seq: int) -> bool:
        return not is_rewound(self._served.snapshot.rewound, seq)


def key_of(message_id: str, number: int) -> str:
    """Give the idempotency key of an attempt at a message. The first has the number 0."""
    return f"{fingerprint(message_id)}-{number}"


def message_id_in(opening: e.BeforeInvocationEvent) -> str:
    """Give the id that a prompt first came with."""
    return str(opening.metadata.get(MESSAGE_KEY, f"elsai-{opening.seq}"))
