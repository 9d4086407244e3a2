"""Parts of a history that a service has refused, and that are no longer sent to it.

The history keeps them. The reply that came once they were left out ends with a block that names them by
their fingerprints, so that later calls know, in any process:

    {"provider": {"origin": MODEL, "left_out": [FINGERPRINT, ...], "reason": TEXT}}
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from elsai.core.messages import Json, Message

_NOUNS = {"image": "An image", "document": "A document", "text": "Some text", "json": "Some data"}


def fingerprint(part: object) -> str:
    """Name a part, which is the value under one key of a block, by its content."""
    return hashlib.sha256(msgspec.json.encode(part, order="sorted")).hexdigest()[:16]


def parts_of(message: Message) -> Iterator[tuple[str, Any]]:
    """Give the key and the value of each part of a message, also within its tool results."""
    for block in message["content"]:
        if "toolResult" in block:
            yield from parts_of(block["toolResult"])
        elif _record_in(block) is None:
            yield from block.items()


def record_block(origin: str, fingerprints: Iterable[str], reason: str) -> dict[str, Any]:
    """Make the block that says what was left out for a model."""
    return {"provider": {"origin": origin, "left_out": sorted(fingerprints), "reason": reason}}


def recorded_reasons(messages: Sequence[Message], origin: str | None = None) -> dict[str, str]:
    """Give, by fingerprint, why parts were left out for the model named `origin`, or else for any."""
    reasons = {}
    for message in messages:
        record = _record_in(message["content"][-1]) if message["content"] else None
        if record is not None and origin in (None, record.get("origin")):
            reasons.update(dict.fromkeys(map(str, record["left_out"]), str(record.get("reason"))))
    return reasons


def _record_in(block: Json) -> Json | None:
    slot: Json | None = block.get("provider")
    return slot if slot is not None and isinstance(slot.get("left_out"), list) else None


def leave_out(message: Message, reasons: Mapping[str, str]) -> Message:
    """Give a message, or a tool result, with a note in place of each of these parts."""
    return {**message, "content": [_without_parts(block, reasons) for block in message["content"]]}


def _without_parts(block: Json, reasons: Mapping[str, str]) -> Json:
    if "toolResult" in block:
        return {**block, "toolResult": leave_out(block["toolResult"], reasons)}
    kept = dict(block)
    for key, part in block.items():
        reason = reasons.get(fingerprint(part))
        if reason is None:
            continue
        if key in _NOUNS:
            return {"text": note_on(_NOUNS[key], reason)}
        if key == "toolUse":  # the call must stay, since its result does
            kept[key] = {**part, "input": {}}
        elif key == "provider":
            del kept[key]
    return kept


def note_on(what: str, reason: str) -> str:
    """Give the text that tells a model what it cannot see."""
    return f"[{what} was left out here. {reason}]"
