"""Logs that real agents write."""

from collections.abc import Sequence
from typing import Any

from elsai.agent import Agent
from elsai.core.events import Event
from elsai.stores import Store
from elsai.stores.contract import Change
from elsai.testing._contract.support import claim_of
from elsai.testing._scripted import ScriptedModel, tool_call
from elsai.tools import tool


def _echo(text: str) -> str:
    return text


def events_of_a_run(session_id: str = "log") -> Sequence[Event]:
    """Give the events of a run that calls two tools."""
    script = [[tool_call("echo", text="\0 \u2028 🙂"), tool_call("echo", text="1.0")], "Done."]
    agent: Agent[Any] = Agent(ScriptedModel(script), tools=[tool(_echo, name="echo")], session_id=session_id)
    agent("Go.", metadata={"z": 1.0, "a": [1, True, None]})
    return agent.log


def write_a_run(store: Store, session_id: str = "log", size: int = 3) -> list[Event]:
    """Store such a run, so many events at a time."""
    events, claim = list(events_of_a_run(session_id)), claim_of(store, session_id)
    for start in range(0, len(events), size):
        store.append(claim, Change(events[start : start + size], "end_turn"))
    store.release(claim)
    return events


def converse(store: Store, session_id: str, *script: object, **labels: str) -> Agent[Any]:
    """Run an agent that can call `echo`, and the sub-agent `helper`."""
    helper: Agent[Any] = Agent(ScriptedModel(["Helped."] * 9), name="helper")
    tools = [tool(_echo, name="echo"), helper.as_tool()]
    agent: Agent[Any] = Agent(
        ScriptedModel(script), tools=tools, name="clerk", store=store, session_id=session_id, labels=labels
    )
    agent(f"This is {session_id}.")
    return agent
