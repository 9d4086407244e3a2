"""MCP's streamable HTTP transport, at /mcp."""

import os
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.datastructures import Headers
from starlette.responses import Response

from elsai.server._conversations.refusals import Refusal
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import EVENTS, Endpoint, Errors
from elsai.server._http.responses import HEADERS, frame, json_response
from elsai.server._protocols.jsonrpc import (
    Code,
    RpcError,
    RpcResponse,
    failure,
    read_message,
    read_params,
)
from elsai.server._protocols.mcp.calls import Call, CallState
from elsai.server._protocols.mcp.messages import Id, McpMessage, pack, unpack
from elsai.server._protocols.mcp.methods import (
    HANDSHAKE_VERSIONS,
    Client,
    Handshake,
    Methods,
    is_stateless,
    meta_of,
    stateless_client,
)
from elsai.server._protocols.optional import Setup

_SESSION_HEADER = "Mcp-Session-Id"
_VERSION_HEADER = "MCP-Protocol-Version"
_WITH_FORMS = "forms-"  # how a session's id begins, which is all that is kept of a handshake
_RECONNECTING_VERSION = "2025-11-25"  # the one whose clients take an empty event, and reconnect after it
_HEADER_MISMATCH = -32020
_PATIENCE_SECONDS = 600  # since a call cannot tell that its form was closed, if another server was told


def endpoints(setup: Setup) -> list[Endpoint]:
    """Give the routes."""
    routes = _Routes(Methods(setup.service, _PATIENCE_SECONDS))
    errors = Errors(RpcResponse, _refusal_response)
    resuming = (("header", "Last-Event-ID", "string"),)
    return [
        Endpoint("POST", "/mcp", routes.post_to_mcp, {200: EVENTS, 202: ""}, McpMessage, errors=errors),
        Endpoint("GET", "/mcp", routes.resume_mcp_call, {200: EVENTS}, None, resuming, errors=errors),
    ]


class _Routes:
    def __init__(self, methods: Methods) -> None:
        self._methods = methods

    async def post_to_mcp(self, exchange: Exchange) -> Response:
        """Take one MCP message. A tool's call gets server-sent events, and any other request gets JSON.

        Each agent is a tool, with `_` for whatever in its name is not an ASCII letter, a digit or `-`. There
        are no resources, prompts, tasks or batches. A tool takes these arguments:

        - `prompt`. With an empty one, the call follows the session's latest run, or asks its questions again.
        - `session_id`. Left out, the server makes one.
        - `files`, each with `data` in base64, a `mimeType` and a `name`.

        A call whose `_meta` has an `elsai/idempotencyKey` counts once. Its progress names the session first,
        and then the calls that the caller may see. Text is not streamed. The structured result has
        `session_id`, `stop_reason`, `text` and any typed `output`. A failure, a limit, a cancel or a refusal
        is `isError`. `notifications/cancelled` does not end the run, since clients also send it when they
        have only waited too long.

        A question is a form with `approve` and a `reason`. Declining denies it, and closing it leaves it
        open. A workflow's question for a value has a field for each property, but only for operators and
        `elsai mcp`. A form lasts as long as its question, and may be answered through any server.

        Before revision 2026-07-28, a call stays open while its form does, and goes on if somebody else
        answers first. After ten minutes it ends in words, since a server cannot tell that another has heard
        of a closed form. A later answer still counts.
        """
        message = None
        try:
            message = read_message(await exchange.raw_body(), McpMessage)
            return await self._take(exchange, message)
        except RpcError as error:
            return _refusal_response(error, None if message is None else message.id)

    async def resume_mcp_call(self, exchange: Exchange) -> Response:
        """Go on with the stream of a tool's call, after its Last-Event-ID. There is no other stream."""
        last_event_id = exchange.request.headers.get("last-event-id")
        if last_event_id is None:
            raise Refusal(405, "This server has no stream but that of a call.", {"Allow": "POST"})
        state = unpack(last_event_id, CallState, "Last-Event-ID")
        client = _client_after_handshake(exchange)
        return _stream(exchange, await self._methods.resume(state, client), client)

    async def _take(self, exchange: Exchange, message: McpMessage) -> Response:
        if message.method is None:
            await self._methods.take_reply(message, exchange.person)
        if message.method is None or message.id is None:
            return Response(status_code=202, headers=HEADERS)

        client = _client_of(exchange, message)
        outcome = await self._methods.serve(message, client)
        if not isinstance(outcome, Call):
            return json_response(outcome, headers=_session_for(message))
        return _stream(exchange, outcome, client)


def _client_of(exchange: Exchange, request: McpMessage) -> Client:
    headers = exchange.request.headers
    has_had_a_handshake = headers.get(_VERSION_HEADER, HANDSHAKE_VERSIONS[0]) in HANDSHAKE_VERSIONS
    if has_had_a_handshake and not is_stateless(request):
        return _client_after_handshake(exchange)
    meta = meta_of(request)
    _require_header(headers, _VERSION_HEADER, meta.version)
    _require_header(headers, "Mcp-Method", str(request.method))
    if request.method == "tools/call" and isinstance(name := request.params.get("name"), str):
        _require_header(headers, "Mcp-Name", name)
    return stateless_client(exchange.person, meta)


def _require_header(headers: Headers, name: str, value: str) -> None:
    """Refuse a header that differs from the body, since a proxy may have admitted the request by it."""
    in_base64 = f"=?base64?{b64encode(value.encode()).decode()}?="
    given = headers.getlist(name)
    if len(given) != 1 or given[0].strip() not in (value, in_base64):
        raise RpcError(_HEADER_MISMATCH, f"The header {name} must say what the body does.", status=400)


def _session_for(request: McpMessage) -> dict[str, str]:
    if request.method != "initialize":
        return {}
    has_forms = read_params(request.params, Handshake).capabilities.has_forms
    return {_SESSION_HEADER: (_WITH_FORMS if has_forms else "") + os.urandom(16).hex()}


def _client_after_handshake(exchange: Exchange) -> Client:
    return Client(exchange.person, exchange.request.headers.get(_SESSION_HEADER, "").startswith(_WITH_FORMS))


def _stream(exchange: Exchange, call: Call, client: Client) -> Response:
    """Stream a call. After a handshake each event's id is its state, from which any server goes on."""
    reconnects = exchange.request.headers.get(_VERSION_HEADER) == _RECONNECTING_VERSION

    def event_id() -> bytes:
        return b"" if client.is_stateless else f"id: {pack(call.state)}\n".encode()

    async def frames() -> AsyncGenerator[bytes, None]:
        if reconnects:
            yield event_id() + b"retry: 3000\ndata:\n\n"
        async with aclosing(call.messages()) as messages:
            async for message in messages:
                yield event_id() + frame(message)

    return exchange.stream(frames(), b"" if reconnects else frame(call.cut_short()))


def _refusal_response(refusal: Refusal, request_id: Id | None = None) -> Response:
    code = Code.INTERNAL_ERROR if refusal.status >= 500 else Code.INVALID_REQUEST
    error = refusal if isinstance(refusal, RpcError) else RpcError(code, str(refusal))
    return json_response(failure(request_id, error), refusal.status, refusal.headers)
