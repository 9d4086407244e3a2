"""One try of one model call."""

from time import perf_counter

from elsai.core.events import AfterModelCallEvent
from elsai.core.frozen import admit, clean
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
from elsai.core.reply import admit_reply, admit_usage
from elsai.errors import ConfigError, ModelError
from elsai.models._model import Model, ended_early, model_name, read_stream
from elsai.runtime.control import Control
from elsai.runtime.stream import LIMIT, Stream


class ModelCall:
    def __init__(self, model: Model, control: Control, stream: Stream | None) -> None:
        self.response: ModelResponse | None = None
        self._model, self._control, self._stream = model, control, stream
        self._text: list[str] = []
        self._fallbacks: tuple[Fallback, ...] = ()
        self._started = perf_counter()

    async def listen(self, request: ModelRequest) -> None:
        """Read the model's stream to its end, or until the run is asked to stop."""
        control, stream, text = self._control, self._stream, self._text
        async with read_stream(self._model, request) as items:
            async for item in items:
                if type(item) is TextDelta:
                    if not isinstance(item.text, str):
                        raise ModelError(f"{model_name(self._model)} yielded a TextDelta that is not text.")
                    text.append(item.text)
                    if stream is not None:
                        stream.provisional = True
                        stream.put({"data": item.text})
                else:
                    self._take(item)
                if stream is not None and len(stream.items) >= LIMIT:
                    await stream.drained()
                if control.wish:
                    return
        if self.response is None:
            raise ended_early(self._model)

    def _take(self, item: object) -> None:
        stream = self._stream
        if isinstance(item, ModelResponse):
            self.response = item
        elif isinstance(item, Fallback):
            self._fallbacks += (item,)
            self._text.clear()
            if stream is not None:
                stream.reset()
        elif not isinstance(item, ReasoningDelta | ToolUseDelta):
            raise ModelError(
                f"{model_name(self._model)} yielded {item!r:.60}, not a delta or a ModelResponse."
            )
        elif stream is not None:
            stream.provisional = True
            if isinstance(item, ReasoningDelta):
                stream.put({"reasoning": item.text})
            else:
                use = {"toolUseId": item.tool_use_id, "name": item.name, "input": item.input}
                stream.put({"current_tool_use": use})

    def replied(self, response: ModelResponse) -> AfterModelCallEvent:
        try:
            message, usage = admit_reply(response.message), admit_usage(response.usage)
            if not all(
                isinstance(text, str)
                for text in (response.stop_reason, response.model_id or "", response.cursor or "")
            ):
                raise ConfigError("stop_reason, model_id and cursor must be text")
        except ConfigError as error:
            raise ModelError(f"{model_name(self._model)} gave a malformed reply: {error}") from None
        stateful = response.cursor and getattr(self._model, "stateful", False)
        return AfterModelCallEvent(
            message=message,
            stop_reason=clean(response.stop_reason),
            usage=usage,
            latency_ms=self._elapsed(),
            model_id=clean(response.model_id) if response.model_id else model_name(self._model),
            cursor=admit(response.cursor, "The cursor") if stateful else None,
            fallbacks=self._fallbacks,
        )

    def broke_off(self, error: Exception | None = None) -> AfterModelCallEvent:
        """The call failed, or else was cancelled, in which case the text so far is kept."""
        text = "" if error else "".join(self._text)
        return AfterModelCallEvent(
            message=text_message("assistant", text) if text.strip() else None,
            stop_reason="error" if error else "cancelled",
            latency_ms=self._elapsed(),
            model_id=model_name(self._model),
            error=Failure.of(error) if error else None,
            fallbacks=self._fallbacks,
        )

    def _elapsed(self) -> float:
        return int((perf_counter() - self._started) * 1e6) / 1e3
