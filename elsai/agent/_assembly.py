"""An agent's arguments, checked and turned into its parts."""

import inspect
from collections.abc import Iterable
from typing import Any

from elsai.agent._config import AgentConfig
from elsai.agent.conversation_manager import (
    ConversationManager,
    NullConversationManager,
    SlidingWindowConversationManager,
)
from elsai.core.frozen import FrozenDict, admit
from elsai.errors import ConfigError
from elsai.hooks._registry import Hook, HookRegistry, describe
from elsai.models._model import ModelChoice
from elsai.runtime.setup import Setup, by_name
from elsai.tools._function import FunctionTool
from elsai.tools._tool import Tool, Toolset

_DEFAULT_MANAGER = SlidingWindowConversationManager(window_size=100, trim_to=60)


def assemble(
    model: Any, tools: Any, system_prompt: Any, manager: ConversationManager | None, config: AgentConfig
) -> Setup:
    if not isinstance(config, AgentConfig):
        raise ConfigError(f"config must be an AgentConfig, not {type(config).__name__}.")
    if manager is not None and (isinstance(manager, type) or not callable(getattr(manager, "plan", None))):
        raise ConfigError(
            f"conversation_manager must be a manager object, with a plan method, not {manager!r}."
        )
    choice = ModelChoice(model)
    if choice.stateful and manager is not None:
        raise ConfigError("A stateful model keeps the history on its server. Leave out conversation_manager.")
    if manager is None and not choice.stateful:
        manager = _DEFAULT_MANAGER
    entries = tuple(_as_tool(entry) for entry in listed("tools", tools))
    by_name(entry for entry in entries if isinstance(entry, Tool))
    summary_model = getattr(manager, "model", None)
    return Setup(
        model=choice,
        summary_model=None if summary_model is None else ModelChoice(summary_model),
        system_prompt=text("system_prompt", system_prompt),
        tools=entries,
        manager=None if type(manager) is NullConversationManager else manager,
        retry=config.retry_strategy,
        executor=config.tool_executor,
    )


def _as_tool(entry: Any) -> Tool | Toolset:
    if hasattr(entry, "as_tool"):
        raise ConfigError("To use an agent as a tool, pass agent.as_tool().")
    return entry if isinstance(entry, Tool | Toolset) else FunctionTool(entry)


def register(hooks: Any) -> HookRegistry:
    registry = HookRegistry()
    for hook in listed("hooks", hooks):
        if isinstance(hook, type):
            raise ConfigError(f"hooks has the class {hook.__name__}. Pass an instance of it.")
        if hasattr(hook, "register_hooks"):
            if inspect.iscoroutinefunction(hook.register_hooks):
                raise ConfigError(
                    f"{type(hook).__name__}.register_hooks must not be async; its hooks may be."
                )
            hook.register_hooks(registry)
        else:
            registry.add_callback(None, hook)
    return registry


def describe_all(subscribers: Any) -> tuple[Hook, ...]:
    return tuple(describe(subscriber, None) for subscriber in listed("subscribers", subscribers))


def listed(name: str, value: Any) -> Iterable[Any]:
    if value is None:
        return ()
    if isinstance(value, str | dict) or not isinstance(value, Iterable):
        raise ConfigError(f"{name} must be a list, not {value!r:.60}.")
    return value


def text(name: str, value: Any) -> str | None:
    if not isinstance(value, str | None):
        raise ConfigError(f"{name} must be text, not {type(value).__name__}.")
    admitted: str | None = value and admit(value, name)
    return admitted


def mapping(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ConfigError(f"{name} must be a dict, not {type(value).__name__}.")
    return {} if value is None else value


def logged_metadata(metadata: Any) -> FrozenDict:
    logged: FrozenDict = (
        admit(mapping("metadata", metadata), "metadata") if metadata is not None else FrozenDict()
    )
    return logged
