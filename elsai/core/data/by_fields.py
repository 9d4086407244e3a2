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
        kind: Any = type(self)
        shown = [f"{field.name}={getattr(self, field.name)!r}" for field in attrs.fields(kind) if field.repr]
        return f"{kind.__name__}({', '.join(shown)})"


def _compared_values(instance: object) -> list[object]:
    kind: type = type(instance)
    return [getattr(instance, name) for name in _compared_names(kind)]


@cache
def _compared_names(kind: Any) -> list[str]:
    return [field.name for field in attrs.fields(kind) if field.eq]
