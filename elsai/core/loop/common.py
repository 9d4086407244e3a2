"""The part of the state that every phase shares, and the steps that several of them take."""

from collections import deque
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.child_names import is_forked_child_log
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.header import Phase
from elsai.core.data.labels import NO_LABELS
from elsai.core.data.limits import NO_LIMITS, Limits, first_used_up, least, less, used_by
from elsai.core.data.messages import LoggedMessage, ToolUse
from elsai.core.data.metrics import Tally
from elsai.core.data.model import UNNAMED_MODEL, Failure, Settings
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.rewound_spans import RewoundSpan
from elsai.core.data.signals import HeldSignal
from elsai.core.effects import CallModel, Step
from elsai.core.loop.shown import Shown
from elsai.core.open_spending import OpenSpending

MAX_HANDOFFS = 10

Spending: TypeAlias = e.AfterModelCallEvent | e.AfterToolCallEvent | e.AnswerEvent | e.AfterInvocationEvent
"""The events that can say what was spent."""

_CALL_MODEL = CallModel()


class MembersLimits(Struct, gc=False):
    """The own limits of the member that answers. They count only what it uses, in all its stints."""

    limits: Limits = NO_LIMITS
    lifts_turns: bool = False
    used_by_others: dict[str, float] = field(default_factory=dict)
    """The part of what the invocation has used that is not this member's."""
    used_in_earlier_stints: dict[str, dict[str, float]] = field(default_factory=dict)

    def hand_over(self, source: str | None, event: e.HandoffEvent, used: dict[str, float]) -> None:
        """Count for another member from here on, where the invocation has `used` so much."""
        if source is not None:
            self.used_in_earlier_stints[source] = less(used, self.used_by_others)
        self.used_by_others = less(used, self.used_in_earlier_stints.get(event.to, {}))
        self.limits = event.limits
        self.lifts_turns = event.lifts_turns

    @property
    def sets_turns(self) -> bool:
        """Whether the member says itself how many turns it gets."""
        return self.lifts_turns or "turns" in self.limits


class Covered(NamedTuple):
    """An open question of this `call`, which the standing answer to the question `approved_by` answers."""

    call: int
    approved_by: str


