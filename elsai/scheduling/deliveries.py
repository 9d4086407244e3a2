"""Delivering what runs have left owed to durable subscribers, beside whatever drives the logs."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

from elsai._concurrency.threads import call_store
from elsai.runtime.delivery.courier import Courier, stragglers_on
from elsai.runtime.delivery.subscriber import Recipient
from elsai.scheduling.scheduler import Scheduler
from elsai.stores import Store
from elsai.stores.contract import Record

_LOGS_AT_ONCE = 32  # for each subscriber, so that one which hangs holds up no other
_LOOK_SECONDS = 1.0
_GRACE_SECONDS = 5  # for deliveries that are under way when the worker stops
_LAST_SECONDS = 1  # and then for them to let go. One that is stuck is left, as in a crash.
_AFTER_A_FAILURE = timedelta(seconds=30)

logger = logging.getLogger("elsai")


class DeliveryLoop:
    """A `Scheduler` that delivers these recipients' backlogs, while an `inner` one drives the logs."""

    def __init__(self, recipients: Iterable[Recipient], store: Store, inner: Scheduler) -> None:
        self._store = store
        self._inner = inner
        self._pollers = [_Poller(recipient, store) for recipient in recipients]
        self._tasks: list[asyncio.Task[None]] = []
        self._is_stopped = False

    async def prepare(self) -> None:
        """Prepare the inner one."""
        await self._inner.prepare()

    async def serve(self, *, once: bool = False) -> None:
        """Work until `stop`. With `once`, run all that is due, and then deliver all that is."""
        if once:
            try:
                await self._inner.serve(once=True)
            finally:
                await self._poll_all(once=True)
        else:
            await asyncio.gather(self._inner.serve(), self._poll_all(once=False))

    async def stop(self) -> None:
        """Stop the inner one. What is being delivered gets a moment, and other workers get the rest."""
        self._is_stopped = True
        for task in self._tasks:
            task.cancel()
        await self._inner.stop()
        await self._wait_for_couriers(_GRACE_SECONDS)
        for courier in self._couriers():
            courier.stop()
        await self._wait_for_couriers(_LAST_SECONDS)

    async def _poll_all(self, *, once: bool) -> None:
        if self._is_stopped:
            return
        self._tasks = [asyncio.create_task(self._poll(poller, once=once)) for poller in self._pollers]
        for outcome in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def _poll(self, poller: "_Poller", *, once: bool) -> None:
        if once:
            await self._wait_for_couriers()
        await poller.run(once=once)

    def _couriers(self) -> list[Courier]:
        return stragglers_on(asyncio.get_running_loop(), self._store)

    async def _wait_for_couriers(self, seconds: float | None = None) -> None:
        if couriers := self._couriers():
            await asyncio.wait([asyncio.wrap_future(each.done) for each in couriers], timeout=seconds)


class _Poller:
    """Finds one recipient's backlogs as they fall due, and gives each a courier."""

    def __init__(self, recipient: Recipient, store: Store) -> None:
        self._recipient = recipient
        self._store = store
        self._at_work: dict[str, asyncio.Task[None]] = {}  # by log
        self._failures: dict[str, Exception] = {}  # by log, while it works only once
        self._passed_over = 0  # records of those logs, which may stand at the head of the queue
        self._works_once = False

    async def run(self, *, once: bool) -> None:
        """Go on until cancelled. With `once`, end when nothing is due, and raise if the store has failed."""
        self._works_once = once
        try:
            while True:
                was_idle = not self._at_work
                seconds = await self._look()
                if once and was_idle and not self._at_work and seconds:
                    break
                await self._rest(seconds)
        finally:
            for task in self._at_work.values():
                task.cancel()  # which leaves its courier at work
        for failure in self._failures.values():
            raise failure

    async def _look(self) -> float:
        """Begin what is due, and give the seconds until the next look."""
        try:
            due, seconds = await call_store(self._store, self._find)
        except Exception as error:
            if self._works_once:
                raise
            logger.warning("Could not look for deliveries that are due. %s", error)
            return _LOOK_SECONDS
        for session_id, records in due.items():
            if session_id not in self._at_work and len(self._at_work) < _LOGS_AT_ONCE:
                self._at_work[session_id] = asyncio.create_task(self._deliver(session_id, records))
        return seconds

    def _find(self) -> tuple[dict[str, list[Record]], float]:
        """Give the first records that are due, by log, and the seconds until the next look. This blocks."""
        limit = 2 * _LOGS_AT_ONCE + self._passed_over
        records = self._store.records(self._recipient.kind, by_due=True, limit=limit)
        due: dict[str, list[Record]] = {}
        if not records:
            return due, _LOOK_SECONDS
        now = self._store.now()
        self._passed_over = 0
        for record in records:
            assert record.due is not None and record.session_id is not None
            if record.due > now:
                return due, min((record.due - now).total_seconds(), _LOOK_SECONDS)
            if record.session_id in self._failures:
                self._passed_over += 1
            else:
                due.setdefault(record.session_id, []).append(record)
        may_hide_others = self._passed_over == limit
        return due, 0 if may_hide_others else _LOOK_SECONDS

    async def _rest(self, seconds: float) -> None:
        if self._at_work:
            await asyncio.wait(self._at_work.values(), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            self._at_work = {log: task for log, task in self._at_work.items() if not task.done()}
        elif seconds > 0:
            await asyncio.sleep(seconds)

    async def _deliver(self, session_id: str, records: list[Record]) -> None:
        courier = Courier(self._recipient, self._store, session_id, asyncio.get_running_loop())
        courier.close(even_if_idle=True, is_waited_for=False)
        await asyncio.wrap_future(courier.done)
        if courier.error is None:
            return
        if self._works_once:
            self._failures[session_id] = courier.error
        else:
            with suppress(Exception):
                await call_store(self._store, self._put_off, records)
            await asyncio.sleep(_LOOK_SECONDS)

    def _put_off(self, records: list[Record]) -> None:
        """Keep a backlog that cannot be read from standing at the head of the queue."""
        due = self._store.now() + _AFTER_A_FAILURE
        self._store.write_records([record._replace(due=due) for record in records])
