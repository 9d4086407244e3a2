"""What the console's page asks for. All of it is the operator's alone, and none of it is a public API."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import attrs
import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.core.result import interrupts_of
from elsai.errors import ConfigError, LogFormatError
from elsai.replay import read_log
from elsai.runtime import Session
from elsai.scheduling.variations import Variation, variation_of
from elsai.server._conversations.following import question_data
from elsai.server._conversations.forks import Forks
from elsai.server._conversations.outcomes import ending_of
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Handler
from elsai.server._http.responses import HEADERS, json_response, whole_number
from elsai.stores import LogInfo
from elsai.stores._deliveries import delivery_data
from elsai.stores._query.catalog import find_logs
from elsai.stores._query.filter import LogFilter, empty_filter_error
from elsai.stores._query.stats import figures_of, statistics_of
from elsai.stores._types import UNFINISHED_STATUSES, check_session_id
from elsai.viewer import data_in_pieces

_PAGE = 50
_MAX_INBOX = 200
_MAX_DELIVERIES = 100
_FILTERS = ("labels", "agent", "status", "tool", "text", "errors", "days")


class _ForkName(msgspec.Struct, forbid_unknown_fields=True):
    log: str


class _DeliveryName(msgspec.Struct, forbid_unknown_fields=True):
    log: str
    subscriber: str
    agent: str | None


class Console:
    """Its methods are routes."""

    def __init__(self, service: Service) -> None:
        self._agents = service.agents
        self._store = service.store
        self._reader_of = service.reader_of
        self._forks = Forks(service)

    def reading_routes(self) -> list[Handler]:
        """List the routes that change nothing."""
        return [
            self.agents,
            self.logs,
            self.days,
            self.log,
            self.info,
            self.inbox,
            self.outcome,
            self.deliveries,
        ]

    async def agents(self, exchange: Exchange) -> Response:
        """List the agents."""
        return json_response(
            [{"name": name, "description": agent.description} for name, agent in self._agents.items()]
        )

    async def logs(self, exchange: Exchange) -> Response:
        """Give the newest logs that pass the filters, and whether there are more."""
        query = exchange.request.query_params
        limit = whole_number("limit", query.get("limit")) or _PAGE
        found = await in_io_thread(partial(find_logs, self._store, _filter_of(query), limit=limit + 1))
        return json_response({"logs": list(map(_row_of, found[:limit])), "more": len(found) > limit})

    async def days(self, exchange: Exchange) -> Response:
        """Give their runs, failures and cost, by day."""
        wanted = _filter_of(exchange.request.query_params)
        statistics = await in_io_thread(statistics_of, self._store, wanted, "day")
        return json_response(
            [{"day": day, **figures_of(account)} for day, account in statistics.groups.items() if day]
        )

    async def log(self, exchange: Exchange) -> Response:
        """Give the viewer's data, or 204 if the log has no event yet, or is idle and still ends at `seq`."""
        query = exchange.request.query_params
        return await in_io_thread(self._log, query.get("id", ""), whole_number("seq", query.get("seq")))

    def _log(self, name: str, seen: int | None) -> Response:
        head = self._store.head(name)
        if not head.exists:
            raise Refusal(404, "There is no such log.")
        if not head.seq or (head.seq == seen and not head.has_writer):
            return Response(status_code=204, headers=HEADERS)
        fault = None
        try:
            events = read_log(self._store, name)
        except LogFormatError as error:
            if not error.events:
                raise
            events, fault = error.events, error
        headers = {**HEADERS, "X-Elsai-Seq": str(0 if head.has_writer else head.seq)}
        return Response("".join(data_in_pieces(events, self._store, fault)), 200, headers, "application/json")

    async def info(self, exchange: Exchange) -> Response:
        """Give one log's line, with the `obstacle` that it is stuck at, and what it waits for."""
        info = await self._store.info_async(exchange.request.query_params.get("id", ""))
        if info is None:
            raise Refusal(404, "There is no such log.")
        head = await in_io_thread(self._store.head, info.session_id)
        row = _row_of(info) | {"obstacle": head.plan.obstacle}
        if head.status in UNFINISHED_STATUSES:
            reader = self._reader_of(info.session_id)
            with suppress(LogFormatError):
                row |= (await reader.call(reader.snapshot)).waits.in_full()
        if row.get("needs_resume"):
            row["can_resume"] = await in_io_thread(variation_of, self._store, info.session_id) is not None
        return json_response(row)

    async def inbox(self, exchange: Exchange) -> Response:
        """List the questions that wait, the oldest first."""
        return json_response(await in_io_thread(self._inbox))

    def _inbox(self) -> dict[str, Any]:
        paused = self._store.find(status="paused")[::-1]
        questions = []
        for info in paused[:_MAX_INBOX]:
            with suppress(LogFormatError):
                waiting = interrupts_of(Session(self._store, info.session_id).state())
                questions += [{"log": _row_of(info), **question_data(asked)} for asked in waiting]
        return {"questions": questions, "more": max(len(paused) - _MAX_INBOX, 0)}

    async def outcome(self, exchange: Exchange) -> Response:
        """Say what has become of a question."""
        query = exchange.request.query_params
        name = check_session_id(query.get("id", ""))
        ending = await in_io_thread(ending_of, self._store, name, query.get("question", ""))
        return json_response(ending._asdict())

    async def deliveries(self, exchange: Exchange) -> Response:
        """List the deliveries that are in trouble, and say whether there are more."""
        found = await self._store.deliveries_async(limit=_MAX_DELIVERIES + 1)
        troubled = [delivery_data(each) for each in found if each.error or each.status == "overdue"]
        return json_response(
            {"deliveries": troubled[:_MAX_DELIVERIES], "more": len(troubled) > _MAX_DELIVERIES}
        )

    async def retry(self, exchange: Exchange) -> Response:
        """Make a delivery that has failed due now."""
        name = await exchange.body(_DeliveryName)
        found = await self._store.deliveries_async(name.log, subscriber=name.subscriber)
        await self._store.retry_deliveries_async(each for each in found if each.agent == name.agent)
        return json_response({}, 202)

    async def fork(self, exchange: Exchange) -> Response:
        """Fork a log, and run on from there. Its tools really run."""
        name = await self._forks.begin(await exchange.body(Variation), exchange.key)
        return json_response({"log": name}, 202)

    async def resume(self, exchange: Exchange) -> Response:
        """Have a fork that sleeps woken when its time comes."""
        await self._forks.resume((await exchange.body(_ForkName)).log)
        return json_response({}, 202)


def _row_of(info: LogInfo) -> dict[str, Any]:
    return attrs.asdict(info, recurse=False)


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
