"""A run with a retry, a guard and two rounds of tools, and the agent that would make it today."""

from elsai import Agent
from elsai import hooks as h
from elsai.errors import ModelThrottledError
from elsai.testing import tool_call
from tests.support import ADD, add, scripted

SCRIPT = [ModelThrottledError("busy"), [ADD, tool_call("add", a=500, b=1)], ADD, "Done."]


def guard(event: h.BeforeToolCallEvent):
    return h.Deny("Too large.") if event.tool_use["input"]["a"] > 100 else None


def recorded(script=SCRIPT, **options):
    """An agent that has run the script."""
    agent, _ = scripted(*script, **{"system_prompt": "Add.", "hooks": [guard]} | options)
    agent("Go.")
    return agent


def today(**changes):
    """The same agent without its model, and with these changes."""
    return Agent(**{"tools": [add], "system_prompt": "Add.", "hooks": [guard]} | changes)
