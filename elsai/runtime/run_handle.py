"""A run that is under way, as those outside it hold it."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from elsai._concurrency.threads import resolve
from elsai.core.loop.stopping import StopRequest
from elsai.core.result import AgentResult
from elsai.runtime.stop import StopSignal


class RunHandle:
    """A run in a task of its own, so that cancelling whoever waits for it cannot cut it off mid-step.

    `on_end` is called once, as soon as the run has let go of its log.
    """

    def __init__(
        self, run: Callable[[StopSignal], Coroutine[Any, Any, AgentResult[Any]]], on_end: Callable[[], None]
    ) -> None:
        self.stop = StopSignal()
        self._on_end: Callable[[], None] | None = on_end
        self._ended: asyncio.Future[None] = self.stop.loop.create_future()
        self.task = self.stop.loop.create_task(self._run(run))
        self.task.add_done_callback(self._end)  # in case it is cancelled before it begins
        self.stop.task = self.task

    @property
    def is_going(self) -> bool:
        """Whether the run has yet to end, and its event loop may still get it there."""
        return not self.task.done() and self.stop.loop.is_running()

    async def wait(self) -> AgentResult[Any]:
        """Wait for the result, as the run's one caller.

        If the wait is cancelled, stop the run, and let it close its log first.
        """
        try:
            await self._ended
        except asyncio.CancelledError:
            await self.leave()
            raise
        return self.result()

    async def leave(self) -> None:
        """Tell the run that its caller is going, and wait for it to end."""
        if not self.task.done():
            self.stop.request_stop(StopRequest.CALLER_GONE)
        await asyncio.wait([self.task])

    def result(self) -> AgentResult[Any]:
        """Give the result of a run that has ended, or raise its exception."""
        outcome = self.task.result()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    async def _run(
        self, run: Callable[[StopSignal], Coroutine[Any, Any, AgentResult[Any]]]
    ) -> AgentResult[Any] | BaseException:
        """Give an exception instead of raising it: out of a task, KeyboardInterrupt would end the loop."""
        try:
            result = await run(self.stop)
        except GeneratorExit:
            raise
        except BaseException as error:
            return error
        finally:
            self._end()
        return self.stop.keyboard_interrupt or result

    def _end(self, _: object = None) -> None:
        on_end = self._on_end
        self._on_end = None
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            resolve(self._ended)
        if on_end is not None:
            on_end()
