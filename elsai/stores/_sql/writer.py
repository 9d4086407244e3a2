"""The thread that makes a store's writes.

Whatever queues up during one commit goes into the next, so many agents share each sync to disk. A job that
raises fails alone. Every job is safe to repeat, so the rest of its group is tried again without it, and so
is a group whose commit may or may not have landed.

Waking a thread costs as much as a commit does. So a caller that may block does the work itself, if nobody
else is writing. And a busy event loop wakes the thread once for all its jobs, and stands still meanwhile.
"""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from msgspec import Struct

from elsai._concurrency.standstill import Standstill, WorthAStandstill, let_loops_go_on
from elsai._concurrency.threads import Unstoppable
from elsai.errors import ElsaiError
from elsai.stores._sql.database import Database, Query

_TICK_SECONDS = 0.2
_IDLE_TICKS = 10  # after which the thread ends
_MAX_GROUP = 512
_RETRY_SECONDS = 0.1


def _nothing() -> None:
    pass


class Job(Struct, eq=False):
    """Work for a transaction. If `work` raises one of elsai's own errors, it must have written nothing."""

    action: str  # what it does, to complete "Could not ..."
    work: Callable[[Query], Any]
    undo: Callable[[], None] = _nothing  # takes back what `work` left in memory, when the transaction fails
    waiter: Any = None  # a queue for a thread, or a future for an event loop
    is_taken: bool = False  # from the queue
    result: Any = None
    error: Exception | None = None


_Item: TypeAlias = Job | Standstill | Future[None]  # a bare future asks the thread to stop


