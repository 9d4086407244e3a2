"""OpenAI's Responses API: the request."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Any, Unpack

import attrs

from elsai.core.frozen import to_json
from elsai.core.messages import MEDIA, Json, Message, result_text
from elsai.core.model import ModelRequest
from elsai.errors import ModelError
from elsai.models._history import NO_OUTPUT, History, data_url, document_text, file_name, tool_name
from elsai.models._http import HttpModel, HttpOptions, join_url
from elsai.models._presets import CHAT_PRESETS
from elsai.models._responses_reply import ResponsesReply

_FORGOTTEN = ("previous_response_not_found", "previous_response_id", "previous response with id")


class OpenAIResponsesModel(HttpModel):
    """The Responses API. With `stateful`, the server keeps the history and is sent only what is new."""

    _own_fields = ("model", "input", "stream", "instructions", "previous_response_id", "conversation")

    def __init__(self, model_id: str, *, stateful: bool = False, **options: Unpack[HttpOptions]) -> None:
        super().__init__("openai-responses", model_id, **options)
        self.stateful = stateful

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        for cursor in dict.fromkeys([request.cursor if self.stateful else None, None]):
            history = History(attrs.evolve(request, cursor=cursor), self._name, r"[\w-]{1,64}")
            body = self._body(history)
            reply = ResponsesReply(
                history, (body | self._params)["max_output_tokens"], stateful=self.stateful
            )
            try:
                async with aclosing(self._exchange(body, reply)) as items:
                    async for item in items:
                        yield item
                return
            except ModelError as error:  # if the server has forgotten the cursor, it gets the full history
                if not (cursor and any(words in str(error).lower() for words in _FORGOTTEN)):
                    raise

    async def _address(self, body: bytes) -> tuple[str, dict[str, str]]:
        preset = CHAT_PRESETS["openai"]
        key = preset.key(self._api_key, self._base_url)
        url = join_url(preset.base_url(self._base_url), "/responses")
        return url, {"authorization": f"Bearer {key}"} if key else {}

    def _body(self, history: History) -> dict[str, Any]:
        request = history.request
        held = request.cursor_covers if request.cursor else 0
        tools = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.input_schema,
                "strict": False,
            }
            for t in request.tools
        ]
        return {
            "model": self.model_id,
            "instructions": request.system_prompt,
            "input": [
                item for n, message in enumerate(history) if n >= held for item in _items(message, history)
            ],
            "previous_response_id": request.cursor,
            "tools": [*tools, *self._params.get("tools", ())] or None,
            "max_output_tokens": self._max_tokens,
            "store": self.stateful,
            "stream": True,
        }


def _items(message: Message, history: History) -> Iterator[dict[str, Any]]:
    if message["role"] == "assistant":
        yield from _assistant(message, history)
        return
    for block in message["content"]:
        if result := block.get("toolResult"):
            failed = "Error: " if result.get("status") == "error" else ""
            plain = all(part.keys().isdisjoint(MEDIA) for part in result["content"])
            output = failed + (result_text(result) or NO_OUTPUT) if plain else [*_parts(result["content"])]
            yield {"type": "function_call_output", "call_id": history.result_id(result), "output": output}
    if parts := [*_parts(message["content"])]:
        yield {"type": "message", "role": "user", "content": parts}


def _assistant(message: Message, history: History) -> Iterator[dict[str, Any]]:
    """A reasoning item goes only with the item that followed it, and only then do items carry their ids."""
    waiting: list[dict[str, Any]] = []
    reasoned = False
    for block in message["content"]:
        own = dict(history.own(block) or {})
        if "reasoning" in block:
            waiting += [own] if own else []
            continue
        reasoned = reasoned or bool(waiting and "id" in own)
        yield from waiting if "id" in own else ()
        waiting = []
        if "type" in own:  # a built-in tool's item
            yield from (
                [own] if reasoned or not any("reasoning" in other for other in message["content"]) else ()
            )
            continue
        if not reasoned:
            own.pop("id", None)
        if use := block.get("toolUse"):
            call = {
                "call_id": history.call_id(block),
                "name": tool_name(use),
                "arguments": to_json(use["input"]),
            }
            yield {"type": "function_call", **call, **own}
        elif "text" in block and "id" in own:
            part = {"type": "output_text", "text": block["text"], "annotations": []}
            yield {"type": "message", "role": "assistant", "status": "completed", "content": [part], **own}
        elif "text" in block:
            yield {"type": "message", "role": "assistant", "content": block["text"], **own}


def _parts(blocks: Iterable[Json]) -> Iterator[dict[str, Any]]:
    for block in blocks:
        if "text" in block:
            yield {"type": "input_text", "text": block["text"]}
        elif image := block.get("image"):
            yield {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
        elif document := block.get("document"):
            if (text := document_text(document)) is not None:
                yield {"type": "input_text", "text": text}
            else:
                yield {"type": "input_file", "filename": file_name(document), "file_data": data_url(document)}
