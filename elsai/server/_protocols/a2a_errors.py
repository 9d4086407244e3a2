"""A2A's errors, and which of them stands for each refusal of the service."""

from enum import IntEnum

from starlette.responses import Response

from elsai.server._conversations.refusals import Refusal
from elsai.server._http.responses import json_response
from elsai.server._protocols.jsonrpc import Code, RequestId, RpcError, RpcResponse, failure


class A2aCode(IntEnum):
    """The codes that A2A adds to JSON-RPC's."""

    TASK_NOT_FOUND = -32001
    TASK_NOT_CANCELABLE = -32002
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003
    UNSUPPORTED_OPERATION = -32004
    CONTENT_TYPE_NOT_SUPPORTED = -32005
    VERSION_NOT_SUPPORTED = -32009


_CODES_BY_STATUS = {
    400: Code.INVALID_PARAMS,
    403: Code.INVALID_REQUEST,
    404: A2aCode.TASK_NOT_FOUND,
    409: A2aCode.UNSUPPORTED_OPERATION,
    410: A2aCode.UNSUPPORTED_OPERATION,
    413: Code.INVALID_REQUEST,
    415: A2aCode.CONTENT_TYPE_NOT_SUPPORTED,
    422: Code.INVALID_PARAMS,
    500: Code.INTERNAL_ERROR,
}
_SENT_WITH_200 = (400, 404, 409, 410, 422)
_ERROR_INFO = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-protocol.org"}


def error_for(refusal: Refusal, request_id: RequestId) -> RpcResponse:
    """Give a refusal as a JSON-RPC error. One of A2A's own also has its name, in `data`."""
    if isinstance(refusal, RpcError):
        code = refusal.code
    else:
        code = _CODES_BY_STATUS.get(refusal.status, Code.SERVER_ERROR)
    data = [_ERROR_INFO | {"reason": code.name}] if isinstance(code, A2aCode) else None
    return failure(request_id, RpcError(code, str(refusal), data=data))


def error_response(refusal: Refusal, request_id: RequestId) -> Response:
    """Refuse a call. What is about rights, sizes or load keeps its HTTP status."""
    status = 200 if refusal.status in _SENT_WITH_200 else refusal.status
    return json_response(error_for(refusal, request_id), status, refusal.headers)


def response_before_a_call(refusal: Refusal) -> Response:
    """Refuse a request for its address, its login or its agent, or tell of the server's own failure."""
    code = Code.INTERNAL_ERROR if refusal.status == 500 else Code.SERVER_ERROR
    return json_response(failure(None, RpcError(code, str(refusal))), refusal.status, refusal.headers)
