"""Committing a run's events, and only then showing them. Sent messages come in here, between two commits."""

from elsai._concurrency.loops import has_no_other_task
from elsai.core import events as e
from elsai.core import orders
from elsai.core.loop.stopping import StopRequest
from elsai.core.result import status_of
from elsai.runtime.log.writer import LogWriter
from elsai.runtime.output.outlet import Outlet
from elsai.runtime.output.subscriptions import Subscribers
from elsai.runtime.stop import StopSignal
from elsai.stores.contract import NewOrderError

_MAX_TIMES_GIVEN_WAY = 8


class Committer:
    """Stores what one run has appended, and then gives it to subscribers and to the outlet."""

    def __init__(self, writer: LogWriter, subscribers: Subscribers, outlet: Outlet, stop: StopSignal) -> None:
        self._writer = writer
        self._subscribers = subscribers
        self._outlet = outlet
        self._stop = stop
        self._times_given_way = 0  # to new orders, in a row

    async def commit(self) -> None:
        """Commit whatever has been appended."""
        if self._writer.uncommitted:
            await self._commit(unless_order=None)

    async def commit_even_if_empty(self) -> None:
        """Commit. Afterwards a look finds every order that was stamped before."""
        await self._commit(unless_order=None)

    async def commit_before_effect(self) -> None:
        """Commit, and let the stream's reader see it, who may well answer with a request to stop."""
        if self._writer.uncommitted:
            await self._commit(unless_order=None)
        if (stream := self._outlet.stream) is not None:
            with self._stop.scope(StopRequest.SUSPEND):
                await stream.wait_for_reader()
        self._stop.check_deadline()

    async def commit_unless_mail(self, event: e.Event) -> bool:
        """Append and commit an event that a sent message must come before. Say whether it was.

        If mail is waiting, that is logged in its place, but only so many times in a row. Else a steady
        sender could hold the run up for ever.
        """
        while self._times_given_way < _MAX_TIMES_GIVEN_WAY:
            try:
                await self._commit(unless_order=event)
                break
            except NewOrderError:
                self._times_given_way += 1
            await self.look_for_orders()
            if self._writer.intake.mail or self._writer.intake.signals:
                await self.receive_mail()
                return False
        else:
            self._writer.append(event)
            await self.commit()
        self._times_given_way = 0
        return True

    async def keep_checkpoint(self) -> None:
        """Have the store keep the state."""
        await self._stop.call_store(self._writer.store, self._writer.offer_checkpoint)

    async def receive_mail(self) -> None:
        """Log the sent messages, labels and signals that were last seen waiting."""
        self._writer.append_mail(self._writer.intake.mail)
        await self.receive_signals()

    async def receive_signals(self) -> None:
        """Log the signals that were last seen waiting."""
        if self._writer.intake.signals:
            self._writer.append_signals()
        await self.commit()

    async def receive_remarks_and_signals(self) -> None:
        """Log the labels, feedback and signals that wait, as a run does before it leaves its log open."""
        await self.look_for_orders()
        mail = self._writer.intake.mail
        self._writer.append_mail([each for each in mail if isinstance(each.content, orders.Remark)])
        await self.receive_signals()

    async def commit_plan(self) -> None:
        """Store the writer's plan, unless the log has that already."""
        writer = self._writer
        plan, stored = writer.plan_for(status_of(writer.state)), writer.stored_plan
        names_another_agent = plan.agent is not None and plan.agent != (
            stored.agent or writer.head.plan.agent
        )
        if names_another_agent or (plan.wake_at, plan.obstacle) != (stored.wake_at, stored.obstacle):
            await self._commit(unless_order=None)

    async def look_for_orders(self) -> None:
        """Have the intake find what waits now."""
        await self._stop.call_store(self._writer.store, self._writer.intake.look_again)

    async def _commit(self, unless_order: e.Event | None) -> None:
        may_block = self._stop.owns_its_loop and has_no_other_task(self._stop.loop)
        events = await self._writer.commit_async(self._stop, unless_order, may_block)
        if events:
            self._subscribers.publish(events, self._writer.state)
            self._outlet.put(events)
        if self._subscribers.are_working:
            with self._stop.scope(StopRequest.SUSPEND):
                await self._subscribers.drain(only_full_queues=True)
