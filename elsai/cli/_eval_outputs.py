"""What the eval commands print and write."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote, urlencode

import attrs

from elsai.cli._app import emit, note, say
from elsai.core.data.frozen import fingerprint
from elsai.errors import ConfigError
from elsai.evals import Backtest, Bisection, TrialOutcome
from elsai.evals._gate import Gate
from elsai.evals._html import html_of
from elsai.evals._junit import junit_of
from elsai.evals._logs import LogReader, Logs
from elsai.evals._report import counted, text_of
from elsai.replay._blobs import BlobWriter
from elsai.replay._export import export_lines
from elsai.replay._read import is_database
from elsai.runtime.log.tree import LogTree
from elsai.stores import Store
from elsai.stores._open import open_store
from elsai.subscribers._files import open_privately


class Outputs:
    """The flags that say where a result goes. `title` names it there."""

    def __init__(
        self,
        title: str,
        junit: Path | None,
        failures: Path | None,
        html: Path | None = None,
        *,
        as_json: bool,
    ) -> None:
        self._title = title
        self._junit = junit
        self._failures = failures
        self._html = html
        self._as_json = as_json

    def prepare(self, inputs: Iterable[Path | None]) -> None:
        """Refuse a place that could not be written, before any money is spent."""
        read = {path.resolve() for path in inputs if path is not None}
        trials_page = self._html and _trials_page_beside(self._html)
        for path in filter(None, (self._junit, self._html, trials_page)):
            if path.resolve() in read or is_database(path):
                raise ConfigError(f"Writing to {path} would destroy what it holds. Choose another name.")
            path.parent.mkdir(parents=True, exist_ok=True)
            is_new = not path.exists()
            path.open("ab").close()
            if is_new:
                path.unlink()
        if self._failures is not None:
            self._failures.mkdir(parents=True, exist_ok=True)

    def print(self, result: Backtest | Bisection) -> None:
        """Print a result, and write it as JUnit XML if that was asked for."""
        if self._as_json:
            emit(result.to_dict())
        else:
            say(str(result))
        if self._junit is not None:
            self._junit.write_bytes(junit_of(result, self._title))

    def write_eval(self, gate: Gate) -> None:
        """Print an eval, and write its JUnit XML, its page and its trials that did not pass."""
        report = gate.report
        if self._as_json:
            comparison = {} if gate.comparison is None else {"comparison": attrs.asdict(gate.comparison)}
            emit(report.to_dict() | comparison | {"objections": gate.objections})
        else:
            say(text_of(report, gate.comparison))
        if self._junit is not None:
            self._junit.write_bytes(junit_of(report, self._title, gate.objections))
        assert report.store is not None, "an eval that runs an agent has one"
        if self._html is not None:
            links = _write_trials_page(report.outcomes, report.store, _trials_page_beside(self._html))
            self._html.write_text(html_of(gate, self._title, links), "utf-8")
        self._save_trials(report.outcomes, report.store)

    def write_backtest(self, backtest: Backtest, logs: Logs) -> None:
        """Export the logs that would change."""
        changed = {change.root_session_id for change in backtest.changed}
        trees = (tree for tree in LogReader().many(logs) if isinstance(tree, LogTree))
        self._save(tree for tree in trees if tree.session_id in changed)

    def write_bisection(self, bisection: Bisection, store: str) -> None:
        """Export the forks that did not pass."""
        forks = [outcome for probe in bisection.probes if probe.seq is not None for outcome in probe.outcomes]
        self._save_trials(forks, open_store(store))

    def _save_trials(self, outcomes: Iterable[TrialOutcome], store: Store) -> None:
        names = [outcome.session_id for outcome in outcomes if outcome.session_id and not outcome.passed]
        self._save(filter(None, (LogTree.read(store, name) for name in names)))

    def _save(self, trees: Iterable[LogTree]) -> None:
        if self._failures is None:
            return
        count = 0
        for tree in trees:
            export_tree(tree, self._failures / _file_name_of(tree.session_id))
            count += 1
        note(f"Exported {counted(count, 'log')} to {self._failures}.")


def export_tree(tree: LogTree, path: Path, patterns: Sequence[re.Pattern[str]] = ()) -> None:
    """Write a log with its sub-agents' and its files, and without any text that matches a pattern."""
    with open(path, "wb", opener=open_privately) as file:
        for each in tree.trees():
            file.writelines(export_lines(each.events, patterns))
        if not patterns:
            file.writelines(BlobWriter().lines_for(tree.events, tree.blobs))


def _trials_page_beside(report: Path) -> Path:
    return report.parent / f"{report.stem}.trials.html"


def _write_trials_page(outcomes: Iterable[TrialOutcome], store: Store, page: Path) -> dict[str, str]:
    """Write one viewer with all the trials' logs, and give the link to each from a page beside it."""
    from elsai.viewer import render_in_pieces

    logs = {
        outcome.session_id: list(store.read(outcome.session_id)) for outcome in outcomes if outcome.session_id
    }
    logs = {name: events for name, events in logs.items() if events}  # a trial may have failed to begin
    if logs:
        with open(page, "w", encoding="utf-8", opener=open_privately) as file:
            file.writelines(render_in_pieces([(events, None) for events in logs.values()], store))
    return {name: f"{quote(os.fsencode(page.name))}#?{urlencode({'sub': name})}" for name in logs}


def _file_name_of(session_id: str) -> str:
    """Give a name that every file system takes, and that no other log gets."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", session_id.lower()).strip("-")[:100]
    return (
        f"{plain}.jsonl"
        if plain == session_id
        else f"{plain}-{fingerprint(session_id)[:8]}.jsonl".lstrip("-")
    )
