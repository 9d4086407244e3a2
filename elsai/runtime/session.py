"""One agent on one log: the only way into the runtime.

`Agent`, sub-agent calls, workers, the command line and `verify` all go through a `Session`. It runs
commands, and its `log` does all else.
"""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
from msgspec.structs import replace

from elsai._concurrency.loops import run_sync, running_loop
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS
from elsai.core.data.messages import LoggedMessage
from elsai.core.data.user_state import AgentState
from elsai.core.events import Event
from elsai.core.loop.stopping import StopRequest
from elsai.core.machine import DONE
from elsai.core.result import AgentResult
from elsai.core.state import State
from elsai.errors import ConcurrencyError, ConfigError
from elsai.hooks._registry import Hook, HookContext, HookTable
from elsai.runtime.access import LogAccess, Notify, RehearsedLog, StoredLog
from elsai.runtime.definition.agent import AgentDefinition
from elsai.runtime.definition.commands import CancelIdle, Command
from elsai.runtime.definition.sandbox import Sandbox
from elsai.runtime.definition.seed import Seed
from elsai.runtime.definition.team import Team
from elsai.runtime.effects.hook_runner import UNGUARDED, context_at, notify_hooks, would_refuse_messages
from elsai.runtime.execution import Execution
from elsai.runtime.log.loader import StateLoader
from elsai.runtime.log.state_writes import PendingWrites, SharedValues
from elsai.runtime.output.feed import Feed
from elsai.runtime.output.items import Item
from elsai.runtime.output.live_log import LiveLog
from elsai.runtime.output.stream import Stream
from elsai.runtime.output.subscriptions import Subscribers, Subscription
from elsai.runtime.run_handle import RunHandle
from elsai.runtime.runner import Runner
from elsai.runtime.stop import GRACE_SECONDS, StopSignal
from elsai.runtime.trials import as_a_trial, current_mode, is_in_a_trial
from elsai.stores import Store
from elsai.stores._tail import Position, Tail
from elsai.stores.contract import Head

if TYPE_CHECKING:
    from elsai.runtime.sending import Sender

_REHEARSED: "ContextVar[tuple[Session, RehearsedLog] | None]" = ContextVar("elsai_rehearsed", default=None)
"""While a log is verified: the agent's session, and what its hooks get in place of its log.

It is not passed to them, since a hook may have captured the agent itself.
"""


class Readings(NamedTuple):
    """What a session has read of its log: as its writer, and as any reader."""

    loader: StateLoader
    live: LiveLog


