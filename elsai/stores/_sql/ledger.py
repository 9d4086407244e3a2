"""The ledger, in the table `elsai_ledger`.

A row adds up one minute's expenses of one kind. A writer adds to a row that nobody else has locked, or else
makes another, so writers never wait for each other, and the rows stay as few as the writers at one moment.
"""

import secrets
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any

from elsai.stores._sql.database import Database, Query, stored_text, text_of
from elsai.stores._types import Expense, minute_of, minutes_between

_KEY = "per, value_hash, minute, slot"
_OF_ONE_KIND = "per = ? AND value_hash = ? AND minute = ? AND budgets = ?"
_INSERT = (
    "INSERT INTO elsai_ledger (per, value_hash, minute, budgets, slot, value, dollars) "
    "VALUES (?, ?, ?, ?, ?, ?, ?)"
)


def add_expenses(database: Database, query: Query, expenses: Sequence[Expense], time: datetime) -> None:
    """Add expenses to the minute that has this time."""
    free_row = f"SELECT {_KEY} FROM elsai_ledger WHERE {_OF_ONE_KIND} LIMIT 1{database.row_lock_if_free}"
    add = f"UPDATE elsai_ledger SET dollars = dollars + ? WHERE ({_KEY}) = ({free_row})"
    for per, value, budgets, dollars in expenses:
        kind = [stored_text(per), _hash_of(value), minute_of(time), stored_text(budgets)]
        [(count,)] = query(add, [dollars, *kind])
        if not count:
            query(_INSERT, [*kind, secrets.randbits(63), stored_text(value), dollars])


def read_expenses(
    query: Query, per: str, value: str | None, since: datetime | None, before: datetime | None
) -> list[Expense]:
    """Do as `Store.expenses` says."""
    minutes = minutes_between(since, before)
    sql = "SELECT value, budgets, sum(dollars) FROM elsai_ledger WHERE per = ? AND minute >= ? AND minute < ?"
    values: list[Any] = [stored_text(per), minutes.start, minutes.stop]
    if value is not None:
        sql += " AND value_hash = ?"
        values.append(_hash_of(value))
    rows = query(f"{sql} GROUP BY value, budgets", values)
    return [Expense(per, text_of(found), text_of(budgets), dollars) for found, budgets, dollars in rows]


@lru_cache(1024)
def _hash_of(value: str) -> bytes:
    """A label's value may be too long for PostgreSQL's index."""
    return sha256(stored_text(value)).digest()[:16]
