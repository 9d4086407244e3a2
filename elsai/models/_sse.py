"""Server-sent events as JSON frames, from servers that do not all keep to the standard."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import httpx2

from elsai.core.frozen import MAX_BYTES
from elsai.errors import ModelError
from elsai.models._classify import classify

KEPT_BYTES = 2**20  # of a body that turns out not to be a stream

_HEADERS, _NO_REQUEST = {"content-type": "text/event-stream"}, httpx2.Request("POST", "/")
_ERROR_FIELD = re.compile(rb"[\r\n]error: ?([^\r\n]+)")


async def sse_frames(chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
    """`None` stands for the end marker."""
    tail, streamed = bytearray(b"\n"), False

    async def watched() -> AsyncGenerator[bytes, None]:
        async for chunk in chunks:
            if len(tail) == 1:
                chunk = chunk.lstrip(BOM_UTF8)
            tail.extend(chunk)
            del tail[:-KEPT_BYTES]
            yield chunk
        yield b"\n\n"  # some servers leave the last event open

    async with aclosing(watched()) as content:
        stream = httpx2.Response(200, headers=_HEADERS, content=content, request=_NO_REQUEST)
        async for event in httpx2.EventSource(stream, MAX_BYTES):
            data, streamed = event.data.strip(), True
            if event.event == "error":
                raise classify(parse_body(data))
            if data == "[DONE]":
                _raise_error_field(tail)
                yield None
            elif data.startswith(("{", "[")):  # anything else only keeps the connection alive
                yield json.loads(data, strict=False)
    _raise_error_field(tail)
    if not streamed and (text := tail.decode(errors="replace").strip()) and not text.startswith(":"):
        if not isinstance(whole := parse_body(text), dict | list):
            raise ModelError(f"This is not a model's stream, so check the base URL: {text!r:.200}")
        yield whole


def parse_body(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _raise_error_field(tail: bytearray) -> None:
    """GPUStack and older llama.cpp send `error:` in place of `data:`, which a parser must discard."""
    if field := _ERROR_FIELD.search(tail):
        raise classify(parse_body(field[1].decode(errors="replace")))
