"""Rendering a run as a chat completion, whole or as a stream, and a refusal as OpenAI's error."""

import os
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any, TypedDict

from starlette.responses import Response

from elsai.core.data.frozen import to_json
from elsai.core.data.metrics import Tally
from elsai.core.loop.common import Spending, count_spending
from elsai.server._conversations.chat import Chat, Reply
from elsai.server._conversations.plain_chat import COME_BACK, PlainChat, how_to_answer
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.results import own_questions_in, status_of
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.shown import Discarded, Happening, Piece, Said
from elsai.server._conversations.words import failure_in, notice_in
from elsai.server._http.responses import frame, json_response
from elsai.server._protocols.openai_request import BadParameter, OpenAiBody

SESSION_HEADER = "X-Session-Id"
_END = b"data: [DONE]\n\n"
_CUT_OFF = (
    "The model was cut off, so its last message does not count. The run goes on: send the request again."
)
_QUEUED = "Your message is waiting its turn, behind a run that waits."
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAiRefusal(TypedDict):
    """The `error` has a message, a type, a param and a code."""

    error: dict[str, str | None]


def _error(status: int, message: str, code: str | None = None, param: str | None = None) -> OpenAiRefusal:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


CUT_SHORT = frame(_error(503, "The stream was cut short, and the run goes on.", "cut_short"))


def error_response(refusal: Refusal) -> Response:
    """Give a refusal. Unless told not to, OpenAI's clients try a 409 or a 500 again."""
    code, param = (refusal.code, refusal.param) if isinstance(refusal, BadParameter) else (None, None)
    headers = {**refusal.headers, "X-Should-Retry": "true" if "Retry-After" in refusal.headers else "false"}
    return json_response(_error(refusal.status, str(refusal), code, param), refusal.status, headers)


class Completion:
    """The reply to one request: typed output as JSON, or else a paragraph for each message.

    It has a `plain` chat if the client has named the session. A stream cannot take back the text of a model
    call that is cut off, so it then ends with an error.
    """

    def __init__(
        self,
        served: ServedSession,
        reply: Reply,
        plain: PlainChat | None,
        body: OpenAiBody,
        not_applied: list[str],
        *,
        wants_json: bool,
    ) -> None:
        self._served = served
        self._reply = reply
        self._plain = plain
        self._body = body
        self._not_applied = not_applied
        self._is_typed = served.template.definition.output is not None
        self._wants_json = wants_json
        self._has_pieces = bool(body.stream)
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
        self._before_a_notice: list[str] = []  # since nothing may come before JSON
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
        """Yield the content in pieces, and note how the run has ended and what it has spent."""
        chat, reply, plain = Chat(self._served), self._reply, self._plain
        has_its_turn = not reply.is_queued or await chat.wait_for_its_turn(reply)
        preface = [] if plain is None else await plain.preface()
        if self._is_typed:
            self._before_a_notice = preface
        else:
            for text in preface:
                yield self._paragraph(text)
        if not has_its_turn:
            self._notice = f"{_QUEUED} {COME_BACK}"
            yield self._paragraph(self._notice)
            return
        async with aclosing(chat.moments(reply)) as moments:
            async for moment in moments:
                if isinstance(moment.event, Spending) and moment.event.seq > reply.paid_until:
                    count_spending(self._spent, moment.event)
                for happening in moment.happenings:
                    if isinstance(happening, Discarded) and self._is_in_a_paragraph:
                        self._failure = _error(503, _CUT_OFF, "cut_short")
                        return
                    if text := self._text_of(happening):
                        yield text
                if moment.result is not None:
                    for text in self._ending_of(moment.result):
                        yield self._paragraph(text)

    def _text_of(self, happening: Happening) -> str:
        """Give what a happening adds."""
        if self._is_typed:
            return ""
        match happening:
            case Piece(_, text) if self._has_pieces:
                return self._go_on_with(text)
            case Said(_, text, rest):
                return self._end_of_paragraph(rest if self._has_pieces else text)
        return ""

    def _ending_of(self, result: dict[str, Any]) -> Iterator[str]:
        self._stop_reason = result["stop_reason"]
        failure = failure_in(result)
        if failure is not None and not self._stop_reason.startswith("limit_"):
            self._failure = _error(500, failure, self._stop_reason)
            return
        self._notice = self._notice_in(result)
        if self._notice is not None:
            yield from self._before_a_notice
            yield self._notice
        elif result["output"] is not None and (self._is_typed or not self._has_text):
            yield to_json(result["output"])
        elif self._is_typed or not self._has_text:  # a hook's last word, or what an earlier reply has had
            self._notice = result["text"]
            yield result["text"]

    def _notice_in(self, result: dict[str, Any]) -> str | None:
        questions = own_questions_in(result)
        if status_of(result) not in ("asking", "sleeping"):
            return notice_in(result)
        has_named_its_session = self._plain is not None
        where = "" if has_named_its_session else f" Send the header {SESSION_HEADER}: {self._served.name}"
        if questions:
            return notice_in(result, how_to_answer(questions) + where)
        return f"{notice_in(result)} {COME_BACK}{where}"

    def _go_on_with(self, text: str) -> str:
        """Give text for the open paragraph, or if there is none, with the blank line that begins one."""
        gap = "\n\n" if self._has_text and not self._is_in_a_paragraph else ""
        self._has_text = self._is_in_a_paragraph = True
        return gap + text

    def _end_of_paragraph(self, text: str) -> str:
        last = self._go_on_with(text)
        self._is_in_a_paragraph = False
        return last

    def _paragraph(self, text: str) -> str:
        self._is_in_a_paragraph = False
        return self._end_of_paragraph(text)

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    def _refusal(self) -> str | None:
        """Give any words that replace the JSON that was asked for, so that no client parses them."""
        return self._notice if self._wants_json else None

    def _finish_reason(self) -> str:
        if self._stop_reason == "max_tokens" or self._stop_reason.startswith("limit_"):
            return "length"
        return "content_filter" if self._stop_reason == "content_filtered" else "stop"

    def _usage(self) -> dict[str, int]:
        tokens = self._spent.usage
        return {
            "prompt_tokens": tokens["inputTokens"],
            "completion_tokens": tokens["outputTokens"],
            "total_tokens": tokens["totalTokens"],
        }

    def _about_the_run(self) -> dict[str, Any]:
        about = {"session_id": self._served.name, "stop_reason": self._stop_reason}
        return {"elsai": about | {"not_applied": self._not_applied}}
