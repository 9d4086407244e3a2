"""The next model, when one is down."""

from collections.abc import AsyncGenerator
from typing import Any

import attrs

from elsai.core.model import Failure, Fallback, ModelRequest, ModelResponse
from elsai.errors import ConfigError, ContextOverflowError, ModelError
from elsai.models._model import Model, as_model, close_model, ended_early, model_name, read_stream


class FallbackModel:
    """Tries its models in order on every call. Each failure is logged in the reply's `fallbacks`.

    An overflow goes to the conversation manager instead. When all fail, the call is retried if any of
    the failures was a passing one. Every model gets the full history.
    """

    def __init__(self, *models: Model | str) -> None:
        given = models[0] if len(models) == 1 and isinstance(models[0], list | tuple) else models
        if not given:
            raise ConfigError("FallbackModel needs at least one model.")
        self._models = [as_model(model) for model in given]
        self._name = " or ".join(map(model_name, self._models))

    def __repr__(self) -> str:
        return f"FallbackModel({self._name!r})"

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        errors: list[Exception] = []
        for model in self._models:
            try:
                async with read_stream(model, request) as items:
                    async for item in items:
                        if isinstance(item, ModelResponse):
                            yield attrs.evolve(item, model_id=item.model_id or model_name(model))
                            return
                        yield item
                raise ended_early(model)
            except ContextOverflowError:
                raise
            except (ModelError, TimeoutError, ConnectionError) as error:
                errors.append(error)
                yield Fallback(model_name(model), Failure.of(error))
        raise min(reversed(errors), key=_wait)

    async def aclose(self) -> None:
        for model in self._models:
            await close_model(model)


def _wait(error: Exception) -> float:
    failure = Failure.of(error)
    return float("inf") if failure.kind == "fatal" else failure.retry_after or 0
