"""Messages and the rules of a history.

A valid history opens with a user message that is not a tool result, and each `toolUse` has exactly
one `toolResult`, in the next message, in request order. Messages are JSON all the way down: the bytes
of an image or a document are held as base64 text.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NewType, TypeAlias

from elsai.core.data.frozen import FrozenDict, FrozenList, escape_surrogates, to_json
from elsai.errors import ConfigError

Json: TypeAlias = Mapping[str, Any]
Message: TypeAlias = Mapping[str, Any]
# Distinct names let the codec check each one's shape.
LoggedMessage = NewType("LoggedMessage", FrozenDict)
ToolUse = NewType("ToolUse", FrozenDict)
ToolResult = NewType("ToolResult", FrozenDict)

MESSAGE_LEVELS = 8
"""How deep a list of messages wraps the data in it, such as a call's input."""

MEDIA = ("image", "document")

PARAGRAPH_BREAK = "\n\n"
"""What stands for a service's own tools, between the text before them and the text after."""

_id_of = itemgetter("toolUseId")


def message_of(role: str, blocks: Iterable[Json]) -> LoggedMessage:
    """Make a message of blocks that are frozen already."""
    return LoggedMessage(FrozenDict(role=role, content=FrozenList(blocks)))


def text_message(role: str, text: str) -> LoggedMessage:
    """Make a message with one block of text."""
    block = FrozenDict(text=escape_surrogates(text))
    return LoggedMessage(FrozenDict(role=role, content=FrozenList([block])))


def result_of(use: ToolUse, status: str, blocks: Iterable[Json]) -> ToolResult:
    """Make the result of a call from blocks that are frozen already."""
    return ToolResult(FrozenDict(toolUseId=use["toolUseId"], status=status, content=FrozenList(blocks)))


def error_result(use: ToolUse, text: str) -> ToolResult:
    """Make the result of a call that failed or did not run."""
    return result_of(use, "error", [FrozenDict(text=escape_surrogates(text))])


def with_input(use: ToolUse, arguments: Json) -> ToolUse:
    """Give the same call with other arguments."""
    return ToolUse(FrozenDict(use, input=arguments))


def text_of(message: Message) -> str:
    """Give a message's text, with a paragraph break where a service ran its own tools."""
    return PARAGRAPH_BREAK.join(filter(None, _passages_of(message)))


def final_text_of(message: Message) -> str:
    """Give the text that follows a service's own tools. What comes before them only leads up to it."""
    return _passages_of(message)[-1]


def _passages_of(message: Message) -> list[str]:
    """Split a message's text at a service's own tools.

    Other blocks of text join with nothing between them, since a citation splits them in mid-sentence.
    """
    passages: list[list[str]] = [[]]
    for block in message["content"]:
        if "text" in block:
            passages[-1].append(block["text"])
        elif is_service_tool(block):
            passages.append([])
    return ["".join(texts) for texts in passages]


def is_service_tool(block: Json) -> bool:
    """Whether a block is a call to one of a service's own tools, or its result."""
    return "service_tool" in block.get("provider", ())


def value_in(result: ToolResult) -> Any:
    """Give the JSON value that a workflow's step has as its result."""
    content = result["content"]
    return content[0]["json"] if len(content) == 1 and "json" in content[0] else result_text(result)


def result_text(result: Json) -> str:
    """Give a tool result as text, with a placeholder for each image or document."""
    return "\n".join([block_text(block) for block in result["content"]])


def transcript(messages: Iterable[Message]) -> str:
    """Give messages as plain text, for a reader that knows nothing of their tools."""
    paragraphs = []
    for message in messages:
        lines = [block_text(block) for block in message["content"]]
        paragraphs.append(f"{message['role']}: " + "\n".join(line for line in lines if line))
    return "\n\n".join(paragraphs)


def block_text(block: Json) -> str:
    """Give a block as plain text. Calls, results and media are described in square brackets."""
    if "text" in block:
        return str(block["text"])
    if "json" in block:
        return to_json(block["json"])
    if use := block.get("toolUse"):
        return f"[calls {use['name']} with {to_json(use['input'])}]"
    if result := block.get("toolResult"):
        label = "error" if result.get("status") == "error" else "result"
        return f"[{label}: {result_text(result)}]"
    return "".join(f"[{kind}]" for kind in MEDIA if kind in block)


def tool_uses(message: Message) -> list[ToolUse]:
    """List the calls in a message."""
    return [block["toolUse"] for block in message["content"] if "toolUse" in block]


