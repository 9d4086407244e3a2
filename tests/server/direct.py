"""Requests that go straight to an ASGI app, for tests that make thousands. A client costs as much again."""

import asyncio
from json import dumps
from typing import NamedTuple
from urllib.parse import unquote, urlencode


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    text: str


async def request(app, method, *, url, params, headers, json):
    """Give the whole reply. Call it on the loop that has run the app's lifespan."""
    body = b"" if json is None else dumps(json).encode()
    headers = {"host": "127.0.0.1", "accept": "*/*", "content-length": str(len(body)), **headers}
    if json is not None:
        headers["content-type"] = "application/json"
    scope = {
        "type": "http",
        "http_version": "1.1",
        "scheme": "http",
        "method": method,
        "path": unquote(url),
        "raw_path": url.encode(),
        "root_path": "",
        "query_string": urlencode(params).encode(),
        "headers": [(name.lower().encode(), value.encode()) for name, value in headers.items()],
        "client": ("127.0.0.1", 50_000),
        "server": ("127.0.0.1", 80),
    }
    incoming = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    outgoing = []

    async def send(message):
        outgoing.append(message)

    await app(scope, incoming.get, send)
    start, *pieces = outgoing
    return Reply(
        start["status"],
        {name.decode(): value.decode() for name, value in start["headers"]},
        b"".join(each.get("body", b"") for each in pieces).decode(),
    )
