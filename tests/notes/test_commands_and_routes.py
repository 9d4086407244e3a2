"""Notes in agent files, on the command line and on a server."""

import json

import pytest
from starlette.testclient import TestClient

from elsai import Agent
from elsai.agent import AgentConfig
from elsai.errors import ConfigError
from elsai.hooks import AfterInvocationEvent
from elsai.server import Operator, create_app
from elsai.spec import load_agent
from elsai.stores._open import open_store
from elsai.subscribers import DurableSubscriber
from elsai.tools import Notes
from tests.delivery.support import Receiver
from tests.evals.agents import Ruled
from tests.notes.support import ADA, asking_for, do, id_of, noting, obey, remember, texts
from tests.server.serving import ai_sdk
from tests.support import elsai_here, wait_until

LOGINS = {
    "ada": {"caller": "ada", "tenant": "acme"},
    "abe": {"caller": "abe", "tenant": "acme"},
    "namesake": {"caller": "ada", "tenant": "globex"},
    "loner": {"caller": "ada"},
    "sam": Operator("sam", labels={"tenant": "acme"}),
}


def test_an_agent_file_gives_notes(folder):
    (folder / "desk.yaml").write_text("tools:\n  - notes: {per: [caller], max_notes: 1}\n")
    agent = load_agent("desk.yaml", model=Ruled(obey))
    do(agent.session("one", labels=ADA), remember("a"), remember("b"))
    assert texts(agent.store) == ["a"]

    (folder / "desk.yaml").write_text("tools:\n  - notes: {per: []}\n")
    with pytest.raises(ConfigError, match=r"tools\[0\]\.notes.*per is a label's key"):
        load_agent("desk.yaml", model=Ruled(obey))


def test_the_command_lists_and_forgets_notes(sql_place):
    def notes(*flags, code=0):
        return elsai_here("notes", *flags, "--store", sql_place, code=code)

    with open_store(sql_place) as store:
        agent = noting(store)
        do(agent.session("one", labels=ADA), remember("Likes\n\x1b[31mtea."))
        do(agent.session("two", labels={"caller": "bob"}), remember("Bob's."))
        hers, his = store.notes()
        _, line = notes("--label", "caller=ada").stdout.splitlines()
        assert line.startswith(hers.id) and f"one #{hers.seq}" in line and "\x1b" not in line
        assert [each["text"] for each in json.loads(notes("--json").stdout)] == [hers.text, his.text]

        assert "There is no note" in notes("--label", "caller=ada", "--forget", his.id, code=2).stderr
        notes("--forget", his.id, "--forget", "typo", code=2)
        notes("--label", "caller=", code=2)
        assert len(store.notes()) == 2
        notes("--forget", his.id)
        assert store.notes() == [hers]


@pytest.fixture
def client(any_store):
    agents = [noting(any_store), noting(any_store, name="shared", per="tenant")]
    app = create_app(agents, token="t" * 32, authenticate=lambda request: LOGINS.get(request.headers["who"]))
    with TestClient(app, "http://127.0.0.1") as opened:
        yield opened


def ask(client, who, method, path, **options):
    return client.request(method, f"/agents/{path}", headers={"who": who}, **options)


def run(client, who, *calls, agent="desk"):
    body = {"prompt": asking_for(*calls)}
    response = ask(client, who, "POST", f"{agent}/sessions/{who}/runs?wait=true", json=body)
    assert response.status_code == 200, response.text
    return response.text


def listed(client, who, agent="desk"):
    return [each["text"] for each in ask(client, who, "GET", f"{agent}/notes").json()["notes"]]


