"""The chats that an operator has begun in the console, and the labels that a new one gets."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from elsai.agent._agent import session_of
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import freeze_labels, has_a_value
from elsai.runtime.log.intake import is_to_be_erased
from elsai.server._conversations.listing import title_of
from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._conversations.sight import Sight
from elsai.stores import Store
from elsai.stores._query.catalog import catalog_of
from elsai.stores._query.entries import Entry
from elsai.stores._query.filter import LogFilter

CHAT_LABEL = "chat_by"
"""It has the signature of the operator who began the chat."""


class Chat(Struct):
    """A conversation, as it is listed."""

    id: str
    agent: str | None
    title: str | None
    status: str
    updated: datetime


class NeededLabel(Struct):
    """A label that a chat must begin with. `reason` ends where its key would follow."""

    key: str
    reason: str


def chats_of(store: Store, person: Person, limit: int) -> list[Chat]:
    """List a person's own chats, the latest to go on first. This blocks."""
    wanted = Sight(store, person).narrowed(LogFilter(labels={CHAT_LABEL: person.signature}))
    entries = [
        entry
        for entry in catalog_of(store).candidates(wanted, None, None)
        if entry.head.seq and entry.info.source is None and wanted.passes(entry.info, entry.overview)
    ]
    entries.sort(key=lambda entry: entry.overview.last_active, reverse=True)
    chats: list[Chat] = []
    for entry in entries:
        if len(chats) == limit:
            break
        if not is_to_be_erased(store, entry.head):
            chats.append(chat_of(store, entry, person))
    return chats


def chat_of(store: Store, entry: Entry, person: Person) -> Chat:
    """Describe one conversation. This blocks."""
    info = entry.info
    title = title_of(store, entry, person)
    has_only_to_let_go = info.status == "running" and entry.head.status != "unfinished"
    status = entry.head.status if has_only_to_let_go else info.status  # no event would tell the page of that
    return Chat(info.session_id, info.agent, title, status, entry.overview.last_active)


def needed_labels(service: Service, person: Person, agent_name: str) -> list[NeededLabel]:
    """List the labels that an agent needs, and that neither it nor the person has."""
    definition = session_of(service.agent_named(agent_name)).definition
    known = {**definition.labels, **person.labels, CHAT_LABEL: person.signature}
    needed = definition.needed_labels()
    return [NeededLabel(key, reason) for key, reason in needed.items() if not has_a_value(known, key)]


def labels_for_a_chat(
    service: Service, person: Person, agent_name: str, chosen: Mapping[str, str]
) -> FrozenDict:
    """Give all the labels of a new chat, but for its agent's own.

    Labels choose a notebook and a budget, and say who sees a log. So a tenant's operator chooses none: for
    each that the agent needs, they get a value that is theirs alone.
    """
    if person.account is not None:
        if chosen:
            raise Refusal(403, "Only the holder of the server's token may choose a chat's labels.")
        chosen = {each.key: person.account for each in needed_labels(service, person, agent_name)}
    return freeze_labels({**chosen, CHAT_LABEL: person.signature, **person.labels})
