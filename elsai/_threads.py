"""Running blocking calls beside the event loop, and locks that survive `os.fork`."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any, Generic, TypeAlias, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_IO_THREADS = 32
_MAX_IDLE_THREADS = 32
_QUICK_SECONDS = 0.00025
_MAX_SLOW_NAMES = 10_000
_IDLE_SECONDS = 60  # longer than most model calls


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


async def in_own_thread(call: Callable[[], T], name: str) -> T:
    """Run a user's blocking call in a thread that has nothing else to do: an idle one, or else a new one.

    A pool would cap a batch of tools, and would keep the process alive for a stuck one. Waking the event loop
    costs more than many a call does, so the loop waits a moment for one whose `name` was quick the last time.
    """
    job = _Job(call, name)
    try:
        inbox, _ = _idle_threads.popitem()
    except KeyError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name=name, daemon=True).start()
    inbox.put(job)
    if not job.has_ended_within(0 if name in _slow_names else _QUICK_SECONDS):
        job.waiter = asyncio.get_running_loop().create_future()
        if not job.has_ended_within(0):  # it may have, before it could see the waiter
            await job.waiter
    if job.error is not None:
        raise job.error
    return job.result


class _Job(Generic[T]):
    """One call of `in_own_thread`. It is made on the event loop, and run in the thread."""

    __slots__ = ("_call", "_context", "_name", "_running", "error", "result", "waiter")

    result: T

    def __init__(self, call: Callable[[], T], name: str) -> None:
        self.waiter: asyncio.Future[None] | None = None
        self.error: BaseException | None = None
        self._call = call
        self._name = name
        self._context = contextvars.copy_context()
        self._running = threading.Lock()
        self._running.acquire()

    def has_ended_within(self, seconds: float) -> bool:
        return self._running.acquire(True, seconds)

    def run(self) -> None:
        threading.current_thread().name = self._name
        began = perf_counter()
        try:
            self.result = self._context.run(self._call)
        except BaseException as error:
            self.error = error
        if perf_counter() - began < _QUICK_SECONDS:
            _slow_names.discard(self._name)
        elif len(_slow_names) < _MAX_SLOW_NAMES:
            _slow_names.add(self._name)

    def wake_the_caller(self) -> None:
        self._running.release()
        if self.waiter is not None:
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                self.waiter.get_loop().call_soon_threadsafe(resolve, self.waiter)


_slow_names: set[str] = set()
_Inbox: TypeAlias = SimpleQueue[_Job[Any]]
_idle_threads: dict[_Inbox, None] = {}  # a dict, since taking any one out of it is atomic


def _serve(inbox: _Inbox) -> None:
    """Run the jobs that come, until none has for a while, or enough other threads are idle."""
    while (job := _next_job(inbox)) is not None:
        job.run()
        stays = len(_idle_threads) < _MAX_IDLE_THREADS
        if stays:
            _idle_threads[inbox] = None  # before the caller goes on, so that its next call finds this thread
        job.wake_the_caller()
        del job  # or its arguments and its result would be kept alive
        if not stays:
            return


def _next_job(inbox: _Inbox) -> _Job[Any] | None:
    try:
        return inbox.get(timeout=_IDLE_SECONDS)
    except Empty:
        try:
            del _idle_threads[inbox]
        except KeyError:  # a caller has just taken this thread
            return inbox.get()
        return None


def resolve(waiter: asyncio.Future[None]) -> None:
    """Wake whoever awaits a future, unless they have given up."""
    if not waiter.done():
        waiter.set_result(None)


class ForkSafeLock:
    """A re-entrant lock that is free in a forked child, where the thread that held it does not exist."""

    __slots__ = ("__weakref__", "_lock")

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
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
    _idle_threads.clear()
    for lock in list(_locks):
        lock.reset()


after_fork_in_child(_forget_parents_threads)
