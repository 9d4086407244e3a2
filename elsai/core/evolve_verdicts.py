"""The fold, for what hooks decided.

Content waits in the inbox, or on its call, until the next event. A verdict swaps it there, so nothing
is erased from the log and nothing unjudged reaches the history.
"""

from collections import deque

from attrs import evolve as changed

from elsai.core import events as e
from elsai.core.evolve_tools import deny, replace_input, respond
from elsai.core.messages import (
    LoggedMessage,
    check_history,
    check_input,
    check_message,
    check_tool_result,
    error_result,
    message_of,
    text_message,
    tool_uses,
)
from elsai.core.state import Run, State
from elsai.core.verdicts import Ask, Configure, Deny, Replace, Respond, Retry, Stop, Verdict

ALLOWED: dict[type[e.Event], tuple[type[Verdict], ...]] = {
    e.BeforeInvocationEvent: (Replace, Stop),
    e.BeforeModelCallEvent: (Configure, Stop),
    e.AfterModelCallEvent: (Replace, Retry, Stop),
    e.BeforeToolCallEvent: (Replace, Respond, Deny, Ask),
    e.AfterToolCallEvent: (Replace,),
    e.AfterToolsEvent: (Stop,),
}
WITHHELD = "The call ran, but its result was withheld because a check on it did not finish."

# A reply that stopped for one of these reasons is incomplete, so its calls must not run.
_CUT_SHORT = ("max_tokens", "content_filtered", "cancelled")
# Within one event, verdicts apply in this order, so that the stronger one has the last word.
_STRENGTH = {Replace: 0, Configure: 0, Respond: 1, Retry: 1, Ask: 2, Deny: 3, Stop: 3}


def accept_reply(run: Run, message: LoggedMessage | None, stop_reason: str) -> None:
    calls = message is not None and bool(tool_uses(message))
    if message is not None and calls and stop_reason in _CUT_SHORT:
        message, calls = message_of("assistant", [b for b in message["content"] if "toolUse" not in b]), False
    if message is not None and message["content"]:
        run.inbox.append(message)
    if stop_reason != "cancelled":
        run.tally.turns += 1
        if not calls and stop_reason != "pause_turn":
            run.stop_reason = "end_turn" if stop_reason == "tool_use" else stop_reason


def _retract_reply(run: Run) -> None:
    run.inbox.clear()
    run.tally.turns -= run.reply is not None and run.reply.stop_reason != "cancelled"
    run.stop_reason = None


def apply_verdicts(state: State, event: e.VerdictEvent) -> None:
    subject = state.unjudged
    if subject is None or subject.seq != event.subject:
        raise ValueError(f"event {event.subject} is not awaiting a verdict")
    if event.error is not None:
        _withhold(state, subject)
        if not state.run.cancelled:
            state.run.error = state.run.error or event.error
        return
    verdicts = sorted((ruling.verdict for ruling in event.rulings), key=lambda v: _STRENGTH[type(v)])
    final = next((v for kind in (Stop, Retry) for v in verdicts if isinstance(v, kind)), None)
    for verdict in verdicts:
        if not isinstance(verdict, ALLOWED.get(type(subject), ())):
            raise ValueError(f"{type(verdict).__name__} is no verdict on {type(subject).__name__}")
        if verdict is final or not isinstance(verdict, Stop | Retry):
            _apply(state, subject, verdict)
            if verdict is final:
                break


def _apply(state: State, subject: e.Event, verdict: Verdict) -> None:
    run = state.run
    match subject, verdict:
        case e.BeforeInvocationEvent(), Replace(messages):
            if not isinstance(messages, list):
                raise ValueError("the input must be replaced by a list of messages")
            check_history(messages, continues=True)
            check_input(state.messages, messages)
            run.inbox = deque(messages)
        case e.BeforeModelCallEvent(), Configure():
            given = {"system_prompt": verdict.system_prompt, "tools": verdict.tools}
            run.configure = changed(run.configure, **{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
        case e.AfterModelCallEvent(stop_reason=stop_reason), Replace(message):
            check_message(message)
            _retract_reply(run)
            accept_reply(run, message, stop_reason)
        case e.AfterModelCallEvent(), Retry(feedback):
            _retract_reply(run)
            run.rejections += 1
            if feedback.strip() and not run.cancelled:
                run.inbox.append(text_message("user", feedback))
        case e.BeforeToolCallEvent(call=index), Replace(arguments):
            replace_input(run.calls[index], arguments)
        case e.BeforeToolCallEvent(call=index), Respond(result):
            respond(run.calls[index], result)
        case e.BeforeToolCallEvent(call=index), Ask(reason):
            run.calls[index].question = run.calls[index].question or reason
        case e.BeforeToolCallEvent(call=index), Deny(reason):
            deny(run.calls[index], reason)
        case e.AfterToolCallEvent(call=index), Replace(result):
            check_tool_result(result)
            run.calls[index].result = result
        case _, Stop(text):
            if isinstance(subject, e.AfterModelCallEvent):
                _retract_reply(run)
            if text.strip():
                run.inbox.append(text_message("assistant", text))
            run.model_call, run.stop_reason = None, "stopped"


def _withhold(state: State, subject: e.Event) -> None:
    run = state.run
    match subject:
        case e.BeforeInvocationEvent():
            run.inbox.clear()
        case e.BeforeModelCallEvent():
            run.model_call = None
        case e.AfterModelCallEvent():
            _retract_reply(run)
        case e.AfterToolCallEvent(outcome="ran" | "answered"):
            run.calls[subject.call].result = error_result(subject.tool_use, WITHHELD)
