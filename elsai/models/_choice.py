"""The model that a user has given an agent: an object, a name, or none yet."""

import os
import warnings
from importlib.util import find_spec
from typing import Any

from elsai._concurrency.fork import ForkSafeLock
from elsai.errors import ConfigError
from elsai.models._model import Model, close_model

_choosing_the_default = ForkSafeLock()


def as_model(model: Any) -> Model:
    """Build the model that text such as "openai:ID" names, or check that an object is a model."""
    if isinstance(model, str):
        from elsai.models._providers import build_model  # a model that is an object needs no presets

        provider, colon, model_id = model.strip().partition(":")
        if not colon and provider != "local":
            raise ConfigError(f"Name a model as 'provider:ID', such as 'openai:{model}', or as 'local'.")
        return build_model(provider, model_id or None)
    if isinstance(model, type) or not callable(getattr(model, "stream", None)):
        raise ConfigError(f"A model is text or an object with a stream method, not {model!r:.60}.")
    checked: Model = model
    return checked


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
        from elsai.models._providers import PROVIDERS

        raise ConfigError(
            "No model is set. Pass model='provider:ID' or set ELSAI_MODEL; the providers are "
            f"{', '.join(PROVIDERS)}. To try elsai with no key, run pip install '.[local]' in your clone."
        )
    warnings.warn(
        "No model is set, so elsai is using its small demonstration model. Pass model= or set ELSAI_MODEL.",
        stacklevel=2,
    )
    return as_model("local")
