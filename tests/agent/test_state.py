"""`agent.state` and `context.state`: logged JSON, from which no write is lost."""

import asyncio

import pytest

from elsai import ToolContext
from elsai import hooks as h
from elsai.errors import (
    ConfigError,
)
from elsai.hooks import ToolStartedEvent
from elsai.testing import tool_call
from tests.support import (
    ADD,
    names,
    of_type,
    results,
    scripted,
)


def test_state_is_logged_json():
    agent, _ = scripted()
    agent.state.set("cart", {"items": [1]})
    agent.state.get("cart")["items"].append(2)
    assert agent.state.get() == {"cart": {"items": [1]}}
    with pytest.raises(ConfigError, match="not JSON"):
        agent.state.set("bad", object())
    agent.state.delete("cart")
    assert agent.state.get("cart", "gone") == "gone"
    assert names(agent.log) == ["StateChanged"] * 2


def test_the_context_gives_state_that_commits_with_the_result():
    def note(context: ToolContext) -> list[str]:
        context.state.set("seen", context.invocation_state["user"])
        return [context.state.get("seen"), context.session_id, context.idempotency_key]

    agent, _ = scripted(tool_call("note"), "Done.", tools=[note], session_id="s")
    agent("Go.", invocation_state={"user": "u1"})
    key = of_type(agent, ToolStartedEvent)[0].idempotency_key
    assert results(agent) == [("success", f'["u1","s","{key}"]')]
    assert [type(e).__name__ for e in agent.store.commits()[2].events[:2]] == [
        "StateChangedEvent",
        "AfterToolCallEvent",
    ]
    assert agent.state.get("seen") == "u1"


def test_a_tools_last_write_to_a_key_wins():
    def juggle(context: ToolContext):
        context.state.set("gone", 1)
        context.state.delete("gone")
        context.state.delete("old")
        context.state.delete("back")
        context.state.set("back", 2)
        return context.state.get()

    agent, _ = scripted(tool_call("juggle"), "Done.", tools=[juggle])
    agent.state.set("old", 0)
    agent("Go.")
    assert (results(agent), agent.state.get()) == ([("success", '{"back":2}')], {"back": 2})


def test_a_hooks_state_commits_with_its_verdict():
    def count(event: h.BeforeToolCallEvent, context):
        context.state.set("calls", context.agent.state.get("calls", 0) + context.invocation_state["step"])
        return h.Deny(str(context.state.get("calls")))

    agent, _ = scripted([ADD, ADD], "Done.", hooks=[count])
    agent("Go.", invocation_state={"step": 2})
    assert [text[-1] for _, text in results(agent)] == ["2", "4"]
    assert any(names(commit.events)[:2] == ["Verdict", "StateChanged"] for commit in agent.store.commits())


def test_no_state_write_is_lost_from_a_tools_late_task_or_a_stale_agent():
    async def main():
        await agent.invoke_async("Go.")
        done.set()
        await tasks[0]

    async def later():
        await done.wait()
        agent.state.set("late", 1)

    async def spawn() -> None:
        tasks.append(asyncio.create_task(later()))

    done = asyncio.Event()
    tasks = []
    agent, _ = scripted(tool_call("spawn"), ".", tools=[spawn])
    stale = agent.session(agent.session_id)
    assert stale.state.get() == {}
    asyncio.run(main())
    assert agent.log[-1].changes == {"late": 1}
    stale.state.delete("late")
    assert agent.log[-1].deleted == ("late",)
