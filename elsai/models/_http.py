"""What the HTTP providers share: one streamed request, its limits, and errors that hold no key."""

import asyncio
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import lru_cache
from typing import Any, ClassVar, TypedDict, Unpack
from urllib.parse import unquote, urlsplit

import httpx2
import msgspec

from elsai._concurrency.own_threads import in_own_thread
from elsai._util.json_schema import without
from elsai._util.text import hide_secrets
from elsai.core.data.frozen import MAX_BYTES, FrozenDict, validate_and_freeze
from elsai.core.data.messages import Json
from elsai.core.data.model import ModelRequest
from elsai.core.data.options import check_count, check_seconds
from elsai.errors import ConfigError, ElsaiError, ModelError, ModelTransientError
from elsai.models._classify import classify
from elsai.models._model import LONGEST_REPLY
from elsai.models._pool import ConnectionPool
from elsai.models._refusals import stream_past_refusals
from elsai.models._reply import ReplyParser
from elsai.models._sse import MAX_PLAIN_BODY_BYTES, parse_body, sse_frames

_DRAIN_SECONDS = 0.25
_PUBLIC_HEADERS = ("content-type", "anthropic-version", "anthropic-beta")  # any other may hold a secret
_KEY_HEADERS = ("authorization", "x-api-key")
# What a parser raises on a frame that lacks the shape it expects.
_MALFORMED_FRAME_ERRORS = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
_BAD_REQUEST_ERRORS = (httpx2.LocalProtocolError, httpx2.UnsupportedProtocol, httpx2.InvalidURL)


class HttpOptions(TypedDict, total=False):
    """The options that every HTTP provider takes."""

    base_url: str | None
    api_key: str | Callable[[], str | Awaitable[str]] | None
    structured_output: bool
    max_tokens: int | None
    params: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    timeout: float
    connect_timeout: float
    total_timeout: float


