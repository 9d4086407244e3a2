"""What a run in flight gives the garbage collector to visit, and that what it hides from that cannot leak."""

import asyncio
import gc
import sys
import weakref
from collections import Counter
from contextlib import suppress

import pytest

from elsai import Agent
from elsai.errors import ModelError
from elsai.hooks import BeforeToolCallEvent, Replace
from elsai.testing import ScriptedModel, tool_call
from tests.costs.counting import assert_costs_as_recorded, for_each_more
from tests.costs.test_loop import FEWER, MORE, PLAIN, CallsItsTool, add_async


class WaitsBeforeItsAnswer(CallsItsTool):
    def __init__(self, has_come, may_answer):
        super().__init__(turns=1)
        self.has_come = has_come
        self.may_answer = may_answer

    async def stream(self, request):
        if not self.turns_left:
            self.has_come.release()
            await self.may_answer.wait()
        async for item in super().stream(request):
            yield item


async def tracked_with_runs_in_flight(count):
    has_come, may_answer = asyncio.Semaphore(0), asyncio.Event()
    agents = [Agent(WaitsBeforeItsAnswer(has_come, may_answer), **PLAIN) for _ in range(count)]
    runs = asyncio.gather(*(agent.invoke_async("Go.") for agent in agents))
    for _ in agents:
        await has_come.acquire()
    for _ in range(3):  # each lets go of one more level of tuples that hold only plain values
        gc.collect()
    tracked = Counter(type(each).__name__ for each in gc.get_objects())
    may_answer.set()
    await runs
    return tracked


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="each Python tracks other objects")
def test_an_agent_that_waits_for_its_model():
    """Whole numbers, since what earlier tests have left may come or go meanwhile."""
    asyncio.run(tracked_with_runs_in_flight(FEWER))  # which pays for imports and caches
    fewer, more = (asyncio.run(tracked_with_runs_in_flight(count)) for count in (FEWER, FEWER + 20 * MORE))
    each = for_each_more(fewer, more, 20 * MORE)
    each = {kind: count for kind, count in each.items() if not kind.startswith("hamt")}  # these go by hashes
    assert_costs_as_recorded("objects_in_flight", {kind: round(count) for kind, count in each.items()})


def agent_that_all_its_data_refers_back_to():
    class Arguments(dict):
        pass

    def leading_back(thing):
        thing.agent = agent
        return thing

    def guard(event: BeforeToolCallEvent):
        return Replace(leading_back(Arguments(a=3, b=4))) if event.tool_use["name"] == "add_async" else None

    async def remember() -> dict:
        """Write to the state."""
        agent.state.set("kept", leading_back(Arguments(a=1)))
        return leading_back(Arguments(b=2))

    failure = ModelError("Down.")
    model = ScriptedModel([tool_call("add_async", a=1, b=2), tool_call("remember"), failure])
    agent = Agent(model, tools=[add_async, remember], hooks=[guard])
    leading_back(model)
    leading_back(failure)
    with suppress(ModelError):
        asyncio.run(
            agent.invoke_async(
                "Go.", metadata=leading_back(Arguments(c=3)), invocation_state={"agent": agent}
            )
        )
    assert (agent.state.get("kept"), agent.log[-1].error.message) == ({"a": 1}, "Down.")
    return agent


def test_an_agent_is_freed_though_all_that_it_was_given_refers_back_to_it():
    """Events and states are hidden from the collector, so one that kept such data would keep the agent."""
    agent = weakref.ref(agent_that_all_its_data_refers_back_to())
    gc.collect()
    assert agent() is None
