"""The parts of a log that rewinds have discarded. A log's spans are in order, and never overlap."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple


class RewoundSpan(NamedTuple):
    """The invocations `first` to `last`. They begin at the event `since`, and their rewind is at `until`."""

    first: int
    last: int
    since: int
    until: int


def with_span(spans: Sequence[RewoundSpan], latest: RewoundSpan) -> list[RewoundSpan]:
    """Add the span of another rewind, in place of those that lie within it."""
    return [*(span for span in spans if span.first < latest.first), latest]


def is_rewound(spans: Sequence[RewoundSpan], seq: int) -> bool:
    """Whether an event lies in one of the spans."""
    begun = bisect_right(spans, seq, key=lambda span: span.since)
    return begun > 0 and seq < spans[begun - 1].until


def last_that_stands(spans: Sequence[RewoundSpan], invocation: int) -> int:
    """Give the latest invocation up to this one that lies in none of the spans, or 0."""
    begun = bisect_right(spans, invocation, key=lambda span: span.first)
    for index in reversed(range(begun)):
        if invocation > spans[index].last:
            break
        invocation = spans[index].first - 1
    return invocation
