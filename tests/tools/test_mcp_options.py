"""Choosing among an MCP server's tools, going on without one, and the files of other clients."""

import itertools
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from elsai import hooks as h
from elsai import load_agent
from elsai.errors import ConfigError, ElsaiError
from elsai.replay import verify
from elsai.spec._mcp_config import read_mcp_config
from elsai.spec._variables import Variables
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import MCPServer
from tests.servers import free_port, listens
from tests.support import (
    ADD,
    ROOT,
    add,
    assert_the_log_agrees,
    of_type,
    offered,
    results,
    scripted,
    wait_until,
)

SERVER = str(ROOT / "tests" / "mcp_hinting_server.py")
LOOK = tool_call("look")


@contextmanager
def listening(transport, port=None):
    port = port or free_port()
    with subprocess.Popen([sys.executable, SERVER, transport, str(port)]) as process:
        try:
            wait_until(lambda: listens(port))
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("read_only", "marked"),
    [(False, []), ("hinted", ["look"]), (["unsaid"], ["unsaid"]), (True, ["look", "unsaid"])],
)
def test_a_servers_hint_that_a_tool_only_reads_counts_only_if_asked_for(read_only, marked):
    server = MCPServer("python", [SERVER], read_only=read_only)
    agent, _ = scripted([tool_call("look"), tool_call("unsaid")], "Done.", tools=[server])
    with agent:
        agent("Go.")
    assert [each.tool_use["name"] for each in of_type(agent, h.ToolStartedEvent) if each.read_only] == marked


def test_approval_may_be_a_function_of_the_input():
    verdicts = [False]
    server = MCPServer("python", [SERVER], approval=lambda given: verdicts[0])
    agent, _ = scripted(tool_call("look"), "Done.", tool_call("look"), tools=[server])
    with agent:
        assert agent("Go.").stop_reason == "end_turn"
        verdicts[0] = None
        assert agent("Again.").stop_reason == "interrupt"


def test_exclude_instructions_and_approval_by_the_servers_hints():
    server = MCPServer("python", [SERVER], instructions=True, approval="destructive")
    calls = [tool_call(name) for name in ("look", "append", "wipe", "unsaid")]
    agent, model = scripted(calls, tools=[server], system_prompt="Work.")
    with agent:
        assert [asked.tool_use["name"] for asked in agent("Go.").interrupts] == ["wipe", "unsaid"]
        assert model.requests[0].system_prompt == "Work.\n\nLook before you wipe."
        assert_the_log_agrees(agent, model)

    agent, model = scripted("Hi.", tools=[MCPServer("python", [SERVER], exclude=["wipe", "unsaid"])])
    with agent:
        agent("Go.")
    assert (offered(model.requests[0]), model.requests[0].system_prompt) == (["look", "append"], None)
    agent, _ = scripted(tools=[MCPServer("python", [SERVER], exclude=["wpie"], optional=True)])
    with agent, pytest.raises(ConfigError, match="no tool 'wpie'"):
        agent("Go.")


def test_an_optional_server_that_is_down_is_logged_and_its_logs_verify_whether_it_is_up_or_not(caplog):
    port = free_port()

    def agent_on(*script, optional=True):
        server = MCPServer(
            url=f"http://127.0.0.1:{port}/mcp", optional=optional, instructions=True, defer=True
        )
        agent, model = scripted(*script, tools=[add, server])
        agent.add_hook(lambda event: h.Configure(hide_tools=["wipe"]), h.BeforeModelCallEvent)
        return agent, model

    with pytest.raises(ElsaiError, match="could not be reached"):
        agent_on(optional=False)[0]("Go.")
    agent, model = agent_on(ADD, ADD, "One.", tool_call("search_tools", query="files"), LOOK, "Two.")
    with agent:
        agent("Go.")
        assert of_type(agent, h.BeforeModelCallEvent)[0].settings.unavailable == (f"127.0.0.1:{port}",)
        assert caplog.text.count("goes on without it") == 1
        with listening("streamable-http", port):
            agent("Again.")
            assert results(agent)[-1][0] == "success"
            assert_the_log_agrees(agent, model)
    outcome = verify(agent.log, agent_on()[0])
    assert outcome.ok and "taken as recorded: look" in str(outcome)


