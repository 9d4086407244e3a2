"""A log, laid out so that the page only has to look things up. `log/data.js` has the types."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from elsai.core import events as e
from elsai.core.evolve import evolve, fold
from elsai.core.loop.feedback import scores_in
from elsai.core.loop.rewind import rewound_in
from elsai.core.state import State
from elsai.errors import LogFormatError
from elsai.replay._describe import Tone, tone
from elsai.stores import Store
from elsai.viewer._history import History, Requests, Steps, Values
from elsai.viewer._standing import standing_of
from elsai.viewer._totals import Totals
from elsai.viewer._waterfall import Waterfall
from elsai.viewer._words import is_routine, summary_of, title_of


class Layout:
    """Takes a log's events as they come. If the log is damaged, `fault` says why it goes no further."""

    def __init__(self) -> None:
        self.events: list[e.Event] = []
        self.fault: Exception | None = None
        self._state = State()
        self._rows: list[list[Any]] = []
        self._history = History()
        self._values = Values()
        self._requests = Requests()
        self._steps = Steps()
        self._waterfall = Waterfall()
        self._fork: dict[str, Any] | None = None
        self._copied = Totals()

    def extend(self, events: Iterable[e.Event]) -> None:
        """Take the next events."""
        self.fault = None
        try:
            for event in events:
                self._take(event)
        except LogFormatError as error:
            self.fault = error
            self._state = fold(self.events)  # an illegal event may have left it half changed

    def heading(self, store: Store | None) -> dict[str, Any]:
        """Say what the log is and how it stands. It may be in a `store`."""
        state = self._state
        return {
            "id": state.session_id,
            "name": state.current.opening.agent_name,
            "began": self.events[0].time.isoformat(),
            "labels": state.labels,
            "fork": self._fork,
            "totals": Totals.of(state).since(self._copied),
            "standing": standing_of(state, store),
            "fault": self.fault and str(self.fault),
        }

    def lists(self) -> dict[str, list[Any]]:
        """Give all that grows with the log. Later events change nothing in what was given."""
        return {
            "feedback": [each.seq for each in scores_in(self.events)],
            "events": self._rows.copy(),
            "rewound": sorted(rewound_in(self.events)) if self._state.discarded else [],
            "messages": [entry.copy() for entry in self._history.in_order()],
            "values": [value.copy() for value in self._values.all],
            "steps": [step | {"events": step["events"].copy()} for step in self._steps.all],
            "spans": self._waterfall.bars(),
            "requests": list(self._requests.by_seq.values()),
            "shared": self._requests.shared.copy(),
        }

    def _take(self, event: e.Event) -> None:
        state = self._state
        evolve(state, event)
        self.events.append(event)
        self._rows.append(_row(event, began=self.events[0].time))
        self._history.take(event, state)
        self._values.take(event, state)
        self._requests.take(event, state)
        self._steps.take(event)
        self._waterfall.take(event, state)
        if isinstance(event, e.ForkedEvent):
            self._fork = {"seq": event.seq, "source": event.source}
            self._copied = Totals.of(state)


def _row(event: e.Event, began: datetime) -> list[Any]:
    """Give an event's row in the timeline. `log/data.js` names its columns."""
    routine = is_routine(event)
    return [
        e.type_name(event),
        (event.time - began).total_seconds(),
        event.phase,
        event.invocation,
        title_of(event),
        summary_of(event),
        Tone.QUIET if routine else tone(event),
        routine,
        e.event_codec().fields_of(event),
    ]
