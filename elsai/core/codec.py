"""Events as plain data, and back.

Reading is strict, and never imports or runs anything that a log names. Data of an older format goes
through `_UPCASTERS` one version at a time. An unknown event type is kept, and an unknown field is
passed over, so that a newer release may add both without a new format version.
"""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from typing import Any, get_args

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn

from elsai.core.events import Event, Phase, UnknownEvent, stamp
from elsai.core.frozen import MAX_DEPTH, FrozenDict, freeze, thaw
from elsai.core.limits import Limits, merge_limits
from elsai.core.machine import TABLE
from elsai.core.messages import (
    LoggedMessage,
    ToolResult,
    ToolUse,
    check_message,
    check_tool_result,
    check_tool_use,
)
from elsai.core.model import Usage
from elsai.core.reply import admit_usage
from elsai.core.verdicts import Answer, Verdict
from elsai.errors import LogFormatError

VERSION = 1
TYPES: dict[str, Any] = {event.__name__: event for event in TABLE}
HEADER = tuple(field.name for field in attrs.fields(Event))

# Each takes an event's type and fields from that version to the next.
_UPCASTERS: dict[int, Callable[[str, dict[str, Any]], tuple[str, dict[str, Any]]]] = {}
_HEADROOM = -MAX_DEPTH  # the limit holds for what users give, and events wrap that in more levels
_NO_HEADER: dict[str, Any] = dict.fromkeys(HEADER, cattrs.override(omit=True))
_PHASES = {phase.value: phase for phase in Phase}
_VERDICTS = {verdict.__name__: verdict for verdict in get_args(Verdict)}


def to_dict(event: Event) -> dict[str, Any]:
    data = log_converter().unstructure(event)
    name = data.pop("type", type(event).__name__)
    data |= data.pop("data", {})
    plain: dict[str, Any] = thaw({"v": VERSION, "seq": event.seq, "type": name} | data)
    return plain


def fields_of(event: Event) -> dict[str, Any]:
    """For a store: the fields outside the header that are not at their defaults, with payloads not copied."""
    return dict(event.data) if isinstance(event, UnknownEvent) else _writer(type(event).__name__)(event)


def from_dict(data: object) -> Event:
    if not isinstance(data, dict) or not isinstance(data.get("type"), str):
        raise LogFormatError("This is not an elsai event: it has no 'type'.")
    if missing := [key for key in ("v", *HEADER) if key not in data]:
        raise LogFormatError(f"This is not a whole elsai event: it has no {missing[0]!r}.")
    header = attrs.astuple(_structure("", {key: data[key] for key in HEADER}, data["type"], data["seq"]))
    fields = {key: value for key, value in data.items() if key not in ("v", "type", *HEADER)}
    return from_fields(data["type"], header, fields, data["v"])


def from_fields(kind: str, header: tuple[Any, ...], fields: dict[str, Any], version: object) -> Event:
    if version != VERSION or type(version) is not int:
        kind, fields = _upcast(kind, fields, version)
    seq, time, phase, session_id, invocation = header
    if kind in TYPES:
        event = _structure(kind, fields, kind, seq)
    else:
        event = _structure("UnknownEvent", {"type": kind, "data": fields}, kind, seq)
    stamp(event, seq, time, _PHASES[phase], session_id, invocation)
    return event


def _structure(name: str, fields: dict[str, Any], kind: str, seq: object) -> Event:
    try:
        return _reader(name)(fields, None)
    except cattrs.BaseValidationError as error:
        faults = "; ".join(cattrs.transform_error(error, format_exception=_describe))
        raise LogFormatError(f"Event {seq!r:.20} ({kind:.60}) is malformed: {faults}.") from None


def _upcast(kind: str, fields: dict[str, Any], version: object) -> tuple[str, dict[str, Any]]:
    if type(version) is not int or not 1 <= version <= VERSION:
        raise LogFormatError(
            f"The log is in format {version!r:.20}, and this release reads formats up to {VERSION}. "
            "Upgrade elsai to open it."
        )
    for step in range(version, VERSION):
        kind, fields = _UPCASTERS[step](kind, fields)
    return kind, fields


