"""Events as plain data, and back.

Reading is strict, and never imports or runs anything that a log names. What an earlier release wrote goes
through `upcasters` first. An unknown field is passed over, and an unknown event type,
verdict, limit or choice is kept, so that a newer release may add these without a new format version.

A change that old readers would misread does take one: raise `VERSION`, write its golden logs with
`tools/golden`, and read the earlier form in `upcasters`. A lone surrogate, which UTF-8 cannot carry, is
logged as its backslash escape.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn

from elsai.core.data.frozen import FrozenDict, freeze_logged, thaw
from elsai.core.data.header import HEADER, Header, Phase, assign_header
from elsai.core.data.limits import COUNT_NAMES, LIMIT_NAMES, Limits, is_valid_cap
from elsai.core.data.messages import (
    LoggedMessage,
    ToolResult,
    ToolUse,
    check_message,
    check_tool_result,
    check_tool_use,
)
from elsai.core.data.model import Usage
from elsai.core.data.reply import check_usage
from elsai.core.data.verdicts import Answer, Approve, Verdict
from elsai.core.upcasters import UPCASTERS
from elsai.errors import LogFormatError

VERSION = 1

E = TypeVar("E", bound=Header)

_WITHOUT_HEADER: dict[str, Any] = dict.fromkeys(HEADER, cattrs.override(omit=True))
_PHASES = {phase.value: phase for phase in Phase}
_VERDICTS = {verdict.__name__: verdict for verdict in (*get_args(Verdict), Approve)}


class EventCodec(Generic[E]):
    """Reads and writes events of the given types. Any other type is read as `unknown(type=, data=)`."""

    def __init__(self, types: Iterable[type[E]], unknown: type[E]) -> None:
        self._types = {kind.__name__: kind for kind in types}
        self._unknown = unknown

    def to_dict(self, event: E) -> dict[str, Any]:
        """Give every field of an event, as editable JSON data."""
        data = log_converter().unstructure(event)
        name = type(event).__name__
        if isinstance(event, self._unknown):
            name = data.pop("type")
            data |= data.pop("data")
        plain: dict[str, Any] = thaw({"v": VERSION, "seq": event.seq, "type": name} | data)
        return plain

    def from_dict(self, data: object) -> E:
        """Read what `to_dict` gave."""
        if not isinstance(data, dict) or not isinstance(data.get("type"), str):
            is_a_chat = isinstance(data, dict) and "messages" in data
            hint = " If it is a chat, use `elsai import --format openai`." if is_a_chat else ""
            raise LogFormatError(f"This is not an elsai event: it has no 'type'.{hint}")
        if missing := [key for key in ("v", *HEADER) if key not in data]:
            raise LogFormatError(f"This is not a whole elsai event: it has no {missing[0]!r}.")
        header = _structure(Header, {key: data[key] for key in HEADER}, data["type"], data["seq"])
        fields = {key: value for key, value in data.items() if key not in ("v", "type", *HEADER)}
        return self.from_fields(data["type"], attrs.astuple(header), fields, data["v"])

    def fields_of(self, event: E) -> dict[str, Any]:
        """Give the fields outside the header that are not at their defaults. Payloads are not copied."""
        kind: type = type(event)
        fields = _writer(kind)(event)
        return dict(fields["data"]) if kind is self._unknown else fields

    def from_fields(self, name: str, header: tuple[Any, ...], fields: dict[str, Any], version: object) -> E:
        """Read what `fields_of` gave, with a header that the caller has checked."""
        if version != VERSION or type(version) is not int:
            raise _unknown_format_error(version)
        if name in UPCASTERS:
            fields = UPCASTERS[name](fields)
        seq, time, phase, session_id, invocation = header
        event: E
        if name in self._types:
            event = _structure(self._types[name], fields, name, seq)
        else:
            event = _structure(self._unknown, {"type": name, "data": fields}, name, seq)
        assign_header(event, seq, time, _PHASES[phase], session_id, invocation)
        return event


def _structure(kind: type, fields: dict[str, Any], name: str, seq: object) -> Any:
    """Build an instance of `kind`. `name` and `seq` are for the error."""
    try:
        return _reader(kind)(fields, None)
    except cattrs.BaseValidationError as error:
        faults = "; ".join(cattrs.transform_error(error, format_exception=_describe_fault))
        raise LogFormatError(f"Event {seq!r:.20} ({name:.60}) is malformed: {faults}.") from None


def _describe_fault(error: BaseException, _: object) -> str:
    return "a field is missing" if isinstance(error, KeyError) else str(error).rstrip(".")


def _unknown_format_error(version: object) -> LogFormatError:
    return LogFormatError(
        f"The log is in format {version!r:.20}, and this release reads formats up to {VERSION}. "
        "Upgrade elsai to open it."
    )


@cache
def _writer(kind: type) -> Callable[[Any], dict[str, Any]]:
    return make_dict_unstructure_fn(kind, log_converter(), _cattrs_omit_if_default=True, **_WITHOUT_HEADER)


@cache
def _reader(kind: type) -> Callable[[Any, Any], Any]:
    overrides = {} if kind is Header else _WITHOUT_HEADER
    return make_dict_structure_fn(kind, log_converter(), **overrides)


def strict_converter(**options: Any) -> cattrs.Converter:
    """Make a converter that does not coerce. By default cattrs reads "false" as True, and 5 as "5"."""
    converter = cattrs.Converter(**options)
    converter.register_structure_hook(str, _exactly(str, "text"))
    converter.register_structure_hook(int, _exactly(int, "a whole number"))
    converter.register_structure_hook(bool, _exactly(bool, "true or false"))
    converter.register_structure_hook(float, _read_number)
    return converter


def _is_literal(kind: Any) -> bool:
    origin: object = get_origin(kind)
    return origin is Literal


def _exactly(kind: type, description: str) -> Callable[[Any, Any], Any]:
    """Make a hook that lets through values of this very type."""

    def read(value: Any, _: Any) -> Any:
        if type(value) is not kind:
            raise ValueError(f"expected {description}, not {value!r:.40}")
        return value

    return read


def _read_number(value: Any, _: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError(f"expected a number, not {value!r:.40}")
    return float(value)


@cache
def log_converter() -> cattrs.Converter:
    """Give the converter for all that events and states are made of."""
    converter = strict_converter(unstruct_collection_overrides={tuple: list, Sequence: list})

    _register_payload(converter, Any, lambda _: None)
    _register_payload(converter, FrozenDict, _check_object)
    _register_payload(converter, LoggedMessage, check_message)
    _register_payload(converter, ToolUse, check_tool_use)
    _register_payload(converter, ToolResult, check_tool_result)
    _register_payload(converter, Usage, check_usage)
    _register_payload(converter, Limits, _check_limits)

    for union in (Verdict, Answer):
        converter.register_structure_hook(union, _read_verdict)
        converter.register_unstructure_hook(union, _write_verdict)
    converter.register_structure_hook_func(_is_literal, _exactly(str, "text"))
    converter.register_structure_hook(datetime, _read_time)
    converter.register_unstructure_hook(datetime, datetime.isoformat)
    converter.register_structure_hook(Phase, lambda name, _: Phase(name))
    converter.register_unstructure_hook(Phase, str)
    return converter


def _register_payload(converter: cattrs.Converter, kind: Any, check: Callable[[Any], object]) -> None:
    """Have JSON data of this type written as it is, and frozen and checked when it is read."""

    def read(value: Any, _: Any) -> Any:
        frozen = freeze_logged(value)
        check(frozen)
        return frozen

    converter.register_structure_hook_func(lambda other: other is kind, read)
    converter.register_unstructure_hook_func(lambda other: other is kind, lambda value: value)


def _write_verdict(verdict: Any) -> Any:
    if isinstance(verdict, bool | dict):
        return verdict
    return {"type": type(verdict).__name__, **log_converter().unstructure(verdict)}


def _read_verdict(data: Any, union: Any) -> Any:
    allowed = get_args(union)
    if isinstance(data, bool) and bool in allowed:
        return data
    if isinstance(data, dict) and isinstance(data["type"], str):
        kind = _VERDICTS.get(data["type"])
        if kind is None:
            return freeze_logged(data)  # a newer release's, which can be listed and not folded
        if kind in allowed:
            return log_converter().structure(data, kind)
    raise ValueError(f"expected a verdict, not {data!r:.40}")


def _check_object(value: object) -> None:
    if not isinstance(value, dict):
        raise ValueError(f"expected an object, not {value!r:.40}")


def _check_limits(limits: Any) -> None:
    _check_object(limits)
    for name, cap in limits.items():
        if name in LIMIT_NAMES and not is_valid_cap(name, cap):
            wanted = "integer" if name in COUNT_NAMES else "number"
            raise ValueError(f"the limit {name!r} must be a positive {wanted}, not {cap!r:.40}")


def _read_time(text: str, _: object) -> datetime:
    time = datetime.fromisoformat(text)
    if time.tzinfo is None:
        raise ValueError("the time has no zone")
    return time
