from __future__ import annotations

import asyncio
import dataclasses
import datetime as dt
import enum
import sys
import threading
from typing import Annotated, Literal, TypedDict

import attrs
import msgspec
import pydantic
import pytest

from elsai import Agent, ToolContext, tool
from elsai.agent import AgentConfig
from elsai.errors import ConfigError
from elsai.hooks import AfterToolCallEvent, ToolStartedEvent
from elsai.testing import tool_call
from elsai.tools.builtin import calculator
from elsai.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor
from tests.support import add, of_type, results, scripted


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Data:
    x: int


@attrs.define
class Attrs:
    x: int


class Struct(msgspec.Struct):
    x: int


class Typed(TypedDict):
    x: int


class Inner(pydantic.BaseModel):
    x: int = pydantic.Field(gt=0)


class Model(pydantic.BaseModel):
    inner: Inner


def run(function, /, **arguments):
    agent, _ = scripted(tool_call("it", **arguments), "Done.", tools=[tool(function, name="it")])
    agent("Go.")
    return results(agent)[0]


def test_the_schema_comes_from_annotations_and_the_docstring():
    def book(
        city: str, seats: Annotated[int, "How many."], context: ToolContext, kind: Literal["a", "b"] = "a"
    ):
        """Book a trip.

        Args:
            city: Where
                to go.
        """

    spec = tool(book).spec
    assert (spec.name, spec.description, spec.input_schema["required"]) == (
        "book",
        "Book a trip.",
        ["city", "seats"],
    )
    assert spec.input_schema["properties"] == {
        "city": {"type": "string", "description": "Where to go."},
        "seats": {"type": "integer", "description": "How many."},
        "kind": {"enum": ["a", "b"], "default": "a"},
    }


def test_arguments_arrive_as_their_declared_types():
    got = []

    def take(
        a: Data,
        b: Attrs,
        c: Struct,
        d: Typed,
        e: Model,
        f: Colour,
        g: dt.date,
        h: int,
        i: Inner | None = None,
    ):
        got.extend([a, b, c, d, e, f, g, h, i])

    x = {"x": 1}
    run(take, a=x, b=x, c=x, d=x, e={"inner": x}, f="red", g="2026-01-02", h="5", i=x)
    assert got == [
        Data(1),
        Attrs(1),
        Struct(1),
        x,
        Model(inner=x),
        Colour.RED,
        dt.date(2026, 1, 2),
        5,
        Inner(x=1),
    ]


def test_methods_and_async_functions_are_tools_and_stay_callable():
    class Shop:
        stock = 3

        @tool
        async def count(self, extra: int = 0) -> int:
            return self.stock + extra

    assert run(Shop().count, extra=1) == ("success", "4")
    assert asyncio.run(Shop().count(2)) == 5


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (4, "4"),
        ("4", "4"),
        (None, "null"),
        ({"a": [True]}, '{"a":[true]}'),
        (dt.date(2026, 1, 2), '"2026-01-02"'),
        (b"\xff", '"/w=="'),
        (Data(1), '{"x":1}'),
        (Inner(x=1), '{"x":1}'),
        ("a\0b", "a\0b"),
        ("\ud800", "\\ud800"),
        (["\ud800"], '["\\\\ud800"]'),
        ([{"text": "a"}, {"text": "b"}], "ab"),
    ],
)
def test_a_result_is_text_or_json(value, text):
    assert run(lambda: value) == ("success", text)


def explode():
    raise KeyError("gone")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (explode, "KeyError: 'gone'"),
        (object, "cannot be encoded"),
        (lambda: "x" * 2**24 + "x", "16 MiB"),
        (sys.exit, "SystemExit"),
    ],
)
def test_a_failing_tool_gives_an_error_result(function, words):
    status, text = run(lambda: function())
    assert status == "error"
    assert words in text


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("sum", {}, "no tool named 'sum'. Available tools: add"),
        ("add", '{"a": 1, "b"', "not a JSON object"),
        ("add", "[1, 2]", "not a JSON object"),
        ("add", {"a": 1}, "`b`"),
        ("add", {"a": 1, "b": "two"}, "$.b"),
        ("add", {"a": 1, "b": 2, "c": 3}, "`c`"),
    ],
)
def test_a_tool_never_runs_on_guessed_arguments(name, arguments, words):
    agent, _ = scripted({"toolUse": {"name": name, "input": arguments}}, "Sorry.")
    agent("Go.")
    [(status, text)] = results(agent)
    assert status == "error"
    assert words in text
    assert not of_type(agent, ToolStartedEvent)


