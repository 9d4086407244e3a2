"""The steps of a run that concern its model: finding room for a call, making it, and planning a retry."""

import random
from collections.abc import Sequence

from elsai._concurrency.threads import in_io_thread
from elsai.core import events as e
from elsai.core.data.frozen import View
from elsai.core.data.model import Charge, ModelRequest
from elsai.core.data.retry import backoff
from elsai.core.effects import PlanRetry
from elsai.core.loop.stopping import StopAction, StopRequest, stop_action
from elsai.core.machine import TRIMMING
from elsai.core.request import request_of
from elsai.models._model import Model
from elsai.models._price_table import load_table
from elsai.models._pricing import guess_usage
from elsai.runtime.effects.active_agent import ActiveAgent
from elsai.runtime.effects.call_observers import CALL_OBSERVERS
from elsai.runtime.effects.model_call import ModelCall
from elsai.runtime.effects.recorder import Recorder
from elsai.runtime.effects.running_call import RunContext
from elsai.runtime.log.writer import LogWriter
from elsai.runtime.meters.in_flight import Reservation, Room
from elsai.runtime.meters.meter import Meters
from elsai.runtime.output.committer import Committer
from elsai.runtime.output.outlet import HeldPieces, Outlet, outlet_to_nowhere


class _LoggedModel:
    """A model of which only the name in a log is known. That is enough to find its price."""

    def __init__(self, name: str) -> None:
        self.log_name = name
        self.model_id = name.partition(":")[2] or name


class ModelSteps:
    """Takes those steps for the agent that is answering."""

    def __init__(
        self,
        agent: ActiveAgent,
        recorder: Recorder,
        committer: Committer,
        writer: LogWriter,
        run: RunContext,
        meters: Meters,
    ) -> None:
        self.error: Exception | None = None
        """What the model has last raised. The log has only its text."""
        self._agent = agent
        self._recorder = recorder
        self._committer = committer
        self._writer = writer
        self._state = run.state
        self._stop = run.stop
        self._outlet = run.outlet
        self._meters = meters
        self._priced_model: object = None  # the last one whose prices were loaded

    async def wait_for_room(self, event: e.BeforeModelCallEvent, rooms: Sequence[Room]) -> None:
        """Take the place that a call needs under the limits that others share, before it is announced.

        One that waited after that would look cut off to a resume, though it was never made.
        """
        model = self._agent.definition.model_for(summary=event.summary is not None)
        await self._load_prices(model)
        settings = event.settings or self._state.settings
        assert settings is not None, "the first model call carries its settings"
        request = ModelRequest(View(self._state.messages), settings.system_prompt, settings.tools)
        reservation = Reservation(rooms, model, request, self._agent.pricing)
        if self._meters.reserve_if_free(reservation):
            return
        await self._committer.commit()
        with self._stop.scope(StopRequest.SUSPEND):
            await self._meters.reserve(reservation)

    async def call(self) -> None:
        """Commit the call that is announced, make one try of it, and record what came of that."""
        await self._committer.commit_before_effect()
        if self._writer.is_checkpoint_due():
            await self._committer.keep_checkpoint()
        if self._stop.request:
            return
        is_for_a_summary = self._state.phase is TRIMMING
        if self._agent.stream_guards.holds_pieces and not is_for_a_summary:
            await self._call_with_pieces_held()
        else:
            events = await self._try(outlet_to_nowhere() if is_for_a_summary else self._outlet)
            await self._recorder.record(*events)

    async def plan_retry(self, step: PlanRetry) -> None:
        """Record how long to wait before the next try."""
        delay = backoff(step.strategy, step.failure, step.failed_attempts, random.random())
        await self._recorder.record(e.BeforeRetryEvent(attempt=step.failed_attempts, delay=delay))

    async def estimate_for_a_cut_off_call(self) -> float | None:
        """Give what limits and budgets are charged for a call that an earlier run left open, if there is one.

        A service may bill its request, and without this, a run that keeps crashing would spend without end.
        """
        if self._state.current.model_call is None or not self._counts_dollars():
            return None
        assert self._state.settings is not None, "the first model call carries its settings"
        has_a_model = self._agent.definition.model.chosen is not None  # as a run that only cancels may not
        model = self._announced_model() if has_a_model else _LoggedModel(self._state.settings.model)
        await self._load_prices(model)
        usage = guess_usage(request_of(self._state), output_characters=0)
        return self._agent.pricing.estimate(model, Charge(usage))

    async def _call_with_pieces_held(self) -> None:
        """Stream the reply only once its guards have seen it."""
        held = HeldPieces(self._outlet)
        events = await self._try(held)
        await self._recorder.record(*events)
        if events and isinstance(events[-1], e.AfterModelCallEvent):
            await self._committer.commit()  # first, or readers would take a verdict to be on these pieces
            held.release(events[-1].message, self._state.current.pending_messages)

    async def _try(self, outlet: Outlet) -> list[e.Event]:
        """Give the reply, the failure or the cancelling. A suspended try logs nothing."""
        model = self._announced_model()
        if model is not self._priced_model:
            await self._load_prices(model)
        for observer in CALL_OBSERVERS:
            observer.before_model_call(self._state)
        call = ModelCall(
            model,
            request_of(self._state),
            self._agent.own_names,
            self._stop,
            outlet,
            self._agent.pricing,
            needs_estimate=self._counts_dollars(),
        )
        try:
            with self._stop.scope(StopRequest.SUSPEND):
                await call.run(self._meters)
            event = call.reply_event()
        except Exception as error:
            self.error = error
            event = call.failure_event(error)

        events: list[e.Event] = []
        if event is None:
            if stop_action(self._stop.request, self._state) is StopAction.SUSPEND:
                outlet.reset()
                return []
            events.append(self._stop.cancel_event())
            event = call.cancelled_event()
        self._meters.count(event)
        if self._agent.stream_guards.refuses_verdicts and call.has_streamed:
            self._agent.hook_runner.streamed_reply = event
        if outlet.stream is not None and event.error is None and not self._stop.request:
            with self._stop.scope(StopRequest.SUSPEND):  # once it is counted, so that no other call waits too
                await outlet.stream.wait_for_reader()
        return [*events, event]

    def _announced_model(self) -> Model:
        return self._agent.definition.model_for(summary=self._state.phase is TRIMMING)

    def _counts_dollars(self) -> bool:
        return self._meters.counts_dollars or self._state.current.has_limit("cost")

    async def _load_prices(self, model: object) -> None:
        self._priced_model = model
        if self._agent.pricing.must_load_the_table(model):
            await self._stop.await_shielded(in_io_thread(load_table))
