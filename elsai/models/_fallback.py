"""The next model, when one is down."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

import attrs

from elsai.core.model import Failure, Fallback, ModelRequest, ModelResponse
from elsai.errors import ConfigError, ContextOverflowError, ModelError
from elsai.models._model import Model, as_model, close_model, ended_early, model_name, read_stream


class FallbackModel:
    """Tries its models in order on every call. Each failure is logged in the reply's `fallbacks`.

    An overflow goes to the conversation manager instead. When all fail, the call is retried if any of
    the failures was a transient one. Every model gets the full history.
    """

    def __init__(self, *models: Model | str) -> None:
        given: Sequence[Model | str] = models
        if len(models) == 1 and isinstance(models[0], list | tuple):
            given = models[0]
        if not given:
            raise ConfigError("FallbackModel needs at least one model.")
        self._models = [as_model(model) for model in given]
        self.log_name = " or ".join(map(model_name, self._models))

    def __repr__(self) -> str:
        return f"FallbackModel({self.log_name!r})"

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """Stream the reply of the first model that gives one, and a `Fallback` for each that failed."""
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
        raise min(reversed(errors), key=_seconds_until_retry)  # of equals, the latest

    async def aclose(self) -> None:
        """Close every model."""
        for model in self._models:
            await close_model(model)


def _seconds_until_retry(error: Exception) -> float:
    """Say how soon a call that failed this way may be tried again. For a fatal error, that is never."""
    failure = Failure.of(error)
    if failure.kind == "fatal":
        return float("inf")
    return failure.retry_after or 0
