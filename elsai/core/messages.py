"""Messages and the rules of a history.

A valid history opens with a user message that is not a tool result, and each `toolUse` has exactly
one `toolResult`, in the next message, in request order. Messages are JSON all the way down: the bytes
of an image or a document are held as base64 text.
"""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NewType, TypeAlias

from elsai.core.frozen import FrozenDict, FrozenList, admit, clean, to_json
from elsai.errors import ConfigError

Json: TypeAlias = Mapping[str, Any]
Message: TypeAlias = Mapping[str, Any]
# Distinct names let the codec check each one's shape.
LoggedMessage = NewType("LoggedMessage", FrozenDict)
ToolUse = NewType("ToolUse", FrozenDict)
ToolResult = NewType("ToolResult", FrozenDict)

MEDIA = ("image", "document")
_KINDS = frozenset({"text", "image", "document", "toolUse", "toolResult", "reasoning", "provider"})


def message_of(role: str, blocks: Iterable[Json]) -> LoggedMessage:
    return LoggedMessage(FrozenDict(role=role, content=FrozenList(blocks)))


def text_message(role: str, text: str) -> LoggedMessage:
    return message_of(role, [FrozenDict(text=clean(text))])


def result_of(use: ToolUse, status: str, blocks: Iterable[Json]) -> ToolResult:
    return ToolResult(FrozenDict(toolUseId=use["toolUseId"], status=status, content=FrozenList(blocks)))


def error_result(use: ToolUse, text: str) -> ToolResult:
    return result_of(use, "error", [FrozenDict(text=clean(text))])


def with_input(use: ToolUse, arguments: Json) -> ToolUse:
    return ToolUse(FrozenDict(use, input=arguments))


def text_of(message: Message) -> str:
    return "".join([block["text"] for block in message["content"] if "text" in block])


def result_text(result: Json) -> str:
    """A tool result as text, with a placeholder for each image or document."""
    return "\n".join([_block_text(block) for block in result["content"]])


def transcript(messages: Iterable[Message]) -> str:
    """Messages as plain text, for a reader that knows nothing of their tools."""
    return "\n\n".join(
        f"{message['role']}: " + "\n".join(filter(None, map(_block_text, message["content"])))
        for message in messages
    )


def _block_text(block: Json) -> str:
    if "text" in block:
        return str(block["text"])
    if "json" in block:
        return to_json(block["json"])
    if use := block.get("toolUse"):
        return f"[calls {use['name']} with {to_json(use['input'])}]"
    if result := block.get("toolResult"):
        return f"[{'error' if result.get('status') == 'error' else 'result'}: {result_text(result)}]"
    return "".join(f"[{kind}]" for kind in MEDIA if kind in block)


def tool_uses(message: Message) -> list[ToolUse]:
    return [block["toolUse"] for block in message["content"] if "toolUse" in block]


def tool_results(message: Message) -> list[ToolResult]:
    return [block["toolResult"] for block in message["content"] if "toolResult" in block]


def is_prompt(message: Message) -> bool:
    return message["role"] == "user" and not tool_results(message)


def last_prompt(messages: Sequence[Message]) -> int:
    return next((i for i in reversed(range(len(messages))) if is_prompt(messages[i])), 0)


def check_message(message: object) -> None:
    """Check the shape of all that elsai reads. Blocks of other kinds pass, for a newer release's sake."""
    if not isinstance(message, dict) or len(message) != 2 or not isinstance(message.get("content"), list):
        raise ConfigError("a message is a dict with exactly 'role' and 'content', a list of blocks")
    role = message.get("role")
    if role != "user" and role != "assistant":
        raise ConfigError(f"the role must be 'user' or 'assistant', not {role!r}")
    for block in message["content"]:
        check_block(block)
        if ("toolUse" if role == "user" else "toolResult") in block:
            raise ConfigError("a toolUse belongs in an assistant message, and a toolResult in a user message")


def check_block(block: object) -> None:
    if not isinstance(block, dict):
        raise ConfigError(f"a content block is a dict such as {{'text': ...}}, not {type(block).__name__}")
    for kind, value in block.items():
        if kind == "text" or kind == "reasoning":
            if not isinstance(value, str):
                raise ConfigError(f"'{kind}' must hold text")
        elif kind == "toolUse":
            check_tool_use(value)
        elif kind == "toolResult":
            check_tool_result(value)
        elif kind == "provider":
            if not isinstance(value, dict):
                raise ConfigError("'provider' must hold a dict")
        elif kind in MEDIA:
            match value:
                case {"format": str(), "source": {"bytes": str()}}:
                    pass
                case _:
                    raise ConfigError(f"'{kind}' must hold {{'format': ..., 'source': {{'bytes': ...}}}}")


def check_tool_use(use: object) -> None:
    if not (
        isinstance(use, dict)
        and isinstance(use.get("toolUseId"), str)
        and isinstance(use.get("name"), str)
        and isinstance(use.get("input"), dict)
    ):
        raise ConfigError("a toolUse needs 'toolUseId' and 'name' as text, and 'input' as a dict")


