"""OpenAI's Responses API: the request."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Any, Unpack

import attrs

from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Json, Message, result_text
from elsai.core.data.model import GENERAL_CHOICES, ModelRequest
from elsai.errors import ConfigError, ModelError
from elsai.models._history import (
    NO_OUTPUT,
    History,
    attachments,
    data_url,
    file_name,
    tool_name,
    with_status,
)
from elsai.models._http import HttpModel, HttpOptions, join_url
from elsai.models._presets import CHAT_PRESETS, RESPONSES_PROVIDERS
from elsai.models._responses_reply import ResponsesParser
from elsai.models._wire_output import openai_format
from elsai.models._wire_tools import COMMON, WireTool, WireTools

_CALL_ID_PATTERN = r"[\w-]{1,64}"
# What the service leaves out of its own tools' items, unless it is asked. By the tool's type, without a date.
_OUTCOMES = {
    "code_interpreter": "code_interpreter_call.outputs",
    "file_search": "file_search_call.results",
    "web_search": "web_search_call.action.sources",
}
_LOST_CURSOR_WORDS = ("previous_response_not_found", "previous_response_id", "previous response with id")


class OpenAIResponsesModel(HttpModel):
    """The Responses API, of the `provider` "openai" or "azure".

    With `stateful`, the server keeps the history and is sent only what is new.

    If the server has forgotten, it gets the full history. A stateful model takes no conversation manager. An
    item that waits for the caller, such as `computer_call`, is a `ModelError`.
    """

    _reserved_fields = ("model", "input", "stream", "instructions", "previous_response_id", "conversation")

    def __init__(
        self,
        model_id: str,
        *,
        provider: str = "openai",
        stateful: bool = False,
        **options: Unpack[HttpOptions],
    ) -> None:
        if provider not in RESPONSES_PROVIDERS.values():
            raise ConfigError(f"Unknown provider {provider!r}. Use openai or azure, or pass base_url.")
        super().__init__(f"{provider}-responses", model_id, **options)
        self.stateful = stateful
        self._preset = CHAT_PRESETS[provider]
        self._tools = WireTools(COMMON)

    async def _call(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """If the server has forgotten the cursor, it is asked again with the full history."""
        cursors: list[str | None] = [None]
        if self.stateful and request.cursor is not None:
            cursors = [request.cursor, None]
        for cursor in cursors:
            history = History(
                attrs.evolve(request, cursor=cursor), self.log_name, _CALL_ID_PATTERN, self._tools
            )
            body = self._body(history)
            max_tokens = self._params.get("max_output_tokens", self._max_tokens)
            parser = ResponsesParser(history, self._params, max_tokens, stateful=self.stateful)
            try:
                async with aclosing(self._exchange(body, parser, own=self._own_fields(request))) as items:
                    async for item in items:
                        yield item
                return
            except ModelError as error:
                if not (cursor and _is_lost_cursor(error)):
                    raise

    async def _url_and_credentials(self, body: bytes, key: str | None) -> tuple[str, dict[str, str]]:
        credentials = self._preset.credentials(key, self._base_url)
        return join_url(self._preset.base_url(self._base_url), "/responses"), credentials

    def _own_fields(self, request: ModelRequest) -> dict[str, Any]:
        """Give the call's choice of tool, the form of its typed answer, and what its reply is to include."""
        fields: dict[str, Any] = {}
        if outcomes := self._outcomes_to_include():
            fields["include"] = outcomes
        if (choice := request.tool_choice) is not None:
            fields["tool_choice"] = (
                choice if choice in GENERAL_CHOICES else {"type": "function", "name": choice}
            )
        if (form := openai_format(self._output_schema_of(request))) is not None:
            fields["text"] = {**(self._params.get("text") or {}), "format": {"type": "json_schema", **form}}
        return fields

    def _outcomes_to_include(self) -> list[str]:
        """Ask for what the service's tools found, which neither the log nor a later request would have."""
        given = self._params.get("include", ())
        if given is None:
            return []
        types = [str(tool.get("type")) for tool in self._params.get("tools", ())]
        outcomes = [
            outcome for start, outcome in _OUTCOMES.items() if any(t.startswith(start) for t in types)
        ]
        return list(dict.fromkeys([*given, *outcomes]))

    def _body(self, history: History) -> dict[str, Any]:
        request = history.request
        tools = [*map(_tool, history.tools.values()), *self._params.get("tools", ())]
        return {
            "model": self.model_id,
            "instructions": request.system_prompt,
            "input": list(_input_items(history)),
            "previous_response_id": request.cursor,
            "tools": tools or None,
            "max_output_tokens": self._max_tokens,
            "store": self.stateful,
            "stream": True,
        }


