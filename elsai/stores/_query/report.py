"""All the runs that pass a filter: added up over time, by agent or label, and a page of them in any order.

The store's `Tally` does most of that. Only the runs that it leaves out are read, and added to its figures.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice, pairwise

from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.stores._query.families import Found
from elsai.stores._query.runs import RunSearch
from elsai.stores._query.tally import Figures, Ranked, SortKey, Tally, rank_of


class RunReport:
    """The runs that were `read`, and those of a `tally`. Its methods block."""

    def __init__(self, search: RunSearch, read: Iterable[Found], tally: Tally | None = None) -> None:
        self._search = search
        self._tally = tally
        self._read = [(found, figures_of(found)) for found in read]

    @classmethod
    def of(cls, search: RunSearch) -> "RunReport":
        """Report on all that a search finds."""
        tally = search.tally()
        return cls(search, search.runs() if tally is None else search.among(tally.others()), tally)

    def span(self) -> tuple[datetime, datetime] | None:
        """Give when the first and the last started, if there are any."""
        starts = [found.run.started for found, _ in self._read]
        starts += self._tally.span() if self._tally else []
        return (min(starts), max(starts)) if starts else None

    def over_time(self, edges: Sequence[datetime]) -> list[Figures]:
        """Add them up between each of these times and the next. They take in the whole `span`."""
        periods = [self._tally.between(*period) if self._tally else Figures() for period in pairwise(edges)]
        for found, figures in self._read:
            periods[bisect_right(edges, found.run.started) - 1].add(figures)
        return periods

    def by_group(self, label: str | None) -> dict[str, Figures]:
        """Add them up by a label's value, or else by their agent. Those that have none are under ""."""
        groups = defaultdict(Figures, self._tally.by_group(label) if self._tally else {})
        for found, figures in self._read:
            group = found.run.agent if label is None else found.overview.labels.get(label)
            groups[group or ""].add(figures)
        return groups

    def page(self, key: SortKey, *, descending: bool, skip: int, count: int) -> list[Found]:
        """Give some in an order. Among equals, the latest to start comes first."""
        read = [
            Ranked(
                rank_of(_value_of(key, found, figures), descending=descending), found.run.started, *found.key
            )
            for found, figures in self._read
        ]
        tallied = self._tally.first(key, skip + count, descending=descending) if self._tally else []
        merged = heapq.merge(sorted(read, key=_place_of), tallied, key=_place_of)
        keys = [(each.session_id, each.invocation) for each in islice(merged, skip, skip + count)]
        return self._search.named(keys)


def figures_of(found: Found) -> Figures:
    """Give one run's figures, with its sub-agents' spending."""
    return Figures.of(found.run, found.spending(), found.overview.score_of(found.run.invocation))


def _value_of(key: SortKey, found: Found, figures: Figures) -> float | None:
    return {
        "started": found.run.started.timestamp(),
        "seconds": found.run.seconds,
        "turns": found.run.turns,
        "tokens": figures.tokens,
        "cost": round(figures.cost, DOLLAR_DIGITS),
        "score": figures.score if figures.scored else None,
    }[key]


def _place_of(ranked: Ranked) -> tuple[float, float]:
    return ranked.rank, -ranked.started.timestamp()
