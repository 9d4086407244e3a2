"""Reading a Chat Completions request. What cannot be honoured is refused by name."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import msgspec

from elsai._util.json_schema import Schema, meaning_of, properties_of, rewrite, subschemas, without
from elsai.core.data.messages import Json
from elsai.server._conversations.refusals import Refusal
from elsai.server._protocols.files import blocks_for_url
from elsai.tools._output import OutputShape

_SYSTEM_ROLES = ("system", "developer")
_CONTENT = msgspec.Meta(extra_json_schema={"type": ["string", "array", "null"]})
_OWN_TOOLS = "An agent has its own tools, and takes none from a client."

_NOT_APPLIED = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "reasoning_effort", "verbosity"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "parallel_tool_calls", "prediction"),
    *("service_tier", "store", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
}
"""Hints, which promise nothing about a reply that a client could rely on."""

_REFUSED: dict[str, tuple[tuple[object, ...], str]] = {
    "n": ((1,), "A run has one answer."),
    "tools": (([],), _OWN_TOOLS),
    "functions": (([],), _OWN_TOOLS),
    "tool_choice": (("auto", "none"), _OWN_TOOLS),
    "function_call": (("auto", "none"), _OWN_TOOLS),
    "web_search_options": ((), _OWN_TOOLS),
    "logprobs": ((False,), "An agent gives no probabilities."),
    "top_logprobs": ((0,), "An agent gives no probabilities."),
    "logit_bias": (({},), "An agent's model has its own settings."),
    "stop": (([],), "An agent's model has its own settings."),
    "max_tokens": ((), "An agent has its own limits."),
    "max_completion_tokens": ((), "An agent has its own limits."),
    "modalities": ((["text"],), "An agent answers in text."),
    "audio": ((), "An agent answers in text."),
}
"""For each parameter, the values besides null that ask for nothing, and why any other is refused."""


class BadParameter(Refusal):
    """A refusal that names the parameter which is at fault."""

    def __init__(self, param: str, message: str, code: str = "unsupported_value", status: int = 400) -> None:
        super().__init__(status, message)
        self.param = param
        self.code = code


class _ChatMessage(msgspec.Struct):
    """A message. Its content is read only if it is needed, since a long chat's is mostly old photos."""

    role: str
    content: Annotated[msgspec.Raw, _CONTENT] = msgspec.field(default_factory=lambda: msgspec.Raw(b"null"))
    tool_calls: list[Any] | None = None

    @property
    def is_system(self) -> bool:
        return self.role in _SYSTEM_ROLES


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class OpenAiBody(msgspec.Struct):
    """A Chat Completions request, whose `model` is an agent's name."""

    model: str
    messages: list[_ChatMessage]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    response_format: dict[str, Any] | None = None
    user: str | None = None


def parameters_not_applied(body: bytearray) -> list[str]:
    """Name the hints in a body. Refuse any other parameter that asks for something."""
    hints = []
    for name, raw in msgspec.json.decode(body, type=dict[str, msgspec.Raw]).items():
        if name in OpenAiBody.__struct_fields__ or bytes(raw) == b"null":
            continue
        if name in _NOT_APPLIED:
            hints.append(name)
        elif name not in _REFUSED:
            raise BadParameter(name[:60], f"The parameter {name!r:.60} is not known.", "unknown_parameter")
        elif _value_in(raw, Any, name) not in _REFUSED[name][0]:
            raise BadParameter(name, f"{name} cannot be honoured, so leave it out. {_REFUSED[name][1]}")
    return hints


def asks_for_json(response_format: Mapping[str, Any] | None, output: OutputShape | None) -> bool:
    """Whether a request wants JSON. A format that the agent's answers do not have is refused."""
    match response_format:
        case None | {"type": "text"}:
            return False
        case {"type": "json_object"} if output is not None and output.schema.get("type") == "object":
            return True
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}} if output is not None:
            if _fields_of(schema) == _fields_of(output.schema):
                return True
    has = "answers in text" if output is None else "has another output type"
    raise BadParameter("response_format", f"This agent {has}, which a request cannot change.")


