"""AG-UI 1.0, which CopilotKit and others speak.

A client resends its whole thread. Only its last user message, and its answers, are taken from that. It has
no word for what it wants: with part of the reply it is reconnecting, and with none it wants another.
"""

import re
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Any, NamedTuple

import msgspec
from starlette.responses import Response

from elsai._util.sequences import common_start
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Json, LoggedMessage, result_text
from elsai.core.data.metrics import Tally
from elsai.core.data.verdicts import Replace, Respond
from elsai.core.loop.common import Spending, count_spending
from elsai.server._conversations.chat import Chat, Intent, Reply, UserMessage
from elsai.server._conversations.chat_history import stand_in_id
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
from elsai.server._http.responses import decoded, frame
from elsai.server._protocols.files import blocks_for_file, blocks_for_url
from elsai.server._protocols.inputs import chat_message_of, denial_for, message_id_of

_Event = dict[str, Any]
_OWN_ID = re.compile(r"elsai-(\d{1,18})\b")
_CONTENT = msgspec.json.Decoder(str | list[dict[str, Any]])
_NOTICE_ID = "elsai-queued"
_NOTICE = "Your message is waiting its turn."


class _Answer(msgspec.Struct, rename="camel"):
    interrupt_id: str
    status: str
    payload: Any = None


class _ThreadMessage(msgspec.Struct, rename="camel"):
    """Its content is read only if it is needed, since a long thread's is mostly old photos."""

    id: str
    role: str
    content: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"null"))
    tool_call_id: str | None = None
    error: Any = None

    @property
    def result_for(self) -> str | None:
        """The call that the client has run, if this is its own message with the result."""
        is_its_own = self.role == "tool" and _OWN_ID.match(self.id) is None
        return self.tool_call_id if is_its_own and is_a_clients_call(self.tool_call_id) else None


class AgUiBody(msgspec.Struct, rename="camel"):
    """AG-UI's RunAgentInput. Its state, context and tools are the client's word, and are not used."""

    thread_id: str
    run_id: str
    messages: list[_ThreadMessage]
    resume: list[_Answer] | None = None


class _AsSent(msgspec.Struct):
    messages: list[msgspec.Raw]


class _Held(NamedTuple):
    """A message that the client has, as the `data` for a snapshot. A result has its `call_id`."""

    id: str
    role: str
    data: object
    result_for: str | None = None
    call_id: str | None = None

    @property
    def seq(self) -> int | None:
        """Where the log has it, if it is the assistant's or a result."""
        own = None if self.role == "user" else _OWN_ID.match(self.id)
        return None if own is None else int(own[1])


async def run_ag_ui(exchange: Exchange) -> Response:
    """Run, edit or regenerate the last user message, or answer interrupts, and stream the reply.

    The `threadId` is the session's id, and each request needs a `runId` of its own. The client's `state`,
    `context` and `tools` are not used. `usage` counts only the model calls that ended during this request.

    - To reconnect, run the agent again. That gives the last message's run from its start, or retries it if it
      has failed.
    - To regenerate, drop the messages after the user's, and run the agent. Cancel an unfinished run first, or
      this reconnects.
    - Answer an interrupt with the payload `{"approved": true}`, or with false and a `reason`. The operator
      may add `editedArgs`, or give a workflow a `value`. With a new message, or after its `expiresAt`, resume
      it as `cancelled`. One whose reason is `waiting` is for somebody else: afterwards, resume it with any
      answer.
    - A client's tool is a call that the run leaves with no result. Add a `tool` message, with its `error` if
      it has failed, and run the agent again.
    - A message that must wait its turn gets the custom event `queued`, and until then a reply with the id
      `elsai-queued`. Behind a paused or sleeping run the stream ends there, so run the agent again later.
    - A run that sleeps ends with the custom event `sleeping`, which has `wakeAt`. Each call that waits has
      the result `{"status": "waiting", "until": …}` until the agent is run again.
    """
    text = await exchange.chat_body()
    body = decoded(text, AgUiBody)
    chat = Chat(await exchange.session(body.thread_id))
    reply = await _submit(body, chat, exchange)
    as_sent = zip(body.messages, decoded(text, _AsSent).messages, strict=True)
    thread = _Thread(
        [_Held(each.id, each.role, data, each.result_for, each.tool_call_id) for each, data in as_sent]
    )
    run = {"threadId": body.thread_id, "runId": body.run_id}
    cut_short = frame({"type": "RUN_ERROR", "message": CUT_SHORT, "code": "cut_short"})
    return exchange.stream(_frames(chat, reply, thread, run), cut_short)


ENDPOINTS = (Endpoint("POST", "/agents/{agent}/ag-ui", run_ag_ui, {200: EVENTS}, AgUiBody),)


# Parsing


