"""What a session can be asked to run, and the events that each command begins with."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from elsai.core import events as e
from elsai.core import orders
from elsai.core.data.frozen import FrozenDict, escape_surrogates
from elsai.core.data.labels import NO_LABELS
from elsai.core.data.limits import DEFAULT_TURNS, LIMIT_NAMES, Limits, lifts_turns, merge_limits
from elsai.core.data.messages import LoggedMessage, text_message
from elsai.core.data.options import freeze_metadata, optional_dict, optional_list
from elsai.core.data.prompts import freeze_prompt
from elsai.core.data.revision import REVISION
from elsai.core.data.signals import Wake
from elsai.core.loop.invocation import check_something_to_answer
from elsai.core.machine import DONE
from elsai.core.orders import Taken
from elsai.core.result import has_fallen_short, status_of
from elsai.core.state import State
from elsai.errors import ConfigError, TakeoverError, UnfinishedError
from elsai.runtime.definition.agent import AgentDefinition
from elsai.runtime.definition.caller import Caller, Payer
from elsai.runtime.definition.guards import added_guards, guards_of, require_guards
from elsai.runtime.definition.team import Team
from elsai.runtime.delivery.subscriber import Deliveries
from elsai.runtime.marks import with_key, without_marks
from elsai.tools._output import OutputShape

IN_TIME = datetime.min.replace(tzinfo=UTC)
"""An `answered_at` before every deadline, for answers that a calling agent or an eval has accepted."""

_GO_ON = "Go on from where you stopped."

logger = logging.getLogger("elsai")


class _Conditions(Struct, frozen=True, kw_only=True):
    """How a command takes the log."""

    force: bool = False
    """Whether to take it from a writer that lives."""
    accepts_other_code: bool = False
    """Whether a workflow may be taken over by one of another name, in a sub-agent too."""
    without_hooks: tuple[str, ...] = ()
    """The names of the logged guards that the agent, or a sub-agent, may lack."""
    has_invocation_state: bool = False
    """Whether the call has passed an `invocation_state`. For a resume, an empty one counts."""
    expected_seq: int | None = None
    """Act only if the log is free, and still ends at this event. Else raise `ConflictError`."""
    order: Taken | None = None
    """What it carries out, which the commit that logs it then settles."""
    served_as: str | None = None
    """The agent's name, if a worker runs it. Another worker then goes on with it after a crash."""
    caller: Caller | None = None
    """The run whose sub-agent this is."""
    payer: Payer | None = None
    """That run's budgets and prices."""
    wakes: tuple[Wake, ...] = ()
    """The waits and questions that whoever decides for this log has ended: its caller, or an eval."""
    deliveries: Deliveries | None = None
    """Those of the run that has called it, if any. Once it has begun, they include its own."""
    on_opened: Callable[[], Awaitable[None]] | None = None
    """Awaited once the prompt, or the resume with its answers, is committed."""

    @property
    def is_taken_up_later(self) -> bool:
        """Whether a worker runs it, or the agent that has called it."""
        return self.served_as is not None or (self.caller is not None and self.caller.is_taken_up_later)

    @property
    def is_under_callers_budget(self) -> bool:
        """Whether a budget of a run that has called it holds."""
        return self.payer is not None and bool(self.payer.allowances)


class Invoke(_Conditions, frozen=True, kw_only=True):
    """Begin an invocation."""

    messages: tuple[LoggedMessage, ...]
    limits: Limits
    lifts_turns: bool = False
    default_turns: int = DEFAULT_TURNS
    """What it gets if it neither sets nor lifts `turns`, and so do its sub-agents."""
    metadata: FrozenDict
    output: OutputShape | None
    per_call: tuple[str, ...]
    """The options that this call set itself, and that are therefore not the agent's to answer for."""
    agent_name: str | None
    parent: e.Parent | None = None
    goes_on: bool = False
    labels: FrozenDict = NO_LABELS
    """Those that the log is to have, over the session's own."""
    changeable_labels: FrozenDict = NO_LABELS
    """The same, for those that may change."""

    @classmethod
    def of(
        cls,
        definition: AgentDefinition,
        agent_name: str | None,
        prompt: object,
        *,
        limits: Any = None,
        output_type: Any = None,
        metadata: object = None,
        invocation_state: object = None,
    ) -> "Invoke":
        """Check the arguments of a call, and lay them over the agent's own."""
        messages = freeze_prompt(prompt)
        if definition.workflow is not None:
            _require_only_text(messages)
        all_limits = merge_limits(definition.limits, limits)
        per_call = list(limits or ())
        output = definition.output
        if output_type is not None:
            per_call.append("output_type")
            output = OutputShape.of(output_type)
        return cls(
            messages=messages,
            limits=all_limits,
            lifts_turns=lifts_turns(limits, otherwise=definition.lifts_turns),
            metadata=freeze_metadata(metadata),
            output=output,
            per_call=tuple(per_call),
            agent_name=agent_name,
            has_invocation_state=bool(optional_dict("invocation_state", invocation_state)),
        )


