"""What an agent would do at each point of a recorded log, worked out without storing anything.

It uses the very code of a live run: `AgentSetup`, `decide`, `HookRunner` and `PlainCall`.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from copy import copy
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import frozen
from msgspec.structs import replace

from elsai.core import effects
from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.limits import NO_LIMITS, Limits, merge_limits
from elsai.core.data.model import Failure, ModelRequest, Settings, ToolSpec, to_exception
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.verdicts import Ruling
from elsai.core.decide import decide
from elsai.core.evolve import evolve
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.common import end_with_failure
from elsai.core.loop.model import settings_for
from elsai.core.loop.tools import decide_for_call
from elsai.core.loop.verdicts import on_verdict
from elsai.core.loop.workflow import current_steps, within_limits
from elsai.core.request import request_of
from elsai.core.state import State
from elsai.errors import TakeoverError
from elsai.hooks._registry import HookContext
from elsai.replay._stand_ins import RecordedInputs, settled_as_recorded, stand_ins_for_inherited
from elsai.runtime.definition.agent import AgentDefinition, Member
from elsai.runtime.definition.commands import Resume, output_of
from elsai.runtime.definition.from_context import with_live_objects
from elsai.runtime.definition.team import Team
from elsai.runtime.definition.toolbox import Toolbox
from elsai.runtime.effects.agent_setup import AgentSetup
from elsai.runtime.effects.hook_runner import HookRunner, context_at
from elsai.runtime.effects.running_call import PlainCall, RunContext
from elsai.runtime.effects.tool_inputs import ToolInputs
from elsai.runtime.log.state_writes import SharedValues
from elsai.runtime.output.outlet import outlet_to_nowhere
from elsai.runtime.session import Session
from elsai.runtime.stop import StopSignal
from elsai.tools._tool import BaseTool, RunnableTool

if TYPE_CHECKING:
    from elsai.runtime.definition.log_tools import ReadLog


_ToolsKey: TypeAlias = tuple[AgentDefinition, tuple[str, ...]]


@frozen
class Rehearsed:
    """The events that hooks or a tool would add, and the keys of the state that they would `update`.

    If a tool would wait for a duration, and not until a moment, that is `waits_for`.
    """

    events: list[e.Event]
    updated_keys: set[str]
    waits_for: timedelta | None = None


class _RecordedTool(BaseTool):
    """Stands in for a tool that a server offered in the log, and does not offer now."""

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        return arguments


class Rehearsal:
    """An agent, placed at one point of a recorded log. `advance` moves it on."""

    _member: Member
    _agent: AgentSetup
    _connected: Toolbox
    """What the member's servers offer today. `follow_servers` may give it other tools than those."""

    def __init__(self, state: State, team: Team, context: HookContext, read_log: "ReadLog") -> None:
        self.state = state
        self._team = team
        self._read_log = read_log
        self._toolboxes: dict[_ToolsKey, Toolbox] = {}
        self._prompt_failure: Failure | None = None
        self._given_context = context
        self._first_agents_context = context
        self._context = context
        self._has_caught_up = False
        self._stop = StopSignal()

    @property
    def _tools(self) -> Mapping[str, BaseTool]:
        return self._agent.inputs.tools

    async def set_up(self) -> None:
        """Set up the member who is answering at this point. Its servers are asked only once."""
        self._member = self._team.member(self.state.active) or self._team.first
        has_own_type = "output_type" in self.state.current.opening.per_call
        output = None if has_own_type else output_of(Resume(), self._team.first.definition, self.state)
        run = self._run_context()
        self._agent = AgentSetup(
            self._team, self._member, self._context, run, output, self._read_log, is_rehearsed=True
        )
        self._has_caught_up = False
        key = _tools_key(self._agent)
        if key not in self._toolboxes:
            await self._agent.connect_tools()
            self._toolboxes[key] = self._agent.toolbox
        self._connected = self._toolboxes[key]
        self._use(self._connected)

    def _use(self, toolbox: Toolbox) -> None:
        self._agent.use_tools(toolbox)
        self._agent.make_policy(needs_model=False)

    def close(self) -> None:
        """Cancel the workflow's function, if it is running."""
        self._agent.abandon()

    async def advance(self, event: e.Event) -> None:
        """Fold in the next recorded event. At a new run or a handoff, set the agent up anew."""
        evolve(self.state, self._with_todays_limits(event))
        begins_a_run = isinstance(event, e.BeforeInvocationEvent | e.ResumedEvent)
        if begins_a_run:
            self._first_agents_context = await self._with_objects_of(self._team.first, self._given_context)
        if begins_a_run or isinstance(event, e.HandoffEvent):
            self._context = self._first_agents_context
            member = self._team.member(self.state.active)
            if member is not None and member is not self._team.first:
                self._context = await self._with_objects_of(member, self._context)

        goes_on = isinstance(event, e.ResumedEvent | e.ForkedEvent)
        if goes_on and self._agent.workflow is not None:
            return  # its function is already at this point, and would have to retrace the whole log
        if goes_on or isinstance(event, e.BeforeInvocationEvent | e.HandoffEvent):
            await self._set_up_again()

    async def _set_up_again(self) -> None:
        """A member that goes on answering keeps the tools that its servers had come to offer."""
        before = self._agent
        before.abandon()
        self._prompt_failure = None
        await self.set_up()
        if _tools_key(self._agent) == _tools_key(before):
            self._use(before.toolbox)

    async def _with_objects_of(self, member: Member, context: HookContext) -> HookContext:
        build = member.definition.invocation_state
        return context if build is None else await with_live_objects(build, context_at(self.state, context))

    @property
    def is_workflow_due(self) -> bool:
        """Whether a run would now have the workflow's function go on."""
        return self._agent.workflow is not None and isinstance(
            self.next_step(None, None), effects.RunWorkflow
        )

    async def run_workflow(self) -> e.Event:
        """Give what the workflow's function does next."""
        assert self._agent.workflow is not None, "a log of another kind has diverged at its opening"
        try:
            await self._agent.workflow.catch_up()
        except TakeoverError as error:
            return end_with_failure(Failure.of(error))
        self._has_caught_up = True
        return within_limits(self.state, self._agent.workflow.next_event())

    async def find_the_targets(self) -> None:
        """In a fork that begins within a batch of steps, run the function up to there."""
        if not self._has_caught_up and self._agent.workflow is not None and current_steps(self.state):
            await self.run_workflow()

    def _run_context(self) -> RunContext:
        values = SharedValues(self.state)
        return RunContext(values, self._context, self._stop, outlet_to_nowhere())

    def _hook_runner(self, subject: e.Event, recorded: tuple[Ruling, ...]) -> HookRunner:
        team = self._team
        if inherited := stand_ins_for_inherited(subject, recorded):
            team = copy(team)
            team.inherited_hooks = inherited
        values = SharedValues(self.state)
        return HookRunner(team, self._member, self._context, values, self._stop)

    @property
    def is_prompt_due(self) -> bool:
        """Whether a run would now call the function for the system prompt."""
        if not self._agent.policy.is_prompt_unwritten or self.state.current.has_settings:
            return False
        return isinstance(self.next_step(None, None), effects.WritePrompt)

    async def write_prompt(self, recorded: e.Event) -> None:
        """Call that function. A briefing came from the store, so it is that of the recorded model call."""
        own_settings = recorded.settings if isinstance(recorded, e.BeforeModelCallEvent) else None
        settings = own_settings or self.state.settings
        try:
            await self._agent.write_prompt_with(None if settings is None else settings.briefing)
        except Exception as error:
            self._prompt_failure = Failure.of(error)

    def settings(self) -> Settings:
        """Give the settings that the agent would send now, apart from its model."""
        return settings_for(self.state, self._agent.policy)

    async def todays_request(self, event: e.BeforeModelCallEvent) -> ModelRequest | None:
        """Fold in a recorded call with today's settings, and give what today's agent would send for it.

        That is `None` if a hook would stop the call. What a hook or the prompt's function raises is raised.
        """
        if self._agent.policy.is_prompt_unwritten and not self.state.current.has_settings:
            await self.write_prompt(event)
        if self._prompt_failure is not None:
            raise to_exception(self._prompt_failure)
        evolve(self.state, replace(event, settings=self.settings()))
        verdicts = (await self.run_hooks(event)).events[:1]

        state = _copy_for_a_verdict(self.state)
        if "output_type" not in state.current.opening.per_call:
            output = self._team.first.definition.output
            schema = None if output is None else output.schema
            state.current.opening = replace(state.current.opening, output_schema=schema)
        for verdict in verdicts:
            assert isinstance(verdict, e.VerdictEvent), "it comes before the writes"
            if verdict.error is not None:
                raise to_exception(verdict.error)
            on_verdict(state, verdict)
        return None if state.current.model_call is None else request_of(state)

    @property
    def answering(self) -> AgentDefinition:
        """The member of the team who is answering at this point."""
        return self._agent.definition

    @property
    def invocation_state(self) -> dict[str, Any]:
        """The live objects that its tools and sub-agents would get at this point."""
        return self._context.invocation_state

    @property
    def tool_names(self) -> Iterable[str]:
        """The names of today's tools."""
        return self._tools.keys()

    def tool_named(self, key: str) -> BaseTool | None:
        """Give today's tool of this name, or in a workflow the target of this step."""
        return self._tools.get(key)

    def _with_todays_limits(self, event: e.Event) -> e.Event:
        """An invocation is held to today's limits, under its call's own, and so is a member."""
        if isinstance(event, e.HandoffEvent):
            limits, lifts_turns = self._limits_of(event.to, self.state.current.revision)
            return replace(event, limits=limits, lifts_turns=lifts_turns)
        if not isinstance(event, e.BeforeInvocationEvent):
            return event
        first = self._team.first.definition
        own_limits = e.own_limits_of(event)
        active_limits, active_lifts_turns = self._limits_of(event.active, event.revision)
        return replace(
            event,
            limits=merge_limits(first.limits, own_limits),
            lifts_turns=event.lifts_turns if "turns" in own_limits else first.lifts_turns,
            active_limits=active_limits,
            active_lifts_turns=active_lifts_turns,
        )

    def _limits_of(self, name: str | None, revision: int) -> tuple[Limits, bool]:
        """Give today's limits of a member, unless the log is of a revision that did not use those."""
        member = self._team.member(name)
        if member is None or revision == FIRST_REVISION:
            return NO_LIMITS, False
        return self._team.own_limits(member)

    def follow_servers(self, before: Settings | None, after: Settings) -> list[str]:
        """Take as recorded a change in the tools of MCP servers. Give the names of those that it brings.

        Such a change comes of calls that are not made again here, or of an optional server that was down,
        then or now.
        """
        outages = self._connected.unavailable + after.unavailable + self._agent.toolbox.unavailable
        has_changed = before is not None and self._served_in(before) != self._served_in(after)
        if not (self._agent.definition.has_toolsets and (outages or has_changed)):
            return []
        connected = self._connected
        stay = {name: tool for name, tool in connected.tools.items() if name not in connected.served}
        deferred = {name: tool for name, tool in connected.tools.items() if tool.defer}
        for name in self.state.shown.revealed:
            deferred.pop(name, None)
        tools = {spec.name: stay.get(spec.name) or self._served_tool(spec) for spec in after.tools}
        instructions = after.instructions if outages else connected.instructions
        toolbox = Toolbox(tools | stay | deferred, instructions, connected.served, after.unavailable)
        self._use(toolbox)
        return [name for name, tool in tools.items() if isinstance(tool, _RecordedTool)]

    def _served_in(self, settings: Settings) -> list[ToolSpec]:
        """List the tools that came from servers, apart from those that are deferred today."""
        connected = self._connected

        def is_served(spec: ToolSpec) -> bool:
            today = connected.tools.get(spec.name)
            return today is None or (spec.name in connected.served and not today.defer)

        return list(filter(is_served, settings.tools))

    def _served_tool(self, spec: ToolSpec) -> BaseTool:
        today = self._connected.tools.get(spec.name)
        if today is not None and today.spec == spec:
            return today
        was_revealed = spec.name in self.state.shown.revealed
        return _RecordedTool(spec.name, spec.description, spec.input_schema, defer=was_revealed)

    def knows_only_the_spec_of(self, call: ToolCall) -> bool:
        """Whether a call is to a tool that `follow_servers` brought, so that its rules are not known."""
        return isinstance(self._tools.get(call.tool_key), _RecordedTool)

    def next_step(self, call: ToolCall | None, model: str | None) -> effects.Step:
        """Give what `decide` would, as if the agent's model had this name.

        With a `call`, give the next step of that one, so that the order within a batch does not matter.
        """
        if self._prompt_failure is not None:
            return end_with_failure(self._prompt_failure)
        policy = self._agent.policy
        if model is not None:
            settings = replace(policy.settings, model=model)
            policy = replace(policy, settings=settings, summary_model=model)
        try:
            return decide(self.state, policy) if call is None else decide_for_call(self.state, policy, call)
        except Exception as error:
            return end_with_failure(Failure.of(error))

    def has_tool(self, call: ToolCall) -> bool:
        """Whether the agent has the tool of a call."""
        return call.tool_key in self._tools

    def check_call(self, call: ToolCall, recorded: e.Event) -> e.Event:
        """Give the event that validating a call would."""
        return self._inputs_as_recorded(recorded).check(call)

    async def run_hooks(self, recorded: e.Event) -> Rehearsed:
        """Run the hooks of the event that awaits a verdict. `recorded` is what the log has next."""
        subject = self.state.awaiting_verdict
        if subject is None:
            return Rehearsed([], set())
        runner = self._hook_runner(subject, _rulings_in(recorded))
        if not runner.has_pending_hooks:
            return Rehearsed([], set())
        inputs = self._inputs_as_recorded(subject, recorded)
        inputs.lacks_a_server = bool(self._connected.unavailable or self._agent.toolbox.unavailable)
        events = await runner.run(subject, inputs)
        self._raise_if_stopped()
        had_another_rule = self.state.current.revision == FIRST_REVISION
        match subject, events, recorded:
            case e.BeforeToolCallEvent(), [e.VerdictEvent() as today, *_], e.VerdictEvent() if (
                had_another_rule
            ):
                events[0] = settled_as_recorded(today, recorded, runner.table[e.BeforeToolCallEvent])
        return Rehearsed(events, runner.updated_keys)

    async def run_tool(self, call: ToolCall) -> Rehearsed | None:
        """Really run a call's tool. Give `None` for a sub-agent or a kit, which need a model or a store.

        A try that fails gets its next at once, if its tool's strategy allows one.
        """
        tool = self._tools[call.tool_key]
        if not isinstance(tool, RunnableTool) or tool.kit_name is not None:
            return None
        tool, arguments = ToolInputs(self.state, self._tools, self._team.may_have_tool).to_run(call, tool)
        key = f"verify-{os.urandom(12).hex()}"
        while True:
            tried = await _try(PlainCall(call, self._run_context(), tool, arguments, key))
            ending = tried.events[-1]
            if not isinstance(ending, e.WaitStartedEvent) or ending.error is None:
                return tried
            call = replace(call, failed_tries=call.failed_tries + 1)

    def _raise_if_stopped(self) -> None:
        """In a live run, Ctrl-C in a hook becomes a cancel. Here there is no invocation to cancel."""
        if self._stop.request:
            raise self._stop.keyboard_interrupt or asyncio.CancelledError

    def _inputs_as_recorded(self, *recorded: e.Event) -> ToolInputs:
        return RecordedInputs(self.state, self._tools, self._team, *recorded)


