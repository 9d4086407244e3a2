"""Ollama, through its own API. The mock does what Ollama 0.24 was seen to do."""

import base64
import json

import pytest

from elsai import Agent
from elsai.errors import ConfigError, ContextOverflowError, ModelError, ModelTransientError
from elsai.hooks import AfterTrimEvent
from elsai.models import ModelRequest
from tests.loopback import Answer, failure
from tests.models.wire import content_of, exchange, model_at, ollama_stream, says, thinks_and_adds
from tests.support import add, of_type, user

WINDOW = 250  # in words


def words_in(messages):
    return sum(len(message["content"].split()) for message in messages)


def counts_what_it_sees(request):
    """Unless it is told not to, it drops the oldest messages until the rest fit, and says nothing."""
    messages = request.json["messages"]
    if words_in(messages) > WINDOW and request.json.get("truncate") is False:
        return failure(400, {"error": "the input length exceeds the context length"})
    while words_in(messages) > WINDOW and len(messages) > 1:
        del messages[0]
    return says("ollama", str(len(messages)))


def test_a_history_that_is_too_long_is_trimmed_in_the_log_and_not_by_the_server(server):
    server.will(*[counts_what_it_sees] * 4)
    agent = Agent(model_at(server, "ollama"))
    assert [str(agent("word " * 100)) for _ in range(2)] == ["1", "3"]
    assert not of_type(agent.log, AfterTrimEvent)

    seen = int(str(agent("word " * 100)))
    assert seen == len(agent.messages) - 1 < 5
    assert len(of_type(agent.log, AfterTrimEvent)) == 1


def test_a_prompt_that_can_never_fit_is_an_overflow(server):
    server.will(counts_what_it_sees)
    with pytest.raises(ContextOverflowError, match="exceeds the context length"):
        Agent(model_at(server, "ollama"))("word " * 300)


def test_a_reply_that_fills_the_window_stops_and_pushes_nothing_out(server):
    server.will(ollama_stream({"content": "One, two"}, reason="length"))
    assert Agent(model_at(server, "ollama"))("Count.").stop_reason == "max_tokens"
    assert server.requests[0].json["shift"] is False


def test_a_call_goes_back_with_its_thinking_and_its_result_with_the_tools_name(server):
    server.will(thinks_and_adds("ollama"), says("ollama", "Three."))
    result = Agent(model_at(server, "ollama"), tools=[add], system_prompt="Be brief.")("Add.")
    call = {"id": "call_1", "function": {"name": "add", "arguments": {"a": 1, "b": 2}}}
    assert server.requests[1].json["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Add."},
        {"role": "assistant", "content": "", "thinking": "Hmm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "tool_name": "add", "content": "3"},
    ]
    usage = result.metrics.accumulated_usage
    assert (str(result), usage["inputTokens"], usage["outputTokens"]) == ("Three.", 14, 6)


def test_equal_calls_with_no_ids_stay_apart(server):
    call = {"function": {"name": "add", "arguments": {"a": 1, "b": 2}}}
    server.will(ollama_stream({"tool_calls": [call]}, {"tool_calls": [call]}))
    first, second = (block["toolUse"] for block in content_of(exchange(model_at(server, "ollama"))))
    assert first["input"] == second["input"] == {"a": 1, "b": 2}
    assert first["toolUseId"] != second["toolUseId"]


def test_images_keep_their_place_in_the_text(server):
    encoded = base64.b64encode(b"\xff\xd8\xff").decode()
    image = {"image": {"format": "jpeg", "source": {"bytes": encoded}}}
    server.will(says("ollama", "Seen."))
    Agent(model_at(server, "ollama"))([{"text": "Before."}, image, {"text": "After."}])
    assert server.requests[0].json["messages"] == [
        {"role": "user", "content": "Before."},
        {"role": "user", "content": "", "images": [encoded]},
        {"role": "user", "content": "After."},
    ]


@pytest.mark.parametrize(
    ("params", "sent"),
    [
        (
            {"temperature": 0, "stop": "END"},
            {"options": {"num_predict": 9, "temperature": 0, "stop": ["END"]}},
        ),
        (
            {"options": {"num_ctx": 512}, "keep_alive": "1h"},
            {"options": {"num_predict": 9, "num_ctx": 512}, "keep_alive": "1h"},
        ),
        ({"reasoning_effort": "none"}, {"think": False}),
        ({"reasoning": {"effort": "low"}}, {"think": "low"}),
        ({"response_format": {"type": "json_object"}}, {"format": "json"}),
    ],
)
def test_params_may_be_those_of_either_api(server, params, sent):
    server.will(says("ollama", "Hi."))
    exchange(model_at(server, "ollama", max_tokens=9, params=params))
    usual = {
        "model": "test",
        "stream": True,
        "truncate": False,
        "shift": False,
        "options": {"num_predict": 9},
    }
    assert server.requests[0].json == usual | {"messages": [{"role": "user", "content": "Hi."}]} | sent


def test_options_that_are_no_dict_are_named(server):
    with pytest.raises(ConfigError, match="'options' must be a dict"):
        exchange(model_at(server, "ollama", params={"options": 512}))


def test_a_typed_answers_schema_is_the_format(server):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    server.will(says("ollama", "{}"))
    request = ModelRequest([user("Where?")], output_schema=schema)
    exchange(model_at(server, "ollama", structured_output=True), request)
    assert server.requests[0].json["format"]["properties"] == schema["properties"]


@pytest.mark.parametrize(
    ("given", "path"), [("", "/api/chat"), ("/v1/", "/api/chat"), ("/ollama/v1?a=b", "/ollama/api/chat?a=b")]
)
def test_a_base_url_may_be_that_of_chat_completions(server, given, path):
    server.will(says("ollama", "Hi."))
    exchange(model_at(server, "ollama", base_url=server.url + given))
    assert server.requests[0].path == path


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_may_be_split_anywhere(server, seed):
    pieces = ["Zoë\n", "\x85\u2028", "🙂"]
    server.will(ollama_stream(*({"content": piece} for piece in pieces), seed=seed))
    assert content_of(exchange(model_at(server, "ollama")))[0]["text"] == "".join(pieces)


BEGUN = json.dumps({"message": {"role": "assistant", "content": "Hm"}, "done": False}) + "\n"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (BEGUN, ModelTransientError, "ended before the reply did"),
        (BEGUN + '{"message": {"ro', ModelTransientError, "cut off"),
        (BEGUN + '{"error": "the runner has stopped"}\n', ModelTransientError, "the runner has stopped"),
        ('{"error": "the input length exceeds the context length"}', ContextOverflowError, "exceeds"),
        ("<html>\n", ModelError, "check the base URL"),
    ],
)
def test_a_stream_that_fails_gives_no_reply(server, body, kind, words):
    server.will(Answer(body.encode()))
    with pytest.raises(ModelError, match=words) as raised:
        exchange(model_at(server, "ollama"))
    assert type(raised.value) is kind