class Invocation(Struct, gc=False):
    """The latest invocation: one prompt, and all that the agent does about it."""

    opening: e.BeforeInvocationEvent = e.BeforeInvocationEvent(messages=())
    tally: Tally = field(default_factory=Tally)
    open_spending: OpenSpending = field(default_factory=OpenSpending)
    pending_messages: deque[LoggedMessage] = field(default_factory=deque)
    """What is due to join the history. Until it has, a verdict can still swap it."""
    due_results: list[e.AfterToolCallEvent] = field(default_factory=list)
    """If the first of those holds a batch's results: the events that first brought them, in its order."""
    has_settings: bool = False
    """Whether it has announced a model call, so that the log has its system prompt."""
    prompt_index: int = 0
    """Where its prompt is in the history. No trim may drop that message."""
    has_own_prompt: bool = False
    """Whether that message is its own, and not that of an invocation before it."""
    last_message: LoggedMessage | None = None
    """Its last assistant message."""
    model_call: e.BeforeModelCallEvent | None = None
    """The model call in flight, for a reply or for a summary."""
    progressed_at: datetime | None = None
    """When it last got a reply, a result or an answer, or began or ended a wait."""
    resumed_at: list[datetime] = field(default_factory=list)
    """When it has been resumed since then."""
    forked_at: int = 0
    """The `seq` of its latest fork, if it has been forked."""
    prompt_was_withheld: bool = False
    """Whether its input never joined the history, because hooks did not finish judging it."""
    revision: int = FIRST_REVISION
    """That of the defaults which its latest run has gone by."""
    guards: tuple[e.Guard, ...] = ()
    """What an agent must have to go on with it, apart from the hooks that `without_hooks` names."""
    without_hooks: tuple[str, ...] = ()
    subscribers: tuple[e.Subscribed, ...] = ()
    """The durable ones that hear of it, and of what is logged between its end and the next."""

    taken: e.MessageReceivedEvent | None = None
    """The sent message that has left the queue, and is yet to join the history."""
    taken_message: LoggedMessage | None = None
    """That message, as hooks have left it."""

    signals: dict[str, list[HeldSignal]] = field(default_factory=dict)
    """Those that no wait has taken yet, by name."""
    expired: dict[str, datetime] = field(default_factory=dict)
    """When each question that nobody answered in time expired, by its id."""
    covered: dict[str, Covered] = field(default_factory=dict)
    """The questions that standing approvals are yet to answer, by their ids."""

    handoff_due: str | None = None
    """The agent that the last batch has transferred to, until the `HandoffEvent`."""
    handoffs: int = 0
    active_guarded: tuple[str, ...] = ()
    """The events that the active member of a team guards. Those of the first agent are in `opening`."""

    limits: Limits = NO_LIMITS
    default_turns: int | None = None
    """The cap that it has in place of a limit on turns, unless it has one or has lifted it."""
    member: MembersLimits = field(default_factory=MembersLimits)
    running_since: datetime | None = None
    """When it began, or was last resumed."""
    stepped_at: datetime | None = None
    """The time of its last event, other than an aside, which may be written while nobody runs it."""
    seconds_before: float = 0.0
    """How long it had run before `running_since`."""

    @property
    def needs_its_callers_objects(self) -> bool:
        """Whether it was passed an `invocation_state`, which is not stored. A fork does without."""
        return self.opening.has_invocation_state and not self.forked_at

    @property
    def calling_log(self) -> str | None:
        """The log whose sub-agent this is. A fork is nobody's, unless it was forked along with its caller."""
        parent = self.opening.parent
        if parent is None:
            return None
        is_on_its_own = self.forked_at and not is_forked_child_log(self.opening.session_id, parent.session_id)
        return None if is_on_its_own else parent.session_id

    def seconds_at(self, time: datetime | None) -> float:
        """Say how long it has run by this time, without its pauses and the time that it was down."""
        if time is None or self.running_since is None:
            return self.seconds_before
        return self.seconds_before + max((time - self.running_since).total_seconds(), 0)

    def limit_reached(self) -> str | None:
        """Give the stop reason of the first of its limits that is used up."""
        is_past_the_default = self.default_turns is not None and self.tally.turns >= self.default_turns
        if is_past_the_default and not self.member.sets_turns:
            return "limit_turns"
        if self.has_limits and (stop_reason := first_used_up(self.left())):
            return stop_reason
        return "limit_handoffs" if self.handoffs >= MAX_HANDOFFS else None

    @property
    def has_limits(self) -> bool:
        """Whether it, or the member that answers, has any limit but the default."""
        return bool(self.limits or self.member.limits)

    def has_limit(self, name: str) -> bool:
        """Whether it, or the member that answers, has this limit."""
        return name in self.limits or name in self.member.limits

    def left(self, time: datetime | None = None) -> dict[str, float]:
        """Give what is left under each limit, the member's too, at a time or else at its last step."""
        used = used_by(self.tally, self.seconds_at(time or self.stepped_at))
        left = less(self.limits, used)
        if not self.member.limits:
            return left
        return least(left, less(self.member.limits, less(used, self.member.used_by_others)))

    def mark_progress(self, time: datetime) -> None:
        """Note that the invocation has gained something that no crash can take away."""
        self.progressed_at = time
        self.resumed_at.clear()


class Ending(Struct, gc=False):
    """How the latest invocation ends. Each field is set as soon as it is known, before the last event."""

    stop_reason: str | None = None
    cancelled: bool = False
    out_of_time: bool = False
    """Whether it was its limit on seconds that cancelled it."""
    error: Failure | None = None
    output: str | None = None
    """The JSON text of its typed answer."""

    @property
    def is_broken_off(self) -> bool:
        """Whether it has failed or was cancelled, so that nothing new may begin."""
        return self.cancelled or self.error is not None


