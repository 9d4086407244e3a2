"""Logs, snapshots, requests and differences, laid out for a terminal."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from elsai._text import printable
from elsai.cli._app import say
from elsai.core.events import Event, type_name
from elsai.core.frozen import to_json
from elsai.core.machine import TABLE
from elsai.core.messages import transcript
from elsai.core.metrics import Metrics
from elsai.core.model import ModelRequest
from elsai.core.result import AgentResult
from elsai.errors import ConfigError
from elsai.replay import Difference, Snapshot, replay
from elsai.replay._compare import excerpts
from elsai.replay._describe import duration, line, tone
from elsai.subscribers._files import in_colour
from elsai.tools._shape import to_plain


def chosen(
    events: Iterable[Event], types: list[str] | None, invocation: int | None = None, *, errors: bool = False
) -> list[Event]:
    wanted = [part.strip().lower() for given in types or () for part in given.split(",")]
    names = [kind.__name__ for kind in TABLE]
    for part in wanted:
        if not any(part in name.lower() for name in names):
            raise ConfigError(f"No event type has {part!r} in its name. The types are {', '.join(names)}.")
    return [
        event
        for event in events
        if (not wanted or any(part in type_name(event).lower() for part in wanted))
        and invocation in (None, event.invocation)
        and (not errors or tone(event) == "error")
    ]


def timeline(log: Sequence[Event], events: Sequence[Event], *, full: bool) -> None:
    start, colour = log[0].time, in_colour(sys.stdout)
    width = 10**8 if full else max(shutil.get_terminal_size((160, 0)).columns - 52, 40)
    say(f"Log {log[0].session_id}, begun {start:%Y-%m-%d %H:%M:%S %Z}")
    sys.stdout.writelines(
        line(event, seconds=(event.time - start).total_seconds(), colour=colour, width=width) + "\n"
        for event in events
    )
    say(_ending(replay(log)))


def snapshot_text(snapshot: Snapshot) -> str:
    state = f"State: {to_json(snapshot.state)}" if snapshot.state else ""
    heading = f"After event {snapshot.seq}: {snapshot.phase}"
    return "\n\n".join(filter(None, [heading, transcript(snapshot.messages), state, _ending(snapshot)]))


def snapshot_data(snapshot: Snapshot) -> dict[str, Any]:
    data: dict[str, Any] = to_plain(attrs.asdict(attrs.evolve(snapshot, result=None)))
    return data | {"result": snapshot.result and result_data(snapshot.result)}


def result_data(result: AgentResult[Any]) -> dict[str, Any]:
    data: dict[str, Any] = to_plain(attrs.asdict(result, filter=lambda field, _: field.name != "_output"))
    return data | {"text": str(result), "output": to_plain(result.output) if result._output else None}


def request_text(request: ModelRequest) -> str:
    tools = [
        f"tool {tool.name}: {tool.description}\n  {to_json(tool.input_schema)}" for tool in request.tools
    ]
    system = f"system: {request.system_prompt}" if request.system_prompt else ""
    held = f"(The server held the first {request.cursor_covers} messages.)" if request.cursor else ""
    return "\n\n".join(filter(None, [system, *tools, transcript(request.messages), held]))


def show_difference(difference: Difference, headings: tuple[str, str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    where = f" in {difference.path}" if difference.path else ""
    say(f"Event {difference.seq} ({difference.type}) differs{where}:")
    table = Table(
        *(Column(Text(printable(heading)), ratio=1, overflow="fold") for heading in headings),
        box=box.ROUNDED,
        expand=True,
    )
    expected, actual = excerpts(difference, 600)
    table.add_row(Text(printable(expected), "green"), Text(printable(actual), "red"))
    Console().print(table)


def _ending(snapshot: Snapshot) -> str:
    result = snapshot.result
    how = f"Unfinished, in {snapshot.phase}" if result is None else f"Stop reason: {result.stop_reason}"
    error = f"\n{result.error}" if result is not None and result.error else ""
    return f"{how}. {_account(snapshot.metrics)}.{error}"


def _account(metrics: Metrics) -> str:
    usage, calls = metrics.accumulated_usage, sum(tool.calls for tool in metrics.tools.values())
    return (
        f"Turns {metrics.turns}, tool calls {calls}, retries {metrics.retries}, "
        f"tokens {usage['inputTokens']} in and {usage['outputTokens']} out, "
        f"model time {duration(metrics.accumulated_metrics['latencyMs'])}"
    )
