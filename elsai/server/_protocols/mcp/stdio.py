"""MCP's stdio transport: one client, who has started this process, and a message on each line."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any, BinaryIO

import msgspec

from elsai._concurrency.threads import resolve
from elsai.agent import Agent
from elsai.core.data.frozen import FrozenDict
from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._conversations.workers import OwnWorker
from elsai.server._http.responses import without_lone_surrogates
from elsai.server._protocols.jsonrpc import (
    Code,
    RpcError,
    failure,
    read_message,
    read_params,
)
from elsai.server._protocols.mcp.calls import Call
from elsai.server._protocols.mcp.messages import Id, McpMessage, Outgoing
from elsai.server._protocols.mcp.methods import (
    Client,
    Handshake,
    Methods,
    is_stateless,
    meta_of,
    stateless_client,
)
from elsai.stores import Store

_MAX_LINE_BYTES = 4 * 2**20
_MAX_RUNS = 1000


class StdioServer:
    """Serves agents to a caller with these `labels`, who may answer every question in their own sessions.

    A model chooses the calls' arguments, so it is no operator, and sees no other log and no exception.
    """

    def __init__(
        self, agents: Mapping[str, Agent[Any]], store: Store, labels: FrozenDict, output: BinaryIO
    ) -> None:
        self._workers = OwnWorker(agents, store, _MAX_RUNS, _MAX_RUNS)
        self._methods = Methods(Service(agents, store, self._workers, None, ()), patience_seconds=None)
        self._person = Person(labels.get("caller", "local"), labels, is_local=True)
        self._has_forms = False
        self._output = output
        self._writer = ThreadPoolExecutor(1)  # so that a client which does not read holds up no run
        self._taking: set[asyncio.Task[None]] = set()
        self._following: dict[asyncio.Task[None], Call] = {}

    async def serve(self, lines: BinaryIO, stopping: "asyncio.Future[None]") -> None:
        """Serve until the input ends or `stopping` is set, and then suspend the runs."""
        self._workers.start()
        threading.Thread(target=self._read, args=(lines, stopping), daemon=True).start()
        await stopping
        await asyncio.gather(*self._taking)
        for following, call in list(self._following.items()):
            if following.cancel():
                self._send(call.cut_short())
        await self._workers.stop_in_time()
        self._writer.shutdown()

    def _read(self, lines: BinaryIO, stopping: "asyncio.Future[None]") -> None:
        """Pass each line to the event loop, and of one that is too long only the start. This blocks."""
        loop = stopping.get_loop()
        with suppress(RuntimeError):  # the loop has closed
            try:
                while line := lines.readline(_MAX_LINE_BYTES + 1):
                    rest = line
                    while rest and not rest.endswith(b"\n"):
                        rest = lines.readline(_MAX_LINE_BYTES)
                    loop.call_soon_threadsafe(self._on_line, line, stopping)
            finally:
                loop.call_soon_threadsafe(resolve, stopping)

    def _on_line(self, line: bytes, stopping: "asyncio.Future[None]") -> None:
        is_blank = line.isspace() and len(line) <= _MAX_LINE_BYTES
        if not (is_blank or stopping.done()):
            taking = asyncio.create_task(self._take_line(line))
            self._taking.add(taking)
            taking.add_done_callback(self._taking.discard)

    async def _take_line(self, line: bytes) -> None:
        message = None
        try:
            if len(line) > _MAX_LINE_BYTES:
                raise RpcError(
                    Code.INVALID_REQUEST, f"A line is over the limit of {_MAX_LINE_BYTES:,} bytes."
                )
            message = read_message(without_lone_surrogates(bytearray(line)), McpMessage)
            await self._take(message)
        except RpcError as error:
            self._send(failure(None if message is None else message.id, error))

    async def _take(self, message: McpMessage) -> None:
        if message.method is None:
            with suppress(Refusal):  # a response gets none, and its call says what was wrong
                await self._methods.take_reply(message, self._person)
        elif message.id is not None:
            served = await self._methods.serve(message, self._client_of(message))
            if isinstance(served, Call):
                following = asyncio.create_task(self._follow(served))
                self._following[following] = served
                following.add_done_callback(self._following.pop)
            else:
                self._send(served)
        elif message.method == "notifications/cancelled":
            self._stop_following(message.params.get("requestId"))

    def _client_of(self, request: McpMessage) -> Client:
        if is_stateless(request):
            return stateless_client(self._person, meta_of(request))
        if request.method == "initialize":
            self._has_forms = read_params(request.params, Handshake).capabilities.has_forms
        return Client(self._person, self._has_forms)

    async def _follow(self, call: Call) -> None:
        async with aclosing(call.messages()) as messages:
            async for message in messages:
                self._send(message)

    def _stop_following(self, request_id: Id | None) -> None:
        """End a call, but not its run, since clients also cancel when they have only waited too long."""
        for following, call in self._following.items():
            if call.state.request_id == request_id:
                following.cancel()

    def _send(self, message: Outgoing) -> None:
        self._writer.submit(self._write, msgspec.json.encode(message) + b"\n")

    def _write(self, line: bytes) -> None:
        with suppress(BrokenPipeError):  # the client has gone, which the input's end will say
            self._output.write(line)
            self._output.flush()
