"""What each message comes to, in either era of MCP and on either transport.

Up to 2025-11-25 a client says once, in `initialize`, what it can do. From 2026-07-28 on, each request does.
"""

import os
from collections.abc import Mapping
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple

import msgspec

from elsai.core.data.frozen import fingerprint
from elsai.core.loop.tools import seq_of_question
from elsai.server._conversations.failures import refusal_for
from elsai.server._conversations.following import question_data
from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession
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
    FormId,
    Place,
    Replies,
    ReturningCall,
    WaitingCall,
)
from elsai.server._protocols.mcp.forms import Filled, answer_to
from elsai.server._protocols.mcp.messages import Id, McpMessage, Outgoing, unpack
from elsai.server._protocols.mcp.tools import AgentTool, Arguments, error_result, how_to_come_back, tools_for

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


class Envelope(msgspec.Struct):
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
    input_responses: dict[str, Filled] = {}
    meta: _CallMeta = msgspec.field(default_factory=_CallMeta, name="_meta")


def is_stateless(request: McpMessage) -> bool:
    """Whether a request says that it is of the later era."""
    meta = request.params.get("_meta")
    return request.method == "server/discover" or (isinstance(meta, dict) and VERSION_KEY in meta)


def envelope_of(request: McpMessage) -> Envelope:
    """Read what such a request says of its client."""
    return read_params(request.params.get("_meta", {}), Envelope, status=400)


def stateless_client(person: Person, envelope: Envelope) -> Client:
    """Give that client, unless its version is unknown."""
    if envelope.version != STATELESS_VERSION:
        data = {"supported": [STATELESS_VERSION], "requested": envelope.version}
        raise RpcError(_UNSUPPORTED_VERSION, "Unsupported protocol version", status=400, data=data)
    return Client(person, envelope.capabilities.has_forms, is_stateless=True)


class Methods:
    """Serves a service's agents. A call stays for a form's response for `patience_seconds`, or for ever."""

    def __init__(self, service: Service, patience_seconds: float | None) -> None:
        self._service = service
        self._tools = tools_for(service.agents)
        self._replies = Replies(patience_seconds)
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
        remark = DISMISSED
        try:
            filled = (
                Filled("cancel") if reply.result is None else read_params(reply.result, Filled, status=400)
            )
            served = self._session(person, self._tool_named(form.tool), form.session_id)
            if await _answer(served, {form.question_id: filled}) is not None:
                remark = ""
        except Exception as error:
            problem = refusal_for(error, person)
            remark = str(problem)
            raise problem from None
        finally:
            self._replies.tell(person.account, str(reply.id), remark)

    async def resume(self, state: CallState, client: Client) -> Call:
        """Go on with a call whose stream has broken."""
        tool = self._tool_named(state.place.tool)
        return self._call_for(client, tool, await self._session_at(client.person, state.place), state)

    def _initialize(self, handshake: Handshake) -> dict[str, Any]:
        wanted = handshake.protocol_version
        agreed = wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]
        return {"protocolVersion": agreed, "capabilities": _CAPABILITIES, "serverInfo": self._info}

    def _list(self, params: Mapping[str, Any]) -> dict[str, Any]:
        if params.get("cursor") is not None:
            raise RpcError(Code.INVALID_PARAMS, "The list of tools has one page, and so no cursor.")
        return {"tools": [tool.describe() for tool in self._tools.values()], **_CACHING}

    async def _call(self, request_id: Id, params: _CallParams, client: Client) -> Outgoing | Call:
        tool = self._tool_named(params.name)
        place = None if params.request_state is None else unpack(params.request_state, Place, "requestState")
        if place is not None and place.tool != tool.name:
            raise RpcError(Code.INVALID_PARAMS, "That requestState is another tool's.")
        if place is None and params.input_responses:
            raise RpcError(Code.INVALID_PARAMS, "inputResponses go with the requestState of their requests.")
        try:
            if place is None:
                served, session_id, receipt = await self._begin(client.person, tool, params)
            else:
                served, session_id = await self._session_at(client.person, place), place.session_id
                receipt = await _answer(served, params.input_responses) or Receipt(place.after)
        except Exception as error:
            refusal = refusal_for(error, client.person)
            hints = [] if place is None or refusal.status == 404 else [how_to_come_back(place.session_id)]
            return response(request_id, {"resultType": "complete", **error_result(refusal, *hints)})

        state = CallState(Place(tool.name, session_id, receipt.seq), request_id, params.meta.progress_token)
        call = self._call_for(client, tool, served, state, receipt)
        if any(filled.action == "cancel" for filled in params.input_responses.values()):
            call.remark = DISMISSED
        return call

    async def _begin(
        self, person: Person, tool: AgentTool, params: _CallParams
    ) -> tuple[ServedSession, str, Receipt]:
        """Leave a prompt, or with none find the latest run."""
        arguments = Arguments.of(params.arguments or {})
        message, key = arguments.message(), params.meta.key
        session_id = arguments.session_id or _new_session_id(person, tool, key)
        is_named_here = not arguments.session_id
        served = ServedSession(
            self._service, person, tool.agent_name, session_id, is_named_here=is_named_here
        )
        if message is None:
            return served, session_id, Receipt(*await served.latest_run())
        return served, session_id, await Submitter(served, key).prompt(message)

    def _call_for(
        self,
        client: Client,
        tool: AgentTool,
        served: ServedSession,
        state: CallState,
        receipt: Receipt | None = None,
    ) -> Call:
        order = None if receipt is None else receipt.order
        if not client.has_forms:
            return Call(tool, served, state, order)
        if client.is_stateless:
            return ReturningCall(tool, served, state, order)
        return WaitingCall(tool, served, state, order, self._replies)

    def _tool_named(self, name: str) -> AgentTool:
        if name not in self._tools:
            raise RpcError(Code.INVALID_PARAMS, f"There is no tool {name!r:.100}.")
        return self._tools[name]

    def _session(self, person: Person, tool: AgentTool, session_id: str) -> ServedSession:
        return ServedSession(self._service, person, tool.agent_name, session_id)

    async def _session_at(self, person: Person, place: Place) -> ServedSession:
        served = self._session(person, self._tool_named(place.tool), place.session_id)
        if place.after > (await served.look()).head.seq:
            raise Refusal(400, f"This session has no event {place.after}.")
        return served


async def _answer(served: ServedSession, forms: Mapping[str, Filled]) -> Receipt | None:
    """Give the answers that these forms have, if any. The same again counts once."""
    questions = {asked.id: question_data(asked) for asked in (await served.look()).interrupts}
    answers = {
        name: answer_to(questions.get(name), filled)
        for name, filled in forms.items()
        if filled.action != "cancel" and seq_of_question(name) is not None
    }
    return await Submitter(served).answer(answers, may_be_resent=True) if answers else None


def _new_session_id(person: Person, tool: AgentTool, key: str | None) -> str:
    """A key gives the same id again, but never that of another person's session."""
    return "mcp-" + (os.urandom(8).hex() if key is None else fingerprint([person.account, tool.name, key]))
