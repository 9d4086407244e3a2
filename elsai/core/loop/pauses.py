"""The fold, for a tool call that waits: for a person's answer, a time or a signal.

A sub-agent's questions and waits are copied into its caller, which decides them. The caller's call keeps what
it has decided, and is started again to hand that down. The other copies stay open meanwhile.
"""

from copy import copy

from elsai.core import events as e
from elsai.core.data.client_results import error_in, result_in
from elsai.core.data.durations import in_words
from elsai.core.data.frozen import FrozenDict, to_json
from elsai.core.data.messages import ToolResult, ToolUse, error_result, result_of
from elsai.core.data.signals import Wake
from elsai.core.data.verdicts import Answer, Approve, Deny, Replace, Respond
from elsai.core.loop import standing
from elsai.core.loop.batch import CHECKED, NEW, WAITING, ChildAnswers, ToolCall
from elsai.core.loop.common import count_spending
from elsai.core.loop.signals import take_signal
from elsai.core.loop.tools import OUTCOME_UNKNOWN, ToolsState, advance, call_of, deny, replace_input, respond

# Questions


def on_interrupt(state: ToolsState, event: e.InterruptEvent) -> None:
    """Make a call wait for a person."""
    call = call_of(state, event)
    if event.child_interrupt is None:  # whether the sub-agent is to go on at all comes first
        _keep_only_copies_of(call, ())
    state.batch.begin_wait(call, event)
    call.child = event.child or call.child
    state.current.open_spending.take(event)
    advance(state, call, event)
    if state.standing:  # a sub-agent may have asked just before that was given
        standing.mark_if_covered(state, call, event)


def on_answer(state: ToolsState, event: e.AnswerEvent) -> None:
    """Act on a person's answer, or on the want of one, or keep it for the sub-agent that asked."""
    call = call_of(state, event)
    asked = next((interrupt for interrupt in call.interrupts if interrupt.id == event.id), None)
    if asked is None:
        raise ValueError(f"call {event.call} has no open interrupt {event.id!r}")

    answer = event.answer
    if isinstance(answer, Approve) and not event.expired:
        standing.grant(state, state.batch, asked, answer, event)
        answer = True
    state.current.covered.pop(asked.id, None)

    state.current.mark_progress(event.time)
    count_spending(state.current.tally, event)
    state.current.open_spending.take(event)
    call.before_answer = call.before_answer or copy(call)
    state.batch.end_wait(call, asked)
    if event.expired or not call.interrupts:
        _let_it_go_on(call)
    if event.expired:
        state.current.expired[asked.id] = asked.expires or event.time
        _expire(call, asked, answer)
    elif asked.child_interrupt is not None:
        call.child_answers = ChildAnswers([*call.child_answers, (asked.child_interrupt, answer)])
    elif is_yes_or_no(asked) and not isinstance(answer, Respond):
        respond(call, result_of(call.tool_use, "success", [FrozenDict(json=answer is True)]))
    else:
        _apply_answer(call, answer)
    state.batch.update(call)


def is_yes_or_no(asked: e.InterruptEvent) -> bool:
    """Whether it is a workflow's question, and one that wants no typed answer."""
    return asked.kind == "question" and "schema" not in asked.tool_use["input"]


def _expire(call: ToolCall, asked: e.InterruptEvent, refusal: Answer) -> None:
    if not isinstance(refusal, Deny):
        raise ValueError("an expiry can only deny")
    if asked.child_interrupt is not None:
        call.child_wakes += (Wake(asked.child_interrupt),)
    elif asked.kind == "question":
        call.result = error_result(call.tool_use, refusal.reason)
        call.outcome = "expired"
    else:
        deny(call, refusal.reason)


def _apply_answer(call: ToolCall, answer: Answer) -> None:
    call.question = None
    call.question_timeout = None
    match answer:
        case True:
            call.approved_input = call.tool_use["input"]
        case Replace(arguments):
            replace_input(call, arguments)
            call.approved_input = arguments
            call.edited_input = arguments
            _start_over(call)
        case Respond(result):
            respond(call, result)
        case Deny(reason):
            deny(call, reason)
        case _:
            deny(call, "A person refused it.")


def _start_over(call: ToolCall) -> None:
    """Make an edited call a new one: guards must see it, and it shares no key with what ran before."""
    call.stage = NEW
    call.result = None
    call.idempotency_key = None
    call.inherited = False
    call.earlier_try = None
    call.failed_tries = 0
    call.has_a_try_in_doubt = False
    call.child = None
    call.child_wakes = ()


# Waits


