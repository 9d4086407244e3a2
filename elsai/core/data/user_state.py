"""`agent.state`: a logged JSON key-value store."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, Protocol

from elsai.core.data.frozen import escape_surrogates, thaw, validate_and_freeze
from elsai.errors import ConfigError


class Absence(Enum):
    """The type of `ABSENT`."""

    ABSENT = "absent"


ABSENT = Absence.ABSENT
"""The value of a key that is not set. Writing it deletes the key."""


class StateBackend(Protocol):
    """Where an `AgentState` keeps its values. They are frozen JSON, or `ABSENT`."""

    def read(self, key: str) -> Any:
        """Give one value."""

    def read_all(self) -> Mapping[str, Any]:
        """Give every value that is set."""

    def write(self, key: str, value: Any) -> None:
        """Set one value."""

    def update(self, key: str, compute: Callable[[Any], Any]) -> Any:
        """Set a value to what `compute` makes of it, with no other write in between, and give that."""


class AgentState:
    """JSON values by key. The model never sees them, and every change is logged.

    A tool's writes are logged with its result, and other calls see a `set` once it has ended. They see an
    `update` at once, even if its call then times out or is run again. Hooks read only what is logged.
    """

    def __init__(self, backend: StateBackend) -> None:
        self._backend = backend

    def get(self, key: str | None = None, default: Any = None) -> Any:
        """Give a copy of the value, or of all the values when no key is given."""
        if key is None:
            return thaw(dict(self._backend.read_all()))
        value = self._backend.read(escape_surrogates(key) if isinstance(key, str) else key)
        return default if value is ABSENT else thaw(value)

    def set(self, key: str, value: Any) -> None:
        """Store a copy of a JSON value. Anything else raises `ConfigError`."""
        key = _checked_key(key)
        self._backend.write(key, _frozen_value(key, value))

    def update(self, key: str, function: Callable[[Any], Any], default: Any = None) -> Any:
        """Store `function(value)`, and give a copy of it. A key that is not set has the value `default`.

        It is atomic: parallel tool calls and threads that update one key lose none of their changes,
        as they could with `get` and then `set`. Others wait while `function` runs, so keep it short.
        """
        key = _checked_key(key)
        if not callable(function):
            raise ConfigError(f"state.update takes a function of the old value, not {function!r:.60}.")

        def compute(old: Any) -> Any:
            return _frozen_value(key, function(thaw(default if old is ABSENT else old)))

        return thaw(self._backend.update(key, compute))

    def delete(self, key: str) -> None:
        """Remove the key, if it is there."""
        self._backend.write(_checked_key(str(key)), ABSENT)

    def __repr__(self) -> str:
        return f"AgentState({self.get()!r})"


def _checked_key(key: object) -> str:
    if not isinstance(key, str):
        raise ConfigError(f"A state key must be text, not {key!r}.")
    checked: str = validate_and_freeze(key, "The state key")
    return checked


def _frozen_value(key: str, value: Any) -> Any:
    """Freeze a value as part of its event, so that the key and one level count towards the limits."""
    return validate_and_freeze({key: value}, f"The state value for {key!r}")[key]
