"""What a model is, and how one is chosen."""

import inspect
import os
import warnings
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from importlib import import_module
from importlib.util import find_spec
from types import AsyncGeneratorType
from typing import Any, Protocol

import attrs
from attrs import field, frozen

from elsai._concurrency.fork import ForkSafeLock
from elsai.core.data.frozen import escape_surrogates
from elsai.core.data.model import ModelRequest, ModelResponse
from elsai.errors import ConfigError, ModelTransientError
from elsai.models._presets import CHAT_PRESETS, LONGEST_REPLY, RESPONSES_PROVIDERS

_CLASSES = {
    "anthropic": "AnthropicModel",
    "bedrock": "BedrockModel",
    **dict.fromkeys(RESPONSES_PROVIDERS, "OpenAIResponsesModel"),
    "vertex": "VertexModel",
    "local": "LocalModel",
}
PROVIDERS = (*CHAT_PRESETS, *_CLASSES)


class Model(Protocol):
    """Yields deltas, and last a `ModelResponse`.

    It may also have a `model_id` for the log, a `close` method, `stateful = True`, `max_tokens` if no reply
    is longer than that, and `reports_cost = True` if its replies say what they cost.

    A stateful one returns a `cursor`, which later requests carry. Two user messages may be adjacent. A stop
    reason may be any text but those that describe a run, such as "cancelled" or "interrupt".
    """

    def stream(self, request: ModelRequest) -> AsyncIterator[Any]:
        """Make one model call."""


@frozen(kw_only=True)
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


def build_model(provider: str, model_id: str | None, **options: Any) -> Model:
    """Make a built-in provider's model."""
    if provider not in PROVIDERS:
        raise ConfigError(
            f"Unknown model provider {provider!r}. The providers are {', '.join(PROVIDERS)}. "
            "Pass a model of your own as an object, or in a file as {use: ./file.py:Model}."
        )
    if provider in CHAT_PRESETS:
        options["provider"] = provider
    elif provider in RESPONSES_PROVIDERS:
        options["provider"] = RESPONSES_PROVIDERS[provider]
    model: Model = _class_of(provider)(model_id, **options)
    return model


def _class_of(provider: str) -> Any:
    """Import a provider's class. It is found by name, so that only the providers in use are loaded."""
    return getattr(import_module("elsai.models"), _CLASSES.get(provider, "OpenAIModel"))


def option_names(provider: str) -> set[str]:
    """Give the names of the arguments that a provider's class takes."""
    from elsai.models._http import HttpOptions

    names = set(inspect.signature(_class_of(provider)).parameters)
    takes_http_options = "options" in names
    if takes_http_options:
        names.update(HttpOptions.__annotations__)
    return names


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


def as_model(model: Any) -> Model:
    """Build the model that text such as "openai:ID" names, or check that an object is a model."""
    if isinstance(model, str):
        provider, colon, model_id = model.strip().partition(":")
        if not colon and provider != "local":
            raise ConfigError(f"Name a model as 'provider:ID', such as 'openai:{model}', or as 'local'.")
        return build_model(provider, model_id or None)
    if isinstance(model, type) or not callable(getattr(model, "stream", None)):
        raise ConfigError(f"A model is text or an object with a stream method, not {model!r:.60}.")
    checked: Model = model
    return checked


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


_choosing_the_default = ForkSafeLock()


class ModelChoice:
    """An agent's model. `None` is resolved at the first call."""

    def __init__(self, model: Model | str | None) -> None:
        self.chosen = None if model is None else as_model(model)
        self.stateful = bool(getattr(self.chosen, "stateful", False))

    def get(self) -> Model:
        """Give the model, building the default one if none was chosen."""
        if self.chosen is None:
            with _choosing_the_default:
                self.chosen = self.chosen or _default_model()
        return self.chosen

    async def close(self) -> None:
        """Close the model, if there is one yet."""
        await close_model(self.chosen)


def _default_model() -> Model:
    """Build the model that ELSAI_MODEL names, or else the local demonstration model."""
    if name := os.environ.get("ELSAI_MODEL"):
        return as_model(name)
    if find_spec("xllamacpp") is None:
        raise ConfigError(
            "No model is set. Pass model='provider:ID' or set ELSAI_MODEL; the providers are "
            f"{', '.join(PROVIDERS)}. To try elsai with no key, run pip install '.[local]' in your clone."
        )
    warnings.warn(
        "No model is set, so elsai is using its small demonstration model. Pass model= or set ELSAI_MODEL.",
        stacklevel=2,
    )
    return as_model("local")
