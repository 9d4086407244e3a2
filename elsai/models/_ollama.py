"""Ollama's own chat API, translated from and to Chat Completions.

Ollama serves Chat Completions too, but there it silently drops old messages when a request is too long. Only
its own API can be told to refuse such a request instead.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

from elsai._util.json_schema import without
from elsai.core.data.messages import Json
from elsai.errors import ConfigError, ModelError
from elsai.models._http import join_url
from elsai.models._openai_reply import ChatParser

# Ollama would `truncate` a long request, and `shift` its start out of the window to make room for the reply.
_DROP_NOTHING = {"truncate": False, "shift": False}
_OPTIONS = {
    "frequency_penalty": "frequency_penalty",
    "max_tokens": "num_predict",
    "max_completion_tokens": "num_predict",
    "presence_penalty": "presence_penalty",
    "seed": "seed",
    "stop": "stop",
    "temperature": "temperature",
    "top_p": "top_p",
}
"""The fields of Chat Completions that go in `options`, and their names there."""
_TRANSLATED = ("reasoning", "reasoning_effort", "response_format", *_OPTIONS)
_OBJECTS = ("options", "reasoning", "response_format")
_UNSUPPORTED = ("parallel_tool_calls", "stream_options", "tool_choice")


def ollama_url(base_url: str) -> str:
    """Give the address to post to. It is beside that of Chat Completions, which ends in /v1."""
    root, mark, query = base_url.partition("?")
    return join_url(root.removesuffix("/v1") + mark + query, "/api/chat")


def ollama_request(fields: Json) -> dict[str, Any]:
    """Translate a request. Fields that are Ollama's own, such as `keep_alive`, stay as they are."""
    for name in _OBJECTS:
        if not isinstance(fields.get(name, {}), dict):
            raise ConfigError(f"In params, {name!r} must be a dict.")
    request = _DROP_NOTHING | without(fields, *_TRANSLATED, *_UNSUPPORTED)
    request["messages"] = list(_messages(fields["messages"]))
    request["options"] = _options(fields)
    if effort := fields.get("reasoning", {}).get("effort") or fields.get("reasoning_effort"):
        request["think"] = False if effort == "none" else effort
    form = fields.get("response_format", {})
    if form.get("type") == "json_object":
        request["format"] = "json"
    elif schema := form.get("json_schema", {}).get("schema"):
        request["format"] = schema
    return request


def _options(fields: Json) -> dict[str, Any]:
    options = dict(fields.get("options", {}))
    options |= {option: fields[name] for name, option in _OPTIONS.items() if name in fields}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    return options


def _messages(messages: list[Json]) -> Iterator[Json]:
    """A message cannot say where its images stand in its text, so each part becomes a message."""
    tool_names: dict[str, str] = {}  # by the id of the call
    for message in messages:
        if calls := message.get("tool_calls"):
            tool_names |= {call["id"]: call["function"]["name"] for call in calls}
            yield _message_with_calls(message)
        elif message["role"] == "tool":
            yield {**message, "tool_name": tool_names.get(message["tool_call_id"], "")}
        elif isinstance(message["content"], list):
            yield from ({"role": message["role"], **_part(part)} for part in message["content"])
        else:
            yield message


def _message_with_calls(message: Json) -> Json:
    calls = []
    for call in message["tool_calls"]:
        function = {"name": call["function"]["name"], "arguments": json.loads(call["function"]["arguments"])}
        calls.append({"id": call["id"], "function": function})
    translated = {"role": "assistant", "content": message["content"] or "", "tool_calls": calls}
    if "reasoning" in message:
        translated["thinking"] = message["reasoning"]
    return translated


def _part(part: Json) -> Json:
    if "text" in part:
        return {"content": part["text"]}
    _, _, encoded = part["image_url"]["url"].partition(",")
    return {"content": "", "images": [encoded]}


async def ollama_frames(chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
    """Yield the JSON object on each line."""
    line = bytearray()
    async for chunk in chunks:
        for piece in chunk.splitlines(keepends=True):
            line += piece
            if line.endswith(b"\n") and line.strip():
                yield _frame_in(line)
                line.clear()
    if line.strip():
        yield _frame_in(line)


def _frame_in(line: bytearray) -> Any:
    text = line.decode(errors="replace").strip()
    if not text.startswith("{"):
        raise ModelError(f"This is not Ollama's stream, so check the base URL: {text!r:.200}")
    return json.loads(text)


class OllamaParser(ChatParser):
    """Reads each of Ollama's frames as a chunk of Chat Completions."""

    def feed(self, frame: Any) -> Iterator[object]:
        """Take in one frame, and yield the deltas in it."""
        yield from super().feed(frame if frame.get("error") else _as_a_chunk(frame))
        self.ended = bool(frame.get("done"))


def _as_a_chunk(frame: Json) -> Json:
    message = frame.get("message") or {}
    delta = {
        "content": message.get("content"),
        "reasoning": message.get("thinking"),
        "tool_calls": message.get("tool_calls"),
    }
    choice = {"delta": delta, "finish_reason": frame.get("done_reason")}
    chunk = {"model": frame.get("model"), "choices": [choice]}
    if frame.get("done"):
        counts = {
            "prompt_tokens": frame.get("prompt_eval_count"),
            "completion_tokens": frame.get("eval_count"),
        }
        chunk["usage"] = counts
    return chunk
