"""The two examples of what a model is shown: support for many tenants, and a long job."""

import json
import re
import subprocess
import sys

import pytest

from elsai import hooks as h
from elsai import load_agent
from elsai.core.data.frozen import json_size
from elsai.replay import read_log, verify
from elsai.replay._export import export_lines
from elsai.testing import ScriptedModel, tool_call
from tests.loopback import chat_call, chat_text, chunk, sse
from tests.support import ROOT, assert_requests_are_replayed, elsai_here, of_type, sql, wait_until

SUPPORT = ROOT / "specs" / "agents" / "support.yaml"
LONG_JOB = ROOT / "specs" / "agents" / "long_job.yaml"


def start(*arguments):
    return subprocess.Popen([sys.executable, "-m", "elsai", *map(str, arguments)], stdin=subprocess.DEVNULL)


@pytest.mark.xdist_group("temporal")
def test_a_tenants_run_is_killed_and_a_worker_goes_on_with_its_prompt_tools_and_database(
    server, database, temporal, folder, monkeypatch
):
    for name, value in {
        "ELSAI_MODEL": "openai:mock",
        "OPENAI_BASE_URL": server.url,
        "ELSAI_STORE": database,
    }.items():
        monkeypatch.setenv(name, value)
    server.will(chat_call("order_status", order=7), sse(chunk(content="Let me"), then="stall"))
    of_acme = ["--label", "tenant=acme", "--label", "caller=ada"]
    of_globex = ["--label", "tenant=globex", "--label", "caller=bo"]
    processes = [start("run", SUPPORT, "Refund order 7.", "--session", "t-7", *of_acme)]
    try:
        wait_until(lambda: len(server.requests) == 2)
        processes[0].kill()
        server.will(chat_call("refund", order=7, amount=40), chat_text("Refunded."))
        processes.append(start("worker", SUPPORT, "--temporal", temporal.address))
        submit = ["submit", "support", "--temporal", temporal.address, "--wait"]
        assert elsai_here(*submit, "--retry", "--session", "t-7").stdout == "Refunded.\n"

        server.will(
            chat_call("refund", order=8, amount=5), chat_call("order_status", order=8), chat_text("No.")
        )
        elsai_here(*submit, "Refund order 8.", "--session", "t-8", *of_globex)
        assert (
            "never changes"
            in elsai_here(*submit, "Hi.", "--session", "t-8", "--label", "tenant=acme", code=2).stderr
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()

    requests = [request.json for request in server.requests]
    shown = [
        (each["messages"][0]["content"], [tool["function"]["name"] for tool in each["tools"]])
        for each in requests
    ]
    for_acme = (shown[0][0], ["order_status", "refund", "remember", "forget"])
    assert for_acme[0].startswith("Use a tool to answer.\n\nYou help the customers of Acme Kettles.")
    assert shown[:4] == [for_acme] * 4
    assert all(
        re.search("Globex.*cannot give", prompt, re.S) and tools == ["order_status", "remember", "forget"]
        for prompt, tools in shown[4:]
    )
    assert requests[-1]["messages"][-1]["content"] == "Order 8 is being packed."
    assert sql(".elsai/acme.db", "SELECT number, amount FROM refunds") == [(7, 40)]
    assert sql(".elsai/globex.db", "SELECT * FROM refunds") == []
    assert of_type(read_log(database, "t-7"), h.ResumedEvent)
    for log in ("t-7", "t-8"):
        elsai_here("verify", SUPPORT, log, "--live-tools")
    assert json.loads(elsai_here("request", "t-8", "--json").stdout)["system_prompt"] == shown[-1][0]


def audit(turns):
    """The script of an auditor who uses everything that it has."""

    def search_the_ledger(request):
        seq = int(re.search(r"seq=(\d+)", str(request.messages[-1]))[1])
        return tool_call("read_result", seq=seq, search="missing")

    script = [
        tool_call("read_skill", name="audit"),
        tool_call("read_skill", name="audit", path="references/report.md"),
        tool_call("stock_ledger"),
        search_the_ledger,
    ]
    for aisle in range(1, turns):
        script += [
            tool_call("search_tools", query=f"count aisle {aisle * 3}"),
            tool_call(f"count_aisle_{aisle * 3}", shelf=2),
            tool_call("order_status", order=aisle),
        ]
    return [*script[: turns - 1], "Item 071234 is missing."]


def test_a_long_job_keeps_its_task_and_its_requests_and_log_stay_in_proportion(tmp_path):
    model = ScriptedModel(audit(300))
    with load_agent(LONG_JOB, model=model, store=tmp_path / "log.db") as agent:
        result = agent("Audit the warehouse.")
        log = agent.log
        assert (result.stop_reason, result.metrics.turns) == ("end_turn", 300)
        assert not any(tool.errors for tool in result.metrics.tools.values())
        assert verify(log, agent, live_tools=True).ok
    assert "071234: MISSING" in str(model.requests[4].messages[-1])
    assert max(json_size(event.result) for event in of_type(log, h.AfterToolCallEvent)) > 5_000_000

    last = model.requests[-1]
    assert last.messages[0]["content"] == [{"text": "Audit the warehouse."}]
    assert "Count each aisle once." in last.system_prompt and "missing items first" in last.system_prompt
    sizes = [json_size([list(each.messages), each.system_prompt, each.tools]) for each in model.requests]
    assert max(sizes) < 20_000

    starts = [event.seq for event in of_type(log, h.BeforeModelCallEvent)]
    second, third = (sum(map(len, export_lines(log[starts[a] : starts[a + 99]]))) for a in (100, 200))
    assert third < 1.05 * second
    assert_requests_are_replayed(log, model, every=37)
