"""An agent's arguments, checked and turned into its definition."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from elsai.agent._config import AgentConfig
from elsai.agent.conversation_manager import (
    ConversationManager,
    NullConversationManager,
    SlidingWindowConversationManager,
)
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import freeze_labels
from elsai.core.data.limits import lifts_turns, merge_limits
from elsai.core.data.options import optional_list, optional_text
from elsai.errors import ConfigError
from elsai.hooks._registry import MODEL_CALL_EVENTS, Hook, describe
from elsai.models._choice import ModelChoice
from elsai.runtime import AgentDefinition, FromContext, Invoke, Member, checked_function
from elsai.runtime.definition.kit import Kit, KitTool
from elsai.runtime.delivery.subscriber import DurableSubscriber, Recipient, without_repeats
from elsai.tools._function import FunctionTool
from elsai.tools._notes import Notes
from elsai.tools._output import OutputShape
from elsai.tools._tool import BaseTool, SkillSource, Toolset
from elsai.tools._workspace import Workspace

if TYPE_CHECKING:
    from elsai.runtime.definition.workflow import Workflow

_NO_PRICES = FrozenDict()
_DEFAULT_MANAGER = SlidingWindowConversationManager(window_size=100, trim_to=60)


def define_agent(
    *,
    model: Any,
    tools: Any,
    system_prompt: Any,
    conversation_manager: ConversationManager | None,
    config: AgentConfig,
    subscribers: Any,
    output_type: Any,
    invocation_state: Any,
    labels: Any,
    name: str | None,
    description: str | None,
    handoffs: tuple[Member | str, ...],
    workflow: Any,
    schedules: Any,
) -> AgentDefinition:
    """Check `Agent`'s arguments, and give the definition that they make. This does no I/O."""
    if not isinstance(config, AgentConfig):
        raise ConfigError(f"config must be an AgentConfig, not {type(config).__name__}.")
    choice = ModelChoice(model)
    manager = _manager_for(choice, conversation_manager)
    summary_model = getattr(manager, "model", None)
    checked_workflow = None if workflow is None else _as_workflow(workflow)
    if checked_workflow is not None:
        _refuse_beside_a_workflow(
            tools=tools,
            system_prompt=system_prompt,
            conversation_manager=conversation_manager,
            handoffs=handoffs,
        )
        output_type = checked_workflow.output_type if output_type is None else output_type
    own_labels = freeze_labels(labels)
    watchers = list(optional_list("subscribers", subscribers))
    durable = [each for each in watchers if isinstance(each, DurableSubscriber)]
    own_tools = _as_tools(optional_list("tools", tools), name)
    kits = tuple(dict.fromkeys(tool.kit for tool in own_tools if isinstance(tool, KitTool)))
    output = None if output_type is None else OutputShape.of(output_type)
    definition = AgentDefinition(
        name=name,
        description=description,
        handoffs=handoffs,
        workflow=checked_workflow,
        model=choice,
        summary_model=None if summary_model is None else ModelChoice(summary_model),
        system_prompt=_text_or_function(system_prompt),
        invocation_state=None
        if invocation_state is None
        else checked_function("invocation_state", invocation_state),
        labels=own_labels,
        max_result_chars=config.max_result_chars,
        stream_unguarded=config.stream_unguarded,
        tools=own_tools,
        kits=kits,
        manager=manager,
        retry=config.retry_strategy,
        executor=config.tool_executor,
        limits=merge_limits(config.limits),
        lifts_turns=lifts_turns(config.limits),
        budgets=config.budgets,
        prices=config.prices or _NO_PRICES,
        output=output,
        subscribers=tuple(describe(each, None) for each in watchers if each not in durable),
        recipients=without_repeats(tuple(Recipient(each, name, own_labels, output) for each in durable)),
        schedules=tuple(optional_list("schedules", schedules)),
    )
    if definition.schedules:
        _check_schedules(definition)
    definition.own_tools()  # so that two of one name are refused now
    for recipient in definition.known_recipients() if durable else ():
        without_repeats((*definition.recipients, recipient))  # likewise, and not by a call to a sub-agent
    return definition


def with_model(
    definition: AgentDefinition, model: Any, manager: ConversationManager | None
) -> AgentDefinition:
    """Give a definition with another model. `manager` is the one that the agent was given."""
    choice = ModelChoice(model)
    return replace(definition, model=choice, manager=_manager_for(choice, manager))


