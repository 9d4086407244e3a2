"""The API reference, from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from enum import Enum
from importlib import import_module
from typing import Any, Unpack, get_args, get_origin

import attrs

from elsai.hooks import Event
from elsai.stores import Store, contract
from tools.generators.machine import NOTICE
from tools.generators.surface import MODULES, annotation, is_made_by_users, is_private, is_public, members_of

_WIDTH = 100
_FOR_AUTHORS_OF_STORES = set(members_of(contract.Storage)) - {"close", "commits", "logs", "read"}
_OPENING = """# API

These are all the public names, with their docstrings. Anything else may change. A class that is shown without
arguments is one that elsai builds for you. For what to use when, see [the guides](../../README.md#manual).
In a signature, `FrozenDict`, `LoggedMessage`, `ToolUse`, `ToolResult` and `Usage` are read-only dicts.
The pytest fixture `recorded_run` is described under [Testing](../check/testing.md#logs-as-tests).
It also takes `verify`'s `live_tools` and `ignore`, and an invocation's options.
It knows CI by the variable `CI`, `TF_BUILD` or `BUILD_NUMBER`.
"""


def reference() -> str:
    contents = ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES)
    sections = [part for name in MODULES for part in _module(name)]
    return "\n".join([NOTICE + _OPENING, f"{contents}\n", *sections])


def _module(name: str) -> Iterator[str]:
    module = import_module(name)
    yield f"## {name}\n\n{inspect.getdoc(module)}\n"
    events = []
    for public in sorted(module.__all__):
        value = getattr(module, public)
        if isinstance(value, type) and issubclass(value, Event) and value is not Event:
            events.append(f"[`{public}`](events.md#{public.lower()})")
        elif name == "elsai" or public not in import_module("elsai").__all__:
            yield from _class(public, value) if isinstance(value, type) else _function(public, value)
        else:
            yield f"[`{public}`](#{public.lower()}) can be imported from here too.\n"
    if module is contract:
        yield f"### What a store implements\n\n{inspect.getdoc(contract.Storage)}\n"
        yield from _members("Store", Store, sorted(_FOR_AUTHORS_OF_STORES))
    if events:
        yield f"### The events\n\n{', '.join(events)}.\n"


def _function(name: str, function: Any) -> Iterator[str]:
    yield f"### {name}\n\n{_code(_signature(name, function))}\n{_doc(function, name)}\n"


def _class(name: str, cls: type) -> Iterator[str]:
    takes_arguments = is_made_by_users(cls) and not issubclass(cls, Enum | Event)
    lines = [_signature(name, cls, returns=False) if takes_arguments else _heading(name, cls)]
    if issubclass(cls, Enum):
        lines += [f"    {member.name} = {member.value!r}" for member in cls]
    fields = [field for field in attrs.fields(cls) if field.name[0] != "_"] if attrs.has(cls) else []
    if not takes_arguments:
        lines += [f"    {field.name}: {annotation(field.type)}" for field in fields]
    yield f"### {name}\n\n{_code(*lines)}\n{_doc(cls, name)}\n"

    inherited = {key for base in cls.__mro__[1:] if is_public(base) for key in members_of(base)}
    left_out = {"__enter__", "__aenter__", "__bool__"} | (
        _FOR_AUTHORS_OF_STORES if cls is Store else inherited
    )
    yield from _members(name, cls, [key for key in members_of(cls) if key not in left_out])


def _members(name: str, cls: type, keys: list[str]) -> Iterator[str]:
    for key in keys:
        member = inspect.getattr_static(cls, key, None)
        if isinstance(member, property):
            kind = annotation(member.fget.__annotations__["return"])
            yield f"#### {name}.{key}\n\n`{kind}`. {_doc(member, key)}\n"
        elif inspect.isroutine(member):
            method = getattr(cls, key)
            yield f"#### {name}.{key}\n\n{_code(_signature(key, method))}\n{_doc(method, key)}\n"


def _heading(name: str, cls: type) -> str:
    bases = ", ".join(base.__name__ for base in cls.__bases__ if is_public(base) or base is Exception)
    return f"class {name}({bases})" if bases else f"class {name}"


def _signature(name: str, function: Any, *, returns: bool = True) -> str:
    signature = inspect.signature(function)
    parts = []
    is_past_the_star = False
    for parameter in signature.parameters.values():
        if is_private(parameter):
            continue
        options = _options_of(parameter)
        if (options or parameter.kind is parameter.KEYWORD_ONLY) and not is_past_the_star:
            parts.append("*")
        is_past_the_star |= parameter.kind >= parameter.VAR_POSITIONAL
        parts += options or [_parameter(parameter)]
    has_result = returns and signature.return_annotation is not signature.empty
    result = f" -> {annotation(signature.return_annotation)}" if has_result else ""
    start = ("async " if inspect.iscoroutinefunction(function) else "") + name
    one_line = f"{start}({', '.join(parts)}){result}"
    if len(one_line) <= _WIDTH:
        return one_line
    return "\n".join([f"{start}(", *(f"    {part}," for part in parts), f"){result}"])


def _options_of(parameter: inspect.Parameter) -> list[str]:
    """Spell out `**options: Unpack[SomeTypedDict]`."""
    if get_origin(parameter.annotation) is not Unpack:
        return []
    options = get_args(parameter.annotation)[0].__annotations__
    return [f"{name}: {annotation(kind)} = ..." for name, kind in options.items()]


def _parameter(parameter: inspect.Parameter) -> str:
    text = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(
        parameter.kind, ""
    ) + parameter.name
    if parameter.annotation is not parameter.empty:
        text += f": {annotation(parameter.annotation)}"
    if parameter.default is parameter.empty:
        return text
    default = repr(parameter.default)
    is_readable = len(default) < 50 and not re.search("<|NOTHING", default)
    return f"{text} = {default if is_readable else '...'}"


def _code(*lines: str) -> str:
    return "\n".join(["```pyi", *lines, "```\n"])


def _doc(value: Any, name: str) -> str:
    doc = inspect.getdoc(value)
    if not doc:
        raise ValueError(f"The public name {name} has no docstring.")
    return doc
