"""Commands that keep a store in order."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from elsai.cli._app import (
    DEFAULT_STORE,
    AsJson,
    Exit,
    Limit,
    LogName,
    NewSession,
    Where,
    command,
    emit,
    error_data,
    note,
    say,
)
from elsai.cli._filters import with_filters, with_run_filters
from elsai.errors import ConfigError, LogFormatError

if TYPE_CHECKING:
    from elsai.stores._query.filter import LogFilter


class Format(StrEnum):
    """What `import` can read."""

    ELSAI = "elsai"
    OPENAI = "openai"


@command()
@with_filters
def ls(
    wanted: "LogFilter",
    children: Annotated[bool, typer.Option("--children", help="With filters: sub-agents' logs too.")] = False,
    limit: Limit = None,
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """List the logs, the most recently active first.

    The status is running, paused, sleeping, abandoned (cut off, and resumable), stuck, idle, rewound, or the
    last stop reason. With no filter, sub-agents' logs are listed too. A date in a filter is local.
    """
    import attrs

    from elsai.cli._find import matching, no_match, store_at
    from elsai.cli._listings import last_active_of, listing_data, listing_table
    from elsai.cli._sleepers import wake_times, what_they_wait_for

    opened = store_at(store)
    logs = matching(opened, attrs.evolve(wanted, children=children or wanted.is_for_everything))
    logs = sorted(logs, key=last_active_of, reverse=True)[:limit]
    if as_json:
        times = wake_times(opened, logs)
        emit([listing_data(info, times.get(info.session_id)) for info in logs])
    elif logs:
        say(listing_table(logs, what_they_wait_for(opened, logs)))
    else:
        note(f"There are no logs in {opened}." if wanted.is_for_everything else no_match(opened, wanted))


@command()
@with_run_filters
def runs(
    wanted: "LogFilter",
    limit: Limit = None,
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """List the runs, the latest to start first."""
    from elsai.cli._find import store_at
    from elsai.cli._listings import run_data, runs_table
    from elsai.cli._progress import Progress
    from elsai.stores._query.runs import find_runs

    opened = store_at(store)
    with Progress() as progress:
        found = find_runs(opened, wanted, limit=limit, on_progress=progress)
    if as_json:
        emit(list(map(run_data, found)))
    elif found:
        say(runs_table(found))
    else:
        note(f"There are no such runs in {opened}.{_hints_for(wanted)}")


@command()
@with_run_filters
def stats(
    wanted: "LogFilter",
    by: Annotated[str, typer.Option(help="agent, model, tool, day or label:KEY.")] = "agent",
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """Count runs, failures, tokens, cost and latency."""
    from elsai.cli._find import store_at
    from elsai.cli._listings import statistics_data, statistics_table
    from elsai.cli._progress import Progress
    from elsai.stores._query.stats import statistics_of

    opened = store_at(store)
    with Progress() as progress:
        statistics = statistics_of(opened, wanted, by, progress)
    if as_json:
        emit(statistics_data(statistics))
    elif statistics.rows:
        say(statistics_table(statistics))
    else:
        note(f"There is nothing to count in {opened}.{_hints_for(wanted)}")


@command()
@with_filters
def export(
    wanted: "LogFilter",
    log: Annotated[str | None, typer.Argument(help="A log. Left out, all that pass the filters.")] = None,
    children: Annotated[
        bool | None,
        typer.Option("--children/--no-children", help="Take sub-agents' logs along. [default: with filters]"),
    ] = None,
    redact: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="Replace what matches it.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Write logs as JSON Lines, with what waits for them. They hold everything that was said.

    They have a workspace's files too, unless they are redacted. Without its files, a log can be read and
    verified, but no workspace can go on with it.
    """
    from elsai.cli._find import (
        Found,
        children_of,
        find,
        matching,
        no_match,
        refuse_to_overwrite,
        store_at,
        unfinished_children,
    )
    from elsai.cli._transfer import patterns_of, stored_logs, write_export
    from elsai.stores import Store

    _require_a_log_or_filters(log, wanted)
    has_not_chosen = children is None
    if children is None:
        children = log is None  # so that `export` keeps all that `rm` deletes, given the same filters
    patterns = patterns_of(redact)
    found = Found([], store_at(store)) if log is None else find(log, store, partly=True, even_empty=True)
    if output is not None:
        refuse_to_overwrite(output, found)
    source = found.source
    if not isinstance(source, Store) or (log is not None and not children):
        if has_not_chosen and (left_out := children_of(found)):
            note(f"The logs of its sub-agents ({len(left_out):,}) are left out. --children takes them along.")
        for child in unfinished_children(found):
            note(f"To resume this log elsewhere, use --children, or export its sub-agent's log {child} too.")
        return write_export([found], patterns, output, as_json=as_json)

    if log is not None:
        names = [str(found.session_id)]
    elif not (names := [info.session_id for info in reversed(matching(source, wanted))]):
        note(f"{no_match(source, wanted)} Nothing was written.")
        return Exit.FAILED
    return write_export(stored_logs(source, names, with_children=children), patterns, output, as_json=as_json)


