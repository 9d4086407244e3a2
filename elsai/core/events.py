"""Everything that can happen to an agent.

Events are plain data, immutable all the way down, and none repeats the history. The five common fields
are filled in as an event is appended. A tool call is named by `call`, its position in the batch, because
providers reuse ids.

To add an event:

- Define it here like its neighbours. Its docstring becomes its entry in the reference.
- Give it a row in `machine.TABLE`. Write its `on_…` function in the file of its phase under `loop`, or else
  in `loop/invocation.py`, and list that in `evolve._APPLY`, even if it changes nothing.
- If it is a step of a run, have its phase's `decide` give it. If a caller brings it about, set `from_outside`
  in its row, and follow the setter of `Agent.messages`, where `validate_and_freeze` makes what is logged read
  back equal. If it may come during a run, it is an order: see `orders`.
- Export it from `elsai.hooks`, and describe it in `replay/_describe.py`. If `diff` should pass over it, leave
  it out of `_carried_out` in `replay/_compare.py`. A webhook has only its common fields, unless
  `subscribers/_webhook_body.py` lists more.
- List it in `ROWS` in `tests/core/test_machine.py`, and have that file's `logs` write it in each of its
  phases. A step of a run must also occur in one of the tests' simulations.
- Have a play in `tools/golden` write it, add its log with `tools/golden NAME`, and run `tools/generate`.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.header import Header
from elsai.core.data.header import Phase as Phase
from elsai.core.data.labels import relabelled
from elsai.core.data.limits import NO_LIMITS, Limits
from elsai.core.data.messages import LoggedMessage, ToolResult, ToolUse
from elsai.core.data.model import NO_USAGE, Failure, Fallback, ModelSpend, Settings, Usage
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.trim import TrimPlan, TrimReason
from elsai.core.data.value import Value
from elsai.core.data.verdicts import Answer, Ruling

if TYPE_CHECKING:
    from elsai.core.codec import EventCodec

Outcome: TypeAlias = Literal[
    "ran", "invalid", "denied", "answered", "skipped", "unknown", "expired", "recorded"
]
InterruptKind: TypeAlias = Literal["approval", "crash", "question"]
StepKind: TypeAlias = Literal["tool", "agent", "question", "wait"]
FilesCause: TypeAlias = Literal["call", "outside", "rewind"]
WaitEnding: TypeAlias = Literal["time", "signal"]


class Event(Header, frozen=True, kw_only=True):
    """One entry of a log. `seq` counts from 1 without gaps, and `phase` is the phase after it."""

    def to_dict(self) -> dict[str, Any]:
        """Give the event as plain JSON data: one line of an export."""
        return event_codec().to_dict(self)

    @staticmethod
    def from_dict(data: object) -> "Event":
        """Give the event that `to_dict` gave this data for. Anything else raises `LogFormatError`."""
        return event_codec().from_dict(data)

    def __hash__(self) -> int:
        return hash((self.session_id, self.seq))


class Parent(Value, frozen=True):
    """The tool call that started a sub-agent: its log, and the `seq` of its `ToolStartedEvent`."""

    session_id: str
    seq: int


class StepRequest(Value, frozen=True):
    """A step that a workflow asks for. Of the steps in one `pool`, at most `max_concurrency` run at once."""

    name: str
    target: str
    kind: StepKind
    input: FrozenDict
    pool: str | None = None
    max_concurrency: int | None = None


class WorkflowCode(Value, frozen=True):
    """The name of a workflow's function or file, and what tells one `version` of it from another.

    `home` is the name of the function's module, or of the file's folder.
    """

    name: str
    home: str
    version: str


class Guard(Value, frozen=True):
    """A hook that may steer a run: the name of its function, and that of its event.

    `member` is the agent in a team that it belongs to, unless that is the first. An `inherited` one belongs
    to an agent that called this one, and one with a `sub_agent` to the tool of that name. `origin` tells
    apart functions of one name: the function that made it, or for a lambda a fingerprint.
    """

    hook: str
    event: str
    member: str | None = None
    inherited: bool = False
    sub_agent: str | None = None
    origin: str | None = None


class Subscribed(Value, frozen=True):
    """A durable subscriber: its name, its agent's, and the types of `events` that it wants, if not all.

    `agent_labels` are that agent's own.
    """

    name: str
    agent: str | None = None
    events: tuple[str, ...] = ()
    agent_labels: FrozenDict = FrozenDict()


class KeptResult(Value, frozen=True):
    """A result that outlives trims, and its place in the history while it has one."""

    name: str
    text: str
    message: int | None = None


class ShownBefore(Value, frozen=True, kw_only=True):
    """What the model was shown besides the history, and what trims knew of that. Numbers are places in it.

    `revealed` has each found tool with its last use, and `sent` each sent message with its prompt.
    """

    prompt_index: int = 0
    revealed: tuple[tuple[str, int], ...] = ()
    kept: tuple[KeptResult, ...] = ()
    not_prompts: tuple[int, ...] = ()
    sent: tuple[tuple[int, int], ...] = ()
    unseen: tuple[int, ...] = ()
    replaced_at: int = 0


class QueuedMessage(Value, frozen=True):
    """A sent message that waits for its turn, as the event `seq` has logged it."""

    seq: int
    id: str
    message: LoggedMessage


class RecordedCall(Value, frozen=True, kw_only=True):
    """A discarded call that has or may have acted, with its `result` and its writes to the state.

    `input` is what the model asked for. Its `keys` stand for its tool with that, and with what it ran with.
    `agent` made it, and `path` has the calls that lead from the top-level log down to it.
    With `replaced`, its result is not the tool's own, but what hooks made of that. `written_over` has the
    values that the keys of its writes had at the point of the rewind, and those that they had just before it.
    """

    keys: tuple[str, ...]
    name: str
    input: FrozenDict | None = None
    result: ToolResult
    outcome: Outcome = "ran"
    changes: FrozenDict = FrozenDict()
    deleted: tuple[str, ...] = ()
    agent: str | None = None
    path: tuple[str, ...] = ()
    replaced: bool = False
    written_over: tuple[FrozenDict, ...] = ()


class BeforeInvocationEvent(Event, frozen=True, kw_only=True):
    """An invocation begins, with `messages` as its input.

    `per_call` names the limits, and the `output_type`, that it set for itself. With no limit on turns it
    gets `default_turns`, unless `lifts_turns`, and so do its sub-agents. With `goes_on`, it takes up the work
    of the invocation before it. `revision` is that of elsai's defaults.

    Whoever resumes it must have its `guards`, apart from those in `without_hooks`. `guarded` names the events
    that have any hook, so that an agent which cancels it without them cannot wave one through. With
    `has_invocation_state`, its call passed live objects, which a resume must pass again. `agent_labels` are
    its agent's own labels. A worker whose agent has the same name and other labels does not go on with it.
    Its durable `subscribers` hear of it, whoever goes on with it. With `under_callers_budget`, it is a
    sub-agent's, and only its caller may go on with it.

    With `workflow`, code chooses its steps. That is `workflow_code`, which a retry has only if other code
    takes over. `active` is the member of a team that answers after a handoff,
    `active_guarded` names the events that its own hooks guard, and the other two are its limits.
    """

    messages: tuple[LoggedMessage, ...]
    limits: Limits = NO_LIMITS
    metadata: FrozenDict = FrozenDict()
    agent_name: str | None = None
    output_schema: FrozenDict | None = None
    per_call: tuple[str, ...] = ()
    guarded: tuple[str, ...] = ()
    parent: Parent | None = None
    goes_on: bool = False
    workflow: bool = False
    active: str | None = None
    active_guarded: tuple[str, ...] = ()
    guards: tuple[Guard, ...] = ()
    without_hooks: tuple[str, ...] = ()
    revision: int = FIRST_REVISION
    default_turns: int | None = None
    lifts_turns: bool = False
    active_limits: Limits = NO_LIMITS
    active_lifts_turns: bool = False
    workflow_code: WorkflowCode | None = None
    has_invocation_state: bool = False
    agent_labels: FrozenDict = FrozenDict()
    subscribers: tuple[Subscribed, ...] = ()
    under_callers_budget: bool = False


class AfterInvocationEvent(Event, frozen=True, kw_only=True):
    """The invocation is over, whether it succeeded or not. `output` is the JSON text of a typed answer.

    With `shared_limit`, it and others had used up a limit outside its log: a budget, or one of its caller's.
    `spend` and `charged` are those of the sub-agents whose steps a workflow set aside for good.
    `unused_signals` names each signal that no wait has taken. Only a retry still gets those.
    """

    stop_reason: str
    error: Failure | None = None
    output: str | None = None
    shared_limit: bool = False
    spend: tuple[ModelSpend, ...] = ()
    charged: float = 0.0
    unused_signals: tuple[str, ...] = ()


class MessageAddedEvent(Event, frozen=True, kw_only=True):
    """A message joins the history."""

    message: LoggedMessage


class MessageReceivedEvent(Event, frozen=True, kw_only=True):
    """A message from `send` waits in the queue. Its hooks run when it is taken."""

    message: LoggedMessage
    id: str


class MessageTakenEvent(Event, frozen=True, kw_only=True):
    """The message of the event numbered `received` leaves the queue, to be judged and join the history."""

    received: int


class BeforeModelCallEvent(Event, frozen=True, kw_only=True):
    """A model is about to be called. `settings` is set when they changed, and `summary` for a summary."""

    attempt: int = 1
    settings: Settings | None = None
    summary: TrimPlan | None = None


class AfterModelCallEvent(Event, frozen=True, kw_only=True):
    """A model call ended, with a reply or an `error`. `fallbacks` are the models that failed on the way.

    `cost` is in dollars. When it is unknown, a cost limit is charged `estimate`.
    """

    stop_reason: str
    message: LoggedMessage | None = None
    usage: Usage = NO_USAGE
    latency_ms: float = 0.0
    model_id: str | None = None
    error: Failure | None = None
    cursor: str | None = None
    fallbacks: tuple[Fallback, ...] = ()
    cost: float | None = None
    estimate: float | None = None


class BeforeToolsEvent(Event, frozen=True, kw_only=True):
    """The tool calls of the last reply, or the steps that a workflow has asked for, are opened as a batch."""


class AfterToolsEvent(Event, frozen=True, kw_only=True):
    """Every tool call of the batch has its result."""


class BeforeToolCallEvent(Event, frozen=True, kw_only=True):
    """A tool call has valid arguments, and guards may judge it. `handoff` is the agent it would transfer to.

    The `tool_use` of a workflow's step has the step's name under "step", and its target's under "name".
    """

    call: int
    tool_use: ToolUse
    handoff: str | None = None


class ToolStartedEvent(Event, frozen=True, kw_only=True):
    """A tool is about to run. This is on record before it does. `child` is a sub-agent's log.

    With `read_only`, its tool says that it changes nothing in the world. If nobody was asked because of a
    standing approval, `approved_by` is the id of the question that got that answer, in the top-level log.
    With `client`, it is a caller's client that runs the tool, once the call waits for it. A tool of a
    `kit`, such as "notes" or "workspace", changes what elsai keeps, and a rewind undoes that.
    """

    call: int
    tool_use: ToolUse
    idempotency_key: str
    child: str | None = None
    read_only: bool = False
    approved_by: str | None = None
    client: bool = False
    kit: str | None = None


class AfterToolCallEvent(Event, frozen=True, kw_only=True):
    """A tool call has its result, and `outcome` says how. `child` and `usage` are a sub-agent's.

    `spend` has that sub-agent's tokens and cost by model, and `charged` what a cost limit counts for it.
    `revealed` are the deferred tools that a search found, and `keep_as` names a result that outlives trims.
    `handoff` is the agent that it transfers to. A "recorded" result is that of a call that was rewound.
    If hooks had `replaced` it then, they only observe it now. `seen` has the SHA-256 of each file in a
    workspace that it shows the model, or has written for it. With `lasting`, it has written where no
    snapshot reaches, so a rewind does not undo it.
    """

    call: int
    tool_use: ToolUse
    result: ToolResult
    outcome: Outcome = "ran"
    duration_ms: float = 0.0
    child: str | None = None
    usage: Usage = NO_USAGE
    spend: tuple[ModelSpend, ...] = ()
    charged: float = 0.0
    revealed: tuple[str, ...] = ()
    keep_as: str | None = None
    handoff: str | None = None
    replaced: bool = False
    seen: FrozenDict = FrozenDict()
    lasting: bool = False


class InterruptEvent(Event, frozen=True, kw_only=True):
    """A tool call waits for a person. A sub-agent's question has the id `child_interrupt` in log `child`.

    With the first of the questions that it asks at one time, `spend` is what the sub-agent has spent so far.
    It is denied unless it is answered before it `expires`.

    A sub-agent's approval names the calls `within` it that lead to the tool, for a standing approval to go
    by. With `must_ask` none answers it, as when a guard has asked.
    """

    call: int
    tool_use: ToolUse
    id: str
    kind: InterruptKind = "approval"
    reason: str = ""
    child: str | None = None
    child_interrupt: str | None = None
    spend: tuple[ModelSpend, ...] = ()
    expires: datetime | None = None
    within: tuple[str, ...] = ()
    must_ask: bool = False


class WaitStartedEvent(Event, frozen=True, kw_only=True):
    """A tool call waits `until` a moment, for a `signal` that fits `schema`, or for whichever comes first.

    With `error`, its try number `attempt` has failed, and it waits for the next. With `in_doubt`, that
    try's outcome is unknown. A sub-agent's wait has the id `child_wait` in log `child`, and `spend` is as for
    its questions. With `client`, the signal is what a caller's client gives for the call:
    `{"result": value}` or `{"error": text}`.
    """

    call: int
    tool_use: ToolUse
    id: str
    until: datetime | None = None
    signal: str | None = None
    schema: FrozenDict | None = None
    attempt: int | None = None
    error: Failure | None = None
    in_doubt: bool = False
    child: str | None = None
    child_wait: str | None = None
    spend: tuple[ModelSpend, ...] = ()
    client: bool = False


class WaitEndedEvent(Event, frozen=True, kw_only=True):
    """The wait `id` was ended `by` "time", or by a "signal" with this `value`.

    `received` is the `seq` of that signal, unless it was sent to the log of a calling agent.
    """

    call: int
    tool_use: ToolUse
    id: str
    by: WaitEnding
    value: Any = None
    received: int | None = None


class SignalReceivedEvent(Event, frozen=True, kw_only=True):
    """A signal, `sent` at that time by the store's clock, is held until a wait takes it.

    It is `unused` if its invocation has ended since, or never began. Only subscribers hear of it. Hooks
    get its value as the result of the call that takes it. `key` is its sender's idempotency key.
    """

    name: str
    value: Any = None
    sent: datetime
    id: str
    unused: bool = False
    key: str | None = None


class SubAgentPausedEvent(Event, frozen=True, kw_only=True):
    """The sub-agent in log `child` was woken while it waited for more, and now waits again.

    `open` has the ids, in its own log, of the earlier questions and waits that it still has.
    """

    call: int
    tool_use: ToolUse
    child: str
    open: tuple[str, ...] = ()
    spend: tuple[ModelSpend, ...] = ()


class SubAgentSuspendedEvent(Event, frozen=True, kw_only=True):
    """The sub-agent in log `child` has stopped, to go on at a resume. `spend` is what it has spent so far."""

    call: int
    tool_use: ToolUse
    child: str
    spend: tuple[ModelSpend, ...] = ()


class AnswerEvent(Event, frozen=True, kw_only=True):
    """A person answered the interrupt `id`, or with `expired` nobody did in time, which denies it.

    If the answer drops the sub-agent `child`, it says what that spent. With `approved_by`, the standing
    answer to that other question has answered this one.
    """

    call: int
    tool_use: ToolUse
    id: str
    answer: Answer
    metadata: FrozenDict = FrozenDict()
    spend: tuple[ModelSpend, ...] = ()
    charged: float = 0.0
    child: str | None = None
    expired: bool = False
    approved_by: str | None = None


class HandoffEvent(Event, frozen=True, kw_only=True):
    """The agent `to` answers from now on, in place of `source`.

    `guarded` names the events that it guards, and `limits` are its own, which hold while it answers.
    If it sets `turns` or `lifts_turns`, the default does not hold meanwhile.
    """

    to: str
    source: str | None = None
    guarded: tuple[str, ...] = ()
    limits: Limits = NO_LIMITS
    lifts_turns: bool = False


class StepsRequestedEvent(Event, frozen=True, kw_only=True):
    """A workflow's function waits for these steps, which make the next batch."""

    steps: tuple[StepRequest, ...]


