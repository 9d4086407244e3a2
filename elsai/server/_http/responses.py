"""Reading requests and writing responses."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from elsai.server._conversations.refusals import Refusal

T = TypeVar("T", bound=msgspec.Struct)

_HEARTBEAT_SECONDS = 15  # so that no proxy takes a quiet stream for a dead one
_MAX_UNSENT_FRAMES = 256
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(  # a high one with no low one after it, or a low one with no high one before
    rb"\\ud(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f][0-9a-f]{2})", re.IGNORECASE
)
HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

logger = logging.getLogger("elsai")


def refusal_response(refusal: Refusal) -> Response:
    """Give a refusal as JSON."""
    return json_response({"error": str(refusal)}, refusal.status, refusal.headers)


def json_response(data: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Give data as a response that nothing will cache."""
    return Response(msgspec.json.encode(data), status, {**HEADERS, **(headers or {})}, "application/json")


def without_parameters(media_type: str) -> str:
    """Give a media type in lower case, and without any such as `; charset=utf-8`."""
    return media_type.partition(";")[0].strip().lower()


async def read_body(request: Request, max_bytes: int) -> bytearray:
    """Read a JSON body. One that is too large is refused as soon as that shows."""
    if without_parameters(request.headers.get("content-type", "")) != "application/json":
        raise Refusal(415, "The body must be JSON, with Content-Type: application/json.")
    too_large = Refusal(413, f"The body is over the limit of {max_bytes:,} bytes.", {"Connection": "close"})
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > max_bytes):
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    return body


def without_lone_surrogates(body: bytearray) -> bytearray:
    """Put U+FFFD in their place. JavaScript leaves one where it cuts text in the middle of an emoji."""
    if not _SURROGATE.search(body):
        return body
    only_escapes = body.replace(rb"\\", b"..")  # an escaped backslash begins none
    for lone in _LONE_SURROGATE.finditer(only_escapes):
        body[lone.start() : lone.end()] = rb"\ufffd"
    return body


def decoded(body: bytearray | msgspec.Raw, shape: type[T]) -> T:
    """Read JSON that has this shape."""
    try:
        return msgspec.json.decode(body, type=shape)
    except RecursionError:
        raise Refusal(400, "The body is nested too deeply.") from None
    except ValueError as error:
        keys = ", ".join(field.encode_name for field in msgspec.structs.fields(shape))
        raise Refusal(400, f"The body is not valid: {error!s:.300}. Its keys are {keys}.") from None


def whole_number(name: str, text: str | None) -> int | None:
    """Read a header or a parameter that is a `seq`."""
    if text is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) <= 18):
        raise Refusal(400, f"{name} must be the number of an event, not {text!r:.60}.")
    return int(text)


def frame(data: object) -> bytes:
    """Give data as one server-sent event."""
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


class EventStream(Response):
    """Sends frames as they come, and those that have piled up as one write.

    It stops when its reader leaves. If it must stop early, because `closing` is set or the frames fail, it
    ends with `cut_short`, since a stream that only stops looks like one that succeeded.
    """

    def __init__(
        self,
        frames: AsyncGenerator[bytes, None],
        closing: "asyncio.Future[None]",
        cut_short: bytes = b"",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.status_code = 200
        self.media_type = "text/event-stream"
        self.init_headers({**HEADERS, "X-Accel-Buffering": "no", **(headers or {})})
        self._frames = frames
        self._closing = closing
        self._cut_short = cut_short
        self._unsent: list[bytes] = []
        self._has_news = asyncio.Event()
        self._has_room = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Stream."""
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        reading = asyncio.create_task(self._read_frames())
        leaving = asyncio.create_task(wait_for_disconnect(receive))
        endings: tuple[asyncio.Future[None], ...] = (reading, leaving, self._closing)
        for ending in endings:
            ending.add_done_callback(self._wake)
        try:
            while not any(ending.done() for ending in endings):
                await self._wait_for_news()
                if self._unsent and not reading.done():  # else they go with the end
                    await send({"type": "http.response.body", "body": self._take_unsent(), "more_body": True})
            is_whole = reading.done() and reading.exception() is None
            if reading.done() and not is_whole:
                logger.error("A stream has failed.", exc_info=reading.exception())
            last = self._take_unsent() + (b"" if is_whole else self._cut_short)
            await send({"type": "http.response.body", "body": last})
        finally:
            self._closing.remove_done_callback(self._wake)
            reading.cancel()
            leaving.cancel()

    async def _wait_for_news(self) -> None:
        heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._add, b": waiting\n\n")
        try:
            await self._has_news.wait()
        finally:
            heartbeat.cancel()
        self._has_news.clear()

    def _add(self, data: bytes) -> None:
        self._unsent.append(data)
        self._has_news.set()

    def _take_unsent(self) -> bytes:
        body = b"".join(self._unsent)
        self._unsent.clear()
        self._has_room.set()
        return body

    async def _read_frames(self) -> None:
        async with aclosing(self._frames):
            async for each in self._frames:
                self._add(each)
                if len(self._unsent) >= _MAX_UNSENT_FRAMES:
                    self._has_room.clear()
                    await self._has_room.wait()

    def _wake(self, _: Any) -> None:
        self._has_news.set()


async def wait_for_disconnect(receive: Receive) -> None:
    """Return when the client has gone."""
    while (await receive())["type"] != "http.disconnect":
        pass
