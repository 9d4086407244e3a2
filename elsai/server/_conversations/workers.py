"""Who takes a server's orders: its own worker, or those on Temporal."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from contextvars import Context
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

from elsai._concurrency.waiters import Waiters
from elsai.agent import Agent
from elsai.scheduling.duties import with_all_duties
from elsai.scheduling.embedded import EmbeddedLoop
from elsai.scheduling.roster import Roster
from elsai.scheduling.scheduler import Scheduler
from elsai.server._conversations.refusals import Refusal, over_limit, shutting_down
from elsai.stores import Store

_GRACE_SECONDS = 25  # for running tools, within the 30 that Kubernetes gives by default
_LETTING_GO_SECONDS = 0.1  # for which a run that has given its result may still take up room

logger = logging.getLogger("elsai")


class Workers(ABC):
    """What a server needs of whoever drives its logs."""

    head_start: ClassVar[timedelta | None] = None
    """For how long other workers are to leave a new order alone."""

    def start(self) -> None:  # noqa: B027 (others may be at work already)
        """Begin to work, on this event loop."""

    async def stop(self) -> None:  # noqa: B027
        """Begin nothing more, suspend the runs, and wait until their running tools have finished."""

    async def stop_in_time(self) -> None:
        """Stop, but wait for running tools only as long as a process that is told to end may take."""
        try:
            await asyncio.wait_for(self.stop(), _GRACE_SECONDS)
        except TimeoutError:
            logger.warning("Some tools are still running. They are left as a crash would leave them.")

    def room_for(self, session_id: str, account: str | None) -> AbstractAsyncContextManager[Refusal | None]:
        """Keep room for a run that is rung for within this block, or else say why there is none."""
        return nullcontext()

    @abstractmethod
    async def ring(self, agent_name: str, session_id: str) -> asyncio.Task[None] | None:
        """Say that a log is due. If this process drives it, give the task that does."""


class OwnWorker(Workers):
    """Drives logs on the server's event loop, whoever has left them due, and fires the agents' schedules."""

    head_start = timedelta(seconds=2)  # since only the server that has a run can stream its pieces

    def __init__(
        self, agents: Mapping[str, Agent[Any]], store: Store, max_runs: int, max_caller_runs: int
    ) -> None:
        self._agents = agents
        self._store = store
        self._max_runs = max_runs
        self._max_caller_runs = max_caller_runs
        self._coming: Counter[str] = Counter()  # the logs whose orders are being stored
        self._by_account: dict[str | None, Counter[str]] = {}  # those, and the logs that they have set going
        self._waiting_for_room = Waiters()
        self._serving: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Serve in a task of its own, which inherits nothing from the request that happens to be first.

        An app that was made on one event loop may be served on another. It then stops serving on the first.
        """
        if (earlier := self._serving) is not None:
            with suppress(RuntimeError):  # that loop has closed
                earlier.get_loop().call_soon_threadsafe(earlier.cancel)
        roster = Roster(self._agents, self._store)
        for_requests = self._max_runs // 2  # or else a backlog would have them all refused
        self._loop = EmbeddedLoop(roster, self._max_runs, kept_free=for_requests)
        self._scheduler = with_all_duties(roster, self._loop)
        self._serving = asyncio.create_task(self._serve(self._scheduler), context=Context())

    async def _serve(self, scheduler: Scheduler) -> None:
        if not self._agents:
            return
        try:
            await scheduler.prepare()
        except Exception as error:  # the store may be mended while the server runs
            logger.warning("Could not have the stuck logs tried again. %s", error)
        await scheduler.serve()

    async def stop(self) -> None:
        """Other servers take the runs up."""
        if self._serving is not None:
            self._serving.cancel()
        await self._scheduler.stop()

    @asynccontextmanager
    async def room_for(self, session_id: str, account: str | None) -> AsyncIterator[Refusal | None]:
        """The room is taken before the order is stored, so that a crowd cannot slip in together."""
        lack_of_room = partial(self._lack_of_room, session_id, account)
        refusal = lack_of_room()
        if refusal is not None:
            await self._waiting_for_room.until(lambda: lack_of_room() is None, _LETTING_GO_SECONDS)
            refusal = lack_of_room()
        if refusal is not None:
            yield refusal
            return

        self._coming[session_id] += 1
        self._by_account.setdefault(account, Counter())[session_id] += 1
        try:
            yield None
        finally:
            _count_down(self._coming, session_id)
            if (driving := self._loop.driving.get(session_id)) is None:
                self._give_back(session_id, account)
            else:
                driving.add_done_callback(lambda _: self._give_back(session_id, account))

    async def ring(self, agent_name: str, session_id: str) -> asyncio.Task[None] | None:
        """Take the log at once."""
        self._loop.take(session_id, agent_name)
        return self._loop.driving.get(session_id)

    def _lack_of_room(self, session_id: str, account: str | None) -> Refusal | None:
        """A log that has room needs no more."""
        if self._loop.is_stopped:
            return shutting_down()
        driving = self._loop.driving
        runs = len(driving) + sum(name not in driving for name in self._coming)
        if runs >= self._max_runs and not (session_id in driving or session_id in self._coming):
            return over_limit(f"This server has its limit of {self._max_runs} runs at once.")
        theirs = self._by_account.get(account, ())
        if account is not None and len(theirs) >= self._max_caller_runs and session_id not in theirs:
            return over_limit(f"You have your limit of {self._max_caller_runs} runs at once.")
        return None

    def _give_back(self, session_id: str, account: str | None) -> None:
        _count_down(self._by_account[account], session_id)
        if not self._by_account[account]:
            del self._by_account[account]
        self._waiting_for_room.wake()


class TemporalWorkers(Workers):
    """The server drives nothing. Its workers have their own limits."""

    def __init__(self, temporal: Any, store: Store) -> None:
        from elsai.temporal._bell import Bell  # which needs another extra

        self._bell = Bell(temporal, store)

    async def ring(self, agent_name: str, session_id: str) -> None:
        """If Temporal is down, the workers' sweep finds the log."""
        await self._bell.ring(agent_name, session_id)


def _count_down(counts: Counter[str], name: str) -> None:
    counts[name] -= 1
    if not counts[name]:
        del counts[name]
