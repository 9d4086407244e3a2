"""The index's table of figures, which has a row for each run that is tallied, and the sums that it gives."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from elsai.core.data.labels import NO_LABELS
from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.core.summary import Account, Overview, Run
from elsai.stores._query.entries import RunEntry
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.tally import Figures, Ranked, SortKey, Tally, rank_of
from elsai.stores._query.trials import is_made_by_an_eval
from elsai.stores._sql.database import Query, batches, is_among, placeholders, stored_text, text_of
from elsai.stores._sql.index_tags import UNFINISHED, tag, tags_for_runs
from elsai.stores._sql.layout import Dialect
from elsai.stores._sql.rows import from_micros, to_micros

_UNITS = {
    "started": 10**6,
    "seconds": 10**6,
    "turns": 1,
    "tokens": 1,
    "cost": 10**DOLLAR_DIGITS,
    "score": 10**9,
}
"""The columns are whole numbers. So many of each make a second, a dollar and so on."""
_SUMMED = ("done", "failed", "ended", "tokens", "cost", "unpriced", "scored", "score")
_NUMBERS = ("started", "log", "invocation", "is_trial", "is_relabelled", "turns", "seconds", *_SUMMED)
_SUMS = "count(*), " + ", ".join(
    f"sum(CAST(f.{value} AS double precision))" for value in (*_SUMMED, "seconds * f.ended")
)
_HAS_TAG = (
    "(SELECT 1 FROM elsai_index_run_tags o "
    "WHERE (o.tag, o.started, o.log, o.invocation) = (?, f.started, f.log, f.invocation))"
)
_LABELS = msgspec.msgpack.Decoder(dict[str, str])


def figures_tables(dialect: Dialect) -> tuple[str, ...]:
    """Give the statements that make the table."""
    numbers = ", ".join(f"{name} bigint NOT NULL" for name in _NUMBERS)
    blob = dialect.bytes_type
    return (
        f"""CREATE TABLE elsai_index_figures ({numbers}, agent {blob} NOT NULL, labels {blob} NOT NULL,
            PRIMARY KEY (started, log, invocation)) {dialect.keyed_table}""",
        "CREATE INDEX elsai_index_figures_by_log ON elsai_index_figures (log, invocation)",
    )


def figures_row(log: int, run: Run, overview: Overview, spent: Account) -> tuple[int | bytes, ...]:
    """Give the row of a run, which has `spent` that with its sub-agents."""
    figures = Figures.of(run, spent, overview.score_of(run.invocation))
    return (
        to_micros(run.started),
        log,
        run.invocation,
        int(is_made_by_an_eval(overview.begun_with)),
        int(overview.labels != overview.begun_with),
        run.turns,
        round(run.seconds * _UNITS["seconds"]),
        figures.done,
        figures.failed,
        figures.ended,
        figures.tokens,
        round(figures.cost * _UNITS["cost"]),
        figures.unpriced,
        figures.scored,
        round(figures.score * _UNITS["score"]),
        stored_text(run.agent or ""),
        msgspec.msgpack.encode(overview.labels),
    )


def can_be_tallied(wanted: LogFilter) -> bool:
    """Whether the tags and the figures say all that a filter asks."""
    has_a_test_of_its_own = wanted.admits is not None and wanted.begun_with is None
    depends_on_writers = wanted.status in UNFINISHED
    has_no_tag = bool(wanted.text) or wanted.children or wanted.errors is False
    return not (has_a_test_of_its_own or depends_on_writers or has_no_tag)


class SqlTally(Tally):
    """The runs of the logs `without` are not counted, and are among the `others`."""

    def __init__(
        self,
        query: Query,
        wanted: LogFilter,
        without: Collection[str],
        others: Iterator[RunEntry],
    ) -> None:
        self._query = query
        self._wanted = wanted
        self._others = others
        self._conditions: list[str] = []
        self._values: list[Any] = []
        tags = [each for each in tags_for_runs(wanted) if each != tag("any")]
        self._tables, self._started = "elsai_index_figures f", "f.started"
        if tags:  # the first is likely the rarest, and so leads
            self._tables, self._started = (
                "elsai_index_run_tags t CROSS JOIN elsai_index_figures f",
                "t.started",
            )
            self._require("(f.started, f.log, f.invocation) = (t.started, t.log, t.invocation)")
            self._require("t.tag = ?", tags[0])
        for each in tags[1:]:
            self._require(f"{_HAS_TAG} = 1", each)
        self._require_the_rest(wanted)
        if without:
            named = f"SELECT id FROM elsai_logs WHERE name IN ({placeholders(without)})"
            self._require(f"f.log NOT IN ({named})", *map(stored_text, without))

    def _require(self, condition: str, *values: Any) -> None:
        self._conditions.append(condition)
        self._values += values

    def _require_the_rest(self, wanted: LogFilter) -> None:
        """Add the conditions that no tag stands for."""
        for key, value in (wanted.begun_with or {}).items():
            if (key, value) not in (wanted.labels or NO_LABELS).items():
                self._require(f"{_HAS_TAG} = 1", tag("label", key, value))
            self._require(f"(f.is_relabelled = 0 OR {_HAS_TAG} IS NULL)", tag("later label", key))
        if wanted.begun_with is not None or not wanted.forks:
            self._require("f.is_trial = 0")
        if wanted.status == "end_turn":
            self._require("f.done = 1")
        if wanted.max_score is not None:
            self._require("f.score <= ?", round(wanted.max_score * _UNITS["score"]))

    def _select(
        self, columns: str, ending: str = "", since: datetime | None = None, before: datetime | None = None
    ) -> list[Any]:
        """Each end gets one condition, since SQLite would use only one of two to narrow its scan."""
        since = max(filter(None, [since, self._wanted.since]), default=None)
        before = min(filter(None, [before, self._wanted.before]), default=None)
        conditions, values = ["1 = 1", *self._conditions], [*self._values]
        for comparison, time in ((">=", since), ("<", before)):
            if time is not None:
                conditions.append(f"{self._started} {comparison} ?")
                values.append(to_micros(time))
        sql = f"SELECT {columns} FROM {self._tables} WHERE {' AND '.join(conditions)} {ending}"
        return self._query(sql, values)

    def others(self) -> Iterator[RunEntry]:
        return self._others

    def span(self) -> list[datetime]:
        ends = (
            self._select("f.started", f"ORDER BY {self._started} {way} LIMIT 1") for way in ("ASC", "DESC")
        )
        return [from_micros(started) for found in ends for (started,) in found]

    def between(self, since: datetime, before: datetime) -> Figures:
        return _figures_of(self._select(_SUMS, "", since, before)[0])

    def by_group(self, label: str | None) -> dict[str, Figures]:
        column = "f.agent" if label is None else "f.labels"
        groups: defaultdict[str, Figures] = defaultdict(Figures)
        for stored, *sums in self._select(f"{column}, {_SUMS}", f"GROUP BY {column}"):
            group = text_of(stored) if label is None else _LABELS.decode(stored).get(label, "")
            groups[group].add(_figures_of(sums))
        return groups

    def first(self, key: SortKey, count: int, *, descending: bool) -> list[Ranked]:
        way = "DESC" if descending else "ASC"
        leading = {"started": f"{self._started} {way}", "score": f"f.scored DESC, f.score {way}"}
        order = f"{leading.get(key, f'f.{key} {way}')}, f.started DESC, f.log DESC, f.invocation DESC"
        found = self._select(
            f"f.{key}, f.scored, f.started, f.log, f.invocation", f"ORDER BY {order} LIMIT {count:d}"
        )
        names = self._names_of([log for _, _, _, log, _ in found])
        ranked = []
        for stored, is_scored, started, log, invocation in found:
            value = None if key == "score" and not is_scored else stored / _UNITS[key]
            rank = rank_of(value, descending=descending)
            ranked.append(Ranked(rank, from_micros(started), names.get(log, ""), invocation))
        return ranked

    def _names_of(self, logs: list[int]) -> dict[int, str]:
        """A log that was erased meanwhile has none."""
        statements = (
            f"SELECT id, name FROM elsai_logs WHERE {is_among('id', some)}" for some in batches(logs)
        )
        return {log: text_of(name) for sql in statements for log, name in self._query(sql, ())}


def _figures_of(sums: Sequence[Any]) -> Figures:
    runs, done, failed, ended, tokens, cost, unpriced, scored, score, seconds = (each or 0 for each in sums)
    return Figures(
        runs=runs,
        done=int(done),
        failed=int(failed),
        ended=int(ended),
        seconds=seconds / _UNITS["seconds"],
        tokens=int(tokens),
        cost=cost / _UNITS["cost"],
        unpriced=int(unpriced),
        scored=int(scored),
        score=score / _UNITS["score"],
    )
