"""Adding up and sorting runs without reading them one by one, as the index of a SQL store can.

It can for a run that `is_top_level`, as nearly all are, with its sub-agents' spending. Whether any other
counts depends on other logs, so a search has to look at it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from elsai.core.summary import Account, Overview, Run

SortKey: TypeAlias = Literal["started", "seconds", "turns", "tokens", "cost", "score"]

_LARGEST_FIGURE = 10**8  # so that any fits a 64-bit column, in whatever unit it is kept


class Figures(Struct, gc=False):
    """Some runs, added up. `cost` is the part that is known, and `unpriced` runs have more.

    Those that are neither `done` nor `failed` are unfinished, or were stopped. `seconds` are those of the
    runs that have `ended`, and `score` is the sum of those that are `scored`.
    """

    runs: int = 0
    done: int = 0
    failed: int = 0
    ended: int = 0
    seconds: float = 0.0
    tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0
    scored: int = 0
    score: float = 0.0

    @classmethod
    def of(cls, run: Run, spent: Account, score: float | None) -> "Figures":
        """Give those of one run."""
        has_ended = run.stop_reason is not None
        return cls(
            runs=1,
            done=int(run.stop_reason == "end_turn"),
            failed=int(run.stop_reason == "error"),
            ended=int(has_ended),
            seconds=run.seconds if has_ended else 0,
            tokens=spent.tokens,
            cost=spent.cost,
            unpriced=int(spent.unpriced > 0),
            scored=int(score is not None),
            score=score or 0,
        )

    def add(self, other: "Figures") -> None:
        """Add other runs."""
        self.runs += other.runs
        self.done += other.done
        self.failed += other.failed
        self.ended += other.ended
        self.seconds += other.seconds
        self.tokens += other.tokens
        self.cost += other.cost
        self.unpriced += other.unpriced
        self.scored += other.scored
        self.score += other.score


class Ranked(NamedTuple):
    """A run's place in some order: by `rank`, the lowest first, and then the latest to start."""

    rank: float
    started: datetime
    session_id: str
    invocation: int


class Tally(ABC):
    """The runs that pass a filter. Its sums and orders leave out the `others`."""

    @abstractmethod
    def others(self) -> Iterator[tuple[str, Run]]:
        """Give at least the runs that pass and are not counted, with their logs' names. Call it once."""

    @abstractmethod
    def span(self) -> list[datetime]:
        """Give when the first and the last started, if there are any."""

    @abstractmethod
    def between(self, since: datetime, before: datetime) -> Figures:
        """Add up those that started between two times."""

    @abstractmethod
    def by_group(self, label: str | None) -> dict[str, Figures]:
        """Add them up by a label's value, or else by their agent. Those that have none are under ""."""

    @abstractmethod
    def first(self, key: SortKey, count: int, *, descending: bool) -> list[Ranked]:
        """Give the first so many in an order, each with what `rank_of` would give."""


def rank_of(value: float | None, *, descending: bool) -> float:
    """Give what sorts a value into its place. A run that has none comes last, either way."""
    if value is None:
        return float("inf")
    return -value if descending else value


def own_spending(run: Run) -> Account:
    """Add up a run's own model calls."""
    spent = Account()
    for account in run.models.values():
        spent.add(account, only_spending=True)
    return spent


def is_top_level(run: Run, overview: Overview) -> bool:
    """Whether a run is neither a sub-agent's nor in a fork, so that no other log says whether it counts."""
    return run.caller is None and overview.parent is None and not overview.sources


def may_have_sub_agents(run: Run) -> bool:
    """Whether other logs may have a part of a run's spending."""
    return run.may_have_called or bool(run.reported)


def fits_a_tally(spent: Account) -> bool:
    """Whether figures are within reason. A provider may report anything."""
    return 0 <= spent.tokens <= _LARGEST_FIGURE and 0 <= spent.cost <= _LARGEST_FIGURE


def is_self_contained(run: Run, overview: Overview) -> bool:
    """Whether a run can be tallied from its own log alone."""
    return is_top_level(run, overview) and not may_have_sub_agents(run) and fits_a_tally(own_spending(run))
