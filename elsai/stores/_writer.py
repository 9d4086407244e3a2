"""The thread that makes all of a store's writes.

Whatever queues up during one commit goes into the next, so many agents share each sync to disk. A job
that raises one of elsai's errors has written nothing, and fails alone; any other error fails its group.
Every job is safe to repeat, so a group whose commit may or may not have landed can be tried again.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from attrs import define

from elsai.errors import ElsaiError
from elsai.stores._sql import Query

TICK_SECONDS = 0.2
_IDLE_TICKS = 10
_MAX_GROUP = 512


@define
class Job:
    work: Callable[[Query], Any]
    failed: Callable[[Exception], Exception]  # undoes what `work` left in memory, and words the error
    future: Any = None
    result: Any = None
    error: Exception | None = None


class Writer:
    """`tick` runs five times a second, and says if the thread is still needed. `rest` runs as it ends."""

    def __init__(
        self,
        transaction: Callable[[], AbstractContextManager[Query]],
        worth_another_try: Callable[[Exception, float], bool],
        tick: Callable[[], bool],
        rest: Callable[[], None],
    ) -> None:
        self._transaction, self._tick, self._rest = transaction, tick, rest
        self._worth_another_try = worth_another_try
        self._queue: SimpleQueue[Job | Future[None]] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def run(self, job: Job) -> Any:
        job.future = Future()
        self._put(job)
        return job.future.result()

    def run_async(self, job: Job) -> asyncio.Future[Any]:
        future = job.future = asyncio.get_running_loop().create_future()
        self._put(job)
        return future

    def stop(self) -> None:
        """End the thread now, unless it is still needed."""
        done: Future[None] = Future()
        with self._lock:
            if not self._running:
                return
            self._queue.put(done)
        done.result()

    def _put(self, job: Job) -> None:
        with self._lock:
            self._queue.put(job)
            if not self._running:
                threading.Thread(target=self._serve, name="elsai-store", daemon=True).start()
                self._running = True

    def _serve(self) -> None:
        idle, next_tick, ended = 0, time.monotonic() + TICK_SECONDS, False
        while not ended:
            taken = self._take()
            stops = [item for item in taken if isinstance(item, Future)]
            if jobs := [item for item in taken if isinstance(item, Job)]:
                self._commit(jobs)
                idle = 0
            if stops or time.monotonic() >= next_tick:
                idle += _IDLE_TICKS if stops else 1
                if self._tick():
                    idle = 0
                next_tick = time.monotonic() + TICK_SECONDS
                with self._lock:
                    if ended := idle >= _IDLE_TICKS and self._queue.empty():
                        self._rest()
                        self._running = False
            for stop in stops:
                stop.set_result(None)

    def _take(self) -> list[Job | Future[None]]:
        try:
            taken = [self._queue.get(timeout=TICK_SECONDS)]
        except Empty:
            return []
        while len(taken) < _MAX_GROUP and not self._queue.empty():
            taken.append(self._queue.get())
        return taken

    def _commit(self, jobs: list[Job]) -> None:
        began = time.monotonic()
        while (error := self._attempt(jobs)) and self._worth_another_try(error, time.monotonic() - began):
            time.sleep(0.1)
        by_loop: dict[asyncio.AbstractEventLoop | None, list[Job]] = {}
        for job in jobs:
            loop = None if isinstance(job.future, Future) else job.future.get_loop()
            by_loop.setdefault(loop, []).append(job)
        for loop, theirs in by_loop.items():
            with suppress(RuntimeError):  # that loop has closed
                if loop is None:
                    _settle(theirs)
                else:
                    loop.call_soon_threadsafe(_settle, theirs)

    def _attempt(self, jobs: list[Job]) -> Exception | None:
        try:
            with self._transaction() as query:
                for job in jobs:
                    try:
                        job.result, job.error = job.work(query), None
                    except ElsaiError as error:
                        job.error = error
        except Exception as error:
            for job in jobs:
                job.error = job.failed(error)
            return error
        return None


def _settle(jobs: list[Job]) -> None:
    for job in jobs:
        if not job.future.done():
            if job.error is None:
                job.future.set_result(job.result)
            else:
                job.future.set_exception(job.error)
