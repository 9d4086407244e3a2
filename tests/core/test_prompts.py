"""Histories and prompts as users bring them."""

import base64

import pytest

from elsai import Agent
from elsai.errors import ConfigError
from tests.support import assistant, scripted, user


def test_a_history_from_strands_loads_and_goes_on():
    saved_image = {"format": "png", "source": {"bytes": {"__bytes_encoded__": True, "data": "UE5H"}}}
    call = {"toolUse": {"toolUseId": "a", "name": "add", "input": {}}}
    result = {"toolUseId": "a", "status": "success", "content": [{"image": saved_image}]}
    history = [
        {
            "role": "user",
            "content": [{"text": "Hi."}, {"cachePoint": {"type": "default"}}],
            "tracking_id": "1",
        },
        {
            "role": "assistant",
            "content": [
                {"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": "s"}}},
                {"reasoningContent": {"redactedContent": b"\xff"}},
                call,
            ],
            "metadata": {"usage": {"inputTokens": 1}},
        },
        {
            "role": "user",
            "content": [{"toolResult": result}, {"injected": {"text": "Be brief.", "source": "x"}}],
        },
        {
            "role": "assistant",
            "content": [{"citationsContent": {"content": [{"text": "So."}], "citations": []}}],
        },
    ]
    agent, model = scripted("Fine.", messages=history)
    agent("And?")
    image = {"image": {"format": "png", "source": {"bytes": "UE5H"}}}
    assert list(model.requests[0].messages) == [
        user("Hi."),
        {"role": "assistant", "content": [{"reasoning": "Hmm."}, {"reasoning": ""}, call]},
        {"role": "user", "content": [{"toolResult": result | {"content": [image]}}, {"text": "Be brief."}]},
        assistant("So."),
        user("And?"),
    ]


def test_a_video_is_refused_by_name():
    with pytest.raises(ConfigError, match=r"Message 0 .*'video'"):
        Agent(messages=[{"role": "user", "content": [{"video": {"source": {"bytes": b"MP4"}}}]}])


def test_any_other_key_of_a_message_is_refused_by_name():
    with pytest.raises(ConfigError, match=r"Message 1: .*'tool_calls'"):
        Agent(messages=[user("Hi."), assistant("Yes.") | {"tool_calls": []}])


@pytest.mark.parametrize("text", ["Dear Ada, hi", "Zoë", "data:image/png;base64,UE5H", "report.pdf", "abcde"])
@pytest.mark.parametrize("kind", ["image", "document"])
def test_bytes_that_are_not_base64_are_refused_before_anything_is_logged(kind, text):
    agent, _ = scripted()
    with pytest.raises(ConfigError, match=f"Message 0: The {kind}'s 'bytes' hold text that is not base64"):
        agent([{kind: {"format": "txt", "source": {"bytes": text}}}])
    assert not agent.log


def test_base64_in_lines_is_taken():
    agent, _ = scripted("Read.")
    wrapped = base64.encodebytes(b"x" * 100).decode()
    assert str(agent([{"document": {"format": "txt", "source": {"bytes": wrapped}}}])) == "Read."
