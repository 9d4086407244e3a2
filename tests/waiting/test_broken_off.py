"""Waits that meet a crash, a suspension, a cancel, a failing hook or changed code."""

import asyncio
from contextlib import suppress

import pytest

from elsai import Agent, Wait, tool
from elsai.agent import AgentConfig
from elsai.agent._agent import instance_of
from elsai.errors import StepError, StoreError
from elsai.hooks import (
    AfterToolCallEvent,
    Replace,
    SubAgentPausedEvent,
    ToolStartedEvent,
    WaitEndedEvent,
    WaitStartedEvent,
)
from elsai.stores import MemoryStore
from elsai.testing import tool_call
from elsai.tools.executors import SequentialToolExecutor
from tests.simulation import FaultyStore
from tests.support import of_type, scripted
from tests.waiting.conftest import START
from tests.waiting.support import DAY, HOUR, assert_sound, status, stored_result, work
from tests.waiting.test_sub_agents import nested


async def takes_payment(flow, text):
    return await flow.wait("paid", output_type=int)


def once(action):
    """Give a hook that acts at the end of the first wait."""
    done = []

    def hook(event: WaitEndedEvent) -> None:
        if not done:
            done.append(event)
            action()

    return hook


def fail():
    raise RuntimeError("The hook has failed.")


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("way", ["cancel", "fail"])
def test_a_signal_that_was_just_taken_outlasts_the_invocation_and_counts_in_a_retry(depth, way):
    agent = nested(takes_payment, depth)
    agent.add_hook(once(agent.cancel if way == "cancel" else fail))
    agent("go")
    agent.signal("paid", 40)
    with suppress(RuntimeError):
        agent.resume()
    assert status(agent) == {"cancel": "cancelled", "fail": "error"}[way]
    assert agent.resume(retry=True).output == 40
    if way == "cancel":  # the hook would not fail again
        assert_sound(agent)
    if depth == 1:
        assert_sound(agent.session(of_type(agent, ToolStartedEvent)[0].child), Agent(workflow=takes_payment))


@pytest.mark.parametrize("has_the_guard", [True, False])
def test_a_cancel_gets_no_signal_past_a_guard(has_the_guard):
    def job() -> Wait:
        return Wait(signal="done")

    def hide(event: AfterToolCallEvent):
        return Replace("Hidden.")

    agent, _ = scripted(tool_call("job"), tools=[job], hooks=[hide])
    agent.add_hook(once(agent.suspend))
    agent("go")
    agent.signal("done", "SECRET")
    agent.resume()
    assert of_type(agent, WaitEndedEvent) and not of_type(agent, AfterToolCallEvent)
    canceller = agent if has_the_guard else Agent(store=agent.store, session_id=agent.session_id)
    canceller.cancel()
    assert ("Hidden." if has_the_guard else "withheld") in str(canceller.messages)
    assert "SECRET" not in str(canceller.messages)


@pytest.mark.parametrize("beside", ["wait", "ask"])
def test_a_script_that_dies_between_two_waits_is_listed_as_abandoned_or_left_to_workers(clock, beside):
    """It must never seem to sleep, or to wait for a person, while it has work that nobody will do."""

    async def naps(flow, text):
        await flow.sleep("nap", HOUR)
        await flow.sleep("lie-in", DAY)

    async def side_by_side(flow, text):
        other = flow.wait("go") if beside == "wait" else flow.ask("sure", "Sure?", timeout=9 * DAY)
        await asyncio.gather(other, flow.step("naps", Agent(workflow=naps, name="napper"), "go"))

    def look(event: WaitEndedEvent | SubAgentPausedEvent) -> None:
        """Each of these gets a commit of its own."""

    for crash in range(1, 99):
        store = FaultyStore(MemoryStore(), {})
        options = {"workflow": side_by_side, "name": "script", "hooks": [look], "store": store}
        script = Agent(**options)
        script("go")
        clock.shift(HOUR)
        store.faults = {store.appends + crash: "after"}
        with suppress(StoreError):
            script.resume()
            break
        store.faults = {}
        work(Agent(**options))
        if status(script) != "abandoned":
            assert "lie-in" in [wait.tool_use["step"] for wait in stored_result(script).waits], crash
    assert crash > 3


def test_a_script_that_is_suspended_between_two_waits_is_left_to_workers(clock, local_store):
    async def side_by_side(flow, text):
        await asyncio.gather(flow.wait("go"), flow.sleep("nap", HOUR))

    script = Agent(workflow=side_by_side, name="script", store=local_store)
    script.add_hook(once(script.suspend))
    script("go")
    clock.shift(HOUR)
    script.resume()
    work(script)
    assert [each.tool_use["step"] for each in of_type(script, AfterToolCallEvent)] == ["nap"]
    assert local_store.due_logs(["script"], 9) == []


def test_calls_that_stand_in_line_behind_a_sleep_do_not_make_the_log_due(clock, local_store):
    def nap() -> Wait:
        return Wait(until=HOUR)

    config = AgentConfig(tool_executor=SequentialToolExecutor())
    naps = [tool_call("nap"), tool_call("nap")]
    agent, _ = scripted(naps, tools=[nap], config=config, name="napper", store=local_store)
    agent("go")
    assert local_store.head(agent.session_id).plan.wake_at == START + HOUR


