"""The limits on cost and seconds, which a tree of sub-agents shares."""

import asyncio
import random
from datetime import timedelta

import attrs
import pytest

from elsai import Agent, Phase, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, Price
from elsai.agent.conversation_manager import SummarizingConversationManager
from elsai.errors import ConfigError, ModelThrottledError, StoreError
from elsai.models import ModelResponse
from elsai.replay import read_log, verify
from elsai.runtime import copy_log
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from tests.simulation import FaultyStore
from tests.support import ADD, add, chat, of_type, scripted

A_DIME_A_CALL = Price(input=10_000, output=0)  # for the ten tokens that a scripted call reads
PRICED = AgentConfig(prices={"scripted": A_DIME_A_CALL})


def test_ten_dimes_reach_a_dollar():
    agent, _ = scripted(*[ADD] * 20, config=PRICED)
    result = agent("Go.", limits={"cost": 1})
    assert (result.stop_reason, result.metrics.turns, result.metrics.cost) == ("limit_cost", 10, 1)
    assert verify(agent.log, agent).ok


def test_the_older_limits_come_first():
    agent, _ = scripted(ADD, config=PRICED)
    assert agent("Go.", limits={"cost": 0.1, "turns": 1}).stop_reason == "limit_turns"


def test_summaries_are_paid_from_the_budget():
    manager = SummarizingConversationManager(max_input_tokens=1, preserve_recent_messages=2)
    agent, _ = scripted(ADD, "A summary.", ADD, config=PRICED, conversation_manager=manager, messages=chat(5))
    result = agent("Go.", limits={"cost": 0.2})
    assert (result.stop_reason, result.metrics.turns, result.metrics.cost) == ("limit_cost", 1, 0.2)


@pytest.mark.parametrize("name", ["cost", "seconds"])
@pytest.mark.parametrize("cap", [0, -1, True, "1", float("nan"), float("inf"), 10**400])
def test_a_bad_limit_is_refused_before_anything_is_logged(name, cap):
    agent, _ = scripted(config=PRICED)
    with pytest.raises(ConfigError, match=f"{name!r} must be a positive number"):
        agent("Go.", limits={name: cap})
    assert agent.log == []


def test_a_cost_limit_needs_a_price_for_every_model_that_it_covers():
    class Unpriced:
        model_id = "mystery-1"
        stream = ScriptedModel([]).stream

    child = Agent(Unpriced(), name="child")
    for options in (
        {"tools": [child.as_tool()]},
        {"conversation_manager": SummarizingConversationManager(model=Unpriced())},
    ):
        agent, _ = scripted(config=PRICED, **options)
        with pytest.raises(ConfigError, match=r"needs a price for mystery-1.*prices="):
            agent("Go.", limits={"cost": 1})
        assert agent.log == []


def test_verify_notices_a_changed_budget_and_not_a_changed_price():
    def agent_with(cost, price):
        return scripted(*[ADD] * 9, config=AgentConfig(limits={"cost": cost}, prices={"scripted": price}))[0]

    agent = agent_with(0.3, A_DIME_A_CALL)
    agent("Go.")
    assert verify(agent.log, agent_with(0.3, Price(1, 1))).ok
    assert not verify(agent.log, agent_with(0.2, A_DIME_A_CALL)).ok


# Seconds


def test_a_run_stops_at_its_next_model_call_once_its_time_is_up():
    async def nap() -> None:
        await asyncio.sleep(0.06)

    agent, _ = scripted(tool_call("nap"), "Never.", tools=[nap])
    result = agent("Go.", limits={"seconds": 0.05})
    assert result.stop_reason == "limit_seconds"
    assert verify(agent.log, agent).ok


@pytest.mark.parametrize(("ran_for", "stop_reason"), [(50, "end_turn"), (70, "limit_seconds")])
@pytest.mark.parametrize("stopped_by", ["a pause", "a crash"])
def test_seconds_leave_out_pauses_and_downtime(ran_for, stop_reason, stopped_by):
    tools = [tool(add, approval=stopped_by == "a pause")]
    source, _ = scripted(ADD, "Done.", tools=tools)
    source("Go.", limits={"seconds": 60})
    log = source.log if stopped_by == "a pause" else source.log[:8]
    a_day_ago = log[0].time - timedelta(days=1)
    aged = [
        attrs.evolve(event, time=a_day_ago + timedelta(seconds=ran_for * (event.seq > 3))) for event in log
    ]
    copy_log(aged, source.store, "aged")

    agent, _ = scripted("Done.", tools=tools, store=source.store, session_id="aged")
    agent.state.set("written", "while it was down")
    assert agent.resume({asked.id: True for asked in agent.interrupts}).stop_reason == stop_reason
    assert verify(agent.log, agent).ok


