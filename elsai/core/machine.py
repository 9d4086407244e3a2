"""The table of transitions: the only thing that decides a phase.

No edge runs from ExecutingTools to Done, so open calls are always closed first. The machine has no
guards, callbacks or model of its own; it is fired on a throwaway cursor, and its answers are cached.
"""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

from transitions import Machine, MachineError

from elsai.core import events as e
from elsai.core.events import Event, Phase

AWAITING_MODEL, EXECUTING_TOOLS, TRIMMING, RETRYING, DONE = Phase
RUNNING = (AWAITING_MODEL, EXECUTING_TOOLS, TRIMMING, RETRYING)
STAYS = None

TABLE: dict[type[Event], tuple[tuple[Phase, ...], Phase | None]] = {
    e.BeforeInvocationEvent: ((DONE,), AWAITING_MODEL),
    e.BeforeToolsEvent: ((AWAITING_MODEL,), EXECUTING_TOOLS),
    e.AfterToolsEvent: ((EXECUTING_TOOLS,), AWAITING_MODEL),
    e.BeforeTrimEvent: ((AWAITING_MODEL,), TRIMMING),
    e.AfterTrimEvent: ((TRIMMING,), AWAITING_MODEL),
    e.BeforeRetryEvent: ((AWAITING_MODEL, TRIMMING), RETRYING),
    e.AfterRetryEvent: ((RETRYING,), AWAITING_MODEL),
    e.AfterInvocationEvent: ((AWAITING_MODEL, TRIMMING, RETRYING), DONE),
    e.BeforeModelCallEvent: ((AWAITING_MODEL, TRIMMING), STAYS),
    e.AfterModelCallEvent: ((AWAITING_MODEL, TRIMMING), STAYS),
    e.BeforeToolCallEvent: ((EXECUTING_TOOLS,), STAYS),
    e.ToolStartedEvent: ((EXECUTING_TOOLS,), STAYS),
    e.AfterToolCallEvent: ((EXECUTING_TOOLS,), STAYS),
    e.InterruptEvent: ((EXECUTING_TOOLS,), STAYS),
    e.AnswerEvent: ((EXECUTING_TOOLS,), STAYS),
    e.MessageAddedEvent: ((AWAITING_MODEL,), STAYS),
    e.HistoryReplacedEvent: ((DONE,), STAYS),
    e.VerdictEvent: (RUNNING, STAYS),
    e.CancelRequestedEvent: (RUNNING, STAYS),
    e.ResumedEvent: (RUNNING, STAYS),
    e.StateChangedEvent: ((*RUNNING, DONE), STAYS),
    e.ForkedEvent: ((*RUNNING, DONE), STAYS),
}

MACHINE = Machine(
    model=None,
    states=[phase.value for phase in Phase],
    initial=DONE.value,
    transitions=[
        [event.__name__, source.value, (target or source).value]
        for event, (sources, target) in TABLE.items()
        for source in sources
    ],
    auto_transitions=False,
)


def _fire(phase: Phase, event: type[Event]) -> Phase | None:
    """The phase after `event`, or `None` when the table forbids it."""
    cursor = SimpleNamespace(state=phase.value)
    try:
        MACHINE.events[event.__name__].trigger(cursor)
    except (MachineError, KeyError):
        return None
    return Phase(cursor.state)


next_phase: Callable[[Phase, Any], Phase | None] = cache(_fire)


def edges() -> dict[tuple[Phase, Phase], str]:
    """The transitions that change the phase, each with its event."""
    return {
        (Phase(str(transition.source)), Phase(str(transition.dest))): name
        for name in MACHINE.events
        for transition in MACHINE.get_transitions(name)
        if transition.source != transition.dest
    }
