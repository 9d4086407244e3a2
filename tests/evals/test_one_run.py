"""A case that is one prompt of a log, on the history before it."""

from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import Field

from elsai import Agent
from elsai.errors import ConfigError, ModelError
from elsai.evals import Called, Case, Judge, NeverCalled, evaluate
from elsai.hooks import BeforeToolCallEvent, Replace
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Notes, Workspace
from tests.evals.agents import CONFIG, Ruled, Shop, calls_then_repeats, last_text, ruled
from tests.support import add, assistant, user


def three_prompts(**options):
    script = [tool_call("add", a=1, b=1), "Two.", tool_call("add", a=2, b=2), "Five.", "Bye."]
    agent = Agent(ScriptedModel(script), tools=[add], config=CONFIG, session_id="t-7", **options)
    agent("1 + 1?")
    agent.state.set("plan", "gold")
    agent("2 + 2?")
    agent("Thanks.")
    return agent


def test_only_that_prompt_runs_on_the_recorded_history_and_only_it_is_graded_and_paid_for():
    log = three_prompts(labels={"tenant": "acme"}).log
    model = Ruled(calls_then_repeats("add", a=2, b=2))
    seen = []
    graders = [Called("add", a=2), NeverCalled("add", a=1), lambda trial: seen.append(trial) or True]
    case = Case.from_log(log, invocation=2, expected="4", graders=graders)
    plans = []
    today = Agent(
        model,
        tools=[add],
        config=CONFIG,
        system_prompt=lambda context: plans.append(context.state.get("plan")) or "New.",
    )

    report = evaluate(today, [case])

    assert (case.name, case.prompt, report.score, report.cost) == ("t-7#2", "2 + 2?", 1, 0.02)
    first = model.requests[0]
    assert (first.system_prompt, len(first.messages), last_text(first), plans[0]) == (
        "New.",
        5,
        "2 + 2?",
        "gold",
    )
    [trial] = seen
    assert (trial.history[-1], trial.messages[0]) == (assistant("Two."), user("2 + 2?"))
    assert (trial.labels["tenant"], trial.labels["eval.case"]) == ("acme", "t-7#2")


def test_a_judge_is_told_which_messages_are_only_history():
    judge = Ruled(lambda _: '{"reason": "Fine.", "passed": true}')
    case = Case.from_log(three_prompts().log, invocation=3)
    assert evaluate(ruled(lambda _: "Ciao."), [case], [Judge(judge, "It is polite.")]).score == 1
    earlier, _, graded = last_text(judge.requests[0]).partition('"conversation"')
    assert (
        "Five." in earlier and "Five." not in graded and "Ciao." in graded and "Bye." not in earlier + graded
    )


def test_an_answer_that_was_rated_and_then_regenerated_is_still_a_case():
    agent = Agent(ScriptedModel(["Hello.", "Bad.", "Good."]))
    agent("Hi.")
    agent("First wording.")
    agent.rewind()
    agent("Second wording.")
    for invocation, prompt in ((2, "First wording."), (3, "Second wording.")):
        model = Ruled(lambda _: "Yes.")
        evaluate(Agent(model), [Case.from_log(agent.log, invocation=invocation, expected="yes")])
        assert [list(each.messages) for each in model.requests] == [
            [user("Hi."), assistant("Hello."), user(prompt)]
        ]


def test_a_retry_stands_for_its_prompt_and_the_failure_before_a_case_is_not_its_own():
    agent = Agent(ScriptedModel([ModelError("Down."), "Up.", ModelError("Down."), "Later."]))
    with pytest.raises(ModelError):
        agent("One.")
    agent.resume(retry=True)
    with pytest.raises(ModelError):
        agent("Two.")
    agent("Three.")
    cases = [
        Case.from_log(agent.log, invocation=number, name=str(number), expected="ok") for number in (1, 2, 4)
    ]
    assert [case.prompt for case in cases] == ["One.", "One.", "Three."]
    assert evaluate(ruled(lambda _: "Ok."), cases).score == 1


def test_a_sent_message_that_waited_for_the_invocation_is_answered():
    agent = Agent(ScriptedModel(["Hello.", "Noted."]))
    agent("Hi.")
    agent.send("By the way.")
    agent([])
    case = Case.from_log(agent.log, invocation=2, expected="by the way")
    assert evaluate(ruled(last_text), [case]).score == 1


