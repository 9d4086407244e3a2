"""AG-UI 1.0, which CopilotKit and others speak.

A client resends its whole thread. Only its last user message, or its answers, are taken from that. Sending
the same again is how it reconnects: the run is then told again from that point.
"""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.responses import Response

from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Json, result_text
from elsai.core.data.verdicts import Replace, Respond
from elsai.server._conversations.following import Moment, failure_in, stand_in_for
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
    Said,
)
from elsai.server._conversations.submitting import Receipt, Submitter
from elsai.server._http.exchange import CUT_SHORT, Exchange
from elsai.server._http.openapi import EVENTS, Endpoint
from elsai.server._http.responses import frame
from elsai.server._protocols.inputs import attachment_of, key_of, message_of

_Event = dict[str, Any]
_OWN_ID = re.compile(r"elsai-(\d{1,18})\b")


class _Answer(msgspec.Struct, rename="camel"):
    interrupt_id: str
    status: str
    payload: Any = None


class AgUiBody(msgspec.Struct, rename="camel"):
    """AG-UI's RunAgentInput. Its state, context and tools are the client's word, and are not used."""

    thread_id: str
    run_id: str
    messages: list[dict[str, Any]]
    resume: list[_Answer] | None = None


async def run_ag_ui(exchange: Exchange) -> Response:
    """Run a thread's last user message, or answer its interrupts, and stream AG-UI's events."""
    body = await exchange.body(AgUiBody)
    session = exchange.session(body.thread_id)
    receipt = await _submit(body, session)
    cut_short = frame({"type": "RUN_ERROR", "message": CUT_SHORT, "code": "cut_short"})
    return exchange.stream(_frames(session.follow(*receipt), receipt.seq, body), cut_short)


ENDPOINTS = (Endpoint("POST", "/agents/{agent}/ag-ui", run_ag_ui, {200: EVENTS}, AgUiBody),)


def _answer_in(entry: _Answer) -> object:
    match entry.status, entry.payload:
        case "cancelled", _:
            return False
        case "resolved", {"approved": True, "editedArgs": dict(arguments)}:
            return Replace(arguments)
        case "resolved", bool(approved) | {"approved": bool(approved)}:
            return approved
        case "resolved", {"value": value}:
            return Respond(value)
    raise Refusal(400, 'A resume is cancelled, or is resolved with a payload such as {"approved": true}.')


async def _submit(body: AgUiBody, session: ServedSession) -> Receipt:
    if body.resume:
        answers = {entry.interrupt_id: _answer_in(entry) for entry in body.resume}
        return await Submitter(session).answer(answers, may_be_resent=True)
    last = next((message for message in reversed(body.messages) if message.get("role") == "user"), None)
    content = None if last is None else last.get("content")
    if last is None or not isinstance(content, str | list):
        raise Refusal(400, "There is no user message to answer.")
    message = message_of(content if isinstance(content, str) else list(map(_block_of, content)))
    return await Submitter(session, key_of(last.get("id"), message)).prompt(message)


def _block_of(part: object) -> Json:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"text": text}
        case {"source": {"type": "data", "value": data, "mimeType": kind}} | {"data": data, "mimeType": kind}:
            return attachment_of(kind, data)
    return attachment_of(None, None)


async def _frames(
    moments: AsyncGenerator[Moment, None], after: int, body: AgUiBody
) -> AsyncGenerator[bytes, None]:
    run = {"threadId": body.thread_id, "runId": body.run_id}
    thread = _Thread(body.messages, after)
    yield b"".join(map(frame, [{"type": "RUN_STARTED", **run}, *thread.forget_what_is_told_again()]))
    async with aclosing(moments):
        async for moment in moments:
            for happening in moment.happenings:
                yield b"".join(map(frame, thread.events_of(happening)))
            if moment.result is not None:
                last_words = thread.end(moment.result, moment.waiting_calls)
                yield b"".join(map(frame, [*last_words, _ending_of(moment.result, run)]))


