"""Events in words for somebody who does not know their types. The terminal keeps the names of the API."""

from elsai._util.text import brief
from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.core.data.limits import BUDGET_IS_SPENT
from elsai.core.data.messages import Message, ToolUse, block_text, result_text, text_of, tool_uses, transcript
from elsai.replay._describe import call_name, call_text, summary

_WIDTH = 160
_NAME_WIDTH = 40
_TITLES: dict[type[e.Event], str] = {
    e.BeforeInvocationEvent: "Run began",
    e.AfterInvocationEvent: "Run stopped",
    e.MessageAddedEvent: "Message added",
    e.MessageReceivedEvent: "Message came",
    e.MessageTakenEvent: "Message taken",
    e.BeforeModelCallEvent: "Model called",
    e.AfterModelCallEvent: "Model replied",
    e.BeforeToolsEvent: "Tools began",
    e.AfterToolsEvent: "Tools ended",
    e.BeforeToolCallEvent: "Tool asked for",
    e.ToolStartedEvent: "Tool started",
    e.AfterToolCallEvent: "Tool returned",
    e.InterruptEvent: "Question",
    e.AnswerEvent: "Answer",
    e.WaitStartedEvent: "Wait began",
    e.WaitEndedEvent: "Wait ended",
    e.SignalReceivedEvent: "Signal came",
    e.SubAgentPausedEvent: "Sub-agent waits",
    e.SubAgentSuspendedEvent: "Sub-agent held",
    e.HandoffEvent: "Handoff",
    e.StepsRequestedEvent: "Steps asked for",
    e.StepsSetAsideEvent: "Steps set aside",
    e.WorkflowEndedEvent: "Workflow ended",
    e.BeforeTrimEvent: "Trim began",
    e.AfterTrimEvent: "History trimmed",
    e.BeforeRetryEvent: "Backoff began",
    e.AfterRetryEvent: "Backoff ended",
    e.VerdictEvent: "Hooks ruled",
    e.CancelRequestedEvent: "Cancel asked for",
    e.ResumedEvent: "Resumed",
    e.HistoryReplacedEvent: "History replaced",
    e.RewoundEvent: "Rewound",
    e.StateChangedEvent: "State changed",
    e.ForkedEvent: "Forked",
    e.LabelledEvent: "Labelled",
    e.FeedbackEvent: "Feedback",
    e.FilesChangedEvent: "Files changed",
}
_ENDINGS = {"end_turn": "Run finished", "error": "Run failed", "cancelled": "Run cancelled"}
_STOPS = {
    "end_turn": "finished",
    "tool_use": "asked for tools",
    "error": "failed",
    "max_tokens": "cut off at the model's limit of tokens",
    "content_filtered": "withheld by the model's provider",
    BUDGET_IS_SPENT: "its budget is spent",
}
_TRIM_REASONS = {
    "before_call": "before a model call",
    "overflow": "it was too long for the model",
    "end": "at the end of the run",
}
_ROUTINE = (
    e.MessageAddedEvent,
    e.MessageTakenEvent,
    e.BeforeModelCallEvent,
    e.BeforeToolsEvent,
    e.AfterToolsEvent,
    e.BeforeToolCallEvent,
    e.BeforeTrimEvent,
    e.AfterRetryEvent,
    e.LabelledEvent,
)


def title_of(event: e.Event) -> str:
    """Say what has happened, in two or three words."""
    match event:
        case e.BeforeInvocationEvent():
            return f"Run {event.invocation} began"
        case e.AfterInvocationEvent() if event.stop_reason in _ENDINGS:
            return _ENDINGS[event.stop_reason]
        case e.AfterModelCallEvent() if event.error is not None:
            return "Model failed"
        case e.AfterToolCallEvent() if event.result.get("status") == "error":
            return "Tool failed" if event.outcome == "ran" else f"Tool {event.outcome}"
    return _TITLES.get(type(event), e.type_name(event))


