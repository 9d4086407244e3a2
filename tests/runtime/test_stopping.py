"""Stopping a run: a cancel, a caller who goes away, and a suspension."""

import asyncio
import signal
import subprocess
import sys
import threading

import pytest

from elsai import Agent, Phase, tool
from elsai import hooks as h
from elsai.agent import ModelRetryStrategy
from elsai.agent.conversation_manager import SummarizingConversationManager
from elsai.errors import ContextOverflowError, ModelThrottledError, UnfinishedError
from elsai.replay import verify
from elsai.testing import tool_call
from tests.support import (
    ADD,
    ROOT,
    Stalls,
    add,
    assistant,
    chat,
    of_type,
    reply,
    results,
    scripted,
    user,
)

CHAT = chat(20)
GUARDED = tool(add, approval=True)


def test_cancel_from_another_thread_ends_a_stalled_stream_and_keeps_its_text():
    agent = Agent(model := Stalls(on_stall=lambda: threading.Thread(target=agent.cancel).start()))
    result = agent("Go.")
    assert result.stop_reason == "cancelled"
    assert agent.messages == [user("Go."), assistant("So far")]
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


def summary_calls(agent):
    return [event for event in of_type(agent, h.BeforeModelCallEvent) if event.summary]


def test_a_cancel_during_a_summary_leaves_the_history_alone():
    writer = Stalls("Half a summ", on_stall=lambda: agent.cancel())
    agent, _ = scripted(
        ContextOverflowError,
        messages=CHAT,
        conversation_manager=SummarizingConversationManager(model=writer),
    )
    assert agent("Go.").stop_reason == "cancelled"
    assert (agent.messages, len(summary_calls(agent))) == ([*CHAT, user("Go.")], 1)


async def secret() -> str:
    return "SECRET"


def test_a_cancel_lets_no_unguarded_result_through():
    async def redact(event: h.AfterToolCallEvent):
        agent.cancel()
        await asyncio.sleep(0.01)
        return h.Replace("hidden")

    agent, _ = scripted([tool_call("secret")] * 3, tools=[secret], hooks=[redact])
    assert agent("Go.").stop_reason == "cancelled"
    assert "withheld" in results(agent)[0][1]
    assert results(agent)[1:] == [("success", "hidden")] * 2
    assert len(of_type(agent, h.CancelRequestedEvent)) == 1


def test_a_cancel_lets_no_unguarded_partial_text_through():
    agent = Agent(Stalls("A SECRET", lambda: agent.cancel()))
    agent.add_hook(lambda event: h.Replace("Hidden."), h.AfterModelCallEvent)
    result = agent("Go.")
    assert result.stop_reason == "cancelled"
    assert str(result) == "Hidden."
    assert result.metrics.turns == 0
    assert verify(agent.log, agent).ok


def test_a_stalled_hook_does_not_hold_up_a_cancel():
    async def stall(event: h.AfterInvocationEvent):
        await asyncio.Event().wait()

    agent = Agent(Stalls(on_stall=lambda: agent.cancel()), hooks=[stall])
    assert agent("Go.").stop_reason == "cancelled"


@pytest.mark.parametrize("store", [None, "log.db"])
@pytest.mark.parametrize("kind", [h.InterruptEvent, h.StateChangedEvent])
def test_a_cancel_from_a_subscriber_of_a_paused_log_is_kept(folder, store, kind):
    agent, _ = scripted(ADD, tools=[GUARDED], store=store)
    agent.subscribe(lambda event: agent.cancel(), kind)
    agent("Go.")
    agent.state.set("a", 1)
    assert agent.resume().stop_reason == "cancelled"


def test_cancelling_the_task_cancels_the_run():
    async def main():
        agent = Agent(Stalls(on_stall=lambda: task.cancel()))
        task = asyncio.create_task(agent.invoke_async("Go."))
        with pytest.raises(asyncio.CancelledError):
            await task
        return agent

    agent = asyncio.run(main())
    assert agent.log[-1].stop_reason == "cancelled"
    assert agent.messages[-1] == assistant("So far")


def test_the_next_call_works_after_a_bare_break_out_of_a_stream():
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


def test_leaving_during_a_hook_keeps_the_question_and_finished_results():
    async def slow(event: h.AfterToolCallEvent):
        task.cancel()
        await asyncio.sleep(0.01)

    async def main():
        nonlocal task
        task = asyncio.create_task(agent.invoke_async("Go."))
        await asyncio.wait([task])

    task = None
    agent, _ = scripted([ADD, *[tool_call("secret")] * 2], tools=[GUARDED, secret], hooks=[slow])
    asyncio.run(main())
    assert [event.outcome for event in of_type(agent, h.AfterToolCallEvent)] == ["ran", "ran"]
    assert len(agent.interrupts) == 1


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
    assert agent.phase is Phase.DONE
    assert ends == (["cancelled"] if handed_over else [])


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
