"""What the loop makes of a model's reply: its stop reason, and its faults."""

import pytest

from elsai import Agent
from elsai.errors import ModelError
from elsai.models import ModelResponse
from tests.support import assistant, reply, scripted, user


def test_max_tokens_keeps_the_text_and_drops_the_calls():
    cut = {
        "role": "assistant",
        "content": [{"text": "Let me"}, {"toolUse": {"name": "add", "input": '{"a": 1'}}],
    }
    agent, _ = scripted(ModelResponse(cut, "max_tokens"))
    assert agent("Go.").stop_reason == "max_tokens"
    assert agent.messages == [user("Go."), assistant("Let me")]


@pytest.mark.parametrize("reason", ["stop_sequence", "content_filtered"])
def test_a_stop_sequence_or_a_content_filter_ends_the_call_without_raising(reason):
    assert scripted(reply("Text", reason))[0]("Go.").stop_reason == reason


@pytest.mark.parametrize("item", ["text", ModelResponse(user("a")), reply("a", usage={"inputTokens": "3"})])
def test_a_malformed_reply_names_the_model(item):
    class Sloppy:
        async def stream(self, request):
            yield item

    with pytest.raises(ModelError, match="Sloppy"):
        Agent(Sloppy())("Go.")


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (ModelResponse({"role": "assistant", "content": ["text"]}), "block is a dict"),
        (ModelResponse(assistant("a"), usage=[1]), "usage is a dict"),
        (ModelResponse(assistant("a"), usage={"inputTokens": -1}), "count of tokens"),
    ],
)
def test_a_malformed_reply_has_its_fault_named(response, words):
    class Careless:
        async def stream(self, request):
            yield response

    with pytest.raises(ModelError, match=words):
        Agent(Careless())("Go.")


def test_a_reply_without_a_list_of_blocks_is_malformed():
    class Bare:
        async def stream(self, request):
            yield ModelResponse({"role": "assistant", "content": None})

    with pytest.raises(ModelError, match="list of blocks"):
        Agent(Bare())("Go.")