def test_an_optional_server_that_hangs_is_not_waited_for_by_every_run(tmp_path):
    program = f"open({str(tmp_path / 'starts')!r}, 'a').write('.'); input(); input()"
    server = MCPServer("python", ["-c", program], optional=True, connect_timeout=2)
    with scripted("One.", "Two.", tools=[server])[0] as agent:
        assert [str(agent("Go.")) for _ in range(2)] == ["One.", "Two."]
    assert (tmp_path / "starts").read_text() == "."


def test_headers_may_be_a_function_and_auth_is_used():
    tokens = (f"Bearer token-{number}" for number in itertools.count())

    async def later():
        return {"Authorization": "Bearer later"}

    with listening("streamable-http") as url:
        seen = []
        for options in (
            {"headers": lambda: {"Authorization": next(tokens)}},
            {"headers": later},
            {"auth": httpx2.BasicAuth("a", "b")},
        ):
            with scripted(LOOK, LOOK, "Done.", tools=[MCPServer(url=url, **options)])[0] as agent:
                agent("Go.")
                seen.append({text for _, text in results(agent)})
        assert len(seen[0]) == 2 and seen[1:] == [{"Bearer later"}, {"Basic YTpi"}]
        with pytest.raises(ElsaiError, match="must return a dict of text"):
            scripted(tools=[MCPServer(url=url, headers=lambda: "Bearer")])[0]("Go.")


