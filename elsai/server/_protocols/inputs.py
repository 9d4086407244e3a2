"""What a request may say. A client supplies no history, and a result only for a call that it runs."""

import re
from collections.abc import Sequence
from typing import Any

from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import Json, LoggedMessage
from elsai.core.data.prompts import freeze_sent
from elsai.core.data.verdicts import Approve, Deny, Replace, Respond
from elsai.errors import ConfigError
from elsai.server._conversations.refusals import Refusal

_KINDS = ({"text"}, {"image"}, {"document"})


def message_of(prompt: str | Sequence[Json]) -> LoggedMessage:
    """Check a user's message, which is text or content blocks."""
    if not isinstance(prompt, str) and any(block.keys() not in _KINDS for block in prompt):
        raise Refusal(400, "A prompt is text, or blocks that each have one of text, image and document.")
    try:
        return freeze_sent(prompt)
    except ConfigError as error:
        raise Refusal(400, str(error)) from None


def attachment_of(media_type: object, data: object) -> Json:
    """Give a file that a chat client has sent, in base64, as a content block. No URL is ever fetched."""
    kind = re.fullmatch(r"(image)/(png|jpeg|gif|webp)|application/(pdf)", str(media_type))
    if kind is None or not isinstance(data, str):
        raise Refusal(400, "A file must be a PNG, JPEG, GIF, WebP or PDF, sent as data and not as a link.")
    return {kind[1] or "document": {"format": kind[2] or kind[3], "source": {"bytes": data}}}


def answer_of(given: Any) -> object:
    """Read an answer: true, false, or an object with one of "always", "deny", "replace" and "respond"."""
    match given:
        case bool():
            return given
        case {"always": "input" | "tool" as always} if len(given) == 1:
            return Approve(always=always)
        case {"deny": str(reason)} if len(given) == 1:
            return Deny(reason)
        case {"replace": dict(arguments)} if len(given) == 1:
            return Replace(arguments)
        case {"respond": value} if len(given) == 1:
            return Respond(value)
    raise Refusal(
        400,
        'An answer is true, false, {"deny": reason}, {"replace": input} or {"respond": value}, '
        'or else {"always": "input"} or {"always": "tool"}.',
    )


def client_result_of(given: Any) -> Any:
    """Check what a client gives for a call of its own."""
    match given:
        case {"result": _} | {"error": str()} if len(given) == 1:
            return given
    raise Refusal(400, 'A call gets {"result": value} or {"error": text}.')


def key_of(message_id: object, message: LoggedMessage) -> str:
    """Give the key of a chat client's message. An edited one keeps its id, and is a new message."""
    if not (isinstance(message_id, str) and message_id):
        raise Refusal(400, "The user's message needs an id.")
    return fingerprint([message_id, message])