class Resume(_Conditions, frozen=True, kw_only=True):
    """Go on with an invocation that was paused or cut off."""

    answers: Mapping[str, Any] = FrozenDict()
    answered_at: datetime | None = None
    """When they were given, by the store's clock, unless that is now."""
    metadata: FrozenDict = FrozenDict()
    output: OutputShape | None = None
    """The type that this call asks for the answer in, if it names one."""
    retry: bool = False
    """Whether to begin another invocation, if the last one failed, was cancelled or hit a limit."""
    limits: Mapping[str, float | None] = FrozenDict()
    """What that invocation has in place of the last one's."""
    parent: e.Parent | None = None
    """The call that retries it, if it is a workflow's step."""

    @classmethod
    def of(
        cls,
        answers: object = None,
        *,
        force: bool = False,
        renamed: bool = False,
        output_type: Any = None,
        metadata: object = None,
        retry: bool = False,
        limits: Any = None,
        without_hooks: object = None,
        invocation_state: object = None,
    ) -> "Resume":
        """Check the arguments of a resume, as far as that can be done without the log."""
        merge_limits(limits)
        if limits is not None and not retry:
            raise ConfigError("A resume keeps its limits. To give others, pass retry=True.")
        return cls(
            retry=retry,
            limits=dict(limits or {}),
            answers=dict(optional_dict("answers", answers)),
            metadata=freeze_metadata(metadata),
            output=None if output_type is None else OutputShape.of(output_type),
            force=force,
            accepts_other_code=renamed,
            without_hooks=_hook_names(without_hooks),
            has_invocation_state=invocation_state is not None,
        )


class CancelIdle(_Conditions, frozen=True, kw_only=True):
    """Cancel an invocation that nobody is running."""


Command: TypeAlias = Invoke | Resume | CancelIdle


def resume_for(order: Taken) -> Resume:
    """Give the command that logs submitted answers."""
    content = order.content
    assert isinstance(content, orders.Answers), "it is given no other"
    resume = Resume.of(content.given(), metadata=with_key(content.metadata, content.key))
    return replace(resume, order=order, answered_at=order.received)


def _hook_names(given: object) -> tuple[str, ...]:
    names = tuple(optional_list("without_hooks", given))
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"without_hooks is a list of the names of hooks, not {given!r:.60}.")
    return tuple(sorted(map(escape_surrogates, names)))


def _require_only_text(messages: tuple[LoggedMessage, ...]) -> None:
    if any(block.keys() != {"text"} for message in messages for block in message["content"]):
        raise ConfigError("A workflow's function is given text, so its prompt can hold nothing else.")


def require_done(state: State) -> None:
    """Refuse to begin anything new in a log whose last invocation has not ended."""
    if state.phase is not DONE:
        ways = {"paused": "is waiting for an answer", "sleeping": "is sleeping"}
        how = ways.get(status_of(state), f"was cut off in {state.phase}")
        raise UnfinishedError(
            f"Log {state.session_id!r} {how}. Call resume() to go on, or cancel() to end it."
        )


def require_something_to_do(command: Command, team: Team, state: State) -> None:
    """Refuse a command that does not fit the log, before anything is written to it."""
    if isinstance(command, Invoke):
        require_done(state)
    elif isinstance(command, Resume) and not state.invocation:
        raise ConfigError(f"There is nothing to resume: log {state.session_id!r} has no invocation.")
    elif isinstance(command, Resume) and state.phase is not DONE:
        _require_the_same_tenant(command, team.first.definition, state)
        _require_the_same_kind(team.first.definition, state, renamed=command.accepts_other_code)
        for name in (state.active, state.current.handoff_due):
            if team.member(name) is None:
                raise missing_member_error(name, state)
        require_guards(team, state, command.without_hooks)
        _require_invocation_state(command, state)
        _require_its_payer(command, state)


def label_of_a_namesake(definition: AgentDefinition, agent_labels: Mapping[str, str]) -> str | None:
    """Name a label in which a worker's agent differs from `agent_labels`, and so is another of that name."""
    differing = (key for key, value in agent_labels.items() if definition.labels.get(key, value) != value)
    return next(differing, None)


