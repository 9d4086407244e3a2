"""The one walk through a log that pairs each beginning with its end.

The viewer's waterfall, OpenTelemetry's spans and `diff` all need to know what was in flight, and what a
crash abandoned. This needs no fold, so it can join a live run at any event.
"""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from attrs import frozen

from elsai.core import events as e
from elsai.core.data.verdicts import Stop


class SpanKind(StrEnum):
    """What takes time in a run."""

    MODEL = "model"
    TOOL = "tool"
    BACKOFF = "backoff"


@frozen(eq=False)
class Span:
    """A model call, a tool call or a backoff, known by the event that began it."""

    kind: SpanKind
    opening: e.Event


@frozen
class Moment:
    """An event, and what it did to the spans. An `abandoned` one will never be closed."""

    event: e.Event
    opened: Span | None = None
    closed: Span | None = None
    abandoned: tuple[Span, ...] = ()


_KIND_OPENED_BY: dict[type[e.Event], SpanKind] = {
    e.BeforeModelCallEvent: SpanKind.MODEL,
    e.ToolStartedEvent: SpanKind.TOOL,
    e.BeforeRetryEvent: SpanKind.BACKOFF,
}
_KIND_CLOSED_BY: dict[type[e.Event], SpanKind] = {
    e.AfterModelCallEvent: SpanKind.MODEL,
    e.AfterToolCallEvent: SpanKind.TOOL,
    e.InterruptEvent: SpanKind.TOOL,  # a running sub-agent has asked something, and waits
    e.WaitStartedEvent: SpanKind.TOOL,
    e.SubAgentPausedEvent: SpanKind.TOOL,
    e.AfterRetryEvent: SpanKind.BACKOFF,
}
_ABANDONS_ALL = (e.ResumedEvent, e.ForkedEvent, e.BeforeInvocationEvent, e.AfterInvocationEvent)


class Walker:
    """Takes the events of one log, one at a time."""

    def __init__(self) -> None:
        self._open: dict[tuple[SpanKind, int | None], Span] = {}  # by kind, and a tool call's index

    def step(self, event: e.Event) -> Moment:
        """Take the next event."""
        call = getattr(event, "call", None)
        if (kind := _KIND_OPENED_BY.get(type(event))) is not None:
            span = Span(kind, event)
            self._open[kind, call] = span
            return Moment(event, opened=span)
        if (kind := _KIND_CLOSED_BY.get(type(event))) is not None:
            return Moment(event, closed=self._open.pop((kind, call), None))
        if self._prevents_the_model_call(event):
            return Moment(event, closed=self._open.pop((SpanKind.MODEL, None)))
        if isinstance(event, _ABANDONS_ALL):
            abandoned = tuple(self._open.values())
            self._open.clear()
            return Moment(event, abandoned=abandoned)
        return Moment(event)

    def _prevents_the_model_call(self, event: e.Event) -> bool:
        span = self._open.get((SpanKind.MODEL, None))
        if span is None or not isinstance(event, e.VerdictEvent) or event.subject != span.opening.seq:
            return False
        return event.error is not None or any(isinstance(ruling.verdict, Stop) for ruling in event.rulings)


def walk(events: Iterable[e.Event]) -> Iterator[Moment]:
    """Give the moments of a log, in order."""
    return map(Walker().step, events)
