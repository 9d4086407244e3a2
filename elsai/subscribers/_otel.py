"""Events as OpenTelemetry spans and metrics, in the GenAI semantic conventions.

Spans are made from the events, times included, so replaying an old log gives its original trace.
"""

from collections import OrderedDict
from datetime import datetime
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, WeakValueDictionary

from attrs import define, field

from elsai._concurrency.fork import ForkSafeLock
from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Json, result_text, tool_uses
from elsai.core.data.model import Failure, ModelRequest
from elsai.core.evolve import evolve
from elsai.core.loop.batch import ToolCall
from elsai.core.request import request_of
from elsai.core.state import State
from elsai.errors import LogFormatError, missing_extra_error
from elsai.replay._walk import Moment, Walker
from elsai.runtime import labels_at
from elsai.runtime.effects.call_observers import CALL_OBSERVERS
from elsai.stores._sql.rows import to_micros
from elsai.subscribers._otel_content import input_messages, output_messages, request_attributes

try:
    from opentelemetry import context, metrics, trace
except ImportError:
    raise missing_extra_error("otel", "OpenTelemetrySubscriber") from None

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_MAX_LOGS = 10_000  # whose model and agent names are remembered
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure-responses": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-responses": "openai",
    "vertex": "gcp.vertex_ai",
}
_USAGE = {
    "inputTokens": "gen_ai.usage.input_tokens",
    "outputTokens": "gen_ai.usage.output_tokens",
    "cacheReadInputTokens": "gen_ai.usage.cache_read.input_tokens",
    "cacheWriteInputTokens": "gen_ai.usage.cache_write.input_tokens",
}
_MARKED_ON_ROOT = (
    e.BeforeRetryEvent,
    e.AfterTrimEvent,
    e.InterruptEvent,
    e.AnswerEvent,
    e.CancelRequestedEvent,
    e.MessageReceivedEvent,
    e.WaitStartedEvent,
    e.WaitEndedEvent,
    e.SignalReceivedEvent,
    e.FilesChangedEvent,
)
_COME_DURING_A_SLEEP = (
    e.SignalReceivedEvent,
    e.MessageReceivedEvent,
    e.LabelledEvent,
    e.FeedbackEvent,
    e.StateChangedEvent,
    e.FilesChangedEvent,
)
_MAY_LEAD_TO_A_PAUSE = (e.InterruptEvent, e.WaitStartedEvent, e.SubAgentPausedEvent, e.AfterToolCallEvent)
_tool_spans: "WeakValueDictionary[e.Parent, Span]" = WeakValueDictionary()  # where sub-agents' spans belong
_TOKEN_BUCKETS = [4**power for power in range(14)]
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]


@define(eq=False)
class _ModelInput:
    """What an open model call was sent, once a live run has said."""

    request: ModelRequest | None = None


class _LiveCalls:
    """Joins the calls of live runs to what subscribers have made of the events that announced them."""

    def __init__(self) -> None:
        self.inputs: WeakValueDictionary[tuple[str, datetime], _ModelInput] = WeakValueDictionary()
        self.spans: WeakValueDictionary[tuple[str, str | None], Span] = WeakValueDictionary()
        self.subscribers: WeakSet[OpenTelemetrySubscriber] = WeakSet()
        self.lock = ForkSafeLock()

    def before_model_call(self, state: State) -> None:
        opening = state.current.model_call
        awaited = None if opening is None else self.inputs.get((state.session_id, opening.time))
        if awaited is not None:
            awaited.request = request_of(state)

    def in_tool_task(self, state: State, call: ToolCall) -> None:
        if (span := self.spans.get((state.session_id, call.idempotency_key))) is not None:
            context.attach(trace.set_span_in_context(span))

    def on_pause(self, state: State) -> None:
        with self.lock:
            subscribers = list(self.subscribers)
        for subscriber in subscribers:
            subscriber._on_pause(state)  # noqa: SLF001


