"""Where two runs differ, apart from chance.

Chance is times, prices, jitter, generated ids, the order in which parallel calls finish, when a signal came,
resumes, and the attempts that a crash or a suspension abandoned. Schemas are compared by what they mean,
and conversations as they stand, without what was rewound.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import msgspec
from attrs import frozen
from msgspec.structs import replace

from elsai._util.json_schema import meaning_of
from elsai.core import events as e
from elsai.core.data.header import HEADER
from elsai.core.data.verdicts import Ruling
from elsai.core.loop.rewind import rewound_in
from elsai.core.loop.shown import AddedPrompts
from elsai.replay._read import Log, events_of
from elsai.replay._walk import SpanKind, walk

_VOLATILE_FIELDS = frozenset(
    {
        *HEADER,
        *("v", "latency_ms", "duration_ms", "delay", "retry_after", "cursor", "subject", "guarded"),
        *("id", "idempotency_key", "toolUseId", "child", "child_interrupt", "parent", "provider"),
        *("cost", "estimate", "spend", "charged", "received", "active_guarded"),
        *("guards", "without_hooks", "revision", "default_turns", "defaults", "workflow_code"),
        *("has_invocation_state", "agent_labels", "subscribers", "read_only", "under_callers_budget"),
        *("approved_by", "within", "must_ask", "client", "kit", "seen", "lasting"),
    }
)
_USER_DATA_FIELDS = frozenset(
    {"input", "json", "metadata", "changes", "input_schema", "output_schema", "limits", "active_limits"}
)
_DEADLINE_IN_WORDS = re.compile(r"(The time has come:|did not come by|Nobody answered by) [\d: -]{19} UTC")
_A_MOMENT = "(a moment)"
_A_CLIENTS = "(a client's result)"
_MESSAGE_KEYS = {"role", "content"}
_RESULT_KEYS = {"toolUseId", "status", "content"}
_MAX_ALIGNED = 2000  # past this many differing events, finding the best alignment takes too long
_WHOLE_BATCH = -1  # where events that are about no one call sort within a batch


@frozen
class Difference:
    """`seq` is the event in the first log, and `other_seq` its counterpart in the second, if it has one.

    `path` names the field that differs. When it is empty, the events themselves do, and `None` stands for
    no event.
    """

    seq: int
    other_seq: int | None
    type: str
    path: str
    expected: Any
    actual: Any

    def __str__(self) -> str:
        expected, actual = excerpts(self)
        return f"{headline(self)}\n  expected: {expected}\n  actual:   {actual}"


class _Step(NamedTuple):
    """An event that counts, in its comparable form."""

    seq: int
    data: dict[str, Any]


def diff(a: Log, b: Log) -> list[Difference]:
    """List the differences between two logs, the first one first."""
    first_log = events_of(a)
    ours = _steps(first_log)
    theirs = _steps(events_of(b))
    differences = []
    for our_range, their_range in _mismatches(ours, theirs):
        next_seq = ours[our_range.stop].seq if our_range.stop < len(ours) else len(first_log) + 1
        for our_step, their_step in zip_longest(ours[our_range], theirs[their_range]):
            difference = compare(
                next_seq if our_step is None else our_step.seq,
                None if our_step is None else our_step.data,
                None if their_step is None else their_step.data,
                other_seq=None if their_step is None else their_step.seq,
            )
            if difference is not None:
                differences.append(difference)
    return differences


def compare(
    seq: int, expected: Any, actual: Any, ignore: Collection[str] = (), other_seq: int | None = None
) -> Difference | None:
    """Give the first difference between two comparable events, either of which may be `None`."""
    kind = (expected or actual)["type"]
    are_of_one_type = expected and actual and expected["type"] == actual["type"]
    if not are_of_one_type:
        return Difference(seq, other_seq, kind, "", expected, actual)
    for path, expected_value, actual_value in _unequal_fields(expected, actual, "", ignore):
        return Difference(seq, other_seq, kind, path, expected_value, actual_value)
    return None


def comparable(event: e.Event, since: datetime | None = None) -> dict[str, Any]:
    """Give an event's data without what would differ in another run that did the same.

    `since` is the time of the event before, which a question's timeout counts from.
    """
    whole = event.to_dict()
    signalled = {"value": whole.pop("value", None)} if isinstance(event, e.WaitEndedEvent) else {}
    data: dict[str, Any] = _without_volatile_fields(whole) | signalled
    _take_out_deadlines(data, event, since)
    if isinstance(event, e.VerdictEvent):  # renaming a hook changes nothing
        verdicts = [_verdict_in(ruling) for ruling in data["rulings"]]
        return {"type": data["type"], "verdicts": verdicts, "error": event.error and event.error.type}
    if isinstance(event, e.StateChangedEvent):
        data["deleted"] = sorted(event.deleted)
        data.pop("outside", None)  # which older logs do not say
    elif isinstance(event, e.AfterInvocationEvent):
        data.pop("unused_signals", None)
    elif isinstance(event, e.WaitStartedEvent) and event.schema is not None:
        data["schema"] = meaning_of(event.schema)
    elif isinstance(event, e.BeforeInvocationEvent) and event.output_schema is not None:
        data["output_schema"] = meaning_of(event.output_schema)
    elif isinstance(event, e.BeforeModelCallEvent) and event.settings is not None:
        for tool in data["settings"].get("tools", ()):
            tool["input_schema"] = meaning_of(tool["input_schema"])
    return data


def _take_out_deadlines(data: dict[str, Any], event: e.Event, since: datetime | None) -> None:
    """Leave that there is one, and how long it is where the log says so. A moment may come from a clock."""
    if isinstance(event, e.InterruptEvent) and event.expires is not None:
        data["expires"] = _A_MOMENT
        if since is not None and event.child is None:  # a sub-agent's counts from an event of its own
            data["timeout"] = (event.expires - since).total_seconds()
    elif isinstance(event, e.WaitStartedEvent):
        data.pop("child_wait", None)
        if event.client:
            data["signal"] = _A_CLIENTS
        if event.until is not None:
            data["until"] = _A_MOMENT
    elif isinstance(event, e.StepsRequestedEvent):
        for step in data["steps"]:
            if step["kind"] == "wait":
                _take_out_the_moment(step)

    tool_use = data.get("tool_use", {})
    if "step" in tool_use and tool_use["name"] == "sleep":
        _take_out_the_moment(tool_use)


def _take_out_the_moment(step: dict[str, Any]) -> None:
    if isinstance(step["input"].get("until"), str):
        step["input"] = step["input"] | {"until": _A_MOMENT}


def _verdict_in(ruling: dict[str, Any]) -> Any:
    verdict = {key: value for key, value in ruling["verdict"].items() if key != "once"}
    if ruling["repeats"] is None:
        return verdict
    return verdict | {"add_prompt": f"(the earlier text {ruling['repeats']})"}


def headline(difference: Difference) -> str:
    """Say where a difference is."""
    where = f" in {difference.path}" if difference.path else ""
    return f"Event {difference.seq} ({difference.type}) differs{where}:"


def excerpts(difference: Difference, width: int = 300) -> tuple[str, str]:
    """Give both values as text, from just before where they part."""
    expected = _as_text(difference.expected)
    actual = _as_text(difference.actual)
    both_fit = max(len(expected), len(actual)) <= width
    start = 0 if both_fit else max(_shared_length(expected, actual) - width // 3, 0)
    return _excerpt(expected, start, width), _excerpt(actual, start, width)


def _as_text(value: object) -> str:
    return "nothing" if value is None else json.dumps(value, ensure_ascii=False)


def _excerpt(text: str, start: int, width: int) -> str:
    before = "…" if start else ""
    after = "…" if len(text) > start + width else ""
    return before + text[start : start + width] + after


def _without_volatile_fields(value: Any) -> Any:
    if isinstance(value, str) and " UTC" in value:
        return _DEADLINE_IN_WORDS.sub(rf"\1 {_A_MOMENT}", value)
    if isinstance(value, list):
        return [_without_volatile_fields(item) for item in value]
    if not isinstance(value, dict) or _replaces_a_tool_input(value):
        return value
    return {
        key: item if key in _USER_DATA_FIELDS else _without_volatile_fields(item)
        for key, item in value.items()
        if key not in _VOLATILE_FIELDS
    }


def _replaces_a_tool_input(data: dict[str, Any]) -> bool:
    """Whether this is a `Replace` whose value is the user's own data."""
    value = data.get("value")
    return isinstance(value, dict) and value.keys() not in (_MESSAGE_KEYS, _RESULT_KEYS)


