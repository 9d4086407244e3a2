"""What `decide` knows about the agent."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import Json
from elsai.core.data.model import Settings, ToolSpec
from elsai.core.data.retry import ModelRetryStrategy
from elsai.core.data.trim import ConversationManager

OnCrash: TypeAlias = Literal["report", "rerun", "ask"]
IsTheSameTool: TypeAlias = Callable[[str, tuple[str, ...], tuple[str, ...]], bool | None]
"""Says whether the tools of one name at two paths are the same, or `None` if nothing tells."""


class ToolRules(Struct, frozen=True, kw_only=True):
    """When a tool's calls need a person, and what becomes of one whose outcome was lost."""

    needs_approval: bool = False
    approval_timeout: float | None = None
    on_crash: OnCrash = "report"
    read_only: bool = False
    reruns_are_limited: bool = True
    """False for a tool that goes on where it stopped, so that running it again repeats nothing."""
    approval_when: Callable[[Json], bool] | None = None
    """Says which inputs need the approval, if not all do. It never raises."""
    pages_itself: bool = False
    """Whether it keeps its own results small, so that they are never shortened."""
    handoff: str | None = None
    """The agent that a call transfers to. Such a tool is never run."""

    def asks_about(self, arguments: Json) -> bool:
        """Whether a call with this input needs a person."""
        return self.needs_approval and (self.approval_when is None or self.approval_when(arguments))


class TopLevel(Struct, frozen=True):
    """What all the calls of a run go by, however deep: the top-level log's approvals, and its rewind."""

    is_the_same_tool: IsTheSameTool | None = None
    """It goes by the top-level agent's definition."""
    path: tuple[str, ...] = ()
    """The calls that lead from there to a sub-agent. The top-level log has the rest in its own state."""
    standing: Mapping[str, str] = FrozenDict()
    recorded: Mapping[str, Any] = FrozenDict()
    """The `RecordedCall`s that a rewind has discarded, which must not run again."""


class Policy(Struct, frozen=True, kw_only=True):
    """The agent's configuration, as far as it bears on the next step."""

    settings: Settings
    """Without the deferred tools."""
    lacks_prompt: bool = False
    """Whether the system prompt comes from a function, which has not been called."""
    lacks_briefing: bool = False
    """Whether it has kits, which have not been asked for their briefing."""
    deferred: Mapping[str, ToolSpec] = FrozenDict()
    top_level: TopLevel = TopLevel()
    max_result_chars: int | None = None
    summary_model: str = ""
    tools: Mapping[str, ToolRules]
    """By each call's `tool_key`."""
    manager: ConversationManager | None = None
    retry: ModelRetryStrategy | None = None
    sequential: bool = False
    max_concurrency: int | None = None
    check_output: Callable[[str], str] | None = None
    """Gives the JSON text of a valid typed answer, and raises `ValueError` with the fault in any other."""

    @property
    def is_prompt_unwritten(self) -> bool:
        """Whether any part of the system prompt is written anew for each invocation, and has yet to be."""
        return self.lacks_prompt or self.lacks_briefing

    def with_prompt(self, system_prompt: str | None, briefing: str | None) -> "Policy":
        """Give the policy once those parts are written."""
        settings = replace(self.settings, system_prompt=system_prompt, briefing=briefing)
        return replace(self, settings=settings, lacks_prompt=False, lacks_briefing=False)
