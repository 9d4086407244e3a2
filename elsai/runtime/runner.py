"""The loop: ask `decide` for a step, then append it if it is an event, or perform it if it is an effect.

Nothing happens in the world before the events that announce it are committed. Until an effect or a hook
needs them, events wait, and share a commit. An exception that gets out of here leaves the log as a crash
would, so it can be resumed.

`Runner._STEPS` says who takes each kind of step. The run's meters are asked in `Runner._take` alone.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace

from elsai._concurrency.threads import in_io_thread
from elsai.core import effects
from elsai.core import events as e
from elsai.core.data.model import Failure, to_exception
from elsai.core.decide import decide, needs_admission
from elsai.core.loop.batch import STARTED
from elsai.core.loop.common import end_with_failure
from elsai.core.loop.signals import with_unused_signals
from elsai.core.loop.stopping import StopAction, StopRequest, stop_action
from elsai.core.loop.waiting import events_for, needs_waking, with_signals_held
from elsai.core.loop.workflow import current_steps, within_limits
from elsai.core.machine import DONE, RETRYING
from elsai.core.result import AgentResult, result_of
from elsai.errors import ConfigError, TakeoverError
from elsai.hooks._registry import HookContext
from elsai.runtime.definition.agent import Member
from elsai.runtime.definition.commands import (
    CancelIdle,
    Command,
    Invoke,
    Resume,
    missing_member_error,
    opening_event,
    output_of,
    require_something_to_do,
    resumed_event,
)
from elsai.runtime.definition.from_context import live_objects_unless_stopped
from elsai.runtime.definition.prices import require_prices
from elsai.runtime.definition.sandbox import Sandbox
from elsai.runtime.definition.team import Team
from elsai.runtime.effects.active_agent import ActiveAgent
from elsai.runtime.effects.call_observers import CALL_OBSERVERS
from elsai.runtime.effects.call_steps import CallSteps
from elsai.runtime.effects.hook_runner import HooksLeftUnfinished
from elsai.runtime.effects.kits import Kits
from elsai.runtime.effects.model_steps import ModelSteps
from elsai.runtime.effects.recorder import Recorder
from elsai.runtime.effects.running_call import RunContext
from elsai.runtime.effects.subagent.limits import SharedLimits
from elsai.runtime.effects.subagent.lineage import Lineage, OpenChild
from elsai.runtime.log.state_writes import SharedValues
from elsai.runtime.log.writer import LogWriter
from elsai.runtime.meters.meter import EVALS_METER, Meter, Meters
from elsai.runtime.output.committer import Committer
from elsai.runtime.output.outlet import Outlet
from elsai.runtime.stop import StopSignal

if TYPE_CHECKING:
    from elsai.runtime.effects.budget_meter import BudgetMeter
    from elsai.runtime.effects.wait_steps import WaitSteps
    from elsai.runtime.effects.workflow_run import WorkflowRun

_JUST_PAST_SECONDS = 0.01


class Runner:
    """Carries out one command on a log that its session has claimed."""

    def __init__(
        self,
        command: Command,
        *,
        team: Team,
        writer: LogWriter,
        committer: Committer,
        context: HookContext,
        stop: StopSignal,
        outlet: Outlet,
        open_unknown_child: OpenChild,
        sandbox: Sandbox | None,
        kits: Kits,
    ) -> None:
        state = writer.state
        definition = team.first.definition
        self._command = command
        self._team = team
        self._writer = writer
        self._state = state
        self._committer = committer
        self._stop = stop
        self._outlet = outlet
        caller, payer = command.caller, command.payer
        prices = definition.prices if payer is None else {**payer.prices, **definition.prices}
        self._budgets = self._meter_for_budgets() if context.mode == "live" else None
        meters: tuple[Meter, ...] = () if self._budgets is None else (self._budgets,)
        if sandbox is not None:
            meters += tuple(sandbox.meters_for(state))
        elif (evals_meter := EVALS_METER.get()) is not None:
            meters += (evals_meter(),)
        self._meters = Meters(meters if caller is None else (*meters, caller.meter))
        self._limits = SharedLimits(state, None if caller is None else caller.meter)
        self._lineage = Lineage(
            writer.store,
            self._limits,
            prices,
            open_unknown_child,
            sandbox,
            command.deliveries,
            self._budgets,
            kits,
        )
        self._context = context
        self._values = SharedValues(state)
        self._output = output_of(command, definition, state)
        self._activate(team.first, context)

        is_over_already = isinstance(command, Resume) and state.phase is DONE
        self._only_ends_or_reports = is_over_already or isinstance(command, CancelIdle)
        self._is_returning = False  # to the caller, with the invocation unfinished
        self._errors: tuple[BaseException, ...] = ()  # the live exceptions behind the latest logged failures

    async def run(self, seed: Sequence[e.Event]) -> None:
        """Log the `seed`, and go on until the invocation ends, pauses or is suspended."""
        require_something_to_do(self._command, self._team, self._state)
        if not self._only_ends_or_reports:
            await self._prepare_limits()
        elif self._budgets is not None:
            self._budgets.prepare_only_to_count(self._team, self._lineage.kits.home.labels)
        if seed and self._command.caller is None:
            # Now, so that nobody else can take the name for a log of theirs.
            await self._recorder.record_and_commit(*seed)
            seed = ()
        if self._writer.intake.mail and not self._only_ends_or_reports:
            await self._committer.receive_mail()
        elif self._writer.intake.signals:
            await self._committer.receive_signals()
        if self._command.caller is None and not self._only_ends_or_reports:
            for agent in self._team.known_agents:
                for kit in agent.kits:
                    await self._lineage.kits.prepare(kit, self._stop, self._recorder.record_and_commit)
        await self._set_up_whoever_answers()
        try:
            with suppress(HooksLeftUnfinished):
                await self._start_or_resume(seed)
                await self._loop()
            await self._committer.commit()
            if self._state.phase is not DONE:
                await self._committer.receive_remarks_and_signals()
            if self._state.batch.waiting is not None or self._state.phase is RETRYING:
                for observer in CALL_OBSERVERS:
                    observer.on_pause(self._state)
        finally:
            self._stop.set_deadline(None)
            self._meters.release()
            self._agent.abandon()

    def result(self) -> AgentResult[Any]:
        """Give the result of `run`, or raise the error that it ended the invocation with."""
        failure = self._state.ending.error
        if self._stop.obstacle is not None and self._state.phase is not DONE:
            raise self._stop.obstacle
        if self._state.phase is DONE and failure is not None and not self._only_ends_or_reports:
            raise self._exception_behind(failure)
        try:
            return self._logged_result()
        except ValueError as error:
            raise ConfigError(f"The logged answer does not fit this output_type: {error}") from None

    def result_for_watchers(self) -> AgentResult[Any] | None:
        """Give the result of `run`, in which a failure is not raised, or `None` if it cannot be read."""
        with suppress(Exception):  # from the output type, and `result` raises that
            return self._logged_result()
        return None

    def _logged_result(self) -> AgentResult[Any]:
        state = self._state
        needs_resume = state.phase is not DONE and needs_waking(state) and not self._will_a_worker_wake_it()
        if self._output is None:
            return result_of(state, needs_resume=needs_resume)
        return result_of(state, self._output.decode, needs_resume=needs_resume)

    def _will_a_worker_wake_it(self) -> bool:
        return any([self._command.served_as, self._writer.woken_by, self._writer.left_to])

    async def _loop(self) -> None:
        """Take one step at a time. A request to stop comes before any other step."""
        state = self._state
        while state.phase is not DONE and not self._is_returning:
            if self._stop.request and not self._has_stopped_everything():
                await self._act_on_stop_request()
                continue
            if self._calls.may_have_changed_tools and not state.pending_tool_uses:
                self._calls.may_have_changed_tools = False
                await self._agent.follow_toolsets()
                continue

            try:
                step: Any = decide(state, self._agent.policy)
            except Exception as error:  # from a user's conversation manager or output type
                step = self._failure_with(error)

            kind = type(step)
            if kind is effects.CheckCall or kind is effects.StartCall:
                step = self._agent.check_or_prepare(step)
                kind = type(step)
            take = self._STEPS.get(kind)
            # Without meters, this is all that `_take` would do, less the cost of its coroutine.
            if take is None and kind not in self._hooks:
                self._writer.append(step)
            elif self._meters.are_any:
                await self._take(step)
            else:
                await (self._recorder.record(step) if take is None else take(self, step))
        await self._recorder.note_that_hooks_finished()

    async def _take(self, step: Any) -> None:
        """Take a step, or the ending that a meter puts in its place."""
        if self._meters.are_any and needs_admission(step, self._state):
            if type(step) is e.BeforeModelCallEvent and (rooms := self._meters.rooms()):
                await self._model.wait_for_room(step, rooms)
                if self._stop.request:
                    return
            if (stop_reason := await self._meters.admit()) is not None:
                step = e.AfterInvocationEvent(stop_reason=stop_reason, shared_limit=True)
        take = self._STEPS.get(type(step))
        await (self._recorder.record(step) if take is None else take(self, step))

    # Events that take more than recording

    async def _end_invocation(self, event: e.AfterInvocationEvent) -> None:
        event = with_unused_signals(self._state.current, event)
        await self._record_unless_mail(await self._calls.close_those_set_aside(event))

    async def _record_unless_mail(self, event: e.BeforeModelCallEvent | e.AfterInvocationEvent) -> None:
        """Record a step that a sent message must come before. If there is one, `decide` is asked again."""
        if await self._committer.commit_unless_mail(event) and type(event) in self._hooks:
            await self._recorder.commit_and_run_hooks([event])

    async def _ask(self, event: e.InterruptEvent) -> None:
        """A question about a lost sub-agent withdraws that one's own, so their answers are logged first."""
        withdraws_others = bool(self._state.batch.calls[event.call].interrupts)
        if not (withdraws_others and await self._waits().take_submitted_answers()):
            await self._calls.ask(event)

    async def _answer_as_it_stands(self, event: e.AnswerEvent) -> None:
        """What a person has submitted about this very question comes before a standing approval."""
        if not await self._waits().take_submitted_answers():
            await self._calls.require_answerable([event])
            await self._calls.record_answer(event)

    async def _hand_off(self, event: e.HandoffEvent) -> None:
        """Have another member answer. Its hooks hear of that, as they would after a crash."""
        member = self._team.member(event.to)
        if member is None and not self._state.ending.is_broken_off:
            self._stop.suspend_for(missing_member_error(event.to, self._state))
            return
        if member is not None:
            limits, lifts_turns = self._team.own_limits(member)
            event = replace(
                event, guarded=self._team.own_guards(member), limits=limits, lifts_turns=lifts_turns
            )
        self._writer.append(event)
        self._set_deadline()
        await self._committer.commit()
        try:
            await self._set_up_whoever_answers()
        except Exception as error:  # as when its server is down, or its model has no key
            await self._recorder.record(self._failure_with(error))
        else:
            await self._recorder.commit_and_run_hooks([event])

    # Beginning

    def _meter_for_budgets(self) -> "BudgetMeter | None":
        payer = self._command.payer
        inherited = () if payer is None else payer.allowances
        if not (inherited or any(agent.budgets for agent in self._team.known_agents)):
            return None
        from elsai.runtime.effects.budget_meter import BudgetMeter  # most agents never need it

        meter = BudgetMeter(self._writer.store, self._state, self._stop, inherited)
        self._writer.add_bookkeeper(meter)
        return meter

    async def _prepare_limits(self) -> None:
        """Refuse a cost limit or a budget that could not be kept, and recall what sub-agents have spent."""
        command = self._command
        limits = command.limits if isinstance(command, Invoke) else self._state.current.limits
        helpers = self._team.known_agents[1:]
        is_limited = "cost" in limits or command.is_under_callers_budget
        if self._budgets is not None or is_limited or any("cost" in helper.limits for helper in helpers):
            await self._stop.await_shielded(in_io_thread(partial(self._look_up_caps_and_prices, is_limited)))
        if self._state.phase is not DONE and self._limits.left_by_the_log():
            await self._stop.call_store(self._writer.store, partial(self._limits.recall, self._writer.store))

    def _look_up_caps_and_prices(self, is_limited: bool) -> None:
        """This blocks."""
        if self._budgets is not None:
            self._budgets.prepare(self._team, self._lineage.kits.home.labels)
        definition = self._team.first.definition
        with_budgets = self._budgets is not None
        require_prices(definition, self._lineage.prices, is_limited=is_limited, with_budgets=with_budgets)

    async def _set_up_whoever_answers(self) -> None:
        """Get the active member of the team ready. A run that is only to be ended needs little of it."""
        is_being_closed = self._state.phase is not DONE and self._state.ending.is_broken_off
        only_ends = self._only_ends_or_reports or is_being_closed
        member = self._team.member(self._state.active) or self._team.first
        if member.definition is not self._agent.definition:
            self._errors += self._agent.hook_runner.errors
            self._agent.abandon()
            self._activate(member, await self._context_of(member, only_ends=only_ends))
        if self._agent.hook_runner.has_pending_hooks or not only_ends:
            await self._agent.connect_tools()
        self._agent.make_policy(needs_model=not only_ends)

    async def _context_of(self, member: Member, *, only_ends: bool) -> HookContext:
        build = None if member is self._team.first else member.definition.invocation_state
        if build is None or (only_ends and self._state.phase is DONE):
            return self._context
        return await live_objects_unless_stopped(build, self._context, self._stop, may_fail=only_ends)

    def _activate(self, member: Member, context: HookContext) -> None:
        run = RunContext(self._values, context, self._stop, self._outlet)
        run.accepts_other_code = self._command.accepts_other_code
        if self._command.caller is not None:
            run.top_level = self._command.caller.top_level
        self._agent = ActiveAgent(self._team, member, context, run, self._lineage, self._output)
        self._hooks = self._agent.hook_runner.table
        self._recorder = Recorder(self._writer, self._committer, self._agent)
        self._model = ModelSteps(
            self._agent, self._recorder, self._committer, self._writer, run, self._meters
        )
        self._calls = CallSteps(self._agent, self._recorder, self._committer, run, self._writer.store)

    async def _start_or_resume(self, seed: Sequence[e.Event]) -> None:
        """A sub-agent's `seed` shares the commit of its opening, which says whose its log is."""
        command = self._command
        if isinstance(command, Invoke):
            for event in seed:
                self._writer.append(event)
            opening = opening_event(command, self._state, self._team)
            self._writer.append(opening)
            self._set_deadline()
            await self._say_that_it_has_opened()
            if self._hooks and any(type(event) in self._hooks for event in (*seed, opening)):
                await self._recorder.commit_and_run_hooks([*seed, opening])
            if self._writer.intake.has_early_signals:
                await self._committer.commit()  # which says what invocation their prompt has begun
                await self._committer.look_for_orders()
                await self._committer.receive_mail()
            return

        is_unfinished = self._state.phase is not DONE
        action = stop_action(self._stop.request, self._state) if is_unfinished else StopAction.CONTINUE
        if isinstance(command, CancelIdle):
            self._stop.cancel()
        if isinstance(command, CancelIdle) or action in (StopAction.CANCEL, StopAction.LEAVE_PAUSED):
            await self._stop_before_resuming()
        else:
            await self._resume(command)

    async def _stop_before_resuming(self) -> None:
        """Have the loop cancel the invocation if that is what is asked, and else leave the log untouched."""
        if stop_action(self._stop.request, self._state) is not StopAction.CANCEL:
            raise HooksLeftUnfinished
        self._stop.cancel()
        await self._recorder.rerun_pending_hooks()
        await self._charge_budgets_for_a_cut_off_call()
        for wake in events_for(self._state, self._command.wakes):
            if self._state.batch.calls[wake.call].stage is not STARTED:
                await self._recorder.record(wake)

    async def _charge_budgets_for_a_cut_off_call(self) -> None:
        """Before the cancel of a run that has crashed, log a resume, since that carries the estimate."""
        has_budgets = self._budgets is not None and self._budgets.counts_dollars
        if has_budgets and (estimate := await self._model.estimate_for_a_cut_off_call()):
            resumed = e.ResumedEvent(revision=self._state.current.revision, estimate=estimate)
            self._meters.count(resumed)
            await self._recorder.record(resumed)

    async def _resume(self, command: Resume) -> None:
        """All that can refuse a resume comes first. Answers are logged before any step is set aside."""
        from elsai.runtime.effects.answers import answer_events, deadlines_of

        state = self._state
        set_aside = None
        if state.phase is not DONE and current_steps(state) and not state.ending.is_broken_off:
            if (workflow := await self._workflow_caught_up(unless=StopRequest.CALLER_GONE)) is None:
                await self._stop_before_resuming()
                return
            set_aside = workflow.set_aside_if_changed()
        if command.answered_at is None and deadlines_of(command.answers, state):
            store = self._writer.store
            command = replace(command, answered_at=await self._stop.call_store(store, store.now))
        answers = answer_events(command, state, self._agent.inputs)
        wakes = events_for(state, command.wakes) if command.wakes else []
        if state.phase is DONE or (not (answers or wakes or set_aside) and await self._only_waits()):
            return
        if answers:
            await self._calls.require_answerable(answers)

        estimate = await self._model.estimate_for_a_cut_off_call()
        resumed = resumed_event(command, state, self._team, estimate)
        self._meters.count(resumed)
        self._writer.left_to = None
        self._writer.append(resumed)
        self._set_deadline()
        if type(resumed) in self._hooks:
            await self._recorder.commit_and_run_hooks([resumed])
        await self._recorder.rerun_pending_hooks()
        for answer in answers:
            await self._calls.record_answer(answer)
        for wake in wakes if set_aside is None else with_signals_held(state, wakes):
            await self._recorder.record(wake)
        if set_aside is not None and not state.ending.is_broken_off:
            await self._recorder.record(set_aside)
        await self._say_that_it_has_opened()

    def _set_deadline(self) -> None:
        """Have whatever is under way cut short when the limit on seconds is used up."""
        seconds = self._limits.left_by_the_log().get("seconds")
        self._stop.set_deadline(None if seconds is None else seconds + _JUST_PAST_SECONDS)

    async def _say_that_it_has_opened(self) -> None:
        if self._command.on_opened is not None:
            await self._committer.commit()
            with self._stop.scope(StopRequest.SUSPEND):
                await self._command.on_opened()

    async def _only_waits(self) -> bool:
        """Whether a resume would come straight to a pause, and so need not be logged."""
        state = self._state
        may_be_waiting = state.batch.waiting is not None or state.phase is RETRYING
        if self._agent.hook_runner.has_pending_hooks or not may_be_waiting:
            return False
        would_pause = isinstance(decide(state, self._agent.policy), effects.Pause)
        return would_pause and not await self._waits().is_anything_to_do()

    # Effects

    async def _write_prompt(self, _: effects.WritePrompt) -> None:
        await self._committer.commit_before_effect()
        try:
            with self._stop.scope(StopRequest.SUSPEND):
                await self._agent.write_prompt()
        except Exception as error:
            await self._recorder.record(self._failure_with(error))

    async def _run_workflow(self, _: effects.RunWorkflow) -> None:
        """The results are committed before the function gets them, since its code may kill the process."""
        await self._committer.commit_before_effect()
        if self._writer.is_checkpoint_due():
            await self._committer.keep_checkpoint()
        workflow = await self._workflow_caught_up(unless=StopRequest.SUSPEND)
        if workflow is None:
            return
        event = within_limits(self._state, workflow.next_event())
        if workflow.error is not None:
            self._errors = (workflow.error,)
        await self._take(event)

    async def _workflow_caught_up(self, *, unless: StopRequest) -> "WorkflowRun | None":
        """Run the function up to where the log is. If that cannot be, the run has been asked to stop."""
        workflow = self._agent.workflow
        assert workflow is not None, "a log of another kind is refused"
        try:
            with self._stop.scope(unless):
                await workflow.catch_up()
        except TakeoverError as error:
            self._stop.suspend_for(error)
            return None
        return None if self._stop.request >= unless else workflow

    async def _pause(self, _: effects.Pause) -> None:
        self._is_returning = not await self._waits().pause()

    def _await_calls(self, _: effects.AwaitCalls) -> Awaitable[None]:
        return self._calls.await_next() if self._state.batch.waiting is None else self._waits().await_calls()

    def _waits(self) -> "WaitSteps":
        """It is made on need, since most runs never wait."""
        from elsai.runtime.effects.wait_steps import WaitSteps

        return WaitSteps(
            self._command,
            self._agent,
            self._calls,
            self._recorder,
            self._committer,
            self._writer,
            self._stop,
            is_confined=self._lineage.sandbox is not None,
        )

    _STEPS: ClassVar[dict[type, Callable[["Runner", Any], Awaitable[None]]]] = {
        effects.CallModel: lambda self, _: self._model.call(),
        effects.WritePrompt: _write_prompt,
        effects.RunWorkflow: _run_workflow,
        effects.PlanRetry: lambda self, step: self._model.plan_retry(step),
        effects.Pause: _pause,
        effects.AwaitCalls: _await_calls,
        e.AfterToolCallEvent: lambda self, event: self._calls.close(event),
        e.InterruptEvent: _ask,
        e.AnswerEvent: _answer_as_it_stands,
        e.MessageTakenEvent: lambda self, event: self._recorder.take_message(event),
        e.BeforeModelCallEvent: _record_unless_mail,
        e.AfterInvocationEvent: _end_invocation,
        e.HandoffEvent: _hand_off,
    }
    """What takes each kind of step. Any other event is only recorded."""

    # Stopping

    def _has_stopped_everything(self) -> bool:
        """Whether the cancel is logged and no tool runs, so that `decide` can see to the rest."""
        return self._state.ending.cancelled and self._agent.tool_runner.is_idle

    async def _act_on_stop_request(self) -> None:
        if stop_action(self._stop.request, self._state) is StopAction.SUSPEND:
            await self._suspend()
            return

        await self._calls.record_finished()  # first, since one of them may have asked something
        if stop_action(self._stop.request, self._state) is StopAction.LEAVE_PAUSED:
            self._is_returning = True
        elif not self._state.ending.cancelled:
            await self._recorder.record(self._stop.cancel_event())
        await self._agent.tool_runner.cancel_all()
        await self._calls.record_finished()

    async def _suspend(self) -> None:
        if self._agent.tool_runner.is_idle:
            self._is_returning = True
        else:
            self._agent.tool_runner.suspend()
            await self._calls.await_next()

    def _failure_with(self, error: Exception) -> e.AfterInvocationEvent:
        self._errors = (error,)
        return with_unused_signals(self._state.current, end_with_failure(Failure.of(error)))

    def _exception_behind(self, failure: Failure) -> BaseException:
        """Give the exception that a logged failure was made from, or else one like it."""
        for error in (*self._agent.hook_runner.errors, self._model.error, *self._errors):
            if error is not None and Failure.of(error) == failure:
                return error
        return to_exception(failure)
