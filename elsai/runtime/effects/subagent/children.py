"""A run's sub-agents: making their calls, and ending those that a call leaves paused or cut off."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.metrics import Tally
from elsai.core.data.verdicts import Replace
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.steps import is_an_agents
from elsai.core.state import State
from elsai.hooks._registry import HookContext, HookTable
from elsai.runtime.effects.running_call import RunContext
from elsai.runtime.effects.subagent.lineage import Lineage
from elsai.runtime.effects.subagent.tool import AgentTool
from elsai.runtime.log.child_logs import child_log_of, spending_so_far, tally_for
from elsai.tools._tool import BaseTool

if TYPE_CHECKING:
    from elsai.runtime.effects.inherited_hooks import HookLender
    from elsai.runtime.effects.subagent.call import ChildCall


class Children:
    """The sub-agents of one run. `tools` are the agent's own, by each call's `tool_key`.

    They may be lent its `own_hooks`, which get the `context`, and those that it has inherited itself.
    """

    def __init__(
        self,
        run: RunContext,
        lineage: Lineage,
        tools: Mapping[str, BaseTool],
        own_hooks: HookTable,
        inherited_hooks: HookTable,
        context: HookContext,
    ) -> None:
        self.lender: HookLender | None = None
        """It is made for the first sub-agent, since most runs have none."""
        self._own_hooks = own_hooks
        self._inherited_hooks = inherited_hooks
        self._context = context
        self._run = run
        self._lineage = lineage
        self._store = lineage.store
        self._limits = lineage.limits
        self._tools = tools

    def make_call(
        self, call: ToolCall, tool: AgentTool, key: str, on_writes: Callable[[], None]
    ) -> "ChildCall":
        """Get a call to a sub-agent ready. Its `ToolStartedEvent` must be appended next.

        `on_writes` is called when a lent hook has written to the state, for this run to log.
        """
        from elsai.runtime.effects.inherited_hooks import HookLender
        from elsai.runtime.effects.subagent.call import ChildCall

        if self.lender is None:
            self.lender = HookLender(self._own_hooks, self._inherited_hooks, self._context, self._run.values)
        self.lender.on_waiting = on_writes
        hooks = self.lender.hooks_for(call.index, with_own=tool.inherit_hooks)
        return ChildCall(call, self._run, tool, self._lineage, key, hooks)

    def may_have_child(self, call: ToolCall) -> bool:
        """Whether a call may have started a sub-agent. A stored start may lack its `child`."""
        if not call.was_started:
            return False
        if call.step is not None:
            return is_an_agents(call)
        tool = self._tools.get(call.tool_key)
        return call.child is not None or tool is None or isinstance(tool, AgentTool)

    async def end_child(self, event: e.AfterToolCallEvent) -> e.AfterToolCallEvent:
        """Cancel the sub-agent that a call leaves paused or cut off, and add its spending to the event."""
        from elsai.runtime.effects.subagent.call import with_spending_of

        call = self._run.state.batch.calls[event.call]
        return with_spending_of(await self.cancel_child(call), call, event)

    def hand_over_to_the_log(self, call: ToolCall) -> None:
        """Stop counting what a call has spent, as the event that counts it is about to be appended."""
        self._limits.hand_over_to_the_log(call)

    async def with_dropped_spending(self, answer: e.AnswerEvent) -> e.AnswerEvent:
        """If an answer starts a sub-agent's call over, add what the first one has spent."""
        from elsai.runtime.effects.subagent.call import spend_of

        state = self._run.state
        call = state.batch.calls[answer.call]
        is_for_the_child = any(asked.id == answer.id and asked.child_interrupt for asked in call.interrupts)
        if is_for_the_child or not (isinstance(answer.answer, Replace) and self.may_have_child(call)):
            return answer
        tally = await self._run.stop.call_store(
            self._store, lambda: spending_so_far(call, state, self._store)
        )
        self._limits.hand_over_to_the_log(call)
        log = child_log_of(call, state.session_id)
        return replace(answer, child=log, spend=spend_of(tally), charged=tally.charged)

    async def cancel_child(self, call: ToolCall) -> State | None:
        """Cancel a call's sub-agent, which is not running, and give its state if that could be read."""
        tool = self._tools.get(call.tool_key)
        log = child_log_of(call, self._run.state.session_id)
        open_child = tool.open_child if isinstance(tool, AgentTool) else self._lineage.open_unknown
        return await self._lineage.cancel(open_child, log, self._run, call.child_wakes)

    async def end_those_set_aside(self, ending: e.AfterInvocationEvent) -> e.AfterInvocationEvent:
        """Cancel the sub-agents of steps that changed code has not asked for, and add what they spent."""
        from elsai.runtime.effects.subagent.call import spend_of

        progress = self._run.state.workflow
        tally = Tally()
        for call in [] if progress is None else list(progress.unfinished.values()):
            if call.may_have_acted and is_an_agents(call) and (child := await self.cancel_child(call)):
                tally.add(tally_for(child, call))
        return replace(ending, spend=spend_of(tally), charged=tally.charged)
