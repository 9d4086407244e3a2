"""Where a log's time and tokens went."""

from collections.abc import Set
from datetime import datetime
from math import inf
from typing import Any

from elsai._util.text import brief
from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import text_of, tool_uses
from elsai.core.state import State
from elsai.core.summary import has_an_error
from elsai.replay._walk import Span, Walker
from elsai.viewer._history import ABOUT_A_CALL
from elsai.viewer._words import stop_in_words

_IDLE_SECONDS = 0.005  # what a gap gets in which nothing ran, such as a pause of days
_DETAIL_WIDTH = 60
_MAY_END_ANY_WAIT = (e.StepsSetAsideEvent, e.AfterToolsEvent, e.AfterInvocationEvent)


class Waterfall:
    """A bar for each span and each wait, on a clock that all but stops while nothing runs.

    A sleep, however long, gets no more room than the bars before it have had on average.
    """

    def __init__(self) -> None:
        self._walker = Walker()
        self._bars: list[dict[str, Any]] = []
        self._open: dict[Span, dict[str, Any]] = {}
        self._waits: dict[int, dict[str, tuple[datetime, dict[str, Any]]]] = {}  # by call and id
        self._is_a_wait_owed_room = False
        self._seconds_of_work = 0.0
        self._clock = 0.0
        self._last_time: datetime | None = None

    def take(self, event: e.Event, state: State) -> None:
        moment = self._walker.step(event)
        for span in moment.abandoned:  # they end at the last sign of life
            bar = self._open.pop(span)
            self._end_at_the_clock(bar)
            bar["note"] = "cut off"
        passed = max((event.time - (self._last_time or event.time)).total_seconds(), 0)
        if self._open:
            self._seconds_of_work += passed
        self._clock += passed if self._open else self._room_for_a_gap(passed)
        if not self._open and passed > _IDLE_SECONDS:
            self._is_a_wait_owed_room = False
        self._last_time = event.time
        if moment.opened is not None:
            self._begin(moment.opened)
        if moment.closed is not None:
            self._end(moment.closed, event)
        if isinstance(event, e.WaitStartedEvent):
            self._begin_wait(event)
        elif self._waits:
            self._end_waits(event, state)

    def bars(self) -> list[dict[str, Any]]:
        """Give copies of the bars, in which those that are open end now."""
        for bar in self._open.values():
            self._end_at_the_clock(bar)
        for waits in self._waits.values():
            for _, bar in waits.values():
                bar["end"] = self._clock + self._room_for_a_gap(inf)
        return [bar.copy() for bar in self._bars]

    def _room_for_a_gap(self, seconds: float) -> float:
        """A wait gets its room once, however many signals come meanwhile."""
        if seconds <= _IDLE_SECONDS or not (self._waits and self._is_a_wait_owed_room):
            return min(seconds, _IDLE_SECONDS)
        return min(seconds, max(self._seconds_of_work / len(self._bars), _IDLE_SECONDS))

    def _begin_wait(self, wait: e.WaitStartedEvent) -> None:
        label = str(wait.tool_use.get("step", wait.tool_use["name"]))
        bar: dict[str, Any] = {"kind": "wait", "label": label, "detail": _what_it_awaits(wait)}
        bar |= {"invocation": wait.invocation, "from": wait.seq, "to": wait.seq}
        bar |= {"start": self._clock, "seconds": 0, "note": "open"}
        self._bars.append(bar)
        self._is_a_wait_owed_room = True
        self._waits.setdefault(wait.call, {})[wait.id] = (wait.time, bar)

    def _end_waits(self, event: e.Event, state: State) -> None:
        """End those that the state no longer has, as after a cancel too."""
        if isinstance(event, ABOUT_A_CALL):
            calls = [event.call] if event.call in self._waits else []
        else:
            calls = list(self._waits) if isinstance(event, _MAY_END_ANY_WAIT) else []
        for call in calls:
            waits = self._waits[call]
            for wait_id in _ended_among(waits.keys(), call, event, state):
                began, bar = waits.pop(wait_id)
                seconds = max((event.time - began).total_seconds(), 0)
                bar |= {"end": self._clock, "to": event.seq, "seconds": seconds, "note": None}
                self._is_a_wait_owed_room = True  # any that outlasts this one
            if not waits:
                del self._waits[call]

    def _end_at_the_clock(self, bar: dict[str, Any]) -> None:
        bar |= {"end": self._clock, "seconds": self._clock - bar["start"]}

    def _begin(self, span: Span) -> None:
        event = span.opening
        bar = {"kind": span.kind, "label": _label_of(span), "invocation": event.invocation}
        bar |= {"start": self._clock, "from": event.seq, "to": event.seq, "note": "open"}
        if isinstance(event, e.ToolStartedEvent):
            bar["detail"] = brief(to_json(event.tool_use["input"]), _DETAIL_WIDTH)
        self._bars.append(bar)
        self._open[span] = bar

    def _end(self, span: Span, event: e.Event) -> None:
        bar = self._open.pop(span)
        self._end_at_the_clock(bar)
        bar |= {"to": event.seq, "note": None, "failed": has_an_error(event)}
        if isinstance(event, e.VerdictEvent):
            bar["note"] = "not sent"
        elif isinstance(event, e.AfterModelCallEvent):  # each has the time that the timeline shows
            bar |= {"seconds": event.latency_ms / 1000, "detail": _what_it_said(event)}
        elif isinstance(event, e.AfterToolCallEvent):
            bar["seconds"] = event.duration_ms / 1000
        if isinstance(event, e.AfterModelCallEvent | e.AfterToolCallEvent):  # which has a sub-agent's
            bar["tokens"] = [event.usage.get("inputTokens", 0), event.usage.get("outputTokens", 0)]


def _ended_among(wait_ids: Set[str], call: int, event: e.Event, state: State) -> Set[str]:
    if isinstance(event, e.WaitEndedEvent):
        return {event.id}
    still_open = state.batch.calls[call].waits if call < len(state.batch.calls) else ()
    return wait_ids - {wait.id for wait in still_open}


def _what_it_awaits(wait: e.WaitStartedEvent) -> str:
    if wait.signal is not None:
        return brief(f"signal {to_json(wait.signal)}", _DETAIL_WIDTH)
    return "sleep" if wait.error is None else "next try"


def _what_it_said(reply: e.AfterModelCallEvent) -> str:
    if reply.message is None:
        return stop_in_words(reply.stop_reason) if reply.error is None else reply.error.type
    calls = ", ".join(use["name"] for use in tool_uses(reply.message))
    return brief(f"→ {calls}" if calls else text_of(reply.message), _DETAIL_WIDTH)


def _label_of(span: Span) -> str:
    if isinstance(span.opening, e.ToolStartedEvent):
        use = span.opening.tool_use
        return str(use.get("step", use["name"]))
    is_summary = isinstance(span.opening, e.BeforeModelCallEvent) and span.opening.summary is not None
    return "summary" if is_summary else span.kind
