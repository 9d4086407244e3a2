"""`diff`: what counts as a difference between two logs."""

import asyncio

import pytest

from elsai import tool
from elsai.agent import AgentConfig
from elsai.errors import StoreError
from elsai.replay import diff
from elsai.stores import MemoryStore
from elsai.tools.executors import SequentialToolExecutor
from tests.replay.recorded import SCRIPT, recorded
from tests.simulation import FaultyStore
from tests.support import scripted


def test_diff_passes_over_times_ids_finishing_order_and_crashes():
    async def late_first(a: int, b: int) -> int:
        await asyncio.sleep(0.01 if a == 1 else 0)
        return a + b

    def script(prefix):
        calls = [
            {"toolUse": {"toolUseId": f"{prefix}{a}", "name": "add", "input": {"a": a, "b": 0}}}
            for a in (1, 2)
        ]
        return [lambda request: calls if len(request.messages) == 1 else "Done."] * 3

    plain = recorded(script("x"), config=AgentConfig(tool_executor=SequentialToolExecutor()))
    slow = tool(late_first, name="add", description="Add two numbers.")
    crashed, _ = scripted(
        *script("y"), tools=[slow], system_prompt="Add.", store=FaultyStore(MemoryStore(), {1: "after"})
    )
    with pytest.raises(StoreError):
        crashed("Go.")
    crashed.resume()
    assert diff(plain.log, crashed.log) == []


def test_diff_gives_the_first_difference_first_and_realigns():
    a = recorded()
    b = recorded([*SCRIPT[1:-1], "Finished."])
    found = diff(a.log, b.log)
    assert [difference.seq for difference in found] == sorted(difference.seq for difference in found)
    assert found[0].seq == 4
    assert found[-1].path == "message.content[0].text"
    assert found[-1].expected == "Done."
    assert found[-1].actual == "Finished."
    assert len(found) == 6
