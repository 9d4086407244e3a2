"""Looking inside a type, without importing Pydantic."""

import dataclasses
import typing
from collections.abc import Iterator
from inspect import Parameter
from typing import Annotated, Any, Literal, NotRequired, Required, get_args, get_origin

import attrs
import msgspec
from msgspec import Struct
from msgspec.structs import replace

NO_DEFAULT: Any = Parameter.empty
_PYDANTIC_PACKAGES = ("pydantic", "annotated_types")


class Member(Struct, frozen=True):
    """A function's parameter, or a record's field. One that is optional may still have `NO_DEFAULT`."""

    name: str
    kind: Any
    is_required: bool
    default: Any = NO_DEFAULT

    @property
    def has_plain_default(self) -> bool:
        """Whether its default is a value, and not Pydantic's `Field`."""
        return self.default is not NO_DEFAULT and not is_pydantic_field(self.default)


def members_of(kind: Any) -> list[Member] | None:
    """List what a record is built from: a dataclass, attrs class, `TypedDict`, named tuple or plain struct.

    Any other type gives `None`.
    """
    generic = get_origin(kind)
    if generic is not None and (members := members_of(generic)) is not None:
        arguments = dict(zip(getattr(generic, "__parameters__", ()), get_args(kind), strict=False))
        return [replace(member, kind=_substitute(member.kind, arguments)) for member in members]
    if not isinstance(kind, type):
        return None
    if issubclass(kind, msgspec.Struct):
        return _members_of_struct(kind)
    if is_typed_dict(kind):
        return [_key_of(kind, name, hint) for name, hint in _hints_of(kind).items()]
    if dataclasses.is_dataclass(kind):
        hints = _hints_of(kind)
        return [_dataclass_field(each, hints) for each in dataclasses.fields(kind) if each.init]
    if attrs.has(kind):
        hints = _hints_of(kind)
        return [_attribute(each, hints) for each in attrs.fields(kind) if each.init]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        defaults = getattr(kind, "_field_defaults", {})
        return [
            Member(name, hint, name not in defaults, defaults.get(name, NO_DEFAULT))
            for name, hint in _hints_of(kind).items()
        ]
    return None


def _substitute(kind: Any, arguments: dict[Any, Any]) -> Any:
    """Fill in the type variables of a generic record's member."""
    if isinstance(kind, typing.TypeVar):
        return arguments.get(kind, Any)
    variables = getattr(kind, "__parameters__", ()) if get_origin(kind) is not None else ()
    return kind[tuple(arguments.get(variable, Any) for variable in variables)] if variables else kind


def _members_of_struct(struct: type[msgspec.Struct]) -> list[Member] | None:
    """One with a tag, renamed fields or another rule of its own can be read only by msgspec."""
    config = struct.__struct_config__
    is_renamed = struct.__struct_encode_fields__ != struct.__struct_fields__
    if is_renamed or config.tag is not None or config.array_like or config.forbid_unknown_fields:
        return None
    return [
        Member(
            each.name,
            each.type,
            each.required,
            NO_DEFAULT if each.default is msgspec.NODEFAULT else each.default,
        )
        for each in msgspec.structs.fields(struct)
    ]


def is_typed_dict(kind: Any) -> bool:
    """Whether it is a `TypedDict`, of `typing` or of `typing_extensions`."""
    return isinstance(kind, type) and hasattr(kind, "__required_keys__")


def _hints_of(record: type) -> dict[str, Any]:
    """Give a class's annotations. If they cannot be read, the library that needs them says so later."""
    try:
        return typing.get_type_hints(record, include_extras=True)
    except NameError:
        return {}


def _key_of(typed_dict: Any, name: str, hint: Any) -> Member:
    """With postponed annotations, only the hint tells whether a key is required."""
    if get_origin(hint) in (Required, NotRequired):
        return Member(name, get_args(hint)[0], get_origin(hint) is Required)
    return Member(name, hint, name in typed_dict.__required_keys__)


def _dataclass_field(field: "dataclasses.Field[Any]", hints: dict[str, Any]) -> Member:
    has_default = field.default is not dataclasses.MISSING
    is_required = not has_default and field.default_factory is dataclasses.MISSING
    default = field.default if has_default else NO_DEFAULT
    return Member(field.name, hints.get(field.name, field.type), is_required, default)


def _attribute(field: "attrs.Attribute[Any]", hints: dict[str, Any]) -> Member:
    is_required = field.default is attrs.NOTHING
    has_default = not is_required and not hasattr(field.default, "factory")
    default = field.default if has_default else NO_DEFAULT
    return Member(field.name, hints.get(field.name, field.type or Any), is_required, default)


def parts_of(kind: Any) -> Iterator[Any]:
    """Give a type and all within it: arguments, `Annotated` notes, and records' fields and `Field`s."""
    seen: dict[int, Any] = {}
    waiting = [kind]
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        seen[id(part)] = part
        yield part
        if get_origin(part) is Literal:
            continue
        if (origin := get_origin(part)) is not None:
            waiting += get_args(part) if origin is Annotated else [origin, *get_args(part)]
        elif (underlying := underlying_type(part)) is not None:
            waiting.append(underlying)
        for member in (members_of(part) or ()) if origin is None else ():
            waiting.append(member.kind)
            if is_from_pydantic(member.default):
                waiting.append(member.default)


def underlying_type(kind: Any) -> Any:
    """Give what a `NewType` or a `type` statement stands for. Anything else gives `None`."""
    if isinstance(kind, typing.NewType):
        return kind.__supertype__
    return kind.__value__ if type(kind).__name__ == "TypeAliasType" else None


def is_from_pydantic(value: object) -> bool:
    """Whether a default or an `Annotated` note is a `Field`, a bound, a validator or the like."""
    if isinstance(value, type) or get_origin(value) is not None or hasattr(type(value), "model_fields"):
        return False
    packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    return not packages.isdisjoint(_PYDANTIC_PACKAGES) or hasattr(value, "__get_pydantic_core_schema__")


def is_pydantic_field(value: object) -> bool:
    """Whether a value was made by Pydantic's `Field`."""
    return any(base.__name__ == "FieldInfo" for base in type(value).__mro__) and is_from_pydantic(value)


def has_pydantic_rules(kind: Any) -> bool:
    """Whether a type says something that only Pydantic understands, and that msgspec would pass over.

    A `BaseModel` does not count, since msgspec hands those to Pydantic whole.
    """
    return any(is_from_pydantic(part) or is_a_pydantic_record(part) for part in parts_of(kind))


def has_validators(kind: Any) -> bool:
    """Whether Pydantic may change a value of this type, with a function or a decoder in an `Annotated`."""
    notes = filter(is_from_pydantic, parts_of(kind))
    return any(hasattr(note, "func") or hasattr(note, "encoder") for note in notes)


def is_a_pydantic_record(kind: Any) -> bool:
    """Whether a dataclass or `TypedDict` has Pydantic's configuration, or validators as methods."""
    if not (is_typed_dict(kind) or (isinstance(kind, type) and dataclasses.is_dataclass(kind))):
        return False
    members = [member for base in kind.__mro__ for member in vars(base).values()]
    has_validators = any(type(member).__name__ == "PydanticDescriptorProxy" for member in members)
    marks = ("__pydantic_config__", "__pydantic_fields__", "__get_pydantic_core_schema__")
    return has_validators or any(hasattr(kind, mark) for mark in marks)
