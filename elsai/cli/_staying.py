"""`--wait`: staying with a run while it sleeps. It holds no claim, so a worker may get there first."""

import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from elsai.cli._app import note
from elsai.cli._render import report_waiting
from elsai.core.events import Event
from elsai.core.loop.waiting import due_at, has_come, next_try_at
from elsai.core.machine import DONE
from elsai.core.result import AgentResult, status_of
from elsai.core.state import State
from elsai.errors import StoreError
from elsai.runtime import Session
from elsai.runtime.log.loader import StateLoader
from elsai.runtime.output.results import typed_result_of
from elsai.stores.contract import Head

STAYING = "Staying until it goes on. Ctrl-C leaves it as it is."

_LOOK_SECONDS = 0.2


def goes_on_by_itself(result: AgentResult[Any]) -> bool:
    """Whether a run has stopped to wait for a time, a signal or an expiry."""
    is_resting = result.stop_reason in ("sleeping", "interrupt")
    return is_resting and (bool(result.waits) or result.wake_at is not None)


def result_after_sleeps(submitted: Callable[[], AgentResult[Any]]) -> AgentResult[Any]:
    """Give a submission's result once workers have woken it for good, or as it is at Ctrl-C."""
    result = submitted()
    reported = None
    try:
        while result.stop_reason == "sleeping":
            if result.waits != reported:
                reported = result.waits
                report_waiting(result)
                note(STAYING)
            time.sleep(_LOOK_SECONDS)
            result = submitted()
    except KeyboardInterrupt:
        note("")
    return result


class Stay:
    """Follows the invocation that a session has left waiting. `show` gets the events that others log."""

    def __init__(self, session: Session, show: Callable[[Event], None]) -> None:
        self._session = session
        self._store = session.store
        self._show = show
        self._loader = StateLoader(session.store, session.session_id)
        self._invocation = session.state().invocation
        self._left_at = session.state().seq
        self.seq = self._left_at
        """That of the last event which it has seen."""

    def until_there_is_news(self) -> AgentResult[Any] | None:
        """Give the result that someone else has brought the run to, or `None` once it is due for a resume."""
        while True:
            time.sleep(_LOOK_SECONDS)
            head, state = self._look()
            if state.phase is DONE:
                return self._result_of(head, state)
            if head.has_writer:
                continue
            if self._is_due(state):
                return None
            if self.seq > self._left_at and status_of(state) != "unfinished":
                return self._result_of(head, state)

    def result(self) -> AgentResult[Any]:
        """Give the run's result as it stands."""
        return self._result_of(*self._look())

    def _look(self) -> tuple[Head, State]:
        name = self._session.session_id
        head = self._store.head(name)
        if head.seq < self.seq:
            raise StoreError(f"Log {name!r} was deleted while its run was asleep.")
        state = self._loader.refresh(head, self._invocation, head.seq)
        if state.seq > self.seq:
            for event in islice(self._store.read(name, self.seq), state.seq - self.seq):
                self._show(event)
            self.seq = state.seq
        return head, state

    def _is_due(self, state: State) -> bool:
        """Submitted answers are left to the workers that they were submitted to."""
        was_cut_off = status_of(state) == "unfinished" and next_try_at(state) is None
        if was_cut_off or has_come(due_at(state), self._store.now()):
            return True
        urgent = self._store.waiting(self._session.session_id, "urgent")
        return any(order.kind in ("signal", "cancel") for order in urgent)

    def _result_of(self, head: Head, state: State) -> AgentResult[Any]:
        self._session.refresh()
        return typed_result_of(state, self._session.definition.output, head)
