"""What an agent is, apart from any one conversation."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct, field

from elsai._concurrency.threads import in_io_thread
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS, require_fixed_label
from elsai.core.data.limits import NO_LIMITS, Limits
from elsai.core.data.prices import Price
from elsai.core.data.retry import ModelRetryStrategy
from elsai.core.data.trim import ConversationManager
from elsai.errors import ConfigError
from elsai.hooks._registry import Hook, HookTable
from elsai.models._choice import ModelChoice
from elsai.models._model import Model
from elsai.runtime.definition.from_context import FromContext
from elsai.runtime.definition.kit import Kit
from elsai.runtime.delivery.subscriber import Recipient, without_repeats
from elsai.tools._output import OutputShape
from elsai.tools._tool import BaseTool, Toolset
from elsai.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor

if TYPE_CHECKING:
    from elsai.runtime.definition.budget import Budget
    from elsai.runtime.definition.schedule import Schedule
    from elsai.runtime.definition.workflow import Workflow


class AgentDefinition(Struct, frozen=True, kw_only=True, eq=False):
    """An agent's checked arguments. Sibling sessions, sub-agent calls and workers all share one."""

    name: str | None = None
    description: str | None = None
    model: ModelChoice = field(default_factory=lambda: ModelChoice(None))
    summary_model: ModelChoice | None = None
    system_prompt: str | FromContext | None = None
    invocation_state: FromContext | None = None
    labels: FrozenDict = NO_LABELS
    max_result_chars: int | None = None
    stream_unguarded: bool = False
    tools: tuple[BaseTool | Toolset, ...] = ()
    kits: tuple[Kit, ...] = ()
    """Those whose tools are among its own."""
    manager: ConversationManager | None = None
    retry: ModelRetryStrategy | None = None
    executor: ConcurrentToolExecutor | SequentialToolExecutor = ConcurrentToolExecutor()
    limits: Limits = NO_LIMITS
    lifts_turns: bool = False
    budgets: "tuple[Budget, ...]" = ()
    prices: Mapping[str, Price] = FrozenDict()
    output: OutputShape | None = None
    subscribers: tuple[Hook, ...] = ()
    recipients: tuple[Recipient, ...] = ()
    """Its durable subscribers."""
    dropped_recipients: tuple[Recipient, ...] | None = None
    """For a fork that was given subscribers, which alone hear of it: those that a worker would add."""
    handoffs: "tuple[Member | str, ...]" = ()
    workflow: "Workflow | None" = None
    schedules: "tuple[Schedule, ...]" = ()

    def model_for(self, *, summary: bool) -> Model:
        """Give the model that writes summaries, or the one that replies."""
        if summary and self.summary_model is not None:
            return self.summary_model.get()
        return self.model.get()

    @property
    def has_toolsets(self) -> bool:
        """Whether some of its tools come from servers, and so can change."""
        return any(isinstance(entry, Toolset) for entry in self.tools)

    def needed_labels(self) -> dict[str, str]:
        """Give the keys of the labels that it needs, or any agent that it is known to use, and why."""
        return _labels_needed_by(self.known_agents())

    def require_labels(self, fixed_labels: Mapping[str, str]) -> None:
        """Raise `ConfigError` if it needs a label that these lack."""
        require_labels(self.known_agents(), fixed_labels)

    def require_separate_sessions(self) -> None:
        """Raise `ConfigError` if it, or any agent that it is known to use, would let callers share files."""
        for definition in self.known_agents():
            if any(kit.is_shared_by_all_sessions for kit in definition.kits):
                agent = "An agent" if definition.name is None else f"The agent {definition.name!r}"
                raise ConfigError(
                    f"{agent} writes in one folder for all its sessions, so a server's callers and tenants "
                    "could read and change each other's files. Give its workspace a template in place of a "
                    "path, or make it read_only."
                )

    def own_tools(self) -> dict[str, BaseTool]:
        """Give the tools that are known without connecting to anything, by name."""
        return by_name(entry for entry in self.tools if isinstance(entry, BaseTool))

    def known_tools(self) -> tuple[BaseTool | Toolset, ...]:
        """Give its tools, or the targets that its workflow has declared."""
        return self.tools if self.workflow is None else self.workflow.targets

    def sub_agents(self) -> list["SubAgent"]:
        """List those of its known tools that are agents."""
        return [tool for tool in self.known_tools() if isinstance(tool, SubAgent)]

    def members(self) -> list["Member"]:
        """List the agents in its `handoffs`, without those that it only names."""
        return [member for member in self.handoffs if isinstance(member, Member)]

    def helpers(self) -> list["AgentDefinition"]:
        """List the agents that it is itself known to call or hand off to."""
        sub_agents = [tool.definition for tool in self.sub_agents()]
        return sub_agents + [member.definition for member in self.members()]

    def team(self) -> list["AgentDefinition"]:
        """List itself, and all that it can hand off to, directly or through others."""
        found = [self]
        for definition in found:
            found += [member.definition for member in definition.members() if member.definition not in found]
        return found

    def teams_recipients(self) -> tuple[Recipient, ...]:
        """List its durable subscribers and its members', all of which hear of the whole conversation."""
        if not self.handoffs or self.dropped_recipients is not None:
            return self.recipients
        return without_repeats(tuple(each for member in self.team() for each in member.recipients))

    def known_agents(self) -> list["AgentDefinition"]:
        """List itself, and all that it is known to call or hand off to, at any depth."""
        found = [self]
        for definition in found:
            found += [other for other in dict.fromkeys(definition.helpers()) if other not in found]
        return found

    def known_recipients(self) -> list[Recipient]:
        """List the durable subscribers of all those."""
        return [each for definition in self.known_agents() for each in definition.recipients]

    def all_members(self) -> list["Member"]:
        """List the agents in its `handoffs`, and in theirs at any depth."""
        return [member for definition in self.team() for member in definition.members()]

    def parts(self) -> list[object]:
        """List the models, tools, members and subscribers, which may hold a connection or a process."""
        models = [choice.chosen for choice in (self.model, self.summary_model) if choice is not None]
        members = [member.definition for member in self.members()]
        durable = [each.subscriber for each in self.recipients]
        return [*(model for model in models if model is not None), *self.known_tools(), *members, *durable]

    async def aclose(self, *, borrowed: Iterable[object] = ()) -> None:
        """Close its parts, except those that another agent has lent it."""
        kept_open = {id(part) for part in borrowed}
        for choice in (self.model, self.summary_model):
            if choice is not None and id(choice.chosen) not in kept_open:
                await choice.close()
        for entry in self.known_tools():
            if id(entry) not in kept_open:
                await (entry.aclose() if isinstance(entry, BaseTool) else in_io_thread(entry.close))
        for recipient in self.recipients:
            if id(recipient.subscriber) not in kept_open:
                recipient.subscriber.close()
        for member in self.members():
            if id(member.definition) not in kept_open:
                await member.definition.aclose()


