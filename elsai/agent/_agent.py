"""The facade that users hold: a definition, and a session on one log."""

import copy
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, Unpack

from msgspec.structs import replace

from elsai._concurrency.loops import run_sync, running_loop
from elsai._concurrency.threads import in_io_thread
from elsai.agent._assembly import define_agent, require_hook_can_run, with_model, with_subscribers_of
from elsai.agent._calls import Calls
from elsai.agent._config import AgentConfig
from elsai.agent.conversation_manager import ConversationManager
from elsai.core.data.frozen import FrozenDict, FrozenList
from elsai.core.data.labels import NO_LABELS, freeze_labels
from elsai.core.data.messages import Message
from elsai.core.data.metrics import Metrics
from elsai.core.data.options import check_count, check_switch, optional_dict, optional_list, optional_text
from elsai.core.data.prompts import freeze_history
from elsai.core.data.user_state import AgentState
from elsai.core.events import Event, FeedbackEvent, Phase, WaitStartedEvent
from elsai.core.interrupt import Interrupt
from elsai.core.loop.feedback import USERS_NAME
from elsai.core.result import Output, interrupts_of, total_metrics
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.hooks._registry import (
    MODEL_CALL_EVENTS,
    EventTypes,
    HookContext,
    HookProvider,
    HookTable,
    describe,
    hook_table_of,
)
from elsai.models import Model
from elsai.runtime import (
    AgentDefinition,
    AgentOptions,
    AgentTool,
    BackgroundRuns,
    Member,
    Seed,
    Session,
    SessionState,
    Subscription,
)
from elsai.runtime.delivery.subscriber import DurableSubscriber
from elsai.stores import Store
from elsai.stores._open import open_store
from elsai.stores._types import check_session_id
from elsai.tools._notes import Notes
from elsai.tools._tool import SkillSource, Tool, Toolset
from elsai.tools._workspace import Workspace

if TYPE_CHECKING:
    from elsai.runtime.definition.schedule import Schedule
    from elsai.runtime.effects.flow import Flow

F = TypeVar("F", bound=Callable[..., Any])
_LiveObjects: TypeAlias = Mapping[str, Any]

_DEFAULT_CONFIG = AgentConfig()
_WHERE_IT_IS_KEPT = {"store", "session_id"}


