"""Logs, snapshots, requests and differences, laid out for a terminal."""

import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from elsai._util.text import brief, printable
from elsai.cli._app import Exit, emit, note, say
from elsai.cli._input import expiry_text, question_text
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import transcript
from elsai.core.data.metrics import Metrics
from elsai.core.data.model import ModelRequest
from elsai.core.events import Event, FilesChangedEvent, type_name
from elsai.core.loop.rewind import rewound_in
from elsai.core.machine import TABLE
from elsai.core.result import AgentResult, has_output
from elsai.errors import ConfigError, LogFormatError
from elsai.replay import Difference, Snapshot, replay
from elsai.replay._compare import excerpts, headline
from elsai.replay._describe import Tone, call_text, cost_text, duration, line, tone, wait_text
from elsai.subscribers._files import in_colour
from elsai.tools._schema.plain import to_plain

_EXIT_CODES = {
    "error": Exit.FAILED,
    "content_filtered": Exit.FAILED,
    "interrupt": Exit.PAUSED,
    "sleeping": Exit.PAUSED,
    "suspended": Exit.PAUSED,
    "max_tokens": Exit.LIMIT,
    "cancelled": Exit.CANCELLED,
}
_COLUMNS_BEFORE_SUMMARY = 52
_SHOWN_WAITS = 20
_WAIT_WIDTH = 400
UNLIMITED_WIDTH = 10**8


def filter_events(
    events: Iterable[Event], types: list[str] | None, invocation: int | None = None, *, errors: bool = False
) -> list[Event]:
    """Keep the events that `--type`, `--invocation` and `--errors` ask for."""
    wanted = [part.strip().lower() for given in types or () for part in given.split(",")]
    names = [kind.__name__ for kind in TABLE]
    for part in wanted:
        if not part or not any(part in name.lower() for name in names):
            raise ConfigError(f"No event type has {part!r} in its name. The types are {', '.join(names)}.")
    return [
        event
        for event in events
        if (not wanted or any(part in type_name(event).lower() for part in wanted))
        and invocation in (None, event.invocation)
        and (not errors or tone(event) is Tone.ERROR)
    ]


def timeline(log: Sequence[Event], events: Sequence[Event], *, full: bool) -> None:
    """Print some events of a log, a row each, and how the log ends."""
    start = log[0].time
    colour = in_colour(sys.stdout)
    columns = shutil.get_terminal_size((160, 0)).columns
    width = UNLIMITED_WIDTH if full else max(columns - _COLUMNS_BEFORE_SUMMARY, 40)
    say(f"Log {log[0].session_id}, begun {start:%Y-%m-%d %H:%M:%S %Z}")
    rewound = rewound_in(log)
    for event in events:
        seconds = (event.time - start).total_seconds()
        row = line(event, seconds=seconds, colour=colour, width=width, is_rewound=event.seq in rewound)
        sys.stdout.write(row + "\n")
    try:
        say(_ending(replay(log)))
    except LogFormatError as error:  # a newer release's, since the log has been read
        note(str(error))
    if changed := _changed_files([event for event in log if event.seq not in rewound]):
        say(f"Files changed by calls: {brief(changed, width)}. `elsai files --diff` shows how.")


def _changed_files(events: Iterable[Event]) -> str:
    changes = [event for event in events if isinstance(event, FilesChangedEvent) and event.cause == "call"]
    paths = dict.fromkeys(path for event in changes for path in event.paths)
    has_more = any(event.count > len(event.paths) for event in changes)
    return ", ".join(paths) + (" and more" if has_more else "")


def snapshot_text(snapshot: Snapshot) -> str:
    """Lay out a snapshot for reading."""
    state = f"State: {to_json(snapshot.state)}" if snapshot.state else ""
    heading = f"After event {snapshot.seq}: {snapshot.phase}"
    return "\n\n".join(filter(None, [heading, transcript(snapshot.messages), state, _ending(snapshot)]))


