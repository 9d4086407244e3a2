"""The next model, when one is down."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from typing import Any

import attrs

from elsai.core.data.model import Failure, Fallback, ModelRequest, ModelResponse
from elsai.errors import ConfigError, ContextOverflowError, ModelError
from elsai.models._choice import as_model
from elsai.models._classify import RefusalError
from elsai.models._history import WholeRequest
from elsai.models._http import HttpModel
from elsai.models._local import LocalModel
from elsai.models._model import (
    Composite,
    MemberResponse,
    Model,
    close_model,
    ended_early,
    model_name,
    read_stream,
)
from elsai.models._vertex import VertexModel


class FallbackModel(Composite):
    """Tries its models in order at every model call. Each failure is logged in the reply's `fallbacks`.

    An overflow goes to the conversation manager instead. When all fail, it is retried if any of
    the failures was a transient one. Every model gets the full history.
    """

    def __init__(self, *models: Model | str) -> None:
        given: Sequence[Model | str] = models
        if len(models) == 1 and isinstance(models[0], list | tuple):
            given = models[0]
        if not given:
            raise ConfigError("FallbackModel needs at least one model.")
        super().__init__([as_model(model) for model in given])
        self.log_name = " or ".join(map(model_name, self._models))

    def __repr__(self) -> str:
        return f"FallbackModel({self.log_name!r})"

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """Stream the reply of the first model that gives one, and a `Fallback` for each that failed."""
        errors: list[Exception] = []
        refusers: list[Model] = []
        for model, asked in self._attempts(request, errors, refusers):
            try:
                async with read_stream(model, asked) as items:
                    async for item in items:
                        if isinstance(item, ModelResponse):
                            yield MemberResponse.of(item, model)
                            return
                        yield item
                raise ended_early(model)
            except ContextOverflowError:
                raise
            except RefusalError as error:
                refusers.append(model)
                errors.append(ModelError(str(error)))
            except (ModelError, TimeoutError, ConnectionError) as error:
                errors.append(error)
            yield Fallback(model_name(model), Failure.of(errors[-1]))
        raise min(reversed(errors), key=_seconds_until_retry)  # of equals, the latest

    def _attempts(
        self, request: ModelRequest, errors: list[Exception], refusers: list[Model]
    ) -> Iterator[tuple[Model, ModelRequest]]:
        """Offer each model the whole history. Only if none will ever take it may one leave a part out.

        `errors` and `refusers` fill up as the attempts are made.
        """
        whole = WholeRequest(**attrs.asdict(request, recurse=False))
        for model in self._models:
            yield model, whole if isinstance(model, HttpModel | LocalModel | VertexModel) else request
        if all(Failure.of(error).kind == "fatal" for error in errors):
            for model in list(refusers):
                yield model, request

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
