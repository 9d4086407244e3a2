"""The store on a SQLite file."""

import os
from pathlib import Path

from elsai._concurrency.standstill import WorthAStandstill
from elsai.stores._addresses import sqlite_path
from elsai.stores._sql.sqlite.database import SQLiteDatabase
from elsai.stores._sql.storage import SqlStorage
from elsai.stores._store import Store


class SQLiteStore(SqlStorage, Store, WorthAStandstill):
    """One file, on a local disk, for any number of agents, threads and processes. Every commit is synced.

    A writing process keeps a small `-writer-` lock file beside it. One that is frozen in the middle of a
    commit blocks the file until it is killed, and others give up after 30 seconds. The table
    `elsai_checkpoints` is only a cache, and may be emptied at any time.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(SQLiteDatabase(Path(sqlite_path(path))))
