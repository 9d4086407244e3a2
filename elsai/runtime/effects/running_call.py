"""One tool call, from its start to its result.

It ends once: by returning, by timing out or by being given up on. Whatever its tool returns or writes after
that is dropped.
"""

import asyncio
import logging
import os
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.client_results import CLIENT_RESULT_SCHEMA
from elsai.core.data.durations import moment_of
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import ToolResult, error_result
from elsai.core.data.model import Failure, safe_str
from elsai.core.data.policy import TopLevel
from elsai.core.data.retry import backoff, may_retry_tool
from elsai.core.data.user_state import AgentState
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.pauses import wait_id
from elsai.core.loop.tools import OUTCOME_UNKNOWN, GiveUp, give_up
from elsai.hooks._registry import HookContext
from elsai.runtime.effects.call_observers import CALL_OBSERVERS
from elsai.runtime.effects.model_call import milliseconds_since
from elsai.runtime.log.state_writes import CURRENT_WRITES, PendingWrites, SharedValues
from elsai.runtime.output.outlet import Outlet
from elsai.runtime.output.progress import Reporter
from elsai.runtime.stop import StopSignal
from elsai.tools._results import to_result
from elsai.tools._tool import (
    ClientWait,
    Marked,
    NotDeliveredError,
    RunnableTool,
    ToolContext,
    UnknownOutcomeError,
)
from elsai.tools._wait import TypedWait, Wait

CLOSING_SECONDS = 5
"""How long a run waits for a call that it has cancelled to close a log of its own."""

_MAX_ERROR_CHARACTERS = 100_000

logger = logging.getLogger("elsai")


class RunContext:
    """What the calls of one run have in common."""

    def __init__(self, values: SharedValues, context: HookContext, stop: StopSignal, outlet: Outlet) -> None:
        self.state = values.state
        self.values = values
        self.invocation_state = context.invocation_state
        self.mode = context.mode
        self.stop = stop
        self.outlet = outlet
        self.accepts_other_code = False
        """Whether the resume was forced, so that any workflow may take a log over."""
        self.top_level = TopLevel()
        self.shows_sub_agents = True
        """Whether what sub-agents say is streamed. If not, only their progress is."""
        self.step_errors: dict[str, BaseException] = {}
        """What a workflow's steps have raised, by name. The log has only the text."""


