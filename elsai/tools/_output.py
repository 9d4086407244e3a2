"""Typed answers."""

from typing import Any

import msgspec

from elsai._util.json_schema import elaborates, meaning_of
from elsai.core.data.frozen import freeze, validate_and_freeze
from elsai.core.data.revision import DESCRIBED_AS_TODAY
from elsai.core.events import BeforeInvocationEvent
from elsai.tools._answer import json_in
from elsai.tools._schema.shape import SchemaShape, Shape
from elsai.tools._schema.types import shape_of_type


class OutputShape:
    """What a typed answer must be."""

    def __init__(self, shape: Shape) -> None:
        self.schema = validate_and_freeze(shape.schema, "The schema of output_type")
        self._shape = shape

    @classmethod
    def of(cls, output_type: Any) -> "OutputShape":
        """Make the shape of a type or a JSON Schema, or raise `ConfigError`."""
        if isinstance(output_type, dict):
            return cls(SchemaShape(output_type, "output_type"))
        shape = shape_of_type(output_type, "output_type")
        shape.allow_null_defaults()
        return cls(shape)

    def is_that_of(self, opening: BeforeInvocationEvent) -> bool:
        """Whether an invocation asked for this type, as far as the schema that it logged can tell."""
        logged = opening.output_schema
        if logged == self.schema or meaning_of(logged) == meaning_of(self.schema):
            return True
        return opening.revision < DESCRIBED_AS_TODAY and elaborates(self.schema, logged)

    def check(self, answer: str) -> str:
        """Give the JSON text of a valid answer, or raise `ValueError`."""
        text = json_in(answer, self._is_valid)
        self.decode(text)
        return text

    def _is_valid(self, text: str) -> bool:
        try:
            self.decode(text)
        except Exception:  # a user's validator may raise anything
            return False
        return True

    def decode(self, text: str) -> Any:
        """Give the value of an answer's JSON text, or raise `ValueError`."""
        try:
            return self.read(freeze(msgspec.json.decode(text)))
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None

    def normalise(self, data: Any) -> Any:
        """Give an answer's JSON data as it is understood, 5 for "5", or raise `ValueError`."""
        return self._shape.normalise(data)

    def read(self, data: Any) -> Any:
        """Give the value of an answer's JSON data, or raise `ValueError`."""
        return self._shape.read(data)
