"""The AI SDK's UI message stream, which `useChat` speaks. One invocation is one assistant message.

It uses only chunks that versions 6 and 7 both know, since an unknown one is fatal to them.
"""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from starlette.responses import Response

from elsai.core.data.messages import Json, result_text
from elsai.runtime.marks import COMMAND_KEY
from elsai.server._conversations.following import Moment, failure_in, stand_in_for
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.shown import (
    Called,
    Discarded,
    Happening,
    Piece,
    Progressed,
    Prompted,
    Returned,
    Said,
)
from elsai.server._conversations.submitting import Submitter
from elsai.server._http.exchange import CUT_SHORT, Exchange
from elsai.server._http.openapi import EVENTS, Endpoint
from elsai.server._http.responses import HEADERS, frame
from elsai.server._protocols.inputs import attachment_of, key_of, message_of

_Chunk = dict[str, Any]
_END = b"data: [DONE]\n\n"
_FINISH_REASONS = {
    "interrupt": "tool-calls",
    "sleeping": "other",
    "max_tokens": "length",
    "content_filtered": "content-filter",
}


class _UiMessage(msgspec.Struct):
    id: str
    role: str
    parts: list[dict[str, Any]]


class AiSdkBody(msgspec.Struct):
    """What the AI SDK's chat transport posts. Only its last message is used."""

    id: str
    messages: list[_UiMessage]
    trigger: str = "submit-message"


async def run_ai_sdk(exchange: Exchange) -> Response:
    """Run a chat's last user message, or take its approvals, and stream the AI SDK's chunks."""
    body = await exchange.body(AiSdkBody)
    if body.trigger != "submit-message":
        raise Refusal(400, "A reply cannot be regenerated, since the log is the history. Send a new message.")
    session = exchange.session(body.id)
    last = body.messages[-1] if body.messages else _UiMessage("", "", [])
    if last.role == "user":
        message = message_of(list(map(_block_of, last.parts)))
        key = key_of(last.id, message)
        receipt = await Submitter(session, key).prompt(message)
        return _stream(exchange, session.follow(*receipt), _reply_id_for(key))
    if last.role == "assistant" and (answers := _answers_in(last)):
        receipt = await Submitter(session).answer(answers, may_be_resent=True)
        return _stream(exchange, session.follow(*receipt), last.id)
    raise Refusal(400, "The last message must be the user's, or hold answers to approvals.")


async def resume_ai_sdk(exchange: Exchange) -> Response:
    """Tell a chat's unfinished run again from its start, and go on with it. Gives 204 if it has none."""
    session = exchange.session()
    snapshot = await session.look(must_exist=False)
    if not snapshot.is_unfinished:
        return Response(status_code=204, headers=HEADERS)
    message_id = _reply_id_for(snapshot.opening.metadata.get(COMMAND_KEY, snapshot.opening.seq))
    return _stream(exchange, session.follow(snapshot.start), message_id)


ENDPOINTS = (
    Endpoint("POST", "/agents/{agent}/ai-sdk", run_ai_sdk, {200: EVENTS}, AiSdkBody),
    Endpoint("GET", "/agents/{agent}/ai-sdk/{session}/stream", resume_ai_sdk, {200: EVENTS, 204: ""}),
)


def _reply_id_for(key: object) -> str:
    """It comes from the prompt's key, which is known before the log has the prompt, and after a reload."""
    return f"elsai-reply-{key}"


def _answers_in(message: _UiMessage) -> dict[str, bool]:
    answers = {}
    for part in message.parts:
        match part:
            case {"state": "approval-responded", "approval": {"id": str(name), "approved": bool(approved)}}:
                answers[name] = approved
    return answers


def _block_of(part: dict[str, Any]) -> Json:
    if part.get("type") == "text" and isinstance(part.get("text"), str):
        return {"text": part["text"]}
    data = re.fullmatch(r"data:[^,]*;base64,(.*)", str(part.get("url")), re.DOTALL)
    return attachment_of(part.get("mediaType"), data and data[1])


def _stream(exchange: Exchange, moments: AsyncGenerator[Moment, None], message_id: str) -> Response:
    cut_short = frame({"type": "error", "errorText": CUT_SHORT}) + _END
    return exchange.stream(_frames(moments, message_id), cut_short, {"x-vercel-ai-ui-message-stream": "v1"})


