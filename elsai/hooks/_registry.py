"""Which callback gets which event."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import Any, Protocol, TypeAlias, Union, get_args, get_origin

from attrs import frozen
from msgspec import Struct

from elsai.core.data.by_fields import ByFields
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.options import Mode, optional_list
from elsai.core.data.user_state import AgentState
from elsai.core.events import AfterModelCallEvent, BeforeModelCallEvent, Event, MessageReceivedEvent
from elsai.core.machine import TABLE
from elsai.core.signatures import annotation_of, name_of, origin_of
from elsai.errors import ConfigError

EventTypes: TypeAlias = type[Event] | UnionType | tuple[type[Event], ...] | None


@frozen(eq=False, repr=False)
class HookContext(ByFields):
    """A hook's optional second argument.

    `labels` are the log's, and `metadata` is what the invocation began with. `mode` is "live", or
    "eval" or "verify" in a run that is not meant to act on the world.

    `mode` holds in sub-agents, and in any agent that a hook or a tool runs. To run one in a thread of your
    own, use `contextvars.copy_context().run`.
    """

    agent: Any
    state: AgentState
    invocation_state: dict[str, Any]
    labels: Mapping[str, str] = FrozenDict()
    metadata: Mapping[str, Any] = FrozenDict()
    mode: Mode = "live"


MODEL_CALL_EVENTS = (BeforeModelCallEvent, AfterModelCallEvent)

_NOTHING = (None, type(None), "None")
_GUARDED_TYPES = tuple(kind for kind, row in TABLE.items() if row.guarded)
_NAMES_IN_ANNOTATIONS = {kind.__name__: kind for kind in (Event, HookContext, *TABLE)}


class Hook(Struct, frozen=True, eq=False):
    """A hook's or subscriber's callback, with what its signature says."""

    callback: Callable[..., Any]
    name: str
    types: tuple[type[Event], ...]
    takes_context: bool
    only_observes: bool = False
    """Whether it is annotated `-> None`."""
    origin: str | None = None
    """What tells its function from others of that name, if it is nested or a lambda."""
    original: "Hook | None" = None
    """The hook of a calling agent that this one stands for, in a sub-agent."""
    lender: object = None
    """What tells that agent's hooks from those of others above it."""

    @property
    def is_inherited(self) -> bool:
        """Whether it belongs to an agent that has called this one."""
        return self.original is not None

    @property
    def function(self) -> Callable[..., Any]:
        """The callback as its user gave it."""
        return (self.original or self).callback


class HookTable(dict[type[Event], tuple[Hook, ...]]):
    """Each event type's hooks, in the order that they run. A type that has none is not in it."""

    def add(self, hook: Hook) -> None:
        """Add a hook for every type of event that it asked for."""
        for kind, row in TABLE.items():
            if issubclass(kind, hook.types):
                others = self.get(kind, ())
                self[kind] = (hook, *others) if row.hooks_reversed else (*others, hook)

    def joined_by(self, others: "HookTable") -> "HookTable":
        """Give a table with these hooks added after its own. A callback that both have still runs once."""
        joined = HookTable(self)
        for kind, hooks in others.items():
            own = self.get(kind, ())
            added = [hook for hook in hooks if all(hook.callback != mine.callback for mine in own)]
            joined[kind] = (*added, *own) if TABLE[kind].hooks_reversed else (*own, *added)
        return joined

    def after_inherited(self, inherited: "HookTable") -> "HookTable":
        """Give a table with these hooks added after those of the agent's callers.

        A callback that several of them have runs once, unless it takes a context, which each has its own of.
        """
        needed = HookTable()
        for kind, hooks in inherited.items():
            seen = [hook.function for hook in self.get(kind, ())]
            for hook in hooks:
                if (hook.original or hook).takes_context or hook.function not in seen:
                    needed[kind] = (*needed.get(kind, ()), hook)
                    seen.append(hook.function)
        return needed.joined_by(self)

    def guards_on(self, kind: type[Event]) -> list[Hook]:
        """List the hooks that may steer on this type of event."""
        if not (TABLE[kind].verdicts and self.has_hooks_on(kind)):
            return []
        return [hook for hook in self[kind] if not hook.only_observes]

    def has_a_guard_that_names(self, kind: type[Event]) -> bool:
        """Whether a hook that may steer has asked for this very type of event, and not for all."""
        return any(kind in hook.types for hook in self.guards_on(kind))

    def hooked_events(self) -> tuple[str, ...]:
        """Name the types of event with content or an action that have any hook, be it only an observer."""
        if not self:
            return ()
        return tuple(kind.__name__ for kind in _GUARDED_TYPES if self.has_hooks_on(kind))

    def has_hooks_on(self, kind: type[Event]) -> bool:
        """Whether any hook gets this type of event.

        A hook on every event may be from before `send`, and check only prompts. So for a sent message, only
        one that asks for it by name counts.
        """
        if kind is MessageReceivedEvent:
            return any(kind in hook.types for hook in self.get(kind, ()))
        return kind in self


