"""The effects that `decide` can ask the runner for: what a pure function cannot do itself."""

from datetime import datetime
from typing import TypeAlias

from attrs import frozen

from elsai.core.events import Event
from elsai.core.model import Failure
from elsai.core.retry import ModelRetryStrategy


@frozen
class CallModel:
    """Make the model call that was just announced."""


@frozen
class WritePrompt:
    """Call the function that gives the invocation's system prompt."""


@frozen
class RunWorkflow:
    """Let a workflow's function go on, until it asks for steps or ends."""


@frozen
class PlanRetry:
    """Draw the delay before the next try, which takes a random number."""

    strategy: ModelRetryStrategy
    failure: Failure
    failed_attempts: int


@frozen
class Sleep:
    """Wait out a backoff."""

    until: datetime


@frozen
class CheckCall:
    """Validate the arguments of the call at this position in the batch."""

    call: int


@frozen
class StartCall:
    """Run the tool of the call at this position in the batch."""

    call: int


@frozen
class AwaitCalls:
    """Wait for a running tool to finish."""


@frozen
class Pause:
    """Return to the caller: nothing can happen until a person answers."""


Effect: TypeAlias = (
    CallModel | WritePrompt | RunWorkflow | PlanRetry | Sleep | CheckCall | StartCall | AwaitCalls | Pause
)
Step: TypeAlias = Event | Effect
