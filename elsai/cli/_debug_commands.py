"""Commands that explain a log."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from elsai.cli._app import (
    AsJson,
    Exit,
    File,
    LogName,
    ModelName,
    NewSession,
    Quiet,
    Where,
    command,
    emit,
    note,
    prints_to_stderr,
    say,
)
from elsai.errors import ConfigError

_SHOWN_DIFFERENCES = 20

Types = Annotated[
    list[str] | None, typer.Option("--type", "-t", help="Only events whose type has this in it.")
]


@command()
def show(
    log: LogName,
    types: Types = None,
    invocation: Annotated[
        int | None, typer.Option("--invocation", "-i", help="Only this invocation.")
    ] = None,
    errors: Annotated[bool, typer.Option("--errors", help="Only what went wrong.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long text.")] = False,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Show a log as a timeline, what its run waits for, and what waits for it."""
    from elsai.cli._find import find
    from elsai.cli._outlook import outlook
    from elsai.cli._render import filter_events, timeline

    found = find(log, store, partly=True, even_empty=True)
    events = filter_events(found.events, types, invocation, errors=errors)
    if as_json:
        emit([event.to_dict() for event in events])
    elif found.events:
        timeline(found.events, events, full=full)
    else:
        say(f"Log {found.session_id} has no events yet.")
    for text in outlook(found, full=full):
        (note if as_json else say)(text)
    return found.report_fault()


