"""Listing, rating and deleting one's own sessions."""

from datetime import timedelta
from pathlib import Path

import pytest
import time_machine

from elsai import Agent, Worker
from elsai.errors import ConfigError
from elsai.hooks import AfterInvocationEvent
from elsai.runtime import Sender, Session, Terms
from elsai.stores import MemoryStore, SQLiteStore
from elsai.stores._query.erase import erase_if_still_there
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel
from tests.delivery.support import Receiver
from tests.server.desk import OPERATOR, agents, ledger
from tests.server.serving import as_caller, items
from tests.server.test_rewinding import OPERATORS, rewind, shown
from tests.server.test_sessions import S, run
from tests.support import OwnStore, elsai_here, wait_until

ALL = "/agents/desk/sessions"


def listed(client, *keys, **options):
    response = client.get(ALL, **options)
    assert response.status_code == 200, response.text
    return [tuple(each[key] for key in keys) for each in response.json()["sessions"]]


@pytest.mark.parametrize("store", ["log.db", None, OwnStore])
def test_a_caller_pages_through_their_own_sessions_and_no_others(serve, store):
    ada = serve(store() if callable(store) else store)
    for name in ("a", "b%2Fc%252F", "d"):
        run(ada, f"{ALL}/{name}", prompt=f"About\n{name[0]}.")
        for others in ({"x-user": "bob"}, {"x-user": "ada/x"}):
            ada.post(f"{ALL}/{name}/runs?wait=true", json={"prompt": "SECRET"}, headers=others)
    ada.post(f"{ALL}/old/runs?wait=true", json={"prompt": "SECRET"}, headers={"x-tenant": "globex"})
    run(ada, "/agents/guarded/sessions/e", prompt="SECRET")
    run(ada, f"{ALL}/f", prompt="call clerk")

    first = ada.get(ALL, params={"limit": 2}).json()
    rest = ada.get(ALL, params={"limit": 2, "cursor": first["next"]}).json()
    assert [(each["id"], each["title"], each["status"]) for each in first["sessions"] + rest["sessions"]] == [
        ("f", "call clerk", "paused"),
        ("d", "About d.", "end_turn"),
        ("b/c%2F", "About b.", "end_turn"),
        ("a", "About a.", "end_turn"),
    ]
    assert rest["next"] is None
    assert listed(ada, "id", headers={"x-user": "eve"}, params={"cursor": first["next"]}) == []
    assert listed(ada, "id", headers=OPERATOR, params={"limit": 2}) == [("desk/ada/f",), ("desk/ada/old",)]


@pytest.mark.parametrize("query", ["limit=0", "limit=101", "limit=x", "cursor=x", "cursor=é", "cursor=e30="])
def test_a_bad_page_is_refused(ada, query):
    refused = ada.get(f"{ALL}?{query}")
    assert (refused.status_code, refused.json()["error"].split()[0]) == (400, query.partition("=")[0])


def test_the_title_is_the_first_prompt_that_stands_if_that_is_their_own(ada):
    run(ada, prompt="Gone.")
    rewind(ada)
    assert listed(ada, "title") == [(None,)]
    run(ada, prompt="word " * 1000)
    run(ada, prompt="Later.")
    rewind(ada)
    [(title, updated)] = listed(ada, "title", "updated")
    assert title.startswith("word word") and len(title) <= 80
    ada.post(f"{S}/feedback", json={"score": 1}).raise_for_status()
    assert listed(ada, "updated") == [(updated,)]
    rewind(ada)
    ada.post(f"{OPERATORS}/runs?wait=true", json={"prompt": "SECRET"}, headers=OPERATOR)
    assert listed(ada, "title") == [(None,)]


def test_a_page_reads_only_the_start_of_a_log(folder):
    class Counting(SQLiteStore):
        events_read = 0

        def read(self, session_id, after=0):
            for event in super().read(session_id, after):
                self.events_read += 1
                yield event

    store = Counting("log.db")
    with as_caller(Agent(ScriptedModel(["Yes."] * 10), name="desk", store=store)) as ada:
        for _ in range(10):
            run(ada, prompt="Well?")
        listed(ada)
        store.events_read = 0
        assert listed(ada, "title") == [("Well?",)]
        assert store.events_read <= 3


