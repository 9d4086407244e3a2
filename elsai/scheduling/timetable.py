"""Firing the schedules of a worker's agents, beside whatever drives their logs."""

import asyncio
from typing import TYPE_CHECKING

from elsai._concurrency.threads import call_store
from elsai.agent._agent import session_of
from elsai.runtime import is_in_a_trial
from elsai.scheduling.firings import note_removals
from elsai.scheduling.roster import Roster
from elsai.scheduling.scheduler import Scheduler

if TYPE_CHECKING:
    from elsai.scheduling.alarm import Alarm


class Timetable:
    """A `Scheduler` that adds the schedules of a roster's agents to another, which runs what they fire."""

    def __init__(self, roster: Roster, loop: Scheduler) -> None:
        self._roster = roster
        self._loop = loop
        self._is_in_a_trial = is_in_a_trial()  # which must leave no work for workers
        self._alarms = [] if self._is_in_a_trial else alarms_of(roster)
        self._firing: list[asyncio.Task[object]] = []
        self._is_stopped = False

    async def prepare(self) -> None:
        """Have new schedules count from now, and note those that are gone."""
        await self._loop.prepare()
        if self._is_in_a_trial:
            return
        for alarm in self._alarms:
            await alarm.prepare()
        names = {
            name: [schedule.name for schedule in session_of(agent).definition.schedules]
            for name, agent in self._roster.agents.items()
        }
        await call_store(self._roster.store, note_removals, self._roster.store, names)

    async def serve(self, *, once: bool = False) -> None:
        """Work until `stop`. With `once`, fire what is due, run all that is, and then raise any failure."""
        if not self._is_stopped:
            self._firing = [
                asyncio.create_task(alarm.fire_what_is_due() if once else alarm.keep_firing())
                for alarm in self._alarms
            ]
        try:
            outcomes = await asyncio.gather(*self._firing, return_exceptions=True) if once else []
            await self._loop.serve(once=once)
        finally:
            self._stop_firing()
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def stop(self) -> None:
        """Fire nothing more, and stop the loop. A firing that is cut off is either stored or still owed."""
        self._stop_firing()
        await self._loop.stop()
        await asyncio.gather(*self._firing, return_exceptions=True)

    def _stop_firing(self) -> None:
        self._is_stopped = True
        for task in self._firing:
            task.cancel()


def alarms_of(roster: Roster) -> "list[Alarm]":
    """Give an alarm for each schedule of these very agents. Their sub-agents' and members' do not count."""
    definitions = [session_of(agent).definition for agent in roster.agents.values()]
    if not any(definition.schedules for definition in definitions):
        return []
    from elsai.scheduling.alarm import Alarm  # most workers never need it

    return [
        Alarm(each, definition, roster.store) for definition in definitions for each in definition.schedules
    ]
