"""LLM agents as a five-state machine over an immutable event log."""

from typing import TYPE_CHECKING

from elsai._util.lazy import lazy

if TYPE_CHECKING:
    from elsai.agent import Agent
    from elsai.core.events import Phase
    from elsai.runtime.definition.schedule import Schedule
    from elsai.runtime.effects.flow import Flow
    from elsai.spec import load_agent
    from elsai.tools import ToolContext, tool
    from elsai.tools._wait import Wait
    from elsai.worker import Worker
else:
    __getattr__, __dir__ = lazy(
        __name__,
        Agent="agent",
        Flow="runtime.effects.flow",
        Phase="core.events",
        Schedule="runtime.definition.schedule",
        ToolContext="tools",
        Wait="tools._wait",
        Worker="worker",
        load_agent="spec",
        tool="tools",
    )

__all__ = ["Agent", "Flow", "Phase", "Schedule", "ToolContext", "Wait", "Worker", "load_agent", "tool"]