class HttpModel(ABC):
    """The base of the providers that post one JSON request and read a stream of frames back.

    A subclass builds the request's body in `_call`, says in `_url_and_credentials` where it goes, and hands
    it to `_exchange` with a parser for the reply.
    """

    _reserved_fields: ClassVar[tuple[str, ...]]  # of the request body, which `params` may not set

    def __init__(self, provider: str, model_id: str, **options: Unpack[HttpOptions]) -> None:
        if not (isinstance(model_id, str) and model_id.strip()):
            raise ConfigError(f"Say which {provider} model to use, as in '{provider}:ID'.")
        if unknown := options.keys() - HttpOptions.__optional_keys__:
            known = ", ".join(HttpOptions.__annotations__)
            raise ConfigError(
                f"Unknown model option {min(unknown)!r}. Use {known}; request fields go in params."
            )
        self.model_id = model_id
        self.log_name = f"{provider}:{model_id}"
        self._base_url = _checked_url(options.get("base_url"))
        self._api_key = options.get("api_key")
        self._headers = _checked_headers(options.get("headers") or {})
        self._max_tokens = options.get("max_tokens")
        self._params = validate_and_freeze(options.get("params") or {}, "params")
        self.longest_reply = _cap_in(self._params) or self._max_tokens or LONGEST_REPLY
        self._structured_output = options.get("structured_output", False)
        is_a_key = isinstance(self._api_key, str | None) or callable(self._api_key)
        if not (is_a_key and isinstance(self._params, dict)):
            raise ConfigError("api_key must be text or a function, and params a dict.")
        if not isinstance(self._structured_output, bool):
            raise ConfigError("structured_output must be True or False.")
        if reserved := self._params.keys() & self._reserved_fields:
            raise ConfigError(f"params cannot set {min(reserved)!r}, which elsai fills in.")
        if self._max_tokens is not None:
            check_count("max_tokens", self._max_tokens)

        idle = options.get("timeout", 300)
        connect = options.get("connect_timeout", 10)
        total = options.get("total_timeout", 3600)
        check_seconds("timeout", idle)
        check_seconds("connect_timeout", connect)
        check_seconds("total_timeout", total)
        self._total_timeout = total
        self._timeout = httpx2.Timeout(min(idle, total), connect=min(connect, total))
        self._pool = ConnectionPool()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_id!r})"

    def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """Make one model call, and yield its deltas and last its `ModelResponse`."""
        return stream_past_refusals(self._call, request, self.log_name)

    async def aclose(self) -> None:
        """Close idle connections. The next model call opens new ones."""
        await self._pool.close()

    @abstractmethod
    def _call(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """Send the request just as it is."""

    @abstractmethod
    async def _url_and_credentials(self, body: bytes, key: str | None) -> tuple[str, dict[str, str]]:
        """Give the URL to post to, and the headers that prove who is asking. `key` is from `api_key`."""

    async def _current_key(self) -> str | None:
        """A function is called for each request, and in a thread, since it may well fetch a token."""
        if not callable(self._api_key):
            return self._api_key
        try:
            made = await in_own_thread(self._api_key, "elsai-api-key")
            key = await made if inspect.isawaitable(made) else made
        except ElsaiError:
            raise
        except Exception as error:  # its text may hold a secret, so the log gets only its type
            failure = f"The function for {self.log_name}'s api_key raised {type(error).__name__}."
            raise ModelTransientError(failure) from error
        if not (isinstance(key, str) and key.strip()):
            raise ConfigError(f"The function for {self.log_name}'s api_key must return a key, as text.")
        return key

    def _output_schema_of(self, request: ModelRequest) -> Json | None:
        """Give the schema that the service is to hold the answer to, if any."""
        return request.output_schema if self._structured_output else None

    def _ca_bundle(self) -> str | None:
        """Give the file of certificates that the vendor's settings say to trust, if they name one."""
        return None

    def _frames(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
        """Split the response's bytes into the frames that the parser takes."""
        return sse_frames(chunks)

    async def _exchange(
        self,
        body: dict[str, Any],
        parser: ReplyParser,
        *,
        skip_param: str | None = None,
        own: Json = FrozenDict(),
    ) -> AsyncGenerator[Any, None]:
        """Post a request, and yield the reply's deltas and last its `ModelResponse`.

        `own` are the fields that this very call has asked for, which go over the user's `params`.
        """
        content = msgspec.json.encode(self._fields(body, skip_param, own))
        deadline = asyncio.get_running_loop().time() + self._total_timeout
        async with self._before(deadline):
            url, credentials = await self._url_and_credentials(content, await self._current_key())
        headers = {"content-type": "application/json", **credentials, **self._headers}
        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(self._pool.client(url, self._ca_bundle()))
                posting = client.stream(
                    "POST", _parsed(url), content=content, headers=headers, timeout=self._timeout
                )
                async with self._before(deadline):
                    response = await stack.enter_async_context(posting)
                chunks = await stack.enter_async_context(aclosing(self._chunks(response, deadline)))
                frames = await stack.enter_async_context(aclosing(self._frames(chunks)))
                if not response.is_success:
                    raise await _status_error(response, chunks)
                async for frame in frames:
                    for delta in parser.feed(frame):
                        yield delta
                    if parser.ended:
                        await _drain(frames)
                        break
            finished = parser.finish()
        except (ModelError, httpx2.HTTPError, httpx2.InvalidURL, *_MALFORMED_FRAME_ERRORS) as error:
            raise self._safe_error(error, url, headers) from None
        yield finished

    def _fields(self, body: dict[str, Any], skip_param: str | None, own: Json) -> dict[str, Any]:
        """Give what is sent: a body with the user's `params` laid over it, and no field that is `None`.

        "tools" and `skip_param` are passed over, because the subclass has dealt with them already.
        """
        params = {key: value for key, value in self._params.items() if key not in ("tools", skip_param)}
        fields = {**body, **params, **own}
        if not body.get("tools"):  # as in a summary. Services refuse rules for tools that are not there.
            fields = without(fields, "tool_choice", "parallel_tool_calls")
        return {key: value for key, value in fields.items() if value is not None}

    async def _chunks(self, response: httpx2.Response, deadline: float) -> AsyncGenerator[bytes, None]:
        """Yield a response's bytes, within the limits on its time and its size."""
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
                f"The reply took over {self._total_timeout:g} seconds (total_timeout)."
            ) from None

    def _safe_error(self, error: Exception, url: str, headers: dict[str, str]) -> ModelError:
        """Give an error that names the model and its host, and holds none of the request's secrets."""
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        kind, text = _describe(error)
        text = hide_secrets(text, _secrets_of(url, headers))
        retry_after = getattr(error, "retry_after", None)
        return kind(f"{self.log_name} at {parts.scheme}://{host}: {text}", retry_after=retry_after)


_parsed = lru_cache(maxsize=64)(httpx2.URL)


def join_url(base_url: str, path: str) -> str:
    """Add to a URL's path, and keep its query."""
    parts = urlsplit(base_url)
    return parts._replace(path=parts.path + path).geturl()


def _describe(error: Exception) -> tuple[type[ModelError], str]:
    """Give the class and the text to report a failed exchange with."""
    name = type(error).__name__
    if isinstance(error, ModelError):
        return type(error), str(error)
    if isinstance(error, httpx2.TimeoutException):
        return ModelTransientError, f"It timed out ({name})."
    if isinstance(error, httpx2.HTTPError | httpx2.InvalidURL):
        would_fail_again = isinstance(error, _BAD_REQUEST_ERRORS) or "CERTIFICATE" in str(error).upper()
        kind = ModelError if would_fail_again else ModelTransientError
        return kind, f"The connection failed ({name}: {error})."
    return ModelTransientError, f"The stream is malformed or was cut off ({name}: {error!s:.200})."


def _secrets_of(url: str, headers: dict[str, str]) -> list[str]:
    """List the parts of a request that may be secret, since a server can echo any of them in an error."""
    parts = urlsplit(url)
    private_values = [value for name, value in headers.items() if name not in _PUBLIC_HEADERS]
    keys = [value.removeprefix("Bearer ") for value in private_values]
    return [*keys, unquote(parts.password or ""), parts.query]


async def _status_error(response: httpx2.Response, chunks: AsyncIterator[bytes]) -> ModelError:
    """Read a response whose status is not a success, and give its error."""
    if response.is_redirect:
        return ModelError(f"The server redirects (HTTP {response.status_code}), and a key never follows one.")
    body = bytearray()
    with suppress(httpx2.HTTPError):  # the status alone says enough
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_PLAIN_BODY_BYTES:
                break
    error = classify(parse_body(body.decode(errors="replace")), response.status_code, response.headers)
    sent_a_key = any(name in response.request.headers for name in _KEY_HEADERS)
    if response.status_code == 401 and not sent_a_key:
        return ModelError(f"{error} Pass api_key: a key from the environment goes only to its own provider.")
    return error


async def _drain(frames: AsyncIterator[Any]) -> None:
    """Briefly read on past the reply. A connection can be reused only once its response has been read."""
    with suppress(TimeoutError, ModelError, httpx2.HTTPError, ValueError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in frames:
                pass


def _cap_in(params: object) -> int | None:
    """Give the cap on a reply that `params` set in place of `max_tokens`, under any service's name for it."""
    if not isinstance(params, dict):
        return None
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxTokens")
    caps = [
        params[name] if isinstance(params[name], int) else LONGEST_REPLY for name in names if name in params
    ]
    return max(caps, default=_cap_in(params.get("inferenceConfig")))


def _checked_url(url: object) -> str | None:
    """Give a `base_url` back if it is an HTTP address or `None`, or raise `ConfigError`."""
    if url is None:
        return None
    if isinstance(url, str) and re.match(r"https?://[^/\s]\S*$", url):
        with suppress(ValueError):  # a host or a port that does not parse
            if urlsplit(url).port != 0:
                return url
    raise ConfigError("base_url must be an address that starts with http:// or https://.")


def _checked_headers(headers: object) -> dict[str, str]:
    """Give the user's headers with their names in lower case, or raise `ConfigError`."""
    if not (isinstance(headers, Mapping) and all(map(_is_header_text, [*headers, *headers.values()]))):
        raise ConfigError("headers must be a dict of ASCII text, with no line breaks.")
    return {str(name).lower(): str(value).strip() for name, value in headers.items()}


def _is_header_text(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isprintable()
