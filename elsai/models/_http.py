"""What the HTTP providers share: one streamed request, its limits, and errors that hold no key."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Any, ClassVar, TypedDict, Unpack
from urllib.parse import unquote, urlsplit

import httpx2
import msgspec

from elsai.core.frozen import MAX_BYTES, validate_and_freeze
from elsai.core.options import check_count, check_seconds
from elsai.errors import ConfigError, ModelError, ModelTransientError
from elsai.models._classify import classify
from elsai.models._pool import Pool
from elsai.models._reply import Reply
from elsai.models._sse import KEPT_BYTES, parse_body, sse_frames

_LINGER_SECONDS = 0.25
_PUBLIC = ("content-type", "anthropic-version", "anthropic-beta")


class HttpOptions(TypedDict, total=False):
    base_url: str | None
    api_key: str | None
    max_tokens: int | None
    params: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    timeout: float
    connect_timeout: float
    total_timeout: float


class HttpModel(ABC):
    _own_fields: ClassVar[tuple[str, ...]]  # of the request body, which `params` may not set

    def __init__(self, provider: str, model_id: str, **options: Unpack[HttpOptions]) -> None:
        if not (isinstance(model_id, str) and model_id.strip()):
            raise ConfigError(f"Say which {provider} model to use, as in '{provider}:ID'.")
        if unknown := options.keys() - HttpOptions.__optional_keys__:
            known = ", ".join(HttpOptions.__annotations__)
            raise ConfigError(
                f"Unknown model option {min(unknown)!r}. Use {known}; request fields go in params."
            )
        self.model_id, self._name = model_id, f"{provider}:{model_id}"
        self._base_url, self._api_key = _checked_url(options.get("base_url")), options.get("api_key")
        self._headers = _checked_headers(options.get("headers") or {})
        self._max_tokens = options.get("max_tokens")
        self._params = validate_and_freeze(options.get("params") or {}, "params")
        if not isinstance(self._api_key, str | None) or not isinstance(self._params, dict):
            raise ConfigError("api_key must be text, and params a dict.")
        if taken := self._params.keys() & self._own_fields:
            raise ConfigError(f"params cannot set {min(taken)!r}, which elsai fills in.")
        if self._max_tokens is not None:
            check_count("max_tokens", self._max_tokens)
        idle, connect = options.get("timeout", 300), options.get("connect_timeout", 10)
        self._total = options.get("total_timeout", 3600)
        for name, seconds in (
            ("timeout", idle),
            ("connect_timeout", connect),
            ("total_timeout", self._total),
        ):
            check_seconds(name, seconds)
        self._timeout = httpx2.Timeout(min(idle, self._total), connect=min(connect, self._total))
        self._pool = Pool()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_id!r})"

    async def aclose(self) -> None:
        """Close idle connections. The next call opens new ones."""
        await self._pool.close()

    @abstractmethod
    async def _address(self, body: bytes) -> tuple[str, dict[str, str]]:
        """The URL, and the headers that prove who is asking."""

    async def _exchange(
        self, body: dict[str, Any], reply: Reply, *, without: str = ""
    ) -> AsyncGenerator[Any, None]:
        params = {key: value for key, value in self._params.items() if key not in ("tools", without)}
        content = msgspec.json.encode({k: v for k, v in (body | params).items() if v is not None})
        deadline = asyncio.get_running_loop().time() + self._total
        async with self._before(deadline):
            url, credentials = await self._address(content)
        headers = {"content-type": "application/json", **credentials, **self._headers}
        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(self._pool.client(url))
                posting = client.stream("POST", url, content=content, headers=headers, timeout=self._timeout)
                async with self._before(deadline):
                    response = await stack.enter_async_context(posting)
                chunks = await stack.enter_async_context(aclosing(self._chunks(response, deadline)))
                frames = await stack.enter_async_context(aclosing(self._frames(chunks)))
                if not response.is_success:
                    raise await _refusal(response, chunks)
                async for frame in frames:
                    for delta in reply.take(frame):
                        yield delta
                    if reply.ended:
                        await _linger(frames)
                        break
            finished = reply.finish()
        except (ModelError, httpx2.HTTPError, httpx2.InvalidURL, *_MALFORMED) as error:
            raise self._explained(error, url, {**credentials, **self._headers}) from None
        yield finished

    async def _chunks(self, response: httpx2.Response, deadline: float) -> AsyncGenerator[bytes, None]:
        size = 0
        chunks = response.aiter_bytes()
        while True:
            async with self._before(deadline):
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            size += len(chunk)
            if size > MAX_BYTES:
                raise ModelError(f"The reply is over the limit of {MAX_BYTES // 2**20} MiB.")
            yield chunk

    @asynccontextmanager
    async def _before(self, deadline: float) -> AsyncIterator[None]:
        """Hold a wait to `total_timeout`, since a server that drips bytes defeats the idle timeout.

        The block must not yield: the timeout would then cancel whatever the reader is doing.
        """
        try:
            if asyncio.get_running_loop().time() > deadline:  # a block that never waits is never cancelled
                raise TimeoutError
            async with asyncio.timeout_at(deadline):
                yield
        except TimeoutError:
            raise ModelTransientError(
                f"The reply took over {self._total:g} seconds (total_timeout)."
            ) from None

    def _frames(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
        return sse_frames(chunks)

    def _explained(self, error: Exception, url: str, secrets: dict[str, str]) -> ModelError:
        parts = urlsplit(url)
        where = f"{self._name} at {parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        kind: type[ModelError] = ModelTransientError
        if isinstance(error, ModelError):
            kind, text = type(error), str(error)
        elif isinstance(error, httpx2.TimeoutException):
            text = f"It timed out ({type(error).__name__})."
        elif isinstance(error, httpx2.HTTPError | httpx2.InvalidURL):
            hopeless = httpx2.LocalProtocolError | httpx2.UnsupportedProtocol | httpx2.InvalidURL
            kind = ModelError if isinstance(error, hopeless) or "CERTIFICATE" in str(error).upper() else kind
            text = f"The connection failed ({type(error).__name__}: {error})."
        else:
            text = f"The stream is malformed or was cut off ({type(error).__name__}: {error!s:.200})."
        in_url = (unquote(parts.password or ""), parts.query)
        in_headers = [value.removeprefix("Bearer ") for name, value in secrets.items() if name not in _PUBLIC]
        for secret in (*in_headers, *in_url):
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return kind(f"{where}: {text}", retry_after=getattr(error, "retry_after", None))


_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError)


def join_url(base_url: str, path: str) -> str:
    parts = urlsplit(base_url)
    return parts._replace(path=parts.path + path).geturl()


async def _refusal(response: httpx2.Response, chunks: AsyncIterator[bytes]) -> ModelError:
    if response.is_redirect:
        return ModelError(f"The server redirects (HTTP {response.status_code}), and a key never follows one.")
    body = bytearray()
    with suppress(httpx2.HTTPError):  # the status alone says enough
        async for chunk in chunks:
            body += chunk
            if len(body) > KEPT_BYTES:
                break
    error = classify(parse_body(body.decode(errors="replace")), response.status_code, response.headers)
    if response.status_code == 401 and response.request.headers.keys().isdisjoint(
        ("authorization", "x-api-key")
    ):
        return ModelError(f"{error} Pass api_key: a key from the environment goes only to its own provider.")
    return error


async def _linger(frames: AsyncIterator[Any]) -> None:
    """A connection can be used again only once its response has been read to the end."""
    with suppress(TimeoutError, ModelError, httpx2.HTTPError, ValueError):
        async with asyncio.timeout(_LINGER_SECONDS):
            async for _ in frames:
                pass


def _checked_url(url: object) -> str | None:
    with suppress(ValueError):
        if url is None or (
            isinstance(url, str) and re.match(r"https?://[^/\s]\S*$", url) and urlsplit(url).port != 0
        ):
            return url
    raise ConfigError("base_url must be an address that starts with http:// or https://.")


def _checked_headers(headers: object) -> dict[str, str]:
    pairs = headers.items() if isinstance(headers, Mapping) else [(None, None)]
    if not all(
        isinstance(text, str) and text.isascii() and text.isprintable() for pair in pairs for text in pair
    ):
        raise ConfigError("headers must be a dict of ASCII text, with no line breaks.")
    return {str(name).lower(): str(value).strip() for name, value in pairs}