class Agent(Calls[Output]):
    """One conversation with a model, a team or a workflow. Constructing it does no I/O.

    - `model`: text such as "openai:ID", or a `Model`. Left out, it is the one that ELSAI_MODEL names.
    - `tools`: functions, `Tool`s, `MCPServer`s, `Skills`, `Notes` and a `Workspace`.
    - `system_prompt`: text, or a function of the `HookContext` that gives it.
    - `conversation_manager`: what keeps the history small. By default, a window of 100 messages.
    - `config`: limits, budgets, prices, retries and how tools are run.
    - `hooks`: callbacks that may steer a run. `subscribers` only watch it, and a durable one misses nothing.
    - `messages`: the history that a new log begins with.
    - `output_type`: a type or a JSON Schema for the answer, which is then `result.output`.
    - `name`, `description`: what other agents, the server and searches know it by.
    - `store`: a SQLite path, a PostgreSQL URL or a `Store`. By default, the log is in memory.
    - `session_id`: the log's name. By default, a new one.
    - `labels`: text by which the log is found. They never change.
    - `invocation_state`: a function of the `HookContext` that builds live objects for tools and hooks.
    - `handoffs`: the agents that the model may pass the conversation to, or their names.
    - `workflow`: an async function of a `Flow` and the prompt, which chooses steps in place of a model.
    - `schedules`: prompts that it gets at set times, each in a new log, while a worker serves it.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        tools: Iterable[Callable[..., Any] | Tool | Toolset | SkillSource | Notes | Workspace] = (),
        system_prompt: str | Callable[[HookContext], str | Awaitable[str]] | None = None,
        conversation_manager: ConversationManager | None = None,
        config: AgentConfig | None = None,
        hooks: Iterable[Callable[..., Any] | HookProvider] = (),
        subscribers: Iterable[Callable[[Any], Any] | DurableSubscriber] = (),
        messages: Sequence[Message] | None = None,
        output_type: type[Output] | Mapping[str, Any] | None = None,
        name: str | None = None,
        description: str | None = None,
        store: Store | str | os.PathLike[str] | None = None,
        session_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        invocation_state: Callable[[HookContext], _LiveObjects | Awaitable[_LiveObjects]] | None = None,
        handoffs: "Iterable[Agent[Any] | str]" = (),
        workflow: "Callable[[Flow, Any], Awaitable[Any]] | None" = None,
        schedules: "Iterable[Schedule]" = (),
    ) -> None:
        self.name = optional_text("name", name)
        self.description = optional_text("description", description)
        self._config = _DEFAULT_CONFIG if config is None else config
        self._conversation_manager = conversation_manager
        self._borrowed: tuple[Store, AgentDefinition] | None = None  # from the agent that it was made from
        self._background = BackgroundRuns()
        self._has_own_store = store is not None
        self._has_made_up_its_id = session_id is None
        definition = define_agent(
            model=model,
            tools=tools,
            system_prompt=system_prompt,
            conversation_manager=conversation_manager,
            config=self._config,
            subscribers=subscribers,
            output_type=output_type,
            invocation_state=invocation_state,
            labels=labels,
            name=self.name,
            description=self.description,
            handoffs=tuple(map(as_member, optional_list("handoffs", handoffs))),
            workflow=workflow,
            schedules=schedules,
        )
        hook_table = _checked_for(definition, hook_table_of(hooks))
        seed = Seed(() if messages is None else freeze_history(messages, "messages"), definition.labels)
        self._session = Session(
            open_store(store), _given_or_new(session_id), definition, hook_table, seed=seed
        )

    # Hooks and subscribers

    def add_hook(self, callback: F, event_type: EventTypes = None) -> F:
        """Add a callback that may steer the run by returning a verdict. Also works as a decorator."""
        hook = describe(callback, event_type)
        require_hook_can_run(hook, self._session.definition)
        self._session.hooks.add(hook)
        return callback

    def subscribe(
        self, callback: Callable[[Any], Any], event_type: EventTypes = None, after: int | None = None
    ) -> Subscription:
        """Add a callback that only observes. With `after`, it first gets the stored events past it.

        Its exceptions go to the logger `elsai`. A sync one is called inline. An async one has a queue of 256
        events, which holds the run back when it is full, and is empty when the invocation returns. A run that
        is cancelled or suspended stops waiting for one that takes over a second for an event.
        """
        if after is not None:
            check_count("after", after, least=0)
        if isinstance(callback, DurableSubscriber):
            raise ConfigError("A durable subscriber goes in Agent(subscribers=...), so that workers have it.")
        return self._session.subscribe(describe(callback, event_type), after)

    # What the log adds up to

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The history, read-only. Assign a new list to change it.

        Beside text, images and documents, its blocks are `{"toolUse": {"toolUseId", "name", "input"}}`,
        `{"toolResult": {"toolUseId", "status", "content"}}` and `{"reasoning": ...}`. Any may have
        `provider`, which is opaque. Bytes are held as base64 text.
        """
        return FrozenList(self._state().messages)

    @messages.setter
    def messages(self, messages: Sequence[Message]) -> None:
        history = freeze_history(messages, "agent.messages")
        self._session.log.replace_history(history, self._session.notifier(self._context()))

    @property
    def state(self) -> AgentState:
        """JSON values by key, which are logged and which the model never sees."""
        return AgentState(SessionState(self._session, self._context))

    @property
    def phase(self) -> Phase:
        """Where the state machine stands."""
        return self._state().phase

    @property
    def active(self) -> str | None:
        """The name of the agent that answers next: this one's, or after a handoff another member's."""
        return self._state().active or self.name

    @property
    def metrics(self) -> Metrics:
        """The account of the whole log. A result's `metrics` are those of its own invocation."""
        return total_metrics(self._state())

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        """The questions that wait for a person."""
        return interrupts_of(self._state())

    @property
    def waits(self) -> tuple[WaitStartedEvent, ...]:
        """The events that began what its tool calls wait for: times, signals and their next tries."""
        return self._state().batch.waits()

    @property
    def queued(self) -> list[dict[str, Any]]:
        """The sent messages that wait for their turn, read from the store."""
        return FrozenList(self._session.log.queued())

    @property
    def log(self) -> Sequence[Event]:
        """The committed events, read from the store."""
        from elsai.stores._log_with_source import LogWithSource

        self._session.require_own_labels()
        self._write_seed()
        return LogWithSource(self.store.read(self.session_id), self.store)

    @property
    def labels(self) -> Mapping[str, str]:
        """The text by which the log is known, such as its tenant."""
        return self._session.log.labels()

    def label(self, /, **labels: str | None) -> None:
        """Set labels, or with `None` remove one, from any thread or process. It is durable on return.

        Those that were given to the constructor or to `session` cannot be changed.

        A log has up to 64. A key has up to 128 characters and no "=", and a value up to 1,024. Sub-agents
        that have begun keep the labels that they had.
        """
        if labels:
            self._session.log.remark(lambda sender: sender.label(labels, may_create=self._may_create_its_log))

    async def label_async(self, /, **labels: str | None) -> None:
        """Label as `label` does, without blocking the event loop."""
        await in_io_thread(partial(self.label, **labels))

    @property
    def scores(self) -> tuple[FeedbackEvent, ...]:
        """The feedback that counts, by invocation and name, read from the store."""
        return self._session.log.with_sender(lambda sender: sender.scores(), ())

    def feedback(
        self,
        score: float | None,
        *,
        comment: str | None = None,
        invocation: int | None = None,
        name: str = USERS_NAME,
    ) -> None:
        """Score an invocation from 0 to 1, by default the last that stands. It is durable on return.

        The latest of each `name` counts, and `None` takes it back. No model is shown it.

        A name has up to 128 characters, and a comment up to 10,000. Feedback survives a rewind, but what was
        rewound takes no more. A fork begins with none.
        """
        from elsai.runtime.sending import Feedback

        given = Feedback(score, comment, invocation, name)
        self._session.log.remark(lambda sender: sender.feedback(given))

    async def feedback_async(
        self,
        score: float | None,
        *,
        comment: str | None = None,
        invocation: int | None = None,
        name: str = USERS_NAME,
    ) -> None:
        """Score as `feedback` does, without blocking the event loop."""
        await in_io_thread(partial(self.feedback, score, comment=comment, invocation=invocation, name=name))

    @property
    def session_id(self) -> str:
        """The name of the log."""
        return self._session.session_id

    @property
    def store(self) -> Store:
        """Where the log is kept."""
        return self._session.store

    # Other conversations

    def session(self, session_id: str | None = None, *, labels: Mapping[str, str] | None = None) -> Self:
        """Give a cheap sibling on another log, with the same model, tools, hooks and store.

        Its `labels` go over those given to the constructor. A log that was not begun with them is refused.

        It has the subscribers that were given to the constructor, but not the `messages`.
        """
        sibling = self._session.sibling(_given_or_new(session_id), freeze_labels(labels))
        return self._on(sibling, has_made_up_its_id=session_id is None)

    def rewind(self, *, before: int | None = None, files: bool = True) -> None:
        """Take the conversation back to how it was before an invocation, by default the last prompt's.

        An unfinished run is cancelled first. The log keeps everything, and the world stays as it is. So the
        model is told which discarded calls have acted, and in the next invocation none of them runs again.
        A workspace's files go back too, unless `files` is false.

        Standing approvals and submitted prompts that are due are dropped. Sent messages that wait go on
        waiting. A call that repeats a discarded one has the outcome "recorded", needs no approval, and gets
        its result or its error. It makes the same writes to the state, unless a key has a newer value. If a
        person or a hook had changed its input, both versions count. Where nothing tells whether two agents'
        tools of one name are the same, as with two closures, a call with no recorded result of its own does
        not run, and the model is told why.
        """
        check_switch("files", files)
        self._session.rewind(before, self._context(), files=files)

    async def rewind_async(self, *, before: int | None = None, files: bool = True) -> None:
        """Rewind as `rewind` does, without blocking the event loop."""
        await in_io_thread(partial(self.rewind, before=before, files=files))

    def files(self, *, at: int | None = None, workspace: str | None = None) -> Mapping[str, bytes]:
        """Give the files of its workspace by their paths, as the log has them now, or `at` an event.

        `workspace` names one of several. Each content is read from the store when it is asked for.
        """
        from elsai.runtime.files.logged import LoggedFiles, tree_at  # most agents have no workspace

        return LoggedFiles(self.store, tree_at(self.log, at, workspace))

    async def files_async(
        self, *, at: int | None = None, workspace: str | None = None
    ) -> Mapping[str, bytes]:
        """Give them as `files` does, but all read already, and without blocking the event loop."""
        return await in_io_thread(lambda: dict(self.files(at=at, workspace=workspace)))

    def fork(self, at: int | None = None, *, before: int | None = None, **overrides: Any) -> "Agent[Any]":
        """Give an agent on a new log that holds this one's first `at` events. With 0, it has only its labels.

        In place of `at`, `before` takes those before an invocation. `overrides` are `Agent`'s arguments.
        Resume the fork to go on live. It does not undo what tools have done.

        In a team, `overrides` are for the first agent.
        """
        from elsai.runtime import fork_log
        from elsai.runtime.log.rewinds import opening_to_go_back_to

        mine = self._session.definition
        arguments: dict[str, Any] = {
            "model": mine.model.chosen,
            "tools": mine.tools,
            "system_prompt": mine.system_prompt,
            "conversation_manager": self._conversation_manager,
            "config": self._config,
            "subscribers": (),
            "hooks": (),
            "output_type": None,
            "name": self.name,
            "description": self.description,
            "store": self.store,
            "session_id": None,
            "invocation_state": mine.invocation_state,
            "handoffs": mine.handoffs,
            "workflow": mine.workflow,
        }
        if unknown := overrides.keys() - arguments.keys():
            raise ConfigError(f"fork cannot override {min(unknown)!r}. It takes {', '.join(arguments)}.")
        fork: Agent[Any] = Agent(**arguments | overrides)
        events = self.log
        if before is not None:
            if at is not None:
                raise ConfigError("A fork takes `at` or `before`, and not both.")
            at = opening_to_go_back_to(events, self._session.live.latest_state(), before).seq - 1
        if not events and at in (None, 0):  # nothing is stored, so the fork too gets its labels on first use
            fork._inherit_from(self, overrides, self._session.seed)
            return fork
        fork._inherit_from(self, overrides, Seed((), NO_LABELS, mine.labels))
        team = fork._session.team()
        new_prompt = "system_prompt" in overrides
        fork_log(events, at, fork.store, fork.session_id, self.store, new_prompt=new_prompt, team=team)
        return fork

    async def fork_async(
        self, at: int | None = None, *, before: int | None = None, **overrides: Any
    ) -> "Agent[Any]":
        """Fork as `fork` does, without blocking the event loop."""
        return await in_io_thread(partial(self.fork, at, before=before, **overrides))

    def as_tool(self, **options: Unpack[AgentOptions]) -> Tool:
        """Give this agent as a tool that takes a `prompt`. Each use has a log in the caller's store.

        The caller's hooks on tool calls cover this agent's too, unless `inherit_hooks` is false.
        """
        options["name"] = options.get("name") or self.name
        options["description"] = options.get("description") or self.description
        return AgentTool(
            self._session.definition, self._session.hooks, self._open_instance, self.aclose, **options
        )

    def _on(self, session: Session, *, has_made_up_its_id: bool = False) -> Self:
        """Give this very agent, but on another session."""
        other = copy.copy(self)
        other._session = session  # noqa: SLF001 (another of this very class)
        other._has_made_up_its_id = has_made_up_its_id  # noqa: SLF001
        other._borrowed = (self.store, self._session.definition)  # noqa: SLF001
        other._background = BackgroundRuns(self._background)  # noqa: SLF001
        return other

    def _open_instance(
        self, store: Store, session_id: str, invocation_state: object = None
    ) -> tuple[Session, HookContext]:
        instance = instance_of(self, store, session_id)
        return session_of(instance), context_of(instance, invocation_state)

    def _inherit_from(self, source: "Agent[Any]", overridden: Mapping[str, Any], seed: Seed) -> None:
        """As a new fork, take over what its source has only in checked form, and so could not pass."""
        theirs = session_of(source)
        definition = replace(self._session.definition, labels=theirs.definition.labels)
        if overridden.keys().isdisjoint(("output_type", "workflow")):
            definition = replace(definition, output=theirs.definition.output)
        definition = with_subscribers_of(theirs.definition, definition, has_own="subscribers" in overridden)
        hooks = (
            self._session.hooks
            if "hooks" in overridden
            else _checked_for(definition, HookTable(theirs.hooks))
        )
        self._session = Session(self.store, self.session_id, definition, hooks, seed=seed)
        if self.name == source.name:
            self._session.original_hooks = theirs.original_hooks
            self._session.is_varied = theirs.is_varied or bool(overridden.keys() - _WHERE_IT_IS_KEPT)
        self._borrowed = (theirs.store, theirs.definition)

    # Closing

    def close(self) -> None:
        """Let go of connections and child processes, except those shared with the agent that it came from.

        The runs that it and its siblings began with `start_async` are suspended first.
        """
        self._background.suspend()
        if self._background.has_any_on(running_loop()):  # they need this very loop, so it cannot wait here
            self._background.when_ended(self.aclose)
        else:
            run_sync(self._close_resources if self._session.is_running_on_this_loop else self.aclose)

    async def aclose(self) -> None:
        """Close it from async code."""
        self._background.suspend()
        await self._background.wait()
        await self._session.wait_until_idle()
        await self._close_resources()

    async def _close_resources(self) -> None:
        borrowed: list[object] = []
        if self._borrowed is not None:
            store, definition = self._borrowed
            borrowed = [store, *definition.parts()]
        await self._session.definition.aclose(borrowed=borrowed)
        if not any(part is self.store for part in borrowed):
            await in_io_thread(self.store.close)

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
        return HookContext(self, self.state, optional_dict("invocation_state", invocation_state))

    def _state(self) -> State:
        self._write_seed()
        return self._session.log.own_state()

    def _write_seed(self) -> None:
        """Store `messages=` on first use, since constructing an agent does no I/O."""
        if self._session.seed.messages:
            self._session.log.write_seed(self._session.notifier(self._context()))


