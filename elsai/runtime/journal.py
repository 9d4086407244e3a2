"""One log, and the state that it adds up to.

`append` folds an event in at once, and holds it until the next commit. If that commit fails, the state
is ahead of the store, so it is forgotten and the next use reads the log again.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

from elsai.core.events import BeforeInvocationEvent, Event, HistoryReplacedEvent, stamp
from elsai.core.evolve import evolve
from elsai.core.machine import DONE, next_phase
from elsai.core.messages import LoggedMessage
from elsai.core.result import status_of
from elsai.core.state import State
from elsai.errors import ElsaiError, LogFormatError, StoreError
from elsai.stores import Claim, Store
from elsai.stores._store import extras_of

CHECKPOINT_EVENTS = 1000  # fewer are folded about as fast as a checkpoint is read

_first_load = threading.Lock()


class Journal:
    """Methods that reach the store block. The runner keeps them off the event loop."""

    def __init__(self, store: Store, session_id: str, seed: tuple[LoggedMessage, ...] = ()) -> None:
        self.store, self.session_id = store, session_id
        self.seed = seed  # the history that an empty log starts with
        self.pending: list[Event] = []
        self._state: State | None = None
        self._claim: Claim | None = None
        self._generation: int | None = None  # of the log that the state was read from
        self._checkpointed = 0  # the `seq` of the last checkpoint that is known here

    @property
    def loaded(self) -> State | None:
        return self._state

    def load(self) -> State:
        if (state := self._state) is None:
            generation = extras_of(self.store).generation(self.session_id)
            state = self._catch_up(self._start())
            with _first_load:
                if self._state is None:
                    self._state, self._generation = state, generation
                state = self._state or state
        return state

    def stale(self) -> bool:
        """Whether another writer has added to the log, or deleted it."""
        seq = self.load().seq
        return self._replaced() or next(self.store.read(self.session_id, seq), None) is not None

    def refresh(self) -> State:
        """Catch up with other writers. Nobody may be running the log here."""
        state, self._state = self._state, None
        if state is None or self._replaced():
            return self.load()
        self._state = self._catch_up(state)
        return self._state

    def open(self, on_cancel: Callable[[], None], *, force: bool = False) -> State:
        """Become the log's writer, and catch up with it."""
        self._claim = self.store.claim(self.session_id, on_cancel, force=force)
        state, self._state = self._state, None
        if state is None or not self._is_prefix(state, self._claim):
            state = self._start() if self._claim.seq >= CHECKPOINT_EVENTS else State(self.session_id)
        self._generation = getattr(self._claim, "generation", None)
        self._state = state = self._catch_up(state) if state.seq < self._claim.seq else state
        if state.unknown is not None:
            raise LogFormatError(
                f"Log {self.session_id!r} has a {state.unknown.type} (event {state.unknown.seq}) from a "
                "newer release. It can be inspected, but to add to it you must upgrade elsai."
            )
        if self.seed and not state.seq:
            self.append(HistoryReplacedEvent(messages=self.seed))
        return state

    def append(self, event: Event) -> None:
        state, kind = self._state, type(event)
        assert state is not None, "the journal is open"
        invocation = state.invocation + (kind is BeforeInvocationEvent)
        phase = next_phase(state.phase, kind) or state.phase  # evolve refuses what the table does
        stamp(event, state.seq + 1, datetime.now(UTC), phase, self.session_id, invocation)
        self.pending.append(event)
        evolve(state, event)

    def commit(self) -> list[Event]:
        assert self._claim is not None and self._state is not None, "the journal is open"
        try:
            self.store.append(self._claim, self.pending, status_of(self._state))
        except Exception as error:
            self.fail(error)
        return self.committed()

    def begin_commit(self) -> asyncio.Future[None]:
        assert self._claim is not None and self._state is not None, "the journal is open"
        return self.store.append_async(self._claim, self.pending, status_of(self._state))

    def committed(self) -> list[Event]:
        events, self.pending = self.pending, []
        return events

    def fail(self, error: Exception) -> NoReturn:
        if isinstance(error, ElsaiError):
            raise error
        where = f"Event {self.pending[0].seq} of log {self.session_id!r}"
        raise StoreError(f"{where} may not have been stored: {error!r}") from error

    def close(self) -> None:
        claim, self._claim = self._claim, None
        if self.pending:
            self._state, self.pending = None, []
        if claim is not None:
            try:
                self._offer_checkpoint(claim)
            finally:
                with suppress(StoreError):  # the work is safe, and a store sees to claims it cannot release
                    self.store.release(claim)

    def _offer_checkpoint(self, claim: Claim) -> None:
        """A longer history waits longer, so that the cost per event stays flat."""
        state = self._state
        if state is None or state.phase is not DONE or state.unknown is not None:
            return
        if state.seq - self._checkpointed >= max(CHECKPOINT_EVENTS, len(state.messages)):
            self._checkpointed = state.seq
            with suppress(StoreError):
                extras_of(self.store).keep_checkpoint(claim, state)

    def _start(self) -> State:
        state = extras_of(self.store).checkpoint(self.session_id) or State(self.session_id)
        self._checkpointed = state.seq
        return state

    def _replaced(self) -> bool:
        return extras_of(self.store).generation(self.session_id) != self._generation

    def _is_prefix(self, state: State, claim: Claim) -> bool:
        """It is not, when the log was deleted and made again, or the store was put back from a backup."""
        if getattr(claim, "generation", None) != self._generation:
            return False
        if state.seq and state.seq < claim.seq:
            return next(self.store.read(self.session_id, state.seq - 1)).time == state.time
        return not state.seq or (state.seq, state.time) == (claim.seq, claim.updated)

    def _catch_up(self, state: State) -> State:
        for event in self.store.read(self.session_id, state.seq):
            try:
                evolve(state, event)
            except LogFormatError as error:
                raise LogFormatError(f"Log {self.session_id!r}: {error}") from None
        return state
