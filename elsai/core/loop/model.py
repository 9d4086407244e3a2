"""AwaitingModel: messages join the history, the model is called, and the invocation ends or goes on.

A prompt, a reply or a batch's results first wait in `pending_messages`, where a verdict can swap them,
and then join the history through a `MessageAddedEvent`.
"""

from msgspec import Struct, field
from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import escape_surrogates
from elsai.core.data.messages import (
    LoggedMessage,
    check_next,
    final_text_of,
    has_block,
    is_prompt,
    message_of,
    text_message,
    tool_uses,
)
from elsai.core.data.model import ANSWERED, INCOMPLETE, Failure, Settings
from elsai.core.data.policy import Policy
from elsai.core.data.trim import TrimReason
from elsai.core.data.verdicts import Configure
from elsai.core.effects import Step, WritePrompt
from elsai.core.long_results import with_short_results
from elsai.core.loop.common import count_spending, end_broken_off, end_with_failure, finish_model_call
from elsai.core.loop.handoff import hand_off
from elsai.core.loop.queue import drop_taken, take_next
from elsai.core.loop.retry import retry_or_fail
from elsai.core.loop.trim import TrimState, on_summary_ended, on_summary_requested, plan_for
from elsai.core.machine import TRIMMING

MAX_CORRECTIONS = 2
MAX_OVERFLOW_ROUNDS = 32  # the built-in managers need far fewer; this ends one that makes no progress

# A reply that stopped for one of these reasons is incomplete, so its calls must not run.
_CUT_SHORT = (*INCOMPLETE, "cancelled")
_UNCONFIGURED = Configure()


class ModelProgress(Struct, gc=False):
    """The model's replies in the latest invocation."""

    configure: Configure = _UNCONFIGURED
    """What hooks changed for the latest model call."""
    reply: e.AfterModelCallEvent | None = None
    """The latest reply. Summaries and failed calls do not count."""
    was_sent_back: bool = False
    """Whether hooks have rejected it. It may join the history all the same."""
    rejections: int = 0
    """Replies in a row that hooks sent back."""
    corrections: int = 0
    """Typed answers that were sent back."""


class ModelState(TrimState):
    """The state, as far as calling the model needs it."""

    model: ModelProgress = field(default_factory=ModelProgress)


# Evolve


def on_message_added(state: ModelState, event: e.MessageAddedEvent) -> None:
    """Move a message into the history."""
    current = state.current
    message = event.message
    opened_calls = check_next(message, state.pending_tool_uses, first=not state.messages)
    was_sent = current.taken is not None
    is_the_rewind_note = state.rewind_note is not None and not was_sent and _is_the_rewind_note_next(state)
    due = _take_due_message(state, message)

    state.messages.append(message)
    state.pending_tool_uses = opened_calls
    state.trim.done_since_last_message = False

    reply = state.model.reply
    if is_the_rewind_note:  # trims keep it as long as the prompt behind it, like a sent message
        state.shown.not_prompts.append(len(state.messages) - 1)
        state.shown.add_sent(len(state.messages) - 1, current.prompt_index)
        return
    if message["role"] == "user":
        _note_user_message(state, message, was_sent=was_sent)
        return

    is_a_hooks_last_word = state.ending.stop_reason is not None and not current.pending_messages
    is_accepted = reply is not None and not state.model.was_sent_back
    if is_accepted or is_a_hooks_last_word:  # else it is the caller's input, or a rejected reply
        current.last_message = message
        state.model.rejections = 0
    if reply is not None and reply.cursor is not None and due is reply.message:
        state.cursor = reply.cursor  # no hook has changed the reply, so the server's copy is the same
        state.cursor_covers = len(state.messages)


def _note_user_message(state: ModelState, message: LoggedMessage, *, was_sent: bool) -> None:
    """Tell what the newest message is: a batch's results, a prompt, or other text from the user's side."""
    current = state.current
    index = len(state.messages) - 1
    if closings := current.due_results:
        current.due_results = []
        state.shown.take_results(closings, message, index)
    elif not is_prompt(message):
        return
    elif state.model.reply is None and not (was_sent or current.opening.goes_on):
        current.prompt_index = index
        current.has_own_prompt = True
        if state.shown.unseen:
            state.shown.add_prompt(index)
    elif index > 0:
        state.shown.not_prompts.append(index)
    if was_sent:
        state.shown.add_sent(index, current.prompt_index)


