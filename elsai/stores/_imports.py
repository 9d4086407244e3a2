"""The mark of an imported log. Its events are those of its original, so they cannot tell."""

from hashlib import sha256

from elsai.stores._contract import Storage
from elsai.stores._types import Record

_KIND = "import"


def import_mark(session_id: str) -> Record:
    """Give the record to store in the commit that creates the log."""
    return Record(_KIND, _key_of(session_id), b"", session_id)


def was_imported(store: Storage, session_id: str) -> bool:
    """Whether a log has that record."""
    return bool(store.records(_KIND, _key_of(session_id)))


def _key_of(session_id: str) -> str:
    return sha256(session_id.encode()).hexdigest()