@pytest.mark.parametrize(
    "options",
    [
        {"approval": "all"},
        {"exclude": "wipe"},
        {"optional": "yes"},
        {"auth": "token"},
        {"instructions": "Hi."},
    ],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        MCPServer(url="http://127.0.0.1:1/mcp", **options)


# The files of other clients


def loaded(entry, script=()):
    Path("a.json").write_text(json.dumps({"tools": [{"mcp_config": ".mcp.json", **entry}]}))
    model = ScriptedModel(script)
    return load_agent("a.json", model=model), model


def test_the_servers_of_a_file_run_and_one_that_is_down_can_be_optional(folder, monkeypatch):
    monkeypatch.setenv("TOKEN", "from-the-environment")
    with listening("sse") as url:
        servers = {
            "near": {"command": "cmd", "args": ["/c", "python", SERVER], "autoApprove": ["look", "wipe"]},
            "old.one": {"type": "sse", "url": url, "headers": {"Authorization": "Bearer ${env:TOKEN}"}},
            "gone": {"command": "no-such-program"},
            "off": {"command": "${UNSET}", "disabled": True},
        }
        Path(".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        calls = [tool_call("near_look"), tool_call("old_one_look"), tool_call("near_wipe")]
        agent, _ = loaded({"prefix": True, "optional": True, "approval": "destructive"}, [calls])
        with agent:
            assert [asked.tool_use["name"] for asked in agent("Go.").interrupts] == ["near_wipe"]
        texts = {event.result["content"][0]["text"] for event in of_type(agent, h.AfterToolCallEvent)}
        assert texts == {"Looked.", "Bearer from-the-environment"}

        agent, _ = loaded({"servers": ["near", "old.one"]})
        with agent, pytest.raises(ConfigError, match=r"Two tools are named 'look'.*prefix"):
            agent("Go.")


OF_VS_CODE = """{
  // Servers, as "VS Code" has them.
  "inputs": [],
  "servers": {
    "files": {"type": "stdio", "command": "npx", "args": ["${workspaceFolder}/a,]", "//b"],
              "env": {"PORT": 80, "ON": true,},},
    /* "old": {} */
    "web": {"serverUrl": "https://example.test/mcp"},
  },
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_or_for_an_editor_loads(tmp_path, encoding):
    path = tmp_path / ".vscode" / "mcp.json"
    path.parent.mkdir()
    path.write_bytes(OF_VS_CODE.replace("\n", "\r\n").encode(encoding))
    files, web = (server.options for server in read_mcp_config(path, Variables(), None))
    assert files == {
        "command": "npx",
        "args": [f"{tmp_path}/a,]", "//b"],
        "env": {"PORT": "80", "ON": "true"},
        "cwd": tmp_path,
    }
    assert web == {"url": "https://example.test/mcp", "headers": {}}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('// A comment.\n{"mcpServers": {"a" {}}}', r"\.mcp\.json is not valid JSON.*line 2, column 21"),
        ("[" * 100_000, "nested too deeply"),
        ("{}", "under 'mcpServers'"),
        ('{"mcpServers": {"a": 7}}', r"\.mcp\.json: mcpServers\.a: It must be a mapping"),
        ('{"mcpServers": {"a": {}}}', r"mcpServers\.a: It needs a command or a url"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', r"mcpServers\.a: args must be a list"),
        (
            '{"mcpServers": {"a": {"command": "x", "env": {"K": "${UNSET}"}}}}',
            r"mcpServers\.a: .*UNSET is not set",
        ),
        ('{"servers": {"a": {"command": "x", "env": {"K": "${input:key}"}}}}', r"servers\.a: .*input:key"),
        ('{"mcpServers": {"a": {"type": "ws", "url": "ws://x"}}}', r"mcpServers\.a: The type 'ws'"),
        ('{"mcpServers": {"a": {"url": "example.test"}}}', r"\.mcp\.json: a: .*must start with http"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_is_named_with_its_place(folder, text, complaint):
    Path(".mcp.json").write_text(text)
    with pytest.raises(ConfigError, match=rf"a\.json: tools\[0\] \(line 1\): .*{complaint}"):
        loaded({})


def test_a_tool_that_was_turned_off_in_another_client_stays_off(folder):
    server = {"command": sys.executable, "args": [str(ROOT / "tests" / "mcp_server.py")]}
    names = []
    for choice in ({}, {"disabledTools": ["count", "long_gone"]}, {"includeTools": ["count"]}):
        Path(".mcp.json").write_text(json.dumps({"mcpServers": {"sums": server | choice}}))
        model = ScriptedModel(["Done."])
        Path("a.json").write_text(json.dumps({"tools": [{"mcp_config": ".mcp.json"}]}))
        with load_agent("a.json", model=model) as agent:
            agent("Go.")
        names.append(set(offered(model.requests[0])))
    assert names[1:] == [names[0] - {"count"}, {"count"}]


def test_an_approval_timeout_is_for_the_tools_that_need_approval():
    server = MCPServer("python", [SERVER], approval=["wipe"], approval_timeout=3600)
    with scripted([LOOK, tool_call("wipe")], tools=[server])[0] as agent:
        [asked] = agent("Go.").interrupts
    assert asked.tool_use["name"] == "wipe" and asked.expires is not None


@pytest.mark.parametrize(
    "options", [{"approval_timeout": 60}, {"approval_timeout": "1d", "approval": True}, {"retry_strategy": 3}]
)
def test_a_bad_approval_timeout_or_retry_strategy_is_refused_before_the_server_starts(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        MCPServer("python", [SERVER], **options)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"command": ["python", "server.py"]}, "its arguments go in args"),
        ({"command": "python", "args": ["--port", 80]}, "a list of texts"),
        ({"command": "python", "args": None}, "a list of texts"),
        ({"url": ["http://127.0.0.1"]}, "must start with http"),
    ],
)
def test_an_address_of_the_wrong_type_is_refused_at_once(options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        MCPServer(**options)
