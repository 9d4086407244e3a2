"""Running blocking calls beside the event loop, and locks that survive `os.fork`."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_IO_THREADS = 32


def in_io_thread(call: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """Run one of elsai's own blocking calls, such as a read of the store, off the event loop.

    It has a pool of its own, because users' tools can fill asyncio's default one, and a cancel must not
    wait behind them.
    """
    context = contextvars.copy_context()
    return asyncio.get_running_loop().run_in_executor(io_pool(), context.run, call, *arguments)


@cache
def io_pool() -> ThreadPoolExecutor:
    """The threads behind `in_io_thread`."""
    return ThreadPoolExecutor(_IO_THREADS, thread_name_prefix="elsai-io")


async def in_new_thread(call: Callable[[], T], name: str) -> T:
    """Run a user's blocking call in a thread of its own.

    A pool would cap a batch of tools, and would keep the process alive for a stuck one.
    """
    loop = asyncio.get_running_loop()
    future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(result: Any, error: BaseException | None) -> None:
        if not future.done():
            future.set_result((result, error))

    def work() -> None:
        result = None
        error = None
        try:
            result = call()
        except BaseException as raised:
            error = raised
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(deliver, result, error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name=name, daemon=True).start()
    result: T
    result, error = await future
    if error is not None:
        raise error
    return result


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


_locks: WeakSet[ForkSafeLock] = WeakSet()


def after_fork_in_child(callback: Callable[[], object]) -> None:
    """Have `callback` called in every forked child, on systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


def _forget_parents_threads() -> None:
    io_pool.cache_clear()
    for lock in list(_locks):
        lock.reset()


after_fork_in_child(_forget_parents_threads)
