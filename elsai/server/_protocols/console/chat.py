"""The chat's routes. For the rest, such as a stop or a rating, it uses those of any session."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.core import orders
from elsai.core.data.frozen import fingerprint
from elsai.core.data.messages import Json, LoggedMessage
from elsai.core.events import BeforeInvocationEvent
from elsai.core.loop.feedback import MAX_NAME
from elsai.runtime.log.intake import content_of
from elsai.server._conversations.chat import MAX_QUEUED_MESSAGES
from elsai.server._conversations.refusals import Refusal, over_limit
from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession
from elsai.server._conversations.submitting import Submitter
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response, whole_number
from elsai.server._protocols.console.routes import (
    ACCEPTED,
    AN_OBJECT,
    in_query,
    no_such_log,
    read_named_log,
    route,
)
from elsai.server._protocols.files import File, blocks_for_file, file_of
from elsai.server._protocols.inputs import chat_message_of
from elsai.server._transcripts.chats import chat_of, chats_of, labels_for_a_chat, needed_labels
from elsai.server._transcripts.prompts import attachments_in, blocks_in, text_in, users_blocks
from elsai.server._transcripts.reading import Reading
from elsai.stores._query.catalog import catalog_of
from elsai.stores.contract import Head

_PAGE = 50
_LARGEST_PAGE = 2000
_KEY = (("header", "Idempotency-Key", "string"),)


class _ChatPrompt(msgspec.Struct, forbid_unknown_fields=True):
    """With no `log`, it begins a chat, which gets the `labels`."""

    agent: str
    text: str
    files: list[File] = []
    log: str | None = None
    labels: dict[str, str] = {}


class _ChatEdit(msgspec.Struct, forbid_unknown_fields=True):
    """The prompt of a `run` is to be given again, with other `text` if there is any.

    The operator has `seen` the log up to that event.
    """

    agent: str
    log: str
    run: int
    seen: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    text: str | None = None


class _QueuedPrompt(msgspec.Struct, forbid_unknown_fields=True):
    agent: str
    log: str
    order: str


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    return [
        route("GET", "/console/chats", chats, AN_OBJECT, options=in_query("limit")),
        route("GET", "/console/chat", chat, AN_OBJECT, options=in_query("id")),
        route("GET", "/console/chat-terms/{agent}", terms, AN_OBJECT),
        route("GET", "/console/chat-order", fate, AN_OBJECT, options=in_query("id", "order")),
        route("POST", "/console/chat", send, ACCEPTED, _ChatPrompt, _KEY),
        route("POST", "/console/chat-again", again, ACCEPTED, _ChatEdit),
        route("POST", "/console/chat-withdrawal", withdraw, AN_OBJECT, _QueuedPrompt),
    ]


async def chats(exchange: Exchange) -> Response:
    """List the operator's own chats, and say whether there are more."""
    limit = min(whole_number("limit", exchange.request.query_params.get("limit")) or _PAGE, _LARGEST_PAGE)
    found = await exchange.service.searches.run(chats_of, exchange.service.store, exchange.person, limit + 1)
    return json_response({"chats": found[:limit], "more": len(found) > limit})


async def chat(exchange: Exchange) -> Response:
    """Give a conversation's title, and the operator's `ratings` of its runs.

    They rate under a name of their own, so as not to replace the score of whoever the conversation is with.
    """
    store = exchange.service.store
    name = exchange.person.signature[:MAX_NAME]

    def read(head: Head) -> dict[str, Any] | None:
        entry = catalog_of(store).entry(head.session_id)
        if entry is None:
            return None
        ratings = {run: scores[name] for run, scores in entry.overview.scores.items() if name in scores}
        return {"title": chat_of(store, entry, exchange.person).title, "rater": name, "ratings": ratings}

    await exchange.service.searches.catch_up()
    found = await read_named_log(exchange, read)
    if found is None:
        raise no_such_log()
    return json_response(found)


async def terms(exchange: Exchange) -> Response:
    """Say which labels a chat with an agent must begin with, and how large a request may be."""
    labels = needed_labels(exchange.service, exchange.person, exchange.request.path_params["agent"])
    return json_response({"labels": labels, "max_body_bytes": exchange.max_body_bytes})


