"""Agent files: every key, every format, and the error for each mistake."""

import json
from pathlib import Path

import jsonschema
import pytest

from elsai import load_agent
from elsai._util.yaml import parse_yaml
from elsai.errors import ConfigError, ModelThrottledError
from elsai.replay import read_log
from elsai.testing import ScriptedModel, tool_call
from tests.loopback import chat_text, failure
from tests.support import ROOT, results

SHOP = '''
from elsai.hooks import BeforeToolCallEvent, Deny

def refund(amount: int) -> str:
    """Pay back."""
    return f"refunded {amount}"

class Cap:
    def __init__(self, most):
        self.most = most

    def __call__(self, event: BeforeToolCallEvent):
        return Deny("Too much.") if event.tool_use["input"].get("amount", 0) > self.most else None
'''
FULL = """
name: support
description: Settles refunds.
model: {provider: openai, model_id: "${MODEL:-small}", base_url: "${URL}", params: {temperature: 0}}
system_prompt: {file: prompt é.md}
tools:
  - elsai.tools.builtin:calculator
  - {use: "./shop.py:refund", approval: true, timeout: 30, on_crash: ask}
  - {agent: ./helper.yaml, description: Helps.}
conversation_manager: {type: sliding_window, window_size: 20}
limits: {turns: 10}
retry_strategy: {max_attempts: 2, initial_delay: 0}
tool_executor: sequential
hooks: [{use: "./shop.py:Cap", options: {most: 100}}]
subscribers: [{type: jsonl, path: events.jsonl}]
messages: [{role: user, content: Hello.}, {role: assistant, content: Hi.}]
output_schema: {type: integer}
store: logs/db
session_id: s
"""
SMALL = {
    "a.yaml": "name: café\nlimits:\n  turns: 1\n",
    "a.toml": 'name = "café"\n[limits]\nturns = 1\n',
    "a.json": '{"$schema": "x",\n"name": "café", "limits": {"turns": 1}}\n',
}


@pytest.fixture
def home(tmp_path):
    home = tmp_path / "my agénts"
    home.mkdir()
    (home / "shop.py").write_text(SHOP)
    (home / "broken.py").write_text("\nimport no_such_package\n")
    (home / "prompt é.md").write_bytes("\ufeffBe kind.\r\nAlways.\r\n".encode())
    (home / "helper.yaml").write_text("system_prompt: Help.")
    (home / "full.yaml").write_text(FULL)
    return home


def test_every_key_takes_effect_and_paths_are_beside_the_file(home, server, monkeypatch):
    monkeypatch.setenv("URL", server.url)
    server.will(failure(503, "Busy"), chat_text("7"))
    assert load_agent(home / "full.yaml")("Go.").output == 7
    body = server.requests[-1].json
    assert (body["model"], body["temperature"], len(body["messages"])) == ("small", 0, 4)
    assert body["messages"][0]["content"].startswith("Be kind.\nAlways.\n\n")
    assert [entry["function"]["name"] for entry in body["tools"]] == ["calculator", "refund", "helper"]
    assert read_log(home / "logs" / "db", "s") == read_log(home / "events.jsonl")
    assert read_log(home / "events.jsonl")[1].limits == {"turns": 10}


def test_an_override_needs_none_of_its_keys_variables_and_a_sub_agent_inherits_the_model(home):
    calls = [
        tool_call("helper", prompt="Help."),
        tool_call("refund", amount=500),
        tool_call("refund", amount=5),
    ]
    agent = load_agent(home / "full.yaml", model=ScriptedModel([calls, "Helped.", "1"]), store=None)
    agent.resume({agent("Go.").interrupts[0].id: True})
    assert [text.split()[-1] for _, text in results(agent)] == ["Helped.", "much.", "5"]
    with pytest.raises(ConfigError, match="Did you mean 'model'"):
        load_agent(home / "full.yaml", modle="local")


@pytest.mark.parametrize("off", ["null", "false"])
def test_retries_can_be_turned_off(home, off):
    (home / "a.yaml").write_text(f"retry_strategy: {off}\nconversation_manager: {{type: null}}")
    with pytest.raises(ModelThrottledError):
        load_agent(home / "a.yaml", model=ScriptedModel([ModelThrottledError]))("Go.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", SMALL)