# A tree of sub-agents


class Tree:
    """A manager of three leads, each of three workers, who would all go on for ever."""

    def __init__(self, seed, store, *, approval=False):
        self.random = random.Random(seed)
        self.spent = 0
        self.calls_begun_at = []  # what had been spent as each call began
        self.store = store
        self.worker = Agent(self.model("add", a=1, b=2), tools=[tool(add, approval=approval)], name="worker")
        self.lead = Agent(self.model("worker", 3, prompt="Work."), tools=[self.worker.as_tool()], name="lead")

    def model(self, name, count=1, **arguments):
        tree = self

        class Model:
            model_id = "priced"

            async def stream(self, request):
                tree.calls_begun_at.append(tree.spent)
                for _ in range(tree.random.randint(0, 30)):
                    await asyncio.sleep(0)
                tree.spent += 10
                message = {"role": "assistant", "content": [tool_call(name, **arguments)] * count}
                yield ModelResponse(message, "tool_use", {"inputTokens": 10})

        return Model()

    def manager(self):
        return Agent(
            self.model("lead", 3, prompt="Lead."),
            tools=[self.lead.as_tool()],
            name="manager",
            config=AgentConfig(prices={"priced": A_DIME_A_CALL}),
            store=self.store,
            session_id="tree",
        )

    def logs(self):
        return [read_log(self.store, info.session_id) for info in self.store.logs()]

    def logged_cents(self):
        return round(
            100 * sum(call.cost for log in self.logs() for call in of_type(log, h.AfterModelCallEvent))
        )

    def assert_every_log_verifies_alone(self):
        agents = {"manager": self.manager(), "lead": self.lead, "worker": self.worker}
        for log in self.logs():
            outcome = verify(log, agents[log[0].agent_name])
            assert outcome.ok, str(outcome)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("limits", [{"cost": 3}, {"total_tokens": 300}])
def test_no_call_of_a_tree_begins_once_its_budget_is_spent(seed, limits):
    tree = Tree(seed, MemoryStore())
    result = tree.manager()("Go.", limits=limits)
    [stop_reason] = [f"limit_{name}" for name in limits]
    assert max(tree.calls_begun_at) < 300 <= tree.spent <= 300 + 8 * 10
    assert round(result.metrics.cost * 100) == tree.spent
    assert result.metrics.by_model["priced"].calls == len(tree.calls_begun_at)
    assert {log[-1].stop_reason for log in tree.logs()} == {stop_reason}
    assert any(log[-1].shared_limit for log in tree.logs())
    tree.assert_every_log_verifies_alone()


def test_an_announced_call_is_not_made_if_the_budget_is_spent_while_its_hooks_run():
    is_announced, is_spent = asyncio.Event(), asyncio.Event()

    class Costly:
        async def stream(self, request):
            await is_announced.wait()
            message = {"role": "assistant", "content": [{"text": "Spent."}]}
            yield ModelResponse(message, "end_turn", {"inputTokens": 5_000_000})

    async def hold_up(event: h.BeforeModelCallEvent) -> None:
        is_announced.set()
        await is_spent.wait()

    def let_go(event: h.AfterInvocationEvent) -> None:
        is_spent.set()

    slow, model = scripted("Too late.", name="slow", hooks=[hold_up])
    costly = Agent(Costly(), name="costly", hooks=[let_go])
    both = [tool_call("slow", prompt="Go."), tool_call("costly", prompt="Go.")]
    agent, _ = scripted(both, tools=[slow.as_tool(), costly.as_tool()])
    assert agent("Go.", limits={"total_tokens": 5_000_000}).stop_reason == "limit_total_tokens"
    assert not model.requests

    log = read_log(agent.store, of_type(agent, h.ToolStartedEvent)[0].child)
    assert of_type(log, h.BeforeModelCallEvent)
    assert log[-1].shared_limit
    assert verify(log, slow).ok


