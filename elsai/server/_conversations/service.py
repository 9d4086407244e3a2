"""What all of a server's requests share."""

from collections.abc import Collection, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from elsai.agent import Agent
from elsai.core.data.rewound_spans import RewoundSpan
from elsai.core.events import BeforeInvocationEvent
from elsai.errors import ConfigError
from elsai.server._conversations.following import Bookmark
from elsai.server._conversations.people import MayAnswer, Person
from elsai.server._conversations.reader import Reader
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.searching import Searches
from elsai.server._conversations.workers import Workers
from elsai.stores import MemoryStore, Store

_WARM_LOGS = 256


class View(NamedTuple):
    """All that decides what a follower makes of a log's events. `opening` tells that log from a namesake."""

    person: Person
    opening: BeforeInvocationEvent
    start: int
    guarded: list[str]
    rewound: tuple[RewoundSpan, ...]


class Service:
    """The agents, their store, their workers and the rules for callers. Use it from one event loop."""

    def __init__(
        self,
        agents: Mapping[str, Agent[Any]],
        store: Store,
        workers: Workers,
        may_answer: MayAnswer | None,
        show_tools: Collection[str],
    ) -> None:
        self.agents = agents
        self.store = store
        self.workers = workers
        self.searches = Searches(store)
        self.may_answer = may_answer
        self.show_tools = show_tools
        self.reader_of = lru_cache(_WARM_LOGS)(partial(Reader, store))
        """Gives a log's reader. Those that were lately used are kept, so that they read only what is new."""
        self._bookmarks: dict[tuple[str, str | None], tuple[View, Bookmark]] = {}  # by log and account

    def agent_named(self, name: str) -> Agent[Any]:
        """Give the agent that a request names."""
        if name not in self.agents:
            raise Refusal(404, f"There is no agent {name!r:.100}.")
        return self.agents[name]

    def keep_bookmark(self, session_id: str, view: View, bookmark: Bookmark) -> None:
        """Keep where a person was at a pause, so that their next answer does not read the whole run."""
        self._bookmarks[session_id, view.person.account] = (view, bookmark)
        if len(self._bookmarks) > _WARM_LOGS:
            del self._bookmarks[next(iter(self._bookmarks))]

    def take_bookmark(self, session_id: str, view: View) -> Bookmark | None:
        """Give that to one request, which has the same view."""
        kept_view, bookmark = self._bookmarks.pop((session_id, view.person.account), (None, None))
        return bookmark if kept_view == view else None


def store_of(agents: list[Agent[Any]]) -> Store:
    """A server has one store. An agent that keeps its log only in memory goes along with the others."""
    lasting = {
        agent.store.identity: agent.store for agent in agents if not isinstance(agent.store, MemoryStore)
    }
    if len(lasting) > 1 or not agents:
        raise ConfigError("A server has one store. Give the same to all its agents, or give store=.")
    return next(iter(lasting.values()), agents[0].store)
