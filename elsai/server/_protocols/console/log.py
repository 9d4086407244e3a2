"""What the Log screen reads: a log, and its forks. `log_actions.py` has what it does to one."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.responses import Response

from elsai.core.child_names import last_fork_of
from elsai.core.events import Event, ForkedEvent
from elsai.errors import ConfigError, LogFormatError
from elsai.replay import read_log
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._conversations.sight import Sight
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import HEADERS, json_response, whole_number
from elsai.server._protocols.console.routes import (
    A_LIST,
    AN_OBJECT,
    in_query,
    no_such_log,
    read_named_log,
    route,
)
from elsai.stores._query.catalog import all_waiting, catalog_of
from elsai.stores._types import UNFINISHED_STATUSES
from elsai.stores.contract import Head
from elsai.viewer import Diffs, comparison_of, data_in_pieces, without_folders

_MAX_FORKS = 100


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    screen = _LogScreen(service)
    return [
        route("GET", "/console/log", screen.log, {200: dict, 204: ""}, options=in_query("id", "seq")),
        route("GET", "/console/log/forks", screen.forks, A_LIST, options=in_query("id")),
        route("GET", "/console/log/comparison", screen.comparison, AN_OBJECT, options=in_query("id")),
    ]


class _LogScreen:
    def __init__(self, service: Service) -> None:
        self._store = service.store
        self._searches = service.searches
        self._diffs = Diffs(service.store)

    async def log(self, exchange: Exchange) -> Response:
        """Give the viewer's data, or 204 if the log has no event yet, or is at rest and still ends at `seq`.

        One that is at rest says its last `seq` in the header X-Elsai-Seq.
        """
        seen = whole_number("seq", exchange.request.query_params.get("seq"))
        response = await read_named_log(exchange, partial(self._log, exchange, seen))
        if response is None:
            raise no_such_log()
        return response

    def _log(self, exchange: Exchange, seen: int | None, head: Head) -> Response:
        is_at_rest = head.status not in UNFINISHED_STATUSES and not all_waiting(self._store, head)
        headers = {**HEADERS, "X-Elsai-Seq": str(head.seq if is_at_rest else 0)}
        if not head.seq or (is_at_rest and head.seq == seen):
            return Response(status_code=204, headers=headers)
        fault = None
        try:
            events = read_log(self._store, head.session_id)
        except LogFormatError as error:
            if not error.events:
                raise
            events, fault = error.events, error
        if not exchange.person.has_the_token:
            events = without_folders(events)
        pieces = data_in_pieces([(events, fault)], self._store, self._diffs, exchange.sight.includes)
        return Response("".join(pieces), 200, headers, "application/json")

    async def forks(self, exchange: Exchange) -> Response:
        """List the newest logs that were forked from this one."""
        await self._searches.catch_up()
        forks = await read_named_log(exchange, partial(self._forks_of, exchange.sight))
        if forks is None:
            raise no_such_log()
        return json_response(forks)

    def _forks_of(self, sight: Sight, head: Head) -> list[dict[str, Any]]:
        related = (entry.info for entry in catalog_of(self._store).naming(head.session_id))
        forks = [info for info in related if info.source == head.session_id][:_MAX_FORKS]
        return [
            {"id": fork.session_id, "status": fork.status, "created": fork.created}
            for fork in forks
            if sight.includes(fork.session_id)
        ]

    async def comparison(self, exchange: Exchange) -> Response:
        """Give a fork beside its source."""
        comparison = await read_named_log(exchange, partial(self._comparison, exchange.sight))
        if comparison is None:
            raise no_such_log()
        return json_response(comparison)

    def _comparison(self, sight: Sight, head: Head) -> dict[str, Any]:
        fork = list(self._store.read(head.session_id))
        forked_at = last_fork_of(fork)
        forked = fork[forked_at - 1] if forked_at else None
        if not isinstance(forked, ForkedEvent):
            raise Refusal(409, "This log is not a fork.")
        source_head = sight.head(forked.source)
        source: Sequence[Event] = ()
        if source_head.exists:
            with suppress(ConfigError):  # it was erased just now
                source = read_log(self._store, forked.source)
        if not _is_copied_from(source, fork[: forked_at - 1]):
            raise Refusal(404, "The log that it was forked from is not here.")
        comparison = comparison_of(source, fork, forked_at)
        for side, its_head in (("source", source_head), ("fork", head)):
            if comparison[side]["status"] in UNFINISHED_STATUSES:
                comparison[side]["status"] = its_head.listed_status
        return comparison


def _is_copied_from(source: Sequence[Event], copied: Sequence[Event]) -> bool:
    """A copy keeps its time, which tells the source from a later log of its name."""
    times = [[event.time for event in events] for events in (source[: len(copied)], copied)]
    return bool(source) and times[0] == times[1]
