"""What `stream_async` yields, and when."""

import asyncio
import json

import pytest

from elsai import Agent
from elsai.agent import AgentConfig
from elsai.errors import ModelTransientError
from elsai.models import TextDelta
from tests.support import (
    ADD,
    NO_WAIT,
    names,
    reply,
    scripted,
    streamed,
)


def test_a_stream_is_one_key_json_with_deltas_inside_their_model_call():
    agent, _ = scripted([{"reasoning": "Hmm."}, ADD], "It is 3.")
    items = streamed(agent, "Go.", events=True)
    assert all(len(item) == 1 for item in items)
    assert [item["event"] for item in items if "event" in item] == agent.log
    assert [item["message"] for item in items if "message" in item] == agent.messages
    kinds = [names([item["event"]])[0] if "event" in item else next(iter(item)) for item in items]
    assert " ".join(kinds).count("BeforeModelCall reasoning current_tool_use AfterModelCall") == 1
    assert " ".join(kinds).count("BeforeModelCall data data data AfterModelCall") == 1
    assert json.dumps([item for item in items[:-1] if "event" not in item])
    assert str(items[-1]["result"]) == "It is 3."


def test_a_slow_reader_holds_the_model_back():
    class Endless:
        sent = 0

        async def stream(self, request):
            while True:
                self.sent += 1
                yield TextDelta("x")

    async def main():
        async for item in Agent(model := Endless()).stream_async("Go."):
            if "data" in item:
                await asyncio.sleep(0.02)
                break
        return model.sent

    assert asyncio.run(main()) <= 128


@pytest.mark.parametrize("fails", [False, True])
def test_a_stream_that_breaks_off_is_reset_and_retried(fails):
    class Flaky:
        calls = 0

        async def stream(self, request):
            self.calls += 1
            yield TextDelta("Hel")
            if self.calls > 1:
                yield reply("Hel")
            elif fails:
                raise ModelTransientError

    items = streamed(Agent(Flaky(), config=AgentConfig(retry_strategy=NO_WAIT)), "Go.")
    assert [item for item in items[:-1] if "message" not in item] == [
        {"data": "Hel"},
        {"reset": True},
        {"data": "Hel"},
    ]
