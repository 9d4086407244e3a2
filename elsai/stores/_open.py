"""A store from what users pass as `store=`."""

import os
import re
import threading
from weakref import WeakValueDictionary

from elsai import stores
from elsai.errors import ConfigError
from elsai.stores._memory import MemoryStore
from elsai.stores._store import Store

_shared: WeakValueDictionary[str, Store] = WeakValueDictionary()  # so that agents group their commits
_lock = threading.Lock()


def open_store(where: object) -> Store:
    if isinstance(where, Store):
        return where
    if where is None or where == ":memory:":
        return MemoryStore()
    if not isinstance(where, str | os.PathLike) or not os.fspath(where):
        raise ConfigError(f"store must be a Store, a SQLite path or a postgresql:// URL, not {where!r:.60}.")
    location = os.fsdecode(where)
    scheme = re.match(r"([\w+]+)://", location)
    if scheme and scheme[1] not in ("postgresql", "postgres"):
        raise ConfigError(f"There is no store for {scheme[1]}:// URLs. Give a path, or a postgresql:// URL.")
    kind = stores.PostgresStore if scheme else stores.SQLiteStore
    location = location if scheme else os.path.abspath(os.path.expanduser(location))
    with _lock:
        return _shared.get(location) or _shared.setdefault(location, kind(location))