@asynccontextmanager
async def rehearse(
    session: Session, context: HookContext, events: Sequence[e.Event]
) -> AsyncIterator[Rehearsal]:
    """Put a session's agent at the start of a recorded log. Meanwhile its hooks cannot reach the real one."""
    state = State()
    with session.rehearsing(state):
        context = session.with_its_mode(context)
        rehearsal = Rehearsal(state, session.team(), context, lambda after: islice(events, after, state.seq))
        await rehearsal.set_up()
        with closing(rehearsal):
            yield rehearsal


async def _try(running: PlainCall) -> Rehearsed:
    ended = asyncio.Event()
    running.on_end = lambda _: ended.set()
    running.start()
    await ended.wait()
    if running.crash is not None:
        raise running.crash
    return Rehearsed(running.events(), running.writes.updated_keys, running.waits_for)


def _tools_key(agent: AgentSetup) -> _ToolsKey:
    """Give what decides an agent's tools. The names of its transfers depend on the revision."""
    return agent.definition, tuple(tool.name for tool in agent.transfers)


def _copy_for_a_verdict(state: State) -> State:
    """Copy as much as a verdict on a model call can change, so that the recorded one can still follow."""
    other = copy(state)
    other.current = replace(state.current, pending_messages=copy(state.current.pending_messages))
    other.model = copy(state.model)
    other.ending = copy(state.ending)
    other.shown = replace(state.shown, added_prompts=copy(state.shown.added_prompts))
    return other


def _rulings_in(event: e.Event) -> tuple[Ruling, ...]:
    return event.rulings if isinstance(event, e.VerdictEvent) else ()
