"""The routes that read a conversation, for the chat and for the inbox."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from starlette.responses import Response

from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import EVENTS, Endpoint
from elsai.server._http.responses import frame, json_response, whole_number
from elsai.server._protocols.console.inbox import mark_those_to_answer
from elsai.server._protocols.console.routes import AN_OBJECT, in_query, no_such_log, read_named_log, route
from elsai.server._protocols.files import file_of
from elsai.server._transcripts.drafts import Draft
from elsai.server._transcripts.prompts import attachments_in, blocks_in
from elsai.server._transcripts.questions import Question
from elsai.server._transcripts.reading import Page, Reading
from elsai.stores.contract import Head


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    return [
        route(
            "GET", "/console/conversation", conversation, AN_OBJECT, options=in_query("id", "before", "seq")
        ),
        route("GET", "/console/draft/{agent}", draft, {200: EVENTS}, options=in_query("id")),
        route("GET", "/console/attachment", attachment, AN_OBJECT, options=in_query("id", "seq", "index")),
    ]


async def conversation(exchange: Exchange) -> Response:
    """Give how a conversation stands, and its latest page, or the one `before` an event.

    A reader that has the page up to the event `seq` gets only what may have changed since. That holds for as
    long as the log's `version` does, which is another after a rewind.
    """
    query = exchange.request.query_params
    before = whole_number("before", query.get("before")) or None
    seen = whole_number("seq", query.get("seq")) or 0

    def read(head: Head) -> tuple[Reading, Page, dict[str, Any]]:
        outlook = exchange.service.reader_of(head.session_id).outlook()  # first, or a run could seem over
        reading = Reading(exchange.service, exchange.sight, head.session_id)
        standing = {
            "agent": reading.agent,
            "labels": reading.labels,
            "is_a_fork": reading.is_a_fork,
            "is_a_sub_agents": reading.is_a_sub_agents,
            "seq": reading.seq,
            "version": reading.version,
            "status": outlook._replace(head=reading.head).status,
            "obstacle": reading.head.plan.obstacle,
            "needs_resume": reading.needs_resume,
            "queued": reading.queued(),
        }
        return reading, reading.page(before, seen), standing

    found = await read_named_log(exchange, read)
    if found is None:
        raise no_such_log()
    reading, page, standing = found
    await mark_those_to_answer(
        exchange, reading, [each for each in page.entries if isinstance(each, Question)]
    )
    return json_response({**standing, "page": page})


async def draft(exchange: Exchange) -> Response:
    """Stream the reply that is being written, as HTML, and the tools' progress, until the run rests."""
    session = await exchange.session(exchange.request.query_params.get("id", ""))
    snapshot = await session.look()

    async def frames() -> AsyncGenerator[bytes, None]:
        seq = snapshot.head.seq
        drafted = Draft(seq, session.reader.live.activity.run)
        async with aclosing(drafted.states(session.follow(seq, one_run=False))) as states:
            async for state in states:
                yield frame(state)

    return exchange.stream(frames())


async def attachment(exchange: Exchange) -> Response:
    """Give one of the files of the message in the event `seq`, by its `index` among them."""
    query = exchange.request.query_params
    seq = whole_number("seq", query.get("seq")) or 1
    index = whole_number("index", query.get("index")) or 0

    def read(head: Head) -> list[Any]:
        return attachments_in(blocks_in(next(exchange.service.store.read(head.session_id, seq - 1), None)))

    attachments = await read_named_log(exchange, read)
    if attachments is None:
        raise no_such_log()
    if index >= len(attachments):
        raise Refusal(404, "That message has no such file.")
    return json_response(file_of(attachments[index]))
