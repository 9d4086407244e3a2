"""A page of one person's sessions. It takes the store's summaries, and a few events of each log."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

import msgspec

from elsai._util.text import brief
from elsai.agent._agent import session_of
from elsai.core import events as e
from elsai.errors import LogFormatError
from elsai.runtime.log.intake import is_to_be_erased
from elsai.server._conversations.attachments import words_of
from elsai.server._conversations.people import Person
from elsai.server._conversations.reader import Reader
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.service import Service
from elsai.server._conversations.sight import Sight, find_log
from elsai.stores import Store
from elsai.stores._query.catalog import catalog_of
from elsai.stores._query.entries import Entry, Place
from elsai.stores._query.filter import LogFilter

_MAX_TITLE = 80


class ListedSession(msgspec.Struct):
    """`title` is the start of the first prompt that stands. `updated` is when the conversation went on."""

    id: str
    title: str | None
    status: str
    updated: datetime


class SessionPage(msgspec.Struct):
    """Sessions, the latest to be begun first. `next` is the `cursor` for the rest, if there are more."""

    sessions: list[ListedSession]
    next: str | None


class _Found(NamedTuple):
    name: str
    entry: Entry


class Listing:
    """The sessions that a person has with an agent. An operator has all of its logs that they see."""

    def __init__(self, service: Service, person: Person, agent_name: str) -> None:
        agents_labels = session_of(service.agent_named(agent_name)).definition.labels
        self._sight = Sight(service.store, person, agents_labels)
        self._store = service.store
        self._person = person
        self._agent_name = agent_name

    def page(self, limit: int, cursor: str | None) -> SessionPage:
        """Give so many, from the start or from a cursor. This blocks."""
        after = None if cursor is None else self._place_of(cursor)
        found = list(islice(self._own_logs(after, limit + 1), limit + 1))
        has_more = len(found) > limit
        return SessionPage(
            list(map(self._listed, found[:limit])), _cursor_past(found[limit - 1]) if has_more else None
        )

    def _own_logs(self, after: Place | None, page: int) -> Iterator[_Found]:
        wanted = self._sight.narrowed(LogFilter(agent=self._agent_name))
        for entry in catalog_of(self._store).candidates(wanted, after, page):
            name = self._person.session_in(self._agent_name, entry.session_id)
            if name is not None and wanted.passes(entry.info, entry.overview) and self._is_kept(entry):
                yield _Found(name, entry)

    def _is_kept(self, entry: Entry) -> bool:
        head = self._store.head(entry.session_id)
        return head.exists and not is_to_be_erased(self._store, head)

    def _listed(self, found: _Found) -> ListedSession:
        entry = found.entry
        status = Reader(self._store, entry.session_id).outlook().status
        return ListedSession(
            found.name, title_of(self._store, entry, self._person), status, entry.overview.last_active
        )

    def _place_of(self, cursor: str) -> Place:
        try:
            created, name = msgspec.json.decode(urlsafe_b64decode(cursor), type=tuple[datetime, str])
            return created.astimezone(UTC), find_log(self._store, self._person, self._agent_name, name)
        except (ValueError, OverflowError):
            raise Refusal(400, "cursor is the `next` of an earlier page.") from None


def title_of(store: Store, entry: Entry, person: Person) -> str | None:
    """Give the start of a log's first prompt that stands. This blocks.

    A caller gets none from a prompt that is not their own, nor does anyone from a damaged log.
    """
    seq = entry.overview.first_opening
    try:
        opening = next(store.read(entry.session_id, seq - 1), None) if seq else None
    except LogFormatError:
        return None
    if not isinstance(opening, e.BeforeInvocationEvent):
        return None
    if not (person.is_operator or person.has_begun(opening)):
        return None
    prompts = [message for message in opening.messages if message["role"] == "user"]
    return brief(" ".join(words_of(prompt["content"]) for prompt in prompts), _MAX_TITLE) or None


def _cursor_past(found: _Found) -> str:
    return urlsafe_b64encode(msgspec.json.encode([found.entry.overview.created, found.name])).decode()