@command("import")
def import_(
    path: Annotated[Path, typer.Argument(help="An export, or with --format openai a chat on each line.")],
    session: NewSession = None,
    file_format: Annotated[Format, typer.Option("--format", help="What the file is.")] = Format.ELSAI,
    force: Annotated[
        bool, typer.Option("--force", help="Chats that were deleted from the store too.")
    ] = False,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Copy the logs in an export, or other frameworks' chats, into the store.

    It takes every sound log, and exits 2 with a list of any others. What waited for a log comes with it, but
    workers leave an import alone until something is submitted to it, since its old store may still run the
    same prompts. To have only what waits done, use `elsai submit NAME --retry --session ID`, which also
    retries a last run that failed. The keys of messages that were taken, and of what was withdrawn, do not
    move.

    With --format openai, a line has `messages`, and perhaps `tools`, `model` and a response's `choices` and
    `created`. Its `metadata` and `user` become labels. The file may be gzipped. A log is named after its
    line's content, so a repeat adds only the lines that the store lacks. Reasoning is kept without its
    signature, an image's URL is never fetched, and there is no usage or cost. A chat that the assistant has
    not ended counts as cancelled.
    """
    from elsai.cli._find import store_at
    from elsai.cli._transfer import import_chats, import_export

    if file_format is Format.OPENAI:
        return import_chats(path, store_at(store), session, deleted_too=force, as_json=as_json)
    if force:
        raise ConfigError("--force goes with --format openai.")
    return import_export(path, store_at(store), session, as_json=as_json)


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
@with_filters
def rm(
    wanted: "LogFilter",
    log: Annotated[str | None, typer.Argument(help="A log. Left out, all that pass the filters.")] = None,
    forks: Annotated[
        bool | None, typer.Option(help="Their forks too, which copy their text. A LOG with forks needs one.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Those with deliveries that wait too, and with filters, unfinished ones."
        ),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With filters: do not ask.")] = False,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Delete logs, with their sub-agents' logs and their notes. With only --before, notes stay.

    What evals made from them goes too. With filters it asks first, or with no terminal needs --yes. It then
    passes over running logs, and without --force over those that are unfinished, have deliveries or submitted
    work waiting, or have a fork newer than --before. It names them, and exits 1. Notes that --before has kept
    go with a later `rm LOG` or `rm --label`.
    """
    from elsai.cli._find import store_at
    from elsai.cli._removal import Removal

    _require_a_log_or_filters(log, wanted)
    removal = Removal(store_at(store), forks, dry_run, force, yes, as_json)
    return removal.of_all(wanted) if log is None else removal.of_one_log(log)


@command()
def deliveries(
    log: Annotated[str | None, typer.Argument(help="A log. Left out, all of them.")] = None,
    subscriber: Annotated[str | None, typer.Option(metavar="NAME", help="Only this subscriber's.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's subscribers.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the first N. [default: 100 in a listing]")
    ] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Make those that have failed due now.")] = False,
    skip: Annotated[
        int | None, typer.Option(min=1, metavar="SEQ", help="Discard this event, the log's next to be sent.")
    ] = None,
    drop: Annotated[bool, typer.Option("--drop", help="Discard all that waits for --subscriber.")] = False,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """List what durable subscribers have yet to get, and retry or discard it.

    The status is waiting, sending, failing (it is tried again), overdue (no worker has taken it for a minute)
    or set_aside (it is tried only after --retry, and the log's later events wait behind it). The store does
    not know a subscriber's `when`, so an event waits until a process that has the subscriber has looked at
    it.
    """
    from elsai.cli._deliveries import Selection
    from elsai.cli._find import session_in, store_at

    actions = [retry, skip is not None, drop]
    if sum(actions) > 1:
        raise ConfigError("Give only one of --retry, --skip and --drop.")
    opened = store_at(store)
    name = None if log is None else session_in(opened, log, to_change=any(actions))
    filters = {"session_id": name, "subscriber": subscriber, "agent": agent}
    given = {key: value for key, value in filters.items() if value is not None}
    selection = Selection(opened, given, limit, as_json)
    if skip is not None:
        return selection.skip(skip)
    if drop:
        return selection.drop()
    return selection.retry() if retry else selection.show()


@command()
def notes(
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Only those from logs with this label. It may be repeated."),
    ] = None,
    forget: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Delete this note for good. It may be repeated.")
    ] = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """List what agents have noted about people, or delete a note."""
    from elsai.cli._find import store_at
    from elsai.cli._input import labels_of
    from elsai.cli._notes import forget_notes, show_notes

    if forget:
        return forget_notes(store_at(store), labels_of(label), forget, as_json=as_json)
    return show_notes(store_at(store), labels_of(label), as_json=as_json)


@command()
def migrate(store: Where = None, as_json: AsJson = False) -> None:
    """Upgrade the tables of a store that an older release wrote."""
    from elsai.cli._find import store_at
    from elsai.stores._migrate import migrate_store

    shown = str(store_at(store))
    was_migrated = migrate_store(DEFAULT_STORE if store is None else store)
    if as_json:
        emit({"store": shown, "migrated": was_migrated})
    elif was_migrated:
        say(f"Migrated {shown}. Older releases can no longer open it.")
    else:
        say(f"There is nothing to do: {shown} needs no migration.")


def _hints_for(wanted: "LogFilter") -> str:
    """Give the likely reasons why no run passes."""
    at_status = "" if wanted.status is None else " A status is a stop reason, such as end_turn or error."
    at_forks = "" if wanted.forks else " Runs of forks and evals need --forks."
    return at_status + at_forks


def _require_a_log_or_filters(log: str | None, wanted: "LogFilter") -> None:
    if log is None and wanted.is_for_everything:
        raise ConfigError("Name a log, or give a filter such as --label or --before.")
    if log is not None and not wanted.is_for_everything:
        raise ConfigError("Give either a log or filters.")
