"""Plans for making a history smaller.

A plan only describes a change. Applying one builds a new list, so earlier views stay as they were, and
never parts a call from its result.
"""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias, TypeVar

from attrs import field, frozen

from elsai.core.frozen import FrozenDict
from elsai.core.messages import (
    LoggedMessage,
    Message,
    is_prompt,
    message_of,
    result_of,
    result_text,
    tool_results,
)
from elsai.errors import ConfigError

TrimReason: TypeAlias = Literal["before_call", "overflow", "end"]
T = TypeVar("T")


@frozen
class TrimRequest:
    """What a conversation manager is asked.

    `prompt` is the index of the running invocation's prompt, and `input_tokens` the size of the last
    request (0 when the history was cut since). `too_many` is set when summarising that many messages
    overflowed too.
    """

    messages: Sequence[Message]
    prompt: int
    reason: TrimReason
    input_tokens: int = 0
    too_many: int | None = None


@frozen
class Shorten:
    """Keep `head` and `tail` characters of the tool result in one block, with `note` between them."""

    message: int
    block: int
    head: int
    tail: int
    note: str


def _ranges(ranges: Sequence[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    return tuple((start, stop) for start, stop in ranges if start != stop)


def _cuts(cuts: Sequence[Shorten]) -> tuple[Shorten, ...]:
    return tuple(cuts)


@frozen(kw_only=True)
class TrimPlan:
    """Ranges of messages to drop, as ascending `(start, stop)`, and tool results to shorten.

    With `summary_prompt`, a model summarises the dropped messages, and the summary takes their place.
    """

    drop: tuple[tuple[int, int], ...] = field(default=(), converter=_ranges)
    shorten: tuple[Shorten, ...] = field(default=(), converter=_cuts)
    summary_prompt: str | None = None


class ConversationManager(Protocol):
    """Decides what to cut from a history, and changes nothing itself."""

    def plan(self, request: TrimRequest) -> TrimPlan | None:
        """The cut to make now, or `None`. The same request must get the same answer."""


def check_plan(plan: TrimPlan, messages: Sequence[Message]) -> None:
    end = 0
    for start, stop in plan.drop:
        if not end <= start < stop <= len(messages):
            raise ConfigError(f"the range {(start, stop)} is out of order or outside the history")
        if any(edge < len(messages) and tool_results(messages[edge]) for edge in (start, stop)):
            raise ConfigError(f"the range {(start, stop)} parts a tool call from its result")
        end = stop
    first = 0
    for start, stop in plan.drop:
        first = stop if start == first else first
    summary_leads = plan.summary_prompt is not None and first == end
    if not summary_leads and (first == len(messages) or not is_prompt(messages[first])):
        raise ConfigError("the history would not open with a user message")
    if plan.summary_prompt is not None and not plan.drop:
        raise ConfigError("there is nothing to summarise")
    for cut in plan.shorten:
        blocks = messages[cut.message]["content"] if 0 <= cut.message < len(messages) else ()
        if not (0 <= cut.block < len(blocks) and "toolResult" in blocks[cut.block]):
            raise ConfigError(f"block {cut.block} of message {cut.message} is not a tool result")


def dropped(plan: TrimPlan, items: Sequence[T]) -> list[T]:
    return [item for start, stop in plan.drop for item in items[start:stop]]


def survivors(plan: TrimPlan, items: Sequence[T], summary: T | None) -> list[T]:
    """What is left of `items`, with the summary where the last dropped range was."""
    kept: list[T] = []
    position = 0
    for start, stop in plan.drop:
        kept += items[position:start]
        position = stop
    return [*kept, *([] if summary is None else [summary]), *items[position:]]


def moved(plan: TrimPlan, index: int) -> int:
    """Where the message at `index` is after the plan."""
    gone = sum(min(stop, index) - start for start, stop in plan.drop if start < index)
    summarised = plan.summary_prompt is not None and plan.drop[-1][1] <= index
    return index - gone + summarised


def apply_plan(
    plan: TrimPlan, messages: Sequence[LoggedMessage], summary: LoggedMessage | None
) -> list[LoggedMessage]:
    edited = list(messages)
    for cut in plan.shorten:
        blocks = list(edited[cut.message]["content"])
        result = blocks[cut.block]["toolResult"]
        text = result_text(result)
        short = FrozenDict(text=text[: cut.head] + cut.note + (text[-cut.tail :] if cut.tail else ""))
        blocks[cut.block] = FrozenDict(toolResult=result_of(result, result.get("status", "success"), [short]))
        edited[cut.message] = message_of("user", blocks)
    return survivors(plan, edited, summary)
