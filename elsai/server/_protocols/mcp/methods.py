"""What each message comes to, in either era of MCP and on either transport.

Up to 2025-11-25 a client says once, in `initialize`, what it can do. From 2026-07-28 on, each request does.
"""

import os
from collections.abc import Mapping
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple

import msgspec

from elsai.core.loop.tools import seq_of_question
from elsai.server._conversations.failures import refusal_for
from elsai.server._conversations.following import question_data
from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession, name_for
from elsai.server._conversations.submitting import Receipt, Submitter
from elsai.server._protocols.jsonrpc import (
    Code,
    RpcError,
    read_params,
    response,
)
from elsai.server._protocols.mcp.calls import (
    DISMISSED,
    Call,
    CallState,
    Cursor,
    FormId,
    OpenForms,
    StatelessCall,
    WaitingCall,
)
from elsai.server._protocols.mcp.forms import FormResponse, answer_to
from elsai.server._protocols.mcp.messages import Id, McpMessage, Outgoing, unpack
from elsai.server._protocols.mcp.tools import (
    Arguments,
    agents_by_tool_name,
    describe,
    error_result,
    how_to_come_back,
)
from elsai.stores.contract import Order

STATELESS_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"

_UNSUPPORTED_VERSION = -32022
_CAPABILITIES: dict[str, Any] = {"tools": {}}
_CACHING = {"ttlMs": 60_000, "cacheScope": "private"}


class Capabilities(msgspec.Struct):
    """What a client can do."""

    elicitation: dict[str, Any] | None = None

    @property
    def has_forms(self) -> bool:
        """Whether it shows forms, as one does that names no kind of elicitation."""
        return self.elicitation is not None and ("form" in self.elicitation or "url" not in self.elicitation)


class Handshake(msgspec.Struct, rename="camel"):
    """The parameters of `initialize`."""

    protocol_version: str
    capabilities: Capabilities


class RequestMeta(msgspec.Struct):
    """The `_meta` of every request since 2026-07-28."""

    version: str = msgspec.field(name=VERSION_KEY)
    capabilities: Capabilities = msgspec.field(name="io.modelcontextprotocol/clientCapabilities")


class Client(NamedTuple):
    """Who has sent a request, and how they can be asked a question."""

    person: Person
    has_forms: bool
    is_stateless: bool = False


class _CallMeta(msgspec.Struct):
    progress_token: Id | None = msgspec.field(default=None, name="progressToken")
    key: Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{1,255}\Z")] | None = msgspec.field(
        default=None, name="elsai/idempotencyKey"
    )


class _CallParams(msgspec.Struct, rename="camel"):
    name: str
    arguments: dict[str, Any] | None = None
    request_state: str | None = None
    input_responses: dict[str, FormResponse] = {}
    meta: _CallMeta = msgspec.field(default_factory=_CallMeta, name="_meta")


def is_stateless(request: McpMessage) -> bool:
    """Whether a request says that it is of the later era."""
    meta = request.params.get("_meta")
    return request.method == "server/discover" or (isinstance(meta, dict) and VERSION_KEY in meta)


def meta_of(request: McpMessage) -> RequestMeta:
    """Read what such a request says of its client."""
    return read_params(request.params.get("_meta", {}), RequestMeta, status=400)


def stateless_client(person: Person, meta: RequestMeta) -> Client:
    """Give that client, unless its version is unknown."""
    if meta.version != STATELESS_VERSION:
        data = {"supported": [STATELESS_VERSION], "requested": meta.version}
        raise RpcError(_UNSUPPORTED_VERSION, "Unsupported protocol version", status=400, data=data)
    return Client(person, meta.capabilities.has_forms, is_stateless=True)


