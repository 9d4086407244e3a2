"""One call to a sub-agent, from its start until it ends, pauses or is suspended."""

from typing import Any

import msgspec
from msgspec.structs import replace

from elsai._concurrency.threads import in_io_thread
from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import without
from elsai.core.data.limits import DEFAULT_TURNS, LIMIT_NAMES, first_used_up
from elsai.core.data.metrics import Tally
from elsai.core.data.model import ANSWERED, ModelSpend, Usage
from elsai.core.data.policy import TopLevel
from elsai.core.data.verdicts import Answer
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.standing import place_of
from elsai.core.loop.stopping import StopRequest
from elsai.core.machine import DONE
from elsai.core.result import AgentResult, has_fallen_short
from elsai.core.state import State
from elsai.errors import ConfigError, StoreError, TakeoverError
from elsai.hooks._registry import HookContext, HookTable
from elsai.runtime.definition.caller import Caller
from elsai.runtime.definition.commands import IN_TIME, Command, Invoke, Resume
from elsai.runtime.effects.running_call import RunContext, RunningCall
from elsai.runtime.effects.subagent.copies import copies_for
from elsai.runtime.effects.subagent.limits import Share
from elsai.runtime.effects.subagent.lineage import ChildSession, Lineage
from elsai.runtime.effects.subagent.tool import AgentTool
from elsai.runtime.log.child_logs import child_log_of, is_of_an_earlier_try, tally_for
from elsai.runtime.output.items import Item
from elsai.tools._results import result_with

_MOMENT_SECONDS = 0.001
_BUDGET_NOUNS = {
    "limit_total_tokens": "token",
    "limit_output_tokens": "token",
    "limit_cost": "cost",
    "limit_seconds": "time",
}


