"""Conversation managers: they keep a history small enough for the model.

A manager only returns a plan. The loop applies it and logs it, so a replay needs no manager.
"""

from collections.abc import Sequence
from itertools import pairwise

from attrs import frozen

from elsai.core.frozen import weigh
from elsai.core.messages import Message, is_prompt, result_text, tool_results
from elsai.core.options import check_count
from elsai.core.trim import ConversationManager, Shorten, TrimPlan, TrimRequest
from elsai.errors import ConfigError
from elsai.models import Model

__all__ = [
    "ConversationManager",
    "NullConversationManager",
    "Shorten",
    "SlidingWindowConversationManager",
    "SummarizingConversationManager",
    "TrimPlan",
    "TrimRequest",
]

_SUMMARY_PROMPT = (
    "Summarise this part of a conversation for the assistant who will continue it without seeing it. "
    "Keep what the user asked for, the decisions made, the facts and exact values that tools returned, "
    "and what is still to do. Reply with the summary alone."
)
_DOMINANT_BYTES = 2000  # a smaller result is shortened only when nothing can be dropped
_SMALLEST_BYTES = 400


@frozen
class NullConversationManager:
    """Never trims. An overflow is raised."""

    def plan(self, request: TrimRequest) -> TrimPlan | None:
        return None


@frozen
class SlidingWindowConversationManager:
    """Drops the oldest messages when there are more than `window_size`, down to `trim_to`.

    The running prompt and whole tool pairs are kept, so the smallest valid history may exceed a tiny
    window. A `trim_to` below the window cuts less often, which spares the provider's prompt cache.
    """

    window_size: int = 100
    trim_to: int | None = None

    def __attrs_post_init__(self) -> None:
        check_count("window_size", self.window_size)
        if self.trim_to is not None:
            check_count("trim_to", self.trim_to)
            if self.trim_to > self.window_size:
                raise ConfigError(f"trim_to ({self.trim_to}) cannot exceed window_size ({self.window_size}).")

    def plan(self, request: TrimRequest) -> TrimPlan | None:
        messages = request.messages
        if request.reason == "overflow":
            return (
                _shorten(messages, dominant=True)
                or _keep_last(request, len(messages) // 2)
                or _shorten(messages, dominant=False)
            )
        return (
            _keep_last(request, self.trim_to or self.window_size)
            if len(messages) > self.window_size
            else None
        )


@frozen
class SummarizingConversationManager:
    """Has a model summarise the oldest `summary_ratio` of the history.

    It acts on overflow, or once a request has taken `max_input_tokens`. The running prompt and the last
    `preserve_recent_messages` stay as they are. `model` defaults to the agent's.
    """

    summary_ratio: float = 0.3
    preserve_recent_messages: int = 10
    model: Model | str | None = None
    prompt: str = _SUMMARY_PROMPT
    max_input_tokens: int | None = None

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.summary_ratio, int | float) and 0 < self.summary_ratio <= 1):
            raise ConfigError(f"summary_ratio must be above 0 and at most 1, not {self.summary_ratio!r}.")
        if not (isinstance(self.prompt, str) and self.prompt.strip()):
            raise ConfigError(f"The summary prompt must be text, not {self.prompt!r}.")
        check_count("preserve_recent_messages", self.preserve_recent_messages, least=0)
        if self.max_input_tokens is not None:
            check_count("max_input_tokens", self.max_input_tokens)

    def plan(self, request: TrimRequest) -> TrimPlan | None:
        if request.reason == "overflow":
            messages = request.messages
            return (
                _shorten(messages, dominant=True)
                or self._summarise(request)
                or _shorten(messages, dominant=False)
                or _drop_oversized(request)
            )
        full = self.max_input_tokens is not None and request.input_tokens >= self.max_input_tokens
        return self._summarise(request) if full and request.reason == "before_call" else None

    def _summarise(self, request: TrimRequest) -> TrimPlan | None:
        messages, prompt = request.messages, request.prompt
        wanted = (
            int(len(messages) * self.summary_ratio) if request.too_many is None else request.too_many // 2
        )

        def count(cut: int) -> int:
            return cut - (prompt < cut)

        last = len(messages) - max(self.preserve_recent_messages, 1)
        cuts = [cut for cut in range(2, last + 1) if count(cut) >= 2 and not tool_results(messages[cut])]
        cuts = [cut for cut in cuts if request.too_many is None or count(cut) < request.too_many]
        if not cuts:
            return None
        cut = next((cut for cut in cuts if count(cut) >= wanted), cuts[-1])
        return TrimPlan(drop=_up_to(cut, prompt), summary_prompt=self.prompt)


def _up_to(cut: int, prompt: int) -> list[tuple[int, int]]:
    """Everything before `cut` but the prompt."""
    return [(0, cut)] if cut <= prompt else [(0, prompt), (prompt + 1, cut)]


def _keep_last(request: TrimRequest, count: int) -> TrimPlan | None:
    messages, prompt = request.messages, request.prompt
    size = len(messages)
    if size - count <= prompt:
        cut = next(i for i in range(size - count, prompt + 1) if is_prompt(messages[i]))
    else:
        cut = min(size - count + 1, size - 1)
        if tool_results(messages[cut]):  # drop the whole pair, unless it is the newest
            cut += 1 if cut < size - 1 else -1
    plan = TrimPlan(drop=_up_to(cut, prompt))
    return plan if plan.drop else None


def _drop_oversized(request: TrimRequest) -> TrimPlan | None:
    """An earlier prompt that no summary call has room for would otherwise fail every later one."""
    messages, half = request.messages, weigh(list(request.messages)) // 2
    prompts = [index for index in range(request.prompt + 1) if is_prompt(messages[index])]
    return next(
        (TrimPlan(drop=[turn]) for turn in pairwise(prompts) if weigh(messages[turn[0]]) > half), None
    )


def _shorten(messages: Sequence[Message], *, dominant: bool) -> TrimPlan | None:
    """Cut the largest tool results to a quarter: with `dominant`, only if they are most of the history."""
    results = {
        (m, b): (weigh(block["toolResult"]["content"]), block["toolResult"])
        for m, message in enumerate(messages)
        for b, block in enumerate(message["content"])
        if "toolResult" in block
    }
    largest = max((size for size, _ in results.values()), default=0)
    if largest <= (_DOMINANT_BYTES if dominant else _SMALLEST_BYTES):
        return None
    chosen = {
        place: found for place, found in results.items() if found[0] > max(largest // 2, _SMALLEST_BYTES)
    }
    if dominant:
        worst = max(sum(size for (m, _), (size, _) in chosen.items() if m == index) for index, _ in chosen)
        if worst * 3 < weigh(list(messages)):
            return None
    return TrimPlan(
        shorten=[_cut(*place, size, result_text(result)) for place, (size, result) in chosen.items()]
    )


def _cut(message: int, block: int, size: int, text: str) -> Shorten:
    if weigh(text) * 2 < size:  # most of it is an image or a document, and those go first
        return Shorten(message, block, len(text), 0, "\n[attachments removed to fit the context window]")
    keep = len(text) // 4
    tail = keep // 3
    return Shorten(message, block, keep - tail, tail, "\n[... shortened to fit the context window ...]\n")
