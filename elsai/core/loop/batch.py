"""The tool calls of one reply, and the stages that each goes through.

    NEW ─► CHECKED ─► STARTED ─► CLOSED
             ▲  │     │  │
             │  ▼     │  ▼
            WAITING ◄─┴─ LOST

`STAGE_TABLE` has every move. A call can be closed from any stage, since a cancel gives each a result.

A workflow's step that is retried is a NEW call with the key of the old one. So `was_started` is true of it,
and `earlier_try` says whether that start may have had an effect, until it is started again.
"""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Hashable
from enum import Enum, auto
from operator import attrgetter, indexOf
from typing import Any, TypeVar

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import ToolResult, ToolUse
from elsai.core.data.signals import Wake
from elsai.core.data.verdicts import Answer
from elsai.core.interrupt import Interrupt
from elsai.core.loop.wait_index import NO_WAITS, Opened, OpenWaits, WaitIndex

MAX_RERUNS = 3

_HELD_BACK = object()
_Opened = TypeVar("_Opened", e.InterruptEvent, e.WaitStartedEvent)


class Stage(Enum):
    """How far a tool call has got."""

    NEW = auto()  # its arguments are yet to be validated, and shown to guards
    CHECKED = auto()  # guards have seen it
    WAITING = auto()  # for a person, a time or a signal
    STARTED = auto()  # its tool is running
    LOST = auto()  # it was started by a run that is gone
    CLOSED = auto()  # it has its result

    __hash__ = object.__hash__  # that of `Enum` is written in Python, and stages are hashed at every step


NEW = Stage.NEW
CHECKED = Stage.CHECKED
WAITING = Stage.WAITING
STARTED = Stage.STARTED
LOST = Stage.LOST
CLOSED = Stage.CLOSED


class Move(Struct, frozen=True):
    """What an event does to its call. `refusal` says what is wrong with a call in any other stage."""

    sources: tuple[Stage, ...]
    target: Stage
    refusal: str = ""


STAGE_TABLE: dict[type[e.Event], Move] = {
    e.BeforeToolCallEvent: Move((NEW,), CHECKED, "was already checked"),
    e.ToolStartedEvent: Move((CHECKED, LOST), STARTED, "is not ready to start"),
    # A running sub-agent can ask too, and several questions at once.
    e.InterruptEvent: Move((CHECKED, LOST, STARTED, WAITING), WAITING, "is yet to be checked"),
    e.WaitStartedEvent: Move((STARTED, WAITING), WAITING, "is not running"),
    e.SubAgentPausedEvent: Move((STARTED,), WAITING, "is not running"),
    # The call waits on while it has other questions. With an edited input, it is NEW again.
    # Only one whose sub-agent was woken for something else has any open while it is CHECKED or LOST.
    e.AnswerEvent: Move((WAITING, CHECKED, LOST), CHECKED, "has no open interrupt"),
    e.WaitEndedEvent: Move((WAITING, CHECKED, LOST), CHECKED, "has no open wait"),
    e.SubAgentSuspendedEvent: Move((STARTED,), STARTED, "is not running"),
    e.ResumedEvent: Move((STARTED,), LOST),
    e.AfterToolCallEvent: Move((NEW, CHECKED, WAITING, STARTED, LOST), CLOSED),
}


class EarlierTry(Enum):
    """What became of a workflow's step in the invocation that is being retried."""

    FAILED = auto()
    UNKNOWN = auto()


class ChildAnswers(tuple[tuple[str, Answer], ...]):
    """The answers to a sub-agent's questions, by the ids that they have in its log."""

    __slots__ = ()