class ChildCall(RunningCall):
    """A call that runs a sub-agent, or resumes it."""

    child_log: str

    def __init__(
        self, call: ToolCall, run: RunContext, tool: AgentTool, lineage: Lineage, key: str, hooks: HookTable
    ) -> None:
        super().__init__(call, run, tool.timeout)
        state = run.state
        self.child_log = child_log_of(call, state.session_id) if call.was_started else key
        self._share = Share(lineage.limits, key)
        self._caller = Caller(
            meter=self._share,
            home=lineage.kits.home,
            hooks=hooks,
            forward=self._forward,
            has_reader=run.outlet.has_reader and run.shows_sub_agents,
            is_taken_up_later=run.stop.is_taken_up_later,
            top_level=_as_seen_from_below(run.top_level, state, call),
        )
        self._tally = Tally()  # the child's, as of the end of its run
        self._tool = tool
        self._lineage = lineage
        self._parent = e.Parent(state.session_id, state.seq + 1)
        self._left = lineage.limits.left_by_the_log()
        self._child: ChildSession | None = None
        self._paused: State | None = None  # the child's, if it waits for a person, a time or a signal
        self._complaint: str | None = None  # about an answer that the child has refused
        self._should_suspend = False
        self._is_suspended = False

    def suspend(self) -> None:
        """Have the sub-agent stop at a point from which it can be resumed, if a resume would do that."""
        if self.result is None and self._tool.on_crash == "rerun":
            self._should_suspend = True
            if self._child is not None:
                self._child.request_stop(StopRequest.SUSPEND)

    def abandon(self) -> None:
        """Leave the sub-agent to be resumed."""
        self.suspend()

    async def finish(self) -> list[e.Event]:
        """Give its `events`. If those close the call, first end a sub-agent that has not ended by itself."""
        events = self.events()
        if events and isinstance(events[0], e.AfterToolCallEvent) and not self._has_closed_its_log():
            wakes = self.call.child_wakes
            child = await self._lineage.cancel(self._tool.open_child, self.child_log, self._run, wakes)
            return [with_spending_of(child, self.call, events[0])]
        return events

    def events(self) -> list[e.Event]:
        """Give the sub-agent's questions and waits, or the call's result with what it has spent."""
        if self._is_suspended and self.outcome == "ran":
            spend = self._spent_so_far()
            suspended = e.SubAgentSuspendedEvent(
                call=self.call.index, tool_use=self.call.tool_use, child=self.child_log, spend=spend
            )
            return [suspended] if spend else []
        if self._paused is not None and self.outcome == "ran":
            next_seq = self._run.state.seq + 1
            return copies_for(self.call, self._paused, next_seq, self._spent_so_far(), self._complaint)
        if self._child is None:
            return [self._result_event()]
        return [_with_spending(self._result_event(), self.child_log, self._tally)]

    def _has_closed_its_log(self) -> bool:
        state = None if self._child is None else self._child.loaded_state
        return state is not None and state.phase is DONE

    async def _call_tool(self) -> object:
        """Start or resume the sub-agent on its own log, and give the call's result."""
        if (sandbox := self._lineage.sandbox) is not None:
            await in_io_thread(sandbox.prepare_child, self.call, self._parent, self.child_log)
        child, context = self._lineage.open(self._tool.open_child, self.child_log, self._run)
        state = await in_io_thread(child.state)
        has_not_begun = not state.invocation or is_of_an_earlier_try(state, self.call)
        if has_not_begun and (used_up := first_used_up(self._left)) is not None:
            return _error(f"The {_BUDGET_NOUNS[used_up]} budget is spent, so the agent did not run.")
        if self._should_suspend:
            self._is_suspended = True
            return ""

        self._child = child
        self._tally = tally_for(state, self.call)
        try:
            command = replace(
                self._command_for(child, state, context),
                force=True,  # since only the parent's writer gets here
                caller=self._caller,
                payer=self._lineage.payer(),
                deliveries=self._lineage.deliveries,
                accepts_other_code=self._run.accepts_other_code,
                without_hooks=self._run.state.current.without_hooks,
            )
            result = await self._run_child(child, command, context)
        except TakeoverError as error:
            self._is_suspended = True
            self._run.stop.suspend_for(error)
            return ""
        except ConfigError as error:
            if not self._answers_for(state):
                raise
            self._paused = state
            self._complaint = str(error)
            return ""
        finally:
            if child.loaded_state is not None:
                self._tally = tally_for(child.loaded_state, self.call)
        return await self._value_of(result, child.state())

    async def _run_child(
        self, child: ChildSession, command: Command, context: HookContext
    ) -> AgentResult[Any]:
        """Run the command. If the child refuses its answers, it is woken without them."""
        try:
            return await child.run(command, context)
        except ConfigError as error:
            has_both = isinstance(command, Resume) and command.answers and command.wakes
            if isinstance(error, TakeoverError) or not has_both:
                raise
            self._complaint = str(error)
        return await child.run(replace(command, answers={}), context)

    def _command_for(self, child: ChildSession, state: State, context: HookContext) -> Command:
        """Give the child its command.

        | The child's log                                           | Command                    |
        | is empty                                                  | its prompt                 |
        | is unfinished, or has ended since this call was asked for | a resume, with what it got |
        | had answered before its step was retried                  | a resume, for that answer  |
        | had failed before then, or is a workflow's with steps     | a retry                    |
        | had ended in another way, as when a hook stopped it       | its prompt again           |
        """
        own_limits = child.definition.limits
        limits = {name: min(left, own_limits.get(name, left)) for name, left in self._left.items()}
        is_tried_again = is_of_an_earlier_try(state, self.call) and state.ending.stop_reason not in ANSWERED
        if is_tried_again and (has_fallen_short(state) or state.workflow is not None):
            fresh_limits = {name: own_limits.get(name) for name in LIMIT_NAMES} | limits
            if fresh_limits["turns"] is None and not child.definition.lifts_turns:
                del fresh_limits["turns"]
            return Resume(retry=True, limits=fresh_limits, parent=self._parent)
        if state.invocation and not is_tried_again:
            return Resume(answers=self._answers_for(state), answered_at=IN_TIME, wakes=self.call.child_wakes)
        if self.call.child_wakes and not (state.invocation or self.call.inherited):
            raise TakeoverError(
                f"A sub-agent is to be woken, whose log {self.child_log!r} is not in this store. "
                "Export and import that log too, or cancel this one."
            )

        prompt = self.call.tool_use["input"]["prompt"]
        invoke = Invoke.of(child.definition, context.agent.name, prompt, limits=limits)
        caller = self._run.state
        if not state.seq:  # else it keeps its labels, though the caller's may have changed
            changeable = without(caller.labels, caller.fixed_labels)
            invoke = replace(invoke, labels=caller.fixed_labels, changeable_labels=changeable)
        default_turns = caller.current.opening.default_turns or DEFAULT_TURNS
        return replace(invoke, parent=self._parent, default_turns=default_turns)

    def _answers_for(self, state: State) -> dict[str, Answer]:
        """Give the answers that the child has yet to get. Any that it refused is asked for again."""
        open_ids = {asked.id for asked in state.batch.interrupts()}
        open_ids -= {wake.id for wake in self.call.child_wakes}  # which have expired since
        open_ids -= {asked.child_interrupt for asked in self.call.interrupts}
        return {key: answer for key, answer in self.call.child_answers if key in open_ids}

    async def _value_of(self, result: AgentResult[Any], state: State) -> object:
        """Give what the parent's model is to see of the child's result, if that is its last."""
        if state.phase is not DONE:
            is_paused = bool(result.interrupts) or (bool(result.waits) and not self._should_suspend)
            self._paused = state if is_paused else None
            self._is_suspended = not is_paused
            if self._is_suspended:  # also if that was its own idea: the parent cannot go on without it
                self._run.stop.request_stop(StopRequest.SUSPEND)
            return ""
        if result.error is not None:
            return _error(str(result.error))
        if result.stop_reason == await self._share.admit():
            why = f"the {_BUDGET_NOUNS[result.stop_reason]} budget is spent"
            return _error(f"The agent stopped early ({result.stop_reason}): {why}. {result}".strip())
        is_a_step = self.call.step is not None
        if result.stop_reason not in ANSWERED and (is_a_step or result.stop_reason != "stopped"):
            return _error(f"The agent stopped early ({result.stop_reason}). {result}".strip())
        output = state.ending.output
        if output and is_a_step:
            return result_with(self.call.tool_use, msgspec.json.decode(output))
        return output or str(result)

    def _spent_so_far(self) -> tuple[ModelSpend, ...]:
        """Give what the sub-agent has spent, with those of its own that wait."""
        total = Tally()
        total.add(self._tally)
        if self._child is not None and self._child.loaded_state is not None:
            total.add(self._child.loaded_state.current.open_spending.tally())
        return spend_of(total)

    def _forward(self, item: Item) -> None:
        is_shown = self._run.shows_sub_agents or _is_progress(item)
        if is_shown and self.result is None:
            about = {"toolUseId": self.call.tool_use["toolUseId"], "session_id": self.child_log}
            self._run.outlet.put([{"child": about | {"item": item}}])

    def _is_a_crash(self, error: BaseException) -> bool:
        """A child whose store fails has crashed, and a resume of the parent takes it up."""
        return isinstance(error, StoreError) or super()._is_a_crash(error)

    def _time_out(self) -> None:
        """The time that it has waited for room under a limit is none of its own, so it gets that back."""
        waited = self._share.waits.take_seconds()
        if waited > _MOMENT_SECONDS:
            self._timer = self._run.stop.loop.call_later(waited, self._time_out)
        else:
            super()._time_out()

    def _cancel_tool(self) -> None:
        """The task ends as soon as the child has closed its log and its tokens are counted."""
        if self._child is not None and self._run.stop.is_out_of_time:
            self._child.run_out_of_time()
        elif self._child is not None:
            self._child.request_stop(StopRequest.CANCEL)
        super()._cancel_tool()


