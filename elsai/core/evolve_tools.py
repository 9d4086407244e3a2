"""The fold, for a batch of tool calls.

A call gets exactly one result, and the batch ends only when every call has one. Results join the
history in request order, whatever order they came in. An answer holds only for the input it was given.
"""

from copy import copy

from elsai.core import events as e
from elsai.core.frozen import FrozenDict
from elsai.core.messages import (
    ToolResult,
    check_tool_result,
    check_tool_use,
    error_result,
    message_of,
    with_input,
)
from elsai.core.state import CHECKED, CLOSED, LOST, NEW, STARTED, Call, State
from elsai.core.verdicts import Deny, Replace, Respond

UNKNOWN = "The call was started, but its outcome is unknown: it may or may not have taken effect."


def before_tools(state: State, event: e.BeforeToolsEvent) -> None:
    run = state.run
    if not state.unanswered or run.inbox:
        raise ValueError("no calls are waiting")
    run.calls = [Call(index, use) for index, use in enumerate(state.unanswered)]
    run.open = dict(enumerate(run.calls))


def before_tool_call(state: State, event: e.BeforeToolCallEvent) -> None:
    call = _open_call(state, event.call)
    if call.stage is not NEW:
        raise ValueError(f"call {event.call} was already checked")
    call.stage, call.tool_use = CHECKED, event.tool_use


def tool_started(state: State, event: e.ToolStartedEvent) -> None:
    call = _open_call(state, event.call)
    if call.stage is NEW or call.stage is STARTED or call.interrupts or call.result is not None:
        raise ValueError(f"call {event.call} is not ready to start")
    call.stage, call.key, call.unanswered = STARTED, event.idempotency_key, None


def after_tool_call(state: State, event: e.AfterToolCallEvent) -> None:
    call = _open_call(state, event.call)
    del state.run.open[event.call]
    state.run.resumes = 0
    call.stage, call.result, call.outcome = CLOSED, event.result, event.outcome
    failed = event.result.get("status") == "error"
    state.run.tally.count_calls(call.tool_use["name"], 1, failed, event.duration_ms)
    state.run.tally.spend(event.usage)


def interrupt(state: State, event: e.InterruptEvent) -> None:
    call = _open_call(state, event.call)
    call.interrupts += (event,)
    if event.child_interrupt is not None:
        call.stage = CHECKED


def answer(state: State, event: e.AnswerEvent) -> None:
    call = _open_call(state, event.call)
    asked = next((interrupt for interrupt in call.interrupts if interrupt.id == event.id), None)
    if asked is None:
        raise ValueError(f"call {event.call} has no open interrupt {event.id!r}")
    call.unanswered, state.run.resumes = call.unanswered or copy(call), 0
    call.interrupts = tuple(other for other in call.interrupts if other is not asked)
    if asked.child_interrupt is not None:
        call.child_answers += ((asked.child_interrupt, event.answer),)
        return
    call.stage, call.question = CHECKED, None
    match event.answer:
        case True:
            call.approved = call.tool_use["input"]
        case Replace(arguments):
            replace_input(call, arguments)
            call.stage, call.approved, call.key, call.result = NEW, arguments, None, None
            call.inherited = False
        case Respond(result):
            respond(call, result)
        case Deny(reason):
            deny(call, reason)
        case _:
            deny(call, "A person refused it.")


def after_tools(state: State, event: e.AfterToolsEvent) -> None:
    run = state.run
    if run.open:
        raise ValueError(f"call {next(iter(run.open))} is still open")
    run.inbox.append(message_of("user", [FrozenDict(toolResult=call.result) for call in run.calls]))
    run.calls = []


def replace_input(call: Call, arguments: FrozenDict) -> None:
    call.tool_use = with_input(call.tool_use, arguments)
    check_tool_use(call.tool_use)


def respond(call: Call, result: ToolResult) -> None:
    check_tool_result(result)
    call.result, call.outcome = result, "answered"


def deny(call: Call, reason: str) -> None:
    if call.key is None:
        text, call.outcome = "The call was denied and did not run.", "denied"
    else:
        text, call.outcome = f"{UNKNOWN} Running it again was denied.", "unknown"
    call.result, call.question = error_result(call.tool_use, f"{text} {reason}".rstrip()), None


def lose_started_calls(state: State) -> None:
    for call in state.run.open.values():
        if call.stage is STARTED:
            call.stage = LOST
            call.losses += 1
    if isinstance(state.unjudged, e.ToolStartedEvent):
        state.unjudged = None


def void_unspent_answers(state: State) -> None:
    run = state.run
    for index, call in run.open.items():
        if call.unanswered is not None:
            run.calls[index] = run.open[index] = call.unanswered
            if getattr(state.unjudged, "call", None) == index:
                state.unjudged = None


def _open_call(state: State, index: int) -> Call:
    call = state.run.open.get(index)
    if call is None:
        raise ValueError(f"call {index} does not exist or already has its result")
    return call
