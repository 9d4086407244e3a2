"""`agent.state`, wherever it is used from."""

from collections.abc import Callable, Mapping
from typing import Any

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.user_state import ABSENT
from elsai.core.events import StateChangedEvent
from elsai.core.state import State
from elsai.hooks._registry import HookContext
from elsai.runtime.log.state_writes import CURRENT_WRITES, PendingWrites
from elsai.runtime.session import Session


class SessionState:
    """The backend of `agent.state`.

    Inside one of the session's own hooks or tools, it is that hook's or tool's pending writes. Anywhere
    else it reads the log's values, and each write is a commit of its own.
    """

    def __init__(self, session: Session, make_context: Callable[[], HookContext]) -> None:
        self._session = session
        self._make_context = make_context

    def read(self, key: str) -> Any:
        """Give one value."""
        if (writes := self._pending_writes()) is not None:
            return writes.read(key)
        return self._session.log.own_state().user_state.get(key, ABSENT)

    def read_all(self) -> Mapping[str, Any]:
        """Give every value that is set."""
        if (writes := self._pending_writes()) is not None:
            return writes.read_all()
        return self._session.log.own_state().user_state

    def write(self, key: str, value: Any) -> None:
        """Set one value."""
        if (writes := self._pending_writes()) is not None:
            writes.write(key, value)
        else:
            self._write(lambda _: _change_event(key, value))

    def update(self, key: str, compute: Callable[[Any], Any]) -> Any:
        """Set a value to what `compute` makes of it, while no one else can write the log."""
        if (writes := self._pending_writes()) is not None:
            return writes.update(key, compute)
        new_value = None

        def make_event(state: State) -> StateChangedEvent:
            nonlocal new_value
            new_value = compute(state.user_state.get(key, ABSENT))
            return _change_event(key, new_value)

        self._write(make_event)
        return new_value

    def _write(self, make_event: Callable[[State], StateChangedEvent]) -> None:
        self._session.log.write(make_event, self._session.notifier(self._make_context()))

    def _pending_writes(self) -> PendingWrites | None:
        writes = CURRENT_WRITES.get()
        if writes is None or writes.is_logged:  # as in a task that a hook began, and that has outlived it
            return None
        return writes if writes.state is self._session.state() else None


def _change_event(key: str, value: Any) -> StateChangedEvent:
    if value is ABSENT:
        return StateChangedEvent(deleted=(key,), outside=True)
    return StateChangedEvent(changes=FrozenDict({key: value}), outside=True)
