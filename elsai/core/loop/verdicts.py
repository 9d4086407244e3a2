"""The fold, for what hooks decided.

Content waits in `pending_messages`, or on its call, until the next event. A verdict swaps it there, so
nothing is erased from the log and nothing unjudged reaches the history.
"""

from collections import deque

import attrs

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import (
    check_history,
    check_message,
    check_tool_result,
    error_result,
    message_of,
    text_message,
    tool_uses,
)
from elsai.core.data.verdicts import Ask, Configure, Deny, Replace, Respond, Retry, Stop, Verdict
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.invocation import check_something_to_answer
from elsai.core.loop.model import accept_reply, retract_reply
from elsai.core.loop.queue import check_sent, drop_taken, put_back_taken
from elsai.core.loop.tools import deny, replace_input, respond
from elsai.core.machine import TABLE, TRIMMING
from elsai.core.state import State

WITHHELD = "The call ran, but its result was withheld because a check on it did not finish."
_REPLY_REJECTED = "The call did not run, because the reply was not accepted."

# Within one event, verdicts apply in this order, so that the stronger one has the last word.
_STRENGTH: dict[type[Verdict], int] = {Replace: 0, Configure: 0, Respond: 1, Ask: 2, Deny: 3}
_ALWAYS_OPEN = frozenset(TABLE) - {
    e.AfterInvocationEvent,
    e.HistoryReplacedEvent,
    e.RewoundEvent,
    e.VerdictEvent,
    e.MessageTakenEvent,
    e.BeforeModelCallEvent,
    e.AfterModelCallEvent,
    e.AfterToolCallEvent,
}
"""The events that hooks may rule on in any invocation that is going well."""


def subject_after(state: State, event: e.Event) -> e.Event | None:
    """Give the event that hooks may rule on, once this one is folded in. It is nearly always that very one.

    They only observe verdicts, summaries, failed model calls, and the closing of an invocation.
    """
    if state.ending.cancelled or state.ending.error is not None:
        return _subject_while_ending(state, event)
    if type(event) in _ALWAYS_OPEN:
        return event
    if type(event) is e.AfterToolCallEvent:
        return None if event.replaced else event  # or they would convert it twice
    if type(event) is e.BeforeModelCallEvent:
        return None if event.phase is TRIMMING else event
    if type(event) is e.MessageTakenEvent:
        return state.current.taken
    return event if event is state.model.reply else None


def _subject_while_ending(state: State, event: e.Event) -> e.Event | None:
    """What still reaches the history of an invocation that is broken off needs guarding all the same."""
    if type(event) is e.MessageTakenEvent:
        return state.current.taken
    if type(event) is e.AfterToolCallEvent:
        return event if event.outcome == "ran" and not event.replaced else None
    is_partial_reply = event is state.model.reply and bool(state.current.pending_messages)
    return event if is_partial_reply else None


def on_verdict(state: State, event: e.VerdictEvent) -> None:
    """Apply what the hooks on one event decided, or withhold its content if they failed."""
    subject = state.awaiting_verdict
    if subject is None or subject.seq != event.subject:
        raise ValueError(f"event {event.subject} is not awaiting a verdict")

    if event.error is not None:
        _withhold(state, subject)
        if not state.ending.is_broken_off:
            state.ending.error = event.error
        return

    verdicts = state.shown.added_prompts.take(event.rulings)
    for verdict in verdicts:
        if not isinstance(verdict, TABLE[type(subject)].verdicts):
            raise ValueError(f"{type(verdict).__name__} is no verdict on {type(subject).__name__}")
    for verdict in _in_effect(verdicts):
        _apply(state, subject, verdict)


def _in_effect(verdicts: list[Verdict]) -> list[Verdict]:
    """Give the verdicts that count, weakest first. Of `Stop` and `Retry`, only one does, and it is last."""
    edits = [verdict for verdict in verdicts if type(verdict) in _STRENGTH]
    edits.sort(key=lambda verdict: _STRENGTH[type(verdict)])
    stops = [verdict for verdict in verdicts if isinstance(verdict, Stop)]
    retries = [verdict for verdict in verdicts if isinstance(verdict, Retry)]
    endings: list[Stop | Retry] = [*stops, *retries]
    if not endings:
        return edits
    wishes = {ending.keep for ending in endings}
    if len(wishes) == 1:
        return [*edits, endings[0]]
    keep = False if False in wishes else None  # what is kept is what every hook would keep
    return [*edits, attrs.evolve(endings[0], keep=keep)]


