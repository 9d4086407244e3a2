"""The fold: a state and an event give the next state.

Live runs, resumes and replays all go through `evolve`, so they cannot disagree, and an event that it
rejects can be neither appended nor replayed. It changes the state in place and never rescans the log.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import force_setattr

from elsai.core import events as e
from elsai.core.loop import (
    handoff,
    invocation,
    model,
    pauses,
    queue,
    retry,
    rewind,
    signals,
    tools,
    trim,
    verdicts,
    workflow,
)
from elsai.core.loop.feedback import on_feedback
from elsai.core.machine import TABLE, next_phase
from elsai.core.state import State
from elsai.core.vocabulary import require_known
from elsai.errors import LogFormatError

_APPLY: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.BeforeInvocationEvent: invocation.on_before_invocation,
    e.AfterInvocationEvent: invocation.on_after_invocation,
    e.CancelRequestedEvent: invocation.on_cancel_requested,
    e.ResumedEvent: invocation.on_resumed,
    e.ForkedEvent: invocation.on_forked,
    e.HistoryReplacedEvent: invocation.on_history_replaced,
    e.RewoundEvent: rewind.on_rewound,
    e.StateChangedEvent: invocation.on_state_changed,
    e.LabelledEvent: invocation.on_labelled,
    e.FeedbackEvent: on_feedback,
    e.FilesChangedEvent: invocation.on_files_changed,
    e.MessageAddedEvent: model.on_message_added,
    e.MessageReceivedEvent: queue.on_message_received,
    e.MessageTakenEvent: queue.on_message_taken,
    e.BeforeModelCallEvent: model.on_before_model_call,
    e.AfterModelCallEvent: model.on_after_model_call,
    e.BeforeToolsEvent: tools.on_before_tools,
    e.BeforeToolCallEvent: tools.on_before_tool_call,
    e.ToolStartedEvent: tools.on_tool_started,
    e.AfterToolCallEvent: tools.on_after_tool_call,
    e.InterruptEvent: pauses.on_interrupt,
    e.SubAgentSuspendedEvent: tools.on_sub_agent_suspended,
    e.AnswerEvent: pauses.on_answer,
    e.WaitStartedEvent: pauses.on_wait_started,
    e.WaitEndedEvent: pauses.on_wait_ended,
    e.SubAgentPausedEvent: pauses.on_sub_agent_paused,
    e.SignalReceivedEvent: signals.on_signal_received,
    e.AfterToolsEvent: tools.on_after_tools,
    e.HandoffEvent: handoff.on_handoff,
    e.StepsRequestedEvent: workflow.on_steps_requested,
    e.StepsSetAsideEvent: workflow.on_steps_set_aside,
    e.WorkflowEndedEvent: workflow.on_workflow_ended,
    e.BeforeTrimEvent: trim.on_before_trim,
    e.AfterTrimEvent: trim.on_after_trim,
    e.BeforeRetryEvent: retry.on_before_retry,
    e.AfterRetryEvent: retry.on_after_retry,
    e.VerdictEvent: verdicts.on_verdict,
}
assert _APPLY.keys() == TABLE.keys(), "each event needs both a row in TABLE and a function in _APPLY"

_ASIDES = frozenset(kind for kind, row in TABLE.items() if row.is_aside)
_BROKEN_RULE = (ValueError, OverflowError, RecursionError)


def fold(events: Iterable[e.Event]) -> State:
    """Give the state that these events add up to."""
    state = State()
    for event in events:
        evolve(state, event)
    return state


def evolve(state: State, event: e.Event, is_stamped: bool = False) -> None:
    """Fold the next event into the state. Raise `LogFormatError` if it breaks a rule, or is too new.

    The header of an event that `stamp` has just given one needs no check.
    """
    kind = type(event)
    try:
        if not is_stamped:
            _check_header(state, event)
        _APPLY[kind](state, event)  # it sees the old phase
        if kind not in _ASIDES:
            state.awaiting_verdict = verdicts.subject_after(state, event)
            state.current.stepped_at = event.time
    except _BROKEN_RULE as error:
        raise _illegal(event, error) from None

    state.seq = event.seq
    state.time = event.time
    state.phase = event.phase
    if not is_stamped or kind is e.BeforeInvocationEvent:  # else these two were taken from the state
        state.session_id = event.session_id
        state.invocation = event.invocation


def stamp(state: State, event: e.Event, time: datetime) -> None:
    """Give a new event the header that makes it the log's next. Raise `LogFormatError` if it cannot be."""
    kind = type(event)
    phase = next_phase(state.phase, kind)
    invocation = state.invocation + 1 if kind is e.BeforeInvocationEvent else state.invocation
    force_setattr(event, "seq", state.seq + 1)  # as `assign_header` does, without a call for every event
    force_setattr(event, "time", time)
    force_setattr(event, "phase", phase or state.phase)
    force_setattr(event, "session_id", state.session_id)
    force_setattr(event, "invocation", invocation)
    if phase is None:
        raise _illegal(event, f"it cannot happen in {state.phase}")


def _check_header(state: State, event: e.Event) -> None:
    kind = type(event)
    if event.seq != state.seq + 1:
        raise _illegal(event, f"event {state.seq + 1} was expected here")
    require_known(event)
    phase = next_phase(state.phase, kind)
    if phase is None:
        raise ValueError(f"it cannot happen in {state.phase}")
    if phase is not event.phase:
        raise ValueError(f"it leads to {phase}, not to {event.phase}")
    invocation = state.invocation + 1 if kind is e.BeforeInvocationEvent else state.invocation
    if event.invocation != invocation:
        raise ValueError(f"it is not part of invocation {event.invocation}")


def _illegal(event: e.Event, reason: object) -> LogFormatError:
    return LogFormatError(f"Event {event.seq} ({e.type_name(event)}) is illegal: {str(reason).rstrip('.')}.")
