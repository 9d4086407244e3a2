"""An event in a few words, for the terminal and the viewer."""

import math
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

import attrs

from elsai._util.text import brief, printable
from elsai.core import events as e
from elsai.core.data.durations import in_words
from elsai.core.data.frozen import to_json
from elsai.core.data.limits import BUDGET_IS_SPENT
from elsai.core.data.messages import result_text, transcript
from elsai.core.data.metrics import Metrics
from elsai.core.data.verdicts import Approve, Ruling
from elsai.core.summary import has_an_error


class Tone(StrEnum):
    """How much attention an event deserves."""

    ERROR = "error"
    WARNING = "warning"
    TRANSITION = "transition"
    PLAIN = "plain"
    QUIET = "quiet"  # it repeats what another event says


_ANSI_STYLES = {Tone.ERROR: "31", Tone.WARNING: "33", Tone.TRANSITION: "36", Tone.QUIET: "2"}
_TRANSITIONS = (
    e.BeforeInvocationEvent,
    e.AfterInvocationEvent,
    e.BeforeToolsEvent,
    e.AfterToolsEvent,
    e.HandoffEvent,
)
_WARNINGS = (
    e.BeforeRetryEvent,
    e.AfterTrimEvent,
    e.InterruptEvent,
    e.CancelRequestedEvent,
    e.ResumedEvent,
    e.RewoundEvent,
    e.StepsSetAsideEvent,
    e.SubAgentSuspendedEvent,
    e.WaitStartedEvent,
)
_REPEATS = (e.MessageAddedEvent, e.MessageTakenEvent, e.BeforeToolCallEvent, e.VerdictEvent)
_TELL_OF_A_MISS = ("expired", "unused", "unused_signals")
_NOTHING: tuple[object, ...] = (None, "", (), [])
_AS_BEFORE = ", with add_prompt as before"
_BY_KEYWORD = ("keep", "add_prompt", "hide_tools", "tool_choice")
_ERROR_WIDTH = 300  # an error gets at least this much room


def line(
    event: e.Event,
    *,
    seconds: float | None = None,
    colour: bool = False,
    width: int = 100,
    is_rewound: bool = False,
) -> str:
    """Give an event's row in a timeline."""
    clock = "" if seconds is None else f" {seconds:8.3f}s"
    name = brief(e.type_name(event).removesuffix("Event"), 40)
    mark = "(rewound) " if is_rewound else ""
    row = f"{event.seq:>4}{clock}  {event.phase:<14}  {name:<16}  {mark}{summary(event, width - len(mark))}"
    text = printable(row.rstrip())
    return styled(text, Tone.QUIET if is_rewound else tone(event)) if colour else text


def styled(text: str, how: Tone) -> str:
    """Colour text for a terminal."""
    style = _ANSI_STYLES.get(how)
    return text if style is None else f"\x1b[{style}m{text}\x1b[0m"


def tone(event: e.Event) -> Tone:
    """Say how much attention an event deserves."""
    if has_an_error(event):
        return Tone.ERROR
    if isinstance(event, _WARNINGS) or getattr(event, "rulings", None) or getattr(event, "fallbacks", None):
        return Tone.WARNING
    if any(getattr(event, name, None) for name in _TELL_OF_A_MISS):
        return Tone.WARNING
    if isinstance(event, _TRANSITIONS):
        return Tone.TRANSITION
    return Tone.QUIET if isinstance(event, _REPEATS) else Tone.PLAIN


def summary(event: e.Event, width: int = 100) -> str:
    """Say in one line what happened."""
    if tone(event) is Tone.ERROR:
        width = max(width, _ERROR_WIDTH)
    return brief(_words(event), width)


def call_text(tool_use: Mapping[str, Any]) -> str:
    """Write a tool call as a function call."""
    arguments = tool_use.get("invalidInput") or to_json(tool_use["input"])
    return f"{call_name(tool_use)}({arguments})"


def call_name(tool_use: Mapping[str, Any]) -> str:
    """Name a call: by its tool, and if it is a workflow's step, first by that."""
    return f"step {tool_use['step']}: {tool_use['name']}" if "step" in tool_use else str(tool_use["name"])


def wait_text(wait: e.WaitStartedEvent) -> str:
    """Say which call waits, for what and until when. The deadline comes early, so that it is not cut off."""
    call = brief(f"step {wait.tool_use['step']}" if "step" in wait.tool_use else wait.tool_use["name"], 40)
    until = "" if wait.until is None else f" until {in_words(wait.until)}"
    where = f" (log {wait.child})" if wait.child else ""
    if wait.error is not None:
        return f"{call} waits{until} to try again{where}, since try {wait.attempt} failed: {wait.error}"
    if wait.signal is None:
        return f"{call} sleeps{until}{where}"
    if wait.client:
        return f"{call} waits{until} for its client's result, as the signal {to_json(wait.signal)}{where}"
    return f"{call} waits{until} for the signal {to_json(wait.signal)}{where}"


