"""The mark of an imported log. Its events are those of its original, so they cannot tell."""

from elsai.stores._types import Record, key_for_log
from elsai.stores.contract import Storage

_KIND = "import"


def import_mark(session_id: str) -> Record:
    """Give the record to store in the commit that creates the log."""
    return Record(_KIND, key_for_log(session_id), b"", session_id)


def was_imported(store: Storage, session_id: str) -> bool:
    """Whether a log has that record."""
    return bool(store.records(_KIND, key_for_log(session_id)))