def _unequal_fields(
    one: Any, other: Any, path: str, ignore: Collection[str]
) -> Iterator[tuple[str, Any, Any]]:
    """Give the path and both values of each innermost field that differs."""
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            if key in ignore:
                continue
            key_path = f"{path}.{key}" if path else key
            if key in one and key in other:
                yield from _unequal_fields(one[key], other[key], key_path, ignore)
            else:
                yield key_path, one.get(key), other.get(key)
    elif isinstance(one, list) and isinstance(other, list):
        shared = min(len(one), len(other))
        for index in range(shared):
            yield from _unequal_fields(one[index], other[index], f"{path}[{index}]", ignore)
        if len(one) > shared:
            yield f"{path}[{shared}]", one[shared], None
        elif len(other) > shared:
            yield f"{path}[{shared}]", None, other[shared]
    elif one != other or isinstance(one, bool) != isinstance(other, bool):
        yield path, one, other


def _steps(events: Sequence[e.Event]) -> list[_Step]:
    """List what a log did. Settings are named where they differ from those of the last call that counts."""
    steps = []
    named_settings = None
    times = {event.seq: event.time for event in events}
    for event in _in_request_order(_carried_out(events)):
        if isinstance(event, e.BeforeModelCallEvent) and event.summary is None:
            if event.settings == named_settings:
                event = replace(event, settings=None)
            else:
                named_settings = event.settings
        steps.append(_Step(event.seq, comparable(event, since=times.get(event.seq - 1))))
    return steps


