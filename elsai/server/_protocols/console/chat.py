"""What the Chat screen asks for."""

import os

import msgspec
from starlette.responses import Response

from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.submitting import Submitter
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response
from elsai.server._protocols.console.routes import (
    ACCEPTED,
    route,
)
from elsai.server._protocols.inputs import message_of


class _FirstPrompt(msgspec.Struct, forbid_unknown_fields=True):
    agent: str
    prompt: str


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    return [route("POST", "/console/chat", chat, ACCEPTED, _FirstPrompt)]


async def chat(exchange: Exchange) -> Response:
    """Begin a chat, in a log that has the operator's labels and a name that nobody has chosen."""
    body = await exchange.body(_FirstPrompt)
    name = f"console-{os.urandom(8).hex()}"
    session = ServedSession(exchange.service, exchange.person, body.agent, name, is_named_here=True)
    await Submitter(session).prompt(message_of(body.prompt))
    return json_response({"log": name}, 202)