def as_member(entry: object) -> Member | str:
    """Check an entry of `handoffs`."""
    if isinstance(entry, str | Member):
        return entry
    if not isinstance(entry, Agent):
        raise ConfigError(f"handoffs has agents, or the names of others in the team, not {entry!r:.60}.")
    session = session_of(entry)
    if not session.definition.name:
        raise ConfigError("An agent needs a name to be handed off to: Agent(name=...).")
    if session.definition.workflow is not None:
        raise ConfigError(
            f"{entry.name} is a workflow, which cannot take over a conversation. Use as_tool()."
        )
    return Member(session.definition, session.hooks)


def _checked_for(definition: AgentDefinition, hooks: HookTable) -> HookTable:
    for kind in MODEL_CALL_EVENTS:
        for hook in hooks.get(kind, ()):
            require_hook_can_run(hook, definition)
    return hooks


def _given_or_new(session_id: str | None) -> str:
    return os.urandom(8).hex() if session_id is None else check_session_id(session_id)


# The rest of elsai reaches the runtime through these. They are functions, so that `Agent` gains no name.


def session_of(agent: Agent[Any]) -> Session:
    """Give an agent's session."""
    return agent._session  # noqa: SLF001


def context_of(agent: Agent[Any], invocation_state: object = None) -> HookContext:
    """Give what an agent's hooks get as their second argument, which its session needs to run a command."""
    return agent._context(invocation_state)  # noqa: SLF001