def _fields_of(schema: Schema) -> object:
    """Give a schema without what OpenAI's clients change in a type's to make it strict."""

    def plain(part: Schema) -> Schema:
        fields = properties_of(part).items()
        with_defaults = [name for name, field in fields if isinstance(field, dict) and "default" in field]
        required = sorted({*map(str, subschemas(part, "required")), *with_defaults})
        unclosed = (
            without(part, "additionalProperties") if part.get("additionalProperties") is False else part
        )
        return without(unclosed, "description") | ({"required": required} if required else {})

    try:
        return meaning_of(rewrite(rewrite(schema, plain), lambda part: without(part, "default")))
    except RecursionError:
        raise BadParameter("response_format", "The schema is nested too deeply.") from None


class History:
    """A request's messages: the `system`'s, the user's `last`, and the `earlier` ones of the conversation."""

    def __init__(self, messages: Sequence[_ChatMessage]) -> None:
        for message in messages:
            if message.tool_calls or message.role not in ("user", "assistant", *_SYSTEM_ROLES):
                raise BadParameter(
                    "messages", f"A message is text from the system, the user or the assistant. {_OWN_TOOLS}"
                )
        spoken = [message for message in messages if not message.is_system]
        if not spoken or spoken[-1].role != "user":
            raise BadParameter("messages", "The last message must be the user's.")
        self.system = [message for message in messages if message.is_system]
        *self.earlier, self.last = spoken

    @property
    def place(self) -> str | None:
        """A hash of the earlier messages. The system's are left out, since they often hold the time."""
        digest = hashlib.sha256()
        for message in self.earlier:
            digest.update(message.role.encode())
            digest.update(message.content)
        return digest.hexdigest()[:32] if self.earlier else None

    def replies(self) -> Iterator[str]:
        """Yield the text of the assistant's messages, the latest first."""
        for message in reversed(self.earlier):
            if message.role == "assistant":
                yield "".join(block.get("text", "") for block in blocks_in(message))


def as_one_message(messages: Sequence[_ChatMessage]) -> list[Json]:
    """Join messages into the content of one user's message. If there are several, each names its role."""
    *earlier, last = messages
    own = blocks_in(last)
    if all("text" in block and not block["text"].strip() for block in own):
        raise BadParameter("messages", "The user's last message is blank.")
    if not earlier:
        return own
    blocks: list[Json] = []
    for message in earlier:
        blocks += _headed(message.role, blocks_in(message))
    return blocks + _headed("user", own)


def size_of(messages: Sequence[_ChatMessage]) -> int:
    """Count the bytes of the messages' content."""
    return sum(len(message.content) for message in messages)


def blocks_in(message: _ChatMessage) -> list[Json]:
    """Read a message's content."""
    content = _value_in(message.content, str | list[dict[str, Any]] | None, "messages") or ""
    if isinstance(content, str):
        return [{"text": content}]
    return [block for part in content for block in _blocks_of(part)]


def _headed(role: str, blocks: list[Json]) -> list[Json]:
    heading = f"{role.title()}:"
    if blocks and "text" in blocks[0]:
        return [{"text": f"{heading} {blocks[0]['text']}"}, *blocks[1:]]
    return [{"text": heading}, *blocks]


def _blocks_of(part: dict[str, Any]) -> list[Json]:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return [{"text": text}]
        case {"type": "image_url", "image_url": {"url": url} | str(url)}:
            return blocks_for_url(None, url, None)
        case {"type": "file", "file": {"file_data": url} as file}:
            return blocks_for_url(None, url, file.get("filename"))
    raise BadParameter(
        "messages",
        f"A part of type {part.get('type')!r:.60} cannot be taken. Send text, or images and files as data.",
    )


def _value_in(raw: msgspec.Raw, shape: Any, param: str) -> Any:
    try:
        return msgspec.json.decode(raw, type=shape)
    except (ValueError, RecursionError) as error:
        raise BadParameter(param, f"{param} is not valid: {error!s:.300}.", "invalid_type") from None
