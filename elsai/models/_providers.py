"""The built-in providers, by the names that a model's text or file gives them."""

import inspect
from importlib import import_module
from typing import Any

from elsai.errors import ConfigError
from elsai.models._model import Model
from elsai.models._presets import CHAT_PRESETS, RESPONSES_PROVIDERS

_CLASSES = {
    "anthropic": "AnthropicModel",
    "bedrock": "BedrockModel",
    **dict.fromkeys(RESPONSES_PROVIDERS, "OpenAIResponsesModel"),
    "vertex": "VertexModel",
    "local": "LocalModel",
}
PROVIDERS = (*CHAT_PRESETS, *_CLASSES)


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
