"""Keys, addresses, timeouts and connections."""

import asyncio
import threading
import traceback

import pytest

from elsai import Agent
from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.errors import (
    ConfigError,
    ContextOverflowError,
    ModelError,
    ModelThrottledError,
    ModelTransientError,
)
from elsai.models import FallbackModel, OpenAIModel
from elsai.models._presets import ANTHROPIC, CHAT_PRESETS
from elsai.testing import ScriptedModel
from tests.loopback import Answer, Loopback, chat_call, chat_text, chunk, failure, sse
from tests.models.wire import KEY, KINDS, exchange, model_at, says
from tests.support import NO_WAIT, Stalls, add, of_type, streamed

PATIENT = AgentConfig(retry_strategy=NO_WAIT)


def test_a_503_and_a_read_timeout_are_retried(server):
    server.will(
        failure(503, "Busy"),
        sse(chunk(content="Hm"), then="stall"),
        chat_call("add", a=1, b=2),
        chat_text("3"),
    )
    result = Agent(model_at(server, timeout=1), tools=[add], config=PATIENT)("Go.")
    assert str(result) == "3"
    assert result.metrics.retries == 2
    assert result.metrics.accumulated_usage["totalTokens"] == 10
    assert server.requests[-1].json["messages"][-1] == {
        "role": "tool",
        "tool_call_id": "call_1",
        "content": "3",
    }


def test_keep_alives_do_not_defeat_the_total_timeout(server):
    server.will(sse(then="ping"))
    with pytest.raises(ModelTransientError, match=r"total_timeout|timed out"):
        exchange(model_at(server, total_timeout=0.2))


def test_a_refused_connection_is_a_passing_fault():
    with Loopback() as gone:
        pass
    with pytest.raises(ModelTransientError, match="connection failed"):
        exchange(model_at(gone))


def test_a_reply_has_a_size_limit(server):
    server.will(Answer(b"data: " + b"x" * 2**26))
    with pytest.raises(ModelError, match="64 MiB") as raised:
        exchange(model_at(server))
    assert type(raised.value) is ModelError


def test_a_server_that_stays_open_after_the_end_is_not_waited_for(server):
    server.will(Answer(chat_text("Hi.").body, then="stall"))
    assert str(Agent(model_at(server))("Go.")) == "Hi."


@pytest.mark.parametrize("kind", KINDS)
def test_sync_calls_share_a_connection_until_close(server, kind):
    server.will(*[says(kind, "Hi.")] * 3)
    with Agent(model_at(server, kind)) as agent:
        assert [str(agent("Go.")) for _ in range(3)] == ["Hi."] * 3
        assert len(server.sockets) == 1
    assert server.hung_up.wait(30)


def test_concurrent_agents_have_no_hidden_cap(server):
    together = threading.Barrier(150)
    server.will(*[lambda request: (together.wait(60), chat_text("Hi."))[1]] * 150)

    async def main(agent):
        return await asyncio.gather(*(agent.session().invoke_async("Go.") for _ in range(150)))

    assert {str(result) for result in asyncio.run(main(Agent(model_at(server))))} == {"Hi."}


@pytest.mark.parametrize("kind", KINDS)
def test_cancelling_closes_the_connection(server, kind):
    agent = Agent(model_at(server, kind))
    server.will(lambda request: (agent.cancel(), sse(then="stall"))[1])
    assert agent("Go.").stop_reason == "cancelled"
    assert server.hung_up.wait(30)


@pytest.mark.parametrize("kind", KINDS)
def test_no_key_is_in_a_log_an_error_or_a_repr(server, kind):
    server.will(failure(401, {"error": {"message": f"Wrong key {KEY}, token hunter2-token"}}))
    agent = Agent(model := model_at(server, kind, headers={"X-Token": "hunter2-token"}))
    with pytest.raises(ModelError, match="Wrong key") as raised:
        agent("Go.")
    told = f"{agent.log} {model!r} {traceback.format_exception(raised.value)}"
    assert KEY in str(server.requests[0].headers)
    assert KEY not in told and "hunter2" not in told


def test_a_key_never_follows_a_redirect(server):
    with Loopback() as other:
        server.will(failure(307, "", location=other.url))
        with pytest.raises(ModelError, match="redirect"):
            exchange(model_at(server))
        assert not other.sockets


