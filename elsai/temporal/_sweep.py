"""Waking the workflows of logs that are due, though Temporal may not know it.

A plain `submit` tells Temporal nothing, a signal may be lost, and a workflow may be terminated. The store
still knows what is due. It also keeps the timers, and any backlog: Temporal's queue is first come, first
served, so it is given only a window of the oldest logs, and one of the latest for each of those.
"""

import asyncio
import os
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from temporalio.client import Client

from elsai._concurrency.threads import in_io_thread
from elsai.errors import ConflictError
from elsai.scheduling.lookout import Lookout
from elsai.stores import Store
from elsai.stores.contract import Due, Record
from elsai.temporal._workflow import wake

_SMALLEST_WINDOW = 5
_AT_ONCE = 50
_FIRST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 30
_LEASE = timedelta(seconds=3)
_LEASE_KIND = "sweep"


class _Woken(NamedTuple):
    """When a log's workflow was last woken, by the monotonic clock, and the seconds until it may be again."""

    at: float
    pause: float


class Sweep:
    """Sweeps for one agent, so that no other's backlog is in its way. One worker at a time does that."""

    def __init__(
        self, agent_name: str, store: Store, temporal: Client, lookout: Lookout, concurrency: int
    ) -> None:
        self._window = max(concurrency // 2, _SMALLEST_WINDOW)
        """How many of the oldest logs it keeps woken. Each leaves the window when a worker takes it."""
        self._cut_off = 0
        """So many runs were last seen cut off. It looks past them, as Temporal may wait for a heartbeat."""
        self._agent_name = agent_name
        self._temporal = temporal
        self._lookout = lookout
        self._lease = _Lease(store, agent_name)
        self._woken: dict[str, _Woken] = {}

    async def look(self) -> None:
        """Wake the workflows of the logs whose turn it is. Raise `ElsaiError` if Temporal is down."""
        if self._lease.is_anothers:
            return
        now = time.monotonic()
        found = await self._lookout.due_now([self._agent_name], self._cut_off + self._window)
        self._cut_off = len(found.cut_off)
        still_due = {due.session_id for logs in found for due in logs}
        self._woken = {name: woken for name, woken in self._woken.items() if name in still_due}
        if not still_due or not await in_io_thread(self._lease.hold):
            return
        cut_off, oldest, latest = (self._to_wake(logs, now) for logs in found)
        await asyncio.gather(*map(self._wake, cut_off + oldest + latest[: len(oldest)]))
        may_be_more = bool(found.latest) or _AT_ONCE in (len(cut_off), len(oldest))
        if may_be_more:  # and the store gives no hint when a worker takes a log
            self._lookout.look_soon()

    def _to_wake(self, logs: list[Due], now: float) -> list[Due]:
        wanted = [due for due in logs if self._needs_waking(due, now)]
        wanted.sort(key=lambda due: due.session_id in self._woken)  # first, those that never were
        return wanted[:_AT_ONCE]

    def _needs_waking(self, due: Due, now: float) -> bool:
        woken = self._woken.get(due.session_id)
        if woken is None:
            return True
        has_fallen_due_since = now + due.seconds > woken.at
        return has_fallen_due_since or now > woken.at + woken.pause

    async def _wake(self, due: Due) -> None:
        """One that stays due is most likely in Temporal's queue, so the pause grows as long as its wait."""
        began = time.monotonic()
        await wake(self._temporal, self._agent_name, due.session_id)
        pause = min(max(-due.seconds, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        self._woken[due.session_id] = _Woken(began, pause)


class _Lease:
    """A worker's turn to sweep for an agent. It only saves signals, so clocks that disagree do no harm."""

    def __init__(self, store: Store, agent_name: str) -> None:
        self._store = store
        self._holder = os.urandom(8)
        self._unheld = Record(_LEASE_KIND, agent_name, None, version=0)
        self._seen = self._unheld

    @property
    def is_anothers(self) -> bool:
        """Whether another worker had it when this one last asked, and it has yet to lapse."""
        return self._seen.value != self._holder and timedelta(0) < self._time_left() <= _LEASE

    def hold(self) -> bool:
        """Take it or renew it, and say whether this worker has it. This blocks."""
        if self._seen.value == self._holder and self._time_left() > _LEASE / 2:
            return True
        key = self._unheld.key
        stored = (record for record in self._store.records(_LEASE_KIND, key) if record.key == key)
        self._seen = next(stored, self._unheld)
        if self.is_anothers:
            return False
        mine = self._seen._replace(value=self._holder, due=datetime.now(UTC) + _LEASE)
        try:
            self._store.write_records([mine])
        except ConflictError:
            return False
        self._seen = mine
        return True

    def _time_left(self) -> timedelta:
        return timedelta(0) if self._seen.due is None else self._seen.due - datetime.now(UTC)
