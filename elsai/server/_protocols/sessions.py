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

    Gives 202 and the `seq` to follow from. With `?wait=true` it gives the result: `stop_reason`,
    `invocation`, `text`, `output`, `usage`, and what the run waits for. A run that fails is a result too. If
    the agent cannot begin, as when its model has no key, the operator gets 400 with the cause, and a caller
    500.

    The body has one of these:

    - `prompt` is text or content blocks.
    - `answers` has, by each question's id, true, false or `{"deny": reason}`. The operator may also give
      `{"replace": input}`, `{"respond": value}`, or a standing approval: `{"always": "input"}` or `{"always":
      "tool"}`. While a workflow's other steps run, an answer waits for them. A second one gets 409.
    - `results` has, by each `call_id` of a client's tool, `{"result": value}` or `{"error": text}`, of up to
      1 MiB. The same again is a repeat, another gets 409, and one after the call's timeout, a cancel or a
      rewind gets 410. The caller sees it as they gave it, whatever hooks make of it.
    - `"retry": true` goes on after a failure, a cancel or a limit. A caller may retry only a run that they
      began, and a workflow only after an error, since it would keep its finished steps past a limit or a
      cancel.
    """
    waits = exchange.request.query_params.get("wait", "false")
    if waits not in ("true", "false"):
        raise Refusal(400, "wait is true or false.")
    body = await exchange.body(RunBody)
    session = await exchange.session()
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
    """Give a page of the caller's own sessions, or of all that an operator sees, the latest begun first.

    Each has an `id`, a `status`, `updated` and a `title`: up to 80 characters of the first prompt or of its
    files' names, or null if that prompt is not the caller's. `?limit=` is 20, and at most 100. Pass `next` as
    `?cursor=` for the rest. Gives 503 while a large store is first indexed.
    """
    query = exchange.request.query_params
    limit = query.get("limit", str(_PAGE))
    is_a_short_number = limit.isascii() and limit.isdecimal() and len(limit) <= len(str(_LARGEST_PAGE))
    if not (is_a_short_number and 1 <= int(limit) <= _LARGEST_PAGE):
        raise Refusal(400, f"limit is a number from 1 to {_LARGEST_PAGE}.")
    listing = Listing(exchange.service, exchange.person, exchange.request.path_params["agent"])
    return json_response(await exchange.service.searches.run(listing.page, int(limit), query.get("cursor")))


async def get_session(exchange: Exchange) -> Response:
    """Give a session's status, its conversation and what it waits for, as of the event `seq`.

    - Each of the `messages` has an `id` and its `invocation`, and the assistant's have their `agent`. One
      that was sent between two invocations counts to the earlier. Those that still wait are `queued`.
    - `interrupts` are the open questions, each with when it `expires`. Whoever may not answer gets only its
      `id`.
    - `waits` are the calls that wait. A caller gets `id`, `call_id` and `until`, only for tools in
      `show_tools`, and never for a failed try or a sub-agent. A client's tool is always there, with
      `"client": true`, its `name` and its `input`. `wake_at` is the first deadline that this person sees.
    - The `status` is "sleeping" during a wait or a backoff of over five seconds, and "paused" at a question.
    - The operator also gets the `error` of a run that has failed or is "stuck", and `needs_resume` if no
      worker will wake it, as for a sleeping fork that the console made.
    """
    served = await exchange.session()
    history = await served.history()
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

    It begins after Last-Event-ID or `?after=`, or else with the latest run, and waits through a backoff or a
    gap with no writer. Each event has one key:

    - `data` is a piece of text, and `reset` drops the pieces since the last message. With a guard on replies,
      text comes whole.
    - `message` has joined the conversation, and `progress` is a tool's.
    - `rewound` takes back the messages whose `invocation` is its `before` or more. Sent messages among them
      that still wait then come again.
    - `event` is each event of the log, for the operator.
    - `result` is the last. Close an `EventSource` then, or it will reconnect. A stream without it was cut.
    """
    request = exchange.request
    last_seen = whole_number("Last-Event-ID", request.headers.get("last-event-id") or None)
    after = whole_number("after", request.query_params.get("after")) if last_seen is None else last_seen
    session = await exchange.session()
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
    session = await exchange.session()
    is_running = await Submitter(session, exchange.key).send(message)
    return json_response({"running": is_running}, 202)


async def send_signal(exchange: Exchange) -> Response:
    """Give a `value` to the run's wait for this signal, or hold it for a later one. Only the operator may.

    Gives 400 if the value does not fit the wait's type, 409 if no run is under way or queued, 413 for over 1
    MiB, and 429 if 1,000 are waiting. The value is its call's result, so a caller sees it if that tool is in
    `show_tools`. Send a slash in the name as `%2F`, and so too that of a session id which ends in `/signals`.
    """
    value = (await exchange.body(SignalBody)).value
    session = await exchange.session()
    await Submitter(session, exchange.key).signal(exchange.request.path_params["signal"], value)
    return json_response({}, 202)


async def rewind_session(exchange: Exchange) -> Response:
    """Take the conversation back to `before` an invocation, by default the last prompt.

    An unfinished run is cancelled first. A workspace's files go back too, unless `files` is false. Gives 202
    and the `seq` to follow from. From then on no route gives a caller what was discarded, and the result of
    such a run has the `stop_reason` "rewound" and no text.

    Gives 400 for a number that is no invocation, and 409 for one that was rewound or for a workflow whose
    step may have acted. A caller gets 403 if anyone else has since given the session a prompt that has run or
    is due, a message that the model has seen, a history or a value in its state.

    The state goes back, and labels stay. A call that was denied is asked about again.
    """
    body = await exchange.body(RewindBody)
    session = await exchange.session()
    receipt = await Submitter(session, exchange.key).rewind(body.before, files=body.files)
    return json_response({"seq": receipt.seq}, 202)


async def give_feedback(exchange: Exchange) -> Response:
    """Give an `invocation`, by default the last, a `score` from 0 to 1, and if you like a `comment`.

    A score of null takes it back, and an invocation that was rewound gets 409. Only the operator may give
    another `name` than "user".
    """
    body = await exchange.body(FeedbackBody)
    given = Feedback(body.score, body.comment, body.invocation, body.name)
    session = await exchange.session()
    await Submitter(session, exchange.key).feedback(given)
    return json_response({}, 202)


async def delete_session(exchange: Exchange) -> Response:
    """Hide a session at once, cancel its run, and erase it with its sub-agents' logs and its forks.

    After the 202, any server or worker of the store finishes that, whatever crashes. The request waits up to
    two seconds for it, so the id is usually free. While deliveries of the log wait, or a fork of it runs, the
    erase is tried again every 30 seconds. Until then a prompt under that id gets 409, and the console lists
    the log as stuck. Keys go with their log, so this takes no Idempotency-Key.
    """
    session = await exchange.session()
    await Submitter(session).delete()
    return json_response({}, 202)


async def cancel_run(exchange: Exchange) -> Response:
    """End the session's run, wherever it is, and keep what it has finished.

    It ends a paused or sleeping run too, and drops the prompts that are queued behind it.
    """
    session = await exchange.session()
    await Submitter(session, exchange.key).cancel()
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
