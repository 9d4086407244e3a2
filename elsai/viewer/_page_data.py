"""A log, laid out so that the page only has to look things up. `log/data.js` has the types."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from elsai.core import events as e
from elsai.core.evolve import evolve
from elsai.core.loop.feedback import scores_in
from elsai.core.loop.rewind import rewound_in
from elsai.core.state import State
from elsai.replay._describe import Tone, tone
from elsai.replay._walk import walk
from elsai.stores import Store
from elsai.viewer._history import History, Requests, Steps, Values
from elsai.viewer._standing import standing_of
from elsai.viewer._totals import Totals
from elsai.viewer._waterfall import Waterfall
from elsai.viewer._words import is_routine, summary_of, title_of


def page_data(events: Sequence[e.Event], store: Store | None = None) -> dict[str, Any]:
    """Give all that the page shows of one log, which may be in a `store`."""
    state = State()
    began = events[0].time
    rows = []
    history = History()
    values = Values()
    requests = Requests()
    steps = Steps()
    waterfall = Waterfall(began)
    fork = None
    copied = Totals()
    for moment in walk(events):
        event = moment.event
        evolve(state, event)
        rows.append(_row(event, began))
        history.take(event, state)
        values.take(event, state)
        requests.take(event, state)
        steps.take(event)
        waterfall.take(moment, state)
        if isinstance(event, e.ForkedEvent):
            fork = {"seq": event.seq, "source": event.source}
            copied = Totals.of(state)
    return {
        "id": events[0].session_id,
        "name": state.current.opening.agent_name,
        "began": began.isoformat(),
        "labels": state.labels,
        "fork": fork,
        "totals": Totals.of(state).since(copied),
        "standing": standing_of(state, store),
        "feedback": [each.seq for each in scores_in(events)],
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
