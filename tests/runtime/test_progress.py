"""Progress, and sub-agents' pieces, in a stream."""

import json
import sys

import pytest

from elsai import Agent, ToolContext
from elsai import hooks as h
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import MCPServer
from tests.support import ROOT, of_type, results, scripted, streamed


def scan(context: ToolContext) -> str:
    for done in range(1, 4):
        context.progress(f"{done} of 3 files", done=done, total=3)
    return "Scanned."


async def scan_async(context: ToolContext) -> str:
    return scan(context)


@pytest.mark.parametrize("function", [scan, scan_async])
def test_progress_is_streamed_in_order_before_the_result_and_never_logged(function):
    name = function.__name__
    agent, _ = scripted(tool_call(name), "Done.", tools=[function])
    items = streamed(agent, "Go.", events=True)
    during = [item for item in items if "progress" in item or type(item.get("event")) is h.AfterToolCallEvent]
    call = {"toolUseId": "call_1_0", "name": name}
    assert during[:-1] == [
        {"progress": call | {"message": f"{done} of 3 files", "done": done, "total": 3}} for done in (1, 2, 3)
    ]
    assert "of 3 files" not in str(agent.log)


def test_progress_after_the_call_has_ended_is_dropped():
    contexts = []

    def leak(context: ToolContext) -> None:
        contexts.append(context)

    def late(request):
        contexts[0].progress("Too late.")
        return "Done."

    agent, _ = scripted(tool_call("leak"), late, tools=[leak])
    assert not [item for item in streamed(agent, "Go.") if "progress" in item]
    contexts[0].progress("Later still.")


@pytest.mark.parametrize("arguments", [(7,), ("Half.", "1"), ("Half.", 1, float("nan"))])
def test_bad_progress_is_the_tools_error(arguments):
    def work(context: ToolContext) -> None:
        context.progress(*arguments)

    agent, _ = scripted(tool_call("work"), "Done.", tools=[work])
    agent("Go.")
    [(status, text)] = results(agent)
    assert status == "error"
    assert "done and total as numbers" in text


def test_a_real_mcp_server_reports_progress():
    server = MCPServer(sys.executable, [str(ROOT / "tests" / "mcp_server.py")], include=["count"])
    agent, _ = scripted(tool_call("count"), "Done.", tools=[server])
    with agent:
        reports = [item["progress"] for item in streamed(agent, "Go.") if "progress" in item]
    assert [(report["message"], report["done"], report["total"]) for report in reports] == [
        ("Counted 1.", 1, 2),
        ("Counted 2.", 2, 2),
    ]


def test_the_pieces_of_sub_agents_arrive_at_any_depth_as_plain_json():
    inner = Agent(ScriptedModel([tool_call("scan"), "All clear."]), tools=[scan], name="inner")
    middle = Agent(
        ScriptedModel([tool_call("inner", prompt="Scan."), "It is clear."]),
        tools=[inner.as_tool()],
        name="middle",
    )
    agent, _ = scripted(tool_call("middle", prompt="Check."), "Done.", tools=[middle.as_tool()])
    items = streamed(agent, "Go.", events=True)
    pieces = [item["child"] for item in items if "child" in item]
    assert json.loads(json.dumps(pieces)) == pieces
    [ended] = of_type(agent, h.AfterToolCallEvent)
    assert {(piece["toolUseId"], piece["session_id"]) for piece in pieces} == {("call_1_0", ended.child)}
    of_middle = [piece["item"] for piece in pieces]
    of_inner = [item["child"]["item"] for item in of_middle if "child" in item]
    texts = ["".join(item.get("data", "") for item in some) for some in (items, of_middle, of_inner)]
    assert texts == ["Done.", "It is clear.", "All clear."]
    assert [item["progress"]["done"] for item in of_inner if "progress" in item] == [1, 2, 3]
