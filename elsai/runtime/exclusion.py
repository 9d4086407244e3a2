"""Letting one run, or one write, use a session at a time, from any thread."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from elsai._concurrency.loops import ctrl_c_deferred
from elsai._concurrency.waiters import Waiters
from elsai.core.loop.stopping import StopRequest
from elsai.errors import ConcurrencyError
from elsai.runtime.run_handle import RunHandle

_CLOSING_SECONDS = 10  # how long a call waits for a cancelled one to finish
_WRITE_TURN_SECONDS = 60  # how long a write waits for those of other threads

_WRITING: "ContextVar[tuple[Exclusion, ...]]" = ContextVar("elsai_writing", default=())
"""Those whose write has led to the running code, as to a subscriber of that write."""
_RUNNING: "ContextVar[tuple[WithinARunOf, ...]]" = ContextVar("elsai_running", default=())
"""The runs that have led to the running code."""


class WithinARunOf:
    """A `with` block whose hooks, tools and sub-agents know which log's run they are part of."""

    def __init__(self, log: object) -> None:
        self.log = log

    def __enter__(self) -> None:
        self._outer = _RUNNING.get()
        _RUNNING.set((*self._outer, self))

    def __exit__(self, *_: object) -> None:
        self.log = None  # since a task that a tool has made may outlive the run
        _RUNNING.set(self._outer)


def is_within_a_run_of(log: object) -> bool:
    """Whether the running code is part of a run of this log, and so cannot wait for that to end."""
    return any(running.log is log for running in _RUNNING.get())


class Exclusion:
    """Who is using a session. A run waits for nobody, and a write only for other threads' writes."""

    _after_write: list[Callable[[], None]]
    """What is to be called once the write that is under way has ended."""

    def __init__(self, session_id: str) -> None:
        self.run: RunHandle | None = None
        self._session_id = session_id
        self._in_use = threading.Lock()
        self._write_turn = threading.Lock()
        self._waiters = Waiters()

    @property
    def is_held(self) -> bool:
        """Whether a run or a write is under way."""
        return self._in_use.locked() or self._write_turn.locked()

    def begin_run(self, start: Callable[[], RunHandle]) -> RunHandle:
        """Start a run, which must call `end_run`."""
        if not self._in_use.acquire(blocking=False):
            raise self._busy_error()
        self.run = start()
        return self.run

    def end_run(self) -> None:
        """Let others in."""
        self.run = None
        self._in_use.release()
        if self._waiters:
            self._waiters.wake()

    async def wait_for_a_closing_run(self) -> None:
        """Wait for a run that is being cancelled to end. Any other is left to go on."""
        run = self.run
        if (
            run is not None
            and run.stop.request >= StopRequest.CALLER_GONE
            and run.task is not asyncio.current_task()
        ):
            await self._waiters.until(lambda: self.run is not run, _CLOSING_SECONDS)

    @contextmanager
    def write(self) -> Iterator[None]:
        """Take a turn to write. It is refused during a run, or during the write that has led to this one."""
        if self._is_writing_here:
            raise self._busy_error()
        afterwards: list[Callable[[], None]] = []
        with ctrl_c_deferred():
            if not self._write_turn.acquire(timeout=_WRITE_TURN_SECONDS):
                raise self._busy_error()
            if not self._in_use.acquire(blocking=False):
                self._write_turn.release()
                raise self._busy_error()
            self._after_write = afterwards
            token = _WRITING.set((*_WRITING.get(), self))
            try:
                yield
            finally:
                _WRITING.reset(token)
                self._in_use.release()
                self._write_turn.release()
        for call in afterwards:
            call()

    def defer_if_writing(self, call: Callable[[], None]) -> bool:
        """If a write has led to the running code, keep a call until that write has ended, and say so."""
        if self._is_writing_here:
            self._after_write.append(call)
        return self._is_writing_here

    def wait_for_writes(self) -> None:
        """Wait until another thread's write has ended."""
        if self._write_turn.acquire(timeout=_WRITE_TURN_SECONDS):
            self._write_turn.release()

    @property
    def _is_writing_here(self) -> bool:
        return self in _WRITING.get() and self._write_turn.locked()

    def _busy_error(self) -> ConcurrencyError:
        return ConcurrencyError(
            f"The agent is busy with log {self._session_id!r}. Wait for that call, close its stream "
            "or cancel() it; for a parallel conversation, use agent.session(). During a run, state can be "
            "written only by its tools, and by its hooks on events that they do not merely observe."
        )