def check_tool_result(result: object) -> None:
    if not (
        isinstance(result, dict)
        and isinstance(result.get("toolUseId"), str)
        and isinstance(result.get("content"), list)
        and result.get("status", "success") in ("success", "error")
    ):
        raise ConfigError(
            "a toolResult needs 'toolUseId' and a 'content' list; its 'status' is 'success' or 'error'"
        )
    for block in result["content"]:
        check_block(block)


def check_next(message: Message, unanswered: Sequence[ToolUse], *, first: bool) -> list[ToolUse]:
    """Check that `message` may follow a history with these calls open, and return the calls it opens."""
    if first and not is_prompt(message):
        raise ConfigError("a history must open with a user message that is not a tool result")
    uses, answered = [], []
    for block in message["content"]:
        if "toolUse" in block:
            uses.append(block["toolUse"])
        elif "toolResult" in block:
            answered.append(block["toolResult"]["toolUseId"])
    if (answered or unanswered) and answered != (asked := [use["toolUseId"] for use in unanswered]):
        raise ConfigError(f"it has results for {answered}, but the message before it calls {asked}")
    if len(uses) > 1 and len({use["toolUseId"] for use in uses}) < len(uses):
        raise ConfigError("two of its calls share a toolUseId")
    return uses


def check_history(messages: Sequence[Message], *, continues: bool = False, shapes: bool = True) -> None:
    """Check a whole history, or with `continues` the messages to be added to one.

    `shapes` can be left off for logged messages, which were checked as they were admitted or read.
    """
    unanswered: list[ToolUse] = []
    for index, message in enumerate(messages):
        try:
            if shapes:
                check_message(message)
            unanswered = check_next(message, unanswered, first=index == 0 and not continues)
        except ConfigError as error:
            raise ConfigError(f"Message {index}: {error}.") from None
    if unanswered:
        raise ConfigError(f"The last message calls {unanswered[0]['name']!r}, and no result follows it.")


def encode_media(block: Any) -> Any:
    """The block with raw bytes, also those inside a tool result, as base64."""
    match block:
        case {"toolResult": {"content": list(content)} as result}:
            return {**block, "toolResult": {**result, "content": [encode_media(part) for part in content]}}
        case {"image": {"source": {"bytes": bytes(data) | bytearray(data)}} as media}:
            return {**block, "image": {**media, "source": {"bytes": b64encode(data).decode()}}}
        case {"document": {"source": {"bytes": bytes(data) | bytearray(data)}} as media}:
            return {**block, "document": {**media, "source": {"bytes": b64encode(data).decode()}}}
    return block


def admit_history(messages: object, what: str, *, continues: bool = False) -> tuple[LoggedMessage, ...]:
    """A user's messages, checked and frozen."""
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
        raise ConfigError(f"{what} must be a list of messages, not {type(messages).__name__}.")
    history = admit([_spell_out(message) for message in messages], what)
    check_history(history, continues=continues)
    for index, message in enumerate(history):
        if not message["content"]:
            raise ConfigError(f"Message {index} has no content.")
        for block in message["content"]:
            if _KINDS.isdisjoint(block):
                raise ConfigError(
                    f"Message {index} has a block with the keys {list(block)}. "
                    "Use 'text', 'image', 'document', 'toolUse' or 'toolResult'."
                )
    return tuple(history)


def _spell_out(message: Any) -> Any:
    if type(message) is dict:
        content = message.get("content")
        if isinstance(content, str):
            return {**message, "content": [{"text": content}]}
        if isinstance(content, list):
            for block in content:
                if "text" not in _keys(block):
                    return {**message, "content": [encode_media(block) for block in content]}
    return message


def _keys(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def admit_prompt(prompt: object) -> tuple[LoggedMessage, ...]:
    """An invocation's input, which is text, content blocks or messages, as messages."""
    if isinstance(prompt, str):
        prompt = [{"text": prompt}]
    if not isinstance(prompt, list | tuple):
        raise ConfigError(
            "The prompt must be text, a list of content blocks or a list of messages, "
            f"not {type(prompt).__name__}. To go on from the history, pass []."
        )
    if prompt and "role" not in _keys(prompt[0]):
        prompt = [{"role": "user", "content": list(prompt)}]
    messages = admit_history(prompt, "The prompt", continues=True)
    if messages and all("text" in block and not block["text"].strip() for block in messages[-1]["content"]):
        raise ConfigError("The prompt is blank. To go on from the history, pass [].")
    return messages


def check_input(history: Sequence[Message], messages: Sequence[Message]) -> None:
    """Check that adding `messages` gives the model something to answer."""
    if messages and not history:
        check_next(messages[0], (), first=True)
    last = messages or history
    if not last or last[-1]["role"] != "user":
        raise ConfigError("There is nothing to answer: the history and input must end with a user message.")