def _carried_out(events: Sequence[e.Event]) -> list[e.Event]:
    """Leave out rewinds, resumes and what those repeat or discard. Every model call is given its settings."""
    abandoned_calls = {
        span.opening.seq
        for moment in walk(events)
        for span in moment.abandoned
        if span.kind is SpanKind.MODEL and isinstance(moment.event, e.ResumedEvent | e.ForkedEvent)
    }
    rewound = rewound_in(events)
    kept = []
    settings = None
    started_keys = set()
    is_abandoned = False
    for event in _with_whole_verdicts(events):
        if not isinstance(event, e.VerdictEvent | e.StateChangedEvent):  # these go with the event before
            is_abandoned = event.seq in abandoned_calls
        match event:
            case e.ResumedEvent() | e.ForkedEvent() | e.VerdictEvent(rulings=(), error=None):
                continue
            case e.SubAgentSuspendedEvent() | e.SubAgentPausedEvent() | e.FeedbackEvent() | e.RewoundEvent():
                continue
            case e.FilesChangedEvent():  # the calls say what the agent did
                continue
            case e.SignalReceivedEvent():  # when it came is chance, and which wait took it is not
                continue
            case e.MessageReceivedEvent():  # when it came is chance, and when it joined the history is not
                continue
            case e.ToolStartedEvent(idempotency_key=key):
                if key in started_keys:
                    continue
                started_keys.add(key)
            case e.BeforeModelCallEvent(summary=None):
                settings = event.settings or settings
                event = replace(event, settings=settings)
        if not is_abandoned and event.seq not in rewound:
            kept.append(event)
    return kept


def _with_whole_verdicts(events: Sequence[e.Event]) -> Iterator[e.Event]:
    """Put back the texts that were not stored again, since the call that had one first may not count."""
    added_prompts = AddedPrompts()
    for event in events:
        if isinstance(event, e.VerdictEvent):
            rulings = [Ruling("", verdict) for verdict in added_prompts.take(event.rulings)]
            event = replace(event, rulings=tuple(rulings))
        yield event


def _in_request_order(events: list[e.Event]) -> Iterator[e.Event]:
    """Sort the events of each batch by their call."""
    for is_batch, group in groupby(events, lambda event: event.phase is e.Phase.EXECUTING_TOOLS):
        stretch = list(group)
        yield from _sorted_by_call(stretch) if is_batch else stretch


def _sorted_by_call(batch: list[e.Event]) -> list[e.Event]:
    call_of = {}
    latest_call = _WHOLE_BATCH
    for event in batch:
        own_call = getattr(event, "call", None)
        if own_call is not None:  # a verdict has none, and stays with its subject
            latest_call = own_call
        call_of[event.seq] = _WHOLE_BATCH if isinstance(event, e.CancelRequestedEvent) else latest_call
    return sorted(batch, key=lambda event: call_of[event.seq])


def _mismatches(ours: list[_Step], theirs: list[_Step]) -> Iterator[tuple[slice, slice]]:
    """Give each range of our steps that has no equal in theirs, with the range that stands in its place."""
    a = [msgspec.json.encode(step.data, order="sorted") for step in ours]
    b = [msgspec.json.encode(step.data, order="sorted") for step in theirs]
    head = _shared_length(a, b)
    tail = _shared_length(a[head:][::-1], b[head:][::-1])
    a = a[head : len(a) - tail]
    b = b[head : len(b) - tail]
    if max(len(a), len(b)) > _MAX_ALIGNED:
        yield slice(head, head + len(a)), slice(head, head + len(b))
        return
    for tag, a_start, a_stop, b_start, b_stop in SequenceMatcher(None, a, b).get_opcodes():
        if tag != "equal":
            yield slice(head + a_start, head + a_stop), slice(head + b_start, head + b_stop)


def _shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """Count the items that two sequences begin with alike."""
    for index, (ours, theirs) in enumerate(zip(a, b, strict=False)):
        if ours != theirs:
            return index
    return min(len(a), len(b))
