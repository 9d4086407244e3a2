"""Agents to serve over MCP, and the official client for either era and either transport."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

from elsai import Agent, Flow, tool
from elsai.server import create_app
from elsai.server._protocols.mcp.calls import CallState, Cursor, FormId
from elsai.server._protocols.mcp.messages import pack
from tests.server import waiter
from tests.server.desk import TOKEN, Obedient, authenticate, crash, note, refund, search, ship

ERAS = {"stateless": "auto", "handshake": "legacy"}  # with the client's mode for each


@dataclass
class Part:
    count: int
    parts: "list[Part]" = field(default_factory=list)


@dataclass
class Offer:
    euros: int
    by: Literal["card", "cash"]
    notes: list[str] = field(default_factory=list)
    code: str | None = None


def shout(order: int) -> str:
    """Write to standard output in every way, and read standard input."""
    print("NOISE from print")
    os.write(1, b"NOISE from the descriptor\n")
    subprocess.run([sys.executable, "-c", "import sys; print('NOISE from a child', sys.stdin.read())"])
    return "Shouted."


@tool(approval=True)
def cancel(order: int) -> str:
    """Cancel an order."""
    note(f"cancel-{order}")
    return "Cancelled."


async def haggle(flow: Flow, text: str) -> str:
    offer = await flow.ask("offer", "What do you offer?", output_type=Offer)
    days = await flow.ask("days", "In how many days?", output_type=int)
    return f"{offer.euros} by {offer.by} in {days}: {offer.notes}"


def agents(store=None):
    tools = [search, crash, refund, cancel, ship, shout, waiter.track, waiter.hurry]
    return [
        Agent(Obedient(), tools=tools, name="desk", description="Answers about orders.", store=store),
        Agent(Obedient(), name="parts list", output_type=Part, store=store),
        Agent(workflow=haggle, name="haggler", store=store),
    ]


desk, parts, haggler = agents()


def make_app(store="log.db", **options):
    defaults = {
        "token": TOKEN,
        "authenticate": authenticate,
        "may_answer": lambda labels, info, interrupt: labels["caller"] == "boss",
        "show_tools": ["search", "ship"],
        "protocols": ["mcp"],
    }
    return create_app(agents(store), **defaults | options)


@asynccontextmanager
async def over_http(url, era, headers, *, transport=None, **options):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, transport=transport) as http:
        streams = streamable_http_client(f"{url}/mcp", http_client=http)
        async with Client(streams, mode=ERAS[era], **options) as client:
            assert (client.protocol_version == "2026-07-28") == (era == "stateless")
            yield client


def stdio_command(*options):
    files = [f"{__name__}:{name}" for name in ("desk", "parts", "haggler")]
    return [sys.executable, "-m", "elsai", "mcp", *files, "--store", "log.db", *options]


@asynccontextmanager
async def over_stdio(era, *flags, **options):
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client

    from tests.support import ROOT

    program, *arguments = stdio_command(*flags)
    server = StdioServerParameters(command=program, args=arguments, env={"PYTHONPATH": str(ROOT)})
    with open("stderr", "a") as errors:
        async with Client(stdio_client(server, errors), mode=ERAS[era], **options) as client:
            yield client


class Person:
    """Fills in each form with the next reply: the form's content, or "decline" or "cancel"."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.forms = []

    async def __call__(self, context, form):
        from mcp.types import ElicitResult

        self.forms.append(form)
        reply = self.replies.pop(0)
        reply = await reply() if callable(reply) else reply
        return (
            ElicitResult(action=reply)
            if isinstance(reply, str)
            else ElicitResult(action="accept", content=reply)
        )


async def ask(client, prompt, session_id=None, *, agent="desk", **options):
    arguments = {"prompt": prompt} | ({} if session_id is None else {"session_id": session_id})
    return await client.call_tool(agent, arguments, **options)


def words_of(result):
    return result.content[0].text


async def until(holds):
    async with asyncio.timeout(30):
        while not holds():
            await asyncio.sleep(0.01)


def mcp_event_ids(log):
    """Give forged ids from which to resume a call, under a log's full name and under its session's."""
    return [pack(CallState(Cursor("desk", name, 1), 1)) for name in (log, log.rpartition("/")[2])]


def mcp_messages(log, question):
    """Give every kind of message that names a session, with forged tokens, under both those names."""
    yes = {"action": "accept", "content": {"approve": True}}
    messages = []
    for name in (log, log.rpartition("/")[2]):
        calls = [
            {"arguments": {"prompt": "", "session_id": name}},
            {"requestState": pack(Cursor("desk", name, 10**6))},
            {"requestState": pack(Cursor("desk", name, 1)), "inputResponses": {question: yes}},
            {"arguments": {"prompt": "Hi.", "session_id": name}},
        ]
        messages += [{"id": 1, "method": "tools/call", "params": {"name": "desk", **each}} for each in calls]
        messages.append({"id": pack(FormId("desk", name, question, "n")), "result": yes})
    return [{"jsonrpc": "2.0", **each} for each in messages]