async def _submit(body: AgUiBody, chat: Chat, exchange: Exchange) -> Reply:
    """Take the last user message, the answers, or both.

    A client must answer its interrupts with whatever it sends next, and after an error once more.
    """
    exchange.require_room_for("The resume", len(msgspec.json.encode(body.resume)))
    answers = {entry.interrupt_id: _answer_in(entry) for entry in body.resume or ()}
    answers |= {each.result_for: _result_in(each) for each in body.messages if each.result_for is not None}
    users = [message for message in body.messages if message.role == "user"]
    if not users:
        if answers:
            return await chat.answer(answers)
        raise Refusal(400, "There is no user message to answer.")

    last = users[-1]
    ends_the_thread = last is body.messages[-1]
    is_only_answering = bool(answers) and not (ends_the_thread and len(body.messages) > 1)
    try:
        message = _message_in(last, exchange)
    except Refusal:
        if is_only_answering:
            return await chat.answer(answers)
        raise
    if is_only_answering and not await chat.knows(last.id, message):
        return await chat.answer(answers)
    intent = Intent.RUN_AGAIN if ends_the_thread else Intent.GO_ON
    earlier_ids = {each.id for each in users[:-1]}
    return await chat.take(
        UserMessage(message_id_of(last.id), message, intent, body.run_id, earlier_ids), answers
    )


def _answer_in(entry: _Answer) -> object:
    match entry.status, entry.payload:
        case ("cancelled", {"reason": reason}) | ("resolved", {"approved": False, "reason": reason}):
            return denial_for(reason)
        case "cancelled", _:
            return False
        case "resolved", {"approved": True, "editedArgs": dict(arguments)}:
            return Replace(arguments)
        case "resolved", bool(approved) | {"approved": bool(approved)}:
            return approved
        case "resolved", {"value": value}:
            return Respond(value)
    raise Refusal(400, 'A resume is cancelled, or is resolved with a payload such as {"approved": true}.')


def _result_in(message: _ThreadMessage) -> object:
    if message.error:
        return {"error": message.error if isinstance(message.error, str) else to_json(message.error)}
    try:
        return {"result": msgspec.json.decode(message.content)}
    except (ValueError, RecursionError):
        return {"error": "The client's result cannot be read."}


def _message_in(message: _ThreadMessage, exchange: Exchange) -> LoggedMessage:
    exchange.require_room_for("The message", len(message.content))
    try:
        content = _CONTENT.decode(message.content)
    except (ValueError, RecursionError):
        raise Refusal(400, "There is no user message to answer: its content is text or parts.") from None
    if isinstance(content, str):
        return chat_message_of([{"text": content}])
    return chat_message_of([block for part in content for block in _blocks_of(part)])


def _blocks_of(part: dict[str, Any]) -> list[Json]:
    """Any other part reaches the model as JSON."""
    metadata = part.get("metadata")
    name = part.get("filename") or (metadata.get("filename") if isinstance(metadata, dict) else None)
    match part:
        case {"type": "text", "text": str(text)}:
            return [{"text": text}]
        case {"source": {"type": "data", "value": data, "mimeType": kind}} | {"data": data, "mimeType": kind}:
            return blocks_for_file(kind, data, name)
        case {"source": dict(source)}:
            return blocks_for_url(source.get("mimeType"), source.get("value"), name)
        case {"type": "binary"}:
            return blocks_for_url(part.get("mimeType"), part.get("url"), name)
    return [{"text": to_json(part)}]


# Rendering


async def _frames(
    chat: Chat, reply: Reply, thread: "_Thread", run: dict[str, str]
) -> AsyncGenerator[bytes, None]:
    def written(events: Iterable[_Event]) -> bytes:
        return b"".join(map(frame, events))

    is_behind = reply.was_queued or thread.has_loose_ends()
    yield written([{"type": "RUN_STARTED", **run}, *thread.forget_what_is_told_again(reply)])
    has_its_turn = True
    if reply.is_queued:
        yield written([{"type": "CUSTOM", "name": "queued", "value": {}}, *thread.show_the_notice()])
        has_its_turn = await chat.wait_for_its_turn(reply)
    if is_behind:
        replies = await chat.history.replies_to(thread.ids_of_prompts())
        yield written(thread.catch_up_with(replies, keeps_the_notice=not has_its_turn))
    if not has_its_turn:
        yield written([{"type": "RUN_FINISHED", **run, "outcome": {"type": "success"}}])
        return

    spent = Tally()
    async with aclosing(chat.moments(reply)) as moments:
        async for moment in moments:
            if isinstance(moment.event, Spending) and moment.event.seq > reply.paid_until:
                count_spending(spent, moment.event)
            for happening in moment.happenings:
                if frames := written(thread.events_of(happening)):
                    yield frames
            if moment.result is not None:
                last_words = thread.end(moment.result, moment.waiting_calls)
                yield written([*last_words, _ending_of(moment.result, run, spent)])