def test_a_file_works_however_it_was_saved(home, name, encoding):
    path = home / name.upper()
    path.write_text(SMALL[name], encoding, newline="\r\n")
    agent = load_agent(path, model=ScriptedModel([tool_call("missing")]))
    assert (agent.name, agent("Go.").stop_reason) == ("café", "limit_turns")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yaml", "sytem_prompt: x", "Unknown key 'sytem_prompt'. Did you mean 'system_prompt'?"),
        ("a.yaml", "limits: {turn: 1}", "limits (line 1): Unknown key 'turn'. Did you mean 'turns'?"),
        ("a.yaml", "limits: {turns: '1'}", "limits.turns (line 1): Expected a whole number, not text"),
        ("a.yaml", "limits: {turns: 0}", "limits (line 1): The limit 'turns' must be a positive"),
        ("a.yaml", "name: false", "name (line 1): Expected text, not true or false. Put it in quotes"),
        ("a.yaml", "labels: {branch: 0130}", "Expected text, not a whole number. Put it in quotes"),
        ("a.yaml", "tools: [{mcp: {command: a, env: {V: 1.10}}}]", "Put it in quotes"),
        (
            "a.yaml",
            "tools: [{use: 'shop:refund', approval: yes}]",
            "approval (line 1): Expected true or false",
        ),
        ("a.yaml", "tools: a:b", "tools (line 1): Expected a list, not text"),
        (
            "a.yaml",
            "tools: [{use: 'shop:refund', approval: 'false'}]",
            "tools[0].approval (line 1): Expected true or false",
        ),
        ("a.yaml", "tools: [{use: 'shop:refund', on_crash: asks}]", "Did you mean 'ask'?"),
        (
            "a.yaml",
            "tools: [{uses: 'shop:refund'}]",
            "tools[0] (line 1): It needs the key 'use' or 'mcp' or 'mcp_config' or 'agent' or 'client' "
            "or 'notes' or 'workspace'. Is 'uses' a typo?",
        ),
        (
            "a.yaml",
            "tools: [./shop.py:refnd]",
            "tools[0] (line 1): ./shop.py has no 'refnd'. Did you mean 'refund'?",
        ),
        ("a.yaml", "tools: [./gone.py:x]", "tools[0] (line 1): There is no file"),
        ("a.yaml", "tools: [calculator]", "must be 'module:name'"),
        ("a.yaml", "tools: [{mcp: {}}]", "tools[0] (line 1): An MCP server has a command"),
        (
            "a.yaml",
            "hooks: [./broken.py:x]",
            "hooks[0] (line 1): Importing ./broken.py failed: ModuleNotFoundError",
        ),
        ("a.yaml", "hooks: [./shop.py:Cap]", "hooks[0] (line 1): Building ./shop.py:Cap failed"),
        ("a.yaml", "tools: [{agent: a.yaml}]", "cannot include each other"),
        ("a.yaml", "model: ${NO_SUCH_VARIABLE}", "model (line 1): The variable NO_SUCH_VARIABLE is not set"),
        ("a.yaml", "model: antropic:x", "Did you mean 'anthropic'?"),
        ("a.yaml", "model: {provider: local, api_key: x}", "The local provider has no option 'api_key'"),
        ("a.yaml", "conversation_manager: {type: sliding}", "Did you mean 'sliding_window'?"),
        ("a.yaml", "subscribers: [struclog]", "Did you mean 'structlog'?"),
        ("a.yaml", "output_schema: {type: text}", "output_schema (line 1): output_type is not a JSON Schema"),
        ("a.yaml", "system_prompt: {file: gone.md}", "system_prompt (line 1): Cannot read gone.md"),
        ("a.yaml", "name: a\nname: b", "'name' is given twice (line 2)"),
        ("a.yaml", "tools: [{mcp: {command: a, approval: [x]}, approval: [y]}]", "'approval' is given twice"),
        ("a.yaml", "name: !!bool x", "does not fit its !!tag"),
        ("a.yaml", "name: !!timestamp x", "not valid YAML"),
        ("a.json", '{"name": "a", "name": "b"}', "'name' is given twice"),
        ("a.toml", 'name = "a"\nname = "b"', "'name' is given twice (line 2)"),
        ("a.yaml", "name: [a", "not valid YAML"),
        ("a.yaml", "name: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a.yaml", "tools: [{workspace: ., writable: [a]}]", "Did you mean workspace: {writable: ...}?"),
        ("a.yaml", "1: a", "Unknown key '1'"),
        ("a.yaml", "- a", "one mapping"),
        ("a.txt", "name: a", "must end in"),
        *((name, " \n", "It is empty") for name in SMALL),
        pytest.param("a.yaml", "#" * (2**20 + 1), "1 MiB", id="large"),
        pytest.param("a.yaml", BOMB, "aliases expand", id="aliases"),
        ("a.yaml", "messages: &a [*a]", "aliases expand"),
        pytest.param("a.yaml", "[" * 500_000, "nest", id="deep yaml"),
        pytest.param("a.json", "[" * 500_000, "nested", id="deep json"),
        pytest.param("a.toml", "a = " + "[" * 500_000, "nested", id="deep toml"),
        pytest.param("a.toml", "a." * 400_000 + "a = 1", "nested", id="dotted toml"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(home, name, text, words):
    (home / name).write_text(text)
    with pytest.raises(ConfigError) as raised:
        load_agent(home / name)
    assert str(raised.value).startswith(f"{home / name}: ")
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "model: ${SECRET}",
        "model: ${SECRET}:x",
        "model: {provider: openai, model_id: x, base_url: '${SECRET}'}",
        "store: ${SECRET}://x",
    ],
)
def test_an_expanded_secret_is_in_no_error(home, monkeypatch, text):
    monkeypatch.setenv("SECRET", "hunter2")
    (home / "a.yaml").write_text(text)
    with pytest.raises(ConfigError) as raised:
        load_agent(home / "a.yaml")
    assert "hunter2" not in f"{raised.value} {raised.value.__cause__}"