@command()
def replay(
    log: LogName,
    until: Annotated[int | None, typer.Option(metavar="N", help="Stop after this event.")] = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Rebuild the conversation, the state and the metrics."""
    from elsai import replay as debugger
    from elsai.cli._find import find
    from elsai.cli._render import snapshot_data, snapshot_text

    found = find(log, store, partly=True)
    snapshot = debugger.replay(found.events, until)
    if as_json:
        emit(snapshot_data(snapshot))
    else:
        say(snapshot_text(snapshot))
    return found.report_fault()


@command()
def request(
    log: LogName,
    n: Annotated[int | None, typer.Argument(help="A BeforeModelCall event; by default the last.")] = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Show exactly what the model was sent."""
    import attrs

    from elsai.cli._find import find
    from elsai.cli._render import request_text
    from elsai.hooks import BeforeModelCallEvent
    from elsai.replay import request_at

    found = find(log, store, partly=True)
    calls = [event.seq for event in found.events if isinstance(event, BeforeModelCallEvent)]
    sent = request_at(found.events, max(calls, default=1) if n is None else n)
    if as_json:
        emit(attrs.asdict(sent))
    else:
        say(request_text(sent))
    return found.report_fault()


@command()
def files(
    log: LogName,
    at: Annotated[int | None, typer.Option(metavar="N", help="As they were after this event.")] = None,
    diff: Annotated[bool, typer.Option("--diff", help="Show what has changed since the log began.")] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write them to a new or empty folder."),
    ] = None,
    workspace: Annotated[str | None, typer.Option(metavar="NAME", help="One of several.")] = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """List, compare or extract the files of a log's workspace."""
    from elsai.cli._files import show_files
    from elsai.cli._find import find

    if diff and output is not None:
        raise ConfigError("Give either --diff or -o.")
    found = find(log, store, partly=True)
    show_files(found, at, workspace, output, diff=diff, as_json=as_json)
    return found.report_fault()


@command()
def tail(
    log: Annotated[str | None, typer.Argument(help="Left out, every log is followed.")] = None,
    types: Types = None,
    store: Where = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON event a line.")] = False,
) -> None:
    """Follow runs as they happen, in any process.

    What forks copy is left out.
    """
    import asyncio

    from elsai.cli._tail import follow

    asyncio.run(follow(log, store, types, as_json=as_json))


@command()
def view(
    log: LogName,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PAGE", help="Write here, and do not open it.")
    ] = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Open a log in the browser, as one offline page."""
    import tempfile
    import webbrowser

    from elsai.cli._find import find, refuse_to_overwrite
    from elsai.subscribers._files import open_privately
    from elsai.viewer import render_in_pieces

    found = find(log, store, partly=True)
    page = output or Path(tempfile.mkdtemp(prefix="elsai-")) / "log.html"
    refuse_to_overwrite(page, found)
    pieces = render_in_pieces([(found.events, found.fault)], found.source)
    with open(page, "w", encoding="utf-8", opener=open_privately) as file:
        file.writelines(pieces)
    if as_json:
        emit({"page": str(page)})
    else:
        say(str(page))
    if output is None and sys.stdout.isatty():
        webbrowser.open(page.as_uri())
    return found.report_fault()


@command()
def diff(first: LogName, second: LogName, store: Where = None, as_json: AsJson = False) -> Exit:
    """Compare two logs, apart from times and ids."""
    import attrs

    from elsai import replay as debugger
    from elsai.cli._find import find
    from elsai.cli._render import show_difference

    differences = debugger.diff(find(first, store).events, find(second, store).events)
    if as_json:
        emit([attrs.asdict(difference) for difference in differences])
    else:
        for difference in differences[:_SHOWN_DIFFERENCES]:
            show_difference(difference, (first, second))
        is_cut_short = len(differences) > _SHOWN_DIFFERENCES
        shown = f" ({_SHOWN_DIFFERENCES} shown; --json has all)" if is_cut_short else ""
        say(f"Differences: {len(differences)}{shown}.")
    return Exit.FAILED if differences else Exit.DONE


@command()
def verify(
    file: File,
    log: LogName,
    live_tools: Annotated[
        bool, typer.Option("--live-tools", help="Really run the tools, and compare.")
    ] = False,
    ignore: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="Such as system_prompt.")] = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Check today's agent against a log, with no model."""
    import attrs

    from elsai import replay as debugger
    from elsai.cli._find import find
    from elsai.cli._named_agents import NamedAgent
    from elsai.cli._render import show_difference

    with prints_to_stderr(), NamedAgent(file, models=False).load(store=store or None) as agent:
        outcome = debugger.verify(find(log, agent.store).events, agent, live_tools, ignore or ())
    if as_json:
        emit({"ok": outcome.ok, **attrs.asdict(outcome)})
    elif outcome.divergence is None:
        say(str(outcome))
    else:
        show_difference(outcome.divergence, ("expected", "actual"))
        for text in outcome.notes:
            say(text)
    return Exit.DONE if outcome.ok else Exit.FAILED


@command()
def fork(
    file: File,
    log: LogName,
    at: Annotated[
        int | None, typer.Option(metavar="N", help="Keep the events up to this one, or with 0 none.")
    ] = None,
    before: Annotated[
        int | None, typer.Option(metavar="N", help="Keep all before this invocation, and run nothing.")
    ] = None,
    system_prompt: Annotated[str | None, typer.Option(help="Use this system prompt.")] = None,
    model: ModelName = None,
    session: NewSession = None,
    store: Where = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> Exit:
    """Copy the start of a log, and run on from there."""
    from elsai.agent._agent import session_of
    from elsai.cli._find import find, new_session
    from elsai.cli._terminal import TerminalAgent
    from elsai.core.evolve import fold
    from elsai.hooks import BeforeInvocationEvent
    from elsai.replay._read import blobs_in
    from elsai.runtime import fork_log
    from elsai.runtime.log.rewinds import opening_to_go_back_to

    if (at is None) == (before is None):
        raise ConfigError("Give either --at, with an event, or --before, with an invocation.")
    if before is not None and (system_prompt is not None or model is not None):
        raise ConfigError("--before runs nothing, so --model and --system-prompt would go unused.")
    with TerminalAgent(
        file, store, None, model, quiet=quiet, as_json=as_json, system_prompt=system_prompt
    ) as terminal:
        found = find(log, terminal.agent.store, partly=True)
        if before is None:
            has_a_run_to_resume = any(isinstance(event, BeforeInvocationEvent) for event in found.events[:at])
        else:
            at = opening_to_go_back_to(found.events, fold(found.events), before).seq - 1
            has_a_run_to_resume = False
        if system_prompt is not None and not has_a_run_to_resume:
            raise ConfigError(f"--system-prompt would go unused, since no run has begun by event {at}.")
        terminal.move_to(new_session(session) if session else terminal.agent.session().session_id)
        fork_log(
            found.events,
            at,
            terminal.agent.store,
            terminal.agent.session_id,
            found.source,
            new_prompt=system_prompt is not None,
            team=session_of(terminal.agent).team(),
            blobs=blobs_in(found.source),
        )
        if model and terminal.agent.active != terminal.agent.name:
            note(f"Warning: {terminal.agent.active} is answering, and --model is not for one with its own.")
        note(f"Forked into log {terminal.agent.session_id}.")
        return terminal.finish(terminal.resume({})) if has_a_run_to_resume else terminal.await_a_prompt()
