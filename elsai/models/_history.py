"""A history, made fit for one service.

A block's `provider` slot holds what only its `origin` understands. With a `prefix`, that data is signed
for the exact request that produced it, and is left out once anything before it has changed.
"""

import hashlib
import mimetypes
import re
from base64 import b64decode
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Any, TypeVar

import attrs
import msgspec

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.left_out import note_on
from elsai.core.data.media import base64_of
from elsai.core.data.messages import MEDIA, Json, Message, is_prompt, text_message, tool_uses
from elsai.core.data.model import ModelRequest
from elsai.core.data.tool_names import in_ascii
from elsai.errors import ModelError
from elsai.models._classify import RefusalError
from elsai.models._wire_tools import WireTools

T = TypeVar("T")

_TEXT_FORMATS = frozenset({"txt", "text", "md", "csv", "tsv", "html", "json", "xml", "yaml"})
_IMAGE_FORMATS = frozenset({"png", "jpg", "jpeg", "gif", "webp"})
_SIGNATURES = {"iVBORw0KGg": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}  # in base64
_MEDIA_TYPES = {"webp": "image/webp", "jpg": "image/jpeg"}
NO_REPLY = "(no reply)"  # for services that forbid a user's text right after tool results
NO_OUTPUT = "(no output)"
GO_ON = "(go on)"  # after a reply that a service paused, for any other


class WholeRequest(ModelRequest):
    """A request of which nothing more may be left out, since another model may take it all.

    A built-in model that cannot raises `RefusalError`.
    """


class _Memo(msgspec.Struct, frozen=True):
    """The form in which a message was last sent."""

    converter: object
    call_ids: frozenset[str]
    form: Any


_NO_MEMO = _Memo(object(), frozenset(), None)


class History:
    """One request's messages, as the model named `origin` may be sent them.

    It keeps its place while it converts them, because both a signature and a call's id depend on what came
    before. So ask about a block only while its message is the current one.
    """

    def __init__(self, request: ModelRequest, origin: str, call_id_pattern: str, tools: WireTools) -> None:
        self.request = _ending_with_the_user(request, origin)
        self.tools = tools.fit(request.tools)
        self._origin = origin
        self._valid_id = re.compile(call_id_pattern, re.ASCII)
        self._wire_ids: dict[str, str] = {}  # by the id in the history
        self._used_ids: set[str] = set()
        self._position = 0
        self._hash: Any = None
        self._hashed_messages = 0
        renames_arguments = any(tool.wire_names for tool in self.tools.values())
        self._converter = None if renames_arguments else (tools, bool(request.tools))
        """All that a plain message's form depends on, or `None` once anything goes by another name."""

    def converted(self, convert: "Callable[[Message, History], T]", start: int = 0) -> list[T]:
        """Give the service's form of each message from `start` on. Those forms must not be changed.

        Every request repeats the history, so a message that would always give the same keeps its form.
        """
        forms: list[T] = []
        used_ids = self._used_ids
        for message in islice(self.request.messages, start, None):
            memo = getattr(message, "memo", None)
            if memo is not None and memo.converter == self._converter and used_ids.isdisjoint(memo.call_ids):
                used_ids |= memo.call_ids
                forms.append(memo.form)
            else:
                self._position = start + len(forms)
                forms.append(convert(message, self))
                if type(message) is FrozenDict and self._converter is not None:
                    # It is kept from its second use on, since a history may be loaded for one request alone.
                    message.memo = _NO_MEMO if memo is None else self._memo_of(message, forms[-1])
        self._position = len(self.request.messages)
        return forms

    def _memo_of(self, message: Message, form: object) -> _Memo:
        if not _is_plain(message):
            return _NO_MEMO
        call_ids = frozenset(use["toolUseId"] for use in tool_uses(message))
        return _Memo(self._converter, call_ids or _NO_MEMO.call_ids, form)

    def provider_data(self, block: Json, key: str = "data") -> Any:
        """Give the opaque data of a block in the current message, if this model may be sent it.

        What goes back in a field of its own, or never goes back, is stored under another `key`.
        """
        slot = block.get("provider")
        if slot is None or slot.get("origin") != self._origin:
            return None
        is_stale = "prefix" in slot and slot["prefix"] != self._prefix_hash()
        return None if is_stale else slot.get(key)

    def provider_slot(self, data: Any, *, signed: bool = False, key: str = "data") -> dict[str, Any]:
        """Make the `provider` slot for a block of the reply."""
        self._position = len(self.request.messages)
        slot = {"origin": self._origin, key: data}
        if signed:
            slot["prefix"] = self._prefix_hash()
        return slot

    def service_tool_block(self, data: Json, *, key: str = "data") -> dict[str, Any]:
        """Make the block for a call or a result of one of the service's own tools."""
        return {"provider": {**self.provider_slot(data, key=key), "service_tool": True}}

    def call_block(self, use: Json, data: Json | None = None) -> dict[str, Any]:
        """Make the block for a call of the reply.

        An unusual id gets a slot even without data, by which the model that made it is known.
        """
        if (tool := self.tools.get(use["name"])) is not None:
            use = {**use, "input": tool.from_wire(use["input"])}
        if data or self._is_unusual(use["toolUseId"]):
            return {"toolUse": use, "provider": self.provider_slot(data or {})}
        return {"toolUse": use}

    def call_id(self, block: Json) -> str:
        """Give a call an id that the service accepts, and that no earlier call has.

        A model's own ids are kept however unusual, because some models need them back.
        """
        logged_id = block["toolUse"]["toolUseId"]
        wire_id = logged_id
        while wire_id in self._used_ids or not self._accepts(wire_id, block):
            wire_id = hashlib.sha256(f"{wire_id}{self._position}".encode()).hexdigest()[:9]
            self._converter = None
        self._used_ids.add(wire_id)
        self._wire_ids[logged_id] = wire_id
        return str(wire_id)

    def call_input(self, use: Json) -> Json:
        """Give a call's arguments, under the names that the service was sent."""
        tool = self.tools.get(use["name"])
        arguments: Json = use["input"]
        return arguments if tool is None else tool.to_wire(arguments)

    def unreadable(self, document: Json, reason: str) -> str:
        """Give a note in place of a document of the current message that cannot be sent.

        If it is in the prompt that is being answered, raise `ModelError`, since its caller should know.
        """
        complaint = f"{file_name(document)} cannot be sent to {self._origin}. {reason}"
        messages = self.request.messages
        if self._position == len(messages) - 1 and is_prompt(messages[-1]):
            raise ModelError(complaint)
        if isinstance(self.request, WholeRequest):
            raise RefusalError(complaint)
        return note_on(f"The document {file_name(document)}", reason)

    def document_text(self, document: Json) -> str | None:
        """Give a plain-text document as text, which every model can read, and any other as `None`."""
        if document["format"].lower() not in _TEXT_FORMATS:
            return None
        try:
            content = b64decode(base64_of(document), validate=True)
        except ValueError:
            return self.unreadable(document, "Its bytes are not base64.")
        return f"{file_name(document)}:\n{content.decode('utf-8-sig', 'replace')}"

    def result_id(self, result: Json) -> str:
        """Give the id that a result's call was sent with."""
        return self._wire_ids.get(result["toolUseId"]) or result["toolUseId"]

    def _is_unusual(self, call_id: str | None) -> bool:
        if not call_id:
            return False
        return self._valid_id.fullmatch(call_id) is None

    def _accepts(self, call_id: str, block: Json) -> bool:
        return self._valid_id.fullmatch(call_id) is not None or self.provider_data(block) is not None

    def _prefix_hash(self) -> str:
        """Hash all that comes before the current message. It goes on from where it last stopped."""
        request = self.request
        if self._hash is None:
            self._hash = hashlib.sha256(_canonical([request.system_prompt, request.tools]))
        for message in request.messages[self._hashed_messages : self._position]:
            self._hash.update(_canonical(message))
        self._hashed_messages = self._position
        return str(self._hash.hexdigest()[:16])


