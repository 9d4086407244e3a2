"""Removing logs from all the tables."""

from collections.abc import Sequence
from hashlib import sha256

from elsai.stores._sql.blobs import remove_blobs
from elsai.stores._sql.database import Database, Query, batches, placeholders, stored_text

INDEX_TABLES = (
    "elsai_index",
    "elsai_index_tags",
    "elsai_index_runs",
    "elsai_index_run_tags",
    "elsai_index_figures",
    "elsai_index_families",
)

_TABLES_BY_LOG = ("elsai_commits", "elsai_checkpoints", "elsai_orders", "elsai_records")


def remove_rows(database: Database, query: Query, log: int) -> None:
    """Remove all that the log with this id has, but for its rows in the index. Its own row must be locked."""
    for table in _TABLES_BY_LOG:
        query(f"DELETE FROM {table} WHERE log = ?", [log])
    remove_blobs(database, query, log)
    query("DELETE FROM elsai_logs WHERE id = ?", [log])


def remove_from_the_index(database: Database, query: Query, logs: list[int]) -> None:
    """Remove these logs' rows from the index, if anyone has made one. It must be locked."""
    if logs and all(database.has_table(query, table) for table in INDEX_TABLES):
        for some in batches(logs):
            reopen_families(query, f"log IN ({placeholders(some)})", some)
    for table in INDEX_TABLES:
        if logs and database.has_table(query, table):
            for some in batches(logs):
                query(f"DELETE FROM {table} WHERE log IN ({placeholders(some)})", some)


def reopen_families(query: Query, has_changed: str, values: Sequence[int]) -> None:
    """Undo `index_families.add_up`, for each family with a member of which this condition holds."""
    roots = f"SELECT DISTINCT root_log, root_invocation FROM elsai_index_families WHERE {has_changed}"
    members = "FROM elsai_index_families WHERE root_log = ? AND root_invocation = ?"
    their_tags = f"SELECT tag, started, log, invocation {members}"
    for root in query(roots, values):
        query(f"INSERT INTO elsai_index_run_tags {their_tags} ON CONFLICT DO NOTHING", root)
        query(f"DELETE {members}", root)
        query("DELETE FROM elsai_index_figures WHERE log = ? AND invocation = ?", root)


def note_deletion(query: Query, session_id: str) -> None:
    """Keep a hash of a log's name, so that the name is never taken for the start of another's."""
    query("INSERT INTO elsai_deleted VALUES (?) ON CONFLICT DO NOTHING", [_hash(session_id)])


def was_deleted(query: Query, session_id: str) -> bool:
    """Whether `note_deletion` was called for this name."""
    return bool(query("SELECT 1 FROM elsai_deleted WHERE name_hash = ?", [_hash(session_id)]))


def _hash(session_id: str) -> bytes:
    return sha256(stored_text(session_id)).digest()
