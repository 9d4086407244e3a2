"""An app to serve in tests. Its model does as the prompt says, and all that is behind it says SECRET.

Run as a program, it takes a store and a port, and is mounted at /api in another app.
"""

import asyncio
import os
import sys
from pathlib import Path

from elsai import Agent, ToolContext, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, ModelRetryStrategy, Price
from elsai.errors import ModelError, ModelTransientError
from elsai.models import ModelResponse, ReasoningDelta, TextDelta
from elsai.server import create_app

TOKEN = "dummy-token"
OPERATOR = {"Authorization": f"Bearer {TOKEN}"}
STORY = "Once upon a time. The end."


def note(line):
    with open("ledger", "a") as ledger:
        ledger.write(f"{line} {os.getpid()}\n")


def ledger():
    return (
        [line.split() for line in Path("ledger").read_text().splitlines()] if Path("ledger").exists() else []
    )


async def until_told():
    while not Path("go").exists():
        await asyncio.sleep(0.01)


class Obedient:
    """Given "call a b" it calls those tools, all with one id. "story" stalls half way until the file "go"."""

    model_id = "obedient"

    async def stream(self, request):
        block = request.messages[-1]["content"][-1]
        words = block["text"].split() if "text" in block else ["Done."]
        yield ReasoningDelta("SECRET thought")
        if words[0] == "fail":
            raise ModelError("SECRET failure")
        if words[0] == "flaky" and not Path("flaked").exists():
            Path("flaked").touch()
            yield TextDelta("A false start")
            await asyncio.sleep(0.2)
            raise ModelTransientError("SECRET fault")
        if words[0] == "call":
            ids = ["same", *words[2:]]
            content = [
                {
                    "toolUse": {
                        "toolUseId": call_id,
                        "name": name,
                        "input": {"prompt": "call refund"} if name == "clerk" else {"order": 7},
                    }
                }
                for call_id, name in zip(ids, words[1:], strict=True)
            ]
        elif words[0] == "story":
            yield TextDelta("Once upon")
            note("telling")
            await until_told()
            yield TextDelta(STORY.removeprefix("Once upon"))
            content = [{"text": STORY}]
        else:
            text = "SECRET draft" if words[0].startswith("draft") else " ".join(words)
            text += " (as a pirate)" if "pirate" in (request.system_prompt or "") else ""
            yield TextDelta(text)
            content = [{"reasoning": "SECRET thought"}, {"text": text}]
        yield ModelResponse(
            {"role": "assistant", "content": content}, usage={"inputTokens": 900, "outputTokens": 40}
        )


def search(order: int, context: ToolContext) -> dict:
    """Look an order up."""
    context.progress("Searching", 1, 2)
    return {"found": order}


def audit(order: int) -> str:
    """Read the books."""
    return "SECRET books"


def crash(order: int) -> str:
    """Fail."""
    raise RuntimeError("SECRET exception")


@tool(approval=True)
def refund(order: int) -> str:
    """Pay money back."""
    note(f"refund-{order}")
    return "SECRET receipt"


async def ship(order: int) -> str:
    """Ship an order, which takes until the file "go"."""
    note("ship")
    await until_told()
    return "Shipped."


def judge_replies(event: h.AfterModelCallEvent, context):
    prompt = context.agent.messages[-1]["content"][-1].get("text", "")
    verdicts = {
        "draft-replace": h.Replace("A clean one."),
        "draft-retry": h.Retry("Better, SECRET feedback", keep=True),
        "draft-stop": h.Stop("I cannot say.", keep=True),
        "draft-hush": h.Stop(keep=True),
    }
    return h.Replace("Better.") if "feedback" in prompt else verdicts.get(prompt)


def judge_calls(event: h.BeforeToolCallEvent):
    return h.Deny("SECRET rule") if event.tool_use["name"] == "search" else None


def judge_results(event: h.AfterToolCallEvent):
    return h.Replace("Redacted.") if event.tool_use["name"] == "audit" else None


def add_context(event: h.BeforeInvocationEvent):
    return h.Replace([{"text": "SECRET context"}, *event.messages[0]["content"]])


def agents(store=None):
    config = AgentConfig(
        retry_strategy=ModelRetryStrategy(initial_delay=0), prices={"obedient": Price(input=3, output=15)}
    )
    clerk = Agent(Obedient(), tools=[refund], name="clerk", config=config)
    options = {"system_prompt": "SECRET prompt", "config": config, "store": store}
    tools = [search, audit, crash, refund, ship, clerk.as_tool()]
    examples = [{"role": "user", "content": "SECRET example"}, {"role": "assistant", "content": "SECRET too"}]
    guards = [judge_replies, judge_calls, judge_results, add_context]
    return [
        Agent(Obedient(), tools=tools, name="desk", description="Answers about orders.", **options),
        Agent(Obedient(), tools=tools, name="guarded", hooks=guards, messages=examples, **options),
    ]


desk = agents()[0]


def authenticate(request):
    name = request.headers.get("x-user")
    return name and {"caller": name, "tenant": request.headers.get("x-tenant", "acme")}


def make_app(store=None, **options):
    defaults = {
        "token": TOKEN,
        "authenticate": authenticate,
        "may_answer": lambda labels, info, interrupt: labels["caller"] == "boss",
        "show_tools": ["search", "crash", "ship"],
    }
    return create_app(agents(store), **defaults | options)


def mounted(app):
    from starlette.applications import Starlette
    from starlette.routing import Mount

    return Starlette(routes=[Mount("/api", app)])


if __name__ == "__main__":
    import uvicorn

    uvicorn.run(mounted(make_app(sys.argv[1])), host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
