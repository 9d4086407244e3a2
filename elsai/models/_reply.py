"""What every service's reply has in common: why it stopped, and what it cost."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from elsai.core.model import ModelResponse
from elsai.errors import ContextOverflowError, ModelTransientError

_FAILED = (
    *("abort", "error", "function_call_filter", "insufficient_system_resource", "missing_thought_signature"),
    *("network_error", "schema_enforcement_failed", "unexpected_tool_call"),
)
_FILTERED = (
    *("blocklist", "content_filter", "content_filtered", "guardrail_intervened", "prohibited_content"),
    *("recitation", "refusal", "safety", "sensitive", "spii"),
)
_STOP_REASONS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "max_tokens"),
    **dict.fromkeys(_FILTERED, "content_filtered"),
    "stop_sequence": "stop_sequence",
    "pause_turn": "pause_turn",
}


class Reply(ABC):
    """A service's frames, gathered into a response."""

    ended = False

    @abstractmethod
    def take(self, frame: Any) -> Iterable[object]:
        """The deltas in this frame. `None` stands for the end marker."""

    @abstractmethod
    def finish(self) -> ModelResponse: ...


def ended_early() -> ModelTransientError:
    return ModelTransientError("The stream ended before the reply did.")


def stop_reason_of(given: str | None, content: list[dict[str, Any]]) -> str:
    """elsai's word for a service's. Calls mean tool use, whatever it says, unless the reply was cut short."""
    word = (given or "").lower().partition(":")[0]
    if word in ("model_length", "model_context_window_exceeded"):
        raise ContextOverflowError("The reply filled the model's context window.")
    if word in _FAILED or word.startswith("malformed"):
        raise ModelTransientError(f"The reply failed with the stop reason {given!r}.")
    stop_reason = _STOP_REASONS.get(word)
    if stop_reason in (None, "stop_sequence") and any("toolUse" in block for block in content):
        return "tool_use"
    return stop_reason or "end_turn"


def joined(pieces: list[str]) -> str:
    """A server may cut a surrogate pair in two."""
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def usage_of(
    read: Any, written: Any, total: Any = None, cached: Any = None, cache_writes: Any = None
) -> dict[str, int]:
    """`read` includes cached tokens. Reasoning that shows only in the total counts as output."""
    read, written, total, cached, cache_writes = (
        max(int(count or 0), 0) for count in (read, written, total, cached, cache_writes)
    )
    written = max(written, total - read)
    cache = {"cacheReadInputTokens": cached, "cacheWriteInputTokens": cache_writes}
    usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
    return usage | {key: count for key, count in cache.items() if count}
