"""One worker's turn at a log: it settles the log's orders, and runs it until it rests.

Any number of workers may try one log at once, and one may be a ghost that wakes after another has done its
work. So each step is chosen from one look at the log, and is taken only if the log has not moved since.

Each commit of a run has a plan whose `wake_at` is past, until the run ends or only waits. So the log of a
worker that dies is due.

A rewind takes up to three steps: the cancel, the event, and the order's prompt if it has one. The log says
which is next, and only the last settles the order, so a crash between two loses nothing. An erase is never
settled, so its log stays due until the order goes with it.
"""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from elsai._concurrency.threads import call_store, in_io_thread
from elsai.agent._agent import Agent, context_of, session_of
from elsai.core import orders
from elsai.core.loop.stopping import StopRequest
from elsai.core.machine import DONE
from elsai.core.orders import Taken
from elsai.core.result import has_fallen_short
from elsai.core.state import State
from elsai.errors import (
    ConcurrencyError,
    ConfigError,
    ConflictError,
    LogFormatError,
    StoreError,
    TakeoverError,
    newer_format_error,
)
from elsai.hooks import HookContext
from elsai.runtime import (
    MAX_TAKEOVERS,
    CancelIdle,
    Command,
    Resume,
    Session,
    open_without_agent,
)
from elsai.runtime.effects.answers import too_late_error
from elsai.runtime.log.intake import is_a_due_prompt, taken_of
from elsai.runtime.log.rewinds import RewindError
from elsai.scheduling.commands import command_for
from elsai.scheduling.obstacles import (
    brings_workers_down,
    commit_if_unchanged,
    leave_stuck,
    leave_unread,
    reason_for,
)
from elsai.stores._types import NEVER, due_time
from elsai.stores.contract import Change, Head, Order, Plan, Settlement

NOT_OPEN = "Its questions are no longer open: they were answered or cancelled."
OVERTAKEN = "Another invocation has begun since."

_MAX_STEPS = 10  # then other logs get a turn
_PAUSES = (0.2, 0.4, 0.8, 1.6)  # between tries at a run that fails before it logs anything
_AFTER_THE_OTHER_WRITER = timedelta(seconds=1)

logger = logging.getLogger("elsai")


async def drive(agent: Agent[Any], must_stop: Callable[[], bool] = lambda: False) -> datetime | None:
    """Do all that the agent's log is due for. Say when it next is, unless only an order can make it so.

    To end it early, have `must_stop` give true, and suspend the agent. If the store fails, so does this.
    """
    return await _Driver(agent, must_stop).take()


class _Look(NamedTuple):
    """A log's orders, and then its head and state. So no order is newer than the state."""

    urgent: Taken | None
    """The one to take first."""
    prompt: Taken | None
    """The next prompt or retry, if its time has come."""
    waiting: list[Order]
    """The urgent orders, and the first two that are queued."""
    head: Head
    state: State
    is_awake: bool
    """Whether the time in its plan has come, by the store's clock."""

    @property
    def is_left_to_nobody(self) -> bool:
        """Whether it is a script's run that was cut off."""
        return self.head.status == "unfinished" and self.head.plan.wake_at is None

    @property
    def is_for_workers_to_wake(self) -> bool:
        """Whether it has a run that workers may go on with, though nobody has submitted to it."""
        needs_its_caller = self.head.plan.wake_at == NEVER or self.state.current.needs_its_callers_objects
        return self.state.phase is not DONE and not (self.is_left_to_nobody or needs_its_caller)

    @property
    def has_more_to_follow(self) -> bool:
        """Whether an order would still wait after the next step. A rewind or an erase may take several."""
        if self.urgent is not None and isinstance(self.urgent.content, orders.Rewind | orders.Erase):
            return True
        takes_one = self.urgent is not None or self.state.phase is DONE
        return len(self.waiting) > (1 if takes_one else 0)


