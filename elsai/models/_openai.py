"""Chat Completions, for OpenAI and every compatible server: the request."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from typing import Any, Unpack

from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Json, Message, result_text, text_of
from elsai.core.data.model import GENERAL_CHOICES, ModelRequest
from elsai.errors import ConfigError, ModelError
from elsai.models._history import (
    GO_ON,
    NO_OUTPUT,
    NO_REPLY,
    History,
    attachments,
    data_url,
    file_name,
    tool_name,
    with_status,
)
from elsai.models._http import HttpModel, HttpOptions, join_url
from elsai.models._inline_thoughts import InlineThoughts
from elsai.models._ollama import OllamaParser, ollama_frames, ollama_request, ollama_url
from elsai.models._openai_reply import ChatParser
from elsai.models._presets import CHAT_PRESETS, RESPONSES_PROVIDERS, PdfForm
from elsai.models._wire_output import openai_format
from elsai.models._wire_tools import CLAUDE, COMMON, GEMINI, OLLAMA, SchemaDialect, WireTool, WireTools

_GEMINI_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_NO_SUCH_API = r"\(HTTP (404|405|501)\b"
_USE_RESPONSES = r"(?i)v1/responses|\buse (the )?responses api|chatCompletion operation does not work"


class OpenAIModel(HttpModel):
    """A Chat Completions server. `provider` picks the address, the key's variable and the dialect.

    `params` are further request fields, and `None` there removes one. `timeout` is the longest silence,
    in seconds. If the server says that a request needs the Responses API, the model goes over to that.

    It then leaves out the `params` that Responses lacks, such as `seed`, with a warning. These variables
    count too: OPENAI_ORG_ID, OPENAI_PROJECT_ID, AZURE_OPENAI_AD_TOKEN, OLLAMA_API_KEY and GROQ_BASE_URL.

    For "ollama" the request is translated to Ollama's own API, where one that is too long is an error and
    is not silently cut. So `params` may also have that API's fields, such as `options` and `keep_alive`.
    """

    _reserved_fields = ("model", "messages", "stream", "n")

    def __init__(self, model_id: str, *, provider: str = "openai", **options: Unpack[HttpOptions]) -> None:
        if provider not in CHAT_PRESETS:
            raise ConfigError(
                f"Unknown provider {provider!r}. Use {', '.join(CHAT_PRESETS)}, or pass base_url."
            )
        super().__init__(provider, model_id, **options)
        self.reports_cost = provider == "openrouter"
        self._provider = provider
        self._preset = CHAT_PRESETS[provider]
        mistral_on_azure = provider == "azure" and "stral" in model_id.lower()  # also Codestral and the like
        self._max_tokens_field = "max_tokens" if mistral_on_azure else self._preset.max_tokens_field
        self._tools = WireTools(_dialect_of(provider, model_id))
        self._options = options
        self._responses: HttpModel | None = None
        self._needs_responses = False

    async def aclose(self) -> None:
        """Close idle connections. The next model call opens new ones."""
        await super().aclose()
        if self._responses is not None:
            await self._responses.aclose()

    async def _call(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """Which models need Responses is left to the server to say.

        A name would not tell: an Azure deployment may have any, and a gateway may serve the same models over
        Chat alone.
        """
        advice = None
        if not self._needs_responses:
            history = History(request, self.log_name, self._preset.call_id_pattern, self._tools)
            try:
                exchange = self._exchange(
                    self._body(history), self._parser(history), own=self._own_fields(request)
                )
                async with aclosing(exchange) as items:
                    async for item in items:
                        yield item
                return
            except ModelError as error:
                if not (
                    self._provider in RESPONSES_PROVIDERS.values() and re.search(_USE_RESPONSES, str(error))
                ):
                    raise
                advice = error

        self._responses = self._responses or self._responses_model()
        try:
            # That model looks past its own refusals, and then raises a plain error, so none is tried twice.
            async with aclosing(self._responses.stream(request)) as items:
                async for item in items:
                    self._needs_responses = True
                    yield item
        except ModelError as error:
            if advice is not None and re.search(_NO_SUCH_API, str(error)):
                raise ModelError(f"{advice} But that failed too: {error}") from None
            raise

    def _parser(self, history: History) -> ChatParser:
        thinks_in_its_text = self._provider == "groq" and "reasoning_format" not in self._params
        parser = OllamaParser if self._provider == "ollama" else ChatParser
        return parser(history, self._params, InlineThoughts(self._params, are_usual=thinks_in_its_text))

    def _frames(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
        return ollama_frames(chunks) if self._provider == "ollama" else super()._frames(chunks)

    def _fields(self, body: dict[str, Any], skip_param: str | None, own: Json) -> dict[str, Any]:
        fields = super()._fields(body, skip_param, own)
        return ollama_request(fields) if self._provider == "ollama" else fields

    def _responses_model(self) -> HttpModel:
        from elsai.models._responses import OpenAIResponsesModel  # most servers never ask for it
        from elsai.models._responses_params import as_responses_params

        options: HttpOptions = {**self._options, "params": as_responses_params(self._params)}
        return OpenAIResponsesModel(self.model_id, provider=self._provider, **options)

    def _body(self, history: History) -> dict[str, Any]:
        tools = [*map(_tool, history.tools.values()), *self._params.get("tools", ())]
        return {
            "model": self.model_id,
            "messages": self._messages(history),
            "tools": tools or None,
            "stream": True,
            "stream_options": None if self._provider == "mistral" else {"include_usage": True},
            self._max_tokens_field: self._max_tokens,
        }

    def _own_fields(self, request: ModelRequest) -> dict[str, Any]:
        """Give the call's choice of tool, and the form of its typed answer."""
        fields: dict[str, Any] = {}
        if (choice := request.tool_choice) in GENERAL_CHOICES:
            fields["tool_choice"] = choice
        elif choice is not None:
            fields["tool_choice"] = {"type": "function", "function": {"name": choice}}

        schema = self._output_schema_of(request)
        if schema is None or (request.tools and not self._preset.constrains_beside_tools_at(self._base_url)):
            return fields
        if self._provider == "deepseek" and schema.get("type") == "object":
            fields["response_format"] = {"type": "json_object"}
        elif (form := openai_format(schema)) is not None:
            fields["response_format"] = {"type": "json_schema", "json_schema": form}
        return fields

    async def _url_and_credentials(self, body: bytes, key: str | None) -> tuple[str, dict[str, str]]:
        credentials = self._preset.credentials(key, self._base_url)
        base_url = self._preset.base_url(self._base_url)
        url = ollama_url(base_url) if self._provider == "ollama" else join_url(base_url, "/chat/completions")
        return url, credentials

    def _messages(self, history: History) -> list[dict[str, Any]]:
        """Give the system prompt and the history in the service's form.

        Each tool result is a message of its own, which holds only text. Its attachments follow as the user's.
        """
        wire: list[dict[str, Any]] = []
        if system_prompt := history.request.system_prompt:
            wire.append({"role": "system", "content": system_prompt})
        last_role = None
        for messages in history.converted(self._convert):
            for message in messages:
                role = message["role"]
                if role == last_role == "user":  # many chat templates insist that roles alternate
                    message = _user_message([*_parts_in(wire.pop()), *_parts_in(message)])
                elif role == last_role == "assistant":
                    wire.append({"role": "user", "content": GO_ON})
                elif role == "user" and last_role == "tool" and self._provider == "mistral":
                    wire.append({"role": "assistant", "content": NO_REPLY})
                wire.append(message)
                last_role = role
        return wire

    def _convert(self, message: Message, history: History) -> list[dict[str, Any]]:
        """Give the service's messages for one of elsai's."""
        blocks = message["content"]
        is_one_text = len(blocks) == 1 and len(blocks[0]) == 1 and blocks[0].get("text")
        if is_one_text:
            return [{"role": message["role"], "content": blocks[0]["text"]}]
        if message["role"] == "assistant":
            return [self._assistant_message(message, history)]
        results = []
        parts: list[dict[str, Any]] = []
        for block in blocks:
            if result := block.get("toolResult"):
                text = with_status(result, result_text(result) or NO_OUTPUT)
                results.append({"role": "tool", "tool_call_id": history.result_id(result), "content": text})
                parts += self._parts(attachments(result), history)
            else:
                parts += self._parts([block], history)
        return [*results, _user_message(parts)] if parts else results

    def _assistant_message(self, message: Message, history: History) -> dict[str, Any]:
        """Give an assistant message. This model's own reasoning goes back in the field that it came in."""
        wire: dict[str, Any] = {"role": "assistant"}
        text = text_of(message)
        calls = []
        thinking_part = None
        plain_reasoning = None
        for block in message["content"]:
            data = history.provider_data(block)
            if "text" in block:
                continue
            if use := block.get("toolUse"):
                function = {"name": tool_name(use), "arguments": to_json(history.call_input(use))}
                call = {"id": history.call_id(block), "type": "function", "function": function}
                calls.append(call | (data or {}))
            elif history.provider_data(block, "field") == "reasoning":
                plain_reasoning = block["reasoning"]
            elif thinking_blocks := history.provider_data(block, "thinking_blocks"):
                wire["thinking_blocks"] = thinking_blocks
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
            if plain_reasoning:  # these models need it only to go on from their calls
                wire["reasoning"] = plain_reasoning
            if self._provider == "gemini":  # both refuse another model's calls without these
                calls[0].setdefault("extra_content", _GEMINI_UNSIGNED)
            elif self._provider == "deepseek":
                wire.setdefault("reasoning_content", "")
        return wire

    def _parts(self, blocks: Iterable[Json], history: History) -> Iterable[dict[str, Any]]:
        """Yield the text, images and documents among some blocks, as the parts of a user message."""
        for block in blocks:
            if "text" in block:
                yield _text(block["text"])
            elif image := block.get("image"):
                yield {"type": "image_url", "image_url": {"url": data_url(image)}}
            elif document := block.get("document"):
                yield self._document(document, history)

    def _document(self, document: Json, history: History) -> dict[str, Any]:
        text = history.document_text(document)
        if text is not None:
            return _text(text)
        url = data_url(document)
        match self._preset.pdf_form:
            case PdfForm.FILE:
                return {"type": "file", "file": {"filename": file_name(document), "file_data": url}}
            case PdfForm.IMAGE_URL:
                return {"type": "image_url", "image_url": {"url": url}}
            case PdfForm.DOCUMENT_URL:
                return {"type": "document_url", "document_url": url, "document_name": file_name(document)}
        advice = " azure-responses: takes PDFs." if self._provider == "azure" else ""
        return _text(
            history.unreadable(document, f"This service reads only text documents, and no PDF.{advice}")
        )


def _dialect_of(provider: str, model_id: str) -> SchemaDialect:
    """A gateway passes a schema on to the model's own vendor."""
    if provider == "ollama":
        return OLLAMA
    if provider == "gemini" or "gemini" in model_id.lower():
        return GEMINI
    return CLAUDE if "claude" in model_id.lower() else COMMON


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _user_message(parts: list[dict[str, Any]]) -> dict[str, Any]:
    if all("text" in part for part in parts):
        return {"role": "user", "content": "\n\n".join([part["text"] for part in parts])}
    return {"role": "user", "content": parts}


def _parts_in(user_message: dict[str, Any]) -> list[dict[str, Any]]:
    content = user_message["content"]
    return [_text(content)] if isinstance(content, str) else content


def _tool(spec: WireTool) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.input_schema}
    return {"type": "function", "function": function}
