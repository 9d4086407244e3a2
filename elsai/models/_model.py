"""What a model is, and how one is chosen."""

import inspect
import os
import threading
import warnings
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from importlib import import_module
from importlib.util import find_spec
from types import AsyncGeneratorType
from typing import Any, Protocol

from elsai.core.frozen import escape_surrogates
from elsai.core.model import ModelRequest
from elsai.errors import ConfigError, ModelTransientError
from elsai.models._presets import CHAT_PRESETS

_CLASSES = {
    "anthropic": "AnthropicModel",
    "bedrock": "BedrockModel",
    "openai-responses": "OpenAIResponsesModel",
    "local": "LocalModel",
}
PROVIDERS = (*CHAT_PRESETS, *_CLASSES)


class Model(Protocol):
    """Yields deltas, and last a `ModelResponse`.

    It may also have a `model_id` for the log, a `close` method, and `stateful = True`.
    """

    def stream(self, request: ModelRequest) -> AsyncIterator[Any]: ...


def model_name(model: object) -> str:
    name = getattr(model, "_name", None) or getattr(model, "model_id", None)
    return escape_surrogates(name) if isinstance(name, str) else type(model).__name__


def build(provider: str, model_id: str | None, **options: Any) -> Model:
    if provider not in PROVIDERS:
        raise ConfigError(f"Unknown model provider {provider!r}. The providers are {', '.join(PROVIDERS)}.")
    if provider in CHAT_PRESETS:
        options["provider"] = provider
    model: Model = class_of(provider)(model_id, **options)
    return model


def class_of(provider: str) -> Any:
    return getattr(import_module("elsai.models"), _CLASSES.get(provider, "OpenAIModel"))


def option_names(provider: str) -> set[str]:
    from elsai.models._http import HttpOptions

    own = set(inspect.signature(class_of(provider)).parameters)
    return own | set(HttpOptions.__annotations__) if "options" in own else own


def read_stream(model: Model, request: ModelRequest) -> AbstractAsyncContextManager[AsyncIterator[Any]]:
    """A model's stream, closed on the way out so that its connection is."""
    items = model.stream(request)
    if isinstance(items, AsyncGeneratorType):
        return aclosing(items)
    if not hasattr(items, "__aiter__"):
        getattr(items, "close", bool)()
        raise ConfigError(f"{model_name(model)}.stream must be an `async def` that yields.")
    return nullcontext(items)


def ended_early(model: Model) -> ModelTransientError:
    return ModelTransientError(f"The stream of {model_name(model)} ended before its reply did.")


def as_model(model: Any) -> Model:
    if isinstance(model, str):
        provider, colon, model_id = model.strip().partition(":")
        if not colon and provider != "local":
            raise ConfigError(f"Name a model as 'provider:ID', such as 'openai:{model}', or as 'local'.")
        return build(provider, model_id or None)
    if isinstance(model, type) or not callable(getattr(model, "stream", None)):
        raise ConfigError(f"A model is text or an object with a stream method, not {model!r:.60}.")
    checked: Model = model
    return checked


async def close_model(model: object) -> None:
    closing = getattr(model, "aclose", None) or getattr(model, "close", None)
    if closing is not None and inspect.isawaitable(outcome := closing()):
        await outcome


class UnbuiltModel:
    """Stands in for a model where none is called, as when a log is verified. It has only a name."""

    def __init__(self, model_id: str) -> None:
        self.model_id = model_id

    def stream(self, request: ModelRequest) -> AsyncIterator[Any]:
        """Refuse to be called."""
        raise ConfigError(f"The model {self.model_id} was not built, so it cannot be called.")


class ModelChoice:
    """An agent's model. `None` is resolved at the first call."""

    def __init__(self, model: Model | str | None) -> None:
        self.chosen = None if model is None else as_model(model)
        self._lock = threading.Lock()
        self.stateful = bool(getattr(self.chosen, "stateful", False))

    def get(self) -> Model:
        if self.chosen is None:
            with self._lock:
                self.chosen = self.chosen or _default()
        return self.chosen

    async def close(self) -> None:
        await close_model(self.chosen)


def _default() -> Model:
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
