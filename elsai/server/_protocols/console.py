"""What the console's page asks for. All of it is for operators, and none of it is a public API."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import attrs
import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.core.interrupt import Interrupt
from elsai.core.result import interrupts_of
from elsai.errors import ConfigError, LogFormatError
from elsai.replay import read_log
from elsai.runtime import Session
from elsai.scheduling.variations import Variation, variation_of
from elsai.server._conversations.following import question_data
from elsai.server._conversations.forks import Forks
from elsai.server._conversations.outcomes import ERASED, ending_of
from elsai.server._conversations.people import permits
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.sight import Sight
from elsai.server._conversations.submitting import Submitter
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint, Gives
from elsai.server._http.responses import HEADERS, json_response, whole_number
from elsai.server._protocols.inputs import message_of
from elsai.stores import Head, LogInfo
from elsai.stores._deliveries import delivery_data, find_deliveries
from elsai.stores._query.catalog import find_logs
from elsai.stores._query.filter import LogFilter, empty_filter_error
from elsai.stores._query.stats import statistics_of
from elsai.stores._types import UNFINISHED_STATUSES, check_session_id
from elsai.viewer import Diffs, data_in_pieces, without_folders

T = TypeVar("T")

_PAGE = 50
_MAX_INBOX = 200
_MAX_DELIVERIES = 100
_KEY = ("header", "Idempotency-Key", "string")
_FILTERS = ("labels", "agent", "status", "tool", "text", "errors", "days")


class _ForkName(msgspec.Struct, forbid_unknown_fields=True):
    log: str


class _DeliveryName(msgspec.Struct, forbid_unknown_fields=True):
    log: str
    subscriber: str
    agent: str | None


class _FirstPrompt(msgspec.Struct, forbid_unknown_fields=True):
    agent: str
    prompt: str


class Console:
    """Its methods are routes."""

    def __init__(self, service: Service) -> None:
        self._agents = service.agents
        self._store = service.store
        self._reader_of = service.reader_of
        self._searches = service.searches
        self._forks = Forks(service)
        self._diffs = Diffs(service.store)

    def endpoints(self) -> list[Endpoint]:
        """List the routes."""
        an_object: Gives = {200: dict}
        a_list: Gives = {200: list}
        accepted: Gives = {202: dict}
        route = partial(Endpoint, for_operator=True, is_internal=True)
        return [
            route("GET", "/console/operator", self.operator, an_object),
            route("GET", "/console/agents", self.agents, a_list),
            route("GET", "/console/logs", self.logs, an_object, options=_in_query(*_FILTERS, "limit")),
            route("GET", "/console/days", self.days, a_list, options=_in_query(*_FILTERS)),
            route("GET", "/console/log", self.log, {200: dict, 204: ""}, options=_in_query("id", "seq")),
            route("GET", "/console/info", self.info, an_object, options=_in_query("id")),
            route("GET", "/console/inbox", self.inbox, an_object),
            route("GET", "/console/outcome", self.outcome, an_object, options=_in_query("id", "question")),
            route("GET", "/console/deliveries", self.deliveries, an_object),
            route("POST", "/console/retry", self.retry, accepted, _DeliveryName),
            route("POST", "/console/chat", self.chat, accepted, _FirstPrompt),
            route("POST", "/console/fork", self.fork, accepted, Variation, (_KEY,)),
            route("POST", "/console/resume", self.resume, accepted, _ForkName),
        ]

    async def operator(self, exchange: Exchange) -> Response:
        """Say who is logged in, so that the page offers only what they may do."""
        person = exchange.person
        return json_response(
            {
                "name": None if person.operator is None else person.operator.name,
                "labels": person.labels,
                "has_the_token": person.has_the_token,
                "may_answer_anything": person.may_answer_anything,
            }
        )

    async def agents(self, exchange: Exchange) -> Response:
        """List the agents."""
        return json_response(
            [{"name": name, "description": agent.description} for name, agent in self._agents.items()]
        )

    async def logs(self, exchange: Exchange) -> Response:
        """Give the newest logs that pass the filters, and whether there are more."""
        query = exchange.request.query_params
        limit = whole_number("limit", query.get("limit")) or _PAGE
        wanted = exchange.sight.narrowed(_filter_of(query))
        found = await self._searches.run(partial(find_logs, self._store, wanted, limit=limit + 1))
        return json_response({"logs": list(map(_row_of, found[:limit])), "more": len(found) > limit})

    async def days(self, exchange: Exchange) -> Response:
        """Give their runs, failures and cost, by day."""
        wanted = exchange.sight.narrowed(_filter_of(exchange.request.query_params))
        statistics = await self._searches.run(statistics_of, self._store, wanted, "day")
        return json_response([{"day": row.key, **attrs.asdict(row)} for row in statistics.rows])

    async def log(self, exchange: Exchange) -> Response:
        """Give the viewer's data, or 204 if the log has no event yet, or is idle and still ends at `seq`."""
        query = exchange.request.query_params
        read = partial(self._log, exchange, whole_number("seq", query.get("seq")))
        response = await self._read(exchange, read)
        if response is None:
            raise _no_such_log()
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
        row = await self._read(exchange, self._info)
        if row is None:
            raise _no_such_log()
        return json_response(row)

    def _info(self, head: Head) -> dict[str, Any] | None:
        info = self._store.info(head.session_id)
        if info is None:
            return None
        row = _row_of(info) | {"obstacle": head.plan.obstacle}
        if head.status in UNFINISHED_STATUSES:
            with suppress(LogFormatError):
                row |= self._reader_of(head.session_id).snapshot().waits.in_full()
        if row.get("needs_resume"):
            row["can_resume"] = variation_of(self._store, head.session_id) is not None
        return row

    async def inbox(self, exchange: Exchange) -> Response:
        """List the questions that wait for this operator, the oldest first."""
        person = exchange.person
        rule = None if person.operator is None else person.operator.may_answer
        waiting, more = await self._searches.run(self._questions_in, exchange.sight)
        questions = [
            {"log": _row_of(info), **question_data(asked)}
            for info, asked in waiting
            if rule is None or await permits(rule, person, info, asked)
        ]
        return json_response({"questions": questions, "more": more})

    def _questions_in(self, sight: Sight) -> tuple[list[tuple[LogInfo, Interrupt]], int]:
        """Give those of the oldest paused logs, and count the logs that are left."""
        paused = find_logs(self._store, sight.narrowed(LogFilter(status="paused")))[::-1]
        questions = []
        for info in paused[:_MAX_INBOX]:
            with suppress(LogFormatError):
                waiting = interrupts_of(Session(self._store, info.session_id).state())
                questions += [(info, asked) for asked in waiting]
        return questions, max(len(paused) - _MAX_INBOX, 0)

    async def outcome(self, exchange: Exchange) -> Response:
        """Say what has become of a question."""
        question = exchange.request.query_params.get("question", "")
        ending = await self._read(exchange, lambda head: ending_of(self._store, head.session_id, question))
        return json_response((ending or ERASED)._asdict())

    async def _read(self, exchange: Exchange, read: Callable[[Head], T]) -> T | None:
        """Read the log that a request names, unless it is out of sight, or is erased meanwhile."""
        name = check_session_id(exchange.request.query_params.get("id", ""))
        head = await in_io_thread(exchange.sight.head, name)
        if not head.exists:
            return None
        found = await in_io_thread(read, head)
        is_the_same_log = (await in_io_thread(self._store.head, name)).log_id == head.log_id
        return found if is_the_same_log else None

    async def deliveries(self, exchange: Exchange) -> Response:
        """List the deliveries that are in trouble, and say whether there are more."""
        found = await in_io_thread(
            find_deliveries, self._store, {}, _MAX_DELIVERIES + 1, exchange.sight.includes
        )
        troubled = [delivery_data(each) for each in found if each.error or each.status == "overdue"]
        return json_response(
            {"deliveries": troubled[:_MAX_DELIVERIES], "more": len(troubled) > _MAX_DELIVERIES}
        )

    async def retry(self, exchange: Exchange) -> Response:
        """Make a delivery that has failed due now."""
        name = await exchange.body(_DeliveryName)
        filters = {"session_id": name.log, "subscriber": name.subscriber}
        found = await in_io_thread(find_deliveries, self._store, filters, None, exchange.sight.includes)
        await self._store.retry_deliveries_async(each for each in found if each.agent == name.agent)
        return json_response({}, 202)

    async def chat(self, exchange: Exchange) -> Response:
        """Begin a chat, in a log that has the operator's labels and a name that nobody has chosen."""
        body = await exchange.body(_FirstPrompt)
        name = f"console-{os.urandom(8).hex()}"
        session = ServedSession(exchange.service, exchange.person, body.agent, name, is_named_here=True)
        await Submitter(session).prompt(message_of(body.prompt))
        return json_response({"log": name}, 202)

    async def fork(self, exchange: Exchange) -> Response:
        """Fork a log, and run on from there. Its tools really run."""
        name = await self._forks.begin(exchange.person, await exchange.body(Variation), exchange.key)
        return json_response({"log": name}, 202)

    async def resume(self, exchange: Exchange) -> Response:
        """Have a fork that sleeps woken when its time comes."""
        await self._forks.resume(exchange.person, (await exchange.body(_ForkName)).log)
        return json_response({}, 202)


def _no_such_log() -> Refusal:
    return Refusal(404, "There is no such log.")


def _in_query(*names: str) -> tuple[tuple[str, str, str], ...]:
    return tuple(("query", name, "string") for name in names)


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
