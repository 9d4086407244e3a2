"""Finding the due logs of one store, with no other service, and driving them on this event loop.

Any number of processes may do this on one store. They need no agreement, since a log has one writer.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextvars import Context
from itertools import chain, zip_longest
from typing import Any

from elsai._concurrency.threads import in_io_thread
from elsai.agent import Agent
from elsai.scheduling.drive import drive
from elsai.scheduling.lookout import DueNow, Lookout
from elsai.scheduling.roster import Roster
from elsai.stores.contract import Due

_REST_SECONDS = 0.005  # at the least, between looks
_AFTER_A_FAILURE_SECONDS = 1

logger = logging.getLogger("elsai")


class EmbeddedLoop:
    """Drives up to `concurrency` logs at once. A backlog leaves `kept_free` of those places to `take`."""

    def __init__(self, roster: Roster, concurrency: int, kept_free: int = 0) -> None:
        self.driving: dict[str, asyncio.Task[None]] = {}
        """The task that drives each log here. It never fails."""
        self._roster = roster
        self._store = roster.store
        self._concurrency = concurrency
        self._most_found = concurrency - kept_free
        self._found: set[str] = set()  # those that are being driven because the lookout found them
        self._at_work: set[Agent[Any]] = set()
        self._asked_again: set[str] = set()
        self._failures: dict[str, BaseException] = {}  # of the logs that failed, while it works only once
        self._works_once = False
        self._latest_leads = False
        self._lookout = Lookout(roster.store, _REST_SECONDS)

    @property
    def is_stopped(self) -> bool:
        """Whether it is to begin nothing more."""
        return self._lookout.is_stopped

    @property
    def has_room(self) -> bool:
        """Whether it can take another log."""
        return not self._lookout.is_stopped and len(self.driving) < self._concurrency

    async def prepare(self) -> None:
        """Have stuck logs tried again, since this process may have the code that they need."""
        await in_io_thread(self._store.lift_obstacles, self._roster.agents)

    async def serve(self, *, once: bool = False) -> None:
        """Drive each log as it falls due, until `stop`.

        With `once`, end when nothing is due or under way. If a log's work fails, that is raised at the end.
        """
        self._works_once = once

        async def look() -> None:
            was_idle = not self.driving
            await self._take_what_is_due()
            if once and was_idle and not self.driving:
                self._lookout.stop()

        await self._lookout.watch(look, may_fail=once)
        for failure in self._failures.values():
            raise failure

    def take(self, session_id: str, agent_name: str) -> None:
        """Drive a log now, if there is room. One that is being driven gets another look."""
        if session_id in self.driving:
            self._asked_again.add(session_id)
        elif self.has_room:
            self.driving[session_id] = asyncio.create_task(
                self._drive(session_id, agent_name), context=Context()
            )

    async def stop(self) -> None:
        """Begin nothing more, suspend the runs, and wait until their running tools have finished."""
        self._lookout.stop()
        if self._at_work:
            logger.warning("Suspending the runs (%d), once their tools have finished.", len(self._at_work))
        for agent in self._at_work:
            agent.suspend()
        if self.driving:
            await asyncio.wait(list(self.driving.values()))

    @property
    def _has_room_for_a_find(self) -> bool:
        return self.has_room and len(self._found) < self._most_found

    async def _take_what_is_due(self) -> None:
        if not self._has_room_for_a_find:
            return
        was_driving = set(self.driving)  # what the store says of those may be out of date
        found = await self._lookout.due_now(self._roster.agents, self._concurrency + len(self._failures))
        for due in self._in_turn(found, apart_from=was_driving | self._failures.keys()):
            if self._has_room_for_a_find and due.session_id not in self.driving:
                self._found.add(due.session_id)
                self.take(due.session_id, due.agent)

    def _in_turn(self, found: DueNow, apart_from: set[str]) -> Iterator[Due]:
        """Give the runs that were cut off, and then the oldest and the latest logs by turns.

        Which of those two comes first changes with each call, since there may be room for only one.
        """
        cut_off, oldest, latest = (
            [due for due in logs if due.session_id not in apart_from] for logs in found
        )
        ends = (latest, oldest) if self._latest_leads else (oldest, latest)
        self._latest_leads = not self._latest_leads
        return filter(None, chain(cut_off, *zip_longest(*ends)))

    async def _drive(self, session_id: str, agent_name: str) -> None:
        try:
            async with self._roster.agent_on(agent_name, session_id) as agent:
                await self._drive_as(agent)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # as after a crash, the log is still due
            logger.exception("Work on log %r has stopped, and will be taken up again.", session_id)
            if self._works_once:
                self._failures[session_id] = error
            elif not self._lookout.is_stopped:
                await asyncio.sleep(_AFTER_A_FAILURE_SECONDS)
        finally:
            del self.driving[session_id]
            self._found.discard(session_id)
            self._asked_again.discard(session_id)
            self._lookout.look_soon()

    async def _drive_as(self, agent: Agent[Any]) -> None:
        self._at_work.add(agent)
        try:
            await drive(agent, lambda: self._lookout.is_stopped)
            while agent.session_id in self._asked_again:
                self._asked_again.remove(agent.session_id)
                await drive(agent, lambda: self._lookout.is_stopped)
        finally:
            self._at_work.remove(agent)
