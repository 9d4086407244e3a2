"""What a client sends, and the tokens that it is to send back."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec

from elsai.server._protocols.jsonrpc import Code, RpcError

T = TypeVar("T")
Id: TypeAlias = int | str
Outgoing: TypeAlias = Mapping[str, object]


class McpMessage(msgspec.Struct):
    """A request, or with no `id` a notification, or with no `method` the response to an elicitation."""

    jsonrpc: Literal["2.0"]
    id: Id | None = None
    method: str | None = None
    params: dict[str, Any] = {}
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        """Refuse a message that is none of those."""
        if self.method is None and self.result is None and self.error is None:
            raise ValueError("It needs a method, a result or an error")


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
