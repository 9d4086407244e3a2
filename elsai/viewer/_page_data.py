"""A log, laid out so that the page only has to look things up.

The fold happens here. Each message and state value is listed once, with the events between which it was
current, so the page grows in step with the log and can still show any moment of it.
"""

from collections.abc import Iterator, Sequence, Set
from datetime import datetime
from itertools import takewhile
from math import inf
from typing import Any

from attrs import define

from elsai._util.sequences import common_start
from elsai._util.text import brief
from elsai.core import events as e
from elsai.core.data.durations import in_words
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Message, text_of, tool_uses
from elsai.core.data.trim import dropped, survivors
from elsai.core.evolve import evolve
from elsai.core.loop.rewind import rewound_in
from elsai.core.request import request_of
from elsai.core.result import status_of, total_metrics
from elsai.core.state import State
from elsai.replay._describe import Tone, call_text, cost_text, summary, tone, wait_text
from elsai.replay._waking import backoff_text, held_signals, who_wakes
from elsai.replay._walk import Moment, Span, walk
from elsai.stores import Head

_IDLE_SECONDS = 0.005  # what the waterfall gives to a gap in which nothing ran, such as a pause of days
_SUMMARY_WIDTH = 160
_DETAIL_WIDTH = 60
_WAIT_WIDTH = 400
_ABOUT_A_CALL = (
    e.ToolStartedEvent,
    e.InterruptEvent,
    e.AnswerEvent,
    e.WaitStartedEvent,
    e.WaitEndedEvent,
    e.SubAgentPausedEvent,
    e.AfterToolCallEvent,
)
_MAY_END_ANY_WAIT = (e.StepsSetAsideEvent, e.AfterToolsEvent, e.AfterInvocationEvent)


def page_data(events: Sequence[e.Event], head: Head | None = None) -> dict[str, Any]:
    """Give all that the page shows of one log. One that is stored has a `head`."""
    state = State()
    began = events[0].time
    rows = []
    history = _History()
    values = _Values()
    requests = _Requests()
    steps = _Steps()
    waterfall = _Waterfall(began)
    for moment in walk(events):
        event = moment.event
        evolve(state, event)
        rows.append(_row(event, began))
        history.take(event, state)
        values.take(event, state)
        requests.take(event, state)
        steps.take(event)
        waterfall.take(moment, state)
    return {
        "id": events[0].session_id,
        "name": state.current.opening.agent_name,
        "began": began.isoformat(),
        "status": status_of(state),
        "totals": _totals(state),
        "labels": state.labels,
        "cost": cost_text(total_metrics(state)),
        "waiting": [_question_of(asked) for asked in state.batch.interrupts()],
        "sleeping": _waits_of(state),
        "held": held_signals(state, _SUMMARY_WIDTH),
        "waker": None if head is None else who_wakes(head, state),
        "events": rows,
        "rewound": sorted(rewound_in(events)),
        "messages": list(history.in_order()),
        "values": values.all,
        "steps": steps.all,
        "spans": waterfall.bars(),
        "requests": requests.by_seq,
        "shared": requests.shared,
    }


def _row(event: e.Event, began: datetime) -> list[Any]:
    """Give an event's row in the timeline. `page.js` names its columns."""
    seconds = (event.time - began).total_seconds()
    words = summary(event, _SUMMARY_WIDTH)
    fields = e.event_codec().fields_of(event)
    return [e.type_name(event), seconds, event.phase, event.invocation, words, tone(event), fields]


def _question_of(asked: e.InterruptEvent) -> dict[str, Any]:
    return {
        "seq": asked.seq,
        "id": asked.id,
        "reason": asked.reason,
        "call": brief(call_text(asked.tool_use), 400),
        "expires": None if asked.expires is None else in_words(asked.expires),
    }


def _waits_of(state: State) -> list[tuple[int, str]]:
    waits = [(wait.seq, brief(wait_text(wait), _WAIT_WIDTH)) for wait in state.batch.waits()]
    backoff = backoff_text(state)
    return waits if backoff is None else [(state.seq, backoff)]


def _totals(state: State) -> dict[str, int]:
    metrics = total_metrics(state)
    return {
        "turns": metrics.turns,
        "tool calls": sum(tool.calls for tool in metrics.tools.values()),
        "retries": metrics.retries,
        "tokens": metrics.accumulated_usage["totalTokens"],
    }


