"""Agents that do all that a chat or an inbox has to show. Their model does as the prompt says."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Literal

from elsai import Agent, ToolContext, Wait, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, ModelRetryStrategy
from elsai.errors import ModelError, ModelTransientError
from elsai.models import ModelResponse, TextDelta
from elsai.server import Operator, create_app
from elsai.tools import Notes
from tests.server.desk import TOKEN, note, until_told
from tests.server.serving import client_of, in_a_thread

LOGINS = {
    "sam": Operator("sam", labels={"tenant": "acme"}),
    "kim": Operator("kim", labels={"tenant": "acme"}),
    "gus": Operator("gus", labels={"tenant": "globex"}),
    "ada": {"caller": "ada", "tenant": "acme"},
}
INPUTS = {"refund": {"order": 7, "euros": 40}, "clerk": {"prompt": "call refund"}, "transfer_to_billing": {}}
REPORT = """## Your order

It **has shipped**, and [the courier](https://example.com/track) has it. Quote `A-7` if you call.

| Item | Euros |
|---|--:|
| Kettle | 40 |

1. Unpack it.
2. Boil water.

```python
print("<tea>")
```
"""


class Model:
    """Given "call a b" it calls those tools. "story" stalls until the file "go". Most else is said back."""

    model_id = "shop"

    async def stream(self, request):
        block = request.messages[-1]["content"][-1]
        text = block.get("text", "Done.")
        words = text.split()
        if "fail" in words and not Path("mended").exists():
            raise ModelError("The model is down.")
        if "flaky" in words and not Path("flaked").exists():
            Path("flaked").touch()
            raise ModelTransientError("Overloaded.")
        if "call" in words:
            names = words[words.index("call") + 1 :]
            uses = [
                {"toolUseId": name, "name": name, "input": INPUTS.get(name, {"order": 7})} for name in names
            ]
            yield ModelResponse({"role": "assistant", "content": [{"toolUse": use} for use in uses]})
            return
        if "story" in words:
            yield TextDelta("Once **upon**")
            await until_told()
            text = "Once **upon** a time."
        elif "report" in words:
            text = REPORT
        elif "roll" in words:
            note("roll")
            text = f"Roll {len(Path('ledger').read_text().splitlines())}."
        yield ModelResponse({"role": "assistant", "content": [{"text": text}]})


@tool(approval=True, approval_timeout=timedelta(days=1))
def refund(order: int, euros: float, speed: Literal["usual", "express"] = "usual") -> str:
    """Pay money back.

    Args:
        euros: With tax.
    """
    note(f"refund-{order}-{euros:g}-{speed}")
    return f"Refunded {euros:g} euros."


@tool(approval=True)
async def ship(order: int) -> str:
    """Ship an order, which takes until the file "go"."""
    await until_told()
    return "Shipped."


async def pack(order: int, context: ToolContext) -> str:
    """Pack an order, which takes until the file "go"."""
    context.progress("Packing", 1, 3)
    await until_told()
    return "Packed."


@tool(approval=True)
def mail(to: str) -> str:
    """Write to somebody."""
    return "Sent."


def search(order: int) -> str:
    """Look an order up."""
    return "It has shipped."


def track(order: int) -> Wait:
    """Wait for a parcel."""
    return Wait(until=timedelta(days=1), signal="delivered")


def cap(event: h.BeforeToolCallEvent):
    euros = event.tool_use["input"].get("euros", 0)
    if euros > 1000:
        return h.Deny("Refunds are capped at 1,000 euros.")
    return h.Replace({**event.tool_use["input"], "euros": 100}) if euros > 100 else None


@dataclass
class Address:
    street: str
    floor: int | None = None


@dataclass
class Terms:
    euros: int
    plan: Literal["monthly", "yearly"]
    is_urgent: bool
    tags: list[str] = field(default_factory=list)
    address: Address | None = None
    remark: str | None = None


async def contract(flow, text):
    await flow.step("look", search, order=7)
    terms = await flow.ask("terms", "On what terms?", output_type=Terms)
    if not await flow.ask("sure", "Sign it?"):
        return "Not signed."
    return repr(terms)


def agents(store):
    options = {"store": store, "config": AgentConfig(retry_strategy=ModelRetryStrategy(initial_delay=0))}
    clerk = Agent(Model(), tools=[refund], name="clerk")
    billing = Agent(Model(), name="billing")
    tools = [search, refund, ship, mail, pack, track, clerk.as_tool()]
    return [
        Agent(
            Model(),
            tools=tools,
            hooks=[cap],
            handoffs=[billing],
            name="shop",
            description="Answers about orders.",
            **options,
        ),
        Agent(workflow=contract, name="contract", store=store),
        Agent(Model(), tools=[Notes(per="caller")], name="butler", **options),
    ]


def authenticate(request):
    return LOGINS.get(request.headers.get("authorization", "").removeprefix("Bearer "))


def make_app(store="log.db", **options):
    return create_app(agents(store), token=TOKEN, authenticate=authenticate, **options)


@contextmanager
def served(store="log.db", **options):
    """Give a client of a real server, as the holder of the token."""
    with in_a_thread(make_app(store, **options)) as url, client_of(url) as client:
        client.headers["authorization"] = f"Bearer {TOKEN}"
        yield client
        Path("go").touch()


def run(client, session, prompt, agent="shop", wait="true"):
    """Give a prompt as the caller Ada, whose log is then AGENT/ada/SESSION."""
    path = f"/agents/{agent}/sessions/{session}/runs?wait={wait}"
    response = client.post(path, json={"prompt": prompt}, headers={"authorization": "Bearer ada"})
    assert response.is_success, response.text
    return response.json()


def answer(client, log, question, given, who=TOKEN, wait="true"):
    path = f"/agents/{log.partition('/')[0]}/sessions/{log}/runs?wait={wait}"
    return client.post(path, json={"answers": {question: given}}, headers={"authorization": f"Bearer {who}"})