class Session:
    """Runs commands on one log.

    Whatever can run hooks takes the `HookContext` that they are to get. Without a `seed`, the log gets the
    definition's labels.
    """

    def __init__(
        self,
        store: Store,
        session_id: str,
        definition: AgentDefinition | None = None,
        hooks: HookTable | None = None,
        subscribers: Subscribers | None = None,
        seed: Seed | None = None,
    ) -> None:
        self.store = store
        self.session_id = session_id
        self.definition = definition or AgentDefinition()
        self.hooks = HookTable() if hooks is None else hooks
        subscribers = subscribers or Subscribers(
            self.definition.subscribers, partial(Tail, store, session_id)
        )
        self._stored = StoredLog(
            store, session_id, seed or Seed((), self.definition.labels), subscribers, self.definition
        )
        self._feeds_to_close: list[Feed] = []
        self._sandbox: Sandbox | None = None
        self.original_hooks = self.hooks
        """Those of the agent that it is a sibling or a fork of, which is the one that workers have."""
        self.is_varied = False
        """Whether it has another model, tools or the like than that agent."""

    @property
    def log(self) -> LogAccess:
        """Its log, to read and to write to outside a run."""
        rehearsed = _REHEARSED.get()
        return rehearsed[1] if rehearsed is not None and rehearsed[0] is self else self._stored

    @property
    def live(self) -> LiveLog:
        """The stored log, as all its readers in this process share it."""
        return self._stored.live

    @property
    def seed(self) -> Seed:
        """What its log is given before anything else."""
        return self._stored.seed

    @property
    def current_run(self) -> RunHandle | None:
        """The run that is under way here."""
        return self._stored.run

    def team(self, inherited_hooks: HookTable | None = None) -> Team:
        """Give its agent with all that it can hand off to. A mistake in those raises `ConfigError`."""
        return Team(self.definition, self.hooks, inherited_hooks)

    def guards_of_its_own(self) -> list[str]:
        """Name the guards that were added to this session, and not to the agent that it came from."""
        return [
            hook.name
            for kind in self.hooks
            for hook in self.hooks.guards_on(kind)
            if all(hook.callback != shared.callback for shared in self.original_hooks.get(kind, ()))
        ]

    def _could_workers_go_on(self) -> bool:
        """Whether a worker that went on with its run would do what it does itself."""
        if self.is_varied or self._sandbox is not None or is_in_a_trial():
            return False
        return self.hooks is self.original_hooks or not self.guards_of_its_own()

    # Other sessions

    def sibling(self, session_id: str, labels: FrozenDict = NO_LABELS) -> "Session":
        """Give a session on another log, with the same definition and hooks."""
        seed = Seed((), self.definition.labels).under(labels)
        sibling = Session(self.store, session_id, self.definition, HookTable(self.hooks), seed=seed)
        sibling.original_hooks = self.original_hooks
        sibling.is_varied = self.is_varied
        return sibling

    def instance(
        self, store: Store, session_id: str, labels: FrozenDict, changeable: FrozenDict = NO_LABELS
    ) -> "Session":
        """Give a session for which this one is the template: it gets its subscribers and messages too."""
        seed = self.seed_for_an_instance(labels).with_changeable(changeable)
        return self._copy(store, session_id, self.definition, seed)

    def seed_for_an_instance(self, labels: FrozenDict) -> Seed:
        """Give one in which the definition's labels are defaults, since a caller may give others."""
        return Seed(self.seed.messages, labels, self.definition.labels)

    def variant(
        self, store: Store, session_id: str, definition: AgentDefinition, labels: FrozenDict
    ) -> "Session":
        """Give a session to take this one's place. It is held to this one's labels, and to `labels`."""
        return self._copy(store, session_id, definition, self.seed.under(labels))

    def _copy(self, store: Store, session_id: str, definition: AgentDefinition, seed: Seed) -> "Session":
        subscribers = self._stored.subscribers.copy(partial(Tail, store, session_id))
        session = Session(store, session_id, definition, HookTable(self.hooks), subscribers, seed)
        session.is_varied = self.is_varied
        return session

    def hand_on(self) -> Readings:
        """Give what it has read of its log, for a session that is to take its place."""
        return Readings(self._stored.loader, self.live)

    def go_on_from(self, readings: Readings) -> None:
        """Take over what an earlier session on this log has read, so that the log need not be read again."""
        self._stored.loader, self._stored.live = readings

    def confine(self, sandbox: Sandbox) -> None:
        """Keep its runs, and their sub-agents, within a sandbox. Its subscribers hear no more."""
        self._sandbox = sandbox
        self._stored.subscribers = Subscribers(())
        self._stored.delivers = False

    def with_its_mode(self, context: HookContext) -> HookContext:
        """Fix a context's mode, so that it holds in whatever thread reads it."""
        mode = current_mode() if self._sandbox is None else "eval"
        return context if mode == context.mode else attrs.evolve(context, mode=mode)

    @contextmanager
    def rehearsing(self, state: State) -> Iterator[None]:
        """Have the code within see this state in place of the log's, and write nothing."""
        token = _REHEARSED.set((self, RehearsedLog(state)))
        try:
            with as_a_trial("verify" if self._sandbox is None else "eval"):
                yield
        finally:
            _REHEARSED.reset(token)

    # Reading

    def state(self) -> State:
        """Give the state as it was last seen here. The first use reads the log, and blocks."""
        return self.log.state()

    @property
    def loaded_state(self) -> State | None:
        """The state, if it is known without reading the log."""
        return self._stored.loader.loaded

    def refresh(self, head: Head | None = None) -> State:
        """Catch up with other writers, and give the state. This blocks, and no run may be under way here."""
        return self._stored.loader.refresh(head)

    def require_own_labels(self) -> None:
        """Refuse a log that has other labels than this session was given. This may block."""
        if self.seed.labels:
            self.log.with_sender(lambda sender: sender.require_own_labels(), None)

    def subscribe(self, subscriber: Hook, after: int | None = None) -> Subscription:
        """Add a subscriber. With `after`, it gets every event past that `seq`, whoever wrote it."""
        if after is None:
            return self._stored.subscribers.add(subscriber)
        self.require_own_labels()
        return self._stored.subscribers.follow(subscriber, Tail(self.store, self.session_id, Position(after)))

    def watch(self, after: int | None) -> AsyncGenerator[Item, None]:
        """Yield the log's items past a `seq`, whoever runs it, and last a result."""
        from elsai.runtime.output.watch import Watcher  # most programs never watch

        return Watcher(self.live, after, self.definition.output, self.seed.labels).items()

    # Running

    async def start(self, command: Command, context: HookContext, stream: Stream | None = None) -> RunHandle:
        """Begin to run a command, and give a handle on the run."""
        log = self._stored
        if log.run is not None:
            await log.exclusion.wait_for_a_closing_run()
        run = partial(self._run, command, self.with_its_mode(context), stream)
        handle = log.exclusion.begin_run(lambda: RunHandle(run, self._end_run))
        handle.stop.is_taken_up_later = command.is_taken_up_later
        log.live.activity.claimants.add(self)  # already, so that a watcher waits for the run
        return handle

    async def run(self, command: Command, context: HookContext) -> AgentResult[Any]:
        """Run a command until its invocation ends, pauses or is suspended."""
        handle = await self.start(command, context)
        return await handle.wait()

    async def start_and_open(
        self, command: Command, context: HookContext, adopt: Callable[[RunHandle], None]
    ) -> RunHandle:
        """Begin a command, and give a handle once its opening is committed, or raise what prevented that.

        `adopt` gets the handle at once, so that the run is never without an owner.
        """
        loop = asyncio.get_running_loop()
        opened = loop.create_future()
        caller_has_gone_on = asyncio.Event()

        async def on_opened() -> None:
            """Let the caller go first, so that a watcher whom it begins at once misses no piece."""
            opened.set_result(None)
            await caller_has_gone_on.wait()

        handle = await self.start(replace(command, on_opened=on_opened), context)
        adopt(handle)
        try:
            await asyncio.wait([opened, handle.task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await handle.leave()
            raise
        finally:
            loop.call_soon(caller_has_gone_on.set)
        if not opened.done():
            handle.result()
        return handle

    def call(self, command: Command, context: HookContext) -> AgentResult[Any]:
        """Run a command from sync code."""
        if self.is_running_on_this_loop:  # waiting here would block the very loop that must finish it
            raise ConcurrencyError(
                f"The agent is busy with log {self.session_id!r} on this event loop, which a sync "
                "call would block. Use `await agent.invoke_async(...)`, or another agent.session()."
            )
        started: list[RunHandle] = []

        async def run_alone() -> AgentResult[Any]:
            handle = await self.start(command, context)
            handle.stop.owns_its_loop = True
            started.append(handle)
            return await handle.wait()

        return run_sync(run_alone, on_interrupt=partial(_tell_that_the_caller_is_gone, started))

    def stream(
        self, command: Command, context: HookContext, *, with_events: bool
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Run a command as its items are read. The last is its result."""
        started: list[RunHandle] = []

        async def items() -> AsyncGenerator[dict[str, Any], None]:
            stream = Stream(with_events=with_events)
            handle = await self.start(command, context, stream)
            started.append(handle)
            handle.task.add_done_callback(lambda _: stream.close())
            try:
                while stream.items or await stream.wait_for_items():
                    yield stream.items.popleft()
            finally:
                await handle.leave()
            yield {"result": handle.result()}

        generator = items()
        # After a bare `break`, Python closes the generator only later. The next call must already know.
        weakref.finalize(generator, _tell_that_the_caller_is_gone, started).atexit = False
        return generator

    @property
    def is_running_on_this_loop(self) -> bool:
        """Whether a run is under way on the event loop of the calling thread."""
        handle = self.current_run
        return handle is not None and handle.stop.loop is running_loop()

    async def wait_until_idle(self) -> None:
        """Wait for a run that is being cancelled to let go of the log. Any other is left to go on."""
        await self._stored.exclusion.wait_for_a_closing_run()

    async def _run(
        self, command: Command, context: HookContext, stream: Stream | None, stop: StopSignal
    ) -> AgentResult[Any]:
        runner = await self._execute(command, context, stream, stop)
        state = self.loaded_state
        is_unfinished = state is not None and state.phase is not DONE
        if is_unfinished and stop.request is StopRequest.CANCEL:  # it came just as the run paused
            self.live.activity.claimants.add(self)
            cancel = CancelIdle(served_as=command.served_as, wakes=command.wakes)
            runner = await self._execute(cancel, context, stream, stop)
        return runner.result()

    async def _execute(
        self, command: Command, context: HookContext, stream: Stream | None, stop: StopSignal
    ) -> Runner:
        execution = Execution(self._stored, command, stop)
        try:
            team = self.team(None if command.caller is None else command.caller.hooks)
            return await execution.run(
                team, context, stream, self._sandbox, open_without_agent, self._could_workers_go_on
            )
        finally:
            self.live.activity.leave(self)
            if execution.feed is not None:
                self._feeds_to_close.append(execution.feed)
            if self._stored.subscribers.are_working:
                self._close_feeds()  # a subscriber may itself be watching
                await self._wait_for_subscribers(stop)
            if execution.deliveries_to_wait_for:
                self._close_feeds()
                await _wait_for_deliveries(execution.deliveries_to_wait_for, stop)

    async def _wait_for_subscribers(self, stop: StopSignal) -> None:
        """Let async subscribers finish. A run that was asked to stop does not wait for one that is stuck."""
        with stop.scope(StopRequest.SUSPEND) as scope:
            await self._stored.subscribers.drain()
        if scope.was_interrupted:
            await stop.await_shielded(asyncio.ensure_future(self._stored.subscribers.drain_unless_stuck()))

    def _end_run(self) -> None:
        self.live.activity.leave(self)
        self._stored.exclusion.end_run()
        self._close_feeds()  # only now, so that a watcher who has the result can begin another run

    def _close_feeds(self) -> None:
        while self._feeds_to_close:
            self._feeds_to_close.pop().close()

    # Stopping

    def request_stop(self, request: StopRequest) -> None:
        """Pass a request to the run that is under way here, if there is one."""
        if (handle := self.log.run) is not None:
            handle.stop.request_stop(request)

    def run_out_of_time(self) -> None:
        """Tell the run that is under way here that the agent which called it has no seconds left."""
        if (handle := self.log.run) is not None:
            handle.stop.run_out_of_time()

    def cancel(self, context: HookContext) -> None:
        """End the log's invocation, wherever it is running, and drop the prompts that are due."""
        if not self._is_out_of_a_rehearsals_reach:
            self.log.cancel(partial(self.call, CancelIdle(), context))

    def rewind(self, before: int | None, context: HookContext, *, files: bool = True) -> None:
        """End the log's invocation as `cancel` does, and go back to before one. This blocks."""
        if self.is_running_on_this_loop:
            raise ConcurrencyError(
                f"The agent is busy with log {self.session_id!r} on this event loop, which a rewind would "
                "block. Use `await agent.rewind_async(...)`."
            )
        if not is_in_a_trial() or self._sandbox is not None:
            self.log.rewind(
                before, partial(self.call, CancelIdle(), context), self.notifier(context), files=files
            )

    @property
    def _is_out_of_a_rehearsals_reach(self) -> bool:
        """Whether a hook that is being verified has named a real log, and not one that it runs itself."""
        return _REHEARSED.get() is not None and self.current_run is None

    # Writing outside a run

    def notifier(self, context: HookContext) -> Notify:
        """Give what runs the hooks of the events that `log` writes."""
        context = self.with_its_mode(context)

        def notify(event: Event, state: State) -> None:
            if type(event) in self.hooks:
                run_sync(partial(notify_hooks, self.hooks, event, context_at(state, context)))

        return notify

    def send(
        self, message: LoggedMessage, *, key: str | None = None, id_prefix: str = "", may_create: bool = False
    ) -> bool:
        """Leave a message for the log's run, durably, and say whether one is under way. This blocks."""
        if self.definition.workflow is not None and self.definition.workflow.takes_json:
            raise ConfigError("This workflow's prompt is JSON, so no message can go ahead of it.")

        def leave(sender: "Sender") -> bool:
            sender.require_own_labels()
            if would_refuse_messages(self.team(), self.live.latest_state()):
                raise ConfigError(UNGUARDED)
            sender.message(message, key=key, id_prefix=id_prefix, may_create=may_create)
            return self.store.head(self.session_id).listed_status == "running"

        return self._is_out_of_a_rehearsals_reach or self.log.with_sender(leave, otherwise=True)


async def _wait_for_deliveries(under_way: "set[Future[None]]", stop: StopSignal) -> None:
    """Let durable subscribers have their try. A run that was asked to stop gives them only a moment."""
    tries = [asyncio.wrap_future(each) for each in under_way.copy()]
    if tries:
        with stop.scope(StopRequest.SUSPEND, GRACE_SECONDS):
            await asyncio.wait(tries)


def _tell_that_the_caller_is_gone(started: list[RunHandle]) -> None:
    """This takes effect at once, from any thread, where a cancelled task would have to wait for its loop."""
    for handle in started:
        handle.stop.request_stop(StopRequest.CALLER_GONE)


def open_without_agent(
    store: Store, session_id: str, invocation_state: dict[str, Any]
) -> tuple[Session, HookContext]:
    """Open a log with no model, tools or hooks, which is enough to cancel it."""
    unused_state = AgentState(PendingWrites(SharedValues(State())))
    return Session(store, session_id), HookContext(None, unused_state, invocation_state)
