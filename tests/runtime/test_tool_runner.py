"""Running the calls of a reply: side by side, past a timeout, and after one was lost."""

import asyncio
import threading

import pytest

from elsai import ToolContext, tool
from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.hooks import AfterToolCallEvent, ToolStartedEvent
from elsai.testing import tool_call
from elsai.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor
from tests.support import of_type, results, scripted


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("sum", {}, "no tool named 'sum'. Available tools: add"),
        ("add", '{"a": 1, "b"', "not a JSON object"),
        ("add", "[1, 2]", "not a JSON object"),
        ("add", {"a": 1}, "`b`"),
        ("add", {"a": 1, "b": "two"}, "$.b"),
        ("add", {"a": 1, "b": 2, "c": 3}, "`c`"),
    ],
)
def test_a_tool_never_runs_on_guessed_arguments(name, arguments, words):
    agent, _ = scripted({"toolUse": {"name": name, "input": arguments}}, "Sorry.")
    agent("Go.")
    [(status, text)] = results(agent)
    assert status == "error"
    assert words in text
    assert not of_type(agent, ToolStartedEvent)


def test_reused_call_ids_keep_their_own_results():
    def call(a):
        return {"toolUse": {"toolUseId": "same", "name": "add", "input": {"a": a, "b": 0}}}

    agent, _ = scripted([call(1), call(2)], call(3), "Done.")
    agent("Go.")
    assert [text for _, text in results(agent)] == ["1", "2", "3"]


def test_sixty_four_sync_calls_really_run_at_once_and_keep_their_order():
    barrier = threading.Barrier(64)

    def meet(n: int) -> int:
        barrier.wait(30)
        return n

    agent, _ = scripted([tool_call("meet", n=n) for n in range(64)], "Done.", tools=[meet])
    agent("Go.")
    assert results(agent) == [("success", str(n)) for n in range(64)]


@pytest.mark.parametrize(
    ("executor", "most"),
    [(SequentialToolExecutor(), 1), (ConcurrentToolExecutor(2), 2), (ConcurrentToolExecutor(), 5)],
)
def test_the_executor_sets_how_many_run_at_once(executor, most):
    running = set()
    counts = []
    order = []

    async def work(n: int) -> None:
        running.add(n)
        order.append(n)
        for _ in range(20 - n):
            await asyncio.sleep(0)
        counts.append(len(running))
        running.remove(n)

    calls = [tool_call("work", n=n) for n in range(5)]
    scripted(calls, "Done.", tools=[work], config=AgentConfig(tool_executor=executor))[0]("Go.")
    assert (max(counts), order) == (most, [0, 1, 2, 3, 4])


def test_a_timed_out_call_has_an_unknown_outcome_and_its_late_work_is_dropped():
    release = threading.Event()
    finished = threading.Event()
    seen = []

    @tool(timeout=0.01)
    def slow(context: ToolContext) -> str:
        release.wait(30)
        context.state.set("late", True)
        seen.append(context.cancelled)
        finished.set()
        return "late"

    agent, _ = scripted(tool_call("slow"), "Done.", tools=[slow])
    agent("Go.")
    release.set()
    finished.wait(30)
    assert "outcome is unknown" in results(agent)[0][1]
    assert of_type(agent, AfterToolCallEvent)[0].outcome == "unknown"
    assert agent.state.get() == {}
    assert seen == [True]


class Crash(BaseException):
    pass


def crashing(on_crash):
    def fall():
        raise Crash

    agent, _ = scripted(tool_call("fall"), "Done.", tools=[tool(fall, on_crash=on_crash)])
    with pytest.raises(Crash):
        agent("Go.")
    return agent


def test_a_lost_call_is_run_again_three_times_at_most():
    agent = crashing("rerun")
    for _ in range(3):
        with pytest.raises(Crash):
            agent.resume()
    assert str(agent.resume()) == "Done."
    assert "outcome is unknown" in results(agent)[0][1]


def test_refusing_to_run_a_lost_call_again_does_not_claim_that_it_never_ran():
    agent = crashing("ask")
    [asked] = agent.resume().interrupts
    agent.resume({asked.id: False})
    assert asked.kind == "crash"
    assert of_type(agent, h.AfterToolCallEvent)[0].outcome == "unknown"
    assert "did not run" not in results(agent)[0][1]
