"""`agent.state`: a logged JSON key-value store."""

from abc import ABC, abstractmethod
from typing import Any

from elsai.core.events import StateChangedEvent
from elsai.core.frozen import FrozenDict, admit, thaw
from elsai.core.state import State
from elsai.errors import ConfigError


class AgentState(ABC):
    """JSON values by key. The model never sees them, and every change is logged."""

    def get(self, key: str | None = None, default: Any = None) -> Any:
        """A copy of the value, or of all the values when no key is given."""
        values = self._read()
        if key is None:
            return thaw(values)
        return thaw(values[key]) if key in values else default

    def set(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise ConfigError(f"A state key must be text, not {key!r}.")
        self._write(admit({key: value}, f"The state value for {key!r}"), ())

    def delete(self, key: str) -> None:
        """Remove the key, if it is there."""
        self._write(FrozenDict(), (admit(str(key), "The state key"),))

    def __repr__(self) -> str:
        return f"AgentState({self._read()!r})"

    @abstractmethod
    def _read(self) -> dict[str, Any]: ...

    @abstractmethod
    def _write(self, changes: FrozenDict, deleted: tuple[str, ...]) -> None: ...


class Draft(AgentState):
    """The state as one tool call, or one event's hooks, see it: their own writes come first."""

    def __init__(self, state: State) -> None:
        self.of: State | None = state  # None once its writes have been taken
        self._state = state
        self._changes: dict[str, Any] = {}
        self._deleted: list[str] = []

    def _read(self) -> dict[str, Any]:
        return {k: v for k, v in self._state.values.items() if k not in self._deleted} | self._changes

    def _write(self, changes: FrozenDict, deleted: tuple[str, ...]) -> None:
        self._changes = {k: v for k, v in self._changes.items() if k not in deleted} | changes
        self._deleted = [key for key in (*self._deleted, *deleted) if key not in changes]

    def events(self, call: int | None = None) -> list[StateChangedEvent]:
        self.of = None
        if not (self._changes or self._deleted):
            return []
        return [StateChangedEvent(changes=FrozenDict(self._changes), deleted=tuple(self._deleted), call=call)]
