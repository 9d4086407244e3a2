"""What a log adds up to.

Only `evolve` changes these objects. They hold all that `decide` needs, so a run can go on from any
event. `messages` is only ever appended to or swapped for a new list, which keeps views of it stable.
"""

from collections import deque
from datetime import datetime
from enum import Enum, auto
from zlib import crc32

from attrs import define, field

from elsai.core.events import (
    AfterModelCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    Event,
    InterruptEvent,
    Outcome,
    Phase,
    UnknownEvent,
)
from elsai.core.frozen import FrozenDict
from elsai.core.messages import Json, LoggedMessage, ToolResult, ToolUse
from elsai.core.metrics import Tally
from elsai.core.model import Failure, Settings
from elsai.core.trim import TrimPlan, TrimReason
from elsai.core.verdicts import Answer, Configure


class Stage(Enum):
    NEW = auto()  # its arguments are yet to be checked
    CHECKED = auto()  # guards have seen it
    STARTED = auto()
    LOST = auto()  # started by a run that is gone
    CLOSED = auto()


NEW, CHECKED, STARTED, LOST, CLOSED = Stage


@define
class Call:
    """One tool call of the open batch."""

    index: int
    tool_use: ToolUse
    stage: Stage = NEW
    result: ToolResult | None = None  # before CLOSED: what it is to get in place of running
    outcome: Outcome = "ran"
    question: str | None = None  # a guard's reason to ask
    approved: Json | None = None  # the input that a person agreed to
    key: str | None = None
    inherited: bool = False  # started in the log that this one was forked from
    losses: int = 0
    interrupts: tuple[InterruptEvent, ...] = ()
    child_answers: tuple[tuple[str, Answer], ...] = ()
    unanswered: "Call | None" = None  # itself before an answer that has had no effect yet

    def child_log(self, session_id: str) -> str:
        """The name of its sub-agent's log, if it is one. A fork has a copy of its own."""
        return f"{self.key}-{crc32(session_id.encode()):08x}" if self.inherited else str(self.key)


@define
class Run:
    """The latest invocation."""

    opening: BeforeInvocationEvent = BeforeInvocationEvent(messages=())
    tally: Tally = field(factory=Tally)
    inbox: deque[LoggedMessage] = field(factory=deque)  # due to join the history
    prompt: int = 0  # the index of its prompt in the history
    message: LoggedMessage | None = None  # its last assistant message

    model_call: BeforeModelCallEvent | None = None  # in flight
    configure: Configure = Configure()
    reply: AfterModelCallEvent | None = None  # the latest, not counting summaries
    failure: Failure | None = None  # yet to be retried or given up on
    failures: int = 0
    rejections: int = 0  # replies in a row that hooks sent back
    corrections: int = 0  # typed answers that were sent back
    wake: datetime | None = None
    resumes: int = 0  # in a row, with no reply, result or answer between them

    calls: list[Call] = field(factory=list)
    open: dict[int, Call] = field(factory=dict)

    trim: TrimReason = "before_call"
    trimmed: bool = False  # since the last message
    overflow: Failure | None = None  # yet to be recovered from
    overflows: int = 0
    summary_plan: TrimPlan | None = None
    summary: str | None = None
    summary_failures: int = 0
    too_many: int | None = None

    stop_reason: str | None = None  # set as soon as it is known
    cancelled: bool = False
    error: Failure | None = None
    output: str | None = None


@define
class State:
    """A conversation."""

    session_id: str = ""
    seq: int = 0
    time: datetime | None = None
    phase: Phase = Phase.DONE
    invocation: int = 0
    messages: list[LoggedMessage] = field(factory=list)
    unanswered: list[ToolUse] = field(factory=list)  # the last message's calls
    values: FrozenDict = FrozenDict()
    settings: Settings | None = None
    cursor: str | None = None
    cursor_covers: int = 0
    input_tokens: int = 0
    earlier: Tally = field(factory=Tally)  # of the invocations before `run`
    run: Run = field(factory=Run)
    unjudged: Event | None = None  # hooks run between events, so at most the last one awaits them
    unknown: UnknownEvent | None = None

    def interrupts(self) -> list[InterruptEvent]:
        return [interrupt for call in list(self.run.open.values()) for interrupt in call.interrupts]
