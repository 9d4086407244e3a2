"""How a log stands, at a cost that does not grow with its length."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

import attrs

from elsai._concurrency.threads import call_store
from elsai.core import events as e
from elsai.core.data.labels import NO_LABELS
from elsai.core.data.model import Failure
from elsai.core.data.rewound_spans import RewoundSpan
from elsai.core.interrupt import Interrupt
from elsai.core.loop.tools import seq_of_question
from elsai.core.loop.waiting import due_at
from elsai.core.machine import DONE
from elsai.core.result import interrupts_of, status_of
from elsai.core.summary import Summary
from elsai.errors import StoreError
from elsai.runtime import Seed, Sender
from elsai.runtime.log.intake import due_prompts
from elsai.runtime.output.live_log import live_log_of
from elsai.runtime.output.results import is_under_way, needs_resume
from elsai.server._conversations.sight import labelling_due_for
from elsai.server._conversations.waits import Waits
from elsai.stores import LogInfo, Store
from elsai.stores._query.entries import Entry
from elsai.stores._tail import Position, Tail
from elsai.stores._types import RESTING_STATUSES, UNFINISHED_STATUSES
from elsai.stores.contract import Head

T = TypeVar("T")


class Snapshot(NamedTuple):
    """A log as of the event `head.seq`. `opening` is that of its latest invocation."""

    head: Head
    opening: e.BeforeInvocationEvent
    interrupts: tuple[Interrupt, ...]
    waits: Waits
    error: Failure | None
    fixed_by: tuple[e.LabelledEvent, ...]
    guarded_since: Mapping[str, int]
    rewound: tuple[RewoundSpan, ...]

    @property
    def start(self) -> int:
        """The `seq` just before the latest invocation."""
        return max(self.opening.seq - 1, 0)

    @property
    def is_unfinished(self) -> bool:
        """Whether the latest invocation has yet to end."""
        return self.head.status in UNFINISHED_STATUSES

    @property
    def agent(self) -> str | None:
        """The name of the agent whose log it is."""
        return self.opening.agent_name or self.head.plan.agent


class Outlook(NamedTuple):
    """What workers have yet to do about a log. `has_orders` counts only those that it could take now."""

    head: Head
    has_orders: bool
    is_under_way: bool

    @property
    def is_stuck(self) -> bool:
        """Whether the last worker could not go on with it."""
        return self.head.listed_status == "stuck"

    @property
    def will_go_on(self) -> bool:
        """Whether it has a writer, or is going to get one without first sleeping."""
        is_served = self.head.plan.agent is not None and not self.is_stuck
        return self.head.has_writer or (is_served and (self.has_orders or self.is_under_way))

    @property
    def status(self) -> str:
        """That of a listing, except that a log whose order is about to be taken is running already."""
        return "running" if self.has_orders and self.will_go_on else self.head.listed_status


class Reader:
    """One log, and what has been read of it. Its methods block, so use them through `call`."""

    def __init__(self, store: Store, session_id: str) -> None:
        self.live = live_log_of(store, session_id)
        self._store = store
        self._session_id = session_id
        self._summary: Summary | None = None  # until `info` is asked for
        self._summarised = Tail(store, session_id, Position())

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call something that uses the store, without blocking the event loop."""
        return await call_store(self._store, function, *arguments)

    def snapshot(self) -> Snapshot:
        """Catch up with the log."""
        with self.live.lock:
            head = self._store.head(self._session_id)
            state = self.live.reader.refresh(head)
            return Snapshot(
                head._replace(seq=state.seq, status=status_of(state)),
                state.current.opening,
                interrupts_of(state),
                Waits(state.batch.waits(), due_at(state), needs_resume(head, state)),
                state.ending.error,
                state.fixed_by if state.seq else (labelling_due_for(head),),
                state.guarded_since.copy(),
                tuple(state.discarded),
            )

    def outlook(self) -> Outlook:
        """Look at the orders first, so that one which is taken meanwhile shows in the head."""
        urgent = self._store.waiting(self._session_id, "urgent")
        prompts = due_prompts(self._store, self._session_id, limit=1)
        head = self._store.head(self._session_id)
        takes_urgent = head.status in UNFINISHED_STATUSES or any(each.kind == "rewind" for each in urgent)
        takes_queued = head.status not in RESTING_STATUSES and head.listed_status != "sleeping"
        has_orders = (bool(urgent) and takes_urgent) or (bool(prompts) and takes_queued)
        return Outlook(head, has_orders, is_under_way(self._store, head))

    def info(self) -> LogInfo | None:
        """Give what `store.info` would. That brings the whole store's index up to date first."""
        with self.live.lock:
            labels = Sender(self.live, Seed((), NO_LABELS)).labels()
            head = self._store.head(self._session_id)
            self._summary = self._summary or Summary.empty()
            for event in self._summarised.read(head):
                if event.seq == 1:
                    self._summary = Summary.empty()
                self._summary.take(event)
            if head.updated is None:
                return None
            return attrs.evolve(Entry.of(head, head.updated, self._summary.overview).info, labels=labels)

    def start_of_invocation_at(self, seq: int) -> int:
        """Give the `seq` just before the invocation that is unfinished at this event, or else its own."""
        if not seq or (event := self._event(seq)).phase is DONE:
            return seq
        return self._start_of(event.invocation, seq)

    def events_of(self, invocation: int, snapshot: Snapshot) -> list[e.Event]:
        """List an invocation's events, up to its end or else to the snapshot's last."""
        is_latest = invocation == snapshot.opening.invocation
        start = snapshot.start if is_latest else self._start_of(invocation, snapshot.opening.seq)
        events = []
        for event in self._store.read(self._session_id, start):
            events.append(event)
            if isinstance(event, e.AfterInvocationEvent) or event.seq == snapshot.head.seq:
                return events
        raise self._deleted_error()

    def _start_of(self, invocation: int, begun_by: int) -> int:
        """Give the `seq` just before an invocation, which has begun by that event."""
        return bisect_left(range(1, begun_by), invocation, key=lambda each: self._event(each).invocation)

    def seq_before_closing(self, question_ids: Collection[str]) -> int | None:
        """If these closed questions were all asked, give the `seq` after which the last was closed."""
        last = 0
        for question_id in question_ids:
            if (asked := self._question(question_id)) is None:
                return None
            last = max(last, asked.seq)
        for event in self._store.read(self._session_id, last):
            closes_one = isinstance(event, e.AnswerEvent) and event.id in question_ids
            if closes_one or isinstance(event, e.ResumedEvent | e.CancelRequestedEvent):
                return event.seq - 1
            if isinstance(event, e.AfterInvocationEvent):
                break
        return last

    def expired_question(self, question_id: str) -> e.InterruptEvent | None:
        """Give the question of this id, if the log has it as expired."""
        asked = self._question(question_id)
        if asked is None or asked.expires is None:
            return None
        for event in self._store.read(self._session_id, asked.seq):
            if isinstance(event, e.AnswerEvent) and event.id == question_id:
                return asked if event.expired else None
            if isinstance(event, e.AfterInvocationEvent):
                break
        return None

    def _question(self, question_id: str) -> e.InterruptEvent | None:
        seq = seq_of_question(question_id)
        asked = None if seq is None else next(self._store.read(self._session_id, seq - 1), None)
        return asked if isinstance(asked, e.InterruptEvent) and asked.id == question_id else None

    def _event(self, seq: int) -> e.Event:
        for event in self._store.read(self._session_id, seq - 1):
            return event
        raise self._deleted_error()

    def _deleted_error(self) -> StoreError:
        return StoreError(f"Log {self._session_id!r} was deleted while it was being read.")
