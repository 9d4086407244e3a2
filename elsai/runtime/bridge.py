"""Running a coroutine from sync code.

Each sync call borrows a thread with an event loop of its own. So it works inside a running loop, from
many threads and from within another call, and since loops are reused, so are their connections.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_IDLE = 16
_idle: list[asyncio.AbstractEventLoop] = []
_inherited: list[asyncio.AbstractEventLoop] = []  # closing one would disturb the parent's selector


def _after_fork() -> None:
    _inherited.extend(_idle)
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def run_sync(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Ctrl-C cancels the coroutine, lets it clean up, and is then raised. A second one does not wait."""
    try:
        loop = _idle.pop()
    except IndexError:
        loop = asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(loop,), name="elsai-loop", daemon=True).start()
    done = threading.Event()
    tasks: list[asyncio.Task[tuple[T] | BaseException]] = []

    async def guarded() -> tuple[T] | BaseException:
        try:
            return (await start(),)
        except BaseException as error:  # KeyboardInterrupt and SystemExit would end the loop
            return error

    def begin() -> None:
        tasks.append(loop.create_task(guarded()))
        tasks[0].add_done_callback(lambda _: done.set())

    def cancel() -> None:
        if tasks:
            tasks[0].cancel()
        else:  # Ctrl-C came before `begin` was queued
            done.set()

    try:
        loop.call_soon_threadsafe(begin, context=contextvars.copy_context())
        _wait(done)
    except BaseException:
        loop.call_soon_threadsafe(cancel)
        _wait(done)
        raise
    finally:
        if done.is_set() and len(_idle) < _MAX_IDLE:
            _idle.append(loop)
        elif done.is_set():
            loop.call_soon_threadsafe(loop.stop)
    outcome = tasks[0].result()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]


def _wait(done: threading.Event) -> None:
    while not done.wait(0.1):  # a wait without a timeout can miss Ctrl-C
        pass


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()
