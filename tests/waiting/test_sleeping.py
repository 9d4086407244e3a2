"""Runs that sleep, and who wakes them."""

import asyncio
from contextlib import aclosing
from datetime import UTC, datetime

import pytest

from elsai import Agent, Wait, tool
from elsai.agent import AgentConfig
from elsai.errors import ConfigError, UnfinishedError
from elsai.hooks import AfterToolCallEvent, BeforeToolCallEvent, Replace, WaitStartedEvent
from elsai.testing import tool_call
from elsai.tools.executors import SequentialToolExecutor
from tests.support import of_type, scripted
from tests.waiting.conftest import START
from tests.waiting.support import DAY, HOUR, assert_sound, status, stored_result, work


async def naps(flow, text):
    await flow.sleep("nap", DAY)
    return f"Rested after {text}"


def napper(store=None, **options):
    return Agent(workflow=naps, name="napper", store=store, **options)


def test_a_direct_call_returns_while_the_run_sleeps(clock, local_store):
    agent = napper(local_store)
    result = agent("lunch")
    assert (result.stop_reason, result.wake_at, result.needs_resume) == ("sleeping", START + DAY, False)
    assert [wait.tool_use["step"] for wait in agent.waits] == ["nap"]
    assert status(agent) == "sleeping"
    with pytest.raises(UnfinishedError, match="is sleeping"):
        agent("more")


def test_a_resume_before_its_time_logs_nothing(clock, local_store):
    agent = napper(local_store)
    agent("lunch")
    events = len(agent.log)
    clock.shift(23 * HOUR)
    assert agent.resume().stop_reason == "sleeping"
    assert len(agent.log) == events
    clock.shift(HOUR)
    assert str(agent.resume()) == "Rested after lunch"
    assert_sound(agent)


def test_a_worker_wakes_a_scripts_run_at_its_time(clock, local_store):
    agent = napper(local_store)
    agent("lunch")
    clock.shift(23 * HOUR)
    work(agent)
    assert status(agent) == "sleeping"
    clock.shift(HOUR)
    work(agent)
    assert str(stored_result(agent)) == "Rested after lunch"


def test_a_submission_returns_at_a_sleep_and_prompts_wait_behind_it(clock, local_store):
    agent = napper(local_store)
    first, second = agent.submit("one"), agent.submit("two")
    work(agent)
    assert first.result(timeout=0).stop_reason == "sleeping"
    assert agent.log[-1].invocation == 1
    clock.shift(DAY)
    work(agent)
    assert str(first.result(timeout=0)) == "Rested after one"
    assert second.result(timeout=0).wake_at == START + 2 * DAY


def test_sleeping_uses_up_no_seconds(clock):
    agent = napper()
    agent("lunch", limits={"seconds": 60})
    clock.shift(DAY)
    assert agent.resume().stop_reason == "end_turn"


def test_a_cancel_ends_a_sleep_and_leaves_workers_nothing(clock, local_store):
    agent = napper(local_store)
    agent("lunch")
    agent.session(agent.session_id).cancel()
    assert status(agent) == "cancelled"
    assert local_store.due_logs(["napper"], 10) == []


@pytest.mark.parametrize("step", [lambda flow: flow.sleep("nap", DAY), lambda flow: flow.wait("paid")])
def test_a_cancelled_step_that_only_waits_has_no_unknown_outcome(clock, step):
    async def waits(flow, text):
        await step(flow)

    agent = Agent(workflow=waits)
    agent("go")
    agent.cancel()
    [closing] = of_type(agent.log, AfterToolCallEvent)
    assert closing.outcome == "skipped"
    assert closing.result["content"][0]["text"] == "The run was cancelled. The wait was given up."
    assert agent.resume(retry=True).stop_reason == "sleeping"
    assert_sound(agent)


def guarded_session(agent):
    session = agent.session()
    session.add_hook(lambda event: None, BeforeToolCallEvent)
    return session, session("lunch")


def with_live_objects(agent):
    return agent, agent("lunch", invocation_state={"user": "ada"})


def varied_fork(agent):
    fork = agent.fork(config=AgentConfig())
    return fork, fork("lunch")


@pytest.mark.parametrize("begin", [guarded_session, with_live_objects, varied_fork])
def test_workers_leave_a_run_that_they_would_run_differently(clock, local_store, begin):
    agent = napper(local_store)
    session, result = begin(agent)
    assert result.needs_resume
    clock.shift(DAY)
    work(agent)
    assert status(session) == "sleeping"
    assert session.resume(invocation_state={}).stop_reason == "end_turn"


