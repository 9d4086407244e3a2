"""What an eval found."""

import math
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import msgspec
from attrs import frozen

from elsai._util.text import brief, printable
from elsai.core.data.metrics import add_costs
from elsai.core.data.options import check_count
from elsai.errors import ConfigError
from elsai.evals import _statistics as statistics
from elsai.replay._describe import dollars
from elsai.stores import Store
from elsai.stores._sql.storage import SqlStorage

ENOUGH_CASES = 10
SHOWN = 20
"""How many failures, regressions or changes the text of a report lists."""


@frozen
class TrialOutcome:
    """How one trial went. Its `score` is `None` if it could not be scored, which a report counts as 0.

    `missed_tools` were called with arguments that a recording had no result for, and `denied_tools` lacked
    `approve`. `view_command` opens its log. It `was_kept` if a resume found it finished. With `user_failed`,
    it has no score for a fault of its simulated user's.
    """

    case: str
    session_id: str
    score: float | None
    reason: str = ""
    cost: float | None = 0.0
    missed_tools: tuple[str, ...] = ()
    view_command: str | None = None
    denied_tools: tuple[str, ...] = ()
    was_kept: bool = False
    user_failed: bool = False

    @property
    def passed(self) -> bool:
        """Whether it scored 1."""
        return self.score == 1


class Report:
    """The `outcomes` of an eval's trials, and their statistics. `str()` gives it to read at a glance.

    `store` has the trials' logs. In every figure, a trial with no score counts as 0. Graders tend to break
    on bad answers, so leaving those out would raise the score. Only the `user_faults` are left out.
    """

    outcomes: tuple[TrialOutcome, ...]
    store: Store | None

    def __init__(self, outcomes: Iterable[TrialOutcome], store: Store | None = None) -> None:
        self.outcomes = tuple(outcomes)
        self.store = store
        self._cases: dict[str, list[TrialOutcome]] = {}
        for outcome in self.outcomes:
            self._cases.setdefault(outcome.case, []).append(outcome)

    @property
    def cases(self) -> Mapping[str, Sequence[TrialOutcome]]:
        """The outcomes, by the name of their case."""
        return self._cases

    @property
    def score(self) -> float:
        """The mean of the cases' mean scores."""
        means = case_means(self)
        return fmean(means.values()) if means else math.nan

    @property
    def standard_error(self) -> float:
        """The standard error of `score`, clustered by case."""
        return statistics.standard_error(list(case_means(self).values()))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the score that cases like these would give. It is Wilson's."""
        return statistics.score_interval(list(_scores_by_case(self).values()))

    @property
    def errors(self) -> int:
        """How many trials have no score: for an outage, a grader's own exception, or want of money."""
        return sum(outcome.score is None for outcome in self.outcomes)

    @property
    def user_faults(self) -> int:
        """How many of those have none because their simulated user failed, and not the agent."""
        return sum(outcome.user_failed for outcome in self.outcomes)

    @property
    def cost(self) -> float | None:
        """The dollars that the trials, judges and simulated users cost, or `None` if that is unknown."""
        total: float | None = 0.0
        for outcome in self.outcomes:
            total = add_costs(total, outcome.cost)
        return total

    def pass_all(self, k: int) -> float:
        """pass^k: the chance that `k` trials of a case all pass, over the cases that have so many."""
        return fmean(statistics.chance_that_all(passes, trials, k) for passes, trials in self._passes(k))

    def pass_any(self, k: int) -> float:
        """pass@k: the chance that at least one of `k` trials of a case passes."""
        return 1 - fmean(
            statistics.chance_that_all(trials - passes, trials, k) for passes, trials in self._passes(k)
        )

    def _passes(self, k: int) -> list[tuple[int, int]]:
        check_count("k", k)
        counts = [
            (scores.count(1), len(scores)) for scores in _scores_by_case(self).values() if len(scores) >= k
        ]
        if not counts:
            raise ConfigError(f"No case has {k} trials.")
        return counts

    def to_dict(self) -> dict[str, Any]:
        """Give it as JSON data. Saved to a file, that is a baseline for `compare`."""
        return {
            "score": _number_or_none(self.score),
            "standard_error": _number_or_none(self.standard_error),
            "interval": list(self.interval),
            "errors": self.errors,
            "user_faults": self.user_faults,
            "cost": self.cost,
            "outcomes": msgspec.json.decode(msgspec.json.encode(self.outcomes)),
        }

    def __repr__(self) -> str:
        return f"<Report: {headline(self)}>"

    def __str__(self) -> str:
        return text_of(self)


def text_of(report: Report, comparison: object = None) -> str:
    """Write a report: its score, any comparison, and then what did not pass."""
    parts = [
        "\n".join([headline(report), *remarks(report)]),
        *([] if comparison is None else [str(comparison)]),
    ]
    for title, is_an_error in (("Failures", False), ("No score", True)):
        if lines := _lines_for(report, are_errors=is_an_error):
            parts.append("\n".join([f"{title}:", *lines]))
    return printable("\n\n".join(parts))


def _number_or_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def _scores_by_case(report: Report) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {}
    for outcome in report.outcomes:
        if not outcome.user_failed:
            scores.setdefault(outcome.case, []).append(outcome.score or 0)
    return scores


def case_means(report: Report) -> dict[str, float]:
    """Give the mean score of each case."""
    return {name: fmean(scores) for name, scores in _scores_by_case(report).items()}


def counted(count: int, noun: str) -> str:
    """Write "1 case" or "2 cases"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cost_sentence(cost: float | None) -> str:
    """Say what something has cost."""
    return "The cost is unknown." if cost is None else f"It cost {dollars(cost)}."


def view_command(store: Store | None, session_id: str) -> str | None:
    """Give the command that opens a log, if its store is one that a command can reach."""
    if not isinstance(store, SqlStorage):
        return None
    place = str(store).removeprefix(os.getcwd() + os.sep)
    return shlex.join(["elsai", "view", session_id, "--store", place])


def has_no_score(report: Report) -> bool:
    """Whether not one of its trials could be scored."""
    return report.errors == len(report.outcomes)


def headline(report: Report) -> str:
    """Give the score with its interval."""
    if has_no_score(report):
        return f"No score: none of {counted(len(report.outcomes), 'trial')} has one."
    low, high = report.interval
    passes = sum(outcome.passed for outcome in report.outcomes)
    trials = counted(len(report.outcomes) - report.user_faults, "trial")
    size = f"{passes:,} of {trials} passed, in {counted(len(case_means(report)), 'case')}"
    return f"Score {report.score:.2f} (95% interval {low:.2f} to {high:.2f}): {size}."


def remarks(report: Report) -> list[str]:
    """Give the sentences that follow the score."""
    scores = _scores_by_case(report)
    lines = []
    if (k := max(map(len, scores.values()), default=0)) > 1:
        lines.append(
            f"Cases that pass all of {k} trials: {report.pass_all(k):.0%}. "
            f"At least one: {report.pass_any(k):.0%}."
        )
    lines.append(cost_sentence(report.cost))
    if kept := sum(outcome.was_kept for outcome in report.outcomes):
        lines.append(f"Kept from an earlier run, and counted in that cost: {counted(kept, 'trial')}.")
    if denials := sum(len(outcome.denied_tools) for outcome in report.outcomes):
        lines.append(f"Denied, since `approve` was not given: {counted(denials, 'call')}.")
    if 0 < len(scores) < ENOUGH_CASES:
        lines.append("There are too few cases to tell much: trust the interval, and not the score.")
    if unscored := report.errors - report.user_faults:
        lines.append(f"Counted as 0, for want of a score: {counted(unscored, 'trial')}.")
    if report.user_faults:
        lines.append(f"Left out, since the simulated user failed: {counted(report.user_faults, 'trial')}.")
    if misses := Counter(name for outcome in report.outcomes for name in outcome.missed_tools):
        names = ", ".join(name for name, _ in misses.most_common(SHOWN))
        lines.append(
            f"Not in the recordings, so given an error: {counted(misses.total(), 'call')} to {names}."
        )
    return lines


def _lines_for(report: Report, *, are_errors: bool) -> list[str]:
    """List the cases with such trials, the worst first, each with one of them. Like errors are told once."""
    found = []
    for name, outcomes in report.cases.items():
        bad = [each for each in outcomes if not each.passed and (each.score is None) == are_errors]
        if bad:
            title = f"{brief(name, 60)}, {len(bad)} of {len(outcomes)}{'' if are_errors else ' failed'}"
            found.append((len(bad) / len(outcomes), title, bad[0]))
    found.sort(key=lambda each: -each[0])
    shown = list({each[2].reason: each for each in reversed(found)}.values())[::-1] if are_errors else found
    lines = []
    for _, title, outcome in shown[:SHOWN]:
        lines.append(f"  {title}: {brief(outcome.reason, 240)}")
        if outcome.session_id:
            lines.append(f"    {brief(outcome.view_command or f'log {outcome.session_id}', 2000)}")
    if more := len(found) - len(shown[:SHOWN]):
        lines.append(f"  and {counted(more, 'more case')}.")
    return lines
