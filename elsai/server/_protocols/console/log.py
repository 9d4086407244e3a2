"""What the Log screen reads: a log, and its forks. `log_actions.py` has what it does to one."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.responses import Response

from elsai.core.child_names import last_fork_of, origin_of
from elsai.core.events import Event, ForkedEvent
from elsai.errors import ConfigError
from elsai.replay import read_log
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._conversations.sight import Sight
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import HEADERS, json_response
from elsai.server._protocols.console.readings import Readings, Subject
from elsai.server._protocols.console.routes import (
    A_LIST,
    AN_OBJECT,
    in_query,
    no_such_log,
    read_named_log,
    route,
)
from elsai.stores._query.catalog import catalog_of
from elsai.stores._types import UNFINISHED_STATUSES
from elsai.stores.contract import Head
from elsai.viewer import Diffs, Reading, comparison_of

_MAX_FORKS = 100


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    screen = _LogScreen(service)
    return [
        route("GET", "/console/log", screen.log, {200: dict, 204: ""}, options=in_query("id", "receipt")),
        route("GET", "/console/log/forks", screen.forks, A_LIST, options=in_query("id")),
        route("GET", "/console/log/comparison", screen.comparison, AN_OBJECT, options=in_query("id")),
    ]


class _LogScreen:
    def __init__(self, service: Service) -> None:
        self._store = service.store
        self._searches = service.searches
        self._diffs = Diffs(service.store)
        self._readings = Readings()

    async def log(self, exchange: Exchange) -> Response:
        """Give the viewer's data, or 204 if the log has no event yet.

        The header X-Elsai-Receipt has a receipt. A page that sends it back is given only the news, if this
        server still remembers it.
        """
        query = exchange.request.query_params
        subject = Subject(exchange.person, query.get("id", ""))
        reading = self._readings.take(subject, query.get("receipt", ""))
        if reading is None:
            reading = Reading(self._store, self._diffs, shows_folders=exchange.person.has_the_token)
        news = await read_named_log(exchange, partial(_news_of, reading, exchange.sight))
        if news is None:
            raise no_such_log()
        if not news:
            return Response(status_code=204, headers=HEADERS)
        headers = {**HEADERS, "X-Elsai-Receipt": self._readings.keep(subject, reading)}
        return Response(news, 200, headers, "application/json")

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
        if not _is_forked_from(source, fork, forked_at - 1):
            raise Refusal(404, "The log that it was forked from is not here.")
        comparison = comparison_of(source, fork, forked_at)
        for side, its_head in (("source", source_head), ("fork", head)):
            if comparison[side]["status"] in UNFINISHED_STATUSES:
                comparison[side]["status"] = its_head.listed_status
        return comparison


def _news_of(reading: Reading, sight: Sight, head: Head) -> str:
    log = reading.stored(head.session_id)
    if log.events:
        return "".join(reading.news_of([log], sight.includes))
    if log.fault is not None:
        raise log.fault
    return ""


def _is_forked_from(source: Sequence[Event], fork: Sequence[Event], copied: int) -> bool:
    """A copy keeps its time, which tells the source from a later log of its name."""
    if not source or origin_of(source[0]) != origin_of(fork[0]):
        return False
    return [event.time for event in source[:copied]] == [event.time for event in fork[:copied]]