def _as_seen_from_below(top: TopLevel, state: State, call: ToolCall) -> TopLevel:
    """Give what the sub-agent of a call is to know of the top-level log."""
    if not top.path:  # this is that log
        top = replace(top, standing=state.standing, recorded=state.recorded)
    return replace(top, path=(*top.path, place_of(state, call)))


def _is_progress(item: Item) -> bool:
    return _is_progress(item["child"]["item"]) if "child" in item else "progress" in item


def with_spending_of(
    child: State | None, call: ToolCall, event: e.AfterToolCallEvent
) -> e.AfterToolCallEvent:
    """Add to a call's result what its sub-agent has spent, if that has begun and could be read."""
    if child is None or not child.invocation:
        return event
    return _with_spending(event, child.session_id, tally_for(child, call))


def _with_spending(event: e.AfterToolCallEvent, log: str, tally: Tally) -> e.AfterToolCallEvent:
    """Add a sub-agent's log, and what it has spent, to the result of its call."""
    usage = Usage(FrozenDict(tally.usage))
    return replace(event, child=log, usage=usage, spend=spend_of(tally), charged=tally.charged)


def spend_of(tally: Tally) -> tuple[ModelSpend, ...]:
    """Give an account as events carry it."""
    return tuple(
        ModelSpend(model_id, model.calls, Usage(FrozenDict(model.usage)), model.cost)
        for model_id, model in tally.models.items()
    )


def _error(text: str) -> dict[str, Any]:
    return {"status": "error", "content": [{"text": text}]}
