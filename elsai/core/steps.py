"""What `decide` is given, and the effects that it can ask the runner for."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Literal, Protocol, TypeAlias

from attrs import frozen

from elsai.core.events import Event
from elsai.core.model import Failure, Settings
from elsai.core.retry import ModelRetryStrategy
from elsai.core.state import Call
from elsai.core.trim import ConversationManager

OnCrash: TypeAlias = Literal["report", "rerun", "ask"]


class ToolRules(Protocol):
    @property
    def _delegates(self) -> bool: ...
    @property
    def approval(self) -> bool: ...
    @property
    def on_crash(self) -> OnCrash: ...


@frozen(kw_only=True)
class Policy:
    """The agent's configuration, as far as it bears on the next step."""

    settings: Settings
    summary_model: str
    tools: Mapping[str, ToolRules]
    manager: ConversationManager | None
    retry: ModelRetryStrategy | None
    sequential: bool
    max_concurrency: int | None
    # Gives the JSON text of a valid typed answer, and raises ValueError with the fault in any other.
    check_output: Callable[[str], str] | None


@frozen
class CallModel:
    """Make the model call that was just announced."""


@frozen
class PlanRetry:
    """Draw the delay before the next try."""

    strategy: ModelRetryStrategy
    failure: Failure
    failures: int


@frozen
class Sleep:
    """Wait out a backoff."""

    until: datetime


@frozen
class CheckCall:
    """Validate a call's arguments."""

    call: Call


@frozen
class StartCall:
    """Run a tool."""

    call: Call


@frozen
class AwaitCalls:
    """Wait for a running tool to finish."""


@frozen
class Pause:
    """Nothing can happen until a person answers."""


Effect: TypeAlias = CallModel | PlanRetry | Sleep | CheckCall | StartCall | AwaitCalls | Pause
Step: TypeAlias = Event | Effect
