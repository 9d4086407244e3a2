"""Where budgets meet crashes, streams, sub-agents, workflows, retries and teams."""

import asyncio
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
import time_machine

from elsai import Agent, Flow, Schedule, Wait, Worker, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, Budget, ModelRetryStrategy, Price
from elsai.errors import ConfigError, ModelThrottledError, StoreError
from elsai.evals import Judge, bisect
from elsai.models import FallbackModel, TextDelta
from elsai.replay import read_log, verify
from elsai.stores import MemoryStore, SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from tests.runtime.test_budgets import ACME, PRICES, Slow, ask, budgeted, config_with, per_tenant, slow_agent
from tests.server.serving import ag_ui, ai_sdk, as_caller, events_in
from tests.support import ADD, OwnStore, Stalls, add, elsai_here, of_type, reply, sql


class Doomed(MemoryStore):
    """Takes no more commits once a model has been called, until it `is_down` no longer."""

    model_id = "scripted"
    is_down = False

    def append(self, claim, change):
        if self.is_down:
            raise StoreError("The process died here.")
        super().append(claim, change)

    async def stream(self, request):
        self.is_down = True
        yield reply("Lost.")


def estimates_in(store):
    logs = [store.read(info.session_id) for info in store.find(children=True)]
    return [event.estimate for log in logs for event in of_type(log, h.ResumedEvent) if event.estimate]


@pytest.mark.parametrize("ending", ["cancel", "rewind"])
@pytest.mark.parametrize("caller", ["none", "agent", "workflow"])
def test_a_call_that_a_crash_has_cut_off_is_charged_when_the_run_is_cancelled(caller, ending):
    store, plans = Doomed(), {"acme": 1e6}
    budget = per_tenant(lambda labels: plans[labels["tenant"]])
    child = Agent(store, name="child")

    async def delegate(flow: Flow, text: str) -> str:
        return await flow.step("child", child, text)

    def session():
        options = {
            "none": {"model": store},
            "agent": {"model": ScriptedModel([tool_call("child", prompt="Go.")]), "tools": [child.as_tool()]},
            "workflow": {"workflow": delegate},
        }[caller]
        return Agent(**options, config=config_with(budget), store=store, session_id="log", labels=ACME)

    with pytest.raises(StoreError):
        session()("Go.")
    store.is_down = False
    spent = store.spending(per="tenant").get("acme", 0)
    plans.clear()  # which must not stand in the way of a cancel
    session().cancel()
    if ending == "rewind" and caller == "none":
        session().rewind()
    [estimate] = estimates_in(store)
    assert estimate > 0.01  # at the agent's price
    assert store.spending(per="tenant") == {"acme": pytest.approx(spent + estimate)}
    assert of_type(session(), h.AfterInvocationEvent)[0].stop_reason == "cancelled"
    assert verify(session().log, session()).ok


def test_a_run_from_before_the_budget_can_be_cancelled_though_it_lacks_the_label():
    store = Doomed()
    with pytest.raises(StoreError):
        Agent(store, store=store, session_id="log")("Go.")
    store.is_down = False
    budgeted(per_tenant(1), store=store, session_id="log").cancel()
    assert store.info("log").status == "cancelled"


async def read_the_first_piece(items):
    while "data" not in await anext(items):
        pass


def test_a_stream_that_is_closed_early_is_charged_for_what_it_gave():
    model = Stalls()
    model.model_id = "scripted"
    agent = budgeted(Budget(1e6), model=model)

    async def play():
        async with aclosing(agent.stream_async("Go.")) as items:
            await read_the_first_piece(items)

    asyncio.run(play())
    [call] = of_type(agent, h.AfterModelCallEvent)
    assert agent.store.spending() == {"clerk": call.estimate}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("pieces", [1, 1000])
