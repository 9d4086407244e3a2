"""What an eval puts between a run and the world. It holds for sub-agents too, at any depth."""

from collections.abc import Mapping
from typing import Protocol

from elsai.core.data.frozen import FrozenDict
from elsai.core.events import Parent
from elsai.core.loop.batch import ToolCall
from elsai.core.state import State
from elsai.runtime.meters.meter import Meter
from elsai.stores import Store
from elsai.tools._tool import BaseTool


class Sandbox(Protocol):
    """A session that is confined to one has no subscribers, and asks it before each call."""

    source: Store
    """The store whose notes a run may read, which is the agent's own."""
    recorded_briefings: Mapping[str | None, str]
    """If it repeats one run, what each agent's kits told it then, by its name."""

    def meters_for(self, state: State) -> list[Meter]:
        """Give the limits that the run of this log is under."""

    def tool_for(self, call: ToolCall, tool: BaseTool, session_id: str, asked: FrozenDict) -> BaseTool:
        """Give what is to run a call, whose input was `asked` for: the agent's own tool, or a stand-in."""

    def prepare_child(self, call: ToolCall, parent: Parent, child_log: str) -> None:
        """Give a sub-agent's log the events that it is to start with, if any. This may block."""
