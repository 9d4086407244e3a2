"""httpx2 logs each request's URL at INFO, and a URL may hold a password or a key."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import httpx2

_OWN_URL: ContextVar[httpx2.URL | None] = ContextVar("elsai_own_url", default=None)
_IS_UNLOGGED = ContextVar("elsai_is_unlogged", default=False)
_HTTPCORE_PARTS = ("connection", "http11", "http2", "proxy", "socks")


async def log_only_the_origin(request: httpx2.Request) -> None:
    """A client's request hook, by which httpx2's line on that request has just the scheme and the host."""
    _OWN_URL.set(request.url)


@contextmanager
def unlogged() -> Iterator[None]:
    """Drop all lines on this task's requests. They quote the response's head, which may echo the URL."""
    token = _IS_UNLOGGED.set(True)
    try:
        yield
    finally:
        _IS_UNLOGGED.reset(token)


def _may_be_logged(record: logging.LogRecord) -> bool:
    return not _IS_UNLOGGED.get()


def _shorten_own_url(record: logging.LogRecord) -> bool:
    """Leave the lines on the application's own requests as they are."""
    url = _OWN_URL.get()
    if url is not None and isinstance(record.args, tuple):
        origin = f"{url.scheme}://{url.netloc.decode()}"
        record.args = tuple(origin if each is url else each for each in record.args)
    return True


logging.getLogger("httpx2").addFilter(_shorten_own_url)
for _name in ("httpx2", *(f"httpcore2.{part}" for part in _HTTPCORE_PARTS)):
    logging.getLogger(_name).addFilter(_may_be_logged)
