"""Event loops in threads of their own, and running a coroutine from sync code.

Each sync call borrows such a loop. So it works inside a running loop, from many threads and from within
another call, and since loops are reused, so are their connections.
"""

import asyncio
import contextvars
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from elsai._concurrency.fork import reset_in_child

T = TypeVar("T")

_MAX_IDLE_THREADS = 16
_CTRL_C_POLL_SECONDS = 0.1  # a wait without a timeout can miss Ctrl-C


class _TaskRegister:
    """A task factory that knows its tasks. `asyncio.all_tasks` would look through those of every loop."""

    def __init__(self) -> None:
        self.tasks: WeakSet[asyncio.Task[Any]] = WeakSet()

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        self.tasks.add(task)
        return task


def has_no_other_task(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether a borrowed loop has only the task of `run_sync`, and one that this waits for."""
    register = loop.get_task_factory()
    if not isinstance(register, _TaskRegister):
        return False
    return len(register.tasks) <= 2 or sum(not task.done() for task in register.tasks) <= 2


def count_as_part_of_this_task(task: asyncio.Task[Any]) -> None:
    """Have `has_no_other_task` pass over a task that has work to do only while this one waits for it."""
    register = task.get_loop().get_task_factory()
    if isinstance(register, _TaskRegister):
        register.tasks.discard(task)


class LoopThread:
    """An event loop that runs in a daemon thread until it is stopped."""

    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(_TaskRegister())
        self.thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self.thread.start()

    def stop(self) -> None:
        """Have the loop cancel its tasks and close. This does not wait."""
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):
            self.loop.run_forever()


_idle_threads: list[LoopThread] = []
_parents_threads: list[LoopThread] = []  # kept, since closing their loops would disturb the parent's selector


def _set_aside_parents_threads() -> None:
    _parents_threads.extend(_idle_threads)
    _idle_threads.clear()


reset_in_child(_set_aside_parents_threads)


def running_loop() -> asyncio.AbstractEventLoop | None:
    """Give this thread's running event loop, if it has one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_being_cancelled() -> bool:
    """Whether the current task has been asked to stop.

    If it has not, a `CancelledError` came from something that it awaited, and is a failure like any other.
    """
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def run_sync(
    start: Callable[[], Coroutine[Any, Any, T]], on_interrupt: Callable[[], None] = lambda: None
) -> T:
    """Run a coroutine on a borrowed loop, and wait for it.

    Ctrl-C cancels the coroutine, lets it clean up, and is then raised. A second one does not wait.
    `on_interrupt` is called first, in this thread, since the loop may be busy.
    """
    try:
        borrowed = _idle_threads.pop()
    except IndexError:
        borrowed = LoopThread("elsai-loop")
    call = _SyncCall(start)
    try:
        borrowed.loop.call_soon_threadsafe(call.begin, context=contextvars.copy_context())
        call.wait()
    except BaseException:
        on_interrupt()
        borrowed.loop.call_soon_threadsafe(call.cancel)
        call.wait()
        raise
    finally:
        if call.done.is_set():
            _give_back(borrowed)
    return call.result()


def _give_back(borrowed: LoopThread) -> None:
    if len(_idle_threads) < _MAX_IDLE_THREADS:
        _idle_threads.append(borrowed)
    else:
        borrowed.stop()


class _SyncCall(Generic[T]):
    """One coroutine of `run_sync`. `begin` and `cancel` are called on the loop, the rest by who waits."""

    _value: T

    def __init__(self, start: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self.done = threading.Event()
        self._start = start
        self._task: asyncio.Task[None] | None = None
        self._error: BaseException | None = None

    def begin(self) -> None:
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self.done.set())

    def cancel(self) -> None:
        if self._task is None:  # Ctrl-C came before `begin` was queued
            self.done.set()
        else:
            self._task.cancel()

    def wait(self) -> None:
        while not self.done.wait(_CTRL_C_POLL_SECONDS):
            pass

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    async def _run(self) -> None:
        try:
            self._value = await self._start()
        except BaseException as error:  # out of a task, KeyboardInterrupt and SystemExit would end the loop
            self._error = error


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends, so that it cannot land between a claim and its release.

    A second one is not held back. Only the main thread gets signals, so elsewhere this does nothing.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    is_held = False

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal is_held
        is_held = not is_held
        if not is_held:
            handler(number, frame)

    try:
        signal.signal(signal.SIGINT, hold)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if is_held:
            handler(signal.SIGINT, None)
