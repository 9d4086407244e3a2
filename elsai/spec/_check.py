"""An agent file's data, checked against its shape. A mistake names its key, and the nearest right one."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn

from elsai.core.codec import strict_converter
from elsai.errors import ConfigError
from elsai.spec._durations import A_DURATION, read_seconds
from elsai.spec._shape import AgentFile, Conditional, Duration, key_of
from elsai.spec._variables import VARIABLE, Variables

_MAX_FAULTS = 10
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
    """Give the data as an `AgentFile`, or raise a `ConfigError` with a line for each mistake."""
    settings = {key: value for key, value in document.items() if key != "$schema"}
    try:
        return _converter().structure(settings, AgentFile)
    except cattrs.BaseValidationError as error:
        faults = cattrs.transform_error(error, "$", _describe)
        raise ConfigError("\n".join(map(_with_key_first, faults[:_MAX_FAULTS]))) from None


def suggestion(given: object, choices: Collection[str], noun: str = "choices") -> str:
    """Give a sentence that names the nearest choice, or else all of them."""
    close = get_close_matches(str(given)[:100].lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The {noun} are {', '.join(choices)}."


def _with_key_first(fault: str) -> str:
    """Turn cattrs's "cause @ $.key" into "key: cause"."""
    cause, _, key = fault.rpartition(" @ $")
    key = re.sub(r"\b(if|with)_\b", r"\1", key.removeprefix("."))
    return f"{key}: {cause}" if key else cause


def _describe(error: BaseException, _: object) -> str:
    """Say in sentences what one of cattrs's errors means."""
    if isinstance(error, cattrs.ForbiddenExtraKeysError):
        unknown = sorted(map(str, error.extra_fields))[:5]
        return " ".join(f"Unknown key {key!r:.60}. {_advice_on(key, error.cl)}" for key in unknown)
    if isinstance(error, KeyError):
        return "This key is missing."
    sentence = str(error).rstrip(".") + "."
    return sentence.replace("?.", "?")


def _advice_on(key: str, shape: Any) -> str:
    """Say where an unknown key belongs if it stands one level too high, and else name the nearest."""
    known = list(map(key_of, attrs.fields(shape)))
    for field in attrs.fields(shape):
        inner_shapes = filter(attrs.has, (field.type, *get_args(field.type)))
        if any(key == key_of(inner) for each in inner_shapes for inner in attrs.fields(each)):
            return f"Did you mean {key_of(field)}: {{{key}: ...}}?"
    return suggestion(key, known, "keys")


@cache
def _converter() -> cattrs.Converter:
    converter = strict_converter(forbid_extra_keys=True)
    converter.register_structure_hook_func(lambda kind: get_origin(kind) in _CHOICES, _structure_choice)
    converter.register_structure_hook(str, _structure_choice)

    def with_keys_of_the_file(cls: Any) -> Any:
        renamed: Any = {field.name: cattrs.override(rename=key_of(field)) for field in attrs.fields(cls)}
        return make_dict_structure_fn(cls, converter, _cattrs_forbid_extra_keys=True, **renamed)

    converter.register_structure_hook_factory(_is_a_step, with_keys_of_the_file)
    return converter


def _is_a_step(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Conditional)


def _structure_choice(value: Any, kind: Any) -> Any:
    """Check a value against the one option of `kind` that it is written as.

    Choosing first means that a mistake is reported against that option alone, and not against each.
    """
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    allows_nothing = NoneType in options or None in get_args(kind)
    if value is None and allows_nothing:
        return None
    if type(value) is float and value.is_integer():
        value = int(value)
    if Duration in options:
        return _duration(value, may_be_other_text=str in options)
    if isinstance(value, str) and re.fullmatch(VARIABLE, value):
        written_as = [_written_as(option) for option in options]
        scalars: list[type] = [kind for kind in (bool, int, float) if kind in written_as]
        if scalars and str not in options:
            return Variables().scalar(value, scalars)

    fitting = [option for option in options if _written_as(option) in _types_fitting(value)]
    if not fitting:
        raise _wrong_type(value, options)
    option = fitting[0] if len(fitting) == 1 else _choose_by_first_field(value, fitting)

    if get_origin(option) is Literal:
        names = _names_in(option)
        if value not in names:
            raise ValueError(f"{value!r:.60} is not allowed. {suggestion(value, names)}")
    elif isinstance(value, dict | list):
        return _converter().structure(value, option)
    return value


def _duration(value: object, *, may_be_other_text: bool) -> object:
    """Give its seconds. Other text, such as a template, is left to whoever takes it."""
    if isinstance(value, str) and re.fullmatch(VARIABLE, value):
        text = Variables().expand(value)
        try:
            return read_seconds(text)
        except ConfigError:  # whose text would show the variable's value
            raise ConfigError(f"The variable in {value} must hold {A_DURATION}.") from None
    if isinstance(value, str) and may_be_other_text:
        return value
    if may_be_other_text and not isinstance(value, int | float):
        raise _wrong_type(value, (float, str))
    return read_seconds(value)


def _wrong_type(value: object, options: tuple[Any, ...]) -> ValueError:
    wanted = dict.fromkeys(_WORDS[_written_as(option)] for option in options if option is not NoneType)
    may_lack_quotes = "text" in wanted and not isinstance(value, dict | list | None)
    advice = " Put it in quotes." if may_lack_quotes else ""
    return ValueError(f"Expected {' or '.join(wanted)}, not {_in_words(value)}.{advice}")


def _in_words(value: object) -> str:
    if value is None:
        return "nothing"
    if type(value) is float:
        return repr(value)
    return _WORDS.get(type(value), f"a {type(value).__name__}")


def _written_as(kind: Any) -> Any:
    """Give the plain type that stands for an annotation in a file."""
    if attrs.has(kind):
        return dict
    if get_origin(kind) is Literal:
        return str
    return get_origin(kind) or kind


def _types_fitting(value: object) -> tuple[type, ...]:
    """Give the plain types that a value can stand for. A whole number is a number too."""
    return (int, float) if type(value) is int else (type(value),)


def _names_in(literal: Any) -> list[str]:
    return [name for name in get_args(literal) if name]


def _choose_by_first_field(mapping: dict[str, Any], classes: list[Any]) -> Any:
    """Give the class whose first field the mapping has, with a value that the field allows."""
    first_fields = {cls: _first_own_field(cls) for cls in classes}
    for cls, first in first_fields.items():
        if first.name not in mapping:
            continue
        takes_any_value = get_origin(first.type) is not Literal
        if takes_any_value or mapping[first.name] in get_args(first.type):
            return cls
    raise _no_class_fits(mapping, first_fields.values())


def _first_own_field(cls: Any) -> Any:
    return next(field for field in attrs.fields(cls) if not field.inherited)


def _no_class_fits(mapping: dict[str, Any], first_fields: Collection[Any]) -> ValueError:
    types = [name for first in first_fields if first.name == "type" for name in _names_in(first.type)]
    if types and "type" in mapping:
        given = mapping["type"]
        return ValueError(f"Unknown type {given!r:.60}. {suggestion(given, types, 'types')}")

    keys = list(dict.fromkeys(first.name for first in first_fields))
    message = f"It needs the key {' or '.join(map(repr, keys))}."
    for key in mapping:
        if get_close_matches(str(key)[:100], keys):
            return ValueError(f"{message} Is {key!r} a typo?")
    return ValueError(message)
