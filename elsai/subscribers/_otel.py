"""Events as OpenTelemetry spans and metrics, in the GenAI semantic conventions.

Everything is taken from the events, times included, so replaying an old log gives its original trace.
"""

from collections import OrderedDict
from datetime import datetime
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from attrs import define, field

from elsai._threads import ForkSafeLock
from elsai.core import events as e
from elsai.core.frozen import to_json
from elsai.core.messages import Json, Message, result_text, tool_uses
from elsai.errors import missing_extra_error
from elsai.replay._walk import Moment, Walker
from elsai.stores._rows import to_micros

try:
    from opentelemetry import metrics, trace
except ImportError:
    raise missing_extra_error("otel", "OpenTelemetrySubscriber") from None

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_MAX_LOGS = 10_000  # whose model and agent names are remembered
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-responses": "openai",
}
_USAGE = {
    "inputTokens": "gen_ai.usage.input_tokens",
    "outputTokens": "gen_ai.usage.output_tokens",
    "cacheReadInputTokens": "gen_ai.usage.cache_read.input_tokens",
    "cacheWriteInputTokens": "gen_ai.usage.cache_creation.input_tokens",
}
_MARKED_ON_ROOT = (
    e.BeforeRetryEvent,
    e.AfterTrimEvent,
    e.InterruptEvent,
    e.AnswerEvent,
    e.CancelRequestedEvent,
)
_tool_spans: "WeakValueDictionary[e.Parent, Span]" = WeakValueDictionary()  # where sub-agents' spans belong


@define
class _Trace:
    """What is known of one log's run."""

    last_time: datetime
    walker: Walker = field(factory=Walker)
    agent_name: str | None = None
    model: str | None = None
    root: "Span | None" = None
    tool_spans: "dict[int, Span]" = field(factory=dict)
    busy_calls: set[int] = field(factory=set)  # those with neither a result nor a question
    has_asked: bool = False

    @property
    def is_paused(self) -> bool:
        return self.has_asked and not self.busy_calls

    def end_open_spans(self) -> None:
        """End them at the last sign of life."""
        for span in (*self.tool_spans.values(), self.root):
            if span is not None:
                span.end(_nanoseconds(self.last_time))
        self.root = None
        self.tool_spans = {}
        self.has_asked = False