def _require_the_same_tenant(command: Resume, definition: AgentDefinition, state: State) -> None:
    """A worker finds a log by its agent's name alone, and a namesake may have another tenant's tools."""
    if command.served_as is None:
        return
    if (key := label_of_a_namesake(definition, state.current.opening.agent_labels)) is not None:
        raise TakeoverError(
            f"The worker's agent has another {key!r} than the one that began this run. "
            "Give each a name of its own, or label sessions of one agent."
        )


def _require_invocation_state(command: Resume, state: State) -> None:
    """Without it, a guard or a tool that looks for an entry such as `read_only` would just go ahead."""
    if state.current.needs_its_callers_objects and not command.has_invocation_state:
        raise TakeoverError(
            f"Log {state.session_id!r} was begun with an invocation_state, which is not stored. Pass it "
            "again, or to go on without it, resume with invocation_state={}."
        )


def _require_its_payer(command: Resume, state: State) -> None:
    """A sub-agent that went on alone would be neither held to its caller's budget nor charged to it."""
    current = state.current
    if current.opening.under_callers_budget and command.payer is None and not current.forked_at:
        raise TakeoverError(
            f"Log {state.session_id!r} is a sub-agent's, under its caller's budget. Resume the top-level log."
        )


def _require_the_same_kind(definition: AgentDefinition, state: State, *, renamed: bool) -> None:
    """Another workflow would pass over every logged step as removed, and take its own in their place."""
    opening = state.current.opening
    if opening.workflow and not renamed and (names := _names_if_another_workflow(definition, state)):
        raise TakeoverError(
            f"Log {state.session_id!r} was running the workflow {names[0]!r}, and this is {names[1]!r}. "
            "If it was only renamed or moved, resume with renamed=True, or --renamed."
        )
    if opening.workflow != (definition.workflow is not None):
        kinds = "a workflow, and this agent has none" if definition.workflow is None else "no workflow"
        raise TakeoverError(f"Log {state.session_id!r} was running {kinds}. Is it the right agent?")


def _names_if_another_workflow(definition: AgentDefinition, state: State) -> tuple[str, str] | None:
    """Name the log's workflow and this one, if they differ. Without two agents' names, their code's count."""
    logged_name = None if state.current.forked_at else state.current.opening.agent_name
    if logged_name is not None and definition.name is not None:
        return None if logged_name == definition.name else (logged_name, definition.name)
    logged = None if state.workflow is None else state.workflow.code
    if logged is None or definition.workflow is None:
        return None
    today = definition.workflow.code
    if logged.name != today.name:
        return logged.name, today.name
    is_a_namesake = logged.home != today.home and logged.version != today.version
    return (f"{logged.home}/{logged.name}", f"{today.home}/{today.name}") if is_a_namesake else None


def missing_member_error(name: str | None, state: State) -> TakeoverError:
    """Give the error for a team that lacks the agent who is to answer."""
    return TakeoverError(
        f"Log {state.session_id!r} was handed off to {name!r}, who is not in this team. "
        "Is it the right agent?"
    )


def opening_event(command: Invoke, state: State, team: Team) -> e.BeforeInvocationEvent:
    """Give the first event of a new invocation, if the log can take it."""
    is_a_workflow = team.first.definition.workflow is not None
    if not (is_a_workflow and command.goes_on):
        check_something_to_answer(state, command.messages)
    member = team.member(state.active)
    if member is None:
        logger.warning(
            "Log %r goes back to the first agent: %r is not in this team.", state.session_id, state.active
        )
    active_limits, active_lifts_turns = team.own_limits(member or team.first)
    return e.BeforeInvocationEvent(
        messages=command.messages,
        limits=command.limits,
        default_turns=command.default_turns,
        lifts_turns=command.lifts_turns,
        goes_on=command.goes_on,
        metadata=command.metadata,
        agent_name=command.agent_name,
        agent_labels=team.first.definition.labels,
        output_schema=None if command.output is None else command.output.schema,
        per_call=command.per_call,
        guarded=team.first.hooks.hooked_events(),
        parent=command.parent,
        workflow=is_a_workflow,
        workflow_code=_code_to_log(command, state, team),
        active=None if member is None else state.active,
        active_guarded=() if member is None else team.own_guards(member),
        active_limits=active_limits,
        active_lifts_turns=active_lifts_turns,
        guards=guards_of(team),
        without_hooks=command.without_hooks,
        has_invocation_state=command.has_invocation_state,
        revision=REVISION,
        subscribers=_gained_subscribers(command, ()),
        under_callers_budget=command.is_under_callers_budget,
    )


