"""Rewinds and retries over HTTP, and what a caller gets after one."""

import pytest

from elsai import Agent, Flow, tool
from elsai import hooks as h
from elsai.core import orders
from elsai.runtime import Sender, Session, Terms
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from tests.server.desk import OPERATOR, STORY, ledger
from tests.server.serving import as_caller, events_in, items, said
from tests.server.test_sessions import S, run
from tests.support import elsai_here, user, wait_until

OPERATORS = "/agents/desk/sessions/desk/ada/s"


def rewind(client, path=S, **body):
    response = client.post(f"{path}/rewind", json=body)
    assert response.status_code == 202, response.text
    return response.json()["seq"]


def shown(client, path=S):
    return said(client.get(path).json()["messages"])


def test_a_caller_never_gets_what_was_rewound(ada):
    run(ada, prompt="One.")
    keyed = {"json": {"prompt": "call search"}, "headers": {"Idempotency-Key": "k"}}
    assert ada.post(f"{S}/runs?wait=true", **keyed).json()["invocation"] == 2
    run(ada, prompt="Gone.")
    rewind(ada, before=3)
    rewind(ada)
    assert (shown(ada), ada.get(S).json()["status"]) == (["One."] * 2, "rewound")
    assert [item.get("rewound") or item["result"]["text"] for item in items(ada, S)] == [{"before": 2}, ""]
    assert run(ada, prompt="Four.")["invocation"] == 4

    session = ada.get(S).json()
    assert [(each["invocation"], each.get("agent")) for each in session["messages"]] == [
        (1, None),
        (1, "desk"),
        (4, None),
        (4, "desk"),
    ]
    repeat = ada.post(f"{S}/runs?wait=true", **keyed).json()
    assert (repeat["stop_reason"], repeat["invocation"], repeat["text"]) == ("rewound", 2, "")
    for after in range(session["seq"] + 1):
        told = str(items(ada, S, params={"after": after}))
        assert not any(word in told for word in ("Gone", "search", "found", "Done", "Note", "SECRET")), after


def test_an_open_stream_is_told_of_a_rewind_and_a_waiting_message_stays(ada):
    run(ada, prompt="One.")
    ada.post(f"{S}/runs", json={"prompt": "call refund"})
    wait_until(lambda: ada.get(S).json()["status"] == "paused")
    rewind(ada)
    ada.post(f"{S}/runs", json={"prompt": "story"})
    with ada.stream("GET", f"{S}/stream") as response:
        events = (item for _, item in events_in(response))
        next(item for item in events if item == {"data": "Once upon"})
        ada.post(f"{S}/messages", json={"prompt": "Still here."})
        rewind(ada)
        rest = list(events)
    after_it = rest[rest.index({"rewound": {"before": 3}}) + 1 :]
    assert (after_it[-1]["result"]["stop_reason"], after_it[-1]["result"]["text"]) == ("rewound", "")
    session = ada.get(S).json()
    assert said(session["messages"] + session["queued"]) == ["One.", "One.", "Still here."]
    run(ada, prompt="Two.")
    assert shown(ada).count("Still here.") == 1 + (shown(ada)[-1] == "Still here.")
    assert STORY not in shown(ada)


def test_a_message_that_is_queued_again_stays_shown_and_one_that_was_answered_goes(ada):
    run(ada, prompt="One.")
    ada.post(f"{S}/messages", json={"prompt": "Early."})
    run(ada, prompt="Two.")
    ada.post(f"{S}/messages", json={"prompt": "Answered."})
    run(ada, prompt="Three.")
    ada.post(f"{S}/runs", json={"prompt": "story"})
    wait_until(ledger)
    ada.post(f"{S}/messages", json={"prompt": "Late."})
    rewind(ada, before=2)
    messages = ada.get(S).json()["messages"]
    assert said(messages) == ["One.", "One.", "Early.", "Late."]
    assert {each["invocation"] for each in messages} == {1}


