"""One notebook, as a conversation reads and writes it."""

from collections.abc import Mapping

import msgspec

from elsai.core.events import Event
from elsai.stores._notes.records import (
    EDIT,
    HISTORY,
    NOTE,
    Edit,
    Note,
    book_of,
    edit_key,
    encode_note,
    find_record,
    hash_of,
    is_a_namesakes,
    note_in,
    note_key,
    oldest_first,
    removal_in,
    removal_key,
    scope_of,
)
from elsai.stores._types import Record
from elsai.stores.contract import Storage


class Notebook:
    """The notebook that the labels in `per` choose, for the top-level log `conversation` in `store`.

    The real notes are in `source`. A copy writes to a book of its own. If it lacks a label, that is all that
    it reads. One that repeats a run has the notes that were `recorded` with that, in place of the real ones.
    If the labels `are_a_login`, a caller reads no note of a namesake's.
    """

    def __init__(
        self,
        store: Storage,
        source: Storage,
        conversation: str,
        per: tuple[str, ...],
        labels: Mapping[str, str],
        *,
        is_a_copy: bool,
        are_a_login: bool = False,
        recorded: Mapping[str, str] | None = None,
    ) -> None:
        self._store = store
        self._conversation = conversation
        self._labels = labels
        self._scope = scope_of(per, labels)
        self._is_a_copy = is_a_copy
        self._login = labels if are_a_login and "caller" in per else {}
        self._book = book_of(self._scope, conversation if is_a_copy else None)
        self._books = [(store, self._book)]
        self._recorded = recorded or {}
        if is_a_copy and recorded is None and all(key in labels for key in per):
            self._books.append((source, book_of(self._scope)))

    def read(self) -> dict[str, str]:
        """Give the text of each note that stands, by its id, the oldest first. This blocks."""
        records = (each for store, book in self._books for each in store.records(NOTE, note_key(book, "")))
        notes = [
            each for each in oldest_first(map(note_in, records)) if not is_a_namesakes(each, self._login)
        ]
        hidden = self._removed_in_the_copy()
        texts = {**self._recorded, **{note.id: note.text for note in notes}}
        return {note_id: text for note_id, text in texts.items() if note_id not in hidden}

    def has_had(self, note_id: str) -> bool:
        """Whether a note stands, or only a call has removed it. This blocks."""
        if note_id in self._recorded:
            return True
        return any(find_record(store, HISTORY, note_key(book, note_id)) for store, book in self._books)

    def has_stored(self, call_id: str, removed: tuple[str, ...]) -> bool:
        """Whether the edit of a call that removes these notes is committed. This blocks."""
        key = removal_key(self._book, removed[0], call_id) if removed else note_key(self._book, call_id)
        return find_record(self._store, HISTORY, key) is not None

    def records_of_edit(
        self, result: Event, call_id: str, text: str | None, removed: tuple[str, ...]
    ) -> list[Record]:
        """Give the records of a call that removes these notes, and writes one if it has a `text`."""
        book, log = self._book, result.session_id
        edit = Edit(book, hash_of(self._conversation), removed)
        records = [Record(EDIT, edit_key(log, call_id), msgspec.json.encode(edit), log)]
        for note_id in removed:
            records.append(Record(HISTORY, removal_key(book, note_id, call_id), b"", log))
            records.append(Record(NOTE, note_key(book, note_id), None))
        if text is not None:
            note = Note(call_id, text, log, result.seq, result.time, self._scope, self._labels)
            value = encode_note(note, removed)
            records += [Record(kind, note_key(book, call_id), value, log) for kind in (HISTORY, NOTE)]
        return records

    def _removed_in_the_copy(self) -> set[str]:
        if not self._is_a_copy:
            return set()
        removals = map(removal_in, self._store.records(HISTORY, note_key(self._book, "")))
        return {note_id for note_id, _ in filter(None, removals)}
