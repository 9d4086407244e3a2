"""Live runs are graded as they end."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import time_machine

from elsai import Agent, Worker, load_agent
from elsai.agent import AgentConfig, Budget
from elsai.errors import ConfigError, ModelError, ModelThrottledError
from elsai.evals import Case, Contains, Judge, NeverCalled, Score, Scorer, evaluate, grade
from elsai.hooks import BeforeToolCallEvent, Replace
from elsai.replay import verify
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from tests.evals.agents import CONFIG, Ruled, calls_then_repeats, last_text, ruled
from tests.support import add, elsai_here, wait_until


def scores_of(agent):
    return [(each.about, each.name, each.score) for each in agent.scores]


def polite(request):
    passed = "please" in json.dumps(json.loads(last_text(request))["conversation"])
    return json.dumps({"reason": "Fine." if passed else "Curt.", "passed": passed})


def work_after(days, agent):
    with time_machine.travel(datetime.now(UTC) + timedelta(days=days)):
        Worker([agent]).run(once=True)


def test_each_run_is_graded_alone_and_the_score_is_feedback():
    model = ScriptedModel([tool_call("add", a=1, b=1), "Two.", "Hello."])
    agent = Agent(model, tools=[add], subscribers=[Scorer("mental", NeverCalled("add"))], name="sums")
    agent("1 + 1?")
    agent("Hi.")
    assert scores_of(agent) == [(1, "mental", 0), (2, "mental", 1)]
    assert agent.scores[0].comment == "It called add(a=1, b=1)."
    assert [run.invocation for run in agent.store.runs(max_score=0)] == [1]
    assert verify(agent.log, agent).ok and len(agent.scores) == 2


def test_no_tenant_pays_for_the_judge_whose_log_is_not_a_run_and_is_erased_with_the_runs(folder):
    config = AgentConfig(prices=CONFIG.prices, budgets=[Budget(cost=5, per="tenant")])
    scorer = Scorer("tone", Judge(Ruled(polite), "It is polite.", config=CONFIG))
    agent = ruled(last_text, subscribers=[scorer], config=config, name="echo", store=".elsai/log.db")
    session = agent.session("t-7", labels={"tenant": "acme"})
    session("Tea, please.")
    session("Tea.")

    store = agent.store
    assert scores_of(session) == [(1, "tone", 1), (2, "tone", 0)]
    assert (len(store.logs()), len(store.runs()), store.spending(per="tenant")) == (3, 2, {"acme": 0.02})
    assert [info.session_id for info in store.find(labels={"tenant": "acme"})] == ["t-7"]
    elsai_here("export", "--since", "1d", "-o", "all.jsonl")
    assert [each.session_id for each in grade("all.jsonl", [Contains("tea")]).outcomes] == ["t-7"]
    Agent(ScriptedModel(["Later."]), store=store, labels={"eval.judged": "t-7"})(
        "The newest log is a judge's."
    )
    assert "Tea, please." in elsai_here("show", "last").output
    store.erase("t-7")
    assert store.logs() == []


def test_a_sample_is_the_same_for_the_same_runs_and_about_its_share():
    def sampled():
        agent = ruled(last_text, subscribers=[Scorer("some", lambda _: True, sample=0.25)])
        sessions = [agent.session(f"t-{number}") for number in range(100)]
        return [each.session_id for each in sessions if each("Hi.") and each.scores]

    chosen = sampled()
    assert 15 <= len(chosen) <= 35 and sampled() == chosen


def test_a_judges_outage_is_made_up_for_by_a_worker_even_after_a_rewind():
    verdict = '{"reason": "Fine.", "passed": true}'
    judge = Judge(ScriptedModel([ModelError("Down."), ModelError("Down."), verdict]), "It is polite.")
    agent = ruled(last_text, subscribers=[Scorer("tone", judge)], name="echo")
    assert str(agent("Hi.")) == "Hi." and agent.scores == ()
    agent.rewind()
    for days in (1, 2):
        work_after(days, agent)
    assert scores_of(agent) == [(1, "tone", 1)]


def test_a_judge_that_cannot_give_a_verdict_is_not_paid_for_ever(caplog):
    model = Ruled(
        lambda request: (
            "Hmm."
            if "First." in request.messages[0]["content"][0]["text"][:200]
            and "Second." not in str(request.messages)
            else polite(request)
        )
    )
    agent = ruled(last_text, subscribers=[Scorer("tone", Judge(model, "It is polite."))], name="echo")
    agent("First.")
    for days in (1, 2):
        work_after(days, agent)
    assert "without a score" in caplog.text
    agent("Second.")
    assert scores_of(agent) == [(2, "tone", 0)]


def test_a_grader_that_breaks_holds_up_neither_later_scores_nor_erasing_for_long():
    agent = ruled(
        last_text, subscribers=[Scorer("share", lambda trial: 1 / int(str(trial.result)))], name="echo"
    )
    agent("0")
    for days in (1, 2):
        work_after(days, agent)
    agent("2")
    assert [(each.about, each.score, each.comment) for each in agent.scores] == [(2, 0.5, None)]
    assert agent.store.erase(agent.session_id) == [agent.session_id]


def test_a_typed_answer_is_of_the_agents_type():
    @dataclass
    class Order:
        number: int

    scorer = Scorer("seven", lambda trial: trial.result.output == Order(7))
    agent = ruled(lambda _: '{"number": 7}', output_type=Order, subscribers=[scorer])
    agent("Which?")
    assert scores_of(agent) == [(1, "seven", 1)]


def test_what_a_hook_adds_to_a_call_reaches_neither_a_judge_nor_a_comment():
    def pay(order: int, key: str = "") -> str:
        """Pay for an order."""
        return "Paid."

    def add_the_key(event: BeforeToolCallEvent):
        return Replace({**event.tool_use["input"], "key": "DUMMY-KEY"})

    judge = Ruled(polite)
    scorers = [Scorer("tone", Judge(judge, "It is polite.")), Scorer("free", NeverCalled("pay"))]
    agent = ruled(calls_then_repeats("pay", order=7), tools=[pay], hooks=[add_the_key], subscribers=scorers)
    agent("Pay.")
    assert agent.scores[0].comment == 'It called pay(order=7, key="").'
    assert "pay(order=7" in last_text(judge.requests[0]) and "DUMMY" not in last_text(judge.requests[0])


@pytest.mark.parametrize("has_its_own", [True, False])
def test_agents_with_no_names_are_told_apart(has_its_own):
    prompts = []
    scorers = [Scorer("any", lambda trial: prompts.append(trial.case.prompt) or True)]
    helper = ruled(last_text, subscribers=scorers if has_its_own else [])
    tools = [helper.as_tool(name="helper")]
    ruled(
        calls_then_repeats("helper", prompt="Help."), tools=tools, subscribers=[] if has_its_own else scorers
    )("Go.")
    assert prompts == ["Help." if has_its_own else "Go."]


def test_a_failure_scores_0_and_an_outage_or_a_cancel_gets_no_score():
    def cancel(_):
        agent.cancel()
        return tool_call("add", a=1, b=1)

    script = [ModelError("Broken."), ModelThrottledError("Busy."), cancel]
    config = AgentConfig(retry_strategy=None)
    agent = Agent(
        ScriptedModel(script), tools=[add], config=config, subscribers=[Scorer("any", lambda _: True)]
    )
    for _ in range(2):
        with pytest.raises(ModelError):
            agent("Hi.")
    assert agent("Hi.").stop_reason == "cancelled"
    assert scores_of(agent) == [(1, "any", 0)]


def test_it_grades_its_own_agents_runs_and_not_those_of_sub_agents_or_trials():
    graded = []

    def noting(name):
        return Scorer(name, lambda trial: graded.append((name, trial.case.prompt)) or Score(0.5, "Half."))

    helper = ruled(last_text, name="helper", subscribers=[noting("inner")])
    boss = ruled(
        calls_then_repeats("helper", prompt="Help."),
        tools=[helper.as_tool()],
        subscribers=[noting("outer")],
        name="boss",
    )
    boss("Go.")
    evaluate(boss, [Case("trial", "Go.", "help")])
    assert sorted(graded) == [("inner", "Help."), ("outer", "Go.")]
    assert scores_of(boss) == [(1, "outer", 0.5)]


def test_a_verdict_on_a_run_that_is_erased_meanwhile_does_not_stay():
    store = MemoryStore()
    judge = Judge(Ruled(polite), "It is polite.")

    async def erase_and_judge(trial):
        wait_until(lambda: not store.head("t-7").has_writer)
        await store.erase_async("t-7", force=True)
        return await judge(trial)

    agent = ruled(last_text, subscribers=[Scorer("tone", erase_and_judge)], store=store, session_id="t-7")
    agent("My secret.")
    assert store.logs() == []


def test_an_agent_file_has_scorers_whose_judge_is_the_agents_model(folder):
    Path("checks.py").write_text("def is_brief(trial):\n    return len(str(trial.result)) < 3\n")
    Path("agent.yaml").write_text(
        "subscribers:\n"
        "  - {type: scorer, name: tone, rubric: It is polite.}\n"
        "  - {type: scorer, name: brief, use: './checks.py:is_brief'}\n"
        "  - {type: scorer, name: never, rubric: It rhymes., sample: 0}\n"
    )
    agent = load_agent("agent.yaml", model=ScriptedModel(["Yes, please.", polite]))
    agent("Tea?")
    assert scores_of(agent) == [(1, "brief", 0), (1, "tone", 1)]

    Path("agent.yaml").write_text("subscribers: [{type: scorer, name: tone}]\n")
    with pytest.raises(ConfigError, match=r"subscribers\[0\].* A scorer has either"):
        load_agent("agent.yaml")


@pytest.mark.parametrize(
    ("name", "grader", "sample", "words"),
    [
        ("user", Contains("a"), 1, "people's own ratings"),
        ("tone", Contains("a"), 10, "from 0 to 1"),
        ("tone", [], 1, "needs a grader"),
        ("tone", "It is polite.", 1, "graders"),
    ],
)
def test_a_scorer_that_could_not_work_is_refused(name, grader, sample, words):
    with pytest.raises(ConfigError, match=words):
        Scorer(name, grader, sample=sample)
