"""One connection to an MCP server.

It lives in a thread with its own event loop, so agents on any loop can share it, and it ends its child
process however they end.
"""

import asyncio
import atexit
import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from attrs import frozen

from elsai.errors import ElsaiError

if TYPE_CHECKING:
    from mcp import Client, types

_PROBE_SECONDS = 2


@frozen(repr=False)
class Endpoint:
    command: str | None
    args: list[str]
    env: dict[str, str]
    cwd: str | os.PathLike[str] | None
    url: str | None
    headers: dict[str, str]
    connect_timeout: float

    @property
    def label(self) -> str:
        return os.path.basename(self.command or "") or urlsplit(self.url or "").netloc.rpartition("@")[2]

    def explain(self, what: str, error: BaseException) -> str:
        """The error in words, without anything in the settings that may be a secret."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
        parts = urlsplit(self.url or "")
        headers = [word for value in self.headers.values() for word in (value, *value.split())]
        for secret in (
            self.url or "",
            parts.query,
            parts.password or "",
            *headers,
            *self.env.values(),
            *self.args,
        ):
            cause = cause.replace(secret, "***") if len(secret) > 7 else cause
        return f"The MCP server {self.label!r} {what}: {cause.rstrip('.')}."


class Link:
    def __init__(self, endpoint: Endpoint, after: "Link | None") -> None:
        self.broken = False
        self._endpoint, self._after = endpoint, after
        self._loop = asyncio.new_event_loop()
        self._ready: Future[Client] = Future()
        self._ready.set_running_or_notify_cancel()  # so that no one caller's cancel spoils it for the rest
        self._calls = 0
        self._listed: list[types.Tool] = []
        self._probe: asyncio.Task[None] | None = None  # a loop holds its tasks only weakly
        self._scope: Any = None
        self._thread = threading.Thread(target=self._serve, name="elsai-mcp", daemon=True)
        atexit.register(self.close)
        self._thread.start()

    async def tools(self) -> "list[types.Tool]":
        await asyncio.wrap_future(self._ready)
        return self._listed

    async def call(self, name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        """Raises `ConnectionError` when the call may have been received, and else `ElsaiError`."""
        client = await asyncio.wrap_future(self._ready)
        calling = self._call(client, name, arguments)
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(calling, self._loop))
        except RuntimeError:
            calling.close()
            raise ElsaiError(
                f"The MCP server {self._endpoint.label!r} is gone. The call did not run."
            ) from None

    @property
    def usable(self) -> bool:
        return not self.broken and self._thread.is_alive()  # a forked child has the link but not its thread

    def let_go(self) -> None:
        self.broken = True
        with suppress(RuntimeError):
            if self._thread.is_alive():
                self._loop.call_soon_threadsafe(self._stop)

    def close(self) -> None:
        self.let_go()
        self._thread.join()

    def _stop(self) -> None:
        self.broken = True
        if self._scope is not None:
            self._scope.cancel()

    def _serve(self) -> None:
        if self._after is not None:
            self._after.close()
            self._after = None
        failure: BaseException = ConnectionError("it was closed")
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._hold())
        except BaseException as error:
            failure = error
        self.broken = True
        atexit.unregister(self.close)
        if not self._ready.done():
            self._ready.set_exception(ElsaiError(self._endpoint.explain("could not be reached", failure)))

    async def _hold(self) -> None:
        import anyio
        from mcp import Client

        with anyio.move_on_after(self._endpoint.connect_timeout) as self._scope:
            async with AsyncExitStack() as stack:
                if self.broken:
                    return
                client = await stack.enter_async_context(Client(await self._transport(stack)))
                cursor = None
                while (page := await client.list_tools(cursor=cursor)).next_cursor:
                    self._listed, cursor = self._listed + page.tools, page.next_cursor
                self._listed += page.tools
                self._scope.deadline = float("inf")
                self._ready.set_result(client)
                await anyio.sleep_forever()
        if not self.broken:
            raise TimeoutError

    async def _transport(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        where = self._endpoint
        if where.url is not None:
            timeout = httpx2.Timeout(None, connect=where.connect_timeout)
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=where.headers, timeout=timeout))
            return streamable_http_client(where.url, http_client=http, keep_open_on_network_error=True)
        command = sys.executable if where.command == "python" else str(where.command)
        cwd = None if where.cwd is None else os.fspath(where.cwd)
        errors: Any = sys.__stderr__ or subprocess.DEVNULL
        return stdio_client(
            StdioServerParameters(command=command, args=where.args, env=where.env, cwd=cwd), errors
        )

    async def _call(self, client: "Client", name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        from anyio import ClosedResourceError
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        self._calls += 1
        try:
            return await client.call_tool(name, arguments)
        except asyncio.CancelledError:
            if self.broken:
                raise ConnectionError(f"The MCP server {self._endpoint.label!r} was closed.") from None
            self._probe = asyncio.create_task(self._drop_if_hung(client))
            raise
        except Exception as error:
            gone = isinstance(
                error, ConnectionClosedError | SessionNotFoundError | OSError | ClosedResourceError
            )
            if isinstance(error, MCPError) and not gone:
                raise ElsaiError(self._endpoint.explain("refused the call", error)) from None
            if gone:
                self._stop()
            raise ConnectionError(self._endpoint.explain("failed", error)) from None
        finally:
            self._calls -= 1

    async def _drop_if_hung(self, client: "Client") -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await client.list_tools(cache_mode="bypass")
        except Exception:
            if not self._calls:
                self._stop()
