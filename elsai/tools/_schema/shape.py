"""What JSON must look like: its schema for the model, and the Python value that it stands for."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath
from typing import Any

import msgspec

from elsai._util.json_schema import Schema, holds
from elsai.core.data.frozen import freeze, thaw, validate_and_freeze
from elsai.errors import ConfigError
from elsai.tools._schema.annotations import Member
from elsai.tools._schema.nulls import NullDefaults
from elsai.tools._schema.patterns import bounded_matching, check_patterns, with_bounded_patterns
from elsai.tools._schema.plain import to_plain

_SCALARS = (str, int, float, bool)


class Shape(ABC):
    """A JSON Schema, and the reading of data that fits it."""

    schema: Schema
    _null_defaults: NullDefaults | None = None

    def read(self, data: Any) -> Any:
        """Give the value that JSON data stands for, sharing nothing with it, or raise `ValueError`."""
        return self._read(data if self._null_defaults is None else self._null_defaults.drop(data))

    @abstractmethod
    def _read(self, data: Any) -> Any: ...

    def allow_null_defaults(self) -> None:
        """Also take null for every field, at any depth, whose default it is."""
        null_defaults = NullDefaults(self.schema)
        if null_defaults.schema != self.schema:
            self._null_defaults = null_defaults
            self.schema = null_defaults.schema

    def needs_no_reading(self, data: Any) -> bool:
        """Whether the data surely is the value that it stands for."""
        return False

    def key_of(self, name: str) -> str:
        """Give the key that a member of the object has in JSON."""
        return name

    def normalise(self, data: Any) -> Any:
        """Give the data as it is understood: 5 for "5", where an `int` is due."""
        value = self.read(data)
        plain = to_plain(value)
        if self._is_unchanged(data, plain):
            return data
        plain = freeze(plain)
        return plain if self._reads_as(plain, value) else data

    def _is_unchanged(self, data: Any, plain: Any) -> bool:
        """Python holds 1 and `True` to be equal, and a guard that asks `is True` does not."""
        return plain == data and not (self._has_booleans and count_booleans(plain) != count_booleans(data))

    @cached_property
    def _has_booleans(self) -> bool:
        return holds(self.schema, lambda part: part.get("type") == "boolean")

    def _reads_as(self, data: Any, value: Any) -> bool:
        """Check a round trip, which a secret may not survive. A validator may raise anything."""
        with suppress(Exception):
            return bool(self.read(data) == value)
        return False


class MsgspecShape(Shape):
    """A type that msgspec knows, in which there may be paths and Pydantic models."""

    def __init__(self, kind: Any) -> None:
        """Raise `TypeError`, `NameError` or `ValueError` for any other type."""
        self._kind = kind
        self.has_clashing_names = False
        """Whether two types share a definition's name, so that the schema describes only one of them."""
        self._definitions: Schema = {}
        schema = msgspec.json.schema(kind, schema_hook=self._describe)
        self._define(schema.pop("$defs", {}))
        self.schema = with_definitions(schema, self._definitions)
        has_patterns = holds(self.schema, lambda part: "pattern" in part)
        self._type_with_patterns = msgspec.inspect.type_info(kind) if has_patterns else None

    def _read(self, data: Any) -> Any:
        if self._type_with_patterns is not None:
            with bounded_matching():
                check_patterns(self._type_with_patterns, data)
        return msgspec.convert(thaw(data), self._kind, strict=False, dec_hook=_from_json)

    def _describe(self, custom: Any) -> Schema:
        if PurePath in custom.__mro__:
            return {"type": "string"}
        if not hasattr(custom, "model_json_schema"):
            raise TypeError(f"{custom.__name__} has no JSON form")
        schema: Schema = custom.model_json_schema()
        self._define(schema.pop("$defs", {}))
        return schema

    def _define(self, definitions: Schema) -> None:
        for name, definition in definitions.items():
            if self._definitions.get(name, definition) != definition:
                self.has_clashing_names = True
            self._definitions[name] = definition


class MsgspecArguments(MsgspecShape):
    """An object with these members and no others. It is read as a dict of those that it has."""

    def __init__(self, fields: Sequence[Member]) -> None:
        unset = msgspec.field(default_factory=lambda: msgspec.UNSET)
        members: list[Any] = [
            (field.name, field.kind) if field.is_required else (field.name, field.kind, unset)
            for field in fields
        ]
        super().__init__(msgspec.defstruct("Arguments", members, kw_only=True, forbid_unknown_fields=True))
        self._required = frozenset(field.name for field in fields if field.is_required)
        self._scalar_types = {field.name: field.kind for field in fields if field.kind in _SCALARS}

    def read(self, data: Any) -> Any:
        """Give the members' values by name, or raise `ValueError`."""
        return dict(data) if self.needs_no_reading(data) else super().read(data)

    def needs_no_reading(self, data: Any) -> bool:
        """Whether no value is missing, and each is a scalar of just the type that is due."""
        for name, value in data.items():
            if type(value) is not self._scalar_types.get(name):
                return False
        return self._required.issubset(data)

    def _read(self, data: Any) -> dict[str, Any]:
        parsed = super()._read(data)
        return {name: getattr(parsed, name) for name in parsed.__struct_fields__ if name in data}


class SchemaShape(Shape):
    """A JSON Schema. Its references are resolved within itself, and never fetched."""

    def __init__(self, schema: Any, what: str) -> None:
        import jsonschema  # slow to load, and seldom needed
        from referencing import Registry

        self.schema = thaw(validate_and_freeze(schema, what))
        validator = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        try:
            validator.check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise ConfigError(f"{what} is not a JSON Schema: {error.message} at {error.json_path}.") from None
        # On meeting `$schema` again, through a reference, jsonschema would go back to its own class.
        anonymous = {keyword: value for keyword, value in self.schema.items() if keyword != "$schema"}
        self._validator = with_bounded_patterns(validator)(anonymous, registry=Registry())

    def _read(self, data: Any) -> Any:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            with bounded_matching():
                error = best_match(self._validator.iter_errors(data))
        except Unresolvable as missing:
            raise ValueError(f"the schema refers to {missing.ref}, which is not part of it") from None
        if error is not None:
            raise ValueError(f"{error.message[:1000]} - at `{error.json_path}`")
        return thaw(data)


def with_definitions(schema: Schema, definitions: Schema) -> Schema:
    """Join a schema and its definitions. Services want an object at the top, and not a reference to one."""
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        is_recursive = f"'{reference}'" in repr(definitions)
        schema = copy.deepcopy(definitions[name]) if is_recursive else definitions.pop(name)
    return schema | {"$defs": definitions} if definitions else schema


def count_booleans(value: object) -> int:
    """Count those in a JSON value, at any depth."""
    if isinstance(value, dict | list):
        return sum(map(count_booleans, value.values() if isinstance(value, dict) else value))
    return 1 if isinstance(value, bool) else 0


def _from_json(kind: Any, data: Any) -> Any:
    if issubclass(kind, PurePath):
        return kind(data)
    return kind.model_validate_json(msgspec.json.encode(data))
