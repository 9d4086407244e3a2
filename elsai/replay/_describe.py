"""An event in a few words, for the terminal and the viewer."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from elsai._text import brief, printable
from elsai.core import events as e
from elsai.core.frozen import to_json
from elsai.core.messages import result_text, transcript

Tone = Literal["error", "warning", "transition", "plain", "quiet"]

_STYLES = {"error": "31", "warning": "33", "transition": "36", "quiet": "2"}
_TRANSITIONS = (e.BeforeInvocationEvent, e.AfterInvocationEvent, e.BeforeToolsEvent, e.AfterToolsEvent)
_WARNINGS = (e.BeforeRetryEvent, e.AfterTrimEvent, e.InterruptEvent, e.CancelRequestedEvent, e.ResumedEvent)


def line(event: e.Event, *, seconds: float | None = None, colour: bool = False, width: int = 100) -> str:
    """One row of a timeline."""
    clock = "" if seconds is None else f" {seconds:8.3f}s"
    name = brief(e.type_name(event).removesuffix("Event"), 40)
    text = printable(
        f"{event.seq:>4}{clock}  {event.phase:<14}  {name:<16}  {summary(event, width)}".rstrip()
    )
    style = _STYLES.get(tone(event)) if colour else None
    return f"\x1b[{style}m{text}\x1b[0m" if style else text


def tone(event: e.Event) -> Tone:
    if getattr(event, "error", None) or getattr(event, "result", {}).get("status") == "error":
        return "error"
    if isinstance(event, _WARNINGS) or getattr(event, "rulings", None) or getattr(event, "fallbacks", None):
        return "warning"
    if isinstance(event, _TRANSITIONS):
        return "transition"
    return (
        "quiet"
        if isinstance(event, e.MessageAddedEvent | e.BeforeToolCallEvent | e.VerdictEvent)
        else "plain"
    )


def summary(event: e.Event, width: int = 100) -> str:
    return brief(_words(event), max(width, 300) if tone(event) == "error" else width)


def call_text(use: Mapping[str, Any]) -> str:
    return f"{use['name']}({use.get('invalidInput') or to_json(use['input'])})"


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def _words(event: e.Event) -> str:
    match event:
        case e.BeforeInvocationEvent(messages=messages, parent=parent):
            return (f"(from log {parent.session_id}) " if parent else "") + transcript(messages[-1:])
        case e.AfterInvocationEvent():
            return str(event.error or event.stop_reason)
        case e.MessageAddedEvent():
            return transcript([event.message])
        case e.BeforeModelCallEvent(settings=settings):
            parts = ["summary" if event.summary else "", settings.model if settings else ""]
            return ", ".join(filter(None, [*parts, f"attempt {event.attempt}" if event.attempt > 1 else ""]))
        case e.AfterModelCallEvent():
            return _reply(event)
        case e.BeforeToolCallEvent() | e.ToolStartedEvent():
            return call_text(event.tool_use)
        case e.AfterToolCallEvent(result=result):
            how = duration(event.duration_ms) if event.outcome == "ran" else event.outcome
            how += f", log {event.child}" if event.child else ""
            failed = "failed: " if result.get("status") == "error" else ""
            return f"{event.tool_use['name']} ({how}) → {failed}{result_text(result)}"
        case e.InterruptEvent(child=child):
            return (
                f"{event.id}{f' (log {child})' if child else ''}: {call_text(event.tool_use)} {event.reason}"
            )
        case e.AnswerEvent(answer=bool(approved)):
            return f"{event.id}: {'approved' if approved else 'denied'}"
        case e.AnswerEvent():
            return f"{event.id}: {_verdict(event.answer)}"
        case e.BeforeTrimEvent():
            return event.reason
        case e.AfterTrimEvent(plan=plan):
            count = sum(stop - start for start, stop in plan.drop)
            cut = f"{'summarised' if event.summary else 'dropped'} {count} messages" if count else ""
            return ", ".join(
                filter(None, [cut, f"shortened {len(plan.shorten)} results" * bool(plan.shorten)])
            )
        case e.BeforeRetryEvent():
            return f"attempt {event.attempt} failed; waiting {duration(event.delay * 1000)}"
        case e.VerdictEvent(error=None):
            verdicts = "; ".join(f"{ruling.hook}: {_verdict(ruling.verdict)}" for ruling in event.rulings)
            return f"on {event.subject}: {verdicts or 'no objection'}"
        case e.VerdictEvent():
            return f"on {event.subject}: {event.failed_hook or 'hooks'} failed: {event.error}"
        case e.HistoryReplacedEvent():
            return f"{len(event.messages)} messages"
        case e.StateChangedEvent():
            sets = [f"{key} = {to_json(value)}" for key, value in event.changes.items()]
            return ", ".join([*sets, *(f"deleted {key}" for key in event.deleted)])
        case e.ForkedEvent():
            return f"from log {event.source}"
        case e.UnknownEvent():
            return f"(from a newer release) {to_json(event.data)}"
    return ""


def _reply(event: e.AfterModelCallEvent) -> str:
    usage = event.usage
    tokens = f"{usage.get('inputTokens', 0)} in, {usage.get('outputTokens', 0)} out" if usage else ""
    fallbacks = [f"{fallback.model_id} failed ({fallback.error.type})" for fallback in event.fallbacks]
    return ", ".join(
        filter(None, [*fallbacks, str(event.error or event.stop_reason), tokens, duration(event.latency_ms)])
    )


def _verdict(verdict: Any) -> str:
    values = [to_json(value) for value in attrs.astuple(verdict, recurse=False) if value not in (None, "")]
    return f"{type(verdict).__name__}({', '.join(values)})"
