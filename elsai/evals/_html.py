"""An eval as one offline page. It has no script, and every value is escaped."""

import math
from importlib.resources import files
from typing import NamedTuple

import jinja2

from elsai.core.frozen import escape_surrogates
from elsai.evals._compare import compare_if_paired
from elsai.evals._report import Report, TrialOutcome, case_means, headline, remarks


class _Bar(NamedTuple):
    """A score with its interval, on the chart."""

    title: str
    score: float
    interval: tuple[float, float]


class _Row(NamedTuple):
    """A case in the grid. `change` is from the baseline."""

    name: str
    outcomes: list[TrialOutcome]
    mean: float | None
    change: float | None


def html_of(report: Report, title: str, baseline: Report | None = None) -> str:
    """Give the page, with the comparison if there is a baseline."""
    means = case_means(report)
    before = {} if baseline is None else case_means(baseline)
    paired = means.keys() & before.keys()
    rows = [
        _Row(name, list(outcomes), means.get(name), means[name] - before[name] if name in paired else None)
        for name, outcomes in report.cases.items()
    ]
    rows.sort(key=lambda row: (min(row.change or 0, 0), -1 if row.mean is None else row.mean))
    shown = [("Baseline", baseline), ("This run", report)]
    most_trials = max((sum(each.score is not None for each in row.outcomes) for row in rows), default=0)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files("elsai.evals").joinpath("report.html").read_text("utf-8"))
    page = template.render(
        title=title,
        headline=headline(report),
        remarks=remarks(report),
        comparison=None if baseline is None else compare_if_paired(baseline, report),
        bars=[
            _Bar(name, each.score, each.interval)
            for name, each in shown
            if each and not math.isnan(each.score)
        ],
        reliability=[(k, report.pass_all(k), report.pass_any(k)) for k in range(1, min(most_trials, 10) + 1)],
        rows=rows,
        has_failures=not all(outcome.passed for outcome in report.outcomes),
    )
    return escape_surrogates(page)
