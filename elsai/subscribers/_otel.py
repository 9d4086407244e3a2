"""Events as OpenTelemetry spans and metrics, in the GenAI semantic conventions.

Everything is taken from the events, times included, so replaying an old log gives its original trace.
"""

import threading
from datetime import datetime
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from attrs import define, field

from elsai.core import events as e
from elsai.core.frozen import to_json
from elsai.core.messages import Json, Message, result_text, tool_uses
from elsai.errors import missing_extra_error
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
_MARKED = (e.BeforeRetryEvent, e.AfterTrimEvent, e.InterruptEvent, e.AnswerEvent, e.CancelRequestedEvent)
_tool_spans: "WeakValueDictionary[e.Parent, Span]" = WeakValueDictionary()  # where sub-agents' spans belong


@define
class _Trace:
    last: datetime
    name: str | None = None
    model: str | None = None
    root: "Span | None" = None
    call: e.BeforeModelCallEvent | None = None
    tools: "dict[int, Span]" = field(factory=dict)
    unsettled: set[int] = field(factory=set)  # calls with neither a result nor a question
    asked: bool = False


class OpenTelemetrySubscriber:
    """A span for each invocation, model call and tool call. Content is left out unless `content` is true.

    The providers default to the global ones. A pause ends the invocation's span, and a resume begins another.
    """

    def __init__(
        self, tracer_provider: Any = None, meter_provider: Any = None, *, content: bool = False
    ) -> None:
        self._tracer, self._content = trace.get_tracer("elsai", tracer_provider=tracer_provider), content
        meter = metrics.get_meter("elsai", meter_provider=meter_provider)
        self._tokens = meter.create_histogram("gen_ai.client.token.usage", "{token}", "Tokens used")
        self._seconds = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", "Time of a model call"
        )
        self._traces: dict[str, _Trace] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        """End the spans of runs that were left unfinished."""
        with self._lock:
            for run in self._traces.values():
                _end(run)

    def __call__(self, event: e.Event) -> None:
        with self._lock:
            known = self._traces.pop(event.session_id, None)
            run = self._traces[event.session_id] = known or _Trace(event.time)
            if len(self._traces) > _MAX_LOGS:
                _end(self._traces.pop(next(iter(self._traces))))
            if isinstance(event, e.BeforeInvocationEvent | e.ResumedEvent):
                _end(run)
                self._begin(run, event)
            run.last = event.time
            self._take(run, event)
            if isinstance(event, e.AfterInvocationEvent) or (run.asked and not run.unsettled):
                _end(run)

    def _begin(self, run: _Trace, event: e.Event) -> "Span":
        run.name = getattr(event, "agent_name", run.name)
        parent = (
            _tool_spans.get(event.parent)
            if isinstance(event, e.BeforeInvocationEvent) and event.parent
            else None
        )
        attributes = {"gen_ai.agent.name": run.name, "elsai.invocation": event.invocation}
        run.root = self._span("invoke_agent", run.name, parent, event, attributes)
        return run.root

    def _take(self, run: _Trace, event: e.Event) -> None:
        match event:
            case e.MessageAddedEvent():
                run.unsettled = set(range(len(tool_uses(event.message))))
                if self._content and run.root is not None and event.message["role"] == "user":
                    run.root.add_event(
                        "message", {"gen_ai.input.messages": _json(event.message)}, _ns(event.time)
                    )
            case e.BeforeModelCallEvent():
                run.call = event
                run.model = event.settings.model if event.settings and not event.summary else run.model
            case e.AfterModelCallEvent() if run.call is not None:
                self._model_call(run, run.call, event)
            case e.ToolStartedEvent():
                run.tools[event.call] = _tool_spans[e.Parent(event.session_id, event.seq)] = self._tool(
                    run, event
                )
            case e.AfterToolCallEvent():
                span = run.tools.pop(event.call, None) or self._tool(run, event)
                span.set_attribute("elsai.outcome", event.outcome)
                if self._content:
                    span.set_attribute("gen_ai.tool.call.result", result_text(event.result))
                failed = event.result.get("status") == "error"
                self._finish(span, event, "tool_error" if failed else None, result_text(event.result))
                run.unsettled.discard(event.call)
            case e.InterruptEvent():
                if (waiting := run.tools.pop(event.call, None)) is not None:
                    waiting.end(_ns(event.time))
                run.asked = True
                run.unsettled.discard(event.call)
            case e.AfterInvocationEvent(error=error):
                root, run.root = run.root or self._begin(run, event), None
                root.set_attribute("gen_ai.response.finish_reasons", [event.stop_reason])
                self._finish(root, event, error.type if error else None, str(error))
        if isinstance(event, _MARKED) and run.root is not None:
            run.root.add_event(type(event).__name__, {"elsai.seq": event.seq}, _ns(event.time))

    def _model_call(self, run: _Trace, before: e.BeforeModelCallEvent, after: e.AfterModelCallEvent) -> None:
        named = (before.settings.model if before.settings else run.model) or after.model_id or "unknown"
        provider, _, model = named.partition(":")
        shared = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or named,
            "gen_ai.response.model": after.model_id or named,
        }
        attributes: dict[str, Any] = {name: after.usage.get(key) for key, name in _USAGE.items()}
        attributes["gen_ai.response.finish_reasons"] = [after.stop_reason]
        if self._content and after.message is not None:
            attributes["gen_ai.output.messages"] = _json(after.message, finish_reason=after.stop_reason)
        span = self._span(
            "chat", model or named, run.root or self._begin(run, before), before, shared | attributes
        )
        self._finish(span, after, after.error.type if after.error else None, str(after.error))
        self._seconds.record(
            after.latency_ms / 1000, shared | ({"error.type": after.error.type} if after.error else {})
        )
        for kind in ("input", "output") if after.usage else ():
            self._tokens.record(after.usage.get(f"{kind}Tokens", 0), shared | {"gen_ai.token.type": kind})
        run.call = None

    def _tool(self, run: _Trace, event: e.ToolStartedEvent | e.AfterToolCallEvent) -> "Span":
        use = event.tool_use
        attributes = {
            "gen_ai.tool.name": use["name"],
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": use["toolUseId"],
            "gen_ai.tool.call.arguments": to_json(use["input"]) if self._content else None,
        }
        return self._span("execute_tool", use["name"], run.root or self._begin(run, event), event, attributes)

    def _span(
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
            start_time=_ns(event.time),
        )

    def _finish(self, span: "Span", event: e.Event, error_type: str | None, message: str) -> None:
        if error_type is not None:
            span.set_attribute("error.type", error_type)
            span.set_status(trace.StatusCode.ERROR, message if self._content else None)
        span.end(_ns(event.time))


def _end(run: _Trace) -> None:
    for span in (*run.tools.values(), run.root):
        if span is not None:
            span.end(_ns(run.last))
    run.root, run.call, run.tools, run.asked = None, None, {}, False


def _ns(time: datetime) -> int:
    return to_micros(time) * 1000


def _json(message: Message, **extra: str) -> str:
    parts = []
    for block in message["content"]:
        if use := block.get("toolUse"):
            parts.append(
                {"type": "tool_call", "id": use["toolUseId"], "name": use["name"], "arguments": use["input"]}
            )
        elif result := block.get("toolResult"):
            parts.append(
                {"type": "tool_call_response", "id": result["toolUseId"], "response": result_text(result)}
            )
        elif kind := next((kind for kind in ("text", "reasoning") if kind in block), None):
            parts.append({"type": kind, "content": block[kind]})
    return to_json([{"role": message["role"], "parts": parts, **extra}])
