"""ExecutingTools: each call of a reply is checked, judged, perhaps approved, run, and given its result.

A call gets exactly one result, and the batch ends only when every call has one. Results join the history
in request order, whatever order they came in. In a concurrent batch, guards see every call before any of
them starts. A call whose outcome was lost runs again only when its tool or a person says so.

`batch.py` has the table of a call's stages, and `pauses.py` the fold for a call that waits.
"""

import re
from datetime import timedelta
from enum import Enum
from typing import Any

from msgspec import field

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import (
    ToolResult,
    check_tool_result,
    check_tool_use,
    error_result,
    message_of,
    with_input,
)
from elsai.core.data.policy import Policy, ToolRules
from elsai.core.effects import AwaitCalls, CheckCall, Pause, StartCall, Step
from elsai.core.loop import standing
from elsai.core.loop.batch import (
    LOST,
    NEW,
    STAGE_TABLE,
    STARTED,
    WAITING,
    Batch,
    EarlierTry,
    ToolCall,
)
from elsai.core.loop.common import count_spending
from elsai.core.loop.handoff import decide_transfer, winner_of
from elsai.core.loop.model import ModelState
from elsai.core.loop.repeats import recorded_for
from elsai.core.loop.signals import ending_by_a_signal
from elsai.core.loop.steps import FinishedStep, WorkflowProgress

OUTCOME_UNKNOWN = "The call was started, but its outcome is unknown: it may or may not have taken effect."

_RUN_IT_AGAIN = f"{OUTCOME_UNKNOWN} Run it again?"
_AWAIT_CALLS = AwaitCalls()
_PAUSE = Pause()
_RULES_OF_A_MISSING_TOOL = ToolRules()


class GiveUp(Enum):
    """Why a run gave up on a call, in the words that the model is told."""

    CANCELLED = "The run was cancelled."
    FAILED = "The run failed."
    OUT_OF_TIME = "The run's time was up."
    INTERRUPTED = "The run was interrupted."


class ToolsState(ModelState):
    """The state, as far as running tools needs it."""

    batch: Batch = field(default_factory=Batch)
    workflow: WorkflowProgress | None = None
    """Set while the latest invocation is a workflow's, and is unfinished or can be retried."""


# Evolve


def on_before_tools(state: ToolsState, event: e.BeforeToolsEvent) -> None:
    """Open the calls of the last message, or the steps that were asked for, as a batch."""
    if state.workflow is not None and state.workflow.requested:
        state.batch = Batch.of_steps(state.workflow.requested)
        state.workflow.requested = []
    elif state.pending_tool_uses and not state.current.pending_messages:
        state.batch = Batch.of(state.pending_tool_uses)
    else:
        raise ValueError("no calls are waiting")


def on_before_tool_call(state: ToolsState, event: e.BeforeToolCallEvent) -> None:
    """Keep a call's input as its tool has understood it."""
    call = call_of(state, event)
    call.tool_use = event.tool_use
    if event.handoff is not None:
        state.batch.transfers += (call.index,)
    advance(state, call, event)


def on_tool_started(state: ToolsState, event: e.ToolStartedEvent) -> None:
    """Note that a call may now act on the world."""
    call = call_of(state, event)
    if call.result is not None:
        raise ValueError(f"call {event.call} is not ready to start")
    call.idempotency_key = event.idempotency_key
    call.child = event.child or call.child
    call.before_answer = None
    call.earlier_try = None
    if event.approved_by is not None:
        call.approved_input = call.tool_use["input"]
    advance(state, call, event)


def on_after_tool_call(state: ToolsState, event: e.AfterToolCallEvent) -> None:
    """Close a call with its result, and count it."""
    call = call_of(state, event)
    is_error = event.result.get("status") == "error"
    call.result = event.result
    call.outcome = event.outcome
    call.has_run_well = event.outcome == "ran" and not is_error
    call.before_answer = None
    if event.seen:
        state.seen_files.update(event.seen)
    if call.step is None:
        call.closed_by = event
    advance(state, call, event)

    current = state.current
    current.mark_progress(event.time)
    current.tally.count_calls(call.tool_use["name"], 1, 1 if is_error else 0, event.duration_ms)
    if event.spend:
        count_spending(current.tally, event)
    if current.open_spending.by_call:
        current.open_spending.take(event)


def on_sub_agent_suspended(state: ToolsState, event: e.SubAgentSuspendedEvent) -> None:
    """Keep what the sub-agent has spent. Its call stays started, so a resume takes it up."""
    call_of(state, event)
    state.current.open_spending.take(event)