def _is_lost_cursor(error: ModelError) -> bool:
    message = str(error).lower()
    return any(words in message for words in _LOST_CURSOR_WORDS)


def _tool(spec: WireTool) -> dict[str, Any]:
    return {
        "type": "function",
        "name": spec.name,
        "description": spec.description,
        "parameters": spec.input_schema,
        "strict": False,
    }


def _input_items(history: History) -> Iterator[dict[str, Any]]:
    """Yield the items of the messages that the server does not hold yet."""
    request = history.request
    held_by_server = request.cursor_covers if request.cursor else 0
    for items in history.converted(_items_of, start=held_by_server):
        yield from items


def _items_of(message: Message, history: History) -> list[dict[str, Any]]:
    convert = _assistant_items if message["role"] == "assistant" else _user_items
    return list(convert(message, history))


def _user_items(message: Message, history: History) -> Iterator[dict[str, Any]]:
    """Yield an item for each tool result, and then one for the rest of the message."""
    for block in message["content"]:
        if result := block.get("toolResult"):
            output = _output(result, history)
            yield {"type": "function_call_output", "call_id": history.result_id(result), "output": output}
    if parts := list(_parts(message["content"], history)):
        yield {"type": "message", "role": "user", "content": parts}


def _output(result: Json, history: History) -> str | list[dict[str, Any]]:
    """Give a tool result as text, or as a list of parts if it has attachments."""
    if attachments(result):
        status = [{"text": with_status(result, "")}] if result.get("status") == "error" else []
        return list(_parts([*status, *result["content"]], history))
    return with_status(result, result_text(result) or NO_OUTPUT)


def _assistant_items(message: Message, history: History) -> Iterator[dict[str, Any]]:
    """Yield the items of an assistant message.

    A reasoning item goes only with the item that followed it. An item with an id is refused without the
    reasoning that came before it, and those of the service's own tools cannot go without theirs.
    """
    has_reasoning = any("reasoning" in block for block in message["content"])
    pending_reasoning: list[dict[str, Any]] = []
    sent_reasoning = False
    for block in message["content"]:
        data = dict(history.provider_data(block) or {})
        if "reasoning" in block:
            if data:
                pending_reasoning.append(data)
            continue
        if pending_reasoning and "id" in data:
            yield from pending_reasoning
            sent_reasoning = True
        pending_reasoning = []

        may_have_an_id = sent_reasoning or not has_reasoning
        is_the_services_own = "type" in data
        if is_the_services_own:
            if may_have_an_id:
                yield data
            continue
        citations = data.pop("annotations", [])
        needs_its_id = sent_reasoning or bool(citations)
        if not (needs_its_id and may_have_an_id):
            data.pop("id", None)
        if "toolUse" in block:
            yield _call_item(block, history) | data
        elif "text" in block:
            yield _text_item(block["text"], citations, has_id="id" in data) | data


def _call_item(block: Json, history: History) -> dict[str, Any]:
    use = block["toolUse"]
    return {
        "type": "function_call",
        "call_id": history.call_id(block),
        "name": tool_name(use),
        "arguments": to_json(use["input"]),
    }


def _text_item(text: str, citations: list[Json], *, has_id: bool) -> dict[str, Any]:
    """Give the assistant's text. An item with an id has the full form in which the service gave it."""
    if not has_id:
        return {"type": "message", "role": "assistant", "content": text}
    part = {"type": "output_text", "text": text, "annotations": citations}
    return {"type": "message", "role": "assistant", "status": "completed", "content": [part]}


def _parts(blocks: Iterable[Json], history: History) -> Iterator[dict[str, Any]]:
    """Yield the text, images and documents among some blocks, as parts of the input."""
    for block in blocks:
        if "text" in block:
            yield {"type": "input_text", "text": block["text"]}
        elif image := block.get("image"):
            yield {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
        elif document := block.get("document"):
            yield _document(document, history)


def _document(document: Json, history: History) -> dict[str, Any]:
    text = history.document_text(document)
    if text is not None:
        return {"type": "input_text", "text": text}
    return {"type": "input_file", "filename": file_name(document), "file_data": data_url(document)}
