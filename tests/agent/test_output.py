"""Typed answers: `output_type`."""

import dataclasses
import datetime as dt
from contextlib import suppress

import pydantic
import pytest

from elsai import tool
from elsai.agent.conversation_manager import SlidingWindowConversationManager
from elsai.errors import ConfigError, OutputError
from elsai.replay import replay, verify
from elsai.testing import tool_call
from tests.support import ADD, add, scripted

ANSWER = '{"city": "Oslo", "day": "2026-05-17"}'
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@dataclasses.dataclass
class Trip:
    city: str
    day: dt.date


class Booking(pydantic.BaseModel):
    city: str


@pytest.mark.parametrize(
    ("output_type", "answer", "expected"),
    [
        (Trip, ANSWER, Trip("Oslo", dt.date(2026, 5, 17))),
        (Booking, f"Here:\n```json\n{ANSWER}\n```", Booking(city="Oslo")),
        (SCHEMA, '{"city": "Oslo"}', {"city": "Oslo"}),
        (list[int], "[1, 2]", [1, 2]),
        (int | None, "null", None),
    ],
)
def test_the_answer_arrives_as_its_type(output_type, answer, expected):
    agent, model = scripted(answer)
    assert agent("Go.", output_type=output_type).output == expected
    assert "JSON Schema" in model.requests[0].system_prompt
    assert verify(agent.log, agent).ok


def test_an_invalid_answer_is_fed_back_twice_and_then_raises():
    agent, model = scripted("Oslo!", '{"city": 5}', ANSWER, "a", "b", "c", output_type=Trip)
    assert agent("Go.").output.city == "Oslo"
    assert "$.city" in str(model.requests[2].messages[-1])
    with pytest.raises(OutputError, match="three tries"):
        agent("Again.")
    assert model.remaining == 0


@pytest.mark.parametrize("window", [2, 100])
@pytest.mark.parametrize("script", [['"no"', "1"], ['"5"'], ["a", "b", "c"]])
def test_a_call_with_a_type_of_its_own_verifies_and_resumes(script, window):
    agent, _ = scripted(*script, conversation_manager=SlidingWindowConversationManager(window))
    with suppress(OutputError):
        agent("Go.", output_type=int)
    assert verify(agent.log, agent).ok
    assert agent.resume().stop_reason == agent.log[-1].stop_reason


def test_reading_an_output_that_is_not_there_raises():
    result = scripted("Hi.")[0]("Go.")
    with pytest.raises(OutputError, match="output_type"):
        _ = result.output


@pytest.mark.parametrize("given", [None, Trip])
def test_a_resume_keeps_the_schema(tmp_path, given):
    options = {"tools": [tool(add, approval=True)], "store": tmp_path / "log.db", "session_id": "s"}
    [asked] = scripted(tool_call("add", a=1, b=1), **options)[0]("Go.", output_type=Trip).interrupts
    agent, _ = scripted("{}", ANSWER, **options)
    plain = {"city": "Oslo", "day": "2026-05-17"}
    assert agent.resume({asked.id: True}, output_type=given).output == (
        Trip("Oslo", dt.date(2026, 5, 17)) if given else plain
    )
    assert replay(agent.log).result.output == plain


@pytest.mark.parametrize("output_type", [{"type": "text"}, type("Opaque", (), {})])
def test_a_type_with_no_schema_is_refused(output_type):
    with pytest.raises(ConfigError, match="output_type"):
        scripted(output_type=output_type)


def test_typed_output_comes_from_the_last_reply_only():
    agent, _ = scripted(["1", ADD], [], [], [], "2")
    with pytest.raises(OutputError):
        agent("Go.", output_type=int)
    agent("Again.", output_type=int)
    with pytest.raises(ConfigError, match="does not fit"):
        agent.resume(output_type=list[str])
