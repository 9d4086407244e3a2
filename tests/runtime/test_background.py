"""Runs that `start_async` begins, which belong to their agent."""

import asyncio
import gc

import pytest

from elsai import Agent, Phase, tool
from elsai import hooks as h
from elsai.errors import ConcurrencyError, ConfigError, ModelError, UnfinishedError
from elsai.testing import tool_call
from tests.support import ADD, Stalls, add, of_type, results, scripted


def test_it_returns_once_the_opening_is_stored_and_giving_up_the_wait_leaves_it_going(any_store):
    async def main():
        may_answer = asyncio.Event()

        async def answer(request):
            await may_answer.wait()
            return "Done."

        agent, _ = scripted(answer, store=any_store)
        run = await agent.start_async("Go.")
        assert isinstance(agent.log[0], h.BeforeInvocationEvent)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run, 0.02)
        with pytest.raises(ConcurrencyError):
            await agent.start_async("Another.")
        may_answer.set()
        assert str(await run) == str(await run) == "Done."

    asyncio.run(main())


def test_what_prevents_the_opening_is_raised_by_the_start_and_a_failure_by_the_wait():
    async def main():
        agent, _ = scripted(ADD, ModelError("No credit."), tools=[tool(add, approval=True)])
        with pytest.raises(ConfigError, match="limit"):
            await agent.start_async("Go.", limits={"cost": -1})
        [asked] = (await (await agent.start_async("Go."))).interrupts
        with pytest.raises(UnfinishedError):
            await agent.start_async("Again.")
        with pytest.raises(ConfigError, match="no open interrupt"):
            await agent.start_async(answers={"nobody": True})
        run = await agent.start_async(answers={asked.id: True})
        assert of_type(agent, h.AnswerEvent)
        with pytest.raises(ModelError, match="No credit"):
            await run
        assert (await (await agent.start_async(answers={}))).stop_reason == "error"

    asyncio.run(main())


@pytest.mark.parametrize("closed", ["itself", "the agent that it is a sibling of"])
def test_closing_an_agent_suspends_its_runs_once_their_tools_have_finished(sql_place, closed):
    async def main():
        has_begun = asyncio.Event()

        async def work() -> str:
            has_begun.set()
            await asyncio.sleep(0.05)
            return "Worked."

        agent, _ = scripted(tool_call("work"), tools=[work], store=sql_place)
        sibling = agent.session("s")
        run = await sibling.start_async("Go.")
        await has_begun.wait()
        await (sibling if closed == "itself" else agent).aclose()
        assert (await run).stop_reason == "suspended"
        await agent.aclose()

    asyncio.run(main())
    again, _ = scripted("Done.", store=sql_place, session_id="s")
    with again:
        assert str(again.resume()) == "Done."
        assert results(again) == [("success", "Worked.")]


def test_closing_a_sibling_leaves_the_others_going_and_cancel_ends_one():
    async def main():
        agent = Agent(Stalls())
        one, other = agent.session("one"), agent.session("other")
        runs = [await one.start_async("Go."), await other.start_async("Go.")]
        await one.aclose()
        assert other.phase is Phase.AWAITING_MODEL
        other.cancel()
        assert [(await run).stop_reason for run in runs] == ["suspended", "cancelled"]

    asyncio.run(main())


def test_a_run_that_nothing_refers_to_is_not_collected():
    async def main():
        async def slowly(request):
            await asyncio.sleep(0.02)
            return "Done."

        agent, _ = scripted(slowly)
        await agent.session("s").start_async("Go.")
        gc.collect()
        return [item async for item in agent.session("s").watch()]

    assert str(asyncio.run(main())[-1]["result"]) == "Done."


def test_answers_are_stored_when_it_returns(any_store):
    async def main():
        agent, _ = scripted(ADD, "Done.", tools=[tool(add, approval=True)], store=any_store)
        [asked] = (await agent.invoke_async("Go.")).interrupts
        run = await agent.start_async(answers={asked.id: True})
        assert isinstance(agent.log[-1], h.AnswerEvent)
        await run

    asyncio.run(main())


def test_a_sync_close_on_the_runs_own_loop_lets_go_only_once_the_run_has():
    class Model(Stalls):
        async def aclose(self):
            closed.set_result(agent.store.logs()[0].status)

    async def main():
        nonlocal closed
        closed = asyncio.get_running_loop().create_future()
        await agent.start_async("Go.")
        agent.close()
        return await closed

    closed = None
    agent = Agent(Model())
    assert asyncio.run(main()) == "abandoned"