def on_after_tools(state: ToolsState, event: e.AfterToolsEvent) -> None:
    """Close the batch, and queue its results for the history. A workflow keeps them apart from that."""
    if not state.batch.is_finished:
        raise ValueError(f"call {state.batch.open_calls()[0].index} is still open")
    batch = state.batch
    state.batch = Batch()
    if state.workflow is not None:
        state.workflow.take_batch(batch.calls)
        return
    results = []
    closings = []
    for call in batch.calls:
        results.append(FrozenDict(toolResult=call.result))
        if call.closed_by is not None:
            closings.append(call.closed_by)
    state.current.pending_messages.append(message_of("user", results))
    state.current.due_results = closings
    if batch.transfers:
        state.current.handoff_due = winner_of(batch)


def lose_started_calls(state: ToolsState) -> None:
    """Mark the running calls as lost, since the run that started them is gone."""
    for call in state.batch.running_calls():
        call.stage = STAGE_TABLE[e.ResumedEvent].target
        call.times_lost += 1
        state.batch.update(call)
    if isinstance(state.awaiting_verdict, e.ToolStartedEvent):
        state.awaiting_verdict = None


def inherit_calls(state: ToolsState) -> None:
    """Take over the open calls in a fork. An answer that was given in its source does not count here."""
    for call in state.batch.open_calls():
        if call.before_answer is not None:
            call = call.before_answer
            if getattr(state.awaiting_verdict, "call", None) == call.index:
                state.awaiting_verdict = None
        inherit(call)
        state.batch.update(call)


def inherit(call: ToolCall | FinishedStep) -> None:
    """Take over one call in a fork."""
    call.inherited = call.was_started
    call.child = None  # that log is the source's, and the fork gets a copy of its own


def replace_input(call: ToolCall, arguments: FrozenDict) -> None:
    """Give a call another input."""
    tool_use = with_input(call.tool_use, arguments)
    check_tool_use(tool_use)
    call.tool_use = tool_use


def respond(call: ToolCall, result: ToolResult) -> None:
    """Have a call get this result without running."""
    check_tool_result(result)
    call.result = result
    call.outcome = "answered"


def deny(call: ToolCall, reason: str) -> None:
    """Have a call get a refusal without running, or without running again."""
    if call.may_have_acted and not call.is_a_waiting_step:
        call.outcome = "unknown"
        text = f"{OUTCOME_UNKNOWN} Running it again was denied."
    else:
        call.outcome = "denied"
        text = "The call was denied and did not run."
    call.result = error_result(call.tool_use, f"{text} {reason}".rstrip())
    call.question = None


def call_of(state: ToolsState, event: Any) -> ToolCall:
    """Give the call that an event is about, if the table of stages allows the event now."""
    call = state.batch.open_call(event.call)
    if call is None:
        raise ValueError(f"call {event.call} does not exist or already has its result")
    move = STAGE_TABLE[type(event)]
    if call.stage not in move.sources:
        raise ValueError(f"call {event.call} {move.refusal}")
    return call


def advance(state: ToolsState, call: ToolCall, event: e.Event) -> None:
    """Move a call to the stage that the table has for this event."""
    call.stage = STAGE_TABLE[type(event)].target
    state.batch.update(call)


# Decide


def decide(state: ToolsState, policy: Policy) -> Step:
    """Move on the first call that can move, and end the batch when none is open."""
    calls = state.batch.queue_heads()
    if not calls:
        return e.AfterToolsEvent()
    if state.ending.is_broken_off:
        return _give_up_on_first(state, calls)
    if state.current.signals and (ending := ending_by_a_signal(state.current, state.batch)):
        return ending
    if state.current.covered and (answer := standing.next_answer(state, state.batch)):
        return answer
    if policy.sequential:
        calls = calls[:1]

    first_ready = None
    for call in calls:
        step = _next_step_of(state, policy, call)
        if type(step) is StartCall:
            first_ready = first_ready or step
        elif step is not _AWAIT_CALLS and step is not _PAUSE:  # it comes before any call starts
            return step

    limit = policy.max_concurrency
    if first_ready is not None and (limit is None or state.batch.running_count < limit):
        return first_ready
    return _AWAIT_CALLS if state.batch.running_count else _PAUSE


def decide_for_call(state: ToolsState, policy: Policy, call: ToolCall) -> Step:
    """Give the next step for one open call, as if it were alone in its batch."""
    if state.ending.is_broken_off:
        return _give_up_on_first(state, [call])
    return _next_step_of(state, policy, call)


