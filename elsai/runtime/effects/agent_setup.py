"""Setting up whoever answers, in the one way that a live run and a rehearsal share."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.policy import Policy, TopLevel
from elsai.core.data.revision import REVISION
from elsai.core.data.tool_names import own_names
from elsai.core.loop.stopping import StopRequest
from elsai.core.machine import DONE
from elsai.hooks._registry import HookContext
from elsai.runtime.definition.agent import Member
from elsai.runtime.definition.from_context import write_prompt
from elsai.runtime.definition.namesakes import is_the_same_tool
from elsai.runtime.definition.team import Team
from elsai.runtime.definition.toolbox import Toolbox, ToolSource
from elsai.runtime.effects.hook_runner import context_at
from elsai.runtime.effects.running_call import RunContext
from elsai.runtime.effects.tool_inputs import ToolInputs
from elsai.tools._output import OutputShape

if TYPE_CHECKING:
    from elsai.runtime.definition.log_tools import ReadLog
    from elsai.runtime.effects.workflow_run import WorkflowRun


class AgentSetup:
    """A member's tools, prompt and policy, and its workflow's function if it has one."""

    policy: Policy

    def __init__(
        self,
        team: Team,
        member: Member,
        context: HookContext,
        run: RunContext,
        output: OutputShape | None,
        read_log: "ReadLog",
        *,
        is_rehearsed: bool = False,
    ) -> None:
        state = run.state
        definition = member.definition
        self.definition = definition
        self.toolbox = Toolbox()
        self.inputs = ToolInputs(state, {}, team.may_have_tool)  # the tools come with `connect_tools`
        self.own_names: Mapping[str, str] = FrozenDict()
        """Those of its tools' names that a model does not know, each under the one that it does."""
        self.workflow: WorkflowRun | None = None
        if definition.workflow is not None:
            from elsai.runtime.effects import workflow_run  # most agents never need it

            self.workflow = workflow_run.WorkflowRun(
                definition.workflow, output, run, is_rehearsed=is_rehearsed
            )
            self.inputs.tools = self.workflow.tools
        revision = REVISION if state.phase is DONE else state.current.opening.revision
        self.transfers = team.transfer_tools(member, revision) if definition.handoffs else ()
        self._tool_source = ToolSource(definition, self.transfers, state, read_log)
        if not run.top_level.path:  # a sub-agent has its caller's
            run.top_level = TopLevel(partial(is_the_same_tool, team.first.definition))
        self._run = run
        self._context = context
        self._output = output
        self._has_written_prompt = False

    async def connect_tools(self) -> None:
        """Gather its tools. If a request to stop cuts this short, the run is only cancelled."""
        if self.workflow is None:
            with self._run.stop.scope(StopRequest.CALLER_GONE):
                self.use_tools(await self._tool_source.connect())

    def use_tools(self, toolbox: Toolbox) -> None:
        """Go on with these tools, unless it has a workflow, whose tools are its steps."""
        if self.workflow is None:
            self.toolbox = toolbox
            self.own_names = own_names(toolbox.tools)
            self.inputs.tools = toolbox.tools
            self.inputs.lacks_a_server = bool(toolbox.unavailable)

    def make_policy(self, *, needs_model: bool) -> None:
        """Work out what `decide` must know of it. A prompt that its function has written stays."""
        policy = self.toolbox.policy(self.definition, self._output, needs_model=needs_model)
        policy = replace(policy, top_level=self._run.top_level)
        if self.workflow is not None:
            policy = replace(policy, tools=self.workflow.rules)
        if self._has_written_prompt:
            policy = policy.with_prompt(self.policy.settings.system_prompt, self.policy.settings.briefing)
        self.policy = policy

    async def write_prompt_with(self, briefing: str | None) -> None:
        """Call its function for the system prompt, if it has one, and take this as its kits' briefing."""
        prompt = self.definition.system_prompt
        if callable(prompt):
            prompt = await write_prompt(prompt, context_at(self._run.state, self._context))
        self.policy = self.policy.with_prompt(prompt, briefing if self.definition.kits else None)
        self._has_written_prompt = True

    def abandon(self) -> None:
        """Leave whatever is still running as a crash would."""
        if self.workflow is not None:
            self.workflow.close()
