"""Through LangChain's create_agent. The variant "delta" stores messages in a DeltaChannel."""

from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from workloads import ANSWER, DELTA, PROMPT, SCRIPT, Framework, add, guard, main, observe, sync_add

TOOL = tool(add)


def reply(asked):
    calls = [{"id": name, "name": "add", "args": given} for name, given in asked]
    message = AIMessage("" if calls else ANSWER, tool_calls=calls)
    return ChatResult(generations=[ChatGeneration(message=message)])


async def hook(request, handler):
    guard()
    return await handler(request)


class Listener(BaseCallbackHandler):
    run_inline = True

    def on_tool_end(self, *_, **__):
        observe()


class Scripted(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return reply(SCRIPT.get().next_calls(messages))

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        return reply(await SCRIPT.get().calls(messages))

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
        if self.store and self.sync:
            import sqlite3

            from langgraph.checkpoint.sqlite import SqliteSaver

            saver = SqliteSaver(sqlite3.connect(f"{self.store}/db", check_same_thread=False))
        elif self.store:
            import aiosqlite
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            self.db = await aiosqlite.connect(f"{self.store}/db")
            saver = AsyncSqliteSaver(self.db)
        if self.store:
            self.options["durability"] = "sync"
            self.options["config"]["configurable"] = {"thread_id": self.session}
        schema = state_in_deltas() if self.variant == "delta" else None
        tools = [tool(sync_add) if self.has_sync_tool else TOOL]
        hooks = [wrap_tool_call(hook)] if self.everyday else []
        if self.everyday:
            self.options["config"]["callbacks"] = [Listener()]
        self.agent = create_agent(model, tools, middleware=hooks, checkpointer=saver, state_schema=schema)

    async def close(self):
        await self.db.close()

    async def run(self, prompt):
        state = await self.agent.ainvoke(prompt and {"messages": [HumanMessage(prompt)]}, **self.options)
        return state["messages"][-1].content

    def call(self, prompt):
        return self.agent.invoke({"messages": [HumanMessage(prompt)]}, **self.options)["messages"][-1].content

    async def resume(self):
        return await self.run(None)

    async def stream(self, history):
        state = {"messages": [*history, ("user", PROMPT)]}
        async for chunk, _ in self.agent.astream(state, stream_mode="messages", **self.options):
            if chunk.content:
                yield chunk.content

    async def load(self):
        config = self.options["config"]
        state = self.agent.get_state(config) if self.sync else await self.agent.aget_state(config)
        return state.values.get("messages", [])

    def results(self, messages):
        return [message.content for message in messages if message.type == "tool"]


main(LangGraph)
