"""`elsai export` and `elsai import`."""

import codecs
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from elsai.cli._app import Exit, emit, error_data, note, say
from elsai.cli._find import Found, new_session, read_from, was_deleted
from elsai.cli._outlook import DELETED_BEFORE_ITS_EXPORT
from elsai.cli._progress import Progress
from elsai.core.events import Event, trees_in
from elsai.core.orders import ERASE_ID
from elsai.errors import ConfigError, LogFormatError
from elsai.replay._blobs import BlobWriter
from elsai.replay._export import export_lines
from elsai.replay._import import import_log
from elsai.replay._openai_chats import Chat, read_chats
from elsai.replay._read import blobs_in, read_logs
from elsai.replay._waiting import Waiting, waiting_for
from elsai.runtime import copy_log, log_exists_error
from elsai.stores import Store
from elsai.stores._imports import import_mark
from elsai.stores._query.catalog import catalog_of, with_progress
from elsai.stores._query.erase import family_of
from elsai.stores._types import check_session_id
from elsai.subscribers._files import open_privately

_CHATS_AT_ONCE = 16  # which then share their syncs to disk


def patterns_of(redact: list[str] | None) -> list[re.Pattern[str]]:
    """Compile what `--redact` gives."""
    try:
        return [re.compile(pattern) for pattern in redact or ()]
    except re.error as error:
        raise ConfigError(f"--redact {error.pattern!r} is not a regular expression: {error}.") from None


def stored_logs(store: Store, names: Sequence[str], *, with_children: bool) -> Iterator[Found]:
    """Read logs one at a time, each followed by its sub-agents' if those are wanted."""
    with Progress() as progress:
        catalog = catalog_of(store, progress) if with_children else None
        for name in with_progress(names, "Exporting", progress):
            owned = [] if catalog is None else family_of(store, catalog, name, with_forks=False).owned[1:]
            for each in (name, *(info.session_id for info in owned)):
                try:
                    yield read_from(store, each, partly=True, even_empty=True)
                except LogFormatError as fault:
                    yield Found([], store, fault)


def write_export(
    logs: Iterable[Found], patterns: list[re.Pattern[str]], output: Path | None, *, as_json: bool
) -> Exit:
    """Write logs as JSON Lines, or as one array. No file is touched unless the first can be written."""
    faults = []
    blob_writer = BlobWriter()

    def chunks() -> Iterator[Iterable[bytes]]:
        for found in logs:
            events, waiting = _as_it_stood(found)
            lines = list(export_lines(events, patterns, waiting))
            blobs = () if patterns else blob_writer.lines_for(events, blobs_in(found.source))
            yield chain(lines, blobs)
            if patterns and trees_in(events):
                note(f"The files of log {events[0].session_id} cannot be redacted, so they are left out.")
            faults.append(found.report_fault())

    remaining = chunks()
    first = next(remaining, [])
    file: BinaryIO
    with (
        nullcontext(sys.stdout.buffer)
        if output is None
        else open(output, "wb", opener=open_privately) as file
    ):
        lines = (line for chunk in ([first], remaining) for log in chunk for line in log)
        if output is None and codecs.lookup(sys.stdout.encoding).name != "utf-8":
            lines = (_in_ascii(line) for line in lines)
        if as_json:
            file.write(b"[")
            file.writelines((b"," if index else b"") + line.rstrip() for index, line in enumerate(lines))
            file.write(b"]\n")
        else:
            file.writelines(lines)
    return max(faults, default=Exit.DONE)


def _as_it_stood(found: Found) -> tuple[Sequence[Event], list[dict[str, Any]]]:
    """Give a stored log as it stood at one moment, so that nothing is both logged and waiting, or neither."""
    store = found.source
    if found.fault is not None:
        return found.events, []
    if isinstance(store, Path):
        lines = read_logs(store).waiting.get(found.events[0].session_id, [])
        return found.events, [Waiting.from_dict(line.data).to_dict() for line in lines]
    assert found.session_id is not None, "a stored log has a name"
    head, waiting = waiting_for(store, found.session_id)
    newer = islice(store.read(found.session_id, len(found.events)), max(head.seq - len(found.events), 0))
    return [*found.events, *newer], [each.to_dict() for each in waiting]


def _in_ascii(line: bytes) -> bytes:
    """Give the same JSON with escapes. Windows PowerShell's `>` would garble UTF-8, by its own code page."""
    return re.sub(r"[^\x00-\x7f]+", lambda text: json.dumps(text[0]).strip('"'), line.decode()).encode()


