"""The steps of a run that concern its tool calls: waiting for them, and recording how each has ended.

A call that is not running may still have a sub-agent, which is paused or was cut off. Whatever closes such a
call, or starts it over, ends that sub-agent too and logs what it has spent.
"""

import asyncio
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

from elsai.core import events as e
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.repeats import recorded_for, writes_to_repeat
from elsai.core.loop.stopping import StopRequest
from elsai.core.loop.tools import GiveUp
from elsai.runtime.effects.active_agent import ActiveAgent
from elsai.runtime.effects.recorder import Recorder
from elsai.runtime.effects.running_call import RunContext
from elsai.runtime.log.child_logs import require_child_logs
from elsai.runtime.log.question_ids import ending_for_ids, with_id_ending
from elsai.runtime.log.state_writes import PendingWrites
from elsai.runtime.output.committer import Committer
from elsai.stores import Store

if TYPE_CHECKING:
    from elsai.runtime.effects.inherited_hooks import WritesToLog


class CallSteps:
    """Takes those steps for the agent that is answering."""

    def __init__(
        self, agent: ActiveAgent, recorder: Recorder, committer: Committer, run: RunContext, store: Store
    ) -> None:
        self.may_have_changed_tools = False
        """Whether a call has run that may have changed the tools of a server."""
        self._has_toolsets = agent.definition.has_toolsets
        self._agent = agent
        self._values = run.values
        self._tool_runner = agent.tool_runner
        self._children = agent.children
        self._recorder = recorder
        self._committer = committer
        self._state = run.state
        self._stop = run.stop
        self._store = store
        self._id_ending: str | None = None  # looked up at the first question

    async def await_next(self) -> None:
        """Start the calls that are prepared, wait for one to finish, and record all that have."""
        tool_runner = self._tool_runner
        if self._state.ending.error is not None:
            tool_runner.skip_prepared(GiveUp.FAILED)
        if not tool_runner.finished:
            await self._committer.commit_before_effect()
            if self._stop.request >= StopRequest.CALLER_GONE:
                return
            tool_runner.start_prepared()
            self.may_have_changed_tools = self._has_toolsets
            with self._stop.scope(StopRequest.CALLER_GONE):
                await tool_runner.wait()
        await self.record_finished()

    async def record_finished(self) -> None:
        """Record the results, or the questions and waits, of the calls that have ended."""
        if self._children.lender is not None:
            await self._record_writes_of_lent_hooks(self._children.lender.waiting)
        if self._agent.kits.waiting:
            await self._agent.kits.record_waiting_events(self._recorder.record_and_commit)
        while self._tool_runner.finished:
            running = self._tool_runner.take_finished()
            events = await running.finish()
            if events and type(events[-1]) is e.AfterToolCallEvent:
                self._children.hand_over_to_the_log(running.call)
            asks = e.InterruptEvent in map(type, events)
            await (self.ask(*events) if asks else self._recorder.record(*events))

    async def ask(self, *questions: e.Event) -> None:
        """Record questions, under ids that no earlier log of this name can have had."""
        if self._id_ending is None:
            look_up = partial(ending_for_ids, self._store, self._state.session_id)
            self._id_ending = await self._stop.call_store(self._store, look_up)
        await self._recorder.record(*(with_id_ending(each, self._id_ending) for each in questions))

    async def require_answerable(self, answers: Sequence[e.AnswerEvent]) -> None:
        """Refuse answers for a sub-agent whose log is gone."""
        await self._stop.call_store(
            self._store, partial(require_child_logs, answers, self._state, self._store)
        )

    async def record_answer(self, answer: e.AnswerEvent) -> None:
        """Record an answer. One that edits a call starts it over, so the sub-agent that it had is ended."""
        call = self._state.batch.calls[answer.call]
        as_it_was = copy(call)
        answer = await self._children.with_dropped_spending(answer)
        await self._recorder.record(answer)
        if self._children.may_have_child(as_it_was) and not call.was_started:
            await self._committer.commit()
            await self._children.cancel_child(as_it_was)

    async def close(self, event: e.AfterToolCallEvent) -> None:
        """Record the result of a call that is not running, and first end the sub-agent that it may have."""
        call = self._state.batch.calls[event.call]
        if self._children.may_have_child(call):
            await self._committer.commit()
            event = await self._children.end_child(event)
        self._children.hand_over_to_the_log(call)
        if event.outcome == "ran" and self._state.ending.is_broken_off:
            await self._recorder.record_or_withhold(event)
        elif event.outcome == "recorded":
            await self._recorder.record(*self._recorded_writes_of(call), event)
        else:
            await self._recorder.record(event)
        if event.outcome == "invalid":
            await asyncio.sleep(0)  # refusing an input can take a while, and other sessions share the loop

    async def close_those_set_aside(self, ending: e.AfterInvocationEvent) -> e.AfterInvocationEvent:
        """End what is left of a workflow's steps that changed code has dropped, and add what they spent."""
        return ending if self._state.workflow is None else await self._children.end_those_set_aside(ending)

    def _recorded_writes_of(self, call: ToolCall) -> list[e.StateChangedEvent]:
        """Write to the state again what the discarded call did, unless something newer is there."""
        earlier = recorded_for(call, self._state, self._agent.policy)
        assert earlier is not None, "that is where its result is from"
        writes = PendingWrites(self._values, call.index)
        for key, value in writes_to_repeat(earlier, self._state, self._agent.policy, writes.read).items():
            writes.write(key, value)
        return writes.take_events()

    async def _record_writes_of_lent_hooks(self, waiting: "list[WritesToLog]") -> None:
        while waiting:
            writes, done = waiting[0]
            await self._recorder.note_that_hooks_finished()  # so that `verify` shows them the state they saw
            await self._recorder.record(*writes.take_events())
            await self._committer.commit()
            del waiting[0]
            if not done.done():
                done.set_result(True)
