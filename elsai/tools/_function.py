"""Tools made from functions."""

import copy
import inspect
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from types import MethodType
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from elsai.core.data.frozen import FrozenDict
from elsai.core.signatures import innermost
from elsai.errors import ConfigError
from elsai.tools._docstring import read_docstring
from elsai.tools._parameters import Parameters, Signature
from elsai.tools._schema.annotations import Member
from elsai.tools._schema.defaults import Defaults
from elsai.tools._tool import Origin, RunnableTool, RunOptions, ToolContext, call_as_a_tool, check_options

P = ParamSpec("P")
R = TypeVar("R")


class Options(RunOptions, total=False):
    """The options of `tool` and `Agent.as_tool`."""

    name: str | None
    description: str | None


class FunctionTool(RunnableTool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    def __init__(self, function: Callable[P, R], **options: Unpack[Options]) -> None:
        is_a_classmethod = isinstance(function, classmethod)
        function = function.__func__ if isinstance(function, classmethod) else function
        if not callable(function):
            raise ConfigError(f"A tool is a function, not {function!r:.60}.")
        inner = innermost(function)
        self.options = _inherited_options(function) | options
        name = self.options.get("name") or getattr(inner, "__name__", type(inner).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"The tool {name} is a generator. A tool returns one result.")

        self.function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._receiver = _Receiver.CLASS if is_a_classmethod else _receiver_of(function)
        signature = Signature(function, skips_first=self._receiver is not _Receiver.NONE)
        summary, notes = read_docstring(_docstring_of(inner), signature)
        self._parameters = Parameters(signature, name, notes)
        super().__init__(
            name,
            self.options.get("description") or summary,
            self._parameters.schema,
            timeout=self.options.get("timeout"),
            approval=self.options.get("approval", False),
            approval_timeout=self.options.get("approval_timeout"),
            retry_strategy=self.options.get("retry_strategy"),
            on_crash=self.options.get("on_crash"),
            read_only=self.options.get("read_only", False),
            defer=self.options.get("defer", False),
        )
        self.defaults = Defaults(self.spec.input_schema)
        self.may_have_validators = not all(map(_is_a_plain_scalar, signature.members))
        self.__doc__ = inner.__doc__
        self.__name__ = name
        self.__wrapped__ = function

    def _origin(self) -> Origin:
        return Origin.of(self.function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself."""
        result: R = self.function(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Bind a method that was decorated in its class."""
        receiver = owner if self._receiver is _Receiver.CLASS else instance
        if receiver is None or self._receiver is _Receiver.NONE or inspect.ismethod(self.function):
            return self
        bound = copy.copy(self)
        bound.function = MethodType(self.function, receiver)
        return bound

    def with_options(self, options: Options) -> "FunctionTool[P, R]":
        """Give a tool for the same function, with these options over its own."""
        return FunctionTool(self.function, **(self.options | options))

    def keys_by_name(self) -> dict[str, str]:
        """Give each parameter's key in a call's input, in the order of the signature."""
        return self._parameters.keys_by_name()

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Give the arguments as their annotations read them, or raise `ValueError`."""
        return self._parameters.as_seen(arguments)

    def unvalidate(self, arguments: FrozenDict, asked: FrozenDict) -> FrozenDict:
        """Put back as it was `asked` for each argument that is still as `validate` gave it."""
        return self._parameters.with_unchanged_as_asked(arguments, asked)

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Call the function: an async one on the event loop, and any other in a thread of its own."""
        positional, named = self._parameters.bind(arguments, context)
        if self._is_async:
            return await self.function(*positional, **named)
        return await call_as_a_tool(lambda: self.function(*positional, **named), self.name, on_return)


class _Receiver(Enum):
    """What the first parameter of a method gets, if it was decorated in its class and is not yet bound."""

    NONE = auto()
    INSTANCE = auto()
    CLASS = auto()


def _receiver_of(function: Callable[..., Any]) -> _Receiver:
    """Tell a method's `self` or `cls` from an ordinary parameter of that name."""
    inner = innermost(function)
    is_bound = inspect.ismethod(function) or isinstance(function, partial | staticmethod)
    if is_bound or not inspect.isfunction(inner):
        return _Receiver.NONE
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None:
        return _Receiver.NONE
    scope = inner.__qualname__.rpartition(".")[0]
    is_in_a_class = scope != "" and not scope.endswith("<locals>")
    is_untyped = first.annotation is first.empty
    if first.name == "self" and (is_in_a_class or is_untyped):
        return _Receiver.INSTANCE
    if first.name == "cls" and is_in_a_class and (is_untyped or "type" in str(first.annotation).lower()):
        return _Receiver.CLASS
    return _Receiver.NONE


def _is_a_plain_scalar(member: Member) -> bool:
    return member.kind in (str, int, float, bool) and (member.is_required or member.has_plain_default)


def _docstring_of(inner: Any) -> str:
    """Give a function's docstring. For a class or a callable object, add that of the method called."""
    method_name = "__init__" if isinstance(inner, type) else "__call__"
    method = inspect.getattr_static(inner, method_name, None)
    of_method = method.__doc__ if inspect.isfunction(method) else None
    return f"{inspect.getdoc(inner) or ''}\n\n{inspect.cleandoc(of_method or '')}".strip()


def _inherited_options(function: Any) -> Options:
    """A partial of a tool, or a decorator around one, must not shed its need for approval."""
    while function is not None and not isinstance(function, FunctionTool):
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        else:
            function = getattr(function, "__wrapped__", None)
    return {} if function is None else function.options


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool, with options. Its schema comes from the annotations and the docstring.

    `timeout` is in seconds. `approval=True` pauses each tool call for a person, and denies it if nobody has
    answered after `approval_timeout`. It may be a function, which says from the input which calls need that.
    `on_crash` says what a resume does with a call whose outcome was lost:
    "report" it to the model, "rerun" it, or "ask" a person. A `retry_strategy` runs a call again after an
    exception. That says that a repeat is safe, so `on_crash` is then "rerun" unless it is given.
    So does `read_only=True`, which says that it changes nothing, so that after a rewind it just runs again.
    `defer=True` hides the tool until the model finds it with `search_tools`.

    Only `False` from an `approval` function lets a call through: after an exception or any other value, a
    person is asked. Notes on parameters are read from Google, NumPy and Sphinx docstrings. A result may be 16
    MiB, and a dict with `"status": "error"` and `content` is an error result.

    Guards and approvals get the JSON form of the values that the function will, and it is logged. So keep a
    default that is secret in a `SecretStr`. A call that they judge is refused if a validator would then give
    another value: because it is random, or would change what a guard or a person has put in.
    """
    check_options(options, Options)
    if function is None:
        return partial(tool, **options)
    if isinstance(function, FunctionTool):
        return function.with_options(options)
    return FunctionTool(function, **options)