def with_subscribers_of(source: AgentDefinition, fork: AgentDefinition, *, has_own: bool) -> AgentDefinition:
    """Give a fork its source's subscribers, or if it `has_own`, note the durable ones that it drops."""
    if not has_own:
        return replace(
            fork,
            subscribers=source.subscribers,
            recipients=source.recipients,
            dropped_recipients=source.dropped_recipients,
        )
    kept = [each.subscriber for each in fork.recipients]
    others = (*source.known_recipients(), *(source.dropped_recipients or ()))
    return replace(fork, dropped_recipients=tuple(each for each in others if each.subscriber not in kept))


def _as_workflow(given: Any) -> "Workflow":
    from elsai.runtime.definition.workflow import Workflow  # most agents never need it

    return given if isinstance(given, Workflow) else Workflow(given)


def _check_schedules(definition: AgentDefinition) -> None:
    from elsai.runtime.definition.schedule import Schedule, labels_for  # most agents never need them

    names = set()
    for schedule in definition.schedules:
        if not isinstance(schedule, Schedule):
            raise ConfigError(f"schedules is a list of Schedule objects, and {schedule!r:.60} is not one.")
        if schedule.name in names:
            raise ConfigError(f"Two schedules are named {schedule.name!r}.")
        names.add(schedule.name)
        labels = freeze_labels(definition.labels | labels_for(schedule.name, schedule.labels))  # not too many
        try:
            definition.require_labels(labels)
        except ConfigError as error:
            raise ConfigError(f"The schedule {schedule.name!r} needs another label. {error}") from None
        if not callable(schedule.prompt):
            Invoke.of(definition, None, schedule.prompt)  # a workflow takes only text


def _refuse_beside_a_workflow(**arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value]:
        raise ConfigError(
            f"A workflow calls no model itself. Give {given[0]} to the agents that are its steps."
        )


def require_hook_can_run(hook: Hook, definition: AgentDefinition) -> None:
    """Refuse a hook on the model calls of a workflow, which makes none. It would guard nothing."""
    named = [kind.__name__ for kind in MODEL_CALL_EVENTS if kind in hook.types]
    if named and definition.workflow is not None:
        raise ConfigError(
            f"A workflow calls no model itself, so {hook.name} would never get a {named[0]}. Give that hook "
            "to the agents that are its steps, or judge their results on AfterToolCallEvent."
        )


def _manager_for(choice: ModelChoice, given: ConversationManager | None) -> ConversationManager | None:
    """Give the manager that the loop is to ask, or `None` if the history is never trimmed."""
    if given is None:
        return None if choice.stateful else _DEFAULT_MANAGER
    if isinstance(given, type) or not callable(getattr(given, "plan", None)):
        raise ConfigError(
            f"conversation_manager must be a manager object, with a plan method, not {given!r}."
        )
    if choice.stateful:
        raise ConfigError("A stateful model keeps the history on its server. Leave out conversation_manager.")
    return None if type(given) is NullConversationManager else given


def _text_or_function(system_prompt: Any) -> str | FromContext | None:
    if callable(system_prompt):
        return checked_function("system_prompt", system_prompt)
    return optional_text("system_prompt", system_prompt)


def _as_tools(entries: Iterable[Any], agent_name: str | None) -> tuple[BaseTool | Toolset, ...]:
    """Make tools of the entries. All the skills become one, which comes last."""
    entries = list(entries)
    tools = [_as_tool(entry) for entry in entries if not isinstance(entry, SkillSource | Notes | Workspace)]
    kits = [_as_kit(entry, agent_name) for entry in entries if isinstance(entry, Notes | Workspace)]
    tools += [tool for kit in kits for tool in kit.tools]
    if sources := [entry for entry in entries if isinstance(entry, SkillSource)]:
        from elsai.tools._skills.skills import skills_tool  # which loads YAML

        if (read_skill := skills_tool(sources)) is not None:
            tools.append(read_skill)
    return tuple(tools)


def _as_kit(entry: Notes | Workspace, agent_name: str | None) -> Kit:
    """Most agents need neither, so each is loaded on use."""
    if isinstance(entry, Notes):
        from elsai.runtime.definition.notes import NotesKit

        return NotesKit(entry, agent_name)
    from elsai.runtime.files.kit import WorkspaceKit

    return WorkspaceKit(entry, agent_name)


def _as_tool(entry: Any) -> BaseTool | Toolset:
    if hasattr(entry, "as_tool"):
        raise ConfigError("To use an agent as a tool, pass agent.as_tool().")
    return entry if isinstance(entry, BaseTool | Toolset) else FunctionTool(entry)