def test_a_caller_gives_only_the_users_score_and_a_key_counts_once(ada):
    def give(headers=None, path=S, **body):
        return ada.post(f"{path}/feedback", json=body, headers=headers).status_code

    assert give(score=1) == 404
    run(ada, prompt="One.")
    run(ada, prompt="Two.")
    assert give(OPERATOR, OPERATORS, score=0.5, name="tone") == 202
    assert give(score=1, name="tone") == give(score=None, name="tone") == 403
    keyed = {"Idempotency-Key": "k"}
    assert [give(keyed, score=1), give(score=0, comment="Wrong."), give(keyed, score=1)] == [202] * 3
    assert give(keyed, score=0) == 422
    assert [give(score=2), give(), give(score=1, invocation=3), give(score=1, comment="a" * 10_001)] == [
        400
    ] * 4
    rewind(ada)
    assert give(score=1, invocation=2) == 409
    assert give({"x-user": "bob"}, score=1) == 404
    scores = Agent(store="log.db", session_id="desk/ada/s").scores
    assert [(each.name, each.score, each.comment) for each in scores] == [
        ("tone", 0.5, None),
        ("user", 0, "Wrong."),
    ]


def test_half_an_emoji_costs_no_prompt_message_or_comment(ada):
    def post(route, body):
        return ada.post(f"{S}/{route}", content=body, headers={"content-type": "application/json"})

    assert post("runs?wait=true", rb'{"prompt": "One \ud83d"}').status_code == 200
    assert post("messages", rb'{"prompt": "Two \ud83d"}').status_code == 202
    assert post("feedback", rb'{"score": 0, "comment": "Three \ud83d"}').status_code == 202
    session = Agent(store="log.db", session_id="desk/ada/s")
    assert session.messages[0]["content"] == [{"text": "One \ufffd"}]
    assert session.queued[0]["content"] == [{"text": "Two \ufffd"}]
    assert session.scores[0].comment == "Three \ufffd"


@pytest.mark.parametrize("prompt", ["Hello.", "story", "call clerk"])
@pytest.mark.parametrize("store", [lambda: SQLiteStore("log.db"), MemoryStore])
def test_a_deleted_session_is_erased_and_its_id_is_free_at_once(serve, store, prompt):
    ada = serve(store := store())
    keyed = {"headers": {"Idempotency-Key": "k"}}
    ada.post(f"{S}/runs", json={"prompt": prompt}, **keyed)
    wait_until(lambda: ledger() or ada.get(S).json()["status"] != "running")
    assert ada.delete(S, headers={"x-user": "bob"}).status_code == 404
    assert ada.delete(S, headers={"x-tenant": "globex"}).status_code == 404
    assert ada.delete(S).status_code == 202
    assert (store.logs(), listed(ada), ada.get(S).status_code, ada.delete(S).status_code) == (
        [],
        [],
        404,
        404,
    )
    assert ada.post(f"{S}/runs?wait=true", json={"prompt": "Anew."}, **keyed).json()["invocation"] == 1
    assert shown(ada) == ["Anew."] * 2


def left_by_a_crash(store):
    """Delete the session as a server does that dies before it has rung for a worker."""
    session = Session(store, "desk/ada/s")
    Sender(session.live, session.seed).erase(Terms(agent="desk"))


def test_a_session_that_cannot_be_erased_yet_is_hidden_and_takes_nothing(ada):
    run(ada, prompt="Hello.")
    store = SQLiteStore("log.db")
    claim = store.claim("desk/ada/s", bool)
    left_by_a_crash(store)
    assert listed(ada) == []
    assert {ada.get(S).status_code, ada.get(f"{S}/stream").status_code} == {404}
    for route, body in (("messages", {"prompt": "Hi."}), ("rewind", {}), ("feedback", {"score": 1})):
        assert ada.post(f"{S}/{route}", json=body).status_code == 404
    assert "Use another id" in ada.post(f"{S}/runs", json={"prompt": "Hi."}).json()["error"]
    with pytest.raises(ConfigError, match="waits to be erased"):
        agents(store)[0].session("desk/ada/s").submit("Hi.")
    store.release(claim)
    wait_until(lambda: not store.logs())


