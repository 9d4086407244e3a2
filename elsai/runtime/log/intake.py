"""The orders that a log's writer has taken on. Each is settled in the very commit that logs it.

The writer never polls for them. It finds those that were waiting when it claimed the log, it is told of
urgent ones, and it can have a commit refused if any has come since it last looked.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from elsai.core import orders
from elsai.core.events import Event, SignalReceivedEvent
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.stores import Claim, Store
from elsai.stores.contract import Head, Order, Settlement

logger = logging.getLogger("elsai")


class Mail(NamedTuple):
    """A sent message, labels or feedback, and the id of its order."""

    id: str
    content: orders.Mail


class WaitingSignal(NamedTuple):
    """A signal's order, and the invocation that it is for, unless that never began."""

    id: str
    content: orders.AnySignal
    sent: datetime
    invocation: int | None


def content_of(order: Order, store: Store, session_id: str) -> orders.Content | None:
    """Read a waiting order, unless it is a newer release's. This blocks.

    One that is damaged is refused, or it would block its log.
    """
    if order.kind not in orders.KINDS:
        return None
    try:
        return orders.decode(order.content or b"")
    except ValueError as error:
        logger.error("A %s for log %r is damaged, and was passed over: %s", order.kind, session_id, error)
        store.settle(session_id, order.id, Settlement(refusal="It was damaged in the store."))
        return None


def taken_of(order: Order, store: Store, session_id: str) -> orders.Taken | None:
    """Read a waiting order as `content_of` does, and keep its id and stamp with it. This blocks."""
    assert order.received is not None, "it is stored"
    content = content_of(order, store, session_id)
    return None if content is None else orders.Taken(order.id, content, order.received)


def mail_among(waiting: Iterable[Order], store: Store, session_id: str) -> list[Mail]:
    """Read the sent messages, labels and feedback among some orders. This blocks."""
    contents = ((order.id, content_of(order, store, session_id)) for order in waiting if order.lane == "mail")
    return [Mail(name, each) for name, each in contents if isinstance(each, orders.Mail)]


def is_to_be_erased(store: Store, head: Head) -> bool:
    """Whether somebody has deleted a log, and it only waits to be erased. This blocks."""
    order = store.order(head.session_id, orders.ERASE_ID) if head.last_order else None
    return order is not None and order.settlement is None


def due_prompts(store: Store, session_id: str, limit: int | None = None) -> list[Order]:
    """List the prompts and retries that wait only for their turn, among the first `limit`. This blocks."""
    queued = store.waiting(session_id, "queued", limit)
    return [order for order in queued if is_a_due_prompt(content_of(order, store, session_id))]


def rewinds_with_prompts(store: Store, session_id: str) -> list[Order]:
    """List the rewinds that wait, and that are to begin an invocation. This blocks."""
    rewinds = (order for order in store.waiting(session_id, "urgent") if order.kind == "rewind")
    contents = ((order, content_of(order, store, session_id)) for order in rewinds)
    return [order for order, each in contents if isinstance(each, orders.Rewind) and each.prompt is not None]


def is_a_due_prompt(content: orders.Content | None) -> bool:
    """Whether it is a prompt or a retry whose time has come."""
    if not isinstance(content, orders.Queued):
        return False
    return content.not_before is None or content.not_before <= datetime.now(UTC)