def _take_due_message(state: ModelState, added: LoggedMessage) -> LoggedMessage:
    """Give the message that was due. Feedback on a typed answer is the only one that needs no notice."""
    if state.current.taken is not None:
        drop_taken(state)
        state.ending.stop_reason = None  # if the model had ended its turn, it now has more to answer
        return added
    if state.rewind_note is not None and _is_the_rewind_note_next(state):
        state.rewind_note = None
        return added
    if state.current.pending_messages:
        return state.current.pending_messages.popleft()
    has_typed_answer = (
        state.ending.stop_reason is not None and state.current.opening.output_schema is not None
    )
    if not has_typed_answer:
        raise ValueError("no message is due")
    state.ending.stop_reason = None
    state.model.corrections += 1
    return added


def on_before_model_call(state: ModelState, event: e.BeforeModelCallEvent) -> None:
    """Open a model call."""
    state.require_results()
    if state.current.model_call is not None or state.current.pending_messages or state.current.taken:
        raise ValueError("a model call is open or a message is due")
    if state.current.handoff_due is not None or state.current.opening.workflow:
        raise ValueError("a handoff is due, or this is a workflow")
    if (event.summary is not None) != (state.phase is TRIMMING):
        raise ValueError("summaries, and only summaries, are made while trimming")

    if event.summary is not None:
        on_summary_requested(state, event.summary)
    elif event.settings is not None:
        if state.settings is not None and state.settings.model != event.settings.model:
            state.drop_cursor()
        state.settings = event.settings
    elif state.settings is None:
        raise ValueError("the first model call must carry its settings")

    state.current.model_call = event
    state.current.has_settings |= event.summary is None
    state.model.configure = _UNCONFIGURED
    state.retry.last_failure = None


def on_after_model_call(state: ModelState, event: e.AfterModelCallEvent) -> None:
    """Close a model call: count what it cost, and keep its reply or its failure."""
    current = state.current
    if current.model_call is None:
        raise ValueError("no model call is open")
    current.model_call = None
    current.mark_progress(event.time)
    count_spending(current.tally, event)
    current.tally.latency_ms += event.latency_ms

    if state.phase is TRIMMING:
        on_summary_ended(state, event)
    elif event.error is None:
        state.model.reply = event
        state.model.was_sent_back = False
        if state.shown.unseen and event.stop_reason != "cancelled":
            state.shown.unseen.clear()
        state.retry.failed_attempts = 0
        state.trim.overflow_rounds = 0
        state.input_tokens = event.usage.get("inputTokens", 0)
        accept_reply(state, event.message, event.stop_reason)
    elif event.error.kind == "overflow":
        state.trim.overflow = event.error
    else:
        state.retry.last_failure = event.error
        state.retry.failed_attempts += 1


def accept_reply(state: ModelState, message: LoggedMessage | None, stop_reason: str) -> None:
    """Queue a reply for the history, count the turn, and note whether the model is done."""
    if message is not None and stop_reason in _CUT_SHORT and tool_uses(message):
        message = message_of("assistant", [block for block in message["content"] if "toolUse" not in block])
    if message is not None and message["content"]:
        state.current.pending_messages.append(message)
    if stop_reason == "cancelled":
        return

    state.current.tally.turns += 1
    calls_tools = message is not None and has_block(message, "toolUse")
    if not calls_tools and stop_reason != "pause_turn":
        state.ending.stop_reason = "end_turn" if stop_reason == "tool_use" else stop_reason


def retract_reply(state: ModelState) -> None:
    """Undo `accept_reply`, for a reply that hooks do not let through as it is."""
    reply = state.model.reply
    if reply is not None and reply.stop_reason != "cancelled":
        state.current.tally.turns -= 1
    state.current.pending_messages.clear()
    state.ending.stop_reason = None


# Decide


def decide(state: ModelState, policy: Policy) -> Step:
    """Finish what is under way, then end the invocation if it is over, and else call the model."""
    current = state.current
    if current.taken_message is not None:
        return e.MessageAddedEvent(message=current.taken_message)
    if state.rewind_note is not None and _is_the_rewind_note_next(state):
        return e.MessageAddedEvent(message=text_message("user", state.rewind_note))
    if current.handoff_due is not None and not current.pending_messages:
        return hand_off(state, current.handoff_due)
    if state.queue and _is_a_sent_message_next(state):
        return take_next(state)
    if current.pending_messages:
        message = current.pending_messages[0]
        if policy.max_result_chars is not None and current.due_results:
            message = with_short_results(message, current.due_results, policy)
        return e.MessageAddedEvent(message=message)
    if state.pending_tool_uses:
        return e.BeforeToolsEvent()
    if state.current.model_call is not None:
        return finish_model_call(state)

    step = _end_or_recover(state, policy)
    if step is None:
        return _trim_or_call_model(state, policy)
    if isinstance(step, e.AfterInvocationEvent) and _wants_trim(state, policy, "end"):
        return e.BeforeTrimEvent(reason="end")
    return step


