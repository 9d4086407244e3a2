"""What happens next in a batch of tool calls.

In a concurrent batch, guards see every call before any of them starts. A call whose outcome was lost
runs again only when its tool or a person says so.
"""

from collections.abc import Collection
from typing import Literal

from elsai.core import events as e
from elsai.core.evolve_tools import UNKNOWN
from elsai.core.messages import error_result
from elsai.core.state import LOST, NEW, STARTED, Call, State
from elsai.core.steps import AwaitCalls, CheckCall, Pause, Policy, StartCall, Step

MAX_RERUNS = 3

_AWAIT_CALLS = AwaitCalls()


def executing_tools(state: State, policy: Policy) -> Step:
    run = state.run
    if not run.open:
        return e.AfterToolsEvent()
    calls: Collection[Call] = run.open.values()
    if run.cancelled or run.error is not None:
        why = "cancelled" if run.error is None else "failed"
        closable = next((call for call in calls if run.cancelled or call.stage is not STARTED), None)
        return _AWAIT_CALLS if closable is None else close(closable, why, started=closable.key is not None)
    if policy.sequential:
        calls = [next(iter(calls))]

    running, ready = 0, None
    for call in calls:
        if call.stage is NEW:
            return CheckCall(call)
        if call.stage is STARTED:
            running += 1
        elif not call.interrupts:
            if (event := _instead_of_starting(state, call, policy)) is not None:
                return event
            ready = ready or call
    if ready is not None and (policy.max_concurrency is None or running < policy.max_concurrency):
        return StartCall(ready)
    return _AWAIT_CALLS if running else Pause()


def _instead_of_starting(state: State, call: Call, policy: Policy) -> e.Event | None:
    use = call.tool_use
    tool = policy.tools.get(use["name"])
    if call.stage is LOST:
        on_crash = "report" if tool is None else tool.on_crash
        if on_crash == "ask":
            return _interrupt(state, call, "crash", f"{UNKNOWN} Run it again?")
        if on_crash == "report" or (call.losses > MAX_RERUNS and not (tool and tool._delegates)):
            return close(call, "interrupted", started=True)
    elif call.question is not None:
        return _interrupt(state, call, "approval", call.question)
    elif call.result is not None:
        return e.AfterToolCallEvent(call=call.index, tool_use=use, result=call.result, outcome=call.outcome)
    elif tool is not None and tool.approval and call.approved != use["input"]:
        return _interrupt(state, call, "approval", f"{use['name']} needs approval.")
    return None


def _interrupt(state: State, call: Call, kind: Literal["approval", "crash"], reason: str) -> e.Event:
    asked = interrupt_id(state.seq + 1)
    return e.InterruptEvent(call=call.index, tool_use=call.tool_use, id=asked, kind=kind, reason=reason)


def interrupt_id(seq: int) -> str:
    return f"ask-{seq}"


def close(call: Call, why: str, *, started: bool) -> e.AfterToolCallEvent:
    """The result of a call that the run gave up on."""
    lead = "The run failed." if why == "failed" else f"The run was {why}."
    result = error_result(call.tool_use, f"{lead} {UNKNOWN if started else 'The call did not run.'}")
    outcome: e.Outcome = "unknown" if started else "skipped"
    return e.AfterToolCallEvent(call=call.index, tool_use=call.tool_use, result=result, outcome=outcome)
