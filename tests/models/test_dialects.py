"""What only some services need: another API, a cap, a schema's spelling, or their reasoning back."""

import pytest

from elsai import Agent
from elsai.core.data.frozen import freeze
from elsai.errors import ModelError
from elsai.models import ModelRequest, ToolSpec
from tests.loopback import chat_call, chat_text, chunk, failure, sse
from tests.models.wire import (
    KEY,
    KINDS,
    SERVICES,
    content_of,
    exchange,
    messages_stream,
    model_at,
    says,
    thinks_and_adds,
)
from tests.signatures import bounds, choices, recursive, umlaut
from tests.support import add, results, user


def paths(server):
    return [request.path.rpartition("/")[2] for request in server.requests]


# Responses


@pytest.mark.parametrize("name", ["openai:gpt-5.6-terra", "openai:gpt-6-astra", "azure:gpt-6-astra"])
def test_a_model_that_takes_tools_only_on_responses_goes_there_and_stays(server, monkeypatch, name):
    for variable in ("OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.setenv(variable, server.url)
    for variable in ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    server.will(thinks_and_adds("responses"), *[says("responses", "Three.")] * 2)
    agent = Agent(name, tools=[add])
    assert str(agent("Add.")) == "Three."
    assert str(Agent(name, tools=[add], messages=agent.messages)("In a new process.")) == "Three."
    assert paths(server) == ["completions", "responses", "responses", "completions", "responses"]
    assert [b"SIGNED" in request.raw for request in server.requests] == [False, False, True, False, True]
    assert server.requests[1].headers["authorization"] == f"Bearer {KEY}"
    server.refusals.clear()


def test_chat_params_go_to_responses_in_its_form(server, caplog):
    params = {
        "reasoning_effort": "high",
        "verbosity": "low",
        "max_completion_tokens": 99,
        "seed": 1,
        "tool_choice": {"type": "function", "function": {"name": "add"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "sum", "schema": {}}},
    }
    server.will(says("responses", "Three."))
    Agent(model_at(server, model_id="gpt-6-sol", params=params), tools=[add])("Add.")
    body = server.requests[1].json
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "high"}, 99)
    assert body["tool_choice"] == {"type": "function", "name": "add"}
    assert body["text"] == {
        "verbosity": "low",
        "format": {"type": "json_schema", "name": "sum", "schema": {}},
    }
    assert "'seed' in params is left out" in caplog.text
    server.refusals.clear()


def test_a_server_that_takes_the_same_model_over_chat_is_never_asked_for_responses(server):
    server.rules = lambda request: None
    server.will(chat_call("add", a=1, b=2), chat_text("Three."))
    assert str(Agent(model_at(server, model_id="gpt-6-astra"), tools=[add])("Add.")) == "Three."
    assert paths(server) == ["completions"] * 2


def test_azure_responses_has_a_name(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    server.will(says("responses", "Hi."))
    assert str(Agent("azure-responses:mine")("Hi.")) == "Hi."
    assert server.requests[0].path == "/openai/v1/responses"
    assert "openai-organization" not in server.requests[0].headers


def test_a_gateway_without_responses_gives_both_errors_and_stays_on_chat(server):
    server.will(failure(404, {"error": {"message": "No such route."}}), chat_text("Hi."))
    model = model_at(server, model_id="gpt-6-sol")
    with pytest.raises(ModelError, match=r"reasoning_effort.*No such route"):
        Agent(model, tools=[add])("Add.")
    assert str(Agent(model)("With no tools.")) == "Hi."
    server.refusals.clear()


# Caps

BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}


