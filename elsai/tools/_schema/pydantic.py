"""Types as Pydantic judges them. It loads slowly, so this module is imported only when it is needed."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError

from elsai._util.json_schema import Schema, properties_of, rewrite
from elsai.tools._schema.annotations import Member
from elsai.tools._schema.pydantic_types import Translator, field_info_of
from elsai.tools._schema.shape import Shape, with_definitions

_MAX_FAULTS = 10


class _ForAModel(GenerateJsonSchema):
    """Leaves out titles that repeat a field's name, which would cost tokens on every call."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class PydanticShape(Shape):
    """Any type that Pydantic knows."""

    def __init__(self, kind: Any) -> None:
        """Raise `TypeError` for any other."""
        self._prepare(_TRANSLATOR.translate(kind))

    def _prepare(self, translated: Any) -> None:
        try:
            self._adapter = pydantic.TypeAdapter[Any](translated)
            schema = self._adapter.json_schema(schema_generator=_ForAModel)
        except SchemaError as error:
            raise TypeError(" ".join(str(error).split())) from None
        except (RuntimeError, pydantic.PydanticUserError, KeyError) as error:
            raise TypeError(str(error).splitlines()[0].partition(". ")[0].rstrip(".")) from None
        schema = rewrite(schema, _without_infinities)
        self.schema = with_definitions(schema, schema.pop("$defs", {}))

    def _read(self, data: Any) -> Any:
        try:
            return self._adapter.validate_json(msgspec.json.encode(data))
        except pydantic.ValidationError as error:
            raise ValueError(_explain(error)) from None


@cache
def _shape_of_record(record: Any) -> Shape:
    return PydanticShape(record)


_TRANSLATOR = Translator(lambda record, data: _shape_of_record(record).read(data))


class PydanticArguments(PydanticShape):
    """An object with these members and no others. It is read as a dict, by the members' own names."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._prepare(_TRANSLATOR.typed_dict("Arguments", members))
        self.schema["additionalProperties"] = False
        self._keys = {member.name: _key_of(member) for member in members}
        self._names = {key: name for name, key in self._keys.items() if key in properties_of(self.schema)}
        validated = [member for member in members if field_info_of(member).validate_default]
        # Pydantic copies a default. The function is to use its very own.
        self._with_own_defaults = [
            each.name for each in members if each.has_plain_default and each not in validated
        ]

    def key_of(self, name: str) -> str:
        """Give a member's alias, or else its name."""
        return self._keys[name]

    def _read(self, data: Any) -> dict[str, Any]:
        """Only the keys in the schema are taken, so that no second alias gets a value past a guard."""
        if unknown := data.keys() - self._names.keys():
            raise ValueError(f"Object contains unknown field `{min(unknown)}`")
        values: dict[str, Any] = super()._read(data)
        for name in self._with_own_defaults:
            if self._keys[name] not in data:
                del values[name]
        return values


def _key_of(member: Member) -> str:
    alias = field_info_of(member).validation_alias
    if alias is None:
        return member.name
    for choice in alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]:
        path = choice.path if isinstance(choice, pydantic.AliasPath) else [choice]
        if len(path) == 1:
            return str(path[0])
    raise TypeError(f"{member.name} has only an AliasPath, which a schema cannot name")


def _without_infinities(schema: Schema) -> Schema:
    """JSON has none, and as a default or a bound one says nothing."""
    return {key: value for key, value in schema.items() if type(value) is not float or math.isfinite(value)}


def _explain(error: pydantic.ValidationError) -> str:
    """Say what is wrong and where, without the links and versions in Pydantic's own text."""
    faults = []
    for fault in error.errors()[:_MAX_FAULTS]:
        steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]]
        own_steps = [step for step in steps if not step.startswith(".function-")]
        faults.append(f"{fault['msg'].removeprefix('Value error, ')} - at `${''.join(own_steps)}`")
    return "; ".join(faults)