def _is_the_rewind_note_next(state: ModelState) -> bool:
    """Whether the note that a rewind has left is due: ahead of the first prompt that the model is to get."""
    if state.current.opening.workflow:
        return False
    return not state.ending.is_broken_off and state.ending.stop_reason is None


def _is_a_sent_message_next(state: ModelState) -> bool:
    """Whether the history can take one now, and the model would then be called."""
    current = state.current
    if state.ending.is_broken_off or state.ending.stop_reason not in (None, *ANSWERED):
        return False
    if state.pending_tool_uses or current.model_call is not None or state.retry.last_failure is not None:
        return False
    was_waiting_for_the_prompt = state.queue[0].seq < current.opening.seq
    if was_waiting_for_the_prompt and state.model.reply is None:
        return True
    return not current.pending_messages and current.limit_reached() is None


def _end_or_recover(state: ModelState, policy: Policy) -> Step | None:
    """Give the end of the invocation, or the step that averts it. `None` means that the model is next."""
    if state.ending.is_broken_off:
        return end_broken_off(state)
    if state.ending.stop_reason is not None:
        return _end_with_answer(state, state.ending.stop_reason, policy)
    if state.retry.last_failure is not None:
        return retry_or_fail(state.retry.last_failure, state.retry.failed_attempts, policy)
    if state.trim.overflow is not None:
        out_of_rounds = state.trim.overflow_rounds >= MAX_OVERFLOW_ROUNDS
        if out_of_rounds or plan_for(state, policy, "overflow") is None:
            return end_with_failure(state.trim.overflow)
    if (stop_reason := state.current.limit_reached()) is not None:
        return e.AfterInvocationEvent(stop_reason=stop_reason)
    if state.model.reply is None and not (state.messages and state.messages[-1]["role"] == "user"):
        return e.AfterInvocationEvent(stop_reason="stopped")  # hooks denied all that there was to answer
    return None


def _end_with_answer(state: ModelState, stop_reason: str, policy: Policy) -> Step:
    """End the invocation, unless a typed answer is wrong and the model has tries left."""
    if policy.check_output is None or stop_reason not in ANSWERED:
        return e.AfterInvocationEvent(stop_reason=stop_reason)

    message = state.current.last_message
    answer = final_text_of(message) if message and not tool_uses(message) else ""
    try:
        output = policy.check_output(answer)
    except ValueError as fault:
        if state.model.corrections >= MAX_CORRECTIONS:
            complaint = escape_surrogates(f"The model gave no valid output in three tries: {fault}")
            return end_with_failure(Failure("OutputError", complaint))
        feedback = f"That answer is not valid: {fault}\nAnswer again, with only JSON that fits the schema."
        return e.MessageAddedEvent(message=text_message("user", feedback))
    return e.AfterInvocationEvent(stop_reason=stop_reason, output=output)


def _trim_or_call_model(state: ModelState, policy: Policy) -> Step:
    if state.trim.overflow is not None:
        return e.BeforeTrimEvent(reason="overflow")
    if _wants_trim(state, policy, "before_call"):
        return e.BeforeTrimEvent(reason="before_call")
    if not state.current.has_settings and policy.is_prompt_unwritten:
        return WritePrompt()
    settings = settings_for(state, policy)
    already_logged = settings is state.settings or settings == state.settings
    attempt = state.retry.failed_attempts + 1
    return e.BeforeModelCallEvent(attempt=attempt, settings=None if already_logged else settings)


def settings_for(state: ModelState, policy: Policy) -> Settings:
    """Give the settings of the next call: the agent's, with the prompt and the revealed tools of the log."""
    settings = policy.settings
    if policy.lacks_prompt and state.settings is not None:
        settings = replace(settings, system_prompt=state.settings.system_prompt)
    if policy.lacks_briefing and state.settings is not None:
        settings = replace(settings, briefing=state.settings.briefing)
    if state.shown.revealed:
        revealed = [policy.deferred[name] for name in state.shown.revealed if name in policy.deferred]
        settings = replace(settings, tools=(*settings.tools, *revealed))
    return settings


def _wants_trim(state: ModelState, policy: Policy, reason: TrimReason) -> bool:
    """Whether the manager has something to cut. It gets one chance after each message."""
    if state.trim.done_since_last_message:
        return False
    return plan_for(state, policy, reason) is not None