def import_export(path: Path, target: Store, session: str | None, *, as_json: bool) -> Exit:
    """Copy every sound log of an export, or none if one's name is taken."""
    exported = read_logs(path)
    names = {name: name for name in (*exported.sound, *exported.waiting)}  # the new, by those in the file
    if not names:
        raise exported.faults[0]
    if session is not None:
        if len(names) > 1:
            raise ConfigError(f"{path} holds {len(names)} logs, and --session can rename only one.")
        names = dict.fromkeys(names, new_session(session))
    for session_id in names.values():
        if target.head(check_session_id(session_id)).exists:
            raise log_exists_error(session_id)

    lengths = {}
    left_out = []
    with_work = []
    with Progress() as progress:
        for name in with_progress(list(names), "Importing", progress):
            events = exported.sound.get(name, ())
            waiting = exported.waiting.get(name, ())
            try:
                imported = import_log(events, waiting, exported.blobs, target, names[name])
            except LogFormatError as fault:
                exported.faults.append(LogFormatError(f"Log {name!r}: {fault}"))
                continue
            if target.missing_blobs(trees_in(events)):
                note(f"Log {names[name]} has come without its files, so no workspace can go on with it.")
            left_out += imported.faults
            if events or imported.orders:
                lengths[names[name]] = len(events)
            if any(order.id == ERASE_ID for order in imported.orders):
                note(f"Log {names[name]} {DELETED_BEFORE_ITS_EXPORT}")
            elif any(order.lane != "mail" for order in imported.orders):
                with_work.append(names[name])
    code = _report(lengths, [], exported.faults, left_out=left_out, as_json=as_json)
    if with_work:
        more = f" and {len(with_work) - 1:,} more" if len(with_work) > 1 else ""
        note(
            f"What was submitted still waits in log {with_work[0]}{more}. Workers leave an import alone "
            "until something is submitted to it, as by `elsai submit NAME --retry --session ID`."
        )
    return code


def import_chats(path: Path, target: Store, session: str | None, *, deleted_too: bool, as_json: bool) -> Exit:
    """Make a log of each sound line, unless an earlier import has. One that was erased since stays erased."""
    if session is not None:
        raise ConfigError(
            "--session does not go with --format openai: a chat's log is named after its content."
        )
    imported: dict[str, int] = {}
    skipped = []
    deleted: list[str] = []  # among the skipped
    faults = []

    def store(chat: Chat) -> Sequence[Event]:
        if target.head(chat.session_id).exists:
            return ()
        if not deleted_too and was_deleted(target, chat.session_id):
            deleted.append(chat.session_id)
            return ()
        copy_log(chat.events, target, chat.session_id, records=[import_mark(chat.session_id)])
        return chat.events

    lines = read_chats(path)
    with Progress() as progress, ThreadPoolExecutor(_CHATS_AT_ONCE) as pool:
        while some := list(islice(lines, _CHATS_AT_ONCE)):
            faults += [line for line in some if isinstance(line, LogFormatError)]
            chats = [line for line in some if isinstance(line, Chat)]
            for chat, stored in zip(chats, pool.map(store, chats), strict=True):
                if stored:
                    imported[chat.session_id] = len(stored)
                else:
                    skipped.append(chat.session_id)
            progress("Importing", len(imported) + len(skipped), 0)
    if not (imported or skipped or faults):
        raise LogFormatError(f"{path} holds no chats.")
    code = _report(imported, skipped, faults, as_json=as_json)
    if deleted:
        note(f"Of those, deleted since: {len(deleted):,}. --force imports them again.")
    return code


def _report(
    imported: dict[str, int],
    skipped: list[str],
    faults: list[LogFormatError],
    *,
    left_out: Sequence[LogFormatError] = (),
    as_json: bool,
) -> Exit:
    if as_json:
        more = {"skipped": skipped, "errors": [error_data(fault) for fault in (*faults, *left_out)]}
        logs = [{"session_id": name, "seq": seq} for name, seq in imported.items()]
        emit({"imported": logs} | {key: listed for key, listed in more.items() if listed})
    elif imported:
        say("\n".join(imported))
    if skipped:
        note(f"Passed over, having been imported before: {len(skipped):,}.")
    for fault in faults:
        note(f"Error: {fault} That log was not imported.")
    for fault in left_out:
        note(f"Error: {fault} That line was left out.")
    return Exit.BAD_INPUT if faults or left_out else Exit.DONE
