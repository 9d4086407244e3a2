"""One connection to an MCP server.

It lives in a thread with its own event loop, so agents on any loop can share it, and it ends its child
process however they end.
"""

import asyncio
import atexit
import logging
import os
import subprocess
import sys
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any

from elsai._loops import LoopThread
from elsai._threads import in_io_thread
from elsai.core.frozen import escape_surrogates
from elsai.errors import ElsaiError
from elsai.tools._mcp_endpoint import Endpoint

if TYPE_CHECKING:
    import httpx2
    from mcp import Client, types
    from mcp.shared.dispatcher import ProgressFnT

_PROBE_SECONDS = 2
_RELISTEN_SECONDS = 30

logger = logging.getLogger("elsai")


class RetiredError(Exception):
    """The connection was given up while a call waited for it. The call was not sent."""


class Connection:
    """Connects as it is made. `previous` is the one that it replaces."""

    def __init__(self, endpoint: Endpoint, previous: "Connection | None") -> None:
        self.calls_in_flight = 0
        self.instructions: str | None = None
        """What the server says of how to use it, once it is connected."""
        self._endpoint = endpoint
        self._previous = previous
        self._client: Future[Client] = Future()
        self._client.set_running_or_notify_cancel()  # so that no one caller's cancel spoils it for the rest
        self._tools: list[types.Tool] = []
        self._tools_have_changed = False  # by the server's word, since they were listed
        self._relisting = asyncio.Lock()
        self._refusal_status: int | None = None  # if the latest HTTP request was refused for its credentials
        self._is_retired = False  # it takes no more calls
        self._is_stopping = False  # and it does not wait for those that it has
        self._probe: asyncio.Task[None] | None = None
        self._cancel_scope: Any = None
        self._thread = LoopThread("elsai-mcp")
        atexit.register(self.close)
        self._serving = asyncio.run_coroutine_threadsafe(self._serve(), self._thread.loop)

    @property
    def is_usable(self) -> bool:
        """Whether it takes calls. In a forked child it does not, since its thread is not there."""
        return not self._is_retired and self._thread.thread.is_alive()

    async def list_tools(self) -> "list[types.Tool]":
        """Wait until it is connected, and give the server's tools."""
        await asyncio.wrap_future(self._client)
        return self._tools

    async def latest_tools(self) -> "list[types.Tool] | None":
        """Give the tools, listed again if the server has said that they changed. It is the same list if not.

        Give `None` unless it is connected.
        """
        if not (self.is_usable and self._client.done()):
            return None
        if self._tools_have_changed or self._relisting.locked():
            relisting = self._list_again(self._client.result())
            try:
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(relisting, self._thread.loop))
            except RuntimeError:  # its loop has just closed
                relisting.close()
        return self._tools

    async def call(
        self, name: str, arguments: dict[str, Any], on_progress: "ProgressFnT"
    ) -> "types.CallToolResult":
        """Call a tool. Raise `ConnectionError` if the call may have been received, and else `ElsaiError`."""
        client = await asyncio.wrap_future(self._client)
        calling = self._call(client, name, arguments, on_progress)
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(calling, self._thread.loop))
        except RuntimeError:
            calling.close()
            label = self._endpoint.label
            raise ElsaiError(f"The MCP server {label!r} is gone. The call did not run.") from None

    def begin_closing(self) -> None:
        """Have it disconnect, and do not wait for that."""
        self._is_retired = True
        self._is_stopping = True
        with suppress(RuntimeError):  # its loop has closed already
            if self._thread.thread.is_alive():
                self._thread.loop.call_soon_threadsafe(self._stop)

    def close(self) -> None:
        """Disconnect, and wait for the child process to end."""
        self.begin_closing()
        self._thread.thread.join()
        if (previous := self._previous) is not None:
            previous.close()

    # The rest runs on the connection's own loop.

    def _stop(self) -> None:
        self._is_retired = True
        self._is_stopping = True
        if self._cancel_scope is not None:
            self._cancel_scope.cancel()

    async def _serve(self) -> None:
        failure: BaseException = ConnectionError("it was closed")
        try:
            await self._close_previous()
            await self._stay_connected()
        except BaseException as error:
            failure = error
        self._is_retired = True
        self._is_stopping = True
        atexit.unregister(self.close)
        if not self._client.done():
            self._client.set_exception(ElsaiError(self._explain("could not be reached", failure)))
        self._thread.stop()

    async def _close_previous(self) -> None:
        """Let the last process end before the next begins, unless it may yet answer some calls."""
        previous = self._previous
        if previous is not None and not previous.calls_in_flight:
            self._previous = None
            await in_io_thread(previous.close)

    async def _stay_connected(self) -> None:
        import anyio
        from mcp import Client

        with anyio.move_on_after(self._endpoint.connect_timeout) as self._cancel_scope:
            async with AsyncExitStack() as stack:
                if self._is_stopping:
                    return
                transport = await self._transport(stack)
                # A result that strays from its output schema is still the result of a call that ran.
                client = Client(transport, message_handler=self._on_message, validate_tool_results=False)
                await stack.enter_async_context(client)
                self._tools = await _list_all_tools(client)
                self.instructions = client.instructions and escape_surrogates(client.instructions)
                self._cancel_scope.deadline = float("inf")
                self._client.set_result(client)
                await self._listen_for_changes(client)
                await anyio.sleep_forever()
        if not self._is_stopping:
            raise TimeoutError

    async def _on_message(self, message: object) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self._tools_have_changed = True

    async def _listen_for_changes(self, client: "Client") -> None:
        """Since the protocol of July 2026, a server tells of changes only while it is asked to."""
        from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
        from mcp.shared.exceptions import MCPError

        offer = client.server_capabilities.tools
        if offer is None or not offer.list_changed:
            return
        with suppress(ListenNotSupportedError, MCPError):
            while True:
                with suppress(SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._tools_have_changed = True  # for all we know, while nobody was listening
                        async for _ in changes:
                            self._tools_have_changed = True
                await asyncio.sleep(_RELISTEN_SECONDS)

    async def _list_again(self, client: "Client") -> None:
        """If the server fails to list its tools, those that it had stay."""
        async with self._relisting:
            if not self._tools_have_changed:
                return
            self._tools_have_changed = False
            try:
                async with asyncio.timeout(self._endpoint.connect_timeout):
                    self._tools = await _list_all_tools(client)
            except Exception as error:
                self._tools_have_changed = not isinstance(
                    error, TimeoutError
                )  # a hung one is not waited for again
                logger.warning(self._explain("did not list its tools again", error))
            except asyncio.CancelledError:
                self._tools_have_changed = True
                if not self._is_stopping:
                    raise

    async def _note_status(self, response: "httpx2.Response") -> None:
        """The MCP client does not pass an HTTP status on."""
        if response.request.method == "POST":
            self._refusal_status = response.status_code if response.status_code in (401, 403) else None

    def _explain(self, what: str, error: BaseException) -> str:
        if self._refusal_status is not None:
            return self._endpoint.explain_status(self._refusal_status)
        return self._endpoint.explain(what, error)

    def _http_client(self) -> "httpx2.AsyncClient":
        import httpx2

        endpoint = self._endpoint

        async def add_fresh_headers(request: httpx2.Request) -> None:
            is_for_the_server = (
                request.url.netloc == httpx2.URL(endpoint.url or "").netloc
            )  # and not for `auth`
            if is_for_the_server:
                request.headers.update(await endpoint.fresh_headers())

        timeout = httpx2.Timeout(None, connect=endpoint.connect_timeout)
        http = httpx2.AsyncClient(headers=endpoint.headers, auth=endpoint.auth, timeout=timeout)
        http.event_hooks["response"].append(self._note_status)
        if endpoint.make_headers is not None:
            http.event_hooks["request"].append(add_fresh_headers)
        return http

    async def _transport(self, stack: AsyncExitStack) -> Any:
        """Make the HTTP or stdio transport."""
        from mcp.client.sse import sse_client
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        endpoint = self._endpoint
        if endpoint.url is not None and endpoint.speaks_sse:
            return sse_client(endpoint.url, httpx_client_factory=lambda *_, **__: self._http_client())
        if endpoint.url is not None:
            http = await stack.enter_async_context(self._http_client())
            return streamable_http_client(endpoint.url, http_client=http, keep_open_on_network_error=True)
        command = sys.executable if endpoint.command == "python" else str(endpoint.command)
        cwd = None if endpoint.cwd is None else os.fspath(endpoint.cwd)
        parameters = StdioServerParameters(command=command, args=endpoint.args, env=endpoint.env, cwd=cwd)
        error_log: Any = sys.__stderr__ or subprocess.DEVNULL
        return stdio_client(parameters, error_log)

    async def _call(
        self, client: "Client", name: str, arguments: dict[str, Any], on_progress: "ProgressFnT"
    ) -> "types.CallToolResult":
        """Call a tool. A call that is given up on has the server probed, in case it hangs."""
        await self._wait_for_probe()
        self.calls_in_flight += 1
        try:
            return await client.call_tool(name, arguments, progress_callback=on_progress)
        except asyncio.CancelledError:
            if self._is_stopping:
                raise ConnectionError(f"The MCP server {self._endpoint.label!r} was closed.") from None
            if self._probe is None:
                self._probe = asyncio.create_task(self._retire_if_hung(client))
            raise
        except Exception as error:
            raise self._error_for(error) from None
        finally:
            self.calls_in_flight -= 1
            self._stop_if_retired_and_idle()

    def _error_for(self, error: Exception) -> Exception:
        from anyio import ClosedResourceError
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        if isinstance(error, ConnectionClosedError | SessionNotFoundError | OSError | ClosedResourceError):
            self._stop()
        elif isinstance(error, MCPError):
            return ElsaiError(self._explain("refused the call", error))
        return ConnectionError(self._endpoint.explain("failed", error))

    async def _wait_for_probe(self) -> None:
        """Send no call to a server that may be hung, where it would only time out, outcome unknown."""
        if self._probe is None:
            return
        try:
            await asyncio.wait([self._probe])
        except asyncio.CancelledError:
            if not self._is_stopping:
                raise
        if self._is_retired:
            raise RetiredError

    async def _retire_if_hung(self, client: "Client") -> None:
        """After a call was given up on, see whether the server still answers at all.

        If not, new calls go to a new one. Those in flight may be what keeps it busy, and are left to finish.
        """
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await client.list_tools(cache_mode="bypass")
        except Exception:
            self._is_retired = True
            self._stop_if_retired_and_idle()
        else:
            self._probe = None

    def _stop_if_retired_and_idle(self) -> None:
        if self._is_retired and not self.calls_in_flight:
            self._stop()


async def _list_all_tools(client: "Client") -> "list[types.Tool]":
    page = await client.list_tools(cache_mode="bypass")
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools
