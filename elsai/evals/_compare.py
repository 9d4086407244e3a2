"""Two evals on the same cases, compared case by case."""

import json
import os
import unicodedata
from pathlib import Path

import msgspec
from attrs import frozen

from elsai._text import brief, printable
from elsai.errors import ConfigError
from elsai.evals._report import ENOUGH_CASES, SHOWN, Report, TrialOutcome, case_means, counted
from elsai.evals._statistics import paired_test

Baseline = Report | str | os.PathLike[str]


@frozen
class Comparison:
    """The mean `difference` in score over the `paired` cases, which both have, with its 95% `interval`.

    `p_value` is two-sided. `regressions` and `improvements` name the cases that moved, the furthest first,
    and `unpaired` those that only one of them has a score for.
    """

    difference: float
    interval: tuple[float, float]
    p_value: float
    regressions: tuple[str, ...]
    improvements: tuple[str, ...]
    paired: tuple[str, ...]
    unpaired: tuple[str, ...]

    @property
    def is_worse(self) -> bool:
        """Whether the whole interval lies below zero."""
        return self.interval[1] < 0

    def __str__(self) -> str:
        low, high = self.interval
        verdict = "Worse" if self.is_worse else "Better" if low > 0 else "No clear change"
        lines = [
            f"{verdict}: {self.difference:+.2f} against the baseline "
            f"(95% interval {low:+.2f} to {high:+.2f}, p = {self.p_value:.2g}), "
            f"on {counted(len(self.paired), 'case')}."
        ]
        if len(self.paired) < ENOUGH_CASES:
            lines.append("There are too few cases to tell any but a large change.")
        for title, names in (
            ("Lower", self.regressions),
            ("Higher", self.improvements),
            ("Not in both", self.unpaired),
        ):
            if names:
                more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
                lines.append(f"{title}: {', '.join(brief(name, 60) for name in names[:SHOWN])}{more}.")
        return printable("\n".join(lines))


def compare(before: Baseline, after: Baseline) -> Comparison:
    """Test whether a change is real, pairing the cases by name. Either report may be a saved one's path."""
    old, new = (_means_to_pair(as_report(report)) for report in (before, after))
    differences = {name: round(mean - old[name], 12) for name, mean in new.items() if name in old}
    if not differences:
        raise ConfigError("The two reports have no case with a score in common. Cases are paired by name.")
    ordered = sorted(differences, key=lambda name: -abs(differences[name]))
    return Comparison(
        *paired_test(list(differences.values())),
        regressions=tuple(name for name in ordered if differences[name] < 0),
        improvements=tuple(name for name in ordered if differences[name] > 0),
        paired=tuple(differences),
        unpaired=tuple(name for name in old | new if name not in differences),
    )


def compare_if_paired(before: Report, after: Report) -> Comparison | None:
    """Compare, unless no case has a score in both."""
    return None if _means_to_pair(before).keys().isdisjoint(_means_to_pair(after)) else compare(before, after)


def name_to_pair(name: str) -> str:
    """Give a case's name as it is paired. Systems differ in how they store a letter with an accent."""
    return unicodedata.normalize("NFC", name)


def _means_to_pair(report: Report) -> dict[str, float]:
    return {name_to_pair(name): mean for name, mean in case_means(report).items()}


class _Saved(msgspec.Struct):
    outcomes: list[TrialOutcome]


def as_report(report: Baseline) -> Report:
    """Give a report, or read the one that `elsai eval --json` or `Report.to_dict` wrote."""
    if isinstance(report, Report):
        return report
    if not isinstance(report, str | os.PathLike):
        raise ConfigError(f"compare takes reports, or the paths of saved ones, not {report!r:.60}.")
    try:
        outcomes = msgspec.convert(json.loads(Path(report).read_bytes()), _Saved).outcomes
    except OSError as error:
        raise ConfigError(f"Cannot read {report}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{report} is not a report from `elsai eval --json`: {error}.") from None
    if not all(each.score is None or 0 <= each.score <= 1 for each in outcomes):
        raise ConfigError(f"{report} has a score that is not between 0 and 1.")
    return Report(outcomes)
