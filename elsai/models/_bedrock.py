"""Amazon Bedrock's ConverseStream: the request.

botocore finds the credentials and the endpoint, signs the request and reads the binary frames. The bytes
travel on elsai's own connections, so botocore never retries, and a cancel closes the stream.
"""

import json
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from importlib.util import find_spec
from typing import Any, Unpack
from urllib.parse import quote

import attrs
from attrs import frozen

from elsai._concurrency.fork import ForkSafeLock
from elsai._concurrency.own_threads import in_own_thread
from elsai.core.data.frozen import to_json
from elsai.core.data.media import base64_of
from elsai.core.data.messages import MEDIA, Json, block_text, result_text
from elsai.core.data.model import ModelRequest
from elsai.errors import ConfigError, ModelTransientError, missing_extra_error
from elsai.models._bedrock_reply import ConverseParser
from elsai.models._classify import classify
from elsai.models._claude import contents_to_cache, default_max_tokens, forbids_forcing
from elsai.models._history import (
    NO_OUTPUT,
    NO_REPLY,
    History,
    attachments,
    format_of,
    must_not_think,
    tool_name,
    with_status,
)
from elsai.models._http import HttpModel, HttpOptions, join_url
from elsai.models._presets import checked_key
from elsai.models._wire_output import CLAUDE_OUTPUT, strict_schema
from elsai.models._wire_tools import CLAUDE, WireTool, WireTools

_CALL_ID_PATTERN = r"[\w-]{1,64}"
_USUAL_MAX_TOKENS = 32_000
_MODEL_FIELDS = "additionalModelRequestFields"
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_FORMATS = {"jpg": "jpeg", "text": "txt", "json": "txt", "xml": "txt", "yaml": "txt", "tsv": "txt"}


@frozen
class _Aws:
    """Where requests go, and the botocore session that finds their credentials."""

    endpoint: str
    region: str
    session: Any
    ca_bundle: str | None


