"""A function's parameters: their schema for the model, and the call that a model's arguments make."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, get_args

import msgspec

from elsai._json_schema import Schema, spell_out, without
from elsai._signatures import annotation_of
from elsai.core.frozen import FrozenDict, freeze, thaw
from elsai.tools._annotations import NO_DEFAULT, Field, is_pydantic_field
from elsai.tools._nulls import allowing_null_defaults
from elsai.tools._plain import to_plain
from elsai.tools._tool import ToolContext
from elsai.tools._types import shape_of_fields, uses_pydantic


class Signature:
    """The parameters that a call can give a value by name or by place.

    `fields` are those that the model fills. `skips_first` leaves out a method's `self` or `cls`.
    """

    def __init__(self, function: Callable[..., Any], *, skips_first: bool) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        self.fields: list[Field] = []
        self.context_names: list[str] = []
        self.positional_defaults: dict[str, Any] = {}
        preset = function.keywords if isinstance(function, partial) else {}
        self.hidden_names = {*preset, "self", "cls"}
        """The parameters that the model does not see, unless they are among the fields."""
        self.is_validated_by_pydantic = hasattr(function, "raw_function")  # the mark of `@validate_call`

        for parameter in parameters[1:] if skips_first else parameters:
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if not is_variadic and parameter.name not in preset:
                self._add(parameter, annotation_of(function, parameter, {"ToolContext": ToolContext}))

    def _add(self, parameter: inspect.Parameter, kind: Any) -> None:
        if parameter.kind is parameter.POSITIONAL_ONLY:
            self.positional_defaults[parameter.name] = parameter.default
        if ToolContext in (kind, *get_args(kind)):
            self.context_names.append(parameter.name)
            self.hidden_names.add(parameter.name)
        else:
            self.fields.append(
                Field(parameter.name, kind, parameter.default is NO_DEFAULT, parameter.default)
            )


class Parameters:
    """Checks a model's arguments against a signature. `notes` describe the parameters, by name."""

    def __init__(self, signature: Signature, tool_name: str, notes: Mapping[str, str]) -> None:
        self._signature = signature
        self._passes_json = signature.is_validated_by_pydantic and uses_pydantic(signature.fields)
        shape = shape_of_fields(signature.fields, f"The arguments of {tool_name}")
        shape.schema = without(shape.schema, "title")
        # The schema lists the fields in order, though perhaps under aliases.
        for field, schema in zip(signature.fields, shape.schema["properties"].values(), strict=False):
            _annotate(schema, field, notes.get(field.name))
        self._shape = allowing_null_defaults(shape)
        self.schema = spell_out(self._shape.schema)

    def normalise(self, arguments: FrozenDict) -> FrozenDict:
        """Give the arguments as their annotations read them, or raise `ValueError`."""
        understood: FrozenDict = self._shape.normalise(arguments)
        return understood

    def bind(self, arguments: FrozenDict, context: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        """Give the positional and the named arguments to call the function with."""
        named = self._shape.read(arguments)
        if self._passes_json:  # or its validators would be applied to their own results
            named = {
                key: thaw(value) for key, value in arguments.items() if value is not None or key in named
            }
        for name in self._signature.context_names:
            named[name] = context
        positional = [
            named.pop(name, default) for name, default in self._signature.positional_defaults.items()
        ]
        return positional, named


def _annotate(schema: Schema, field: Field, docstring_note: str | None) -> None:
    """Add a parameter's description and its default to its schema.

    A description in its `Annotated` or its `Field` comes before the docstring's.
    """
    notes = [*getattr(field.kind, "__metadata__", ()), field.default]
    descriptions = [getattr(note, "description", None) for note in notes if _may_describe(note)]
    descriptions += [note for note in notes[:-1] if isinstance(note, str)]
    if description := next(filter(None, [*descriptions, docstring_note]), None):
        schema["description"] = description
    add_default(schema, field)


def add_default(schema: Schema, field: Field) -> None:
    """Put a parameter's plain default in its schema."""
    if field.default is not NO_DEFAULT and not is_pydantic_field(field.default):
        with suppress(TypeError, ValueError):  # a default that is not JSON goes unmentioned
            schema["default"] = thaw(freeze(to_plain(field.default)))


def _may_describe(note: object) -> bool:
    return isinstance(note, msgspec.Meta) or is_pydantic_field(note)