async def _frames(moments: AsyncGenerator[Moment, None], message_id: str) -> AsyncGenerator[bytes, None]:
    reply = _Reply()
    yield frame({"type": "start", "messageId": message_id})
    async with aclosing(moments):
        async for moment in moments:
            for happening in moment.happenings:
                yield b"".join(map(frame, reply.chunks_of(happening)))
            if moment.result is not None:
                yield b"".join(map(frame, reply.end(moment.result, moment.waiting_calls))) + _END


class _Reply:
    """The assistant's message. Text after a call's result begins a new step, as a model's next reply does."""

    def __init__(self) -> None:
        self._open_text: str | None = None
        self._is_in_a_step = False
        self._has_had_a_result = False

    def chunks_of(self, happening: Happening) -> Iterator[_Chunk]:
        match happening:
            case Piece(text_id, text):
                yield from self._add_text(text_id, text)
            case Said(text_id, _, rest):
                yield from self._add_text(text_id, rest)
                yield from self._end_text()
            case Discarded():
                yield from self._end_text()
                yield {"type": "data-discarded", "data": {}}
            case Called(call_id, name, arguments):
                yield from self._begin_step()
                call = {"toolCallId": call_id, "toolName": name, "input": arguments}
                yield {"type": "tool-input-available", **call, "providerExecuted": True}
            case Returned():
                self._has_had_a_result = True
                yield _output_of(happening)
            case Progressed(call_id, progress):
                yield {
                    "type": "data-progress",
                    "data": {"toolCallId": call_id, **progress},
                    "transient": True,
                }
            case Prompted():
                pass  # the client has its own

    def end(self, result: dict[str, Any], waiting_calls: tuple[str, ...]) -> Iterator[_Chunk]:
        yield from self._end_text()
        for call_id in waiting_calls:  # not as "preliminary", which would hold back an approval beside it
            call = {"toolCallId": call_id, "providerExecuted": True}
            yield {"type": "tool-output-available", **call, "output": stand_in_for(call_id, result)}
        if result["stop_reason"] == "sleeping":
            yield {"type": "data-sleeping", "id": "sleeping", "data": {"wakeAt": result["wake_at"]}}
        for question in result["interrupts"]:
            if "call_id" in question:
                yield {
                    "type": "tool-approval-request",
                    "approvalId": question["id"],
                    "toolCallId": question["call_id"],
                }
            else:
                yield {"type": "data-waiting", "id": question["id"], "data": question}
        if self._is_in_a_step:
            yield {"type": "finish-step"}
        stop_reason = result["stop_reason"]
        if stop_reason == "cancelled":
            yield {"type": "abort"}
        elif (failure := failure_in(result)) is not None:
            yield {"type": "error", "errorText": failure}
        else:
            yield {"type": "finish", "finishReason": _FINISH_REASONS.get(stop_reason, "stop")}

    def _begin_step(self) -> Iterator[_Chunk]:
        if self._is_in_a_step and self._has_had_a_result:
            yield {"type": "finish-step"}
        if self._has_had_a_result or not self._is_in_a_step:
            yield {"type": "start-step"}
        self._is_in_a_step = True
        self._has_had_a_result = False

    def _add_text(self, text_id: str, text: str) -> Iterator[_Chunk]:
        if self._open_text is None:
            yield from self._begin_step()
            self._open_text = text_id
            yield {"type": "text-start", "id": text_id}
        if text:
            yield {"type": "text-delta", "id": text_id, "delta": text}

    def _end_text(self) -> Iterator[_Chunk]:
        if self._open_text is not None:
            yield {"type": "text-end", "id": self._open_text}
            self._open_text = None


def _output_of(returned: Returned) -> _Chunk:
    """A result that is JSON goes as data, which is what the client's components expect."""
    call = {"toolCallId": returned.call_id}
    output: Any = result_text({"content": returned.content})
    if returned.was_denied:
        return {"type": "tool-output-denied", **call}
    if returned.is_error:
        return {"type": "tool-output-error", **call, "errorText": output, "providerExecuted": True}
    if output.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            output = msgspec.json.decode(output)
    return {"type": "tool-output-available", **call, "output": output, "providerExecuted": True}
