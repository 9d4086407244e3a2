"""What a run is asked to do, and the events that it therefore begins with."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from attrs import frozen

from elsai.core import events as e
from elsai.core.frozen import FrozenDict, admit, clean
from elsai.core.limits import Limits
from elsai.core.machine import DONE
from elsai.core.messages import LoggedMessage, check_input
from elsai.core.state import State
from elsai.core.verdicts import Answer, Deny, Replace, Respond
from elsai.errors import ConfigError, UnfinishedError
from elsai.hooks._registry import HookTable
from elsai.stores import Store
from elsai.tools._results import to_result
from elsai.tools._shape import OutputShape
from elsai.tools._tool import Tool

_CONTENT_EVENTS = (e.BeforeInvocationEvent, e.AfterModelCallEvent, e.AfterToolCallEvent)


@frozen(kw_only=True)
class Terms:
    force: bool = False  # take the log from a writer that lives
    after: int | None = None  # act only if the log still ends at this event


@frozen(kw_only=True)
class Begin(Terms):
    messages: tuple[LoggedMessage, ...]
    limits: Limits
    metadata: FrozenDict
    output: OutputShape | None
    per_call: tuple[str, ...]
    agent_name: str | None
    parent: e.Parent | None = None


@frozen(kw_only=True)
class Resume(Terms):
    answers: Mapping[str, Any] = FrozenDict()
    metadata: FrozenDict = FrozenDict()
    output: OutputShape | None = None
    output_is_default: bool = True


@frozen(kw_only=True)
class Close(Terms):
    """Cancel an invocation that nobody is running."""


Order: TypeAlias = Begin | Resume | Close


def require_done(state: State) -> None:
    if state.phase is not DONE:
        how = "is waiting for an answer" if state.interrupts() else f"was cut off in {state.phase}"
        raise UnfinishedError(
            f"Log {state.session_id!r} {how}. Call resume() to go on, or cancel() to end it."
        )


def opening(order: Begin, state: State, hooks: HookTable) -> e.BeforeInvocationEvent:
    require_done(state)
    check_input(state.messages, order.messages)
    return e.BeforeInvocationEvent(
        messages=order.messages,
        limits=order.limits,
        metadata=order.metadata,
        agent_name=order.agent_name,
        output_schema=order.output.schema if order.output else None,
        per_call=order.per_call,
        guarded=tuple(kind.__name__ for kind in _CONTENT_EVENTS if kind in hooks),
        parent=order.parent,
    )


def output_of(order: Order, state: State) -> OutputShape | None:
    """A resumed invocation keeps the schema that it began with."""
    if isinstance(order, Begin):
        return order.output
    schema = state.run.opening.output_schema
    if schema is None or isinstance(order, Close):
        return None
    if order.output is not None and (not order.output_is_default or order.output.schema == schema):
        return order.output
    return None if state.phase is DONE else OutputShape(schema)  # a finished answer has had its check


def answers(order: Resume, state: State, tools: Mapping[str, Tool] | None) -> list[e.AnswerEvent]:
    """All the answers, checked before any is logged, and against the agent's tools if those are known."""
    waiting = {interrupt.id: interrupt for interrupt in state.interrupts()}
    events = []
    for key, given in order.answers.items():
        asked = waiting.get(key)
        if asked is None:
            raise ConfigError(
                f"Log {state.session_id!r} has no open interrupt {key!r}; an answer counts once. "
                f"Open now: {', '.join(waiting) or 'none'}."
            )
        answer, name = _admit_answer(given, asked, tools or {}), state.run.open[asked.call].tool_use["name"]
        if tools is not None and name not in tools and (answer is True or isinstance(answer, Replace)):
            raise ConfigError(f"{key} is a call to {name!r}, which this agent lacks. Is it the right agent?")
        events.append(
            e.AnswerEvent(
                call=asked.call, tool_use=asked.tool_use, id=key, answer=answer, metadata=order.metadata
            )
        )
    return events


def require_children(answers: Sequence[e.AnswerEvent], state: State, store: Store) -> None:
    """A sub-agent without its log would begin again, and repeat what it has done."""
    for answer in answers:
        call = state.run.open[answer.call]
        log = call.child_log(state.session_id)
        if call.interrupts[0].child and not call.inherited and next(store.read(log), None) is None:
            raise ConfigError(
                f"{answer.id} was asked by a sub-agent, whose log {log!r} is not in this store. "
                "Export and import that log too, or cancel this one."
            )


def _admit_answer(given: object, asked: e.InterruptEvent, tools: Mapping[str, Tool]) -> Answer:
    match given:
        case bool():
            return given
        case Deny(str(reason)):
            return Deny(clean(reason))
        case Respond(result):
            return Respond(to_result(asked.tool_use, result))
        case Replace(dict(arguments)):
            frozen_arguments = admit(arguments, f"The input for {asked.id}")
            tool = tools.get(asked.tool_use["name"]) if asked.child is None else None
            try:
                return Replace(tool._check(frozen_arguments) if tool else frozen_arguments)
            except ValueError as error:
                raise ConfigError(f"The input for {asked.id} is not valid: {error}") from None
    raise ConfigError(
        f"The answer to {asked.id} must be True, False, Deny(reason), Replace(input) or Respond(result), "
        f"not {given!r:.60}."
    )
