"""Where logs are kept."""

from typing import TYPE_CHECKING

from elsai._lazy import lazy
from elsai.stores._memory import MemoryStore
from elsai.stores._store import Claim, Commit, LogInfo, Store

if TYPE_CHECKING:
    from elsai.stores._postgres import PostgresStore
    from elsai.stores._sqlite import SQLiteStore
else:
    __getattr__, __dir__ = lazy(__name__, PostgresStore="_postgres", SQLiteStore="_sqlite")

__all__ = ["Claim", "Commit", "LogInfo", "MemoryStore", "PostgresStore", "SQLiteStore", "Store"]
