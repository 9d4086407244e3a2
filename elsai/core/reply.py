"""A model's response, made fit for the log.

Every call leaves here with an id that is unique in its reply and a dict as its input. Arguments that
do not parse are kept as `invalidInput`, which stops the tool from running.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from elsai.core.frozen import FrozenDict, admit, freeze
from elsai.core.messages import LoggedMessage, check_message, encode_media
from elsai.core.model import Usage
from elsai.errors import ConfigError


def admit_reply(message: Any) -> LoggedMessage:
    if not isinstance(message, (dict, Mapping)) or message.get("role") != "assistant":
        raise ConfigError("a reply is a dict with the role 'assistant'")
    if not isinstance(message.get("content"), (list, tuple)):
        raise ConfigError("a reply's content is a list of blocks")
    blocks: list[Any] = []
    ids: set[str] = set()
    for block in message["content"]:
        if not isinstance(block, dict):
            blocks.append(block)
        elif isinstance(block.get("toolUse"), dict):
            blocks.append({**block, "toolUse": _call(block["toolUse"], ids)})
        elif "text" not in block:
            blocks.append(encode_media(block))
        elif block["text"] != "":
            blocks.append(block)
    reply: LoggedMessage = admit({"role": "assistant", "content": blocks}, "The reply")
    check_message(reply)
    return reply


def _call(use: dict[str, Any], ids: set[str]) -> dict[str, Any]:
    use_id = use.get("toolUseId") or f"call_{len(ids)}"
    while use_id in ids:
        use_id = f"{use_id}_{len(ids)}"
    ids.add(use_id)
    given = use.get("input")
    try:
        parsed = msgspec.json.decode(given) if isinstance(given, str) and given.strip() else given
        blank = parsed is None or (isinstance(given, str) and not given.strip())
        arguments = FrozenDict() if blank else freeze(parsed)
        if isinstance(arguments, dict):
            return {**use, "toolUseId": use_id, "input": arguments}
    except (ValueError, RecursionError):
        pass
    return {**use, "toolUseId": use_id, "input": {}, "invalidInput": str(given)}


def admit_usage(usage: Any) -> Usage:
    if not isinstance(usage, dict):
        raise ConfigError("usage is a dict of token counts")
    for key, count in usage.items():
        if type(count) is not int or count < 0 or type(key) is not str:
            raise ConfigError(f"the usage {key!r} must be a count of tokens, not {count!r}")
    if usage and "totalTokens" not in usage:
        total = usage.get("inputTokens", 0) + usage.get("outputTokens", 0)
        return Usage(FrozenDict(usage, totalTokens=total))
    return Usage(FrozenDict(usage))
