"""Served runs that sleep, take signals and let their questions expire."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
import time_machine
from starlette.testclient import TestClient

from elsai import Agent, Worker, tool
from elsai.core.data.signals import MAX_SIGNAL_BYTES, MAX_SIGNALS
from elsai.errors import ExpiredError
from elsai.stores import MemoryStore
from elsai.temporal import Client
from tests.server import waiter
from tests.server.desk import OPERATOR
from tests.server.serving import ag_ui, ai_sdk_answer, items, operator_of, said
from tests.server.waiter import DAY
from tests.support import wait_until

S = "/agents/desk/sessions/s"
BOSSES = "/agents/desk/sessions/desk/boss/s"
START = datetime(2031, 3, 3, 9, tzinfo=UTC)
TOMORROW = "2031-03-04T09:00:00Z"


@pytest.fixture
def clock():
    with time_machine.travel(START, tick=False) as traveller:
        yield traveller


@contextmanager
def as_boss(**options):
    with TestClient(waiter.make_app(**options), "http://127.0.0.1", headers={"x-user": "boss"}) as client:
        yield client


@pytest.fixture
def boss(clock):
    with as_boss() as client:
        yield client


def run(client, prompt, path=S):
    return client.post(f"{path}/runs?wait=true", json={"prompt": prompt}).json()


def signal(client, name, value=None, path=BOSSES, key=None):
    headers = OPERATOR | ({"Idempotency-Key": key} if key else {}) if path == BOSSES else {}
    return client.post(f"{path}/signals/{name}", json={"value": value}, headers=headers)


def result_of(client, path=S):
    return items(client, path)[-1]["result"]


async def counts(flow, text):
    return await flow.wait("count", output_type=int)


# Sleeping


def test_a_request_and_a_stream_end_at_a_sleep_and_the_reply_is_there_after_the_wake(boss):
    result = run(boss, "call track")
    assert (result["stop_reason"], result["wake_at"]) == ("sleeping", TOMORROW)
    session = boss.get(S).json()
    call_id = session["messages"][-1]["content"][0]["toolUse"]["toolUseId"]
    assert session["status"] == "sleeping"
    assert [(wait["call_id"], wait["until"]) for wait in session["waits"]] == [(call_id, TOMORROW)]
    again = {"Last-Event-ID": str(session["seq"])}
    assert items(boss, S, headers=again) == [{"reset": True}, {"result": result}]

    assert signal(boss, "SECRET-signal", "Here.").status_code == 202
    assert items(boss, S, headers=again)[-1]["result"]["text"] == "Done."
    session = boss.get(S).json()
    assert said(session["messages"]) == ["call track", "track", "Here.", "Done."]
    assert (session["waits"], session["wake_at"]) == ([], None)


def test_a_prompt_is_told_that_the_run_sleeps_and_a_cancel_frees_the_session(boss):
    run(boss, "call track")
    refused = boss.post(f"{S}/runs", json={"prompt": "Hi."})
    assert (refused.status_code, "is sleeping" in refused.text) == (409, True)
    assert boss.post(f"{S}/cancel").status_code == 202
    assert result_of(boss)["stop_reason"] == "cancelled"
    assert run(boss, "Hi.")["text"] == "Hi."


def test_a_prompt_that_is_queued_behind_a_sleep_does_not_keep_a_stream_open():
    agent = Agent(workflow=counts, name="desk")
    with operator_of(agent) as client:
        run(client, "One.")
        agent.session("s").submit("Two.")
        assert client.get(S).json()["status"] == result_of(client)["stop_reason"] == "sleeping"


@pytest.mark.parametrize("name", ["snoop", "clerk"])
def test_a_caller_learns_nothing_of_a_hidden_wait_or_a_sub_agents(clock, name):
    with as_boss(clerks_tool=tool(name="refund")(waiter.snoop)) as boss:
        seen = [run(boss, f"call {name}"), boss.get(S).json()]
        assert [(each["waits"], each["wake_at"]) for each in seen] == [([], None)] * 2
        in_full = boss.get(BOSSES, headers=OPERATOR).json()
        assert (in_full["wake_at"], in_full["needs_resume"]) == ("2031-03-03T21:00:00Z", False)
        assert [wait["signal"] for wait in in_full["waits"]] == ["SECRET-other"]
        signal(boss, "SECRET-other", "SECRET value")
        seen += [items(boss, S), boss.get(S).json()]
    assert seen[-1]["status"] == "end_turn"
    assert "SECRET" not in json.dumps(seen)


def test_a_caller_does_not_learn_which_signal_never_came(boss, clock):
    run(boss, "call track")
    clock.shift(DAY)
    assert result_of(boss)["text"] == "Done."
    assert said(boss.get(S).json()["messages"])[2] == "What the call waited for did not come in time."


def test_a_request_waits_through_a_tools_backoff_whose_error_only_the_operator_sees(boss, clock):
    with ThreadPoolExecutor() as threads:
        request = threads.submit(run, boss, "call stumble")
        try:
            wait_until(lambda: boss.get(BOSSES, headers=OPERATOR).json().get("waits"))
            assert "SECRET exception" in boss.get(BOSSES, headers=OPERATOR).json()["waits"][0]["error"]
            wait_until(lambda: boss.get(S).json()["status"] == "sleeping")  # as a listing has it
            assert (boss.get(S).json()["waits"], request.done()) == ([], False)
            assert "is sleeping" in boss.post(f"{S}/runs", json={"prompt": "Hello?"}).json()["error"]
        finally:
            clock.shift(DAY)
        assert request.result(30)["stop_reason"] == "end_turn"
    assert "SECRET" not in boss.get(S).text


def test_a_backoff_does_not_keep_a_question_from_being_shown(boss):
    assert run(boss, "call stumble refund")["stop_reason"] == "interrupt"


# Signals


def test_only_the_operator_may_signal(boss):
    run(boss, "call track")
    assert signal(boss, "SECRET-signal", path=S).status_code == 403
    assert boss.get(S).json()["status"] == "sleeping"


def test_a_signal_counts_once_and_each_refusal_has_its_status():
    def send(value, key="k", name="count"):
        return client.post(f"{S}/signals/{name}", json={"value": value}, headers={"Idempotency-Key": key})

    with operator_of(Agent(workflow=counts, name="desk")) as client:
        assert send(1).status_code == 404
        run(client, "Go.")
        unfit = send("many")
        assert (unfit.status_code, "'count' is not valid" in unfit.text) == (400, True)
        assert send(1, name="n" * 201).status_code == 400
        assert send("x" * MAX_SIGNAL_BYTES).status_code == 413
        assert send(1).status_code == 202
        assert result_of(client)["output"] == 1
        assert [send(1).status_code, send(2).status_code, send(1, "new").status_code] == [202, 422, 409]


def test_one_signal_too_many_is_refused():
    agent = Agent(workflow=counts, name="desk")
    session = agent.session("s")
    session.submit("Go.", due=DAY)
    for _ in range(MAX_SIGNALS):
        session.signal("count", 1)
    with operator_of(agent) as client:
        assert signal(client, "count", 1, S).status_code == 429


def test_a_signal_may_be_named_like_a_route_and_a_session_like_the_signals():
    async def waits(flow, text):
        return await flow.wait("cancel")

    with operator_of(Agent(workflow=waits, name="desk")) as client:
        run(client, "Go.")
        assert run(client, "Go.", f"{S}%2Fsignals")["stop_reason"] == "sleeping"
        signal(client, "cancel", "Taken.", S)
        assert result_of(client)["text"] == "Taken."
        client.post(f"{S}%2Fsignals/cancel")
        assert result_of(client, f"{S}%2Fsignals")["stop_reason"] == "cancelled"


@pytest.mark.parametrize("name", ["orders/7", "a/signals/b", "/", "7/cancel", "100% é"])
def test_a_signals_name_may_have_slashes(name):
    async def waits(flow, text):
        return await flow.wait(name)

    with operator_of(Agent(workflow=waits, name="desk")) as client:
        path = f"{S}/signals/t"
        assert run(client, "Go.", path)["stop_reason"] == "sleeping"
        assert signal(client, quote(name, safe=""), "Taken.", path).status_code == 202
        assert result_of(client, path)["text"] == "Taken."


# Forks


def test_a_fork_of_a_sleeping_run_is_woken_only_once_it_is_resumed(clock):
    async def naps(flow, text):
        await asyncio.gather(flow.sleep("nap", DAY), flow.wait("go"))
        return "Up."

    agent = Agent(workflow=naps, name="desk")
    with operator_of(agent) as client:
        run(client, "Go.")
        name = client.post("/console/fork", json={"log": "s", "at": client.get(S).json()["seq"]}).json()[
            "log"
        ]
        fork = f"/agents/desk/sessions/{name}"
        clock.shift(DAY)
        assert [signal(client, "go", path=path).status_code for path in (fork, S)] == [202, 202]
        assert result_of(client)["text"] == "Up."
        asleep = result_of(client, fork)
        assert (asleep["stop_reason"], asleep["needs_resume"]) == ("sleeping", True)
        assert client.post("/console/log/resume", json={"log": "s", "run": 1}).status_code == 409
        assert client.post("/console/log/resume", json={"log": name, "run": 1}).status_code == 202
        assert result_of(client, fork)["text"] == "Up."


# Expiry


@pytest.mark.parametrize("name", ["refund", "clerk"])
def test_a_late_answer_is_told_that_the_question_expired_which_is_nobodys_denial(boss, clock, name):
    result = run(boss, f"call {name}")
    [question] = result["interrupts"]
    assert question["expires"] == result["wake_at"] == TOMORROW
    assert boss.get("/console/inbox", headers=OPERATOR).json()["questions"][0]["expires"] == TOMORROW
    answer = {"answers": {question["id"]: True}}
    clock.shift(DAY)
    refusals = [boss.post(f"{S}/runs", json=answer)]
    assert result_of(boss)["text"] == "Done."
    assert "Nobody answered in time." in said(boss.get(S).json()["messages"])
    run(boss, "Hi.")
    resume = [{"interruptId": question["id"], "status": "resolved", "payload": True}]
    refusals += [
        boss.post(f"{S}/runs", json=answer),
        boss.post("/agents/desk/ai-sdk", json=ai_sdk_answer(question["id"])),
        boss.post("/agents/desk/ag-ui", json=ag_ui("", resume=resume)),
    ]
    assert [(each.status_code, "has expired" in each.text) for each in refusals] == [(410, True)] * 4
    query = {"id": "desk/boss/s", "question": question["id"]}
    [asked] = boss.get("/console/questions", params=query, headers=OPERATOR).json()["questions"]
    assert (asked["answer"]["kind"], asked["answer"]["by"]) == ("expired", None)


def test_a_caller_gets_no_time_with_a_question_that_is_not_theirs(boss):
    boss.headers["x-user"] = "ada"
    result = run(boss, "call refund")
    assert (list(result["interrupts"][0]), result["wake_at"]) == (["id"], None)


# Results


@pytest.mark.parametrize("timeout", [None, DAY])
@pytest.mark.parametrize("live_objects", [None, {"user": "ada"}])
def test_a_watcher_is_told_whether_a_worker_will_wake_the_run(timeout, live_objects):
    async def waits(flow, text):
        return await flow.wait("go", timeout=timeout)

    async def last_item(session):
        return [item async for item in session.watch()][-1]

    agent = Agent(workflow=waits, name="desk")
    direct = agent("Go.", invocation_state=live_objects)
    assert direct.needs_resume == (live_objects is not None)
    assert asyncio.run(last_item(agent.session(agent.session_id)))["result"] == direct
    assert asyncio.run(last_item(agent.fork()))["result"].needs_resume


def test_a_submission_says_when_its_run_has_come_to_need_a_resume():
    async def asks_and_naps(flow, text):
        await flow.ask("ok", "Nap?")
        await flow.sleep("nap", DAY)

    agent = Agent(workflow=asks_and_naps, name="desk", store=MemoryStore())
    sent = agent.submit("Go.")
    Worker([agent]).run(once=True)
    [question] = sent.result(0).interrupts
    agent.resume({question.id: True}, invocation_state={"user": "ada"})
    assert (sent.result(0).stop_reason, sent.result(0).needs_resume) == ("sleeping", True)


# Against real stores and a real Temporal


async def invoice(flow, text):
    paid = await flow.wait("paid", output_type=int)
    await flow.sleep("cool-off", 0.3)
    try:
        await flow.ask("approve", "Book it?", timeout=0.3)
    except ExpiredError:
        return f"Nobody booked {paid}."


def assert_it_wakes_after_a_restart(agent, **options):
    path = f"/agents/{agent.name}/sessions/s"
    with operator_of(agent, **options) as client:
        assert run(client, "Go.", path)["stop_reason"] == "sleeping"
    with operator_of(agent, **options) as client:
        assert signal(client, "paid", 40, path).status_code == 202
        assert result_of(client, path)["stop_reason"] != "suspended"
    with operator_of(agent, **options) as client:
        wait_until(lambda: client.get(path).json()["status"] == "end_turn")
        assert result_of(client, path)["text"] == "Nobody booked 40."


def test_a_sleeping_run_outlives_its_server(sql_place):
    with Agent(workflow=invoice, name="desk", store=sql_place) as agent:
        assert_it_wakes_after_a_restart(agent)


@pytest.mark.xdist_group("temporal")
def test_on_temporal_it_does_too_and_the_client_can_signal(database, temporal):
    async def signal_from_a_client():
        client = await Client.connect(temporal.address, agent.store)
        assert (await client.wait(await client.submit(agent.name, "Go.", session_id="t"))).waits
        sent = await client.signal("t", "paid", 7, command_id="k")
        assert await client.signal("t", "paid", 7, command_id="k") == sent
        return await client.wait(sent)

    agent = Agent(workflow=invoice, name=f"desk-{os.urandom(4).hex()}", store=database)
    with agent, Worker([agent], temporal=temporal.address):
        assert_it_wakes_after_a_restart(agent, temporal=temporal.address)
        assert "paid" not in [wait.signal for wait in asyncio.run(signal_from_a_client()).waits]
