"""Types as Pydantic judges them. This module is imported only when one needs it, since Pydantic loads slowly.

Pydantic does not know all that msgspec does. So a type is first translated: what is msgspec's own is still
read by msgspec, and a record that Pydantic cannot read is read as a dict and then built.
"""

import sys
import types
import typing
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, get_origin

import attrs
import msgspec
import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from elsai._json_schema import inline_references
from elsai.core.frozen import FrozenDict, freeze
from elsai.tools._annotations import Field, fields_of, is_pydantic_field, parts_of, underlying_type
from elsai.tools._plain import to_json_hook
from elsai.tools._shape import MsgspecShape, Shape, with_definitions

_MAX_FAULTS = 10


class _WithoutFieldTitles(GenerateJsonSchema):
    """A title that repeats a field's name would cost tokens on every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class PydanticShape(Shape):
    """Any type that Pydantic knows."""

    def __init__(self, kind: Any) -> None:
        """Raise `TypeError` for any other."""
        try:
            self._adapter = pydantic.TypeAdapter[Any](_translate(kind, ()))
            schema = self._adapter.json_schema(schema_generator=_WithoutFieldTitles)
        except (pydantic.PydanticUserError, KeyError) as error:
            first_sentence = str(error).splitlines()[0].partition(". ")[0]
            raise TypeError(first_sentence) from None
        self.schema = with_definitions(schema, schema.pop("$defs", {}))

    def read(self, data: Any) -> Any:
        """Give the value that JSON data stands for, or raise `ValueError`."""
        try:
            return self._adapter.validate_json(msgspec.json.encode(data))
        except pydantic.ValidationError as error:
            raise ValueError(_explain(error)) from None


class PydanticArguments(PydanticShape):
    """An object with these fields and no others. It is read as a dict, by the fields' own names."""

    def __init__(self, fields: Sequence[Field]) -> None:
        arguments = _typed_dict("Arguments", fields, ())
        arguments.__pydantic_config__ = pydantic.ConfigDict(extra="forbid")
        super().__init__(arguments)
        self._names_by_alias = {_alias_of(field): field.name for field in fields}

    def normalise(self, data: Any) -> Any:
        """Give each argument as it is understood, unless a validator would then change it again."""
        values = self.read(data)
        understood = data
        for alias, given in data.items():
            name = self._names_by_alias.get(alias)
            with suppress(KeyError, TypeError, ValueError):  # then it stays as it was given
                plain = freeze(msgspec.to_builtins(values[name], str_keys=True, enc_hook=_to_json))
                if msgspec.json.encode(plain) == msgspec.json.encode(given):
                    continue
                trial = FrozenDict({**understood, alias: plain})
                if self.read(trial)[name] == values[name]:
                    understood = trial
        return understood


def _to_json(value: object) -> Any:
    return to_jsonable_python(value, by_alias=True, fallback=to_json_hook)


def _explain(error: pydantic.ValidationError) -> str:
    """Say what is wrong and where, without the links and versions in Pydantic's own text."""
    faults = []
    for fault in error.errors()[:_MAX_FAULTS]:
        steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]]
        own_steps = [step for step in steps if not step.startswith(".function-")]
        faults.append(f"{fault['msg']} - at `${''.join(own_steps)}`")
    return "; ".join(faults)


def _alias_of(field: Field) -> str:
    """Give the name that a field has in the schema."""
    alias = FieldInfo.from_annotation(_with_its_field(field)).validation_alias
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), field.name)


def _with_its_field(field: Field) -> Any:
    """Move a default that is a `Field(...)` into the type."""
    return Annotated[field.kind, field.default] if is_pydantic_field(field.default) else field.kind


# Translating


def _translate(kind: Any, enclosing: tuple[type, ...]) -> Any:
    """Give a type that means the same to Pydantic. `enclosing` are the records that it is a field of."""
    if not any(map(_is_foreign, parts_of(kind))):
        return kind
    origin = get_origin(kind)
    if origin is Annotated:
        return _translate_annotated(kind, enclosing)
    if _is_msgspecs_own(origin or kind) or kind in enclosing:
        return _read_by_msgspec(kind)
    if (underlying := underlying_type(kind)) is not None:
        return _translate(underlying, enclosing)
    if origin is not None and origin is not Literal and fields_of(origin) is None:
        arguments = tuple(_translate(argument, enclosing) for argument in get_args(kind))
        return Union[arguments] if origin is types.UnionType else origin[arguments]  # noqa: UP007

    fields = fields_of(kind)
    if fields is None or issubclass(kind, tuple):
        return _read_by_msgspec(kind)
    as_dict = _typed_dict(kind.__name__, fields, (*enclosing, kind))
    as_dict.__doc__ = kind.__doc__
    return Annotated[as_dict, pydantic.AfterValidator(partial(_build, kind))]


def _translate_annotated(kind: Any, enclosing: tuple[type, ...]) -> Any:
    inner, *notes = get_args(kind)
    for_msgspec = [note for note in notes if isinstance(note, msgspec.Meta)]
    for_pydantic = [note for note in notes if not isinstance(note, msgspec.Meta)]
    if for_msgspec:
        translated = _read_by_msgspec(Annotated[inner, *for_msgspec])
    else:
        translated = _translate(inner, enclosing)
    return Annotated[translated, *for_pydantic] if for_pydantic else translated


def _is_foreign(part: Any) -> bool:
    """Whether Pydantic would refuse a part of a type, or read it otherwise than msgspec."""
    is_an_old_typed_dict = typing.is_typeddict(part) and sys.version_info < (3, 12)
    is_attrs = isinstance(part, type) and attrs.has(part)
    return is_an_old_typed_dict or is_attrs or _is_msgspecs_own(part) or isinstance(part, msgspec.Meta)


def _is_msgspecs_own(kind: Any) -> bool:
    """Bytes count, since msgspec reads them from base64 and Pydantic from plain text."""
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct | bytes | bytearray)


def _read_by_msgspec(kind: Any) -> Any:
    shape = MsgspecShape(kind)
    schema = pydantic.WithJsonSchema(inline_references(shape.schema))
    return Annotated[Any, pydantic.PlainValidator(shape.read), schema]


def _typed_dict(name: str, fields: Sequence[Field], enclosing: tuple[type, ...]) -> Any:
    """Make a `TypedDict` of some fields. A plain default is left to the function or class that has it."""
    hints = {}
    for field in fields:
        if type(field.default).__module__.startswith("pydantic.v1"):
            raise TypeError(f"{field.name} has a Field of pydantic.v1. Import Field from pydantic")
        kind = _translate(_with_its_field(field), enclosing)
        may_be_left_out = not field.is_required and not is_pydantic_field(field.default)
        hints[field.name] = NotRequired[kind] if may_be_left_out else kind
    make: Any = TypedDict
    return make(name, hints)


def _build(record: type, values: dict[str, Any]) -> Any:
    if attrs.has(record):
        aliases = {field.name: field.alias for field in attrs.fields(record)}
        values = {aliases[name]: value for name, value in values.items()}
    return record(**values)
