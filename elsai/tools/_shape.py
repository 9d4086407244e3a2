"""Python types as JSON Schema, and JSON as those types."""

import copy
import re
from pathlib import PurePath
from typing import Any

import msgspec

from elsai.core.frozen import freeze, thaw, validate_and_freeze
from elsai.errors import ConfigError
from elsai.tools._patterns import bounded_matching, check_patterns, with_bounded_patterns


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
            is_recursive = f"'{reference}'" in repr(definitions)
            schema = copy.deepcopy(definitions[name]) if is_recursive else definitions.pop(name)
        self.schema: dict[str, Any] = schema | {"$defs": definitions} if definitions else schema
        has_patterns = "'pattern'" in repr(self.schema)
        self._type_with_patterns = msgspec.inspect.type_info(kind) if has_patterns else None

    def read(self, data: Any) -> Any:
        """Give the value that JSON data stands for, sharing nothing with it, or raise `ValueError`."""
        if self._type_with_patterns is not None:
            with bounded_matching():
                check_patterns(self._type_with_patterns, data)
        return msgspec.convert(thaw(data), self._kind, strict=False, dec_hook=_from_json)

    def normalise(self, data: Any) -> Any:
        """Give the data as it is understood: 5 for "5", where an `int` is due."""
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

        self.schema: dict[str, Any] = thaw(validate_and_freeze(schema, what))
        validator = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        try:
            validator.check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise ConfigError(f"{what} is not a JSON Schema: {error.message} at {error.json_path}.") from None
        # On meeting `$schema` again, through a reference, jsonschema would go back to its own class.
        anonymous = {keyword: value for keyword, value in self.schema.items() if keyword != "$schema"}
        self._validator = with_bounded_patterns(validator)(anonymous, registry=Registry())

    def read(self, data: Any) -> Any:
        """Give a copy of data that fits the schema, or raise `ValueError`."""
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


class OutputShape:
    """What a typed answer must be."""

    _FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)

    def __init__(self, output_type: Any) -> None:
        shape = SchemaShape if isinstance(output_type, dict) else TypeShape
        self._shape = shape(output_type, "output_type")
        self.schema = validate_and_freeze(self._shape.schema, "The schema of output_type")

    def check(self, answer: str) -> str:
        """Give the JSON text of a valid answer, or raise `ValueError`. It may be in a code fence."""
        text = answer.strip()
        is_bare_json = text.startswith(("{", "[", '"'))
        if not is_bare_json and len(fenced := self._FENCED.findall(answer)) == 1:
            text = fenced[0].strip()
        self.decode(text)
        return text

    def decode(self, text: str) -> Any:
        """Give the value of an answer's JSON text, or raise `ValueError`."""
        try:
            return self._shape.read(freeze(msgspec.json.decode(text)))
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def to_plain(value: Any) -> Any:
    """Give any value that has a JSON form as plain dicts, lists and scalars."""
    return msgspec.to_builtins(value, str_keys=True, enc_hook=to_json_hook)


def to_json_hook(value: Any) -> Any:
    """Give the JSON form of the types that msgspec does not know, or raise `TypeError`."""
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