_live_calls = _LiveCalls()
CALL_OBSERVERS.append(_live_calls)


@define
class _Trace:
    """What is known of one log's run."""

    last_time: datetime
    """Of the last sign of life."""
    last_event: tuple[int, datetime | None] | None = None
    walker: Walker = field(factory=Walker)
    agent_name: str | None = None
    model: str | None = None
    root: "Span | None" = None
    tool_spans: "dict[int, Span]" = field(factory=dict)
    busy_calls: set[int] = field(factory=set)  # those that have no result, and do not wait
    waiting_calls: set[int] = field(factory=set)  # for a person, a time or a signal
    has_waits: bool = False  # in this batch
    model_input: _ModelInput | None = None
    state: State | None = None
    """The log so far. It is kept only for content, and only while no live run says what the model is sent."""

    def fold(self, event: e.Event) -> None:
        """Keep `state` up with the log, if that has been seen from its start."""
        if event.seq == 1:
            self.state = State()
        if self.state is None:
            return
        try:
            evolve(self.state, event)
        except LogFormatError:  # some events went to no subscriber here
            self.state = None

    def take_request(self) -> ModelRequest | None:
        """Give what the open model call was sent, if that is known."""
        live = None if self.model_input is None else self.model_input.request
        self.model_input = None
        if live is not None:
            self.state = None
            return live
        if self.state is None or self.state.current.model_call is None:
            return None
        return request_of(self.state)

    @property
    def is_paused(self) -> bool:
        return bool(self.waiting_calls) and not self.busy_calls

    def begin_batch(self, calls: int) -> None:
        self.busy_calls = set(range(calls))
        self.waiting_calls = set()
        self.has_waits = False

    def follow_calls(self, event: e.Event) -> None:
        """Note which calls wait. A run may well stay for a backoff, so that call is still busy."""
        match event:
            case e.WaitStartedEvent(error=Failure()):
                self.has_waits = True
            case e.InterruptEvent() | e.WaitStartedEvent() | e.SubAgentPausedEvent():
                self.has_waits = True
                self.busy_calls.discard(event.call)
                self.waiting_calls.add(event.call)
            case e.AnswerEvent() | e.WaitEndedEvent() | e.ToolStartedEvent():
                self.waiting_calls.discard(event.call)
                self.busy_calls.add(event.call)
            case e.AfterToolCallEvent():
                self.waiting_calls.discard(event.call)
                self.busy_calls.discard(event.call)

    def end_open_spans(self) -> None:
        """End them at the last sign of life."""
        for span in (*self.tool_spans.values(), self.root):
            if span is not None:
                span.end(_nanoseconds(self.last_time))
        self.root = None
        self.tool_spans = {}


