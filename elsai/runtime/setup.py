"""An agent's parts, as a run needs them. Sibling sessions share one `Setup`."""

import asyncio
from collections.abc import Iterable, Mapping
from contextvars import ContextVar

from attrs import define

from elsai.core.model import Settings
from elsai.core.retry import ModelRetryStrategy
from elsai.core.state import State
from elsai.core.steps import Policy
from elsai.core.trim import ConversationManager
from elsai.core.values import Draft
from elsai.errors import ConfigError
from elsai.models._model import Model, ModelChoice, model_name
from elsai.tools._shape import OutputShape
from elsai.tools._tool import Tool, Toolset
from elsai.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor

DRAFT: ContextVar[Draft | None] = ContextVar("elsai_draft", default=None)
"""Where `agent.state` writes go while a hook or a tool is running."""
STAND_IN: ContextVar[tuple[object, State] | None] = ContextVar("elsai_stand_in", default=None)
"""While a log is verified: the agent's conversation, and the state that its hooks are to see."""


@define(kw_only=True)
class Setup:
    model: ModelChoice
    summary_model: ModelChoice | None
    system_prompt: str | None
    tools: tuple[Tool | Toolset, ...]
    manager: ConversationManager | None
    retry: ModelRetryStrategy | None
    executor: ConcurrentToolExecutor | SequentialToolExecutor

    def model_for(self, *, summary: bool) -> Model:
        return (self.summary_model if summary and self.summary_model else self.model).get()

    async def connect(self) -> dict[str, Tool]:
        tools: list[Tool] = []
        for entry in self.tools:
            tools += await entry._tools() if isinstance(entry, Toolset) else [entry]
        return by_name(tools)

    async def close(self) -> None:
        for choice in filter(None, (self.model, self.summary_model)):
            await choice.close()
        for entry in self.tools:
            await (asyncio.to_thread(entry.close) if isinstance(entry, Toolset) else entry._close())

    def policy(self, tools: Mapping[str, Tool], output: OutputShape | None, *, closing: bool) -> Policy:
        """Closing an invocation calls no model, so it needs none to be configured."""
        names = ["", ""] if closing else [model_name(self.model_for(summary=s)) for s in (False, True)]
        return Policy(
            settings=Settings(names[0], self.system_prompt, tuple(tool.spec for tool in tools.values())),
            summary_model=names[1],
            tools=tools,
            manager=self.manager,
            retry=self.retry,
            sequential=isinstance(self.executor, SequentialToolExecutor),
            max_concurrency=getattr(self.executor, "max_concurrency", None),
            check_output=output.check if output else None,
        )


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in named:
            raise ConfigError(
                f"Two tools are named {tool.name!r}. Rename one, with tool(name=...) or a prefix."
            )
        named[tool.name] = tool
    return named
