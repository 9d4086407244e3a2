"""JSON-RPC's messages and errors, and the tokens that a client is to send back."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from enum import IntEnum
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec

T = TypeVar("T")
Id: TypeAlias = int | str
Outgoing: TypeAlias = dict[str, Any]


class Code(IntEnum):
    """The errors of JSON-RPC, and those that MCP adds."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    HEADER_MISMATCH = -32020
    UNSUPPORTED_VERSION = -32022


class RpcError(Exception):
    """A message that cannot be served. Over HTTP, the error goes with this `status`."""

    def __init__(self, code: Code, message: str, *, status: int = 200, data: object = None) -> None:
        super().__init__(message)
        self.status = status
        self._error = {"code": code, "message": message} | ({} if data is None else {"data": data})

    def response_to(self, request_id: Id | None) -> Outgoing:
        """Give the error as a message."""
        return {"jsonrpc": "2.0", "id": request_id, "error": self._error}


class McpMessage(msgspec.Struct):
    """A request, or with no `id` a notification, or with no `method` the response to an elicitation."""

    jsonrpc: Literal["2.0"]
    id: Id | None = None
    method: str | None = None
    params: dict[str, Any] = {}
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


def read_message(data: bytes | bytearray) -> McpMessage:
    """Read one message. A batch is refused."""
    try:
        message = msgspec.json.decode(data, type=McpMessage)
    except msgspec.ValidationError as error:
        reason = f"That is not one JSON-RPC message: {error!s:.300}."
        raise RpcError(Code.INVALID_REQUEST, reason, status=400) from None
    except (ValueError, RecursionError) as error:
        raise RpcError(Code.PARSE_ERROR, f"That is not JSON: {error!s:.300}.", status=400) from None
    if message.method is None and message.result is None and message.error is None:
        raise RpcError(Code.INVALID_REQUEST, "A message has a method, a result or an error.", status=400)
    return message


def shaped(params: object, shape: type[T], *, status: int = 200) -> T:
    """Read parameters that have this shape."""
    try:
        return msgspec.convert(params, shape)
    except msgspec.ValidationError as error:
        reason = f"The parameters are not valid: {error!s:.300}."
        raise RpcError(Code.INVALID_PARAMS, reason, status=status) from None


def response(request_id: Id, result: object) -> Outgoing:
    """Give the response to a request."""
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def notification(method: str, params: object) -> Outgoing:
    """Give a message that gets no response."""
    return {"jsonrpc": "2.0", "method": method, "params": params}


def pack(state: msgspec.Struct) -> str:
    """Give state as a token.

    It is not signed, since it grants nothing: it names a session as a call's arguments do, and whoever
    sends it back is checked anew. So it needs no key that servers share, and never expires.
    """
    return urlsafe_b64encode(msgspec.json.encode(state)).decode()


def unpack(token: Id | None, shape: type[T], what: str) -> T:
    """Read such a token."""
    try:
        data = urlsafe_b64decode(str(token))
        if urlsafe_b64encode(data).decode() != token:
            raise ValueError("it has stray characters")
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError):
        raise RpcError(Code.INVALID_PARAMS, f"{what} is not one that this server gave.", status=400) from None
