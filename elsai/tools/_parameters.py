"""A function's parameters: their schema for the model, and the call that a model's arguments make."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, get_args

import msgspec

from elsai._util.json_schema import Schema, properties_of, spell_out, without
from elsai.core.data.frozen import FrozenDict, freeze, thaw
from elsai.core.signatures import annotation_of
from elsai.tools._schema.annotations import NO_DEFAULT, Member, has_validators, is_pydantic_field
from elsai.tools._schema.plain import to_plain
from elsai.tools._schema.seen import as_seen, with_unchanged_as_asked
from elsai.tools._schema.types import shape_of_members
from elsai.tools._tool import ToolContext


class Signature:
    """The parameters that a call can give a value by name or by place.

    `members` are those that the model fills. `skips_first` leaves out a method's `self` or `cls`.
    """

    def __init__(self, function: Callable[..., Any], *, skips_first: bool) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        self.members: list[Member] = []
        self.context_names: list[str] = []
        self.positional_defaults: dict[str, Any] = {}
        preset = function.keywords if isinstance(function, partial) else {}
        self.hidden_names = {*preset, "self", "cls"}
        """The parameters that the model does not see, unless they are among the members."""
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
            self.members.append(
                Member(parameter.name, kind, parameter.default is NO_DEFAULT, parameter.default)
            )


class Parameters:
    """Checks a model's arguments against a signature. `notes` describe the parameters, by name."""

    def __init__(self, signature: Signature, tool_name: str, notes: Mapping[str, str]) -> None:
        self._signature = signature
        self._shape = shape_of_members(signature.members, f"The arguments of {tool_name}")
        self._shape.schema = without(self._shape.schema, "title")
        for member in signature.members:
            schema = properties_of(self._shape.schema).get(self._shape.key_of(member.name))
            if schema is not None:
                _annotate(schema, member, notes.get(member.name))
        self._shape.allow_null_defaults()
        self.schema = spell_out(self._shape.schema)

    def keys_by_name(self) -> dict[str, str]:
        """Give each parameter's key in a call's input, in the order of the signature."""
        return {member.name: self._shape.key_of(member.name) for member in self._signature.members}

    def as_seen(self, arguments: FrozenDict) -> FrozenDict:
        """Give the arguments as their annotations read them, or raise `ValueError`."""
        return arguments if self._shape.needs_no_reading(arguments) else as_seen(self._read, arguments)

    def with_unchanged_as_asked(self, seen: FrozenDict, asked: FrozenDict) -> FrozenDict:
        """Undo `as_seen` for each argument that has not been changed since."""
        return seen if seen is asked else with_unchanged_as_asked(self._read, seen, asked)

    def _read(self, arguments: FrozenDict) -> dict[str, Any]:
        return {self._shape.key_of(name): value for name, value in self._shape.read(arguments).items()}

    def bind(self, arguments: FrozenDict, context: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        """Give the positional and the named arguments to call the function with."""
        named = self._shape.read(arguments)
        if self._signature.is_validated_by_pydantic:
            named = self._for_validate_call(named, arguments)
        for name in self._signature.context_names:
            named[name] = context
        positional = []
        for name, default in self._signature.positional_defaults.items():
            positional.append(named.pop(name, default))
        return positional, named

    def _for_validate_call(self, values: dict[str, Any], arguments: FrozenDict) -> dict[str, Any]:
        """`@validate_call` goes by aliases, and must not be given what its validators have changed."""
        named = {}
        for member in self._signature.members:
            key = self._shape.key_of(member.name)
            if key in arguments and member.name in values:
                named[key] = thaw(arguments[key]) if has_validators(member.kind) else values[member.name]
        return named


def _annotate(schema: Schema, member: Member, docstring_note: str | None) -> None:
    """Add a parameter's description and its default to its schema.

    A description in its `Annotated` or its `Field` comes before the docstring's.
    """
    notes = [*getattr(member.kind, "__metadata__", ()), member.default]
    descriptions = [getattr(note, "description", None) for note in notes if _may_describe(note)]
    descriptions += [note for note in notes[:-1] if isinstance(note, str)]
    if description := next(filter(None, [*descriptions, docstring_note]), None):
        schema["description"] = description
    if member.has_plain_default:
        with suppress(TypeError, ValueError):  # a default that is not JSON goes unmentioned
            schema["default"] = thaw(freeze(to_plain(member.default)))


def _may_describe(note: object) -> bool:
    return isinstance(note, msgspec.Meta) or is_pydantic_field(note)
