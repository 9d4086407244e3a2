"""Equality and `repr` for the attrs classes that every program imports.

attrs would compile those methods anew for each class, which takes a tenth of the time to import elsai. So
such a class is `@frozen(eq=False, repr=False)`, and inherits them.
"""

from functools import cache
from reprlib import recursive_repr
from typing import Any

import attrs


class ByFields:
    """Compares, hashes and shows itself by its fields, as attrs would have it."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return _compared_values(self) == _compared_values(other)

    def __hash__(self) -> int:
        return hash((type(self), *_compared_values(self)))

    @recursive_repr()
    def __repr__(self) -> str:
        kind: type = type(self)
        name = kind.__qualname__.rpartition(">.")[2]
        shown = [f"{field.name}={getattr(self, field.name)!r}" for field in _fields_of(kind) if field.repr]
        return f"{name}({', '.join(shown)})"


def _compared_values(instance: object) -> list[object]:
    kind: type = type(instance)
    return [getattr(instance, field.name) for field in _fields_of(kind) if field.eq]


@cache
def _fields_of(kind: type) -> tuple["attrs.Attribute[Any]", ...]:
    """A user's subclass that has no such methods of its own may add a secret, so its fields do not count."""
    elsais_own: Any = next(base for base in kind.__mro__ if base.__module__.startswith("elsai."))
    return tuple(attrs.fields(elsais_own))
