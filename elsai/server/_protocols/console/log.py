"""What the Log screen asks for."""

from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from starlette.responses import Response

from elsai.errors import LogFormatError
from elsai.replay import read_log
from elsai.scheduling.variations import Variation, variation_of
from elsai.server._conversations.forks import Forks
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import HEADERS, json_response, whole_number
from elsai.server._protocols.console.routes import (
    ACCEPTED,
    AN_OBJECT,
    in_query,
    no_such_log,
    read_named_log,
    route,
    row_of,
)
from elsai.stores import Head
from elsai.stores._types import UNFINISHED_STATUSES
from elsai.viewer import Diffs, data_in_pieces, without_folders

_KEY = ("header", "Idempotency-Key", "string")


class _ForkName(msgspec.Struct, forbid_unknown_fields=True):
    log: str


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    screen = _LogScreen(service)
    return [
        route("GET", "/console/log", screen.log, {200: dict, 204: ""}, options=in_query("id", "seq")),
        route("GET", "/console/info", screen.info, AN_OBJECT, options=in_query("id")),
        route("POST", "/console/fork", screen.fork, ACCEPTED, Variation, (_KEY,)),
        route("POST", "/console/resume", screen.resume, ACCEPTED, _ForkName),
    ]


class _LogScreen:
    def __init__(self, service: Service) -> None:
        self._store = service.store
        self._searches = service.searches
        self._reader_of = service.reader_of
        self._forks = Forks(service)
        self._diffs = Diffs(service.store)

    async def log(self, exchange: Exchange) -> Response:
        """Give the viewer's data, or 204 if the log has no event yet, or is idle and still ends at `seq`."""
        query = exchange.request.query_params
        read = partial(self._log, exchange, whole_number("seq", query.get("seq")))
        response = await read_named_log(exchange, read)
        if response is None:
            raise no_such_log()
        return response

    def _log(self, exchange: Exchange, seen: int | None, head: Head) -> Response:
        if not head.seq or (head.seq == seen and not head.has_writer):
            return Response(status_code=204, headers=HEADERS)
        fault = None
        try:
            events = read_log(self._store, head.session_id)
        except LogFormatError as error:
            if not error.events:
                raise
            events, fault = error.events, error
        if not exchange.person.has_the_token:
            events = without_folders(events)
        headers = {**HEADERS, "X-Elsai-Seq": str(0 if head.has_writer else head.seq)}
        pieces = data_in_pieces(events, self._store, fault, self._diffs, exchange.sight.includes)
        return Response("".join(pieces), 200, headers, "application/json")

    async def info(self, exchange: Exchange) -> Response:
        """Give one log's line, with the `obstacle` that it is stuck at, and what it waits for."""
        await self._searches.catch_up()
        row = await read_named_log(exchange, self._info)
        if row is None:
            raise no_such_log()
        return json_response(row)

    def _info(self, head: Head) -> dict[str, Any] | None:
        info = self._store.info(head.session_id)
        if info is None:
            return None
        row = row_of(info) | {"obstacle": head.plan.obstacle}
        if head.status in UNFINISHED_STATUSES:
            with suppress(LogFormatError):
                row |= self._reader_of(head.session_id).snapshot().waits.in_full()
        if row.get("needs_resume"):
            row["can_resume"] = variation_of(self._store, head.session_id) is not None
        return row

    async def fork(self, exchange: Exchange) -> Response:
        """Fork a log, and run on from there. Its tools really run."""
        name = await self._forks.begin(exchange.person, await exchange.body(Variation), exchange.key)
        return json_response({"log": name}, 202)

    async def resume(self, exchange: Exchange) -> Response:
        """Have a fork that sleeps woken when its time comes."""
        await self._forks.resume(exchange.person, (await exchange.body(_ForkName)).log)
        return json_response({}, 202)
