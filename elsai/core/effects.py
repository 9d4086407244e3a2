"""The effects that `decide` can ask the runner for: what a pure function cannot do itself."""

from typing import TypeAlias

from msgspec import Struct

from elsai.core.data.model import Failure
from elsai.core.data.retry import ModelRetryStrategy
from elsai.core.events import Event


class CallModel(Struct, frozen=True):
    """Make the model call that was just announced."""


class WritePrompt(Struct, frozen=True):
    """Call the function that gives the invocation's system prompt, and ask its kits for their briefing."""


class RunWorkflow(Struct, frozen=True):
    """Let a workflow's function go on, until it asks for steps or ends."""


class PlanRetry(Struct, frozen=True):
    """Draw the delay before the next try, which takes a random number."""

    strategy: ModelRetryStrategy
    failure: Failure
    failed_attempts: int


class CheckCall(Struct, frozen=True):
    """Validate the arguments of the call at this position in the batch."""

    call: int


class StartCall(Struct, frozen=True):
    """Run the tool of the call at this position in the batch. `approved_by` is as in its event."""

    call: int
    approved_by: str | None = None


class AwaitCalls(Struct, frozen=True):
    """Wait for a running tool to finish."""


class Pause(Struct, frozen=True):
    """Wait for an answer or a signal, or until the log is due, as `loop/waiting.py` tells."""


Effect: TypeAlias = (
    CallModel | WritePrompt | RunWorkflow | PlanRetry | CheckCall | StartCall | AwaitCalls | Pause
)
Step: TypeAlias = Event | Effect