class StepsSetAsideEvent(Event, frozen=True, kw_only=True):
    """Changed code asks for other steps. The open ones leave their batch, until it asks for them again."""

    steps: tuple[str, ...]


class WorkflowEndedEvent(Event, frozen=True, kw_only=True):
    """A workflow's function returned, or raised `error` because of `failed_steps` or for its own reasons.

    `text` is what it returned if that is text. Anything else, and a typed answer, is in `output` as JSON.
    """

    text: str | None = None
    output: str | None = None
    error: Failure | None = None
    failed_steps: tuple[str, ...] = ()


class BeforeTrimEvent(Event, frozen=True, kw_only=True):
    """The conversation manager has something to cut."""

    reason: TrimReason


class AfterTrimEvent(Event, frozen=True, kw_only=True):
    """The history was cut according to `plan`."""

    plan: TrimPlan
    summary: LoggedMessage | None = None


class BeforeRetryEvent(Event, frozen=True, kw_only=True):
    """Try number `attempt` failed, and the next comes after `delay` seconds."""

    attempt: int
    delay: float


class AfterRetryEvent(Event, frozen=True, kw_only=True):
    """The wait is over."""


class VerdictEvent(Event, frozen=True, kw_only=True):
    """What hooks decided about the event numbered `subject`, or the `error` of `failed_hook`.

    With `inherited`, the hook that failed is that of an agent which called this one.
    """

    subject: int
    rulings: tuple[Ruling, ...] = ()
    failed_hook: str | None = None
    error: Failure | None = None
    inherited: bool = False


