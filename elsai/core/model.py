"""What passes between the loop and a model."""

from collections.abc import Mapping, Sequence
from typing import Literal, NewType

from attrs import field, frozen

from elsai import errors
from elsai.core.frozen import FrozenDict, clean
from elsai.core.messages import Message

Usage = NewType("Usage", FrozenDict)
NO_USAGE = Usage(FrozenDict())


@frozen
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    input_schema: FrozenDict


@frozen
class Settings:
    """All of a request but its messages."""

    model: str
    system_prompt: str | None = None
    tools: tuple[ToolSpec, ...] = ()


@frozen
class ModelRequest:
    """One model call. A stateful model's server already holds the first `cursor_covers` messages."""

    messages: Sequence[Message]
    system_prompt: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    cursor: str | None = None
    cursor_covers: int = 0


@frozen
class TextDelta:
    """A piece of the answer."""

    text: str


@frozen
class ReasoningDelta:
    """A piece of the model's reasoning."""

    text: str


@frozen
class ToolUseDelta:
    """A piece of a call's JSON arguments."""

    tool_use_id: str
    name: str
    input: str = ""


@frozen
class ModelResponse:
    """The whole reply, which ends a stream. A call's `input` may be a dict or the JSON text of one."""

    message: Message
    stop_reason: str = "end_turn"
    usage: Mapping[str, int] = field(factory=dict)
    model_id: str | None = None
    cursor: str | None = None


@frozen
class Failure:
    """An exception as the log keeps it. `kind` is what the loop can do about it."""

    type: str
    message: str
    kind: Literal["throttled", "transient", "overflow", "fatal"] = "fatal"
    retry_after: float | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        name, message = type(error).__name__, clean(words_of(error)[:10_000])
        hint = error.retry_after if isinstance(error, errors.ModelError) else None
        hint = float(min(hint, 1e9)) if hint is not None and hint >= 0 else None
        if isinstance(error, errors.ContextOverflowError):
            return cls(name, message, "overflow")
        if isinstance(error, errors.ModelThrottledError):
            return cls(name, message, "throttled", hint)
        if isinstance(error, errors.ModelTransientError | TimeoutError | ConnectionError):
            return cls(name, message, "transient", hint)
        return cls(name, message)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def words_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"


def revive(failure: Failure) -> Exception:
    """An exception for a logged failure. Only elsai's own classes are ever named by a log."""
    by_kind = {
        "throttled": errors.ModelThrottledError,
        "transient": errors.ModelTransientError,
        "overflow": errors.ContextOverflowError,
    }
    own = failure.type in errors.__all__
    cls = getattr(errors, failure.type) if own else by_kind.get(failure.kind, errors.ElsaiError)
    error: Exception = cls(failure.message if own else str(failure))
    if isinstance(error, errors.ModelError):
        error.retry_after = failure.retry_after
    return error


@frozen
class Fallback:
    """A model that failed during a call, and gave way to the next."""

    model_id: str
    error: Failure
