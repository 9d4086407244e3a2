"""An agent file's data, checked against its shape. A mistake names its key, and the nearest right one."""

from collections.abc import Collection
from difflib import get_close_matches
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs
import cattrs

from elsai.core.codec import strict_converter
from elsai.errors import ConfigError
from elsai.spec._shape import AgentFile

_CHOICES: tuple[Any, ...] = (Union, UnionType, Literal)
_WORDS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}


def check(document: dict[str, Any]) -> AgentFile:
    try:
        return _converter().structure({k: v for k, v in document.items() if k != "$schema"}, AgentFile)
    except cattrs.BaseValidationError as error:
        faults = [fault.rpartition(" @ $") for fault in cattrs.transform_error(error, "$", _describe)]
        lines = [f"{key.removeprefix('.')}: {cause}" if key else cause for cause, _, key in faults[:10]]
        raise ConfigError("\n".join(lines)) from None


def suggestion(given: object, choices: Collection[str], noun: str = "choices") -> str:
    close = get_close_matches(str(given)[:100].lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The {noun} are {', '.join(choices)}."


def _describe(error: BaseException, _: object) -> str:
    if isinstance(error, cattrs.ForbiddenExtraKeysError):
        known = list(attrs.fields_dict(error.cl))
        unknown = sorted(map(str, error.extra_fields))[:5]
        return " ".join(f"Unknown key {key!r:.60}. {suggestion(key, known, 'keys')}" for key in unknown)
    return (
        "This key is missing."
        if isinstance(error, KeyError)
        else f"{str(error).rstrip('.')}.".replace("?.", "?")
    )


@cache
def _converter() -> cattrs.Converter:
    converter = strict_converter(forbid_extra_keys=True)

    def choose(value: Any, kind: Any) -> Any:
        options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        if value is None and (NoneType in options or None in get_args(kind)):
            return None
        value = int(value) if type(value) is float and value.is_integer() else value
        fitting = [option for option in options if _form(option) in _forms(value)]
        if not fitting:
            wanted = dict.fromkeys(_WORDS[_form(option)] for option in options if option is not NoneType)
            unquoted = "text" in wanted and not isinstance(value, dict | list | None)
            advice = " Put it in quotes." if unquoted else ""
            raise ValueError(f"Expected {' or '.join(wanted)}, not {_in_words(value)}.{advice}")
        option = fitting[0] if len(fitting) == 1 else _by_first_field(value, fitting)
        if get_origin(option) is Literal:
            if value not in (names := [name for name in get_args(option) if name]):
                raise ValueError(f"{value!r:.60} is not allowed. {suggestion(value, names)}")
            return value
        return converter.structure(value, option) if isinstance(value, dict | list) else value

    converter.register_structure_hook_func(lambda kind: get_origin(kind) in _CHOICES, choose)
    converter.register_structure_hook(str, choose)
    return converter


def _in_words(value: object) -> str:
    if value is None:
        return "nothing"
    return repr(value) if type(value) is float else _WORDS.get(type(value), f"a {type(value).__name__}")


def _form(kind: Any) -> Any:
    if attrs.has(kind):
        return dict
    return str if get_origin(kind) is Literal else get_origin(kind) or kind


def _forms(value: object) -> tuple[type, ...]:
    return (int, float) if type(value) is int else (type(value),)


def _by_first_field(value: dict[str, Any], classes: list[Any]) -> Any:
    firsts = [(cls, next(f for f in attrs.fields(cls) if not f.inherited)) for cls in classes]
    for cls, first in firsts:
        if first.name in value and (
            get_origin(first.type) is not Literal or value[first.name] in get_args(first.type)
        ):
            return cls
    types = [name for _, first in firsts if first.name == "type" for name in get_args(first.type) if name]
    if types and "type" in value:
        raise ValueError(f"Unknown type {value['type']!r:.60}. {suggestion(value['type'], types, 'types')}")
    keys = list(dict.fromkeys(first.name for _, first in firsts))
    typos = [f" Is {key!r} a typo?" for key in value if get_close_matches(str(key)[:100], keys)]
    raise ValueError(f"It needs the key {' or '.join(map(repr, keys))}.{typos[0] if typos else ''}")
