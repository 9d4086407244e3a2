"""The keys of agent files that say what the model is shown, and when a person is asked."""

import json
from pathlib import Path

import jsonschema
import pytest

from elsai import load_agent
from elsai._util.yaml import parse_yaml
from elsai.errors import ConfigError
from elsai.replay import verify
from elsai.testing import ScriptedModel, tool_call
from tests.loopback import chat_text
from tests.support import ROOT, elsai_here, offered, results

CODE = """
SIGN_OFF = "Sign as Ada."

def greet(context):
    return f"Serve {context.labels['tenant']} from {context.invocation_state['db']}."

def build(context):
    return {"db": "the big one"}

def token():
    return "fresh-key"

def headers():
    return {}

def pay(amount: float = 500, order: dict | None = None) -> str:
    return "Paid."

def anything(**arguments):
    "Take anything."
    return arguments
"""
EVERY_KEY = """
system_prompt: [Work., {file: rules.md}, {use: "./own.py:greet"}, {use: "./own.py:SIGN_OFF"}]
invocation_state: ./own.py:build
labels: {tenant: acme}
skills: [skills]
max_result_chars: 400
conversation_manager: {type: sliding_window, keep_first: 1}
tools:
  - {use: "./own.py:pay", defer: true, approval: {when: amount > 100}}
  - {use: "./own.py:anything", schema: {properties: {a-b: {type: integer}}}, timeout: 5}
"""


@pytest.fixture(autouse=True)
def files(folder):
    Path("own.py").write_text(CODE)
    Path("rules.md").write_text("Be {{ kind }}.\n")
    Path("skills/pdf").mkdir(parents=True)
    Path("skills/pdf/SKILL.md").write_text("---\nname: pdf\ndescription: Forms.\n---\n")


def loaded(text, *script):
    Path("a.yaml").write_text(text)
    model = ScriptedModel(script)
    return load_agent("a.yaml", model=model), model


def test_every_key_reaches_the_request():
    agent, model = loaded(EVERY_KEY, tool_call("anything", **{"a-b": 1}), "Done.")
    agent("Go.")
    request = model.requests[0]
    assert request.system_prompt.startswith(
        "Work.\n\nBe {{ kind }}.\n\nServe acme from the big one.\n\nSign as Ada.\n\n"
    )
    assert offered(request) == ["anything", "read_skill", "read_result", "search_tools"]
    assert results(agent) == [("success", '{"a-b":1}')]
    assert verify(agent.log, agent).ok


def test_the_generated_schema_takes_every_key():
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "specs" / "agent.schema.json").read_bytes()))
    server = {
        "url": "http://127.0.0.1:1",
        "headers": {"use": "./own.py:headers"},
        "exclude": ["a"],
        "optional": True,
    }
    server["auth"] = {"use": "httpx2:BasicAuth", "options": {"username": "a", "password": "b"}}
    document = parse_yaml(EVERY_KEY)
    document["model"] = {
        "provider": "openai",
        "model_id": "m",
        "structured_output": True,
        "api_key": {"use": "./own.py:token"},
    }
    document["tools"] += [
        {"mcp": server, "instructions": True, "defer": True, "approval": "destructive"},
        {"mcp_config": ".mcp.json", "servers": [], "prefix": True, "approval": {"when": "force"}},
    ]
    schema.validate(document)
    Path(".mcp.json").write_text('{"mcpServers": {}}')
    Path("a.json").write_text(json.dumps(document))
    assert "is valid" in elsai_here("validate", "a.json").stdout