class Writer:
    """Runs jobs on a thread that ends when idle.

    `tick` is called five times a second, and says whether the thread is still needed.
    """

    def __init__(self, database: Database, tick: Callable[[], bool]) -> None:
        self._database = database
        self._tick = tick
        self._queue: deque[_Item] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()  # wakes the thread before its next tick
        self._is_busy = False  # while jobs come several at a time
        self._lock = threading.Lock()  # to start or end the thread
        self._in_use = threading.Lock()  # to use the database, or to tick
        self._thread: threading.Thread | None = None
        self._idle_ticks = 0

    def run(self, job: Job) -> Any:
        """Wait until the job is committed, and return what its work did."""
        let_loops_go_on()
        may_get_ctrl_c = threading.current_thread() is threading.main_thread()  # in the middle of a commit
        if may_get_ctrl_c or not self._commit_here(job):
            self.submit(job).get()
        if job.error is not None:
            raise job.error
        return job.result

    def submit(self, job: Job) -> SimpleQueue[None]:
        """Queue the job. What this gives gets an item once the job is over."""
        over = job.waiter = SimpleQueue[None]()
        self._put(job)
        return over

    def submit_async(self, job: Job, *, may_block: bool = False) -> asyncio.Future[Any]:
        """Queue the job, for the running event loop to wait on. With `may_block`, it may be done at once."""
        future: asyncio.Future[Any] = Unstoppable()
        job.waiter = future
        if may_block and self._commit_here(job):
            _set_outcomes([job])
        elif self._is_busy and isinstance(self._database, WorthAStandstill):
            self._enqueue(job)
            future.get_loop().call_soon(self._hand_over, job)  # once the loop's other tasks have added theirs
        else:
            self._put(job)
        return future

    def stop(self) -> None:
        """End the thread now, unless it is still needed."""
        stopped: Future[None] = Future()
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                return
            self._queue.append(stopped)
        self._bell.put(None)
        stopped.result()

    def _commit_here(self, job: Job) -> bool:
        """Commit on the calling thread, and say whether it could be. Those who wait go first."""
        if self._queue or not self._in_use.acquire(blocking=False):
            return False
        try:
            if self._thread is None:  # the connection that this would open is the thread's to close
                return False
            self._commit([job])
            return True
        finally:
            self._in_use.release()

    def _hand_over(self, job: Job) -> None:
        """Wake the thread for a job that is in the queue, and stand still unless it may be syncing."""
        if job.is_taken:
            return
        if self._in_use.locked():
            self._bell.put(None)
            return
        standstill = Standstill()
        self._put(standstill)
        standstill.wait()

    def _put(self, item: _Item) -> None:
        self._enqueue(item)
        self._bell.put(None)

    def _enqueue(self, item: _Item) -> None:
        with self._lock:
            self._queue.append(item)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._serve, name="elsai-store", daemon=True)
                self._thread.start()

    def _serve(self) -> None:
        """Commit the waiting jobs together, and tick in between, until stopped or long idle."""
        with self._lock:
            if self._thread is not threading.current_thread():  # Ctrl-C cut its start short
                return
        next_tick = time.monotonic() + _TICK_SECONDS
        ended = False
        while not ended:
            taken = self._take()
            stop_requests = [item for item in taken if isinstance(item, Future)]
            self._commit_together(taken)
            if stop_requests or time.monotonic() >= next_tick:
                with self._in_use:
                    is_needed = self._tick()
                    self._idle_ticks = 0 if is_needed else self._idle_ticks + 1
                    if not is_needed and (stop_requests or self._idle_ticks >= _IDLE_TICKS):
                        ended = self._end_unless_busy()
                next_tick = time.monotonic() + _TICK_SECONDS
            for request in stop_requests:
                request.set_result(None)

    def _commit_together(self, taken: list[_Item]) -> None:
        jobs: list[Job] = []
        for item in taken:
            if isinstance(item, Job):
                item.is_taken = True
                jobs.append(item)
            elif isinstance(item, Standstill):
                item.take_over()
        if jobs:
            self._is_busy = len(jobs) > 1
            with self._in_use:
                self._commit(jobs)
        let_loops_go_on()  # if it has not come to a sync
        _deliver(jobs)

    def _end_unless_busy(self) -> bool:
        with self._lock:
            if self._queue:
                return False
            self._database.disconnect_writer()
            self._thread = None
            return True

    def _take(self) -> list[_Item]:
        """Wait for the bell or the next tick, and give the next group."""
        with suppress(Empty):
            self._bell.get(timeout=_TICK_SECONDS)
        while not self._bell.empty():
            self._bell.get()
        taken = [self._queue.popleft() for _ in range(min(len(self._queue), _MAX_GROUP))]
        if len(taken) == _MAX_GROUP:
            self._bell.put(None)  # for the rest
        return taken

    def _commit(self, jobs: list[Job]) -> None:
        """Leave each job with its result or its error."""
        self._idle_ticks = 0
        began = time.monotonic()
        while jobs:
            error, culprit = self._attempt(jobs)
            if error is None:
                return
            for job in jobs:
                job.undo()
                job.result = None
            if self._database.is_worth_retrying(error, time.monotonic() - began):
                time.sleep(_RETRY_SECONDS)
                continue
            failed = jobs if culprit is None else [culprit]
            for job in failed:
                job.error = self._database.failure(job.action, error)
            jobs = [job for job in jobs if job not in failed]

    def _attempt(self, jobs: list[Job]) -> tuple[Exception | None, Job | None]:
        """Run the jobs in one transaction. If that fails: the error, and the job that raised it, if any."""
        running = None
        try:
            with self._database.transaction() as query:
                for running in jobs:
                    running.error = None
                    try:
                        running.result = running.work(query)
                    except ElsaiError as refusal:
                        running.error = refusal
                running = None
        except Exception as error:
            return error, running
        return None, None


def _deliver(jobs: list[Job]) -> None:
    """Tell those who wait, waking each event loop only once."""
    by_loop: defaultdict[asyncio.AbstractEventLoop, list[Job]] = defaultdict(list)
    for job in jobs:
        if isinstance(job.waiter, SimpleQueue):
            job.waiter.put(None)
        else:
            by_loop[job.waiter.get_loop()].append(job)
    for loop, its_jobs in by_loop.items():
        with suppress(RuntimeError):  # that loop has closed
            loop.call_soon_threadsafe(_set_outcomes, its_jobs)


def _set_outcomes(jobs: list[Job]) -> None:
    for job in jobs:
        if job.error is None:
            job.waiter.set_result(job.result)
        else:
            job.waiter.set_exception(job.error)
