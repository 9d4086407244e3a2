"""The inbox's routes: the questions that wait, and the record of those that are over."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.server._conversations.people import Person, permits
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response, whole_number
from elsai.server._protocols.console.routes import AN_OBJECT, in_query, no_such_log, read_named_log, route
from elsai.server._transcripts.inbox import Inbox, Listed, Row
from elsai.server._transcripts.questions import Question
from elsai.server._transcripts.reading import Reading
from elsai.stores import LogInfo
from elsai.stores._query.entries import RunPlace
from elsai.stores.contract import Head

_PAGE = 30
_LARGEST_PAGE = 1000

_Moment = Annotated[datetime, msgspec.Meta(tz=True)]
_Invocation = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    return [
        route("GET", "/console/inbox", waiting, AN_OBJECT, options=in_query("limit")),
        route("GET", "/console/answered", answered, AN_OBJECT, options=in_query("past")),
        route("GET", "/console/questions", questions, AN_OBJECT, options=in_query("id", "question")),
    ]


async def waiting(exchange: Exchange) -> Response:
    """List the questions that wait for this operator, the most pressing first. `more` logs have others."""
    limit = min(whole_number("limit", exchange.request.query_params.get("limit")) or _PAGE, _LARGEST_PAGE)
    inbox = Inbox(exchange.service, exchange.sight)
    logs = await exchange.service.searches.run(inbox.paused_logs)
    rows: list[Row] = []
    while logs and len(rows) < limit:
        wanted = limit - len(rows)
        rows += await _own_rows(exchange.person, await in_io_thread(inbox.open_in, logs[:wanted]))
        logs = logs[wanted:]
    rows.sort(key=lambda row: (row.expires is None, row.expires or row.time))
    return json_response({"questions": rows, "more": len(logs)})


async def answered(exchange: Exchange) -> Response:
    """List the questions that are over, from the latest run to start, or `past` an earlier page's `next`."""
    inbox = Inbox(exchange.service, exchange.sight)
    await exchange.service.searches.catch_up()
    runs = inbox.closed_by_run(_place_in(exchange.request.query_params.get("past")), _PAGE)
    rows: list[Row] = []
    while (run := await in_io_thread(_first, runs)) is not None:
        place, listed = run
        rows += await _own_rows(exchange.person, listed)
        if len(rows) >= _PAGE:
            return json_response({"questions": rows, "next": msgspec.json.encode(place).decode()})
    return json_response({"questions": rows, "next": None})


def _first(runs: Iterator[tuple[RunPlace, list[Listed]]]) -> tuple[RunPlace, list[Listed]] | None:
    return next(runs, None)


def _place_in(cursor: str | None) -> RunPlace | None:
    if cursor is None:
        return None
    try:
        return msgspec.json.decode(cursor, type=tuple[_Moment, str, _Invocation])
    except ValueError:
        raise Refusal(400, "past is the `next` of an earlier page.") from None


async def _own_rows(person: Person, listed: list[Listed]) -> list[Row]:
    return [each.row for each in listed if await _may_answer(person, each.info, each.question)]


async def _may_answer(person: Person, info: LogInfo, question: Question) -> bool:
    rule = None if person.operator is None else person.operator.may_answer
    return rule is None or await permits(rule, person, info, question.interrupt)


async def questions(exchange: Exchange) -> Response:
    """Give one log's open questions, and each `question` that is named, whatever has become of it."""
    named = exchange.request.query_params.getlist("question")

    def read(head: Head) -> tuple[Reading, list[Question]]:
        reading = Reading(exchange.service, exchange.sight, head.session_id)
        return reading, reading.questions([*reading.open_ids, *named])

    found = await read_named_log(exchange, read)
    if found is None:
        raise no_such_log()
    reading, asked = found
    await mark_those_to_answer(exchange, reading, asked)
    about = {"agent": reading.agent, "labels": reading.labels, "is_a_fork": reading.is_a_fork}
    return json_response({**about, "questions": asked})


async def mark_those_to_answer(exchange: Exchange, reading: Reading, asked: list[Question]) -> None:
    """Say of each open question whether the operator may answer it. A sub-agent's are its caller's to ask."""
    open_ones = [question for question in asked if question.is_open and not reading.is_a_sub_agents]
    person = exchange.person
    info = None
    if open_ones and not person.may_answer_anything:
        info = await in_io_thread(exchange.service.reader_of(reading.log).info)
    for question in open_ones:
        question.may_answer = person.may_answer_anything or (
            info is not None and await _may_answer(person, info, question)
        )
