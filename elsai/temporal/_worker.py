"""Driving the logs of one store as Temporal hands them out."""

import asyncio
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from elsai._concurrency.threads import in_io_thread
from elsai.agent import Agent
from elsai.core.data.options import check_count, check_seconds
from elsai.scheduling.duties import with_all_duties
from elsai.scheduling.lookout import Lookout
from elsai.scheduling.roster import Roster, rosters_of
from elsai.scheduling.scheduler import working
from elsai.temporal._activity import Activities
from elsai.temporal._bell import shared_store
from elsai.temporal._sweep import Sweep
from elsai.temporal._workflow import HEARTBEAT_TIMEOUTS, LogWorkflow, connect, queue_of

_REST_SECONDS = 0.05  # between sweeps
_WORKFLOW_TASKS = 8  # uncached, they are done about one at a time, so any more would only time out here


async def serve(
    agents: Iterable[Agent[Any]],
    temporal: str | Client,
    *,
    concurrency: int = 100,
    heartbeat_timeout: float = 30,
) -> None:
    """Run what is submitted to these agents, which need names and a PostgreSQL store, until cancelled.

    Cancelling suspends the runs, once their tools have finished, and other workers take them up. A worker
    that is silent for `heartbeat_timeout` seconds loses its runs. `concurrency` is runs at once, per agent.
    """
    check_count("concurrency", concurrency)
    check_seconds("heartbeat_timeout", heartbeat_timeout)
    rosters = rosters_of(agents)
    loops = [
        with_all_duties(roster, TemporalLoop(roster, temporal, concurrency, heartbeat_timeout), rosters)
        for roster in rosters
    ]
    async with working(loops) as serving:
        await asyncio.wait([serving])


class TemporalLoop:
    """One of Temporal's workers for each agent, and a sweep for the logs that Temporal has not heard of."""

    def __init__(
        self, roster: Roster, temporal: str | Client, concurrency: int, heartbeat_timeout: float
    ) -> None:
        self._roster = roster
        self._store = shared_store(roster.store)
        self._temporal = temporal
        self._concurrency = concurrency
        self._heartbeat_timeout = heartbeat_timeout
        self._lookout = Lookout(self._store, _REST_SECONDS)
        self._stopping = asyncio.Event()
        self._running: dict[Worker, asyncio.Task[None]] = {}

    async def prepare(self) -> None:
        """Have stuck logs tried again, since this process may have the code that they need, and connect."""
        await in_io_thread(self._store.lift_obstacles, self._roster.agents)
        self._temporal = await connect(self._temporal)

    async def serve(self, *, once: bool = False) -> None:
        """Work until `stop`, or until one of Temporal's workers fails."""
        assert not once, "only Temporal knows when all that it was given is done"
        client = await connect(self._temporal)
        if self._stopping.is_set():
            return
        workers = [self._worker_for(name, client) for name in self._roster.agents]
        self._running = {worker: asyncio.create_task(worker.run()) for worker in workers}
        await asyncio.gather(self._sweep(client), *self._running.values())

    async def stop(self) -> None:
        """Take nothing more, suspend the runs, and wait until their running tools have finished."""
        self._stopping.set()
        self._lookout.stop()
        await asyncio.gather(*(each.shutdown() for each, task in self._running.items() if not task.done()))

    def _worker_for(self, agent_name: str, client: Client) -> Worker:
        queue = queue_of(agent_name)
        HEARTBEAT_TIMEOUTS[queue] = self._heartbeat_timeout
        activities = Activities(self._roster, agent_name, self._stopping)
        return Worker(
            client,
            task_queue=queue,
            workflows=[LogWorkflow],
            activities=[activities.drive, activities.cancel],
            max_concurrent_activities=self._concurrency,
            max_cached_workflows=0,  # a cached workflow's next task would wait for a dead worker
            max_concurrent_workflow_tasks=_WORKFLOW_TASKS,
            max_heartbeat_throttle_interval=timedelta(seconds=self._heartbeat_timeout / 4),
            graceful_shutdown_timeout=timedelta(days=1),
        )

    async def _sweep(self, client: Client) -> None:
        sweeps = [
            Sweep(name, self._store, client, self._lookout, self._concurrency) for name in self._roster.agents
        ]

        async def look() -> None:
            for sweep in sweeps:
                await sweep.look()

        await self._lookout.watch(look)
