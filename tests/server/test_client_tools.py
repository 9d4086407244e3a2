"""Tools that a caller's client runs, on elsai's own routes."""

from datetime import UTC, datetime

import pytest
import time_machine
from starlette.testclient import TestClient

from elsai import Agent
from elsai.hooks import AfterToolCallEvent, Replace
from elsai.server import create_app
from elsai.tools import Tool
from tests.server.desk import TOKEN, Obedient, authenticate, refund
from tests.server.serving import said
from tests.server.waiter import DAY, track

SESSION = "/agents/desk/sessions/s"


def add_a_secret(event: AfterToolCallEvent):
    return Replace("SECRET") if event.tool_use["name"] == "locate" else None


def make_app():
    def in_the_browser(name, **options):
        return Tool.from_schema(name, "Ask the browser.", {}, client=True, **options)

    clerk = Agent(Obedient(), tools=[in_the_browser("refund")], name="clerk")
    clients = [in_the_browser("locate"), in_the_browser("paint"), in_the_browser("erase", approval=True)]
    desk = Agent(
        Obedient(), tools=[*clients, track, refund, clerk.as_tool()], hooks=[add_a_secret], name="desk"
    )
    return create_app([desk], token=TOKEN, authenticate=authenticate, may_answer=lambda *_: True)


@pytest.fixture
def ada():
    with TestClient(make_app(), "http://127.0.0.1", headers={"x-user": "ada"}) as client:
        yield client


def run(client, status=200, headers=None, **body):
    response = client.post(f"{SESSION}/runs?wait=true", json=body, headers=headers)
    assert response.status_code == status, response.text
    return response.json()


def conversation(client):
    return said(client.get(SESSION).json()["messages"])


def test_a_caller_gets_the_calls_and_gives_each_its_result_once(ada):
    locate, paint = run(ada, prompt="call locate paint")["waits"]
    assert (locate["client"], locate["name"], locate["input"]) == (True, "locate", {"order": 7})
    assert "client's result" in run(ada, 409, prompt="Hello?")["error"]
    here = {locate["call_id"]: {"result": {"city": "Oslo"}}}
    assert run(ada, results=here)["waits"] == [paint] == run(ada, results=here)["waits"]
    run(ada, 409, results={locate["call_id"]: {"result": "Elsewhere"}})
    assert run(ada, results={paint["call_id"]: {"error": "No canvas."}})["text"] == "Done."
    assert conversation(ada)[1:] == ["locate", "paint", '{"city":"Oslo"}', "No canvas.", "Done."]


def test_a_result_ends_no_other_wait_and_no_other_callers_call(ada):
    [locate] = run(ada, prompt="call locate track")["waits"]
    operator = {"authorization": f"Bearer {TOKEN}", "x-user": ""}
    in_full = ada.get("/agents/desk/sessions/desk/ada/s", headers=operator).json()
    assert said(in_full["messages"][1:]) == ["track", "locate"]
    other = in_full["waits"][1]
    seq = other["id"].removeprefix("wait-")
    for call_id in (other["id"], other["call_id"], f"elsai-{seq}-SECRET-signal", f"elsai-{seq}-client-00"):
        run(ada, 409, results={call_id: {"result": 1}})

    result = {locate["call_id"]: {"result": 1}}
    run(ada, 404, {"x-user": "bob"}, results=result)
    run(ada, 200, {"x-user": "bob"}, prompt="call locate track")
    run(ada, 409, {"x-user": "bob"}, results=result)
    for unfit, status in [("Oslo", 400), ({"error": 1}, 400), ({"result": "x" * 2**20}, 413)]:
        run(ada, status, results={locate["call_id"]: unfit})
    assert ada.get(SESSION).json()["waits"] == [locate]


def test_a_result_after_the_timeout_or_a_cancel_is_refused(ada):
    [cancelled] = run(ada, prompt="call locate")["waits"]
    ada.post(f"{SESSION}/cancel")
    run(ada, 410, results={cancelled["call_id"]: {"result": 1}})
    assert conversation(ada)[-1] == "The call's outcome is unknown."

    [late] = run(ada, prompt="call locate")["waits"]
    with time_machine.travel(datetime.now(UTC) + DAY):
        run(ada, 410, results={late["call_id"]: {"result": 1}})


def test_a_sub_agents_call_is_shown_and_one_that_needs_approval_only_then(ada):
    [call] = run(ada, prompt="call clerk")["waits"]
    assert run(ada, results={call["call_id"]: {"result": "Paid."}})["text"] == "Done."
    paused = run(ada, prompt="call erase")
    assert paused["waits"] == []
    [call] = run(ada, answers={paused["interrupts"][0]["id"]: True})["waits"]
    run(ada, results={call["call_id"]: {"result": "Gone."}})
    assert conversation(ada) == [
        *("call clerk", "refund", "Paid.", "Done."),
        *("call erase", "erase", "Approved.", "erase", "Gone.", "Done."),
    ]
