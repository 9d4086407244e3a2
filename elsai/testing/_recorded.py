"""A log as a test."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import pytest

from elsai.agent import Agent, AgentResult
from elsai.core.events import BeforeInvocationEvent, Event
from elsai.core.evolve import fold
from elsai.core.messages import Json
from elsai.core.result import result_of
from elsai.replay import read_log, verify
from elsai.replay._compare import Difference, compare, essence
from elsai.replay._export import export_lines
from elsai.runtime.orders import Begin, Resume, output_of


class RecordedRun:
    """The `recorded_run` fixture."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._folder, self._calls = request.path.parent, 0
        self._record_again = bool(request.config.getoption("--elsai-record"))
        name = request.node.nodeid.partition("::")[2]
        if not re.fullmatch(r"\w{1,100}", name, re.ASCII):
            name = (
                re.sub(r"\W+", "-", name, flags=re.ASCII)[:100]
                + hashlib.sha256(name.encode()).hexdigest()[:6]
            )
        self._stem = Path("logs", request.path.stem, name)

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
        """The last result in the log. `run` is a prompt, with the call's `options`, or a function that
        drives the agent. `log` is relative to the test's file; without `run`, it is only ever verified.
        """
        __tracebackhide__ = True
        self._calls += 1
        path = self._folder / (log or f"{self._stem}{f'-{self._calls}' * (self._calls > 1)}.jsonl")
        if run is not None and (self._record_again or not path.exists()):
            if callable(run):
                run(agent)
            else:
                agent(run, **options)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"".join(export_lines(agent.log)))
        events, divergence, output = read_log(path), None, agent._output
        if run is not None and not callable(run):
            order = agent._begin(run, *(options.get(name) for name in ("limits", "output_type", "metadata")))
            divergence, output = _changed_call(events, order, ignore), order.output
        shared = options.get("invocation_state")
        if (
            divergence := divergence
            or verify(events, agent, live_tools, ignore, invocation_state=shared).divergence
        ):
            how = "export a new run over that file" if run is None else "record again with --elsai-record"
            advice = f"See the log with `elsai view`. If the change is meant, {how}."
            pytest.fail(
                f"The agent no longer does what {path} recorded.\n{divergence}\n{advice}", pytrace=False
            )
        state = fold(events)
        shape = output_of(Resume(output=output), state)
        return result_of(state, shape.decode) if shape else result_of(state)


def _changed_call(events: Sequence[Event], order: Begin, ignore: Collection[str]) -> Difference | None:
    recorded = next(
        (event for event in reversed(events) if isinstance(event, BeforeInvocationEvent)), events[0]
    )
    schema = order.output.schema if order.output else None
    today = BeforeInvocationEvent(messages=order.messages, limits=order.limits, output_schema=schema)
    unrelated = (
        "metadata",
        "agent_name",
        "per_call",
        *(name for name in order.limits if name not in order.per_call),
    )
    passed_over = {*ignore, *unrelated} | (set() if order.per_call else {"limits"})
    return compare(recorded.seq, essence(recorded), essence(today), passed_over)