def test_a_stream_that_nobody_reads_holds_up_no_other_run(pieces):
    class Talkative(Slow):
        async def stream(self, request):
            for _ in range(pieces):
                yield TextDelta("word ")
            async for item in super().stream(request):
                yield item

    config = AgentConfig(prices={"scripted": Price(input=1, output=0)}, budgets=[per_tenant(5)])
    agent = Agent(Talkative(), config=config)

    async def play():
        items = agent.session(labels=ACME).stream_async("Go.")
        await read_the_first_piece(items)
        other = await agent.session(labels=ACME).invoke_async("Go.")
        return other.stop_reason, [item async for item in items][-1]["result"].stop_reason

    assert asyncio.run(play()) == ("end_turn", "end_turn")
    assert agent.store.spending(per="tenant") == {"acme": 0.2}


@pytest.mark.parametrize("other_cap", [0, math.inf])
def test_a_run_keeps_to_its_own_cap_beside_runs_that_have_another(other_cap):
    agent, _ = slow_agent(1.05)
    other = budgeted(per_tenant(other_cap), replies=[], store=agent.store)  # whose calls fail, and are free

    async def play():
        crowd = asyncio.gather(*(agent.session(labels=ACME).invoke_async("Go.") for _ in range(30)))
        while not crowd.done():
            await asyncio.gather(other.session(labels=ACME).invoke_async("Go."), return_exceptions=True)

    asyncio.run(play())
    assert agent.store.spending(per="tenant") == {"acme": 1.1}


def test_processes_that_begin_together_do_not_each_take_all_that_is_left():
    store = MemoryStore()
    agents = [slow_agent(4, store=OwnStore(store))[0] for _ in range(3)]  # which share nothing but the ledger

    async def crowd():
        await asyncio.gather(*(agent.session(labels=ACME).invoke_async("Go.") for agent in agents * 40))

    for agent in agents:
        ask(agent)
    asyncio.run(crowd())
    assert 4 <= store.spending(per="tenant")["acme"] <= 4.3


def test_a_wide_map_keeps_to_the_budget_and_goes_on_when_it_is_raised():
    writer, caps = Agent(Slow(), name="writer"), [0.95]

    async def write(flow: Flow, text: str) -> int:
        return len(await flow.map("parts", writer, [text] * 30))

    config = AgentConfig(prices={"scripted": Price(input=1, output=0)}, budgets=[Budget(lambda _: caps[-1])])
    agent = Agent(workflow=write, name="editor", config=config)
    assert agent("Go.").stop_reason == "limit_budget"
    assert agent.store.spending() == {"editor": 1}
    caps.append(99)
    assert str(agent.resume(retry=True)) == "30"
    assert agent.store.spending() == {"editor": 3}


def test_a_step_that_alone_has_a_budget_goes_by_its_workflows_labels():
    caps = [0]
    writer = budgeted(per_tenant(lambda _: caps[-1]), name="writer")

    async def write(flow: Flow, text: str) -> str:
        return await flow.step("write", writer, text)

    editor = Agent(workflow=write)
    with pytest.raises(Exception, match="not begun with that label"):
        editor.session()("Go.")
    session = editor.session(labels=ACME)
    with pytest.raises(Exception, match="limit_budget"):
        session("Go.")
    caps.append(1)
    assert str(session.resume(retry=True)) == "Done."
    assert editor.store.spending(per="tenant") == {"acme": 0.1}


def test_a_step_with_no_price_is_refused_under_its_workflows_budget():
    model = ScriptedModel(["Done."])
    model.model_id = "mystery-1"

    async def write(flow: Flow, text: str) -> str:
        return await flow.step("write", Agent(model, name="writer"), text)

    with pytest.raises(Exception, match="needs a price for"):
        Agent(workflow=write, config=config_with(Budget(1)))("Go.")
    assert model.requests == []


def nap() -> Wait:
    return Wait(signal="up", until=timedelta(days=1))