@define(eq=False)
class _Entry:
    """A message, and its time in the history."""

    data: dict[str, Any]
    successor: "_Entry | None" = None  # the summary or the shortened copy that took its place

    @classmethod
    def of(cls, message: Message, event: e.Event) -> "_Entry":
        return cls({"message": message, "from": event.seq})

    def end(self, event: e.Event, fate: str) -> None:
        self.data |= {"to": event.seq, "fate": fate}


class _History:
    """Every message that was ever in the history."""

    def __init__(self) -> None:
        self._appended: list[_Entry] = []
        self._live: list[_Entry] = []

    def take(self, event: e.Event, state: State) -> None:
        if isinstance(event, e.MessageAddedEvent):
            self._append(event.message, event)
            if state.active is not None and event.message["role"] == "assistant":
                self._live[-1].data["by"] = state.active
        elif isinstance(event, e.HistoryReplacedEvent):
            self._replace(event)
        elif isinstance(event, e.RewoundEvent):
            self._rewind(event)
        elif isinstance(event, e.AfterTrimEvent):
            self._drop(event)
            if event.plan.shorten:
                self._shorten(event, state)

    def in_order(self) -> Iterator[dict[str, Any]]:
        entry: _Entry | None
        for entry in self._appended:
            while entry is not None:
                yield entry.data
                entry = entry.successor

    def _append(self, message: Message, event: e.Event) -> None:
        entry = _Entry.of(message, event)
        self._live.append(entry)
        self._appended.append(entry)

    def _replace(self, event: e.HistoryReplacedEvent) -> None:
        for entry in self._live:
            entry.end(event, "replaced")
        self._live = []
        for message in event.messages:
            self._append(message, event)

    def _rewind(self, event: e.RewoundEvent) -> None:
        """What has stayed in its place all along keeps its entry. What a trim has cut since comes anew."""
        from_before = takewhile(lambda entry: entry.data["from"] < event.since, self._live)
        kept = common_start((entry.data["message"] for entry in from_before), event.messages)
        for entry in self._live[kept:]:
            entry.end(event, "rewound")
        del self._live[kept:]
        for message in event.messages[kept:]:
            self._append(message, event)

    def _drop(self, event: e.AfterTrimEvent) -> None:
        gone = dropped(event.plan, self._live)
        for entry in gone:
            entry.end(event, "summarised" if event.summary else "dropped")
        summary_entry = None
        if event.summary is not None:
            summary_entry = _Entry.of(event.summary, event)
            gone[-1].successor = summary_entry
        self._live = survivors(event.plan, self._live, summary_entry)

    def _shorten(self, event: e.AfterTrimEvent, state: State) -> None:
        for index, message in enumerate(state.messages):
            entry = self._live[index]
            if entry.data["message"] is not message:
                entry.end(event, "shortened")
                entry.successor = _Entry.of(message, event)
                self._live[index] = entry.successor


class _Values:
    """Every value that `agent.state` ever had."""

    def __init__(self) -> None:
        self.all: list[dict[str, Any]] = []
        self._current: dict[str, dict[str, Any]] = {}

    def take(self, event: e.Event, state: State) -> None:
        if isinstance(event, e.StateChangedEvent):
            keys = [*event.changes, *event.deleted]
        elif isinstance(event, e.RewoundEvent):
            from_before = {key for key, entry in self._current.items() if entry["from"] < event.since}
            unchanged = from_before & event.state.keys()
            keys = [key for key in self._current | event.state if key not in unchanged]
        else:
            return
        for key in keys:
            if key in self._current:
                self._current.pop(key)["to"] = event.seq
            if key in state.user_state:
                self._current[key] = {"key": key, "value": state.user_state[key], "from": event.seq}
                self.all.append(self._current[key])


class _Steps:
    """Every try of every step of a workflow. Each has the `seq` of its events, for the page to look up."""

    def __init__(self) -> None:
        self.all: list[dict[str, Any]] = []
        self._batch: list[dict[str, Any]] = []

    def take(self, event: e.Event) -> None:
        if isinstance(event, e.StepsRequestedEvent):
            self._batch = [
                {"name": step.name, "target": step.target, "kind": step.kind, "events": [event.seq]}
                for step in event.steps
            ]
            self.all += self._batch
        elif isinstance(event, e.StepsSetAsideEvent):
            for step in self._batch:
                if step["name"] in event.steps:
                    step["events"].append(event.seq)
        elif isinstance(event, e.AfterToolsEvent):
            self._batch = []
        elif isinstance(event, _ABOUT_A_CALL) and event.call < len(self._batch):
            self._batch[event.call]["events"].append(event.seq)


