"""Sub-agents: their logs, budgets, questions, stops and crashes."""

import asyncio

import pytest

from elsai import Agent, ToolContext, tool
from elsai import hooks as h
from elsai.errors import ConfigError, ModelError, StoreError
from elsai.replay import replay, verify
from elsai.runtime import copy_log
from elsai.stores import MemoryStore
from elsai.testing import tool_call
from tests.simulation import FaultyStore
from tests.support import ADD, Stalls, add, assistant, of_type, results, scripted, user

ASK = tool_call("helper", prompt="Add them.")
GUARDED = tool(add, approval=True)


def family(parent_script, child_script, child_tool=add, **options):
    child, _ = scripted(*child_script, tools=[child_tool], name="helper")
    return scripted(*parent_script, tools=[child.as_tool()], session_id="parent", **options)[0]


def child_log(parent):
    return parent.session(of_type(parent, h.ToolStartedEvent)[0].idempotency_key).log


def test_each_call_of_a_child_has_a_linked_log_and_its_tokens_count():
    parent = family([ASK, "Done."], [ADD, "It is 3."])
    result = parent("Go.")
    [ended] = of_type(parent, h.AfterToolCallEvent)
    opening = child_log(parent)[0]
    assert results(parent) == [("success", "It is 3.")]
    assert (ended.child, opening.parent.session_id) == (opening.session_id, "parent")
    assert isinstance(parent.log[opening.parent.seq - 1], h.ToolStartedEvent)
    assert result.metrics.accumulated_usage["totalTokens"] == 60
    assert verify(parent.log, parent, live_tools=True).ok


@pytest.mark.parametrize(
    ("cap", "words", "total"), [(40, "limit_total_tokens", 45), (15, "budget is spent", 15)]
)
def test_a_child_gets_what_is_left_of_the_budget(cap, words, total):
    parent = family([ASK], [ADD] * 9)
    result = parent("Go.", limits={"total_tokens": cap})
    assert words in results(parent)[0][1]
    assert result.stop_reason == "limit_total_tokens"
    assert result.metrics.accumulated_usage["totalTokens"] == total


def test_parallel_children_share_the_budget():
    parent = family([[ASK] * 5], [ADD] * 99)
    result = parent("Go.", limits={"total_tokens": 300})
    assert 300 <= result.metrics.accumulated_usage["totalTokens"] < 300 + 5 * 15
    assert all("budget is spent" in text for _, text in results(parent))
    assert verify(parent.log, parent).ok


def test_the_children_of_parallel_children_share_the_budget():
    worker, _ = scripted(*[ADD] * 99, name="helper")
    parent = family([[ASK] * 4], [ASK] * 99, worker.as_tool())
    assert 300 <= parent("Go.", limits={"total_tokens": 300}).metrics.accumulated_usage["totalTokens"] < 360


def test_each_call_starts_from_the_childs_messages():
    examples = [user("1 and 1"), assistant("2")]
    child, model = scripted("3", "3", name="helper", messages=examples)
    child.add_hook(lambda event: h.Replace([event.messages[0]]), h.BeforeInvocationEvent)
    scripted(ASK, ASK, "Done.", tools=[child.as_tool()])[0]("Go.")
    assert [request.messages for request in model.requests] == [[*examples, user("Add them.")]] * 2


def test_a_child_whose_log_was_left_behind_does_not_begin_again():
    parent = family([ASK, "Done."], [ADD, "It is 3."], tool(add, approval=True))
    [asked] = parent("Go.").interrupts
    log = child_log(parent)
    before = parent.log
    parent.store.delete(log[0].session_id)
    with pytest.raises(ConfigError, match=log[0].session_id):
        parent.resume({asked.id: True})
    assert parent.log == before
    copy_log(log, parent.store, log[0].session_id)
    assert str(parent.resume({asked.id: True})) == "Done."


def test_a_childs_failure_is_an_error_result():
    parent = family([ASK, "Sorry."], [ADD, ModelError("down")])
    assert parent("Go.").metrics.accumulated_usage["totalTokens"] == 45
    assert results(parent) == [("error", "ModelError: down")]


def parent_of(*script, tools, **options):
    child, _ = scripted(*script, tools=tools, name="helper")
    return scripted(ASK, "Done.", "Done.", tools=[child.as_tool(**options)])[0]


async def stuck(context: ToolContext) -> None:
    context.invocation_state.get("then", lambda: None)()
    await asyncio.Event().wait()


def test_the_tokens_of_a_child_that_times_out_are_counted():
    parent = parent_of(tool_call("stuck"), tools=[stuck], timeout=1)
    assert parent("Go.").metrics.accumulated_usage["totalTokens"] == 45
    assert "timed out" in results(parent)[0][1]


