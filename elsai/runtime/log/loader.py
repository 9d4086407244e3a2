"""Getting the state that a stored log adds up to, without folding the same events twice."""

from collections.abc import Iterable
from contextlib import suppress
from math import inf

from elsai._concurrency.fork import ForkSafeLock
from elsai.core.checkpoint import CHECKPOINT_EVENTS_AT_A_PAUSE, is_worth_saving
from elsai.core.events import Event
from elsai.core.evolve import evolve
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.errors import LogFormatError, StoreError
from elsai.stores import Claim, Store
from elsai.stores._tail import Position, events_past
from elsai.stores.contract import Head

_first_load = ForkSafeLock()


class StateLoader:
    """One log's state, kept between uses. Methods that reach the store block."""

    def __init__(self, store: Store, session_id: str) -> None:
        self.store = store
        self.session_id = session_id
        self.loaded: State | None = None
        """The state as it was last seen here, or `None` if the log has yet to be read."""
        self._log_id: int | None = None
        self._checkpoint_seq = 0  # of the last checkpoint that is known here
        self._checkpoint_is_mid_run = False

    def load(self) -> State:
        """Give the state, and read the log only if that was never done."""
        state = self.loaded
        if state is not None:
            return state
        head = self.store.head(self.session_id)
        state = self._fold_from_the_start(head, inf, inf)
        with _first_load:
            if self.loaded is None:  # else another thread was faster, and may already be running the log
                self.loaded = state
                self._log_id = head.log_id
            return self.loaded or state

    def refresh(self, head: Head | None = None, last_invocation: float = inf, last_seq: float = inf) -> State:
        """Catch up with other writers, up to an invocation's end or an event. Nobody may be running it.

        `head` saves a look at the store.
        """
        head = head or self.store.head(self.session_id)
        state = self.loaded
        if state is not None and not (state.seq or head.seq):  # it has no event yet
            self._log_id = head.log_id
            return state
        self.forget()  # so that it is not kept half updated if reading fails
        events = None
        if state is not None and state.seq and not _is_past(state, last_invocation, last_seq):
            events = events_past(self.position_of(state), head, self.store)
        if state is None or events is None:
            state = self._fold_from_the_start(head, last_invocation, last_seq)
        else:
            self._fold(state, events, last_invocation, last_seq)
        self._log_id = head.log_id
        self.loaded = state
        return state

    def is_at(self, head: Head) -> bool:
        """Whether `refresh` would have nothing to read for this head."""
        if not head.seq:
            return True
        state = self.loaded
        return state is not None and self.position_of(state) == Position(head.seq, head.updated, head.log_id)

    def position_of(self, state: State) -> Position:
        """Say where a state that it has given stands."""
        return Position(state.seq, state.time if state.seq else None, self._log_id)

    def forget(self) -> None:
        """Have the next use read the log again."""
        self.loaded = None

    def is_checkpoint_due(self) -> bool:
        """Whether enough has happened since the last checkpoint, or the long run that made it has ended."""
        state = self.loaded
        if state is None:
            return False
        has_waited = is_worth_saving(state, state.seq - self._checkpoint_seq)
        return has_waited or (self._checkpoint_is_mid_run and state.phase is DONE)

    def offer_checkpoint(self, claim: Claim) -> None:
        """Let the store keep the state, if a checkpoint is due. All of it must be committed."""
        state = self.loaded
        if state is not None and self.is_checkpoint_due():
            self._note_checkpoint(state)
            with suppress(StoreError):  # it only saves time
                self.store.keep_checkpoint(claim, state)

    def _note_checkpoint(self, state: State) -> None:
        self._checkpoint_seq = state.seq
        self._checkpoint_is_mid_run = state.phase is not DONE

    def _fold_from_the_start(self, head: Head, last_invocation: float, last_seq: float) -> State:
        """Begin with the log's checkpoint, if it has one that is early enough."""
        state = self.store.checkpoint(self.session_id) if head.seq >= CHECKPOINT_EVENTS_AT_A_PAUSE else None
        if state is None or _is_past(state, last_invocation, last_seq):
            state = State(self.session_id)
        self._note_checkpoint(state)
        if state.seq < head.seq:
            self._fold(state, self.store.read(self.session_id, state.seq), last_invocation, last_seq)
        return state

    def _fold(self, state: State, events: Iterable[Event], last_invocation: float, last_seq: float) -> None:
        for event in events:
            if _is_past(event, last_invocation, last_seq):
                break
            try:
                evolve(state, event)
            except LogFormatError as error:
                error.args = (f"Log {self.session_id!r}: {error}",)
                raise


def _is_past(place: State | Event, last_invocation: float, last_seq: float) -> bool:
    return place.invocation > last_invocation or place.seq > last_seq
