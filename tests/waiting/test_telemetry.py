"""Spans and log lines of runs that wait."""

import asyncio

import pytest
import structlog

from elsai import Agent, Wait, tool
from elsai.agent import AgentConfig
from elsai.replay import replay
from elsai.subscribers import StructlogSubscriber
from elsai.testing import tool_call
from elsai.tools import ToolRetryStrategy
from elsai.tools.executors import SequentialToolExecutor
from tests.subscribers.test_otel import telemetry
from tests.support import scripted
from tests.waiting.support import DAY, HOUR, work
from tests.waiting.test_sub_agents import nested


def roots(spans):
    return [span for span in spans if span.name.startswith("invoke_agent")]


def assert_none_has_slept(spans):
    assert {span.end_time - span.start_time for span in spans} == {0}  # since the clock stands still


async def side_by_side(flow, text):
    await asyncio.gather(flow.sleep("short", HOUR), flow.sleep("long", DAY), flow.wait("paid"))


@pytest.mark.parametrize("depth", [0, 1])
def test_no_span_is_open_during_a_sleep_whichever_process_wakes_it(clock, depth):
    agent = nested(side_by_side, depth)
    for wake in range(4):
        subscriber, spans, _ = telemetry()
        subscription = agent.subscribe(subscriber)
        if wake == 3:
            agent.signal("paid")
        result = agent.resume() if wake else agent("go")
        subscription.close()
        assert len(roots(spans())) == 1
        clock.shift(DAY if wake else HOUR)
    assert result.stop_reason == "end_turn"

    subscriber, spans, _ = telemetry()
    replay(agent.log, subscribers=[subscriber])
    assert len(roots(spans())) == 4
    assert_none_has_slept(spans())


def test_nor_is_one_while_other_calls_wait_their_turn(clock):
    def job() -> Wait:
        return Wait(signal="done")

    subscriber, spans, _ = telemetry()
    config = AgentConfig(tool_executor=SequentialToolExecutor())
    agent, _ = scripted([tool_call("job")] * 2, "Done.", tools=[job], config=config, subscribers=[subscriber])
    agent("go")
    for runs in (1, 2):
        assert len(roots(spans())) == runs
        clock.shift(DAY)
        agent.signal("done")
        agent.resume()
    replay(agent.log, subscribers=[subscriber])
    assert len(roots(spans())) == 6
    assert_none_has_slept(spans())


def booking(delay, subscriber):
    failures = [KeyError("private"), OSError("private")]

    @tool(retry_strategy=ToolRetryStrategy(3, delay, delay))
    def book() -> str:
        if failures:
            raise failures.pop()
        return "Booked."

    return scripted(tool_call("book"), "Done.", tools=[book], name="booker", subscribers=[subscriber])[0]


def test_each_try_has_a_span_with_its_own_error():
    subscriber, spans, _ = telemetry()
    booking(0, subscriber)("go")
    [root] = roots(spans())
    tries = [span for span in spans() if span.name == "execute_tool book"]
    assert [span.attributes.get("error.type") for span in tries] == ["OSError", "KeyError", None]
    assert {span.parent.span_id for span in tries} == {root.context.span_id}
    assert not any("private" in span.to_json() for span in spans())


def test_a_worker_that_lets_go_for_a_backoff_leaves_no_span_open(clock):
    subscriber, spans, _ = telemetry()
    agent = booking(HOUR, subscriber)
    agent.submit("go")
    for runs in (1, 2, 3):
        work(agent)
        assert len(roots(spans())) == runs
        clock.shift(HOUR)
    assert_none_has_slept(spans())


def test_a_log_line_says_what_is_waited_for_and_has_no_value(clock):
    async def waits(flow, text):
        await flow.wait("paid", timeout=DAY)

    agent = Agent(workflow=waits, subscribers=[StructlogSubscriber()])
    with structlog.testing.capture_logs() as lines:
        agent("go")
        agent.signal("paid", "private")
        agent.resume()
    by_event = {line["event"]: line for line in lines}
    assert by_event["WaitStartedEvent"]["until"] == "2031-03-04T09:00:00+00:00"
    assert by_event["SignalReceivedEvent"]["signal"] == by_event["WaitStartedEvent"]["signal"] == "paid"
    assert by_event["WaitEndedEvent"]["by"] == "signal"
    assert "private" not in str(lines)