class CancelRequestedEvent(Event, frozen=True, kw_only=True):
    """The invocation was cancelled, or with `out_of_time` has used up its seconds. What follows closes it."""

    out_of_time: bool = False


class ResumedEvent(Event, frozen=True, kw_only=True):
    """An unfinished invocation was taken up again, under this `revision` of elsai's defaults.

    `guards` are those that it has gained, and `without_hooks` names those that it may do without from now on.
    A cost limit is charged `estimate` for a model call that was cut off. `workflow_code` is set when other
    code has taken a workflow over. `subscribers` are the durable ones that it has gained.
    """

    metadata: FrozenDict = FrozenDict()
    guards: tuple[Guard, ...] = ()
    without_hooks: tuple[str, ...] = ()
    revision: int = FIRST_REVISION
    estimate: float | None = None
    workflow_code: WorkflowCode | None = None
    subscribers: tuple[Subscribed, ...] = ()


class HistoryReplacedEvent(Event, frozen=True, kw_only=True):
    """`agent.messages` was assigned."""

    messages: tuple[LoggedMessage, ...]


class RewoundEvent(Event, frozen=True, kw_only=True):
    """The conversation is as it was `before` that invocation, whose first event is `since`.

    It has the history, the `state`, the `active` member and what was `shown` as they were then, and the sent
    messages that are `queued` now. The next invocation begins with the `note`, and has `recorded` results.
    """

    before: int
    since: int
    id: str
    messages: tuple[LoggedMessage, ...] = ()
    state: FrozenDict = FrozenDict()
    active: str | None = None
    shown: ShownBefore = ShownBefore()
    queued: tuple[QueuedMessage, ...] = ()
    note: str | None = None
    recorded: tuple[RecordedCall, ...] = ()


