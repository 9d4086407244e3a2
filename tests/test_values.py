"""What may go into a log, and what may be read from one."""

import enum
from collections import OrderedDict
from dataclasses import dataclass
from types import MappingProxyType

import pytest

from elsai import Agent, ToolContext, tool
from elsai import hooks as h
from elsai.core.messages import transcript
from elsai.errors import ConfigError, LogFormatError, ModelError
from elsai.models import ModelResponse
from elsai.testing import tool_call
from tests.support import assistant, of_type, results, scripted


class Colour(str, enum.Enum):  # noqa: UP042 (its str() is not its value, which is the trap)
    RED = "red"


class Ratio(float):
    pass


def test_subclasses_are_logged_as_their_plain_values():
    agent = Agent()
    agent.state.set("a", OrderedDict({Colour.RED: [Colour.RED, Ratio(0.5)], "m": MappingProxyType({"b": 1})}))
    assert repr(agent.state.get("a")) == "{'red': ['red', 0.5], 'm': {'b': 1}}"
    with pytest.raises(ConfigError, match="inf is not a JSON number"):
        agent.state.set("a", Ratio("inf"))
    with pytest.raises(ConfigError, match="must be text"):
        agent.state.set(1, 2)


def test_a_tools_last_write_to_a_key_wins():
    def juggle(context: ToolContext):
        context.state.set("gone", 1)
        context.state.delete("gone")
        context.state.delete("old")
        context.state.delete("back")
        context.state.set("back", 2)
        return context.state.get()

    agent, _ = scripted(tool_call("juggle"), "Done.", tools=[juggle])
    agent.state.set("old", 0)
    agent("Go.")
    assert (results(agent), agent.state.get()) == ([("success", '{"back":2}')], {"back": 2})


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        (h.AfterModelCallEvent, {"latency_ms": "1"}, "expected a number"),
        (h.AfterModelCallEvent, {"latency_ms": float("nan")}, "expected a number"),
        (h.AfterModelCallEvent, {"usage": [1]}, "usage is a dict"),
        (h.AfterModelCallEvent, {"time": "2026-01-01T00:00:00"}, "no zone"),
        (h.VerdictEvent, {"rulings": [{"hook": "a", "verdict": True}]}, "expected a verdict"),
        (h.VerdictEvent, {"rulings": [{"hook": "a", "verdict": {"kind": "Deny"}}]}, "a field is missing"),
    ],
)
def test_a_field_of_the_wrong_shape_is_named(kind, changes, words):
    agent, _ = scripted("Text.")
    agent.add_hook(lambda event: h.Stop(), h.AfterModelCallEvent)
    agent("Go.")
    with pytest.raises(LogFormatError, match=words):
        h.Event.from_dict(of_type(agent, kind)[0].to_dict() | changes)


@pytest.mark.parametrize("key", ["v", "seq", "time", "phase", "session_id", "invocation", "type"])
def test_a_missing_part_of_the_header_is_named(key):
    data = h.AfterToolsEvent().to_dict()
    del data[key]
    with pytest.raises(LogFormatError, match=f"has no '{key}'"):
        h.Event.from_dict(data)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (ModelResponse({"role": "assistant", "content": ["text"]}), "block is a dict"),
        (ModelResponse(assistant("a"), usage=[1]), "usage is a dict"),
        (ModelResponse(assistant("a"), usage={"inputTokens": -1}), "count of tokens"),
    ],
)
def test_a_malformed_reply_is_named(response, words):
    class Careless:
        async def stream(self, request):
            yield response

    with pytest.raises(ModelError, match=words):
        Agent(Careless())("Go.")


def test_a_summary_is_written_from_results_errors_and_placeholders():
    image = {"image": {"format": "png", "source": {"bytes": "AAAA"}}}
    blocks = [
        {"toolResult": {"toolUseId": "a", "content": [{"json": [1]}, image]}},
        {"toolResult": {"toolUseId": "b", "status": "error", "content": [{"text": "No."}]}},
        {"reasoning": "Private."},
    ]
    assert transcript([{"role": "user", "content": blocks}]) == "user: [result: [1]\n[image]]\n[error: No.]"


def test_a_postponed_annotation_may_name_a_type_defined_beside_a_nested_tool():
    @dataclass
    class Point:
        x: int

    def plot(point: "Point"):
        pass

    assert "Point" in tool(plot).spec.input_schema["$defs"]
