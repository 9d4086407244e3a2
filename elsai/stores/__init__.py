"""Where logs are kept. All but the stores, and what searches and feeds give, are for writing a store."""

from typing import TYPE_CHECKING

from elsai._util.lazy import lazy
from elsai.stores._memory import MemoryStore
from elsai.stores._store import Store
from elsai.stores._types import (
    Change,
    Claim,
    Commit,
    Due,
    Expense,
    Head,
    LogInfo,
    NewOrderError,
    Order,
    Plan,
    QueueFullError,
    Record,
    Settlement,
    due_time,
)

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
    "Change",
    "Claim",
    "Commit",
    "Delivery",
    "Due",
    "Expense",
    "Head",
    "LogInfo",
    "MemoryStore",
    "NewOrderError",
    "Note",
    "Order",
    "Plan",
    "PostgresStore",
    "QueueFullError",
    "Record",
    "RunInfo",
    "SQLiteStore",
    "Settlement",
    "Stats",
    "StatsRow",
    "Store",
    "due_time",
]
