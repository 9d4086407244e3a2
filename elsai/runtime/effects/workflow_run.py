"""One run of a workflow's function, from its top.

The function runs in a task of its own, and blocks on the steps that it asks for. Those that the log has as
finished are answered from there, a batch at a time, so a live run and a resumed one take the same path.
Nothing here appends to the log or runs a step.
"""

import asyncio
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from elsai._concurrency.loops import count_as_part_of_this_task
from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.core.data.model import Failure, safe_str
from elsai.core.data.policy import ToolRules
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.tool_names import name_in_the_first_revision
from elsai.core.loop.batch import CLOSED, ToolCall
from elsai.core.loop.steps import FinishedStep, is_for
from elsai.core.loop.workflow import current_steps, input_of
from elsai.errors import ConfigError, ExpiredError, OutputError, StepError, TakeoverError
from elsai.runtime.definition.workflow import Workflow
from elsai.runtime.effects.flow import Flow, WantedSteps
from elsai.runtime.effects.running_call import RunContext
from elsai.runtime.effects.step_targets import Target
from elsai.runtime.effects.workflow_timers import Timers
from elsai.tools._output import OutputShape
from elsai.tools._results import json_form
from elsai.tools._tool import BaseTool

_QUIET_TURNS = 16  # of the event loop. Each level of `gather` takes up to three to get to its steps.
_STEPS_PER_TURN = 200  # how many finished ones a function is given before others get the event loop
_SLEEPING_SECONDS = 30  # how long a resume waits for a task that sleeps on its way to a logged step
_TIMER_REFUSED = (
    "A workflow cannot put a timer around its steps or questions, as with asyncio.wait_for or "
    "asyncio.timeout: on a resume it would not fire, and the function would go the other way too. Give the "
    "step a timeout with @tool(timeout=...), as_tool(timeout=...), flow.ask(timeout=...) or "
    "flow.wait(timeout=...), or the run limits={'seconds': ...}."
)
_HOW_IT_ENDED = {
    "ran": "failed",
    "answered": "failed",
    "unknown": "has an unknown outcome",
    "expired": "has expired",
}

_RUNNING: "ContextVar[WorkflowRun | None]" = ContextVar("elsai_workflow", default=None)


class _Wait(NamedTuple):
    """Steps that the function waits for in one place."""

    steps: list[e.StepRequest]
    ended: asyncio.Future[None]


