"""Writes to `agent.state` from parallel calls and threads lose nothing."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai import Agent, ToolContext, tool
from elsai import hooks as h
from elsai.errors import ConfigError
from elsai.replay import replay, verify
from elsai.testing import tool_call
from tests.support import assert_is_its_log, results, scripted


def calls(name, items):
    return [tool_call(name, item=item) for item in items]


def test_a_call_sees_the_writes_of_those_that_have_returned(any_store):
    async def put(item: str, context: ToolContext) -> None:
        context.state.set("cart", [*context.state.get("cart", []), item])

    agent, _ = scripted(calls("put", "abc"), "Done.", tools=[put], store=any_store)
    agent("Shop.")
    assert agent.state.get("cart") == ["a", "b", "c"]
    assert_is_its_log(agent)


def test_a_call_sees_the_writes_of_those_that_have_raised():
    async def put(item: str, context: ToolContext) -> None:
        context.state.set("cart", [*context.state.get("cart", []), item])
        raise RuntimeError("It is in the cart, but out of stock.")

    agent, _ = scripted(calls("put", "abc"), "Done.", tools=[put])
    agent("Shop.")
    assert replay(agent.log).state == {"cart": ["a", "b", "c"]}


def test_a_hook_that_writes_back_what_it_read_undoes_no_update_of_a_running_call():
    hook_has_written = asyncio.Event()

    async def put(item: str, context: ToolContext) -> None:
        if item == "slow":
            context.state.update("cart", lambda cart: [*cart, item], [])
            await hook_has_written.wait()

    def keep(event: h.AfterToolCallEvent, context):
        context.state.set("cart", context.state.get("cart", []))
        hook_has_written.set()

    agent, _ = scripted(calls("put", ["slow", "quick"]), "Done.", tools=[put], hooks=[keep])
    agent("Shop.")
    assert replay(agent.log).state == {"cart": ["slow"]}


def test_update_is_atomic_across_the_threads_of_sync_tools(any_store):
    all_have_begun = threading.Barrier(8)

    def slow_increment(count):
        time.sleep(0.001)  # long enough for another thread to get in, if it could
        return count + 1

    def count(item: int, context: ToolContext) -> None:
        all_have_begun.wait(30)
        for _ in range(10):
            context.state.update("count", slow_increment, 0)

    agent, _ = scripted(calls("count", range(8)), "Done.", tools=[count], store=any_store)
    agent("Count.")
    assert replay(agent.log).state == {"count": 80}


def test_the_log_keeps_every_update_when_calls_end_in_another_order():
    second_has_updated = asyncio.Event()

    async def put(item: str, context: ToolContext) -> None:
        context.state.update("cart", lambda cart: [*cart, item], [])
        if item == "a":
            await second_has_updated.wait()
            await asyncio.sleep(0.01)
        second_has_updated.set()

    agent, _ = scripted(calls("put", "ab"), "Done.", tools=[put])
    agent("Shop.")
    assert replay(agent.log).state == {"cart": ["a", "b"]}
    assert verify(agent.log, agent, live_tools=True).ok


def test_update_is_atomic_across_threads_outside_a_run(any_store):
    agent = Agent(store=any_store)
    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(lambda _: agent.state.update("count", lambda count: count + 1, 0), range(40)))
    assert sorted(counts) == list(range(1, 41))
    assert replay(agent.log).state == {"count": 40}


def test_update_begins_from_what_another_agent_wrote(any_store):
    first = Agent(store=any_store, session_id="s")
    second = Agent(store=any_store, session_id="s")
    for agent in (first, second, first):
        agent.state.update("count", lambda count: count + 1, 0)
    assert first.state.get("count") == 3


@pytest.mark.parametrize(
    ("function", "error"), [(lambda old: 1 / 0, ZeroDivisionError), (lambda old: object(), ConfigError)]
)
def test_an_update_that_fails_changes_nothing(function, error):
    agent = Agent()
    agent.state.set("count", 1)
    with pytest.raises(error):
        agent.state.update("count", function)
    assert (agent.state.get("count"), len(agent.log)) == (1, 1)


def test_the_writes_of_a_call_that_timed_out_are_dropped():
    @tool(timeout=0.01)
    async def stall(context: ToolContext) -> None:
        context.state.set("set", 1)
        context.state.update("updated", lambda _: 1)
        await asyncio.Event().wait()

    def look(context: ToolContext) -> list:
        return [context.state.get("set"), context.state.get("updated")]

    agent, _ = scripted(tool_call("stall"), tool_call("look"), "Done.", tools=[stall, look])
    agent("Go.")
    assert results(agent)[1] == ("success", "[null,null]")
    assert replay(agent.log).state == {}
