"""Parts of a history that a service has refused, and that are no longer sent to it.

The history keeps them. The reply that came once they were left out ends with a block that names them by
their fingerprints, so that later calls know, in any process. It speaks only of the messages before it.

    {"provider": {"origin": MODEL, "left_out": [FINGERPRINT, ...], "reason": TEXT}}
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import Json, Message, last_prompt

_NOUNS = {"image": "An image", "document": "A document", "text": "Some text", "json": "Some data"}


def parts_of(message: Message) -> Iterator[tuple[str, str]]:
    """Give the kind and the fingerprint of each part of a message, also within its tool results.

    A part is the value under one key of a block. Two calls' results may hold the same, and are told apart.
    """
    for block in message["content"]:
        if "toolResult" in block:
            yield from parts_of(block["toolResult"])
        elif _record_in(block) is None:
            yield from ((kind, _fingerprint(message, part)) for kind, part in block.items())


def _fingerprint(holder: Json, part: object) -> str:
    return fingerprint([holder.get("toolUseId"), part])


def record_block(origin: str, fingerprints: Iterable[str], reason: str) -> dict[str, Any]:
    """Make the block that says what was left out for a model."""
    return {"provider": {"origin": origin, "left_out": sorted(fingerprints), "reason": reason}}


def _record_in(block: Json) -> Json | None:
    slot: Json | None = block.get("provider")
    return slot if slot is not None and isinstance(slot.get("left_out"), list) else None


def leave_out(
    messages: Sequence[Message], origin: str | None, also: Mapping[str, str] | None = None
) -> Sequence[Message]:
    """Give a history with notes in place of what was left out for the model named `origin`, or else for any.

    `also` has further parts, with the reason for each by its fingerprint. The last prompt always stays whole.
    """
    if not (also or _may_have_a_record(messages)):
        return messages
    reasons = dict(also or {})
    changed: dict[int, Message] = {}
    for index in reversed(range(len(messages))):
        message = messages[index]
        if reasons:
            changed[index] = _with_notes(message, reasons)
        record = _record_in(message["content"][-1]) if message["content"] else None
        if record is not None and origin in (None, record.get("origin")):
            reasons.update(dict.fromkeys(map(str, record["left_out"]), str(record.get("reason"))))
    if not changed:
        return messages
    changed.pop(last_prompt(messages), None)
    return [changed.get(index, message) for index, message in enumerate(messages)]


def _may_have_a_record(messages: Sequence[Message]) -> bool:
    """A quick look, since every request takes it, and hardly any history has one."""
    for message in messages:
        blocks = message["content"]
        if blocks and "provider" in blocks[-1]:
            return True
    return False


def _with_notes(holder: Json, reasons: Mapping[str, str]) -> Json:
    """Give a message, or a tool result, without these parts."""
    return {**holder, "content": [_without_parts(holder, block, reasons) for block in holder["content"]]}


def _without_parts(holder: Json, block: Json, reasons: Mapping[str, str]) -> Json:
    if "toolResult" in block:
        return {**block, "toolResult": _with_notes(block["toolResult"], reasons)}
    kept = dict(block)
    for kind, part in block.items():
        reason = reasons.get(_fingerprint(holder, part))
        if reason is None:
            continue
        if kind in _NOUNS:
            return {"text": note_on(_NOUNS[kind], reason)}
        if kind == "toolUse":  # the call must stay, since its result does
            kept[kind] = {**part, "input": {}}
        elif kind == "provider":
            del kept[kind]
    return kept


def note_on(what: str, reason: str) -> str:
    """Give the text that tells a model what it cannot see."""
    return f"[{what} was left out here. {reason}]"
