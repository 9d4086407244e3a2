"""Runs that belong to an agent, and not to whoever waits for them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from typing import Any, Generic

from elsai._concurrency.waiters import Waiters
from elsai.core.loop.stopping import StopRequest
from elsai.core.result import AgentResult, Output
from elsai.errors import StoreError
from elsai.runtime.log.state_writes import CURRENT_WRITES
from elsai.runtime.run_handle import RunHandle

_RECHECK_SECONDS = 0.1  # an event loop that stops tells nobody

logger = logging.getLogger("elsai")


class Run(Generic[Output]):
    """A run that `start_async` has begun. Await it for its result. Giving up that wait leaves it going."""

    def __init__(self, handle: RunHandle) -> None:
        self._handle = handle

    def __await__(self) -> Generator[Any, None, AgentResult[Output]]:
        return self._wait().__await__()

    async def _wait(self) -> AgentResult[Output]:
        await asyncio.wait([self._handle.task])
        return self._handle.result()


class BackgroundRuns:
    """The runs that an agent and its siblings have started. `owner` is of the agent that it came from."""

    def __init__(self, owner: "BackgroundRuns | None" = None) -> None:
        self._owner = owner
        self._handles: dict[RunHandle, None] = {}
        self._waiters = Waiters()
        self._last_task: asyncio.Task[None] | None = None  # an event loop keeps only a weak reference

    def add(self, handle: RunHandle) -> None:
        """Keep a run until it ends."""
        self._handles[handle] = None
        handle.task.add_done_callback(lambda _: self._remove(handle))
        if self._owner is not None:
            self._owner.add(handle)
        else:
            handle.task.add_done_callback(_log_a_crash)

    def suspend(self) -> None:
        """Ask every run to suspend."""
        for handle in self._handles.copy():
            handle.stop.request_stop(StopRequest.SUSPEND)

    async def wait(self) -> None:
        """Wait for the runs to end, on any loop. From a run's own tool or hook, that would be for ever."""
        while CURRENT_WRITES.get() is None and any(handle.is_going for handle in self._handles.copy()):
            await self._waiters.until(lambda: not self._handles, _RECHECK_SECONDS)

    def when_ended(self, then: Callable[[], Awaitable[None]]) -> None:
        """Have the running event loop call something, once the runs have ended."""

        async def wait_and_call() -> None:
            await self.wait()
            await then()

        self._last_task = asyncio.create_task(wait_and_call(), context=Context())

    def has_any_on(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        """Whether a run needs this event loop to end."""
        return any(handle.stop.loop is loop for handle in self._handles.copy())

    def _remove(self, handle: RunHandle) -> None:
        self._handles.pop(handle, None)
        self._waiters.wake()


def _log_a_crash(task: asyncio.Task[Any]) -> None:
    """Nobody may be waiting for the run, and this is the one failure that its log cannot hold."""
    if not task.cancelled() and isinstance(task.result(), StoreError):
        logger.error("A run has stopped, and can be resumed: %s", task.result())
