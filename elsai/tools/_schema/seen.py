"""A function's arguments as guards and people see them: the JSON form of the very values that it gets.

The log has only that form, and reading it again would apply a validator twice, as with one that doubles. So
the function is called with a *source*: an input that is checked to read as what was seen.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from elsai.core.data.frozen import FrozenDict, FrozenList, freeze
from elsai.tools._schema.plain import to_json_hook
from elsai.tools._schema.shape import count_booleans

_OPAQUE = b""
"""Stands for a secret, for bytes, or for a value with no JSON form. Those are seen as they were given."""
_ABSENT = object()

Read = Callable[[FrozenDict], dict[str, Any]]
"""Gives the values that an input stands for, by its keys, or raises."""


def as_seen(read: Read, given: FrozenDict) -> FrozenDict:
    """Give the form of the values that an input stands for. That is the input itself, if they are equal."""
    seen = _form_of(read, given)
    if is_the_same(seen, given):
        return given
    with_all_keys = with_missing_keys(seen, given)
    if with_all_keys != seen and not _reads_as(read, seen, seen):  # so those keys count, as an alias does
        seen = with_all_keys
    seen = FrozenDict({**given, **seen})
    return given if is_the_same(seen, given) else seen


def with_unchanged_as_asked(read: Read, seen: FrozenDict, asked: FrozenDict) -> FrozenDict:
    """Put each argument back as it was asked for, or leave it out, if that gives what is seen."""
    try:
        first = as_seen(read, asked)
    except Exception:  # a validator may raise anything
        return seen
    unchanged = {key for key in seen if key in first and is_the_same(first[key], seen[key])}
    changed = {key: value for key, value in seen.items() if key not in unchanged}
    return FrozenDict({key: value for key, value in asked.items() if key in unchanged} | changed)


def _reads_as(read: Read, source: FrozenDict, seen: FrozenDict) -> bool:
    with suppress(Exception):  # from a validator that did not expect its own result
        return is_the_same(_form_of(read, source), seen)
    return False


def _form_of(read: Read, given: FrozenDict) -> FrozenDict:
    """Raise `ValueError` for NaN, which would pass any guard's limit."""
    forms = {key: _plain(value) for key, value in read(given).items()}
    form: FrozenDict = freeze(_with_opaque_as_given(forms, given))
    return form


def _plain(value: object) -> Any:
    """Sets are sorted where they can be, since another process has them in another order."""
    for order in ("deterministic", None):
        with suppress(TypeError, ValueError, RecursionError):
            return msgspec.to_builtins(
                value, str_keys=True, builtin_types=[bytes], order=order, enc_hook=_plain_of_other_type
            )
    return _OPAQUE


def _plain_of_other_type(value: Any) -> Any:
    if hasattr(value, "get_secret_value"):
        return _OPAQUE
    if hasattr(type(value), "model_fields"):
        return _fields_of_model(value)
    with suppress(TypeError):
        return to_json_hook(value)
    with suppress(ImportError, ValueError):
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value)
    return _OPAQUE


def _fields_of_model(model: Any) -> Any:
    """Give the values of a Pydantic model. Its own dump may mask, rename or change them."""
    if type(model).__pydantic_root_model__:
        return model.root
    fields = dict(model.model_extra or {})
    for name, field in type(model).model_fields.items():
        key = field.validation_alias if isinstance(field.validation_alias, str) else name
        fields[key] = _OPAQUE if field.exclude else getattr(model, name, _OPAQUE)
    return fields


def _with_opaque_as_given(form: Any, given: Any) -> Any:
    """Give `_ABSENT` for an opaque value that nobody gave, and leave it out of its object."""
    is_an_infinite_default = given is _ABSENT and isinstance(form, float) and math.isinf(form)
    if isinstance(form, bytes) or is_an_infinite_default:
        return given
    if isinstance(form, dict):
        parts = given if isinstance(given, dict) else {}
        fields = {key: _with_opaque_as_given(each, parts.get(key, _ABSENT)) for key, each in form.items()}
        return {key: each for key, each in fields.items() if each is not _ABSENT}
    if isinstance(form, list | tuple):
        is_alike = isinstance(given, list) and len(given) == len(form)
        items = list(map(_with_opaque_as_given, form, given if is_alike else [_ABSENT] * len(form)))
        return given if any(item is _ABSENT for item in items) else items
    return form


def with_missing_keys(value: Any, other: Any) -> Any:
    """Give a JSON value with the keys that only the other has, at any depth."""
    if isinstance(value, dict) and isinstance(other, dict):
        own = {key: with_missing_keys(each, other.get(key)) for key, each in value.items()}
        return FrozenDict({**other, **own})
    if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        return FrozenList(map(with_missing_keys, value, other))
    return value


def is_the_same(one: Any, other: Any) -> bool:
    """Python holds 1 and `True` to be equal, and a guard that asks `is True` does not."""
    return one is other or (one == other and count_booleans(one) == count_booleans(other))
