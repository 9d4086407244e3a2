"""What a model is, and what elsai asks of one."""

import inspect
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from types import AsyncGeneratorType
from typing import Any, Protocol

import attrs
from attrs import field, frozen

from elsai.core.data.frozen import escape_surrogates
from elsai.core.data.model import ModelRequest, ModelResponse
from elsai.errors import ConfigError, ModelTransientError

LONGEST_REPLY = 128_000
"""The most tokens that a service is known to give a request with no cap."""


class Model(Protocol):
    """Yields deltas, and last a `ModelResponse`.

    It may also have a `model_id` for the log, a `close` method, `stateful = True`, `max_tokens` if no reply
    is longer than that, and `reports_cost = True` if its replies say what they cost.

    A stateful one returns a `cursor`, which later requests carry. Two user messages may be adjacent. A stop
    reason may be any text but those that describe a run, such as "cancelled" or "interrupt".
    """

    def stream(self, request: ModelRequest) -> AsyncIterator[Any]:
        """Make one model call."""


@frozen(kw_only=True, eq=False, repr=False)
class MemberResponse(ModelResponse):
    """The reply of a model that has others answer for it. `member` is the one that did."""

    member: Model = field(repr=False, eq=False)

    @classmethod
    def of(cls, response: ModelResponse, member: Model) -> "MemberResponse":
        """Give a member's reply as its own, unless it is that of a member of the member."""
        if isinstance(response, MemberResponse):
            return response
        fields = attrs.asdict(response, recurse=False)
        fields["model_id"] = response.model_id or model_name(member)
        return cls(**fields, member=member)


def model_name(model: object) -> str:
    """Give the name that logs and errors use for a model.

    A built-in model has a `log_name`, such as "openai:ID", because its `model_id` leaves the provider out.
    """
    name = getattr(model, "log_name", None) or getattr(model, "model_id", None)
    return escape_surrogates(name) if isinstance(name, str) else type(model).__name__


def longest_reply_of(model: object) -> int:
    """Give the most tokens that a model can write in one call."""
    return max(map(_longest_reply_of_one, members_of(model)))


def _longest_reply_of_one(model: object) -> int:
    """A built-in model works out its `longest_reply`. A user's own may have `max_tokens`."""
    cap = getattr(model, "longest_reply", None) or getattr(model, "max_tokens", None)
    return cap if type(cap) is int and cap > 0 else LONGEST_REPLY


class Composite:
    """A model that has others answer for it."""

    def __init__(self, members: list[Model]) -> None:
        self._models = members


def members_of(model: object) -> list[object]:
    """List the models that may answer for one, at any depth. Most answer for themselves."""
    if not isinstance(model, Composite):
        return [model]
    # A function, so that the public class gains no name.
    return [each for member in model._models for each in members_of(member)]  # noqa: SLF001


def read_stream(model: Model, request: ModelRequest) -> AbstractAsyncContextManager[AsyncIterator[Any]]:
    """Open a model's stream. It is closed on the way out, so that its connection is."""
    items = model.stream(request)
    if isinstance(items, AsyncGeneratorType):
        return aclosing(items)
    if not hasattr(items, "__aiter__"):
        if hasattr(items, "close"):  # or a coroutine would warn that it was never awaited
            items.close()
        raise ConfigError(f"{model_name(model)}.stream must be an `async def` that yields.")
    return nullcontext(items)


def ended_early(model: Model) -> ModelTransientError:
    """Give the error for a model whose stream held no `ModelResponse`."""
    return ModelTransientError(f"The stream of {model_name(model)} ended before its reply did.")


async def close_model(model: object) -> None:
    """Call a model's `aclose` or `close`, if it has one. Either may be sync or async."""
    close = getattr(model, "aclose", None) or getattr(model, "close", None)
    if close is None:
        return
    outcome = close()
    if inspect.isawaitable(outcome):
        await outcome


class UnbuiltModel:
    """Stands in for a model where none is called, as when a log is verified. It has only a name."""

    def __init__(self, model_id: str) -> None:
        self.model_id = model_id

    def stream(self, request: ModelRequest) -> AsyncIterator[Any]:
        """Refuse to be called."""
        raise ConfigError(f"The model {self.model_id} was not built, so it cannot be called.")
