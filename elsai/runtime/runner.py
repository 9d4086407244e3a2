"""The loop: ask `decide` for a step, then append it if it is an event, or perform it if it is an effect.

Nothing happens in the world before the events that announce it are committed. Until an effect or a hook
needs them, events wait, and share a commit. An exception that gets out of here leaves the log as a crash
would, so it can be resumed.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from functools import partial
from typing import Any, ClassVar

from elsai._threads import in_io_thread
from elsai.core import effects
from elsai.core import events as e
from elsai.core.decide import decide
from elsai.core.loop.common import end_with_failure
from elsai.core.loop.stopping import StopAction, StopRequest, stop_action
from elsai.core.loop.tools import GiveUp
from elsai.core.machine import DONE, TRIMMING
from elsai.core.model import Failure, to_exception
from elsai.core.policy import Policy
from elsai.core.request import request_of
from elsai.core.result import AgentResult, result_of
from elsai.core.retry import backoff
from elsai.errors import ConfigError, ElsaiError
from elsai.hooks._registry import HookContext, HookTable
from elsai.models._pricing import Pricing, load_table
from elsai.runtime.budget import SharedBudget
from elsai.runtime.call_observers import CALL_OBSERVERS
from elsai.runtime.child_logs import require_child_logs
from elsai.runtime.children import Children, OpenChild, has_a_sub_agent_with_a_cost_limit, require_prices
from elsai.runtime.commands import (
    CancelIdle,
    Command,
    Invoke,
    Resume,
    answer_events,
    opening_event,
    output_of,
    require_something_to_do,
)
from elsai.runtime.committer import Committer
from elsai.runtime.definition import AgentDefinition
from elsai.runtime.from_context import write_prompt
from elsai.runtime.hook_runner import HookRunner, HooksLeftUnfinished, context_at
from elsai.runtime.log_writer import LogWriter
from elsai.runtime.model_call import ModelCall
from elsai.runtime.outlet import Outlet, outlet_to_nowhere
from elsai.runtime.running_call import RunContext
from elsai.runtime.state_writes import SharedValues
from elsai.runtime.stop import StopSignal
from elsai.runtime.tool_inputs import ToolInputs
from elsai.runtime.tool_runner import ToolRunner
from elsai.runtime.toolbox import ToolSource

_JUST_PAST_SECONDS = 0.01

logger = logging.getLogger("elsai")


class Runner:
    """Carries out one command on a log that its session has claimed."""

    _policy: Policy

    def __init__(
        self,
        command: Command,
        *,
        definition: AgentDefinition,
        writer: LogWriter,
        hooks: HookTable,
        committer: Committer,
        context: HookContext,
        stop: StopSignal,
        outlet: Outlet,
        open_unknown_child: OpenChild,
    ) -> None:
        state = writer.state
        self._command = command
        self._definition = definition
        self._writer = writer
        self._state = state
        self._hooks = hooks
        self._committer = committer
        self._stop = stop
        self._outlet = outlet
        caller = command.caller
        self._prices = definition.prices if caller is None else {**caller.prices, **definition.prices}
        self._pricing = Pricing(self._prices)
        self._budget = SharedBudget(state, caller)

        self._context = context
        self._tool_source = ToolSource(definition, state, partial(writer.store.read, state.session_id))
        run = RunContext(state, SharedValues(state), context.invocation_state, stop, outlet)
        self._hook_runner = HookRunner(hooks, context, run.values, stop)
        self._inputs = ToolInputs(state, {})  # the tools come with `_connect_tools`
        self._children = Children(
            run, writer.store, definition, open_unknown_child, self._budget, self._prices
        )
        self._tool_runner = ToolRunner(run, self._inputs, self._children)

        self._output = output_of(command, definition, state)
        is_over_already = isinstance(command, Resume) and state.phase is DONE
        self._only_ends_or_reports = is_over_already or isinstance(command, CancelIdle)
        self._has_toolsets = definition.has_toolsets
        self._tools_may_have_changed = False
        self._is_returning = False  # to the caller, with the invocation unfinished
        self._last_error: Exception | None = None  # the live exception behind the latest logged failure

    async def run(self, seed: Sequence[e.Event]) -> None:
        """Log the `seed`, and go on until the invocation ends, pauses or is suspended."""
        require_something_to_do(self._command, self._state)
        if not self._only_ends_or_reports:
            await self._prepare_budget()
        for event in seed:
            await self._record(event)
        await self._committer.commit()
        if not self._only_ends_or_reports:
            await self._committer.receive(self._writer.mail)
        if self._hook_runner.has_pending_hooks or not self._only_ends_or_reports:
            await self._connect_tools()
        self._make_policy()
        try:
            with suppress(HooksLeftUnfinished):
                await self._start_or_resume()
                await self._loop()
            await self._committer.commit()
        finally:
            self._tool_runner.abandon()

    def result(self) -> AgentResult[Any]:
        """Give the result of `run`, or raise the error that it ended the invocation with."""
        failure = self._state.ending.error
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
        return result_of(self._state, self._output.decode) if self._output else result_of(self._state)

    async def _loop(self) -> None:
        """Take one step at a time. A request to stop comes before any other step."""
        state = self._state
        while state.phase is not DONE and not self._is_returning:
            if self._stop.request and not self._has_stopped_everything():
                await self._act_on_stop_request()
                continue
            if self._tools_may_have_changed and not state.pending_tool_uses:
                await self._follow_toolsets()
                continue

            try:
                step = decide(state, self._policy)
            except Exception as error:  # from a user's conversation manager or output type
                self._last_error = error
                step = end_with_failure(Failure.of(error))

            if type(step) is effects.CheckCall or type(step) is effects.StartCall:
                step = self._check_or_prepare(step)
            if not isinstance(step, e.Event):
                await self._PERFORM[type(step)](self, step)
            elif type(step) in self._RECORD:
                await self._RECORD[type(step)](self, step)
            elif type(step) in self._hooks:
                await self._record(step)
            else:
                self._writer.append(step)  # all that `_record` would do, without the cost of a coroutine
        await self._note_that_hooks_finished()

    # Recording events

    async def _record(self, *events: e.Event) -> None:
        """Append events that belong in one commit, and run their hooks."""
        has_hooks = False
        for event in events:
            self._writer.append(event)
            has_hooks = has_hooks or type(event) in self._hooks
        if has_hooks:
            await self._commit_and_run_hooks(events)

    async def _commit_and_run_hooks(self, events: Sequence[e.Event]) -> None:
        await self._committer.commit()
        for event in events:
            if type(event) in self._hooks and (outcome := await self._hook_runner.run(event, self._inputs)):
                await self._record(*outcome)

    async def _record_unless_mail(self, event: e.BeforeModelCallEvent | e.AfterInvocationEvent) -> None:
        """Record a step that a sent message must come before. If there is one, `decide` is asked again."""
        if type(event) is e.BeforeModelCallEvent and (ending := self._budget.ending_for_callers()):
            event = ending
        if await self._committer.commit_unless_mail(event) and type(event) in self._hooks:
            await self._commit_and_run_hooks([event])

    async def _take_message(self, event: e.MessageTakenEvent) -> None:
        await self._record(event)
        if self._hook_runner.has_pending_hooks:
            await self._run_pending_hooks()

    async def _run_pending_hooks(self) -> None:
        event = self._state.awaiting_verdict
        assert event is not None, "hooks are pending"
        await self._committer.commit()
        await self._record(*await self._hook_runner.run(event, self._inputs))

    async def _rerun_pending_hooks(self) -> None:
        """After a crash, give hooks the event that was neither ruled nor acted on, or else withhold it."""
        event = self._state.awaiting_verdict
        if event is None:
            return
        if self._hook_runner.lacks_a_guard:
            logger.warning(
                "Log %r is cancelled: event %d was meant for a hook on %s, and this agent has none.",
                self._state.session_id,
                event.seq,
                type(event).__name__,
            )
            await self._record(*self._hook_runner.withhold())
        elif self._hook_runner.has_pending_hooks:
            await self._run_pending_hooks()
        else:
            await self._committer.commit()

    async def _note_that_hooks_finished(self) -> None:
        """Log an empty verdict, where no later event will show a resume that it need not repeat them."""
        event = self._state.awaiting_verdict
        if event is not None and self._hook_runner.has_pending_hooks:
            await self._record(e.VerdictEvent(subject=event.seq))

    # Beginning

    async def _prepare_budget(self) -> None:
        """Refuse a cost limit that could not be kept, and recall what sub-agents have spent."""
        command = self._command
        limits = command.limits if isinstance(command, Invoke) else self._state.current.limits
        if "cost" in limits or has_a_sub_agent_with_a_cost_limit(self._definition):
            check = partial(require_prices, self._definition, self._prices, is_limited="cost" in limits)
            await self._stop.await_shielded(in_io_thread(check))
        if self._state.phase is not DONE and limits.keys() - {"turns"}:
            await self._stop.call_store(self._writer.store, partial(self._budget.recall, self._writer.store))

    async def _connect_tools(self) -> None:
        """If a request to stop cuts this short, the run goes no further than its cancelling."""
        with self._stop.scope(StopRequest.CALLER_GONE):
            toolbox = await self._tool_source.connect()
            self._inputs.tools = toolbox.tools
            self._inputs.lacks_a_server = bool(toolbox.unavailable)

    def _make_policy(self) -> None:
        needs_model = not self._only_ends_or_reports
        self._policy = self._tool_source.latest.policy(
            self._definition, self._output, needs_model=needs_model
        )

    async def _follow_toolsets(self) -> None:
        """Take up the tools that servers have now, which a batch of calls may have changed."""
        self._tools_may_have_changed = False
        before = self._tool_source.latest
        try:
            await self._connect_tools()
        except ElsaiError as error:  # such as a new tool whose name is taken
            logger.warning("Log %r goes on with the tools that it had. %s", self._state.session_id, error)
        if self._tool_source.latest != before:
            self._make_policy()

    async def _start_or_resume(self) -> None:
        command = self._command
        if isinstance(command, Invoke):
            opening = opening_event(command, self._state, self._hooks)
            self._writer.append(opening)
            await self._say_that_it_has_opened()
            if type(opening) in self._hooks:
                await self._commit_and_run_hooks([opening])
            return

        is_unfinished = self._state.phase is not DONE
        action = stop_action(self._stop.request, self._state) if is_unfinished else StopAction.CONTINUE
        if isinstance(command, CancelIdle) or action is StopAction.CANCEL:
            self._stop.cancel()
            await self._rerun_pending_hooks()
        elif action is StopAction.LEAVE_PAUSED:
            raise HooksLeftUnfinished
        else:
            await self._resume(command)

    async def _resume(self, command: Resume) -> None:
        state = self._state
        answers = answer_events(command, state, self._inputs)
        if state.phase is DONE or (not answers and self._only_waits_for_answers()):
            return
        if answers:
            store = self._writer.store
            await self._stop.call_store(store, partial(require_child_logs, answers, state, store))

        await self._record(e.ResumedEvent(metadata=command.metadata))
        await self._rerun_pending_hooks()
        for answer in answers:
            await self._record_answer(answer)
        await self._say_that_it_has_opened()

    async def _say_that_it_has_opened(self) -> None:
        if self._command.on_opened is not None:
            await self._committer.commit()
            with self._stop.scope(StopRequest.SUSPEND):
                await self._command.on_opened()

    async def _record_answer(self, answer: e.AnswerEvent) -> None:
        """Record an answer. One that edits a call starts it over, so the sub-agent that it had is ended."""
        call = self._state.batch.calls[answer.call]
        as_it_was = copy(call)
        answer = await self._children.with_dropped_spending(answer)
        await self._record(answer)
        if self._children.may_have_child(as_it_was) and not call.was_started:
            await self._committer.commit()
            await self._children.cancel_child(as_it_was)

    def _only_waits_for_answers(self) -> bool:
        if self._hook_runner.has_pending_hooks or not self._state.batch.has_questions:
            return False
        return isinstance(decide(self._state, self._policy), effects.Pause)

    # Effects

    async def _call_model(self, _: effects.CallModel) -> None:
        """Make one try, and record its reply, its failure or its cancelling. A suspended try logs nothing."""
        await self._committer.commit_before_effect()
        if self._stop.request:
            return

        is_summary = self._state.phase is TRIMMING
        outlet = outlet_to_nowhere() if is_summary else self._outlet
        model = self._definition.model_for(summary=is_summary)
        if self._pricing.must_load_the_table(model):
            await self._stop.await_shielded(in_io_thread(load_table))
        if ending := self._budget.ending_for_callers():  # others may have spent it while hooks ran
            await self._record(ending)
            return

        for observer in CALL_OBSERVERS:
            observer.before_model_call(self._state)
        has_cost_limit = "cost" in self._state.current.limits
        request = request_of(self._state)
        call = ModelCall(model, request, self._stop, outlet, self._pricing, needs_estimate=has_cost_limit)
        try:
            with self._stop.scope(StopRequest.SUSPEND):
                await call.run()
            event = call.reply_event()
        except Exception as error:
            self._last_error = error
            event = call.failure_event(error)

        if event is not None:
            self._budget.count_own_call(event)
            await self._record(event)
        elif stop_action(self._stop.request, self._state) is not StopAction.SUSPEND:
            event = call.cancelled_event()
            self._budget.count_own_call(event)
            await self._record(e.CancelRequestedEvent(), event)
        else:
            outlet.reset()

    async def _write_prompt(self, _: effects.WritePrompt) -> None:
        function = self._definition.system_prompt
        assert callable(function), "only then does a policy lack its prompt"
        await self._committer.commit_before_effect()
        try:
            with self._stop.scope(StopRequest.SUSPEND):
                prompt = await write_prompt(function, context_at(self._state, self._context))
                self._policy = self._policy.with_prompt(prompt)
        except Exception as error:
            self._last_error = error
            await self._record(end_with_failure(Failure.of(error)))

    async def _plan_retry(self, step: effects.PlanRetry) -> None:
        delay = backoff(step.strategy, step.failure, step.failed_attempts, random.random())
        await self._record(e.BeforeRetryEvent(attempt=step.failed_attempts, delay=delay))

    async def _sleep(self, step: effects.Sleep) -> None:
        await self._committer.commit_before_effect()
        if self._stop.request:
            return
        wait = (step.until - datetime.now(UTC)).total_seconds()
        time_left = self._budget.left_by_the_log().get("seconds", wait)
        with self._stop.scope(StopRequest.SUSPEND) as scope:
            await asyncio.sleep(min(wait, time_left + _JUST_PAST_SECONDS))
        if not scope.was_interrupted:
            await self._record(e.AfterRetryEvent())

    def _check_or_prepare(self, step: effects.CheckCall | effects.StartCall) -> e.Event:
        """Give a call's next event. If the agent that has resumed it lacks its tool, a check says so."""
        call = self._state.batch.calls[step.call]
        if type(step) is effects.StartCall and call.tool_use["name"] in self._inputs.tools:
            return self._tool_runner.prepare(call)
        return self._inputs.check(call)

    async def _await_calls(self, _: effects.AwaitCalls) -> None:
        tool_runner = self._tool_runner
        if self._state.ending.error is not None:
            tool_runner.skip_prepared(GiveUp.FAILED)
        if not tool_runner.finished:
            await self._committer.commit_before_effect()
            if self._stop.request >= StopRequest.CALLER_GONE:
                return
            tool_runner.launch_prepared()
            self._tools_may_have_changed = self._has_toolsets
            with self._stop.scope(StopRequest.CALLER_GONE):
                await tool_runner.wait()
        await self._record_finished_calls()

    async def _pause(self, _: effects.Pause) -> None:
        self._is_returning = True

    _PERFORM: ClassVar[dict[type, Callable[["Runner", Any], Awaitable[None]]]] = {
        effects.CallModel: _call_model,
        effects.WritePrompt: _write_prompt,
        effects.PlanRetry: _plan_retry,
        effects.Sleep: _sleep,
        effects.AwaitCalls: _await_calls,
        effects.Pause: _pause,
    }

    async def _record_finished_calls(self) -> None:
        while self._tool_runner.finished:
            events = await self._tool_runner.take_events()
            if events and type(events[-1]) is e.AfterToolCallEvent:
                self._budget.hand_over_to_the_log(events[-1].call)
            await self._record(*events)

    async def _close_call(self, event: e.AfterToolCallEvent) -> None:
        """Record the result of a call that is not running, and first end the sub-agent that it may have."""
        if self._children.may_have_child(self._state.batch.calls[event.call]):
            await self._committer.commit()
            event = await self._children.end_child(event)
        self._budget.hand_over_to_the_log(event.call)
        await self._record(event)
        if event.outcome == "invalid":
            await asyncio.sleep(0)  # refusing an input can take a while, and other sessions share the loop

    _RECORD: ClassVar[dict[type, Callable[["Runner", Any], Awaitable[None]]]] = {
        e.AfterToolCallEvent: _close_call,
        e.BeforeModelCallEvent: _record_unless_mail,
        e.AfterInvocationEvent: _record_unless_mail,
        e.MessageTakenEvent: _take_message,
    }
    """The events that take more than `_record`."""

    # Stopping

    def _has_stopped_everything(self) -> bool:
        """Whether the cancel is logged and no tool runs, so that `decide` can see to the rest."""
        return self._state.ending.cancelled and self._tool_runner.is_idle

    async def _act_on_stop_request(self) -> None:
        if stop_action(self._stop.request, self._state) is StopAction.SUSPEND:
            await self._suspend()
            return

        await self._record_finished_calls()  # first, since a sub-agent among them may have asked something
        if stop_action(self._stop.request, self._state) is StopAction.LEAVE_PAUSED:
            self._is_returning = True
        elif not self._state.ending.cancelled:
            await self._record(e.CancelRequestedEvent())
        await self._tool_runner.cancel_all()
        await self._record_finished_calls()

    async def _suspend(self) -> None:
        if self._tool_runner.is_idle:
            self._is_returning = True
        else:
            self._tool_runner.suspend_children()
            await self._await_calls(effects.AwaitCalls())

    def _exception_behind(self, failure: Failure) -> Exception:
        """Give the exception that a logged failure was made from, or else one like it."""
        for error in (*self._hook_runner.errors, self._last_error):
            if error is not None and Failure.of(error) == failure:
                return error
        return to_exception(failure)
