"""A run outlives its server."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import attrs
import httpx2
import pytest

from elsai import Agent
from elsai import hooks as h
from elsai.core.data.frozen import FrozenDict
from elsai.replay import read_log
from elsai.runtime import copy_log
from elsai.server import create_app
from elsai.stores import SQLiteStore
from tests.loopback import chat_call, chat_text
from tests.server.desk import OPERATOR, STORY, TOKEN, authenticate, ledger, make_app, mounted
from tests.server.serving import (
    ai_sdk,
    client_of,
    events_in,
    in_a_process,
    in_a_thread,
    items,
    operator_of,
    said,
)
from tests.support import ROOT, elsai, of_type, wait_until

S = "/agents/desk/sessions/s"


@pytest.mark.parametrize(
    ("prompt", "conversation"),
    [
        ("call ship", ["call ship", "ship", "The call's outcome is unknown.", "Done."]),
        ("story", ["story", STORY]),
    ],
)
def test_a_server_is_killed_in_a_tool_or_a_reply_and_the_other_finishes(
    folder, sql_place, prompt, conversation
):
    with in_a_process(sql_place) as (doomed, first), in_a_process(sql_place) as (_, second):
        first.post(f"{S}/runs", json={"prompt": prompt})
        seen = []
        with suppress(httpx2.TransportError), first.stream("GET", f"{S}/stream") as response:
            for last_id, item in events_in(response):  # noqa: B007 (the last one is wanted)
                seen.append(item)
                if len(seen) == 2:
                    wait_until(ledger)
                    doomed.kill()
        doomed.wait()
        Path("go").touch()
        seen += items(second, S, headers={"Last-Event-ID": str(last_id)})
    assert said([item["message"] for item in seen if "message" in item]) == conversation
    assert seen[-1]["result"]["stop_reason"] == "end_turn"
    assert [line[0] for line in ledger()] == (["ship"] if "ship" in prompt else ["telling"] * 2)


def test_sigterm_lets_a_mounted_apps_tool_finish_and_ends_its_streams(folder):
    with in_a_process("log.db") as (process, client):
        with client.stream("POST", "/agents/desk/ai-sdk", json=ai_sdk("call ship")) as response:
            wait_until(ledger)
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: client.get("/health").status_code == 503)
            assert client.post(f"{S}2/runs", json={"prompt": "Hi."}).status_code == 503
            Path("go").touch()
            assert "Reconnect" in [item for _, item in events_in(response)][-1]["errorText"]
        process.wait(30)
    assert [(info.session_id, info.status) for info in SQLiteStore("log.db").logs()] == [
        ("desk/ada/s", "abandoned")
    ]
    with in_a_process("log.db") as (_, client):
        items(client, S)
        assert said(client.get(S).json()["messages"]) == ["call ship", "ship", "Shipped.", "Done."]
    assert len(ledger()) == 1


@pytest.mark.parametrize("prompt", ["story", "call ship"])
def test_a_mounted_app_whose_event_loop_just_ends_cancels_nothing(folder, prompt):
    with in_a_thread(mounted(make_app("log.db"))) as url, client_of(f"{url}/api") as client:
        client.post(f"{S}/runs", json={"prompt": prompt})
        wait_until(ledger)
    assert isinstance(read_log("log.db", "desk/ada/s")[-1], h.BeforeModelCallEvent | h.ToolStartedEvent)


def test_only_what_a_server_began_here_is_taken_up(folder, serve):
    with in_a_thread(make_app("log.db")) as url, client_of(url) as client:
        client.post(f"{S}/runs", json={"prompt": "story"})
        wait_until(ledger)
    store = SQLiteStore("log.db")
    served = read_log(store, "desk/ada/s")
    Agent(store=store, session_id="desk/ada/s").fork(session_id="fork")
    copy_log(
        [attrs.evolve(each, metadata=FrozenDict()) if each is served[1] else each for each in served],
        store,
        "script",
    )
    elsai("export", "desk/ada/s", "-o", "run.jsonl", "--store", "log.db")
    elsai("import", "run.jsonl", "--store", "other.db")
    Path("go").touch()

    elsewhere = serve("other.db")
    assert items(serve(), S)[-1]["result"]["text"] == STORY
    assert items(elsewhere, S)[-1]["result"]["stop_reason"] == "suspended"
    assert elsewhere.get(S).json()["status"] == "abandoned"
    assert {info.session_id for info in store.find(status="abandoned")} == {"fork", "script"}


def test_after_ten_takeovers_with_no_progress_the_run_is_cancelled(folder):
    for tries in range(1, 12):
        with in_a_thread(make_app("log.db")) as url, client_of(url) as client:
            if tries == 1:
                client.post(f"{S}/runs", json={"prompt": "story"})
            wait_until(lambda tries=tries: len(ledger()) == tries)
    with in_a_thread(make_app("log.db")) as url, client_of(url) as client:
        assert items(client, S)[-1]["result"]["stop_reason"] == "cancelled"
    assert len(of_type(read_log("log.db", "desk/ada/s"), h.ResumedEvent)) == 10


def test_the_command_serves_a_file_on_sqlite_and_prints_a_link_that_logs_in(folder, server):
    server.will(chat_call("refund", order=7, amount=40), chat_text("Paid."))
    command = [sys.executable, "-m", "elsai", "serve", ROOT / "specs/agents/refunds.yaml", "--port", "0"]
    environment = os.environ | {"ELSAI_MODEL": "openai:mock", "OPENAI_BASE_URL": server.url}
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stderr.readline().startswith("Serving refunds, with the logs in ")
            url, token = re.search(r"(http\S+)/#token=(\S+)", process.stderr.readline()).groups()
            with client_of(url) as client:
                client.headers["Authorization"] = f"Bearer {token}"
                path = "/agents/refunds/sessions/s/runs?wait=true"
                [question] = client.post(path, json={"prompt": "Refund."}).json()["interrupts"]
                assert client.post(path, json={"answers": {question["id"]: True}}).json()["text"] == "Paid."
            assert "Cannot listen" in elsai("serve", "--port", url.rpartition(":")[2], code=2).stderr
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30) == ("", "")
        finally:
            process.kill()
    assert read_log(".elsai/log.db", "s")[-1].stop_reason == "end_turn"


@pytest.mark.xdist_group("temporal")
def test_with_temporal_the_workers_run_and_the_server_only_follows(serve, database, temporal):
    boss = serve(database, temporal=temporal.address)
    boss.headers["x-user"] = "boss"
    once = {"json": {"prompt": "call refund"}, "headers": {"Idempotency-Key": "once"}}
    assert [boss.post(f"{S}/runs", **once).json() for _ in range(2)] == [{"seq": 0}] * 2
    assert boss.get(S).json()["status"] == "running"
    assert boss.post(f"{S}/runs", json={"prompt": "Hi."}).status_code == 409

    command = [
        sys.executable,
        "-m",
        "elsai",
        "worker",
        "tests.server.desk:desk",
        "--temporal",
        temporal.address,
    ]
    environment = os.environ | {"ELSAI_STORE": database, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment) as worker:
        try:
            [question] = items(boss, S)[-1]["result"]["interrupts"]
            assert (
                boss.post(f"{S}/runs?wait=true", json={"answers": {question["id"]: True}}).json()["text"]
                == "Done."
            )
            assert "Hello." in boss.post("/agents/desk/ai-sdk", json=ai_sdk("Hello.")).text
            regenerate = ai_sdk("Hello.") | {"trigger": "regenerate-message"}
            assert "Hello." in boss.post("/agents/desk/ai-sdk", json=regenerate).text
            assert len(of_type(read_log(database, "desk/boss/s"), h.RewoundEvent)) == 1
            at = of_type(read_log(database, "desk/boss/s"), h.BeforeInvocationEvent)[-1].seq
            fork = {"log": "desk/boss/s", "at": at, "system_prompt": "You are a pirate."}
            name = boss.post("/console/fork", json=fork, headers=OPERATOR).json()["log"]
            forked = items(boss, f"/agents/desk/sessions/{name}", headers=OPERATOR)[-1]["result"]
            assert forked["text"] == "Hello. (as a pirate)"
            seq = boss.post(f"{S}/runs", json={"prompt": "story"}).json()["seq"]
            wait_until(lambda: len(ledger()) == 2)
            boss.post(f"{S}/cancel")
            assert items(boss, S, params={"after": seq})[-1]["result"]["stop_reason"] == "cancelled"
        finally:
            worker.kill()
    assert ledger() == [["refund-7", str(worker.pid)], ["telling", str(worker.pid)]]
    assert read_log(database, "desk/boss/s")[0].labels["caller"] == "boss"


def test_a_second_signal_does_not_wait_for_a_tool(folder):
    with in_a_process("log.db") as (process, client):
        client.post(f"{S}/runs", json={"prompt": "call ship"})
        wait_until(ledger)
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: client.get("/health").status_code == 503)
        process.send_signal(signal.SIGTERM)
        process.wait(20)
    assert isinstance(read_log("log.db", "desk/ada/s")[-1], h.ToolStartedEvent)


def test_a_run_that_cannot_be_taken_up_is_stuck_ends_its_streams_and_can_be_cancelled(folder):
    with in_a_thread(make_app("log.db")) as url, client_of(url) as client:
        client.post(f"{S}/runs", json={"prompt": "story"})
        wait_until(ledger)

    async def changed(flow, text):
        return text

    agent = Agent(workflow=changed, name="desk", store="log.db")
    with (
        in_a_thread(create_app([agent], token=TOKEN, authenticate=authenticate)) as url,
        client_of(url) as client,
    ):
        result, session = items(client, S)[-1]["result"], client.get(S).json()
        assert (result["stop_reason"], session["status"]) == ("suspended", "stuck")
        assert "error" not in result | session

        path = "/agents/desk/sessions/desk/ada/s"
        assert "no workflow" in client.get(path, headers=OPERATOR).json()["error"]
        assert "no workflow" in items(client, path, headers=OPERATOR)[-1]["result"]["error"]
        assert "stuck" in client.post(f"{S}/runs", json={"prompt": "Hi."}).json()["error"]
        client.post(f"{S}/cancel")
        assert items(client, S)[-1]["result"]["stop_reason"] == "cancelled"


def test_work_beside_an_open_question_goes_on_after_a_restart():
    done, may_go_on = [], threading.Event()

    async def work(number: int) -> None:
        done.append(number)
        await asyncio.to_thread(may_go_on.wait)

    async def chain(flow, text: str):
        for number in range(3):
            await flow.step(f"work{number}", work, number)

    async def job(flow, text: str):
        steps = flow.step("chain", Agent(workflow=chain, name="chain"), text)
        await asyncio.gather(flow.ask("ok", "Publish?"), steps)

    async def shut_down_in_a_step(app):
        closing = asyncio.create_task(app.aclose())
        asyncio.get_running_loop().call_later(0.05, may_go_on.set)
        await closing

    agent = Agent(workflow=job, name="desk")
    with operator_of(agent) as client:
        client.post(f"{S}/runs", json={"prompt": "Go."})
        wait_until(lambda: done)
        client.portal.call(shut_down_in_a_step, client.app)
    assert done == [0]
    with operator_of(agent) as client:
        assert items(client, S)[-1]["result"]["stop_reason"] == "interrupt"
    assert done == [0, 1, 2]
