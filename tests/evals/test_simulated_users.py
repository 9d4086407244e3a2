"""A model plays the user."""

import gzip
import json
from pathlib import Path

import pytest

from elsai import Agent, Flow
from elsai.errors import ConfigError, ModelError
from elsai.evals import Called, Case, Equals, SimulatedUser, compare, evaluate, grade
from elsai.evals._gate import Gate
from elsai.evals._html import html_of
from elsai.hooks import BeforeInvocationEvent, Stop
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from tests.evals.agents import CONFIG, Ruled, has_results, last_text, ruled
from tests.support import assistant, reply, tau_bench

STOP = "###STOP###"


def says(*lines, **options):
    """A user who goes through these lines in every conversation."""
    model = Ruled(lambda request: lines[len(request.messages) // 2])
    return SimulatedUser(model, "You want a refund.", config=CONFIG, **options), model


def refund(order: int) -> str:
    """Pay money back."""
    return "Secret receipt 99."


def clerks_reply(request):
    if has_results(request):
        return "Refunded 40 euros."
    replies = {
        "A refund, please.": "Which order?",
        "7": "Sure?",
        "Yes.": ["One moment.", tool_call("refund", order=7)],
    }
    return replies.get(last_text(request), "You are welcome.")


def clerk():
    return ruled(clerks_reply, tools=[refund])


def test_they_take_turns_and_the_user_sees_all_the_agents_words_and_nothing_else():
    user, model = says("A refund, please.", "7", "Yes.", f"Thanks. {STOP}")
    store = MemoryStore()
    report = evaluate(
        clerk(), [Case("parcel", expected="40 euros", graders=[Called("refund")], user=user)], store=store
    )

    [outcome] = report.outcomes
    assert (outcome.score, outcome.cost) == (1, 0.09)
    heard = [each["content"][0]["text"] for each in model.requests[-1].messages if each["role"] == "user"]
    assert heard[1:] == ["Which order?", "Sure?", "One moment.\n\nRefunded 40 euros."]
    assert model.requests[0].system_prompt.endswith("You want a refund.")
    assert store.info(outcome.session_id).labels["eval.ended_by"] == "goodbye"
    assert len(store.logs()) == 2 and [
        each.score for each in grade(store, [Equals("Refunded 40 euros.")]).outcomes
    ] == [1]
    store.erase(outcome.session_id)
    assert store.logs() == []


@pytest.mark.parametrize("last", [f"Yes. {STOP}", f"{STOP}\nYes."])
def test_the_agent_answers_a_confirmation_that_comes_with_the_goodbye(last):
    user, _ = says("A refund, please.", "7", last)
    assert (
        evaluate(clerk(), [Case("parcel", user=user)], [Called("refund"), Equals("Refunded 40 euros.")]).score
        == 1
    )


def test_given_prompts_come_first_and_count_towards_max_prompts():
    user, model = says(None, "7", "Yes.", max_prompts=2)
    report = evaluate(clerk(), [Case("parcel", "A refund, please.", "40 euros", user=user)])
    [outcome] = report.outcomes
    assert (outcome.score, len(model.requests)) == (0, 1)
    assert [each["content"][0]["text"] for each in model.requests[0].messages[1:]] == [
        "A refund, please.",
        "Which order?",
    ]
    assert report.store.info(outcome.session_id).labels["eval.ended_by"] == "max_prompts"


def test_an_agent_that_takes_back_a_right_answer_fails():
    agent = ruled(lambda request: "42" if len(request.messages) == 1 else "Sorry, 41.")
    assert evaluate(agent, [Case("caves", expected="42", user=says("6 * 7?", "No!", STOP)[0])]).score == 0


def test_the_user_hears_a_guard_that_refuses_a_prompt_and_so_does_a_grader():
    def guard(event: BeforeInvocationEvent):
        return Stop("Not here.")

    user, model = says("Hi.", STOP)
    said = evaluate(
        ruled(last_text, hooks=[guard]),
        [Case("no", user=user)],
        [lambda trial: trial.messages == [assistant("Not here.")]],
    )
    assert (said.score, last_text(model.requests[1])) == (1, "Not here.")


def test_a_workflows_answers_are_heard_too():
    async def shout(flow: Flow, text: str) -> str:
        return text.upper()

    user, model = says("hello", STOP)
    assert evaluate(Agent(workflow=shout), [Case("loud", expected="hello", user=user)]).score == 1
    assert last_text(model.requests[1]) == "HELLO"


def test_the_user_is_not_asked_again_once_the_agent_has_failed():
    user, model = says("Hi.", "Hello?")
    [outcome] = evaluate(
        ruled(lambda _: ModelError("Broken.")), [Case("down", expected="hi", user=user)]
    ).outcomes
    assert (outcome.score, outcome.user_failed, len(model.requests)) == (0, False, 1)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([STOP], "before it had said anything"),
        (["Hi.", ModelError("No such key.")], "No such key"),
        (["Hi.", " "], "empty"),
        (["Hi.", reply("I wou", "max_tokens")], "max_tokens"),
    ],
)
def test_its_own_faults_are_counted_apart_and_still_fail_a_gate(lines, words):
    cases = [Case("sound", "Hi.", "welcome"), Case("broken", expected="40 euros", user=says(*lines)[0])]
    report = evaluate(clerk(), cases)
    assert (report.score, report.errors, report.user_faults) == (1, 1, 1)
    assert words in report.outcomes[1].reason and "simulated user failed: 1 trial" in str(report)
    assert compare(report, report).is_worse and Gate.of(report, min_score=0.5).objections
    assert "broken" in html_of(Gate.of(report, baseline=report), "Shop")


