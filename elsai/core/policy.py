"""What `decide` knows about the agent."""

from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from attrs import frozen

from elsai.core.model import Settings
from elsai.core.retry import ModelRetryStrategy
from elsai.core.trim import ConversationManager

OnCrash: TypeAlias = Literal["report", "rerun", "ask"]


@frozen(kw_only=True)
class ToolRules:
    """When a tool's calls need a person, and what becomes of one whose outcome was lost."""

    needs_approval: bool = False
    on_crash: OnCrash = "report"
    reruns_are_limited: bool = True
    """False for a tool that goes on where it stopped, so that running it again repeats nothing."""


@frozen(kw_only=True)
class Policy:
    """The agent's configuration, as far as it bears on the next step."""

    settings: Settings
    summary_model: str = ""
    tools: Mapping[str, ToolRules]
    manager: ConversationManager | None = None
    retry: ModelRetryStrategy | None = None
    sequential: bool = False
    max_concurrency: int | None = None
    check_output: Callable[[str], str] | None = None
    """Gives the JSON text of a valid typed answer, and raises `ValueError` with the fault in any other."""
