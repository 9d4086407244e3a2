"""An eval as one offline page. It has no script, and every value is escaped."""

from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import NamedTuple

import jinja2

from elsai.core.data.frozen import FrozenDict, escape_surrogates
from elsai.evals._compare import changes_by_case, name_to_pair
from elsai.evals._gate import Gate
from elsai.evals._report import Report, TrialOutcome, case_means, has_no_score, headline, remarks


class _Bar(NamedTuple):
    """A score with its interval, on the chart."""

    title: str
    score: float
    interval: tuple[float, float]


class _Row(NamedTuple):
    """A case in the grid. `change` is from the baseline, which has no case that `is_new`."""

    name: str
    outcomes: list[TrialOutcome]
    mean: float
    change: float | None
    is_new: bool


def html_of(gate: Gate, title: str, links: Mapping[str, str] = FrozenDict()) -> str:
    """Give the page, with the verdict, and the comparison if there is a baseline.

    `links` has the address of each trial's log that can be opened, by that log's name.
    """
    report = gate.report
    rows = sorted(_rows_of(report, gate.baseline), key=lambda row: (min(row.change or 0, 0), row.mean))
    shown = [("Baseline", gate.baseline), ("This run", report)]
    most_trials = max((len(row.outcomes) for row in rows), default=0)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files("elsai.evals").joinpath("report.html").read_text("utf-8"))
    page = template.render(
        title=title,
        headline=headline(report),
        remarks=remarks(report),
        verdict=gate.verdict(),
        fails=bool(gate.objections),
        comparison=gate.comparison,
        bars=[
            _Bar(name, each.score, each.interval) for name, each in shown if each and not has_no_score(each)
        ],
        reliability=[(k, report.pass_all(k), report.pass_any(k)) for k in range(1, min(most_trials, 10) + 1)],
        rows=rows,
        links=links,
    )
    return escape_surrogates(page)


def _rows_of(report: Report, baseline: Report | None) -> Iterator[_Row]:
    means = case_means(report)
    changes = {} if baseline is None else changes_by_case(baseline, report)
    known = set() if baseline is None else set(map(name_to_pair, baseline.cases))
    for name, outcomes in report.cases.items():
        paired_as = name_to_pair(name)
        yield _Row(
            name, list(outcomes), means.get(name, 0), changes.get(paired_as), is_new=paired_as not in known
        )
