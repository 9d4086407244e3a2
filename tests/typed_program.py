"""A user's program, which must pass strict mypy. Each ignore is an error that mypy must find."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, assert_type

from elsai import Agent, Phase, ToolContext, tool
from elsai.agent import AgentConfig, ModelRetryStrategy
from elsai.agent.conversation_manager import SlidingWindowConversationManager
from elsai.hooks import Ask, BeforeToolCallEvent, Deny, Event
from elsai.models import ModelRequest, ModelResponse, TextDelta
from elsai.replay import replay, verify
from elsai.subscribers import ConsoleSubscriber


@dataclass
class Count:
    n: int


class Seven:
    async def stream(self, request: ModelRequest) -> AsyncIterator[TextDelta | ModelResponse]:
        yield ModelResponse({"role": "assistant", "content": [{"text": '{"n": 7}'}]})


@tool(timeout=3)
def double(n: int, context: ToolContext | None = None) -> int:
    return 2 * n


def guard(event: BeforeToolCallEvent) -> Ask | None:
    return Ask("Sure?") if event.tool_use["input"]["n"] > 1 else None


plain = Agent(
    Seven(),
    tools=[double],
    hooks=[guard],
    subscribers=[ConsoleSubscriber()],
    conversation_manager=SlidingWindowConversationManager(window_size=20),
    config=AgentConfig(retry_strategy=ModelRetryStrategy(max_attempts=2), limits={"turns": 5}),
)
typed = Agent(Seven(), output_type=Count)

assert_type(double(2), int)
assert_type(plain("Go.", output_type=Count, limits={"turns": 1}).output, Count)
assert_type(plain("Go.", output_type={"type": "object"}).output, Any)
assert_type(typed.session()("Go.").output, Count)
assert_type(asyncio.run(typed.invoke_async("Go.")).output, Count)
assert_type(typed.resume({asked.id: Deny("No.") for asked in typed.interrupts}).output, Count)
assert_type(replay(typed.log).phase, Phase)
assert_type(verify(typed.log, typed).ok, bool)
assert_type(typed.log[0], Event)
plain.messages = [{"role": "user", "content": [{"text": "Hi."}]}]


def mistakes() -> None:
    double("2")  # type: ignore[arg-type]
    plain("Go.", limit={})  # type: ignore[call-overload]
    print(typed("Go.").output.m)  # type: ignore[attr-defined]