def summary_of(event: e.Event) -> str:
    """Say the rest, in one line. The commonest events come first, since a log may have very many."""
    match event:
        case e.BeforeToolsEvent() | e.AfterToolsEvent():
            return ""
        case e.MessageAddedEvent():
            return brief(transcript([event.message]), _WIDTH)
        case e.BeforeToolCallEvent() | e.ToolStartedEvent(approved_by=None):
            return brief(call_text(event.tool_use), _WIDTH)
        case e.BeforeInvocationEvent(goes_on=True):
            return "A retry of the run before."
        case e.BeforeInvocationEvent(messages=[*_, prompt]):
            return brief(text_with_attachments(prompt), _WIDTH)
        case e.AfterInvocationEvent(error=None):
            return _ending_in_words(event)
        case e.AfterModelCallEvent(error=None):
            return brief(_reply_in_words(event), _WIDTH)
        case e.AfterModelCallEvent():
            return brief(str(event.error), _WIDTH)
        case e.AfterToolCallEvent():
            return brief(f"{call_name(event.tool_use)} → {result_text(event.result)}", _WIDTH)
        case e.InterruptEvent(kind="question"):
            return brief(event.reason, _WIDTH)
        case e.InterruptEvent():
            return brief(f"{event.reason} {call_text(event.tool_use)}", _WIDTH)
        case e.WaitStartedEvent():
            return brief(f"{_name_of(event.tool_use)} {_what_it_awaits(event)}", _WIDTH)
        case e.AnswerEvent() | e.WaitEndedEvent():
            return _name_of(event.tool_use) + summary(event, _WIDTH).removeprefix(event.id)
        case e.VerdictEvent():
            return summary(event, _WIDTH).removeprefix(f"on {event.subject}: ")
        case e.BeforeTrimEvent():
            return _TRIM_REASONS[event.reason]
        case e.RewoundEvent() | e.FeedbackEvent():
            return summary(event, _WIDTH).replace(" invocation ", " run ", 1)
    return summary(event, _WIDTH)


def is_routine(event: e.Event) -> bool:
    """Whether an event only leads up to another, or repeats one, so that a first look can do without it."""
    if isinstance(event, e.VerdictEvent):
        return not event.rulings and event.error is None
    is_a_first_snapshot = isinstance(event, e.FilesChangedEvent) and event.previous is None
    return is_a_first_snapshot or isinstance(event, _ROUTINE)


def stop_in_words(stop_reason: str) -> str:
    """Say why a run or a reply has ended."""
    words = stop_reason.replace("_", " ")
    if stop_reason not in _STOPS and words.startswith("limit "):
        return f"it has reached its limit of {words.removeprefix('limit ')}"
    return _STOPS.get(stop_reason, words)


def text_with_attachments(message: Message) -> str:
    """Give a message's text, with a placeholder for each file."""
    return "\n".join(map(block_text, message["content"]))


def _name_of(call: ToolUse) -> str:
    return brief(str(call.get("step", call["name"])), _NAME_WIDTH)


def _what_it_awaits(wait: e.WaitStartedEvent) -> str:
    """Its deadline is left to the page, which knows the reader's time zone."""
    if wait.error is not None:
        return f"waits to try again, since try {wait.attempt} failed: {wait.error}"
    if wait.client:
        return "waits for its client's result"
    return "sleeps" if wait.signal is None else f"waits for the signal {to_json(wait.signal)}"


def _ending_in_words(ending: e.AfterInvocationEvent) -> str:
    parts = [] if ending.stop_reason in _ENDINGS else [stop_in_words(ending.stop_reason)]
    if ending.shared_limit and ending.stop_reason != BUDGET_IS_SPENT:
        parts.append("which it shares with its caller")
    if ending.unused_signals:
        parts.append("unused signals: " + ", ".join(map(to_json, ending.unused_signals)))
    return brief(", ".join(parts), _WIDTH)


def _reply_in_words(reply: e.AfterModelCallEvent) -> str:
    parts = [f"({fallback.model_id} failed)" for fallback in reply.fallbacks]
    if reply.stop_reason not in ("end_turn", "tool_use"):
        parts.append(f"({stop_in_words(reply.stop_reason)})")
    if reply.message is not None:
        parts.append(text_of(reply.message))
        parts += [f"→ {call_text(use)}" for use in tool_uses(reply.message)]
    return " ".join(parts)