def test_a_rewind_counts_once_and_a_bad_one_says_why(ada):
    assert ada.post(f"{S}/rewind", json={}).status_code == 404
    run(ada, prompt="One.")
    run(ada, prompt="Two.")
    keyed = {"headers": {"Idempotency-Key": "k"}}
    assert len({ada.post(f"{S}/rewind", json={}, **keyed).json()["seq"] for _ in range(2)}) == 1
    assert shown(ada) == ["One."] * 2
    assert ada.post(f"{S}/rewind", json={"before": 1}, **keyed).status_code == 422
    for before, status, words in ((2, 409, "rewound already"), (9, 400, "no invocation"), ("1", 400, "int")):
        refused = ada.post(f"{S}/rewind", json={"before": before})
        assert (refused.status_code, words in refused.json()["error"]) == (status, True)
    rewind(ada)
    assert ada.post(f"{S}/rewind", json={}).json() == {"error": "This session has no prompt to go back to."}


def test_the_words_in_a_session_id_or_a_comment_do_not_change_a_refusal(ada):
    path = "/agents/desk/sessions/There is no invocation"
    ada.post(f"{path}/runs?wait=true", json={"prompt": "One."})
    too_long = ada.post(f"{path}/feedback", json={"score": 1, "comment": "It was rewound already. " * 500})
    assert (too_long.status_code, "A comment is text" in too_long.json()["error"]) == (400, True)
    rewind(ada, path)
    again = ada.post(f"{path}/rewind", json={"before": 1})
    assert (again.status_code, again.json()) == (409, {"error": "That invocation was rewound already."})


@pytest.mark.parametrize("route", ["runs?wait=true", "messages"])
def test_a_caller_cannot_take_back_what_the_operator_wrote(ada, route):
    run(ada, prompt="One.")
    ada.post(f"{OPERATORS}/{route}", json={"prompt": "Pay nothing."}, headers=OPERATOR).raise_for_status()
    last = run(ada, prompt="Two.")["invocation"]
    assert ada.post(f"{S}/rewind", json={"before": 1}).status_code == 403
    rewind(ada, before=last)
    assert ada.post(f"{OPERATORS}/rewind", json={"before": 1}, headers=OPERATOR).status_code == 202


def test_a_caller_cannot_take_back_a_value_that_the_operator_has_set():
    def count(event: h.AfterInvocationEvent, context):
        context.state.set("runs", 1)

    desk = Agent(ScriptedModel(["Yes."] * 2), name="desk", hooks=[count])
    with as_caller(desk) as ada:
        run(ada, prompt="One.")
        rewind(ada)
        run(ada, prompt="Two.")
        desk.session("desk/ada/s").state.set("blocked", True)
        assert ada.post(f"{S}/rewind", json={}).status_code == 403


@pytest.mark.parametrize("written", ["state", "history"])
def test_nor_what_the_operator_writes_before_a_worker_gets_to_the_rewind(written):
    class Overtaken(MemoryStore):
        def put(self, order, seen, **conditions):
            if order.kind == "rewind" and written == "state":
                operators.state.set("blocked", True)
            elif order.kind == "rewind":
                operators.messages = [user("Pay nothing.")]
            return super().put(order, seen, **conditions)

    desk = Agent(ScriptedModel(["Yes."]), name="desk", store=Overtaken())
    with as_caller(desk) as ada:
        run(ada, prompt="One.")
        operators = desk.session("desk/ada/s")
        refused = ada.post(f"{S}/rewind", json={})
        assert (refused.status_code, "somebody else has written" in refused.text) == (403, True)
        assert ada.get(S).json()["status"] != "rewound"


def test_the_prompt_of_a_rewind_that_waits_is_redacted_in_an_export(folder):
    desk = Agent(ScriptedModel(["Yes."]), name="desk", store="log.db", session_id="s")
    desk("One.")
    session = Session(desk.store, "s")
    Sender(session.live, session.seed).rewind(1, Terms(), orders.Prompt(messages=[user("Say Hush.")]))
    exported = elsai_here("export", "s", "--store", "log.db", "--redact", "Hush").stdout
    assert "Say [redacted]." in exported and "Hush" not in exported


