"""Through LangChain's create_agent. The variant "delta" stores messages in a DeltaChannel."""

from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from workloads import ANSWER, DELTA, PROMPT, SCRIPT, Framework, add, main

TOOL = tool(add)


class Scripted(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, *_, **__):
        raise NotImplementedError

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        calls = [
            {"id": name, "name": "add", "args": given} for name, given in await SCRIPT.get().calls(messages)
        ]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else ANSWER, tool_calls=calls))]
        )

    async def _astream(self, messages, stop=None, run_manager=None, **_):
        for _ in range(SCRIPT.get().deltas):
            yield ChatGenerationChunk(message=AIMessageChunk(DELTA))


def state_in_deltas():
    from langgraph.channels.delta import DeltaChannel

    class State(AgentState):
        messages: Annotated[
            list, DeltaChannel(lambda old, writes: [*old, *(m for write in writes for m in write)])
        ]

    return State


class LangGraph(Framework):
    async def open(self):
        model, saver = Scripted(), None
        self.options = {"config": {"recursion_limit": 10**6}}
        if self.url:
            from langchain_openai import ChatOpenAI

            model = ChatOpenAI(model="mock", base_url=self.url, api_key="dummy")
        if self.store:
            import aiosqlite
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            self.db = await aiosqlite.connect(f"{self.store}/db")
            saver, self.options["durability"] = AsyncSqliteSaver(self.db), "sync"
            self.options["config"]["configurable"] = {"thread_id": self.session}
        schema = state_in_deltas() if self.variant == "delta" else None
        self.agent = create_agent(model, [TOOL], checkpointer=saver, state_schema=schema)

    async def close(self):
        await self.db.close()

    async def run(self, prompt):
        state = await self.agent.ainvoke(prompt and {"messages": [HumanMessage(prompt)]}, **self.options)
        return state["messages"][-1].content

    async def resume(self):
        return await self.run(None)

    async def stream(self, history):
        state = {"messages": [*history, ("user", PROMPT)]}
        async for chunk, _ in self.agent.astream(state, stream_mode="messages", **self.options):
            if chunk.content:
                yield chunk.content

    async def load(self):
        return (await self.agent.aget_state(self.options["config"])).values.get("messages", [])

    def results(self, messages):
        return [message.content for message in messages if message.type == "tool"]


main(LangGraph)
