"""Matching a schema's regular expressions against text from a model, in bounded time.

Python's `re` cannot be interrupted. So one pattern that backtracks would stall the event loop, and with it
every other session and every cancel.

The bound does not cover `unevaluatedProperties`, or msgspec's own second check of a pattern that did match.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from msgspec import Struct, inspect

_BASE_SECONDS = 0.2
_SECONDS_PER_SEARCH = 20e-6
_SECONDS_PER_CHARACTER = 0.2e-6


class _Allowance(Struct):
    """The time that the searches of one validation may still take. It grows with the text searched."""

    seconds: float = _BASE_SECONDS


_ALLOWANCE: ContextVar[_Allowance] = ContextVar("elsai_pattern_allowance")


@contextmanager
def bounded_matching() -> Iterator[None]:
    """Have the searches within the block share one allowance of time."""
    token = _ALLOWANCE.set(_Allowance())
    try:
        yield
    finally:
        _ALLOWANCE.reset(token)


def _search(pattern: str, text: str) -> bool:
    """Whether the pattern is found in the text. Raise `ValueError` if finding out takes too long."""
    import regex  # seldom needed

    compiled = regex.compile(pattern)
    allowance = _ALLOWANCE.get()
    allowance.seconds += _SECONDS_PER_SEARCH + len(text) * _SECONDS_PER_CHARACTER
    started = time.thread_time()
    try:
        return compiled.search(text, timeout=max(allowance.seconds, 0), concurrent=False) is not None
    except TimeoutError:
        raise ValueError(
            f"matching {text!r:.60} against the pattern {pattern!r:.200} takes too long"
        ) from None
    finally:
        allowance.seconds -= time.thread_time() - started


# JSON Schema


@cache
def with_bounded_patterns(validator_class: Any) -> Any:
    """Give a jsonschema validator class like this one, whose patterns must be used in `bounded_matching`."""
    import jsonschema

    keywords = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties(validator_class.VALIDATORS["additionalProperties"]),
    }
    return jsonschema.validators.extend(validator_class, keywords)  # type: ignore[no-untyped-call]


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(instance, str) and not _search(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> Iterator[Exception]:
    if not isinstance(instance, dict):
        return
    for pattern, subschema in patterns.items():
        for name, value in instance.items():
            if _search(pattern, name):
                yield from validator.descend(value, subschema, path=name, schema_path=pattern)


def _additional_properties(original: Any) -> Any:
    """Wrap jsonschema's own check, so that the names which patterns cover reach it as plain properties."""

    def check(validator: Any, additional: Any, instance: Any, schema: Any) -> Any:
        patterns = schema.get("patternProperties")
        if patterns and isinstance(instance, dict):
            covered = {name: True for name in instance if any(_search(pattern, name) for pattern in patterns)}
            schema = {"properties": covered | schema.get("properties", {})}
        return original(validator, additional, instance, schema)

    return check


# Python types


def check_patterns(kind: inspect.Type, value: Any, path: str = "$") -> None:
    """Refuse text that fails a `msgspec.Meta(pattern=...)`, before msgspec tries it with `re`."""
    match kind, value:
        case inspect.StrType(pattern=str(pattern)), str():
            if not _search(pattern, value):
                raise ValueError(f"Expected `str` matching regex {pattern!r} - at `{path}`")
        case inspect.Metadata(), _:
            check_patterns(kind.type, value, path)
        case inspect.UnionType(), _:
            for choice in kind.types:
                check_patterns(choice, value, path)
        case inspect.CollectionType(), list():
            for index, item in enumerate(value):
                check_patterns(kind.item_type, item, f"{path}[{index}]")
        case inspect.TupleType(), list():
            for index, (item_type, item) in enumerate(zip(kind.item_types, value, strict=False)):
                check_patterns(item_type, item, f"{path}[{index}]")
        case inspect.NamedTupleType() | inspect.StructType(), list():
            has_tag = getattr(kind, "tag", None) is not None
            first = 1 if has_tag else 0
            for index, (member, item) in enumerate(zip(kind.fields, value[first:], strict=False), first):
                check_patterns(member.type, item, f"{path}[{index}]")
        case inspect.DictType(), dict():
            for key, item in value.items():
                check_patterns(kind.key_type, key, path)
                check_patterns(kind.value_type, item, f"{path}[...]")
        case inspect.StructType(tag_field=str(field)), dict() if value.get(field, kind.tag) != kind.tag:
            pass  # it is another member of a union
        case inspect.StructType() | inspect.DataclassType() | inspect.TypedDictType(), dict():
            for member in kind.fields:
                if member.encode_name in value:
                    check_patterns(member.type, value[member.encode_name], f"{path}.{member.encode_name}")
