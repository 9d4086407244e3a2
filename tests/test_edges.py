"""Where two features meet: guards and cancels, pauses and races, forks and sub-agents."""

import asyncio
import functools
import json

import pytest

from elsai import Agent, Phase, ToolContext, tool
from elsai import hooks as h
from elsai.agent.conversation_manager import SummarizingConversationManager
from elsai.errors import ConfigError, ContextOverflowError, OutputError
from elsai.replay import read_log, verify
from elsai.stores import MemoryStore
from elsai.testing import tool_call
from tests.support import Stalls, add, assistant, of_type, results, scripted, user

ADD, ASK = tool_call("add", a=1, b=2), tool_call("helper", prompt="Add them.")
GUARDED = tool(add, approval=True)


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


def test_nor_unguarded_partial_text():
    agent = Agent(Stalls("A SECRET", lambda: agent.cancel()))
    agent.add_hook(lambda event: h.Replace("Hidden."), h.AfterModelCallEvent)
    result = agent("Go.")
    assert (result.stop_reason, str(result), result.metrics.turns) == ("cancelled", "Hidden.", 0)
    assert verify(agent.log, agent).ok


def test_a_stalled_hook_does_not_hold_up_a_cancel():
    async def stall(event: h.AfterInvocationEvent):
        await asyncio.Event().wait()

    agent = Agent(Stalls(on_stall=lambda: agent.cancel()), hooks=[stall])
    assert agent("Go.").stop_reason == "cancelled"


def logged(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))


@pytest.mark.parametrize("wrapped", [functools.partial(GUARDED, b=2), logged(GUARDED)])
def test_wrapping_a_tool_keeps_its_approval(wrapped):
    call = tool_call("add", a=1) if isinstance(wrapped, functools.partial) else ADD
    assert scripted(call, tools=[wrapped])[0]("Go.").stop_reason == "interrupt"


def test_an_earlier_guard_may_clamp_what_a_later_hook_wrote():
    def cap(event: h.BeforeToolCallEvent):
        return h.Replace({"a": 100, "b": 0}) if event.tool_use["input"]["a"] > 100 else None

    def convert(event: h.BeforeToolCallEvent):
        return h.Replace({"a": event.tool_use["input"]["a"] * 500, "b": 0})

    agent, _ = scripted(ADD, ".", hooks=[cap, convert])
    agent("Go.")
    assert results(agent) == [("success", "100")]


def test_hooks_that_would_never_be_registered_are_refused():
    class Guards:
        async def register_hooks(self, registry): ...

    with pytest.raises(ConfigError, match="async"):
        Agent(hooks=[Guards()])


@pytest.mark.parametrize("store", [None, "log.db"])
@pytest.mark.parametrize("kind", [h.InterruptEvent, h.StateChangedEvent])
def test_a_cancel_from_a_subscriber_of_a_paused_log_is_kept(folder, store, kind):
    agent, _ = scripted(ADD, tools=[GUARDED], store=store)
    agent.subscribe(lambda event: agent.cancel(), kind)
    agent("Go.")
    agent.state.set("a", 1)
    assert agent.resume().stop_reason == "cancelled"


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


@pytest.mark.parametrize("depth", [97, 99, 101])
def test_whatever_is_logged_can_be_read_back(tmp_path, depth):
    agent, _ = scripted(tool_call("add", a=json.loads("[" * depth + "]" * depth)), ".", store=tmp_path / "db")
    agent("Go.")
    assert len(read_log(tmp_path / "db")) == 13


def test_verifying_never_touches_the_agents_own_log():
    recorded, _ = scripted("Hi.", tools=[GUARDED])
    recorded("Go.")
    agent, _ = scripted(ADD, tools=[GUARDED])
    agent("Go.")
    agent.add_hook(lambda event: agent.cancel(), h.AfterModelCallEvent)
    assert verify(recorded.log, agent).ok
    assert agent.phase is Phase.EXECUTING_TOOLS


