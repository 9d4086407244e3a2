"""MCP over HTTP, in messages that the official client would not send, or would not send so late."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from elsai.server._conversations.people import Person
from elsai.server._conversations.service import Service
from elsai.server._conversations.workers import OwnWorker
from elsai.server._protocols.mcp.messages import McpMessage
from elsai.server._protocols.mcp.methods import Client, Methods
from elsai.stores import SQLiteStore
from tests.server.desk import ledger
from tests.server.protocols.mcp_support import agents, make_app, until
from tests.server.serving import client_of, in_a_thread
from tests.support import wait_until

LATEST = "2026-07-28"
YES = {"action": "accept", "content": {"approve": True}}
WITH_FORMS = {"elicitation": {}}


@pytest.fixture
def boss(folder):
    with in_a_thread(make_app()) as url, client_of(url, "boss") as client:
        yield client
        (folder / "go").touch()


def request(method, params=None):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}


def stateless(method, params=None, *, version=LATEST, capabilities=WITH_FORMS, **headers):
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    }
    usual = {
        "mcp-protocol-version": version,
        "mcp-method": method,
        "mcp-name": (params or {}).get("name", ""),
    }
    return {"json": request(method, (params or {}) | {"_meta": meta}), "headers": usual | headers}


def call(prompt, **more):
    return {"name": "desk", "arguments": {"prompt": prompt, "session_id": "s"}, **more}


def result_of(response):
    return json.loads(response.text.rpartition("data: ")[2])["result"]


def shake_hands(client, version="2025-11-25"):
    greeting = request("initialize", {"protocolVersion": version, "capabilities": WITH_FORMS})
    response = client.post("/mcp", json=greeting)
    agreed = response.json()["result"]["protocolVersion"]
    return {"mcp-session-id": response.headers["mcp-session-id"], "mcp-protocol-version": agreed}


def events_in(response):
    for line in response.iter_lines():
        if line.startswith("id: "):
            event_id = line[4:]
        elif line.startswith("data: {"):
            yield event_id, json.loads(line[6:])


def leave_a_form_open(client, headers):
    with client.stream(
        "POST", "/mcp", json=request("tools/call", call("call refund")), headers=headers
    ) as stream:
        return next(events_in(stream))


@pytest.mark.parametrize(
    ("sent", "status", "code"),
    [
        ({"content": b"{", "headers": {"content-type": "application/json"}}, 400, -32700),
        ({"content": b"{}", "headers": {"content-type": "text/plain"}}, 415, -32600),
        ({"json": [request("ping")]}, 400, -32600),
        ({"json": {"jsonrpc": "2.0", "id": 1}}, 400, -32600),
        ({"json": {"jsonrpc": "2.0", "id": 1, "result": YES}}, 400, -32602),
        ({"json": request("ping"), "headers": {"origin": "http://127.0.0.1:1"}}, 403, -32600),
        ({"json": request("resources/list")}, 200, -32601),
        ({"json": request("tools/list", {"cursor": "2"})}, 200, -32602),
        ({"json": request("tools/list"), "headers": {"mcp-protocol-version": LATEST}}, 400, -32602),
        (stateless("resources/list"), 404, -32601),
        (stateless("initialize"), 404, -32601),
        (stateless("tools/list", version="2099-01-01"), 400, -32022),
        (stateless("tools/call", call("Hi."), **{"mcp-name": "haggler"}), 400, -32020),
        (stateless("tools/call", call("Hi."), **{"mcp-method": "tools/list"}), 400, -32020),
        (stateless("tools/call", call("Hi.", requestState="made up")), 400, -32602),
        (stateless("tools/call", call("Hi.", inputResponses={"ask-1": YES})), 200, -32602),
    ],
)
def test_what_cannot_be_honoured_gets_mcps_own_error(folder, sent, status, code):
    with TestClient(make_app(None), "http://127.0.0.1", headers={"x-user": "boss"}) as client:
        response = client.post("/mcp", **sent)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


def test_nobody_gets_in_without_a_login(boss):
    del boss.headers["x-user"]
    response = boss.post("/mcp", json=request("tools/list"))
    assert (response.status_code, response.json()["error"]["message"]) == (401, "You are not logged in.")


def test_a_handshake_agrees_on_the_clients_version_or_else_the_newest_with_one(boss):
    assert shake_hands(boss, "2025-03-26")["mcp-protocol-version"] == "2025-03-26"
    assert shake_hands(boss, "2099-01-01")["mcp-protocol-version"] == "2025-11-25"


def test_a_client_that_can_only_open_links_gets_no_form(boss):
    sent = stateless("tools/call", call("call refund"), capabilities={"elicitation": {"url": {}}})
    assert result_of(boss.post("/mcp", **sent))["resultType"] == "complete"


def test_a_request_state_counts_once_and_only_for_its_own_caller(boss):
    asked = result_of(boss.post("/mcp", **stateless("tools/call", call("call refund"))))
    answers = dict.fromkeys(asked["inputRequests"], YES)
    again = call("call refund", requestState=asked["requestState"], inputResponses=answers)

    stolen = result_of(boss.post("/mcp", **stateless("tools/call", again, **{"x-user": "ada"})))
    assert stolen["content"] == [{"type": "text", "text": "There is no such session."}]
    unanswered = result_of(boss.post("/mcp", **stateless("tools/call", again | {"inputResponses": {}})))
    assert unanswered["inputRequests"] == asked["inputRequests"] and not ledger()

    first = result_of(boss.post("/mcp", **stateless("tools/call", again)))
    boss.post("/mcp", **stateless("tools/call", call("Something else.")))
    assert result_of(boss.post("/mcp", **stateless("tools/call", again))) == first
    assert first["structuredContent"]["text"] == "Done." and len(ledger()) == 1


def test_a_caller_cannot_answer_their_own_run_with_anothers_form(boss):
    """Ada's session has the same id, so Boss's requestState names hers too."""
    asked = result_of(boss.post("/mcp", **stateless("tools/call", call("call refund"))))
    ada = {"x-user": "ada"}
    boss.post("/mcp", **stateless("tools/call", call("call refund"), **ada))
    [hers] = boss.get("/agents/desk/sessions/s", headers=ada).json()["interrupts"]
    again = call("", requestState=asked["requestState"], inputResponses={hers["id"]: YES})
    refused = result_of(boss.post("/mcp", **stateless("tools/call", again, **ada)))
    assert refused["isError"] and "You may not answer" in refused["content"][0]["text"]
    assert not ledger()


def test_a_form_counts_after_its_call_has_gone_and_only_for_its_own_caller(boss):
    headers = shake_hands(boss)
    event_id, form = leave_a_form_open(boss, headers)
    reply = {"jsonrpc": "2.0", "id": form["id"], "result": YES}
    resuming = headers | {"last-event-id": event_id}

    assert boss.post("/mcp", json=reply, headers=headers | {"x-user": "ada"}).status_code == 404
    assert boss.get("/mcp", headers=resuming | {"x-user": "ada"}).status_code == 404
    assert [boss.post("/mcp", json=reply, headers=headers).status_code for _ in range(2)] == [202, 202]
    *_, (_, last) = events_in(boss.get("/mcp", headers=resuming))
    assert last["id"] == 1 and last["result"]["structuredContent"]["text"] == "Done."
    assert len(ledger()) == 1


def test_a_stream_that_is_resumed_replaces_its_open_form(boss):
    headers = shake_hands(boss)
    event_id, form = leave_a_form_open(boss, headers)
    with boss.stream("GET", "/mcp", headers=headers | {"last-event-id": event_id}) as stream:
        messages = (message for _, message in events_in(stream))
        assert next(messages)["params"] == {"requestId": form["id"]}
        anew = next(messages)
        assert anew["params"] == form["params"] and anew["id"] != form["id"]
        failure = {"code": -32603, "message": "The form cannot be shown."}
        boss.post("/mcp", json={"jsonrpc": "2.0", "id": anew["id"], "error": failure}, headers=headers)
        assert "the question stays open" in next(messages)["result"]["structuredContent"]["text"]


def test_a_call_stays_only_so_long_for_a_form_whose_later_answer_counts(folder):
    async def converse(store):
        served = {"desk": agents(store)[0]}
        workers = OwnWorker(served, store, 10, 10)
        methods = Methods(Service(served, store, workers, None, ()), patience_seconds=0.05)
        client = Client(Person(has_the_token=True), has_forms=True)
        workers.start()
        waiting = await methods.serve(McpMessage(**request("tools/call", call("call refund"))), client)
        form, last = [message async for message in waiting.messages()]
        await methods.take_reply(McpMessage("2.0", form["id"], result=YES), client.person)
        await until(ledger)
        await workers.stop()
        return last["result"]

    with SQLiteStore("log.db") as store:
        assert "one that comes later will count" in asyncio.run(converse(store))["content"][0]["text"]


def test_a_server_that_shuts_down_names_the_session_to_come_back_to(folder):
    app = make_app()
    with (
        TestClient(app, "http://127.0.0.1", headers={"x-user": "ada"}) as client,
        ThreadPoolExecutor() as pool,
    ):
        calling = pool.submit(client.post, "/mcp", **stateless("tools/call", call("story")))
        wait_until(ledger)
        client.portal.call(app.aclose)
        result = result_of(calling.result())
    assert result["isError"] and 'session_id "s" and an empty prompt' in result["content"][0]["text"]