class CommonState(Struct, gc=False):
    """What a log adds up to, apart from the progress of each phase."""

    session_id: str = ""
    seq: int = 0
    time: datetime | None = None
    phase: Phase = Phase.DONE
    invocation: int = 0

    messages: list[LoggedMessage] = field(default_factory=list)
    """The history. It is only appended to or swapped for a new list, which keeps views of it stable."""
    pending_tool_uses: list[ToolUse] = field(default_factory=list)
    """The calls in the last message, whose results have yet to join the history."""
    settings: Settings | None = None
    """The model, system prompt and tools of the last model call."""
    input_tokens: int = 0
    """The size of the last request, or 0 if the history has been cut since."""
    cursor: str | None = None
    """A stateful model's handle on the first `cursor_covers` messages, which its server holds."""
    cursor_covers: int = 0

    shown: Shown = field(default_factory=Shown)
    labels: FrozenDict = NO_LABELS
    fixed_labels: FrozenDict = NO_LABELS
    """Those of the labels that never change."""
    fixed_by: tuple[e.LabelledEvent, ...] = ()
    """The events that gave those."""
    guarded_since: dict[str, int] = field(default_factory=dict)
    """The events that any invocation or member has had hooks on, each with the `seq` that first said so."""
    active: str | None = None
    """The member of a team that the last handoff went to."""
    is_a_fork: bool = False
    workspaces: dict[str, e.FilesChangedEvent] = field(default_factory=dict)
    """The last change to each, by name."""
    seen_files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 that each file had when the model last read or wrote it."""

    queue: deque[e.MessageReceivedEvent] = field(default_factory=deque)
    """The sent messages that wait for their turn."""
    user_state: dict[str, Any] = field(default_factory=dict)
    """The values behind `agent.state`."""
    past_totals: Tally = field(default_factory=Tally)
    """The account of the invocations before `current`."""
    current: Invocation = field(default_factory=Invocation)
    ending: Ending = field(default_factory=Ending)

    standing: dict[str, str] = field(default_factory=dict)
    """The id of the question that gave each standing approval, by a key for what it approves."""

    discarded: list[RewoundSpan] = field(default_factory=list)
    rewind_id: str | None = None
    """The id of the last rewind, which tells a worker that an order's rewind is logged already."""
    rewind_note: str | None = None
    """What the model has yet to be told of the last rewind."""
    recorded: dict[str, list[e.RecordedCall]] = field(default_factory=dict)
    """The discarded calls that must not run again, by key, until the model has answered after the note."""

    awaiting_verdict: e.Event | None = None
    """The event that hooks may still rule on. They run between events, so there is at most one."""

    def drop_cursor(self) -> None:
        """Stop relying on what a stateful model's server holds, so that the whole history is sent."""
        self.cursor = None
        self.cursor_covers = 0

    def note_guarded(self, names: tuple[str, ...], seq: int) -> None:
        """Remember that the event at this `seq` names these events as having hooks."""
        for name in names:
            self.guarded_since.setdefault(name, seq)

    def require_results(self) -> None:
        """Refuse an event that needs a whole history, while a call in it lacks its result."""
        if self.pending_tool_uses:
            name = self.pending_tool_uses[0]["name"]
            raise ValueError(f"the call to {name!r} has no result in the history")


def finish_model_call(state: CommonState) -> Step:
    """Make the model call that was announced, or close it unmade if the invocation is cancelled."""
    return e.AfterModelCallEvent(stop_reason="cancelled", cost=0.0) if state.ending.cancelled else _CALL_MODEL


def count_spending(tally: Tally, event: Spending) -> None:
    """Add what a model call, or a sub-agent, has spent."""
    if isinstance(event, e.AfterModelCallEvent):
        if event.model_id is not None or event.usage:  # else the call was closed before it was made
            tally.spend(event.model_id or UNNAMED_MODEL, 1, event.usage, event.cost)
            if dollars := event.cost or event.estimate:
                tally.charge(dollars)
    elif event.spend:
        for spend in event.spend:
            tally.spend(spend.model_id, spend.calls, spend.usage, spend.cost)
        tally.charge(event.charged)


def end_broken_off(state: CommonState) -> e.AfterInvocationEvent:
    """End an invocation that has failed or was cancelled. A failure comes first."""
    if state.ending.error is not None:
        return end_with_failure(state.ending.error)
    return e.AfterInvocationEvent(stop_reason="limit_seconds" if state.ending.out_of_time else "cancelled")


def end_with_failure(failure: Failure) -> e.AfterInvocationEvent:
    """End the invocation with an error."""
    return e.AfterInvocationEvent(stop_reason="error", error=failure)


def can_be_retried(stop_reason: str) -> bool:
    """Whether an invocation that ended so has failed, was cancelled or hit a limit."""
    return stop_reason in ("error", "cancelled") or stop_reason.startswith("limit_")
