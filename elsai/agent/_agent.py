"""The facade that users hold."""

import asyncio
import copy
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeAlias, TypeVar, Unpack

from elsai.agent import _assembly as parts
from elsai.agent._config import AgentConfig
from elsai.agent._delegate import AgentTool
from elsai.agent.conversation_manager import ConversationManager
from elsai.core.events import Event, HistoryReplacedEvent, Parent, Phase, StateChangedEvent
from elsai.core.frozen import FrozenDict, FrozenList
from elsai.core.limits import merge_limits
from elsai.core.messages import Json, LoggedMessage, Message, admit_history, admit_prompt
from elsai.core.metrics import Metrics, metrics_of
from elsai.core.options import check_count
from elsai.core.result import AgentResult, Interrupt, Output, interrupts_of
from elsai.core.state import State
from elsai.core.values import AgentState
from elsai.core.verdicts import Answer
from elsai.errors import ConfigError
from elsai.hooks._registry import EventTypes, HookContext, HookProvider, HookRegistry, describe
from elsai.models import Model
from elsai.runtime.bridge import run_sync
from elsai.runtime.conversation import Conversation
from elsai.runtime.copies import fork_log
from elsai.runtime.journal import Journal
from elsai.runtime.orders import Begin, Resume
from elsai.runtime.setup import DRAFT, Setup
from elsai.runtime.subscriptions import Subscribers, Subscription
from elsai.stores import Store
from elsai.stores._open import open_store
from elsai.stores._store import check_session_id
from elsai.tools._function import Options
from elsai.tools._shape import OutputShape
from elsai.tools._tool import Tool, Toolset

F = TypeVar("F", bound=Callable[..., Any])
Prompt: TypeAlias = str | Sequence[Json]


class Agent(Generic[Output]):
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

    # Calls

    def __call__(
        self,
        prompt: Prompt,
        *,
        limits: Mapping[str, int | None] | None = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Run the loop on text, content blocks or messages, until it ends or pauses."""
        order = self._begin(prompt, limits, output_type, metadata)
        return self._conversation.call(order, self._context(invocation_state))

    async def invoke_async(
        self,
        prompt: Prompt,
        *,
        limits: Mapping[str, int | None] | None = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        order = self._begin(prompt, limits, output_type, metadata)
        return await self._conversation.invoke(order, self._context(invocation_state))

    def resume(
        self,
        answers: Mapping[str, Answer] | None = None,
        *,
        force: bool = False,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        """Go on after a pause or a crash. On a finished log, return its last result."""
        order = self._resume(answers, force, output_type, metadata)
        return self._conversation.call(order, self._context(invocation_state))

    async def resume_async(
        self,
        answers: Mapping[str, Answer] | None = None,
        *,
        force: bool = False,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AgentResult[Any]:
        order = self._resume(answers, force, output_type, metadata)
        return await self._conversation.invoke(order, self._context(invocation_state))

    def stream_async(
        self,
        prompt: Prompt | None = None,
        events: bool = False,
        *,
        answers: Mapping[str, Answer] | None = None,
        force: bool = False,
        limits: Mapping[str, int | None] | None = None,
        output_type: Any = None,
        invocation_state: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Yield one-key dicts as the run goes, and last its result. Give `answers`, even `{}`, to resume."""
        if answers is not None and (prompt is not None or limits is not None):
            raise ConfigError("A resume keeps its prompt and limits: give either those or answers.")
        order = (
            self._begin(prompt, limits, output_type, metadata)
            if answers is None
            else self._resume(answers, force, output_type, metadata)
        )
        return self._conversation.stream(order, self._context(invocation_state), events=events)

    def cancel(self) -> None:
        """End the invocation now, wherever it is running, and keep what it has finished."""
        self._conversation.cancel(self._context())

    def suspend(self) -> None:
        """Let running tools finish and then return, leaving the log to be resumed."""
        self._conversation.suspend()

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
        return self._sibling(self.store, session_id)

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
        fork_log(self.log, at, made.store, made.session_id)
        return made

    def as_tool(self, **options: Unpack[Options]) -> Tool:
        """This agent as a tool that takes a `prompt`. Each call has its own log, in the caller's store."""
        return AgentTool(self, **options)

    def _sibling(self, store: Store, session_id: str | None) -> Self:
        sibling, mine = copy.copy(self), self._conversation
        sibling._owns_parts = False
        sibling._attach(mine.setup, copy.copy(mine.hooks), store, session_id, ())
        return sibling

    # Closing

    def close(self) -> None:
        """Let go of connections and child processes. A sibling leaves them to the agent that it came from."""
        run_sync(self.aclose)

    async def aclose(self) -> None:
        await self._conversation.wait_until_idle()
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

    def _begin(
        self, prompt: object, limits: Any, output_type: Any, metadata: object, parent: Parent | None = None
    ) -> Begin:
        return Begin(
            messages=admit_prompt(prompt),
            limits=merge_limits(self._config.limits, limits),
            metadata=parts.logged_metadata(metadata),
            output=self._output if output_type is None else OutputShape(output_type),
            per_call=(*(limits or ()), *["output_type"] * (output_type is not None)),
            agent_name=self.name,
            parent=parent,
        )

    def _resume(self, answers: object, force: bool, output_type: Any, metadata: object) -> Resume:
        return Resume(
            answers=dict(parts.mapping("answers", answers)),
            metadata=parts.logged_metadata(metadata),
            output=self._output if output_type is None else OutputShape(output_type),
            output_is_default=output_type is None,
            force=force,
        )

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