def test_it_counts_against_max_cost_and_a_resume_pays_only_for_what_is_unfinished():
    user, model = says("A refund, please.", "7", "Yes.", STOP)
    cases = [Case(name, expected="40 euros", user=user) for name in ("first", "second")]
    agent, store = clerk(), MemoryStore()

    short = evaluate(agent, cases, store=store, max_cost=0.1, max_concurrency=1)
    assert [(each.score, each.user_failed) for each in short.outcomes] == [(1, False), (None, False)]
    assert (short.cost, short.outcomes[1].reason) == (0.1, "max_cost was reached.")

    model.requests.clear()
    resumed = evaluate(agent, cases, store=store, resume=True)
    assert [(each.score, each.was_kept, each.cost) for each in resumed.outcomes] == [
        (1, True, 0.08),
        (1, False, 0.08),
    ]
    assert (len(model.requests), len(store.logs())) == (4, 4)

    another = SimulatedUser(model, "You want two refunds.", config=CONFIG)
    changed = [Case(name, expected="40 euros", user=another) for name in ("first", "second")]
    assert not any(each.was_kept for each in evaluate(agent, changed, store=store, resume=True).outcomes)


def test_what_cannot_work_is_refused_before_anything_is_spent():
    unpriced = SimulatedUser(ScriptedModel([]), "Anything.")
    for attempt, words in [
        (lambda: SimulatedUser(None, " "), "goal"),
        (lambda: SimulatedUser(None, "Go.", max_prompts=0), "max_prompts"),
        (lambda: Case("empty"), "a prompt, or a simulated user"),
        (lambda: Case("text", user="You want a refund."), "user is a SimulatedUser"),
        (lambda: evaluate(clerk(), [Case("free", expected="hi", user=unpriced)], max_cost=1), "price"),
    ]:
        with pytest.raises(ConfigError, match=words):
            attempt()


@pytest.mark.parametrize(
    ("name", "text", "prompts"),
    [
        ("cases.yaml", "- user: You want a refund.\n  expected: welcome\n", 10),
        ("cases.yaml", "- user: {goal: You want a refund., max_prompts: 2}\n  expected: welcome\n", 2),
        ("cases.csv", "User,Expected\r\nYou want a refund.,welcome\r\n", 10),
        ("cases.yaml", "- {prompt: Hi., user: {goal: A refund.}, expected: welcome}\n", 10),
        ("cases.csv", "prompt,user,expected\nHi.,Maria de la Cruz,welcome\n", 1),
    ],
)
def test_a_file_gives_a_user_under_that_key_unless_it_is_a_name_beside_a_prompt(folder, name, text, prompts):
    Path(name).write_text(text)
    report = evaluate(clerk(), name)
    [trial] = [run for run in report.store.runs(forks=True) if run.agent != "user"][:1]
    assert (report.score, trial.invocation) == (1, prompts)
    assert trial.labels.get("user") == ("Maria de la Cruz" if prompts == 1 else None)


def test_a_goal_as_text_beside_a_prompt_is_not_taken_for_a_name(folder):
    Path("cases.csv").write_text("prompt,user,expected\nHi.,You want a refund.,welcome\n")
    with pytest.raises(ConfigError, match="Simulate one with"):
        evaluate(clerk(), "cases.csv")


def turns_in(messages):
    """Give what the user said, each with all that the agent said in reply, if it did."""
    turns = []
    for message in messages:
        if message["role"] == "user":
            turns.append((message["content"], []))
        elif message["role"] == "assistant" and message.get("content"):
            turns[-1][1].append(message["content"].strip())
    return turns


def test_tau_benchs_recorded_users_are_given_their_turns_and_their_last_words_are_answered():
    with gzip.open(tau_bench(), "rt") as lines:
        chats = [turns_in(json.loads(line)["messages"]) for line in lines]
    last_words_answered = 0
    for turns in chats:
        users_model = ScriptedModel([*(said for said, _ in turns), STOP])
        agents_model = ScriptedModel(["\n\n".join(replies) or "Goodbye." for _, replies in turns])
        case = Case("chat", user=SimulatedUser(users_model, "As recorded.", max_prompts=40))
        assert evaluate(Agent(agents_model), [case], [lambda _: True]).score == 1

        recorded = [said.replace(STOP, "").strip() for said, _ in turns]
        assert list(map(last_text, agents_model.requests)) == list(filter(None, recorded))
        heard = list(map(last_text, users_model.requests[1 : len(turns)]))
        assert heard == ["\n\n".join(replies) for _, replies in turns[:-1]]
        last_words_answered += STOP in turns[-1][0] and bool(recorded[-1])
    assert (len(chats), last_words_answered) == (200, 118)