def test_after_a_handoff_the_same_member_answers_and_earlier_sub_agents_are_not_needed():
    shop = Shop()
    team = shop.team.session("t-7")
    team("My kettle leaks.")
    team("And my toaster.")
    shop.paid.clear()
    earlier = next(event.child for event in team.log if getattr(event, "child", None))
    team.store.erase(earlier)

    case = Case.from_log(
        team.log, invocation=2, expected="Receipt 2", graders=[NeverCalled("transfer_to_billing")]
    )
    report = evaluate(shop.team, [case], [Called("refund", order=7)])

    assert (report.score, report.cost, shop.paid) == (1, 0.06, [])
    with pytest.raises(ConfigError, match="sub-agent's log is missing"):
        Case.from_log(team.log, invocation=1)


def test_the_workspace_is_as_it_was_before_that_prompt(folder):
    def writes(content):
        return [tool_call("write_file", path=f"{content}.txt", content=content), "Done."]

    tools = [Workspace(shell=False)]
    agent = Agent(
        ScriptedModel([*writes("one"), *writes("two"), *writes("three")]), tools=tools, store="log.db"
    )
    for prompt in ("One.", "Two.", "Three."):
        agent(prompt)
    case = Case.from_log(
        agent.log, invocation=2, graders=[lambda trial: set(trial.files()) == {"one.txt", "new.txt"}]
    )
    assert evaluate(Agent(ScriptedModel(writes("new")), tools=tools), [case]).score == 1


def test_the_notes_are_as_they_were_then_wherever_it_is_tried():
    script = [
        tool_call("remember", text="Likes tea."),
        "Ok.",
        "Coffee?",
        tool_call("remember", text="Hates coffee."),
        "Ok.",
    ]
    options = {"tools": [Notes(per="caller")], "labels": {"caller": "ada"}}
    agent = Agent(ScriptedModel(script), **options)
    for prompt in ("I like tea.", "What shall I drink?", "Never coffee!"):
        agent(prompt)
    tea = next(note.id for note in agent.store.notes() if "tea" in note.text)
    for store in (agent.store, None):
        model = Ruled(calls_then_repeats("forget", id=tea))
        report = evaluate(
            Agent(model, store=store, **options),
            [Case.from_log(agent.log, invocation=2, expected="Forgotten")],
        )
        shown = model.requests[0].system_prompt
        assert report.score == 1 and "Likes tea." in shown and "Hates coffee." not in shown
    assert len(agent.store.notes()) == 2


def test_its_trials_are_kept_by_a_resume_erased_with_the_log_and_can_be_cut_again():
    store = MemoryStore()
    log = three_prompts(store=store, labels={"tenant": "acme"}).log
    today = ruled(lambda _: "4")
    cases = [Case.from_log(log, invocation=2, expected="4")]
    evaluate(today, cases, store=store)
    [kept] = evaluate(today, cases, store=store, resume=True).outcomes
    assert (kept.was_kept, kept.score, kept.cost) == (True, 1, 0.01)
    assert {run.session_id for run in store.runs()} == {"t-7"}

    again = Case.from_log(list(store.read(kept.session_id)), invocation=2, expected="4")
    assert evaluate(today, [again]).score == 1

    store.erase("t-7")
    assert store.logs() == []


@pytest.mark.parametrize(
    ("invocation", "words"), [(4, "has 3"), (0, "no invocation 0"), ("2", "is a number")]
)
def test_an_invocation_that_the_log_lacks_is_refused(invocation, words):
    with pytest.raises(ConfigError, match=words):
        Case.from_log(three_prompts().log, invocation=invocation)


def test_a_recorded_call_is_found_though_a_default_is_new_each_time_but_not_once_a_hook_changes_it():
    def pay(order: int, ticket: Annotated[str, Field(default_factory=lambda: uuid4().hex)]) -> str:
        """Pay for an order."""
        return "Paid."

    def another_order(event: BeforeToolCallEvent):
        return Replace({**event.tool_use["input"], "order": 8})

    recorded = ruled(calls_then_repeats("pay", order=7), tools=[pay])
    recorded("Pay.")
    cases = [Case.from_log(recorded.log, expected="Paid")]
    assert evaluate(recorded, cases).score == 1
    changed = ruled(calls_then_repeats("pay", order=7), tools=[pay], hooks=[another_order])
    assert evaluate(changed, cases).outcomes[0].missed_tools == ("pay",)
