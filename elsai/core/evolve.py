"""The fold: a state and an event give the next state.

Live runs, resumes and replays all go through `evolve`, so they cannot disagree, and an event that it
rejects can be neither appended nor replayed. It changes the state in place and never rescans the log.
"""

from collections import deque
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import msgspec

from elsai.core import events as e
from elsai.core import evolve_tools
from elsai.core.evolve_verdicts import accept_reply, apply_verdicts
from elsai.core.frozen import FrozenDict, freeze
from elsai.core.machine import DONE, TRIMMING, next_phase
from elsai.core.messages import check_history, check_input, check_next, is_prompt, last_prompt, text_of
from elsai.core.model import Failure
from elsai.core.state import Run, State
from elsai.core.trim import apply_plan, check_plan, dropped, moved
from elsai.core.verdicts import Configure
from elsai.errors import LogFormatError

# These say something about the run without moving it on: an unjudged event stays unjudged.
_ASIDES = frozenset({e.CancelRequestedEvent, e.ResumedEvent, e.StateChangedEvent, e.ForkedEvent})
_UNCONFIGURED = Configure()


def fold(events: Iterable[e.Event]) -> State:
    state = State()
    for event in events:
        evolve(state, event)
    return state


def evolve(state: State, event: e.Event) -> None:
    kind = type(event)
    try:
        if event.seq != state.seq + 1:
            raise ValueError(f"event {state.seq + 1} was expected here")
        if kind is e.UnknownEvent:
            assert isinstance(event, e.UnknownEvent)
            state.seq, state.time, state.unknown = event.seq, event.time, state.unknown or event
            return
        phase = next_phase(state.phase, kind)
        if phase is None:
            raise ValueError(f"it cannot happen in {state.phase}")
        if phase is not event.phase:
            raise ValueError(f"it leads to {phase}, not to {event.phase}")
        if event.invocation != state.invocation + (kind is e.BeforeInvocationEvent):
            raise ValueError(f"it is not part of invocation {event.invocation}")
        _APPLY[kind](state, event)
    except (ValueError, OverflowError, RecursionError) as error:
        reason = str(error).rstrip(".")
        raise LogFormatError(f"Event {event.seq} ({e.type_name(event)}) is illegal: {reason}.") from None
    state.seq, state.time, state.phase = event.seq, event.time, phase
    state.session_id = event.session_id
    if kind not in _ASIDES:
        state.unjudged = event if _open_to_verdicts(state, event) else None


def _open_to_verdicts(state: State, event: e.Event) -> bool:
    """Hooks only observe verdicts, summaries, failed model calls, and the closing of an invocation."""
    run, kind = state.run, type(event)
    if state.phase is DONE or kind is e.VerdictEvent:
        return False
    if run.cancelled or run.error is not None:  # what still reaches the history needs guarding all the same
        ran = isinstance(event, e.AfterToolCallEvent) and event.outcome == "ran"
        return ran or (event is run.reply and bool(run.inbox))
    if kind is e.AfterModelCallEvent:
        return event is run.reply
    return kind is not e.BeforeModelCallEvent or state.phase is not TRIMMING


def _before_invocation(state: State, event: e.BeforeInvocationEvent) -> None:
    check_history(event.messages, continues=True, shapes=False)
    check_input(state.messages, event.messages)
    state.invocation += 1
    state.earlier.add(state.run.tally)
    state.run = Run(event, inbox=deque(event.messages), prompt=last_prompt(state.messages))


def _after_invocation(state: State, event: e.AfterInvocationEvent) -> None:
    _require_results(state)
    if event.output is not None:
        freeze(msgspec.json.decode(event.output))
    run = state.run
    run.stop_reason, run.error, run.output = event.stop_reason, event.error, event.output


def _message_added(state: State, event: e.MessageAddedEvent) -> None:
    run, message = state.run, event.message
    unanswered = check_next(message, state.unanswered, first=not state.messages)
    if run.inbox:
        due = run.inbox.popleft()
    elif run.stop_reason is not None and run.opening.output_schema is not None:
        due, run.stop_reason = message, None  # a typed answer is sent back
        run.corrections += 1
    else:
        raise ValueError("no message is due")
    state.messages.append(message)
    state.unanswered, run.trimmed = unanswered, False
    reply = run.reply
    if message["role"] == "user":
        if reply is None and is_prompt(message):
            run.prompt = len(state.messages) - 1
    elif reply is not None or (run.stop_reason is not None and not run.inbox):
        run.message, run.rejections = message, 0
        if reply is not None and reply.cursor is not None and due is reply.message:
            state.cursor, state.cursor_covers = reply.cursor, len(state.messages)


def _before_model_call(state: State, event: e.BeforeModelCallEvent) -> None:
    run = state.run
    _require_results(state)
    if run.model_call is not None or run.inbox:
        raise ValueError("a model call is open or a message is due")
    if (event.summary is not None) != (state.phase is TRIMMING):
        raise ValueError("summaries, and only summaries, are made while trimming")
    if event.summary is not None:
        check_plan(event.summary, state.messages)
        run.summary_plan = event.summary
    elif event.settings is not None:
        if state.settings is not None and state.settings.model != event.settings.model:
            state.cursor, state.cursor_covers = None, 0
        state.settings = event.settings
    elif state.settings is None:
        raise ValueError("the first model call must carry its settings")
    run.model_call, run.configure, run.failure = event, _UNCONFIGURED, None