def resumed_event(command: Resume, state: State, team: Team, estimate: float | None) -> e.ResumedEvent:
    """Give the first event of a run that takes an invocation up."""
    let_go = tuple(name for name in command.without_hooks if name not in state.current.without_hooks)
    return e.ResumedEvent(
        metadata=command.metadata,
        guards=added_guards(team, state),
        without_hooks=let_go,
        revision=REVISION,
        estimate=estimate,
        workflow_code=_code_to_log(command, state, team),
        subscribers=_gained_subscribers(command, state.current.subscribers),
    )


def _gained_subscribers(command: Command, logged: tuple[e.Subscribed, ...]) -> tuple[e.Subscribed, ...]:
    if command.deliveries is None or not command.deliveries.recipients:
        return ()
    return tuple(each.subscribed for each in command.deliveries.recipients if each.subscribed not in logged)


def _code_to_log(command: Invoke | Resume, state: State, team: Team) -> e.WorkflowCode | None:
    """Give a workflow's code, unless that very code only goes on from where it was."""
    workflow = team.first.definition.workflow
    if workflow is None:
        return None
    goes_on = isinstance(command, Resume) or command.goes_on
    is_the_same = state.workflow is not None and state.workflow.code == workflow.code
    return None if goes_on and is_the_same else workflow.code


def as_retry(command: Resume, team: Team, state: State, *, has_mail: bool) -> Command:
    """Give the invocation that goes on from the last one, or a plain resume if there is nothing to retry."""
    is_a_stopped_step = command.parent is not None and state.workflow is not None
    if not (has_fallen_short(state) or is_a_stopped_step) or command.answers:
        if command.limits and state.phase is not DONE:
            logger.warning(
                "Log %r is unfinished, so it goes on under the limits that it has.", state.session_id
            )
        return command

    last = state.current
    definition = team.first.definition
    _require_the_same_tenant(command, definition, state)
    _require_the_same_kind(definition, state, renamed=command.accepts_other_code)
    require_guards(team, state, command.without_hooks)
    _require_invocation_state(command, state)
    _require_its_payer(command, state)
    limits = merge_limits(last.limits, command.limits)
    is_lifted = lifts_turns(command.limits, otherwise=last.opening.lifts_turns)
    per_call = [name for name in LIMIT_NAMES if limits.get(name) != definition.limits.get(name)]
    if is_lifted != definition.lifts_turns and "turns" not in per_call:
        per_call.append("turns")
    output = command.output or _logged_output(definition, last.opening)
    if output is not definition.output:
        per_call.append("output_type")
    return Invoke(
        messages=_input_of_retry(state, has_mail=has_mail),
        goes_on=not last.prompt_was_withheld or (last.opening.workflow and last.opening.goes_on),
        limits=limits,
        lifts_turns=is_lifted,
        default_turns=last.opening.default_turns or DEFAULT_TURNS,
        metadata=FrozenDict(without_marks(last.opening.metadata) | command.metadata),
        output=output,
        per_call=tuple(per_call),
        agent_name=last.opening.agent_name,
        parent=command.parent or last.opening.parent,
        without_hooks=tuple(sorted({*last.without_hooks, *command.without_hooks})),
        has_invocation_state=last.opening.has_invocation_state and command.has_invocation_state,
        accepts_other_code=command.accepts_other_code,
        caller=command.caller,
        payer=command.payer,
        deliveries=command.deliveries,
        on_opened=command.on_opened,
        served_as=command.served_as,
    )


def _input_of_retry(state: State, *, has_mail: bool) -> tuple[LoggedMessage, ...]:
    if state.current.prompt_was_withheld and state.current.opening.messages:
        return state.current.opening.messages
    if state.current.opening.workflow:
        return ()
    has_more_to_answer = has_mail or state.queue or (state.messages and state.messages[-1]["role"] == "user")
    return () if has_more_to_answer else (text_message("user", _GO_ON),)


def _logged_output(definition: AgentDefinition, opening: e.BeforeInvocationEvent) -> OutputShape | None:
    """Give the agent's own output type if it is the logged one, and else the bare schema."""
    if opening.output_schema is None:
        return None
    if definition.output is not None and definition.output.is_that_of(opening):
        return definition.output
    return OutputShape.of(opening.output_schema)


def output_of(command: Command, definition: AgentDefinition, state: State) -> OutputShape | None:
    """Give the type that the answer must have. A resumed invocation keeps the schema that it began with."""
    if isinstance(command, Invoke):
        return command.output
    opening = state.current.opening
    if opening.output_schema is None or isinstance(command, CancelIdle):
        return None
    if command.output is not None:
        return command.output
    output = _logged_output(definition, opening)
    has_had_its_check = state.phase is DONE and output is not definition.output
    return None if has_had_its_check else output