class _Requests:
    """What each model call was sent, apart from the history, which the page already has."""

    def __init__(self) -> None:
        self.by_seq: dict[str, dict[str, Any]] = {}
        self.shared: list[object] = []  # each distinct system prompt and tool list
        self._index_by_json: dict[str, int] = {}

    def take(self, event: e.Event, state: State) -> None:
        if isinstance(event, e.VerdictEvent):  # it may have changed the request, or stopped it
            self.by_seq.pop(str(event.subject), None)
        call = state.current.model_call
        if call is None or not isinstance(event, e.BeforeModelCallEvent | e.VerdictEvent):
            return
        request = request_of(state)
        settings = call.settings or state.settings
        self.by_seq[str(call.seq)] = {
            "model": "" if settings is None else settings.model,
            "system": self._index_of(request.system_prompt),
            "tools": self._index_of(request.tools),
            "messages": list(request.messages) if call.summary else None,
            "held": request.cursor_covers,
            "choice": request.tool_choice,
        }

    def _index_of(self, value: object) -> int:
        text = to_json(value)
        if text not in self._index_by_json:
            self._index_by_json[text] = len(self.shared)
            self.shared.append(value)
        return self._index_by_json[text]


class _Waterfall:
    """A bar for each span and each wait, on a clock that all but stops while nothing runs.

    A sleep, however long, gets no more room than the bars before it have had on average.
    """

    def __init__(self, began: datetime) -> None:
        self._bars: list[dict[str, Any]] = []
        self._open: dict[Span, dict[str, Any]] = {}
        self._waits: dict[int, dict[str, tuple[datetime, dict[str, Any]]]] = {}  # by call and id
        self._is_a_wait_owed_room = False
        self._seconds_of_work = 0.0
        self._clock = 0.0
        self._last_time = began

    def take(self, moment: Moment, state: State) -> None:
        event = moment.event
        for span in moment.abandoned:  # they end at the last sign of life
            self._end_at_the_clock(self._open.pop(span))
        passed = max((event.time - self._last_time).total_seconds(), 0)
        if self._open:
            self._seconds_of_work += passed
        self._clock += passed if self._open else self._room_for_a_gap(passed)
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
        for bar in self._open.values():
            self._end_at_the_clock(bar)
            bar["note"] = "open"
        if self._waits:
            self._clock += self._room_for_a_gap(inf)
        for waits in self._waits.values():
            for _, bar in waits.values():
                bar["end"] = self._clock
        return self._bars

    def _room_for_a_gap(self, seconds: float) -> float:
        """A wait gets its room once, however many signals come meanwhile."""
        if seconds <= _IDLE_SECONDS or not (self._waits and self._is_a_wait_owed_room):
            return min(seconds, _IDLE_SECONDS)
        self._is_a_wait_owed_room = False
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
        if isinstance(event, _ABOUT_A_CALL):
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
        bar |= {"start": self._clock, "from": event.seq, "to": event.seq, "note": "cut off"}
        if isinstance(event, e.ToolStartedEvent):
            bar["detail"] = brief(to_json(event.tool_use["input"]), _DETAIL_WIDTH)
        self._bars.append(bar)
        self._open[span] = bar

    def _end(self, span: Span, event: e.Event) -> None:
        bar = self._open.pop(span)
        self._end_at_the_clock(bar)
        bar |= {"to": event.seq, "note": None, "failed": tone(event) is Tone.ERROR}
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
        return reply.stop_reason if reply.error is None else reply.error.type
    calls = ", ".join(use["name"] for use in tool_uses(reply.message))
    return brief(f"→ {calls}" if calls else text_of(reply.message), _DETAIL_WIDTH)


def _label_of(span: Span) -> str:
    if isinstance(span.opening, e.ToolStartedEvent):
        use = span.opening.tool_use
        return str(use.get("step", use["name"]))
    is_summary = isinstance(span.opening, e.BeforeModelCallEvent) and span.opening.summary is not None
    return "summary" if is_summary else span.kind
