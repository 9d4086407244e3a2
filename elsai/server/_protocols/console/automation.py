"""What the Automation screen asks for: all that goes on with nobody there."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import attrs
import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.errors import LogFormatError
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response
from elsai.server._protocols.console.budgets import row_of_spending, spending_in_sight
from elsai.server._protocols.console.filters import number_in, text_in
from elsai.server._protocols.console.routes import ACCEPTED, AN_OBJECT, in_query, route, row_of
from elsai.server._protocols.console.schedules import schedules_in_sight
from elsai.stores import LogInfo
from elsai.stores._deliveries import Delivery, delivery_data, find_deliveries
from elsai.stores._notes.managing import find_notes
from elsai.stores._notes.records import Note
from elsai.stores._query.catalog import find_logs
from elsai.stores._query.filter import LogFilter

T = TypeVar("T")

_PAGE = 25
_LAST_PAGE = 10**5
_MOST_COUNTED = 100


class _DeliveryName(msgspec.Struct, forbid_unknown_fields=True):
    log: str
    subscriber: str
    agent: str | None


class _NoteName(msgspec.Struct, forbid_unknown_fields=True):
    log: str
    id: str


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    paged, searched = in_query("page"), in_query("page", "text")
    return [
        route("GET", "/console/trouble", trouble, AN_OBJECT),
        route("GET", "/console/schedules", schedules, AN_OBJECT, options=paged),
        route("GET", "/console/sleeping", sleeping, AN_OBJECT, options=paged),
        route("GET", "/console/stuck", stuck, AN_OBJECT, options=paged),
        route("GET", "/console/deliveries", deliveries, AN_OBJECT, options=paged),
        route("POST", "/console/retry", retry, ACCEPTED, _DeliveryName),
        route("GET", "/console/budgets", budgets, AN_OBJECT, options=searched),
        route("GET", "/console/notes", notes, AN_OBJECT, options=searched),
        route("POST", "/console/forget", forget, AN_OBJECT, _NoteName),
    ]


async def _page(
    exchange: Exchange, find: Callable[[int], Iterable[T]], row: Callable[[T], object]
) -> Response:
    """Give the `rows` of one page, and whether there are `more`. `find` is told how many are needed."""
    end = number_in(exchange.request.query_params, "page", 1, _LAST_PAGE) * _PAGE

    def read() -> dict[str, Any]:
        found = list(islice(find(end + 1), end - _PAGE, end + 1))
        return {"rows": [row(each) for each in found[:_PAGE]], "more": len(found) > _PAGE}

    return json_response(await exchange.service.searches.run(read))


def _matches(exchange: Exchange, *texts: str) -> bool:
    wanted = text_in(exchange.request.query_params)
    return wanted is None or any(wanted.casefold() in text.casefold() for text in texts)


async def trouble(exchange: Exchange) -> Response:
    """Count the runs that are stuck and the deliveries that fail, up to `most`."""
    return json_response(await exchange.service.searches.run(_trouble, exchange))


def _trouble(exchange: Exchange) -> dict[str, int]:
    return {
        "stuck": len(_logs_that_are("stuck", exchange, _MOST_COUNTED)),
        "deliveries": len(_troubled_deliveries(exchange, _MOST_COUNTED)),
        "most": _MOST_COUNTED,
    }


async def schedules(exchange: Exchange) -> Response:
    """List the schedules, with their next and last firings."""
    return await _page(exchange, lambda _: schedules_in_sight(exchange), dict)


# Runs that wait


async def sleeping(exchange: Exchange) -> Response:
    """List the logs that sleep, each with what it waits for."""
    return await _page(
        exchange, partial(_logs_that_are, "sleeping", exchange), partial(_with_waits, exchange)
    )


async def stuck(exchange: Exchange) -> Response:
    """List the logs that no worker can go on with, each with its `obstacle`."""
    return await _page(
        exchange, partial(_logs_that_are, "stuck", exchange), partial(_with_obstacle, exchange)
    )


def _logs_that_are(status: str, exchange: Exchange, limit: int) -> list[LogInfo]:
    return find_logs(exchange.service.store, exchange.sight.narrowed(LogFilter(status=status)), limit=limit)


def _with_waits(exchange: Exchange, info: LogInfo) -> dict[str, Any]:
    waits: dict[str, Any] = {"waits": [], "wake_at": None, "needs_resume": False}
    with suppress(LogFormatError):
        waits = exchange.service.reader_of(info.session_id).snapshot().waits.in_full()
    return row_of(info) | waits


def _with_obstacle(exchange: Exchange, info: LogInfo) -> dict[str, Any]:
    return row_of(info) | {"obstacle": exchange.service.store.head(info.session_id).plan.obstacle}


# Deliveries


async def deliveries(exchange: Exchange) -> Response:
    """List the deliveries that are in trouble, the worst first."""
    return await _page(exchange, partial(_troubled_deliveries, exchange), delivery_data)


def _troubled_deliveries(exchange: Exchange, limit: int) -> list[Delivery]:
    found = find_deliveries(exchange.service.store, {}, limit, exchange.sight.includes)
    return [each for each in found if each.error or each.status == "overdue"]


async def retry(exchange: Exchange) -> Response:
    """Make a delivery that has failed due now."""
    store = exchange.service.store
    name = await exchange.body(_DeliveryName)
    filters = {"session_id": name.log, "subscriber": name.subscriber}
    found = await in_io_thread(find_deliveries, store, filters, None, exchange.sight.includes)
    await store.retry_deliveries_async(each for each in found if each.agent == name.agent)
    return json_response({}, 202)


# Budgets and notes


async def budgets(exchange: Exchange) -> Response:
    """List what has been spent under each budget, against its limit."""

    def find(_: int) -> list[Any]:
        return [
            each for each in spending_in_sight(exchange) if _matches(exchange, each.name, each.value or "")
        ]

    return await _page(exchange, find, partial(row_of_spending, exchange))


async def notes(exchange: Exchange) -> Response:
    """List what agents have noted, the latest first."""

    def is_wanted(note: Note) -> bool:
        return _matches(exchange, note.text, *note.labels.values())

    return await _page(
        exchange, lambda _: _notes_in_sight(exchange, is_wanted), partial(attrs.asdict, recurse=False)
    )


async def forget(exchange: Exchange) -> Response:
    """Delete a note for good."""
    name = await exchange.body(_NoteName)
    named = _notes_in_sight(exchange, lambda note: (note.session_id, note.id) == (name.log, name.id))
    found = await in_io_thread(lambda: list(named))
    if not found:
        raise Refusal(404, "There is no such note. It may have been replaced or forgotten.")
    await exchange.service.store.forget_notes_async(found)
    return json_response({})


def _notes_in_sight(exchange: Exchange, is_wanted: Callable[[Note], bool]) -> Iterator[Note]:
    """A note is seen with its log. One that has outlived that goes by the labels which the log had."""
    store = exchange.service.store
    for note in filter(is_wanted, reversed(find_notes(store, exchange.person.labels))):
        if exchange.sight.includes(note.session_id) or store.was_deleted(note.session_id):
            yield note


TOPICS: Mapping[str, Callable[[Exchange], object]] = {
    "trouble": _trouble,
    "schedules": schedules_in_sight,
    "sleeping": lambda exchange: _logs_that_are("sleeping", exchange, _MOST_COUNTED),
    "stuck": lambda exchange: _logs_that_are("stuck", exchange, _MOST_COUNTED),
    "deliveries": lambda exchange: _troubled_deliveries(exchange, _MOST_COUNTED),
    "budgets": spending_in_sight,
    "notes": lambda exchange: [
        note.id for note in find_notes(exchange.service.store, exchange.person.labels)
    ],
}
"""What the stream of changes compares, to tell a page that one of these lists has changed."""
