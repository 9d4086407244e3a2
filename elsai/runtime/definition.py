"""What an agent is, apart from any one conversation."""

from collections.abc import Iterable, Mapping

from attrs import field, frozen

from elsai._threads import in_io_thread
from elsai.core.frozen import FrozenDict
from elsai.core.limits import NO_LIMITS, Limits
from elsai.core.model import Settings
from elsai.core.policy import Policy
from elsai.core.prices import Price
from elsai.core.retry import ModelRetryStrategy
from elsai.core.trim import ConversationManager
from elsai.errors import ConfigError
from elsai.hooks._registry import Hook
from elsai.models._model import Model, ModelChoice, model_name
from elsai.tools._output import OutputShape
from elsai.tools._tool import BaseTool, Toolset, tools_of
from elsai.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor


@frozen(kw_only=True, eq=False)
class AgentDefinition:
    """An agent's checked arguments. Sibling sessions, sub-agent calls and workers all share one."""

    model: ModelChoice = field(factory=lambda: ModelChoice(None))
    summary_model: ModelChoice | None = None
    system_prompt: str | None = None
    tools: tuple[BaseTool | Toolset, ...] = ()
    manager: ConversationManager | None = None
    retry: ModelRetryStrategy | None = None
    executor: ConcurrentToolExecutor | SequentialToolExecutor = ConcurrentToolExecutor()
    limits: Limits = NO_LIMITS
    prices: Mapping[str, Price] = FrozenDict()
    output: OutputShape | None = None
    subscribers: tuple[Hook, ...] = ()

    def model_for(self, *, summary: bool) -> Model:
        """Give the model that writes summaries, or the one that replies."""
        if summary and self.summary_model is not None:
            return self.summary_model.get()
        return self.model.get()

    @property
    def has_toolsets(self) -> bool:
        """Whether some of its tools come from servers, and so can change."""
        return any(isinstance(entry, Toolset) for entry in self.tools)

    def own_tools(self) -> dict[str, BaseTool]:
        """Give the tools that are known without connecting to anything, by name."""
        return _by_name(entry for entry in self.tools if isinstance(entry, BaseTool))

    async def connect_tools(self) -> dict[str, BaseTool]:
        """Give all the tools by name, connecting to their servers if need be."""
        tools: list[BaseTool] = []
        for entry in self.tools:
            if isinstance(entry, BaseTool):
                tools.append(entry)
            else:
                tools += await tools_of(entry)
        return _by_name(tools)

    def policy(
        self, tools: Mapping[str, BaseTool], output: OutputShape | None, *, needs_model: bool
    ) -> Policy:
        """Give what `decide` must know. Ending or verifying a run calls no model, so it needs none set."""
        reply_model = model_name(self.model_for(summary=False)) if needs_model else ""
        summary_model = model_name(self.model_for(summary=True)) if needs_model else ""
        specs = tuple(tool.spec for tool in tools.values())
        return Policy(
            settings=Settings(reply_model, self.system_prompt, specs),
            summary_model=summary_model,
            tools={name: tool.rules() for name, tool in tools.items()},
            manager=self.manager,
            retry=self.retry,
            sequential=isinstance(self.executor, SequentialToolExecutor),
            max_concurrency=getattr(self.executor, "max_concurrency", None),
            check_output=None if output is None else output.check,
        )

    def parts(self) -> list[object]:
        """List the models, tools and toolsets, any of which may hold a connection or a process."""
        models = [choice.chosen for choice in (self.model, self.summary_model) if choice is not None]
        return [*(model for model in models if model is not None), *self.tools]

    async def aclose(self, *, borrowed: Iterable[object] = ()) -> None:
        """Close its parts, except those that another agent has lent it."""
        kept_open = {id(part) for part in borrowed}
        for choice in (self.model, self.summary_model):
            if choice is not None and id(choice.chosen) not in kept_open:
                await choice.close()
        for entry in self.tools:
            if id(entry) not in kept_open:
                await (entry.aclose() if isinstance(entry, BaseTool) else in_io_thread(entry.close))


def _by_name(tools: Iterable[BaseTool]) -> dict[str, BaseTool]:
    named: dict[str, BaseTool] = {}
    for tool in tools:
        if tool.name in named:
            raise ConfigError(
                f"Two tools are named {tool.name!r}. Rename one, with tool(name=...) or a prefix."
            )
        named[tool.name] = tool
    return named
