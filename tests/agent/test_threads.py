"""Calls from threads, from a running event loop, and on an agent that is busy."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai import Agent
from elsai.errors import ConcurrencyError
from elsai.hooks import AfterInvocationEvent
from elsai.testing import ScriptedModel, tool_call
from tests.support import (
    of_type,
    results,
    scripted,
)


def test_a_sync_call_works_inside_a_running_loop_and_carries_contextvars():
    variable = contextvars.ContextVar("variable")

    def peek() -> str:
        return variable.get() + str(scripted("inner")[0]("Go."))

    async def main():
        variable.set("outer ")
        agent, _ = scripted(tool_call("peek"), "Done.", tools=[peek])
        agent("Go.")
        return results(agent)

    assert asyncio.run(main()) == [("success", "outer inner")]


def test_sessions_run_from_many_threads():
    agent = Agent(ScriptedModel([lambda request: request.messages[0]["content"][0]["text"]] * 40))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: str(agent.session()(f"n{n}")), range(40))) == [
            f"n{n}" for n in range(40)
        ]
    assert not agent.log


def test_a_busy_agent_refuses_a_second_call_and_outside_writes():
    entered = threading.Event()
    release = threading.Event()

    def wait() -> bool:
        entered.set()
        return release.wait(30)

    agent, _ = scripted(tool_call("wait"), "Done.", tools=[wait])
    with ThreadPoolExecutor() as pool:
        first = pool.submit(agent, "Go.")
        entered.wait(30)
        for intrude in (lambda: agent("Me too."), lambda: agent.state.set("a", 1), agent.resume):
            with pytest.raises(ConcurrencyError):
                intrude()
        release.set()
        assert str(first.result()) == "Done."
    assert len(of_type(agent, AfterInvocationEvent)) == 1