def _ending_with_the_user(request: ModelRequest, origin: str) -> ModelRequest:
    """Ask a model to go on after a paused reply. It would refuse to go on from any but its own, unchanged."""
    messages = request.messages
    if not messages or messages[-1]["role"] != "assistant":
        return request
    slots = [block["provider"] for block in messages[-1]["content"] if "provider" in block]
    if any(slot.get("origin") == origin for slot in slots):
        return request
    return attrs.evolve(request, messages=[*messages, text_message("user", GO_ON)])


def _is_plain(message: Json) -> bool:
    """Whether a message has nothing that is signed for its place in a request, and no media.

    The form of a document depends on its place too, and that of an image is too large to keep.
    """
    for block in message["content"]:
        is_signed = "prefix" in block.get("provider", ())
        if is_signed or not block.keys().isdisjoint(MEDIA):
            return False
        if "toolResult" in block and attachments(block["toolResult"]):
            return False
    return True


def _canonical(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def must_not_think(
    thinking: Json | None,
    wire: list[dict[str, Any]],
    is_result: Callable[[Json], bool],
    is_thought: Callable[[Json], bool],
) -> bool:
    """Whether the `thinking` option must be left out of this request.

    With a thinking budget, Claude refuses to go on with a tool turn that does not open with a thought.
    """
    if not isinstance(thinking, dict) or thinking.get("type") != "enabled":
        return False

    def is_within_turn(message: Json) -> bool:
        return message["role"] == "assistant" or is_result(message["content"][0])

    turn_backwards = list(takewhile(is_within_turn, reversed(wire)))
    if not turn_backwards:
        return False
    opening_block = turn_backwards[-1]["content"][0]
    return not is_thought(opening_block)


def attachments(result: Json) -> list[Json]:
    """List the images and documents in a tool result."""
    return [block for block in result["content"] if not block.keys().isdisjoint(MEDIA)]


def with_status(result: Json, text: str) -> str:
    """Mark the text of a failed tool result, for a service that has no field for its status."""
    return f"Error: {text}" if result.get("status") == "error" else text


def format_of(media: Json) -> str:
    """Give the format of an image or a document. Images are often misnamed, and services check."""
    named: str = media["format"].lower()
    if named not in _IMAGE_FORMATS:
        return named
    start = media["source"]["bytes"][:16]
    return next((real for signature, real in _SIGNATURES.items() if start.startswith(signature)), named)


def media_type(media: Json) -> str:
    """Give the MIME type of an image or a document."""
    extension = format_of(media)
    if extension in _MEDIA_TYPES:
        return _MEDIA_TYPES[extension]
    return mimetypes.types_map.get(f".{extension}", "application/octet-stream")


def data_url(media: Json) -> str:
    """Give an image or a document as a `data:` URL."""
    return f"data:{media_type(media)};base64,{base64_of(media)}"


def file_name(document: Json) -> str:
    """Give a document's name, ending in its format."""
    name = str(document.get("name", "document"))
    suffix = f".{document['format']}"
    return name if name.endswith(suffix) else name + suffix


def tool_name(use: Json) -> str:
    """Give a call's name in a form that every service accepts.

    A model may call a name that none does, and it stays in the history.
    """
    return in_ascii(use["name"])[:64] or "unnamed"
