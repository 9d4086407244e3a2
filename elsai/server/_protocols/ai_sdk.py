"""The AI SDK's UI message stream, which `useChat` speaks. A prompt's whole run is one assistant message.

It uses only chunks that versions 6 and 7 both know, since an unknown one is fatal to them.
"""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, suppress
from typing import Annotated, Any

import msgspec
from starlette.responses import Response

from elsai.core.data.frozen import to_json
from elsai.core.data.media import base64_of
from elsai.core.data.messages import Json, result_text
from elsai.server._conversations.attachments import as_attached
from elsai.server._conversations.chat import Chat, Intent, Reply, UserMessage
from elsai.server._conversations.client_calls import is_a_clients_call
from elsai.server._conversations.following import stand_in_for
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
from elsai.server._conversations.words import failure_in
from elsai.server._http.exchange import CUT_SHORT, Exchange
from elsai.server._http.openapi import EVENTS, Endpoint
from elsai.server._http.responses import HEADERS, decoded, frame, json_response
from elsai.server._protocols.files import blocks_for_url, media_type_of
from elsai.server._protocols.inputs import chat_message_of, denial_for, message_id_of

_Chunk = dict[str, Any]
_END = b"data: [DONE]\n\n"
_PARTS = msgspec.Meta(extra_json_schema={"type": "array", "items": {"type": "object"}})
_FINISH_REASONS = {
    "interrupt": "tool-calls",
    "sleeping": "other",
    "max_tokens": "length",
    "content_filtered": "content-filter",
}


class _UiMessage(msgspec.Struct):
    """A message as the AI SDK has it."""

    id: str
    role: str
    parts: Annotated[msgspec.Raw, _PARTS]  # read only if needed, since a long chat's are mostly old photos


class AiSdkBody(msgspec.Struct, rename="camel"):
    """What the AI SDK's chat transport posts. Only its last user message, and its approvals, are used."""

    id: str
    messages: list[_UiMessage]
    trigger: str = "submit-message"
    message_id: str | None = None


