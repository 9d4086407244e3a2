"""The facade that users hold: its parts, what its log adds up to, and its siblings."""

import asyncio
import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack

from elsai.agent import _assembly as parts
from elsai.agent._calls import Calls
from elsai.agent._config import AgentConfig
from elsai.agent._delegate import AgentTool
from elsai.agent.conversation_manager import ConversationManager
from elsai.core.events import Event, HistoryReplacedEvent, Phase, StateChangedEvent
from elsai.core.frozen import FrozenDict, FrozenList
from elsai.core.messages import LoggedMessage, Message, admit_history
from elsai.core.metrics import Metrics, metrics_of
from elsai.core.options import check_count
from elsai.core.result import Interrupt, Output, interrupts_of
from elsai.core.state import State
from elsai.core.values import AgentState
from elsai.errors import ConfigError
from elsai.hooks._registry import EventTypes, HookContext, HookProvider, HookRegistry, describe
from elsai.models import Model
from elsai.runtime.bridge import run_sync
from elsai.runtime.conversation import Conversation
from elsai.runtime.copies import fork_log
from elsai.runtime.journal import Journal
from elsai.runtime.setup import DRAFT, Setup
from elsai.runtime.subscriptions import Subscribers, Subscription
from elsai.stores import Store
from elsai.stores._open import open_store
from elsai.stores._store import check_session_id
from elsai.tools._function import Options
from elsai.tools._shape import OutputShape
from elsai.tools._tool import Tool, Toolset

F = TypeVar("F", bound=Callable[..., Any])


