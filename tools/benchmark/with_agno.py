"""The variants are its `checkpoint` options: "runs" and "tool-batch"."""

import json

from agno.agent import Agent
from agno.models.base import Model
from agno.models.message import Message
from agno.models.response import ModelResponse
from workloads import ANSWER, DELTA, PROMPT, SCRIPT, Framework, add, guard, main, observe, sync_add


def reply(asked):
    calls = [
        {"id": name, "type": "function", "function": {"name": "add", "arguments": json.dumps(given)}}
        for name, given in asked
    ]
    return ModelResponse(role="assistant", content=None if calls else ANSWER, tool_calls=calls)


class Scripted(Model):
    invoke_stream = _parse_provider_response = _parse_provider_response_delta = None

    def invoke(self, messages, **_):
        return reply(SCRIPT.get().next_calls(messages))

    async def ainvoke(self, messages, **_):
        return reply(await SCRIPT.get().calls(messages))

    async def ainvoke_stream(self, *_, **__):
        for _ in range(SCRIPT.get().deltas):
            yield ModelResponse(content=DELTA)


class Agno(Framework):
    async def open(self):
        model, stored = Scripted(id="scripted"), {}
        if self.url:
            from agno.models.openai import OpenAIChat

            model = OpenAIChat(id="mock", base_url=self.url, api_key="dummy")
        if self.store:
            from agno.db.sqlite import SqliteDb

            self.db = SqliteDb(db_file=f"{self.store}/db")
            stored = {
                "db": self.db,
                "session_id": self.session,
                "checkpoint": self.variant,
                "add_history_to_context": True,
            }
        function = sync_add if self.has_sync_tool else add
        if self.everyday:
            from agno.tools import tool

            function = tool(pre_hook=guard, post_hook=observe)(function)
        self.agent = Agent(model=model, tools=[function], telemetry=False, **stored)

    async def close(self):
        self.db.close()

    async def run(self, prompt):
        return (await self.agent.arun(prompt)).content

    def call(self, prompt):
        return self.agent.run(prompt).content

    async def resume(self):
        if (last := self._last_run()) is None:
            return await super().resume()
        return (await self.agent.acontinue_run(run_id=last.run_id, session_id=self.session)).content

    async def stream(self, history):
        messages = [Message(role=role, content=text) for role, text in (*history, ("user", PROMPT))]
        async for event in self.agent.arun(messages, stream=True):
            if event.event == "RunContent" and event.content:
                yield event.content

    async def load(self):
        return getattr(self._last_run(), "messages", [])

    def results(self, messages):
        return [message.content for message in messages if message.role == "tool"]

    def _last_run(self):
        from agno.db.base import SessionType

        session = self.db.get_session(self.session, session_type=SessionType.AGENT)
        return session.runs[-1] if session and session.runs else None


main(Agno)
