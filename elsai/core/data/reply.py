"""A model's response, made fit for the log.

Every call leaves here with an id that is unique in its reply and a dict as its input. Arguments that
do not parse are kept as `invalidInput`, which stops the tool from running.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from elsai.core.data.frozen import MAX_DEPTH, AlreadyFrozen, FrozenDict, check_size, escape_surrogates, freeze
from elsai.core.data.media import encode_media
from elsai.core.data.messages import MESSAGE_LEVELS, LoggedMessage, check_message, message_of
from elsai.core.data.model import Usage, safe_str
from elsai.errors import ConfigError

_MAX_TOKENS = 2**63
_BLOCK_LEVELS = MAX_DEPTH + MESSAGE_LEVELS - 2  # a block is within a message and its content


def freeze_reply(message: Any) -> LoggedMessage:
    """Check an assistant message, and give it as the log keeps it."""
    if not isinstance(message, (dict, Mapping)) or message.get("role") != "assistant":
        raise ConfigError("a reply is a dict with the role 'assistant'")
    if not isinstance(message.get("content"), (list, tuple)):
        raise ConfigError("a reply's content is a list of blocks")

    blocks = []
    used_ids: set[str] = set()
    for block in message["content"]:
        if not isinstance(block, dict):
            blocks.append(_freeze_part(block))  # `check_message` says what is wrong with it
        elif isinstance(block.get("toolUse"), dict):
            blocks.append(_freeze_call(block, used_ids))
        elif "text" not in block:
            blocks.append(_freeze_part(encode_media(block)))
        elif block["text"] != "":
            blocks.append(_freeze_part(block))

    reply = message_of("assistant", blocks)
    check_size(reply, "The reply")
    check_message(reply)
    return reply


def _freeze_part(block: object) -> Any:
    try:
        return freeze(block, _BLOCK_LEVELS)
    except ValueError as error:
        raise ConfigError(f"The reply cannot be logged: {error}.") from None


def _freeze_call(block: dict[str, Any], used_ids: set[str]) -> Any:
    """Give a call's block, with an id that is not in `used_ids`, and its arguments as a dict."""
    use = block["toolUse"]
    use_id = use.get("toolUseId") or f"call_{len(used_ids)}"
    if not isinstance(use_id, str):
        raise ConfigError(f"a toolUseId must be text, not {type(use_id).__name__}")
    use_id = escape_surrogates(use_id)
    while use_id in used_ids:
        use_id = f"{use_id}_{len(used_ids)}"
    used_ids.add(use_id)

    arguments = _parse_arguments(use.get("input"))
    if arguments is None:
        tidy = {**use, "toolUseId": use_id, "input": {}, "invalidInput": safe_str(use.get("input"))}
    else:
        tidy = {**use, "toolUseId": use_id, "input": AlreadyFrozen(arguments)}
    return _freeze_part({**block, "toolUse": tidy})


def _parse_arguments(given: object) -> FrozenDict | None:
    """Read a dict, or the JSON text of one. Nothing at all counts as an empty dict."""
    try:
        if isinstance(given, str):
            given = msgspec.json.decode(given) if given.strip() else None
        arguments = FrozenDict() if given is None else freeze(given)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, FrozenDict) else None


def freeze_usage(usage: Any) -> Usage:
    """Check a model's token counts, and add their total if it is missing."""
    check_usage(usage)
    counts = {}
    for key, count in usage.items():
        if count >= _MAX_TOKENS:
            raise ConfigError(f"the usage {key!r} is too large to be a count of tokens")
        counts[key if key.isascii() else escape_surrogates(key)] = count
    if counts and "totalTokens" not in counts:
        counts["totalTokens"] = counts.get("inputTokens", 0) + counts.get("outputTokens", 0)
    return Usage(FrozenDict(counts))


def check_usage(usage: object) -> None:
    """Refuse anything but a dict of token counts."""
    if not isinstance(usage, dict):
        raise ConfigError("usage is a dict of token counts")
    for key, count in usage.items():
        if type(count) is not int or count < 0 or type(key) is not str:
            raise ConfigError(f"the usage {key!r} must be a count of tokens, not {safe_str(count):.40}")