def test_verify_compares_a_replaced_input_whatever_its_keys():
    def agent_that_grants(number):
        agent, _ = scripted(
            tool_call("grant", id=0, role="a"), ".", tools=[tool(lambda id, role: id, name="grant")]
        )
        agent.add_hook(lambda event: h.Replace({"id": number, "role": "viewer"}), h.BeforeToolCallEvent)
        return agent

    (recorded := agent_that_grants(1))("Go.")
    assert verify(recorded.log, agent_that_grants(2)).divergence.path == "verdicts[0].value.id"


def test_one_oversized_prompt_does_not_block_a_summarised_conversation():
    def model(request):
        return ContextOverflowError if len(str(request.messages)) > 5000 else "Fine."

    agent, _ = scripted(*[model] * 40, conversation_manager=SummarizingConversationManager())
    agent("Hello.")
    with pytest.raises(ContextOverflowError):
        agent("x" * 10_000)
    agent("Again.")
    assert agent.messages == [user("Hello."), assistant("Fine."), user("Again."), assistant("Fine.")]


def test_no_state_write_is_lost_to_a_spent_draft_or_a_stale_reader():
    async def main():
        await agent.invoke_async("Go.")
        done.set()
        await tasks[0]

    async def later():
        await done.wait()
        agent.state.set("late", 1)

    async def spawn() -> None:
        tasks.append(asyncio.create_task(later()))

    done, tasks = asyncio.Event(), []
    agent, _ = scripted(tool_call("spawn"), ".", tools=[spawn])
    stale = agent.session(agent.session_id)
    assert stale.state.get() == {}
    asyncio.run(main())
    assert agent.log[-1].changes == {"late": 1}
    stale.state.delete("late")
    assert agent.log[-1].deleted == ("late",)


def test_odd_tools():
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    def mute():
        raise Mute

    def move(source: str = "A", target: str = "B", /):
        return source + target

    agent, _ = scripted([tool_call("mute"), tool_call("move", target="X")], ".", tools=[mute, move])
    agent("Go.")
    assert results(agent) == [("error", "Mute: (its message cannot be shown)"), ("success", "AX")]


def test_typed_output_comes_from_the_last_reply_only():
    agent, _ = scripted(["1", ADD], [], [], [], "2")
    with pytest.raises(OutputError):
        agent("Go.", output_type=int)
    agent("Again.", output_type=int)
    with pytest.raises(ConfigError, match="does not fit"):
        agent.resume(output_type=list[str])


def test_a_fork_at_a_cancelled_model_call_makes_it_again():
    agent = Agent(model := Stalls(on_stall=lambda: agent.cancel()))
    agent("Go.")
    model.then = "Whole."
    cut = of_type(agent, h.AfterModelCallEvent)[0].seq
    (fork := agent.fork(at=cut)).resume()
    assert fork.messages == [user("Go."), assistant("Whole.")]
    assert agent.fork(at=cut + 1).resume().stop_reason == "cancelled"


def parent_of(*script, tools, **options):
    child, _ = scripted(*script, tools=tools, name="helper")
    return scripted(ASK, "Done.", "Done.", tools=[child.as_tool(**options)])[0]


async def stuck(context: ToolContext) -> None:
    context.invocation_state.get("then", lambda: None)()
    await asyncio.Event().wait()


def test_a_sub_agent_that_times_out_is_counted():
    parent = parent_of(tool_call("stuck"), tools=[stuck], timeout=1)
    assert parent("Go.").metrics.accumulated_usage["totalTokens"] == 45
    assert "timed out" in results(parent)[0][1]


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
    assert (results(parent), parent.metrics.accumulated_usage["totalTokens"]) == (
        [("success", "Stepped.")],
        135,
    )
    assert verify(parent.log, parent).ok


@pytest.mark.parametrize("elsewhere", [{}, {"store": MemoryStore()}])
def test_a_fork_has_its_own_copy_of_an_unfinished_sub_agent(elsewhere):
    def echo(request):
        return request.messages[-1]["content"][0]["toolResult"]["status"]

    source = parent_of(ADD, echo, echo, tools=[GUARDED])
    [asked] = source("Go.").interrupts
    (fork := source.fork(**elsewhere)).resume({asked.id: False})
    source.fork().cancel()
    source.resume({asked.id: True})
    assert (results(fork), results(source)) == ([("success", "error")], [("success", "success")])
