"""One call of a tool, from the order that it has left to its result.

A call only follows the log. When its client leaves or gives up, the run goes on.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from typing import Annotated, Any

import msgspec

from elsai.core.events import AfterInvocationEvent
from elsai.server._conversations.failures import refusal_for
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.shown import Called, Happening, Progressed
from elsai.server._protocols.jsonrpc import (
    notification,
    response,
)
from elsai.server._protocols.mcp import forms
from elsai.server._protocols.mcp.messages import Id, Outgoing, pack
from elsai.server._protocols.mcp.tools import error_result, how_to_come_back, tool_result
from elsai.stores.contract import Order

DISMISSED = "The form was closed without an answer, and the question stays open."
_UNANSWERED = "The form has had no answer yet, and one that comes later will count."


class Cursor(msgspec.Struct, array_like=True):
    """Where a call follows its session from: past the event `after`. This is its `requestState`."""

    agent: str
    session_id: str
    after: Annotated[int, msgspec.Meta(ge=0)]


class CallState(msgspec.Struct, array_like=True):
    """All that it takes to go on with a call. `form_id` is that of the elicitation which is open."""

    cursor: Cursor
    request_id: Id
    progress_token: Id | None = None
    progress: int = 0
    form_id: str | None = None


class FormId(msgspec.Struct, array_like=True):
    """The id of an elicitation. Its response comes alone, and this tells any server what that answers."""

    agent: str
    session_id: str
    question_id: str
    nonce: str


class OpenForms:
    """The forms whose calls wait in this process, each for `patience_seconds` or for ever.

    An answer shows in the log too, but a form that was closed or is not valid shows only here.
    """

    def __init__(self, patience_seconds: float | None) -> None:
        self.patience_seconds = patience_seconds
        self._responses: dict[tuple[str | None, str], asyncio.Future[str]] = {}  # by account and form

    @contextmanager
    def expecting(self, account: str | None, form_id: str) -> Iterator["asyncio.Future[str]"]:
        """Give a future for what `tell` says of this form."""
        self._responses[account, form_id] = asyncio.get_running_loop().create_future()
        try:
            yield self._responses[account, form_id]
        finally:
            del self._responses[account, form_id]

    def tell(self, account: str | None, form_id: str, why_unanswered: str) -> None:
        """Say why a form's response has not answered its question, or with "" that it has."""
        future = self._responses.get((account, form_id))
        if future is not None and not future.done():
            future.set_result(why_unanswered)


class Call:
    """Gives the messages of one call. Its questions are said in words, and a subclass asks them instead."""

    def __init__(self, served: ServedSession, state: CallState, order: Order | None) -> None:
        self.state = state
        self.why_unanswered = ""
        """Set once a form has had no answer. The result then says this, and no question is asked again."""
        self._served = served
        self._order = order
        self._result: Mapping[str, Any] = {}

    async def messages(self) -> AsyncGenerator[Outgoing, None]:
        """Yield what is to be sent, and last the response."""
        try:
            async with aclosing(self._follow()) as messages:
                async for message in messages:
                    yield message
            last: Outgoing = response(self.state.request_id, self._outcome())
        except Exception as error:
            last = self._broken_off(str(refusal_for(error, self._served.person)))
        yield last

    def cut_short(self) -> Outgoing:
        """Give the response for a server that is shutting down."""
        return self._broken_off("This server is shutting down, and the run goes on.")

    def _broken_off(self, reason: str) -> Outgoing:
        return response(
            self.state.request_id, error_result(f"{reason} {how_to_come_back(self._served.name)}")
        )

    def _outcome(self) -> dict[str, Any]:
        return tool_result(self._served.name, self._result, self.why_unanswered)

    def _questions(self) -> list[dict[str, Any]]:
        return [] if self.why_unanswered else forms.questions_for(self._served.person, self._result)

    async def _follow(self) -> AsyncGenerator[Outgoing, None]:
        """Report progress until the run ends or rests.

        The session's id comes first, since a client that gives up has no other way to learn it.
        """
        cursor = self.state.cursor
        wants_progress = self.state.progress_token is not None
        if wants_progress and not self.state.progress:
            yield self._progress(f"session_id: {cursor.session_id}")
        order, self._order = self._order, None  # after a form, it follows from the cursor alone
        async with aclosing(self._served.follow(cursor.after, order)) as moments:
            async for moment in moments:
                if moment.event is not None and not isinstance(moment.event, AfterInvocationEvent):
                    cursor.after = moment.event.seq  # past the end, a later call would follow the next run
                if moment.result is not None:
                    self._result = moment.result
                for happening in moment.happenings:
                    if wants_progress and (words := _progress_in(happening)):
                        yield self._progress(words)

    def _progress(self, words: str) -> Outgoing:
        """Give a report. MCP's number must rise, so it counts these. A tool's figures are in the words."""
        state = self.state
        state.progress += 1
        params = {"progressToken": state.progress_token, "progress": state.progress, "message": words}
        return notification("notifications/progress", params)


class StatelessCall(Call):
    """Asks as MCP does from 2026-07-28 on: its result has the forms, and the client calls again."""

    def _outcome(self) -> dict[str, Any]:
        requests = {question["id"]: forms.elicitation_of(question) for question in self._questions()}
        if not requests:
            return super()._outcome()
        state = pack(self.state.cursor)
        return {"resultType": "input_required", "inputRequests": requests, "requestState": state}


class WaitingCall(Call):
    """Asks as MCP did before that: it sends a request for each form in turn, and stays for the response."""

    def __init__(
        self, served: ServedSession, state: CallState, order: Order | None, open_forms: OpenForms
    ) -> None:
        super().__init__(served, state, order)
        self._open_forms = open_forms

    async def _follow(self) -> AsyncGenerator[Outgoing, None]:
        """Follow the run, and ask its questions, until it has none for this client.

        A form with no response is withdrawn: its question has closed, or a broken stream may have lost it.
        """
        state, served = self.state, self._served
        while True:
            if (stale := state.form_id) is not None:
                state.form_id = None
                yield notification("notifications/cancelled", {"requestId": stale})
            async with aclosing(super()._follow()) as messages:
                async for message in messages:
                    yield message
            question = next(iter(self._questions()), None)
            if question is None:
                return

            state.form_id = pack(FormId(served.agent_name, served.name, question["id"], os.urandom(6).hex()))
            with self._open_forms.expecting(served.person.account, state.form_id) as responded:
                yield {"jsonrpc": "2.0", "id": state.form_id, **forms.elicitation_of(question)}
                await self._wait_for(responded, question["id"])

    async def _wait_for(self, responded: "asyncio.Future[str]", question_id: str) -> None:
        """Wait for the open form's response, or for its question to close in any other way."""
        closing = asyncio.create_task(self._served.wait_until_closed(question_id))
        endings: list[asyncio.Future[Any]] = [responded, closing]
        patience = self._open_forms.patience_seconds
        try:
            await asyncio.wait(endings, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if closing.done() and not responded.done():
                closing.result()  # which raises if the session has been erased
            else:
                self.state.form_id = None
                self.why_unanswered = responded.result() if responded.done() else _UNANSWERED
        finally:
            closing.cancel()


def _progress_in(happening: Happening) -> str | None:
    match happening:
        case Called(name=name):
            return f"Calling {name}"
        case Progressed(progress=progress):
            counts = [f"{progress[key]:.15g}" for key in ("done", "total") if progress[key] is not None]
            return ": ".join(filter(None, [progress["message"], " of ".join(counts)]))
    return None