class OpenTelemetrySubscriber:
    """A span for each invocation, model call and tool call. Content is left out unless `content` is true.

    The providers default to the global ones. A pause ends the invocation's span, and a resume begins another.
    """

    def __init__(
        self, tracer_provider: Any = None, meter_provider: Any = None, *, content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("elsai", tracer_provider=tracer_provider)
        self._with_content = content
        meter = metrics.get_meter("elsai", meter_provider=meter_provider)
        self._tokens = meter.create_histogram("gen_ai.client.token.usage", "{token}", "Tokens used")
        self._seconds = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", "Time of a model call"
        )
        self._traces: OrderedDict[str, _Trace] = OrderedDict()
        self._lock = ForkSafeLock()

    def close(self) -> None:
        """End the spans of runs that were left unfinished."""
        with self._lock:
            for run in self._traces.values():
                run.end_open_spans()

    def __call__(self, event: e.Event) -> None:
        """Begin and end the spans that the event does."""
        with self._lock:
            run = self._trace_of(event)
            if isinstance(event, e.BeforeInvocationEvent | e.ResumedEvent):
                run.end_open_spans()
                self._root_of(run, event)
            run.last_time = event.time
            self._take(run, run.walker.step(event))
            if isinstance(event, e.AfterInvocationEvent) or run.is_paused:
                run.end_open_spans()

    def _trace_of(self, event: e.Event) -> _Trace:
        """Give the trace of an event's log, and forget the one that has been quiet longest if need be."""
        if event.session_id not in self._traces:
            self._traces[event.session_id] = _Trace(event.time)
        self._traces.move_to_end(event.session_id)
        if len(self._traces) > _MAX_LOGS:
            _, forgotten = self._traces.popitem(last=False)
            forgotten.end_open_spans()
        return self._traces[event.session_id]

    def _root_of(self, run: _Trace, event: e.Event) -> "Span":
        """Give the invocation's span, which begins at this event if it has not yet."""
        if run.root is None:
            parent = None
            if isinstance(event, e.BeforeInvocationEvent):
                run.agent_name = event.agent_name
                parent = None if event.parent is None else _tool_spans.get(event.parent)
            attributes = {"gen_ai.agent.name": run.agent_name, "elsai.invocation": event.invocation}
            run.root = self._start_span("invoke_agent", run.agent_name, parent, event, attributes)
        return run.root

    def _take(self, run: _Trace, moment: Moment) -> None:
        event = moment.event
        opening = None if moment.closed is None else moment.closed.opening
        match event:
            case e.MessageAddedEvent():
                self._on_message(run, event)
            case e.BeforeModelCallEvent(settings=settings, summary=None) if settings is not None:
                run.model = settings.model
            case e.AfterModelCallEvent() if isinstance(opening, e.BeforeModelCallEvent):
                self._on_model_call(run, opening, event)
            case e.ToolStartedEvent():
                span = self._start_tool_span(run, event)
                run.tool_spans[event.call] = span
                _tool_spans[e.Parent(event.session_id, event.seq)] = span
            case e.AfterToolCallEvent():
                self._on_result(run, event)
            case e.InterruptEvent():
                if event.call in run.tool_spans:
                    run.tool_spans.pop(event.call).end(_nanoseconds(event.time))
                run.has_asked = True
                run.busy_calls.discard(event.call)
            case e.AfterInvocationEvent(error=error):
                root = self._root_of(run, event)
                root.set_attribute("gen_ai.response.finish_reasons", [event.stop_reason])
                self._end_span(root, event, error.type if error else None, str(error))
                run.root = None
        if isinstance(event, _MARKED_ON_ROOT) and run.root is not None:
            run.root.add_event(type(event).__name__, {"elsai.seq": event.seq}, _nanoseconds(event.time))

    def _on_message(self, run: _Trace, event: e.MessageAddedEvent) -> None:
        run.busy_calls = set(range(len(tool_uses(event.message))))
        if self._with_content and run.root is not None and event.message["role"] == "user":
            attributes = {"gen_ai.input.messages": _message_json(event.message)}
            run.root.add_event("message", attributes, _nanoseconds(event.time))

    def _on_model_call(
        self, run: _Trace, before: e.BeforeModelCallEvent, after: e.AfterModelCallEvent
    ) -> None:
        requested = before.settings.model if before.settings else run.model
        full_name = requested or after.model_id or "unknown"
        provider, _, model_id = full_name.partition(":")
        model = model_id or full_name
        identity = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
            "gen_ai.response.model": after.model_id or full_name,
        }
        attributes: dict[str, Any] = {name: after.usage.get(key) for key, name in _USAGE.items()}
        attributes["gen_ai.response.finish_reasons"] = [after.stop_reason]
        if self._with_content and after.message is not None:
            attributes["gen_ai.output.messages"] = _message_json(
                after.message, finish_reason=after.stop_reason
            )
        span = self._start_span("chat", model, self._root_of(run, before), before, identity | attributes)
        self._end_span(span, after, after.error.type if after.error else None, str(after.error))

        failure = {} if after.error is None else {"error.type": after.error.type}
        self._seconds.record(after.latency_ms / 1000, identity | failure)
        if after.usage:
            for kind in ("input", "output"):
                self._tokens.record(
                    after.usage.get(f"{kind}Tokens", 0), identity | {"gen_ai.token.type": kind}
                )

    def _on_result(self, run: _Trace, event: e.AfterToolCallEvent) -> None:
        span = run.tool_spans.pop(event.call, None) or self._start_tool_span(run, event)
        text = result_text(event.result)
        span.set_attribute("elsai.outcome", event.outcome)
        if self._with_content:
            span.set_attribute("gen_ai.tool.call.result", text)
        has_failed = event.result.get("status") == "error"
        self._end_span(span, event, "tool_error" if has_failed else None, text)
        run.busy_calls.discard(event.call)

    def _start_tool_span(self, run: _Trace, event: e.ToolStartedEvent | e.AfterToolCallEvent) -> "Span":
        use = event.tool_use
        attributes = {
            "gen_ai.tool.name": use["name"],
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": use["toolUseId"],
            "gen_ai.tool.call.arguments": to_json(use["input"]) if self._with_content else None,
        }
        return self._start_span("execute_tool", use["name"], self._root_of(run, event), event, attributes)

    def _start_span(
        self, operation: str, subject: str | None, parent: "Span | None", event: e.Event, attributes: Json
    ) -> "Span":
        common = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": event.session_id,
            "elsai.seq": event.seq,
        }
        return self._tracer.start_span(
            f"{operation} {subject or ''}".strip(),
            None if parent is None else trace.set_span_in_context(parent),
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            {name: value for name, value in {**common, **attributes}.items() if value is not None},
            start_time=_nanoseconds(event.time),
        )

    def _end_span(self, span: "Span", event: e.Event, error_type: str | None, message: str) -> None:
        if error_type is not None:
            span.set_attribute("error.type", error_type)
            span.set_status(trace.StatusCode.ERROR, message if self._with_content else None)
        span.end(_nanoseconds(event.time))


def _nanoseconds(time: datetime) -> int:
    return to_micros(time) * 1000


def _message_json(message: Message, **extra: str) -> str:
    """Write a message in the form that the conventions give. Images and documents are left out."""
    parts = [part for block in message["content"] if (part := _part_of(block)) is not None]
    return to_json([{"role": message["role"], "parts": parts, **extra}])


def _part_of(block: Json) -> dict[str, Any] | None:
    if use := block.get("toolUse"):
        return {"type": "tool_call", "id": use["toolUseId"], "name": use["name"], "arguments": use["input"]}
    if result := block.get("toolResult"):
        return {"type": "tool_call_response", "id": result["toolUseId"], "response": result_text(result)}
    for kind in ("text", "reasoning"):
        if kind in block:
            return {"type": kind, "content": block[kind]}
    return None
