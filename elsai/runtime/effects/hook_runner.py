"""Running hooks, and turning what they decide into events.

Hooks run after their event is committed and before the next is appended. So they are never nested, and the
next event is proof that they finished.

Guards fail closed. A hook that raises, is cut off, or returns anything but a verdict for its event leaves
an error on the `VerdictEvent`, and the fold then keeps the content out of the history.
"""

import logging

from elsai.core import events as e
from elsai.core.data.model import Failure
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.user_state import AgentState
from elsai.core.data.verdicts import Deny, Ruling
from elsai.core.loop.stopping import StopAction, StopRequest, stop_action, weakest_request_that_cancels
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.hooks._registry import HookContext, HookTable
from elsai.runtime.definition.agent import Member
from elsai.runtime.definition.guards import lacking_guards
from elsai.runtime.definition.team import Team
from elsai.runtime.effects.guard_round import GuardRound
from elsai.runtime.effects.hook_round import HookRound, call_hook
from elsai.runtime.effects.tool_inputs import ToolInputs
from elsai.runtime.log.state_writes import CURRENT_WRITES, PendingWrites, SharedValues
from elsai.runtime.output.subscriptions import report_failure
from elsai.runtime.stop import GRACE_SECONDS, StopSignal

CUT_OFF = Failure("CancelledError", "The run was cancelled before the hooks finished.")
UNGUARDED = (
    "This agent, or one in its team, has hooks on its prompts and none on MessageReceivedEvent, so a sent "
    "message would get past them. Add a hook on MessageReceivedEvent."
)
UNGUARDED_RULING = Ruling("elsai", Deny(UNGUARDED))

logger = logging.getLogger("elsai")


class HooksLeftUnfinished(Exception):
    """Stop in a hook as a crash would, as when the caller has left and a person's question must survive."""


class StreamedReplyError(ConfigError):
    """A hook has ruled on a reply that the reader of a stream has had already."""


class HookRunner:
    """The hooks of one run. It appends nothing itself: its methods give the events to append.

    While a `member` of the team answers, its hooks join the first agent's.
    """

    def __init__(
        self, team: Team, member: Member, context: HookContext, values: SharedValues, stop: StopSignal
    ) -> None:
        hooks = team.first.hooks
        members_hooks = team.own_hooks(member)
        self.errors: tuple[Exception, ...] = ()
        """What guards have raised. The log has only their text, and the caller should get the original."""
        self.updated_keys: set[str] = set()
        """The keys of the state that hooks have changed with `update`."""
        self.own_hooks = hooks if members_hooks is None else hooks.joined_by(members_hooks)
        self.table = self.own_hooks
        """Those, and any that are inherited."""
        if team.inherited_hooks:
            self.table = self.own_hooks.after_inherited(team.inherited_hooks)
        self.streamed_reply: e.Event | None = None
        """A reply whose pieces a stream has had, so that it is too late for a verdict on it."""
        self._team = team
        self._member = member
        self._context = context
        self._values = values
        self._state = values.state
        self._stop = stop

    @property
    def has_pending_hooks(self) -> bool:
        """Whether the log's last step is one that this agent's hooks may still rule on."""
        event = self._state.awaiting_verdict
        if isinstance(event, e.MessageReceivedEvent):
            return self.table.has_hooks_on(type(event)) or self._refuses_messages()
        return type(event) in self.table

    @property
    def lacks_a_guard(self) -> bool:
        """Whether the log's last step was meant for a guard that this agent does not have."""
        kind = type(self._state.awaiting_verdict).__name__
        return any(
            guard.event == kind and guard.sub_agent is None
            for guard in lacking_guards(self._team, self._state)
        )

    async def run(self, event: e.Event, inputs: ToolInputs) -> list[e.Event]:
        """Run the hooks of a committed event."""
        if isinstance(event, e.MessageReceivedEvent) and self._refuses_messages():
            logger.warning(
                "The message of event %d in log %r is refused. %s", event.seq, event.session_id, UNGUARDED
            )
            return [e.VerdictEvent(subject=event.seq, rulings=(UNGUARDED_RULING,))]
        if event is self._state.awaiting_verdict:
            return await self._ask_for_verdicts(event, inputs)
        return await self._let_observe(event)

    def withhold(self, failed_hook: str | None = None) -> list[e.Event]:
        """Give the events that cancel the run, and keep what awaits a verdict out of the history."""
        subject = self._state.awaiting_verdict
        assert subject is not None, "only an event that awaits a verdict can be withheld"
        verdict = e.VerdictEvent(subject=subject.seq, failed_hook=failed_hook, error=CUT_OFF)
        return [verdict] if self._state.ending.cancelled else [self._stop.cancel_event(), verdict]

    def _refuses_messages(self) -> bool:
        """Whether a sent message would get past a guard. One agent's hooks never stand in for another's."""
        counts_observers = self._state.current.revision == FIRST_REVISION
        for hooks in (self._team.first.hooks, self._member.hooks):
            guards_prompts = counts_observers or bool(hooks.guards_on(e.BeforeInvocationEvent))
            if guards_prompts and _guards_only_prompts(hooks.hooked_events()):
                return True
        return False

    async def _ask_for_verdicts(self, event: e.Event, inputs: ToolInputs) -> list[e.Event]:
        """Run the hooks that may steer, and give the events that record what came of it."""
        writes = PendingWrites(self._values)
        kind_of_round = GuardRound if isinstance(event, e.BeforeToolCallEvent) else HookRound
        hook_round = kind_of_round(event, self._state, inputs, self._context_with(writes))
        grace_seconds = GRACE_SECONDS if self._stop.request else 0
        token = CURRENT_WRITES.set(writes)
        try:
            with self._stop.scope(weakest_request_that_cancels(self._state), grace_seconds) as scope:
                await hook_round.run(self.table[type(event)])
                if hook_round.rulings and event is self.streamed_reply:
                    hook_round.current_hook = hook_round.rulings[0].hook
                    raise _too_late_error(hook_round.current_hook)
        except HooksLeftUnfinished:
            writes.discard()
            raise
        except Exception as error:
            writes.discard()
            self.errors += (error,)
            failed = e.VerdictEvent(
                subject=event.seq,
                failed_hook=hook_round.current_hook,
                inherited=hook_round.is_inherited,
                error=Failure.of(error),
            )
            return [failed]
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