@pytest.mark.parametrize(
    ("model_id", "fields", "anthropic", "bedrock"),
    [
        ("claude-opus-5", {}, 64_000, 64_000),
        ("claude-sonnet-5-6", {"output_config": {"effort": "max"}}, 64_000, 64_000),
        ("claude-mythos-preview", {}, 64_000, 64_000),
        ("claude-sonnet-5", {"thinking": {"type": "disabled"}}, 8192, 32_000),
        ("claude-opus-4-7", {"thinking": {"type": "adaptive"}}, 64_000, 64_000),
        ("claude-sonnet-4-6", {}, 8192, 32_000),
        ("claude-haiku-4-5-20251001", BUDGET, 18_192, 42_000),
        ("claude-opus-4-1-20250805", BUDGET, 18_192, 32_000),
        ("claude-opus-4-20250514", BUDGET, 18_192, 32_000),
        ("claude-3-7-sonnet", {"thinking": {"type": "enabled", "budget_tokens": 90_000}}, 98_192, 122_000),
        ("claude-3-5-haiku-20241022", {}, 8192, 8192),
        ("claude-3-haiku-20240307", {}, 4096, 4096),
        ("another-vendors-model", {"thinking": {"type": "disabled"}}, 8192, None),
    ],
)
def test_the_default_cap_leaves_room_to_think_and_is_within_the_models_limit(
    server, model_id, fields, anthropic, bedrock
):
    server.will(says("anthropic", "Hi."), says("bedrock", "Hi."))
    exchange(model_at(server, "anthropic", model_id=model_id, params=fields))
    params = {"additionalModelRequestFields": fields}
    exchange(model_at(server, "bedrock", model_id=f"us.anthropic.{model_id}-v1:0", params=params))
    assert server.requests[0].json["max_tokens"] == anthropic
    assert server.requests[1].json.get("inferenceConfig", {}).get("maxTokens") == bedrock


def test_a_users_own_cap_on_bedrock_wins(server):
    server.will(says("bedrock", "Hi."))
    exchange(model_at(server, "bedrock", params={"inferenceConfig": {"maxTokens": 7, "temperature": 0}}))
    assert server.requests[0].json["inferenceConfig"] == {"maxTokens": 7, "temperature": 0}


# Rules for tools


@pytest.mark.parametrize("kind", KINDS)
def test_rules_for_tools_go_only_with_tools(server, kind):
    params = {
        "anthropic": {"tool_choice": {"type": "auto"}},
        "bedrock": {"additionalModelRequestFields": {"tool_choice": {"type": "auto"}}},
    }.get(kind, {"tool_choice": "auto", "parallel_tool_calls": False})
    server.will(*[says(kind, "Hi.")] * 2)
    model = model_at(server, kind, params=params)
    Agent(model, tools=[add])("Hi."), Agent(model)("Hi.")
    assert [b"tool_choice" in request.raw for request in server.requests] == [True, False]


# Schemas

TEXT = {"type": "string"}
FROM_SERVERS = [
    {
        "type": "object",
        "properties": {"text": TEXT, "url": TEXT},
        "anyOf": [{"required": ["text"]}, {"required": ["url"]}],
    },
    {
        "oneOf": [
            {"properties": {"text": TEXT, "op": {"const": 1}}},
            {"properties": {"url": TEXT, "op": {"const": 2}}},
        ]
    },
    {
        "allOf": [{"$ref": "#/definitions/a"}, {"properties": {"url": TEXT}}],
        "definitions": {"a": {"properties": {"text": TEXT}}},
    },
    {
        "$ref": "#/$defs/a",
        "$defs": {"a": {"type": "object", "properties": {"text": TEXT, "url": {"$ref": "#/$defs/a"}}}},
    },
    {
        "type": "object",
        "properties": {"text": {"type": "array"}, "url": {"type": "array", "items": [TEXT, {}]}},
    },
]


@pytest.mark.parametrize("schema", FROM_SERVERS)
@pytest.mark.parametrize(("kind", "options"), SERVICES.values(), ids=SERVICES)
def test_a_servers_schema_is_taken_by_each_service_with_all_its_properties(server, kind, options, schema):
    server.will(says(kind, "Fine."))
    tools = (ToolSpec("attach", "Attach.", freeze(schema)),)
    exchange(model_at(server, kind, **options), ModelRequest([user("Hi.")], tools=tools))
    body = server.requests[0].json
    [sent] = body.get("tools") or body["toolConfig"]["tools"]
    sent = sent.get("function") or sent.get("toolSpec") or sent
    sent = sent.get("parameters") or sent.get("input_schema") or sent["inputSchema"]["json"]
    assert sent["properties"].keys() >= {"text", "url"}
    assert ("anyOf" in schema) == ('{"anyOf":[{"required":["text"]}' in sent.get("description", ""))


