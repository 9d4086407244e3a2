"""The worker, which runs what is submitted."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, Self

from elsai._concurrency.fork import reset_in_child
from elsai._concurrency.loops import LoopThread, run_sync
from elsai._concurrency.waiters import Waiters
from elsai.agent import Agent
from elsai.core.data.options import check_count, check_seconds, optional_list
from elsai.errors import ConfigError
from elsai.scheduling.duties import with_all_duties
from elsai.scheduling.embedded import EmbeddedLoop
from elsai.scheduling.roster import Roster, rosters_of
from elsai.scheduling.scheduler import Scheduler, working


class Worker:
    """Runs what is submitted to some named agents, and goes on with their runs after any worker's crash.

    It also fires their schedules, and delivers what their durable subscribers have yet to get.

    Use it with `with` to have it work in the background, with `async with` to have it on your event loop, or
    call `run`. When it stops, running tools finish, and the runs are left to other workers.

    `concurrency` is runs at once. `temporal` is Temporal's address or client, for a fleet on PostgreSQL.
    There it is for each agent, and a worker that is silent for `heartbeat_timeout` seconds loses its runs.

    A prompt that cannot begin, as when its MCP server is down, is refused after five tries. A run that has
    begun is then `stuck`, and is tried every 30 seconds. One that the agent cannot go on with, as when a
    guard is gone or a finished step has changed, is `stuck` until a worker starts or something is submitted.
    A log that a newer release wrote is left to a newer worker. For a backoff of over five seconds, the worker
    lets go of the log.

    On Temporal, a log's workflow is `elsai-AGENT/SESSION`, and a sleeping run has none open. Cancelling the
    workflow cancels the run. If it is terminated, the run goes on in a new one. A long run goes back to the
    queue between turns, every ten minutes.
    """

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        temporal: Any = None,
        concurrency: int = 100,
        heartbeat_timeout: float = 30,
    ) -> None:
        check_count("concurrency", concurrency)
        check_seconds("heartbeat_timeout", heartbeat_timeout)
        self._rosters = rosters_of(optional_list("agents", agents))
        self._temporal = temporal
        self._concurrency = concurrency
        self._heartbeat_timeout = heartbeat_timeout
        self._entered: AbstractAsyncContextManager[object] | None = None
        self._thread: LoopThread | None = None
        reset_in_child(self._forget_parent_process)

    def run(self, *, once: bool = False) -> None:
        """Work until SIGTERM or Ctrl-C. With `once`, do all that is due now, and return.

        A second signal does not wait for running tools. If the work on a log or a schedule fails, `once` does
        all the rest, and then raises that.
        """
        asked_to_stop = _Flag()
        with _on_stop_signals(asked_to_stop.set):
            run_sync(lambda: self._work(once, asked_to_stop))

    async def run_async(self, *, once: bool = False) -> None:
        """Work on this event loop until cancelled. With `once`, do all that is due now, and return."""
        await self._work(once, _Flag())

    async def __aenter__(self) -> Self:
        if self._entered is not None:
            raise ConfigError("This worker is at work already.")
        entered = self._working(once=False)
        await entered.__aenter__()
        self._entered = entered
        return self

    async def __aexit__(self, *_: object) -> None:
        entered, self._entered = self._entered, None
        if entered is not None:
            await entered.__aexit__(None, None, None)

    def __enter__(self) -> Self:
        thread = LoopThread("elsai-worker")
        try:
            asyncio.run_coroutine_threadsafe(self.__aenter__(), thread.loop).result()
        except BaseException:
            thread.stop()
            raise
        self._thread = thread
        return self

    def __exit__(self, *_: object) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            try:
                asyncio.run_coroutine_threadsafe(self.__aexit__(), thread.loop).result()
            finally:
                thread.stop()

    def _forget_parent_process(self) -> None:
        """After `os.fork`, the background thread is not here, so there is none to stop."""
        self._thread = None

    async def _work(self, once: bool, asked_to_stop: "_Flag") -> None:
        async with self._working(once) as serving:
            serving.add_done_callback(lambda _: asked_to_stop.set())
            await asked_to_stop.wait()

    def _working(self, once: bool) -> AbstractAsyncContextManager[asyncio.Future[Any]]:
        if once and self._temporal is not None:
            raise ConfigError(
                "A worker on Temporal cannot tell when the fleet has done all that is due. "
                "To work once, leave Temporal out: such a worker can share the store with a fleet."
            )
        rosters = self._rosters
        schedulers = [with_all_duties(roster, self._loop_for(roster), rosters) for roster in rosters]
        return working(schedulers, once=once)

    def _loop_for(self, roster: Roster) -> Scheduler:
        if self._temporal is None:
            return EmbeddedLoop(roster, self._concurrency)
        from elsai.temporal._worker import TemporalLoop  # which needs an extra

        return TemporalLoop(roster, self._temporal, self._concurrency, self._heartbeat_timeout)


class _Flag:
    """Like `asyncio.Event`, but any thread or signal handler may set it."""

    def __init__(self) -> None:
        self._is_set = False
        self._waiters = Waiters()

    def set(self) -> None:
        self._is_set = True
        self._waiters.wake()

    async def wait(self) -> None:
        await self._waiters.until(lambda: self._is_set)


@contextmanager
def _on_stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Have SIGTERM and Ctrl-C call `stop`. A second signal ends the process, a crash that loses nothing."""
    is_the_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_the_main_thread else ()

    def on_signal(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        stop()

    theirs = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in theirs.items():
            signal.signal(number, handler)
