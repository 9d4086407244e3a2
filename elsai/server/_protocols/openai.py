"""OpenAI's Chat Completions, which chat front ends speak. A model is an agent, and a reply is only text."""

import time
from typing import Any

from starlette.responses import Response

from elsai.agent._agent import session_of
from elsai.server._conversations.chat import Reply
from elsai.server._conversations.one_off import OneOff
from elsai.server._conversations.plain_chat import PlainChat, PlainMessage
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.words import answer_in
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint, Errors
from elsai.server._http.responses import decoded, json_response
from elsai.server._protocols.inputs import chat_message_of
from elsai.server._protocols.openai_reply import (
    CUT_SHORT,
    SESSION_HEADER,
    Completion,
    OpenAiRefusal,
    error_response,
)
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
        """Run the last message in the session that a header names, or else the history in a new log.

        **The reply** is the assistant's text, or the JSON of its `output_type`, with no tool calls. It says a
        question, a wait or a limit in words, which are also its `refusal` if JSON was asked for. A limit has
        the `finish_reason` "length". The reply, or a stream's chunk with the `finish_reason`, has `"elsai":
        {"session_id", "stop_reason", "not_applied"}`. `usage` leaves out the model calls that had ended
        before a request in a session. A failure gets 500 with `X-Should-Retry: false`. If a model call is
        tried again in mid-reply, a stream ends with the error `cut_short`, and the run goes on.

        **With no session,** the whole history is one prompt, which counts against `max_body_bytes`. The same
        request from the same person and `user` follows the first while that is unfinished, and an OpenAI
        client's own retry also gets a run that ended in the last two minutes. An Idempotency-Key overrides
        that, so give each its own to sample one prompt several times. To answer a question, send the reply's
        X-Session-Id.

        **In a session,** only the last message is taken, with any `system` messages as the user's text before
        it. After a history, its reply begins with what was said while the client was away.

        - After a history, a new message is run or queued. One that has gone back, or is the same again,
          rewinds, unless its run is unfinished or has failed: then that is followed or retried. A rewind is
          not undone if the client switches to an older branch.
        - A message alone is new, unless it repeats the last one while that is unfinished or has failed. The
          first one again regenerates, if it came alone and is the only one, or if the last came with a
          history. With `X-Whole-History: true`, it rewinds to the session's start.
        - Only `yes` or `no` answers the questions that the caller may answer, and gets 403 if only others
          may. With a history, a `yes` counts once, for the ids in the reply before it. Alone, it is asked
          again if a question of theirs has expired, or was answered by another, since their last answer. A
          chat cannot give a workflow a value.

        **Parameters.** `model`, `messages`, `stream`, `stream_options` and `user` are used, and files come as
        `data:` URLs. `response_format` must be text or the agent's own type. Hints, such as `temperature`,
        `seed` and `reasoning_effort`, are named in `not_applied`. Whatever a client could rely on gets 400
        unless it is null: `tools`, `n` above 1, `stop`, `max_tokens`, `logprobs`, any unknown parameter, tool
        messages, and a last message that is not the user's.
        """
        return await _complete(exchange, _session_in(exchange, setup.session_header))

    errors = Errors(OpenAiRefusal, error_response)
    headers = (("header", setup.session_header, "string"), ("header", "Idempotency-Key", "string"))
    return [
        Endpoint("GET", "/v1/models", list_models, {200: dict}, errors=errors),
        Endpoint("GET", "/v1/models/{agent}", get_model, {200: dict}, errors=errors),
        Endpoint(
            "POST", "/v1/chat/completions", complete_chat, {200: dict}, OpenAiBody, headers, errors=errors
        ),
    ]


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
        served, reply = await _run_in_a_new_log(exchange, body, history)
        plain = None
    else:
        served = await exchange.session(session, agent=body.model)
        plain = PlainChat(served)
        reply = await plain.take(_last_message_in(history, exchange))

    completion = Completion(served, reply, plain, body, not_applied, wants_json=wants_json)
    headers = {SESSION_HEADER: served.name} if session is None else {}
    if body.stream:
        return exchange.stream(completion.frames(), CUT_SHORT, headers)
    response = await exchange.unless_abandoned(completion.whole())
    response.headers.update(headers)
    return response


def _checked_model(exchange: Exchange, name: str) -> str:
    if name not in exchange.service.agents:
        raise BadParameter("model", f"There is no agent {name!r:.100}.", "model_not_found", 404)
    return name


def _session_in(exchange: Exchange, header: str) -> str | None:
    headers = exchange.request.headers
    given = headers.get(header) or headers.get(SESSION_HEADER)
    try:
        return given.encode("latin-1").decode() if given else None
    except UnicodeDecodeError:
        raise Refusal(400, "A session id in a header must be in UTF-8.") from None


def _is_resent(exchange: Exchange) -> bool:
    """Whether an OpenAI client says that this is not its first try of the request."""
    return exchange.request.headers.get("x-stainless-retry-count", "0") != "0"


async def _run_in_a_new_log(
    exchange: Exchange, body: OpenAiBody, history: History
) -> tuple[ServedSession, Reply]:
    message = chat_message_of(as_one_message([*history.system, *history.earlier, history.last]))
    one_off = OneOff(exchange.service, exchange.person, body.model)
    return await one_off.begin(message, exchange.key, body.user, is_resent=_is_resent(exchange))


def _last_message_in(history: History, exchange: Exchange) -> PlainMessage:
    new = [*history.system, history.last]
    exchange.require_room_for("The message", size_of(new))
    message = chat_message_of(as_one_message(new))
    first_block, *others = blocks_in(history.last)
    return PlainMessage(
        message,
        answer=None if others else answer_in(first_block.get("text", "")),
        place=history.place,
        replies=history.replies(),
        is_the_first=not history.earlier and exchange.request.headers.get("x-whole-history") == "true",
        key=exchange.key,
        is_resent=_is_resent(exchange),
    )