def parameters_sent(server, provider, function):
    kind, options = SERVICES[provider]
    server.will(says(kind, "Fine."))
    Agent(model_at(server, kind, **options), tools=[function])("Go.")
    return server.requests[-1].json["tools"][0]["function"]["parameters"]["properties"]


def test_what_a_service_cannot_take_is_said_in_words(server):
    assert parameters_sent(server, "ollama", bounds)["seats"] == {
        "type": "integer",
        "description": 'At most six. {"maximum":6}',
    }
    rank = parameters_sent(server, "gemini", choices)["rank"]
    assert (rank["type"], rank["description"]) == ("integer", '{"enum":[1,2]}')
    folders = parameters_sent(server, "ollama", recursive)["root"]["properties"]["folders"]
    assert folders["items"] == {"type": "object", "description": "Another Folder."}


def test_an_argument_whose_name_claude_refuses_goes_by_another_on_the_wire(server):
    call = {"type": "tool_use", "id": "a", "name": "umlaut", "input": {}}
    server.will(
        messages_stream([call, {"partial_json": '{"gr__e": 2}'}], stop="tool_use"), says("anthropic", ".")
    )
    agent = Agent(model_at(server, "anthropic"), tools=[umlaut])
    agent("Go.")
    assert results(agent) == [("success", "2")]
    assert agent.messages[1]["content"][0]["toolUse"]["input"] == {"größe": 2}
    assert server.requests[1].json["messages"][1]["content"][0]["input"] == {"gr__e": 2}


def test_a_reference_to_a_place_that_is_moved_is_written_out(server):
    branches = [
        {"properties": {"text": TEXT}},
        {"properties": {"url": {"$ref": "#/anyOf/0/properties/text"}}},
    ]
    server.will(says("anthropic", "Fine."))
    request = ModelRequest([user("Hi.")], tools=(ToolSpec("attach", "", freeze({"anyOf": branches})),))
    exchange(model_at(server, "anthropic"), request)
    assert server.requests[0].json["tools"][0]["input_schema"]["properties"] == {"text": TEXT, "url": TEXT}


# Reasoning


def then_adds(*frames):
    answer = chat_call("add", a=1, b=2)
    answer.body = sse(*frames).body + answer.body
    return answer


@pytest.mark.parametrize("provider", ["groq", "openai"])
def test_plain_reasoning_goes_back_with_its_calls_and_only_to_its_model(server, provider):
    server.will(then_adds(chunk(reasoning="My "), chunk(reasoning="plan.")), *[chat_text("Three.")] * 2)
    agent = Agent(model_at(server, provider=provider), tools=[add])
    agent("Add.")
    assert server.requests[1].json["messages"][1]["reasoning"] == "My plan."
    agent.fork(model=model_at(server, provider=provider, model_id="other"))("And?")
    assert b"My plan." not in server.requests[2].raw


@pytest.mark.parametrize("with_signature", ["", "My plan."])
def test_litellms_thinking_blocks_go_back_whole_and_signed(server, with_signature):
    def thinking(text, **fields):
        return [{"type": "thinking", "thinking": text, **fields}]

    hidden = {"type": "redacted_thinking", "data": "HIDDEN"}
    reply = then_adds(
        *(chunk(reasoning_content=text, thinking_blocks=thinking(text)) for text in ("My ", "plan.")),
        chunk(thinking_blocks=thinking(with_signature, signature="SIGNED")),
        chunk(thinking_blocks=[hidden]),
    )
    server.will(reply, chat_text("Three."), reply)
    Agent(model_at(server), tools=[add])("Add.")
    sent = server.requests[1].json["messages"][1]["thinking_blocks"]
    assert sent == [*thinking("My plan.", signature="SIGNED"), hidden]
    assert content_of(exchange(model_at(server)))[0]["reasoning"] == "My plan."
