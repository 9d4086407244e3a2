"""Where logs are kept. To write a store of your own, see `elsai.stores.contract`."""

from typing import TYPE_CHECKING

from elsai._util.lazy import lazy
from elsai.stores._memory import MemoryStore
from elsai.stores._store import Store
from elsai.stores._types import Claim, Commit, LogInfo

if TYPE_CHECKING:
    from elsai.stores._deliveries import Delivery
    from elsai.stores._notes.records import Note
    from elsai.stores._postgres import PostgresStore
    from elsai.stores._run_types import RunInfo, Stats, StatsRow
    from elsai.stores._sqlite import SQLiteStore
else:
    __getattr__, __dir__ = lazy(
        __name__,
        Delivery="_deliveries",
        Note="_notes.records",
        PostgresStore="_postgres",
        RunInfo="_run_types",
        SQLiteStore="_sqlite",
        Stats="_run_types",
        StatsRow="_run_types",
    )

__all__ = [
    "Claim",
    "Commit",
    "Delivery",
    "LogInfo",
    "MemoryStore",
    "Note",
    "PostgresStore",
    "RunInfo",
    "SQLiteStore",
    "Stats",
    "StatsRow",
    "Store",
]
