"""Plans for making a history smaller.

A plan only describes a change. Applying one builds a new list, so earlier views stay as they were, and
never parts a call from its result.
"""

import operator
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from attrs import evolve, field, frozen

from elsai.core.data.by_fields import ByFields
from elsai.core.data.frozen import FrozenDict, escape_surrogates, freeze
from elsai.core.data.messages import (
    Json,
    LoggedMessage,
    Message,
    ToolResult,
    is_prompt,
    message_of,
    result_of,
    result_text,
    tool_results,
)
from elsai.errors import ConfigError

TrimReason: TypeAlias = Literal["before_call", "overflow", "end"]
T = TypeVar("T")


@frozen(eq=False, repr=False)
class TrimRequest(ByFields):
    """What a conversation manager is asked.

    `prompt` is the index of the running invocation's prompt, and `input_tokens` the size of the last
    request (0 when the history was cut since). `too_many` is set when summarising that many messages
    overflowed too. `not_prompts` are the indexes of feedback, sent messages and summaries. `sent` has
    the index of each sent message, with that of its prompt. No plan can drop one while its prompt stays.
    """

    messages: Sequence[Message]
    prompt: int
    reason: TrimReason
    input_tokens: int = 0
    too_many: int | None = None
    not_prompts: Sequence[int] = ()
    sent: Mapping[int, int] = field(factory=dict)


@frozen(eq=False, repr=False)
class Shorten(ByFields):
    """Keep `head` and `tail` characters of the tool result in one block, with `note` between them."""

    message: int
    block: int
    head: int
    tail: int
    note: str


