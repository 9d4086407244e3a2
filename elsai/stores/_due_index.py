"""When logs are due, for a store that has no database to keep that in order."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterator
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple


class Entry(NamedTuple):
    """A log that is due for an agent at a time."""

    time: datetime
    session_id: str
    agent: str


class DueIndex:
    """Each agent's logs by their due times, so that a look at the first costs nothing for the rest."""

    def __init__(self) -> None:
        self._by_log: dict[str, Entry] = {}
        self._by_agent: dict[str, list[Entry]] = {}

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._by_log

    def put(self, entry: Entry) -> None:
        """Add a log, or move it."""
        if self._by_log.get(entry.session_id) != entry:
            self.discard(entry.session_id)
            self._by_log[entry.session_id] = entry
            insort(self._by_agent.setdefault(entry.agent, []), entry)

    def discard(self, session_id: str) -> None:
        """Remove a log, if it is here."""
        if (entry := self._by_log.pop(session_id, None)) is not None:
            entries = self._by_agent[entry.agent]
            del entries[bisect_left(entries, entry)]

    def from_the_start(self, agents: Collection[str]) -> Iterator[Entry]:
        """Yield these agents' logs, earliest first."""
        return heapq.merge(*self._lists_of(agents))

    def back_from(self, time: datetime, agents: Collection[str]) -> Iterator[Entry]:
        """Yield those that are due by this time, latest first."""

        def backwards(entries: list[Entry]) -> Iterator[Entry]:
            end = bisect_right(entries, time, key=attrgetter("time"))
            return (entries[index] for index in reversed(range(end)))

        return heapq.merge(*map(backwards, self._lists_of(agents)), reverse=True)

    def _lists_of(self, agents: Collection[str]) -> list[list[Entry]]:
        return [self._by_agent.get(agent, []) for agent in set(agents)]
