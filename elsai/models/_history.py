"""A history, made fit for one service.

A block's `provider` slot holds what only its `origin` understands. With a `prefix`, that data is signed
for the exact request that produced it, and is left out once anything before it has changed.
"""

import hashlib
import mimetypes
import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

import msgspec

from elsai.core.messages import Json, Message
from elsai.core.model import ModelRequest

_TEXT_FORMATS = frozenset({"txt", "text", "md", "csv", "tsv", "html", "json", "xml", "yaml"})
NO_REPLY = "(no reply)"  # for services that forbid a user's text right after tool results
NO_OUTPUT = "(no output)"


class History:
    def __init__(self, request: ModelRequest, origin: str, call_id: str) -> None:
        self.request, self._origin, self._valid_id = request, origin, re.compile(call_id, re.ASCII)
        self._ids: dict[str, str] = {}
        self._used: set[str] = set()
        self._position = self._hashed = 0
        self._hash: Any = None

    def __iter__(self) -> Iterator[Message]:
        for self._position, message in enumerate(self.request.messages):  # noqa: B020
            yield message
        self._position = len(self.request.messages)

    def own(self, block: Json) -> Any:
        """The opaque data of a block in the current message, if this model may be sent it."""
        slot = block.get("provider")
        if slot is None or slot.get("origin") != self._origin:
            return None
        return slot.get("data") if "prefix" not in slot or slot["prefix"] == self._prefix() else None

    def slot(self, data: Any, *, signed: bool = False) -> dict[str, Any]:
        """The `provider` slot for a block of the reply."""
        self._position = len(self.request.messages)
        return {"origin": self._origin, "data": data} | ({"prefix": self._prefix()} if signed else {})

    def call_block(self, use: Json, data: Json | None = None) -> dict[str, Any]:
        """A call of the reply. An unusual id gets a slot too, by which the model that made it is known."""
        if data or (use["toolUseId"] and not self._valid_id.fullmatch(use["toolUseId"])):
            return {"toolUse": use, "provider": self.slot(data or {})}
        return {"toolUse": use}

    def call_id(self, block: Json) -> str:
        """An id that the service accepts, and that no earlier call has. Some models need their own back."""
        wire = given = block["toolUse"]["toolUseId"]
        while wire in self._used or not (self._valid_id.fullmatch(wire) or self.own(block) is not None):
            wire = hashlib.sha256(f"{wire}{self._position}".encode()).hexdigest()[:9]
        self._used.add(wire)
        self._ids[given] = wire
        return str(wire)

    def result_id(self, result: Json) -> str:
        return self._ids.get(result["toolUseId"]) or result["toolUseId"]

    def _prefix(self) -> str:
        request = self.request
        if self._hash is None:
            self._hash = hashlib.sha256(_canonical([request.system_prompt, request.tools]))
        for message in request.messages[self._hashed : self._position]:
            self._hash.update(_canonical(message))
        self._hashed = self._position
        return str(self._hash.hexdigest()[:16])


def _canonical(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def must_not_think(
    thinking: Json | None,
    wire: list[dict[str, Any]],
    is_result: Callable[[Json], bool],
    is_thought: Callable[[Json], bool],
) -> bool:
    """With a thinking budget, Claude refuses to go on with a tool turn that does not open with a thought."""
    turn = list(takewhile(lambda m: m["role"] == "assistant" or is_result(m["content"][0]), reversed(wire)))
    return bool(
        thinking and thinking.get("type") == "enabled" and turn and not is_thought(turn[-1]["content"][0])
    )


def media_type(media: Json) -> str:
    known = {"webp": "image/webp", "jpg": "image/jpeg"}.get(media["format"].lower())
    return known or mimetypes.types_map.get(f".{media['format'].lower()}", "application/octet-stream")


def data_url(media: Json) -> str:
    return f"data:{media_type(media)};base64,{media['source']['bytes']}"


def file_name(document: Json) -> str:
    return (
        f"{document.get('name', 'document')}".removesuffix(f".{document['format']}")
        + f".{document['format']}"
    )


def document_text(document: Json) -> str | None:
    """A document that is plain text, which every model can read as such."""
    if document["format"].lower() not in _TEXT_FORMATS:
        return None
    return f"{file_name(document)}:\n{b64decode(document['source']['bytes']).decode('utf-8-sig', 'replace')}"


def tool_name(use: Json) -> str:
    """A model may call a name that no service accepts, and it stays in the history."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", use["name"])[:64] or "unnamed"