def _apply(state: State, subject: e.Event, verdict: Verdict) -> None:
    """Change the state as one verdict on `subject` says."""
    match subject, verdict:
        case _, Stop() as stop:
            _stop(state, subject, stop)
        case e.BeforeInvocationEvent(), Replace(messages):
            _replace_prompt(state, messages)
        case e.MessageReceivedEvent(), Replace(message):
            check_message(message)
            check_sent(message)
            state.current.taken_message = message
        case e.MessageReceivedEvent(), Deny():
            drop_taken(state)
        case e.BeforeModelCallEvent(), Configure() as configure:
            _configure(state, configure)
        case e.AfterModelCallEvent(stop_reason=stop_reason), Replace(message):
            check_message(message)
            retract_reply(state)
            accept_reply(state, message, stop_reason)
        case e.AfterModelCallEvent(), Retry() as retry:
            _send_back(state, retry)
        case e.BeforeToolCallEvent(call=index), _:
            call = state.batch.calls[index]
            _apply_to_call(call, verdict)
            state.batch.update(call)
        case e.AfterToolCallEvent(call=index), Replace(result):
            check_tool_result(result)
            state.batch.calls[index].result = result


def _apply_to_call(call: ToolCall, verdict: Verdict) -> None:
    match verdict:
        case Replace(arguments):
            replace_input(call, arguments)
        case Respond(result):
            respond(call, result)
        case Ask(reason, timeout=timeout):
            call.question = call.question or reason
            if timeout is not None and (call.question_timeout is None or timeout < call.question_timeout):
                call.question_timeout = timeout
        case Deny(reason):
            deny(call, reason)


def _replace_prompt(state: State, messages: object) -> None:
    if not isinstance(messages, list):
        raise ValueError("the input must be replaced by a list of messages")
    check_history(messages, continues=True)
    check_something_to_answer(state, messages)
    state.current.pending_messages = deque(messages)


def _configure(state: State, verdict: Configure) -> None:
    """Add one hook's changes to those of the hooks before it."""
    before = state.model.configure
    state.model.configure = Configure(
        system_prompt=before.system_prompt if verdict.system_prompt is None else verdict.system_prompt,
        tools=before.tools if verdict.tools is None else verdict.tools,
        add_prompt="\n\n".join(filter(None, [before.add_prompt, verdict.add_prompt])) or None,
        hide_tools=(*before.hide_tools, *verdict.hide_tools),
        tool_choice=verdict.tool_choice or before.tool_choice,
    )


def _send_back(state: State, verdict: Retry) -> None:
    """Reject the reply, so that the model is asked again."""
    _reject_reply(state, keep=bool(verdict.keep))
    state.model.rejections += 1
    state.model.was_sent_back = True
    if verdict.feedback.strip() and not state.ending.cancelled:
        state.current.pending_messages.append(text_message("user", verdict.feedback))


def _stop(state: State, subject: e.Event, verdict: Stop) -> None:
    current = state.current
    last_word = text_message("assistant", verdict.text) if verdict.text.strip() else None
    if isinstance(subject, e.AfterModelCallEvent):
        _reject_reply(state, keep=bool(verdict.keep))
    if isinstance(subject, e.BeforeInvocationEvent) and verdict.keep is False:
        current.pending_messages.clear()
        current.last_message = last_word  # the caller gets it, but the history has nothing that it answers
    elif last_word is not None:
        current.pending_messages.append(last_word)
    current.model_call = None
    state.ending.stop_reason = "stopped"


def _reject_reply(state: State, *, keep: bool) -> None:
    """Have none of the reply's calls run. If it is kept, each of them gets a result that says so."""
    pending = state.current.pending_messages
    reply = pending[0] if keep and pending else None
    retract_reply(state)
    if reply is None:
        return
    pending.append(reply)
    if results := [FrozenDict(toolResult=error_result(use, _REPLY_REJECTED)) for use in tool_uses(reply)]:
        pending.append(message_of("user", results))


def _withhold(state: State, subject: e.Event) -> None:
    """Keep out of the history what hooks did not finish judging."""
    match subject:
        case e.BeforeInvocationEvent():
            state.current.pending_messages.clear()
            state.current.prompt_was_withheld = True
        case e.MessageReceivedEvent() if state.ending.cancelled:
            put_back_taken(state)
        case e.MessageReceivedEvent():  # a hook has failed on it, and would fail every later invocation too
            drop_taken(state)
        case e.BeforeModelCallEvent():
            state.current.model_call = None
        case e.AfterModelCallEvent():
            retract_reply(state)
        case e.AfterToolCallEvent(outcome="ran" | "answered"):
            state.batch.calls[subject.call].result = error_result(subject.tool_use, WITHHELD)