@pytest.mark.parametrize("timeout", [None, DAY])
@pytest.mark.parametrize("difference", ["guard", "live objects"])
def test_a_signal_does_not_hand_such_a_run_to_the_workers_of_its_log(clock, local_store, timeout, difference):
    async def waits(flow, text):
        return text if text == "first" else await flow.wait("paid", timeout=timeout)

    agent = Agent(workflow=waits, name="waiter", store=local_store)
    session = agent.session("s")
    session.submit("first")
    work(agent)
    if difference == "guard":
        session.add_hook(lambda event: None, BeforeToolCallEvent)
    live_objects = {"user": "ada"} if difference == "live objects" else None

    assert session("second", invocation_state=live_objects).needs_resume
    session.signal("paid", "40")
    later = agent.session("s").submit("first")
    work(agent)
    assert status(session) == "sleeping"
    assert str(session.resume(invocation_state=live_objects)) == "40"
    work(agent)
    assert str(later.result(0)) == "first"


def test_a_fork_sleeps_until_someone_resumes_it(clock, local_store):
    agent = napper(local_store)
    agent("lunch")
    untouched, resumed = agent.fork(), agent.fork()
    resumed.resume()
    clock.shift(DAY)
    work(agent)
    assert [status(each) for each in (agent, untouched, resumed)] == ["end_turn", "sleeping", "end_turn"]


@pytest.mark.parametrize("waiting", [None, Agent.send, Agent.signal])
def test_a_resume_that_finds_nothing_to_do_leaves_the_timer_with_workers(clock, local_store, waiting):
    agent = napper(local_store)
    agent("lunch")
    if waiting is not None:
        waiting(agent, "news")
    assert not agent.resume(invocation_state={"user": "ada"}).needs_resume
    clock.shift(DAY)
    work(agent)
    assert status(agent) == "end_turn"


def test_a_logged_deadline_holds_when_the_code_gives_another(clock):
    async def till_tomorrow(flow, text):
        await flow.sleep("nap", datetime.now(UTC) + DAY)
        return "Up."

    agent = Agent(workflow=till_tomorrow)
    agent("go")
    clock.shift(DAY)
    assert str(agent.resume()) == "Up."


def test_a_hook_can_shorten_a_sleep(clock):
    def hurry(event: BeforeToolCallEvent):
        return Replace({"until": 0})

    assert napper(hooks=[hurry])("lunch").stop_reason == "end_turn"


def remind(hours: int) -> Wait:
    return Wait(until=hours * HOUR)


@pytest.mark.parametrize("config", [None, AgentConfig(tool_executor=SequentialToolExecutor())])
def test_a_models_tool_can_sleep(clock, config):
    calls = [tool_call("remind", hours=1), tool_call("remind", hours=0)]
    agent, _ = scripted(calls, "Time.", tools=[remind], config=config)
    assert agent("go").stop_reason == "sleeping"
    clock.shift(HOUR)
    assert str(agent.resume()) == "Time."
    first = agent.messages[2]["content"][0]["toolResult"]
    assert first["content"] == [{"text": "The time has come: 2031-03-03 10:00:00 UTC."}]
    assert_sound(agent)


def test_a_reader_who_leaves_at_a_wait_cancels_nothing(clock, local_store):
    agent = napper(local_store)

    async def read_until_the_wait():
        async with aclosing(agent.stream_async("lunch", events=True)) as items:
            async for item in items:
                if isinstance(item.get("event"), WaitStartedEvent):
                    return

    asyncio.run(read_until_the_wait())
    clock.shift(DAY)
    work(agent)
    assert status(agent) == "end_turn"


def test_a_timer_ends_while_another_tool_runs():
    woke = asyncio.Event()

    @tool
    async def outlast() -> str:
        await woke.wait()
        return "Seen."

    def blink() -> Wait:
        return Wait(until=0.02)

    agent, _ = scripted([tool_call("outlast"), tool_call("blink")], "Done.", tools=[outlast, blink])
    agent.subscribe(lambda event: type(event).__name__ == "WaitEndedEvent" and woke.set())
    assert str(agent("go")) == "Done."


@pytest.mark.parametrize(
    ("until", "complaint"),
    [
        (-1, "zero or a positive"),
        (float("nan"), "zero or a positive"),
        (True, "zero or a positive"),
        ("3d", "seconds, a timedelta"),
        (datetime(2031, 1, 1), "with a time zone"),
        (1e18, "at most"),
    ],
)
def test_a_bad_time_is_refused_before_its_step_is_logged(until, complaint):
    async def bad(flow, text):
        await flow.sleep("nap", until)

    agent = Agent(workflow=bad)
    with pytest.raises(ConfigError, match=complaint):
        agent("go")
    assert not of_type(agent, BeforeToolCallEvent)


def test_a_wait_for_nothing_is_refused():
    with pytest.raises(ConfigError, match="until"):
        Wait()
