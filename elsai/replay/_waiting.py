"""What waits for a log, as an export has it: a line for each order, after the log's events."""

import logging
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from elsai.core import orders
from elsai.errors import LogFormatError
from elsai.stores import Store
from elsai.stores._query.catalog import all_waiting
from elsai.stores.contract import Head, Order

WAITING = "Waiting"
"""What such a line has for its `type`."""

logger = logging.getLogger("elsai")


class Waiting(msgspec.Struct, frozen=True, kw_only=True):
    """One order, whose `number` counts its log's lines of this type from 1.

    `labels` are those that a log with no event must begin with. `digest` tells a repeat of the order's key
    from other content. Answers and signals say when they were `received`, which decides against a deadline.
    A signal for a queued prompt names that by the `number` of its line.
    """

    v: Literal[1]
    type: str
    number: int
    session_id: str
    due: datetime | None = None
    received: datetime | None = None
    labels: dict[str, str] = {}
    digest: str | None = None
    content: orders.Content

    @classmethod
    def from_dict(cls, data: object) -> "Waiting":
        """Read what `to_dict` gave. Anything else raises `LogFormatError`."""
        try:
            return msgspec.convert(data, cls)
        except (ValueError, TypeError, RecursionError) as error:
            raise LogFormatError(f"This is not something that can wait for a log: {error}.") from None

    def to_dict(self) -> dict[str, Any]:
        """Give it as plain JSON data."""
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return data


def waiting_for(store: Store, session_id: str) -> tuple[Head, list[Waiting]]:
    """List what waits for a log, with the head that it had just then. This blocks."""
    head = store.head(session_id)
    while head.last_order:
        lines = _as_lines(all_waiting(store, head), head, store)
        seen, head = head, store.head(session_id)
        if (head.log_id, head.seq) == (seen.log_id, seen.seq):  # so none was logged meanwhile
            return head, lines
    return head, []


def _as_lines(stored: list[Order], head: Head, store: Store) -> list[Waiting]:
    lines: list[Waiting] = []
    numbers: dict[str, int] = {}  # by order id
    for order in sorted(stored, key=_signals_last_as_sent):
        try:
            content = orders.decode(order.content or b"")
        except ValueError:
            logger.warning("A %s for log %r is damaged, and was passed over.", order.kind, head.session_id)
            continue
        if isinstance(content, orders.EarlySignal):
            content = _for_an_export(content, numbers, store, head.session_id)
        numbers[order.id] = len(lines) + 1
        line = Waiting(
            v=1,
            type=WAITING,
            number=len(lines) + 1,
            session_id=head.session_id,
            due=order.due,
            received=order.received if isinstance(content, orders.Answers | orders.AnySignal) else None,
            labels={} if head.seq else dict(head.labels),
            digest=None if order.digest is None else order.digest.decode(),
            content=content,
        )
        lines.append(line)
    return lines


def _signals_last_as_sent(order: Order) -> int:
    """Signals wait in two lanes, and are taken in the order in which they came."""
    return order.number if order.kind in orders.SIGNAL_KINDS else 0


def _for_an_export(
    signal: orders.EarlySignal, numbers: dict[str, int], store: Store, session_id: str
) -> orders.AnySignal:
    """An order's id means nothing in another log. A prompt that was dropped has no number."""
    if signal.prompt in numbers:
        return replace(signal, prompt=str(numbers[signal.prompt]))
    prompt = store.order(session_id, signal.prompt)
    invocation = None if prompt is None or prompt.settlement is None else prompt.settlement.invocation
    if invocation is None:
        return replace(signal, prompt="")
    return orders.Signal(
        key=signal.key, event_id=signal.event_id, name=signal.name, value=signal.value, invocation=invocation
    )
