"""What an agent does, apart from its wording."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from attrs import field, frozen

from elsai._util.text import brief
from elsai.core.data.frozen import FrozenDict, to_json
from elsai.core.data.messages import Message, final_text_of, text_of, tool_uses
from elsai.core.data.model import INCOMPLETE
from elsai.runtime import AgentTool
from elsai.tools._answer import json_in
from elsai.tools._tool import BaseTool


@frozen
class ToolCall:
    """A call to a tool, or a workflow's step. In a trial, it also has its `result` and its `outcome`.

    That is "ran", "invalid", "denied", "answered" (without running), "skipped", "unknown" or "expired".
    """

    name: str
    input: Mapping[str, Any]
    result: Mapping[str, Any] | None = None
    outcome: str | None = None
    _asked: Mapping[str, Any] | None = field(default=None, kw_only=True, eq=False, repr=False)

    def __str__(self) -> str:
        """Give it as it was asked for. A hook may have added a secret, which no judge or report is to get."""
        shown = self.input if self._asked is None else self._asked
        arguments = ", ".join(f"{name}={to_json(value)}" for name, value in shown.items())
        return f"{self.name}({arguments})"


@frozen
class Action:
    """One reply of a model: its `calls`, or with none its answer. `text` is what it said.

    `cut_short` is the stop reason of a reply that is no whole one, such as "max_tokens".
    """

    calls: tuple[ToolCall, ...] = ()
    text: str = ""
    cut_short: str | None = None

    def __str__(self) -> str:
        if self.cut_short is not None:
            return f"a reply that was cut short ({self.cut_short})"
        return ", ".join(map(str, self.calls)) or f"the answer {brief(self.text, 200)!r}"


def answer_in(message: Message) -> str:
    """Give a reply's text, without what only leads up to a service's own tools, unless that is all."""
    return final_text_of(message) or text_of(message)


def action_of(message: Message | None, stop_reason: str = "end_turn") -> Action:
    """Give the action in a reply."""
    if stop_reason in INCOMPLETE:
        return Action(text="" if message is None else text_of(message), cut_short=stop_reason)
    if message is None:
        return Action()
    return Action(
        tuple(ToolCall(use["name"], use["input"]) for use in tool_uses(message)), answer_in(message)
    )


def kind_of(action: Action) -> str:
    """Name an action by its tools alone, so that like changes can be grouped."""
    if action.cut_short is not None:
        return "no answer"
    return " + ".join(sorted({call.name for call in action.calls})) or "an answer"


def hashable(value: Any) -> Hashable:
    """Give JSON data as a key. The order of an object's keys does not count, nor how accents are stored."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if isinstance(value, Mapping):
        return frozenset((hashable(key), hashable(item)) for key, item in value.items())
    return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value


def is_same(one: Any, other: Any) -> bool:
    """Whether two JSON values are equal, but for how accents are stored."""
    return hashable(one) == hashable(other)


def input_key(arguments: Mapping[str, Any], tool: BaseTool | None) -> Hashable:
    """Give a key that inputs share if they differ only in defaults and nulls that are written out."""
    filled = arguments if tool is None else tool.defaults.fill(FrozenDict(arguments))
    return hashable({name: value for name, value in filled.items() if value is not None})


def substance_of(
    action: Action, tool_named: Callable[[str], BaseTool | None], schema: Mapping[str, Any] | None
) -> object:
    """Give what two actions share if only their wording differs. `schema` is that of a typed answer."""
    if action.cut_short is not None:
        return action.cut_short
    if not (action.calls or action.text.strip()):
        return "silence"
    if not action.calls:
        return None if schema is None else _choices_in(action.text, schema)

    def key_of(call: ToolCall) -> Hashable:
        tool = tool_named(call.name)
        has_only_wording = isinstance(tool, AgentTool) or (tool is not None and tool.handoff is not None)
        return call.name, None if has_only_wording else input_key(call.input, tool)

    return Counter(map(key_of, action.calls))


def _choices_in(answer: str, schema: Mapping[str, Any]) -> set[tuple[str, object]]:
    """Give a typed answer's booleans, numbers and enums, with their places. Those are no mere wording."""
    options = {value for key, value in _leaves(schema) if key.endswith(("/enum", "/const"))}
    data: Any = None
    with suppress(ValueError):
        data = msgspec.json.decode(json_in(answer, lambda text: True))
    return {
        (key, value) for key, value in _leaves(data) if isinstance(value, int | float) or value in options
    }


def _leaves(value: Any, place: str = "") -> Iterator[tuple[str, object]]:
    """Give each plain value with the keys that lead to it. In a list, only an object's position counts."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{place}/{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{place}/{index}" if isinstance(item, Mapping) else place)
    else:
        yield place, value
