"""One call of a tool, from the order that it has left to its result.

A call only follows the log. When its client leaves or gives up, the run goes on.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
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
from elsai.server._protocols.mcp.tools import AgentTool, error_result, how_to_come_back
from elsai.stores import Order

DISMISSED = "The form was closed without an answer, and the question stays open."
_UNANSWERED = "The form has had no answer yet, and one that comes later will count."


class Place(msgspec.Struct, array_like=True):
    """Where a call follows its session from: past the event `after`. This is its `requestState`."""

    tool: str
    session_id: str
    after: Annotated[int, msgspec.Meta(ge=0)]


class CallState(msgspec.Struct, array_like=True):
    """All that it takes to go on with a call. `form_id` is that of the elicitation which is open."""

    place: Place
    request_id: Id
    progress_token: Id | None = None
    progress: int = 0
    form_id: str | None = None


class FormId(msgspec.Struct, array_like=True):
    """The id of an elicitation. Its response comes alone, and this tells any server what that answers."""

    tool: str
    session_id: str
    question_id: str
    nonce: str


class Replies:
    """Tells the calls in this process of their forms' responses. They also watch the log, for any other."""

    def __init__(self, patience_seconds: float | None) -> None:
        self._patience_seconds = patience_seconds
        self._waiting: dict[tuple[str | None, str], asyncio.Future[str]] = {}  # by account and form

    async def wait(self, served: ServedSession, form_id: str, question_id: str) -> str | None:
        """Give why a question stays open, or "" if its form has answered it, or `None` if it has closed."""
        key = (served.person.account, form_id)
        reply: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._waiting[key] = reply
        closing = asyncio.create_task(served.wait_until_closed(question_id))
        endings: list[asyncio.Future[Any]] = [reply, closing]
        try:
            await asyncio.wait(endings, timeout=self._patience_seconds, return_when=asyncio.FIRST_COMPLETED)
            if reply.done():
                return reply.result()
            return closing.result() if closing.done() else _UNANSWERED
        finally:
            closing.cancel()
            if self._waiting.get(key) is reply:
                del self._waiting[key]

    def tell(self, account: str | None, form_id: str, remark: str) -> None:
        """Say why a form has not answered its question, or with "" that it has."""
        with suppress(KeyError):
            self._waiting.pop((account, form_id)).set_result(remark)


class Call:
    """Gives the messages of one call. Its questions are said in words, and a subclass asks them instead."""

    def __init__(
        self, tool: AgentTool, served: ServedSession, state: CallState, order: Order | None = None
    ) -> None:
        self.state = state
        self.remark = ""
        """Why the open questions are not asked again, if a form has come back with no answer."""
        self._tool = tool
        self._served = served
        self._order = order
        self._result: Mapping[str, Any] = {}

    async def messages(self) -> AsyncGenerator[Outgoing, None]:
        """Yield what is to be sent, and last the response."""
        try:
            async with aclosing(self._until_it_rests()) as messages:
                async for message in messages:
                    yield message
            outcome = self._outcome()
        except Exception as error:
            outcome = self._broken_off(refusal_for(error, self._served.person))
        yield self._response_with(outcome)

    def cut_short(self) -> Outgoing:
        """Give the response for a server that is shutting down."""
        return self._response_with(self._broken_off("This server is shutting down, and the run goes on."))

    def _broken_off(self, reason: object) -> dict[str, Any]:
        return error_result(reason, how_to_come_back(self.state.place.session_id))

    def _response_with(self, outcome: Mapping[str, Any]) -> Outgoing:
        return response(self.state.request_id, {"resultType": "complete", **outcome})

    def _outcome(self) -> dict[str, Any]:
        return self._tool.result_for(self.state.place.session_id, self._result, self.remark)

    def _questions(self) -> list[dict[str, Any]]:
        return [] if self.remark else forms.questions_for(self._served.person, self._result)

    async def _until_it_rests(self) -> AsyncGenerator[Outgoing, None]:
        """Report progress, first the session's id, which a client that gives up has no other way to learn."""
        place = self.state.place
        wants_progress = self.state.progress_token is not None
        if wants_progress and not self.state.progress:
            yield self._progress(f"session_id: {place.session_id}")
        order, self._order = self._order, None
        async with aclosing(self._served.follow(place.after, order)) as moments:
            async for moment in moments:
                if moment.event is not None and not isinstance(moment.event, AfterInvocationEvent):
                    place.after = moment.event.seq  # past the end, a later call would follow the next run
                if moment.result is not None:
                    self._result = moment.result
                for words in filter(None, map(_progress_in, moment.happenings)) if wants_progress else ():
                    yield self._progress(words)

    def _progress(self, words: str) -> Outgoing:
        """MCP's number must rise, so it counts the reports, and a tool's own figures are in the words."""
        state = self.state
        state.progress += 1
        params = {"progressToken": state.progress_token, "progress": state.progress, "message": words}
        return notification("notifications/progress", params)


class ReturningCall(Call):
    """Asks as MCP does from 2026-07-28 on: its result has the forms, and the client calls again."""

    def _outcome(self) -> dict[str, Any]:
        requests = {question["id"]: forms.elicitation_of(question) for question in self._questions()}
        if not requests:
            return super()._outcome()
        state = pack(self.state.place)
        return {"resultType": "input_required", "inputRequests": requests, "requestState": state}


class WaitingCall(Call):
    """Asks as MCP did before that: it sends a request for each form in turn, and stays for the response."""

    def __init__(
        self, tool: AgentTool, served: ServedSession, state: CallState, order: Order | None, replies: Replies
    ) -> None:
        super().__init__(tool, served, state, order)
        self._replies = replies

    async def _until_it_rests(self) -> AsyncGenerator[Outgoing, None]:
        """A form that is open from before a reconnection is replaced, since its response may be lost."""
        state = self.state
        while True:
            if (stale := state.form_id) is not None:
                state.form_id = None
                yield notification("notifications/cancelled", {"requestId": stale})
            async with aclosing(super()._until_it_rests()) as messages:
                async for message in messages:
                    yield message
            question = next(iter(self._questions()), None)
            if question is None:
                return

            nonce = os.urandom(6).hex()
            state.form_id = pack(FormId(state.place.tool, state.place.session_id, question["id"], nonce))
            yield {"jsonrpc": "2.0", "id": state.form_id, **forms.elicitation_of(question)}
            remark = await self._replies.wait(self._served, state.form_id, question["id"])
            if remark is not None:
                state.form_id = None
                self.remark = remark


def _progress_in(happening: Happening) -> str | None:
    match happening:
        case Called(name=name):
            return f"Calling {name}"
        case Progressed(progress=progress):
            counts = " of ".join(
                f"{progress[key]:.15g}" for key in ("done", "total") if progress[key] is not None
            )
            return ": ".join(filter(None, [progress["message"], counts]))
    return None