async def send(exchange: Exchange) -> Response:
    """Give a prompt, and name its `log`, and its `order` if that has to wait its turn."""
    body = await exchange.body(_ChatPrompt)
    message = await in_io_thread(_message_of, body.text, body.files)
    if body.log is None:
        session = _new_chat(exchange, body)
    else:
        session = await exchange.session(body.log, agent=body.agent)
        await session.look()
        waiting = await in_io_thread(exchange.service.store.waiting, session.log, "queued")
        if len(waiting) >= MAX_QUEUED_MESSAGES:
            raise over_limit(f"{MAX_QUEUED_MESSAGES} messages are waiting. Wait for the run, or stop it.")
    _, order = await Submitter(session, exchange.key).prompt(message, may_wait=True)
    waiting_order = order.id if order is not None and order.settlement is None else None
    return json_response({"log": session.log, "order": waiting_order}, 202)


async def fate(exchange: Exchange) -> Response:
    """Say whether a prompt's `order` still waits, or else give the `refusal` if it never began.

    A store keeps nothing of a prompt that was refused, so the page that sent it has to ask, and give it back.
    """
    order_id = exchange.request.query_params.get("order", "")

    def read(head: Head) -> dict[str, Any]:
        order = exchange.service.store.order(head.session_id, order_id)
        if order is None:
            return {"is_waiting": False, "refusal": "The conversation was deleted before it began."}
        if order.settlement is None:
            return {"is_waiting": True, "refusal": None}
        return {"is_waiting": False, "refusal": order.settlement.refusal}

    found = await read_named_log(exchange, read)
    if found is None:
        raise no_such_log()
    return json_response(found)


def _new_chat(exchange: Exchange, body: _ChatPrompt) -> ServedSession:
    """A request that is sent again under its key comes to the same log, but never to another person's."""
    person = exchange.person
    labels = labels_for_a_chat(exchange.service, person, body.agent, body.labels)
    name = "console-" + fingerprint([person.account, exchange.key or os.urandom(16).hex()])
    return ServedSession(
        exchange.service, person._replace(labels=labels), body.agent, name, is_named_here=True
    )


async def again(exchange: Exchange) -> Response:
    """Go back to before a run's prompt, and give that again with its files: to regenerate, or to edit."""
    body = await exchange.body(_ChatEdit)
    session = await exchange.session(body.log, agent=body.agent)
    await session.look()
    opening, message = await in_io_thread(_prompt_again, exchange, body)
    await Submitter(session).rewind(opening.invocation, message, like=opening)
    return json_response({}, 202)


def _prompt_again(exchange: Exchange, edit: _ChatEdit) -> tuple[BeforeInvocationEvent, LoggedMessage]:
    reading = Reading(exchange.service, exchange.sight, edit.log)
    if reading.has_a_prompt_past(edit.seen):
        raise Refusal(409, "Another message has come meanwhile, which this would take back. Read it first.")
    opening = reading.events.prompt_of(edit.run, reading.seq) if reading.seq else None
    blocks = blocks_in(opening)
    if opening is None or opening.invocation > edit.run or not blocks:
        raise Refusal(409, f"Run {edit.run} has no prompt to give again.")
    if edit.text is None:
        return opening, chat_message_of(blocks)
    return opening, _message_of(edit.text, _files_in(blocks))


async def withdraw(exchange: Exchange) -> Response:
    """Take back a prompt that waits its turn, and give it, so that what was written is not lost."""
    body = await exchange.body(_QueuedPrompt)
    session = await exchange.session(body.log, agent=body.agent)
    await session.look()
    store = exchange.service.store
    waiting = await in_io_thread(store.waiting, session.log, "queued")
    order = next((each for each in waiting if each.id == body.order), None)
    prompt = None if order is None else await in_io_thread(content_of, order, store, session.log)
    too_late = Refusal(409, "That message no longer waits for its turn.")
    if order is None or not isinstance(prompt, orders.Prompt):
        raise too_late
    if not await Submitter(session).withdraw([order]):
        raise too_late
    blocks = users_blocks(prompt.messages)
    return json_response({"text": text_in(blocks), "files": _files_in(blocks)})


def _message_of(text: str, files: Sequence[File]) -> LoggedMessage:
    attached = [block for file in files for block in blocks_for_file(file.type, file.data, file.name)]
    return chat_message_of([*attached, {"text": text}])


def _files_in(blocks: Sequence[Json]) -> list[File]:
    return list(map(file_of, attachments_in(blocks)))
