"""Which callback gets which event."""

import inspect
from collections.abc import Callable
from types import UnionType
from typing import Any, Protocol, TypeAlias, Union, get_args, get_origin

from attrs import frozen

from elsai.core.annotations import annotation_of, name_of
from elsai.core.events import Event
from elsai.core.machine import TABLE
from elsai.core.values import AgentState
from elsai.errors import ConfigError

EventTypes: TypeAlias = type[Event] | UnionType | tuple[type[Event], ...] | None


@frozen
class HookContext:
    """A hook's optional second argument."""

    agent: Any
    state: AgentState
    invocation_state: dict[str, Any]


_NAMES = {kind.__name__: kind for kind in (Event, HookContext, *TABLE)}


@frozen(eq=False)
class Hook:
    callback: Callable[..., Any]
    name: str
    types: tuple[type[Event], ...]
    takes_context: bool


class HookRegistry:
    """An agent's hooks."""

    def __init__(self) -> None:
        self._table = HookTable(())

    def add_callback(self, event_type: EventTypes, callback: Callable[..., Any]) -> None:
        """Call `callback` on these events. With `None`, its annotation says which."""
        self._table = HookTable((*self._table.hooks, describe(callback, event_type)))


class HookProvider(Protocol):
    """An object that brings several hooks."""

    def register_hooks(self, registry: HookRegistry) -> None: ...


class HookTable(dict[type[Event], tuple[Hook, ...]]):
    """Each event type's hooks, in the order that they run: as added, and for `After…` events reversed."""

    def __init__(self, hooks: tuple[Hook, ...]) -> None:
        self.hooks = hooks
        for kind in TABLE if hooks else ():
            if mine := tuple(hook for hook in hooks if issubclass(kind, hook.types)):
                self[kind] = mine[::-1] if kind.__name__.startswith("After") else mine


def describe(callback: Callable[..., Any], event_type: EventTypes) -> Hook:
    if not callable(callback):
        raise ConfigError(f"A hook or subscriber must be callable, not {callback!r:.60}.")
    name = name_of(callback)
    try:
        parameters = list(inspect.signature(callback).parameters.values())
    except ValueError:  # a built-in with no signature
        return Hook(callback, name, _classes(event_type or Event, name), takes_context=False)
    positional = [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    required = [p for p in positional if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
    if not positional or len(required) > 2:
        raise ConfigError(f"{name} must take the event as its first argument, and at most one more.")
    types = _classes(event_type or annotation_of(callback, positional[0], _NAMES), name)
    asks_for_it = len(positional) > 1 and "HookContext" in str(positional[1].annotation)
    return Hook(callback, name, types, takes_context=len(required) == 2 or asks_for_it)


def _classes(given: Any, name: str) -> tuple[type[Event], ...]:
    if given is Any or given is object:
        return (Event,)
    if get_origin(given) in (Union, UnionType):
        given = get_args(given)
    kinds = tuple(given) if isinstance(given, tuple | list) else (given,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Event)):
            raise ConfigError(f"{name} asks for {kind!r}, which is not an event type from elsai.hooks.")
    return kinds
