"""With a Model of its own, because FunctionModel also estimates tokens, and `iter`, its faster stream."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

from pydantic_ai import Agent, Tool
from pydantic_ai import messages as parts
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.usage import RequestUsage, UsageLimits
from workloads import ANSWER, DELTA, PROMPT, SCRIPT, Framework, add, guard, main, observe, sync_add

TOOL, UNLIMITED = Tool(add), UsageLimits(request_limit=None)


class Deltas(StreamedResponse):
    model_name, provider_name, provider_url, timestamp = "scripted", None, None, datetime.now(UTC)

    async def _get_event_iterator(self):
        for _ in range(SCRIPT.get().deltas):
            for event in self._parts_manager.handle_text_delta(vendor_part_id=0, content=DELTA):
                yield event


class Scripted(Model):
    model_name = system = "scripted"

    async def request(self, messages, *_):
        calls = [parts.ToolCallPart("add", given, name) for name, given in await SCRIPT.get().calls(messages)]
        return parts.ModelResponse(
            calls or [parts.TextPart(ANSWER)], usage=RequestUsage(input_tokens=1, output_tokens=1)
        )

    @asynccontextmanager
    async def request_stream(self, messages, settings, parameters, run_context=None):
        yield Deltas(parameters)


class Hooks(AbstractCapability):
    async def before_tool_execute(self, ctx, *, args, **_):
        guard()
        return args

    async def after_tool_execute(self, ctx, *, result, **_):
        observe()
        return result


class PydanticAI(Framework):
    async def open(self):
        model = Scripted()
        if self.url:
            from pydantic_ai.models.openai import OpenAIChatModel
            from pydantic_ai.providers.openai import OpenAIProvider

            model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=self.url, api_key="dummy"))
        tools = [Tool(sync_add) if self.has_sync_tool else TOOL]
        self.agent = Agent(model, tools=tools, name="bench", capabilities=[Hooks()] if self.everyday else [])

    async def run(self, prompt):
        return (await self.agent.run(prompt, usage_limits=UNLIMITED)).output

    async def stream(self, history):
        past = [
            parts.ModelRequest([parts.UserPromptPart(text)])
            if role == "user"
            else parts.ModelResponse([parts.TextPart(text)])
            for role, text in history
        ]
        async with self.agent.iter(PROMPT, message_history=past) as run:
            async for node in run:
                if Agent.is_model_request_node(node):
                    async with node.stream(run.ctx) as events:
                        async for event in events:
                            if event.event_kind == "part_delta":
                                yield event.delta.content_delta
                            elif event.event_kind == "part_start":
                                yield event.part.content

    def results(self, messages):
        return [
            part.content
            for message in messages
            for part in message.parts
            if isinstance(part, parts.ToolReturnPart)
        ]


main(PydanticAI)