class Agent(Calls[Output]):
    """One conversation with a model. Constructing it does no I/O."""

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        tools: Iterable[Callable[..., Any] | Tool | Toolset] = (),
        system_prompt: str | None = None,
        conversation_manager: ConversationManager | None = None,
        config: AgentConfig | None = None,
        hooks: Iterable[Callable[..., Any] | HookProvider] = (),
        subscribers: Iterable[Callable[[Any], Any]] = (),
        messages: Sequence[Message] | None = None,
        output_type: type[Output] | Mapping[str, Any] | None = None,
        name: str | None = None,
        description: str | None = None,
        store: Store | str | os.PathLike[str] | None = None,
        session_id: str | None = None,
    ) -> None:
        self.name, self.description = parts.text("name", name), parts.text("description", description)
        self._config = AgentConfig() if config is None else config
        self._output = None if output_type is None else OutputShape(output_type)
        self._subscribers = parts.describe_all(subscribers)
        self._owns_parts = True
        self._manager = conversation_manager
        self._attach(
            parts.assemble(model, tools, system_prompt, conversation_manager, self._config),
            parts.register(hooks),
            open_store(store),
            session_id,
            () if messages is None else admit_history(messages, "messages"),
        )

    def _attach(
        self,
        setup: Setup,
        hooks: HookRegistry,
        store: Store,
        session_id: str | None,
        seed: tuple[LoggedMessage, ...],
    ) -> None:
        session_id = os.urandom(8).hex() if session_id is None else check_session_id(session_id)
        journal = Journal(store, session_id, seed)
        self._conversation = Conversation(setup, journal, hooks, Subscribers(self._subscribers))

    # Hooks and subscribers

    def add_hook(self, callback: F, event_type: EventTypes = None) -> F:
        """Add a callback that may steer the run by returning a verdict. Also works as a decorator."""
        self._conversation.hooks.add_callback(event_type, callback)
        return callback

    def subscribe(
        self, callback: Callable[[Any], Any], event_type: EventTypes = None, after: int | None = None
    ) -> Subscription:
        """Add a callback that only observes. With `after`, it first gets the stored events past it."""
        if after is not None:
            check_count("after", after, least=0)
        conversation = self._conversation
        return conversation.subscribers.add(
            describe(callback, event_type), after, conversation.read(after or 0)
        )

    # What the log adds up to

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The history, read-only. Assign a new list to change it."""
        return FrozenList(self._state().messages)

    @messages.setter
    def messages(self, messages: Sequence[Message]) -> None:
        event = HistoryReplacedEvent(messages=admit_history(messages, "agent.messages"))
        self._conversation.write(event, self._context())

    @property
    def state(self) -> AgentState:
        return _LiveState(self)

    @property
    def phase(self) -> Phase:
        return self._state().phase

    @property
    def metrics(self) -> Metrics:
        """The account of the whole log. A result's `metrics` are those of its own invocation."""
        state = self._state()
        return metrics_of(state.earlier, state.run.tally)

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        return interrupts_of(self._state())

    @property
    def log(self) -> Sequence[Event]:
        """The committed events, read from the store."""
        if self._conversation.journal.seed:
            self._state()
        return FrozenList(self._conversation.read(0))

    @property
    def session_id(self) -> str:
        return self._conversation.journal.session_id

    @property
    def store(self) -> Store:
        return self._conversation.journal.store

    # Other conversations

    def session(self, session_id: str | None = None) -> Self:
        """A cheap sibling on another log, with the same model, tools, hooks and store."""
        return self._sibling(self.store, session_id, seeded=False)

    def fork(self, at: int | None = None, **overrides: Any) -> "Agent[Any]":
        """An agent on a new log that holds this one's first `at` events. `overrides` are `Agent`'s arguments.

        Resume it to go on live. A fork does not undo what tools have done.
        """
        mine = self._conversation
        arguments: dict[str, Any] = {
            "model": mine.setup.model.chosen,
            "tools": mine.setup.tools,
            "system_prompt": mine.setup.system_prompt,
            "conversation_manager": self._manager,
            "config": self._config,
            "subscribers": (),
            "hooks": (),
            "output_type": None,
            "name": self.name,
            "description": self.description,
            "store": self.store,
            "session_id": None,
        }
        if unknown := overrides.keys() - arguments.keys():
            raise ConfigError(f"fork cannot override {min(unknown)!r}. It takes {', '.join(arguments)}.")
        made: Agent[Any] = Agent(**arguments | overrides)
        made._owns_parts = False
        made._output = made._output if "output_type" in overrides else self._output
        made._subscribers = made._subscribers if "subscribers" in overrides else self._subscribers
        hooks = made._conversation.hooks if "hooks" in overrides else copy.copy(mine.hooks)
        made._attach(made._conversation.setup, hooks, made.store, made.session_id, ())
        fork_log(self.log, at, made.store, made.session_id, self.store)
        return made

    def as_tool(self, **options: Unpack[Options]) -> Tool:
        """This agent as a tool that takes a `prompt`. Each call has its own log, in the caller's store."""
        return AgentTool(self, **options)

    def _sibling(self, store: Store, session_id: str | None, *, seeded: bool) -> Self:
        """With `seeded`, this agent is a template, and a new log starts from its `messages=`."""
        sibling, mine = copy.copy(self), self._conversation
        sibling._owns_parts = False
        seed = mine.journal.seed if seeded else ()
        sibling._attach(mine.setup, copy.copy(mine.hooks), store, session_id, seed)
        return sibling

    # Closing

    def close(self) -> None:
        """Let go of connections and child processes. A sibling leaves them to the agent that it came from."""
        run_sync(self._let_go if self._conversation.on_this_loop else self.aclose)

    async def aclose(self) -> None:
        await self._conversation.wait_until_idle()
        await self._let_go()

    async def _let_go(self) -> None:
        if self._owns_parts:
            await self._conversation.setup.close()
            await asyncio.to_thread(self.store.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Agent(name={self.name!r}, session_id={self.session_id!r})"

    def _context(self, invocation_state: object = None) -> HookContext:
        return HookContext(self, self.state, parts.mapping("invocation_state", invocation_state))

    def _state(self) -> State:
        return self._conversation.state(self._context)


class _LiveState(AgentState):
    """Inside one of the agent's own hooks or tools, this is that hook's or tool's draft."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent = agent

    def _read(self) -> dict[str, Any]:
        draft, state = DRAFT.get(), self._agent._state()
        return draft._read() if draft is not None and draft.of is state else state.values

    def _write(self, changes: FrozenDict, deleted: tuple[str, ...]) -> None:
        draft, agent = DRAFT.get(), self._agent
        if draft is not None and draft.of is agent._state():
            draft._write(changes, deleted)
        else:
            agent._conversation.write(StateChangedEvent(changes=changes, deleted=deleted), agent._context())