def _describe(error: BaseException, _: object) -> str:
    return "a field is missing" if isinstance(error, KeyError) else str(error).rstrip(".")


@cache
def _writer(name: str) -> Callable[[Event], dict[str, Any]]:
    return make_dict_unstructure_fn(TYPES[name], log_converter(), _cattrs_omit_if_default=True, **_NO_HEADER)


@cache
def _reader(name: str) -> Callable[[Any, Any], Event]:
    """The name "" reads a header alone."""
    cls = {**TYPES, "": Event, "UnknownEvent": UnknownEvent}[name]
    return make_dict_structure_fn(cls, log_converter(), **(_NO_HEADER if name else {}))


def strict_converter(**options: Any) -> cattrs.Converter:
    """A converter that does not coerce: by default cattrs reads "false" as True, and 5 as "5"."""

    def exactly(kind: type, name: str) -> Callable[[Any, Any], Any]:
        def read(value: Any, _: Any) -> Any:
            if type(value) is not kind:
                raise ValueError(f"expected {name}, not {value!r:.40}")
            return value

        return read

    def number(value: Any, _: Any) -> float:
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"expected a number, not {value!r:.40}")
        return float(value)

    converter = cattrs.Converter(**options)
    converter.register_structure_hook(str, exactly(str, "text"))
    converter.register_structure_hook(int, exactly(int, "a whole number"))
    converter.register_structure_hook(bool, exactly(bool, "true or false"))
    converter.register_structure_hook(float, number)
    return converter


@cache
def log_converter() -> cattrs.Converter:
    converter = strict_converter(unstruct_collection_overrides={tuple: list, Sequence: list})

    def payload(kind: Any, check: Callable[[Any], object]) -> None:
        def read(value: Any, _: Any) -> Any:
            check(value := freeze(value, _HEADROOM))
            return value

        converter.register_structure_hook_func(lambda t: t is kind, read)
        converter.register_unstructure_hook_func(lambda t: t is kind, _same)

    payload(FrozenDict, _check_object)
    payload(LoggedMessage, check_message)
    payload(ToolUse, check_tool_use)
    payload(ToolResult, check_tool_result)
    payload(Usage, admit_usage)
    payload(Limits, _check_limits)

    def write_verdict(verdict: Any) -> Any:
        if isinstance(verdict, bool):
            return verdict
        return {"type": type(verdict).__name__, **converter.unstructure(verdict)}

    def read_verdict(data: Any, union: Any) -> Any:
        allowed = get_args(union)
        if isinstance(data, bool) and bool in allowed:
            return data
        if not isinstance(data, dict) or _VERDICTS.get(data["type"]) not in allowed:
            raise ValueError(f"expected a verdict, not {data!r:.40}")
        return converter.structure(data, _VERDICTS[data["type"]])

    for union in (Verdict, Answer):
        converter.register_structure_hook(union, read_verdict)
        converter.register_unstructure_hook(union, write_verdict)
    converter.register_structure_hook_func(lambda t: t is Any, lambda value, _: freeze(value, _HEADROOM))
    converter.register_unstructure_hook_func(lambda t: t is Any, _same)
    converter.register_structure_hook(datetime, _read_time)
    converter.register_unstructure_hook(datetime, datetime.isoformat)
    converter.register_structure_hook(Phase, lambda name, _: Phase(name))
    converter.register_unstructure_hook(Phase, str)
    return converter


def _same(value: Any) -> Any:
    return value


def _check_object(value: object) -> None:
    if not isinstance(value, dict):
        raise ValueError(f"expected an object, not {value!r:.40}")


def _check_limits(limits: object) -> None:
    _check_object(limits)
    if merge_limits(limits) != limits:
        raise ValueError("a logged limit cannot be null")


def _read_time(text: str, _: object) -> datetime:
    time = datetime.fromisoformat(text)
    if time.tzinfo is None:
        raise ValueError("the time has no zone")
    return time
