"""Streaming, cancelling and suspending."""

import asyncio
import json
import signal
import subprocess
import sys
import threading

import pytest

from elsai import Agent, Phase, tool
from elsai import hooks as h
from elsai.agent import ModelRetryStrategy
from elsai.errors import ModelThrottledError, UnfinishedError
from elsai.models import TextDelta
from elsai.testing import tool_call
from tests.support import (
    ROOT,
    Stalls,
    add,
    assistant,
    names,
    of_type,
    reply,
    results,
    scripted,
    streamed,
    user,
)

ADD = tool_call("add", a=1, b=2)


def test_a_stream_is_one_key_json_with_deltas_inside_their_model_call():
    agent, _ = scripted([{"reasoning": "Hmm."}, ADD], "It is 3.")
    items = streamed(agent, "Go.", events=True)
    assert all(len(item) == 1 for item in items)
    assert [item["event"] for item in items if "event" in item] == agent.log
    assert [item["message"] for item in items if "message" in item] == agent.messages
    kinds = [names([item["event"]])[0] if "event" in item else next(iter(item)) for item in items]
    assert " ".join(kinds).count("BeforeModelCall reasoning current_tool_use AfterModelCall") == 1
    assert " ".join(kinds).count("BeforeModelCall data data data AfterModelCall") == 1
    assert json.dumps([item for item in items[:-1] if "event" not in item])
    assert str(items[-1]["result"]) == "It is 3."


def test_a_slow_reader_holds_the_model_back():
    class Endless:
        sent = 0

        async def stream(self, request):
            while True:
                self.sent += 1
                yield TextDelta("x")

    async def main():
        async for item in Agent(model := Endless()).stream_async("Go."):
            if "data" in item:
                await asyncio.sleep(0.02)
                break
        return model.sent

    assert asyncio.run(main()) <= 128


def test_cancel_from_another_thread_ends_a_stalled_stream_and_keeps_its_text():
    agent = Agent(model := Stalls(on_stall=lambda: threading.Thread(target=agent.cancel).start()))
    result = agent("Go.")
    assert (result.stop_reason, agent.messages) == ("cancelled", [user("Go."), assistant("So far")])
    model.then = "Back."
    assert str(agent("Again.")) == "Back."


def test_cancel_ends_a_backoff():
    agent, _ = scripted(ModelThrottledError, retry=ModelRetryStrategy(initial_delay=200))
    agent.subscribe(lambda event: threading.Timer(0.01, agent.cancel).start(), h.BeforeRetryEvent)
    assert agent("Go.").stop_reason == "cancelled"


def test_cancel_leaves_a_stuck_tool_and_keeps_finished_results():
    release = threading.Event()

    def stuck() -> None:
        release.wait(100)

    agent, _ = scripted([tool_call("stuck"), ADD], tools=[add, stuck])
    agent.subscribe(lambda event: agent.cancel(), h.AfterToolCallEvent)
    assert agent("Go.").stop_reason == "cancelled"
    release.set()
    (status, text), finished = results(agent)
    assert (status, finished) == ("error", ("success", "3"))
    assert "outcome is unknown" in text


def test_cancel_on_an_idle_agent_does_not_spoil_the_next_call():
    agent, _ = scripted("Hi.")
    agent.cancel()
    assert agent("Go.").stop_reason == "end_turn"


def test_cancelling_the_task_cancels_the_run():
    async def main():
        agent = Agent(Stalls(on_stall=lambda: task.cancel()))
        task = asyncio.create_task(agent.invoke_async("Go."))
        with pytest.raises(asyncio.CancelledError):
            await task
        return agent

    agent = asyncio.run(main())
    assert (agent.log[-1].stop_reason, agent.messages[-1]) == ("cancelled", assistant("So far"))


def test_after_a_bare_break_the_next_call_works():
    async def main():
        agent = Agent(model := Stalls())
        async for item in agent.stream_async("Go."):
            if "data" in item:
                break
        model.then = "Back."
        await agent.invoke_async("Again.")
        return agent.messages

    assert asyncio.run(main()) == [user("Go."), assistant("So far"), user("Again."), assistant("Back.")]


def test_leaving_a_stream_never_discards_a_question():
    async def main():
        async for item in agent.stream_async("Go.", events=True):
            if isinstance(item.get("event"), h.InterruptEvent):
                break

    agent, _ = scripted(ADD, "Done.", tools=[tool(add, approval=True)])
    asyncio.run(main())
    assert str(agent.resume({agent.interrupts[0].id: True})) == "Done."


def test_ctrl_c_stops_a_stuck_tool_and_the_agent_stays_usable():
    program = """
import time
from tests.support import *
from elsai.testing import tool_call

def stuck():
    print("stuck", flush=True)
    time.sleep(1000)

agent, _ = scripted(tool_call("stuck"), "Back.", tools=[stuck])
try:
    agent("Go.")
except KeyboardInterrupt:
    print(agent.log[-1].stop_reason, agent("Again."))
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout.readline() == "stuck\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == "cancelled Back.\n"


@pytest.mark.parametrize("handed_over", [True, False])
def test_ctrl_c_just_as_the_run_is_handed_to_its_loop_leaves_nothing_running(monkeypatch, handed_over):
    def interrupted(loop, callback, **options):
        monkeypatch.undo()
        if handed_over:
            loop.call_soon_threadsafe(callback, **options)
            assert stalled.wait(60)
        raise KeyboardInterrupt

    stalled = threading.Event()
    agent = Agent(Stalls("Half", on_stall=stalled.set))
    monkeypatch.setattr(asyncio.BaseEventLoop, "call_soon_threadsafe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        agent("Go.")
    ends = [event.stop_reason for event in of_type(agent, h.AfterInvocationEvent)]
    assert (agent.phase, ends) == (Phase.DONE, ["cancelled"] * handed_over)


def test_suspend_lets_running_tools_finish_and_leaves_the_log_resumable():
    async def slow() -> str:
        agent.suspend()
        await asyncio.sleep(0.01)
        return "finished"

    agent, _ = scripted(tool_call("slow"), "Done.", tools=[slow])
    assert (agent("Go.").stop_reason, agent.phase) == ("suspended", Phase.EXECUTING_TOOLS)
    with pytest.raises(UnfinishedError, match=r"resume\(\).*cancel\(\)"):
        agent("Something else.")
    assert str(agent.resume()) == "Done."
    assert results(agent) == [("success", "finished")]
    assert len(of_type(agent, h.AfterInvocationEvent)) == 1


def test_suspend_abandons_a_model_call_and_a_resume_makes_it_again():
    agent = Agent(model := Stalls(on_stall=lambda: agent.suspend()))
    assert agent("Go.").stop_reason == "suspended"
    model.then = "Whole."
    assert agent.resume().message == reply("Whole.").message
    assert agent.messages == [user("Go."), assistant("Whole.")]
