"""A program that uses only what the first release has, so that any version can run it.

It takes a store, an action, a session id and perhaps a prompt. Side effects go into `tests.worker`'s ledger.
"""

import sys

import elsai
from elsai import Agent, ToolContext, tool
from elsai.errors import ElsaiError
from elsai.hooks import BeforeToolCallEvent, Replace
from elsai.models import ModelResponse
from elsai.replay import verify
from tests.worker import clerk, pay


class Manager:
    """Makes a call for each word of the prompt. "clerk:a+b" has its sub-agent pay a and b."""

    model_id = "manager"

    async def stream(self, request):
        last = request.messages[-1]["content"]
        if "text" in last[0]:
            content = [{"toolUse": _call_for(word)} for word in last[0]["text"].split()]
        else:
            content = [{"text": " ".join(block["toolResult"]["status"] for block in last)}]
        usage = {"inputTokens": 10, "outputTokens": 5}
        yield ModelResponse({"role": "assistant", "content": content}, usage=usage)


def _call_for(word):
    if word.startswith("clerk:"):
        return {"name": "clerk", "input": {"prompt": word.removeprefix("clerk:").replace("+", " ")}}
    return {"name": word if word in ("refund", "tip") else "pay", "input": {"name": word}}


async def tip(name: str, context: ToolContext, amount: int = 1000) -> str:
    """A tool with a default, which the first release does not log."""
    context.state.set("tipped", amount)
    return await pay(name, context)


def sign_tips(event: BeforeToolCallEvent):
    if event.tool_use["input"].get("name") == "tip":
        return Replace({**event.tool_use["input"], "name": "signed-tip"})
    return None


def lower_case(event: BeforeToolCallEvent):
    name = event.tool_use["input"].get("name", "")
    if name != name.lower():
        return Replace({**event.tool_use["input"], "name": name.lower()})
    return None


def shout_once(event: BeforeToolCallEvent):
    """Undoes some of `lower_case`. The first release then ran the call, where today's asks again."""
    if event.tool_use["input"].get("name") == "loud":
        return Replace({"name": "loud-AGAIN"})
    return None


def manager(store, session_id):
    tools = [pay, tool(pay, name="refund", approval=True), tip, clerk(None).as_tool()]
    return Agent(
        Manager(), tools=tools, hooks=[sign_tips, lower_case, shout_once], store=store, session_id=session_id
    )


def approve_all(agent):
    return agent.resume({asked.id: True for asked in agent.interrupts})


def act(store, action, session_id, prompt=""):
    agent = manager(store, session_id)
    match action:
        case "where":
            return elsai.__file__
        case "run":
            return agent(prompt).stop_reason
        case "run-many":
            return " ".join({agent.session()(prompt).stop_reason for _ in range(20)})
        case "resume":
            return approve_all(agent).stop_reason
        case "force":
            return agent.resume(force=True).stop_reason
        case "cancel":
            return agent.cancel()
        case "delete":
            return agent.store.delete(session_id)
        case "status":
            return next(info.status for info in agent.store.logs() if info.session_id == session_id)
        case "verify":
            return verify(agent.log, agent).ok
        case "follow":
            return sum(len(commit.events) for commit in agent.store.commits(limit=100_000))
    raise SystemExit(f"There is no action {action}.")


if __name__ == "__main__":
    try:
        print(act(*sys.argv[1:]))
    except ElsaiError as error:
        print(type(error).__name__)
