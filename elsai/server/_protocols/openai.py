"""OpenAI's Chat Completions, which chat front ends speak. A model is an agent, and a reply is only text."""

import os
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any, NamedTuple, TypedDict

from starlette.responses import Response

from elsai.agent._agent import session_of
from elsai.core.data.frozen import to_json
from elsai.core.data.metrics import Tally, metrics_of
from elsai.core.loop.common import Spending, count_spending
from elsai.server._conversations.chat import Chat, Reply
from elsai.server._conversations.one_off import OneOff
from elsai.server._conversations.plain_chat import COME_BACK, HOW_TO_ANSWER, PlainChat, PlainMessage
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.shown import Discarded, Happening, Piece, Said
from elsai.server._conversations.words import answer_in, failure_in, notice_in, own_questions_in
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint, Errors
from elsai.server._http.responses import decoded, frame, json_response
from elsai.server._protocols.inputs import chat_message_of
from elsai.server._protocols.openai_request import (
    BadParameter,
    History,
    OpenAiBody,
    as_one_message,
    asks_for_json,
    blocks_in,
    parameters_not_applied,
    size_of,
)
from elsai.server._protocols.optional import Setup

_SESSION_HEADER = "X-Session-Id"
_END = b"data: [DONE]\n\n"
_VOID = "[The text above was cut off, and does not count.]"
_QUEUED = "Your message is waiting its turn, behind a run that waits."
_CUT_SHORT = "The stream was cut short, and the run goes on."
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAiRefusal(TypedDict):
    """The `error` has a message, a type, a param and a code."""

    error: dict[str, str | None]


def endpoints(setup: Setup) -> list[Endpoint]:
    """Give the routes."""
    started = int(time.time())

    def model_named(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "elsai"}

    async def list_models(exchange: Exchange) -> Response:
        """List the agents, as OpenAI's models."""
        return json_response({"object": "list", "data": list(map(model_named, exchange.service.agents))})

    async def get_model(exchange: Exchange) -> Response:
        """Give one agent, as OpenAI's model."""
        return json_response(model_named(_checked_model(exchange, exchange.request.path_params["agent"])))

    async def complete_chat(exchange: Exchange) -> Response:
        """Run the last message in the session that a header names, or else the history in a new log."""
        return await _complete(exchange, _session_in(exchange, setup.session_header))

    errors = Errors(OpenAiRefusal, _refusal_response)
    headers = (("header", setup.session_header, "string"), ("header", "Idempotency-Key", "string"))
    return [
        Endpoint("GET", "/v1/models", list_models, {200: dict}, errors=errors),
        Endpoint("GET", "/v1/models/{agent}", get_model, {200: dict}, errors=errors),
        Endpoint(
            "POST", "/v1/chat/completions", complete_chat, {200: dict}, OpenAiBody, headers, errors=errors
        ),
    ]


# Parsing


class _Taken(NamedTuple):
    """A request that the session of this `name` has taken. It has a `plain` chat if the client named that."""

    name: str
    chat: Chat
    reply: Reply
    plain: PlainChat | None = None


async def _complete(exchange: Exchange, session: str | None) -> Response:
    text = await exchange.chat_body()
    body = decoded(text, OpenAiBody)
    exchange.require_room_for("What is beside the messages", len(text) - size_of(body.messages))
    not_applied = parameters_not_applied(text)
    output = session_of(exchange.service.agents[_checked_model(exchange, body.model)]).definition.output
    wants_json = asks_for_json(body.response_format, output)
    history = History(body.messages)
    if session is None:
        exchange.require_room_for("With no session, a history is one prompt, and this", len(text))
        taken = await _take_alone(exchange, body, history)
    else:
        taken = await _take_in(session, exchange, body, history)

    completion = _Completion(taken, body, not_applied, is_typed=output is not None, wants_json=wants_json)
    headers = {_SESSION_HEADER: taken.name} if session is None else {}
    if body.stream:
        return exchange.stream(completion.frames(), frame(_error(503, _CUT_SHORT, "cut_short")), headers)
    response = await exchange.unless_abandoned(completion.whole())
    response.headers.update(headers)
    return response


