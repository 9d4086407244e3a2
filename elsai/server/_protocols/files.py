"""The files that chat clients attach, as content blocks and back. No link is ever fetched."""

import binascii
import re
from base64 import b64decode, b64encode
from urllib.parse import unquote_to_bytes

import msgspec

from elsai._util.decoding import decode_text
from elsai.core.data.messages import Json
from elsai.errors import ConfigError
from elsai.server._conversations.attachments import name_of_image
from elsai.server._conversations.refusals import Refusal
from elsai.server._http.responses import without_parameters

_MEDIA_TYPES = {
    "png": "image/png",
    "jpeg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "pdf": "application/pdf",
    "txt": "text/plain",
    "csv": "text/csv",
    "md": "text/markdown",
    "html": "text/html",
}
_FORMATS = {media_type: name for name, media_type in _MEDIA_TYPES.items()} | {"image/jpg": "jpeg"}
KNOWN_MEDIA_TYPES = tuple(_MEDIA_TYPES.values())
_SIGNATURES = {
    "application/pdf": re.compile(rb"%PDF-\d"),
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_SIGNATURE_CHARACTERS = 16  # of base64, which hold the longest
_TEXT_FORMATS = ("txt", "csv", "md", "html")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")


class File(msgspec.Struct, forbid_unknown_fields=True):
    """A file as the console sends and gets it: its media `type`, and its `data` in base64."""

    name: str
    type: str
    data: str


def file_of(block: Json) -> File:
    """Give the file in a block that is an image or a document."""
    media = block.get("image") or block["document"]
    return File(media.get("name", ""), media_type_of(media), media["source"]["bytes"])


def blocks_for_url(media_type: object, url: object, name: object) -> list[Json]:
    """Read a file that has come as a `data:` URL."""
    head, comma, data = str(url).partition(",")
    if not (head.startswith("data:") and comma):
        return blocks_for_file(media_type, None, name)
    encoded = data if head.endswith(";base64") else b64encode(unquote_to_bytes(data)).decode()
    return blocks_for_file(media_type or head.removeprefix("data:"), encoded, name)


def blocks_for_file(media_type: object, encoded: object, name: object) -> list[Json]:
    """Read a file that has come in base64. Models get no name with an image, so that is said before it."""
    name = name if isinstance(name, str) else ""
    called = f"The file {name!r:.100}" if name else "A file"
    if not isinstance(encoded, str):
        raise Refusal(400, f"{called} must be sent as data, and not as a link.")
    kind = without_parameters(str(media_type))
    if kind not in _FORMATS:
        kind = _type_by_signature(encoded) or kind
    file_format = _FORMATS.get(kind)
    if file_format is not None and kind.startswith("image/"):
        image = {"image": {"format": file_format, "source": {"bytes": encoded}}}
        return [name_of_image(name), image] if name else [image]
    if file_format != "pdf":
        encoded = _as_utf_8(encoded, called)
        suffix = name.rpartition(".")[2].lower()  # Windows calls a CSV file an Excel sheet
        file_format = suffix if suffix in _TEXT_FORMATS else file_format or "txt"
    named = {"name": name} if name else {}
    return [{"document": {"format": file_format, **named, "source": {"bytes": encoded}}}]


def media_type_of(media: Json) -> str:
    """Give the type of a logged image or document."""
    return _MEDIA_TYPES.get(media["format"], "application/octet-stream")


def _type_by_signature(encoded: str) -> str | None:
    try:
        start = b64decode(encoded[:_SIGNATURE_CHARACTERS])
    except ValueError:
        return None
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(start)), None)


def _as_utf_8(encoded: str, called: str) -> str:
    """Browsers give many kinds of text no type, or a wrong one, so its bytes decide."""
    unreadable = Refusal(400, f"{called} cannot be read. Send text, CSV, PDF, PNG, JPEG, GIF or WebP.")
    try:
        text = decode_text(b64decode(encoded), called)
    except (ConfigError, binascii.Error, ValueError):
        raise unreadable from None
    if _CONTROL_CHARACTER.search(text):
        raise unreadable
    return b64encode(text.encode()).decode()
