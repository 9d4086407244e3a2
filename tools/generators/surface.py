"""Every public name, argument and flag, one to a line, so that a line which goes is a promise broken."""

import inspect
import re
from collections.abc import Iterator
from enum import Enum
from importlib import import_module
from typing import Any

import attrs
import typer

from elsai.cli import load_app
from elsai.core.value import Value
from elsai.server._openapi import ENDPOINTS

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
        "elsai.subscribers",
        "elsai.temporal",
        "elsai.testing",
        "elsai.tools",
    ),
    *("elsai.tools.builtin", "elsai.tools.executors"),
)
_SPECIAL = ("__call__", "__enter__", "__aenter__", "__bool__")


def describe() -> str:
    lines = [line for name in MODULES for line in _module(name)]
    return "\n".join(
        [
            "# Written by tools/generate. After a release, lines are only ever added.",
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
    bases = [
        base.__name__ for base in cls.__mro__[1:-1] if issubclass(base, Exception) or base.__name__ == "Event"
    ]
    yield path
    yield from (f"{path} is {base}" for base in bases)
    if issubclass(cls, Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in cls)
        return
    own = {
        name: value
        for base in cls.__mro__[::-1]
        if base.__module__.startswith("elsai")
        for name, value in vars(base).items()
    }
    made_by_users = cls.__name__ not in (
        "AgentState",
        "App",
        "Subscription",
        "Tool",
        "Model",
        "ConversationManager",
        "HookProvider",
    )
    if made_by_users and "Event" not in (cls.__name__, *bases):
        if issubclass(cls, Value):
            yield from _callable(path, cls, listed=True)
        elif "__init__" in own:
            yield from _callable(path, cls.__init__, listed=True)
    fields = [field.name for field in attrs.fields(cls)] if attrs.has(cls) else []
    for name in sorted({*fields, *own}):
        if (not name.startswith(("_", "test_"))) or name in _SPECIAL:
            member = getattr(cls, name, None)
            yield from (
                _callable(f"{path}.{name}", member) if inspect.isroutine(member) else [f"{path}.{name}"]
            )


def _callable(path: str, function: Any, *, listed: bool = False) -> Iterator[str]:
    if not listed:
        yield path + " is async" * inspect.iscoroutinefunction(function)
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        if (
            options := getattr(parameter.annotation, "__args__", ())
            if parameter.kind is parameter.VAR_KEYWORD
            else ()
        ):
            yield from (f"{path}({name}=)" for name in options[0].__annotations__)
            continue
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        place = "" if stars or parameter.kind is parameter.KEYWORD_ONLY else f"{position}: "
        plain = isinstance(parameter.default, int | float | None) or parameter.default in ((), "")
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if plain else "="
        yield f"{path}({place}{stars}{parameter.name}{default})"


def _commands() -> Iterator[str]:
    for name, command in sorted(typer.main.get_command(load_app()).commands.items()):
        for position, parameter in enumerate(command.params):
            if parameter.param_type_name == "argument":
                line = f"$ elsai {name} {position}: {parameter.name.upper()}"
                yield from [line] if parameter.required else [line, f"{line} (optional)"]
            else:
                yield from (f"$ elsai {name} {flag}" for flag in parameter.opts)
