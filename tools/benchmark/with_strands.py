"""The variants are its two session managers: "file", and "snapshot" after every message."""

import json
import sys

from strands import Agent, tool
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent
from strands.models import Model
from workloads import ANSWER, DELTA, PROMPT, SCRIPT, Framework, add, guard, main, observe, sync_add

TOOL = tool(add)
sys.setrecursionlimit(20_000)  # its loop recurses once a turn


class Scripted(Model):
    update_config = structured_output = None

    def get_config(self):
        return {}

    async def stream(self, messages, *_, **__):
        script = SCRIPT.get()
        calls = await script.calls(messages)
        yield {"messageStart": {"role": "assistant"}}
        for name, given in calls:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": name, "name": "add"}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(given)}}}}
            yield {"contentBlockStop": {}}
        if not calls:
            for text in [DELTA] * script.deltas or [ANSWER]:
                yield {"contentBlockDelta": {"delta": {"text": text}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}
        usage = {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}


class Strands(Framework):
    shared = False

    async def open(self):
        model, sessions = Scripted(), None
        if self.url:
            from openai import AsyncOpenAI
            from strands.models.openai import OpenAIModel

            model = OpenAIModel(client=AsyncOpenAI(base_url=self.url, api_key="dummy"), model_id="mock")
        if self.store:
            from strands.session import FileSessionManager, SnapshotSessionManager
            from strands.storage import LocalFileStorage

            if self.variant == "file":
                sessions = FileSessionManager(self.session, storage_dir=self.store)
            else:
                sessions = SnapshotSessionManager(
                    self.session, storage=LocalFileStorage(self.store), save_latest_on="message"
                )
        tools = [tool(sync_add) if self.has_sync_tool else TOOL]
        untrimmed = {} if self.everyday else {"context_manager": False}
        self.agent = Agent(
            model=model, tools=tools, callback_handler=None, session_manager=sessions, **untrimmed
        )
        if self.everyday:
            self.agent.hooks.add_callback(BeforeToolCallEvent, lambda _: guard())
            self.agent.hooks.add_callback(AfterToolCallEvent, lambda _: observe())

    async def run(self, prompt):
        return str(await self.agent.invoke_async(prompt)).strip()

    def call(self, prompt):
        return str(self.agent(prompt)).strip()

    async def resume(self):
        return await self.run(None if self.agent.messages else "continue")

    async def stream(self, history):
        self.agent.messages = [{"role": role, "content": [{"text": text}]} for role, text in history]
        async for event in self.agent.stream_async(PROMPT):
            if "data" in event:
                yield event["data"]

    async def load(self):
        return self.agent.messages

    def results(self, messages):
        found = [
            block["toolResult"]
            for message in messages
            for block in message["content"]
            if "toolResult" in block
        ]
        return [result["content"][0]["text"] for result in found]


main(Strands)
