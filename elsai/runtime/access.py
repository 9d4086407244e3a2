"""Reading and writing a session's log, outside its runs.

While a log is verified, the agent's hooks get a `RehearsedLog` in place of the `StoredLog`. It has no
store, so nothing that they do can reach one.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from elsai._concurrency.fork import reset_in_child
from elsai._concurrency.waiters import growing_pauses
from elsai.core import orders
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import LoggedMessage
from elsai.core.events import Event, HistoryReplacedEvent
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.errors import ConcurrencyError, ConflictError, NoLogError, UnfinishedError
from elsai.runtime.definition.agent import AgentDefinition
from elsai.runtime.definition.commands import require_done
from elsai.runtime.definition.kit import Addition
from elsai.runtime.definition.seed import Seed
from elsai.runtime.delivery.subscriber import Deliveries
from elsai.runtime.exclusion import Exclusion, is_within_a_run_of
from elsai.runtime.log.loader import StateLoader
from elsai.runtime.log.writer import LogWriter, writing
from elsai.runtime.output.live_log import LiveLog, live_log_of
from elsai.runtime.output.subscriptions import Subscribers
from elsai.runtime.run_handle import RunHandle
from elsai.runtime.trials import current_mode
from elsai.stores import Store
from elsai.stores._types import UNFINISHED_STATUSES, StaleRecordError, moved_on_error

if TYPE_CHECKING:
    from elsai.runtime.sending import Sender

T = TypeVar("T")

_CLOSING_SECONDS = 30  # how long a rewind waits for the run that it has cancelled

MakeEvent: TypeAlias = Callable[[State], Event | None]
MakeAdditions: TypeAlias = Callable[[Store, State], Sequence[Addition]]
Notify: TypeAlias = Callable[[Event, State], None]
"""Runs the hooks of an event that was written outside a run."""


class LogAccess(ABC):
    """All that an agent can do with its log, but run it. Every method may block."""

    @property
    def run(self) -> RunHandle | None:
        """The run that is under way in this session."""
        return None

    @abstractmethod
    def state(self) -> State:
        """Give the state as it was last seen here. Only the first use reads the log."""

    def own_state(self) -> State:
        """Give the state as `state` does, unless the log has other labels than this session was given."""
        return self.state()

    def labels(self) -> FrozenDict:
        """Give the log's labels, with those that it is yet to be given."""
        return self.state().labels

    def queued(self) -> list[LoggedMessage]:
        """List the sent messages that wait for their turn."""
        return [event.message for event in self.state().queue]

    def with_sender(self, leave: Callable[["Sender"], T], otherwise: T) -> T:
        """Leave orders for the log. A log that takes none gives `otherwise`."""
        return otherwise

    def write(self, make_event: MakeEvent, notify: Notify) -> None:
        """Append the event that `make_event` gives for the log's very latest state."""
        make_event(self.state())

    def add(self, make_additions: MakeAdditions, notify: Notify) -> None:  # noqa: B027
        """Append events as `write` does, and store their blobs in the same commit."""

    def write_seed(self, notify: Notify) -> None:  # noqa: B027
        """Store the history that an empty log is to start with, if there is one."""

    def replace_history(self, messages: tuple[LoggedMessage, ...], notify: Notify) -> None:  # noqa: B027
        """Swap the whole history, between invocations."""

    def remark(self, leave: Callable[["Sender"], object]) -> None:  # noqa: B027
        """Leave labels or feedback, durably, whether or not a run is under way."""

    def catch_up(self) -> None:  # noqa: B027
        """Have `state` show what other writers have done since."""

    def receive_signals(self, expected_seq: int) -> None:  # noqa: B027
        """Log the signals that wait, and run nothing. Raise `ConflictError` if the log has moved."""

    def take_rewind(self, order: orders.Taken, expected_seq: int) -> None:  # noqa: B027
        """Log a submitted rewind. Raise `ConflictError` if the log has moved."""

    def rewind(  # noqa: B027
        self, before: int | None, end_idle: Callable[[], object], notify: Notify, *, files: bool
    ) -> None:
        """Go back to before an invocation. One that is unfinished is ended first, as `cancel` does."""

    def cancel(self, end_idle: Callable[[], object]) -> None:  # noqa: B027
        """End the invocation, wherever it is running. `end_idle` ends one that is running nowhere."""


class RehearsedLog(LogAccess):
    """A recorded log, as far as its verification has got."""

    def __init__(self, state: State) -> None:
        self._state = state

    def state(self) -> State:
        """Give the state before the event that is being checked."""
        return self._state


