"""The agents, graders and logs that the eval commands are given."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from elsai.agent import Agent
from elsai.cli._app import note, prints_to_stderr
from elsai.cli._find import is_file, matching, no_match, session_in
from elsai.cli._named_agents import NamedAgent
from elsai.cli._progress import Progress
from elsai.errors import ConfigError
from elsai.evals import Called, Contains, NeverCalled
from elsai.evals._case import Case, Grader
from elsai.evals._case_files import read_cases
from elsai.evals._judge import judges_for, users_for
from elsai.evals._logs import StoredLog
from elsai.models._choice import as_model
from elsai.replay._read import Log, read_log
from elsai.spec._imports import resolve
from elsai.stores import Store
from elsai.stores._query.filter import LogFilter

Names = list[str] | None


class Bench:
    """An agent, loaded to be measured. Meanwhile what its code prints goes to standard error."""

    agent: Agent[Any]

    def __init__(
        self, named: NamedAgent, store: str | None, model: str | None, judge_model: str | None, unit: str
    ) -> None:
        self._named = named
        self._store = store
        self._model = model or None
        self._judge_model = None if judge_model is None else as_model(judge_model)
        self._unit = unit
        self._progress = Progress()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack:
            self._stack.enter_context(prints_to_stderr())
            self.agent = self.load(self._named, store=self._store, model=self._model)
            self.judge_for = judges_for(self.agent, self._judge_model)
            self._stack.enter_context(self._progress)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def load(self, named: NamedAgent, store: str | None = None, model: str | None = None) -> Agent[Any]:
        """Load an agent, to be closed at the end."""
        return self._stack.enter_context(named.load(store=store, model=model))

    def resolve(self, reference: str) -> Any:
        """Give the object behind "file.py:name"."""
        return resolve(reference, Path.cwd())

    def cases(self, path: Path, user_model: str | None, *, has_graders: bool, allow_gaps: bool) -> list[Case]:
        """Read a file of cases."""
        user_for = users_for(self.agent, None if user_model is None else as_model(user_model))
        return read_cases(path, self.judge_for, user_for, has_graders=has_graders, allow_gaps=allow_gaps)

    def on_status(self, status: str) -> None:
        """Say a line, above the one that shows how far the work has got."""
        self._progress.clear()
        note(status)

    def on_progress(self, done: int, total: int) -> None:
        """Show how far the work has got."""
        self._progress(self._unit, done, total)

    def graders(
        self, expected: Names, called: Names, never_called: Names, rubrics: Names, own: Names
    ) -> list[Grader]:
        """Make the graders that the flags ask for."""
        return [
            *map(Contains, expected or ()),
            *map(Called, called or ()),
            *map(NeverCalled, never_called or ()),
            *map(self.judge_for, rubrics or ()),
            *map(self.resolve, own or ()),
        ]


def named_log(name: str, store: Store) -> Log:
    """Give the file or the stored log that a name stands for."""
    return Path(name) if is_file(name, store) else read_log(store, session_in(store, name))


class ChosenLogs:
    """The logs that `backtest` is to test. Each is read only as it is needed."""

    def __init__(self, agent: Agent[Any], names: Names, wanted: LogFilter, limit: int | None) -> None:
        store = agent.store
        self._sources: list[Path | StoredLog] = []
        for name in dict.fromkeys(names or ()):
            if os.path.isdir(name):
                self._sources += sorted(Path(name).glob("*.jsonl"))
            else:
                self._sources.append(
                    Path(name) if is_file(name, store) else StoredLog(store, session_in(store, name))
                )
        if names:
            return

        found = matching(store, wanted)
        if not found:
            raise ConfigError(no_match(store, wanted))
        own = [info for info in found if wanted.agent or info.agent in (None, agent.name)]
        if len(own) < len(found):
            other = next(info.agent for info in found if info.agent not in (None, agent.name))
            note(f"Left out: {len(found) - len(own):,} of other agents. To test those, give --agent {other}.")
        self._sources = [StoredLog(store, info.session_id) for info in reversed(own[:limit])]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sources)
