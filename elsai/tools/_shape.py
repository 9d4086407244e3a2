"""Python types as JSON Schema, and JSON as those types."""

import copy
import re
from pathlib import PurePath
from typing import Any

import msgspec

from elsai.core.frozen import admit, freeze, thaw
from elsai.errors import ConfigError


class TypeShape:
    """A type that msgspec knows, a path, or a Pydantic model."""

    def __init__(self, kind: Any, what: str) -> None:
        self._kind = kind
        definitions: dict[str, Any] = {}

        def describe(custom: Any) -> dict[str, Any]:
            if PurePath in custom.__mro__:
                return {"type": "string"}
            if not hasattr(custom, "model_json_schema"):
                raise TypeError(f"{custom.__name__} has no JSON form")
            schema: dict[str, Any] = custom.model_json_schema()
            definitions.update(schema.pop("$defs", {}))
            return schema

        try:
            schema = msgspec.json.schema(kind, schema_hook=describe)
        except (TypeError, NameError, ValueError) as error:
            raise ConfigError(f"{what} cannot be described in JSON Schema: {error}.") from None
        definitions |= schema.pop("$defs", {})
        if reference := schema.get("$ref"):  # providers want an object at the top, not a reference
            name = reference.rpartition("/")[2]
            recursive = f"'{reference}'" in repr(definitions)
            schema = copy.deepcopy(definitions[name]) if recursive else definitions.pop(name)
        self.schema: dict[str, Any] = schema | ({"$defs": definitions} if definitions else {})

    def read(self, data: Any) -> Any:
        """The value that JSON data stands for, sharing nothing with it. Else `ValueError`."""
        return msgspec.convert(thaw(data), self._kind, strict=False, dec_hook=_from_json)

    def normalise(self, data: Any) -> Any:
        """The data as it is understood: 5 for "5", where an `int` is due."""
        value = self.read(data)
        plain = to_plain(value)
        if plain == data:
            return data
        plain = freeze(plain)
        try:  # a validator or a secret may not survive the round trip
            return plain if self.read(plain) == value else data
        except ValueError:
            return data


class SchemaShape:
    """A JSON Schema. Its references are resolved within itself, and never fetched."""

    def __init__(self, schema: Any, what: str) -> None:
        import jsonschema  # slow to load, and seldom needed
        from referencing import Registry

        self.schema: dict[str, Any] = thaw(admit(schema, what))
        validator = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        try:
            validator.check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise ConfigError(f"{what} is not a JSON Schema: {error.message} at {error.json_path}.") from None
        self._validator = validator(self.schema, registry=Registry())

    def read(self, data: Any) -> Any:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            error = best_match(self._validator.iter_errors(data))
        except Unresolvable as missing:
            raise ValueError(f"the schema refers to {missing.ref}, which is not part of it") from None
        if error is not None:
            raise ValueError(f"{error.message[:1000]} - at `{error.json_path}`")
        return thaw(data)


class OutputShape:
    """What a typed answer must be."""

    _FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)

    def __init__(self, output_type: Any) -> None:
        shape = SchemaShape if isinstance(output_type, dict) else TypeShape
        self._shape = shape(output_type, "output_type")
        self.schema = admit(self._shape.schema, "The schema of output_type")

    def check(self, answer: str) -> str:
        """The JSON text of a valid answer. Models often put it in a code fence."""
        fenced = self._FENCED.findall(answer)
        text: str = (
            fenced[0] if len(fenced) == 1 and not answer.lstrip().startswith(("{", "[", '"')) else answer
        ).strip()
        self.decode(text)
        return text

    def decode(self, text: str) -> Any:
        try:
            return self._shape.read(freeze(msgspec.json.decode(text)))
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def to_plain(value: Any) -> Any:
    return msgspec.to_builtins(value, str_keys=True, enc_hook=to_json_hook)


def to_json_hook(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    for builtin in (str, int, float):
        if isinstance(value, builtin):
            return builtin(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def _from_json(kind: Any, data: Any) -> Any:
    if issubclass(kind, PurePath):
        return kind(data)
    return kind.model_validate_json(msgspec.json.encode(data))
