"""A long queue of prompts costs its length, in rows read and in signals."""

import asyncio
import os

import pytest

from elsai import Agent
from elsai.temporal import Client, serve
from elsai.temporal._inbox import Inbox
from elsai.temporal._workflow import connect, workflow_of
from elsai.testing import ScriptedModel

pytestmark = pytest.mark.xdist_group("temporal")

PROMPTS = 60


def test_a_queue_is_not_read_whole_for_each_prompt_nor_signalled_for_each(temporal, database, monkeypatch):
    rows_read = []
    select = Inbox._select

    def counting_select(*arguments):
        entries = select(*arguments)
        rows_read.extend(entries)
        return entries

    async def main():
        name = f"clerk-{os.urandom(4).hex()}"
        agent = Agent(ScriptedModel(map(str, range(PROMPTS))), name=name, store=database)
        client = await Client.connect(temporal.address, database)
        sent = [await client.submit(name, "Count.", session_id="s") for _ in range(PROMPTS)]
        workflow = (await connect(temporal.address)).get_workflow_handle(workflow_of(name, "s"))
        history = [event async for event in workflow.fetch_history_events()]
        signals = [
            event for event in history if event.HasField("workflow_execution_signaled_event_attributes")
        ]
        assert 0 < len(signals) < 10

        monkeypatch.setattr(Inbox, "_select", counting_select)
        worker = asyncio.create_task(serve([agent], temporal.address))
        try:
            async for event in client.events("s"):
                if event.invocation == PROMPTS and event.phase == "Done":
                    break
            assert len(rows_read) < 6 * PROMPTS
            assert [str(await client.wait(one)) for one in sent] == list(map(str, range(PROMPTS)))
        finally:
            worker.cancel()
            await asyncio.wait([worker])

    asyncio.run(main())
