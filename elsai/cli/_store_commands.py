"""Commands that keep a store in order."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from elsai._text import brief
from elsai.cli._app import (
    AsJson,
    Exit,
    LogName,
    NewSession,
    StoredLogName,
    Where,
    command,
    emit,
    error_data,
    note,
    say,
)
from elsai.errors import ConfigError, LogFormatError

if TYPE_CHECKING:
    from elsai.stores import LogInfo


@command()
def ls(store: Where = None, as_json: AsJson = False) -> None:
    """List the logs, newest first."""
    from elsai.cli._costs import known_costs
    from elsai.cli._find import store_at

    opened = store_at(store)
    logs = opened.logs()
    costs = known_costs(opened, logs)
    if as_json:
        emit([_listing_data(info) | {"cost": costs.get(info.session_id)} for info in logs])
    elif logs:
        say(_listing_table(logs, costs))
    else:
        note(f"There are no logs in {opened}.")


def _listing_data(info: "LogInfo") -> dict[str, object]:
    updated = info.updated.isoformat()
    return {"session_id": info.session_id, "seq": info.seq, "status": info.status, "updated": updated}


def _listing_table(logs: "Sequence[LogInfo]", costs: dict[str, float]) -> str:
    """Lay out a listing. It has a column of costs only if some log has cost anything."""
    from elsai.replay._describe import dollars

    rows = [("UPDATED", "STATUS", "EVENTS", "COST", "LOG")]
    for info in logs:
        name = info.session_id if info.session_id.isprintable() else ascii(info.session_id)
        updated = f"{info.updated.astimezone():%Y-%m-%d %H:%M:%S}"
        cost = dollars(costs[info.session_id]) if info.session_id in costs else "-"
        rows.append((updated, brief(info.status), str(info.seq), cost, name))
    width = max(len(status) for _, status, *_ in rows)
    shows_costs = any(costs.values())
    lines = []
    for updated, status, count, cost, name in rows:
        cost_column = f"{cost:>9}  " if shows_costs else ""
        lines.append(f"{updated:<19}  {status:<{width}}  {count:>6}  {cost_column}{name}")
    return "\n".join(lines)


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
    from elsai.subscribers._files import open_privately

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
        with open(output, "wb", opener=open_privately) as file:
            file.write(data)
    return found.report_fault()


@command("import")
def import_(
    path: Annotated[Path, typer.Argument(help="An exported log.")],
    session: NewSession = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Copy the logs in an export into the store."""
    from elsai.cli._find import new_session, store_at
    from elsai.replay._read import read_logs
    from elsai.runtime import copy_log, log_exists_error
    from elsai.stores._store import check_session_id

    exported = read_logs(path)
    logs = exported.sound
    if not logs:
        raise exported.faults[0]
    target = store_at(store)
    if session is not None:
        if len(logs) > 1:
            raise ConfigError(f"{path} holds {len(logs)} logs, and --session can rename only one.")
        logs = {new_session(session): events for events in logs.values()}
    for session_id in logs:  # so that none is copied if one is refused
        if next(target.read(check_session_id(session_id)), None) is not None:
            raise log_exists_error(session_id)
    for session_id, events in logs.items():
        copy_log(events, target, session_id)

    if as_json:
        imported = [{"session_id": name, "seq": len(events)} for name, events in logs.items()]
        errors = {"errors": [error_data(fault) for fault in exported.faults]} if exported.faults else {}
        emit({"imported": imported, **errors})
    else:
        say("\n".join(logs))
    for fault in exported.faults:
        note(f"Error: {fault} That log was not imported.")
    return Exit.BAD_INPUT if exported.faults else Exit.DONE


@command()
def check(log: LogName, store: Where = None, as_json: AsJson = False) -> Exit:
    """Check a log's checksums, and that it keeps the machine's rules."""
    from elsai.cli._find import find

    fault = None
    try:
        count = len(find(log, store).events)
    except LogFormatError as error:
        count = len(error.events)
        fault = error
    if as_json:
        emit({"ok": fault is None, "seq": count, "error": fault and error_data(fault)})
    elif fault:
        note(f"Error: {fault}")
    else:
        say(f"All {count} events are sound.")
    return Exit.FAILED if fault else Exit.DONE


@command()
def rm(log: StoredLogName, store: Where = None, as_json: AsJson = False) -> None:
    """Delete a log, and its sub-agents' logs."""
    from elsai.cli._find import session_in, store_at, was_deleted
    from elsai.runtime import delete_with_children

    opened = store_at(store)
    if was_deleted(opened, log):
        opened.delete(log)  # in case a reader kept its text from being wiped the first time
    deleted = delete_with_children(opened, session_in(opened, log, to_change=True))
    if as_json:
        emit({"deleted": deleted})
    else:
        say("\n".join(f"Deleted {name}." for name in deleted))