class ToolCall(Struct, omit_defaults=True):
    """One tool call of the open batch."""

    index: int
    tool_use: ToolUse
    stage: Stage = NEW

    result: ToolResult | None = None
    """Its result. Before it is CLOSED: what a guard or a person has said it is to get without running."""
    outcome: e.Outcome = "ran"
    has_run_well: bool = False
    """Whether its tool has given a result that is no error, whatever hooks have made of that since."""
    closed_by: e.AfterToolCallEvent | None = None
    """Kept only for a model's call, since a step's result joins no history."""
    question: str | None = None
    """A guard's reason to ask a person."""
    question_timeout: float | None = None
    """The least of the seconds that guards give that person."""
    approved_input: FrozenDict | None = None
    """The input that a person agreed to. An approval holds for no other."""
    edited_input: FrozenDict | None = None
    """The input that a person gave it in place of its own."""
    interrupts: tuple[e.InterruptEvent, ...] = ()
    waits: tuple[e.WaitStartedEvent, ...] = ()
    before_answer: "ToolCall | None" = None
    """The call as it was before an answer that has had no effect yet. A fork goes back to that."""

    idempotency_key: str | None = None
    """Set once the call has been started, and the same whenever it is run again."""
    times_lost: int = 0
    failed_tries: int = 0
    """How often its tool has failed, and been given another try."""
    has_a_try_in_doubt: bool = False
    """Whether the outcome of any of those is unknown."""
    inherited: bool = False
    """Whether it was started in the log that this one was forked from."""
    child: str | None = None
    """The log of the sub-agent that it runs, if this log has named one."""
    child_answers: ChildAnswers = ChildAnswers()
    child_wakes: tuple[Wake, ...] = ()
    """The waits and questions of that sub-agent that a signal or the time has ended."""

    step: e.StepRequest | None = None
    """What a workflow asked for, if this is one of its steps."""
    requested_at: int = 0
    """The `seq` at which it did."""
    retried_at: int = 0
    """The `seq` of the retry that gave this step another try."""
    earlier_try: EarlierTry | None = None
    """Set from that retry until the step is started again."""

    @property
    def tool_key(self) -> str:
        """What its tool is looked up by. Two steps may have targets of one name, so each goes by its own."""
        name: str = self.tool_use["name"] if self.step is None else self.step.name
        return name

    @property
    def was_started(self) -> bool:
        """Whether its tool has been started, in this try or an earlier one."""
        return self.idempotency_key is not None

    @property
    def may_have_acted(self) -> bool:
        """Whether its tool has been started, with no outcome known yet."""
        return self.idempotency_key is not None and self.earlier_try is not EarlierTry.FAILED

    @property
    def is_a_waiting_step(self) -> bool:
        """Whether it is a workflow's `sleep` or `wait`, which does nothing to the world."""
        return self.step is not None and self.step.kind == "wait"

    @property
    def has_failed(self) -> bool:
        """Whether its result is an error, as hooks have left it."""
        return self.result is not None and self.result.get("status") == "error"

    @property
    def is_approved(self) -> bool:
        """Whether a person has agreed to its present input."""
        return self.approved_input is not None and self.approved_input == self.tool_use["input"]

    @property
    def is_out_of_reruns(self) -> bool:
        """Whether it has been lost so often that it may be what kills the process."""
        return self.times_lost > MAX_RERUNS

    def drop(self, ended: Opened) -> None:
        """Have it no longer wait for this."""
        if isinstance(ended, e.InterruptEvent):
            self.interrupts = _without(self.interrupts, ended.id)
        else:
            self.waits = _without(self.waits, ended.id)


def _without(opened: tuple[_Opened, ...], ended_id: str) -> tuple[_Opened, ...]:
    position = indexOf(map(attrgetter("id"), opened), ended_id)
    return opened[:position] + opened[position + 1 :]


class _Pool(Struct):
    """Steps of which only so many may run at once. Those that are held back stand in no queue."""

    placed: set[int] = field(default_factory=set)
    held_back: dict[int, None] = field(default_factory=OrderedDict)


class SavedBatch(Struct):
    """A batch without its queues, which follow from the rest."""

    calls: list[ToolCall]
    transfers: tuple[int, ...]
    pools: dict[str, _Pool]