def test_any_worker_erases_it_later_with_no_call_run_and_no_namesake_touched(folder):
    store = SQLiteStore("log.db")
    desk = agents(store)[0]
    session = desk.session("desk/ada/s")
    (asked,) = session("call refund").interrupts
    session.submit(answers={asked.id: True})
    session.submit("story", due=timedelta(seconds=1))
    fork = session.fork()
    running_fork = store.claim(fork.session_id, bool)
    left_by_a_crash(store)
    seen = store.head("desk/ada/s")
    elsai_here("export", "desk/ada/s", "--store", "log.db", "-o", "s.jsonl")
    elsai_here("import", "s.jsonl", "--store", "moved.db")
    assert "erase" in elsai_here("show", "desk/ada/s", "--store", "moved.db").stdout

    Worker([desk]).run(once=True)
    assert "waits to be erased" in store.head("desk/ada/s").plan.obstacle
    store.release(running_fork)
    with time_machine.travel(timedelta(minutes=1)):
        Worker([desk]).run(once=True)
    assert (store.logs(), Path("ledger").exists()) == ([], False)

    desk.session("desk/ada/s")("Anew.")
    erase_if_still_there(store, seen)
    assert store.head("desk/ada/s").exists


def test_a_session_is_listed_rated_rewound_and_deleted_on_any_store(any_store):
    with as_caller(Agent(ScriptedModel(["Yes."] * 4), name="desk", store=any_store)) as ada:
        run(ada, f"{ALL}/other", prompt="Other.")
        run(ada, prompt="Gone.")
        assert ada.post(f"{S}/feedback", json={"score": 1}).status_code == 202
        rewind(ada)
        run(ada, prompt="Kept.")
        assert listed(ada, "title") == [("Kept.",), ("Other.",)]
        assert ada.delete(S).status_code == 202
        wait_until(lambda: len(any_store.logs()) == 1)
        run(ada, prompt="Anew.")
        assert listed(ada, "title") == [("Anew.",), ("Other.",)]


def test_workers_on_temporal_rewind_and_erase_for_a_server(temporal, database):
    desk = Agent(ScriptedModel(["Yes."] * 2), name="desk", store=database)
    with desk, Worker([desk], temporal=temporal.address), as_caller(desk, temporal=temporal.address) as ada:
        run(ada, prompt="Gone.")
        told = items(ada, S, params={"after": rewind(ada)})
        assert (told[0], told[-1]["result"]["stop_reason"]) == ({"rewound": {"before": 1}}, "rewound")
        assert (ada.delete(S).status_code, ada.get(S).status_code) == (202, 404)
        wait_until(lambda: not desk.store.logs())
        assert run(ada, prompt="Anew.")["invocation"] == 1


def test_a_deleted_session_is_erased_only_once_its_deliveries_are_done(folder):
    crm = Receiver()
    crm.is_down = True
    subscribers = [DurableSubscriber("crm", crm, event_type=AfterInvocationEvent)]
    desk = Agent(ScriptedModel(["Yes."]), name="desk", store="log.db", subscribers=subscribers)
    with as_caller(desk) as ada:
        run(ada, prompt="Hello.")
        assert (ada.delete(S).status_code, ada.get(S).status_code, listed(ada)) == (202, 404, [])
        wait_until(lambda: desk.store.head("desk/ada/s").plan.obstacle)
    crm.is_down = False
    for minutes in (10, 20):
        with time_machine.travel(timedelta(minutes=minutes)):
            Worker([desk]).run(once=True)
    assert (len(crm.events), desk.store.logs()) == (1, [])