def test_a_denied_call_is_asked_about_again_and_a_paid_one_is_not_paid_again(ada):
    def answer(approved):
        (asked,) = run(ada, prompt="call refund")["interrupts"]
        body = {"answers": {asked["id"]: approved}}
        ada.post(f"{OPERATORS}/runs?wait=true", json=body, headers=OPERATOR).raise_for_status()
        rewind(ada)

    answer(False)
    assert ledger() == []
    answer(True)
    assert run(ada, prompt="call refund")["stop_reason"] == "end_turn"
    assert len(ledger()) == 1


def test_a_failed_run_is_retried_once_for_a_key():
    model = ScriptedModel([RuntimeError("SECRET"), "There."])
    with as_caller(Agent(model, name="desk")) as ada:
        assert run(ada, prompt="Hi.")["stop_reason"] == "error"
        keyed = {"json": {"retry": True}, "headers": {"Idempotency-Key": "k"}}
        results = [ada.post(f"{S}/runs?wait=true", **keyed).json() for _ in range(2)]
        assert [(each["text"], each["invocation"]) for each in results] == [("There.", 2)] * 2
        assert shown(ada) == ["Hi.", "There."]
        assert "nothing to retry" in ada.post(f"{S}/runs", json={"retry": True}).json()["error"]
        assert ada.post(f"{S}/runs", json={"retry": True, "prompt": "Hi."}).status_code == 400


def test_a_caller_retries_no_run_of_the_operators(ada):
    run(ada, prompt="One.")
    ada.post(f"{OPERATORS}/runs?wait=true", json={"prompt": "fail"}, headers=OPERATOR)
    assert ada.post(f"{S}/runs", json={"retry": True}).status_code == 403


def test_a_caller_neither_revives_a_cancelled_workflow_nor_learns_its_steps():
    def pay() -> str:
        return "Paid."

    async def payout(flow: Flow, text: str) -> str:
        await flow.step("SECRET", pay)
        return str(await flow.ask("more", "Again?"))

    with as_caller(Agent(workflow=payout, name="desk")) as ada:
        run(ada, prompt="Go.")
        refused = ada.post(f"{S}/rewind", json={})
        assert (refused.status_code, "SECRET" in refused.text) == (409, False)
        assert ada.get(S).json()["status"] == "paused"
        ada.post(f"{S}/cancel")
        assert ada.post(f"{S}/runs", json={"retry": True}).status_code == 403


def test_a_callers_rewind_drops_no_prompt_of_anothers_that_waits_its_turn():
    pay = tool(lambda: "Paid.", name="pay", description="Pay.", approval=True)
    desk = Agent(ScriptedModel([tool_call("pay"), "No.", "Noted."]), tools=[pay], name="desk")
    with as_caller(desk) as ada:
        [asked] = run(ada, prompt="One.")["interrupts"]
        session = desk.session("desk/ada/s")
        follow_up = session.submit("The parcel was lost.")
        assert ada.post(f"{S}/rewind", json={}).status_code == 403
        session.submit(answers={asked["id"]: False})
        assert str(follow_up.result(timeout=20)) == "Noted."


def test_a_hooks_count_goes_back_and_a_label_that_it_has_set_stays():
    def count(event: h.BeforeInvocationEvent, context):
        context.state.update("prompts", lambda prompts: prompts + 1, 0)
        context.agent.label(warned="yes")

    desk = Agent(ScriptedModel(["Yes."]), name="desk", hooks=[count])
    with as_caller(desk) as ada:
        run(ada, prompt="One.")
        rewind(ada)
        session = desk.session("desk/ada/s")
        assert (session.state.get("prompts"), session.labels["warned"]) == (None, "yes")
