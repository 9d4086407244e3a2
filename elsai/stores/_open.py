"""A store from what users pass as `store=`."""

import os
from weakref import WeakValueDictionary

from elsai import stores
from elsai._concurrency.fork import ForkSafeLock
from elsai.errors import ConfigError
from elsai.stores._memory import MemoryStore
from elsai.stores._store import Store

_shared: WeakValueDictionary[str, Store] = WeakValueDictionary()  # so that agents group their commits
_lock = ForkSafeLock()


def open_store(where: object) -> Store:
    """The store for a `Store`, a SQLite path, a PostgreSQL URL or `None`. It does no I/O."""
    if isinstance(where, Store):
        return where
    if where is None or where == ":memory:":
        return MemoryStore()
    if not isinstance(where, str | os.PathLike) or not os.fspath(where):
        given = "empty text" if where == "" else type(where).__name__  # its value may hold a password
        raise ConfigError(f"store must be a Store, a SQLite path or a postgresql:// URL, not {given}.")
    from elsai.stores._addresses import is_postgres_url, sqlite_path

    text = os.fsdecode(where)
    is_postgres = is_postgres_url(text)
    location = text if is_postgres else sqlite_path(text)
    store_class = stores.PostgresStore if is_postgres else stores.SQLiteStore
    with _lock:
        store = _shared.get(location)
        if store is None:
            store = store_class(location)
            _shared[location] = store
        return store