class Batch(Struct, gc=False):
    """The calls of one reply, in request order.

    Open calls that `decide` would treat alike stand in one queue, so it need look only at the head of
    each. That keeps a step as cheap in a batch of thousands as in a batch of one.
    """

    calls: list[ToolCall] = field(default_factory=list)
    _queues: dict[Any, list[int]] = field(default_factory=dict)
    _queue_of: dict[int, Any] = field(default_factory=dict)
    transfers: tuple[int, ...] = ()
    """The calls that would hand off to another agent."""
    _pools: dict[str, _Pool] = field(default_factory=dict)
    waiting: WaitIndex | None = None
    """What its calls wait for, if any does."""

    @classmethod
    def of(cls, tool_uses: list[ToolUse]) -> "Batch":
        """Open a batch in which every call is NEW."""
        calls = []
        queue_of = {}
        for index, tool_use in enumerate(tool_uses):
            calls.append(ToolCall(index, tool_use))
            queue_of[index] = NEW
        return cls(calls, {NEW: [*queue_of]}, queue_of)

    @classmethod
    def of_steps(cls, calls: list[ToolCall]) -> "Batch":
        """Open a batch of a workflow's steps, which may have got some way in an earlier one."""
        indexes = list(range(len(calls)))
        batch = cls(calls, {NEW: indexes}, dict.fromkeys(indexes, NEW))
        for call in calls:
            if call.stage is not NEW:
                batch.update(call)
        return batch

    @classmethod
    def restored(cls, saved: SavedBatch) -> "Batch":
        """Give the batch that `saved` was called on."""
        batch = cls(saved.calls, transfers=saved.transfers, _pools=saved.pools)
        for pool in saved.pools.values():
            pool.held_back = OrderedDict(pool.held_back)
            batch._queue_of.update(dict.fromkeys(pool.held_back, _HELD_BACK))
        for call in batch.open_calls():
            if call.interrupts or call.waits:
                batch._index_waits_of(call)
            if call.index not in batch._queue_of:
                batch._enqueue(call)
        return batch

    def saved(self) -> SavedBatch:
        """Give all that a checkpoint must keep of it."""
        return SavedBatch(self.calls, self.transfers, self._pools)

    def open_call(self, index: int | None) -> ToolCall | None:
        """Give the call at this position, unless there is none or it has its result."""
        return self.calls[index] if index in self._queue_of else None

    def open_calls(self) -> list[ToolCall]:
        """List the calls that have no result yet."""
        return [call for call in self.calls if call.stage is not CLOSED]

    def running_calls(self) -> list[ToolCall]:
        """List the calls that are STARTED."""
        return [self.calls[index] for index in self._queues.get(STARTED, ())]

    def queue_heads(self) -> list[ToolCall]:
        """List the first open call of each kind, in request order."""
        if len(self.calls) == 1:
            return self.calls if self._queues else []
        queues = sorted(self._queues.values())  # by their first calls, since no call is in two
        return [self.calls[queue[0]] for queue in queues]

    @property
    def is_finished(self) -> bool:
        """Whether every call has its result."""
        return not self._queues

    @property
    def running_count(self) -> int:
        """How many calls are STARTED."""
        return len(self._queues.get(STARTED, ()))

    @property
    def has_questions(self) -> bool:
        """Whether any call waits for a person."""
        return bool((self.waiting or NO_WAITS).questions)

    @property
    def has_sleepers(self) -> bool:
        """Whether any call waits for a time or a signal. A backoff does not count."""
        return bool((self.waiting or NO_WAITS).sleepers)

    @property
    def has_questions_or_sleepers(self) -> bool:
        """Whether any call has a wait that may outlast the process."""
        return self.waiting is not None and (self.has_questions or self.has_sleepers)

    @property
    def is_asleep(self) -> bool:
        """Whether some call waits for a time or a signal, and none is running or was cut off."""
        return self.has_sleepers and not any(call.stage in (STARTED, LOST) for call in self.queue_heads())

    @property
    def only_waits(self) -> bool:
        """Whether every open call is WAITING."""
        return self._queues.keys() == {WAITING}

    def interrupts(self) -> list[e.InterruptEvent]:
        """List the open questions, in request order."""
        asking = sorted((self.waiting or NO_WAITS).questions)
        return [interrupt for index in asking for interrupt in self.calls[index].interrupts]

    def questions(self) -> tuple[Interrupt, ...]:
        """List those as users see them. It takes a copy, since another thread may be running the log."""
        by_call = (self.waiting or NO_WAITS).questions.copy()
        questions: list[Interrupt] = []
        for index in sorted(by_call):
            questions += by_call[index].copy().values()
        return tuple(questions)

    def waits(self) -> tuple[e.WaitStartedEvent, ...]:
        """List the open waits, in request order."""
        by_call = (self.waiting or NO_WAITS).calls.copy()
        return tuple(wait for index in sorted(by_call) for wait in by_call[index].waits)

    def begin_wait(self, call: ToolCall, opened: Opened) -> None:
        """Give a call one more question or wait. `update` must follow."""
        self._index_waits_of(call)
        if isinstance(opened, e.InterruptEvent):
            call.interrupts += (opened,)
        else:
            call.waits += (opened,)
        self.waiting = self.waiting or WaitIndex()
        self.waiting.add(opened, _open_in(call))

    def end_wait(self, call: ToolCall, ended: Opened) -> None:
        """Take a question or a wait from a call. `update` must follow."""
        assert self.waiting is not None, "it is open"
        call.drop(ended)
        self.waiting.remove(ended, _open_in(call))

    def update(self, call: ToolCall) -> None:
        """Put a call in the queue where it now belongs. This must follow every change to an open call."""
        index = call.index
        self.calls[index] = call
        old_key = self._queue_of.pop(index)
        if self.waiting is not None or call.interrupts or call.waits:
            self._index_waits_of(call)
        if old_key is not _HELD_BACK:
            old_queue = self._queues[old_key]
            if len(old_queue) == 1:
                del self._queues[old_key]
            else:
                del old_queue[bisect_left(old_queue, index)]
        if call.step is not None and call.step.pool is not None and self._is_held_back(call, call.step):
            self._queue_of[index] = _HELD_BACK
        elif call.stage is not CLOSED:
            self._enqueue(call)

    def _index_waits_of(self, call: ToolCall) -> None:
        waiting = self.waiting or WaitIndex()
        waiting.follow(call.index, _open_in(call))
        self.waiting = waiting if waiting.calls else None

    def _enqueue(self, call: ToolCall) -> None:
        key = call.stage if len(self.calls) == 1 else _queue_key(call)  # alone, it is like no other
        self._queue_of[call.index] = key
        if key in self._queues:
            insort(self._queues[key], call.index)
        else:
            self._queues[key] = [call.index]

    def _is_held_back(self, call: ToolCall, step: e.StepRequest) -> bool:
        """Give a step a place in its pool, or have it wait for one. One that needs none gives it up."""
        pool = self._pools.setdefault(str(step.pool), _Pool())
        pool.held_back.pop(call.index, None)
        has_room = len(pool.placed) < (step.max_concurrency or len(self.calls))
        if call.stage in (NEW, WAITING, CLOSED):
            if call.index in pool.placed:
                pool.placed.remove(call.index)
                if pool.held_back:
                    self.update(self.calls[next(iter(pool.held_back))])
        elif has_room or call.index in pool.placed or call.stage is STARTED:
            pool.placed.add(call.index)
        else:
            pool.held_back[call.index] = None
        return call.index in pool.held_back


def _open_in(call: ToolCall) -> OpenWaits:
    return (
        OpenWaits() if call.stage is CLOSED else OpenWaits(call.interrupts, call.waits, call.stage is STARTED)
    )


def _queue_key(call: ToolCall) -> Hashable:
    """Give all that `decide` asks about a call."""
    if call.stage is CHECKED or call.stage is LOST:
        has_question = call.question is not None
        has_result = call.result is not None
        kin = call.tool_use["name"] if call.step is None else call.step.kind
        return call.stage, kin, has_question, has_result, call.is_approved, call.is_out_of_reruns
    return call.stage
