"""What a search needs of each log, and what any source of that must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple, TypeAlias

from elsai.core.data.frozen import FrozenDict
from elsai.core.events import Event
from elsai.core.summary import Bookmark, Overview, Run, Summary
from elsai.errors import LogFormatError
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.tally import Tally
from elsai.stores._types import Head, LogInfo

OnProgress: TypeAlias = Callable[[str, int, int], None]
"""Is told what long work is doing, how many logs it has done, and how many there are."""

Place: TypeAlias = tuple[datetime, str]
"""When a log was created, and its name. A search gives the greatest first."""

RunPlace: TypeAlias = tuple[datetime, str, int]
"""The same for a run: when it started, its log's name, and its invocation."""


class RunEntry(NamedTuple):
    """One run in a catalog."""

    session_id: str
    run: Run

    @property
    def place(self) -> RunPlace:
        """Where it stands in a search's order."""
        return self.run.started, self.session_id, self.run.invocation


class Entry(NamedTuple):
    """One log in a catalog."""

    head: Head
    info: LogInfo
    overview: Overview

    @classmethod
    def of(cls, head: Head, updated: datetime, overview: Overview) -> "Entry":
        """Join what a store lists of a log with its summary."""
        info = LogInfo(
            head.session_id,
            head.seq,
            head.listed_status,
            updated,
            labels=FrozenDict(overview.labels),
            agent=overview.agent,
            parent=overview.parent,
            created=overview.created,
            last_active=overview.last_active,
            turns=overview.turns,
            tokens=overview.tokens,
            cost=overview.cost,
            errors=overview.errors,
            rewinds=overview.rewinds,
            score=min((min(by_name.values()) for by_name in overview.scores.values()), default=None),
            source=overview.sources[-1] if overview.sources else None,
        )
        return cls(head, info, overview)

    @property
    def session_id(self) -> str:
        """The log's name."""
        return self.head.session_id

    @property
    def place(self) -> Place:
        """Where it stands in a search's order."""
        return self.overview.created, self.session_id


class Catalog(ABC):
    """The logs as they were when it was made, or later."""

    @abstractmethod
    def candidates(self, wanted: LogFilter, after: Place | None, page: int | None) -> Iterator[Entry]:
        """Give at least the logs that pass a filter, in order. `page` is how many are likely to be read."""

    @abstractmethod
    def entry(self, session_id: str) -> Entry | None:
        """Give one log."""

    @abstractmethod
    def naming(self, session_id: str) -> list[Entry]:
        """List the logs that name this one as their parent or as a source."""

    @abstractmethod
    def overviews(self, session_ids: Collection[str]) -> dict[str, Overview]:
        """Give the overviews of those of these logs that exist."""

    @abstractmethod
    def run_candidates(
        self, wanted: LogFilter, after: RunPlace | None, page: int | None
    ) -> Iterator[RunEntry]:
        """Give at least the runs that pass a filter, in order, with sub-agents' runs among them."""

    @abstractmethod
    def runs_in(self, session_id: str) -> list[RunEntry]:
        """List a log's runs, in any order."""

    def tally(self, wanted: LogFilter, without: Collection[str] = ()) -> Tally | None:
        """Count the runs that pass a filter, if it can without reading them, but not those of some logs."""
        return None

    @abstractmethod
    def runs_called_by(self, session_ids: Collection[str]) -> list[RunEntry]:
        """List the runs that name one of these logs as their caller."""


def has_lost_its_parent(child: Overview, parent: Overview | None) -> bool:
    """Whether a sub-agent's calling log is gone. `parent` is the log that has its name now, if any has."""
    return parent is None or parent.created > child.created


def summary_of_orders(head: Head, updated: datetime) -> Summary:
    """Summarise a log that has no event yet, by what its orders have said of it."""
    labels = dict(head.labels)
    return Summary(Overview(updated, updated, labels, head.plan.agent, begun_with=labels), Bookmark())


def summarise(
    read: Callable[[], Iterable[Event]], updated: datetime, start: Summary | None = None
) -> Summary:
    """Summarise events, up to any damage. A damaged log must still be listed, and be erasable.

    `start` is the summary of the events before these, if there are any.
    """
    summary = start or Summary(Overview(created=updated), Bookmark())
    try:
        for event in read():
            summary.take(event)
    except LogFormatError:
        summary.overview.last_active = updated  # so that retention does not take it too soon
    return summary
