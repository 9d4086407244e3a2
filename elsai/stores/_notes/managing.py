"""Notes, apart from any run: listing and deleting them, and what becomes of them when their logs go."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

from elsai.errors import ConfigError
from elsai.stores._notes.records import (
    CALLER,
    COPIES,
    EDIT,
    HISTORY,
    NOTE,
    Note,
    book_of,
    books_of_caller,
    dropping,
    each_once,
    edit_in,
    edit_key,
    find_record,
    is_a_namesakes,
    note_in,
    note_key,
    oldest_first,
    removal_in,
    replaced_by,
    scope_of,
)
from elsai.stores._types import Record, StaleRecordError
from elsai.stores.contract import Storage

_NOTES_PER_WRITE = 200


def find_notes(store: Storage, labels: Mapping[str, str]) -> list[Note]:
    """Give the real notes that have these labels. With a caller, only two ranges of keys are read."""
    prefixes = [""]
    if CALLER in labels:
        prefixes = [books_of_caller(labels[CALLER]), books_of_caller("")]  # the latter for shared notebooks
    records = (each for prefix in prefixes for each in store.records(NOTE, prefix))
    notes = (note_in(each) for each in records if not each.key.startswith(COPIES))
    return oldest_first(note for note in notes if labels.items() <= note.labels.items())


def notes_of_caller(store: Storage, labels: Mapping[str, str]) -> list[Note]:
    """Give the notes that are one caller's alone, and that a session with these labels would be shown."""
    notes = map(note_in, store.records(NOTE, books_of_caller(labels[CALLER])))
    in_their_scope = (note for note in notes if scope_of(note.scope, labels) == note.scope)
    return oldest_first(note for note in in_their_scope if not is_a_namesakes(note, labels))


def forget_notes(store: Storage, notes: Iterable[Note]) -> None:
    """Delete notes for good, with those that they have replaced, which a rewind would else bring back."""
    records = []
    for note in notes:
        if not isinstance(note, Note):
            raise ConfigError(f"forget_notes takes what store.notes() gives, not {note!r:.60}.")
        book = book_of(note.scope)
        waiting = {note.id}
        seen = set()
        while waiting:
            note_id = waiting.pop()
            seen.add(note_id)
            if kept := find_record(store, HISTORY, note_key(book, note_id)):
                records += _dropping_note(store, book, kept)
                waiting.update(each for each in replaced_by(kept) if each not in seen)
    store.write_records(each_once(records))


def notes_without_logs(store: Storage, labels: Mapping[str, str], before: datetime | None) -> list[Note]:
    """Give those with these labels that have outlived their logs, even if a call has removed them since."""
    history = (each for each in store.records(HISTORY) if each.session_id is None)
    notes = (note_in(each) for each in history if removal_in(each) is None)
    labelled = (note for note in notes if labels.items() <= note.labels.items())
    return oldest_first(note for note in labelled if before is None or note.written < before)


def notes_that_outlived(store: Storage, log: str) -> list[Note]:
    """Give those that retention has kept of a log of this name, and of its sub-agents."""
    edits = (each for each in _edits_of(store, [log]) if each.session_id is None)
    history = (find_record(store, HISTORY, note_key(edit_in(each).book, _call_of(each))) for each in edits)
    return oldest_first(map(note_in, filter(None, history)))


def erase_notes_of(store: Storage, logs: Sequence[str]) -> None:
    """Take away what these logs have noted, even under an earlier log of the name, and what they removed."""
    records = []
    for record in _edits_of(store, logs):
        book = edit_in(record).book
        if kept := find_record(store, HISTORY, note_key(book, _call_of(record))):
            records += _dropping_note(store, book, kept)
        records.append(Record(EDIT, record.key, None))
        records += _making_final(store, record)
    store.write_records(each_once(records))


def keep_notes_of(store: Storage, logs: Sequence[str]) -> None:
    """Have these logs' notes outlive them. What they have removed goes for good, as no rewind is left."""
    edits = [each for each in _edits_of(store, logs) if each.session_id is not None]
    store.write_records(each_once(each for record in edits for each in _making_final(store, record)))
    for start in range(0, len(edits), _NOTES_PER_WRITE):
        _detach(store, edits[start : start + _NOTES_PER_WRITE])


def _detach(store: Storage, edits: Sequence[Record]) -> None:
    while True:
        with suppress(StaleRecordError):  # someone has just removed one of the notes, or brought it back
            store.write_records([each for record in edits for each in _detaching(store, record)])
            return


def _edits_of(store: Storage, logs: Sequence[str]) -> list[Record]:
    if EDIT not in store.record_kinds():
        return []
    return [record for log in logs for record in store.records(EDIT, edit_key(log))]


def _call_of(edit: Record) -> str:
    return edit.key.rpartition("/")[2]


def _making_final(store: Storage, record: Record) -> list[Record]:
    edit = edit_in(record)
    removed = (find_record(store, HISTORY, note_key(edit.book, note_id)) for note_id in edit.removed)
    return [each for kept in removed if kept is not None for each in _dropping_note(store, edit.book, kept)]


def _dropping_note(store: Storage, book: str, kept: Record) -> list[Record]:
    """A note that has outlived its log takes its edit with it, which nothing else would remove."""
    note = note_in(kept)
    records = dropping(book, note.id)
    if kept.session_id is None and (edit := find_record(store, EDIT, edit_key(note.session_id, note.id))):
        records += [Record(EDIT, key, None) for key in _keys_without_log(edit)]
    return records


def _detaching(store: Storage, record: Record) -> list[Record]:
    """Give the records of a call's note, as those of no log. Its edit stays, for erasing by name."""
    edit = edit_in(record)
    key = note_key(edit.book, _call_of(record))
    kept = find_record(store, HISTORY, key)
    if kept is None or edit.book.startswith(COPIES):
        return []
    value = msgspec.json.encode(msgspec.structs.replace(edit, removed=()))
    edits = [Record(EDIT, each, value) for each in _keys_without_log(record)]
    parts = filter(None, [kept, find_record(store, NOTE, key), *edits])
    return [each._replace(session_id=None) for each in parts]


def _keys_without_log(edit: Record) -> set[str]:
    """A sub-agent's edit is then under the top-level log's name too, since no log leads from that to it."""
    return {edit.key, f"{edit_in(edit).conversation}/{_call_of(edit)}"}
