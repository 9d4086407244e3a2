"""Everything that can happen to an agent.

Events are plain data, immutable all the way down, and none repeats the history. The journal fills in
the five common fields as it appends one. A tool call is named by `call`, its position in the batch,
because providers reuse ids.
"""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal, TypeAlias

from attrs import frozen

from elsai.core.frozen import FrozenDict
from elsai.core.limits import NO_LIMITS, Limits
from elsai.core.messages import LoggedMessage, ToolResult, ToolUse
from elsai.core.model import NO_USAGE, Failure, Fallback, Settings, Usage
from elsai.core.trim import TrimPlan, TrimReason
from elsai.core.verdicts import Answer, Ruling

Outcome: TypeAlias = Literal["ran", "invalid", "denied", "answered", "skipped", "unknown"]


class Phase(StrEnum):
    """The five states of the loop."""

    AWAITING_MODEL = "AwaitingModel"
    EXECUTING_TOOLS = "ExecutingTools"
    TRIMMING = "Trimming"
    RETRYING = "Retrying"
    DONE = "Done"


@frozen(kw_only=True, eq=False, repr=False)
class Event:
    """One entry of a log. `seq` counts from 1 without gaps, and `phase` is the phase after it."""

    seq: int = 0
    time: datetime = datetime.min.replace(tzinfo=UTC)
    phase: Phase = Phase.DONE
    session_id: str = ""
    invocation: int = 0

    def to_dict(self) -> dict[str, Any]:
        """The event as plain JSON data: one line of an export."""
        from elsai.core.codec import to_dict  # cattrs loads only when something is encoded

        return to_dict(self)

    @staticmethod
    def from_dict(data: object) -> "Event":
        """The event that `to_dict` gave this data for. Anything else raises `LogFormatError`."""
        from elsai.core.codec import from_dict

        return from_dict(data)

    # These are written once here, because generating them for each event slows every program's start.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Event) and type(other) is type(self) and _values(self) == _values(other)

    def __hash__(self) -> int:
        return hash((self.session_id, self.seq))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in _values(self))})"


def _values(event: Event) -> list[tuple[str, object]]:
    return [(field.name, getattr(event, field.name)) for field in event.__attrs_attrs__]


@frozen
class Parent:
    """The call that started a sub-agent: its log, and the `seq` of its `ToolStartedEvent`."""

    session_id: str
    seq: int


@frozen(kw_only=True, eq=False, repr=False)
class BeforeInvocationEvent(Event):
    """A call begins, with `messages` as its input.

    `per_call` names the limits, and the `output_type`, that the call set for itself. `guarded` names the
    content events that have hooks.
    """

    messages: tuple[LoggedMessage, ...]
    limits: Limits = NO_LIMITS
    metadata: FrozenDict = FrozenDict()
    agent_name: str | None = None
    output_schema: FrozenDict | None = None
    per_call: tuple[str, ...] = ()
    guarded: tuple[str, ...] = ()
    parent: Parent | None = None


@frozen(kw_only=True, eq=False, repr=False)
class AfterInvocationEvent(Event):
    """The call is over, whether it succeeded or not. `output` is the JSON text of a typed answer."""

    stop_reason: str
    error: Failure | None = None
    output: str | None = None


@frozen(kw_only=True, eq=False, repr=False)
class MessageAddedEvent(Event):
    """A message joins the history."""

    message: LoggedMessage


@frozen(kw_only=True, eq=False, repr=False)
class BeforeModelCallEvent(Event):
    """A model is about to be called. `settings` is set when they changed, and `summary` for a summary."""

    attempt: int = 1
    settings: Settings | None = None
    summary: TrimPlan | None = None


@frozen(kw_only=True, eq=False, repr=False)
class AfterModelCallEvent(Event):
    """A model call ended, with a reply or an `error`. `fallbacks` are the models that failed on the way."""

    stop_reason: str
    message: LoggedMessage | None = None
    usage: Usage = NO_USAGE
    latency_ms: float = 0.0
    model_id: str | None = None
    error: Failure | None = None
    cursor: str | None = None
    fallbacks: tuple[Fallback, ...] = ()


@frozen(kw_only=True, eq=False, repr=False)
class BeforeToolsEvent(Event):
    """The calls of the last reply are opened, as one batch."""


@frozen(kw_only=True, eq=False, repr=False)
class AfterToolsEvent(Event):
    """Every call of the batch has its result."""


