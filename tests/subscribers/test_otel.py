"""OpenTelemetry spans and metrics, live and from a replay."""

import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from elsai import Agent, tool
from elsai.agent import AgentConfig, Price
from elsai.errors import ModelThrottledError
from elsai.hooks import BeforeModelCallEvent, Configure
from elsai.replay import replay
from elsai.subscribers import OpenTelemetrySubscriber
from elsai.testing import tool_call
from tests.simulation import simulate
from tests.support import ADD, add, reply, scripted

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


def inputs_of(spans):
    names = ("gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.tool.definitions")
    chats = [span for span in spans() if span.name.startswith("chat")]
    return [[json.loads(span.attributes[name]) for name in names] for span in chats]


def test_a_chat_span_has_all_that_the_model_was_sent_live_after_a_restart_and_in_a_replay(tmp_path):
    def be_kind(event: BeforeModelCallEvent):
        return Configure(system_prompt="Be kind.")

    stored = {"store": tmp_path / "db", "session_id": "s", "hooks": [be_kind]}
    scripted("Hello.", **stored)[0]("Hi.")
    subscriber, spans, _ = telemetry(content=True)
    agent, _ = scripted(ADD, "Three.", subscribers=[subscriber], **stored)
    agent("Add.")
    instructions, messages, tools = inputs_of(spans)[-1]
    assert instructions == [{"type": "text", "content": "Be kind."}]
    assert [message["role"] for message in messages] == ["user", "assistant", "user", "assistant", "tool"]
    assert messages[-1]["parts"][0]["response"] == "3"
    assert [each["name"] for each in tools] == ["add"]

    later, replayed, _ = telemetry(content=True)
    replay(agent.log, subscribers=[later])
    assert inputs_of(replayed)[1:] == inputs_of(spans)


def test_each_tools_own_spans_are_under_its_call():
    subscriber, _, _ = telemetry()
    current = {}

    def in_a_thread():
        current["in_a_thread"] = trace.get_current_span()

    async def on_the_loop():
        await asyncio.sleep(0)
        current["on_the_loop"] = trace.get_current_span()

    calls = [tool_call("in_a_thread"), tool_call("on_the_loop")]
    scripted(calls, ".", tools=[in_a_thread, on_the_loop], subscribers=[subscriber])[0]("Go.")
    assert {name: span.name for name, span in current.items()} == {
        "in_a_thread": "execute_tool in_a_thread",
        "on_the_loop": "execute_tool on_the_loop",
    }
    assert not trace.get_current_span().is_recording()


def test_buckets_and_cache_attributes_are_those_of_the_conventions():
    subscriber, spans, reader = telemetry()
    scripted(reply("Hi.", usage={"inputTokens": 9, "cacheWriteInputTokens": 4}), subscribers=[subscriber])[0](
        "Go."
    )
    assert spans()[0].attributes["gen_ai.usage.cache_write.input_tokens"] == 4
    seconds, tokens = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert seconds.data.data_points[0].explicit_bounds[::13] == (0.01, 81.92)
    assert tokens.data.data_points[0].explicit_bounds[::13] == (1, 67108864)


def test_a_model_calls_span_has_its_cost_and_a_sent_message_is_marked_without_its_text():
    subscriber, spans, _ = telemetry()
    config = AgentConfig(prices={"scripted": Price(1000, 2000)})
    agent, _ = scripted(
        lambda _: agent.send("private") and ADD, "Done.", subscribers=[subscriber], config=config
    )
    agent("Go.")
    assert [span.attributes.get("elsai.cost") for span in spans()] == [0.02, None, 0.02, None]
    assert [event.name for event in spans()[-1].events] == ["MessageReceivedEvent"]
    assert "private" not in spans()[-1].to_json()


def test_a_step_is_a_span_with_its_name_a_handoff_has_one_and_a_pause_waits_for_the_other_steps():
    subscriber, spans, _ = telemetry()
    billing, _ = scripted("Done.", name="billing")
    triage, _ = scripted(
        tool_call("transfer_to_billing"), name="triage", handoffs=[billing], subscribers=[subscriber]
    )

    async def workflow(flow, text):
        await asyncio.gather(flow.ask("ok", "Fine?"), flow.step("help", triage, text))

    Agent(workflow=workflow, name="desk", subscribers=[subscriber])("Go.")
    by_name = {span.name: span for span in spans()}
    assert by_name["execute_tool triage"].attributes["elsai.step"] == "help"
    assert by_name["handoff billing"].parent.span_id == by_name["invoke_agent triage"].context.span_id
    assert [span.name for span in spans() if span.parent is None] == ["invoke_agent desk"]


def test_every_span_has_the_logs_labels():
    subscriber, spans, _ = telemetry()
    agent, _ = scripted(ADD, "Done.", labels={"tenant": "acme"}, subscribers=[subscriber])
    agent("Go.")
    assert [span.attributes["elsai.label.tenant"] for span in spans()] == ["acme"] * 4
