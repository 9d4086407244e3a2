"""Commands that keep a store in order."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from elsai._text import brief
from elsai.cli._app import (
    DEFAULT_STORE,
    AsJson,
    Exit,
    LogName,
    NewSession,
    Where,
    command,
    emit,
    error_data,
    note,
    say,
)
from elsai.errors import ConfigError, LogFormatError


@command()
def ls(store: Where = None, as_json: AsJson = False) -> None:
    """List the logs, newest first."""
    from elsai.stores._open import open_store

    logs = (opened := open_store(store or DEFAULT_STORE)).logs()
    if as_json:
        emit(
            [
                {
                    "session_id": i.session_id,
                    "seq": i.seq,
                    "status": i.status,
                    "updated": i.updated.isoformat(),
                }
                for i in logs
            ]
        )
        return
    if not logs:
        note(f"There are no logs in {opened}.")
        return
    rows = [("UPDATED", "STATUS", "EVENTS", "LOG")]
    for info in logs:
        name = info.session_id if info.session_id.isprintable() else ascii(info.session_id)
        rows.append(
            (f"{info.updated.astimezone():%Y-%m-%d %H:%M:%S}", brief(info.status), str(info.seq), name)
        )
    width = max(len(row[1]) for row in rows)
    say(
        "\n".join(
            f"{updated:<19}  {status:<{width}}  {count:>6}  {name}" for updated, status, count, name in rows
        )
    )


@command()
def export(
    log: LogName,
    redact: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="Replace what matches it.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Write a log as JSON Lines. It holds everything that was said."""
    from elsai.cli._find import find, refuse_to_overwrite, unfinished_children
    from elsai.replay._export import export_lines
    from elsai.subscribers._files import private

    try:
        patterns = [re.compile(pattern) for pattern in redact or ()]
    except re.error as error:
        raise ConfigError(f"--redact {error.pattern!r} is not a regular expression: {error}.") from None
    found = find(log, store, partly=True)
    lines = list(export_lines(found.events, patterns))
    data = b"[%b]\n" % b",".join(map(bytes.rstrip, lines)) if as_json else b"".join(lines)
    for child in unfinished_children(found):
        note(f"To resume this log elsewhere, export its sub-agent's log {child} too.")
    if output is None:
        sys.stdout.buffer.write(data)
    else:
        refuse_to_overwrite(output, found)
        with open(output, "wb", opener=private) as file:
            file.write(data)
    return found.verdict()


@command("import")
def import_(
    path: Annotated[Path, typer.Argument(help="An exported log.")],
    session: NewSession = None,
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """Copy the logs in an export into the store."""
    from elsai.cli._find import new_session, store_at
    from elsai.replay._read import read_logs
    from elsai.runtime.copies import copy_log, exists
    from elsai.stores._store import check_session_id

    logs, target = read_logs(path), store_at(store)
    if session is not None:
        if len(logs) > 1:
            raise ConfigError(f"{path} holds {len(logs)} logs, and --session can rename only one.")
        logs = {new_session(session): events for events in logs.values()}
    for session_id in logs:  # so that none is copied if one is refused
        if next(target.read(check_session_id(session_id)), None) is not None:
            raise exists(session_id)
    for session_id, events in logs.items():
        copy_log(events, target, session_id)
    if as_json:
        emit({"imported": [{"session_id": name, "seq": len(events)} for name, events in logs.items()]})
    else:
        say("\n".join(logs))


@command()
def check(log: LogName, store: Where = None, as_json: AsJson = False) -> Exit:
    """Check a log's checksums, and that it keeps the machine's rules."""
    from elsai.cli._find import find

    try:
        count, fault = len(find(log, store).events), None
    except LogFormatError as error:
        count, fault = len(error.events), error
    if as_json:
        emit({"ok": fault is None, "seq": count, "error": fault and error_data(fault)})
    elif fault:
        note(f"Error: {fault}")
    else:
        say(f"All {count} events are sound.")
    return Exit.FAILED if fault else Exit.DONE


@command()
def rm(log: LogName, store: Where = None, as_json: AsJson = False) -> None:
    """Delete a log, and its sub-agents' logs."""
    from elsai.cli._find import children_of, session_in, store_at

    logs = store_at(store)
    doomed = [session_in(logs, log)]
    for session_id in doomed:
        children = children_of(logs, session_id)
        logs.delete(session_id)
        doomed += children
    if as_json:
        emit({"deleted": doomed})
    else:
        say("\n".join(f"Deleted {name}." for name in doomed))