def _next_step_of(state: ToolsState, policy: Policy, call: ToolCall) -> Step:
    if call.stage is NEW:
        return CheckCall(call.index)
    if call.stage is STARTED:
        return _AWAIT_CALLS
    if call.stage is WAITING:
        return _PAUSE

    rules = policy.tools.get(call.tool_key, _RULES_OF_A_MISSING_TOOL)
    if call.stage is LOST:
        return _recover(state, call, rules)
    if call.earlier_try is not None and _needs_leave_to_run_again(call, rules):
        return _ask(state, call, "crash", f"{_RUN_IT_AGAIN} {call.question or ''}".rstrip())
    if (state.recorded or policy.top_level.recorded) and (earlier := recorded_for(call, state, policy)):
        result = ToolResult(FrozenDict(earlier.result, toolUseId=call.tool_use["toolUseId"]))
        return e.AfterToolCallEvent(
            call=call.index,
            tool_use=call.tool_use,
            result=result,
            outcome="recorded",
            replaced=earlier.replaced,
        )
    if call.question is not None:
        return _ask(state, call, "approval", call.question, _approval_timeout(call, rules))
    if call.result is not None:
        return e.AfterToolCallEvent(
            call=call.index, tool_use=call.tool_use, result=call.result, outcome=call.outcome
        )
    approved_by = None
    if rules.needs_approval and not call.is_approved and rules.asks_about(call.tool_use["input"]):
        approved_by = standing.approval_for(state, policy, call)
        if approved_by is None:
            reason = f"{call.tool_use['name']} needs approval."
            return _ask(state, call, "approval", reason, rules.approval_timeout)
    if rules.handoff is not None:
        return decide_transfer(state.batch, call, rules.handoff)
    if call.step is not None and call.step.kind == "question":
        arguments = call.tool_use["input"]
        return _ask(state, call, "question", str(arguments.get("question", "")), arguments.get("timeout"))
    return StartCall(call.index, approved_by)


def _approval_timeout(call: ToolCall, rules: ToolRules) -> float | None:
    """A yes to a guard's question approves the call, so the tool's own timeout holds for that too."""
    timeouts = (call.question_timeout, rules.approval_timeout)
    return min((seconds for seconds in timeouts if seconds is not None), default=None)


def _needs_leave_to_run_again(call: ToolCall, rules: ToolRules) -> bool:
    """Whether a retry must ask a person about a step that may have taken effect."""
    is_settled = call.result is not None or call.is_approved
    return call.earlier_try is EarlierTry.UNKNOWN and rules.on_crash != "rerun" and not is_settled


def _recover(state: ToolsState, call: ToolCall, rules: ToolRules) -> Step:
    """Do what the tool's `on_crash` says about a call whose outcome was lost."""
    if rules.on_crash == "ask":
        return _ask(state, call, "crash", _RUN_IT_AGAIN)
    tried_too_often = rules.reruns_are_limited and call.is_out_of_reruns
    if rules.on_crash == "report" or tried_too_often:
        return give_up(call, GiveUp.INTERRUPTED, was_started=True)
    return StartCall(call.index)


def _give_up_on_first(state: ToolsState, calls: list[ToolCall]) -> Step:
    """Close a call of a run that is ending. After a failure, tools that are running may finish."""
    reason = why_cancelled(state) if state.ending.error is None else GiveUp.FAILED
    for call in calls:
        if call.result is not None and call.outcome == "ran":  # its wait has ended, and used up its signal
            return e.AfterToolCallEvent(call=call.index, tool_use=call.tool_use, result=call.result)
        if state.ending.cancelled or call.stage is not STARTED:
            return give_up(call, reason, was_started=call.may_have_acted)
    return _AWAIT_CALLS


def why_cancelled(state: ToolsState) -> GiveUp:
    """Give the reason that the open calls of a cancelled run are given up for."""
    return GiveUp.OUT_OF_TIME if state.ending.out_of_time else GiveUp.CANCELLED


def _ask(
    state: ToolsState, call: ToolCall, kind: e.InterruptKind, reason: str, timeout: float | None = None
) -> e.Event:
    """Its time counts from the log's last event, which this very run has appended."""
    expires = None if timeout is None or state.time is None else state.time + timedelta(seconds=timeout)
    return e.InterruptEvent(
        call=call.index,
        tool_use=call.tool_use,
        id=interrupt_id(state.seq + 1),
        kind=kind,
        reason=reason,
        expires=expires,
    )


def interrupt_id(seq: int) -> str:
    """Name the question that the event with this `seq` asks."""
    return f"ask-{seq}"


def seq_of_question(question_id: str) -> int | None:
    """Say which event would have asked the question with this id, whatever ending the id has."""
    named = re.match(r"ask-([1-9][0-9]{0,17})\b", question_id)
    return None if named is None else int(named[1])


def give_up(call: ToolCall, reason: GiveUp, *, was_started: bool) -> e.AfterToolCallEvent:
    """Give the result of a call that the run will not wait for, or will not start."""
    outcome: e.Outcome
    if not was_started:
        outcome, consequence = "skipped", "The call did not run."
    elif call.is_a_waiting_step:
        outcome, consequence = "skipped", "The wait was given up."
    else:
        outcome, consequence = "unknown", OUTCOME_UNKNOWN
    return e.AfterToolCallEvent(
        call=call.index,
        tool_use=call.tool_use,
        result=error_result(call.tool_use, f"{reason.value} {consequence}"),
        outcome=outcome,
    )
