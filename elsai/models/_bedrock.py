"""Amazon Bedrock's ConverseStream: the request.

botocore finds the credentials and the endpoint, signs the request and reads the binary frames. The bytes
travel on elsai's own connections, so botocore never retries, and a cancel closes the stream.
"""

import json
import os
import re
import threading
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from importlib.util import find_spec
from typing import Any, Unpack
from urllib.parse import quote

from elsai._threads import in_new_thread
from elsai.core.messages import MEDIA, Json, result_text, transcript
from elsai.core.model import ModelRequest
from elsai.errors import ConfigError, ModelTransientError, missing_extra_error
from elsai.models._bedrock_reply import ConverseReply
from elsai.models._classify import classify
from elsai.models._history import NO_OUTPUT, NO_REPLY, History, must_not_think, tool_name
from elsai.models._http import HttpModel, HttpOptions, join_url
from elsai.models._presets import checked_key

_EXTRA = "additionalModelRequestFields"
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_FORMATS = {"jpg": "jpeg", "text": "txt", "json": "txt", "xml": "txt", "yaml": "txt", "tsv": "txt"}


class BedrockModel(HttpModel):
    """A model on Bedrock, with AWS's usual credentials, or a Bedrock `api_key`.

    `cache` adds cache points, which only some models accept.
    """

    _own_fields = ("messages", "system", "toolConfig", "tools")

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
        if self._max_tokens is not None:
            inference = {"maxTokens": self._max_tokens, **self._params.get("inferenceConfig", {})}
            self._params = {**self._params, "inferenceConfig": inference}
        self._region, self._profile, self._cache = region, profile, cache
        self._rich_results = re.search(r"claude|amazon\.nova", model_id) is not None
        self._lock = threading.Lock()
        self._aws: tuple[str, str, Any] | None = None

    def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        if find_spec("botocore") is None:
            raise missing_extra_error("bedrock", "BedrockModel")
        history = History(request, self._name, r"[\w-]{1,64}")
        messages, cached = self._messages(history), [_CACHE_POINT] * self._cache
        if messages and cached:
            _add_cache_point(messages[-1]["content"])
        tools = [
            {
                "toolSpec": {
                    "name": t.name,
                    "description": t.description or t.name,
                    "inputSchema": {"json": t.input_schema},
                }
            }
            for t in request.tools
        ]
        prompt = request.system_prompt or ""
        body: dict[str, Any] = {
            "messages": messages,
            "system": [{"text": prompt}, *cached] if prompt.strip() else None,
            "toolConfig": {"tools": tools} if tools else None,
        }
        extra = body[_EXTRA] = dict(self._params.get(_EXTRA) or {}) or None
        if extra and must_not_think(
            extra.get("thinking"), messages, lambda b: "toolResult" in b, lambda b: "reasoningContent" in b
        ):
            del extra["thinking"]
        return self._exchange(body, ConverseReply(history), without=_EXTRA)

    def _messages(self, history: History) -> list[dict[str, Any]]:
        wire: list[dict[str, Any]] = []
        names: set[str] = set()
        for message in history:
            blocks = [part for block in message["content"] for part in self._parts(block, history, names)]
            while blocks and "reasoningContent" in blocks[-1]:  # a reply that was cut short; it is refused
                blocks.pop()
            results = [block for block in blocks if "toolResult" in block]
            _append(wire, message["role"], results)
            rest = [block for block in blocks if "toolResult" not in block]
            if any("document" in block for block in rest) and not any("text" in block for block in rest):
                rest.append({"text": "(attached)"})
            if rest and wire and message["role"] == "user" and "toolResult" in wire[-1]["content"][-1]:
                _append(wire, "assistant", [{"text": NO_REPLY}])  # some models refuse text beside results
            _append(wire, message["role"], rest or ([] if wire else [{"text": NO_OUTPUT}]))
        return wire

    def _parts(self, block: Json, history: History, names: set[str]) -> list[dict[str, Any]]:
        if "text" in block:
            return [{"text": block["text"]}] if block["text"].strip() else []
        about_a_call = "toolUse" in block or "toolResult" in block
        if about_a_call and not history.request.tools:  # Bedrock would refuse it as a block
            return [{"text": transcript([{"role": "", "content": [block]}]).removeprefix(": ")}]
        if use := block.get("toolUse"):
            name = tool_name(use)
            return [{"toolUse": {"toolUseId": history.call_id(block), "name": name, "input": use["input"]}}]
        if result := block.get("toolResult"):
            return self._result(result, history, names)
        if kind := next((kind for kind in MEDIA if kind in block), None):
            given = block[kind]["format"].lower()
            media = {"format": _FORMATS.get(given, given), "source": block[kind]["source"]}
            return [
                {kind: media | ({"name": _unique_name(block[kind], names)} if kind == "document" else {})}
            ]
        own = history.own(block)
        if own is not None and "signature" in own:
            return [{"reasoningContent": {"reasoningText": {"text": block["reasoning"], **own}}}]
        return [] if own is None else [{"reasoningContent": own}]

    def _result(self, result: Json, history: History, names: set[str]) -> list[dict[str, Any]]:
        status, text = result.get("status", "success"), result_text(result).strip() or NO_OUTPUT
        attached = [block for block in result["content"] if not block.keys().isdisjoint(MEDIA)]
        media = [part for block in attached for part in self._parts(block, history, names)]
        wire: dict[str, Any] = {"toolUseId": history.result_id(result)}
        if self._rich_results:
            return [{"toolResult": wire | {"content": [{"text": text}, *media], "status": status}}]
        return [
            {"toolResult": wire | {"content": [{"text": "Error: " * (status == "error") + text}]}},
            *media,
        ]

    async def _address(self, body: bytes) -> tuple[str, dict[str, str]]:
        return await in_new_thread(partial(self._sign, body), "elsai-aws-credentials")

    def _sign(self, body: bytes) -> tuple[str, dict[str, str]]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
        from botocore.exceptions import ConnectionError as Unreachable

        key = self._api_key or (None if self._base_url else os.environ.get("AWS_BEARER_TOKEN_BEDROCK"))
        try:
            with self._lock:
                endpoint, region, session = self._aws = self._aws or self._find_endpoint()
                credentials = None if key else session.get_credentials()
            url = join_url(endpoint.rstrip("/"), f"/model/{quote(self.model_id, safe='')}/converse-stream")
            if key:
                return url, {"authorization": f"Bearer {checked_key(key)}"}
            if credentials is None:
                raise ConfigError(
                    "There are no AWS credentials. Set AWS_PROFILE, AWS_ACCESS_KEY_ID and "
                    "AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK."
                )
            request = AWSRequest("POST", url, {"content-type": "application/json"}, body)
            SigV4Auth(credentials.get_frozen_credentials(), "bedrock", region).add_auth(request)
        except (Unreachable, HTTPClientError) as error:
            raise ModelTransientError(f"AWS's credentials could not be fetched: {error}") from None
        except (BotoCoreError, ClientError) as error:
            raise ConfigError(f"AWS is not set up: {error}") from None
        return url, {name.lower(): value for name, value in request.headers.items()}

    def _find_endpoint(self) -> tuple[str, str, Any]:
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session

        session = Session(profile=self._profile)
        region = self._region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
        if not region:
            raise ConfigError("There is no AWS region. Set AWS_REGION, or pass region.")
        unsigned = Config(signature_version=UNSIGNED)
        endpoint = (
            self._base_url
            or session.create_client("bedrock-runtime", region, config=unsigned).meta.endpoint_url
        )
        return endpoint, region, session

    async def _frames(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
        from botocore.eventstream import EventStreamBuffer, ParserError

        buffer = EventStreamBuffer()
        try:
            async for chunk in chunks:
                buffer.add_data(chunk)
                for frame in buffer:
                    headers, payload = frame.headers, json.loads(frame.payload or b"{}")
                    if headers.get(":message-type", "event") != "event":
                        kind = headers.get(":exception-type") or headers.get(":error-code")
                        raise classify({"message": headers.get(":error-message"), **payload, "type": kind})
                    yield headers.get(":event-type"), payload
        except ParserError as error:
            raise ModelTransientError(f"The stream is damaged: {error}") from None


def _add_cache_point(blocks: list[dict[str, Any]]) -> None:
    """Bedrock refuses one right after any document but a PDF."""
    end = len(blocks)
    while end and blocks[end - 1].get("document", {}).get("format", "pdf") != "pdf":
        end -= 1
    if end:
        blocks.insert(end, _CACHE_POINT)


def _append(wire: list[dict[str, Any]], role: str, blocks: list[dict[str, Any]]) -> None:
    if wire and wire[-1]["role"] == role:
        wire[-1]["content"] += blocks
    elif blocks:
        wire.append({"role": role, "content": blocks})


def _unique_name(document: Json, names: set[str]) -> str:
    stem = (
        " ".join(re.sub(r"[^A-Za-z0-9()\[\]-]", " ", str(document.get("name", ""))).split())[:150]
        or "document"
    )
    name = stem if stem not in names else f"{stem} ({len(names) + 1})"
    names.add(name)
    return name