class StateChangedEvent(Event, frozen=True, kw_only=True):
    """Keys of `agent.state` were set or deleted.

    `call` is set when a tool did it, and `outside` when neither a tool nor a hook did.
    """

    changes: FrozenDict = FrozenDict()
    deleted: tuple[str, ...] = ()
    call: int | None = None
    outside: bool = False


class ForkedEvent(Event, frozen=True, kw_only=True):
    """The events before this one were copied from the log `source`.

    With `new_prompt`, the fork was given a system prompt of its own, which takes the place of the logged one.
    `ancestors` are the logs that `source` was itself forked from, where the copied events do not say so.
    `guards` and `workflow_code` are the fork's own, which take the place of those that its source had.
    A fork that has copied no event has an `origin`, to tell its source from another log of that name.
    """

    source: str
    new_prompt: bool = False
    ancestors: tuple[str, ...] = ()
    guards: tuple[Guard, ...] = ()
    workflow_code: WorkflowCode | None = None
    origin: datetime | None = None


class LabelledEvent(Event, frozen=True, kw_only=True):
    """The log was given `labels`. Those from `agent.label` have an `id`, and only those can change.

    Of the others, `defaults` are the keys that the agent gives all its logs, where the log says so.
    `removed` are the keys of those that it no longer has.
    """

    labels: FrozenDict
    id: str | None = None
    defaults: tuple[str, ...] | None = None
    removed: tuple[str, ...] = ()


