"""Running hooks, and turning what they decide into events.

Hooks run after their event is committed and before the next is appended. So they are never nested, and the
next event is proof that they finished.

Guards fail closed. A hook that raises, is cut off, or returns anything but a verdict for its event leaves
an error on the `VerdictEvent`, and the fold then keeps the content out of the history.
"""

import logging

from elsai.core import events as e
from elsai.core.loop.stopping import StopAction, StopRequest, stop_action, weakest_request_that_cancels
from elsai.core.model import Failure
from elsai.core.state import State
from elsai.core.user_state import AgentState
from elsai.core.verdicts import Deny, Ruling
from elsai.hooks._registry import HookContext, HookTable
from elsai.runtime.guard_round import GuardRound
from elsai.runtime.hook_round import HookRound, call_hook
from elsai.runtime.state_writes import CURRENT_WRITES, PendingWrites, SharedValues
from elsai.runtime.stop import StopSignal
from elsai.runtime.subscriptions import report_failure
from elsai.runtime.tool_inputs import ToolInputs

GRACE_SECONDS = 1  # for a hook that begins when the run is already ending
CUT_OFF = Failure("CancelledError", "The run was cancelled before the hooks finished.")
_INPUT_EVENTS = {e.BeforeInvocationEvent.__name__, e.MessageReceivedEvent.__name__}
UNGUARDED = (
    "This agent has hooks on its prompts and none on MessageReceivedEvent, so a sent message would get past "
    "them. Add a hook on MessageReceivedEvent."
)

logger = logging.getLogger("elsai")


class HooksLeftUnfinished(Exception):
    """The caller left during a hook, and a person's question must survive: stop as a crash would."""


