"""A shop's support agent, to try the console on. Its model goes by a few rules, so it needs no key."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

from elsai import Agent, Schedule, Wait, tool
from elsai.agent import AgentConfig, Budget, Price
from elsai.errors import ModelError
from elsai.hooks import AfterToolCallEvent
from elsai.models import ModelResponse, TextDelta
from elsai.subscribers import DurableSubscriber
from elsai.tools import Notes

PRODUCTS = ("kettle", "desk lamp", "rucksack", "coffee grinder", "rain jacket")
DOLLARS = {"Acme, Inc.": 2.0, "Globex": 0.15}
HELP = """I go by a few rules, and am no language model. Try one of these:

- **Where is order 1042?** I look it up.
- **Refund order 1042, 40 euros.** I ask you first.
- **Chase the carrier about order 1042.** I sleep until the signal `delivered`.
- **Remember that I prefer email.** I keep a note.
- **Translate this.** I fail, so that you can see a failure."""


def look_up(order: int) -> dict:
    """Find an order."""
    return {"order": order, "product": PRODUCTS[order % len(PRODUCTS)], "state": "shipped"}


@tool(approval=True)
def refund(order: int, euros: float) -> str:
    """Pay money back to a customer."""
    return f"Refunded {euros:.2f} euros on order {order}."


def chase_carrier(order: int) -> Wait:
    """Ask the carrier about a parcel, and wait for word."""
    return Wait(until=datetime.now(UTC) + timedelta(days=3), signal="delivered")


def tell_accounting(event, context):
    """Stands for a service that one tenant has let go down."""
    if context.labels.get("tenant") == "Initech":
        raise ConnectionError("The accounting service answered 503.")


def call_for(prompt: str) -> tuple[str, dict] | None:
    """Choose the tool for a prompt, and its input."""
    words = prompt.lower()
    numbers = [int(digits) for digits in re.findall(r"\d{1,9}", prompt)]
    if words.startswith("remember that "):
        return "remember", {"text": prompt[len("remember that ") :]}
    if not numbers:
        return None
    if "refund" in words:
        return "refund", {"order": numbers[0], "euros": numbers[1] if len(numbers) > 1 else 20}
    return "chase_carrier" if "carrier" in words else "look_up", {"order": numbers[0]}


def reply_to(result: dict) -> str:
    """Put a tool's result into words."""
    [block, *_] = result["content"]
    found = block.get("json")
    if result["status"] == "error":
        return f"That did not go through. {block.get('text', '')}"
    if isinstance(found, dict) and "product" in found:
        return f"Order {found['order']}, a **{found['product']}**, has {found['state']}."
    return block.get("text", "Done.")


class ByRule:
    """A stand-in for a model. `pause` lets some seconds pass."""

    model_id = "by-rule"

    def __init__(self, pause=asyncio.sleep):
        self._pause = pause

    async def stream(self, request):
        block = request.messages[-1]["content"][-1]
        prompt = block.get("text", "")
        await self._pause(0.3 + len(str(block)) % 9 / 10)
        if prompt.lower().startswith("translate"):
            raise ModelError("The model's service refused the request: it has no such model.")
        if call := call_for(prompt):
            use = {"toolUseId": f"call-{len(request.messages)}", "name": call[0], "input": call[1]}
            content = [{"toolUse": use}]
        else:
            text = reply_to(block["toolResult"]) if "toolResult" in block else HELP
            for word in re.findall(r"\S+\s*", text):
                yield TextDelta(word)
                await self._pause(0.02)
            content = [{"text": text}]
        usage = {"inputTokens": 600 + len(str(request.messages)), "outputTokens": len(str(content)) // 3}
        yield ModelResponse({"role": "assistant", "content": content}, usage=usage)


def make_agent(model, store=None):
    budget = Budget(lambda labels: DOLLARS.get(labels["tenant"], 1.0), per="tenant", period="total")
    nightly = Schedule(
        "nightly", "0 2 * * *", prompt="Check on order 1000.", labels={"caller": "night-shift"}
    )
    accounting = DurableSubscriber(
        "accounting",
        tell_accounting,
        event_type=AfterToolCallEvent,
        when=lambda event: event.tool_use["name"] == "refund",
    )
    return Agent(
        model,
        name="support",
        description="Answers about orders, by a few rules. Say hello to see them.",
        system_prompt="You help a shop's customers with their orders.",
        tools=[look_up, refund, chase_carrier, Notes(per="caller")],
        labels={"tenant": "Acme, Inc.", "caller": "you"},
        schedules=[nightly],
        subscribers=[accounting],
        config=AgentConfig(prices={"by-rule": Price(input=3, output=15)}, budgets=[budget]),
        store=store,
    )


agent = make_agent(ByRule())
