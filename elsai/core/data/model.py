"""What passes between the loop and a model."""

from collections.abc import Mapping, Sequence
from typing import Literal, NewType, TypeAlias

from attrs import field, frozen

from elsai import errors
from elsai.core.data.by_fields import ByFields
from elsai.core.data.frozen import FrozenDict, escape_surrogates
from elsai.core.data.messages import Message
from elsai.core.data.value import Value

Usage = NewType("Usage", FrozenDict)
NO_USAGE = Usage(FrozenDict())

FailureKind: TypeAlias = Literal["throttled", "transient", "overflow", "fatal"]

ANSWERED = ("end_turn", "stop_sequence")
"""The stop reasons of a model that has said all that it wanted to."""

INCOMPLETE = ("max_tokens", "content_filtered")
"""The stop reasons of a model that was not let finish."""

GENERAL_CHOICES = ("required", "none")
"""The values of `tool_choice` that name no tool."""

UNNAMED_MODEL = "unknown"
"""What spending is counted under, where the log does not name the model."""

_MAX_MESSAGE = 10_000
_MAX_RETRY_AFTER = 1e9
_ERRORS_BY_KIND = {
    "throttled": errors.ModelThrottledError,
    "transient": errors.ModelTransientError,
    "overflow": errors.ContextOverflowError,
}


@frozen(eq=False, repr=False)
class ToolSpec(ByFields):
    """A tool as the model sees it."""

    name: str
    description: str
    input_schema: FrozenDict


class Settings(Value, frozen=True):
    """All of a request but its messages.

    `instructions` come with skills and servers, and follow the system prompt. `unavailable` names the
    optional servers that were down. `briefing` follows the instructions, with what the store had for the
    model as the invocation began, such as its notes.
    """

    model: str
    system_prompt: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    instructions: str | None = None
    unavailable: tuple[str, ...] = ()
    briefing: str | None = None


@frozen(eq=False, repr=False)
class ModelRequest(ByFields):
    """One model call. A stateful model's server already holds the first `cursor_covers` messages.

    `output_schema` is that of a typed answer, which the system prompt also asks for. `tool_choice` is
    "required", "none" or the name of one of the `tools`.
    """

    messages: Sequence[Message]
    system_prompt: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    cursor: str | None = None
    cursor_covers: int = 0
    output_schema: FrozenDict | None = None
    tool_choice: str | None = None


@frozen(eq=False, repr=False)
class TextDelta(ByFields):
    """A piece of the answer."""

    text: str


@frozen(eq=False, repr=False)
class ReasoningDelta(ByFields):
    """A piece of the model's reasoning."""

    text: str


@frozen(eq=False, repr=False)
class ToolUseDelta(ByFields):
    """A piece of a tool call's JSON arguments."""

    tool_use_id: str
    name: str
    input: str = ""


@frozen(eq=False, repr=False)
class ServiceToolDelta(ByFields):
    """The reply has come to a call or a result of one of the service's own tools, such as a web search."""


class Charge(Value, frozen=True):
    """A part of a model call that has a price of its own, such as another model's share in the reply.

    `terms` are those that are not the standard ones, such as `{"service_tier": "flex"}`. `premium` is the
    factor on its tokens' prices for staying in one region.
    """

    usage: Mapping[str, int]
    model_id: str | None = None
    terms: Mapping[str, str] = FrozenDict()
    premium: float = 1.0


@frozen(eq=False, repr=False)
class ModelResponse(ByFields):
    """The whole reply, which ends a stream. A tool call's `input` may be a dict, or that as JSON text.

    `cost` is the service's own figure, in dollars, if it gives one. Without `charges`, all of `usage` is
    billed at the model's standard prices.
    """

    message: Message
    stop_reason: str = "end_turn"
    usage: Mapping[str, int] = field(factory=dict)
    model_id: str | None = None
    cursor: str | None = None
    cost: float | None = None
    charges: tuple[Charge, ...] | None = field(default=None, kw_only=True, eq=False, repr=False)


class ModelSpend(Value, frozen=True):
    """What a sub-agent spent on one model. `cost` is in dollars, and `None` if any of it is unknown."""

    model_id: str
    calls: int
    usage: Usage
    cost: float | None


class Failure(Value, frozen=True):
    """An exception as the log keeps it. `kind` is what the loop can do about it."""

    type: str
    message: str
    kind: FailureKind = "fatal"
    retry_after: float | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Describe an exception for the log."""
        name = type(error).__name__
        message = escape_surrogates(safe_str(error)[:_MAX_MESSAGE])
        if isinstance(error, errors.ContextOverflowError):
            return cls(name, message, "overflow")
        if isinstance(error, errors.ModelThrottledError):
            return cls(name, message, "throttled", _retry_after(error))
        if isinstance(error, errors.ModelTransientError | TimeoutError | ConnectionError):
            return cls(name, message, "transient", _retry_after(error))
        return cls(name, message)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def _retry_after(error: BaseException) -> float | None:
    """Give the wait that a server asked for, if it is a number that can be used."""
    seconds = getattr(error, "retry_after", None) if isinstance(error, errors.ModelError) else None
    if seconds is None:
        return None
    try:
        return float(min(seconds, _MAX_RETRY_AFTER)) if seconds >= 0 else None
    except TypeError:
        return None


def safe_str(value: object) -> str:
    """Give `str(value)`, even for an object whose `__str__` raises."""
    try:
        return str(value)
    except Exception:
        return "(its message cannot be shown)"


def to_exception(failure: Failure) -> Exception:
    """Make an exception for a logged failure. Only elsai's own classes are ever named by a log."""
    error: Exception
    if failure.type in errors.__all__:
        error = getattr(errors, failure.type)(failure.message)
    else:
        error = _ERRORS_BY_KIND.get(failure.kind, errors.ElsaiError)(str(failure))
    if isinstance(error, errors.ModelError):
        error.retry_after = failure.retry_after
    return error


class Fallback(Value, frozen=True):
    """A model that failed during a model call, and gave way to the next."""

    model_id: str
    error: Failure
