"""What the Inbox asks for."""

from contextlib import suppress

from starlette.responses import Response

from elsai.core.interrupt import Interrupt
from elsai.core.result import interrupts_of
from elsai.errors import LogFormatError
from elsai.runtime import Session
from elsai.server._conversations.following import question_data
from elsai.server._conversations.outcomes import ERASED, ending_of
from elsai.server._conversations.people import permits
from elsai.server._conversations.service import Service
from elsai.server._conversations.sight import Sight
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response
from elsai.server._protocols.console.routes import (
    AN_OBJECT,
    in_query,
    read_named_log,
    route,
    row_of,
)
from elsai.stores import LogInfo
from elsai.stores._query.catalog import find_logs
from elsai.stores._query.filter import LogFilter

_MAX_INBOX = 200


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    screen = _Inbox(service)
    return [
        route("GET", "/console/inbox", screen.inbox, AN_OBJECT),
        route("GET", "/console/outcome", screen.outcome, AN_OBJECT, options=in_query("id", "question")),
    ]


class _Inbox:
    def __init__(self, service: Service) -> None:
        self._store = service.store
        self._searches = service.searches

    async def inbox(self, exchange: Exchange) -> Response:
        """List the questions that wait for this operator, the oldest first."""
        person = exchange.person
        rule = None if person.operator is None else person.operator.may_answer
        waiting, more = await self._searches.run(self._questions_in, exchange.sight)
        questions = [
            {"log": row_of(info), **question_data(asked)}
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
        ending = await read_named_log(
            exchange, lambda head: ending_of(self._store, head.session_id, question)
        )
        return json_response((ending or ERASED)._asdict())