class OpenTelemetrySubscriber:
    """A span for each invocation, model call and tool call. Content is left out unless `content` is true.

    The providers default to the global ones. A pause or a sleep ends the invocation's span, and a resume
    begins another. Each try of a tool call has a span of its own.

    Spans have each label as `elsai.label.KEY`. With `content`, a `chat` span has all that the model was sent,
    but for the bytes of images and documents. Spans are made from events, so `replay(log, subscribers=[...])`
    gives an old run's trace with its original times.
    """

    def __init__(
        self, tracer_provider: Any = None, meter_provider: Any = None, *, content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("elsai", tracer_provider=tracer_provider)
        self._with_content = content
        meter = metrics.get_meter("elsai", meter_provider=meter_provider)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens used",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self._seconds = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "Time of a model call",
            explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS,
        )
        self._traces: OrderedDict[str, _Trace] = OrderedDict()
        self._lock = ForkSafeLock()
        with _live_calls.lock:
            _live_calls.subscribers.add(self)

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
            if not (run.has_waits and isinstance(event, _COME_DURING_A_SLEEP)):
                run.last_time = event.time
            run.last_event = (event.seq, event.time)
            self._take(run, run.walker.step(event))
            if self._with_content:
                run.fold(event)
            run.follow_calls(event)
            has_paused = isinstance(event, _MAY_LEAD_TO_A_PAUSE) and run.is_paused
            if isinstance(event, e.AfterInvocationEvent) or has_paused:
                run.end_open_spans()

    def _on_pause(self, state: State) -> None:
        """End the spans of a live run whose events alone did not show that it would pause."""
        with self._lock:
            run = self._traces.get(state.session_id)
            if run is not None and run.last_event == (state.seq, state.time):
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
            case e.StepsRequestedEvent():
                run.begin_batch(len(event.steps))
            case e.HandoffEvent():
                attributes = {"gen_ai.agent.name": event.to, "elsai.handoff.source": event.source}
                span = self._start_span("handoff", event.to, self._root_of(run, event), event, attributes)
                self._end_span(span, event, None, "")
            case e.RewoundEvent():
                span = self._start_span("rewind", None, None, event, {"elsai.rewind.before": event.before})
                self._end_span(span, event, None, "")
            case e.BeforeModelCallEvent():
                self._before_model_call(run, event)
            case e.AfterModelCallEvent() if isinstance(opening, e.BeforeModelCallEvent):
                self._on_model_call(run, opening, event)
            case e.ToolStartedEvent():
                span = self._start_tool_span(run, event)
                run.tool_spans[event.call] = span
                _tool_spans[e.Parent(event.session_id, event.seq)] = span
                _live_calls.spans[event.session_id, event.idempotency_key] = span
            case e.AfterToolCallEvent():
                self._on_result(run, event)
            case e.InterruptEvent() | e.WaitStartedEvent() | e.SubAgentPausedEvent():
                if event.call in run.tool_spans:
                    self._end_try(run.tool_spans.pop(event.call), event)
            case e.AfterInvocationEvent(error=error):
                root = self._root_of(run, event)
                root.set_attribute("gen_ai.response.finish_reasons", [event.stop_reason])
                self._end_span(root, event, error.type if error else None, str(error))
                run.root = None
        if isinstance(event, _MARKED_ON_ROOT) and run.root is not None:
            run.root.add_event(type(event).__name__, {"elsai.seq": event.seq}, _nanoseconds(event.time))

    def _on_message(self, run: _Trace, event: e.MessageAddedEvent) -> None:
        run.begin_batch(len(tool_uses(event.message)))
        if self._with_content and run.root is not None and event.message["role"] == "user":
            attributes = {"gen_ai.input.messages": input_messages([event.message])}
            run.root.add_event("message", attributes, _nanoseconds(event.time))

    def _before_model_call(self, run: _Trace, event: e.BeforeModelCallEvent) -> None:
        if event.settings is not None and event.summary is None:
            run.model = event.settings.model
        if self._with_content:
            run.model_input = _live_calls.inputs.setdefault((event.session_id, event.time), _ModelInput())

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
        attributes["elsai.cost"] = after.cost
        if self._with_content and after.message is not None:
            attributes["gen_ai.output.messages"] = output_messages(after.message, after.stop_reason)
        if (request := run.take_request()) is not None:
            attributes |= request_attributes(request)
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

    def _end_try(self, span: "Span", event: e.Event) -> None:
        """End the span of a call that has no result yet. A sub-agent's failed try is not its caller's."""
        if isinstance(event, e.WaitStartedEvent) and event.error is not None and event.child is None:
            span.set_attribute("elsai.attempt", event.attempt or 1)
            self._end_span(span, event, event.error.type, str(event.error))
        else:
            self._end_span(span, event, None, "")

    def _start_tool_span(self, run: _Trace, event: e.ToolStartedEvent | e.AfterToolCallEvent) -> "Span":
        use = event.tool_use
        attributes = {
            "gen_ai.tool.name": use["name"],
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": use["toolUseId"],
            "elsai.step": use.get("step"),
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
            **{f"elsai.label.{key}": value for key, value in labels_at(event).items()},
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
