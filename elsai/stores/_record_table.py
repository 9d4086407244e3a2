"""Records, for a store that has no database to keep them in order."""

from bisect import bisect_left, insort
from datetime import datetime
from itertools import islice, takewhile

from elsai.stores._types import Record


class RecordTable:
    """Each kind's records by key and by due time, so that a look at a few costs nothing for the rest."""

    def __init__(self) -> None:
        self._records: dict[tuple[str, str], Record] = {}
        self._keys: dict[str, list[str]] = {}
        self._due: dict[str, list[tuple[datetime, str]]] = {}

    def kinds(self) -> set[str]:
        """Give those that have a record."""
        return set(self._keys)

    def get(self, kind: str, key: str) -> Record | None:
        """Give one record."""
        return self._records.get((kind, key))

    def find(self, kind: str, prefix: str, *, by_due: bool, limit: int | None) -> list[Record]:
        """Do as `Store.records` says."""
        keys = self._keys.get(kind, [])
        onwards = (keys[index] for index in range(bisect_left(keys, prefix), len(keys)))
        by_key = takewhile(lambda key: key.startswith(prefix), onwards)
        by_time = (key for _, key in self._due.get(kind, ()) if key.startswith(prefix))
        return [self._records[kind, key] for key in islice(by_time if by_due else by_key, limit)]

    def add(self, record: Record) -> None:
        """Add a record whose key is free."""
        self._records[record.kind, record.key] = record
        insort(self._keys.setdefault(record.kind, []), record.key)
        due = self._due.setdefault(record.kind, [])
        if record.due is not None:
            insort(due, (record.due, record.key))

    def pop(self, kind: str, key: str) -> Record | None:
        """Remove a record and give it, if it is here."""
        record = self._records.pop((kind, key), None)
        if record is None:
            return None
        keys, due = self._keys[kind], self._due[kind]
        del keys[bisect_left(keys, key)]
        if record.due is not None:
            del due[bisect_left(due, (record.due, key))]
        if not keys:
            del self._keys[kind], self._due[kind]
        return record
