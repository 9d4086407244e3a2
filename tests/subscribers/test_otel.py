"""OpenTelemetry spans and metrics, live and from a replay."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from elsai import tool
from elsai.errors import ModelThrottledError
from elsai.replay import replay
from elsai.subscribers import OpenTelemetrySubscriber
from elsai.testing import tool_call
from tests.simulation import simulate
from tests.support import ADD, add, scripted

SCRIPT = [ModelThrottledError("private"), [ADD, tool_call("add", a="private")], "private"]


def telemetry(**options):
    exporter = InMemorySpanExporter()
    reader = InMemoryMetricReader()
    tracers = TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    return (
        OpenTelemetrySubscriber(tracers, MeterProvider([reader]), **options),
        exporter.get_finished_spans,
        reader,
    )


def test_spans_and_metrics_follow_the_conventions_and_a_replay_gives_the_same_times():
    subscriber, spans, reader = telemetry()
    agent, _ = scripted(*SCRIPT, name="adder", subscribers=[subscriber])
    agent("Go.")
    *children, root = spans()
    assert [(span.name, span.attributes.get("error.type")) for span in spans()] == [
        ("chat scripted", "ModelThrottledError"),
        ("chat scripted", None),
        ("execute_tool add", "tool_error"),
        ("execute_tool add", None),
        ("chat scripted", None),
        ("invoke_agent adder", None),
    ]
    assert {span.parent.span_id for span in children} == {root.context.span_id}
    assert children[1].attributes["gen_ai.usage.input_tokens"] == 10
    assert root.attributes["gen_ai.conversation.id"] == agent.session_id
    assert root.start_time == round(agent.log[0].time.timestamp() * 1e6) * 1000
    tokens, seconds = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[::-1]
    assert {point.attributes["gen_ai.token.type"]: point.sum for point in tokens.data.data_points} == {
        "input": 20,
        "output": 10,
    }
    assert tokens.name == "gen_ai.client.token.usage"
    assert seconds.name == "gen_ai.client.operation.duration"

    later, replayed, _ = telemetry()
    replay(agent.log, subscribers=[later])
    assert [(s.name, s.start_time, s.end_time) for s in replayed()] == [
        (s.name, s.start_time, s.end_time) for s in spans()
    ]


@pytest.mark.parametrize("content", [False, True])
def test_spans_hold_content_only_when_asked(content):
    subscriber, spans, _ = telemetry(content=content)
    scripted(*SCRIPT, subscribers=[subscriber])[0]("private")
    assert any("private" in span.to_json() for span in spans()) is content


def test_a_sub_agent_nests_under_its_call_and_a_pause_ends_the_span():
    subscriber, spans, _ = telemetry()
    child, _ = scripted(ADD, tools=[tool(add, approval=True)], name="child", subscribers=[subscriber])
    scripted(tool_call("child", prompt="Add."), tools=[child.as_tool()], subscribers=[subscriber])[0]("Go.")
    named = {span.name: span for span in spans()}
    assert named["invoke_agent child"].parent.span_id == named["execute_tool child"].context.span_id
    assert "invoke_agent" in named


def test_every_simulated_call_gets_a_span(caplog):
    for seed in range(15):
        log = simulate(seed, ((5, "after"),)).agent.log
        subscriber, spans, _ = telemetry()
        replay(log, subscribers=[subscriber])
        assert sum(span.name.startswith("chat") for span in spans()) == sum(
            hasattr(event, "latency_ms") for event in log
        )
    assert not [
        record
        for record in caplog.records
        if "Subscriber" in record.message or "opentelemetry" in record.name
    ]