class _Driver:
    """One call of `drive`."""

    def __init__(self, agent: Agent[Any], must_stop: Callable[[], bool]) -> None:
        self._agent = agent
        self._name = str(agent.name)
        self._session = session_of(agent)
        self._store = agent.store
        self._session_id = agent.session_id
        self._must_stop = must_stop
        self._pauses = iter(_PAUSES)

    async def take(self) -> datetime | None:
        try:
            for _ in range(_MAX_STEPS):
                if self._must_stop():
                    break
                try:
                    look = await call_store(self._store, self._look)
                except LogFormatError as error:
                    return await call_store(self._store, leave_unread, self._store, self._session_id, error)
                if look.head.has_writer:
                    return _now() + _AFTER_THE_OTHER_WRITER
                ended_before, has_more_to_follow = _invocations_ended(look.state), look.has_more_to_follow
                if not await self._take_a_step(look):
                    return due_time(look.head.status, look.head.plan, look.waiting)
                if self._has_ended_more_than(ended_before) and not has_more_to_follow:
                    return None  # with no further look, since whoever puts a later order says so
        except (ConcurrencyError, ConflictError):
            return _now() + _AFTER_THE_OTHER_WRITER
        return _now()

    def _look(self) -> _Look:
        urgent = self._store.waiting(self._session_id, "urgent")
        urgent.sort(key=lambda order: order.kind not in ("cancel", "erase"))  # which nothing may outrun
        queued = self._store.waiting(self._session_id, "queued", 2)
        first_urgent = self._first_sound(urgent)
        first_queued = self._first_sound(queued[:1])
        prompt = first_queued if first_queued and is_a_due_prompt(first_queued.content) else None
        head = self._catch_up()
        wake_at = head.plan.wake_at
        is_awake = wake_at is not None and wake_at <= self._store.now()
        return _Look(first_urgent, prompt, urgent + queued, head, self._session.state(), is_awake)

    def _catch_up(self) -> Head:
        head = self._store.head(self._session_id)
        self._session.refresh(head)
        return head

    def _has_ended_more_than(self, invocations: int) -> bool:
        state = self._session.loaded_state
        return state is not None and _invocations_ended(state) > invocations

    def _first_sound(self, waiting: list[Order]) -> Taken | None:
        for order in waiting:
            if order.kind not in orders.KINDS:
                raise newer_format_error(f"Only a newer release can take the {order.kind} that waits for it.")
            if (taken := taken_of(order, self._store, self._session_id)) is not None:
                return taken
        return None

    async def _take_a_step(self, look: _Look) -> bool:
        """Do the first thing that is due, and say whether there was one."""
        state, plan = look.state, look.head.plan
        if plan.obstacle is not None and not look.is_awake:
            return False
        if look.urgent is not None:
            await self._carry_out(look.urgent, look)
        elif state.phase is not DONE:
            if not (look.is_awake or (look.is_left_to_nobody and look.prompt is not None)):
                return False
            await self._take_over(look)
        elif look.prompt is not None:
            await self._carry_out(look.prompt, look)
        elif plan.wake_at is not None:  # for a run that someone else has ended
            await self._commit(look, Change((), look.head.status, Plan()))
        else:
            return False
        return True

    async def _carry_out(self, order: Taken, look: _Look) -> None:
        """Run an order, unless the log has left it nothing to do."""
        state = look.state
        nothing_to_do = Settlement(state.invocation, state.seq)
        match order.content:
            case orders.Cancel(invocation=invocation) if (
                state.phase is DONE or invocation != state.invocation
            ):
                await self._commit(
                    look, Change((), look.head.status, look.head.plan, {order.id: nothing_to_do})
                )
            case orders.Cancel():
                await self._run(CancelIdle(), look)
            case orders.Retry() if not has_fallen_short(state):
                await self._settle(order, nothing_to_do)
            case orders.Answers() as answers:
                if (still_open := answers.still_open(state)) is None:
                    await self._settle(order, Settlement(refusal=_why_not_open(answers, state)))
                else:
                    await self._run(replace(order, content=still_open), look)
            case orders.Rewind() as rewind:
                await self._rewind(order, rewind, look)
            case orders.Erase() if state.phase is not DONE:
                await self._run(CancelIdle(), look)
            case orders.Erase():
                await self._erase(look)
            case orders.Signal() if look.is_for_workers_to_wake:
                await self._take_over(look)  # whose run logs it
            case orders.Signal():
                await call_store(self._store, self._session.log.receive_signals, look.head.seq)
            case _:
                await self._run(order, look)

    async def _rewind(self, order: Taken, rewind: orders.Rewind, look: _Look) -> None:
        """Take its next step: the cancel, the rewind itself, or its prompt."""
        state = look.state
        if state.invocation != rewind.invocation:
            await self._settle(order, Settlement(refusal=OVERTAKEN))
        elif state.phase is not DONE:
            await self._run(CancelIdle(), look)
        elif state.rewind_id == rewind.event_id:
            await self._run(order, look)
        else:
            try:
                await in_io_thread(self._session.log.take_rewind, order, look.head.seq)
            except RewindError as error:  # as when a workflow's step has acted since it was checked
                await self._settle(order, Settlement(refusal=error.reason.value))
            except ConfigError as error:
                await self._settle(order, Settlement(refusal=str(error)))

    async def _erase(self, look: _Look) -> None:
        """While deliveries wait or a fork runs, try again: soon at first, and then as for any obstacle."""
        from elsai.stores._query.erase import erase_if_still_there  # most workers never need it

        try:
            await in_io_thread(erase_if_still_there, self._store, look.head)
        except ConcurrencyError as error:
            if look.head.plan.obstacle is None and (pause := next(self._pauses, None)) is not None:
                await asyncio.sleep(pause)
                return
            reason = f"It was deleted, and waits to be erased. {error}"
            await call_store(self._store, partial(leave_stuck, self._store, look.head, reason, may_pass=True))

    async def _take_over(self, look: _Look) -> None:
        """Resume the log, unless it has only ever brought its workers down."""
        if not await call_store(self._store, brings_workers_down, look.state, self._store):
            await self._run(Resume(), look)
            return
        logger.error(
            "Log %r is cancelled: it was taken up %d times in vain.", self._session_id, MAX_TAKEOVERS
        )
        bare, context = open_without_agent(self._store, self._session_id, {})  # since a hook may be the cause
        await self._run_in(bare, CancelIdle(expected_seq=look.head.seq), context)

    async def _run(self, work: Command | Taken, look: _Look) -> None:
        """Run an order or a command. A failure that the log holds is its result."""
        order = work if isinstance(work, Taken) else None
        ended_before = _invocations_ended(look.state)
        try:
            command = command_for(work, self._session.definition) if isinstance(work, Taken) else work
            command = replace(command, expected_seq=look.head.seq, served_as=self._name)
            await self._run_in(self._session, command, context_of(self._agent))
        except StoreError:  # also when another writer was quicker
            raise
        except Exception as error:
            head = await call_store(self._store, self._catch_up)
            if self._has_ended_more_than(ended_before):
                logger.warning("The run on log %r has failed: %r", self._session_id, error)
            else:
                await self._deal_with(error, order, head._replace(last_order=look.head.last_order))

    async def _run_in(self, session: Session, command: Command, context: HookContext) -> None:
        """Unlike a caller, a worker that goes away cancels nothing."""
        if self._must_stop():
            return
        handle = await session.start(command, context)
        try:
            await asyncio.wait([handle.task])
        except asyncio.CancelledError:
            handle.stop.request_stop(StopRequest.SUSPEND)
            raise
        handle.result()

    async def _deal_with(self, error: Exception, order: Taken | None, head: Head) -> None:
        """Deal with a failure that is not logged, as when a guard is gone or an MCP server is down."""
        may_pass = not isinstance(error, ConfigError)
        if may_pass and (pause := next(self._pauses, None)) is not None:
            await asyncio.sleep(pause)
            return
        self._pauses = iter(_PAUSES)
        reason = reason_for(error)
        is_an_answer = order is not None and isinstance(order.content, orders.Answers)
        is_not_the_orders_fault = may_pass or isinstance(error, TakeoverError)
        keeps_waiting = is_an_answer and is_not_the_orders_fault  # since its run has begun
        if order is not None and not keeps_waiting and await self._settle(order, Settlement(refusal=reason)):
            logger.warning(
                "The %s for log %r is refused.", order.content.kind, self._session_id, exc_info=error
            )
            return
        logger.error("Log %r is stuck.", self._session_id, exc_info=error)
        await call_store(self._store, partial(leave_stuck, self._store, head, reason, may_pass=may_pass))

    async def _commit(self, look: _Look, change: Change) -> None:
        await call_store(self._store, commit_if_unchanged, self._store, look.head, change)

    async def _settle(self, order: Taken, settlement: Settlement) -> bool:
        return await call_store(self._store, self._store.settle, self._session_id, order.id, settlement)


def _why_not_open(answers: orders.Answers, state: State) -> str:
    for interrupt_id in answers.given():
        if interrupt_id in state.current.expired:
            return str(too_late_error(interrupt_id, state.current.expired[interrupt_id]))
    return NOT_OPEN


def _now() -> datetime:
    return datetime.now(UTC)


def _invocations_ended(state: State) -> int:
    return state.invocation if state.phase is DONE else state.invocation - 1
