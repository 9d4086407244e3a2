"""Chat Completions, for OpenAI and every compatible server: the request."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any, Unpack

from elsai.core.frozen import to_json
from elsai.core.messages import Json, Message, result_text
from elsai.core.model import ModelRequest, ToolSpec
from elsai.errors import ConfigError
from elsai.models._history import (
    NO_OUTPUT,
    NO_REPLY,
    History,
    attachments,
    data_url,
    document_text,
    file_name,
    tool_name,
    with_status,
)
from elsai.models._http import HttpModel, HttpOptions, bearer_header, join_url
from elsai.models._openai_reply import ChatParser
from elsai.models._presets import CHAT_PRESETS

_GEMINI_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class OpenAIModel(HttpModel):
    """A Chat Completions server. `provider` picks the address, the key's variable and the dialect.

    `params` are further request fields, and `None` there removes one. `timeout` is the longest silence,
    in seconds.
    """

    _reserved_fields = ("model", "messages", "stream", "n")

    def __init__(self, model_id: str, *, provider: str = "openai", **options: Unpack[HttpOptions]) -> None:
        if provider not in CHAT_PRESETS:
            raise ConfigError(
                f"Unknown provider {provider!r}. Use {', '.join(CHAT_PRESETS)}, or pass base_url."
            )
        super().__init__(provider, model_id, **options)
        self._provider = provider
        self._preset = CHAT_PRESETS[provider]
        mistral_on_azure = provider == "azure" and "stral" in model_id.lower()  # also Codestral and the like
        self._max_tokens_field = "max_tokens" if mistral_on_azure else self._preset.max_tokens_field

    def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """Make one call, and yield its deltas and last its `ModelResponse`."""
        history = History(request, self.log_name, self._preset.call_id_pattern)
        tools = [*map(_tool, request.tools), *self._params.get("tools", ())]
        body = {
            "model": self.model_id,
            "messages": self._messages(history),
            "tools": tools or None,
            "stream": True,
            "stream_options": None if self._provider == "mistral" else {"include_usage": True},
            self._max_tokens_field: self._max_tokens,
        }
        return self._exchange(body, ChatParser(history))

    async def _url_and_credentials(self, body: bytes) -> tuple[str, dict[str, str]]:
        key = self._preset.key(self._api_key, self._base_url)
        url = join_url(self._preset.base_url(self._base_url), "/chat/completions")
        return url, bearer_header(key)

    def _messages(self, history: History) -> list[dict[str, Any]]:
        """Give the system prompt and the history in the service's form.

        Each tool result is a message of its own, which holds only text. Its attachments follow as the user's.
        """
        wire: list[dict[str, Any]] = []
        if system_prompt := history.request.system_prompt:
            wire.append({"role": "system", "content": system_prompt})
        for message in history:
            if message["role"] == "assistant":
                wire.append(self._assistant_message(message, history))
                continue
            parts: list[dict[str, Any]] = []
            for block in message["content"]:
                if result := block.get("toolResult"):
                    text = with_status(result, result_text(result) or NO_OUTPUT)
                    wire.append({"role": "tool", "tool_call_id": history.result_id(result), "content": text})
                    parts += _parts(attachments(result))
                else:
                    parts += _parts([block])
            if parts:
                self._add_user_message(wire, parts)
        return wire

    def _add_user_message(self, wire: list[dict[str, Any]], parts: list[dict[str, Any]]) -> None:
        """Add a user message, merged with one right before it.

        Many chat templates insist that roles alternate.
        """
        last_role = wire[-1]["role"] if wire else None
        if last_role == "user":
            earlier = wire.pop()["content"]
            earlier_parts = [_text(earlier)] if isinstance(earlier, str) else earlier
            parts = earlier_parts + parts
        elif last_role == "tool" and self._provider == "mistral":
            wire.append({"role": "assistant", "content": NO_REPLY})

        if all("text" in part for part in parts):
            wire.append({"role": "user", "content": "\n\n".join([part["text"] for part in parts])})
        else:
            wire.append({"role": "user", "content": parts})

    def _assistant_message(self, message: Message, history: History) -> dict[str, Any]:
        """Give an assistant message. This model's own reasoning goes back in the field that it came in."""
        wire: dict[str, Any] = {"role": "assistant"}
        text = ""
        calls = []
        thinking_part = None
        for block in message["content"]:
            data = history.provider_data(block)
            if "text" in block:
                text += block["text"]
            elif use := block.get("toolUse"):
                function = {"name": tool_name(use), "arguments": to_json(use["input"])}
                call = {"id": history.call_id(block), "type": "function", "function": function}
                calls.append(call | (data or {}))
            elif data == "reasoning_content":
                wire["reasoning_content"] = block["reasoning"]
            elif data == "thinking":
                thinking_part = {"type": "thinking", "thinking": [_text(block["reasoning"])]}
            elif data is not None:
                wire["reasoning_details"] = data

        if thinking_part:
            wire["content"] = [thinking_part, _text(text)] if text else [thinking_part]
        elif text:
            wire["content"] = text
        else:
            wire["content"] = None if calls else NO_REPLY
        if calls:
            wire["tool_calls"] = calls
            if self._provider == "gemini":  # both refuse another model's calls without these
                calls[0].setdefault("extra_content", _GEMINI_UNSIGNED)
            elif self._provider == "deepseek":
                wire.setdefault("reasoning_content", "")
        return wire


def _parts(blocks: Iterable[Json]) -> Iterable[dict[str, Any]]:
    """Yield the text, images and documents among some blocks, as the parts of a user message."""
    for block in blocks:
        if "text" in block:
            yield _text(block["text"])
        elif image := block.get("image"):
            yield {"type": "image_url", "image_url": {"url": data_url(image)}}
        elif document := block.get("document"):
            yield _document(document)


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _document(document: Json) -> dict[str, Any]:
    text = document_text(document)
    if text is not None:
        return _text(text)
    return {"type": "file", "file": {"filename": file_name(document), "file_data": data_url(document)}}


def _tool(spec: ToolSpec) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.input_schema}
    return {"type": "function", "function": function}