def snapshot_data(snapshot: Snapshot) -> dict[str, Any]:
    """Give a snapshot as `--json` shows it."""
    data: dict[str, Any] = to_plain(attrs.asdict(attrs.evolve(snapshot, result=None)))
    return data | {"result": snapshot.result and result_data(snapshot.result)}


def report_result(
    result: AgentResult[Any], session_id: str, *, as_json: bool, is_shown: bool = False
) -> Exit:
    """Print how a run ended, and give its exit code. `is_shown` if its text was printed as it came."""
    reason = result.stop_reason
    code = Exit.LIMIT if reason.startswith("limit_") else _EXIT_CODES.get(reason, Exit.DONE)
    has_answer = code is not Exit.PAUSED and reason != "error"
    if as_json:
        emit(result_data(result) | {"session_id": session_id})
    elif has_answer and not is_shown:
        answer = to_json(to_plain(result.output)) if has_output(result) else str(result)
        if answer:
            say(answer)

    if result.error is not None:
        note(f"Error: {result.error}")
    elif code not in (Exit.DONE, Exit.PAUSED):
        note(f"Stopped: {reason}.")
    report_waiting(result)
    return code


def report_waiting(result: AgentResult[Any]) -> None:
    """Print the questions that a run has open, and what else it waits for."""
    for asked in result.interrupts:
        if asked.kind == "question":
            text = f"Paused on {asked.id}, in step {asked.tool_use.get('step')}:\n  {question_text(asked)}"
        else:
            text = f"Paused on {asked.id}: {call_text(asked.tool_use)}\n  {brief(asked.reason, 500)}"
        note(text + expiry_text(asked))
    for wait in result.waits[:_SHOWN_WAITS]:
        note(f"Sleeping: {brief(wait_text(wait), _WAIT_WIDTH)}")
    if len(result.waits) > _SHOWN_WAITS:
        note(f"Sleeping: {len(result.waits) - _SHOWN_WAITS:,} more, which `elsai show --full` lists.")


def say_how_to_signal(result: AgentResult[Any], session_id: str, options: Sequence[str]) -> None:
    """Print the command that sends a signal which the run waits for, if there is one."""
    wait = next((wait for wait in result.waits if wait.signal is not None), None)
    if wait is None or wait.signal is None:
        return
    arguments = [session_id, wait.signal, '{"result": VALUE}' if wait.client else "VALUE"]
    looks_like_an_option = session_id.startswith("-") or wait.signal.startswith("-")
    words = [*options, "--", *arguments] if looks_like_an_option else [*arguments, *options]
    note(f"To send the signal:\n  {shlex.join(['elsai', 'signal', *words])}")


def result_data(result: AgentResult[Any]) -> dict[str, Any]:
    """Give a result as `--json` shows it."""
    data: dict[str, Any] = to_plain(attrs.asdict(result, filter=lambda field, _: field.name != "_output"))
    data["waits"] = [wait.to_dict() for wait in result.waits]
    return data | {"text": str(result), "output": to_plain(result.output) if has_output(result) else None}


def request_text(request: ModelRequest) -> str:
    """Lay out a model's request for reading."""
    tools = [
        f"tool {tool.name}: {tool.description}\n  {to_json(tool.input_schema)}" for tool in request.tools
    ]
    system = f"system: {request.system_prompt}" if request.system_prompt else ""
    held = f"(The server held the first {request.cursor_covers} messages.)" if request.cursor else ""
    choice = f"tool choice: {request.tool_choice}" if request.tool_choice else ""
    return "\n\n".join(filter(None, [system, *tools, choice, transcript(request.messages), held]))


def show_difference(difference: Difference, headings: tuple[str, str]) -> None:
    """Print the two sides of a difference beside each other."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    say(headline(difference))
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
    usage = metrics.accumulated_usage
    calls = sum(tool.calls for tool in metrics.tools.values())
    cost = cost_text(metrics)
    return (
        f"Turns {metrics.turns}, tool calls {calls}, retries {metrics.retries}, "
        f"tokens {usage['inputTokens']} in and {usage['outputTokens']} out, "
        f"model time {duration(metrics.accumulated_metrics['latencyMs'])}"
        + (f", cost {cost}" if cost else "")
    )