class Methods:
    """Serves a service's agents. A call stays for a form's response for `patience_seconds`, or for ever."""

    def __init__(self, service: Service, patience_seconds: float | None) -> None:
        self._service = service
        self._agent_names = agents_by_tool_name(service.agents)
        self._open_forms = OpenForms(patience_seconds)
        self._info = {"name": "elsai", "version": version("elsai")}

    async def serve(self, request: McpMessage, client: Client) -> Outgoing | Call:
        """Give the response to a request, or a call whose order is stored and which has yet to give one."""
        assert request.id is not None, "a notification gets no response"
        match request.method, client.is_stateless:
            case "tools/call", _:
                return await self._call(request.id, read_params(request.params, _CallParams), client)
            case "tools/list", _:
                result = self._list(request.params)
            case "server/discover", True:
                result = {"supportedVersions": [STATELESS_VERSION], "capabilities": _CAPABILITIES, **_CACHING}
            case "initialize", False:
                result = self._initialize(read_params(request.params, Handshake))
            case "ping", False:
                result = {}
            case _:
                status = 404 if client.is_stateless else 200  # where a 404 says that the session is gone
                reason = f"There is no method {request.method!r:.60}."
                raise RpcError(Code.METHOD_NOT_FOUND, reason, status=status)
        if client.is_stateless:
            result |= {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": self._info}}
        return response(request.id, result)

    async def take_reply(self, reply: McpMessage, person: Person) -> None:
        """Take the response to an elicitation, whichever server has sent that, and however long ago."""
        form = unpack(reply.id, FormId, "The response's id")
        why_unanswered = DISMISSED
        try:
            result = {"action": "cancel"} if reply.result is None else reply.result  # it could not be shown
            given = read_params(result, FormResponse, status=400)
            served = await ServedSession.find(self._service, person, form.agent, form.session_id)
            if await _answer(served, {form.question_id: given}) is not None:
                why_unanswered = ""
        except Exception as error:
            refusal = refusal_for(error, person)
            why_unanswered = str(refusal)
            raise refusal from None
        finally:
            self._open_forms.tell(person.account, str(reply.id), why_unanswered)

    async def resume(self, state: CallState, client: Client) -> Call:
        """Go on with a call whose stream has broken."""
        return self._call_for(client, await self._session_at(state.cursor, client.person), state, None)

    def _initialize(self, handshake: Handshake) -> dict[str, Any]:
        wanted = handshake.protocol_version
        agreed = wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]
        return {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": self._info}

    def _list(self, params: Mapping[str, Any]) -> dict[str, Any]:
        if params.get("cursor") is not None:
            raise RpcError(Code.INVALID_PARAMS, "The list of tools has one page, and so no cursor.")
        agents = self._service.agents
        tools = [describe(name, agent, agents[agent]) for name, agent in self._agent_names.items()]
        return {"tools": tools, **_CACHING}

    async def _call(self, request_id: Id, params: _CallParams, client: Client) -> Outgoing | Call:
        """Begin a call, or go on with one that has come back with its forms."""
        if params.name not in self._agent_names:
            raise RpcError(Code.INVALID_PARAMS, f"There is no tool {params.name!r:.100}.")
        agent = self._agent_names[params.name]
        cursor = _cursor_in(params, agent)
        try:
            if cursor is None:
                served, receipt = await self._begin(client.person, agent, params)
            else:
                served = await self._session_at(cursor, client.person)
                receipt = await _answer(served, params.input_responses) or Receipt(cursor.after)
        except Exception as error:
            refusal = refusal_for(error, client.person)
            reason = str(refusal)
            if cursor is not None and refusal.status != 404:
                reason += f" {how_to_come_back(cursor.session_id)}"
            return response(request_id, error_result(reason))

        state = CallState(Cursor(agent, served.name, receipt.seq), request_id, params.meta.progress_token)
        call = self._call_for(client, served, state, receipt.order)
        if any(given.action == "cancel" for given in params.input_responses.values()):
            call.why_unanswered = DISMISSED
        return call

    async def _begin(self, person: Person, agent: str, params: _CallParams) -> tuple[ServedSession, Receipt]:
        """Leave a prompt, or with none find the latest run."""
        arguments = Arguments.of(params.arguments or {})
        message, key = arguments.message(), params.meta.key
        name = arguments.session_id or "mcp-" + name_for(key or os.urandom(16).hex(), person, agent)
        served = await ServedSession.find(
            self._service, person, agent, name, is_named_here=not arguments.session_id
        )
        if message is None:
            return served, Receipt(*await served.latest_run())
        return served, await Submitter(served, key).prompt(message)

    def _call_for(self, client: Client, served: ServedSession, state: CallState, order: Order | None) -> Call:
        if not client.has_forms:
            return Call(served, state, order)
        if client.is_stateless:
            return StatelessCall(served, state, order)
        return WaitingCall(served, state, order, self._open_forms)

    async def _session_at(self, cursor: Cursor, person: Person) -> ServedSession:
        served = await ServedSession.find(self._service, person, cursor.agent, cursor.session_id)
        if cursor.after > (await served.look()).head.seq:
            raise Refusal(400, f"This session has no event {cursor.after}.")
        return served


def _cursor_in(params: _CallParams, agent: str) -> Cursor | None:
    """Read where a call goes on from. A new one has no `requestState`, and gives `None`."""
    if params.request_state is None:
        if params.input_responses:
            raise RpcError(Code.INVALID_PARAMS, "inputResponses go with the requestState of their requests.")
        return None
    cursor = unpack(params.request_state, Cursor, "requestState")
    if cursor.agent != agent:
        raise RpcError(Code.INVALID_PARAMS, "That requestState is another tool's.")
    return cursor


async def _answer(served: ServedSession, forms: Mapping[str, FormResponse]) -> Receipt | None:
    """Give the answers that these forms have, if any. The same again counts once."""
    questions = {asked.id: question_data(asked) for asked in (await served.look()).interrupts}
    answers = {
        name: answer_to(questions.get(name), given)
        for name, given in forms.items()
        if given.action != "cancel" and seq_of_question(name) is not None
    }
    return await Submitter(served).answer(answers, may_be_resent=True) if answers else None
