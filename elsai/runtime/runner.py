"""The loop: ask `decide` for a step, then append it or perform it.

Nothing happens in the world before the events that announce it are committed. An exception that gets
out of here leaves the log as a crash would, so it can be resumed.
"""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, ClassVar

from attrs import evolve as changed

from elsai.core import events as e
from elsai.core import steps
from elsai.core.decide import decide
from elsai.core.decide_tools import close
from elsai.core.machine import DONE, TRIMMING
from elsai.core.model import Failure, revive
from elsai.core.reply import admit_usage
from elsai.core.request import request_of
from elsai.core.result import AgentResult, result_of
from elsai.core.retry import backoff
from elsai.core.state import Call
from elsai.errors import ConfigError, ElsaiError
from elsai.hooks import HookRegistry
from elsai.runtime import orders
from elsai.runtime.batch import Batch
from elsai.runtime.control import CANCEL, LEAVE, SUSPEND, Control
from elsai.runtime.journal import Journal
from elsai.runtime.model_call import ModelCall
from elsai.runtime.orders import Begin, Close, Order, Resume
from elsai.runtime.recorder import Recorder, Unjudged
from elsai.runtime.setup import Setup
from elsai.runtime.subscriptions import Subscribers
from elsai.tools._tool import Tool

CHILD_GRACE_SECONDS = 5


