"""Records, in the table `elsai_records`."""

from collections.abc import Sequence
from typing import Any

from elsai.stores._sql.database import NO_LIMIT, Database, Query, stored_text, text_of
from elsai.stores._sql.log_row import find_row, stored_time, time_of
from elsai.stores._types import Record, check_record_keys, stale_record_error

_THIS_ONE = "WHERE kind = ? AND key = ?"
_INSERT = "INSERT INTO elsai_records AS old (log, due, value, kind, key, version) VALUES (?, ?, ?, ?, ?, 1)"
_REPLACE = "SET log = ?, due = ?, value = ?, version = old.version + 1"
_PAST_ALL_TEXT = b"\xff"  # which UTF-8 never has


def read_records(query: Query, kind: str, prefix: str, *, by_due: bool, limit: int | None) -> list[Record]:
    """Do as `Store.records` says."""
    log_name = "(SELECT name FROM elsai_logs WHERE id = log)"
    sql = f"SELECT key, value, {log_name}, due, version FROM elsai_records WHERE kind = ?"
    values: list[Any] = [kind]
    if prefix:
        sql += " AND key >= ? AND key < ?"
        values += [stored_text(prefix), stored_text(prefix) + _PAST_ALL_TEXT]
    sql += " AND due IS NOT NULL ORDER BY due, key" if by_due else " ORDER BY key"
    rows = query(f"{sql} LIMIT ?", [*values, NO_LIMIT if limit is None else limit])
    return [
        Record(kind, text_of(key), value, text_of(name), time_of(due), version)
        for key, value, name, due, version in rows
    ]


def record_kinds(query: Query) -> set[str]:
    """Do as `Store.record_kinds` says. It hops through the index, where DISTINCT would read all of it."""
    sql = """WITH RECURSIVE kinds (kind) AS (
        SELECT min(kind) FROM elsai_records
        UNION ALL
        SELECT (SELECT min(r.kind) FROM elsai_records r WHERE r.kind > kinds.kind)
        FROM kinds WHERE kind IS NOT NULL)
    SELECT kind FROM kinds WHERE kind IS NOT NULL"""
    return {kind for (kind,) in query(sql, ())}


def write_records(
    database: Database, query: Query, records: Sequence[Record], begun_log: str | None = None
) -> None:
    """Write all of them, or raise and write none. `begun_log` is one that exists once this commit is made."""
    check_record_keys(records)
    logs: dict[str | None, int | None] = {None: None}
    for record in records:
        if record.session_id is not None and record.session_id not in logs:
            row = find_row(database, query, record.session_id, locked=True)  # so it is not deleted meanwhile
            if row is None or not (row.exists or record.session_id == begun_log):
                raise stale_record_error(record)
            logs[record.session_id] = row.id

    query("SAVEPOINT records", ())
    stale = next((each for each in records if not _write(query, each, logs[each.session_id])), None)
    if stale is not None:
        query("ROLLBACK TO records", ())
    query("RELEASE records", ())
    if stale is not None:
        raise stale_record_error(stale)


def _write(query: Query, record: Record, log: int | None) -> bool:
    """Write a record, and say whether it was at the version that it asks for."""
    place = [record.kind, stored_text(record.key)]
    if record.value is None:
        return _remove(query, place, record.version)
    content = [log, stored_time(record.due), record.value]
    if record.version is None:
        query(f"{_INSERT} ON CONFLICT (kind, key) DO UPDATE {_REPLACE}", [*content, *place, *content])
        return True
    if record.version == 0:
        [(count,)] = query(f"{_INSERT} ON CONFLICT DO NOTHING", [*content, *place])
    else:
        sql = f"UPDATE elsai_records AS old {_REPLACE} {_THIS_ONE} AND version = ?"
        [(count,)] = query(sql, [*content, *place, record.version])
    return bool(count)


def _remove(query: Query, place: list[Any], version: int | None) -> bool:
    if version is None:
        query(f"DELETE FROM elsai_records {_THIS_ONE}", place)
        return True
    if version == 0:
        return not query(f"SELECT 1 FROM elsai_records {_THIS_ONE}", place)
    [(count,)] = query(f"DELETE FROM elsai_records {_THIS_ONE} AND version = ?", [*place, version])
    return bool(count)