def _after_model_call(state: State, event: e.AfterModelCallEvent) -> None:
    run, error = state.run, event.error
    if run.model_call is None:
        raise ValueError("no model call is open")
    run.model_call, run.resumes = None, 0
    run.tally.spend(event.usage)
    run.tally.latency_ms += event.latency_ms
    if state.phase is TRIMMING:
        _after_summary(state, event)
    elif error is None:
        run.reply, run.failures, run.overflows = event, 0, 0
        state.input_tokens = event.usage.get("inputTokens", 0)
        accept_reply(run, event.message, event.stop_reason)
    elif error.kind == "overflow":
        run.overflow = error
    else:
        run.failure = error
        run.failures += 1


def _after_summary(state: State, event: e.AfterModelCallEvent) -> None:
    run, error = state.run, event.error
    if error is not None:
        run.failure = error
        if error.kind == "overflow" and run.summary_plan is not None:
            run.too_many = len(dropped(run.summary_plan, state.messages))
        else:
            run.summary_failures += 1
    elif event.stop_reason != "cancelled":
        text = text_of(event.message).strip() if event.message else ""
        if text and event.stop_reason not in ("content_filtered", "max_tokens"):
            run.summary = text
        else:
            advice = " Raise its max_tokens." if event.stop_reason == "max_tokens" else ""
            message = f"The model gave no whole summary ({event.stop_reason}).{advice}"
            run.failure = Failure("ModelError", message)


def _before_trim(state: State, event: e.BeforeTrimEvent) -> None:
    _require_results(state)
    if state.run.model_call is not None:
        raise ValueError("a model call is open")
    state.run.trim = event.reason


def _after_trim(state: State, event: e.AfterTrimEvent) -> None:
    run, plan = state.run, event.plan
    check_plan(plan, state.messages)
    if (event.summary is None) != (plan.summary_prompt is None):
        raise ValueError("it has a summary that its plan does not ask for, or lacks one")
    if event.summary is not None and not is_prompt(event.summary):
        raise ValueError("a summary must be a user message")
    state.messages = apply_plan(plan, state.messages, event.summary)
    state.cursor, state.cursor_covers, state.input_tokens = None, 0, 0
    run.prompt, run.trimmed = moved(plan, run.prompt), True
    run.summary_plan, run.summary, run.summary_failures, run.too_many = None, None, 0, None
    if run.trim != "end":
        run.failure = None
    if run.trim == "overflow":
        run.overflow = None
        run.overflows += 1


def _before_retry(state: State, event: e.BeforeRetryEvent) -> None:
    run = state.run
    if run.failure is None:
        raise ValueError("no model call has failed")
    run.failure, run.wake = None, event.time + timedelta(seconds=event.delay)
    run.tally.retries += 1


def _after_retry(state: State, event: e.AfterRetryEvent) -> None:
    state.run.wake = None


def _cancel_requested(state: State, event: e.CancelRequestedEvent) -> None:
    state.run.cancelled = True


def _resumed(state: State, event: e.Event) -> None:
    """Whatever was in flight belonged to a run that is gone."""
    if state.run.model_call is not None:
        state.run.model_call = state.unjudged = None
    state.run.resumes += 1
    evolve_tools.lose_started_calls(state)


def _forked(state: State, event: e.ForkedEvent) -> None:
    if state.phase is not DONE:
        _resumed(state, event)
        evolve_tools.void_unspent_answers(state)
        run = state.run
        run.cancelled, run.wake = False, None
        for call in run.open.values():
            call.inherited = call.key is not None
        if run.reply is not None and run.reply.stop_reason == "cancelled":
            run.inbox.clear()  # the call is made again, unless its partial text is in the history already
            run.cancelled, state.unjudged = state.messages[-1]["role"] == "assistant", None


def _history_replaced(state: State, event: e.HistoryReplacedEvent) -> None:
    check_history(event.messages, shapes=False)
    messages, covered = list(event.messages), state.cursor_covers
    if messages[:covered] != state.messages[:covered]:
        state.cursor, state.cursor_covers = None, 0
    state.messages, state.input_tokens = messages, 0


def _state_changed(state: State, event: e.StateChangedEvent) -> None:
    values = {**state.values, **event.changes}
    for key in event.deleted:
        values.pop(key, None)
    state.values = FrozenDict(values)


def _require_results(state: State) -> None:
    if state.unanswered:
        raise ValueError(f"the call to {state.unanswered[0]['name']!r} has no result in the history")


_APPLY: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.BeforeInvocationEvent: _before_invocation,
    e.AfterInvocationEvent: _after_invocation,
    e.MessageAddedEvent: _message_added,
    e.BeforeModelCallEvent: _before_model_call,
    e.AfterModelCallEvent: _after_model_call,
    e.BeforeToolsEvent: evolve_tools.before_tools,
    e.BeforeToolCallEvent: evolve_tools.before_tool_call,
    e.ToolStartedEvent: evolve_tools.tool_started,
    e.AfterToolCallEvent: evolve_tools.after_tool_call,
    e.InterruptEvent: evolve_tools.interrupt,
    e.AnswerEvent: evolve_tools.answer,
    e.AfterToolsEvent: evolve_tools.after_tools,
    e.BeforeTrimEvent: _before_trim,
    e.AfterTrimEvent: _after_trim,
    e.BeforeRetryEvent: _before_retry,
    e.AfterRetryEvent: _after_retry,
    e.VerdictEvent: apply_verdicts,
    e.CancelRequestedEvent: _cancel_requested,
    e.ResumedEvent: _resumed,
    e.ForkedEvent: _forked,
    e.HistoryReplacedEvent: _history_replaced,
    e.StateChangedEvent: _state_changed,
}
