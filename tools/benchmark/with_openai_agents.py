"""With SQLiteSession as its store."""

import json

import agents
from openai.types import responses as items
from workloads import ANSWER, DELTA, PROMPT, SCRIPT, Framework, add, guard, main, observe, sync_add

agents.set_tracing_disabled(True)
TOOL, UNTRACED = agents.function_tool(add), agents.RunConfig(tracing_disabled=True)


def said(text):
    content = [items.ResponseOutputText(type="output_text", text=text, annotations=[])]
    return items.ResponseOutputMessage(
        id="m", type="message", role="assistant", status="completed", content=content
    )


class Scripted(agents.Model):
    async def get_response(self, system_instructions, input, *_, **__):
        calls = [
            items.ResponseFunctionToolCall(
                type="function_call", name="add", call_id=name, arguments=json.dumps(given)
            )
            for name, given in await SCRIPT.get().calls(input)
        ]
        return agents.ModelResponse(
            calls or [said(ANSWER)], agents.Usage(requests=1, input_tokens=1, output_tokens=1), None
        )

    async def stream_response(self, *_, **__):
        count = SCRIPT.get().deltas
        place = {"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "content_index": 0}
        for number in range(count):
            yield items.ResponseTextDeltaEvent(delta=DELTA, sequence_number=number, logprobs=[], **place)
        response = items.Response.model_construct(id="r", output=[said(DELTA * count)], usage=None)
        yield items.ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=count
        )


class Hooks(agents.AgentHooks):
    async def on_tool_start(self, *_):
        guard()

    async def on_tool_end(self, *_):
        observe()


class OpenAIAgents(Framework):
    shared = False

    async def open(self):
        model = Scripted()
        if self.url:
            from openai import AsyncOpenAI

            model = agents.OpenAIChatCompletionsModel("mock", AsyncOpenAI(base_url=self.url, api_key="dummy"))
        self.db = agents.SQLiteSession(self.session, f"{self.store}/db") if self.store else None
        tools = [agents.function_tool(sync_add) if self.has_sync_tool else TOOL]
        hooks = Hooks() if self.everyday else None
        self.agent = agents.Agent(name="bench", model=model, tools=tools, hooks=hooks)
        self.options = {"max_turns": 10**6, "run_config": UNTRACED, "session": self.db}

    async def close(self):
        self.db.close()

    async def run(self, prompt):
        return (await agents.Runner.run(self.agent, prompt, **self.options)).final_output

    def call(self, prompt):
        return agents.Runner.run_sync(self.agent, prompt, **self.options).final_output

    async def stream(self, history):
        messages = [{"role": role, "content": text} for role, text in (*history, ("user", PROMPT))]
        async for event in agents.Runner.run_streamed(
            self.agent, messages, run_config=UNTRACED
        ).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta

    async def load(self):
        return await self.db.get_items()

    def results(self, messages):
        return [item["output"] for item in messages if item.get("type") == "function_call_output"]


main(OpenAIAgents)
