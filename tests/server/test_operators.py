"""What a tenant's operator may do. `test_every_route.py` has what they may not see."""

import os
import subprocess
import sys

import pytest
from starlette.testclient import TestClient

from elsai import Agent, Flow
from elsai.errors import ConfigError
from elsai.evals import Case, evaluate
from elsai.server import Operator, create_app
from elsai.stores import SQLiteStore
from tests.server.desk import TOKEN, ledger
from tests.server.serving import client_of, items
from tests.server.tenants import (
    LOGINS,
    as_,
    authenticate,
    listed,
    make_app,
    make_desk,
    run,
    served,
    wait_for_a_failed_delivery,
)
from tests.support import ROOT, elsai_here, wait_until

SESSIONS = "/agents/desk/sessions"


@pytest.fixture
def server(folder, any_store):
    with served(any_store) as client_and_desk:
        yield client_and_desk


@pytest.fixture
def client(folder):
    with served("log.db") as (client, _):
        yield client


def answer(client, who, log, question, given):
    return client.post(
        f"{SESSIONS}/{log}/runs?wait=true", json={"answers": {question: given}}, headers=as_(who)
    )


def inbox_of(client, who):
    return client.get("/console/inbox", headers=as_(who)).json()["questions"]


def test_an_operator_finds_reads_and_answers_their_tenants_logs(server):
    client, desk = server
    run(client, "ada", "a", "call clerk")
    run(client, "bob", "b", "call refund")
    assert (listed(client, "sam"), listed(client, "gus")) == (["desk/ada/a"], ["desk/bob/b"])
    assert listed(client, "sam", "?label=tenant=globex") == listed(client, "sam", "?label=caller=bob") == []
    assert client.get("/console/runs", headers=as_("sam")).json()["total"]["runs"] == 1
    assert len(client.get("/console/log?id=desk/ada/a", headers=as_("sam")).json()["logs"]) == 2

    [question] = inbox_of(client, "sam")
    result = answer(client, "sam", "desk/ada/a", question["id"], {"replace": {"order": 8}}).json()
    assert (result["stop_reason"], ledger()[0][0]) == ("end_turn", "refund-8")
    [answered] = client.get("/console/answered", headers=as_("sam")).json()["questions"]
    assert answered["answer"]["by"] == "operator:sam"
    assert any("event" in item for item in items(client, f"{SESSIONS}/desk/ada/a", headers=as_("sam")))

    assert client.delete(f"{SESSIONS}/desk/ada/a", headers=as_("sam")).status_code == 202
    wait_until(lambda: [info.session_id for info in desk.store.logs()] == ["desk/bob/b"])


def test_an_operators_lists_and_counts_read_no_log(folder):
    read = []

    class Watched(SQLiteStore):
        def read(self, session_id, *more, **options):
            read.append(session_id)
            return super().read(session_id, *more, **options)

    with Watched("log.db") as store:
        with make_desk(store) as desk:
            desk.session("a", labels={"tenant": "acme"})("call clerk")
        with served(store) as (client, _):
            read.clear()
            assert client.get("/console/runs?page=2", headers=as_("sam")).json()["total"]["runs"] == 1
            assert (listed(client, "sam"), read) == (["a"], [])


def test_no_change_of_labels_moves_a_log_or_its_sub_agents_into_sight_or_out(server):
    client, desk = server
    theirs = desk.session("theirs", labels={"tenant": "acme"})
    theirs("Hi.")
    for value in ("globex", None):
        with pytest.raises(ConfigError, match="never changes"):
            theirs.label(tenant=value)

    nobodys = desk.session("nobodys")
    nobodys("Hi.")
    nobodys.label(tenant="acme")
    nobodys("call clerk")
    logs = {info.session_id for info in desk.store.find(labels={"tenant": "acme"}, children=True)}
    assert len(logs) == 3
    assert {log for log in logs if client.get(f"/console/log?id={log}", headers=as_("sam")).is_success} == {
        "theirs"
    }
    assert listed(client, "sam") == ["theirs"]
    assert inbox_of(client, "sam") == []

    desk.store.erase("theirs")
    Agent(store=desk.store, session_id="nobodys").cancel()
    evaluate(desk, [Case("a", "Hi.", labels={"tenant": "acme"}, expected="Hi.")], store=desk.store)
    assert len(desk.store.find(labels={"tenant": "acme"})) == 2
    assert listed(client, "sam") == []


def test_an_operator_needs_every_one_of_their_labels(client, monkeypatch):
    monkeypatch.setitem(LOGINS, "pat", Operator("pat", labels={"tenant": "acme", "caller": "abe"}))
    run(client, "ada", "a", "Hi.")
    run(client, "abe", "a", "Hi.")
    assert listed(client, "pat") == ["desk/abe/a"]


def test_the_server_names_the_logs_that_an_operator_begins_and_gives_them_their_labels(server):
    client, desk = server
    assert client.post(f"{SESSIONS}/mine/runs", json={"prompt": "Hi."}, headers=as_("sam")).status_code == 404
    assert desk.store.logs() == []

    chat = client.post("/console/chat", json={"agent": "desk", "text": "Hi."}, headers=as_("sam")).json()[
        "log"
    ]
    assert items(client, f"{SESSIONS}/{chat}", headers=as_("sam"))[-1]["result"]["text"] == "Hi."
    assert run(client, "sam", chat, "Again.")["text"] == "Again."
    assert desk.store.info(chat).labels == {"tenant": "acme", "chat_by": "operator:sam"}

    fork = client.post("/console/fork", json={"log": chat, "at": 2}, headers=as_("sam")).json()["log"]
    assert set(listed(client, "sam")) == {chat, fork}
    assert listed(client, "gus") == []
    another_model = {"log": chat, "at": 2, "model": "openai:dear"}
    assert client.post("/console/fork", json=another_model, headers=as_("sam")).status_code == 403