class Intake:
    """The orders of one claim, which runs at most one invocation. `on_cancel` hears if one cancels that."""

    def __init__(self, store: Store, session_id: str, on_cancel: Callable[[], None]) -> None:
        self.mail: Sequence[Mail] = ()
        """What was waiting when it last looked."""
        self.signals: Sequence[WaitingSignal] = ()
        """The signals that were waiting then and can be logged, in the order in which they were sent."""
        self.has_early_signals = False
        """Whether any signal was waiting for a prompt that had yet to begin."""
        self.answers: Sequence[orders.Taken] = ()
        """The submitted answers that were waiting at the last `look_again`."""
        self.has_new_signals = False
        """Whether it has heard of a signal since it last looked."""
        self.on_new_signal: Callable[[], None] | None = None
        """Called on any thread when it hears of a signal."""
        self.last_order = 0
        """The number of the last order that the log had then."""
        self.taken: dict[str, orders.Content] = {}
        """Those that are yet to be settled, by id."""
        self.settled: dict[str, Settlement] = {}
        """What its commits have made of the others."""
        self._store = store
        self._session_id = session_id
        self._on_cancel = on_cancel
        self._cancels: dict[str, orders.Cancel] = {}  # all that it has heard of
        self._invocation: int | None = None
        self._first_seq = 0

    def begin(self, claim: Claim, state: State) -> None:
        """Go through what was waiting at the claim. This blocks."""
        is_unfinished = state.phase is not DONE
        self._first_seq = state.seq
        self._invocation = state.invocation if is_unfinished else state.invocation + 1
        self.last_order = claim.head.last_order
        for order in claim.orders:
            cancel = content_of(order, self._store, self._session_id) if order.kind == "cancel" else None
            if isinstance(cancel, orders.Cancel):
                if is_unfinished and cancel.invocation == state.invocation:
                    self._cancels[order.id] = cancel
                else:  # its invocation has ended, or never began
                    self._store.settle(self._session_id, order.id, Settlement(state.invocation, state.seq))
        if claim.orders:
            self._read_orders(claim.orders)
        if self._cancels:
            self._act_on_cancels()

    def hear_of(self, order: Order) -> None:
        """Take a signal or a cancel that has come since the claim, from any thread. Answers can wait."""
        if order.kind == "signal":
            self.has_new_signals = True
            if (on_new_signal := self.on_new_signal) is not None:
                on_new_signal()
        if order.kind == "cancel" and order.content is not None:
            cancel = orders.decode(order.content)
            if isinstance(cancel, orders.Cancel):
                self._cancels[order.id] = cancel
                self._act_on_cancels()

    def look_again(self) -> None:
        """Find what has come since the last look. This blocks."""
        store, session_id = self._store, self._session_id
        self.has_new_signals = False
        self.last_order = store.head(session_id).last_order  # first, so that a later one is not taken as seen
        urgent = store.waiting(session_id, "urgent")
        self._read_orders([*store.waiting(session_id, "mail"), *urgent])
        for order in urgent:
            if order.kind == "cancel":
                self.hear_of(order)

    def settlements_by(self, events: Sequence[Event]) -> dict[str, Settlement]:
        """Say which orders a commit of these events settles. It may have thousands of signals."""
        by_id = {event.id: [event] for event in events if isinstance(event, SignalReceivedEvent)}
        return {
            order_id: Settlement(event.invocation, self._first_seq)
            for order_id, content in self.taken.copy().items()
            if order_id not in self.settled  # a cancel may be heard of again
            for event in (
                by_id.get(content.event_id, ()) if isinstance(content, orders.AnySignal) else events
            )
            if content.is_logged_by(event)
        }

    def note_settled(self, settlements: Mapping[str, Settlement]) -> None:
        """Note that these orders' commit has been stored."""
        self.settled.update(settlements)
        for order_id in settlements:
            del self.taken[order_id]

    def _read_orders(self, waiting: Sequence[Order]) -> None:
        """Read the orders that wait, apart from cancels and those that it has taken. This blocks."""
        all_mail: list[Mail] = []
        signals: list[WaitingSignal] = []
        answers: list[orders.Taken] = []
        self.has_early_signals = False
        for order in sorted(waiting, key=lambda order: order.number):
            if order.kind == "cancel" or order.id in self.taken:
                continue
            match taken := taken_of(order, self._store, self._session_id):
                case orders.Taken(content=orders.Message() | orders.Labels() | orders.Feedback() as mail):
                    all_mail.append(Mail(order.id, mail))
                case orders.Taken(content=orders.Signal() as signal, received=sent):
                    signals.append(WaitingSignal(order.id, signal, sent, signal.invocation))
                case orders.Taken(content=orders.EarlySignal() as early, received=sent):
                    if (due := self._read_early_signal(order.id, early, sent)) is not None:
                        signals.append(due)
                case orders.Taken(content=orders.Answers()):
                    answers.append(taken)
        self.mail = tuple(all_mail)
        self.signals = tuple(signals)
        self.answers = tuple(answers)

    def _read_early_signal(
        self, order_id: str, signal: orders.EarlySignal, sent: datetime
    ) -> WaitingSignal | None:
        """Give `None` while its prompt has yet to begin."""
        prompt = self._store.order(self._session_id, signal.prompt)
        if prompt is not None and prompt.settlement is None:
            self.has_early_signals = True
            return None
        invocation = None if prompt is None or prompt.settlement is None else prompt.settlement.invocation
        return WaitingSignal(order_id, signal, sent, invocation)

    def _act_on_cancels(self) -> None:
        for order_id, cancel in self._cancels.copy().items():
            if cancel.invocation == self._invocation:
                self.taken[order_id] = cancel
                self._on_cancel()