@pytest.mark.parametrize(
    ("kind", "variable"), [("chat", "OPENAI"), ("responses", "OPENAI"), ("anthropic", "ANTHROPIC")]
)
def test_a_key_from_the_environment_goes_only_to_its_providers_address(server, monkeypatch, kind, variable):
    monkeypatch.setenv(f"{variable}_API_KEY", KEY)
    server.will(*[says(kind, "Hi.")] * 2)
    exchange(model_at(server, kind, api_key=None))
    monkeypatch.setenv(f"{variable}_BASE_URL", server.url)
    exchange(model_at(server, kind, api_key=None, base_url=None))
    assert [KEY in str(request.headers) for request in server.requests] == [False, True]


@pytest.mark.parametrize(
    "preset", [preset for preset in (ANTHROPIC, *CHAT_PRESETS.values()) if preset.key_variable]
)
def test_a_missing_key_names_its_variable(preset):
    with pytest.raises(ConfigError, match=preset.key_variable):
        preset.key(None, None)


@pytest.mark.parametrize(
    ("text", "variable", "path"),
    [
        ("openai:a:b", "OPENAI_BASE_URL", "/chat/completions"),
        ("azure:a:b", "AZURE_OPENAI_ENDPOINT", "/openai/v1/chat/completions"),
        ("groq:a:b", "GROQ_BASE_URL", "/openai/v1/chat/completions"),
        ("ollama:a:b", "OLLAMA_HOST", "/api/chat"),
    ],
)
def test_a_model_named_in_text_follows_its_vendors_convention(server, monkeypatch, text, variable, path):
    monkeypatch.setenv(variable, server.url.removeprefix("http://" if "OLLAMA" in variable else ""))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    server.will(says("ollama" if "OLLAMA" in variable else "chat", "Hi."))
    Agent(text)("Go.")
    assert (server.requests[0].path, server.requests[0].json["model"]) == (path, "a:b")


def test_azures_key_stays_with_its_endpoint_and_a_broken_key_is_not_shown(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://127.0.0.1:1")
    assert CHAT_PRESETS["azure"].key(None, "http://127.0.0.1:1/openai/v1") == KEY
    with pytest.raises(ConfigError, match="api_key"):
        exchange(model_at(server, provider="azure", api_key=None))
    for kind in KINDS:
        with pytest.raises(ConfigError, match=r"^The API key has a line break"):
            exchange(model_at(server, kind, api_key="dummy\nkey"))
    assert not server.requests


def test_bedrock_signs_with_aws_credentials(server, monkeypatch):
    model = model_at(server, "bedrock", api_key=None, model_id="us.claude:0")
    with pytest.raises(ConfigError, match="AWS_ACCESS_KEY_ID"):
        exchange(model)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    server.will(says("bedrock", "Hi."))
    exchange(model)
    [request] = server.requests
    assert request.path == "/model/us.claude%3A0/converse-stream"
    assert "/us-east-1/bedrock/aws4_request" in request.headers["authorization"]


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "localhost:80"},
        {"timeout": 0},
        {"params": {"messages": []}},
        {"temperature": 0},
        {"provider": "x"},
    ],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        OpenAIModel("m", **options)


def test_a_fallback_resets_the_stream_and_shows_in_the_log(server):
    server.will(sse(chunk(content="Hm"), then="drop"))
    agent = Agent(FallbackModel(model_at(server), ScriptedModel(["Hi."])))
    items = streamed(agent, "Go.")
    assert items[1:4] == [{"data": "Hm"}, {"reset": True}, {"data": "Hi."}]
    [event] = of_type(agent, h.AfterModelCallEvent)
    assert event.model_id == "scripted"
    assert [(f.model_id, f.error.kind) for f in event.fallbacks] == [("openai:test", "transient")]


def test_when_all_fail_a_passing_fault_is_retried_and_an_overflow_is_not_passed_on():
    first = ScriptedModel([ModelThrottledError, ContextOverflowError])
    second = ScriptedModel([ModelError, "Unused."])
    with pytest.raises(ContextOverflowError):
        Agent(FallbackModel(first, second), config=PATIENT)("Go.")
    assert (first.remaining, second.remaining) == (0, 1)


def test_a_cancel_does_not_fall_back():
    spare = ScriptedModel(["Unused."])
    agent = Agent(FallbackModel(Stalls(on_stall=lambda: agent.cancel()), spare))
    assert (agent("Go.").stop_reason, spare.remaining) == ("cancelled", 1)


def test_logging_at_info_has_no_secret_of_an_address(server, caplog):
    server.will(chat_text("Hi."))
    address = server.url.replace("//", "//user:dummy-password@") + "/v1?key=dummy-secret"
    with caplog.at_level("INFO"):
        exchange(model_at(server, base_url=address))
    assert f"POST {server.url} " in caplog.text
    assert "dummy-" not in caplog.text