@pytest.mark.parametrize("is_answered_first", [True, False])
def test_a_sub_agent_that_refuses_an_answer_is_woken_all_the_same(clock, is_answered_first):
    def pay(amount: int) -> int:
        return amount

    async def both(flow, text):
        paying = flow.step("pay", tool(pay, approval=True), 1)
        return await asyncio.gather(paying, flow.sleep("nap", HOUR), flow.wait("go"))

    agent = nested(both, 1)
    [asked] = agent("go").interrupts
    child = agent.session(of_type(agent, ToolStartedEvent)[0].child)
    unfit = {asked.id: Replace({"amount": "much"})}
    if is_answered_first:
        agent.resume(unfit)
    agent.signal("go", 7)
    clock.shift(HOUR)
    result = agent.resume(None if is_answered_first else unfit)
    [asked] = result.interrupts
    assert "not valid" in asked.reason
    assert (result.waits, len(of_type(child, WaitEndedEvent))) == ((), 2)
    assert agent.resume({asked.id: True}).output == [1, None, 7]
    assert_sound(agent)


@pytest.mark.parametrize("on_crash", ["rerun", "ask", "report"])
def test_a_sub_agent_that_is_lost_with_more_open_follows_on_crash_and_loses_no_answer(clock, on_crash):
    async def both(flow, text):
        return await asyncio.gather(flow.ask("sure", "Sure?", timeout=DAY), flow.sleep("nap", HOUR))

    async def calls(flow, text):
        return await flow.step("child", Agent(workflow=both, name="both").as_tool(on_crash=on_crash), "go")

    store = FaultyStore(MemoryStore(), {})
    agent = Agent(workflow=calls, name="script", store=store)
    [asked] = agent("go").interrupts
    clock.shift(HOUR)
    store.faults = {store.appends + 2: "after"}
    with pytest.raises(StoreError):
        agent.resume()
    agent.submit(answers={asked.id: True})
    if on_crash == "report":
        with pytest.raises(StepError, match="unknown"):
            agent.resume()
        assert {info.status for info in store.logs()} == {"error", "cancelled"}
        return
    run_again = {asked.id: True for asked in agent.resume().interrupts if asked.kind == "crash"}
    assert len(run_again) == (on_crash == "ask")
    clock.shift(9 * DAY)
    assert agent.resume(run_again).output == [True, None]
    assert_sound(agent)


def test_a_fork_forgets_an_answer_but_not_the_signal_that_came_after_it():
    async def both(flow, text):
        return await asyncio.gather(flow.ask("sure", "Sure?"), flow.wait("go"))

    agent = nested(both, 1)
    [asked] = agent("go").interrupts
    agent.signal("go", 7)
    agent.resume({asked.id: True})
    fork = agent.fork(of_type(agent, WaitEndedEvent)[0].seq)
    [asked] = fork.resume().interrupts
    assert fork.resume({asked.id: False}).output == [False, 7]


@pytest.mark.parametrize("depth", [0, 1])
def test_a_sleep_that_changed_code_puts_off_keeps_its_deadline(clock, depth):
    async def before(flow, text):
        await asyncio.gather(flow.wait("wake"), flow.sleep("nap", DAY))

    async def after(flow, text):
        value = await flow.wait("first")
        await flow.sleep("nap", DAY)
        return value

    old = nested(before, depth)
    old("go")
    agent = instance_of(nested(after, depth), old.store, old.session_id)
    clock.shift(HOUR)
    agent.signal("wake")
    assert [wait.signal for wait in agent.resume().waits] == ["first"]
    agent.signal("first", 7)
    assert agent.resume().wake_at == START + DAY
    clock.shift(23 * HOUR)
    assert agent.resume().output == 7
    assert len([each for each in of_type(agent, WaitStartedEvent) if each.until]) == 1 + depth


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_signal_goes_to_the_step_that_changed_code_has_in_place_of_its_own(depth):
    async def renamed(flow, text):
        return await flow.wait("payment", signal="paid")

    old = nested(takes_payment, depth)
    old("go")
    old.signal("paid", 40)
    agent = instance_of(nested(renamed, depth), old.store, old.session_id)
    assert agent.resume().output == 40


@pytest.mark.parametrize("way", ["time", "signal", "answer"])
def test_a_worker_does_not_go_on_with_the_run_of_another_tenants_namesake(clock, local_store, way):
    ran = []

    def agent_of(tenant):
        def pay() -> None:
            ran.append(tenant)

        async def pays(flow, text):
            waits = {"time": lambda: flow.sleep("go", HOUR), "signal": lambda: flow.wait("go")}
            await waits.get(way, lambda: flow.ask("go", "Go?"))()
            await flow.step("pay", pay)

        return Agent(workflow=pays, name="clerk", labels={"tenant": tenant}, store=local_store)

    acme = agent_of("acme")
    asked = acme("go").interrupts
    clock.shift(HOUR)
    acme.submit(answers={asked[0].id: True}) if asked else acme.signal("go")
    work(agent_of("globex"))
    assert (ran, status(acme)) == ([], "stuck")
    assert "another 'tenant'" in local_store.head(acme.session_id).plan.obstacle
    work(acme)
    assert (ran, status(acme)) == (["acme"], "end_turn")


def test_a_worker_wakes_a_session_whose_label_replaces_the_agents_own(clock, local_store):
    agent = Agent(workflow=takes_payment, name="clerk", labels={"tenant": "nobody"}, store=local_store)
    session = agent.session(labels={"tenant": "acme"})
    session("go")
    session.signal("paid", 40)
    work(agent)
    assert stored_result(session).output == 40
