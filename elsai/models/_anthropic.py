"""Anthropic's Messages API: the request."""

from collections.abc import AsyncGenerator
from typing import Any, Unpack

from elsai.core.frozen import to_json
from elsai.core.messages import Json, last_prompt
from elsai.core.model import ModelRequest
from elsai.errors import ModelError
from elsai.models._anthropic_reply import CONTAINER, MessagesReply
from elsai.models._history import (
    NO_OUTPUT,
    History,
    document_text,
    file_name,
    media_type,
    must_not_think,
    tool_name,
)
from elsai.models._http import HttpModel, HttpOptions, join_url
from elsai.models._presets import ANTHROPIC

_VERSION = "2023-06-01"
_DEFAULT_CAP = 8192
_CACHED = {"cache_control": {"type": "ephemeral"}}


class AnthropicModel(HttpModel):
    """Claude. `cache` marks the system prompt and the history for prompt caching.

    Thinking and server tools are request fields: `params={"thinking": ..., "tools": [...]}`.
    """

    _own_fields = ("model", "messages", "stream", "system")

    def __init__(self, model_id: str, *, cache: bool = True, **options: Unpack[HttpOptions]) -> None:
        super().__init__("anthropic", model_id, **options)
        self._cache = cache and "cache_control" not in self._params

    def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        history = History(request, self._name, r"[\w-]+")
        messages, cached = _messages(history), _CACHED if self._cache else {}
        if messages and messages[-1]["role"] == "user":
            messages[-1]["content"][-1] |= cached
        tools = [
            {"name": t.name, "description": t.description, "input_schema": t.input_schema}
            for t in request.tools
        ]
        prompt = request.system_prompt or ""
        body = {
            "model": self.model_id,
            "max_tokens": self._max_tokens
            or _DEFAULT_CAP + (self._params.get("thinking") or {}).get("budget_tokens", 0),
            "system": [{"type": "text", "text": prompt, **cached}] if prompt.strip() else None,
            "messages": messages,
            "tools": [*tools, *self._params.get("tools", ())] or None,
            "container": _container(history),
            "stream": True,
        }
        unable = must_not_think(self._params.get("thinking"), messages, _is_result, _is_thought)
        return self._exchange(body, MessagesReply(history), without="thinking" * unable)

    async def _address(self, body: bytes) -> tuple[str, dict[str, str]]:
        key = ANTHROPIC.key(self._api_key, self._base_url)
        base = ANTHROPIC.base_url(self._base_url)
        url = join_url(base, "/messages" if base.endswith("/v1") else "/v1/messages")
        return url, {"anthropic-version": _VERSION} | ({"x-api-key": key} if key else {})


def _is_result(block: Json) -> bool:
    return bool(block["type"] == "tool_result")


def _is_thought(block: Json) -> bool:
    return bool(block["type"].endswith("thinking"))


def _container(history: History) -> str | None:
    """The one that this turn uses. Those of earlier turns may have expired."""
    messages = history.request.messages
    for message in reversed(messages[last_prompt(messages) :]):
        for block in message["content"][-1:]:
            if block.keys() == {"provider"} and (own := history.own(block)) and own["type"] == CONTAINER:
                return str(own["id"])
    return None


def _messages(history: History) -> list[dict[str, Any]]:
    wire: list[dict[str, Any]] = []
    prompt, settled = last_prompt(history.request.messages), 0
    for position, message in enumerate(history):
        blocks = [part for block in message["content"] if (part := _block(block, history)) is not None]
        while blocks and _is_thought(blocks[-1]):  # a reply that was cut short; it is refused
            blocks.pop()
        blocks.sort(key=lambda block: block["type"] != "tool_result")
        if wire and wire[-1]["role"] == message["role"]:
            wire[-1]["content"] += blocks
        elif blocks or not wire:
            wire.append({"role": message["role"], "content": blocks or [{"type": "text", "text": NO_OUTPUT}]})
        settled = len(wire) if position == prompt else settled
    _drop_unanswered_server_calls(wire, settled)
    if wire and wire[-1]["role"] == "assistant" and (last := wire[-1]["content"][-1])["type"] == "text":
        last["text"] = last["text"].rstrip()
    return wire


def _drop_unanswered_server_calls(wire: list[dict[str, Any]], settled: int) -> None:
    """A paused turn that was never continued leaves one, and the service refuses it from then on."""
    answered = {block.get("tool_use_id") for message in wire for block in message["content"]}
    for message in wire[:settled]:
        kept = [b for b in message["content"] if not b["type"].endswith("_tool_use") or b["id"] in answered]
        message["content"] = kept or [{"type": "text", "text": NO_OUTPUT}]


def _block(block: Json, history: History) -> dict[str, Any] | None:
    own = history.own(block) if "provider" in block else None
    if "text" in block:
        return {"type": "text", "text": block["text"], **(own or {})} if block["text"].strip() else None
    if use := block.get("toolUse"):
        call = {"id": history.call_id(block), "name": tool_name(use), "input": use["input"]}
        return {"type": "tool_use", **call, **(own or {})}
    if result := block.get("toolResult"):
        parts = [part for inner in result["content"] if (part := _block(inner, history)) is not None]
        return {
            "type": "tool_result",
            "tool_use_id": history.result_id(result),
            "content": parts or [{"type": "text", "text": NO_OUTPUT}],
            "is_error": result.get("status") == "error",
        }
    if image := block.get("image"):
        return {"type": "image", "source": _source(image)}
    if document := block.get("document"):
        if (text := document_text(document)) is not None:
            return {"type": "text", "text": text}
        if document["format"].lower() != "pdf":
            raise ModelError(f"Anthropic reads PDF and text documents, not {file_name(document)}.")
        return {"type": "document", "source": _source(document), "title": file_name(document)}
    if "json" in block:
        return {"type": "text", "text": to_json(block["json"])}
    if own is not None and own["type"] == "thinking":
        return {**own, "thinking": block["reasoning"]}
    return None if own is None or own["type"] == CONTAINER else dict(own)


def _source(media: Json) -> dict[str, str]:
    return {"type": "base64", "media_type": media_type(media), "data": media["source"]["bytes"]}
