"""A team: an agent, and all that it can hand off to, directly or through others."""

from collections import Counter

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.limits import NO_LIMITS, Limits
from elsai.core.data.revision import FIRST_REVISION, REVISION
from elsai.core.data.tool_names import as_tool_name, name_in_the_first_revision, with_a_mark_of
from elsai.errors import ConfigError
from elsai.hooks._registry import HookTable
from elsai.runtime.definition.agent import AgentDefinition, Member
from elsai.tools._tool import BaseTool

_NO_ARGUMENTS = {"type": "object", "properties": {}}
_NO_HOOKS = HookTable()
_LOG_TOOLS = ("read_result", "search_tools")


class TransferTool(BaseTool):
    """What the model calls to hand off. The loop gives its result, so there is nothing to run."""

    def __init__(self, name: str, to: AgentDefinition) -> None:
        description = f"Hand the conversation over to {to.name}. {to.description or ''}".rstrip()
        super().__init__(name, description, _NO_ARGUMENTS)
        self.handoff = to.name

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Let a model give a reason unasked, which does no harm."""
        return arguments


class Team:
    """The members by name. An agent without handoffs is a team of one. A mistake raises `ConfigError`.

    `inherited_hooks` are those of the agents that it works for, if it is a sub-agent.
    """

    def __init__(
        self, definition: AgentDefinition, hooks: HookTable, inherited_hooks: HookTable | None = None
    ) -> None:
        self.first = Member(definition, hooks)
        self.inherited_hooks = inherited_hooks or _NO_HOOKS
        self.known_agents = definition.known_agents()
        """The first agent, and then all that it is known to call or hand off to."""
        self._members = {definition.name: self.first}
        if definition.handoffs:
            self._add_members_of(definition)
            self._check_names()

    def member(self, name: str | None) -> Member | None:
        """Give the member of this name, if there is one. `None` stands for the first."""
        return self.first if name is None else self._members.get(name)

    def others(self) -> list[Member]:
        """List the members but the first."""
        return [member for member in self._members.values() if member is not self.first]

    def may_have_tool(self, name: str) -> bool:
        """Whether any of several members has a tool of this name, or a server that may offer one."""
        if len(self._members) == 1:
            return False
        return any(self._may_have_tool(member, name) for member in self._members.values())

    def _may_have_tool(self, member: Member, name: str) -> bool:
        definition = member.definition
        transfers = [tool.name for tool in self.transfer_tools(member)]
        return definition.has_toolsets or name in (*definition.own_tools(), *transfers, *_LOG_TOOLS)

    def transfer_tools(self, member: Member, revision: int = REVISION) -> list[BaseTool]:
        """Make the tools by which a member hands off, in an invocation that began under this revision.

        Those that would share a name, as for "Tier 1" and "Tier/1", end in a hash.
        """
        nearest_name = name_in_the_first_revision if revision == FIRST_REVISION else as_tool_name
        names = {to: nearest_name(f"transfer_to_{to}") for to in _names_in(member.definition)}
        uses = Counter(names.values())
        tools: list[BaseTool] = []
        for to, name in names.items():
            unique_name = name if uses[name] == 1 else with_a_mark_of(str(to), name)
            tools.append(TransferTool(unique_name, self._members[to].definition))
        return tools

    def own_hooks(self, member: Member) -> HookTable | None:
        """Give the hooks that join the first agent's while a member answers, unless it is the first."""
        return None if member is self.first else member.hooks

    def own_guards(self, member: Member) -> tuple[str, ...]:
        """Name the events that those hooks guard."""
        return () if member is self.first else member.hooks.hooked_events()

    def own_limits(self, member: Member) -> tuple[Limits, bool]:
        """Give the limits that a member adds while it answers, and whether it lifts the default on turns."""
        definition = member.definition
        return (NO_LIMITS, False) if member is self.first else (definition.limits, definition.lifts_turns)

    def _add_members_of(self, definition: AgentDefinition) -> None:
        for member in definition.members():
            name = member.definition.name
            if name not in self._members:
                self._members[name] = member
                self._add_members_of(member.definition)
            elif self._members[name].definition is not member.definition:
                raise ConfigError(f"Two agents in the team are named {name!r}. Rename one.")

    def _check_names(self) -> None:
        for owner, member in self._members.items():
            for name in _names_in(member.definition):
                if name not in self._members:
                    known = ", ".join(filter(None, self._members))
                    raise ConfigError(
                        f"{owner or 'The agent'} hands off to {name!r}, who is not in the team. "
                        + (f"It has {known}." if len(self._members) > 1 else "Use its first agent.")
                    )


def _names_in(definition: AgentDefinition) -> list[str | None]:
    names = [each if isinstance(each, str) else each.definition.name for each in definition.handoffs]
    return list(dict.fromkeys(names))