class Runner:
    def __init__(self, setup: Setup, recorder: Recorder, control: Control) -> None:
        self._setup, self._recorder, self._control = setup, recorder, control
        self._record = recorder.record
        self._error: Exception | None = None  # the live exception behind the latest logged failure
        self._leaving = False

    async def run(self, order: Order) -> AgentResult[Any]:
        result = await self._carry_out(order)
        if self._control.wish is CANCEL and self._state.phase is not DONE:  # it came just as the run paused
            self._leaving = False
            return await self._carry_out(Close())
        return result

    async def _carry_out(self, order: Order) -> AgentResult[Any]:
        recorder = self._recorder
        try:
            await recorder.open(force=order.force, after=order.after)
            self._state = state = recorder.state
            output = orders.output_of(order, state)
            closing = isinstance(order, Close) or (isinstance(order, Resume) and state.phase is DONE)
            recorder.tools = {} if closing and not recorder.awaits_hooks() else await self._connect()
            self._policy = self._setup.policy(recorder.tools, output, closing=closing)
            shared = recorder.context.invocation_state
            self._batch = Batch(state, recorder.tools, self._control, shared, recorder.journal.store)
            try:
                with suppress(Unjudged):
                    await self._begin(order)
                    await self._loop()
                await recorder.commit()
            finally:
                self._batch.abandon("interrupted")
        finally:
            await recorder.close()
            await recorder.drain()
        if state.phase is DONE and state.run.error is not None and not closing:
            raise self._exception(state.run.error)
        try:
            return result_of(state, output.decode) if output else result_of(state)
        except ValueError as error:
            raise ConfigError(f"The logged answer does not fit this output_type: {error}") from None

    async def _connect(self) -> dict[str, Tool]:
        with self._control.interruptible(LEAVE):
            return await self._setup.connect()
        return {}  # the run is about to be cancelled

    async def _begin(self, order: Order) -> None:
        state, recorder = self._state, self._recorder
        if isinstance(order, Begin):
            await self._record(orders.opening(order, state, recorder.hooks._table))
        elif isinstance(order, Close) or (self._control.wish >= LEAVE and state.phase is not DONE):
            if isinstance(order, Resume) and self._control.wish is LEAVE:
                return
            self._control.cancel()
            await recorder.withhold_unguarded()
            await recorder.judge_again()
        else:
            answers = orders.answers(order, state, recorder.tools)
            if not state.invocation:
                raise ConfigError(f"There is nothing to resume: log {state.session_id!r} has no invocation.")
            if state.phase is DONE or not (answers or recorder.awaits_hooks() or not self._paused()):
                return
            if answers:
                store = recorder.journal.store
                await recorder.off_loop(partial(orders.require_children, answers, state, store))
            await self._record(e.ResumedEvent(metadata=order.metadata))
            await recorder.judge_again()
            for answer in answers:
                await self._record(answer)

    async def _loop(self) -> None:
        state, policy, control, recorder = self._state, self._policy, self._control, self._recorder
        while state.phase is not DONE and not self._leaving:
            if control.wish and (not state.run.cancelled or self._batch.jobs):
                await self._stop()
                continue
            try:
                step = decide(state, policy)
            except Exception as error:  # from a user's conversation manager or output type
                self._error = error
                step = e.AfterInvocationEvent(stop_reason="error", error=Failure.of(error))
            if not isinstance(step, e.Event):
                await self._PERFORM[type(step)](self, step)
            elif type(step) in recorder.hooks._table:
                await recorder.record(step)
            else:
                recorder.journal.append(step)
        await self._recorder.mark_judged()

    async def _call_model(self, _: steps.CallModel) -> None:
        if not await self._ready():
            return
        state, control = self._state, self._control
        summary = state.phase is TRIMMING
        stream = None if summary else self._recorder.stream
        call = ModelCall(self._setup.model_for(summary=summary), control, stream)
        try:
            with control.interruptible(SUSPEND):
                await call.listen(request_of(state))
                if stream is not None:
                    await stream.drained()
            event = None if call.response is None else call.replied(call.response)
        except Exception as error:
            self._error, event = error, call.broke_off(error)
        if event is not None:
            await self._record(event)
        elif control.wish is not SUSPEND:
            await self._record(e.CancelRequestedEvent(), call.broke_off())
        elif stream is not None:
            stream.reset()

    async def _plan_retry(self, step: steps.PlanRetry) -> None:
        delay = backoff(step.strategy, step.failure, step.failures, random.random())
        await self._record(e.BeforeRetryEvent(attempt=step.failures, delay=delay))

    async def _sleep(self, step: steps.Sleep) -> None:
        if await self._ready():
            with self._control.interruptible(SUSPEND):
                await asyncio.sleep((step.until - datetime.now(UTC)).total_seconds())
            if not self._control.interrupted:
                await self._record(e.AfterRetryEvent())

    async def _check_call(self, step: steps.CheckCall) -> None:
        await self._record(self._batch.check(step.call))

    async def _start_call(self, step: steps.StartCall) -> None:
        call = step.call
        if call.tool_use["name"] not in self._policy.tools:  # resumed by an agent that lacks it
            return await self._check_call(steps.CheckCall(call))
        key = call.key or os.urandom(16).hex()
        self._batch.prepare(call, key)
        return await self._record(
            e.ToolStartedEvent(call=call.index, tool_use=call.tool_use, idempotency_key=key)
        )

    async def _await_calls(self, _: object = None) -> None:
        batch = self._batch
        if self._state.run.error is not None:
            batch.skip_prepared("failed")
        if not batch.finished:
            await self._ready()
            if self._control.wish >= LEAVE:
                return
            batch.launch()
            with self._control.interruptible(LEAVE):
                await batch.wait()
        await self._collect()

    async def _pause(self, _: steps.Pause) -> None:
        self._leaving = True

    async def _stop(self) -> None:
        """Act on a request to suspend or cancel."""
        wish, batch, run = self._control.wish, self._batch, self._state.run
        if wish is SUSPEND:
            if batch.jobs:
                batch.suspend_children()
                await self._await_calls()
            else:
                self._leaving = True
            return
        await self._collect()
        self._leaving = wish is not CANCEL and bool(self._state.interrupts())
        if not (self._leaving or run.cancelled):
            await self._record(e.CancelRequestedEvent())
        if children := batch.abandon("cancelled"):
            await asyncio.wait(children, timeout=CHILD_GRACE_SECONDS)
        await self._collect()
        for call in [call for call in run.open.values() if call.key and run.cancelled]:
            await self._cancel_child(call)

    async def _cancel_child(self, call: Call) -> None:
        """If the call is a sub-agent that is paused or was cut off, end its log too."""
        log = call.child_log(self._state.session_id)
        journal, control = Journal(self._recorder.journal.store, log), Control()
        recorder = Recorder(journal, Subscribers(), HookRegistry(), self._recorder.context, control, None)
        with suppress(ElsaiError):  # the parent must end, whatever has become of the child
            await Runner(changed(self._setup, manager=None), recorder, control).run(Close())
        if (child := getattr(recorder, "state", None)) and child.seq:
            usage = admit_usage(child.run.tally.usage)
            await self._record(changed(close(call, "cancelled", started=True), child=log, usage=usage))

    async def _collect(self) -> None:
        batch = self._batch
        while batch.finished:
            await self._record(*batch.collect())

    async def _ready(self) -> bool:
        """Commit before an effect, and say whether it should still happen."""
        await self._recorder.commit()
        if self._recorder.stream is not None:
            with self._control.interruptible(SUSPEND):
                await self._recorder.stream.drained()
        return not self._control.wish

    def _paused(self) -> bool:
        return bool(self._state.interrupts()) and isinstance(decide(self._state, self._policy), steps.Pause)

    def _exception(self, failure: Failure) -> Exception:
        live = (error for error in (self._recorder.hook_error, self._error) if error is not None)
        return next((error for error in live if Failure.of(error) == failure), None) or revive(failure)

    _PERFORM: ClassVar[dict[type, Callable[["Runner", Any], Awaitable[None]]]] = {
        steps.CallModel: _call_model,
        steps.PlanRetry: _plan_retry,
        steps.Sleep: _sleep,
        steps.CheckCall: _check_call,
        steps.StartCall: _start_call,
        steps.AwaitCalls: _await_calls,
        steps.Pause: _pause,
    }