class RunningCall(ABC):
    """A call whose start has been appended. Its tool runs only from `start`. Each kind of call is one."""

    child_log: str | None = None
    """The log of its own that it writes, if any."""
    on_end: Callable[["RunningCall"], None]
    """Called when it has ended or crashed. Whoever makes the call must set this."""

    def __init__(self, call: ToolCall, run: RunContext, timeout: float | None) -> None:
        self.call = call
        self.task: asyncio.Task[None] | None = None
        self.result: ToolResult | None = None
        self.outcome: e.Outcome = "ran"
        self.crash: BaseException | None = None
        """An exception that is not the call's to report, and must stop the run as a crash would."""
        self._run = run
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        self._started_at = 0.0
        self._duration_ms = 0.0
        self._cancel_message = "The tool was cancelled."

    def start(self) -> None:
        """Run the tool, in a task of its own."""
        loop = self._run.stop.loop
        self._started_at = perf_counter()
        self.task = loop.create_task(self._run_to_its_end())
        if self._timeout is not None:
            self._timer = loop.call_later(self._timeout, self._time_out)

    @abstractmethod
    def suspend(self) -> None:
        """Stop soon at a point that a resume goes on from, if this kind of call has such points."""

    @abstractmethod
    def abandon(self) -> None:
        """Leave the call as a crash would, since nothing more of it will be logged."""

    def give_up(self, reason: GiveUp) -> None:
        """End the call now, without its tool's result."""
        may_have_acted = self.task is not None or self.call.times_lost > 0 or self.call.failed_tries > 0
        event = give_up(self.call, reason, was_started=may_have_acted)
        self._end(event.result, event.outcome)
        self._cancel_tool()

    async def finish(self) -> list[e.Event]:
        """Clear up after a call that has ended, and give its `events`."""
        return self.events()

    def events(self) -> list[e.Event]:
        """Give the events that say how the call ended, which belong in one commit."""
        return [self._result_event()]

    @abstractmethod
    async def _call_tool(self) -> object:
        """Run the tool, and give what it returned."""

    def _is_a_crash(self, error: BaseException) -> bool:
        return not isinstance(error, Exception | SystemExit)

    def _leaves_it_in_doubt(self, error: BaseException) -> bool:
        return False

    def _result_event(self) -> e.AfterToolCallEvent:
        assert self.result is not None, "the call has ended"
        return e.AfterToolCallEvent(
            call=self.call.index,
            tool_use=self.call.tool_use,
            result=self.result,
            outcome=self.outcome,
            duration_ms=self._duration_ms,
        )

    async def _run_to_its_end(self) -> None:
        for observer in CALL_OBSERVERS:
            observer.in_tool_task(self._run.state, self.call)
        try:
            value = await self._call_tool()
        except asyncio.CancelledError:
            self._end_as_unknown()
        except (UnknownOutcomeError, NotDeliveredError) as error:
            self._end_without_an_answer(error)
        except KeyboardInterrupt as error:
            self._run.stop.note_keyboard_interrupt(error)
        except GeneratorExit:
            raise
        except BaseException as error:
            self._end_with_error(error)
        else:
            self._end_with_value(value)

    def _end_with_value(self, value: object) -> None:
        tool_use = self.call.tool_use
        try:
            result = to_result(tool_use, value)
        except ValueError as error:
            lost = error_result(tool_use, f"The call ran, but its result was lost. {error}")
            self._end(lost, "ran" if self.call.step is None else "unknown")  # so that a retry asks first
        else:
            self._end(result, "ran")

    def _end_with_error(self, error: BaseException) -> None:
        if self._is_a_crash(error) and self.result is None:
            self.crash = error
            self.on_end(self)
            return
        logger.debug("The tool %s raised", self.call.tool_use["name"], exc_info=error)
        if self.call.step is not None:
            self._run.step_errors[self.call.step.name] = error
        text = f"{type(error).__name__}: {safe_str(error)[:_MAX_ERROR_CHARACTERS]}".removesuffix(": ")
        if self._leaves_it_in_doubt(error):
            doubt = f"{text.removesuffix('.')}. An earlier try may have got further. {OUTCOME_UNKNOWN}"
            self._end(error_result(self.call.tool_use, doubt), "unknown")
        else:
            self._end(error_result(self.call.tool_use, text), "ran")

    def _end_without_an_answer(self, error: UnknownOutcomeError | NotDeliveredError) -> None:
        """A try that was turned away says nothing about those before it."""
        if isinstance(error, NotDeliveredError) and not self.call.failed_tries:
            self._end(error_result(self.call.tool_use, f"{error} The call did not run."), "ran")
        else:
            self._end(error_result(self.call.tool_use, f"{error} {OUTCOME_UNKNOWN}"), "unknown")

    def _end_as_unknown(self) -> None:
        self._end(error_result(self.call.tool_use, f"{self._cancel_message} {OUTCOME_UNKNOWN}"), "unknown")

    def _end(self, result: ToolResult, outcome: e.Outcome) -> None:
        if self.result is not None:
            return
        self.result = result
        self.outcome = outcome
        if self.task is not None:
            self._duration_ms = milliseconds_since(self._started_at)
        if self._timer is not None:
            self._timer.cancel()
        self.on_end(self)

    def _time_out(self) -> None:
        self._cancel_message = f"The call timed out after {self._timeout:g} seconds."
        self._cancel_tool()

    def _cancel_tool(self) -> None:
        if self.task is not None:
            self.task.cancel()


