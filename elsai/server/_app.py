"""The ASGI app."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from elsai._concurrency.loops import running_loop
from elsai._concurrency.threads import resolve
from elsai.agent._agent import Agent, session_of
from elsai.core.data.options import check_count, optional_list
from elsai.errors import ConfigError
from elsai.scheduling.roster import by_name
from elsai.server._conversations.failures import refusal_for
from elsai.server._conversations.people import MayAnswer, Person
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service, store_of
from elsai.server._conversations.workers import OwnWorker, TemporalWorkers
from elsai.server._http.access import LOOPBACK_HOSTS, Authenticate, Gate, checked_origin
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint, OpenRoute, openapi
from elsai.server._http.responses import json_response, refusal_response
from elsai.server._http.signals import Signals
from elsai.server._protocols import ag_ui, ai_sdk, console, notes, sessions
from elsai.server._protocols.console.page import file_response, page_response
from elsai.server._protocols.optional import Setup, endpoints_of
from elsai.stores import Store
from elsai.stores._open import open_store

ENDPOINTS = (*sessions.ENDPOINTS, *notes.ENDPOINTS, *ag_ui.ENDPOINTS, *ai_sdk.ENDPOINTS)


def create_app(
    agents: Iterable[Agent[Any]] = (),
    *,
    token: str | None = None,
    authenticate: Authenticate | None = None,
    may_answer: MayAnswer | None = None,
    show_tools: Iterable[str] = (),
    protocols: Iterable[str] = (),
    session_header: str = "X-Session-Id",
    store: Store | str | os.PathLike[str] | None = None,
    temporal: Any = None,
    allowed_hosts: Iterable[str] = LOOPBACK_HOSTS,
    allowed_origins: Iterable[str] = (),
    max_body_bytes: int = 4 * 2**20,
    max_history_bytes: int = 128 * 2**20,
    max_runs: int = 1000,
    max_caller_runs: int = 10,
    max_caller_requests: int = 600,
) -> "App":
    """Serve named agents over HTTP. Their runs outlive their requests, and this process.

    The operator holds `token`, or ELSAI_TOKEN, and sees everything. `authenticate` may give an `Operator`,
    who sees one tenant's logs. A caller is whoever it gives labels for, with their name as "caller" and any
    "tenant". They get their own conversations, the calls to `show_tools`, and the questions for which
    `may_answer(labels, log_info, interrupt)` is true. With `temporal`, an address or a client, workers do the
    running. `max_caller_requests` are for each minute. A chat client may send `max_history_bytes` of earlier
    messages beside its new one.

    `protocols` turns on any of "openai", "mcp" and "a2a". An OpenAI client names its session in the header
    `session_header`.
    """
    token = token or os.environ.get("ELSAI_TOKEN") or None
    if token is None and authenticate is None:
        raise ConfigError(
            "Nobody could log in. Give token= or ELSAI_TOKEN for an operator, or authenticate=."
        )
    if token is not None and not (isinstance(token, str) and token.isascii() and token.split() == [token]):
        raise ConfigError("The token must be ASCII text with no spaces.")
    for name, function in (("authenticate", authenticate), ("may_answer", may_answer)):
        if not (function is None or callable(function)):
            raise ConfigError(f"{name} must be a function, not {function!r:.60}.")
    if not (isinstance(session_header, str) and re.fullmatch(r"[A-Za-z0-9_-]+", session_header)):
        raise ConfigError(f"session_header must be a header's name, not {session_header!r:.60}.")
    check_count("max_body_bytes", max_body_bytes)
    check_count("max_history_bytes", max_history_bytes)
    check_count("max_runs", max_runs)
    check_count("max_caller_runs", max_caller_runs)
    check_count("max_caller_requests", max_caller_requests)

    named = _by_name(optional_list("agents", agents))
    if authenticate is not None:
        for agent in named.values():
            session_of(agent).definition.require_separate_sessions()
    logs = store_of(list(named.values())) if store is None else open_store(store)
    workers = (
        OwnWorker(named, logs, max_runs, max_caller_runs)
        if temporal is None
        else TemporalWorkers(temporal, logs)
    )
    origins = list(map(checked_origin, optional_list("allowed_origins", allowed_origins)))
    gate = Gate(token, authenticate, _names("allowed_hosts", allowed_hosts), origins, max_caller_requests)
    service = Service(named, logs, workers, may_answer, _names("show_tools", show_tools))
    optional = endpoints_of(_names("protocols", protocols), Setup(service, session_header))
    return App(service, optional, gate, origins, max_body_bytes, max_history_bytes)


def _names(argument: str, given: Iterable[str]) -> frozenset[str]:
    names = list(optional_list(argument, given))
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{argument} must be a list of names.")
    return frozenset(names)


def _by_name(agents: Iterable[Agent[Any]]) -> dict[str, Agent[Any]]:
    named = by_name(agents)
    for name in named:
        if "/" in name:
            raise ConfigError(f"A served agent's name is part of a path, so it has no '/', unlike {name!r}.")
    return named


class App:
    """What `create_app` gives: an ASGI app, to serve or to mount. It closes no agent.

    `create_app`'s limits count in each process, and nothing is stored of a request that is past one. Those
    for a caller also hold for a tenant's operator, and a backlog gets at most half of `max_runs`. With
    Temporal, the workers' `concurrency` takes the place of the limits on runs, and a request gets its 202
    once it is stored. Streams send a comment every 15 seconds. In `allowed_hosts`, "*" is any.
    """

    def __init__(
        self,
        service: Service,
        optional: Sequence[Endpoint],
        gate: Gate,
        origins: list[str],
        max_body_bytes: int,
        max_history_bytes: int,
    ) -> None:
        self._service = service
        self._gate = gate
        self._max_body_bytes = max_body_bytes
        self._max_history_bytes = max_history_bytes
        self._is_closing = False
        self._closed: asyncio.Future[None] | None = None  # done once the streams are to end
        self._endpoints = (*ENDPOINTS, *optional, *console.endpoints(service))
        self._open_routes = (
            OpenRoute("/health", self._health, "application/json"),
            OpenRoute("/openapi.json", self._description, "application/json"),
            OpenRoute("/", self._console, "text/html"),
            OpenRoute("/console/static/{file}", self._console_file, "text/*"),
        )
        self._routes: ASGIApp = Router(
            self._list_routes(), redirect_slashes=False, default=self._not_found, lifespan=self.lifespan
        )
        if origins:
            self._routes = CORSMiddleware(
                self._routes,
                origins,
                ["GET", "POST", "DELETE"],
                ["*"],
                allow_credentials=True,
                expose_headers=["Retry-After", "Mcp-Session-Id", "X-Session-Id", "X-Should-Retry"],
            )
        if running_loop() is not None:
            self._start()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request, or a lifespan."""
        self._start()
        await self._routes(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """Work from the start, and suspend the runs at the end. A host app may pass this on.

        Without it, the app begins to work at its first request, which may be for `/health`. It sees only to
        its own runs, so if you begin others with `start_async`, await `agent.aclose()` yourself. At a
        shutdown under uvicorn, any connection that takes nothing of its reply for two seconds is dropped,
        also on a host app's routes.
        """
        self._start()
        try:
            yield
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        """Begin no more runs, suspend those under way, and end the streams. Other servers take them up."""
        self._is_closing = True
        self._service.searches.stop()
        if self._closed is None:
            return
        try:
            if not self._closed.done():  # else it has had its grace
                await self._service.workers.stop_in_time()
        finally:
            self._signals.give_back()
            resolve(self._closed)

    def _start(self) -> None:
        """Begin to work, on the event loop that the requests come on."""
        loop = asyncio.get_running_loop()
        if self._closed is None or self._closed.get_loop() is not loop:
            self._is_closing = False
            self._closed = loop.create_future()
            self._service.workers.start()
            self._signals = Signals(self.aclose)
        else:
            self._signals.get_in_front()

    def _list_routes(self) -> list[Route]:
        guarded = [
            _SessionRoute(
                each.path.replace("{session}", "{session:path}"), self._guarded(each), methods=[each.method]
            )
            for each in self._endpoints
        ]
        unguarded = [
            Route(each.path.replace("{file}", "{file:path}"), each.handler) for each in self._open_routes
        ]
        return [*guarded, *unguarded]

    async def _health(self, _: Request) -> Response:
        """Give 200, or 503 while closing. This alone takes any Host, since a balancer asks by address."""
        return (
            json_response({"status": "closing"}, 503) if self._is_closing else json_response({"status": "ok"})
        )

    async def _description(self, request: Request) -> Response:
        """Describe every route."""
        servers = [{"url": request.scope.get("root_path") or "/"}]
        return self._refusal_of_address(request) or json_response(
            openapi(self._endpoints, self._open_routes) | {"servers": servers}
        )

    async def _console(self, request: Request) -> Response:
        """Give the console's page."""
        return self._refusal_of_address(request) or page_response()

    async def _console_file(self, request: Request) -> Response:
        """Give one of the console's scripts or style sheets."""
        return self._refusal_of_address(request) or file_response(request)

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse an unknown path as the routes beside it would, so that a client of /v1 can read why."""
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        prefix = scope.get("root_path", "")
        segment = _first_segment(scope["path"].removeprefix(prefix))
        beside_it = (each.errors.respond for each in self._endpoints if _first_segment(each.path) == segment)
        respond = next(beside_it, refusal_response)
        refusal = Refusal(404, f"There is no such route. {prefix}/openapi.json lists them.")
        await respond(refusal)(scope, receive, send)

    def _refusal_of_address(self, request: Request) -> Response | None:
        try:
            self._gate.check_address(request)
        except Refusal as refusal:
            return refusal_response(refusal)
        return None

    def _guarded(self, route: Endpoint) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            assert self._closed is not None, "every request starts the app"
            person = Person()  # nobody, until the gate has said who
            try:
                self._gate.check_address(request)
                person = await self._gate.person_of(request)
                if route.for_operator and not person.is_operator:
                    raise Refusal(403, "This is only for the operator.")
                return await route.handler(
                    Exchange(
                        request,
                        person,
                        self._service,
                        self._max_body_bytes,
                        self._max_history_bytes,
                        self._closed,
                        self._gate,
                    )
                )
            except ClientDisconnect:
                return Response(status_code=400)
            except Exception as error:
                return route.errors.respond(refusal_for(error, person))

        return endpoint


class _SessionRoute(Route):
    """A session's id may hold slashes, and so may a signal's name. One that was sent as %2F parts nothing."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if "signal" not in self.param_convertors or not scope.get("raw_path"):
            return super().matches(scope)
        head, _, encoded_name = scope["raw_path"].partition(b"?")[0].rpartition(b"/")
        if not (head.endswith(b"/signals") and encoded_name):
            return Match.NONE, {}
        name = unquote(encoded_name)
        match, found = super().matches({**scope, "path": scope["path"].removesuffix(name) + "name"})
        if match is not Match.NONE:
            found["path_params"]["signal"] = name
        return match, found


def _first_segment(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]