class FeedbackEvent(Event, frozen=True, kw_only=True):
    """The invocation `about` was given a `score` from 0 to 1, under a `name`.

    The latest of each name counts, and one with no score takes it back. Those before a fork are its source's.
    """

    about: int
    name: str
    score: float | None
    comment: str | None = None
    id: str


class FilesChangedEvent(Event, frozen=True, kw_only=True):
    """A `workspace` has gone from the `previous` snapshot to `tree`. Only a top-level log has this event.

    The `cause` is a "call" to a `tool`, in this log or a sub-agent's, or a "rewind". Or it lies "outside", as
    with a person's edit or the first snapshot. `paths` are the first 20 of the `count` that have changed.
    `folder` is where the workspace is, unless it is private, and `hidden` is what it hides.
    """

    workspace: str
    tree: str
    previous: str | None = None
    cause: FilesCause = "outside"
    tool: str | None = None
    idempotency_key: str | None = None
    paths: tuple[str, ...] = ()
    count: int = 0
    folder: str | None = None
    hidden: tuple[str, ...] = ()


class UnknownEvent(Event, frozen=True, kw_only=True):
    """An event from a newer release. A log that holds one can be listed, and no more."""

    type: str
    data: FrozenDict


def file_changes_in(events: Iterable[Event]) -> list[FilesChangedEvent]:
    """List those of these events that are changes to a workspace."""
    return [event for event in events if isinstance(event, FilesChangedEvent)]


def trees_in(events: Iterable[Event]) -> set[str]:
    """Give the snapshots that these events name."""
    return {event.tree for event in file_changes_in(events)}


def own_limits_of(opening: BeforeInvocationEvent) -> dict[str, float | None]:
    """Give the limits that an invocation's call set for itself. One that it lifted is `None`."""
    return {name: opening.limits.get(name) for name in opening.per_call if name != "output_type"}


def labels_after(event: Event, labels: dict[str, str]) -> dict[str, str]:
    """Give a log's labels as an event leaves them."""
    return relabelled(labels, event.labels, event.removed) if isinstance(event, LabelledEvent) else labels


def type_name(event: Event) -> str:
    """Give the name of an event's type, as the log has it."""
    return event.type if isinstance(event, UnknownEvent) else type(event).__name__


@cache
def event_codec() -> "EventCodec[Event]":
    """Give the codec for every type of event in this module."""
    from elsai.core.codec import EventCodec  # cattrs is slow to load, and a run in memory never needs it

    classes = [value for value in globals().values() if isinstance(value, type)]
    known = [kind for kind in classes if issubclass(kind, Event) and kind not in (Event, UnknownEvent)]
    return EventCodec(known, UnknownEvent)
