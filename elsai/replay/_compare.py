"""Where two runs differ, apart from chance.

Chance is times, jitter, generated ids, the order in which parallel calls finish, resumes, and the
attempts that a crash or a suspension abandoned.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import msgspec
from attrs import evolve as changed
from attrs import frozen

from elsai.core import events as e
from elsai.core.codec import HEADER
from elsai.replay._read import Log, events_of

_CHANCE = frozenset(
    {
        *HEADER,
        *("v", "latency_ms", "duration_ms", "delay", "retry_after", "cursor", "subject", "guarded"),
        *("id", "idempotency_key", "toolUseId", "child", "child_interrupt", "parent", "provider"),
    }
)
_USER_DATA = frozenset({"input", "metadata", "changes", "input_schema", "output_schema"})
_ALIGNED = 2000  # past this many differing events, finding the best alignment takes too long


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
        where = f" in {self.path}" if self.path else ""
        return f"Event {self.seq} ({self.type}) differs{where}:\n  expected: {expected}\n  actual:   {actual}"


class Step(NamedTuple):
    seq: int
    essence: dict[str, Any]


def diff(a: Log, b: Log) -> list[Difference]:
    """The differences between two logs, the first one first."""
    first = events_of(a)
    ours, theirs = _steps(first), _steps(events_of(b))
    differences = []
    for start, mine, others in _mismatches(ours, theirs):
        following = ours[start + len(mine)].seq if start + len(mine) < len(ours) else len(first) + 1
        for one, other in zip_longest(mine, others):
            seq = one.seq if one else following
            found = compare(seq, one and one.essence, other and other.essence, other_seq=other and other.seq)
            differences += [found] if found else []
    return differences


def compare(
    seq: int, expected: Any, actual: Any, ignore: Collection[str] = (), other_seq: int | None = None
) -> Difference | None:
    kind = (expected or actual)["type"]
    if not (expected and actual and expected["type"] == actual["type"]):
        return Difference(seq, other_seq, kind, "", expected, actual)
    found = next(_unequal(expected, actual, "", ignore), None)
    return found and Difference(seq, other_seq, kind, *found)


def essence(event: e.Event) -> dict[str, Any]:
    data: dict[str, Any] = _without_chance(event.to_dict())
    if isinstance(event, e.VerdictEvent):  # renaming a hook changes nothing
        verdicts = [ruling["verdict"] for ruling in data["rulings"]]
        return {"type": data["type"], "verdicts": verdicts, "error": event.error and event.error.type}
    return data


def excerpts(difference: Difference, width: int = 300) -> tuple[str, str]:
    """Both values as text, from just before where they part."""
    values = (difference.expected, difference.actual)
    texts = ["nothing" if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    shared = next((i for i, (x, y) in enumerate(zip(*texts, strict=False)) if x != y), min(map(len, texts)))
    start = max(shared - width // 3, 0) if max(map(len, texts)) > width else 0
    one, other = (
        "…" * bool(start) + t[start : start + width] + "…" * (len(t) > start + width) for t in texts
    )
    return one, other


def _without_chance(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_chance(item) for item in value]
    if not isinstance(value, dict):
        return value
    given = value.get("value")
    if isinstance(given, dict) and given.keys() not in (
        {"role", "content"},
        {"toolUseId", "status", "content"},
    ):
        return value  # a replaced input, which is the user's own data
    return {k: v if k in _USER_DATA else _without_chance(v) for k, v in value.items() if k not in _CHANCE}


def _unequal(one: Any, other: Any, path: str, ignore: Collection[str]) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in {**one, **other}:
            if key not in ignore:
                place = f"{path}.{key}".removeprefix(".")
                if key in one and key in other:
                    yield from _unequal(one[key], other[key], place, ignore)
                else:
                    yield place, one.get(key), other.get(key)
    elif isinstance(one, list) and isinstance(other, list):
        for index, pair in enumerate(zip(one, other, strict=False)):
            yield from _unequal(*pair, f"{path}[{index}]", ignore)
        if len(one) != len(other):
            index = min(len(one), len(other))
            yield f"{path}[{index}]", next(iter(one[index:]), None), next(iter(other[index:]), None)
    elif one != other or isinstance(one, bool) != isinstance(other, bool):
        yield path, one, other


def _steps(events: Sequence[e.Event]) -> list[Step]:
    steps: list[Step] = []
    settings = shown = None
    for event in _in_request_order(_carried_out(events)):
        if isinstance(event, e.BeforeModelCallEvent) and event.summary is None:
            settings = event.settings or settings
            event, shown = changed(event, settings=None if settings == shown else settings), settings
        steps.append(Step(event.seq, essence(event)))
    return steps


def _carried_out(events: Sequence[e.Event]) -> list[e.Event]:
    """An abandoned model call is left out, and hands its settings on to the next."""
    kept: list[e.Event] = []
    opened, settings, keys = None, None, set()
    for event in events:
        match event:
            case e.ResumedEvent() | e.ForkedEvent():
                if opened is not None:
                    del kept[opened:]
                opened = None
            case e.VerdictEvent(rulings=(), error=None):
                pass
            case e.ToolStartedEvent(idempotency_key=key) if key in keys:
                pass
            case e.BeforeModelCallEvent():
                settings = settings if event.summary else event.settings or settings
                opened = len(kept)
                kept.append(event if event.summary else changed(event, settings=settings))
            case _:
                keys.add(getattr(event, "idempotency_key", None))
                opened = opened if isinstance(event, e.VerdictEvent | e.StateChangedEvent) else None
                kept.append(event)
    return kept


def _in_request_order(events: list[e.Event]) -> Iterator[e.Event]:
    for in_batch, group in groupby(events, lambda event: event.phase is e.Phase.EXECUTING_TOOLS):
        batch, calls, call = list(group), {}, -1
        for event in batch if in_batch else ():  # a verdict, and its state writes, follow their subject
            own = getattr(event, "call", None)
            calls[event.seq] = call = call if own is None else own
            if isinstance(event, e.CancelRequestedEvent):
                calls[event.seq] = -1
        yield from sorted(batch, key=lambda event: calls.get(event.seq, 0))


def _mismatches(ours: list[Step], theirs: list[Step]) -> Iterator[tuple[int, list[Step], list[Step]]]:
    a, b = ([msgspec.json.encode(step.essence, order="sorted") for step in steps] for steps in (ours, theirs))
    head = _shared(a, b)
    tail = _shared(a[head:][::-1], b[head:][::-1])
    a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    whole = [("replace", 0, len(a), 0, len(b))]
    blocks = whole if max(len(a), len(b)) > _ALIGNED else SequenceMatcher(None, a, b).get_opcodes()
    for tag, a_start, a_stop, b_start, b_stop in blocks:
        if tag != "equal":
            yield head + a_start, ours[head + a_start : head + a_stop], theirs[head + b_start : head + b_stop]


def _shared(a: list[bytes], b: list[bytes]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
