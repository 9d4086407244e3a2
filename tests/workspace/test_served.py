"""Workspaces behind a server, whose callers and tenants share nothing."""

import asyncio
import json
import sys

import pytest
from starlette.testclient import TestClient

from elsai import Agent
from elsai.core.data.messages import text_of
from elsai.errors import ConfigError
from elsai.server import create_app
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace
from tests.server.serving import ag_ui, ai_sdk, operator_of
from tests.server.tenants import as_, authenticate
from tests.support import ROOT, wait_until
from tests.workspace.agents import contents_in, make

S = "/agents/coder/sessions/s"


class Literal:
    """Makes the call that a prompt has as JSON, and then repeats its result."""

    def stream(self, request):
        last = request.messages[-1]
        if results := [block["toolResult"] for block in last["content"] if "toolResult" in block]:
            return ScriptedModel([text_of(results[0])]).stream(request)
        name, arguments = json.loads(last["content"][-1]["text"])
        return ScriptedModel([tool_call(name, **arguments)]).stream(request)


def asking(name, **arguments):
    return json.dumps([name, arguments])


def writing(path, content="x"):
    return asking("write_file", path=path, content=content)


def coder(*tools, name="coder", **options):
    return Agent(Literal(), tools=tools, name=name, **options)


def serve(agent):
    return TestClient(create_app([agent], authenticate=authenticate, token="dummy"), "http://127.0.0.1")


def run(client, who, prompt):
    return client.post(f"{S}/runs?wait=true", json={"prompt": prompt}, headers=as_(who))


def files_of(agent, caller="ada"):
    return dict(agent.session(f"coder/{caller}/s").files())


def steps_into(agent):
    async def work(flow, prompt):
        return str(await flow.step("code", agent, prompt))

    return Agent(workflow=work, name="coder")


@pytest.mark.parametrize("place", ["own", "sub-agent", "member"])
def test_a_server_with_callers_refuses_one_writable_folder(tmp_path, place):
    inner = coder(Workspace(tmp_path, shell=False), name="inner")
    agent = {"own": inner, "sub-agent": coder(inner.as_tool()), "member": coder(handoffs=[inner])}[place]
    with pytest.raises(ConfigError, match=r"'inner' writes in one folder.*template"):
        create_app([agent], authenticate=authenticate)


def test_a_step_that_is_known_only_as_it_runs_is_refused_then_unless_the_token_asks(tmp_path):
    folder = make(tmp_path / "shared", {})
    agent = steps_into(coder(Workspace(folder, shell=False), name="inner"))
    with serve(agent) as client:
        assert run(client, "ada", writing("a")).json()["stop_reason"] == "error"
        body = {"agent": "coder", "text": writing("b")}
        log = client.post("/console/chat", json=body, headers=as_("sam")).json()["log"]
        path = f"/agents/coder/sessions/{log}"
        wait_until(lambda: client.get(path, headers=as_("sam")).json()["status"] == "error")
        assert "writes in one folder" in client.get(path, headers=as_("sam")).json()["error"]
        in_adas = "/agents/coder/sessions/coder/ada/s/runs?wait=true"
        client.post(in_adas, json={"prompt": writing("c")}, headers=as_("dummy"))
        assert contents_in(folder) == {}
        run(client, "dummy", writing("d"))
    assert contents_in(folder) == {"d": b"x"}


def test_the_rewind_route_takes_files_back_unless_it_is_told_not_to(tmp_path):
    agent = coder(Workspace(tmp_path, shell=False))
    with operator_of(agent) as client:
        for name, body in (("gone", {}), ("kept", {"files": False})):
            run(client, "dummy", writing(name))
            key = {"Idempotency-Key": name}
            assert client.post(f"{S}/rewind", json=body, headers=key).status_code == 202
        assert client.post(f"{S}/rewind", json={}, headers=key).status_code == 422
        assert client.post(f"{S}/rewind", json={"files": "no"}).status_code == 400
    assert contents_in(tmp_path) == {"kept": b"x"}


@pytest.mark.parametrize(("route", "body"), [("ag-ui", ag_ui), ("ai-sdk", ai_sdk)])
def test_an_edit_in_a_chat_client_takes_a_private_workspace_back(route, body):
    agent = coder(Workspace(shell=False))
    with serve(agent) as client:
        for name in ("first", "second"):
            response = client.post(f"/agents/coder/{route}", json=body(writing(name)), headers=as_("ada"))
            assert response.status_code == 200
            assert files_of(agent) == {name: b"x"}


def test_a_regenerated_answer_begins_from_the_files_as_they_were():
    agent = coder(Workspace())
    body = ai_sdk(asking("shell", command="echo once >> tally"))
    with serve(agent) as client:
        for more in ({}, {"trigger": "regenerate-message"}):
            client.post("/agents/coder/ai-sdk", json=body | more, headers=as_("ada"))
    assert agent.session("coder/ada/s").log[-1].invocation == 2
    assert files_of(agent) == {"tally": b"once\n"}


def test_nobody_gets_the_files_of_another_tenant():
    agent = coder(Workspace(shell=False))
    with serve(agent) as client:
        run(client, "ada", writing("plan", "ADA-SECRET"))
        assert "ADA-SECRET" not in run(client, "bob", asking("read_file", path="plan")).text
        for who, status in (("sam", 200), ("gus", 404), ("bob", 403)):
            response = client.get("/console/log?id=coder/ada/s", headers=as_(who))
            assert (response.status_code, "+ADA-SECRET" in response.text) == (status, status == 200)


def test_no_caller_or_tenants_operator_learns_where_a_folder_is(tmp_path, caplog):
    folders = [make(tmp_path / f"HOST-{name}", {"a": "text"}) for name in ("one", "two")]
    reader = coder(Workspace(folders[1], read_only=True), name="reader")
    agent = coder(Workspace(folders[0], read_only=True), reader.as_tool())
    with serve(agent) as client:
        told = [run(client, "ada", asking("read_file", path=path)).text for path in ("a", "../x", "no")]
        assert "text" in told[0] and "leads out" in told[1]
        assert "HOST-two" in client.get("/console/log?id=coder/ada/s", headers=as_("dummy")).text
        folders[0].rename(tmp_path / "moved")
        told.append(run(client, "ada", asking("read_file", path="a")).text)
        path = "/agents/coder/sessions/coder/ada/s"
        told.append(client.post(f"{path}/runs?wait=true", json={"prompt": "x"}, headers=as_("sam")).text)
        for route in (
            path,
            "/console/log?id=coder/ada/s",
            "/console/log/offer?id=coder/ada/s",
            "/console/logs",
        ):
            told.append(client.get(route, headers=as_("sam")).text)
    assert "The workspace cannot be used" in str(told)
    assert "HOST-" not in str(told)
    assert "HOST-one is not a folder" in caplog.text


def test_the_one_local_caller_of_elsai_mcp_may_work_in_a_folder(folder):
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client

    spec = {
        "name": "coder",
        "model": {"use": f"{__name__}:Literal"},
        "tools": [{"workspace": {"path": "repo", "shell": False}}],
    }
    make(folder, {"a.json": json.dumps(spec), "repo/old": ""})
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "elsai", "mcp", "a.json"], env={"PYTHONPATH": str(ROOT)}
    )

    async def call():
        with open("stderr", "w") as errors:
            async with Client(stdio_client(server, errors)) as client:
                await client.call_tool("coder", {"prompt": writing("new")})

    asyncio.run(call())
    assert contents_in(folder / "repo") == {"old": b"", "new": b"x"}