class StoredLog(LogAccess):
    """A log in its store, as one session has it."""

    def __init__(
        self, store: Store, session_id: str, seed: Seed, subscribers: Subscribers, definition: AgentDefinition
    ) -> None:
        self.delivers = True
        """Whether durable subscribers hear of what it writes."""
        self._definition = definition
        self.seed = seed
        self.subscribers = subscribers
        self.loader = StateLoader(store, session_id)
        self.exclusion = Exclusion(session_id)
        self._store = store
        self._session_id = session_id
        reset_in_child(self._forget_parent_process)

    @cached_property
    def live(self) -> LiveLog:
        """What is going on with the log in this process."""
        return live_log_of(self._store, self._session_id)

    @property
    def run(self) -> RunHandle | None:
        """The run that is under way in this session."""
        return self.exclusion.run

    @property
    def _sender(self) -> "Sender":
        from elsai.runtime.sending import Sender

        return Sender(self.live, self.seed)

    @contextmanager
    def _delivering(self) -> Iterator[Callable[[LogWriter], None]]:
        """Give a function that sets a writer up for durable subscribers. The block ends after their try.

        An async subscriber runs on a borrowed event loop, since this thread's may be the one that waits.
        """
        under_way: set[Future[None]] = set()

        def deliver(writer: LogWriter) -> None:
            if self.delivers and current_mode() == "live":
                deliveries = Deliveries(self._definition.teams_recipients(), under_way)
                writer.deliver_to(deliveries, None, is_eager=False)

        yield deliver
        if under_way:
            wait(under_way.copy())

    def _forget_parent_process(self) -> None:
        """After `os.fork`, drop the run or write that was under way, since its thread is not here."""
        if self.exclusion.is_held:
            self.loader = StateLoader(self._store, self._session_id)
            self.exclusion = Exclusion(self._session_id)

    def state(self) -> State:
        """Give the state as it was last seen here."""
        return self.loader.load()

    def catch_up(self) -> None:
        """Read what is new, unless nothing was read yet, or a run or a write here keeps the state."""
        if self.loader.loaded is not None:
            with suppress(ConcurrencyError), self.exclusion.write():
                self.loader.refresh()

    def own_state(self) -> State:
        """Give that state, unless the log was begun with other labels."""
        state = self.loader.load()
        self.seed.require_fit(state)
        return state

    def labels(self) -> FrozenDict:
        """Give the labels, those that wait included."""
        return self._sender.labels()

    def queued(self) -> list[LoggedMessage]:
        """List the sent messages, logged or not, that wait for their turn."""
        return self._sender.queued()

    def with_sender(self, leave: Callable[["Sender"], T], otherwise: T) -> T:
        """Leave orders in the store."""
        return leave(self._sender)

    def write(self, make_event: MakeEvent, notify: Notify) -> None:
        """Claim the log for one commit, which has the seed too if the log is new."""

        def append(writer: LogWriter) -> None:
            if (event := make_event(writer.state)) is not None:
                writer.append(event)

        self._commit_what_is_appended(append, notify)

    def add(self, make_additions: MakeAdditions, notify: Notify) -> None:
        """Claim the log for one commit, as `write` does."""
        from elsai.runtime.log.event_records import append_with_blobs

        def append(writer: LogWriter) -> None:
            append_with_blobs(writer, make_additions(self._store, writer.state))

        self._commit_what_is_appended(append, notify)

    def _commit_what_is_appended(self, append: Callable[[LogWriter], None], notify: Notify) -> None:
        with self._delivering() as deliver, self.exclusion.write():
            with writing(self.loader) as writer:
                deliver(writer)
                seed = self.seed.for_log(writer.head).events_for(writer.state)
                self.subscribers.publish_missed(self.subscribers.read_missed(writer.head))
                for each in seed:
                    writer.append(each)
                append(writer)
                events = writer.commit()
            self.subscribers.publish(events, writer.state)
            for event in events:
                notify(event, writer.state)

    def write_seed(self, notify: Notify) -> None:
        """Store the seed, unless a run or a write is about to."""
        if self.seed.messages and not self.state().seq and not self.exclusion.is_held:
            self.write(lambda _: None, notify)

    def replace_history(self, messages: tuple[LoggedMessage, ...], notify: Notify) -> None:
        """Swap the history, unless an invocation is unfinished."""

        def make_event(state: State) -> Event:
            require_done(state)
            return HistoryReplacedEvent(messages=messages)

        self.write(make_event, notify)

    def remark(self, leave: Callable[["Sender"], object]) -> None:
        """Leave it as an order, and log that at once if the log is free."""
        leave(self._sender)
        with suppress(ConcurrencyError):  # then it is for the log's writer to log
            self._log_waiting_remarks()

    def _log_waiting_remarks(self) -> None:
        """Give way to any run in this process, which a claim would make fail."""
        live = self.live
        with self._delivering() as deliver:
            with live.activity.sender_lock, live.lock:
                if live.activity.claimants:
                    return
                with writing(live.reader) as writer:
                    deliver(writer)
                    for each in self.seed.for_log(writer.head).events_for(writer.state):
                        writer.append(each)
                    writer.append_mail(
                        [mail for mail in writer.intake.mail if isinstance(mail.content, orders.Remark)]
                    )
                    events = writer.commit()
            self.subscribers.publish(events, writer.state)

    def receive_signals(self, expected_seq: int) -> None:
        """Claim the log for one commit of its signals."""
        with self._claimed_at(expected_seq) as writer:
            writer.append_signals()

    @contextmanager
    def _claimed_at(self, expected_seq: int) -> Iterator[LogWriter]:
        """Give a worker the log as it has seen it, and commit what it appends. It delivers that later."""
        with self.exclusion.write():
            with writing(self.loader) as writer:
                writer.deliver_to(Deliveries((), None), None, is_eager=False)
                if writer.state.seq != expected_seq:
                    raise moved_on_error(self._session_id)
                yield writer
                events = writer.commit()
            self.subscribers.publish(events, writer.state)

    def take_rewind(self, order: orders.Taken, expected_seq: int) -> None:
        """Claim the log for the rewind's commit."""
        from elsai.runtime.log.rewinds import append_rewind, require_that_it_is_still_the_callers

        rewind = order.content
        assert isinstance(rewind, orders.Rewind), "it is given no other"
        with self._claimed_at(expected_seq) as writer:
            if rewind.by_a_caller:
                require_that_it_is_still_the_callers(self._store, writer.state, rewind.before)
            writer.intake.taken[order.id] = rewind
            append_rewind(writer, rewind.before, rewind.event_id, with_files=rewind.files)

    def rewind(
        self, before: int | None, end_idle: Callable[[], object], notify: Notify, *, files: bool
    ) -> None:
        """Check the rewind before anything is cancelled. It discards no invocation that it has not seen."""
        from elsai.runtime.log.rewinds import append_rewind, checked_rewind

        if is_within_a_run_of(self.live):
            raise ConcurrencyError(
                f"A hook or a tool cannot rewind log {self._session_id!r}, whose run it is part of. "
                "Rewind it once the call has returned."
            )
        self._sender.require_own_labels()
        seen = StateLoader(self._store, self._session_id).load()
        checked = checked_rewind(self._store, seen, before).invocation

        def append(writer: LogWriter) -> None:
            if writer.state.invocation != seen.invocation:
                raise ConflictError(
                    f"Log {self._session_id!r} has begun another invocation, so it was not rewound."
                )
            require_done(writer.state)
            append_rewind(writer, checked, os.urandom(16).hex(), with_files=files)

        if seen.phase is DONE:
            self._sender.drop_due_prompts()
        else:
            self.cancel(end_idle)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for pause in growing_pauses():
            try:
                self._commit_what_is_appended(append, notify)
                break
            except (ConcurrencyError, UnfinishedError, StaleRecordError):
                # The run is still closing, here or elsewhere, or what was to be undone has just changed.
                if time.monotonic() > deadline:
                    raise
            time.sleep(pause)

    def cancel(self, end_idle: Callable[[], object]) -> None:
        """Drop the prompts that are due, and then end the invocation."""
        if self.exclusion.defer_if_writing(lambda: self.cancel(end_idle)):
            return
        while (run := self.run) is None:
            self.exclusion.wait_for_writes()
            with suppress(ConcurrencyError, NoLogError):  # someone has just taken the log, or let go of it
                self._cancel_elsewhere(end_idle)
                return
        try:
            self._sender.drop_due_prompts()  # first, or a worker would begin one
        finally:
            run.stop.cancel()

    def _cancel_elsewhere(self, end_idle: Callable[[], object]) -> None:
        from elsai.runtime.sending import Terms

        sender = self._sender
        sender.require_own_labels()
        sender.drop_due_prompts()
        head = self._store.head(self._session_id)
        if head.has_writer:
            cancel = sender.cancel(Terms())
            head = self._store.head(self._session_id)
            is_waiting = any(each.id == cancel.id for each in self._store.waiting(self._session_id, "urgent"))
            if head.has_writer or not is_waiting:
                return
        if head.status in UNFINISHED_STATUSES or head.seq != self.state().seq:
            end_idle()
