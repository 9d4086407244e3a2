"""Callers of one name in two tenants, who are two people."""

import pytest

from elsai import Agent
from elsai.agent import AgentConfig, Budget, Price
from elsai.server import Operator
from elsai.server._protocols.optional import MODULES
from elsai.stores import MemoryStore, SQLiteStore
from elsai.testing import ScriptedModel
from tests.server.desk import agents
from tests.server.serving import ag_ui, ai_sdk, operator_of, said

ALL = "/agents/desk/sessions"
ACME, GLOBEX = {"x-tenant": "acme"}, {"x-tenant": "globex"}


def ask(client, who, prompt, session="s"):
    response = client.post(f"{ALL}/{session}/runs?wait=true", json={"prompt": prompt}, headers=who)
    assert response.status_code == 200, response.text
    return response.json()


def prompts_of(client, who):
    return said(client.get(f"{ALL}/s", headers=who).json()["messages"])[::2]


def test_each_has_their_own_limit_on_requests(serve):
    ada = serve(max_caller_requests=1)
    assert [ada.get(ALL, headers=who).status_code for who in (ACME, ACME, GLOBEX)] == [200, 429, 200]


def test_each_has_their_own_limit_on_runs(serve):
    ada = serve(max_caller_runs=1)
    statuses = [
        ada.post(f"{ALL}/{number}/runs", json={"prompt": "story"}, headers=who).status_code
        for number, who in enumerate((ACME, ACME, GLOBEX))
    ]
    assert statuses == [202, 429, 202]


@pytest.mark.parametrize("store", [lambda: SQLiteStore("log.db"), MemoryStore])
def test_each_keeps_their_own_session_of_one_id_whatever_becomes_of_the_others(serve, store):
    ada = serve(store := store())
    ask(ada, ACME, "First.")
    assert ada.get(f"{ALL}/s", headers=GLOBEX).status_code == 404
    ask(ada, GLOBEX, "Second.")
    assert (prompts_of(ada, ACME), prompts_of(ada, GLOBEX)) == (["First."], ["Second."])
    assert store.info("desk/ada/s").labels["tenant"] == "acme"

    assert ada.delete(f"{ALL}/s", headers=ACME).status_code == 202
    ask(ada, GLOBEX, "Third.")
    ask(ada, ACME, "Anew.")
    assert (prompts_of(ada, ACME), prompts_of(ada, GLOBEX)) == (["Anew."], ["Second.", "Third."])


def test_a_log_that_no_server_began_stays_with_its_tenant(serve):
    store = SQLiteStore("log.db")
    agents(store)[0].session("desk/ada/s", labels={"caller": "ada", "tenant": "acme"})("Old.")
    ada = serve(store)
    ask(ada, GLOBEX, "Other.")
    ask(ada, ACME, "New.")
    assert prompts_of(ada, GLOBEX) == ["Other."]
    assert len(agents(store)[0].session("desk/ada/s").messages) == 4


def test_each_pages_through_their_own_sessions(ada):
    for who, session in [(ACME, "a"), (ACME, "c"), (GLOBEX, "a"), (GLOBEX, "b"), (GLOBEX, "c")]:
        ask(ada, who, who["x-tenant"], session)
    pages = [ada.get(ALL, params={"limit": 1}, headers=GLOBEX).json()]
    for _ in range(2):
        pages.append(ada.get(ALL, params={"limit": 1, "cursor": pages[-1]["next"]}, headers=GLOBEX).json())
    listed = [(each["id"], each["title"]) for page in pages for each in page["sessions"]]
    assert (listed, pages[-1]["next"]) == ([(name, "globex") for name in "cba"], None)


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


A2A_MESSAGE = {"role": "ROLE_USER", "messageId": "m", "contextId": "s", "parts": [{"text": "Mine."}]}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/agents/desk/ag-ui", ag_ui("Mine.")),
        ("/agents/desk/ai-sdk", ai_sdk("Mine.")),
        ("/agents/desk/a2a", rpc("SendMessage", {"message": A2A_MESSAGE})),
        ("/mcp", rpc("tools/call", {"name": "desk", "arguments": {"prompt": "Mine.", "session_id": "s"}})),
        ("/v1/chat/completions", {"model": "desk", "messages": [{"role": "user", "content": "Mine."}]}),
    ],
)
def test_each_protocol_leads_to_their_own_session(serve, path, body):
    ada = serve(protocols=list(MODULES))
    ask(ada, ACME, "First.")
    response = ada.post(path, json=body, headers=GLOBEX | {"x-session-id": "s", "a2a-version": "1.0"})
    assert response.status_code == 200 and "ada%-" not in response.text
    assert (prompts_of(ada, ACME), prompts_of(ada, GLOBEX)) == (["First."], ["Mine."])


def budgeted(cost):
    """Each reply costs a dollar."""
    config = AgentConfig(prices={"scripted": Price(100_000, 0)}, budgets=[Budget(cost, per="caller")])
    return Agent(ScriptedModel(["Hi."] * 9), name="desk", config=config)


def test_each_has_their_own_budget():
    desk = budgeted(1)
    callers = [
        {"caller": "ada", "tenant": "acme"},
        {"caller": "ada", "tenant": "globex"},
        {"caller": "ada"},
        {"caller": "acme/ada"},
    ]
    for expected in ("end_turn", "limit_budget"):
        assert [desk.session(labels=who)("Hi.").stop_reason for who in callers] == [expected] * 4
    assert desk.store.spending(per="caller") == {"acme/ada": 1, "globex/ada": 1, "ada": 1, "acme%2Fada": 1}


def test_the_console_shows_each_budget_with_its_own_limit():
    desk = budgeted(lambda labels: {"a/b": 3, "globex": 5}[labels["tenant"]])
    callers = [{"tenant": tenant, "caller": name} for tenant, name in [("a/b", "ada"), ("globex", "ada")]]
    callers.append({"tenant": "globex", "caller": "bob"})
    for who in callers:
        desk.session(labels=who)("Hi.")

    with operator_of(desk, authenticate=lambda _: Operator("pat", labels={"caller": "ada"})) as client:
        everyones = client.get("/console/budgets").json()["rows"]
        adas = client.get("/console/budgets", headers={"authorization": "Bearer pat"}).json()["rows"]
    assert [(row["labels"], row["limit"]) for row in everyones] == list(zip(callers, (3, 5, 5), strict=True))
    assert adas == everyones[:2]
