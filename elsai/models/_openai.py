"""Chat Completions, for OpenAI and every compatible server: the request."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any, Unpack

from elsai.core.frozen import to_json
from elsai.core.messages import MEDIA, Json, Message, result_text
from elsai.core.model import ModelRequest, ToolSpec
from elsai.errors import ConfigError
from elsai.models._history import NO_OUTPUT, NO_REPLY, History, data_url, document_text, file_name, tool_name
from elsai.models._http import HttpModel, HttpOptions, join_url
from elsai.models._openai_reply import ChatReply
from elsai.models._presets import CHAT_PRESETS

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class OpenAIModel(HttpModel):
    """A Chat Completions server. `provider` picks the address, the key's variable and the dialect.

    `params` are further request fields, and `None` there removes one. `timeout` is the longest silence,
    in seconds.
    """

    _own_fields = ("model", "messages", "stream", "n")

    def __init__(self, model_id: str, *, provider: str = "openai", **options: Unpack[HttpOptions]) -> None:
        if provider not in CHAT_PRESETS:
            raise ConfigError(
                f"Unknown provider {provider!r}. Use {', '.join(CHAT_PRESETS)}, or pass base_url."
            )
        super().__init__(provider, model_id, **options)
        self._provider, self._preset = provider, CHAT_PRESETS[provider]
        by_mistral = provider == "azure" and "stral" in model_id.lower()  # also Codestral and the like
        self._cap_field = "max_tokens" if by_mistral else self._preset.cap_field

    def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        history = History(request, self._name, self._preset.call_id)
        body = {
            "model": self.model_id,
            "messages": self._messages(history),
            "tools": [*map(_tool, request.tools), *self._params.get("tools", ())] or None,
            "stream": True,
            "stream_options": None if self._provider == "mistral" else {"include_usage": True},
            self._cap_field: self._max_tokens,
        }
        return self._exchange(body, ChatReply(history))

    async def _address(self, body: bytes) -> tuple[str, dict[str, str]]:
        key = self._preset.key(self._api_key, self._base_url)
        url = join_url(self._preset.base_url(self._base_url), "/chat/completions")
        return url, {"authorization": f"Bearer {key}"} if key else {}

    def _messages(self, history: History) -> list[dict[str, Any]]:
        system_prompt = history.request.system_prompt
        wire: list[dict[str, Any]] = [{"role": "system", "content": system_prompt}] if system_prompt else []
        for message in history:
            if message["role"] == "assistant":
                wire.append(self._assistant(message, history))
                continue
            parts: list[dict[str, Any]] = []
            for block in message["content"]:
                if result := block.get("toolResult"):
                    text = result_text(result) or NO_OUTPUT
                    text = f"Error: {text}" if result.get("status") == "error" else text
                    wire.append({"role": "tool", "tool_call_id": history.result_id(result), "content": text})
                    parts += _parts(part for part in result["content"] if not part.keys().isdisjoint(MEDIA))
                else:
                    parts += _parts([block])
            if parts:
                self._add_user(wire, parts)
        return wire

    def _add_user(self, wire: list[dict[str, Any]], parts: list[dict[str, Any]]) -> None:
        """Many chat templates insist that roles alternate."""
        last = wire[-1]["role"] if wire else None
        if last == "user":
            earlier = wire.pop()["content"]
            parts = [*([{"type": "text", "text": earlier}] if isinstance(earlier, str) else earlier), *parts]
        elif last == "tool" and self._provider == "mistral":
            wire.append({"role": "assistant", "content": NO_REPLY})
        plain = all("text" in part for part in parts)
        wire.append({"role": "user", "content": "\n\n".join([p["text"] for p in parts]) if plain else parts})

    def _assistant(self, message: Message, history: History) -> dict[str, Any]:
        wire: dict[str, Any] = {"role": "assistant"}
        text, calls, thinking = "", [], None
        for block in message["content"]:
            own = history.own(block) if "provider" in block else None
            if "text" in block:
                text += block["text"]
            elif use := block.get("toolUse"):
                function = {"name": tool_name(use), "arguments": to_json(use["input"])}
                calls.append(
                    {"id": history.call_id(block), "type": "function", "function": function, **(own or {})}
                )
            elif own == "reasoning_content":
                wire[own] = block["reasoning"]
            elif own == "thinking":
                thinking = {"type": own, own: [{"type": "text", "text": block["reasoning"]}]}
            elif own is not None:
                wire["reasoning_details"] = own
        wire["content"] = text or (None if calls else NO_REPLY)
        if thinking:
            wire["content"] = [thinking, *([{"type": "text", "text": text}] if text else [])]
        if calls:
            wire["tool_calls"] = calls
            if self._provider == "gemini":  # both refuse another model's calls without these
                calls[0].setdefault("extra_content", _UNSIGNED)
            elif self._provider == "deepseek":
                wire.setdefault("reasoning_content", "")
        return wire


def _parts(blocks: Iterable[Json]) -> Iterable[dict[str, Any]]:
    for block in blocks:
        if "text" in block:
            yield {"type": "text", "text": block["text"]}
        elif image := block.get("image"):
            yield {"type": "image_url", "image_url": {"url": data_url(image)}}
        elif document := block.get("document"):
            if (text := document_text(document)) is not None:
                yield {"type": "text", "text": text}
            else:
                yield {
                    "type": "file",
                    "file": {"filename": file_name(document), "file_data": data_url(document)},
                }


def _tool(spec: ToolSpec) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.input_schema}
    return {"type": "function", "function": function}
