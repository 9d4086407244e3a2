"""The base of events, and of the values on them, which only elsai builds.

They are msgspec structs, which are defined and built several times faster than attrs classes. Public classes
that users may build or subclass are attrs classes. attrs' functions, such as `evolve`, take both.
"""

from functools import cache
from typing import Any, ClassVar

import attrs
import msgspec


class _AttrsFields:
    """Describes a struct's fields as attrs would, when that is first asked for."""

    def __get__(self, instance: object, owner: type[msgspec.Struct]) -> Any:
        return _fields_of(owner)


class Value(msgspec.Struct, frozen=True, gc=False):
    """A frozen struct that attrs and cattrs can read.

    It holds only frozen data, and so is in no cycle. That spares the garbage collector every log's events.
    """

    __attrs_attrs__: ClassVar[Any] = _AttrsFields()


@cache
def _fields_of(kind: type[msgspec.Struct]) -> Any:
    fields = {
        field.name: attrs.field(type=field.type, default=_default_of(field), kw_only=True)
        for field in msgspec.structs.fields(kind)
    }
    return attrs.fields(attrs.make_class(kind.__name__, fields, init=False, repr=False, eq=False))


def _default_of(field: msgspec.structs.FieldInfo) -> Any:
    return attrs.NOTHING if field.required else field.default