@pytest.mark.parametrize("waits_for", ["approval", "signal"])
def test_a_sub_agent_that_waits_holds_up_nobody_and_meets_the_budget_when_it_goes_on(waits_for):
    call = ADD if waits_for == "approval" else tool_call("nap")
    child = Agent(ScriptedModel([call]), name="child", tools=[tool(add, approval=True), nap])
    replies = [tool_call("child", prompt="Go."), "Done."]
    agent = budgeted(per_tenant(0.3), replies=replies, tools=[child.as_tool()])
    session = agent.session(labels=ACME)
    asked = session("Go.").interrupts
    assert ask(agent) == "end_turn"
    if not asked:
        session.signal("up")
    assert session.resume({each.id: True for each in asked}).stop_reason == "limit_budget"
    assert agent.store.spending(per="tenant") == {"acme": 0.3}
    [call] = of_type(session, h.AfterToolCallEvent)
    assert verify(read_log(agent.store, call.child), child).ok


def test_a_sub_agent_cannot_slip_its_callers_budget_by_going_on_alone():
    store = MemoryStore()
    child = Agent(ScriptedModel([ADD] * 9), name="child", tools=[tool(add, approval=True)], store=store)
    boss = budgeted(
        Budget(0.2), replies=[tool_call("child", prompt="Go.")], tools=[child.as_tool()], store=store
    )
    [asked] = boss("Go.").interrupts
    [started] = of_type(boss, h.ToolStartedEvent)
    alone = child.session(started.child)
    with pytest.raises(ConfigError, match="Resume the top-level log"):
        alone.resume({each.id: True for each in of_type(alone, h.InterruptEvent)})
    assert boss.resume({asked.id: True}).stop_reason == "limit_budget"
    with pytest.raises(ConfigError, match="Resume the top-level log"):
        child.session(started.child).resume(retry=True)
    assert store.spending() == {"clerk": 0.2}


def test_a_sub_agents_log_that_is_run_directly_is_under_the_budgets_of_the_agent_that_runs_it():
    store = MemoryStore()
    child = budgeted(per_tenant(0.3), name="child", store=store)
    replies = [tool_call("child", prompt="Go."), "Done."]
    boss = Agent(ScriptedModel(replies), tools=[child.as_tool()], store=store, labels=ACME)
    boss("Go.")
    [call] = of_type(boss, h.AfterToolCallEvent)
    own = child.session(call.child)
    assert [own.fork()("More.").stop_reason for _ in range(3)] == ["end_turn"] * 2 + ["limit_budget"]
    assert own("More.").stop_reason == "limit_budget"
    assert store.spending(per="tenant") == {"acme": 0.3}


class BreaksOff:
    model_id = "scripted"

    async def stream(self, request):
        yield TextDelta("So far")
        raise ModelThrottledError("Busy.")


def test_each_retry_is_charged_and_checked():
    retry = ModelRetryStrategy(max_attempts=50, initial_delay=0, max_delay=0)
    config = AgentConfig(prices=PRICES, budgets=[Budget(0.1)], retry_strategy=retry)
    agent = Agent(BreaksOff(), name="clerk", config=config)
    assert agent("Go.").stop_reason == "limit_budget"
    estimates = [call.estimate for call in of_type(agent, h.AfterModelCallEvent)]
    assert sum(estimates[:-1]) < 0.1 <= sum(estimates) == pytest.approx(agent.store.spending()["clerk"])
    assert verify(agent.log, agent).ok


def test_a_fallback_is_charged_with_what_the_first_model_gave():
    agent = budgeted(Budget(9), model=FallbackModel(BreaksOff(), ScriptedModel(["Done."])))
    agent("Go.")
    [call] = of_type(agent, h.AfterModelCallEvent)
    assert agent.store.spending()["clerk"] == call.estimate > 0.1


def test_a_members_budget_holds_after_a_pause_and_for_the_next_prompt():
    store = MemoryStore()

    def desk(*replies):
        tools = [tool(add, approval=True)]
        billing = budgeted(Budget(0.2), name="billing", replies=replies, tools=tools)
        replies = [tool_call("transfer_to_billing")]
        return budgeted(replies=replies, handoffs=[billing], store=store, session_id="log")

    [asked] = desk(ADD)("Go.").interrupts
    assert str(desk("Done.").resume({asked.id: True})) == "Done."
    assert desk()("More.").stop_reason == "limit_budget"
    assert store.spending() == {"billing": 0.2}


