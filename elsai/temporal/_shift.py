"""One worker's turn at a log: the same runner as anywhere, until the log rests or the worker must let go.

A worker may be a ghost, woken after another has done its work. So it reads the log before the inbox,
and begins a prompt only if the log has not moved since.
"""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from attrs import evolve as changed
from temporalio import activity

from elsai.agent import Agent
from elsai.core import events as e
from elsai.core.codec import from_dict
from elsai.core.state import State
from elsai.errors import ConcurrencyError, ConfigError, ConflictError, ElsaiError, LogFormatError, StoreError
from elsai.hooks import HookRegistry
from elsai.runtime.orders import Close, Order
from elsai.temporal._inbox import COMMAND, Command, Inbox

LONG_BACKOFF_SECONDS = 5
SLICE_SECONDS = 600
MAX_TAKEOVERS = 10  # in a row with no progress: the run itself is what kills its workers
MAX_SET_UPS = 5  # tries at a prompt that fails before it is logged, as when an MCP server is down

_POLL_SECONDS = 0.5
logger = logging.getLogger("elsai")


class Shift:
    def __init__(self, agent: Agent[Any], inbox: Inbox, stopping: asyncio.Event) -> None:
        self._agent, self._inbox, self._stopping = agent, inbox, stopping
        self._attempt = activity.info().attempt
        self._ends = time.monotonic() + SLICE_SECONDS
        self._dismissed = False
        agent.subscribe(self._let_go_at_a_good_moment, e.BeforeRetryEvent | e.AfterToolsEvent)

    async def run(self) -> float | None:
        """Seconds until the log needs a worker again, or `None` when only a new command will."""
        work, watch = asyncio.create_task(self._work()), asyncio.create_task(self._watch_for_cancel())
        try:
            while not work.done():
                activity.heartbeat()
                if self._leaving:
                    self._agent.suspend()
                try:
                    await asyncio.wait([work], timeout=_POLL_SECONDS / 2)
                except asyncio.CancelledError:  # Temporal has cancelled the activity, which is not the run
                    self._dismissed = True
        finally:
            watch.cancel()
        try:
            return work.result()
        except (ConcurrencyError, ConflictError):
            return 1

    @property
    def _leaving(self) -> bool:
        return self._dismissed or self._stopping.is_set()

    async def _work(self) -> float | None:
        if self._attempt > 1:  # Temporal has given up on whoever had the log, though it may be only frozen
            await asyncio.to_thread(self._fence)
        settled = False  # whether this shift has seen the log come to a pause
        while not self._leaving:
            try:
                state = await asyncio.to_thread(self._agent._conversation.journal.refresh)
            except LogFormatError as error:
                await self._refuse_all(error)
                return None
            pending = await asyncio.to_thread(self._inbox.pending, self._agent.session_id)
            first = {command.kind: command for command in reversed(pending)}
            unfinished, wake = state.phase is not e.Phase.DONE, state.run.wake
            prompt, begun = first.get("prompt"), state.run.opening.metadata.get(COMMAND)
            # Two submitters' commands may become visible out of order, so it need not be the first.
            if taken := [c for c in pending if c.kind == "prompt" and c.payload["id"] == begun]:
                await self._settle(taken[0], state.invocation)
            elif "cancel" in first:
                await self._cancel(first["cancel"], pending, state)
            elif "answer" in first:
                await self._answer(first["answer"], state)
            elif not unfinished:
                if prompt is None:
                    return None
                await self._begin(prompt, state)
            elif settled and state.interrupts():
                return None
            elif (
                wake is not None
                and (left := (wake - datetime.now(UTC)).total_seconds()) > LONG_BACKOFF_SECONDS
            ):
                return left
            elif time.monotonic() > self._ends:
                break
            elif state.run.resumes >= MAX_TAKEOVERS:
                logger.error(
                    "Log %r is cancelled: it was taken up %d times in vain.", state.session_id, MAX_TAKEOVERS
                )
                self._agent._conversation.hooks = HookRegistry()
                await self._perform(Close())
            else:
                await self._perform(self._agent._resume(None, False, None, None))
                settled = True
        return 0

    def _fence(self) -> None:
        store = self._inbox.store
        store.release(store.claim(self._agent.session_id, lambda: None, force=True))

    async def _begin(self, command: Command, state: State) -> None:
        given = command.payload
        try:
            order = self._agent._begin(
                given["messages"], given["limits"], None, given["metadata"] | {COMMAND: given["id"]}
            )
            await self._perform(changed(order, after=state.seq))
        except (StoreError, ConcurrencyError):
            raise
        except ElsaiError as error:
            if not isinstance(error, ConfigError) and self._attempt < MAX_SET_UPS:
                raise
            await self._settle(command, None, str(error))

    async def _answer(self, command: Command, state: State) -> None:
        mark, waiting = {COMMAND: command.payload["id"]}, {asked.id for asked in state.interrupts()}
        given: list[Any] = [from_dict(data) for data in command.payload["answers"]]
        refusal = None
        if answers := {event.id: event.answer for event in given if event.id in waiting}:
            try:
                await self._perform(
                    self._agent._resume(answers, False, None, command.payload["metadata"] | mark)
                )
                return  # it is settled on the next round, which finds it in the log
            except ConfigError as error:
                refusal = str(error)
        else:
            since = await asyncio.to_thread(
                lambda: list(self._agent._conversation.read(command.payload["after"]))
            )
            if not any(
                isinstance(event, e.AnswerEvent) and mark.items() <= event.metadata.items() for event in since
            ):
                refusal = "Its questions are no longer open: they were answered or cancelled."
        await self._settle(command, command.payload["invocation"], refusal)

    async def _cancel(self, command: Command, pending: list[Command], state: State) -> None:
        if state.phase is not e.Phase.DONE:
            await self._perform(Close(after=state.seq))
        for earlier in pending[: pending.index(command)]:
            begun = earlier.kind == "answer"
            await self._settle(
                earlier,
                state.invocation if begun else None,
                None if begun else "It was cancelled before it began.",
            )
        await self._settle(command, state.invocation)

    async def _refuse_all(self, error: LogFormatError) -> None:
        for command in await asyncio.to_thread(self._inbox.pending, self._agent.session_id):
            await self._settle(command, None, str(error))

    async def _perform(self, order: Order) -> None:
        """A failure that the log holds is the run's own result. Any other is Temporal's to retry."""
        conversation = self._agent._conversation
        before = conversation.journal.load().seq
        try:
            await conversation.invoke(order, self._agent._context())
        except Exception as error:
            state = conversation.journal.loaded
            logged = (
                state is not None and state.seq > before and state.phase is e.Phase.DONE and state.run.error
            )
            if isinstance(error, StoreError | ConcurrencyError) or not logged:
                raise

    async def _settle(self, command: Command, invocation: int | None, refusal: str | None = None) -> None:
        await asyncio.to_thread(self._inbox.settle, command, invocation, refusal)

    async def _watch_for_cancel(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            control = self._agent._conversation._control  # a later run may be for a later prompt
            with suppress(StoreError):
                if control is not None and await asyncio.to_thread(
                    self._inbox.wants_cancel, self._agent.session_id
                ):
                    control.cancel()

    def _let_go_at_a_good_moment(self, event: e.Event) -> None:
        if getattr(event, "delay", 0) > LONG_BACKOFF_SECONDS or time.monotonic() > self._ends:
            self._agent.suspend()