def test_a_key_function_and_labels_from_the_command_line(server):
    model = {
        "provider": "openai",
        "model_id": "m",
        "base_url": server.url,
        "api_key": {"use": "./own.py:token"},
    }
    Path("a.json").write_text(json.dumps(parse_yaml(EVERY_KEY) | {"model": model}))
    server.will(chat_text("Hi."))
    elsai_here("run", "a.json", "Go.", "--label", "tenant=a=b")
    assert server.requests[0].headers["authorization"] == "Bearer fresh-key"
    assert "Serve a=b from" in elsai_here("request", "last").stdout
    assert "tenant=a=b" in elsai_here("show", "last").stdout
    assert "such as tenant=acme" in elsai_here("run", "a.json", "Go.", "--label", "acme", code=2).stderr


@pytest.mark.parametrize(
    ("condition", "arguments", "is_asked"),
    [
        ("amount > 100", {"amount": 100}, False),
        ("amount > 100", {"amount": 101}, True),
        ("amount > 100", {}, True),
        ("amount < 100", {}, False),
        ("order.items | length > 1", {"order": {"items": [1]}}, False),
        ("order.items", {"order": {"items": []}}, False),
        ("not order.items", {"order": {}}, True),
        ("order.total > 5", {"order": {}}, True),
        ("order.total > 5", {"order": {"total": "1"}}, True),
        ("order.total > 5", {}, True),
        ("not order['items']", {"order": {}}, True),
        ("order.get('note', '').startswith('a')", {"order": {"note": "b"}}, False),
        ("order is not none", {}, False),
        ("order.urgent is defined", {"order": {}}, False),
        ("order.urgent is true", {"order": {}}, True),
        ("order.urgent is in([1])", {"order": {}}, True),
        ("order.urgent is true", {"order": {"urgent": False}}, False),
        ("order.note == '2'", {"order": {"note": "{{ 1 + 1 }}"}}, False),
        ("not amount.__class__", {"amount": 1}, True),
        ("not order.clear()", {"order": {"a": 1}}, True),
    ],
)
def test_approval_is_decided_from_the_input_with_its_defaults_and_an_error_means_ask(
    condition, arguments, is_asked
):
    entry = {"use": "./own.py:pay", "approval": {"when": condition}}
    agent, _ = loaded(json.dumps({"tools": [entry]}), tool_call("pay", **arguments), "Done.")
    assert bool(agent("Go.").interrupts) is is_asked
    assert verify(agent.log, agent).ok


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            'tools: [{use: "./own.py:pay", approval: {when: "amount >"}}]',
            r"tools\[0\] \(line 1\): approval.when: .* not an expression",
        ),
        ('tools: [{use: "./own.py:pay", approval: {when: "amount | nothing"}}]', "not an expression"),
        (
            'tools: [{use: "./own.py:pay", approval: {when: "amuont > 1"}}]',
            "no argument 'amuont'. Did you mean 'amount'",
        ),
        ('system_prompt: [Hi, {use: "./own.py:token"}]', r"system_prompt\[1\] \(line 1\): .*one argument"),
        ("system_prompt: [{file: none.md}]", r"system_prompt\[0\] \(line 1\): Cannot read none.md"),
        ("invocation_state: ./own.py:SIGN_OFF", r"invocation_state \(line 1\): .*one argument"),
        ("labels: {tenant: 7}", "labels.*Put it in quotes"),
        ("skills: nowhere", r"skills \(line 1\): Cannot read"),
        ("max_result_chars: 0", r"max_result_chars \(line 1\): .*at least 1"),
        ("tools: [{mcp: {command: x}, approval: harmful}]", "Did you mean|The choices are destructive"),
        ('tools: [{use: "./own.py:pay", approval: {when: "{{ amount }}"}}]', "Leave out the"),
        ('tools: [{mcp: {url: "http://127.0.0.1:1", headers: {use: "./own.py:headers", a: b}}}]', "beside"),
        ('tools: [{mcp: {url: "http://127.0.0.1:1", headers: {use: "./own.py:SIGN_OFF"}}}]', "not a func"),
        ("tools: [{mcp_config: none.json}]", "Cannot read none.json"),
    ],
)
def test_a_mistake_names_its_key(text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        loaded(text)
