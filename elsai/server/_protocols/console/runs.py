"""What the Runs screen asks for."""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial

import attrs
from starlette.responses import Response

from elsai.errors import ConfigError
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response, whole_number
from elsai.server._protocols.console.routes import (
    A_LIST,
    AN_OBJECT,
    in_query,
    route,
    row_of,
)
from elsai.stores._query.catalog import find_logs
from elsai.stores._query.filter import LogFilter, empty_filter_error
from elsai.stores._query.stats import statistics_of

_PAGE = 50
_FILTERS = ("labels", "agent", "status", "tool", "text", "errors", "days")


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    screen = _Runs(service)
    return [
        route("GET", "/console/logs", screen.logs, AN_OBJECT, options=in_query(*_FILTERS, "limit")),
        route("GET", "/console/days", screen.days, A_LIST, options=in_query(*_FILTERS)),
    ]


class _Runs:
    def __init__(self, service: Service) -> None:
        self._store = service.store
        self._searches = service.searches

    async def logs(self, exchange: Exchange) -> Response:
        """Give the newest logs that pass the filters, and whether there are more."""
        query = exchange.request.query_params
        limit = whole_number("limit", query.get("limit")) or _PAGE
        wanted = exchange.sight.narrowed(_filter_of(query))
        found = await self._searches.run(partial(find_logs, self._store, wanted, limit=limit + 1))
        return json_response({"logs": list(map(row_of, found[:limit])), "more": len(found) > limit})

    async def days(self, exchange: Exchange) -> Response:
        """Give their runs, failures and cost, by day."""
        wanted = exchange.sight.narrowed(_filter_of(exchange.request.query_params))
        statistics = await self._searches.run(statistics_of, self._store, wanted, "day")
        return json_response([{"day": row.key, **attrs.asdict(row)} for row in statistics.rows])


def _filter_of(query: Mapping[str, str]) -> LogFilter:
    given = {name: query[name].strip() for name in _FILTERS if name in query}
    for name, value in given.items():
        if not value:
            raise empty_filter_error(name, "blank")
    days = whole_number("days", given.get("days"))
    return LogFilter(
        labels=_labels_in(given["labels"]) if "labels" in given else None,
        agent=given.get("agent"),
        status=given.get("status"),
        tool=given.get("tool"),
        text=given.get("text"),
        errors=True if "errors" in given else None,
        since=None if days is None else timedelta(days=min(days, 36_500)),
    )


def _labels_in(text: str) -> dict[str, str]:
    pairs = [word.partition("=") for word in text.split(",") if word.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigError("Write labels as KEY=VALUE, with commas between them.")
    return {key.strip(): value.strip() for key, _, value in pairs}