@frozen(kw_only=True, eq=False, repr=False)
class BeforeToolCallEvent(Event):
    """A call has valid arguments, and guards may judge it."""

    call: int
    tool_use: ToolUse


@frozen(kw_only=True, eq=False, repr=False)
class ToolStartedEvent(Event):
    """A tool is about to run. This is on record before it does."""

    call: int
    tool_use: ToolUse
    idempotency_key: str


@frozen(kw_only=True, eq=False, repr=False)
class AfterToolCallEvent(Event):
    """A call has its result, and `outcome` says how. `child` and `usage` are a sub-agent's log and tokens."""

    call: int
    tool_use: ToolUse
    result: ToolResult
    outcome: Outcome = "ran"
    duration_ms: float = 0.0
    child: str | None = None
    usage: Usage = NO_USAGE


@frozen(kw_only=True, eq=False, repr=False)
class InterruptEvent(Event):
    """A call waits for a person. For a sub-agent's question, `child_interrupt` is its id in log `child`."""

    call: int
    tool_use: ToolUse
    id: str
    kind: Literal["approval", "crash"] = "approval"
    reason: str = ""
    child: str | None = None
    child_interrupt: str | None = None


@frozen(kw_only=True, eq=False, repr=False)
class AnswerEvent(Event):
    """A person answered the interrupt `id`."""

    call: int
    tool_use: ToolUse
    id: str
    answer: Answer
    metadata: FrozenDict = FrozenDict()


@frozen(kw_only=True, eq=False, repr=False)
class BeforeTrimEvent(Event):
    """The conversation manager has something to cut."""

    reason: TrimReason


@frozen(kw_only=True, eq=False, repr=False)
class AfterTrimEvent(Event):
    """The history was cut according to `plan`."""

    plan: TrimPlan
    summary: LoggedMessage | None = None


@frozen(kw_only=True, eq=False, repr=False)
class BeforeRetryEvent(Event):
    """Try number `attempt` failed, and the next comes after `delay` seconds."""

    attempt: int
    delay: float


@frozen(kw_only=True, eq=False, repr=False)
class AfterRetryEvent(Event):
    """The wait is over."""


@frozen(kw_only=True, eq=False, repr=False)
class VerdictEvent(Event):
    """What hooks decided about the event numbered `subject`, or the `error` of `failed_hook`."""

    subject: int
    rulings: tuple[Ruling, ...] = ()
    failed_hook: str | None = None
    error: Failure | None = None


@frozen(kw_only=True, eq=False, repr=False)
class CancelRequestedEvent(Event):
    """The invocation was cancelled. The events that follow close it."""


@frozen(kw_only=True, eq=False, repr=False)
class ResumedEvent(Event):
    """An unfinished invocation was taken up again."""

    metadata: FrozenDict = FrozenDict()


@frozen(kw_only=True, eq=False, repr=False)
class HistoryReplacedEvent(Event):
    """`agent.messages` was assigned."""

    messages: tuple[LoggedMessage, ...]


@frozen(kw_only=True, eq=False, repr=False)
class StateChangedEvent(Event):
    """Keys of `agent.state` were set or deleted. `call` is set when a tool did it."""

    changes: FrozenDict = FrozenDict()
    deleted: tuple[str, ...] = ()
    call: int | None = None


@frozen(kw_only=True, eq=False, repr=False)
class ForkedEvent(Event):
    """The events before this one were copied from the log `source`."""

    source: str


@frozen(kw_only=True, eq=False, repr=False)
class UnknownEvent(Event):
    """An event from a newer release. A log that holds one can be read, but not added to."""

    type: str
    data: FrozenDict


def type_name(event: Event) -> str:
    return event.type if isinstance(event, UnknownEvent) else type(event).__name__


def child_named_by(event: Event) -> str | None:
    """The log that a sub-agent has, if the event is about one."""
    name: str | None = getattr(event, "child", None) or getattr(event, "idempotency_key", None)
    return name


def stamp(event: Event, seq: int, time: datetime, phase: Phase, session_id: str, invocation: int) -> None:
    """Number a new event that nobody else holds yet. Building it a second time would double its cost."""
    _set_seq(event, seq)
    _set_time(event, time)
    _set_phase(event, phase)
    _set_session_id(event, session_id)
    _set_invocation(event, invocation)


_set_seq, _set_time, _set_phase, _set_session_id, _set_invocation = (
    vars(Event)[field.name].__set__ for field in Event.__attrs_attrs__
)
