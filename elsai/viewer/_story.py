"""A log, laid out so that the page only has to look things up.

The fold happens here. Each message and state value is listed once, with the events between which it was
current, so the page grows in step with the log and can still show any moment of it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from attrs import define, field

from elsai.core import events as e
from elsai.core.codec import fields_of
from elsai.core.evolve import evolve
from elsai.core.frozen import to_json
from elsai.core.messages import Message
from elsai.core.metrics import metrics_of
from elsai.core.model import Settings
from elsai.core.request import request_of
from elsai.core.result import status_of
from elsai.core.state import State
from elsai.core.trim import dropped, survivors
from elsai.replay._describe import summary, tone

_IDLE_SECONDS = 0.005  # what the waterfall gives to a gap in which nothing ran, such as a pause of days


def tell(events: Sequence[e.Event]) -> dict[str, Any]:
    state, history, spans, requests = State(), _History(), _Spans(), _Requests()
    rows, values, current = [], [], dict[str, dict[str, Any]]()
    for event in events:
        evolve(state, event)
        history.take(event, state)
        spans.take(event)
        requests.take(event, state)
        if isinstance(event, e.StateChangedEvent):
            for key in (*event.changes, *event.deleted):
                current.pop(key, {})["to"] = event.seq
                if key in state.values:
                    values.append(
                        current.setdefault(key, {"key": key, "value": state.values[key], "from": event.seq})
                    )
        seconds = (event.time - events[0].time).total_seconds()
        rows.append(
            [
                e.type_name(event),
                seconds,
                state.phase,
                event.invocation,
                summary(event, 160),
                tone(event),
                fields_of(event),
            ]
        )
    metrics = metrics_of(state.earlier, state.run.tally)
    return {
        "id": events[0].session_id,
        "name": state.run.opening.agent_name,
        "began": events[0].time.isoformat(),
        "status": status_of(state),
        "totals": {
            "turns": metrics.turns,
            "tool calls": sum(tool.calls for tool in metrics.tools.values()),
            "retries": metrics.retries,
            "tokens": metrics.accumulated_usage["totalTokens"],
        },
        "events": rows,
        "messages": list(history.in_order()),
        "values": values,
        "spans": spans.all,
        "requests": requests.by_seq,
        "shared": list(requests.shared),
    }


@define(eq=False)
class _Entry:
    data: dict[str, Any]
    successor: "_Entry | None" = None  # the summary or the shortened copy that took its place


@define
class _History:
    appended: list[_Entry] = field(factory=list)
    live: list[_Entry] = field(factory=list)

    def take(self, event: e.Event, state: State) -> None:
        if isinstance(event, e.MessageAddedEvent):
            self._append(event.message, event)
        elif isinstance(event, e.HistoryReplacedEvent):
            for entry in self.live:
                entry.data |= {"to": event.seq, "fate": "replaced"}
            self.live = []
            for message in event.messages:
                self._append(message, event)
        elif isinstance(event, e.AfterTrimEvent):
            self._trim(event, state)

    def _append(self, message: Message, event: e.Event) -> None:
        self.live.append(entry := _Entry({"message": message, "from": event.seq}))
        self.appended.append(entry)

    def _trim(self, event: e.AfterTrimEvent, state: State) -> None:
        gone, written = dropped(event.plan, self.live), None
        for entry in gone:
            entry.data |= {"to": event.seq, "fate": "summarised" if event.summary else "dropped"}
        if event.summary is not None:
            written = gone[-1].successor = _Entry({"message": event.summary, "from": event.seq})
        self.live = survivors(event.plan, self.live, written)
        for index, message in enumerate(state.messages if event.plan.shorten else ()):
            if (entry := self.live[index]).data["message"] is not message:
                entry.data |= {"to": event.seq, "fate": "shortened"}
                self.live[index] = entry.successor = _Entry({"message": message, "from": event.seq})

    def in_order(self) -> Iterator[dict[str, Any]]:
        entry: _Entry | None
        for entry in self.appended:
            while entry is not None:
                yield entry.data
                entry = entry.successor


@define
class _Requests:
    by_seq: dict[int, dict[str, Any]] = field(factory=dict)
    shared: dict[str, int] = field(factory=dict)  # the JSON of each distinct system prompt and tool list

    def take(self, event: e.Event, state: State) -> None:
        call = state.run.model_call
        if isinstance(event, e.VerdictEvent):
            self.by_seq.pop(event.subject, None)
        if call is not None and isinstance(event, e.BeforeModelCallEvent | e.VerdictEvent):
            request = request_of(state)
            self.by_seq[call.seq] = {
                "model": (call.settings or state.settings or Settings("")).model,
                "system": self._place(request.system_prompt),
                "tools": self._place(request.tools),
                "messages": list(request.messages) if call.summary else None,
                "held": request.cursor_covers,
            }

    def _place(self, value: object) -> int:
        return self.shared.setdefault(to_json(value), len(self.shared))


@define
class _Spans:
    all: list[dict[str, Any]] = field(factory=list)
    open: dict[object, dict[str, Any]] = field(factory=dict)
    clock: float = 0.0
    last: e.Event | None = None

    def take(self, event: e.Event) -> None:
        if isinstance(event, e.ResumedEvent | e.ForkedEvent):
            self.open.clear()
        passed = max((event.time - (self.last or event).time).total_seconds(), 0)
        self.clock, self.last = self.clock + (passed if self.open else min(passed, _IDLE_SECONDS)), event
        for span in self.open.values():
            span["end"] = self.clock
        match event:
            case e.BeforeModelCallEvent():
                self._begin("model", "model", "summary" if event.summary else "model", event)
            case e.ToolStartedEvent():
                self._begin(event.call, "tool", event.tool_use["name"], event)
            case e.BeforeRetryEvent():
                self._begin("backoff", "backoff", "backoff", event)
            case e.AfterModelCallEvent():
                self._end(
                    "model", event, tokens=[event.usage.get(f"{way}Tokens", 0) for way in ("input", "output")]
                )
            case e.AfterToolCallEvent() | e.InterruptEvent():
                self._end(event.call, event)
            case e.AfterRetryEvent():
                self._end("backoff", event)
            case e.AfterInvocationEvent():
                self.open.clear()

    def _begin(self, key: object, kind: str, label: str, event: e.Event) -> None:
        span = {"kind": kind, "label": label, "start": self.clock, "end": self.clock, "from": event.seq}
        self.all.append(span | {"to": event.seq, "invocation": event.invocation, "unfinished": True})
        self.open[key] = self.all[-1]

    def _end(self, key: object, event: e.Event, **more: Any) -> None:
        self.open.pop(key, {}).update(more, to=event.seq, unfinished=False, failed=tone(event) == "error")