def _is_a_question(tool_use: Mapping[str, Any]) -> bool:
    return "step" in tool_use and tool_use["name"] == "ask"


def duration(milliseconds: float) -> str:
    """Write a time in the unit that suits it."""
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def dollars(amount: float) -> str:
    """Write a cost, with enough digits to tell a small one from none."""
    digits = 2 if amount == 0 or amount >= 1 else max(4, 1 - math.floor(math.log10(amount)))
    return f"${amount:,.{digits}f}"


def cost_text(metrics: Metrics) -> str | None:
    """Write what an account has cost, if it has had a model call and that is known."""
    return dollars(metrics.cost) if metrics.by_model and metrics.cost is not None else None


def _words(event: e.Event) -> str:
    """Say what an event holds, for people."""
    match event:
        case e.BeforeInvocationEvent(messages=messages, parent=parent):
            origin = f"(from log {parent.session_id}) " if parent else ""
            return ("(going on) " if event.goes_on else origin) + transcript(messages[-1:])
        case e.AfterInvocationEvent(shared_limit=True) if event.stop_reason != BUDGET_IS_SPENT:
            return f"{event.stop_reason}, shared with its caller"
        case e.AfterInvocationEvent():
            unused = ", ".join(map(to_json, event.unused_signals))
            return str(event.error or event.stop_reason) + (unused and f"; unused signals: {unused}")
        case e.MessageAddedEvent() | e.MessageReceivedEvent():
            return transcript([event.message])
        case e.LabelledEvent():
            return labels_text(event.labels, event.removed)
        case e.FilesChangedEvent():
            return _files_words(event)
        case e.FeedbackEvent():
            return feedback_text(event.about, event.name, event.score, event.comment)
        case e.MessageTakenEvent():
            return f"the message of event {event.received}"
        case e.BeforeModelCallEvent():
            return _request_words(event)
        case e.AfterModelCallEvent():
            return _reply_words(event)
        case e.ToolStartedEvent(approved_by=str(question_id)):
            return f"{call_text(event.tool_use)}, by the standing approval of {question_id}"
        case e.BeforeToolCallEvent() | e.ToolStartedEvent():
            return call_text(event.tool_use)
        case e.AfterToolCallEvent():
            return _result_words(event)
        case e.InterruptEvent():
            asker = f" (log {event.child})" if event.child else ""
            about = (
                f"step {event.tool_use.get('step')}:"
                if event.kind == "question"
                else call_text(event.tool_use)
            )
            expiry = "" if event.expires is None else f", until {in_words(event.expires)}"
            return f"{event.id}{asker}{expiry}: {about} {event.reason}"
        case e.WaitStartedEvent():
            return f"{event.id}: {wait_text(event)}"
        case e.WaitEndedEvent(by="signal"):
            return f"{event.id}: the signal came, with {to_json(event.value)}"
        case e.WaitEndedEvent():
            return f"{event.id}: its time has come"
        case e.SignalReceivedEvent():
            return f"{'(unused) ' if event.unused else ''}{to_json(event.name)}: {to_json(event.value)}"
        case e.SubAgentPausedEvent():
            return f"{call_name(event.tool_use)} (log {event.child}) waits again"
        case e.AnswerEvent(expired=True):
            return f"{event.id}: expired"
        case e.AnswerEvent(answer=Approve(always=always)):
            return f"{event.id}: approved, and always for this {always}"
        case e.AnswerEvent(approved_by=str(question_id)):
            return f"{event.id}: approved, by the standing approval of {question_id}"
        case e.AnswerEvent(answer=bool(approved)) if _is_a_question(event.tool_use):
            return f"{event.id}: {'yes' if approved else 'no'}"
        case e.AnswerEvent(answer=bool(approved)):
            return f"{event.id}: {'approved' if approved else 'denied'}"
        case e.AnswerEvent():
            return f"{event.id}: {_verdict_words(event.answer)}"
        case e.SubAgentSuspendedEvent():
            return call_text(event.tool_use)
        case e.CancelRequestedEvent(out_of_time=True):
            return "its time is up"
        case e.ResumedEvent() if event.without_hooks:
            return f"without {', '.join(event.without_hooks)}"
        case e.HandoffEvent():
            return f"{event.source or 'the first agent'} → {event.to}"
        case e.StepsRequestedEvent():
            return ", ".join(step.name for step in event.steps)
        case e.StepsSetAsideEvent():
            return f"the code has changed: {', '.join(event.steps)}"
        case e.WorkflowEndedEvent():
            return str(event.error or event.text or event.output or "")
        case e.BeforeTrimEvent():
            return event.reason
        case e.AfterTrimEvent():
            return _trim_words(event)
        case e.BeforeRetryEvent():
            return f"attempt {event.attempt} failed; waiting {duration(event.delay * 1000)}"
        case e.VerdictEvent(error=None):
            rulings = map(_ruling_words, event.rulings)
            return f"on {event.subject}: {'; '.join(rulings) or 'no objection'}"
        case e.VerdictEvent():
            return f"on {event.subject}: {event.failed_hook or 'hooks'} failed: {event.error}"
        case e.HistoryReplacedEvent():
            return f"{len(event.messages)} messages"
        case e.RewoundEvent():
            return _rewind_words(event)
        case e.StateChangedEvent():
            changes = [f"{key} = {to_json(value)}" for key, value in event.changes.items()]
            deletions = [f"deleted {key}" for key in event.deleted]
            return ", ".join(changes + deletions)
        case e.ForkedEvent():
            return f"from log {event.source}"
        case e.UnknownEvent():
            return f"(from a newer release) {to_json(event.data)}"
    return ""