def test_a_childs_questions_pause_the_parent_across_processes(tmp_path):
    options = {"child_tool": tool(add, approval=True), "store": tmp_path / "log.db"}
    first, second = family([ASK], [[ADD, ADD]], **options)("Go.").interrupts
    assert first.tool_use["name"] == "add"
    [again, _] = (
        family([], [], **options).resume({first.id: h.Replace({"a": "x"}), second.id: False}).interrupts
    )
    assert "not valid" in again.reason
    parent = family(["Done."], ["Added."], **options)
    result = parent.resume({asked.id: h.Replace({"a": 5, "b": 5}) for asked in parent.interrupts})
    assert (str(result), result.metrics.accumulated_usage["totalTokens"]) == ("Done.", 60)
    assert [
        event.result["content"][0]["text"] for event in of_type(child_log(parent), h.AfterToolCallEvent)
    ] == ["10"] * 2
    assert verify(parent.log, parent).ok


def test_cancelling_the_parent_cancels_the_child():
    child = Agent(Stalls(on_stall=lambda: parent.cancel()), name="helper")
    parent, _ = scripted(ASK, tools=[child.as_tool()])
    assert parent("Go.").stop_reason == "cancelled"
    assert child_log(parent)[-1].stop_reason == "cancelled"
    assert replay(child_log(parent)).messages[-1] == assistant("So far")


def test_cancelling_a_paused_parent_ends_the_childs_log_too():
    parent = family([ASK], [ADD], tool(add, approval=True))
    parent("Go.")
    parent.cancel()
    assert [info.status for info in parent.store.logs()] == ["cancelled", "cancelled"]
    assert parent.metrics.accumulated_usage["totalTokens"] == 30
    assert verify(parent.log, parent).ok


def test_a_cancel_ends_a_sub_agent_that_has_a_question_open():
    parent = parent_of([ADD, tool_call("stuck")], tools=[GUARDED, stuck])
    parent("Go.", invocation_state={"then": parent.cancel})
    assert [info.status for info in parent.store.logs()] == ["cancelled", "cancelled"]


def test_a_suspension_reaches_a_sub_agent_however_often():
    async def step() -> None:
        parent.suspend()
        await asyncio.sleep(0.01)

    parent = parent_of(*[tool_call("step")] * 6, "Stepped.", tools=[step])
    reasons = [parent("Go.").stop_reason, *(parent.resume().stop_reason for _ in range(6))]
    assert reasons == ["suspended"] * 6 + ["end_turn"]
    assert results(parent) == [("success", "Stepped.")]
    assert parent.metrics.accumulated_usage["totalTokens"] == 135
    assert verify(parent.log, parent).ok


@pytest.mark.parametrize("fault", ["before", "after"])
@pytest.mark.parametrize("append", range(2, 9))
def test_a_crash_inside_the_child_resumes_inside_the_child(append, fault):
    runs = []
    store = FaultyStore(MemoryStore(), {append: fault})
    once = tool(lambda a, b: runs.append(a) or 3, name="add")

    def think(first, then):
        return [lambda request: first if len(request.messages) == 1 else then] * 2

    def build():
        return family(think(ASK, "Done."), think(ADD, "It is 3."), once, store=store)

    with pytest.raises(StoreError):
        asyncio.run(build().invoke_async("Go."))
    parent = build()
    assert str(parent.resume()) == "Done."
    assert len(runs) <= 1
    if of_type(parent, h.AfterToolCallEvent)[0].outcome == "ran":
        assert results(parent) == [("success", "It is 3.")]
        assert len(of_type(child_log(parent), h.BeforeInvocationEvent)) == 1


@pytest.mark.parametrize("elsewhere", [{}, {"store": MemoryStore()}])
def test_a_fork_has_its_own_copy_of_an_unfinished_sub_agent(elsewhere):
    def echo(request):
        return request.messages[-1]["content"][0]["toolResult"]["status"]

    source = parent_of(ADD, echo, echo, tools=[GUARDED])
    [asked] = source("Go.").interrupts
    fork = source.fork(**elsewhere)
    fork.resume({asked.id: False})
    source.fork().cancel()
    source.resume({asked.id: True})
    assert results(fork) == [("success", "error")]
    assert results(source) == [("success", "success")]


def test_an_agent_is_a_tool_only_with_a_name_and_through_as_tool():
    with pytest.raises(ConfigError, match="name"):
        Agent().as_tool()
    with pytest.raises(ConfigError, match="as_tool"):
        Agent(tools=[Agent(name="a")])
