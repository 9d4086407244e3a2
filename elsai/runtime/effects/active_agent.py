"""The agent that is answering, set up for one run. A handoff makes another."""

import logging
from functools import partial

from msgspec.structs import replace

from elsai.core import effects
from elsai.core import events as e
from elsai.errors import ElsaiError
from elsai.hooks._registry import HookContext
from elsai.models._pricing import Pricing
from elsai.runtime.definition.agent import Member
from elsai.runtime.definition.team import Team
from elsai.runtime.effects.agent_setup import AgentSetup
from elsai.runtime.effects.hook_runner import HookRunner
from elsai.runtime.effects.running_call import RunContext
from elsai.runtime.effects.stream_guards import StreamGuards
from elsai.runtime.effects.subagent.children import Children
from elsai.runtime.effects.subagent.lineage import Lineage
from elsai.runtime.effects.tool_runner import ToolRunner
from elsai.tools._output import OutputShape

logger = logging.getLogger("elsai")


class ActiveAgent(AgentSetup):
    """A member that is set up, with what only a live run needs: hooks, prices, calls and sub-agents."""

    def __init__(
        self,
        team: Team,
        member: Member,
        context: HookContext,
        run: RunContext,
        lineage: Lineage,
        output: OutputShape | None,
    ) -> None:
        super().__init__(
            team, member, context, run, output, partial(lineage.store.read, run.state.session_id)
        )
        definition = member.definition
        if member is not team.first:
            lineage = replace(lineage, prices={**definition.prices, **lineage.prices})
        self.pricing = Pricing(lineage.prices)
        self.hook_runner = HookRunner(team, member, context, run.values, run.stop)
        self.stream_guards = StreamGuards.of(team, member, run.outlet)
        run.shows_sub_agents = self.stream_guards.shows_sub_agents
        own_tools = definition.own_tools() if self.workflow is None else self.workflow.tools
        self.children = Children(
            run, lineage, own_tools, self.hook_runner.own_hooks, team.inherited_hooks, context
        )
        self.tool_runner = ToolRunner(run, self.inputs, self.children, lineage.sandbox, lineage.kits)
        self.kits = lineage.kits

    async def write_prompt(self) -> None:
        """Write the parts of the system prompt that are each invocation's own."""
        await self.write_prompt_with(await self.kits.briefing_by(self.definition.kits))

    async def follow_toolsets(self) -> None:
        """Take up the tools that servers have now, which a batch of calls may have changed."""
        before = self.toolbox
        try:
            await self.connect_tools()
        except ElsaiError as error:  # such as a new tool whose name is taken
            logger.warning("Log %r goes on with the tools that it had. %s", self._run.state.session_id, error)
        if self.toolbox != before:
            self.make_policy(needs_model=True)

    def check_or_prepare(self, step: effects.CheckCall | effects.StartCall) -> e.Event:
        """Give a call's next event. If the agent that has resumed it lacks its tool, a check says so."""
        call = self._run.state.batch.calls[step.call]
        if type(step) is effects.StartCall and (tool := self.inputs.tools.get(call.tool_key)) is not None:
            return self.tool_runner.prepare(call, tool, step.approved_by)
        return self.inputs.check(call)

    def abandon(self) -> None:
        """Leave whatever is still running as a crash would."""
        self.tool_runner.abandon()
        super().abandon()
