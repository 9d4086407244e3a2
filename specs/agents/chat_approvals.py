"""Posts each approval to a chat service, as a message with two buttons, and answers it from the click.

Fit the message and the signature to your own service. A post is tried again under one key. The first click
counts, once, and one that comes after three days, a cancel or an erasure approves nothing. Of a sub-agent's
question, only the copy in the top-level log is posted, since that is where it is answered.

Run it with `CHAT_URL=... CHAT_TOKEN=... CHAT_SECRET=... uvicorn --app-dir specs/agents chat_approvals:app`.
"""

import hmac
import json
import os
from contextlib import asynccontextmanager
from datetime import timedelta

import httpx2
from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from elsai import Agent, Worker, tool
from elsai.errors import ConfigError, TooLateError
from elsai.hooks import InterruptEvent
from elsai.subscribers import DeliveryContext, DurableSubscriber

STORE = os.environ.get("ELSAI_STORE", "support.db")
CHAT_URL = os.environ["CHAT_URL"]
CHAT_TOKEN = os.environ["CHAT_TOKEN"]
CHAT_SECRET = os.environ["CHAT_SECRET"].encode()


class Question(BaseModel):
    """What a message's buttons carry."""

    session_id: str
    id: str


class Click(BaseModel):
    """What the chat service sends when someone presses a button."""

    user: str
    button: str
    question: Question


@tool(approval=True, approval_timeout=timedelta(days=3))
def refund(order: int, euros: int) -> str:
    """Pay money back to a customer."""
    return f"Refunded {euros} euros on order {order}."


@tool(approval=True, approval_timeout=timedelta(days=3))
def cancel_order(order: int) -> str:
    """Cancel an order."""
    return f"Cancelled order {order}."


def post_to_the_chat(event: InterruptEvent, context: DeliveryContext) -> None:
    """Ask in the chat. If this raises, it is called again later, with the same key."""
    if context.parent is not None:  # a sub-agent's question is copied into its caller, and answered there
        return
    question = Question(session_id=event.session_id, id=event.id)
    message = {
        "text": f"May I call {event.tool_use['name']} with {json.dumps(event.tool_use['input'])}?",
        "buttons": ["Approve", "Deny"],
        "question": question.model_dump(),
    }
    headers = {"Authorization": f"Bearer {CHAT_TOKEN}", "Idempotency-Key": context.idempotency_key}
    httpx2.post(f"{CHAT_URL}/messages", json=message, headers=headers, timeout=15).raise_for_status()


billing = Agent(name="billing", description="Gives refunds.", tools=[refund])
support = Agent(
    name="support",
    tools=[cancel_order, billing.as_tool()],
    subscribers=[DurableSubscriber("chat", post_to_the_chat)],
    store=STORE,
)


def answer(click: Click) -> str:
    """Hand in an answer, and say what the chat is to show.

    All clicks on one question have one key. So a repeat counts once, and any other click is refused.
    """
    question = click.question
    try:
        support.session(question.session_id).submit(
            answers={question.id: click.button == "Approve"},
            metadata={"by": click.user},
            idempotency_key=f"chat-{question.id}",
        )
    except TooLateError:
        return "Too late: nobody answered in time, so it was denied."
    except ConfigError:  # someone else was first, the run was cancelled, or its log is erased
        return "This question is no longer open."
    return f"{click.user} has answered: {click.button}."


@asynccontextmanager
async def working(app: FastAPI):
    """Have a worker run beside the route. It goes on with the runs, and posts what an outage has left."""
    async with Worker([support]):
        yield


app = FastAPI(lifespan=working)


@app.post("/chat")
async def hear_from_the_chat(request: Request, x_signature: str = Header()) -> dict[str, str]:
    """Take the chat service's callback. Whoever can press a button in that channel may answer."""
    body = await request.body()
    signature = hmac.new(CHAT_SECRET, body, "sha256").hexdigest()
    if not hmac.compare_digest(signature.encode(), x_signature.encode()):
        raise HTTPException(401)
    return {"text": await run_in_threadpool(answer, Click.model_validate_json(body))}