def has_block(message: Message, kind: str) -> bool:
    """Whether a message has a block of this kind, such as "toolUse"."""
    for block in message["content"]:  # noqa: SIM110 (`any` takes three times as long, and this is often asked)
        if kind in block:
            return True
    return False


def tool_results(message: Message) -> list[ToolResult]:
    """List the results in a message."""
    return [block["toolResult"] for block in message["content"] if "toolResult" in block]


def is_prompt(message: Message) -> bool:
    """Whether a message is from the user, and not the results of tools."""
    return message["role"] == "user" and not has_block(message, "toolResult")


def has_attachments(value: object) -> bool:
    """Whether JSON data is a list of content blocks, among them an image or a document."""
    if not (isinstance(value, list) and all(isinstance(block, dict) and len(block) == 1 for block in value)):
        return False
    kinds = {kind for block in value for kind in block}
    if kinds.isdisjoint(MEDIA) or not kinds <= {"text", *MEDIA}:
        return False
    try:
        for block in value:
            check_block(block)
    except ConfigError:
        return False
    return True


def last_prompt(messages: Sequence[Message]) -> int:
    """Give the index of the last prompt, or 0 if there is none."""
    return next((i for i in reversed(range(len(messages))) if is_prompt(messages[i])), 0)


def check_message(message: object) -> None:
    """Check the shape of all that elsai reads. Blocks of other kinds pass, for a newer release's sake."""
    if not isinstance(message, dict) or len(message) != 2 or not isinstance(message.get("content"), list):
        others = (
            [key for key in message if key not in ("role", "content")] if isinstance(message, dict) else []
        )
        fault = f", and this has {others[0]!r:.60}" if others else ""
        raise ConfigError(f"a message is a dict with exactly 'role' and 'content', a list of blocks{fault}")
    role = message.get("role")
    if role != "user" and role != "assistant":
        raise ConfigError(f"the role must be 'user' or 'assistant', not {role!r}")
    misplaced = "toolUse" if role == "user" else "toolResult"
    for block in message["content"]:
        check_block(block)
        if misplaced in block:
            raise ConfigError("a toolUse belongs in an assistant message, and a toolResult in a user message")


def check_block(block: object) -> None:
    """Check the shape of one content block."""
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
    """Check the shape of a call."""
    if not (
        isinstance(use, dict)
        and isinstance(use.get("toolUseId"), str)
        and isinstance(use.get("name"), str)
        and isinstance(use.get("input"), dict)
    ):
        raise ConfigError("a toolUse needs 'toolUseId' and 'name' as text, and 'input' as a dict")


def check_tool_result(result: object) -> None:
    """Check the shape of a result, and of its blocks."""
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


def check_next(message: Message, open_calls: Sequence[ToolUse], *, first: bool) -> list[ToolUse]:
    """Check that `message` may follow a history with these calls open, and return the calls it opens."""
    if first and not is_prompt(message):
        raise ConfigError("a history must open with a user message that is not a tool result")
    new_calls = []
    answered_ids = []
    for block in message["content"]:
        if "toolUse" in block:
            new_calls.append(block["toolUse"])
        elif "toolResult" in block:
            answered_ids.append(block["toolResult"]["toolUseId"])

    if answered_ids or open_calls:
        asked_ids = [*map(_id_of, open_calls)]
        if answered_ids != asked_ids:
            raise ConfigError(
                f"it has results for {answered_ids}, but the message before it calls {asked_ids}"
            )
    if len(new_calls) > 1 and len({use["toolUseId"] for use in new_calls}) < len(new_calls):
        raise ConfigError("two of its calls share a toolUseId")
    return new_calls


def check_history(messages: Sequence[Message], *, continues: bool = False, shapes: bool = True) -> None:
    """Check a whole history, or with `continues` the messages to be added to one.

    `shapes` can be left off for logged messages, which were checked as they were frozen or read.
    """
    open_calls: list[ToolUse] = []
    for index, message in enumerate(messages):
        try:
            if shapes:
                check_message(message)
            open_calls = check_next(message, open_calls, first=index == 0 and not continues)
        except ConfigError as error:
            raise ConfigError(f"Message {index}: {error}.") from None
    if open_calls:
        raise ConfigError(f"The last message calls {open_calls[0]['name']!r}, and no result follows it.")


def check_input(history: Sequence[Message], messages: Sequence[Message]) -> None:
    """Check that adding `messages` gives the model something to answer."""
    if messages and not history:
        check_next(messages[0], (), first=True)
    ending = messages or history
    if not ending or ending[-1]["role"] != "user":
        raise ConfigError("There is nothing to answer: the history and input must end with a user message.")
