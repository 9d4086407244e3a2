"""How notes lie in a store's records.

| Kind         | Key                 | Belongs to the log | Is there while                                 |
| note         | BOOK/NOTE           | of the note        | the note stands                                |
| note history | BOOK/NOTE           | of the note        | it stands, or a rewind may yet bring it back   |
| note history | BOOK/NOTE/by/CALL   | of the call        | that call, which replaced or forgot it, stands |
| note edit    | LOG/CALL            | of the call        | the call stands                                |

Retention leaves a note's records to no log. A sub-agent's edit is then also under its top-level log's name.

A note has the id of the call that wrote it. A call adds only records that have its own id in their keys, and
removes others whether or not they are there. So its commit is never refused, whatever other sessions do.

Reading a notebook takes only the first kind, so it costs nothing for all that was ever replaced. A fork, an
import and a trial each have a book of their own, which lies over the real one.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from hashlib import sha256

import msgspec
from attrs import field, frozen

from elsai.core.data.frozen import FrozenDict
from elsai.stores._types import Record
from elsai.stores.contract import Storage

NOTE = "note"
HISTORY = "note history"
EDIT = "note edit"
CALLER = "caller"
TENANT = "tenant"
COPIES = "copy-"
"""How the books of copies begin. Those of real notes begin with a hash."""

_BY = "/by/"
_ID_DIGITS = 12
_HASH_DIGITS = 32


@frozen
class Note:
    """What an agent has noted. The event `seq` of the log `session_id` is the result of the call that did.

    `scope` has the labels that say whose notebook it is in, and `labels` all the fixed ones of that log.
    """

    id: str
    text: str
    session_id: str
    seq: int
    written: datetime
    scope: Mapping[str, str] = field(converter=FrozenDict, hash=False)
    labels: Mapping[str, str] = field(converter=FrozenDict, hash=False)


class Edit(msgspec.Struct, frozen=True):
    """What one call did to a book. `conversation` is the hash of its top-level log's name."""

    book: str
    conversation: str
    removed: tuple[str, ...]


class _Saved(msgspec.Struct):
    note: Note
    replaces: tuple[str, ...]


def scope_of(per: Iterable[str], labels: Mapping[str, str]) -> dict[str, str]:
    """Give the labels that choose a notebook. A tenant always counts, so that namesakes never share one."""
    return {key: labels[key] for key in sorted({*per, TENANT}) if key in labels}


def book_of(scope: Mapping[str, str], copy: str | None = None) -> str:
    """Name a scope's real notebook, or that of the top-level log `copy`."""
    owner = books_of_caller(scope.get(CALLER, "")) if copy is None else f"{COPIES}{hash_of(copy)}/"
    return owner + hash_of(msgspec.json.encode(sorted(scope.items())).decode())


def books_of_caller(caller: str) -> str:
    """Give how the names of all the notebooks with this caller in their scope begin."""
    return f"{hash_of(caller)}/"


def id_of_call(idempotency_key: str) -> str:
    """Give the id of a call, and so of the note that it writes."""
    return hash_of(idempotency_key)[:_ID_DIGITS]


def hash_of(text: str) -> str:
    """Keys have names only as hashes, which fit whatever their length."""
    return sha256(text.encode()).hexdigest()[:_HASH_DIGITS]


def note_key(book: str, note_id: str) -> str:
    """Give the key of a note, which is that of its history too."""
    return f"{book}/{note_id}"


def removal_key(book: str, note_id: str, call_id: str) -> str:
    """Give the key of the record that says that a call has removed a note."""
    return note_key(book, note_id) + _BY + call_id


def removal_in(record: Record) -> tuple[str, str] | None:
    """Give the ids of the note and the call, if this part of a history is a removal."""
    note, is_a_removal, call_id = record.key.partition(_BY)
    return (note.rpartition("/")[2], call_id) if is_a_removal else None


def edit_key(session_id: str, call_id: str = "") -> str:
    """Give the key of a call's edit, or how those of all of a log's begin."""
    return f"{hash_of(session_id)}/{call_id}"


def encode_note(note: Note, replaces: tuple[str, ...]) -> bytes:
    """Give the value of a note's two records."""
    return msgspec.json.encode(_Saved(note, replaces))


def is_a_namesakes(note: Note, login: Mapping[str, str]) -> bool:
    """Whether a note was written under another value for one of a caller's labels, as at another company."""
    return any(note.labels.get(key, value) != value for key, value in login.items())


def note_in(record: Record) -> Note:
    """Read a note."""
    return _saved_in(record).note


def replaced_by(record: Record) -> tuple[str, ...]:
    """Give the ids of those that a note has replaced."""
    return _saved_in(record).replaces


def edit_in(record: Record) -> Edit:
    """Read an edit."""
    return msgspec.json.decode(record.value or b"", type=Edit)


def oldest_first(notes: Iterable[Note]) -> list[Note]:
    """Sort notes."""
    return sorted(notes, key=lambda note: (note.written, note.seq, note.id))


def find_record(store: Storage, kind: str, key: str) -> Record | None:
    """Give the record that has this very key."""
    return next((each for each in store.records(kind, key, limit=1) if each.key == key), None)


def dropping(book: str, note_id: str) -> list[Record]:
    """Give the records that take a note away for good."""
    return [Record(kind, note_key(book, note_id), None) for kind in (HISTORY, NOTE)]


def each_once(records: Iterable[Record]) -> list[Record]:
    """Keep the last write to each record, as one commit needs it."""
    return list({(record.kind, record.key): record for record in records}.values())


def _saved_in(record: Record) -> _Saved:
    return msgspec.json.decode(record.value or b"", type=_Saved)