def _checked_model(exchange: Exchange, name: str) -> str:
    if name not in exchange.service.agents:
        raise BadParameter("model", f"There is no agent {name!r:.100}.", "model_not_found", 404)
    return name


def _session_in(exchange: Exchange, header: str) -> str | None:
    headers = exchange.request.headers
    given = headers.get(header) or headers.get(_SESSION_HEADER)
    try:
        return given.encode("latin-1").decode() if given else None
    except UnicodeDecodeError:
        raise Refusal(400, "A session id in a header must be in UTF-8.") from None


def _is_resent(exchange: Exchange) -> bool:
    """OpenAI's clients count their tries in this header."""
    return exchange.request.headers.get("x-stainless-retry-count", "0") != "0"


async def _take_alone(exchange: Exchange, body: OpenAiBody, history: History) -> _Taken:
    message = chat_message_of(as_one_message([*history.system, *history.earlier, history.last]))
    one_off = OneOff(exchange.service, exchange.person, body.model)
    name, served, reply = await one_off.begin(
        message, exchange.key, body.user, is_resent=_is_resent(exchange)
    )
    return _Taken(name, Chat(served), reply)


async def _take_in(session: str, exchange: Exchange, body: OpenAiBody, history: History) -> _Taken:
    new = [*history.system, history.last]
    exchange.require_room_for("The message", size_of(new))
    message = chat_message_of(as_one_message(new))
    first_block, *others = blocks_in(history.last)
    typed = PlainMessage(
        message,
        answer=None if others else answer_in(first_block.get("text", "")),
        place=history.place,
        replies=history.replies(),
        is_the_first=not history.earlier and exchange.request.headers.get("x-whole-history") == "true",
        key=exchange.key,
        is_resent=_is_resent(exchange),
    )
    plain = PlainChat(exchange.session(session, agent=body.model))
    return _Taken(session, plain.chat, await plain.take(typed), plain)


# Rendering


def _error(status: int, message: str, code: str | None = None, param: str | None = None) -> OpenAiRefusal:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def _refusal_response(refusal: Refusal) -> Response:
    """Unless told not to, OpenAI's clients try a 409 or a 500 again, which could run a tool twice."""
    code, param = (refusal.code, refusal.param) if isinstance(refusal, BadParameter) else (None, None)
    message = str(refusal).encode(errors="backslashreplace").decode()
    headers = {**refusal.headers, "X-Should-Retry": "true" if "Retry-After" in refusal.headers else "false"}
    return json_response(_error(refusal.status, message, code, param), refusal.status, headers)