class HookRunner:
    """The hooks of one run. It appends nothing itself: its methods give the events to append.

    `members_hooks` are those of a team's active member, which join the first agent's.
    """

    def __init__(
        self,
        hooks: HookTable,
        context: HookContext,
        values: SharedValues,
        stop: StopSignal,
        guard_round: type[GuardRound] = GuardRound,
        members_hooks: HookTable | None = None,
    ) -> None:
        self.errors: list[Exception] = []
        """What guards have raised. The log has only their text, and the caller should get the original."""
        self.updated_keys: set[str] = set()
        """The keys of the state that hooks have changed with `update`."""
        self.table = hooks if members_hooks is None else hooks.joined_by(members_hooks)
        self._first_agents_hooks = hooks
        self._members_hooks = members_hooks
        self._context = context
        self._values = values
        self._state = values.state
        self._stop = stop
        self._guard_round = guard_round

    @property
    def has_pending_hooks(self) -> bool:
        """Whether the log's last step is one that this agent's hooks may still rule on."""
        event = self._state.awaiting_verdict
        if isinstance(event, e.MessageReceivedEvent):
            return self.table.guard(type(event)) or self._refuses_messages()
        return type(event) in self.table

    @property
    def lacks_a_guard(self) -> bool:
        """Whether the log's last step was meant for hooks that this agent does not have.

        A fork is where hooks are changed on purpose, so it is not held to those of its source.
        """
        event = self._state.awaiting_verdict
        if event is None:
            return False
        kind = type(event)
        was_forked_since = event.seq < self._state.current.forked_at
        is_lacking = any(
            kind.__name__ in logged and not hooks.guard(kind) for logged, hooks in self._guards()
        )
        return is_lacking and not was_forked_since

    async def run(self, event: e.Event, inputs: ToolInputs) -> list[e.Event]:
        """Run the hooks of a committed event."""
        if isinstance(event, e.MessageReceivedEvent) and self._refuses_messages():
            logger.warning(
                "The message of event %d in log %r is refused. %s", event.seq, event.session_id, UNGUARDED
            )
            return [e.VerdictEvent(subject=event.seq, rulings=(Ruling("elsai", Deny(UNGUARDED)),))]
        if event is self._state.awaiting_verdict:
            return await self._ask_for_verdicts(event, inputs)
        return await self._let_observe(event)

    def withhold(self, failed_hook: str | None = None) -> list[e.Event]:
        """Give the events that cancel the run, and keep what awaits a verdict out of the history."""
        subject = self._state.awaiting_verdict
        assert subject is not None, "only an event that awaits a verdict can be withheld"
        verdict = e.VerdictEvent(subject=subject.seq, failed_hook=failed_hook, error=CUT_OFF)
        return [verdict] if self._state.ending.cancelled else [e.CancelRequestedEvent(), verdict]

    def _refuses_messages(self) -> bool:
        """Whether a sent message would get past a guard: this agent's, or one that the run began with."""
        for logged, hooks in self._guards():
            began_guarded = not self._state.current.forked_at and not _INPUT_EVENTS.isdisjoint(logged)
            guards_its_input = began_guarded or hooks.guard(e.BeforeInvocationEvent)
            if guards_its_input and not hooks.guard(e.MessageReceivedEvent):
                return True
        return False

    def _guards(self) -> list[tuple[tuple[str, ...], HookTable]]:
        """Pair the guards that the log names with today's hooks. One agent's never stand in for another's."""
        current = self._state.current
        members = HookTable() if self._members_hooks is None else self._members_hooks
        return [(current.opening.guarded, self._first_agents_hooks), (current.active_guarded, members)]

    async def _ask_for_verdicts(self, event: e.Event, inputs: ToolInputs) -> list[e.Event]:
        """Run the hooks that may steer, and give the events that record what came of it."""
        writes = PendingWrites(self._values)
        kind_of_round = self._guard_round if isinstance(event, e.BeforeToolCallEvent) else HookRound
        hook_round = kind_of_round(event, self._state, inputs, self._context_with(writes))
        grace_seconds = GRACE_SECONDS if self._stop.request else 0
        token = CURRENT_WRITES.set(writes)
        try:
            with self._stop.scope(weakest_request_that_cancels(self._state), grace_seconds) as scope:
                await hook_round.run(self.table[type(event)])
        except Exception as error:
            writes.discard()
            self.errors.append(error)
            failure = Failure.of(error)
            return [e.VerdictEvent(subject=event.seq, failed_hook=hook_round.current_hook, error=failure)]
        finally:
            CURRENT_WRITES.reset(token)

        if scope.was_interrupted:
            writes.discard()
            if stop_action(self._stop.request, self._state) is StopAction.LEAVE_PAUSED:
                raise HooksLeftUnfinished
            return self.withhold(hook_round.current_hook)

        self.updated_keys |= writes.updated_keys
        state_changes = writes.take_events()
        if not (hook_round.rulings or state_changes):
            return []
        return [e.VerdictEvent(subject=event.seq, rulings=tuple(hook_round.rulings)), *state_changes]

    async def _let_observe(self, event: e.Event) -> list[e.Event]:
        """Run hooks whose answer changes nothing. They may write the state only once the run is over."""
        writes = PendingWrites(self._values) if isinstance(event, e.AfterInvocationEvent) else None
        context = context_at(self._state, self._context) if writes is None else self._context_with(writes)
        token = CURRENT_WRITES.set(writes)
        try:
            with self._stop.scope(StopRequest.CALLER_GONE, GRACE_SECONDS):
                await notify_hooks(self.table, event, context)
        finally:
            CURRENT_WRITES.reset(token)
        return [] if writes is None else [*writes.take_events()]

    def _context_with(self, writes: PendingWrites) -> HookContext:
        return context_at(self._state, self._context, AgentState(writes))


def context_at(state: State, context: HookContext, values: AgentState | None = None) -> HookContext:
    """Give a context with the labels and metadata that the log has now, and perhaps other `values`."""
    metadata = state.current.opening.metadata
    values = context.state if values is None else values
    return HookContext(context.agent, values, context.invocation_state, state.labels, metadata)


def leaves_messages_unguarded(hooks: HookTable) -> bool:
    """Whether these hooks guard prompts, and not the messages that `send` adds."""
    return hooks.guard(e.BeforeInvocationEvent) and not hooks.guard(e.MessageReceivedEvent)


def guards_only_prompts(state: State) -> bool:
    """Whether the latest invocation began with hooks that `leaves_messages_unguarded` is true of."""
    return _INPUT_EVENTS.intersection(state.current.opening.guarded) == {e.BeforeInvocationEvent.__name__}


async def notify_hooks(hooks: HookTable, event: e.Event, context: HookContext) -> None:
    """Show hooks an event that they only observe. What they raise goes to `logging`."""
    for hook in hooks.get(type(event), ()):
        try:
            await call_hook(hook, event, context)
        except Exception:
            report_failure(hook, event)
