"""JSON-RPC 2.0, in which both MCP and A2A are framed."""

from enum import IntEnum
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict, TypeVar

import msgspec

from elsai.server._conversations.refusals import Refusal

T = TypeVar("T")
RequestId: TypeAlias = str | int | float | None


class Code(IntEnum):
    """The codes of JSON-RPC's own errors. Each protocol adds others."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    SERVER_ERROR = -32000


class RpcError(Refusal):
    """A refusal that has an error code. Its HTTP `status` is 200, unless the protocol asks for another."""

    def __init__(self, code: int, message: str, *, status: int = 200, data: object = None) -> None:
        super().__init__(status, message)
        self.code = code
        self.data = data


class RpcResponse(TypedDict):
    """A JSON-RPC response, which has a `result` or an `error`."""

    jsonrpc: Literal["2.0"]
    id: RequestId
    result: NotRequired[dict[str, Any]]
    error: NotRequired[dict[str, Any]]


def read_message(data: bytes | bytearray, shape: type[T]) -> T:
    """Read one message of this shape. A batch is refused, since neither protocol has them."""
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        reason = f"That is not one JSON-RPC message: {error!s:.300}."
        raise RpcError(Code.INVALID_REQUEST, reason, status=400) from None
    except (ValueError, RecursionError) as error:
        raise RpcError(Code.PARSE_ERROR, f"That is not JSON: {error!s:.300}.", status=400) from None


def read_params(params: object, shape: type[T], *, status: int = 200) -> T:
    """Read parameters of this shape. Any others are refused, with this HTTP `status`."""
    try:
        return msgspec.convert(params, shape)
    except msgspec.ValidationError as error:
        reason = f"The parameters are not valid: {error!s:.300}."
        raise RpcError(Code.INVALID_PARAMS, reason, status=status) from None


def response(request_id: RequestId, result: dict[str, Any]) -> RpcResponse:
    """Give the response to a request that has succeeded."""
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: RequestId, error: RpcError) -> RpcResponse:
    """Give the response to a request that is refused."""
    data = {} if error.data is None else {"data": error.data}
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": error.code, "message": str(error), **data}}


def notification(method: str, params: object) -> dict[str, Any]:
    """Give a message that gets no response."""
    return {"jsonrpc": "2.0", "method": method, "params": params}
