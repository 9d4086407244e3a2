"""Prompts and histories as users give them, made fit for the log."""

from collections.abc import Sequence
from typing import Any

from elsai.core.data.frozen import check_size, validate_and_freeze
from elsai.core.data.media import check_base64, encode_media
from elsai.core.data.messages import (
    MESSAGE_LEVELS,
    Json,
    LoggedMessage,
    Message,
    check_history,
    check_message,
    text_message,
)
from elsai.core.data.strands import from_strands
from elsai.errors import ConfigError

_KINDS = frozenset({"text", "image", "document", "toolUse", "toolResult", "reasoning", "provider"})


def freeze_history(messages: object, what: str, *, continues: bool = False) -> tuple[LoggedMessage, ...]:
    """Check a user's messages, and give them as the log keeps them. Errors call them `what`."""
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
        raise ConfigError(f"{what} must be a list of messages, not {type(messages).__name__}.")
    history = []
    for index, message in enumerate(messages):
        history.append(_as_text_message(message) or _freeze_message(message, index, what))
    check_size(history, what)
    check_history(history, continues=continues, shapes=False)
    return tuple(history)


def _as_text_message(message: Any) -> LoggedMessage | None:
    """Freeze a message that is one text and nothing else, as most are. It needs no other check."""
    if type(message) is not dict or len(message) != 2:
        return None
    role = message.get("role")
    text = message.get("content")
    if type(text) is list and len(text) == 1:
        block = text[0]
        text = block.get("text") if type(block) is dict and len(block) == 1 else None
    if type(text) is str and type(role) is str and role in ("user", "assistant"):
        return text_message(role, text)
    return None


def _freeze_message(given: object, index: int, what: str) -> LoggedMessage:
    expanded = _expand_shorthand(from_strands(given))
    _check_kinds(expanded, index)
    message: LoggedMessage = validate_and_freeze(expanded, what, extra_levels=MESSAGE_LEVELS - 1)
    try:
        check_message(message)
    except ConfigError as error:
        raise ConfigError(f"Message {index}: {error}.") from None
    if not message["content"]:
        raise ConfigError(f"Message {index} has no content.")
    for block in message["content"]:
        _check_bytes(block, index)
    return message


def _check_kinds(message: Any, index: int) -> None:
    """Refuse a block such as a video by its name, before its bytes are refused for not being JSON."""
    content = message.get("content") if isinstance(message, dict) else None
    for block in content if isinstance(content, list | tuple) else ():
        if isinstance(block, dict) and _KINDS.isdisjoint(block):
            raise ConfigError(
                f"Message {index} has a block with the keys {list(block)}. "
                "Use 'text', 'image', 'document', 'toolUse' or 'toolResult'."
            )


def _check_bytes(block: Json, message_index: int) -> None:
    try:
        check_base64(block)
    except ConfigError as error:
        raise ConfigError(f"Message {message_index}: {error}") from None


def _expand_shorthand(message: Any) -> Any:
    """Turn content that is bare text into a block, and raw bytes into base64."""
    if type(message) is not dict:
        return message
    content = message.get("content")
    if isinstance(content, str):
        return {**message, "content": [{"text": content}]}
    if isinstance(content, list):
        blocks = [block if _has_key(block, "text") else encode_media(block) for block in content]
        return {**message, "content": blocks}
    return message


def _has_key(value: object, key: str) -> bool:
    return isinstance(value, dict) and key in value


def freeze_prompt(prompt: object) -> tuple[LoggedMessage, ...]:
    """Give an invocation's input, which is text, content blocks or messages, as logged messages."""
    if isinstance(prompt, str):
        prompt = [{"text": prompt}]
    if not isinstance(prompt, list | tuple):
        raise ConfigError(
            "The prompt must be text, a list of content blocks or a list of messages, "
            f"not {type(prompt).__name__}. To go on from the history, pass []."
        )
    if prompt and not _has_key(prompt[0], "role"):
        prompt = [{"role": "user", "content": list(prompt)}]
    messages = freeze_history(prompt, "The prompt", continues=True)
    if messages and _is_blank(messages[-1]):
        raise ConfigError("The prompt is blank. To go on from the history, pass [].")
    return messages


def freeze_sent(message: object) -> LoggedMessage:
    """Give what `send` takes, which is text or content blocks, as one logged message."""
    blocks = [{"text": message}] if isinstance(message, str) else message
    if not isinstance(blocks, list | tuple) or any(_has_key(block, "role") for block in blocks):
        raise ConfigError(f"A message to send is text or a list of content blocks, not {message!r:.60}.")
    if not blocks or any(_has_key(block, "toolResult") for block in blocks):
        raise ConfigError("A message to send must have content, and no tool result.")
    [sent] = freeze_history([{"role": "user", "content": list(blocks)}], "The message")
    if _is_blank(sent):
        raise ConfigError("The message is blank.")
    return sent


def _is_blank(message: Message) -> bool:
    return all("text" in block and not block["text"].strip() for block in message["content"])
