"""Where a run went wrong."""

import random

import pytest

from elsai import Agent, Flow
from elsai import hooks as h
from elsai.agent.conversation_manager import NullConversationManager
from elsai.errors import ConfigError, ModelError
from elsai.evals import Contains, NeverCalled, bisect
from elsai.replay import read_log
from elsai.testing import ScriptedModel, tool_call
from tests.evals.agents import CONFIG, contents, has_results, last_text, ruled
from tests.support import ADD, add, of_type


class Walk:
    """A run of 40 turns. After a step "astray" it nearly always ends lost, and else it mostly arrives."""

    def __init__(self, seed, planted):
        self.chance = random.Random(seed)
        self.planted = planted
        self.steps = []

        def step(number: int, way: str) -> str:
            """Take a step."""
            self.steps.append(number)
            return "Stepped."

        self.agent = ruled(self.rule, tools=[step], conversation_manager=NullConversationManager())
        self.is_recording = True
        self.agent("Walk.")
        self.is_recording = False
        self.steps.clear()

    def rule(self, request):
        uses = [message["content"][0]["toolUse"] for message in request.messages[1::2]]
        if len(uses) < 39:
            is_astray = self.is_recording and len(uses) == self.planted
            return tool_call("step", number=len(uses), way="astray" if is_astray else "on")
        went_astray = any(use["input"]["way"] == "astray" for use in uses)
        arrives = 0 if self.is_recording else 0.05 if went_astray else 0.8
        return "Arrived." if self.chance.random() < arrives else "Lost."


@pytest.mark.parametrize("planted", [0, 11, 26, 38])
def test_it_finds_a_planted_step_in_a_noisy_run_with_few_probes(planted):
    walk = Walk(planted, planted)
    found = bisect(walk.agent, walk.agent.log, Contains("Arrived"), live_tools=["step"], max_concurrency=1)
    calls = of_type(walk.agent.log, h.BeforeModelCallEvent)
    assert (len(calls), found.seq) == (40, calls[planted].seq), str(found)
    assert found.reply.calls[0].input["way"] == "astray" and found.p_value < 0.05
    assert len(found.probes) <= 12


def test_trials_with_a_miss_are_no_evidence_and_their_tools_are_named():
    walk = Walk(1, 11)
    found = bisect(walk.agent, walk.agent.log, Contains("Arrived"), trials=3, max_concurrency=1)
    assert (found.seq, found.missed_tools, walk.steps) == (None, ("step",), [])
    assert "make these tools live: step" in str(found)


def test_with_no_bad_step_it_cannot_tell():
    agent = ruled(lambda request: "Lost.")
    for _ in range(12):
        agent("Go on.")
    found = bisect(agent, agent.log, Contains("Arrived"))
    assert (found.seq, found.session_id) == (None, None)
    assert str(found).startswith("Cannot tell. No fork passes")
    assert "passes the grader" in bisect(agent, agent.log, Contains("Lost")).reason


def test_a_grader_that_is_only_noise_seldom_gets_a_step_blamed():
    chance = random.Random(6)
    agent = ruled(last_text)
    for _ in range(2):
        agent("Go on.")
    found = [bisect(agent, agent.log, lambda _: chance.random() < 0.3, max_concurrency=1) for _ in range(60)]
    assert sum(each.seq is not None for each in found) <= 3


@pytest.mark.parametrize("kind", ["agent", "workflow"])
def test_it_finds_the_step_within_a_sub_agent_and_runs_no_tool(kind, any_store):
    ran = []
    is_recording = True

    def look(what: str) -> str:
        """Look something up."""
        ran.append(what)
        return "Fine."

    def clerk_rule(request):
        if not has_results(request):
            return tool_call("look", what="order")
        is_second = request.messages[0]["content"][0]["text"] == "second"
        return "Wrong." if is_recording and is_second else "Right."

    clerk = ruled(clerk_rule, tools=[look], name="clerk")
    tasks = ["first", "second", "third"]

    def boss_rule(request):
        if not has_results(request):
            return [tool_call("look", what="customer"), *(tool_call("clerk", prompt=task) for task in tasks)]
        return str([block["toolResult"]["content"][0]["text"] for block in request.messages[-1]["content"]])

    async def steps(flow: Flow, text: str) -> str:
        await flow.step("look", look, "customer")
        return str(await flow.map("ask", clerk, tasks))

    agent = ruled(boss_rule, tools=[look, clerk.as_tool()], store=any_store)
    if kind == "workflow":
        agent = Agent(workflow=steps, config=CONFIG, store=any_store)
    agent("Go.")
    is_recording = False
    ran.clear()
    before = contents(any_store)

    def has_looked_four_times(trial):
        return [call.name for call in trial.calls].count("look") == 4

    found = bisect(
        agent, agent.log, [Contains("'Right.', 'Right.', 'Right.'"), has_looked_four_times], trials=4
    )
    child = read_log(any_store, found.session_id)
    assert of_type(child, h.MessageAddedEvent)[0].message["content"][0]["text"] == "second"
    assert (found.seq, found.reply.text) == (of_type(child, h.BeforeModelCallEvent)[1].seq, "Wrong.")
    assert (ran, found.missed_tools, contents(any_store)) == ([], (), before)


def test_later_prompts_are_played_and_the_last_reply_can_be_the_one():
    is_recording = True
    agent = ruled(lambda request: "Wrong." if is_recording and last_text(request) == "c" else "Right.")
    for prompt in "abc":
        agent(prompt)
    is_recording = False
    found = bisect(agent, agent.log, lambda trial: len(trial.messages) == 6 and str(trial.result) == "Right.")
    assert found.seq == of_type(agent.log, h.BeforeModelCallEvent)[-1].seq


def test_max_cost_ends_the_search_and_a_log_with_no_model_call_is_an_error():
    walk = Walk(1, 11)
    found = bisect(walk.agent, walk.agent.log, Contains("Arrived"), max_cost=1, max_concurrency=1)
    assert (found.seq, found.reason, found.cost) == (None, "max_cost was reached.", 1)
    idle = ruled(last_text, labels={"user": "ann"})
    idle.state.set("a", 1)
    with pytest.raises(ConfigError, match="no model call"):
        bisect(idle, idle.log, NeverCalled("refund"))


def test_no_reply_is_blamed_for_a_call_that_failed_or_was_cut_off():
    failed = Agent(ScriptedModel([ADD, ModelError("Bad key.")]), tools=[add])
    with pytest.raises(ModelError):
        failed("Add.")
    today = ruled(lambda request: "3" if has_results(request) else ADD, tools=[add])
    found = bisect(today, failed.log, Contains("3"))
    assert found.seq is None and "No reply is at fault" in found.reason
    assert "unfinished" in bisect(today, failed.log[:-2], Contains("3")).reason
