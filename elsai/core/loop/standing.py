"""Standing approvals: one answer that lets a tool's later calls run without asking.

A name alone does not say which tool is meant. So an approval is for a *path*: the calls that lead from the
top-level log down to the tool, each with its agent and its step. Only the top-level log keeps approvals, and
its sub-agents look them up there.

It stands in only for a tool's own need for approval, and never for what a guard or a crash asks.
"""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import msgspec

from elsai.core import events as e
from elsai.core.data.policy import Policy
from elsai.core.data.verdicts import Approve
from elsai.core.loop.batch import STARTED, Batch, ToolCall
from elsai.core.loop.common import CommonState, Covered


def place_of(state: CommonState, call: ToolCall) -> str:
    """Tell a call's tool from its namesakes in this log. The items and rounds of a step share a place."""
    step = None if call.step is None else call.step.name.partition("[")[0]
    return name_of_place(call.tool_use["name"], state.active or state.current.opening.agent_name, step)


def name_of_place(tool: str, agent: str | None, step: str | None = None) -> str:
    """Write one part of a path."""
    return f"{tool} of {agent!r}" if step is None else f"{tool} in step {step!r} of {agent!r}"


def approval_for(state: CommonState, policy: Policy, call: ToolCall) -> str | None:
    """Give the id of the question whose standing answer approves this call, if there is one."""
    place = place_of(state, call)
    arguments = call.tool_use["input"]
    top = policy.top_level
    found = _look_up(state.standing, (place,), arguments)
    return found or _look_up(top.standing, (*top.path, place), arguments)


def can_stand(asked: e.InterruptEvent) -> bool:
    """Whether it asks for an approval, and says of which tool. An earlier release's copy does not."""
    return asked.kind == "approval" and (asked.child_interrupt is None or bool(asked.within))


def grant(state: CommonState, batch: Batch, asked: e.InterruptEvent, answer: Approve, seen: e.Event) -> None:
    """Keep an approval, and mark the open questions that it answers. `seen` is the event that gives it."""
    if not can_stand(asked):
        raise ValueError(f"{asked.id!r} is no approval that can stand")
    arguments = asked.tool_use["input"] if answer.always == "input" else None
    key = _key(_path_of(state, batch.calls[asked.call], asked), arguments)
    if key in state.standing:
        return
    state.standing[key] = asked.id
    for other in batch.interrupts():
        has_time_left = other.expires is None or seen.time < other.expires
        if has_time_left and (arguments is None or other.tool_use["input"] == arguments):
            mark_if_covered(state, batch.calls[other.call], other)


def mark_if_covered(state: CommonState, call: ToolCall, asked: e.InterruptEvent) -> None:
    """Have `decide` answer an open question, if a standing approval does."""
    is_asked_by_a_guard = asked.child_interrupt is None and call.question is not None
    if can_stand(asked) and not (is_asked_by_a_guard or asked.must_ask):
        approved_by = _look_up(state.standing, _path_of(state, call, asked), asked.tool_use["input"])
        if approved_by is not None:
            state.current.covered[asked.id] = Covered(call.index, approved_by)


def next_answer(state: CommonState, batch: Batch) -> e.AnswerEvent | None:
    """Answer a question that a standing approval covers, unless its sub-agent is running and cannot hear."""
    for question_id, covered in state.current.covered.items():
        call = batch.open_call(covered.call)
        if call is None or call.stage is STARTED:
            continue
        for asked in call.interrupts:
            if asked.id == question_id:
                return e.AnswerEvent(
                    call=covered.call,
                    tool_use=asked.tool_use,
                    id=asked.id,
                    answer=True,
                    approved_by=covered.approved_by,
                )
    return None


def drop_all(state: CommonState) -> None:
    """Forget every standing approval."""
    state.standing = {}
    state.current.covered = {}


def _path_of(state: CommonState, call: ToolCall, asked: e.InterruptEvent) -> tuple[str, ...]:
    return (place_of(state, call), *asked.within)


def _look_up(standing: Mapping[str, str], path: tuple[str, ...], arguments: Any) -> str | None:
    if not standing:
        return None
    return standing.get(_key(path, None)) or standing.get(_key(path, arguments))


def _key(path: tuple[str, ...], arguments: Any) -> str:
    """Hash a path with an input, or with `None` for any. A short hash could be made to collide."""
    return sha256(msgspec.json.encode([path, arguments], order="sorted")).hexdigest()