class _Approval(msgspec.Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _ReplyPart(msgspec.Struct, rename="camel"):
    type: str
    state: str | None = None
    approval: _Approval | None = None
    tool_call_id: str | None = None
    provider_executed: bool | None = None
    output: Any = None
    error_text: str | None = None


async def run_ai_sdk(exchange: Exchange) -> Response:
    """Run, edit or regenerate a chat's last user message, or take its approvals, and stream the reply.

    The chat's `id` is the session's. A bare `regenerate()` posts the same body each time, so an
    Idempotency-Key tells a second press from a repeat. With none, it is a second press once the first has
    been answered. Approving a question that has expired is an error, and denying it follows the run. The
    stream has these parts beside the usual ones:

    - `data-discarded` follows the text of a model call that failed and is tried again. Hide that text.
    - `data-waiting` is a question that the caller may not answer, and the transient `data-progress` a tool's.
    - `data-queued` opens the reply to a message that must wait, and has `waiting` until its turn. Behind a
      paused or sleeping run the stream ends there, and `resume` gets the reply later.
    - `data-sleeping` ends the stream of a run that sleeps, and has `wakeAt`. Each call that waits has the
      output `{"status": "waiting", "until": …}` until `resume` gets the rest.
    """
    body = decoded(await exchange.chat_body(), AiSdkBody)
    chat = Chat(await exchange.session(body.id))
    is_regenerating = body.trigger == "regenerate-message"
    while is_regenerating and body.messages and body.messages[-1].role != "user":
        body.messages.pop()  # the client drops only the last of several replies
    replies = [message for message in body.messages if message.role == "assistant"]
    continued = next((reply for reply in replies if reply.id == body.message_id), None)
    if continued is None and replies and body.messages[-1] is replies[-1]:
        continued = replies[-1]

    if continued is not None and not is_regenerating:
        if answers := _answers_in(continued, exchange):
            return _stream(exchange, chat, await chat.answer(answers), continued.id)
    elif body.messages and body.messages[-1].role == "user":
        unsent = {}
        with suppress(Refusal):  # or that reply would spoil every later request
            unsent = _answers_in(replies[-1], exchange) if replies else {}
        return _stream(exchange, chat, await chat.take(_typed_in(body, exchange), unsent))
    raise Refusal(
        400, "The last message must be the user's, or hold answers to approvals or a client's results."
    )


async def resume_ai_sdk(exchange: Exchange) -> Response:
    """Tell a chat's last reply again from its start, and go on with it. Gives 204 if it has none.

    A finished one is told too, since nothing says how much of it the client has. It replaces that, by its id.
    """
    chat = Chat(await exchange.session())
    reply = await chat.latest()
    return Response(status_code=204, headers=HEADERS) if reply is None else _stream(exchange, chat, reply)


async def get_ai_sdk_messages(exchange: Exchange) -> Response:
    """Give a chat's messages as `useChat` takes them. A chat that has not begun has none."""
    chat = Chat(await exchange.session())
    latest = await chat.latest()
    turns, questions = await chat.history.past_turns()
    messages = []
    for turn in turns:
        reply_id = "elsai-first-reply"
        if (prompt := turn.prompt) is not None:
            parts = list(map(_part_for, as_attached(prompt.content)))
            messages.append({"id": prompt.client_id or prompt.id, "role": "user", "parts": parts})
            reply_id = f"{prompt.id}-reply"
        if latest is not None and turn is turns[-1]:
            reply_id = _id_of(latest)
        parts = (
            [_queued(is_waiting=True)] if turn.is_queued else _parts_of_a_reply(turn.happenings, questions)
        )
        if parts:
            messages.append({"id": reply_id, "role": "assistant", "parts": parts})
    return json_response(messages)


ENDPOINTS = (
    Endpoint("POST", "/agents/{agent}/ai-sdk", run_ai_sdk, {200: EVENTS}, AiSdkBody),
    Endpoint("GET", "/agents/{agent}/ai-sdk/{session}/stream", resume_ai_sdk, {200: EVENTS, 204: ""}),
    Endpoint(
        "GET", "/agents/{agent}/ai-sdk/{session}/messages", get_ai_sdk_messages, {200: list[_UiMessage]}
    ),
)


# Parsing


def _typed_in(body: AiSdkBody, exchange: Exchange) -> UserMessage:
    """Read the last message. With no key, a regenerate is known by its reply's id, which it has only once."""
    *earlier, last = body.messages
    exchange.require_room_for("The message", len(last.parts))
    blocks = [block for part in _parts_in(last, dict[str, Any]) for block in _blocks_of(part)]
    request_id = exchange.key
    if body.trigger == "regenerate-message":
        intent = Intent.REGENERATE
        request_id = request_id or (None if body.message_id == last.id else body.message_id)
    else:
        intent = Intent.DROP_THE_REST if body.message_id == last.id else Intent.FOLLOW
    earlier_ids = {message.id for message in earlier} if body.message_id is not None else set()
    return UserMessage(message_id_of(last.id), chat_message_of(blocks), intent, request_id, earlier_ids)


def _parts_in(message: _UiMessage, shape: Any) -> list[Any]:
    try:
        return msgspec.json.decode(message.parts, type=list[shape])
    except (ValueError, RecursionError) as error:
        raise Refusal(
            400, f"The parts of message {message.id!r:.60} are not valid: {error!s:.300}."
        ) from None


def _answers_in(reply: _UiMessage, exchange: Exchange) -> dict[str, object]:
    parts = _parts_in(reply, _ReplyPart)
    approvals = [
        part.approval
        for part in parts
        if part.state == "approval-responded" and part.approval and part.approval.approved is not None
    ]
    exchange.require_room_for("What came with the approvals", len(msgspec.json.encode(approvals)))
    return {each.id: each.approved or denial_for(each.reason) for each in approvals} | _results_in(parts)


def _results_in(parts: list[_ReplyPart]) -> dict[str, object]:
    """Give the client's new results. Those that the log has were sent back to it as `providerExecuted`."""
    results: dict[str, object] = {}
    for part in parts:
        if is_a_clients_call(part.tool_call_id) and not part.provider_executed:
            if part.state == "output-available":
                results[str(part.tool_call_id)] = {"result": part.output}
            elif part.state == "output-error":
                results[str(part.tool_call_id)] = {"error": part.error_text or ""}
    return results


def _blocks_of(part: dict[str, Any]) -> list[Json]:
    """Any other part, such as the app's own data, reaches the model as JSON."""
    match part:
        case {"type": "text", "text": str(text)}:
            return [{"text": text}]
        case {"type": "file"}:
            return blocks_for_url(part.get("mediaType"), part.get("url"), part.get("filename"))
    return [{"text": to_json(part)}]


# Rendering


def _id_of(reply: Reply) -> str:
    return f"elsai-reply-{reply.key}"


def _part_for(block: Json) -> _Chunk:
    if "part" in block:
        return dict(block["part"])
    media = block.get("image") or block.get("document")
    if media is None:
        return {"type": "text", "text": block.get("text", "")}
    media_type = media_type_of(media)
    named = {"filename": media["name"]} if "name" in media else {}
    url = f"data:{media_type};base64,{base64_of(media)}"
    return {"type": "file", "mediaType": media_type, "url": url, **named}


def _parts_of_a_reply(happenings: Iterable[Happening], questions: list[dict[str, Any]]) -> list[_Chunk]:
    """Give the parts that a client would have made of these, had they been streamed."""
    parts: list[_Chunk] = []
    calls: dict[str, _Chunk] = {}
    writer = _Reply()
    chunks = [chunk for happening in happenings for chunk in writer.chunks_of(happening)]
    for chunk in (*chunks, *writer.calls_for_the_client()):
        kind = chunk.pop("type")
        if kind == "start-step":
            parts.append({"type": "step-start"})
        elif kind == "text-delta":
            parts.append({"type": "text", "text": chunk["delta"], "state": "done"})
        elif kind == "tool-input-available":
            parts.append({"type": f"tool-{chunk.pop('toolName')}", "state": "input-available", **chunk})
            calls[chunk["toolCallId"]] = parts[-1]
        elif kind.startswith("tool-output-") and chunk["toolCallId"] in calls:
            calls[chunk["toolCallId"]] |= {"state": kind.removeprefix("tool-"), **chunk}
    for part in calls.values():
        if part["state"] == "output-denied":  # which the SDK's types never have without one
            part["approval"] = {"id": part["toolCallId"], "approved": False}
    for question in questions:
        if question.get("call_id") in calls:
            calls[question["call_id"]] |= {"state": "approval-requested", "approval": {"id": question["id"]}}
    return parts


def _stream(exchange: Exchange, chat: Chat, reply: Reply, message_id: str | None = None) -> Response:
    cut_short = frame({"type": "error", "errorText": CUT_SHORT}) + _END
    frames = _frames(chat, reply, message_id or _id_of(reply))
    return exchange.stream(frames, cut_short, {"x-vercel-ai-ui-message-stream": "v1"})


async def _frames(chat: Chat, reply: Reply, message_id: str) -> AsyncGenerator[bytes, None]:
    yield frame({"type": "start", "messageId": message_id})
    if reply.is_queued:
        yield frame(_queued(is_waiting=True))
        if not await chat.wait_for_its_turn(reply):
            yield frame({"type": "finish", "finishReason": "other"}) + _END
            return
    if reply.was_queued:
        yield frame(_queued(is_waiting=False))
    writer = _Reply()
    async with aclosing(chat.moments(reply)) as moments:
        async for moment in moments:
            for happening in moment.happenings:
                yield b"".join(map(frame, writer.chunks_of(happening)))
            if moment.result is not None:
                yield b"".join(map(frame, writer.end(moment.result, moment.waiting_calls))) + _END


def _queued(*, is_waiting: bool) -> _Chunk:
    return {"type": "data-queued", "id": "queued", "data": {"waiting": is_waiting}}


class _Reply:
    """The assistant's message. Text after a call's result begins a new step, as a model's next reply does."""

    def __init__(self) -> None:
        self._open_text: str | None = None
        self._is_in_a_step = False
        self._has_had_a_result = False
        self._for_the_client: dict[str, Called] = {}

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
            case Called() if is_a_clients_call(happening.id):
                self._for_the_client[happening.id] = happening
            case Called():
                yield from self._begin_step()
                yield _input_of(happening) | {"providerExecuted": True}
            case Returned():
                if (call := self._for_the_client.pop(happening.call_id, None)) is not None:
                    yield from self._be_in_a_step()
                    yield _input_of(call) | {"providerExecuted": True}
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

    def calls_for_the_client(self) -> Iterator[_Chunk]:
        """Tell of those that lack a result. They come last, since a client runs each that it is told of."""
        for call in self._for_the_client.values():
            yield from self._be_in_a_step()
            yield _input_of(call)

    def end(self, result: dict[str, Any], waiting_calls: tuple[str, ...]) -> Iterator[_Chunk]:
        yield from self._end_text()
        if result["stop_reason"] in ("sleeping", "interrupt", "suspended"):
            yield from self.calls_for_the_client()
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

    def _be_in_a_step(self) -> Iterator[_Chunk]:
        """A client sends only the approvals of the last step, so a call beside one must not begin another."""
        if not self._is_in_a_step:
            yield from self._begin_step()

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


def _input_of(call: Called) -> _Chunk:
    return {"type": "tool-input-available", "toolCallId": call.id, "toolName": call.name, "input": call.input}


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
