"""Nobody reads what a guard goes on to refuse."""

import asyncio

import pytest

from elsai import Agent, ToolContext
from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.errors import ConfigError, ModelTransientError
from elsai.models import ReasoningDelta, TextDelta
from elsai.replay import verify
from elsai.testing import ScriptedModel, tool_call
from tests.support import NO_WAIT, Stalls, reply, scripted, streamed

SECRET = "The code is zebra."


def judging(verdict):
    def judge(event: h.AfterModelCallEvent):
        return verdict if "zebra" in str(event.message) else None

    return judge


def on_every_event(event):
    return judging(h.Replace("Hidden."))(event) if isinstance(event, h.AfterModelCallEvent) else None


def says_that_it_only_looks(event: h.AfterModelCallEvent) -> None:
    return on_every_event(event)


def text_in(items):
    return "".join(item.get("data", "") for item in items)


@pytest.mark.parametrize(
    ("verdict", "shown"), [(h.Replace("Hidden."), "Hidden."), (h.Stop("No."), "No."), (h.Retry(), "Sorry.")]
)
def test_a_stream_has_only_what_the_guard_let_through(verdict, shown):
    agent, _ = scripted(SECRET, "Sorry.", hooks=[judging(verdict)])
    items = streamed(agent, "The code?")
    assert "zebra" not in str(items) and {"reset": True} not in items
    assert text_in(items) == shown


def test_an_accepted_reply_comes_in_the_pieces_that_it_would_without_a_guard():
    script = [["Let me add.", tool_call("add", a=1, b=2)], "It is 3."]
    plain, guarded = (
        streamed(scripted(*script, hooks=hooks)[0], "Add.")[:-1] for hooks in ([], [judging(h.Stop())])
    )
    assert guarded == plain


def test_nothing_is_streamed_of_a_try_that_failed_or_of_reasoning_behind_a_refused_reply():
    class Unsteady:
        tries = 0

        async def stream(self, request):
            self.tries += 1
            yield ReasoningDelta(SECRET)
            yield TextDelta(SECRET)
            if self.tries == 1:
                raise ModelTransientError("Cut.")
            yield reply(SECRET)

    agent = Agent(
        Unsteady(), hooks=[judging(h.Replace("Hidden."))], config=AgentConfig(retry_strategy=NO_WAIT)
    )
    assert "zebra" not in str(streamed(agent, "The code?"))


def test_the_text_that_a_cancel_keeps_waits_for_the_guard_too():
    model = Stalls(SECRET, on_stall=lambda: agent.cancel())
    agent = Agent(model, hooks=[judging(h.Replace("Hidden."))])
    assert "zebra" not in str(streamed(agent, "The code?"))


def test_a_members_guard_holds_its_pieces_whatever_the_first_agent_allows():
    member = Agent(ScriptedModel([SECRET]), name="member", hooks=[judging(h.Replace("Hidden."))])
    config = AgentConfig(stream_unguarded=True)
    agent, _ = scripted(tool_call("transfer_to_member"), handoffs=[member], config=config)
    assert "zebra" not in str(streamed(agent, "The code?"))


@pytest.mark.parametrize("hook", [judging(h.Replace("Hidden.")), on_every_event])
def test_pieces_can_be_asked_for_unguarded(hook):
    agent, _ = scripted(SECRET, hooks=[hook], config=AgentConfig(stream_unguarded=True))
    items = streamed(agent, "The code?")
    assert text_in(items) == SECRET and {"reset": True} in items
    assert str(items[-1]["result"]) == "Hidden."


@pytest.mark.parametrize("hook", [on_every_event, says_that_it_only_looks])
def test_a_verdict_that_comes_too_late_is_an_error(hook):
    agent, _ = scripted(SECRET, SECRET, hooks=[hook])
    with pytest.raises(ConfigError, match=f"{hook.__name__} gave a verdict .* already streamed"):
        streamed(agent, "The code?")
    assert "zebra" not in str(agent.messages)
    assert str(agent("With no stream?")) == "Hidden."
    assert verify(agent.log, agent).ok


def test_a_hook_that_only_looks_holds_no_piece_back():
    order = []

    def note(event):
        if isinstance(event, h.AfterModelCallEvent):
            order.append("hook")

    async def read():
        async for item in scripted("Hi.", hooks=[note])[0].stream_async("Hi."):
            order.extend(item.keys() & {"data"})

    asyncio.run(read())
    assert order == ["data", "hook"]


@pytest.mark.parametrize("hook", [judging(h.Replace("Hidden.")), on_every_event])
def test_watchers_and_calling_agents_get_no_refused_piece(hook):
    async def watch():
        agent, _ = scripted(SECRET, hooks=[hook])
        await agent.start_async("The code?")
        return [item async for item in agent.watch()]

    assert text_in(asyncio.run(watch())) == "Hidden."
    helper = Agent(ScriptedModel([SECRET]), name="helper", hooks=[hook])
    caller, _ = scripted(tool_call("helper", prompt="The code?"), "Done.", tools=[helper.as_tool()])
    assert "zebra" not in str(streamed(caller, "Ask."))


def test_a_guard_on_results_keeps_back_what_a_sub_agent_says_but_not_its_progress():
    async def work(context: ToolContext) -> str:
        context.progress("Half way.")
        return "Done."

    def redact(event: h.AfterToolCallEvent):
        return h.Replace("Hidden.") if "zebra" in str(event.result) else None

    helper = Agent(ScriptedModel([tool_call("work"), SECRET]), name="helper", tools=[work])
    caller, _ = scripted(tool_call("helper", prompt="Go."), "Done.", tools=[helper.as_tool()], hooks=[redact])
    items = str(streamed(caller, "Ask."))
    assert "zebra" not in items and "Half way." in items


def test_a_sub_agent_is_kept_back_by_a_hook_on_every_event_and_told_if_its_own_comes_too_late():
    def ask(helpers_hooks, callers_hooks):
        helper = Agent(ScriptedModel([SECRET]), name="helper", hooks=helpers_hooks)
        script = [tool_call("helper", prompt="The code?"), "Done."]
        return streamed(scripted(*script, tools=[helper.as_tool()], hooks=callers_hooks)[0], "Ask.")

    assert not any("child" in item for item in ask([], [lambda event: None]))
    assert "already streamed" in str(ask([says_that_it_only_looks], []))
