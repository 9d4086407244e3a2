"""A call's choice of tool, constrained output, and keys that expire, on each service."""

import dataclasses
import itertools
import json

import jsonschema
import pytest
from pydantic import BaseModel, Field

from elsai import Agent
from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.errors import ConfigError
from elsai.models._presets import CHAT_PRESETS
from elsai.models._wire_output import CLAUDE_OUTPUT, OPENAI_OUTPUT, strict_schema
from elsai.tools._output import OutputShape
from tests.models.wire import KINDS, model_at, says
from tests.support import NO_WAIT, add


class Line(BaseModel):
    item: str = Field(min_length=1, pattern="^[a-z]")
    count: int = Field(1, ge=1)


class Order(BaseModel):
    lines: list[Line] = Field(max_length=5)
    main: Line | None = Field(None, description="The main one.")


@dataclasses.dataclass
class Tree:
    branches: "list[Tree]"


class Bag(BaseModel):
    counts: dict[str, int]


ANSWER = '{"lines": [{"item": "kettle", "count": 1}], "main": null}'


def sent(server, kind, *, choice=None, tools=(add,), output_type=None, **options):
    server.will(says(kind, ANSWER))
    with Agent(model_at(server, kind, **options), tools=tools) as agent:
        agent.add_hook(lambda event: h.Configure(tool_choice=choice), h.BeforeModelCallEvent)
        agent("Go.", output_type=output_type)
    return server.requests[-1].json


CHOICES = {
    "chat": ["required", "none", {"type": "function", "function": {"name": "add"}}],
    "responses": ["required", "none", {"type": "function", "name": "add"}],
    "anthropic": [{"type": "any"}, {"type": "none"}, {"type": "tool", "name": "add"}],
    "bedrock": [{"any": {}}, "no tools", {"tool": {"name": "add"}}],
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_service_is_told_the_choice_in_its_own_way(server, kind):
    bodies = [sent(server, kind, choice=choice) for choice in ("required", "none", "add")]
    if kind == "bedrock":
        choices = [body.get("toolConfig", {"toolChoice": "no tools"})["toolChoice"] for body in bodies]
    else:
        choices = [body["tool_choice"] for body in bodies]
    assert choices == CHOICES[kind]
    assert "hoice" not in str(sent(server, kind)) + str(sent(server, kind, choice="required", tools=()))


def test_a_calls_choice_beats_params_and_claude_is_not_made_to_think_while_it_is_forced(server):
    params = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    body = sent(server, "anthropic", choice="required", params=params | thinking)
    assert (
        body["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True} and "thinking" not in body
    )
    assert "thinking" in sent(server, "anthropic", choice="none", params=thinking)
    body = sent(server, "bedrock", choice="add", params={"additionalModelRequestFields": thinking})
    assert "thinking" not in str(body)


def schema_in(body):
    if "outputConfig" in body:
        return json.loads(body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
    form = body.get("response_format", {}).get("json_schema") or (
        body.get("text") or body.get("output_config") or {}
    ).get("format")
    return form and form["schema"]


@pytest.mark.parametrize("kind", KINDS)
def test_structured_output_sends_a_schema_that_the_service_takes_and_the_answer_fits(server, kind):
    options = {"provider": "azure"} if kind == "chat" else {}
    schema = schema_in(sent(server, kind, output_type=Order, structured_output=True, **options))
    jsonschema.validate(json.loads(ANSWER), schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid(
        {"lines": [{"item": 7, "count": 1}], "main": None}
    )
    assert schema_in(sent(server, kind, output_type=Order)) is None
    assert schema_in(sent(server, kind, structured_output=True)) is None


def test_the_schema_shares_its_object_with_params(server):
    options = {"output_type": Order, "structured_output": True}
    assert sent(server, "responses", params={"text": {"verbosity": "low"}}, **options)["text"].keys() == {
        "verbosity",
        "format",
    }
    body = sent(server, "anthropic", params={"output_config": {"effort": "low"}}, **options)
    assert body["output_config"].keys() == {"effort", "format"}


def test_services_that_cannot_constrain_beside_tools_do_so_only_without_them(server):
    options = {"output_type": Order, "structured_output": True}
    assert "response_format" not in sent(server, "chat", provider="groq", **options)
    assert "response_format" not in sent(server, "chat", provider="openai", **options)  # at another address
    assert CHAT_PRESETS["openai"].constrains_beside_tools_at("https://api.openai.com/v1")
    assert schema_in(sent(server, "chat", provider="groq", tools=(), **options))
    assert sent(server, "chat", provider="deepseek", tools=(), **options)["response_format"] == {
        "type": "json_object"
    }


@pytest.mark.parametrize(
    ("output_type", "on_openai", "on_claude"),
    [
        (int, False, False),
        (list[Line], False, False),
        (Bag, False, False),
        (dict, False, False),
        (Tree, True, False),
        ({"type": "object", "properties": {"a": {"enum": [[1]]}}}, False, False),
        ({"type": "object", "properties": {"a": {"type": "string"}}, "maxProperties": 0}, False, False),
        (
            {"type": "object", "properties": {"a": {"type": "string"}, "b": {"$ref": "#/properties/a"}}},
            False,
            False,
        ),
    ],
)
def test_a_schema_that_would_rule_out_the_answer_is_left_to_the_prompt(output_type, on_openai, on_claude):
    schema = OutputShape.of(output_type).schema
    assert [strict_schema(schema, each) is not None for each in (OPENAI_OUTPUT, CLAUDE_OUTPUT)] == [
        on_openai,
        on_claude,
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_key_function_is_called_for_each_request(server, kind, is_async):
    keys = (f"dummy-key-{number}" for number in itertools.count())

    async def later():
        return next(keys)

    server.will(*[says(kind, "Hi.")] * 2)
    with Agent(model_at(server, kind, api_key=later if is_async else lambda: next(keys))) as agent:
        agent("One.")
        agent("Two.")
    headers = [
        request.headers.get("x-api-key") or request.headers["authorization"] for request in server.requests
    ]
    assert [header[-11:] for header in headers] == ["dummy-key-0", "dummy-key-1"]


def test_a_key_function_that_gives_no_key_sends_nothing(server):
    with pytest.raises(ConfigError, match="must return a key"):
        Agent(model_at(server, api_key=lambda: None))("Go.")
    assert server.requests == []


def test_a_key_function_that_fails_is_tried_again_and_its_text_stays_out_of_the_log(server):
    outcomes = iter([OSError("dummy-secret"), "dummy-key"])

    def key():
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    server.will(says("chat", "Hi."))
    with Agent(model_at(server, api_key=key), config=AgentConfig(retry_strategy=NO_WAIT)) as agent:
        assert str(agent("Go.")) == "Hi."
        assert "api_key raised OSError" in str(agent.log) and "dummy-secret" not in str(agent.log)
