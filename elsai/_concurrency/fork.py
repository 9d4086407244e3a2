"""What must happen around `os.fork`, whose child has its parent's memory and only one of its threads.

Whatever belongs to a thread, such as a pool, a run or a held lock, registers here how it starts afresh. So
nothing else compares process ids, or calls `os.register_at_fork`.
"""

import os
import threading
from collections.abc import Callable
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

_locks: "WeakSet[ForkSafeLock]" = WeakSet()
_methods: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()
_functions: list[Callable[[], object]] = []


class ForkSafeLock:
    """A re-entrant lock that is free in a forked child, where the thread that held it does not exist."""

    __slots__ = ("__weakref__", "_lock")

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def reset(self) -> None:
        """Free it, unless this very thread holds it."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


def reset_in_child(reset: Callable[[], object]) -> None:
    """Have `reset` called in every forked child, once its locks are free.

    An object may register one method, which does not keep it alive.
    """
    if isinstance(reset, MethodType):
        _methods[reset.__self__] = reset.__func__
    else:
        _functions.append(reset)


def around_fork(
    before: Callable[[], object],
    *,
    in_parent: Callable[[], object] = lambda: None,
    in_child: Callable[[], object] = lambda: None,
) -> None:
    """Have functions called on both sides of every fork, for what the parent must first bring to rest."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _reset_everything() -> None:
    for lock in list(_locks):
        lock.reset()
    for reset in list(_functions):
        reset()
    for owner, method in list(_methods.items()):
        method(owner)


around_fork(lambda: None, in_child=_reset_everything)
