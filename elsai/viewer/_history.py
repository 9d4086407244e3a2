"""What a log held at each of its events: messages, state, a workflow's steps and the model's requests.

Each is listed once, with the events between which it was current. So the page grows in step with the log,
and can still show any moment of it.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from attrs import define

from elsai._util.sequences import common_start
from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Message
from elsai.core.data.trim import dropped, survivors
from elsai.core.request import request_of
from elsai.core.state import State

ABOUT_A_CALL = (
    e.ToolStartedEvent,
    e.InterruptEvent,
    e.AnswerEvent,
    e.WaitStartedEvent,
    e.WaitEndedEvent,
    e.SubAgentPausedEvent,
    e.AfterToolCallEvent,
)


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


class History:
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


class Values:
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


class Steps:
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
        elif isinstance(event, ABOUT_A_CALL) and event.call < len(self._batch):
            self._batch[event.call]["events"].append(event.seq)


class Requests:
    """What each model call was sent, apart from the history, which the page already has."""

    def __init__(self) -> None:
        self.by_seq: dict[int, dict[str, Any]] = {}
        self.shared: list[object] = []  # each distinct system prompt and tool list
        self._index_by_json: dict[str, int] = {}

    def take(self, event: e.Event, state: State) -> None:
        if isinstance(event, e.VerdictEvent):  # it may have changed the request, or stopped it
            self.by_seq.pop(event.subject, None)
        call = state.current.model_call
        if call is None or not isinstance(event, (e.BeforeModelCallEvent, e.VerdictEvent)):
            return
        request = request_of(state)
        settings = call.settings or state.settings
        self.by_seq[call.seq] = {
            "seq": call.seq,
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
