"""Running blocking calls beside the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar, Protocol, TypeVar

from elsai._concurrency.fork import reset_in_child
from elsai._concurrency.standstill import Standstill, WorthAStandstill, let_loops_go_on

T = TypeVar("T")

_IO_THREADS = 32


class Unstoppable(asyncio.Future[T]):
    """The result of work that goes on whatever happens. A task that awaits it gets its cancel afterwards.

    So it needs no `asyncio.shield`, which takes another turn of the event loop.
    """

    def cancel(self, msg: object = None) -> bool:
        """Refuse."""
        return False


def in_io_thread(call: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """Run one of elsai's own blocking calls, such as a read of the store, off the event loop.

    It has a pool of its own, because users' tools can fill asyncio's default one, and a cancel must not
    wait behind them.
    """
    context = contextvars.copy_context()
    return asyncio.get_running_loop().run_in_executor(io_pool(), context.run, call, *arguments)


async def to_its_end(call: Callable[..., T], *arguments: Any) -> T:
    """Do `in_io_thread`, but have a cancel wait for the call, so that what it changes is then at rest."""
    return await _result_of(in_io_thread(call, *arguments), on_cancel=lambda: None)


async def in_cancellable_thread(call: Callable[[threading.Event], T]) -> T:
    """Make a call that is too long for a shared pool. A cancel sets its event, and waits for it to end."""
    cancelled = threading.Event()
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call(cancelled))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="elsai-call", daemon=True).start()  # a pool would delay an exit
    return await _result_of(asyncio.wrap_future(future), on_cancel=cancelled.set)


async def _result_of(work: asyncio.Future[T], on_cancel: Callable[[], None]) -> T:
    """Wait for a thread's work. A cancel is raised only once that has ended, however many more come."""
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        on_cancel()
        while not work.done():
            with suppress(asyncio.CancelledError, Exception):
                await asyncio.shield(work)
        raise


class _MayBlock(Protocol):
    blocking: ClassVar[bool]


async def call_store(store: _MayBlock, call: Callable[..., T], *arguments: Any) -> T:
    """Make a call that reaches a store: off the event loop if that store blocks, and else at once."""
    if not store.blocking:
        return call(*arguments)
    if isinstance(store, WorthAStandstill):
        return await _in_a_standstill(call, *arguments)
    return await in_io_thread(call, *arguments)


async def _in_a_standstill(call: Callable[..., T], *arguments: Any) -> T:
    """Do `in_io_thread`, with the loop standing still for a moment."""
    standstill = Standstill()
    results: list[T] = []

    def make_the_call() -> None:
        standstill.take_over()
        try:
            results.append(call(*arguments))
        finally:
            let_loops_go_on()

    work = io_pool().submit(contextvars.copy_context().run, make_the_call)
    standstill.wait()
    if results:
        await asyncio.sleep(0)  # or a task that makes call after call would keep the loop to itself
    else:
        await asyncio.wrap_future(work)
    return results[0]


@cache
def io_pool() -> ThreadPoolExecutor:
    """The threads behind `in_io_thread`."""
    return ThreadPoolExecutor(_IO_THREADS, thread_name_prefix="elsai-io")


reset_in_child(io_pool.cache_clear)


def has_succeeded(future: asyncio.Future[Any]) -> bool:
    """Whether a future has a result."""
    return future.done() and not future.cancelled() and future.exception() is None


def resolve(waiter: asyncio.Future[None]) -> None:
    """Wake whoever awaits a future, unless they have given up."""
    if not waiter.done():
        waiter.set_result(None)
