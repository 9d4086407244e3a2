"""One try of one model call."""

from time import perf_counter

from elsai.core.events import AfterModelCallEvent
from elsai.core.frozen import escape_surrogates, validate_and_freeze
from elsai.core.messages import text_message
from elsai.core.model import (
    Failure,
    Fallback,
    ModelRequest,
    ModelResponse,
    ReasoningDelta,
    TextDelta,
    ToolUseDelta,
)
from elsai.core.reply import freeze_reply, freeze_usage
from elsai.errors import ConfigError, ModelError
from elsai.models._model import Model, ended_early, model_name, read_stream
from elsai.runtime.stop import StopSignal
from elsai.runtime.stream import MAX_BUFFERED_ITEMS, Stream

# What a result or a listing says of a run that did not finish. From a model, it would be taken for that.
_RESERVED_STOP_REASONS = frozenset(
    {"", "cancelled", "interrupt", "suspended", "unfinished", "paused", "running", "abandoned"}
)


def milliseconds_since(start: float) -> float:
    """Give the time since a reading of `perf_counter`, to the microsecond."""
    return int((perf_counter() - start) * 1e6) / 1e3


class ModelCall:
    """Reads a model's stream, passes its deltas on, and gives the event that says how it went."""

    def __init__(self, model: Model, stop: StopSignal, stream: Stream | None) -> None:
        self._model = model
        self._stop = stop
        self._stream = stream
        self._response: ModelResponse | None = None
        self._text: list[str] = []
        self._fallbacks: tuple[Fallback, ...] = ()
        self._started = perf_counter()

    async def run(self, request: ModelRequest) -> None:
        """Read the model's stream to its end, or until the run is asked to stop."""
        stop = self._stop
        stream = self._stream
        async with read_stream(self._model, request) as items:
            async for item in items:
                if type(item) is TextDelta and isinstance(item.text, str):
                    self._text.append(item.text)
                    if stream is not None:
                        stream.put_delta({"data": item.text})
                else:
                    self._take(item)
                if stream is not None and len(stream.items) >= MAX_BUFFERED_ITEMS:
                    await stream.wait_for_reader()
                if stop.request:
                    return
        if self._response is None:
            raise ended_early(self._model)
        if stream is not None:
            await stream.wait_for_reader()

    def reply_event(self) -> AfterModelCallEvent | None:
        """Give the event of the reply, or `None` if the call was stopped before it came."""
        response = self._response
        if response is None:
            return None
        name = model_name(self._model)
        try:
            message = freeze_reply(response.message)
            usage = freeze_usage(response.usage)
            _check_labels(response)
        except ConfigError as error:
            raise ModelError(f"{name} gave a malformed reply: {error}") from None
        has_cursor = response.cursor and getattr(self._model, "stateful", False)
        return AfterModelCallEvent(
            message=message,
            stop_reason=escape_surrogates(response.stop_reason),
            usage=usage,
            latency_ms=milliseconds_since(self._started),
            model_id=escape_surrogates(response.model_id) if response.model_id else name,
            cursor=validate_and_freeze(response.cursor, "The cursor") if has_cursor else None,
            fallbacks=self._fallbacks,
        )

    def failure_event(self, error: Exception) -> AfterModelCallEvent:
        """Give the event of a call that failed."""
        return AfterModelCallEvent(
            stop_reason="error",
            latency_ms=milliseconds_since(self._started),
            model_id=model_name(self._model),
            error=Failure.of(error),
            fallbacks=self._fallbacks,
        )

    def cancelled_event(self) -> AfterModelCallEvent:
        """Give the event of a call that was cancelled, which keeps the text so far."""
        text = "".join(self._text)
        return AfterModelCallEvent(
            message=text_message("assistant", text) if text.strip() else None,
            stop_reason="cancelled",
            latency_ms=milliseconds_since(self._started),
            model_id=model_name(self._model),
            fallbacks=self._fallbacks,
        )

    def _take(self, item: object) -> None:
        """Deal with anything but a text delta."""
        if isinstance(item, ModelResponse):
            self._response = item
        elif isinstance(item, Fallback):
            self._fallbacks += (item,)
            self._text.clear()
            if self._stream is not None:
                self._stream.reset()
        elif isinstance(item, ReasoningDelta):
            self._pass_on({"reasoning": item.text})
        elif isinstance(item, ToolUseDelta):
            tool_use = {"toolUseId": item.tool_use_id, "name": item.name, "input": item.input}
            self._pass_on({"current_tool_use": tool_use})
        elif type(item) is TextDelta:
            raise ModelError(f"{model_name(self._model)} yielded a TextDelta that is not text.")
        else:
            name = model_name(self._model)
            raise ModelError(f"{name} yielded {item!r:.60}, not a delta or a ModelResponse.")

    def _pass_on(self, delta: dict[str, object]) -> None:
        if self._stream is not None:
            self._stream.put_delta(delta)


def _check_labels(response: ModelResponse) -> None:
    for label in (response.stop_reason, response.model_id or "", response.cursor or ""):
        if not isinstance(label, str):
            raise ConfigError("stop_reason, model_id and cursor must be text")
    if response.stop_reason in _RESERVED_STOP_REASONS:
        raise ConfigError(
            f"stop_reason cannot be {response.stop_reason!r}, which only the loop may say of a run. "
            "Give 'end_turn', 'tool_use' or 'max_tokens', or raise ModelError."
        )