def _ending_of(result: dict[str, Any], run: dict[str, str]) -> _Event:
    stop_reason = result["stop_reason"]
    if (failure := failure_in(result)) is not None:
        return {"type": "RUN_ERROR", "message": failure, "code": stop_reason}
    outcome: _Event = {"type": "cancelled" if stop_reason == "cancelled" else "success"}
    if result["interrupts"]:
        outcome = {"type": "interrupt", "interrupts": list(map(_interrupt_of, result["interrupts"]))}
    usage = {key: result["usage"][key] for key in ("inputTokens", "outputTokens", "totalTokens")}
    output = {} if result["output"] is None else {"result": result["output"]}
    return {"type": "RUN_FINISHED", **run, "outcome": outcome, "usage": [usage], **output}


def _interrupt_of(question: dict[str, Any]) -> _Event:
    if "call_id" not in question:
        return {"id": question["id"], "reason": "waiting", "message": "Somebody else has to answer."}
    expiry = {} if question["expires"] is None else {"expiresAt": question["expires"]}
    return {
        "id": question["id"],
        "reason": "tool_call",
        "toolCallId": question["call_id"],
        "message": question["reason"],
        **expiry,
    }


class _Thread:
    """The messages that the client has. Only a snapshot of them all can take one back."""

    def __init__(self, messages: list[dict[str, Any]], after: int) -> None:
        self._messages = [message for message in messages if not _is_later(message, after)]
        self._has_forgotten = len(self._messages) < len(messages)
        self._earlier_results = {str(each.get("id")) for each in self._messages if each.get("role") == "tool"}
        self._open_text: str | None = None

    def forget_what_is_told_again(self) -> Iterator[_Event]:
        if self._has_forgotten:
            yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}

    def events_of(self, happening: Happening) -> Iterator[_Event]:
        match happening:
            case Piece(message_id, text):
                yield from self._add_text(message_id, text)
            case Said(message_id, text, rest):
                yield from self._add_text(message_id, rest)
                yield from self.end_text()
                self._messages.append({"id": message_id, "role": "assistant", "content": text})
            case Discarded():
                yield from self.end_text()
                yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}
            case Called():
                yield from self._call(happening)
            case Returned(message_id, call_id, content):
                yield from self._give_result(message_id, call_id, result_text({"content": content}))
            case Progressed(call_id, progress):
                yield {"type": "CUSTOM", "name": "progress", "value": {"toolCallId": call_id, **progress}}
            case Prompted():
                pass  # the client has its own

    def end_text(self) -> Iterator[_Event]:
        if self._open_text is not None:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._open_text}
            self._open_text = None

    def end(self, result: dict[str, Any], waiting_calls: tuple[str, ...]) -> Iterator[_Event]:
        yield from self.end_text()
        for call_id in waiting_calls:
            yield from self._give_result(
                _stand_in_id(call_id), call_id, to_json(stand_in_for(call_id, result))
            )
        if result["stop_reason"] == "sleeping":
            yield {"type": "CUSTOM", "name": "sleeping", "value": {"wakeAt": result["wake_at"]}}

    def _give_result(self, message_id: str, call_id: str, text: str) -> Iterator[_Event]:
        """It takes the place of what has stood in for it."""
        if (stand_in := _stand_in_id(call_id)) in self._earlier_results:
            self._messages = [message for message in self._messages if message.get("id") != stand_in]
            yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}
        message = {"toolCallId": call_id, "role": "tool", "content": text}
        self._messages.append({"id": message_id, **message})
        yield {"type": "TOOL_CALL_RESULT", "messageId": message_id, **message}

    def _add_text(self, message_id: str, text: str) -> Iterator[_Event]:
        if self._open_text is None:
            self._open_text = message_id
            yield {"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"}
        if text:
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": message_id, "delta": text}

    def _call(self, call: Called) -> Iterator[_Event]:
        function = {"name": call.name, "arguments": to_json(call.input)}
        calls = [{"id": call.id, "type": "function", "function": function}]
        self._messages.append({"id": call.id, "role": "assistant", "toolCalls": calls})
        yield {
            "type": "TOOL_CALL_START",
            "toolCallId": call.id,
            "toolCallName": call.name,
            "parentMessageId": call.id,
        }
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": function["arguments"]}
        yield {"type": "TOOL_CALL_END", "toolCallId": call.id}


def _stand_in_id(call_id: str) -> str:
    return f"{call_id}-waiting"


def _is_later(message: dict[str, Any], after: int) -> bool:
    own = _OWN_ID.match(str(message.get("id")))
    return own is not None and int(own[1]) > after
