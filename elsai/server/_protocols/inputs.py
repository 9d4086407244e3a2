"""What a request may say. A client supplies no history, and a result only for a call that it runs."""

from collections.abc import Sequence
from typing import Any

from elsai.core.data.messages import Json, LoggedMessage
from elsai.core.data.prompts import freeze_sent
from elsai.core.data.verdicts import Approve, Deny, Replace, Respond
from elsai.errors import ConfigError
from elsai.server._conversations.refusals import Refusal

_KINDS = ({"text"}, {"image"}, {"document"})
_MAX_MESSAGE_ID = 1024


def message_of(prompt: str | Sequence[Json]) -> LoggedMessage:
    """Check a user's message, which is text or content blocks."""
    if not isinstance(prompt, str) and any(block.keys() not in _KINDS for block in prompt):
        raise Refusal(400, "A prompt is text, or blocks that each have one of text, image and document.")
    try:
        return freeze_sent(prompt)
    except ConfigError as error:
        raise Refusal(400, str(error)) from None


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


def chat_message_of(blocks: Sequence[Json]) -> LoggedMessage:
    """Check a chat client's message. One that has only a file comes with an empty text."""
    filled = [block for block in blocks if "text" not in block or block["text"].strip()]
    return message_of(filled or "")


def message_id_of(given: str) -> str:
    """Check the id of a chat client's message."""
    if not 0 < len(given) <= _MAX_MESSAGE_ID:
        raise Refusal(400, f"The user's message needs an id of 1 to {_MAX_MESSAGE_ID} characters.")
    return given


def denial_for(reason: object) -> Deny | bool:
    """Give a no, with the reason that the person has typed, if they have."""
    return Deny(reason) if isinstance(reason, str) and reason.strip() else False
