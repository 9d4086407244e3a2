"""The routes by which callers see and delete what agents have noted about them."""

from datetime import datetime

import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import session_of
from elsai.server._conversations.refusals import Refusal
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response
from elsai.server._protocols import replies
from elsai.stores import Note
from elsai.stores._notes.managing import notes_of_caller


class ListedNote(msgspec.Struct):
    """One note."""

    id: str
    text: str
    written: datetime


class NoteList(msgspec.Struct):
    """Notes, the oldest first."""

    notes: list[ListedNote]


async def list_notes(exchange: Exchange) -> Response:
    """Give the notes that are the caller's alone. An operator has none."""
    notes = await _own_notes(exchange)
    return json_response(NoteList([ListedNote(each.id, each.text, each.written) for each in notes]))


async def delete_note(exchange: Exchange) -> Response:
    """Delete one of the caller's notes for good. No rewind brings it back."""
    found = [each for each in await _own_notes(exchange) if each.id == exchange.request.path_params["note"]]
    if not found:
        raise Refusal(404, "You have no such note.")
    await exchange.service.store.forget_notes_async(found)
    return json_response({})


async def _own_notes(exchange: Exchange) -> list[Note]:
    """Those are the notes under the labels that a new session of theirs would get."""
    agent = exchange.service.agent_named(exchange.request.path_params["agent"])
    if exchange.person.caller is None:
        return []
    labels = {**session_of(agent).definition.labels, **exchange.person.labels}
    return await in_io_thread(notes_of_caller, exchange.service.store, labels)


ENDPOINTS = (
    Endpoint("GET", "/agents/{agent}/notes", list_notes, {200: NoteList}),
    Endpoint("DELETE", "/agents/{agent}/notes/{note}", delete_note, {200: replies.Accepted}),
)