class _Completion:
    """The reply to one request. Each thing that the assistant says is a paragraph, unless it `is_typed`."""

    def __init__(
        self, taken: _Taken, body: OpenAiBody, not_applied: list[str], *, is_typed: bool, wants_json: bool
    ) -> None:
        self._taken = taken
        self._body = body
        self._not_applied = not_applied
        self._is_typed = is_typed
        self._wants_json = wants_json
        self._head = {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": body.model,
        }
        self._has_text = False
        self._is_in_a_paragraph = False
        self._spent = Tally()
        self._stop_reason = "queued"
        self._notice: str | None = None
        self._failure: OpenAiRefusal | None = None

    async def whole(self) -> Response:
        """Give it as one response."""
        content = "".join([text async for text in self._texts()])
        if self._failure is not None:
            return json_response(self._failure, 500, {"X-Should-Retry": "false"})
        message = {"role": "assistant", "content": content, "refusal": self._refusal()}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason()}
        whole = {"object": "chat.completion", "choices": [choice], "usage": self._usage()}
        return json_response(self._head | whole | self._about_the_run())

    async def frames(self) -> AsyncGenerator[bytes, None]:
        """Give it as a stream."""
        yield frame(self._chunk({"role": "assistant", "content": ""}))
        async with aclosing(self._texts()) as texts:
            async for text in texts:
                yield frame(self._chunk({"content": text}))
        if self._failure is not None:
            yield frame(self._failure)
            return
        refusal = self._refusal()
        last = self._chunk({} if refusal is None else {"refusal": refusal}, self._finish_reason())
        yield frame(last | self._about_the_run())
        if self._body.stream_options is not None and self._body.stream_options.include_usage:
            yield frame(last | {"choices": [], "usage": self._usage()})
        yield _END

    async def _texts(self) -> AsyncGenerator[str, None]:
        _, chat, reply, plain = self._taken
        has_its_turn = not reply.is_queued or await chat.wait_for_its_turn(reply)
        if plain is not None and not self._is_typed:
            for text in await plain.preface():
                yield self._paragraph(text)
        if not has_its_turn:
            self._notice = f"{_QUEUED} {COME_BACK}"
            yield self._paragraph(self._notice)
            return
        async with aclosing(chat.moments(reply)) as moments:
            async for moment in moments:
                if isinstance(moment.event, Spending) and moment.event.seq > reply.paid_until:
                    count_spending(self._spent, moment.event)
                for happening in () if self._is_typed else moment.happenings:
                    if text := self._text_of(happening):
                        yield text
                if moment.result is not None:
                    for text in self._ending_of(moment.result):
                        yield self._paragraph(text)

    def _text_of(self, happening: Happening) -> str:
        """A stream cannot take text back, so it says that it is void."""
        is_streaming = self._body.stream
        match happening:
            case Piece(_, text) if is_streaming:
                return self._more(text)
            case Said(_, text, rest):
                return self._end_of_paragraph(rest if is_streaming else text)
            case Discarded() if is_streaming:
                return self._paragraph(_VOID)
        return ""

    def _ending_of(self, result: dict[str, Any]) -> Iterator[str]:
        self._stop_reason = result["stop_reason"]
        failure = failure_in(result)
        if failure is not None and not self._stop_reason.startswith("limit_"):
            self._failure = _error(500, failure, self._stop_reason)
            return
        self._notice = self._notice_in(result)
        if self._notice is not None:
            yield self._notice
        elif result["output"] is not None and (self._is_typed or not self._has_text):
            yield to_json(result["output"])
        elif self._is_typed or not self._has_text:  # a hook's last word, or what an earlier reply has had
            self._notice = result["text"]
            yield result["text"]

    def _notice_in(self, result: dict[str, Any]) -> str | None:
        if self._taken.plain is None:
            session = f"with the header {_SESSION_HEADER}: {self._taken.name}"
            how_to_answer, come_back = f"To answer, send yes or no {session}", f"To go on, write {session}"
        else:
            how_to_answer, come_back = HOW_TO_ANSWER, COME_BACK
        notice = notice_in(result, how_to_answer)
        only_waits = self._stop_reason in ("interrupt", "sleeping") and not own_questions_in(result)
        return f"{notice} {come_back}" if only_waits else notice

    def _more(self, text: str) -> str:
        gap = "\n\n" if self._has_text and not self._is_in_a_paragraph else ""
        self._has_text = self._is_in_a_paragraph = True
        return gap + text

    def _end_of_paragraph(self, text: str) -> str:
        last = self._more(text)
        self._is_in_a_paragraph = False
        return last

    def _paragraph(self, text: str) -> str:
        self._is_in_a_paragraph = False
        return self._end_of_paragraph(text)

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    def _refusal(self) -> str | None:
        """Words in place of the JSON that was asked for are a refusal, so that no client parses them."""
        return self._notice if self._wants_json else None

    def _finish_reason(self) -> str:
        if self._stop_reason == "max_tokens" or self._stop_reason.startswith("limit_"):
            return "length"
        return "content_filter" if self._stop_reason == "content_filtered" else "stop"

    def _usage(self) -> dict[str, int]:
        tokens = metrics_of(self._spent).accumulated_usage
        return {
            "prompt_tokens": tokens["inputTokens"],
            "completion_tokens": tokens["outputTokens"],
            "total_tokens": tokens["totalTokens"],
        }

    def _about_the_run(self) -> dict[str, Any]:
        about = {"session_id": self._taken.name, "stop_reason": self._stop_reason}
        return {"elsai": about | {"not_applied": self._not_applied}}