def test_callers_see_and_delete_only_their_own_notes(client, any_store):
    run(client, "ada", remember("Hers."))
    run(client, "abe", remember("Ours."), agent="shared")
    hers, ours = id_of(any_store, "Hers."), id_of(any_store, "Ours.")
    assert listed(client, "ada") == listed(client, "ada", "shared") == ["Hers."]
    for who in ("abe", "namesake", "loner", "sam"):
        assert listed(client, who) == []
        for note in (hers, ours):
            assert ask(client, who, "DELETE", f"desk/notes/{note}").status_code == 404
    for who in ("abe", "namesake", "loner"):
        assert "Hers." not in run(client, who)
    assert ask(client, "nobody", "GET", "desk/notes").status_code == 401
    assert ask(client, "ada", "GET", "unknown/notes").status_code == 404

    assert ask(client, "ada", "DELETE", f"desk/notes/{hers}").status_code == 200
    assert texts(any_store) == ["Ours."]


def test_a_callers_delete_of_a_session_takes_its_notes(client, any_store):
    run(client, "ada", remember("Hers."))
    assert ask(client, "ada", "DELETE", "desk/sessions/ada").status_code == 202
    wait_until(lambda: not any_store.logs())
    assert listed(client, "ada") == []


def test_a_deleted_sessions_notes_go_while_its_deliveries_wait_and_rm_takes_the_rest(folder):
    def rm(code):
        elsai_here("rm", "--label", "caller=ada", "--yes", "--store", "log.db", code=code)

    crm = Receiver()
    crm.is_down = True
    desk = noting("log.db", subscribers=[DurableSubscriber("crm", crm, event_type=AfterInvocationEvent)])
    with TestClient(create_app([desk], authenticate=lambda request: ADA), "http://127.0.0.1") as client:
        run(client, "ada", remember("Hers."))
        assert ask(client, "ada", "DELETE", "desk/sessions/ada").status_code == 202
        wait_until(lambda: desk.store.head("desk/ada/ada").plan.obstacle)
        assert listed(client, "ada") == []
    rm(code=1)
    elsai_here("deliveries", "--drop", "--subscriber", "crm", "--store", "log.db")
    rm(code=0)
    assert desk.store.logs() == []


def test_a_prompt_whose_session_lacks_the_label_is_refused_before_it_is_stored(client, any_store):
    response = ask(client, "loner", "POST", "shared/sessions/one/runs", json={"prompt": "Hi."})
    assert response.status_code == 400 and "'tenant'" in response.text
    assert any_store.logs() == []


def test_an_edit_or_a_retry_in_a_session_from_before_the_notes_is_refused_and_discards_nothing(any_store):
    def served(agent):
        return TestClient(create_app([agent], authenticate=lambda request: ADA), "http://127.0.0.1")

    with served(
        Agent(Ruled(obey), name="desk", store=any_store, config=AgentConfig(limits={"turns": 1}))
    ) as client:
        client.post("/agents/desk/ai-sdk", json=ai_sdk(asking_for(remember("a"))))
    before = list(any_store.read("desk/ada/s"))
    with served(noting(any_store, per="org")) as client:
        retry = client.post("/agents/desk/sessions/s/runs", json={"retry": True})
        edit = client.post("/agents/desk/ai-sdk", json=ai_sdk("Hello.") | {"messageId": "m1"})
    assert [(each.status_code, "'org'" in each.text) for each in (retry, edit)] == [(400, True)] * 2
    assert list(any_store.read("desk/ada/s")) == before


def test_callers_of_one_name_with_other_logins_see_none_of_each_others_notes(any_store):
    logins = {org: {"caller": "ada", "org": org} for org in ("acme", "globex")}
    model = Ruled(obey)
    desk = Agent(model, tools=[Notes(per="caller")], name="desk", store=any_store)
    do(
        desk.session("by-mail", labels={"caller": "ada", "org": "globex", "ticket": "7"}),
        remember("By mail."),
    )
    app = create_app([desk], authenticate=lambda request: logins[request.headers["who"]])
    with TestClient(app, "http://127.0.0.1") as client:
        run(client, "acme", remember("At Acme."))
        assert "By mail." not in model.requests[-1].system_prompt
        run(client, "globex", remember("At Globex."))
        shown = model.requests[-1].system_prompt
        assert "By mail." in shown and "At Acme." not in shown
        assert listed(client, "globex") == ["By mail.", "At Globex."]
