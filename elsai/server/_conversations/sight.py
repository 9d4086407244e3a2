"""Which logs a person may see. Whatever lists logs, or takes a log's own name, asks here first.

It rests only on what a log began with, so nothing that happens later moves a log into sight or out of it.
A log that is out of sight is to be treated exactly as one that does not exist. A caller's session needs no
such secrecy, since its name is made from their own.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import attrs

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS
from elsai.core.summary import Overview
from elsai.errors import LogFormatError
from elsai.server._conversations.people import Person
from elsai.stores import Store
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.trials import is_made_by_an_eval
from elsai.stores.contract import Head


class _Beginning(NamedTuple):
    """The events that gave a log the labels which never change, and for a sub-agent's log its `parent`."""

    fixed_by: tuple[e.LabelledEvent, ...] = ()
    parent: str | None = None

    @property
    def labels(self) -> Mapping[str, str]:
        """Those labels."""
        return {key: value for event in self.fixed_by for key, value in event.labels.items()}


class Sight:
    """What one person sees of a store. Its methods block.

    The token's holder sees every log. Anybody else sees those that were begun with all of their labels, and
    a caller only those that have no others, apart from `agents_labels`.
    """

    def __init__(self, store: Store, person: Person, agents_labels: Mapping[str, str] = NO_LABELS) -> None:
        self._store = store
        self._person = person
        self._agents_labels = agents_labels

    def head(self, name: str) -> Head:
        """Do as `Store.head` does, but give that of no log for one that is out of sight."""
        if self._person.has_the_token:
            return self._store.head(name)
        with suppress(LogFormatError):  # then nothing says whose it is
            head = self._store.head(name)
            if self._is_in_sight(head):
                return head
        return Head(name)

    def includes(self, name: str) -> bool:
        """Whether they may have whatever the store keeps under this name."""
        return self._person.has_the_token or self.head(name).exists

    def narrowed(self, wanted: LogFilter) -> LogFilter:
        """Give a filter that passes only what is also in sight."""
        if self._person.has_the_token:
            return wanted
        asked_for = wanted.labels or NO_LABELS

        # A search goes by today's labels, which only saves looking at most others. The first leads it.
        theirs = self._person.labels
        rarest_first = sorted(theirs, key=lambda key: key != "caller")
        to_add = {key: theirs[key] for key in rarest_first if theirs[key].strip() and key not in asked_for}
        labels = {**asked_for, **to_add}
        begun_with = theirs if self._person.is_operator else None
        return attrs.evolve(
            wanted, labels=labels or None, admits=self._includes_listed, begun_with=begun_with
        )

    def _includes_listed(self, name: str, overview: Overview) -> bool:
        """An operator counts many logs at once, so what the index knows is not read again."""
        if self._person.is_operator and overview.parent is None:
            return self._has_their_labels(overview.begun_with)
        return self.includes(name)

    def _is_in_sight(self, head: Head) -> bool:
        """A sub-agent's log may have fixed labels that its parent has not, so both count."""
        visited = set()
        while head.exists and head.session_id not in visited:
            visited.add(head.session_id)
            beginning = _beginning_of(self._store, head)
            if not self._is_theirs(beginning):
                return False
            if beginning.parent is None:
                return True
            head = self._store.head(beginning.parent)
        return False

    def _is_theirs(self, beginning: _Beginning) -> bool:
        if not self._has_their_labels(beginning.labels):
            return False
        if self._person.is_operator:
            return True
        return self._person.label_that_differs(beginning.fixed_by, self._agents_labels) is None

    def _has_their_labels(self, begun_with: Mapping[str, str]) -> bool:
        """An eval's log is nobody's, since whoever writes a case chooses its labels."""
        theirs = self._person.labels
        return bool(theirs) and theirs.items() <= begun_with.items() and not is_made_by_an_eval(begun_with)


def find_log(store: Store, person: Person, agent: str, session: str) -> str:
    """Say whether a session's log has, or is to get, its usual name or its spare one. This blocks."""
    usual = person.name_of_log(agent, session)
    if person.callers_tenant is None:
        return usual
    tenant_there = _tenant_of(store, usual)
    if tenant_there == person.callers_tenant:
        return usual
    spare = person.spare_name_of_log(agent, session)
    is_a_namesakes = tenant_there is not None
    return spare if is_a_namesakes or store.head(spare).exists else usual


def _tenant_of(store: Store, log: str) -> str | None:
    """Give the tenant that a log was begun with. Its head has that only if an order has created it."""
    head = store.head(log)
    return head.labels.get("tenant") or _beginning_of(store, head).labels.get("tenant")


def _beginning_of(store: Store, head: Head) -> _Beginning:
    """Read a log up to its first invocation. This blocks."""
    if not head.seq:
        return _Beginning((labelling_due_for(head),))
    fixed_by = []
    for event in store.read(head.session_id):
        if isinstance(event, e.LabelledEvent) and event.id is None:
            fixed_by.append(event)
        if isinstance(event, e.BeforeInvocationEvent):
            return _Beginning(tuple(fixed_by), None if event.parent is None else event.parent.session_id)
    return _Beginning(tuple(fixed_by))


def labelling_due_for(head: Head) -> e.LabelledEvent:
    """A log that has only orders so far is held to the labels that the first of them gave it."""
    return e.LabelledEvent(labels=FrozenDict(head.labels), defaults=())
