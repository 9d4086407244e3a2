"""Every public name, argument and flag, one to a line, so that a diff shows what a change does to users."""

import inspect
import re
from collections.abc import Iterator
from enum import Enum
from importlib import import_module
from typing import Any, Unpack, get_args, get_origin

import attrs
import typer
from msgspec import Struct

from elsai.agent import Submission
from elsai.cli import load_app
from elsai.core.events import Event
from elsai.evals import Change
from elsai.server._app import ENDPOINTS
from elsai.tools import Sandbox

MODULES = (
    *(
        "elsai",
        "elsai.agent",
        "elsai.agent.conversation_manager",
        "elsai.errors",
        "elsai.evals",
        "elsai.hooks",
        "elsai.models",
    ),
    *(
        "elsai.replay",
        "elsai.server",
        "elsai.stores",
        "elsai.stores.contract",
        "elsai.subscribers",
        "elsai.temporal",
        "elsai.testing",
        "elsai.tools",
    ),
    *("elsai.tools.builtin", "elsai.tools.executors"),
)
_MADE_BY_ELSAI = {
    *(
        "AgentState",
        "App",
        "ConversationManager",
        "Flow",
        "HookProvider",
        "Model",
        "Run",
        "Subscription",
        "Tool",
    ),
    *("Fallback", "ModelSpend", "Parent", "Ruling", "Settings", "StepRequest"),
    *("Action", "Backtest", "Bisection", "Comparison", "Probe", "Report", "TrialOutcome"),
    *("Delivery", "Optimization", "RunInfo", "Stats", "StatsRow"),
}
_INTERNAL = {"Failure": {"of"}}
_SPECIAL = ("__call__", "__enter__", "__aenter__", "__bool__")


def describe() -> str:
    lines = [line for name in MODULES for line in _module(name)]
    return "\n".join(
        [
            "# Written by tools/generate. A class also has the members of those that it is.",
            *lines,
            *_commands(),
            *_routes(),
            "",
        ]
    )


def _routes() -> list[str]:
    return ["GET /health", "GET /openapi.json", *(f"{each.method} {each.path}" for each in ENDPOINTS)]


def annotation(kind: Any) -> str:
    text = kind.__name__ if isinstance(kind, type) else str(kind)
    text = re.sub(r"ForwardRef\('(.*?)'\)", r"\1", text).replace("~", "").replace("NoneType", "None")
    text = re.sub(r"(\w+\.)+(?=\w)", "", text)
    return re.sub(
        r"^Optional\[(.*)\]$",
        r"\1 | None",
        re.sub(r"^Union\[(.*)\]$", lambda m: m[1].replace(",", " |"), text),
    )


def _module(name: str) -> Iterator[str]:
    module = import_module(name)
    for public in sorted(module.__all__):
        value, path = getattr(module, public), f"{name}.{public}"
        if name == "elsai" and public in ("Agent", "ToolContext", "tool"):
            yield path  # described under its own package
        elif isinstance(value, type):
            yield from _class(path, value)
        else:
            yield from _callable(path, value)


def _class(path: str, cls: type) -> Iterator[str]:
    bases = [base for base in cls.__mro__[1:] if is_public(base) or issubclass(base, Exception)]
    yield path
    implied = {ancestor for base in bases for ancestor in base.__mro__[1:]}
    yield from (f"{path} is {base.__name__}" for base in bases if base not in implied)
    if issubclass(cls, Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in cls)
        return
    if is_made_by_users(cls) and not issubclass(cls, Event):
        yield from _callable(path, cls if issubclass(cls, Struct | tuple) else cls.__init__, listed=True)
    inherited = [member for base in bases if is_public(base) for member in _members(path, base)]
    for member in _members(path, cls):
        if member not in inherited:
            yield from member


def _members(path: str, cls: type) -> Iterator[list[str]]:
    """Give the lines of each member, as if the class were at `path`."""
    for name in members_of(cls):
        member = getattr(cls, name, None)
        yield [*_callable(f"{path}.{name}", member)] if inspect.isroutine(member) else [f"{path}.{name}"]


def is_public(cls: type) -> bool:
    """Whether users can import the class from a documented module."""
    modules = [module for module in map(import_module, MODULES) if cls.__name__ in module.__all__]
    return any(getattr(module, cls.__name__) is cls for module in modules)


def is_made_by_users(cls: type) -> bool:
    """Whether the class has a constructor of elsai's, and that is public."""
    if issubclass(cls, tuple):
        return True
    if cls in (Change, Sandbox, Submission):  # another class of that name has a constructor
        return False
    has_constructor = issubclass(cls, Struct) or "__init__" in _own_names(cls)
    return has_constructor and cls.__name__ not in _MADE_BY_ELSAI


def members_of(cls: type) -> list[str]:
    """Name the public fields, properties and methods."""
    fields = [field.name for field in attrs.fields(cls)] if attrs.has(cls) else []
    names = sorted(
        {*fields, *_own_names(cls), *vars(cls).get("__annotations__", ())}
        - _INTERNAL.get(cls.__name__, set())
    )
    return [name for name in names if not name.startswith(("_", "test_")) or name in _SPECIAL]


def _own_names(cls: type) -> set[str]:
    return {name for base in cls.__mro__ if base.__module__.startswith("elsai") for name in vars(base)}


def _callable(path: str, function: Any, *, listed: bool = False) -> Iterator[str]:
    if not listed:
        yield path + " is async" * inspect.iscoroutinefunction(function)
    parameters = [p for p in inspect.signature(function).parameters.values() if not is_private(p)]
    for position, parameter in enumerate(parameters):
        if get_origin(parameter.annotation) is Unpack:
            (options,) = get_args(parameter.annotation)
            yield from (f"{path}({name}=)" for name in options.__annotations__)
            continue
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        place = "" if stars or parameter.kind is parameter.KEYWORD_ONLY else f"{position}: "
        plain = isinstance(parameter.default, int | float | None) or parameter.default in ((), "")
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if plain else "="
        yield f"{path}({place}{stars}{parameter.name}{default})"


def is_private(parameter: inspect.Parameter) -> bool:
    return parameter.name == "self" or parameter.name.startswith("_")


def _commands() -> Iterator[str]:
    for name, command in sorted(typer.main.get_command(load_app()).commands.items()):
        for position, parameter in enumerate(command.params):
            if parameter.param_type_name == "argument":
                line = f"$ elsai {name} {position}: {parameter.name.upper()}"
                yield from [line] if parameter.required else [line, f"{line} (optional)"]
            else:
                yield from (f"$ elsai {name} {flag}" for flag in parameter.opts)