class SubAgent(BaseTool):
    """A tool that runs an agent. `AgentTool` has the rest of it."""

    definition: AgentDefinition
    hooks: HookTable


class Member(Struct, frozen=True):
    """An agent in a team."""

    definition: AgentDefinition
    hooks: HookTable


def require_labels(agents: Iterable[AgentDefinition], fixed_labels: Mapping[str, str]) -> None:
    """Raise `ConfigError` if any of these agents needs a label that those lack."""
    for key, reason in _labels_needed_by(agents).items():
        require_fixed_label(fixed_labels, key, reason)


def _labels_needed_by(agents: Iterable[AgentDefinition]) -> dict[str, str]:
    needed: dict[str, str] = {}
    for definition in agents:
        for kit in definition.kits:
            needed |= kit.needed_labels()
        for budget in definition.budgets:
            if budget.per is not None:
                needed.setdefault(budget.per, "A budget is per")
    return needed


def by_name(tools: Iterable[BaseTool]) -> dict[str, BaseTool]:
    """Give tools by name, and refuse two that share one."""
    named: dict[str, BaseTool] = {}
    for tool in tools:
        if tool.name in named:
            raise ConfigError(
                f"Two tools are named {tool.name!r}. Rename one, with tool(name=...) or a server's prefix."
            )
        named[tool.name] = tool
    return named