def test_reused_call_ids_keep_their_own_results():
    def call(a):
        return {"toolUse": {"toolUseId": "same", "name": "add", "input": {"a": a, "b": 0}}}

    agent, _ = scripted([call(1), call(2)], call(3), "Done.")
    agent("Go.")
    assert [text for _, text in results(agent)] == ["1", "2", "3"]


def test_sixty_four_sync_calls_really_run_at_once_and_keep_their_order():
    barrier = threading.Barrier(64)

    def meet(n: int) -> int:
        barrier.wait(30)
        return n

    agent, _ = scripted([tool_call("meet", n=n) for n in range(64)], "Done.", tools=[meet])
    agent("Go.")
    assert results(agent) == [("success", str(n)) for n in range(64)]


@pytest.mark.parametrize(
    ("executor", "most"),
    [(SequentialToolExecutor(), 1), (ConcurrentToolExecutor(2), 2), (ConcurrentToolExecutor(), 5)],
)
def test_the_executor_sets_how_many_run_at_once(executor, most):
    running, counts, order = set(), [], []

    async def work(n: int) -> None:
        running.add(n)
        order.append(n)
        for _ in range(20 - n):
            await asyncio.sleep(0)
        counts.append(len(running))
        running.remove(n)

    calls = [tool_call("work", n=n) for n in range(5)]
    scripted(calls, "Done.", tools=[work], config=AgentConfig(tool_executor=executor))[0]("Go.")
    assert (max(counts), order) == (most, [0, 1, 2, 3, 4])


def test_a_timed_out_call_has_an_unknown_outcome_and_its_late_work_is_dropped():
    release, finished, seen = threading.Event(), threading.Event(), []

    @tool(timeout=0.01)
    def slow(context: ToolContext) -> str:
        release.wait(30)
        context.state.set("late", True)
        seen.append(context.cancelled)
        finished.set()
        return "late"

    agent, _ = scripted(tool_call("slow"), "Done.", tools=[slow])
    agent("Go.")
    release.set()
    finished.wait(30)
    assert "outcome is unknown" in results(agent)[0][1]
    assert (of_type(agent, AfterToolCallEvent)[0].outcome, agent.state.get(), seen) == ("unknown", {}, [True])


def test_the_context_gives_state_that_commits_with_the_result():
    def note(context: ToolContext) -> list[str]:
        context.state.set("seen", context.invocation_state["user"])
        return [context.state.get("seen"), context.session_id, context.idempotency_key]

    agent, _ = scripted(tool_call("note"), "Done.", tools=[note], session_id="s")
    agent("Go.", invocation_state={"user": "u1"})
    key = of_type(agent, ToolStartedEvent)[0].idempotency_key
    assert results(agent) == [("success", f'["u1","s","{key}"]')]
    assert [type(e).__name__ for e in agent.store.commits()[2].events[:2]] == [
        "StateChangedEvent",
        "AfterToolCallEvent",
    ]
    assert agent.state.get("seen") == "u1"


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Agent(tools=[add, add]), "Two tools"),
        (lambda: Agent(tools=[lambda: 1]), "cannot name a tool"),
        (lambda: Agent(tools=add), "must be a list"),
        (lambda: tool(add, timout=1), "timout"),
        (lambda: tool(add, on_crash="retry"), "on_crash"),
    ],
)
def test_a_bad_tool_is_refused(build, words):
    with pytest.raises(ConfigError, match=words):
        build()


@pytest.mark.parametrize(
    ("expression", "value"),
    [("1234 * 5678", 7006652), ("2^10 / 4", 256), ("-sqrt(2.25) + 7 % 4", 1.5), ("round(pi, 2)", 3.14)],
)
def test_the_calculator_calculates(expression, value):
    assert repr(calculator(expression)) == repr(value)


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9",
        "1e308*10",
        "(" * 400 + "1" + ")" * 400,
        "-" * 900 + "1",
        "1+" * 900,
        "__import__('os')",
        "'a'*9",
        "(-1)**.5",
    ],
)
def test_the_calculator_refuses_what_is_not_modest_arithmetic(expression):
    with pytest.raises(ValueError, match=r"too large|arithmetic|nested|longer|Use only|not a real"):
        calculator(expression)