@pytest.mark.timeout(20)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_calls(tmp_path):
    is_in_flight = threading.Event()
    model = Stalls(on_stall=is_in_flight.set)
    model.model_id = "scripted"
    with SQLiteStore(tmp_path / "log.db") as store, ThreadPoolExecutor() as pool:
        stalled = budgeted(Budget(1), model=model, store=store)
        pool.submit(stalled, "Go.")
        is_in_flight.wait()
        if (child := os.fork()) == 0:
            try:
                budgeted(Budget(1), store=store)("Go.")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        spending = store.spending()
        stalled.cancel()
    assert spending == {"clerk": 0.1}


def test_a_bisection_and_its_judge_are_neither_held_nor_charged():
    agent = budgeted(per_tenant(0.1), replies=["Done."] * 999)
    session = agent.session(labels=ACME)
    session("Go.")
    model = ScriptedModel(['{"reason": "Fine.", "passed": false}'] * 999)
    judge = Judge(model, "It is done.", config=config_with(Budget(0)))
    bisect(agent, session.log, judge, trials=3, store=agent.store)
    assert model.requests
    assert (agent.store.spending(per="tenant"), agent.store.spending()) == ({"acme": 0.1}, {})


def test_a_schedule_is_charged_to_its_labels():
    schedules = [Schedule("hourly", "0 * * * *", prompt="Go.", labels=ACME)]
    agent = budgeted(per_tenant(0.1), schedules=schedules)
    with time_machine.travel(datetime(2030, 1, 1, 0, 30, tzinfo=UTC)) as clock:
        for _ in range(3):
            Worker([agent]).run(once=True)
            clock.shift(timedelta(hours=1))
    assert sorted(info.status for info in agent.store.find()) == ["end_turn", "limit_budget"]
    assert agent.store.spending(per="tenant") == {"acme": 0.1}


def test_each_protocol_tells_a_caller_that_the_budget_is_spent_and_no_more(folder):
    with as_caller(budgeted(Budget(0, per="caller"), store="log.db")) as client:
        plain = client.post("/agents/clerk/sessions/a/runs?wait=true", json={"prompt": "Go."})
        in_ag_ui = client.post("/agents/clerk/ag-ui", json=ag_ui("Go.", "b"))
        in_ai_sdk = client.post("/agents/clerk/ai-sdk", json=ai_sdk("Go.", "c"))
    said = "The run stopped: its budget is spent."
    assert plain.json()["stop_reason"] == "limit_budget"
    assert list(events_in(in_ag_ui))[-1][1] == {"type": "RUN_ERROR", "message": said, "code": "limit_budget"}
    assert list(events_in(in_ai_sdk))[-1][1] == {"type": "error", "errorText": said}


def test_the_command_line_says_how_to_go_on(folder):
    (folder / "desk.yaml").write_text(
        "model: {use: 'tests.worker:Clerk'}\n"
        "prices: {Clerk: {input: 1, output: 1}}\n"
        "budgets: [{cost: 0, per: tenant}]\n"
    )
    assert "--label tenant=VALUE" in elsai_here("run", "desk.yaml", "Go.", code=2).output
    told = elsai_here("run", "desk.yaml", "Go.", "--label", "tenant=acme", code=4).output
    assert "once the budget has room" in told and "--limit" not in told


@pytest.mark.timeout(20)
def test_on_postgres_a_writer_passes_over_a_row_of_the_ledger_that_another_has_locked(database):
    with (
        time_machine.travel(datetime.now(UTC).replace(second=0)),
        budgeted(per_tenant(9), store=database) as agent,
        psycopg.connect(database) as other,
    ):
        ask(agent)
        other.execute("SELECT 1 FROM elsai_ledger FOR UPDATE")
        assert [ask(agent), ask(agent)] == ["end_turn"] * 2
        assert sorted(sql(database, "SELECT dollars FROM elsai_ledger")) == [(0.1,), (0.2,)]
