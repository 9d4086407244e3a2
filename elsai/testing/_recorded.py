"""A log as a test."""

import hashlib
import os
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import pytest

from elsai.agent._agent import Agent, session_of
from elsai.core.data.messages import Json
from elsai.core.events import BeforeInvocationEvent, Event
from elsai.core.evolve import fold
from elsai.core.result import AgentResult, result_of
from elsai.core.signatures import name_of
from elsai.replay import read_log, verify
from elsai.replay._compare import Difference, comparable, compare
from elsai.replay._export import export_lines
from elsai.runtime import Invoke, in_mode
from elsai.testing._drivers import version_of

_MAX_NAME = 100
_DRIVEN_BY = "test.function"
"""The label with the version of the function that drove a recorded run."""


class RecordedRun:
    """The `recorded_run` fixture."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._folder = request.path.parent
        self._stem = Path("logs", request.path.stem, _file_name_of(request.node.nodeid))
        self._should_record_again = bool(request.config.getoption("--elsai-record"))
        self._calls = 0

    def __call__(
        self,
        agent: Agent[Any],
        run: str | Sequence[Json] | Callable[[Agent[Any]], object] | None = None,
        *,
        log: str | os.PathLike[str] | None = None,
        live_tools: bool = False,
        ignore: Collection[str] = (),
        **options: Any,
    ) -> AgentResult[Any]:
        """Record a run if there is no log of it yet, verify the agent against that, and give its last result.

        `run` is a prompt, with the call's `options`, or a function that drives the agent. `log` is relative
        to the test's file; without `run`, it is only ever verified. In CI, only --elsai-record records.
        """
        __tracebackhide__ = True
        path = self._next_path(log)
        if run is not None and (self._should_record_again or not path.exists()):
            if _is_in_ci() and not self._should_record_again:
                pytest.fail(
                    f"There is no log at {path}, and in CI none is recorded, since that would run the model "
                    "and the tools. Record it with --elsai-record, and commit it.",
                    pytrace=False,
                )
            with in_mode("eval"):  # not as a trial, in which a function could not signal the run
                _record(agent, run, options, path)
        events = read_log(path)

        definition = session_of(agent).definition
        output = definition.output
        divergence: Difference | str | None = None
        if callable(run):
            divergence = _changed_function(events, run)
        elif run is not None:
            own_options = {name: options.get(name) for name in ("limits", "output_type", "metadata")}
            command = Invoke.of(definition, agent.name, run, **own_options)
            output = command.output
            divergence = _changed_call(events, command, ignore)
        if divergence is None:
            outcome = verify(
                events, agent, live_tools, ignore, invocation_state=options.get("invocation_state")
            )
            divergence = outcome.divergence
            for note in outcome.notes:
                warnings.warn(f"{path.name}: {note}", stacklevel=2)
        if divergence is not None:
            how = "export a new run over that file" if run is None else "record again with --elsai-record"
            advice = f"See the log with `elsai view`. If the change is meant, {how}."
            pytest.fail(
                f"The agent no longer does what {path} recorded.\n{divergence}\n{advice}", pytrace=False
            )

        state = fold(events)
        if output is not None and output.is_that_of(state.current.opening):
            return result_of(state, output.decode)
        return result_of(state)

    def _next_path(self, log: str | os.PathLike[str] | None) -> Path:
        """Name the log of one call. A test's second call gets `-2`, and so on."""
        self._calls += 1
        suffix = f"-{self._calls}" if self._calls > 1 else ""
        return self._folder / (log or f"{self._stem}{suffix}.jsonl")


def _is_in_ci() -> bool:
    """Nearly every service sets `CI`. Azure Pipelines, TeamCity and older Jenkins set one of the others."""
    said = os.environ.get("CI") or os.environ.get("TF_BUILD") or os.environ.get("BUILD_NUMBER") or ""
    return said.strip().lower() not in ("", "0", "false", "no", "off")


def _file_name_of(node_id: str) -> str:
    """Give a test's name as one that every file system takes, and that no other test gets."""
    name = node_id.partition("::")[2]
    if len(name) <= _MAX_NAME and re.fullmatch(r"\w+", name, re.ASCII):
        return name
    plain = re.sub(r"\W+", "-", name, flags=re.ASCII)[:_MAX_NAME]
    return plain + hashlib.sha256(name.encode()).hexdigest()[:6]


def _record(agent: Agent[Any], run: Any, options: dict[str, Any], path: Path) -> None:
    if callable(run):
        run(agent)
        if (version := version_of(run, agent.log)) is not None:
            agent.label(**{_DRIVEN_BY: version})
    else:
        agent(run, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(export_lines(agent.log)))


def _changed_function(events: Sequence[Event], function: Callable[..., object]) -> str | None:
    """A function is not run again, so all that can be checked is that it is the one that was recorded."""
    recorded = fold(events).labels.get(_DRIVEN_BY)
    today = version_of(function, events)
    if recorded is None or today in (None, recorded):
        return None
    return f"The function that drives it, {name_of(function)}, has changed."


def _changed_call(events: Sequence[Event], command: Invoke, ignore: Collection[str]) -> Difference | None:
    """Compare the test's prompt and options with those of the last recorded call."""
    openings = [event for event in events if isinstance(event, BeforeInvocationEvent)]
    recorded = openings[-1] if openings else events[0]
    schema = None if command.output is None else command.output.schema
    today = BeforeInvocationEvent(messages=command.messages, limits=command.limits, output_schema=schema)

    agents_own_limits = [name for name in command.limits if name not in command.per_call]  # for `verify`
    passed_over = {*ignore, *agents_own_limits, "metadata", "agent_name", "per_call", "workflow"}
    if not command.per_call:
        passed_over.add("limits")
    return compare(recorded.seq, comparable(recorded), comparable(today), passed_over)
