"""`elsai cases`: from runs to a file of cases, and the exports that it names."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from elsai._util.decoding import decode_text
from elsai._util.yaml import MAX_BYTES, parse_yaml
from elsai.agent import Agent
from elsai.cli._eval_outputs import export_tree
from elsai.cli._progress import Progress
from elsai.core.events import Event, FeedbackEvent, trees_in
from elsai.errors import ConfigError, LogFormatError
from elsai.evals._case import case_of_one_run
from elsai.evals._logs import mark_of
from elsai.evals._one_run import Span, span_of, without_past_children
from elsai.replay._export import export_lines
from elsai.replay._read import read_logs
from elsai.replay._redact import MARK, Redactor
from elsai.runtime.log.tree import LogTree
from elsai.stores import RunInfo, Store
from elsai.subscribers._files import open_privately

FILE = "cases.yaml"
_RUBRIC = "The answer avoids this complaint: "
_BAD_BELOW = 0.5


class _Found(NamedTuple):
    """A case that is to be added, and the log that it needs, cut at its end."""

    row: dict[str, Any]
    tree: LogTree


class CasesFolder:
    """A folder with a file of cases. The cases that it has, and what people have added to them, stay.

    A run is known by its export, so a case that somebody has deleted from the file does not come back.
    A comment becomes a rubric if its score is under a half, or no more than `max_score`.
    """

    def __init__(self, folder: Path, max_score: float | None, patterns: Sequence[re.Pattern[str]]) -> None:
        self.path = folder / FILE
        self.added: list[dict[str, Any]] = []
        self.left_out: dict[str, str] = {}
        """Why, by the name of the run."""
        self.known = 0
        self._folder = folder
        self._max_score = max_score
        self._patterns = patterns
        text = decode_text(self.path.read_bytes(), str(self.path)) if self.path.exists() else ""
        self._content = bytearray((text.rstrip("\n") + "\n" if text else "").encode())
        rows = self._rows_in(text)
        self._count_before = len(rows)
        self._names = {row.get("name") for row in rows if isinstance(row.get("name"), str)}
        self._logs = {row.get("log") for row in rows if isinstance(row.get("log"), str)}
        self._require_redacted(rows)

    def _require_redacted(self, rows: Sequence[dict[str, Any]]) -> None:
        """What the folder has is not written again, so it must have nothing that was to be redacted."""
        if not self._patterns:
            return
        texts = [str(row.get(key, "")) for row in rows for key in ("name", "rubric")]
        logs = (
            events for path in self._folder.glob("logs/*.jsonl") for events in read_logs(path).sound.values()
        )
        marks_needed = any(MARK in self._redacted(text.replace(MARK, " ")) for text in texts)
        if marks_needed or any(map(self._lacks_marks, logs)):
            raise ConfigError(f"{self._folder} has text that --redact matches already. Choose a new folder.")

    def _lacks_marks(self, events: Sequence[Event]) -> bool:
        def marks_with(patterns: Sequence[re.Pattern[str]]) -> int:
            return sum(line.count(MARK.encode()) for line in export_lines(events, patterns))

        return marks_with(self._patterns) > marks_with(())

    def add(self, store: Store, runs: Sequence[RunInfo]) -> None:
        """Export each run that is new, and then add them all to the file."""
        in_order = sorted(runs, key=lambda run: (run.session_id, run.invocation))
        logs = [
            (name, list(its_runs)) for name, its_runs in groupby(in_order, key=lambda run: run.session_id)
        ]
        (self._folder / "logs").mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._folder) as drafts, Progress() as progress:
            for done, (name, its_runs) in enumerate(logs):
                progress("Logs", done, len(logs))
                for found in self._new_cases_in(store, name, its_runs):
                    export_tree(found.tree, Path(drafts, Path(found.row["log"]).name), self._patterns)
                    if found.row["log"] not in self._logs:
                        self._append(found.row)
            if self.added:
                self._write()
            for export in Path(drafts).iterdir():  # last, so that after any failure the runs are still new
                export.replace(self._folder / "logs" / export.name)

    def _append(self, row: dict[str, Any]) -> None:
        self._content += _as_yaml(row)
        if len(self._content) > MAX_BYTES:
            raise ConfigError(f"{self.path} would be over 1 MiB. Choose fewer runs, as with --limit.")
        self.added.append(row)

    def _new_cases_in(self, store: Store, name: str, runs: Sequence[RunInfo]) -> Iterator[_Found]:
        """A prompt and its retries make one case, with the complaints about any of them."""
        try:
            tree = LogTree.read(store, name)
            scores = Agent(store=store, session_id=name).scores
        except LogFormatError as error:
            self.left_out[name] = str(error)
            return
        if tree is None:
            self.left_out[name] = "It has been erased."
            return
        for span, its_runs in groupby(runs, key=lambda run: span_of(tree.events, run.invocation)):
            numbers = {run.invocation for run in its_runs}
            found = self._case_for(tree, span, [each for each in scores if each.about in numbers])
            if found is not None:
                yield found

    def _case_for(self, tree: LogTree, span: Span, scores: Sequence[FeedbackEvent]) -> _Found | None:
        mark = mark_of(tree)[:8]  # since a log's name may be used again
        export = f"logs/{mark}-{span.invocation}.jsonl"
        if (self._folder / export).exists():
            self.known += 1
            return None
        case = case_of_one_run(tree, span)
        if without_past_children(case.tree, case.after).lacks_logs():
            self.left_out[case.name] = "A sub-agent's log is missing."
            return None
        if self._patterns and trees_in(case.tree.events):
            self.left_out[case.name] = "It needs its workspace's files, which cannot be redacted."
            return None

        name = self._redacted(case.name)
        if name in self._names:
            name = f"{name} {mark}"
        self._names.add(name)
        row = {"name": name, "log": export, "invocation": span.invocation}
        if complaints := [
            each.comment.strip() for each in scores if each.comment and self._is_a_complaint(each)
        ]:
            row["rubric"] = _RUBRIC + self._redacted("\n".join(complaints))
        return _Found(row, case.tree)

    def _is_a_complaint(self, feedback: FeedbackEvent) -> bool:
        score = feedback.score
        if score is None or score == 1 or not (feedback.comment or "").strip():
            return False
        return score < _BAD_BELOW or (self._max_score is not None and score <= self._max_score)

    def _redacted(self, text: str) -> str:
        for pattern in self._patterns:
            text = Redactor(pattern).text(text)
        return text

    def _write(self) -> None:
        """Replace the file in one step, and only with one that reads as its cases and then the new ones."""
        try:
            rows = self._rows_in(self._content.decode())
        except ConfigError:
            rows = []
        if len(rows) != self._count_before + len(self.added):
            raise ConfigError(f"Cases can be added to {self.path} only if each begins a line with '- '.")
        draft = self.path.with_suffix(".yaml.new")
        with open(draft, "wb", opener=open_privately) as file:
            file.write(self._content)
        draft.replace(self.path)

    def _rows_in(self, text: str) -> list[dict[str, Any]]:
        try:
            rows = parse_yaml(text, as_text=True) or []
        except ConfigError as error:
            raise ConfigError(f"{self.path}: {error}") from None
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise ConfigError(f"{self.path} is not a list of cases, so none can be added to it.")
        return rows


def _as_yaml(row: dict[str, Any]) -> bytes:
    writer = YAML(typ="rt", pure=True)  # which keeps the keys in their order
    writer.width = MAX_BYTES
    written = io.BytesIO()
    writer.dump([row], written)
    return written.getvalue()