def labels_text(labels: Mapping[str, str], removed: Iterable[str]) -> str:
    """Give a change of labels in words."""
    return ", ".join(
        [*(f"{key}={value}" for key, value in labels.items()), *(f"no {key}" for key in removed)]
    )


def feedback_text(invocation: int, name: str, score: float | None, comment: str | None) -> str:
    """Give feedback in words."""
    what = "takes back the score of" if score is None else f"gives {score:g} to"
    return f"{name} {what} invocation {invocation}" + (f": {comment}" if comment else "")


def _rewind_words(event: e.RewoundEvent) -> str:
    words = f"to before invocation {event.before}, which discards events {event.since} to {event.seq - 1}"
    names = ", ".join(dict.fromkeys(call.name for call in event.recorded))
    return f"{words}; not undone: {names}" if names else words


def _request_words(event: e.BeforeModelCallEvent) -> str:
    parts = []
    if event.summary:
        parts.append("summary")
    if event.settings and event.settings.model:
        parts.append(event.settings.model)
    if event.attempt > 1:
        parts.append(f"attempt {event.attempt}")
    return ", ".join(parts)


def _reply_words(event: e.AfterModelCallEvent) -> str:
    parts = [f"{fallback.model_id} failed ({fallback.error.type})" for fallback in event.fallbacks]
    parts.append(str(event.error or event.stop_reason))
    if usage := event.usage:
        parts.append(f"{usage.get('inputTokens', 0)} in, {usage.get('outputTokens', 0)} out")
    if event.cost:
        parts.append(dollars(event.cost))
    elif event.estimate is not None:
        parts.append(f"about {dollars(event.estimate)}")
    parts.append(duration(event.latency_ms))
    return ", ".join(parts)


def _result_words(event: e.AfterToolCallEvent) -> str:
    how = duration(event.duration_ms) if event.outcome == "ran" else event.outcome
    if event.child:
        how += f", log {event.child}"
    failed = "failed: " if has_an_error(event) else ""
    return f"{call_name(event.tool_use)} ({how}) → {failed}{result_text(event.result)}"


def _trim_words(event: e.AfterTrimEvent) -> str:
    parts = []
    if count := sum(stop - start for start, stop in event.plan.drop):
        parts.append(f"{'summarised' if event.summary else 'dropped'} {count} messages")
    if event.plan.shorten:
        parts.append(f"shortened {len(event.plan.shorten)} results")
    return ", ".join(parts)


def _ruling_words(ruling: Ruling) -> str:
    hook = f"its caller's {ruling.hook}" if ruling.inherited else ruling.hook
    return f"{hook}: {_verdict_words(ruling.verdict)}{_AS_BEFORE if ruling.repeats else ''}"


def _verdict_words(verdict: Any) -> str:
    if isinstance(verdict, dict):
        return f"(from a newer release) {to_json(verdict)}"
    given = {
        name: value for name, value in attrs.asdict(verdict, recurse=False).items() if value not in _NOTHING
    }
    words = [
        f"{name}={to_json(value)}" if name in _BY_KEYWORD else to_json(value) for name, value in given.items()
    ]
    return f"{type(verdict).__name__}({', '.join(words)})"


def _files_words(event: e.FilesChangedEvent) -> str:
    if event.previous is None:
        return f"the first snapshot, with {event.count:,} in all"
    cause = {"call": f"by {event.tool}", "rewind": "by the rewind", "outside": "from outside"}[event.cause]
    return f"{cause}: {paths_text(event)}"


def paths_text(event: e.FilesChangedEvent) -> str:
    """Name what has changed."""
    more = event.count - len(event.paths)
    return ", ".join(event.paths) + (f" and {more:,} more" if more > 0 else "")
