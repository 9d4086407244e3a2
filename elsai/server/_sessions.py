"""elsai's own routes for a session."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.responses import Response

from elsai.core import events as e
from elsai.server._conversation import (
    Called,
    Discarded,
    Happening,
    Piece,
    Progressed,
    Prompted,
    Returned,
    Said,
)
from elsai.server._exchange import Exchange
from elsai.server._http import Refusal, frame, json_response, whole_number
from elsai.server._inputs import answer_of, checked_key, message_of
from elsai.server._runs import Order
from elsai.server._served_log import Moment, ServedLog

_RESET = {"reset": True}


class RunBody(msgspec.Struct, forbid_unknown_fields=True):
    """A prompt, as text or content blocks, or else answers by the ids of their questions."""

    prompt: str | list[dict[str, Any]] | None = None
    answers: dict[str, Any] | None = None


class MessageBody(msgspec.Struct, forbid_unknown_fields=True):
    """A message, as text or content blocks."""

    prompt: str | list[dict[str, Any]]


async def start_run(exchange: Exchange) -> Response:
    """Begin a run, or answer its questions. It outlives this request.

    Gives 202 and the `seq` to follow from, or with `?wait=true` the result. An Idempotency-Key counts once.
    """
    waits = exchange.request.query_params.get("wait", "false")
    if waits not in ("true", "false"):
        raise Refusal(400, "wait is true or false.")
    body = await exchange.body(RunBody)
    if (body.prompt is None) == (not body.answers):
        raise Refusal(400, "Give either a prompt or answers.")
    order = Order(
        () if body.prompt is None else (message_of(body.prompt),),
        {name: answer_of(given) for name, given in (body.answers or {}).items()},
        checked_key(exchange.request.headers.get("idempotency-key")),
    )
    log = await exchange.log()
    after = await log.carry_out(order)
    if waits == "false":
        return json_response({"seq": after}, 202)
    return json_response(await exchange.unless_abandoned(_result_after(log, after)))


async def _result_after(log: ServedLog, after: int) -> dict[str, Any]:
    async with aclosing(log.follow(after, one_run=True)) as moments:
        async for _ in moments:
            pass
    return log.result()


async def get_session(exchange: Exchange) -> Response:
    """Give a session's status, its conversation and the questions that wait, as of the event `seq`."""
    log = await exchange.existing_log()
    items = map(_item_of, await log.history())
    messages = [item["message"] for item in items]
    session = {
        "status": await log.status(),
        "seq": log.state.seq,
        "messages": messages,
        "queued": await log.queued(),
        "interrupts": log.interrupts(),
    }
    error = log.result().get("error")
    return json_response(session if error is None else session | {"error": error})


async def stream_session(exchange: Exchange) -> Response:
    """Follow a session as server-sent events, until it is done or paused. The last one is its result.

    It begins after Last-Event-ID or `?after=`, or else with the latest run.
    """
    request = exchange.request
    last_seen = whole_number("Last-Event-ID", request.headers.get("last-event-id") or None)
    after = whole_number("after", request.query_params.get("after")) if last_seen is None else last_seen
    log = await exchange.existing_log()
    if after is not None and after > log.state.seq:
        raise Refusal(400, f"This session has no event {after}.")
    return exchange.stream(
        _frames(log, log.latest_start if after is None else after, is_again=last_seen is not None)
    )


async def _frames(log: ServedLog, after: int, *, is_again: bool) -> AsyncGenerator[bytes, None]:
    """An event's id follows its items, so that a reader who has the id has them all."""
    yield b"retry: 1000\nid: %d\n\n" % after + (frame(_RESET) if is_again else b"")
    async with aclosing(log.follow(after, one_run=False)) as moments:
        async for moment in moments:
            items = _everything_in(moment) if log.person.is_operator else map(_item_of, moment.happenings)
            frames = list(map(frame, items))
            if frames and moment.event is not None:
                frames[-1] = b"id: %d\n" % moment.event.seq + frames[-1]
            if frames:
                yield b"".join(frames)
    yield frame({"result": log.result()})


def _everything_in(moment: Moment) -> Iterator[Mapping[str, Any]]:
    if moment.event is not None:
        yield {"event": moment.event.to_dict()}
    if isinstance(moment.event, e.MessageAddedEvent):
        yield {"message": moment.event.message}
    if moment.item is not None:
        yield moment.item


def _item_of(happening: Happening) -> dict[str, Any]:
    """Give a part of the conversation in the shape of what `watch` yields."""

    def message(role: str, *content: object) -> dict[str, Any]:
        return {"message": {"id": happening.id, "role": role, "content": content}}

    match happening:
        case Piece(_, text):
            return {"data": text}
        case Discarded():
            return _RESET
        case Progressed(call_id, progress):
            return {"progress": {"toolUseId": call_id, **progress}}
        case Prompted(_, content):
            return message("user", *content)
        case Said(_, text):
            return message("assistant", {"text": text})
        case Called(call_id, name, arguments):
            return message("assistant", {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}})
        case Returned(_, call_id, content, is_error):
            result = {"toolUseId": call_id, "status": "error" if is_error else "success", "content": content}
            return message("user", {"toolResult": result})


async def send_message(exchange: Exchange) -> Response:
    """Add a message before the session's next model call. If no run is under way, it waits for the next."""
    message = message_of((await exchange.body(MessageBody)).prompt)
    log = await exchange.existing_log()
    return json_response({"running": await log.send(message)}, 202)


async def cancel_run(exchange: Exchange) -> Response:
    """End the session's run, wherever it is, and keep what it has finished."""
    log = await exchange.existing_log()
    await log.cancel()
    return json_response({}, 202)
