"""A process that serves agents."""

import asyncio
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from elsai.agent import Agent
from elsai.core.options import check_count, check_seconds
from elsai.errors import ConfigError
from elsai.temporal._inbox import Inbox
from elsai.temporal._shift import Shift
from elsai.temporal._workflow import DRIVE, HEARTBEAT_TIMEOUTS, LogWorkflow, connect, queue_of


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
    served = [(queue_of(agent.name), agent, Inbox(agent.store)) for agent in agents]
    if not served or len({queue for queue, _, _ in served}) < len(served):
        raise ConfigError("A worker needs at least one agent, and each must have its own name.")
    for _, _, inbox in served:  # a wrong address should fail now, and not in every run
        await asyncio.to_thread(inbox.extras.write, "SELECT 1", ())
    client, stopping = await connect(temporal), asyncio.Event()
    workers = []
    for queue, agent, inbox in served:
        HEARTBEAT_TIMEOUTS[queue] = heartbeat_timeout
        workers.append(
            Worker(
                client,
                task_queue=queue,
                workflows=[LogWorkflow],
                activities=[_driving(agent, inbox, stopping)],
                max_concurrent_activities=concurrency,
                max_cached_workflows=0,  # a cached workflow's next task would wait for a dead worker
                max_heartbeat_throttle_interval=timedelta(seconds=heartbeat_timeout / 4),
                graceful_shutdown_timeout=timedelta(days=1),
            )
        )
    running = [asyncio.create_task(worker.run()) for worker in workers]
    try:
        await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.set()
        await asyncio.gather(
            *(w.shutdown() for w, task in zip(workers, running, strict=True) if not task.done())
        )
        await asyncio.gather(*running)


def _driving(agent: Agent[Any], inbox: Inbox, stopping: asyncio.Event) -> Any:
    @activity.defn(name=DRIVE)
    async def drive(session_id: str) -> float | None:
        return await Shift(agent._sibling(agent.store, session_id, seeded=True), inbox, stopping).run()

    return drive
