"""An agent, as the tool that another agent is given."""

from collections.abc import Awaitable, Callable
from copy import copy
from typing import Unpack

from msgspec.structs import replace

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import has_attachments
from elsai.core.data.options import check_switch
from elsai.core.data.policy import ToolRules
from elsai.errors import ConfigError
from elsai.hooks._registry import HookTable
from elsai.runtime.definition.agent import AgentDefinition, SubAgent
from elsai.runtime.effects.subagent.lineage import OpenChild
from elsai.tools._function import Options
from elsai.tools._tool import check_options

_SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "The whole task. The agent sees nothing else."}
    },
    "required": ["prompt"],
    "additionalProperties": False,
}


class AgentOptions(Options, total=False):
    """The options of `Agent.as_tool`."""

    inherit_hooks: bool


class AgentTool(SubAgent):
    """What `Agent.as_tool` gives: a tool that takes a `prompt`."""

    def __init__(
        self,
        definition: AgentDefinition,
        hooks: HookTable,
        open_child: OpenChild,
        close_agent: Callable[[], Awaitable[None]],
        **options: Unpack[AgentOptions],
    ) -> None:
        check_options(options, AgentOptions)
        name = options.get("name")
        if not name:
            raise ConfigError("An agent needs a name to be a tool: Agent(name=...) or as_tool(name=...).")
        if options.get("retry_strategy") is not None:
            raise ConfigError(
                f"{name} is an agent, which takes no retry_strategy. Give one to its model or tools."
            )
        super().__init__(
            name,
            options.get("description") or f"Hand a task to the {name} agent.",
            _SCHEMA,
            timeout=options.get("timeout"),
            approval=options.get("approval", False),
            approval_timeout=options.get("approval_timeout"),
            on_crash=options.get("on_crash", "rerun"),
            read_only=options.get("read_only", False),
            defer=options.get("defer", False),
        )
        self.inherit_hooks = options.get("inherit_hooks", True)
        check_switch("inherit_hooks", self.inherit_hooks)
        self.definition = definition
        self.hooks = hooks
        self.open_child = open_child
        self._close_agent = close_agent
        self._takes_attachments = False

    def as_step(self) -> "AgentTool":
        """Give it for a workflow, whose code may attach files to the prompt. A model may give only text."""
        step = copy(self)
        step._takes_attachments = True  # noqa: SLF001
        return step

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Refuse anything but one prompt that says something."""
        prompt = arguments.get("prompt")
        is_text = isinstance(prompt, str) and bool(prompt.strip())
        if len(arguments) != 1 or not (is_text or (self._takes_attachments and has_attachments(prompt))):
            raise ValueError("expected one argument, `prompt`, with the task as text")
        return arguments

    def rules(self) -> ToolRules:
        """A sub-agent goes on where it stopped, so it may be run again any number of times."""
        return replace(super().rules(), reruns_are_limited=False)

    async def aclose(self) -> None:
        """Close the agent."""
        await self._close_agent()