class WorkflowRun:
    """`tools` and `rules` are those of the steps that the function has asked for so far, by step.

    With `is_rehearsed`, it goes by the defaults that the log was written under, and not by today's.
    """

    def __init__(
        self, workflow: Workflow, output: OutputShape | None, run: RunContext, *, is_rehearsed: bool = False
    ) -> None:
        self.tools: dict[str, BaseTool] = {}
        self.rules: dict[str, ToolRules] = {}
        self.error: BaseException | None = None
        """What the function has raised."""
        self._workflow = workflow
        self._output = output
        self._run = run
        self._state = run.state
        self._task: asyncio.Task[None] | None = None
        self._returned: object = None
        self._batch: list[_Wait] = []
        self._next_batch: list[_Wait] = []
        self._may_ask_for_more = False
        self._failures_behind: dict[str, list[str]] = {}
        self._woken: asyncio.Future[None] | None = None
        self._is_closed = False
        self._is_rehearsed = is_rehearsed
        self._timers = Timers(run.stop.loop)
        self._has_had_a_timeout = False
        self._has_retraced_the_log = False
        self._dropped_steps: list[str] = []  # which the function has made, and never awaited
        self._given_at_once = 0
        self._indexed_calls: list[ToolCall] = []
        self._positions: dict[str, int] = {}  # of those calls, by their steps' names

    # For the runner

    async def catch_up(self) -> None:
        """Run the function until it ends, or waits for a step that has not finished.

        `_batch` is what it is blocked on. What any of its tasks asks for meanwhile gathers in `_next_batch`.
        Raise `TakeoverError` if it asks for a step that the log has otherwise, or goes another way.
        """
        await self._run_through_finished_steps()
        if not self._has_retraced_the_log:
            await self._require_the_logged_steps()
            self._has_retraced_the_log = True
        if not self._batch:
            self._raise_what_is_no_ending()

    async def _run_through_finished_steps(self) -> None:
        while True:
            if not self._batch:
                await self._wait_until_blocked()
                self._note_timeouts()
                if self._has_had_a_timeout:
                    self._end_for_a_timer()
                if self._has_ended or self._is_closed:
                    return
                self._add_to_the_batch()
            if self._unfinished():
                return
            for wait in self._batch:
                if not wait.ended.done():
                    wait.ended.set_result(None)
            self._batch = []

    def _add_to_the_batch(self) -> None:
        self._batch += [wait for wait in self._next_batch if not wait.ended.cancelled()]
        self._next_batch = []
        if not self._waits_for_the_logged_batch():
            self._refuse_changed_steps()

    def next_event(self) -> e.StepsRequestedEvent | e.WorkflowEndedEvent:
        """Give what the function has done, once it has caught up."""
        if self._batch:
            return e.StepsRequestedEvent(steps=tuple(self._unfinished()))
        unawaited = [wait.steps[0].name for wait in self._next_batch if not wait.ended.cancelled()]
        if self.error is None and unawaited:
            self.error = ConfigError(f"The workflow returned without waiting for step {unawaited[0]!r}.")
        if self.error is None:
            try:
                return self._ending_with(self._returned)
            except Exception as error:  # a user's validator may raise anything
                self.error = OutputError(f"The workflow's result is not valid: {safe_str(error)}")
        failures = list(_step_errors_behind(self.error))
        for failure in failures:
            failure.__cause__ = failure.__cause__ or self._run.step_errors.get(failure.step)
        if failures and isinstance(self.error, BaseExceptionGroup):  # whose own text names no cause
            self.error = failures[0]
        names = [name for each in failures for name in self._failures_behind.get(each.step, [each.step])]
        return e.WorkflowEndedEvent(error=Failure.of(self.error), failed_steps=tuple(dict.fromkeys(names)))

    def set_aside_if_changed(self) -> e.StepsSetAsideEvent | None:
        """Give the event that empties the log's batch, unless the function waits for those very steps."""
        if self._waits_for_the_logged_batch():
            return None
        calls = {call.tool_key: call for call in current_steps(self._state)}
        wanted = {step.name: step for step in self._unfinished()}
        open_names = [name for name, call in calls.items() if call.stage is not CLOSED]
        are_all_wanted = all(name in wanted and is_for(calls[name], wanted[name]) for name in open_names)
        if are_all_wanted and wanted.keys() <= calls.keys():
            return None
        return e.StepsSetAsideEvent(steps=tuple(open_names))

    def close(self) -> None:
        """Cancel the function. The next run begins it again."""
        self._is_closed = True
        if self._task is not None:
            self._task.cancel()
        for wait in (*self._batch, *self._next_batch):
            wait.ended.cancel()

    # For the flow

    async def _values_of(self, wanted: WantedSteps) -> list[Any]:
        """Wait until these steps' batch has ended. Give their values, or raise the first one's error."""
        if _RUNNING.get() is not self:  # it would wait for the end of its own batch
            raise ConfigError(
                "Only a workflow's own function can use its flow. For steps in a step, nest a workflow."
            )
        if self._is_closed:
            raise asyncio.CancelledError
        self._refuse_dropped_steps()
        steps, are_all_finished = self._requests_for(wanted)
        if not steps:
            return []
        if are_all_finished and self._timers.is_alone and not (self._batch or self._next_batch):
            self._given_at_once += 1
            if self._given_at_once % _STEPS_PER_TURN == 0:
                await asyncio.sleep(0)
        else:
            await self._wait_for_their_batch(steps)
        return [self._value_of(step, wanted.target, steps) for step in steps]

    def _note_dropped(self, name: str) -> None:
        if not self.retraces_the_first_revision:
            self._dropped_steps.append(name)

    def _refuse_dropped_steps(self) -> None:
        """What follows a sleep or a question that was skipped must not run."""
        if self._dropped_steps:
            raise ConfigError(f"Step {self._dropped_steps[0]!r} was never awaited. Write `await` before it.")

    def _requests_for(self, wanted: WantedSteps) -> tuple[list[e.StepRequest], bool]:
        """Give the steps as the log is to have them, and whether it has these very ones as finished."""
        progress = self._state.workflow
        assert progress is not None, "the invocation is still under way"
        target = wanted.target
        target_name = target.tool.name
        if progress.revised_at or self._state.current.opening.revision == FIRST_REVISION:
            target_name = name_in_the_first_revision(target_name)  # work that was begun then keeps its names
        if wanted.whole and (open_steps := self._open_batch_if_it_is(wanted, target_name)):
            self.tools.update(dict.fromkeys(wanted.whole, target.tool))
            self.rules.update(dict.fromkeys(wanted.whole, target.rules))
            return open_steps, False
        steps = []
        are_all_finished = True
        for name, arguments in wanted.arguments:
            call = progress.finished.get(name) or self._call_named(name)
            logged = None if call is None else call.step
            step_input = target.input_of(name, arguments, None if logged is None else logged.input)
            step = e.StepRequest(
                name, target_name, target.kind, step_input, wanted.pool, wanted.max_concurrency
            )
            are_all_finished = are_all_finished and type(call) is FinishedStep and step == logged
            steps.append(step)
        for step in steps:  # only now, since any of their inputs may be refused
            self.tools[step.name] = target.tool
            self.rules[step.name] = target.rules
        return steps, are_all_finished

    def _open_batch_if_it_is(self, wanted: WantedSteps, target_name: str) -> list[e.StepRequest] | None:
        """Hold a whole `map` against the log at once, since it is asked for again at each of its answers."""
        calls = current_steps(self._state)
        if wanted.whole is None or len(calls) != len(wanted.whole):
            return None
        steps = [call.step for call in calls if call.step is not None]
        settings = {(step.target, step.kind, step.pool, step.max_concurrency) for step in steps}
        if settings != {(target_name, wanted.target.kind, wanted.pool, wanted.max_concurrency)}:
            return None
        inputs = {step.name: step.input for step in steps}
        is_in_order = list(inputs) == list(wanted.whole)
        return steps if is_in_order and wanted.target.is_logged_as(inputs, wanted.whole) else None

    async def _wait_for_their_batch(self, steps: list[e.StepRequest]) -> None:
        self._note_timeouts()
        ended = self._run.stop.loop.create_future()
        self._next_batch.append(_Wait(steps, ended))
        may_pause = steps[0].kind in ("question", "wait")
        self._may_ask_for_more |= may_pause or asyncio.current_task() is not self._task
        self._wake()
        await ended

    @property
    def retraces_the_first_revision(self) -> bool:
        """Whether the function is yet to get past what the log has from the first revision's defaults."""
        progress = self._state.workflow
        if progress is None or self._goes_by_the_first_revision or self._has_retraced_the_log:
            return self._goes_by_the_first_revision
        return bool(progress.revised_at) and any(
            call.requested_at <= progress.revised_at and name not in self.tools
            for name, call in reversed(progress.finished.items())
        )

    def _value_of(self, step: e.StepRequest, target: Target, asked_together: list[e.StepRequest]) -> Any:
        assert self._state.workflow is not None, "the invocation is still under way"
        finished = self._state.workflow.finished
        name = step.name
        call = finished[name]
        if call.has_failed:
            complaint = f"Step {name!r} {_HOW_IT_ENDED.get(call.outcome, 'did not run')}: {call.value}"
            failed = [each.name for each in asked_together if finished[each.name].has_failed]
            self._failures_behind[name] = failed  # of a `map`'s failures, the function gets only the first
            if others := failed[1:]:
                complaint += f"\nOf that map, {len(others):,} more failed: {', '.join(others):.500}"
            kind = ExpiredError if call.outcome == "expired" else StepError
            raise kind(complaint, step=name, outcome=call.outcome)
        try:
            return target.read(call.value)
        except ValueError as error:
            complaint = f"Step {name!r} has a value that does not fit its type: {error}"
            raise StepError(complaint, step=name, outcome=call.outcome) from None

    # The function's task

    @property
    def _has_ended(self) -> bool:
        return self._task is not None and self._task.done()

    async def _call_the_function(self) -> None:
        assert self._state.workflow is not None, "the invocation is a workflow's"
        _RUNNING.set(self)
        self._timers.watch()
        try:
            self._returned = await self._workflow.call(
                Flow(self._values_of, self._note_dropped), input_of(self._state, self._state.workflow)
            )
            self._refuse_dropped_steps()
        except asyncio.CancelledError:
            self.error = self.error or RuntimeError("The workflow waited for something that was cancelled.")
        except GeneratorExit:
            raise
        except BaseException as error:  # out of a task, KeyboardInterrupt would end the event loop
            self.error = self.error or error
        self._wake()

    def _wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)

    async def _wait_until_blocked(self) -> None:
        """Wait for the function to end or to ask for steps, and then for its other tasks to ask.

        Those get a few turns of the event loop. A function that takes one step at a time is spared that cost.
        """
        loop = self._run.stop.loop
        if self._task is None:
            self._task = loop.create_task(self._call_the_function())
            count_as_part_of_this_task(self._task)
        while not (self._next_batch or self._has_ended):
            self._woken = loop.create_future()
            await self._woken
        if self._may_ask_for_more:
            await self._wait_until_quiet()
        self._may_ask_for_more = len(self._next_batch) > 1  # each of those tasks goes on after this batch

    async def _wait_until_quiet(self) -> None:
        quiet_turns = 0
        while quiet_turns < _QUIET_TURNS and not self._has_ended:
            asked = len(self._next_batch)
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if len(self._next_batch) == asked else 0

    # Timers

    @property
    def _goes_by_the_first_revision(self) -> bool:
        return self._is_rehearsed and self._state.current.revision == FIRST_REVISION

    def _note_timeouts(self) -> None:
        """Note a timeout that is running as the function asks for steps, or waits for them."""
        if self._timers.has_a_timeout and not (self._has_ended or self._goes_by_the_first_revision):
            self._has_had_a_timeout = True

    def _end_for_a_timer(self) -> None:
        """End the function with an error that it cannot catch, since its own handler is the other way."""
        self.error = self.error or ConfigError(_TIMER_REFUSED)
        self.close()
        self._batch = []

    # Holding it against the log

    async def _require_the_logged_steps(self) -> None:
        """Refuse the very code that wrote the log, if it has not asked again for all that it did then."""
        progress = self._state.workflow
        assert progress is not None, "the invocation is a workflow's"
        if progress.code is None or progress.code.version != self._workflow.code.version:
            return
        patience = self._run.stop.loop.time() + _SLEEPING_SECONDS
        while self.error is None and (
            missing := [name for name in progress.expected if name not in self.tools]
        ):
            if self._has_ended or not await self._let_late_tasks_go_on(until=patience):
                raise TakeoverError(
                    f"The workflow of log {self._state.session_id!r} has not changed, and yet it no longer "
                    f"gets to step {missing[0]!r}. Nothing is lost. Whatever depends on the clock, on chance "
                    "or on outside data must be a step. If you have changed its way on purpose, change the "
                    "docstring of its function too."
                )

    async def _let_late_tasks_go_on(self, *, until: float) -> bool:
        """Move on any task that is behind the others, as after a sleep. Say whether there was one."""
        assert self._state.workflow is not None, "the invocation is a workflow's"
        finished = self._state.workflow.finished
        ready = [
            wait
            for wait in self._batch
            if not wait.ended.done() and all(step.name in finished for step in wait.steps)
        ]
        for wait in ready:
            wait.ended.set_result(None)
        if not (ready or self._next_batch):
            seconds = self._timers.seconds_to_the_next()
            if seconds is None or self._run.stop.loop.time() + seconds > until:
                return False
            await asyncio.sleep(seconds)
        self._may_ask_for_more = True
        await self._wait_until_quiet()
        self._add_to_the_batch()
        return True

    def _unfinished(self) -> list[e.StepRequest]:
        assert self._state.workflow is not None, "the invocation is a workflow's"
        finished = self._state.workflow.finished
        return [step for wait in self._batch for step in wait.steps if step.name not in finished]

    def _waits_for_the_logged_batch(self) -> bool:
        """Whether it has asked for the log's open batch just as that stands, as at nearly every resume."""
        asked = [step for wait in self._batch for step in wait.steps]
        return asked == [call.step for call in current_steps(self._state)]

    def _call_named(self, name: str) -> ToolCall | FinishedStep | None:
        """Give what the log has under a step's name."""
        progress = self._state.workflow
        assert progress is not None, "the invocation is a workflow's"
        if call := progress.finished.get(name) or progress.unfinished.get(name):
            return call
        calls = current_steps(self._state)
        if calls is not self._indexed_calls:
            self._indexed_calls = calls
            self._positions = {each.tool_key: position for position, each in enumerate(calls)}
        return calls[self._positions[name]] if name in self._positions else None

    def _refuse_changed_steps(self) -> None:
        for request in (step for wait in self._batch for step in wait.steps):
            call = self._call_named(request.name)
            if call is None or call.step == request:
                continue
            if change := _change_that_cannot_be_taken(call, request):
                raise TakeoverError(
                    f"Step {request.name!r} of log {self._state.session_id!r} {change}. Nothing is lost: "
                    "put the code back, or rename the step to have it run anew."
                )

    def _raise_what_is_no_ending(self) -> None:
        """The log's open steps show that the code that it was written by got past this point."""
        if self.error is None:
            return
        if not isinstance(self.error, Exception | SystemExit):
            raise self.error
        if steps := current_steps(self._state):
            raise TakeoverError(
                f"The workflow of log {self._state.session_id!r} failed before it got back to step "
                f"{steps[0].tool_key!r}, and nothing is lost. {Failure.of(self.error)}"
            ) from self.error

    def _ending_with(self, returned: object) -> e.WorkflowEndedEvent:
        data = json_form(returned, "It")
        text = data if isinstance(data, str) else None
        if self._output is not None:
            self._output.read(data)
        elif text is not None:
            return e.WorkflowEndedEvent(text=text)
        return e.WorkflowEndedEvent(text=text, output=to_json(data))


