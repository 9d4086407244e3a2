"""What a rewind does to notes.

A note comes back only if its history is still there, which is not so once a person has deleted it or its log
was erased, and if no call that stands has removed it too.
"""

from collections.abc import Collection, Sequence

from elsai.core.events import ToolStartedEvent
from elsai.stores._notes.records import (
    EDIT,
    HISTORY,
    NOTE,
    Edit,
    dropping,
    each_once,
    edit_in,
    edit_key,
    find_record,
    hash_of,
    id_of_call,
    note_key,
    removal_in,
    removal_key,
)
from elsai.stores._types import Record
from elsai.stores.contract import Storage


def records_that_undo(store: Storage, conversation: str, starts: Sequence[ToolStartedEvent]) -> list[Record]:
    """Give the records that undo those of these calls which this top-level log or its sub-agents made."""
    records = []
    edits: dict[str, Edit] = {}  # by call
    for start in starts:
        call_id = id_of_call(start.idempotency_key)
        record = find_record(store, EDIT, edit_key(start.session_id, call_id))
        if record is None or record.session_id is None:  # the latter has outlived a log of this name
            continue
        if edit_in(record).conversation == hash_of(conversation):
            edits[call_id] = edit_in(record)
            records.append(Record(EDIT, record.key, None))

    for call_id, edit in edits.items():
        records += dropping(edit.book, call_id)
        for note_id in edit.removed:
            records.append(Record(HISTORY, removal_key(edit.book, note_id, call_id), None))
            if note_id not in edits:
                records += _bringing_back(store, edit.book, note_id, edits.keys())
    return each_once(records)


def _bringing_back(store: Storage, book: str, note_id: str, undone: Collection[str]) -> list[Record]:
    """The history is written again at its version, so that the rewind is refused if that has changed."""
    key = note_key(book, note_id)
    history = store.records(HISTORY, key)
    kept = next((each for each in history if each.key == key), None)
    if kept is None:
        return []
    removers = [call_id for _, call_id in filter(None, map(removal_in, history))]
    if not all(call_id in undone for call_id in removers):
        return [kept]
    return [kept, Record(NOTE, key, kept.value, kept.session_id)]
