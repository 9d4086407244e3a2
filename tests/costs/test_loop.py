"""What a turn and an invocation cost, in calls of elsai's own functions."""

import asyncio

from elsai import Agent, tool
from elsai.agent.conversation_manager import NullConversationManager
from elsai.hooks import BeforeToolCallEvent
from elsai.models import ModelResponse, OpenAIModel
from tests.costs.counting import assert_costs_as_recorded, counting_calls, for_each_more
from tests.support import add, chat

FEWER = 2
MORE = 7


@tool
async def add_async(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class CallsItsTool:
    """A model that is not elsai's, so that its own work does not count."""

    def __init__(self, turns):
        self.turns_left = turns

    async def stream(self, request):
        block = {"text": "Done."}
        if self.turns_left:
            self.turns_left -= 1
            block = {"toolUse": {"toolUseId": "1", "name": request.tools[0].name, "input": {"a": 1, "b": 2}}}
        yield ModelResponse({"role": "assistant", "content": [block]}, usage={"inputTokens": 1})


def guard(event: BeforeToolCallEvent):
    return None


PLAIN = {"tools": [add_async], "conversation_manager": NullConversationManager()}
EVERYDAY = {"tools": [add], "hooks": [guard], "subscribers": [lambda event: None]}


def calls_of(work, size):
    with counting_calls() as calls:
        asyncio.run(work(size))  # which pays for imports and caches
        calls.clear()
        asyncio.run(work(size))
    return calls


def calls_for_each_more(work):
    return for_each_more(calls_of(work, FEWER), calls_of(work, MORE), MORE - FEWER)


def calls_for_each_turn(options):
    async def take_turns(count):
        result = await Agent(CallsItsTool(count), **options).invoke_async("Go.")
        assert result.metrics.turns == count + 1

    return calls_for_each_more(take_turns)


def test_a_plain_turn():
    assert_costs_as_recorded("plain_turn", calls_for_each_turn(PLAIN))


def test_an_everyday_turn():
    """How a tool's thread hands its result over depends on how soon it has one, so that is left out."""
    calls = calls_for_each_turn(EVERYDAY)
    without_threads = {name: count for name, count in calls.items() if "._concurrency." not in name}
    assert_costs_as_recorded("everyday_turn", without_threads)


def test_a_new_agent_and_its_first_invocation():
    async def ask_new_agents(count):
        for _ in range(count):
            await Agent(CallsItsTool(0), **PLAIN).invoke_async("Go.")

    assert_costs_as_recorded("new_agent", calls_for_each_more(ask_new_agents))


def test_a_later_invocation():
    async def ask_again(count):
        agent = Agent(CallsItsTool(0), **PLAIN)
        for _ in range(count):
            await agent.invoke_async("Go.")

    assert_costs_as_recorded("invocation", calls_for_each_more(ask_again))


def test_a_new_message_on_its_way_to_a_service():
    class Unsent(OpenAIModel):
        async def _exchange(self, body, parser, **_):
            yield ModelResponse({"role": "assistant", "content": [{"text": str(len(body["messages"]))}]})

    async def send_history(rounds):
        agent = Agent(Unsent("m", base_url="http://127.0.0.1:1", api_key="dummy"))
        agent.messages = chat(rounds)
        assert str(await agent.invoke_async("Go.")) == str(2 * rounds + 1)

    assert_costs_as_recorded("two_new_messages", calls_for_each_more(send_history))