def on_wait_started(state: ToolsState, event: e.WaitStartedEvent) -> None:
    """Make a call wait for a time or a signal."""
    call = call_of(state, event)
    if event.until is None and event.signal is None:
        raise ValueError("it waits for nothing")
    if event.child_wait is None:
        if call.stage is WAITING:
            raise ValueError(f"call {event.call} is not running")
        call.failed_tries += 0 if event.error is None else 1
        call.has_a_try_in_doubt |= event.in_doubt
    state.batch.begin_wait(call, event)
    call.child = event.child or call.child
    call.child_wakes = ()  # a sub-agent that has got to a new wait has had them all
    state.current.mark_progress(event.time)
    state.current.open_spending.take(event)
    advance(state, call, event)


def on_wait_ended(state: ToolsState, event: e.WaitEndedEvent) -> None:
    """Give a call its result, or its next try, or keep the outcome for the sub-agent that waits."""
    call = call_of(state, event)
    wait = next((each for each in call.waits if each.id == event.id), None)
    if wait is None:
        raise ValueError(f"call {event.call} has no open wait {event.id!r}")
    if (wait.signal if event.by == "signal" else wait.until) is None:
        raise ValueError(f"no {event.by} ends {event.id!r}")
    if event.received is not None:
        take_signal(state.current, wait.signal, event.received)

    state.current.mark_progress(event.time)
    state.batch.end_wait(call, wait)
    _take_outcome(call, wait, event)
    if call.before_answer is not None and wait in call.before_answer.waits:  # a fork undoes only the answer
        call.before_answer.drop(wait)
        _take_outcome(call.before_answer, wait, event)
    state.batch.update(call)


def _take_outcome(call: ToolCall, wait: e.WaitStartedEvent, event: e.WaitEndedEvent) -> None:
    _let_it_go_on(call)
    if wait.child_wait is not None:
        content = FrozenDict(value=event.value) if event.by == "signal" else None
        call.child_wakes += (Wake(wait.child_wait, content),)
    elif wait.error is None:
        has_expired = event.by == "time" and wait.signal is not None
        call.result = _result_of(call.tool_use, wait, event)
        call.outcome = "expired" if has_expired else "ran"


def _result_of(tool_use: ToolUse, wait: e.WaitStartedEvent, ending: e.WaitEndedEvent) -> ToolResult:
    if wait.client:
        return _clients_result(tool_use, wait, ending)
    if ending.by == "signal":
        return _result_with(tool_use, ending.value)
    assert wait.until is not None, "time has ended it"
    if wait.signal is not None:
        return error_result(tool_use, f"The signal {wait.signal!r} did not come by {in_words(wait.until)}.")
    return _result_with(
        tool_use, None if "step" in tool_use else f"The time has come: {in_words(wait.until)}."
    )


def _clients_result(tool_use: ToolUse, wait: e.WaitStartedEvent, ending: e.WaitEndedEvent) -> ToolResult:
    if ending.by == "time":
        assert wait.until is not None, "time has ended it"
        silence = f"The client's result did not come by {in_words(wait.until)}."
        return error_result(tool_use, f"{silence} {OUTCOME_UNKNOWN}")
    if (error := error_in(ending.value)) is not None:
        return error_result(tool_use, error)
    return _result_with(tool_use, result_in(ending.value))


def _result_with(tool_use: ToolUse, value: object) -> ToolResult:
    """A signal is a stranger's data, so it never passes for an error, an image or any other kind of block."""
    if isinstance(value, str):
        block = FrozenDict(text=value)
    else:
        block = FrozenDict(json=value) if "step" in tool_use else FrozenDict(text=to_json(value))
    return result_of(tool_use, "success", [block])


def wait_id(seq: int) -> str:
    """Name the wait that the event with this `seq` begins."""
    return f"wait-{seq}"


# Sub-agents


def on_sub_agent_paused(state: ToolsState, event: e.SubAgentPausedEvent) -> None:
    """Have a call wait again, for those of its copies that are still open in its sub-agent's log."""
    call = call_of(state, event)
    _keep_only_copies_of(call, event.open)
    call.child = event.child
    state.current.open_spending.take(event)
    advance(state, call, event)


def _keep_only_copies_of(call: ToolCall, child_ids: tuple[str, ...]) -> None:
    kept = {None, *child_ids}
    call.interrupts = tuple(asked for asked in call.interrupts if asked.child_interrupt in kept)
    call.waits = tuple(wait for wait in call.waits if wait.child_wait in kept)


def _let_it_go_on(call: ToolCall) -> None:
    """A call that was lost with copies open stays lost, so that its `on_crash` still counts."""
    if call.stage is WAITING:
        call.stage = CHECKED