def test_two_files_of_the_same_name_are_two_modules(tmp_path):
    for word in ("one", "two"):
        (tmp_path / word).mkdir()
        (tmp_path / word / "twin.py").write_text(f"def say():\n    return {word!r}")
        (tmp_path / word / "a.yaml").write_text("tools: [./twin.py:say]")
        agent = load_agent(tmp_path / word / "a.yaml", model=ScriptedModel([tool_call("say"), "."]))
        agent("Go.")
        assert results(agent) == [("success", word)]


def test_the_schema_accepts_the_examples_and_refuses_a_typo():
    schema = json.loads((ROOT / "specs" / "agent.schema.json").read_bytes())
    for text in [FULL, *map(Path.read_text, (ROOT / "specs" / "agents").glob("*.yaml"))]:
        jsonschema.validate(parse_yaml(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tools": [{"use": "a:b", "aproval": True}]}, schema)


def test_prices_and_the_limits_on_cost_and_time(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("limits: {cost: 0.5, seconds: 120}\nprices:\n  scripted: {input: 30000, output: 0.0}\n")
    agent = load_agent(path, model=ScriptedModel([tool_call("missing")] * 9))
    result = agent("Go.")
    assert (result.stop_reason, result.metrics.cost) == ("limit_cost", 0.6)
    assert agent.log[0].limits == {"cost": 0.5, "seconds": 120}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("limits: {cost: $5}", r"limits.cost \(line 1\): Expected a number, not text"),
        ("limits: {seconds: 0}", r"limits \(line 1\): The limit 'seconds' must be a positive number"),
        ("prices: {m: {input: 1}}", r"prices\['m'\].output: This key is missing"),
        ("prices: {m: {input: 1, output: -1}}", r"prices\['m'\]: The output price must be"),
        ("prices: {m: {input: 1, output: 1, cache_red: 1}}", "Did you mean 'cache_read'"),
        ("prices: {m: 3}", r"prices\['m'\]: Expected a mapping"),
    ],
)
def test_a_bad_price_or_limit_is_named(tmp_path, text, complaint):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        load_agent(tmp_path / "a.yaml")