def instance_of(
    template: Agent[Any],
    store: Store,
    session_id: str,
    labels: Mapping[str, str] | None = None,
    changeable: FrozenDict = NO_LABELS,
) -> Agent[Any]:
    """Give an agent on another log, with all of a template's hooks, subscribers and first messages."""
    session = session_of(template).instance(store, session_id, freeze_labels(labels), changeable)
    return template._on(session)  # noqa: SLF001


def has_own_store(agent: Agent[Any]) -> bool:
    """Whether an agent was given a store, even one in memory."""
    return agent._has_own_store  # noqa: SLF001


def variant_of(
    agent: Agent[Any],
    *,
    store: Store | None = None,
    session_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    model: Model | str | None = None,
    system_prompt: str | None = None,
    invocation_state: Callable[[HookContext], _LiveObjects] | None = None,
) -> Agent[Any]:
    """Give an agent that takes another's place, and differs only in what is given. It closes their parts."""
    session = session_of(agent)
    definition = session.definition
    if model is not None:
        definition = with_model(definition, model, agent._conversation_manager)  # noqa: SLF001
    if system_prompt is not None:
        definition = replace(definition, system_prompt=optional_text("system_prompt", system_prompt))
    if invocation_state is not None:
        definition = replace(definition, invocation_state=invocation_state)
    store = agent.store if store is None else store
    session_id = agent.session_id if session_id is None else check_session_id(session_id)
    variant = agent._on(session.variant(store, session_id, definition, freeze_labels(labels)))  # noqa: SLF001
    variant._borrowed = None  # noqa: SLF001
    session_of(variant).is_varied |= any(
        each is not None for each in (model, system_prompt, invocation_state)
    )
    return variant