def test_a_tree_on_a_real_store_overshoots_by_no_more_than_the_calls_in_flight(any_store):
    tree = Tree(0, any_store)
    tree.manager()("Go.", limits={"cost": 3})
    assert 300 <= tree.spent <= 300 + 8 * 10
    tree.assert_every_log_verifies_alone()


@pytest.mark.parametrize("crash_at", range(2, 90, 4))
def test_a_tree_keeps_its_budget_across_a_crash(crash_at):
    tree = Tree(crash_at, FaultyStore(MemoryStore(), {crash_at: "after"}))
    with pytest.raises(StoreError):
        tree.manager()("Go.", limits={"cost": 3})
    tree.spent = tree.logged_cents()
    tree.calls_begun_at.clear()
    result = tree.manager().resume()
    assert result.stop_reason == "limit_cost"
    assert max(tree.calls_begun_at, default=0) < 300
    assert round(result.metrics.cost * 100) == tree.logged_cents() <= 300 + 8 * 10
    tree.assert_every_log_verifies_alone()


def test_sub_agents_that_are_paused_still_count():
    tree = Tree(0, MemoryStore(), approval=True)
    result = tree.manager()("Go.", limits={"cost": 2})
    while tree.manager().phase is not Phase.DONE:
        result = tree.manager().resume({tree.random.choice(result.interrupts).id: True})
    assert max(tree.calls_begun_at) < 200
    assert round(result.metrics.cost * 100) == tree.spent
    tree.assert_every_log_verifies_alone()


def test_a_sub_agent_shares_its_callers_time():
    async def nap() -> None:
        await asyncio.sleep(0.02)

    child = Agent(ScriptedModel([tool_call("nap")] * 5000), tools=[nap], name="child")
    agent, _ = scripted(tool_call("child", prompt="Nap."), tools=[child.as_tool()])
    assert agent("Go.", limits={"seconds": 1}).stop_reason == "limit_seconds"
    [ended] = of_type(agent, h.AfterToolCallEvent)
    log = read_log(agent.store, ended.child)
    assert log[-1].stop_reason == "limit_seconds"
    assert verify(log, child).ok


def test_sub_agents_that_queue_in_a_hook_begin_no_call_once_the_budget_is_spent():
    async def take_turns(event: h.BeforeModelCallEvent):
        for _ in range(next(delays)):
            await asyncio.sleep(0.001)

    delays = iter(range(20, 1000, 20))
    child = Agent(ScriptedModel(["Done."] * 10), name="child", hooks=[take_turns])
    agent, _ = scripted([tool_call("child", prompt="Go.")] * 10, tools=[child.as_tool()], config=PRICED)
    assert agent("Go.", limits={"cost": 0.3}).metrics.cost == 0.3
    assert all(
        verify(read_log(agent.store, ended.child), child) for ended in of_type(agent, h.AfterToolCallEvent)
    )


def test_a_sub_agent_that_an_edit_drops_is_still_paid_for():
    def crash() -> None:
        child_agent.suspend()

    def remember(event: h.BeforeInvocationEvent, context):
        nonlocal child_agent
        child_agent = context.agent

    child_agent = None
    child = Agent(ScriptedModel([tool_call("crash"), "Done."]), name="child", tools=[crash], hooks=[remember])
    tools = [child.as_tool(on_crash="ask")]
    agent, _ = scripted(tool_call("child", prompt="One."), "Done.", tools=tools, config=PRICED)
    assert agent("Go.", limits={"cost": 5}).stop_reason == "suspended"
    [asked] = agent.resume().interrupts
    assert agent.resume({asked.id: h.Replace({"prompt": "Two."})}).metrics.cost == 0.4
    assert verify(agent.log, agent).ok


def test_a_backoff_ends_when_the_time_is_up():
    agent, _ = scripted(ModelThrottledError("Wait.", retry_after=200))
    assert agent("Go.", limits={"seconds": 0.05}).stop_reason == "limit_seconds"
    assert verify(agent.log, agent).ok


def test_a_sub_agents_own_cost_limit_needs_a_price_before_anything_is_logged():
    child = Agent(ScriptedModel([]), name="child", config=AgentConfig(limits={"cost": 1}))
    agent, _ = scripted(tools=[child.as_tool()])
    with pytest.raises(ConfigError, match="needs a price"):
        agent("Go.")
    assert agent.log == []
