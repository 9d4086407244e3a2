"""Anthropic's Messages API: the request."""

from collections.abc import AsyncGenerator
from typing import Any, Unpack

from elsai._util.json_schema import without
from elsai.core.data.frozen import to_json
from elsai.core.data.media import base64_of
from elsai.core.data.messages import Json, last_prompt
from elsai.core.data.model import ModelRequest
from elsai.models._anthropic_reply import CONTAINER, MessagesParser, is_service_call, is_service_result
from elsai.models._claude import contents_to_cache, default_max_tokens, forbids_forcing
from elsai.models._history import (
    NO_OUTPUT,
    History,
    attachments,
    file_name,
    media_type,
    must_not_think,
    tool_name,
)
from elsai.models._http import HttpModel, HttpOptions, join_url
from elsai.models._presets import ANTHROPIC
from elsai.models._wire_output import CLAUDE_OUTPUT, strict_schema
from elsai.models._wire_tools import CLAUDE, WireTool, WireTools

_VERSION = "2023-06-01"
_CALL_ID_PATTERN = r"[\w-]+"
_USUAL_MAX_TOKENS = 8192
_MAX_CACHE_POINTS = 4
_CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}


class AnthropicModel(HttpModel):
    """Claude. `cache` marks the system prompt and the history for prompt caching.

    Thinking and the service's own tools are request fields: `params={"thinking": ..., "tools": [...]}`.

    `max_tokens` is by default 64,000 where Claude decides how long to think, and else 8,192 plus any
    `budget_tokens`. With no key, ANTHROPIC_AUTH_TOKEN is used. With Anthropic's own `fallbacks` in `params`,
    a reply is named and priced by the model that served it.
    """

    _reserved_fields = ("model", "messages", "stream", "system")

    def __init__(self, model_id: str, *, cache: bool = True, **options: Unpack[HttpOptions]) -> None:
        super().__init__("anthropic", model_id, **options)
        self._cache = cache and "cache_control" not in self._params
        self._tools = WireTools(CLAUDE)
        if self._max_tokens is None and "max_tokens" not in self._params:
            self.longest_reply = default_max_tokens(model_id, self._params, _USUAL_MAX_TOKENS)

    def _call(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        history = History(request, self.log_name, _CALL_ID_PATTERN, self._tools)
        messages = _messages(history)
        tools = [*map(_tool, history.tools.values()), *self._params.get("tools", ())]
        if self._cache:
            room = _MAX_CACHE_POINTS - 1 - sum("cache_control" in tool for tool in tools)  # 1 is the system's
            for blocks in contents_to_cache(messages)[: max(room, 0)]:
                blocks[-1] = blocks[-1] | _CACHE_CONTROL
        body = {
            "model": self.model_id,
            "max_tokens": self._max_tokens
            or default_max_tokens(self.model_id, self._params, _USUAL_MAX_TOKENS),
            "system": self._system(request.system_prompt or ""),
            "messages": messages,
            "tools": tools or None,
            "container": _container_id(history),
            "stream": True,
        }
        thinking = self._params.get("thinking")
        skip_thinking = must_not_think(thinking, messages, _is_result, _is_thought) or forbids_forcing(
            thinking, request
        )
        skip_param = "thinking" if skip_thinking else None
        parser = MessagesParser(history, self._params)
        return self._exchange(body, parser, skip_param=skip_param, own=self._own_fields(request))

    def _own_fields(self, request: ModelRequest) -> dict[str, Any]:
        """Give the call's choice of tool, and the form of its typed answer."""
        fields: dict[str, Any] = {}
        if request.tool_choice == "none":
            fields["tool_choice"] = {"type": "none"}
        elif (name := request.tool_choice) is not None:
            choice = {"type": "any"} if name == "required" else {"type": "tool", "name": name}
            fields["tool_choice"] = without(self._params.get("tool_choice") or {}, "type", "name") | choice
        if (schema := strict_schema(self._output_schema_of(request), CLAUDE_OUTPUT)) is not None:
            form = {"type": "json_schema", "schema": schema}
            fields["output_config"] = {**(self._params.get("output_config") or {}), "format": form}
        return fields

    def _system(self, prompt: str) -> list[dict[str, Any]] | None:
        if not prompt.strip():
            return None
        block = _text(prompt)
        if self._cache:
            block |= _CACHE_CONTROL
        return [block]

    async def _url_and_credentials(self, body: bytes, key: str | None) -> tuple[str, dict[str, str]]:
        credentials = ANTHROPIC.credentials(key, self._base_url)
        base = ANTHROPIC.base_url(self._base_url)
        url = join_url(base, "/messages" if base.endswith("/v1") else "/v1/messages")
        return url, {"anthropic-version": _VERSION, **credentials}


def _tool(spec: WireTool) -> dict[str, Any]:
    return {"name": spec.name, "description": spec.description, "input_schema": spec.input_schema}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _is_result(block: Json) -> bool:
    return bool(block["type"] == "tool_result")


def _is_thought(block: Json) -> bool:
    return bool(block["type"].endswith("thinking"))


def _container_id(history: History) -> str | None:
    """Give the id of the container that this turn uses. Those of earlier turns may have expired."""
    messages = history.request.messages
    for message in reversed(messages[last_prompt(messages) :]):
        for block in message["content"]:
            data = history.provider_data(block) if block.keys() == {"provider"} else None
            if data and data["type"] == CONTAINER:
                return str(data["id"])
    return None


def _messages(history: History) -> list[dict[str, Any]]:
    """Give the history in the service's form: roles alternate, and no message is empty."""
    wire: list[dict[str, Any]] = []
    prompt_index = last_prompt(history.request.messages)
    turn_start = 0  # in `wire`, just after the last prompt
    contents = zip(history.request.messages, history.converted(_content), strict=True)
    for position, (message, blocks) in enumerate(contents):
        if wire and wire[-1]["role"] == message["role"]:
            wire[-1]["content"] += blocks
        elif blocks or not wire:
            wire.append({"role": message["role"], "content": [*blocks] or [_text(NO_OUTPUT)]})
        if position == prompt_index:
            turn_start = len(wire)
    _drop_unpaired_service_blocks(wire, turn_start)
    _strip_final_whitespace(wire)
    return wire


def _content(message: Json, history: History) -> list[dict[str, Any]]:
    blocks = _blocks(message["content"], history)
    while blocks and _is_thought(blocks[-1]):  # a reply that was cut short; it is refused
        blocks.pop()
    blocks.sort(key=_is_result, reverse=True)  # results go first, and the sort is stable
    return blocks


def _drop_unpaired_service_blocks(wire: list[dict[str, Any]], turn_start: int) -> None:
    """Remove those calls and results of the service's own tools that it would refuse from now on.

    A paused turn that was never continued leaves a call with no result. A trim can leave a result with no
    call, since the two may be in different replies.
    """
    replies = [(index, message) for index, message in enumerate(wire) if message["role"] == "assistant"]
    blocks = [block for _, message in replies for block in message["content"]]
    called_ids = {block["id"] for block in blocks if is_service_call(block)}
    answered_ids = {block["tool_use_id"] for block in blocks if is_service_result(block)}
    if called_ids == answered_ids:
        return

    def is_refused(block: Json, index: int) -> bool:
        if is_service_call(block):
            return index < turn_start and block["id"] not in answered_ids
        return is_service_result(block) and block["tool_use_id"] not in called_ids

    for index, message in replies:
        kept = [block for block in message["content"] if not is_refused(block, index)]
        while kept and _is_thought(kept[-1]):
            kept.pop()
        message["content"] = kept or [_text(NO_OUTPUT)]


def _strip_final_whitespace(wire: list[dict[str, Any]]) -> None:
    """Strip the end of an assistant message that the model is to go on from."""
    if wire and wire[-1]["role"] == "assistant":
        blocks = wire[-1]["content"]
        if blocks[-1]["type"] == "text":
            blocks[-1] = blocks[-1] | {"text": blocks[-1]["text"].rstrip()}


def _blocks(content: list[Json], history: History) -> list[dict[str, Any]]:
    converted = []
    for block in content:
        result = block.get("toolResult")
        if result is not None and result.get("status") == "error":  # it may hold only text
            media = attachments(result)
            text_only = {**result, "content": [part for part in result["content"] if part not in media]}
            converted += [_block({"toolResult": text_only}, history), *_blocks(media, history)]
        else:
            converted.append(_block(block, history))
    return [block for block in converted if block is not None]


def _block(block: Json, history: History) -> dict[str, Any] | None:
    """Give a block in the service's form, or `None` if it cannot be sent."""
    data = history.provider_data(block)
    if "text" in block:
        if not block["text"].strip():
            return None
        return _text(block["text"]) | _citations(data or {})
    if use := block.get("toolUse"):
        call = {"id": history.call_id(block), "name": tool_name(use), "input": history.call_input(use)}
        return {"type": "tool_use", **call, **(data or {})}
    if result := block.get("toolResult"):
        parts = _blocks(result["content"], history)
        return {
            "type": "tool_result",
            "tool_use_id": history.result_id(result),
            "content": parts or [_text(NO_OUTPUT)],
            "is_error": result.get("status") == "error",
        }
    if image := block.get("image"):
        return {"type": "image", "source": _source(image)}
    if document := block.get("document"):
        return _document(document, history)
    if "json" in block:
        return _text(to_json(block["json"]))
    if data is None or data["type"] == CONTAINER:
        return None
    if data["type"] == "thinking":
        return {**data, "thinking": block["reasoning"]}
    return dict(data)


def _citations(data: Json) -> dict[str, Any]:
    """Give a text's citations as a request takes them, which is without the file that a reply names."""
    citations = [without(citation, "file_id") for citation in data.get("citations", ())]
    return {"citations": citations} if citations else {}


def _document(document: Json, history: History) -> dict[str, Any]:
    text = history.document_text(document)
    if text is not None:
        return _text(text)
    if document["format"].lower() != "pdf":
        return _text(history.unreadable(document, "Anthropic reads only PDF and text documents."))
    return {"type": "document", "source": _source(document), "title": file_name(document)}


def _source(media: Json) -> dict[str, str]:
    return {"type": "base64", "media_type": media_type(media), "data": base64_of(media)}
