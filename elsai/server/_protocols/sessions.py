"""elsai's own routes for a session."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.responses import Response

from elsai.core import events as e
from elsai.core.loop.feedback import USERS_NAME
from elsai.runtime.sending import Feedback
from elsai.server._conversations.following import Moment, result_in
from elsai.server._conversations.listing import Listing, SessionPage
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.shown import (
    Called,
    Discarded,
    Happening,
    Piece,
    Progressed,
    Prompted,
    Returned,
    Rewound,
    Said,
)
from elsai.server._conversations.submitting import Submitter
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint, Events, Gives
from elsai.server._http.responses import frame, json_response, whole_number
from elsai.server._protocols import replies
from elsai.server._protocols.inputs import answer_of, client_result_of, message_of

_RESET = {"reset": True}
_PAGE = 20
_LARGEST_PAGE = 100


class RunBody(msgspec.Struct, forbid_unknown_fields=True):
    """A prompt, as text or content blocks, a retry, or answers or a client's results by their ids."""

    prompt: str | list[dict[str, Any]] | None = None
    answers: dict[str, Any] | None = None
    results: dict[str, Any] | None = None
    retry: bool = False


class RewindBody(msgspec.Struct, forbid_unknown_fields=True):
    """The invocation to go back to before. Left out, it is the last prompt that stands.

    A workspace's files go back too, unless `files` is false.
    """

    before: int | None = None
    files: bool = True


class FeedbackBody(msgspec.Struct, forbid_unknown_fields=True):
    """A score from 0 to 1, or null to take it back, by default for the last invocation that stands."""

    score: float | None
    comment: str | None = None
    invocation: int | None = None
    name: str = USERS_NAME


class MessageBody(msgspec.Struct, forbid_unknown_fields=True):
    """A message, as text or content blocks."""

    prompt: str | list[dict[str, Any]]


class SignalBody(msgspec.Struct, forbid_unknown_fields=True):
    """A signal's value, which is any JSON."""

    value: Any = None


async def start_run(exchange: Exchange) -> Response:
    """Begin a run, answer its questions, give a client's results or retry it. It outlives this request.

    Gives 202 and the `seq` to follow from, or with `?wait=true` the result. An Idempotency-Key counts once.
    """
    waits = exchange.request.query_params.get("wait", "false")
    if waits not in ("true", "false"):
        raise Refusal(400, "wait is true or false.")
    body = await exchange.body(RunBody)
    session = exchange.session()
    submitter = Submitter(session, exchange.key)
    if [body.prompt is not None, bool(body.answers), bool(body.results), body.retry].count(True) != 1:
        raise Refusal(400, "Give either a prompt, or answers, or results, or retry.")
    if body.prompt is not None:
        receipt = await submitter.prompt(message_of(body.prompt))
    elif body.answers:
        receipt = await submitter.answer({name: answer_of(given) for name, given in body.answers.items()})
    elif body.results:
        receipt = await submitter.give({name: client_result_of(each) for name, each in body.results.items()})
    else:
        receipt = await submitter.retry()
    if waits == "false":
        return json_response({"seq": receipt.seq}, 202)
    return json_response(await exchange.unless_abandoned(result_in(session.follow(*receipt))))


async def list_sessions(exchange: Exchange) -> Response:
    """Give a page of the caller's own sessions, or of all that an operator sees. `limit` is up to 100."""
    query = exchange.request.query_params
    limit = query.get("limit", str(_PAGE))
    is_a_short_number = limit.isascii() and limit.isdecimal() and len(limit) <= len(str(_LARGEST_PAGE))
    if not (is_a_short_number and 1 <= int(limit) <= _LARGEST_PAGE):
        raise Refusal(400, f"limit is a number from 1 to {_LARGEST_PAGE}.")
    listing = Listing(exchange.service, exchange.person, exchange.request.path_params["agent"])
    return json_response(await exchange.service.searches.run(listing.page, int(limit), query.get("cursor")))


async def get_session(exchange: Exchange) -> Response:
    """Give a session's status, its conversation and what it waits for, as of the event `seq`."""
    history = await exchange.session().history()
    session = {
        "status": history.status,
        "seq": history.seq,
        "messages": [_item_of(each)["message"] for each in history.happenings],
        "queued": history.queued,
        **history.waiting_for,
    }
    return json_response(session if history.error is None else session | {"error": history.error})


async def stream_session(exchange: Exchange) -> Response:
    """Follow a session as server-sent events, until it is done, paused, sleeping or stuck.

    The last one is its result. It begins after Last-Event-ID or `?after=`, or else with the latest run.
    """
    request = exchange.request
    last_seen = whole_number("Last-Event-ID", request.headers.get("last-event-id") or None)
    after = whole_number("after", request.query_params.get("after")) if last_seen is None else last_seen
    session = exchange.session()
    snapshot = await session.look()
    if after is not None and after > snapshot.head.seq:
        raise Refusal(400, f"This session has no event {after}.")
    return exchange.stream(
        _frames(session, snapshot.start if after is None else after, is_again=last_seen is not None)
    )


async def _frames(session: ServedSession, after: int, *, is_again: bool) -> AsyncGenerator[bytes, None]:
    """An event's id follows its items, so that a reader who has the id has them all."""
    yield b"retry: 1000\nid: %d\n\n" % after + (frame(_RESET) if is_again else b"")
    async with aclosing(session.follow(after, one_run=False)) as moments:
        async for moment in moments:
            items = _everything_in(moment) if session.person.is_operator else map(_item_of, moment.happenings)
            frames = list(map(frame, items))
            if frames and moment.event is not None:
                frames[-1] = b"id: %d\n" % moment.event.seq + frames[-1]
            if moment.result is not None:
                frames.append(frame({"result": moment.result}))
            if frames:
                yield b"".join(frames)


