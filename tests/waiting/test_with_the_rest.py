"""Handoffs, limits and budgets across a sleep, and hooks that fail on its events."""

import asyncio

import pytest

from elsai import Agent, Wait
from elsai.agent import AgentConfig, Price
from elsai.hooks import BeforeToolCallEvent, SubAgentPausedEvent, WaitEndedEvent, WaitStartedEvent
from elsai.models import ModelResponse
from elsai.testing import tool_call
from tests.support import elsai_here, of_type, scripted
from tests.waiting.support import DAY, HOUR, assert_sound, status, stored_result, work
from tests.waiting.test_sub_agents import nested


def nap() -> Wait:
    return Wait(until=DAY)


class Napper:
    """A model that naps for ever, at a dollar a reply."""

    model_id = "napper"

    async def stream(self, request):
        usage = {"inputTokens": 1_000_000, "outputTokens": 0}
        yield ModelResponse({"role": "assistant", "content": [tool_call("nap")]}, usage=usage)


def sleep_through(agent, clock):
    for _ in range(9):
        clock.shift(DAY)
        work(agent)


def test_a_handoff_waits_for_a_sleep_beside_it_and_the_member_may_sleep_too(clock, local_store):
    billing, _ = scripted(tool_call("nap"), "Billed.", name="billing", tools=[nap])
    both = [tool_call("nap"), tool_call("transfer_to_billing")]
    front, _ = scripted(both, name="front", tools=[nap], handoffs=[billing], store=local_store)
    assert front("go").stop_reason == "sleeping"
    sleep_through(front, clock)
    assert (str(stored_result(front)), len(of_type(front, WaitEndedEvent))) == ("Billed.", 2)
    assert_sound(front)


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
@pytest.mark.parametrize("limit", [{"cost": 3}, {"total_tokens": 3_000_000}])
def test_a_limit_counts_what_was_spent_before_each_sleep(clock, local_store, limit, in_a_sub_agent):
    config = AgentConfig(prices={"napper": Price(1, 0)}, limits=limit | {"seconds": 60})
    options = {"name": "top", "config": config, "store": local_store}

    async def calls(flow, text):
        await flow.step("child", Agent(Napper(), tools=[nap]), text)

    agent = Agent(workflow=calls, **options) if in_a_sub_agent else Agent(Napper(), tools=[nap], **options)
    assert agent("go").metrics.cost == 1
    assert local_store.info(agent.session_id).cost == 1  # so that the index has to go on from here
    sleep_through(agent, clock)
    result = stored_result(agent)
    assert (result.stop_reason, result.metrics.cost) == (f"limit_{next(iter(limit))}", 3)
    assert local_store.info(agent.session_id).cost == 3


@pytest.mark.parametrize("kind", [WaitStartedEvent, WaitEndedEvent, SubAgentPausedEvent])
def test_a_hook_that_fails_on_a_wait_ends_the_run_and_a_retry_has_its_signal(clock, local_store, kind):
    async def both(flow, text):
        return await asyncio.gather(flow.wait("go"), flow.sleep("nap", HOUR))

    def fail(event):
        raise RuntimeError("The hook has failed.")

    faulty = nested(both, 1, local_store)
    faulty.add_hook(fail, kind)
    faulty.submit("go")
    faulty.signal("go", 7)
    work(faulty)
    assert {info.status for info in local_store.logs()} == {"error", "cancelled"}
    assert local_store.due_logs([faulty.name], 9) == []

    mended = nested(both, 1, local_store).session(faulty.session_id)
    assert mended.resume(retry=True).stop_reason == "sleeping"
    sleep_through(mended, clock)
    assert (status(mended), stored_result(mended).output) == ("end_turn", [7, None])


@pytest.mark.parametrize("depth", [0, 1])
def test_a_search_finds_what_a_signal_says_wherever_that_has_got_to(clock, local_store, depth):
    async def waits(flow, text):
        await flow.sleep("nap", HOUR)
        await flow.wait("go")

    def finds(text):
        return [info.session_id for info in agent.store.find(text=text)] == [agent.session_id]

    agent = nested(waits, depth, local_store)
    agent("go")
    agent.signal("go", {"status": "Taken"})
    agent.signal("other", "Unused")
    assert (finds("taken"), finds("unused")) == (True, True)
    sleep_through(agent, clock)
    assert (status(agent), finds("taken"), finds("unused")) == ("end_turn", True, True)


def test_stats_count_a_sub_agent_that_sleeps(tmp_path):
    async def calls(flow, text):
        await flow.step("child", Agent(Napper(), tools=[nap]), text)

    Agent(workflow=calls, store=tmp_path / "logs.db")("go")
    assert "1,000,000" in elsai_here("stats", "--by", "model", "--store", tmp_path / "logs.db").output


def test_a_sleep_that_a_cancel_ends_is_no_latency(clock, tmp_path):
    agent = Agent(Napper(), tools=[nap], store=tmp_path / "logs.db")
    agent("go")
    clock.shift(HOUR)
    agent.cancel()
    total = elsai_here("stats", "--store", tmp_path / "logs.db").output.splitlines()[-1]
    assert total.split()[-2:] == ["0", "ms"]


@pytest.mark.parametrize("timeout", [None, DAY])
@pytest.mark.parametrize("differs_by", ["live objects", "a guard"])
def test_a_signal_gives_workers_no_run_that_a_resume_has_taken_from_them(local_store, timeout, differs_by):
    async def twice(flow, text):
        return [await flow.wait(name, timeout=timeout) for name in ("first", "second")]

    def guard(event: BeforeToolCallEvent):
        return None

    agent = Agent(workflow=twice, name="agent", store=local_store)
    session = agent.session("s")
    session("go")
    options = {"invocation_state": {"read_only": True}} if differs_by == "live objects" else {}
    if differs_by == "a guard":
        session.add_hook(guard)
    session.signal("first", 1)
    assert session.resume(**options).needs_resume
    session.signal("second", 2)
    work(agent)
    assert status(session) == "sleeping"
    assert session.resume(**options).output == [1, 2]
    assert_sound(session)