def _too_late_error(hook: str) -> StreamedReplyError:
    return StreamedReplyError(
        f"The hook {hook} gave a verdict on a reply that was already streamed. To have the pieces wait for "
        "it, annotate its event as AfterModelCallEvent, and do not annotate it `-> None`. To stream them "
        "all the same, use AgentConfig(stream_unguarded=True)."
    )


def context_at(state: State, context: HookContext, values: AgentState | None = None) -> HookContext:
    """Give a context with the labels and metadata that the log has now, and perhaps other `values`."""
    metadata = state.current.opening.metadata
    values = context.state if values is None else values
    return HookContext(context.agent, values, context.invocation_state, state.labels, metadata, context.mode)


def would_refuse_messages(team: Team, state: State) -> bool:
    """Whether a sent message could meet an agent that guards its prompts, and not such messages.

    That may be any member, since a handoff can come first. A sender that guards no messages itself may not be
    the agent that runs the log, so then the hooks of the log's latest invocation count too.
    """
    members = [team.first, *team.others()]
    guarded = [member.hooks.hooked_events() for member in members]
    if not any(member.hooks.has_hooks_on(e.MessageReceivedEvent) for member in members):
        guarded += _guarded_by_the_log(state)
    return any(map(_guards_only_prompts, guarded))


def _guards_only_prompts(guarded: tuple[str, ...]) -> bool:
    return e.BeforeInvocationEvent.__name__ in guarded and e.MessageReceivedEvent.__name__ not in guarded


def _guarded_by_the_log(state: State) -> list[tuple[str, ...]]:
    """Name, for each member that the log knows of, the events that it guards."""
    current = state.current
    by_member: dict[str | None, tuple[str, ...]] = {}
    if not current.forked_at:
        by_member[None] = current.opening.guarded
        by_member[state.active] = by_member.get(state.active, ()) + current.active_guarded
    for guard in current.guards:
        if guard.sub_agent is None:
            by_member[guard.member] = (*by_member.get(guard.member, ()), guard.event)
    return list(by_member.values())


async def notify_hooks(hooks: HookTable, event: e.Event, context: HookContext) -> None:
    """Show hooks an event that they only observe. What they raise goes to `logging`."""
    for hook in hooks.get(type(event), ()):
        try:
            await call_hook(hook, event, context)
        except Exception:
            report_failure(hook, event)
