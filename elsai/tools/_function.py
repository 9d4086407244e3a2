"""Tools made from functions."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, get_args, overload

import msgspec

from elsai._signatures import annotation_of, innermost
from elsai._threads import in_new_thread
from elsai.core.frozen import FrozenDict, freeze
from elsai.core.policy import OnCrash
from elsai.errors import ConfigError
from elsai.tools._defaults import Defaults
from elsai.tools._docstring import read_docstring
from elsai.tools._shape import TypeShape, to_plain
from elsai.tools._tool import RunnableTool, ToolContext

P = ParamSpec("P")
R = TypeVar("R")


class Options(TypedDict, total=False):
    """The options of `tool` and `Agent.as_tool`."""

    name: str | None
    description: str | None
    timeout: float | None
    approval: bool
    on_crash: OnCrash


def check_options(options: Options) -> None:
    """Refuse an option that there is not."""
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise ConfigError(f"Unknown tool option {min(unknown)!r}. The options are {known}.")


class FunctionTool(RunnableTool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    def __init__(self, function: Callable[P, R], **options: Unpack[Options]) -> None:
        if not callable(function):
            raise ConfigError(f"A tool is a function, not {function!r:.60}.")
        inner = innermost(function)
        self.options = _inherited_options(function) | options
        name = self.options.get("name") or getattr(inner, "__name__", type(inner).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"The tool {name} is a generator. A tool returns one result.")

        summary, notes = read_docstring(inspect.getdoc(inner) or "")
        self.function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._parameters = _Parameters(function, name, notes)
        super().__init__(
            name,
            self.options.get("description") or summary,
            self._parameters.schema,
            timeout=self.options.get("timeout"),
            approval=self.options.get("approval", False),
            on_crash=self.options.get("on_crash", "report"),
        )
        self.defaults = Defaults(self.spec.input_schema)
        self.__doc__ = inner.__doc__
        self.__name__ = name
        self.__wrapped__ = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself."""
        result: R = self.function(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Bind a method that was decorated in its class."""
        if instance is None or "self" not in inspect.signature(self.function).parameters:
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        return bound

    def with_options(self, options: Options) -> "FunctionTool[P, R]":
        """Give a tool for the same function, with these options over its own."""
        return FunctionTool(self.function, **(self.options | options))

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Give the arguments as their annotations read them, or raise `ValueError`."""
        understood: FrozenDict = self._parameters.shape.normalise(arguments)
        return understood

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Call the function: an async one on the event loop, and any other in a thread of its own."""
        positional, named = self._parameters.bind(arguments, context)
        if self._is_async:
            return await self.function(*positional, **named)

        def call() -> object:
            try:
                return self.function(*positional, **named)
            finally:
                on_return()

        result = await in_new_thread(call, self.name)
        return await result if inspect.isawaitable(result) else result


class _Parameters:
    """A function's parameters: their schema for the model, and the call that a model's arguments make."""

    def __init__(self, function: Callable[..., Any], tool_name: str, notes: dict[str, str]) -> None:
        parameters = _open_parameters(function)
        self._positional_defaults = {p.name: p.default for p in parameters if p.kind is p.POSITIONAL_ONLY}
        self._context_names: list[str] = []
        fields: list[Any] = []
        defaults = {}
        for parameter in parameters:
            kind = annotation_of(function, parameter, {"ToolContext": ToolContext})
            if ToolContext in (kind, *get_args(kind)):
                self._context_names.append(parameter.name)
                continue
            kind = _described(kind, notes.get(parameter.name))
            if parameter.default is parameter.empty:
                fields.append((parameter.name, kind))
                continue
            fields.append((parameter.name, kind, msgspec.field(default_factory=lambda: msgspec.UNSET)))
            with suppress(TypeError, ValueError):  # a default that is not JSON goes unmentioned
                defaults[parameter.name] = freeze(to_plain(parameter.default))

        self._names = [field[0] for field in fields]
        arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self.shape = TypeShape(arguments, f"The arguments of {tool_name}")
        self.schema = {key: value for key, value in self.shape.schema.items() if key != "title"}
        for name, default in defaults.items():
            self.schema["properties"][name]["default"] = default

    def bind(self, arguments: FrozenDict, context: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        """Give the positional and the named arguments to call the function with."""
        parsed = self.shape.read(arguments)
        named = {name: getattr(parsed, name) for name in self._names if name in arguments}
        for name in self._context_names:
            named[name] = context
        positional = []
        for name, default in self._positional_defaults.items():
            positional.append(named.pop(name, default))
        return positional, named


def _open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """List the parameters that a call can give a value by name or by place."""
    parameters = list(inspect.signature(function).parameters.values())
    if parameters and parameters[0].name in ("self", "cls"):  # decorated in a class; __get__ binds it
        del parameters[0]
    preset = function.keywords if isinstance(function, partial) else {}
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in preset]


def _described(kind: Any, docstring_note: str | None) -> Any:
    """Attach a description to a type. Text in its own `Annotated` comes before the docstring's."""
    own_notes = [note for note in getattr(kind, "__metadata__", ()) if isinstance(note, str)]
    note = own_notes[0] if own_notes else docstring_note
    return Annotated[kind, msgspec.Meta(description=note)] if note else kind


def _inherited_options(function: Any) -> Options:
    """A partial of a tool, or a decorator around one, must not shed its need for approval."""
    while function is not None and not isinstance(function, FunctionTool):
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    return {} if function is None else function.options


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool, with options. Its schema comes from the annotations and the docstring.

    `timeout` is in seconds. `approval=True` pauses each call for a person. `on_crash` says what a resume
    does with a call whose outcome was lost: "report" it to the model, "rerun" it, or "ask" a person.
    """
    check_options(options)
    if function is None:
        return partial(tool, **options)
    if isinstance(function, FunctionTool):
        return function.with_options(options)
    return FunctionTool(function, **options)
