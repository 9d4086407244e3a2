"""Durable subscribers never get what a guard has taken out or refused."""

import asyncio
import threading
from contextlib import suppress

import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.support import Receiver, backlogs
from tests.support import of_type, wait_until
from tests.waiting.support import HOUR, work

LOOK = tool_call("look")


def look() -> str:
    return "SECRET"


def redact(event: h.AfterToolCallEvent):
    return h.Replace("****") if "SECRET" in str(event.result) else None


@pytest.fixture
def crm():
    return Receiver()


def agent_with(crm, script, event_type=None, **options):
    subscribers = [DurableSubscriber("crm", crm, event_type=event_type)]
    options = {"tools": [look], "name": "adder"} | options
    return Agent(ScriptedModel(script), subscribers=subscribers, **options)


def results(crm):
    return [event.result["content"][0]["text"] for event in of_type(crm.events, h.AfterToolCallEvent)]


def guard_on(kind, verdict):
    def guard(event: kind):
        if "SECRET" not in str(event):
            return None
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    return guard


@pytest.mark.parametrize("is_late", [False, True], ids=["at once", "by a worker"])
@pytest.mark.parametrize(
    ("kind", "verdicts"),
    [
        (h.BeforeInvocationEvent, [h.Replace("****")]),
        (h.BeforeInvocationEvent, [h.Stop("No.")]),
        (h.AfterModelCallEvent, [h.Replace("****")]),
        (h.AfterModelCallEvent, [h.Retry("Again."), h.Replace("half SECRET")]),
        (h.AfterToolCallEvent, [h.Replace("****"), h.Replace("half SECRET")]),
        (h.AfterToolCallEvent, [LookupError()]),
    ],
)
def test_every_event_comes_once_and_none_has_the_secret(clock, local_store, crm, kind, verdicts, is_late):
    prompt = "SECRET" if kind is h.BeforeInvocationEvent else "Go."
    first = {h.AfterModelCallEvent: "SECRET", h.AfterToolCallEvent: LOOK}.get(kind, "Hello.")
    hooks = [guard_on(kind, verdict) for verdict in verdicts]
    agent = agent_with(crm, [first, "Done."], hooks=hooks, store=local_store)
    crm.is_down = is_late
    with suppress(LookupError):
        agent(prompt)
    crm.is_down = False
    clock.shift(HOUR)
    work(agent)
    assert [event.seq for event in crm.events] == [event.seq for event in agent.log]
    assert "SECRET" in str(agent.log)
    assert "SECRET" not in str([event.to_dict() for event in crm.events])
    assert backlogs(local_store) == []


def test_a_result_has_the_guards_content_and_the_tools_status(crm):
    def look() -> str:
        raise LookupError("SECRET")

    agent_with(crm, [LOOK, "Done."], tools=[look], hooks=[redact])("Go.")
    [event] = of_type(crm.events, h.AfterToolCallEvent)
    assert (results(crm), event.result["status"]) == (["****"], "error")


def test_a_result_waits_for_a_slow_guard_and_comes_while_the_run_goes_on(crm):
    async def slow(event: h.AfterToolCallEvent):
        await asyncio.sleep(0.1)
        return redact(event)

    def wait() -> str:
        wait_until(lambda: crm.events)
        return "Heard."

    script = [LOOK, tool_call("wait"), "Done."]
    agent_with(crm, script, h.AfterToolCallEvent, tools=[look, wait], hooks=[slow])("Go.")
    assert results(crm) == ["****", "Heard."]


def test_a_result_that_a_crash_has_left_unjudged_stays_owed_until_the_resume(clock, local_store, crm):
    has_crashed = threading.Event()

    def guard(event: h.AfterToolCallEvent):
        if not has_crashed.is_set():
            has_crashed.set()
            raise SystemExit
        return redact(event)

    agent = agent_with(crm, [LOOK, "Done."], h.AfterToolCallEvent, hooks=[guard], store=local_store)
    with pytest.raises(SystemExit):
        agent("Go.")
    assert isinstance(agent.log[-1], h.AfterToolCallEvent)
    clock.shift(2 * HOUR)
    work(agent)
    assert crm.events == [] and backlogs(local_store)
    agent.resume()
    assert results(crm) == ["****"]


@pytest.mark.parametrize("whose", ["its own", "a sub-agent's", "a member's"])
def test_a_pause_holds_back_no_result(crm, whose):
    other = Agent(ScriptedModel([]), name="other", hooks=[redact])
    tools = [tool(look, name="pay", approval=True), tool(lambda: "Fine.", name="look")]
    options = {
        "its own": {"hooks": [redact]},
        "a sub-agent's": {"tools": [*tools, other.as_tool()]},
        "a member's": {"handoffs": [other]},
    }[whose]
    agent = agent_with(crm, [[tool_call("pay"), LOOK]], **{"tools": tools} | options)
    assert agent("Go.").interrupts
    assert results(crm) == ["Fine."]


def test_the_guards_of_a_caller_and_of_a_member_count(crm):
    child = Agent(ScriptedModel([LOOK, "Done."]), name="child", tools=[look])
    script = [tool_call("child", prompt="Go."), "Done."]
    agent_with(crm, script, tools=[child.as_tool()], hooks=[redact])("Go.")
    member = Agent(ScriptedModel([LOOK, "Done."]), name="member", tools=[look], hooks=[redact])
    agent_with(crm, [tool_call("transfer_to_member")], h.AfterToolCallEvent, handoffs=[member])("Go.")
    assert results(crm).count("****") == 2
    assert "SECRET" not in str(crm.events)


def test_a_sent_message_comes_only_as_its_guard_has_left_it(crm):
    agent = agent_with(crm, ["Done."] * 6, hooks=[guard_on(h.MessageReceivedEvent, h.Replace("****"))])
    for _ in range(2):
        agent.send("SECRET")
        agent("Go.")
        agent.rewind()
    agent("Go.")
    assert "****" in str(crm.events) and "SECRET" not in str(crm.events)