def _ending_of(result: dict[str, Any], run: dict[str, str], spent: Tally) -> _Event:
    """Give the last event. Its usage is this request's alone, so that no tokens are reported twice."""
    stop_reason = result["stop_reason"]
    if (failure := failure_in(result)) is not None:
        return {"type": "RUN_ERROR", "message": failure, "code": stop_reason}
    outcome: _Event = {"type": "cancelled" if stop_reason == "cancelled" else "success"}
    if result["interrupts"]:
        outcome = {"type": "interrupt", "interrupts": list(map(_interrupt_of, result["interrupts"]))}
    tokens = spent.usage
    usage = {key: tokens[key] for key in ("inputTokens", "outputTokens", "totalTokens")}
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

    def __init__(self, messages: list[_Held]) -> None:
        self._messages = messages
        self._stand_ins: set[str] = set()
        self._open_text: str | None = None

    def ids_of_prompts(self) -> list[str]:
        return [each.id for each in self._messages if each.role == "user"]

    def has_loose_ends(self) -> bool:
        """Whether a run before the last user message was still waiting when the client last heard of it."""
        earlier = self._messages[: self._end_of_the_prompt()]
        calls = {each.id for each in earlier if each.seq is not None and each.id.endswith("-call")}
        answered = {each.call_id for each in earlier if not _is_a_stand_in(each)}
        return not calls <= answered or any(each.id == _NOTICE_ID for each in earlier)

    def forget_what_is_told_again(self, reply: Reply) -> Iterator[_Event]:
        end = self._end_of_the_prompt()
        after = 0 if reply.is_whole else reply.receipt.seq
        kept = [each for each in self._messages[end:] if each.id != _NOTICE_ID and (each.seq or 0) <= after]
        self._stand_ins = {each.id for each in kept if _is_a_stand_in(each)}
        if end + len(kept) < len(self._messages):
            yield self._replace_with(self._messages[:end] + kept)

    def show_the_notice(self) -> Iterator[_Event]:
        """Say that a message waits its turn.

        It is said as a message, so that any client shows it, and so that to run again is not to regenerate.
        """
        yield from self._drop(_NOTICE_ID)
        yield from self._add_text(_NOTICE_ID, _NOTICE)
        yield from self.end_text()
        self._hold({"id": _NOTICE_ID, "role": "assistant", "content": _NOTICE})

    def catch_up_with(
        self, replies: dict[str, list[Happening]], *, keeps_the_notice: bool
    ) -> Iterator[_Event]:
        """Give each earlier message the reply that the log has by now.

        A snapshot moves no message that the client has, so a first one takes out those that are to move.
        """
        end = self._end_of_the_prompt()
        had, self._messages = self._messages, []
        is_told_again = False
        for held in had[: end - 1]:
            if held.role == "user":
                is_told_again = held.id in replies
            is_in_the_log = held.seq is not None or held.result_for is not None
            if held.id != _NOTICE_ID and not (is_told_again and is_in_the_log):
                self._messages.append(held)
            for happening in replies.pop(held.id, ()):
                list(self.events_of(happening))  # only for the messages that they leave
        rest = [each for each in had[end - 1 :] if keeps_the_notice or each.id != _NOTICE_ID]
        messages = list({each.id: each for each in self._messages + rest}.values())
        in_place = common_start((each.id for each in had), (each.id for each in messages))
        yield self._replace_with(messages[:in_place])
        yield self._replace_with(messages)

    def events_of(self, happening: Happening) -> Iterator[_Event]:
        match happening:
            case Piece(message_id, text):
                yield from self._add_text(message_id, text)
            case Said(message_id, text, rest):
                yield from self._add_text(message_id, rest)
                yield from self.end_text()
                self._hold({"id": message_id, "role": "assistant", "content": text})
            case Discarded():
                yield from self.end_text()
                yield self._replace_with(self._messages)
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
                stand_in_id(call_id), call_id, to_json(stand_in_for(call_id, result))
            )
        if result["stop_reason"] == "sleeping":
            yield {"type": "CUSTOM", "name": "sleeping", "value": {"wakeAt": result["wake_at"]}}

    def _give_result(self, message_id: str, call_id: str, text: str) -> Iterator[_Event]:
        """It takes the place of what has stood in for it, or of the client's own message."""
        for own in [each.id for each in self._messages if each.result_for == call_id]:
            yield from self._drop(own)
        if (stand_in := stand_in_id(call_id)) in self._stand_ins:
            yield from self._drop(stand_in)
        message = {"toolCallId": call_id, "role": "tool", "content": text}
        self._hold({"id": message_id, **message})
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
        self._hold({"id": call.id, "role": "assistant", "toolCalls": calls})
        yield {
            "type": "TOOL_CALL_START",
            "toolCallId": call.id,
            "toolCallName": call.name,
            "parentMessageId": call.id,
        }
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": function["arguments"]}
        yield {"type": "TOOL_CALL_END", "toolCallId": call.id}

    def _end_of_the_prompt(self) -> int:
        users = (place for place, each in enumerate(self._messages, start=1) if each.role == "user")
        return max(users, default=0)

    def _hold(self, message: dict[str, Any]) -> None:
        self._messages.append(_Held(message["id"], message["role"], message))

    def _drop(self, message_id: str) -> Iterator[_Event]:
        if any(each.id == message_id for each in self._messages):
            yield self._replace_with([each for each in self._messages if each.id != message_id])

    def _replace_with(self, messages: list[_Held]) -> _Event:
        self._messages = messages
        return {"type": "MESSAGES_SNAPSHOT", "messages": [each.data for each in messages]}


def _is_a_stand_in(held: _Held) -> bool:
    return held.role == "tool" and held.id.endswith(stand_in_id(""))