def test_the_key_of_a_fork_counts_once_for_each_operator(client):
    def fork(who, log):
        headers = as_(who) | {"Idempotency-Key": "same"}
        return client.post("/console/fork", json={"log": log, "at": 2}, headers=headers).json()["log"]

    run(client, "ada", "a", "Hi.")
    run(client, "bob", "b", "Hi.")
    assert fork("sam", "desk/ada/a") == fork("sam", "desk/ada/a") != fork("gus", "desk/bob/b")


def test_an_operator_with_a_rule_cannot_get_round_it(client):
    allowed = run(client, "ada", "a", "call refund")["interrupts"][0]["id"]
    forbidden = run(client, "abe", "a", "call refund")["interrupts"][0]["id"]
    assert len(listed(client, "sue")) == 2
    assert [each["log"] for each in inbox_of(client, "sue")] == ["desk/ada/a"]

    assert answer(client, "sue", "desk/abe/a", forbidden, True).status_code == 403
    for given in ({"replace": {"order": 8}}, {"always": "tool"}, {"respond": "Paid."}):
        assert answer(client, "sue", "desk/ada/a", allowed, given).status_code == 403
    assert ledger() == []
    assert answer(client, "sue", "desk/ada/a", allowed, True).json()["stop_reason"] == "end_turn"
    assert (
        client.post("/console/fork", json={"log": "desk/ada/a", "at": 2}, headers=as_("sue")).status_code
        == 403
    )


def test_an_operator_with_a_rule_gives_a_workflow_its_value(folder, monkeypatch):
    async def quote(flow: Flow, text: str) -> str:
        return f"{await flow.ask('price', 'How much?', output_type=int)} euros."

    monkeypatch.setitem(LOGINS, "pat", Operator("pat", labels={"tenant": "acme"}, may_answer=lambda *_: True))
    with TestClient(make_app(Agent(workflow=quote, name="desk")), "http://127.0.0.1") as client:
        question = run(client, "ada", "a", "Hi.")["interrupts"][0]["id"]
        assert answer(client, "pat", "desk/ada/a", question, {"respond": 7}).json()["text"] == "7 euros."


def test_only_their_own_operator_sees_and_retries_a_failing_delivery(folder):
    with served("log.db") as (client, desk):
        log = "desk/ada/undelivered"
        run(client, "ada", "undelivered", "call refund")
        wait_for_a_failed_delivery(desk.store, log)
    with TestClient(create_app(store=desk.store, authenticate=authenticate), "http://127.0.0.1") as client:
        for who, is_theirs in (("gus", False), ("sam", True)):
            before = desk.store.deliveries()[0].next_try
            shown = client.get("/console/deliveries", headers=as_(who)).json()["rows"]
            assert len(shown) == is_theirs
            body = {"log": log, "subscriber": "crm", "agent": "desk"}
            assert client.post("/console/retry", json=body, headers=as_(who)).status_code == 202
            assert (desk.store.deliveries()[0].next_try != before) == is_theirs


def test_an_operator_has_a_callers_limits_apart_from_any_namesake(folder, monkeypatch):
    monkeypatch.setitem(LOGINS, "other", Operator("sam", labels={"tenant": "globex"}))
    with served("log.db", max_caller_requests=1) as (client, _):
        statuses = [
            client.get("/console/logs", headers=as_(who)).status_code for who in ("sam", "sam", "other")
        ]
    assert statuses == [200, 429, 200]


@pytest.mark.parametrize(
    "labels",
    [
        None,
        {},
        [],
        "acme",
        {"tenant": None},
        {"tenant": ""},
        {"tenant": " "},
        {"tenant": 7},
        {"": "a"},
        {"t": "\ud800"},
    ],
)
def test_an_operator_with_no_labels_or_malformed_ones_is_not_let_in(folder, labels):
    with pytest.raises(ConfigError, match="label"):
        Operator("sam", labels=labels)
    with served("log.db", authenticate=lambda request: Operator("sam", labels=labels)) as (client, _):
        run(client, TOKEN, "a", "Hi.")
        assert client.get("/console/logs").json() == {"error": "The server has failed. Its log says why."}


def test_an_operator_needs_a_name_and_keeps_the_labels_that_they_were_given():
    for name, rule in (("", None), (None, None), ("a\nb", None), ("sam", False)):
        with pytest.raises(ConfigError):
            Operator(name, labels={"tenant": "acme"}, may_answer=rule)
    labels = {"tenant": "acme"}
    operator = Operator("sam", labels=labels)
    labels.clear()
    assert operator.labels == {"tenant": "acme"}


def test_the_command_takes_a_function_that_says_who_is_asking(folder):
    (folder / "login.py").write_text("from tests.server.tenants import authenticate\nKEYS = {}\n")
    options = ["--port", "0", "--token", "t", "--store", "log.db", "--auth", "login.py:authenticate"]
    command = [sys.executable, "-m", "elsai", "serve", "tests.server.desk:desk", *options]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.stderr.readline()
            with client_of(process.stderr.readline().split()[-1]) as client:
                run(client, "ada", "a", "Hi.")
                assert [len(listed(client, who)) for who in ("sam", "gus", "t")] == [1, 0, 1]
        finally:
            process.kill()
    assert "takes a function" in elsai_here("serve", "--auth", "login.py:KEYS", code=2).output
    assert "'module:name'" in elsai_here("serve", "--auth", "login.py", code=2).output