def _without_empty_ranges(ranges: Sequence[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    return tuple((start, stop) for start, stop in ranges if start != stop)


def _as_tuple(cuts: Sequence[Shorten]) -> tuple[Shorten, ...]:
    return tuple(cuts)


@frozen(kw_only=True, eq=False, repr=False)
class TrimPlan(ByFields):
    """Ranges of messages to drop, as ascending `(start, stop)`, and tool results to shorten.

    With `summary_prompt`, a model summarises the dropped messages, and the summary takes their place.
    """

    drop: tuple[tuple[int, int], ...] = field(default=(), converter=_without_empty_ranges)
    shorten: tuple[Shorten, ...] = field(default=(), converter=_as_tuple)
    summary_prompt: str | None = None


class ConversationManager(Protocol):
    """Decides what to cut from a history, and changes nothing itself."""

    def plan(self, request: TrimRequest) -> TrimPlan | None:
        """Give the cut to make now, or `None`. The same request must get the same answer."""


def loggable_plan(plan: object) -> TrimPlan:
    """Give a manager's plan with the plain integers and text that a log can keep. Else `ConfigError`."""
    if not isinstance(plan, TrimPlan):
        raise ConfigError(f"it is a {type(plan).__name__}, not a TrimPlan")
    return TrimPlan(
        drop=[(_plain_integer(start), _plain_integer(stop)) for start, stop in plan.drop],
        shorten=[_loggable_cut(cut) for cut in plan.shorten],
        summary_prompt=None if plan.summary_prompt is None else _plain_text(plan.summary_prompt),
    )


def _loggable_cut(cut: object) -> Shorten:
    if not isinstance(cut, Shorten):
        raise ConfigError(f"it has a {type(cut).__name__} where a Shorten is due")
    message, block, head, tail = map(_plain_integer, (cut.message, cut.block, cut.head, cut.tail))
    return Shorten(message, block, head, tail, _plain_text(cut.note))


def _plain_integer(value: Any) -> int:
    try:
        number: int = freeze(operator.index(value))
    except TypeError:
        raise ConfigError(f"it has a {type(value).__name__} where an integer is due") from None
    return number


def _plain_text(value: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"it has a {type(value).__name__} where text is due")
    return escape_surrogates(value)


def check_plan(plan: TrimPlan, messages: Sequence[Message]) -> None:
    """Refuse a plan that does not fit the history, or would leave one that no model accepts."""
    _check_ranges(plan, messages)
    _check_opening(plan, messages)
    if plan.summary_prompt is not None and not plan.drop:
        raise ConfigError("there is nothing to summarise")
    for cut in plan.shorten:
        blocks = messages[cut.message]["content"] if 0 <= cut.message < len(messages) else ()
        is_tool_result = 0 <= cut.block < len(blocks) and "toolResult" in blocks[cut.block]
        if not is_tool_result:
            raise ConfigError(f"block {cut.block} of message {cut.message} is not a tool result")


def _check_ranges(plan: TrimPlan, messages: Sequence[Message]) -> None:
    previous_stop = 0
    for start, stop in plan.drop:
        if not previous_stop <= start < stop <= len(messages):
            raise ConfigError(f"the range {(start, stop)} is out of order or outside the history")
        if any(edge < len(messages) and tool_results(messages[edge]) for edge in (start, stop)):
            raise ConfigError(f"the range {(start, stop)} parts a tool call from its result")
        previous_stop = stop


def _check_opening(plan: TrimPlan, messages: Sequence[Message]) -> None:
    first_kept = 0
    for start, stop in plan.drop:
        if start == first_kept:
            first_kept = stop
    last_stop = plan.drop[-1][1] if plan.drop else 0
    opens_with_summary = plan.summary_prompt is not None and first_kept == last_stop
    opens_with_prompt = first_kept < len(messages) and is_prompt(messages[first_kept])
    if not (opens_with_summary or opens_with_prompt):
        raise ConfigError("the history would not open with a user message")


def dropped(plan: TrimPlan, items: Sequence[T]) -> list[T]:
    """List the items that the plan drops."""
    return [item for start, stop in plan.drop for item in items[start:stop]]


def survives(plan: TrimPlan, index: int) -> bool:
    """Whether the plan leaves the message at this index."""
    after = bisect_right(plan.drop, index, key=lambda dropped_range: dropped_range[0])
    return after == 0 or index >= plan.drop[after - 1][1]


def sparing(plan: TrimPlan, indexes: Iterable[int]) -> TrimPlan:
    """Give a plan that leaves these messages too. They must be the user's, and no tool results."""
    spared = sorted(index for index in indexes if not survives(plan, index))
    if not spared:
        return plan
    starts = sorted([*(start for start, _ in plan.drop), *(index + 1 for index in spared)])
    stops = sorted([*(stop for _, stop in plan.drop), *spared])
    smaller = evolve(plan, drop=list(zip(starts, stops, strict=True)))
    return smaller if smaller.drop else evolve(smaller, summary_prompt=None)


def survivors(plan: TrimPlan, items: Sequence[T], summary: T | None) -> list[T]:
    """List what is left of `items`, with the summary where the last dropped range was."""
    kept: list[T] = []
    position = 0
    for start, stop in plan.drop:
        kept += items[position:start]
        position = stop
    if summary is not None:
        kept.append(summary)
    kept += items[position:]
    return kept


def index_after(plan: TrimPlan, index: int) -> int:
    """Say where the message at `index` is once the plan has been applied."""
    dropped_before = sum(min(stop, index) - start for start, stop in plan.drop if start < index)
    new_index = index - dropped_before
    summary_comes_before = plan.summary_prompt is not None and plan.drop[-1][1] <= index
    return new_index + 1 if summary_comes_before else new_index


def apply_plan(
    plan: TrimPlan, messages: Sequence[LoggedMessage], summary: LoggedMessage | None
) -> list[LoggedMessage]:
    """Give a new history, cut according to the plan."""
    edited_blocks: dict[int, list[Json]] = {}
    for cut in plan.shorten:
        if cut.message not in edited_blocks:
            edited_blocks[cut.message] = list(messages[cut.message]["content"])
        blocks = edited_blocks[cut.message]
        blocks[cut.block] = FrozenDict(toolResult=_shortened(blocks[cut.block]["toolResult"], cut))

    edited = list(messages)
    for index, blocks in edited_blocks.items():
        edited[index] = message_of("user", blocks)
    return survivors(plan, edited, summary)


def _shortened(result: Any, cut: Shorten) -> ToolResult:
    text = result_text(result)
    head = text[: cut.head]
    tail = text[-cut.tail :] if cut.tail else ""
    return result_of(result, result.get("status", "success"), [FrozenDict(text=head + cut.note + tail)])
