"""Ten times the work costs ten times the steps and the memory. Nothing here is timed."""

import asyncio
import sys
import tracemalloc

import pytest

from elsai import ToolContext
from elsai.testing import tool_call
from tests.support import scripted


def cost_of(agent):
    """Count the lines that a call runs, and the bytes that it allocates on the way, also for a moment."""
    lines = 0
    allocated = 0

    def trace(frame, event, _):
        nonlocal lines, allocated
        now, peak = tracemalloc.get_traced_memory()
        lines += 1
        allocated += peak - trace.before
        tracemalloc.reset_peak()
        trace.before = now
        return trace

    trace.before = 0
    tracemalloc.start()
    sys.settrace(trace)
    try:
        assert asyncio.run(agent.invoke_async("Go.")).stop_reason == "end_turn"
    finally:
        sys.settrace(None)
        tracemalloc.stop()
    return lines, allocated


def state_keys_in_one_call(count):
    async def fill(context: ToolContext) -> None:
        for key in map(str, range(count * 5)):
            context.state.set(key, context.state.get(key, 0) + 1)

    return scripted(tool_call("fill"), "Done.", tools=[fill])[0]


def parallel_calls(count):
    async def note(key: str, context: ToolContext) -> None:
        await asyncio.sleep(0)
        context.state.set(key, context.state.get(key, 0) + 1)

    return scripted([tool_call("note", key=str(key)) for key in range(count)], "Done.", tools=[note])[0]


@pytest.mark.parametrize("workload", [state_keys_in_one_call, parallel_calls])
def test_cost_grows_no_faster_than_the_work(workload):
    cost_of(workload(1))  # which pays for imports
    small = cost_of(workload(50))
    large = cost_of(workload(500))
    assert large[0] < 12 * small[0]
    assert large[1] < 14 * small[1]
