"""Tools from a real MCP server, over stdio and HTTP."""

import gc
import os
import subprocess
import sys

import pytest

from elsai.errors import ConfigError, ElsaiError
from elsai.testing import tool_call
from elsai.tools import MCPServer
from tests.servers import free_port, listens
from tests.support import ROOT, results, scripted, wait_until

SERVER = str(ROOT / "tests" / "mcp_server.py")
PID = tool_call("pid")


def lives(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def test_a_stdio_server_is_shared_by_sessions_and_ends_with_the_agent(monkeypatch):
    monkeypatch.setenv("UNSHARED", "private")
    calls = [
        PID,
        tool_call("math_add", a=1, b=2),
        tool_call("math_add", a="x"),
        *map(tool_call, ("fail", "token", "picture")),
    ]
    agent, _ = scripted(calls, ".", PID, ".", tools=[MCPServer("python", [SERVER], env={"TOKEN": "given"})])
    with agent:
        agent("Go.")
        with agent.session() as sibling:
            sibling("Go.")
        (_, pid), added, invalid, failed, token, _ = results(agent)
        assert (lives(pid), results(sibling)) == (True, [("success", pid)])
    assert not lives(pid)
    assert added == ("success", "3")
    assert invalid[0] == "error"
    assert failed[0] == "error"
    assert token == ("success", "given None")
    assert agent.messages[2]["content"][-1]["toolResult"]["content"] == [
        {"image": {"format": "png", "source": {"bytes": "UE5H"}}}
    ]


def test_a_servers_tools_can_be_chosen_prefixed_and_put_behind_approval():
    server = MCPServer("python", [SERVER], include=["pid", "math.add"], prefix="shop", approval=["pid"])
    agent, model = scripted([tool_call("shop_pid"), tool_call("shop_math_add", a=1, b=1)], tools=[server])
    with agent:
        assert [asked.tool_use["name"] for asked in agent("Go.").interrupts] == ["shop_pid"]
    assert [spec.name for spec in model.requests[0].tools] == ["shop_math_add", "shop_pid"]
    with (
        scripted(tools=[MCPServer("python", [SERVER], approval=["pdi"])])[0] as agent,
        pytest.raises(ConfigError, match="pdi"),
    ):
        agent("Go.")


def test_a_server_that_dies_gives_an_error_result_and_is_started_again():
    with scripted(PID, tool_call("die"), PID, ".", tools=[MCPServer("python", [SERVER])])[0] as agent:
        agent("Go.")
    (_, first), died, (status, second) = results(agent)
    assert died[0] == "error" and "outcome is unknown" in died[1]
    assert status == "success" and first != second and not lives(second)


def test_a_server_that_is_dropped_without_close_is_ended():
    agent, _ = scripted(PID, ".", tools=[MCPServer("python", [SERVER])])
    agent("Go.")
    [(_, pid)] = results(agent)
    del agent
    wait_until(lambda: (gc.collect(), not lives(pid))[1])


def test_a_server_that_hangs_gives_an_error_result_and_is_ended():
    with scripted(PID, tool_call("hang"), ".", tools=[MCPServer("python", [SERVER], timeout=2)])[0] as agent:
        agent("Go.")
        (_, pid), (_, hung) = results(agent)
        assert "timed out" in hung
        wait_until(lambda: not lives(pid))


@pytest.mark.parametrize(
    "options",
    [
        {"command": "no-such-program", "args": ["--key", "hunter2-secret"]},
        {"command": "python", "args": ["-c", "pass"]},
        {"command": "python", "args": ["-c", "import time; time.sleep(1000)"], "connect_timeout": 0.5},
        {"url": "http://127.0.0.1:{port}/mcp?key=hunter2-secret"},
    ],
)
def test_a_server_that_cannot_be_reached_fails_the_call_before_anything_is_logged(options):
    options = {
        key: value.format(port=free_port()) if key == "url" else value for key, value in options.items()
    }
    with (
        scripted(tools=[MCPServer(**options)])[0] as agent,
        pytest.raises(ElsaiError, match="could not be reached") as raised,
    ):
        agent("Go.")
    assert "hunter2" not in str(raised.value)
    assert not agent.log


def test_an_http_server_gets_its_headers_and_its_death_gives_error_results():
    port = free_port()
    with subprocess.Popen([sys.executable, SERVER, str(port)]) as child:
        try:
            wait_until(lambda: listens(port))
            server = MCPServer(url=f"http://127.0.0.1:{port}/mcp", headers={"X-Token": "given"})
            with scripted(tool_call("token"), tool_call("die"), PID, ".", tools=[server])[0] as agent:
                agent("Go.")
        finally:
            child.kill()
    assert [status for status, _ in results(agent)] == ["success", "error", "error"]
    assert results(agent)[0][1] == "given"
