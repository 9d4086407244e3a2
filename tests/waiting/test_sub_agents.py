"""A sub-agent's waits, which the top-level log decides."""

import asyncio

import pytest

from elsai import Agent
from elsai.errors import ConfigError, ExpiredError
from elsai.hooks import InterruptEvent, ToolStartedEvent
from tests.support import of_type
from tests.waiting.conftest import START
from tests.waiting.support import DAY, HOUR, assert_sound, status, stored_result, work


def nested(workflow, depth, store=None):
    agent = Agent(workflow=workflow, name="inner")
    for level in range(depth):

        async def calls(flow, text, child=agent):
            return await flow.step("child", child, text)

        agent = Agent(workflow=calls, name=f"level-{level}", store=store)
    return agent


async def in_turn(flow, text):
    await flow.sleep("nap", HOUR)
    value = await flow.wait("go", output_type=int)
    try:
        await flow.ask("sure", "Sure?", timeout=DAY)
    except ExpiredError:
        return f"{value}, unanswered"
    return f"{value}, answered"


@pytest.mark.parametrize("depth", [1, 2])
def test_each_kind_of_wait_goes_through_the_top(clock, local_store, depth):
    agent = nested(in_turn, depth, local_store)
    assert agent("go").wake_at == START + HOUR
    assert [due.session_id for due in local_store.due_logs(["inner", "level-0", "level-1"], 9)] == [
        agent.session_id
    ]
    clock.shift(HOUR)
    work(agent)
    with pytest.raises(ConfigError, match="not valid"):
        agent.signal("go", "seven")
    with pytest.raises(ConfigError, match="Signal its caller"):
        agent.session(of_type(agent, ToolStartedEvent)[0].child).signal("go", 7)
    agent.signal("go", 7)
    work(agent)
    assert status(agent) == "paused"
    clock.shift(DAY)
    work(agent)
    assert str(stored_result(agent)) == "7, unanswered"
    assert_sound(agent)
    if depth == 1:
        assert_sound(agent.session(of_type(agent, ToolStartedEvent)[0].child), Agent(workflow=in_turn))


def test_an_answer_that_the_top_took_in_time_counts_below(clock):
    agent = nested(in_turn, 2)
    agent("go")
    agent.signal("go", 7)
    clock.shift(HOUR)
    [asked] = agent.resume().interrupts
    agent.submit(answers={asked.id: True})
    clock.shift(9 * DAY)
    work(agent)
    assert str(stored_result(agent)) == "7, answered"


def test_one_wait_goes_on_while_a_question_keeps_its_id(clock):
    woken = []

    async def naps_twice(flow, text):
        for number in range(2):
            await flow.sleep(f"nap-{number}", HOUR)
            await flow.step(f"note-{number}", note, number)

    def note(number: int) -> None:
        woken.append(number)

    async def side_by_side(flow, text):
        napper = Agent(workflow=naps_twice, name="napper")
        return (await asyncio.gather(flow.ask("sure", "Sure?"), flow.step("naps", napper, "go")))[0]

    agent = nested(side_by_side, 1)
    [asked] = agent("go").interrupts
    for hours in (1, 2):
        clock.shift(HOUR)
        assert agent.resume().interrupts == (asked,)
        assert len(woken) == hours
    assert len(of_type(agent, InterruptEvent)) == 1
    assert agent.resume({asked.id: True}).output is True
    assert_sound(agent)


def test_a_fork_wakes_its_own_copy_of_the_sub_agent(clock):
    agent = nested(in_turn, 1)
    agent("go")
    fork = agent.fork()
    fork.signal("go", 1)
    clock.shift(HOUR)
    [asked] = fork.resume().interrupts
    assert str(fork.resume({asked.id: True})) == "1, answered"
    assert [wait.signal for wait in agent.resume().waits] == ["go"]


def test_a_cancel_ends_the_sleeping_sub_agent(clock):
    agent = nested(in_turn, 2)
    agent("go")
    agent.cancel()
    assert {info.status for info in agent.store.logs()} == {"cancelled"}


def test_a_sub_agent_whose_log_is_gone_does_not_begin_again(clock):
    agent = nested(in_turn, 1)
    agent("go")
    agent.store.delete_all({of_type(agent, ToolStartedEvent)[0].child: None})
    clock.shift(HOUR)
    with pytest.raises(ConfigError, match="is not in this store"):
        agent.resume()


@pytest.mark.parametrize("depth", [0, 1])
def test_a_questions_time_does_not_run_while_its_sub_agent_is_busy_with_other_calls(clock, depth):
    async def asks(flow, text):
        return await flow.ask("sure", "Sure?", timeout=HOUR)

    asker = nested(asks, depth)

    async def slow():
        (started,) = of_type(agent.log, ToolStartedEvent)
        while not of_type(agent.store.read(started.child), InterruptEvent):
            await asyncio.sleep(0.01)
        clock.shift(DAY)

    async def busy(flow, text):
        asking = flow.step("asker", asker, text) if depth else asks(flow, text)
        return (await asyncio.gather(asking, flow.step("slow", slow)))[0]

    agent = nested(busy, 1)
    (asked,) = agent("go").interrupts
    assert asked.expires == START + DAY + HOUR
    assert agent.resume({asked.id: True}).output is True
    assert_sound(agent)