class BedrockModel(HttpModel):
    """A model on Bedrock, with AWS's usual credentials, or a Bedrock `api_key`.

    `cache` adds cache points, which only some models accept.

    The key may be in AWS_BEARER_TOKEN_BEDROCK, and AWS_CA_BUNDLE counts. Claude's `max_tokens` is as on
    Anthropic, with 32,000 in place of 8,192.
    """

    _reserved_fields = ("messages", "system", "toolConfig", "tools")

    def __init__(
        self,
        model_id: str,
        *,
        region: str | None = None,
        profile: str | None = None,
        cache: bool = False,
        **options: Unpack[HttpOptions],
    ) -> None:
        super().__init__("bedrock", model_id, **options)
        if (max_tokens := self._max_tokens or self._default_max_tokens()) is not None:
            inference = {"maxTokens": max_tokens, **(self._params.get("inferenceConfig") or {})}
            self._params = {**self._params, "inferenceConfig": inference}
        self._region = region
        self._profile = profile
        self._cache = cache
        self._tools = WireTools(CLAUDE)
        self._lock = ForkSafeLock()
        self._aws: _Aws | None = None

    def _default_max_tokens(self) -> int | None:
        """Give a cap for Claude, which Bedrock would stop at 4,096 tokens. Other models keep their own."""
        fields = self._params.get(_MODEL_FIELDS) or {}
        hides_its_model = "application-inference-profile" in self.model_id
        is_claude = "claude" in self.model_id.lower() or (hides_its_model and "thinking" in fields)
        wants_no_cap = "max_tokens" in fields or self._params.get("inferenceConfig", {}) is None
        if not is_claude or wants_no_cap:
            return None
        return default_max_tokens(self.model_id, fields, _USUAL_MAX_TOKENS)

    def _call(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        if find_spec("botocore") is None:
            raise missing_extra_error("bedrock", "BedrockModel")
        if request.tool_choice == "none":  # Bedrock has no such value
            request = attrs.evolve(request, tools=(), tool_choice=None)
        history = History(request, self.log_name, _CALL_ID_PATTERN, self._tools)
        messages = _MessageEncoder(history, self.model_id).encode()
        if self._cache:
            for blocks in contents_to_cache(messages):
                _add_cache_point(blocks)
        tools = [_tool(spec) for spec in history.tools.values()]
        body = {
            "messages": messages,
            "system": self._system(request.system_prompt or ""),
            "toolConfig": {"tools": tools, **_tool_choice(request.tool_choice)} if tools else None,
            _MODEL_FIELDS: self._model_fields(messages, request),
        }
        own = self._output_config(request)
        return self._exchange(body, ConverseParser(history), skip_param=_MODEL_FIELDS, own=own)

    def _output_config(self, request: ModelRequest) -> dict[str, Any]:
        schema = strict_schema(self._output_schema_of(request), CLAUDE_OUTPUT)
        if schema is None:
            return {}
        form = {
            "type": "json_schema",
            "structure": {"jsonSchema": {"name": "answer", "schema": to_json(schema)}},
        }
        return {"outputConfig": {**(self._params.get("outputConfig") or {}), "textFormat": form}}

    def _system(self, prompt: str) -> list[dict[str, Any]] | None:
        if not prompt.strip():
            return None
        blocks: list[dict[str, Any]] = [{"text": prompt}]
        if self._cache:
            blocks.append(_CACHE_POINT)
        return blocks

    def _model_fields(self, messages: list[dict[str, Any]], request: ModelRequest) -> dict[str, Any] | None:
        """Give the user's fields for the model itself, without those that this request cannot have."""
        fields = dict(self._params.get(_MODEL_FIELDS) or {})
        if request.tool_choice or not (request.tools or "tools" in fields):
            fields.pop("tool_choice", None)
        if not fields:
            return None
        thinking = fields.get("thinking")
        if must_not_think(thinking, messages, _is_result, _is_thought) or forbids_forcing(thinking, request):
            del fields["thinking"]
        return fields

    async def _url_and_credentials(self, body: bytes, key: str | None) -> tuple[str, dict[str, str]]:
        # Finding credentials can hang on the network or a helper program, and must then hold up no pool.
        return await in_own_thread(partial(self._sign, body, key), "elsai-aws-credentials")

    def _ca_bundle(self) -> str | None:
        return None if self._aws is None else self._aws.ca_bundle

    def _sign(self, body: bytes, given_key: str | None) -> tuple[str, dict[str, str]]:
        """Give the URL, and the headers that hold a Bedrock key or a signature of the body. This blocks."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
        from botocore.exceptions import ConnectionError as Unreachable

        key = given_key or self._key_in_the_environment()
        try:
            with self._lock:
                if self._aws is None:
                    self._aws = self._find_aws()
                aws = self._aws
                credentials = None if key else aws.session.get_credentials()
            path = f"/model/{quote(self.model_id, safe='')}/converse-stream"
            url = join_url(aws.endpoint.rstrip("/"), path)
            if key:
                return url, {"authorization": f"Bearer {checked_key(key)}"}
            if credentials is None:
                raise ConfigError(
                    "There are no AWS credentials. Set AWS_PROFILE, AWS_ACCESS_KEY_ID and "
                    "AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK."
                )
            request = AWSRequest("POST", url, {"content-type": "application/json"}, body)
            SigV4Auth(credentials.get_frozen_credentials(), "bedrock", aws.region).add_auth(request)
        except (Unreachable, HTTPClientError) as error:
            raise ModelTransientError(f"AWS's credentials could not be fetched: {error}") from None
        except (BotoCoreError, ClientError) as error:
            raise ConfigError(f"AWS is not set up: {error}") from None
        return url, {name.lower(): value for name, value in request.headers.items()}

    def _key_in_the_environment(self) -> str | None:
        """Give the environment's Bedrock key, which never goes to a `base_url`."""
        return None if self._base_url else os.environ.get("AWS_BEARER_TOKEN_BEDROCK")

    def _find_aws(self) -> _Aws:
        """Read AWS's configuration for the region and the endpoint. This blocks."""
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session

        session = Session(profile=self._profile)
        region = self._region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
        if not region:
            raise ConfigError("There is no AWS region. Set AWS_REGION, or pass region.")
        ca_bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or None
        if self._base_url:
            return _Aws(self._base_url, region, session, ca_bundle)
        client = session.create_client("bedrock-runtime", region, config=Config(signature_version=UNSIGNED))
        return _Aws(client.meta.endpoint_url, region, session, ca_bundle)

    async def _frames(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
        """Yield the type and the payload of each event in AWS's binary stream, and raise its errors."""
        from botocore.eventstream import EventStreamBuffer, ParserError

        buffer = EventStreamBuffer()
        try:
            async for chunk in chunks:
                buffer.add_data(chunk)
                for frame in buffer:
                    headers = frame.headers
                    payload = json.loads(frame.payload or b"{}")
                    if headers.get(":message-type", "event") != "event":
                        kind = headers.get(":exception-type") or headers.get(":error-code")
                        raise classify({"message": headers.get(":error-message"), **payload, "type": kind})
                    yield headers.get(":event-type"), payload
        except ParserError as error:
            raise ModelTransientError(f"The stream is damaged: {error}") from None


def _tool_choice(choice: str | None) -> dict[str, Any]:
    if choice is None:
        return {}
    return {"toolChoice": {"any": {}} if choice == "required" else {"tool": {"name": choice}}}


class _MessageEncoder:
    """Puts one request's history in Bedrock's form."""

    def __init__(self, history: History, model_id: str) -> None:
        self._history = history
        self._is_nova = "amazon.nova" in model_id
        self._rich_results = self._is_nova or "claude" in model_id  # with a status, and attachments inside
        self._document_names: set[str] = set()
        self._wire: list[dict[str, Any]] = []

    def encode(self) -> list[dict[str, Any]]:
        """Give the messages. Their roles alternate, and none is empty."""
        contents = self._history.converted(lambda message, _: self._blocks(message["content"]))
        for message, blocks in zip(self._history.request.messages, contents, strict=True):
            self._add_message(message["role"], [*blocks])
        return self._wire

    def _add_message(self, role: str, blocks: list[dict[str, Any]]) -> None:
        """Add a message's tool results, and then the rest of it."""
        while blocks and _is_thought(blocks[-1]):  # a reply that was cut short; it is refused
            blocks.pop()
        self._append(role, [block for block in blocks if _is_result(block)])

        rest = [block for block in blocks if not _is_result(block)]
        has_document = any("document" in block for block in rest)
        has_text = any("text" in block for block in rest)
        if has_document and not has_text:
            rest.append({"text": "(attached)"})
        if not rest and not self._wire:
            rest.append({"text": NO_OUTPUT})
        if rest and role == "user" and self._ends_with_result():
            self._append("assistant", [{"text": NO_REPLY}])  # some models refuse text beside results
        self._append(role, rest)

    def _ends_with_result(self) -> bool:
        return bool(self._wire) and _is_result(self._wire[-1]["content"][-1])

    def _append(self, role: str, blocks: list[dict[str, Any]]) -> None:
        """Add blocks to the last message if it has this role, or else as a new message."""
        if self._wire and self._wire[-1]["role"] == role:
            self._wire[-1]["content"] += blocks
        elif blocks:
            self._wire.append({"role": role, "content": blocks})

    def _blocks(self, content: list[Json]) -> list[dict[str, Any]]:
        return [converted for block in content for converted in self._convert(block)]

    def _convert(self, block: Json) -> list[dict[str, Any]]:
        """Give the blocks that stand for one of elsai's. There are none if it cannot be sent."""
        history = self._history
        if "text" in block:
            return [{"text": block["text"]}] if block["text"].strip() else []
        about_a_call = "toolUse" in block or "toolResult" in block
        if about_a_call and not history.request.tools:  # Bedrock would refuse it as a block
            return [{"text": block_text(block)}]
        if use := block.get("toolUse"):
            call = {
                "toolUseId": history.call_id(block),
                "name": tool_name(use),
                "input": history.call_input(use),
            }
            return [{"toolUse": call}]
        if result := block.get("toolResult"):
            return self._result(result)
        for kind in MEDIA:
            if kind in block:
                return [self._media(kind, block[kind])]

        data = history.provider_data(block)
        if data is None:
            return []
        if "signature" in data:
            return [{"reasoningContent": {"reasoningText": {"text": block["reasoning"], **data}}}]
        return [{"reasoningContent": data}]

    def _result(self, result: Json) -> list[dict[str, Any]]:
        """Give a tool result, and after it the attachments that the model would refuse inside it."""
        call_id = self._history.result_id(result)
        text = result_text(result).strip() or NO_OUTPUT
        media = self._blocks(attachments(result))
        if self._rich_results:
            status = result.get("status", "success")
            after = [part for part in media if status == "error" or (self._is_nova and "document" in part)]
            content = [{"text": text}, *(part for part in media if part not in after)]
            return [{"toolResult": {"toolUseId": call_id, "content": content, "status": status}}, *after]
        content = [{"text": with_status(result, text)}]
        return [{"toolResult": {"toolUseId": call_id, "content": content}}, *media]

    def _media(self, kind: str, media: Json) -> dict[str, Any]:
        extension = format_of(media)
        fields = {"format": _FORMATS.get(extension, extension), "source": {"bytes": base64_of(media)}}
        if kind == "document":
            fields["name"] = self._unique_name(media)
        return {kind: fields}

    def _unique_name(self, document: Json) -> str:
        """Give a document a name of the characters that Bedrock allows, which no other in the request has."""
        allowed = re.sub(r"[^A-Za-z0-9()\[\]-]", " ", str(document.get("name", "")))
        name = " ".join(allowed.split())[:150] or "document"
        if name in self._document_names:
            name = f"{name} ({len(self._document_names) + 1})"
        self._document_names.add(name)
        return name


def _is_result(block: Json) -> bool:
    return "toolResult" in block


def _is_thought(block: Json) -> bool:
    return "reasoningContent" in block


def _tool(spec: WireTool) -> dict[str, Any]:
    return {
        "toolSpec": {
            "name": spec.name,
            "description": spec.description or spec.name,
            "inputSchema": {"json": spec.input_schema},
        }
    }


def _add_cache_point(blocks: list[dict[str, Any]]) -> None:
    """Put a cache point as late as it can go. Bedrock refuses one right after any document but a PDF."""
    for index in reversed(range(len(blocks))):
        document = blocks[index].get("document")
        if document is None or document["format"] == "pdf":
            blocks.insert(index + 1, _CACHE_POINT)
            return