class HookRegistry:
    """An agent's hooks."""

    def __init__(self) -> None:
        self._table = HookTable()

    def add_callback(self, event_type: EventTypes, callback: Callable[..., Any]) -> None:
        """Call `callback` on these events. With `None`, its annotation says which.

        With no annotation it gets every event, but holds back no pieces of the stream, so its verdict on a
        reply that was streamed fails the invocation. Hooks only observe failed model calls, summaries, the
        events that close a run, and those that do not move it on. There, what they return is ignored, and
        what they raise goes to `logging`.
        """
        self._table.add(describe(callback, event_type))


class HookProvider(Protocol):
    """An object that brings several hooks."""

    def register_hooks(self, registry: HookRegistry) -> None:
        """Add them, with `registry.add_callback`."""


def hook_table_of(hooks: Iterable[Any] | None) -> HookTable:
    """Check an agent's `hooks=`, which are callbacks and providers, and register them."""
    registry = HookRegistry()
    for hook in optional_list("hooks", hooks):
        if isinstance(hook, type):
            raise ConfigError(f"hooks has the class {hook.__name__}. Pass an instance of it.")
        if not hasattr(hook, "register_hooks"):
            registry.add_callback(None, hook)
        elif inspect.iscoroutinefunction(hook.register_hooks):
            raise ConfigError(f"{type(hook).__name__}.register_hooks must not be async; its hooks may be.")
        else:
            hook.register_hooks(registry)
    return registry._table  # noqa: SLF001 (here, so that the public class gains no name)


def describe(callback: Callable[..., Any], event_type: EventTypes) -> Hook:
    """Read from a callback's signature which events it wants, and whether it takes a context."""
    if not callable(callback):
        raise ConfigError(f"A hook or subscriber must be callable, not {callback!r:.60}.")
    name = name_of(callback)
    try:
        signature = inspect.signature(callback)
    except ValueError:  # a built-in with no signature
        return Hook(callback, name, _event_classes(event_type or Event, name), takes_context=False)

    parameters = signature.parameters.values()
    positional = [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    required = [p for p in positional if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
    if not positional or len(required) > 2:
        raise ConfigError(f"{name} must take the event as its first argument, and at most one more.")

    wanted = event_type or annotation_of(callback, positional[0], _NAMES_IN_ANNOTATIONS)
    names_the_context = len(positional) > 1 and "HookContext" in str(positional[1].annotation)
    takes_context = len(required) == 2 or names_the_context
    only_observes = signature.return_annotation in _NOTHING
    return Hook(
        callback, name, _event_classes(wanted, name), takes_context, only_observes, origin_of(callback)
    )


def _event_classes(wanted: Any, name: str) -> tuple[type[Event], ...]:
    if wanted is Any or wanted is object:
        return (Event,)
    if get_origin(wanted) in (Union, UnionType):
        wanted = get_args(wanted)
    kinds = tuple(wanted) if isinstance(wanted, tuple | list) else (wanted,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Event)):
            raise ConfigError(f"{name} asks for {kind!r}, which is not an event type from elsai.hooks.")
    return kinds
