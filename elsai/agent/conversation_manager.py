"""Conversation managers: they keep a history small enough for the model.

A manager only returns a plan. The loop applies it and logs it, so a replay needs no manager.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

from attrs import frozen
from msgspec import Struct

from elsai.core.data.by_fields import ByFields
from elsai.core.data.frozen import json_size
from elsai.core.data.messages import Json, Message, is_prompt, result_text, tool_results
from elsai.core.data.options import check_count
from elsai.core.data.trim import ConversationManager, Shorten, TrimPlan, TrimRequest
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


@frozen(eq=False, repr=False)
class NullConversationManager(ByFields):
    """Never trims. An overflow is raised."""

    def plan(self, request: TrimRequest) -> TrimPlan | None:
        """Cut nothing."""
        return None


@frozen(eq=False, repr=False)
class SlidingWindowConversationManager(ByFields):
    """Drops the oldest messages when there are more than `window_size`, down to `trim_to`.

    The running prompt, what was sent after it and whole tool pairs are kept, so the smallest valid history
    may exceed a tiny window. A `trim_to` below the window cuts less often, which spares the prompt cache.
    The first `keep_first` prompts survive every trim.
    """

    window_size: int = 100
    trim_to: int | None = None
    keep_first: int = 0

    def __attrs_post_init__(self) -> None:
        check_count("keep_first", self.keep_first, least=0)
        check_count("window_size", self.window_size)
        if self.trim_to is not None:
            check_count("trim_to", self.trim_to)
            if self.trim_to > self.window_size:
                raise ConfigError(f"trim_to ({self.trim_to}) cannot exceed window_size ({self.window_size}).")

    def plan(self, request: TrimRequest) -> TrimPlan | None:
        """Cut down to the window, or after an overflow by half."""
        messages = request.messages
        if request.reason == "overflow":
            return (
                _shorten(messages, only_if_dominant=True)
                or _keep_last(request, len(messages) // 2, self.keep_first)
                or _shorten(messages, only_if_dominant=False)
            )
        if len(messages) > self.window_size:
            return _keep_last(request, self.trim_to or self.window_size, self.keep_first)
        return None


@frozen(eq=False, repr=False)
class SummarizingConversationManager(ByFields):
    """Has a model summarise the oldest `summary_ratio` of the history.

    It acts on overflow, or once a request has taken `max_input_tokens`. The running prompt, the first
    `keep_first` prompts and the last `preserve_recent_messages` stay as they are. `model` defaults to the
    agent's.

    A summary that fails or is cut short changes nothing. As a last resort, an earlier prompt that is over
    half the history is dropped with its replies.
    """

    summary_ratio: float = 0.3
    preserve_recent_messages: int = 10
    model: Model | str | None = None
    prompt: str = _SUMMARY_PROMPT
    max_input_tokens: int | None = None
    keep_first: int = 0

    def __attrs_post_init__(self) -> None:
        check_count("keep_first", self.keep_first, least=0)
        if not (isinstance(self.summary_ratio, int | float) and 0 < self.summary_ratio <= 1):
            raise ConfigError(f"summary_ratio must be above 0 and at most 1, not {self.summary_ratio!r}.")
        if not (isinstance(self.prompt, str) and self.prompt.strip()):
            raise ConfigError(f"The summary prompt must be text, not {self.prompt!r}.")
        check_count("preserve_recent_messages", self.preserve_recent_messages, least=0)
        if self.max_input_tokens is not None:
            check_count("max_input_tokens", self.max_input_tokens)

    def plan(self, request: TrimRequest) -> TrimPlan | None:
        """Ask for a summary when the history is too large, and cut in other ways where none can help."""
        if request.reason == "overflow":
            return (
                _shorten(request.messages, only_if_dominant=True)
                or self._summarise(request)
                or _shorten(request.messages, only_if_dominant=False)
                or _drop_oversized(request, self.keep_first)
            )
        is_full = self.max_input_tokens is not None and request.input_tokens >= self.max_input_tokens
        return self._summarise(request) if is_full and request.reason == "before_call" else None

    def _summarise(self, request: TrimRequest) -> TrimPlan | None:
        """Plan a summary of the oldest messages, ending at the first cut that takes enough of them."""
        messages = request.messages
        too_many = request.too_many  # as many as an earlier summary call had no room for
        wanted = int(len(messages) * self.summary_ratio) if too_many is None else too_many // 2
        last_cut = len(messages) - max(self.preserve_recent_messages, 1)

        kept = _prompts_to_keep(request, self.keep_first)
        best_cut = None
        for cut in range(2, last_cut + 1):
            count = cut - bisect_left(kept, cut)
            splits_a_pair = bool(tool_results(messages[cut]))
            if splits_a_pair or count < 2 or (too_many is not None and count >= too_many):
                continue
            best_cut = cut
            if count >= wanted:
                break
        if best_cut is None:
            return None
        return TrimPlan(drop=_all_but(kept, best_cut), summary_prompt=self.prompt)


def _prompts_to_keep(request: TrimRequest, keep_first: int) -> list[int]:
    """Give the indexes of the running prompt, the first ones and the messages sent with those, in order."""
    not_prompts = set(request.not_prompts)
    messages = enumerate(request.messages)
    prompts = (index for index, message in messages if index not in not_prompts and is_prompt(message))
    kept = {*islice(prompts, keep_first), request.prompt}
    return sorted(kept.union(index for index, prompt in request.sent.items() if prompt in kept))


def _all_but(kept: list[int], cut: int) -> list[tuple[int, int]]:
    """Give the ranges of everything before `cut`, except the kept messages."""
    edges = [-1, *(index for index in kept if index < cut), cut]
    return [(before + 1, after) for before, after in pairwise(edges)]


def _keep_last(request: TrimRequest, count: int, keep_first: int) -> TrimPlan | None:
    """Keep about `count` messages, so that the history still opens with a prompt and has whole pairs."""
    messages = request.messages
    kept = _prompts_to_keep(request, keep_first)
    newest = len(messages) - 1
    cut = len(messages) - count
    room_for_sent = count // 2  # past that they come on top, so that the latest turns stay too
    for index in kept:
        if index in request.sent:
            room_for_sent -= 1
        takes_room = index not in request.sent or room_for_sent >= 0
        if index < cut and takes_room:  # it stays too, so one more goes
            cut = min(cut + 1, newest)
    if cut <= request.prompt:
        while not is_prompt(messages[cut]):
            cut += 1
    elif tool_results(messages[cut]):  # drop the whole pair, unless it is the newest
        cut += 1 if cut < newest else -1
    plan = TrimPlan(drop=_all_but(kept, cut))
    return plan if plan.drop else None


def _drop_oversized(request: TrimRequest, keep_first: int) -> TrimPlan | None:
    """Drop an earlier prompt that no summary call has room for, which would fail every later one."""
    messages = request.messages
    half = json_size(list(messages)) // 2
    prompts = [index for index in range(request.prompt + 1) if is_prompt(messages[index])]
    kept = _prompts_to_keep(request, keep_first)
    for prompt, next_prompt in pairwise(prompts):
        if prompt not in kept and json_size(messages[prompt]) > half:
            return TrimPlan(drop=[(prompt, next_prompt)])
    return None


class _PlacedResult(Struct, frozen=True):
    """A tool result, where it is in the history, and its size in bytes."""

    message: int
    block: int
    result: Json
    size: int


def _shorten(messages: Sequence[Message], *, only_if_dominant: bool) -> TrimPlan | None:
    """Cut the largest tool results to a quarter. They are dominant if one message's are a third of it all."""
    results = [
        _PlacedResult(message_index, block_index, result, json_size(result["content"]))
        for message_index, message in enumerate(messages)
        for block_index, block in enumerate(message["content"])
        if (result := block.get("toolResult")) is not None
    ]
    largest = max((placed.size for placed in results), default=0)
    if largest <= (_DOMINANT_BYTES if only_if_dominant else _SMALLEST_BYTES):
        return None
    chosen = [placed for placed in results if placed.size > max(largest // 2, _SMALLEST_BYTES)]

    if only_if_dominant:
        bytes_by_message: Counter[int] = Counter()
        for placed in chosen:
            bytes_by_message[placed.message] += placed.size
        if max(bytes_by_message.values()) * 3 < json_size(list(messages)):
            return None
    return TrimPlan(shorten=[_cut(placed) for placed in chosen])


def _cut(placed: _PlacedResult) -> Shorten:
    text = result_text(placed.result)
    is_mostly_attachments = json_size(text) * 2 < placed.size
    if is_mostly_attachments:
        note = "\n[attachments removed to fit the context window]"
        return Shorten(placed.message, placed.block, len(text), 0, note)
    keep = len(text) // 4
    tail = keep // 3
    note = "\n[... shortened to fit the context window ...]\n"
    return Shorten(placed.message, placed.block, keep - tail, tail, note)
