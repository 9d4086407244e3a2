"""Whose turn it is when more logs are due than a worker has room for."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from elsai import Agent, Worker
from elsai.hooks import BeforeInvocationEvent, BeforeModelCallEvent
from elsai.scheduling.embedded import EmbeddedLoop
from elsai.scheduling.roster import Roster
from elsai.testing import ScriptedModel, tool_call
from tests.scheduling.test_submitting import clerk, echo
from tests.scheduling.test_taking_over import Crash, turn

AN_HOUR_AGO = datetime.now(UTC) - timedelta(hours=1)


def submit_backlog(agent, count, apart=timedelta(0)):
    names = [f"old {number:02}" for number in range(count)]
    for number, name in enumerate(names):
        agent.session(name).submit("Go.", due=AN_HOUR_AGO + number * apart)
    return names


def drain(agent, concurrency=1, on_turn=lambda count: None):
    """Give the logs in the order in which they called the model."""
    turns = []

    def note(event: BeforeModelCallEvent):
        turns.append(event.session_id)
        on_turn(len(turns))

    agent.add_hook(note)
    Worker([agent], concurrency=concurrency).run(once=True)
    return turns


@pytest.mark.parametrize("apart", [timedelta(0), timedelta(seconds=1)], ids=["at once", "one by one"])
def test_a_new_prompt_does_not_wait_for_a_backlog(any_store, apart):
    def on_turn(count):
        if count == 3:
            agent.session("new").submit("Go.")

    agent = clerk(store=any_store)
    backlog = submit_backlog(agent, 12, apart)
    turns = drain(agent, on_turn=on_turn)
    assert "new" in turns[3:5]
    assert sorted(turns) == ["new", *backlog]


def test_new_prompts_that_never_let_up_leave_a_backlog_half_of_the_turns():
    def on_turn(count):
        if count < 20:
            agent.session(f"new {count}").submit("Go.")

    agent = clerk()
    backlog = submit_backlog(agent, 8, timedelta(seconds=1))
    assert drain(agent, on_turn=on_turn)[:16:2] == backlog


def test_a_few_logs_are_taken_as_they_fell_due():
    agent = clerk()
    backlog = submit_backlog(agent, 5, timedelta(seconds=1))
    assert drain(agent, concurrency=6) == backlog


def test_all_the_runs_that_were_cut_off_go_ahead_of_both_ends(any_store):
    agent = clerk(*[Crash] * 3, *[echo] * 8, store=any_store)
    for name in "abc":
        agent.session(name).submit("Go.")
        with pytest.raises(Crash):
            turn(agent.session(name))
    submit_backlog(agent, 4)
    agent.session("new").submit("Go.")
    begun = []
    agent.subscribe(lambda event: begun.append(event.session_id))
    Worker([agent], concurrency=1).run(once=True)
    assert set(list(dict.fromkeys(begun))[:3]) == set("abc")


def test_a_backlog_leaves_the_room_that_a_server_keeps_for_its_requests():
    async def nap() -> None:
        naps.put_nowait(None)
        await get_up.wait()

    async def main():
        loop = EmbeddedLoop(Roster({"clerk": agent}, agent.store), 4, kept_free=2)
        serving = asyncio.create_task(loop.serve(once=True))
        for _ in range(2):
            await naps.get()
        driven = len(loop.driving)
        sent = await agent.session("new").submit_async("Go.")
        loop.take("new", "clerk")
        result = await sent.result_async(60)
        get_up.set()
        await serving
        return driven, str(result)

    naps, get_up, begun = asyncio.Queue(), asyncio.Event(), []
    agent = Agent(ScriptedModel([tool_call("nap")] * 2 + ["Done."] * 7), tools=[nap], name="clerk")
    agent.subscribe(lambda event: begun.append(event.session_id), BeforeInvocationEvent)
    backlog = submit_backlog(agent, 6)
    assert asyncio.run(main()) == (2, "Done.")
    assert sorted(begun) == ["new", *backlog]
