"""HTTP connections, kept for reuse.

A connection belongs to the event loop that opened it. Each client holds just one, because a shared
httpx2 pool caps its connections and scans them all on every request.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from urllib.parse import urlsplit

import httpx2

_MAX_IDLE = 1024
_LIMITS = httpx2.Limits(max_connections=1, keepalive_expiry=30)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Pool:
    def __init__(self) -> None:
        self._loops: _Loops = {}

    @asynccontextmanager
    async def client(self, url: str) -> AsyncIterator[httpx2.AsyncClient]:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            keeper = _keep(self._loops, loop)
            self._loops[loop] = [], keeper
            await anext(keeper)
        idle, _ = entry = self._loops[loop]
        client = idle.pop() if idle else _new_client(url)
        reusable = False
        try:
            yield client
            reusable = self._loops.get(loop) is entry and len(idle) < _MAX_IDLE
        finally:
            if reusable:
                idle.append(client)
            else:
                await client.aclose()

    async def close(self) -> None:
        for loop, (_, keeper) in list(self._loops.items()):
            if loop is asyncio.get_running_loop():
                await keeper.aclose()
            elif loop.is_running():  # it may be the very loop that waits for this call, so do not wait for it
                asyncio.run_coroutine_threadsafe(_finish(keeper), loop)


_Loops = dict[asyncio.AbstractEventLoop, tuple[list[httpx2.AsyncClient], AsyncGenerator[None, None]]]


async def _keep(loops: _Loops, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
    """A loop closes its generators as it shuts down, which is the last chance to close its connections."""
    idle, _ = loops[loop]
    try:
        yield
    finally:
        loops.pop(loop, None)
        while idle:
            await idle.pop().aclose()


async def _finish(keeper: AsyncGenerator[None, None]) -> None:
    await keeper.aclose()


def _new_client(url: str) -> httpx2.AsyncClient:
    by_proxy = urlsplit(url).hostname not in _LOOPBACK
    return httpx2.AsyncClient(verify=_tls(), limits=_LIMITS, trust_env=by_proxy, follow_redirects=False)


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