def _everything_in(moment: Moment) -> Iterator[Mapping[str, Any]]:
    if moment.event is not None:
        yield {"event": moment.event.to_dict()}
    if isinstance(moment.event, e.MessageAddedEvent):
        yield {"message": moment.event.message}
    if moment.item is not None:
        yield moment.item


def _item_of(happening: Happening) -> dict[str, Any]:
    """Give a part of the conversation in the shape of what `watch` yields."""
    match happening:
        case Piece(_, text):
            return {"data": text}
        case Discarded():
            return _RESET
        case Rewound(before):
            return {"rewound": {"before": before}}
        case Progressed(call_id, progress):
            return {"progress": {"toolUseId": call_id, **progress}}
    return {"message": _message_of(happening)}


def _message_of(happening: Prompted | Said | Called | Returned) -> dict[str, Any]:
    message = {"id": happening.id, "invocation": happening.invocation}
    match happening:
        case Prompted(_, content):
            return message | {"role": "user", "content": content}
        case Said(_, text, agent=agent):
            return message | {"role": "assistant", "agent": agent, "content": [{"text": text}]}
        case Called(call_id, name, arguments, agent=agent):
            use = {"toolUseId": call_id, "name": name, "input": arguments}
            return message | {"role": "assistant", "agent": agent, "content": [{"toolUse": use}]}
        case Returned(_, call_id, content, is_error):
            result = {"toolUseId": call_id, "status": "error" if is_error else "success", "content": content}
            return message | {"role": "user", "content": [{"toolResult": result}]}


async def send_message(exchange: Exchange) -> Response:
    """Add a message before the session's next model call. If no run is under way, it waits for the next."""
    message = message_of((await exchange.body(MessageBody)).prompt)
    is_running = await Submitter(exchange.session(), exchange.key).send(message)
    return json_response({"running": is_running}, 202)


async def send_signal(exchange: Exchange) -> Response:
    """Give a value to the run's wait for this signal, or hold it for a later one. Only the operator may.

    Gives 409 if no run is under way or queued. An Idempotency-Key counts once.
    """
    value = (await exchange.body(SignalBody)).value
    await Submitter(exchange.session(), exchange.key).signal(exchange.request.path_params["signal"], value)
    return json_response({}, 202)


async def rewind_session(exchange: Exchange) -> Response:
    """Take the conversation back to before an invocation. A run that is unfinished is cancelled first.

    Gives 202 and the `seq` to follow from. An Idempotency-Key counts once.
    """
    body = await exchange.body(RewindBody)
    receipt = await Submitter(exchange.session(), exchange.key).rewind(body.before, files=body.files)
    return json_response({"seq": receipt.seq}, 202)


async def give_feedback(exchange: Exchange) -> Response:
    """Score an invocation. Only the operator may give another `name`. An Idempotency-Key counts once."""
    body = await exchange.body(FeedbackBody)
    given = Feedback(body.score, body.comment, body.invocation, body.name)
    await Submitter(exchange.session(), exchange.key).feedback(given)
    return json_response({}, 202)


async def delete_session(exchange: Exchange) -> Response:
    """Hide a session at once, cancel its run, and erase it when its deliveries are done."""
    await Submitter(exchange.session()).delete()
    return json_response({}, 202)


async def cancel_run(exchange: Exchange) -> Response:
    """End the session's run, wherever it is, and keep what it has finished."""
    await Submitter(exchange.session(), exchange.key).cancel()
    return json_response({}, 202)


_SESSION = "/agents/{agent}/sessions/{session}"
_KEY = ("header", "Idempotency-Key", "string")
_WAIT = ("query", "wait", "boolean")
_PLACE = (("query", "after", "integer"), ("header", "Last-Event-ID", "integer"))
_PAGING = (("query", "limit", "integer"), ("query", "cursor", "string"))
_ACCEPTED: Gives = {202: replies.Accepted}

ENDPOINTS = (
    # First, since a signal may be called "cancel".
    Endpoint(
        "POST", _SESSION + "/signals/{signal}", send_signal, _ACCEPTED, SignalBody, (_KEY,), for_operator=True
    ),
    Endpoint(
        "POST",
        f"{_SESSION}/runs",
        start_run,
        {202: replies.Place, 200: replies.Result},
        RunBody,
        (_WAIT, _KEY),
    ),
    Endpoint("GET", f"{_SESSION}/stream", stream_session, {200: Events(replies.StreamItem)}, None, _PLACE),
    Endpoint("POST", f"{_SESSION}/messages", send_message, {202: replies.Sent}, MessageBody, (_KEY,)),
    Endpoint("POST", f"{_SESSION}/cancel", cancel_run, _ACCEPTED, None, (_KEY,)),
    Endpoint("POST", f"{_SESSION}/rewind", rewind_session, {202: replies.Place}, RewindBody, (_KEY,)),
    Endpoint("POST", f"{_SESSION}/feedback", give_feedback, _ACCEPTED, FeedbackBody, (_KEY,)),
    Endpoint("GET", _SESSION, get_session, {200: replies.Session}),
    Endpoint("DELETE", _SESSION, delete_session, _ACCEPTED),
    Endpoint("GET", "/agents/{agent}/sessions", list_sessions, {200: SessionPage}, None, _PAGING),
)