class PlainCall(RunningCall):
    """A call to a function or to an MCP server."""

    def __init__(
        self, call: ToolCall, run: RunContext, tool: RunnableTool, arguments: FrozenDict, key: str
    ) -> None:
        super().__init__(call, run, tool.timeout)
        self.writes = PendingWrites(run.values, call.index)
        self.waits_for: timedelta | None = None
        """How long it is to wait, if that was given as a duration."""
        self._tool = tool
        self._arguments = arguments
        self._reporter = Reporter(call.tool_use, run.outlet, run.stop.loop)
        self._marks: Marked | None = None
        self._has_raised = False
        self._wait: e.WaitStartedEvent | None = None  # what the log gets in place of its result
        self._context = ToolContext(
            key,
            run.state.session_id,
            AgentState(self.writes),
            run.invocation_state,
            labels=run.state.labels,
            metadata=run.state.current.opening.metadata,
            mode=run.mode,
            _report=self._reporter,
        )

    def suspend(self) -> None:
        """Let the tool finish, since it could not go on from half way."""

    def abandon(self) -> None:
        """Cancel the tool."""
        self.give_up(GiveUp.INTERRUPTED)

    def events(self) -> list[e.Event]:
        """Give its result or its wait, after its writes to the state if it ran to its end."""
        self._reporter.close()
        if self.outcome == "ran" or self._has_raised:
            writes = self.writes.take_events()
        else:
            self.writes.discard()
            writes = []
        if self._wait is not None:
            return [*writes, replace(self._wait, id=wait_id(self._run.state.seq + len(writes) + 1))]
        closing = self._result_event()
        if self._marks is not None and self.outcome == "ran":
            marks = self._marks
            closing = replace(
                closing,
                revealed=marks.revealed,
                keep_as=marks.keep_as,
                seen=marks.seen,
                lasting=marks.lasting,
            )
        return [*writes, closing]

    async def _call_tool(self) -> object:
        CURRENT_WRITES.set(self.writes)
        try:
            value = await self._tool.run(self._arguments, self._context, self.writes.publish)
        finally:
            if not self._context.cancelled:
                self.writes.publish()
        if type(value) is not Marked:
            return value
        self._marks = value
        return value.value

    def _end_with_value(self, value: object) -> None:
        if isinstance(value, Wait):
            schema = value.schema if isinstance(value, TypedWait) else None
            self._wait_instead(value.until, signal=value.signal, schema=schema)
            value = ""
        elif type(value) is ClientWait:
            signal = f"client-{os.urandom(8).hex()}"  # its own, so that no result can land on another call
            self._wait_instead(value.timeout, signal=signal, schema=CLIENT_RESULT_SCHEMA, client=True)
            value = ""
        super()._end_with_value(value)

    def _end_with_error(self, error: BaseException) -> None:
        self._has_raised = self.result is None
        self._plan_another_try(error)
        super()._end_with_error(error)

    def _leaves_it_in_doubt(self, error: BaseException) -> bool:
        """An error that another try might get past says nothing of an earlier try whose outcome was lost."""
        strategy = self._tool.retry_strategy
        was_in_doubt = self.call.has_a_try_in_doubt or self.call.times_lost > 0
        return was_in_doubt and strategy is not None and isinstance(error, strategy.on)

    def _end_without_an_answer(self, error: UnknownOutcomeError | NotDeliveredError) -> None:
        self._plan_another_try(ConnectionError(str(error)), in_doubt=isinstance(error, UnknownOutcomeError))
        super()._end_without_an_answer(error)

    def _plan_another_try(self, error: BaseException, *, in_doubt: bool = False) -> None:
        strategy = self._tool.retry_strategy
        attempt = self.call.failed_tries + 1
        if strategy is None or self._run.state.ending.is_broken_off:
            return
        if may_retry_tool(strategy, error, attempt):
            failure = Failure.of(error)
            delay = timedelta(seconds=backoff(strategy, failure, attempt, random.random()))
            self._wait_instead(delay, attempt=attempt, error=failure, in_doubt=in_doubt)

    def _wait_instead(self, until: datetime | timedelta | None, **details: Any) -> None:
        """Have the log get a wait in place of the result that follows, unless the call has ended already."""
        if self.result is None:
            call = self.call
            self.waits_for = until if isinstance(until, timedelta) else None
            deadline = moment_of(until, datetime.now(UTC))
            self._wait = e.WaitStartedEvent(
                call=call.index, tool_use=call.tool_use, id="", until=deadline, **details
            )

    def _time_out(self) -> None:
        super()._time_out()
        self._plan_another_try(TimeoutError(self._cancel_message), in_doubt=True)
        self._end_as_unknown()  # without waiting, since a tool can ignore being cancelled

    def _cancel_tool(self) -> None:
        self._context.cancelled = True
        self.writes.discard()
        super()._cancel_tool()
