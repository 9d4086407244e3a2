"""Tools made from functions."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, get_args, overload

import msgspec

from elsai._threads import in_new_thread
from elsai.core.annotations import annotation_of, innermost
from elsai.core.frozen import FrozenDict, freeze
from elsai.core.steps import OnCrash
from elsai.errors import ConfigError
from elsai.tools._docstring import read_docstring
from elsai.tools._shape import TypeShape, to_plain
from elsai.tools._tool import Tool, ToolContext

P = ParamSpec("P")
R = TypeVar("R")


class Options(TypedDict, total=False):
    name: str | None
    description: str | None
    timeout: float | None
    approval: bool
    on_crash: OnCrash


def check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise ConfigError(f"Unknown tool option {min(unknown)!r}. The options are {known}.")


class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    def __init__(self, function: Callable[P, R], **options: Unpack[Options]) -> None:
        if not callable(function):
            raise ConfigError(f"A tool is a function, not {function!r:.60}.")
        inner, options = innermost(function), _inherited(function) | options
        name = options.get("name") or getattr(inner, "__name__", type(inner).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"The tool {name} is a generator. A tool returns one result.")
        summary, notes = read_docstring(inspect.getdoc(inner) or "")
        self._function: Callable[..., Any] = function
        self._options = options
        self._is_async = inspect.iscoroutinefunction(function)
        self._read_signature(name, notes)
        super().__init__(
            name,
            options.get("description") or summary,
            self._schema,
            timeout=options.get("timeout"),
            approval=options.get("approval", False),
            on_crash=options.get("on_crash", "report"),
        )
        self.__doc__, self.__name__, self.__wrapped__ = inner.__doc__, name, function

    def _read_signature(self, name: str, notes: dict[str, str]) -> None:
        parameters = list(inspect.signature(self._function).parameters.values())
        if parameters and parameters[0].name in ("self", "cls"):  # decorated in a class; __get__ binds it
            del parameters[0]
        preset = self._function.keywords if isinstance(self._function, partial) else {}
        self._contexts: list[str] = []
        self._positional = {p.name: p.default for p in parameters if p.kind is p.POSITIONAL_ONLY}
        fields: list[Any] = []
        defaults = {}
        for parameter in parameters:
            if (
                parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
                or parameter.name in preset
            ):
                continue
            kind = annotation_of(self._function, parameter, {"ToolContext": ToolContext})
            if ToolContext in (kind, *get_args(kind)):
                self._contexts.append(parameter.name)
                continue
            described = [note for note in getattr(kind, "__metadata__", ()) if isinstance(note, str)]
            if note := next(iter(described), notes.get(parameter.name)):
                kind = Annotated[kind, msgspec.Meta(description=note)]
            if parameter.default is parameter.empty:
                fields.append((parameter.name, kind))
            else:
                fields.append((parameter.name, kind, msgspec.field(default_factory=lambda: msgspec.UNSET)))
                with suppress(TypeError, ValueError):  # a default that is not JSON goes unmentioned
                    defaults[parameter.name] = freeze(to_plain(parameter.default))
        self._names = [field[0] for field in fields]
        arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self._shape = TypeShape(arguments, f"The arguments of {name}")
        self._schema = {key: value for key, value in self._shape.schema.items() if key != "title"}
        for key, default in defaults.items():
            self._schema["properties"][key]["default"] = default

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        if instance is None or "self" not in inspect.signature(self._function).parameters:
            return self
        bound = copy.copy(self)
        bound._function = self._function.__get__(instance, owner)
        return bound

    def _check(self, arguments: FrozenDict) -> FrozenDict:
        normal: FrozenDict = self._shape.normalise(arguments)
        return normal

    async def _run(self, arguments: FrozenDict, context: ToolContext) -> object:
        parsed = self._shape.read(arguments)
        given = {name: getattr(parsed, name) for name in self._names if name in arguments}
        for name in self._contexts:
            given[name] = context
        ordered = [given.pop(name, default) for name, default in self._positional.items()]
        if self._is_async:
            return await self._function(*ordered, **given)
        result = await in_new_thread(partial(self._function, *ordered, **given), self.name)
        return await result if inspect.isawaitable(result) else result


def _inherited(function: Any) -> Options:
    """A partial of a tool, or a decorator around one, must not shed its need for approval."""
    while function is not None and not isinstance(function, FunctionTool):
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    return {} if function is None else function._options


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
        return FunctionTool(function._function, **(function._options | options))
    return FunctionTool(function, **options)
