"""A function as a tool: its schema, its arguments and its options."""

from __future__ import annotations

import asyncio
import dataclasses
import datetime as dt
import enum
import functools
import sys
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import attrs
import msgspec
import pydantic
import pytest

from elsai import Agent, ToolContext, tool
from elsai.agent.conversation_manager import (
    Shorten,
)
from elsai.errors import (
    ConfigError,
)
from elsai.testing import tool_call
from tests.support import (
    ADD,
    add,
    results,
    scripted,
)

GUARDED = tool(add, approval=True)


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
    assert spec.name == "book"
    assert spec.description == "Book a trip."
    assert spec.input_schema["required"] == ["city", "seats"]
    assert spec.input_schema["properties"] == {
        "city": {"type": "string", "description": "Where to go."},
        "seats": {"type": "integer", "description": "How many."},
        "kind": {"type": "string", "enum": ["a", "b"], "default": "a"},
    }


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


def logged(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))


@pytest.mark.parametrize("wrapped", [functools.partial(GUARDED, b=2), logged(GUARDED)])
def test_wrapping_a_tool_keeps_its_approval(wrapped):
    call = tool_call("add", a=1) if isinstance(wrapped, functools.partial) else ADD
    assert scripted(call, tools=[wrapped])[0]("Go.").stop_reason == "interrupt"


def test_an_unprintable_exception_and_positional_only_defaults_do_not_break_a_call():
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    def mute():
        raise Mute

    def move(source: str = "A", target: str = "B", /):
        return source + target

    agent, _ = scripted([tool_call("mute"), tool_call("move", target="X")], ".", tools=[mute, move])
    agent("Go.")
    assert results(agent) == [("error", "Mute: (its message cannot be shown)"), ("success", "AX")]


def test_a_callable_object_with_postponed_annotations_is_a_tool():
    class Doubler:
        def __call__(self, n: Shorten):
            return n.head * 2

    assert "Shorten" in str(tool(Doubler()).spec.input_schema)


def test_a_postponed_annotation_may_name_a_type_defined_beside_a_nested_tool():
    @dataclass
    class Point:
        x: int

    def plot(point: Point):
        pass

    assert "Point" in tool(plot).spec.input_schema["$defs"]