def retraces_the_first_revision() -> bool:
    """Whether the calling workflow is to go by that revision's defaults, as its log did here."""
    run = _RUNNING.get()
    return run is not None and run.retraces_the_first_revision


def _change_that_cannot_be_taken(call: ToolCall | FinishedStep, request: e.StepRequest) -> str | None:
    """Say how a step differs from the one that has finished or is under way. Any other may simply change."""
    logged = call.step
    assert logged is not None, "it is a step"
    is_closed = isinstance(call, FinishedStep) or call.stage is CLOSED
    if isinstance(call, ToolCall) and not (is_closed or call.may_have_acted):
        return None
    how_far = "has finished" if is_closed else "was started"
    if logged.kind != request.kind or (logged.target != request.target and not is_closed):
        before, now = (f"the {step.kind} {step.target}" for step in (logged, request))
        return f"{how_far} with {before}, and now has {now}"
    if logged.input != request.input:
        before, now = (to_json(step.input) for step in (logged, request))
        return f"{how_far} with the input {before:.200}, and now has {now:.200}"
    return None


def _step_errors_behind(error: BaseException) -> Iterator[StepError]:
    """Give the errors of steps that an exception is, holds, or was raised while handling."""
    found = [error]
    seen = {id(error)}
    for each in found:
        if isinstance(each, StepError) and each.step:
            yield each
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in (*members, each.__cause__, each.__context__):
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                found.append(other)
