"""What a listing and the statistics need of a log. It holds no message content.

A summary takes events one at a time and needs no fold, so a stored one can go on with only what is new.
The SQL index gives it events from a `RowSkimmer`, which leaves out what no summary looks at.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, get_args

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.child_names import is_forked_child_log
from elsai.core.data.header import Phase
from elsai.core.data.labels import relabelled
from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.verdicts import Retry, Stop
from elsai.core.machine import TABLE
from elsai.core.open_spending import InterimSpending, OpenSpending

REVISION = 11  # raise it whenever the same events come to give another summary

_MAX_NAME = 200  # of a tool or a model, which a model's reply may have made up
_NEVER = datetime.min.replace(tzinfo=UTC)
_BOOKKEEPING = frozenset(
    {e.LabelledEvent, e.FeedbackEvent, e.StateChangedEvent, e.ResumedEvent, e.FilesChangedEvent}
)
"""The events that add nothing to a conversation. A fork is not among them, since it begins one."""


class Overview(Struct, array_like=True):
    """The totals are those of `Metrics`, so they include sub-agents, and what a fork has copied.

    `sources` are the logs that it was forked from, directly or not, and `errors` its events with an error.
    `last_active` is when the log began, or when its conversation last went on. `first_opening` is the `seq`
    at which the first invocation that stands began, or 0.
    """

    created: datetime = _NEVER
    last_active: datetime = _NEVER
    labels: dict[str, str] = {}
    agent: str | None = None
    parent: str | None = None
    sources: list[str] = []
    tools: set[str] = set()
    turns: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    errors: int = 0
    first_opening: int = 0
    rewinds: int = 0
    scores: dict[int, dict[str, float]] = {}
    """The feedback that counts, by its invocation and name."""
    begun_with: dict[str, str] = {}
    """The fixed labels that it had before its first invocation, which say whose it is."""

    def score_of(self, invocation: int) -> float | None:
        """Give an invocation's lowest feedback."""
        return min(self.scores[invocation].values()) if invocation in self.scores else None

    def give_score(self, invocation: int, name: str, score: float | None) -> None:
        """Add feedback, or with `None` take it back."""
        by_name = {**self.scores.pop(invocation, {}), name: score}
        if left := {name: score for name, score in by_name.items() if score is not None}:
            self.scores[invocation] = left


class Account(Struct, array_like=True, gc=False):
    """Some invocations or calls. `cost` is the part that is known, and `unpriced` counts the other calls."""

    count: int = 0
    failures: int = 0
    tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0
    milliseconds: list[float] = []

    def spend(self, usage: Mapping[str, Any], cost: float | None) -> None:
        """Add what model calls have used."""
        self.tokens += usage.get("totalTokens", 0)
        self.cost += cost or 0
        self.unpriced += 1 if cost is None else 0

    def end(self, milliseconds: float | None, *, has_failed: bool) -> None:
        """Note how one of them ended, and how long it took if it ran."""
        self.failures += 1 if has_failed else 0
        if milliseconds is not None:
            self.milliseconds.append(milliseconds)

    def add(self, other: "Account", *, only_spending: bool = False) -> None:
        """Add another account."""
        self.tokens += other.tokens
        self.cost += other.cost
        self.unpriced += other.unpriced
        if not only_spending:
            self.count += other.count
            self.failures += other.failures
            self.milliseconds += other.milliseconds


class Totals(Struct, array_like=True):
    """What the overview's cost is made of: the dollars that are known, and how many figures are not."""

    known_cost: float = 0.0
    unknown_costs: int = 0
    open: OpenSpending = field(default_factory=OpenSpending)


class Run(Struct, array_like=True):
    """What one invocation did in this very log: not in its sub-agents, nor in the source of a fork.

    So one that was unfinished in a fork's source starts again at the fork, with nothing spent.
    """

    invocation: int
    started: datetime
    agent: str | None
    first_seq: int
    follows: int
    """The `seq` at which the log's run before it ended, or 0. The calls past that are this one's."""
    caller: tuple[str, int] | None
    """For a sub-agent's, the log that called it, and the `seq` at which that call started."""
    may_have_called: bool
    """Whether any sub-agent's run may name it as the caller."""
    last_seq: int | None = None
    stop_reason: str | None = None
    seconds: float = 0.0
    turns: int = 0
    errors: int = 0
    models: dict[str, Account] = {}
    tools: dict[str, Account] = {}
    """It has every tool that was called. An account counts the calls that have ended."""
    reported: dict[str, dict[str, Account]] = {}
    """What its sub-agents said that they had spent, by their logs and then by model."""
    questions: list[str] = []
    """The ids of those that it has asked, or in a fork has had an answer to."""

    def has_the_call(self, seq: int) -> bool:
        """Whether the call that started at this event is this run's."""
        return self.follows < seq and (self.last_seq is None or seq <= self.last_seq)


class Bookmark(Struct, array_like=True):
    """What a summary needs besides its overview, to go on with later events."""

    run: Run | None = None
    """The one that is unfinished."""
    stepped_at: datetime = _NEVER
    """The time of that run's last step or resume."""
    last_end: int = 0
    last_turn: int = 0
    """The `seq` of the last reply, which hooks may yet take back."""
    totals: Totals = field(default_factory=Totals)
    has_waited: bool = False
    """Whether a call of the open batch has. A cancel, which logs no resume, may then come after days."""


class Summary(Struct):
    """A log's first `seq` events."""

    overview: Overview
    bookmark: Bookmark
    seq: int = 0
    ended: list[Run] = []
    """The runs that have ended in the events which this very object has taken."""
    relabelled_from: int | None = None
    """The first invocation to which those events have given other labels or feedback."""

    @classmethod
    def empty(cls) -> "Summary":
        """Give the summary of no events."""
        return cls(Overview(), Bookmark())

    @property
    def runs(self) -> list[Run]:
        """Those that have `ended`, and the one that is unfinished."""
        return self.ended if self.bookmark.run is None else [*self.ended, self.bookmark.run]

    def take(self, event: e.Event) -> None:
        """Add the log's next event."""
        kind = type(event)
        self.seq = event.seq
        if event.seq == 1:
            self.overview.created = self.overview.last_active = event.time
        elif kind not in _BOOKKEEPING:
            self.overview.last_active = event.time
        run = self.bookmark.run
        if run is not None and kind not in _WRITTEN_WHILE_IDLE:
            self._keep_time(run, event)
        if kind in _MAY_FAIL and has_an_error(event):
            self.overview.errors += 1
            if run is not None:
                run.errors += 1
        if kind in self._TAKERS:
            self._TAKERS[kind](self, event)

    def _keep_time(self, run: Run, event: e.Event) -> None:
        """As for the limit on seconds, pauses and downtime do not count."""
        bookmark = self.bookmark
        ends_a_wait = bookmark.has_waited and type(event) is e.CancelRequestedEvent
        if event.time > bookmark.stepped_at and not (ends_a_wait or type(event) is e.ResumedEvent):
            run.seconds += (event.time - bookmark.stepped_at).total_seconds()
        bookmark.stepped_at = event.time

    def _take_labels(self, event: e.LabelledEvent) -> None:
        self.overview.labels = relabelled(self.overview.labels, event.labels, event.removed)
        if event.id is None and not event.invocation:
            self.overview.begun_with |= event.labels
        self.relabelled_from = 0

    def _take_feedback(self, event: e.FeedbackEvent) -> None:
        self.overview.give_score(event.about, event.name, event.score)
        if self.relabelled_from is None or event.about < self.relabelled_from:
            self.relabelled_from = event.about

    def _take_opening(self, event: e.BeforeInvocationEvent) -> None:
        overview = self.overview
        overview.agent = event.agent_name
        overview.first_opening = overview.first_opening or event.seq
        caller = None if event.parent is None else (event.parent.session_id, event.parent.seq)
        if event.invocation == 1 and caller is not None:
            overview.parent = caller[0]
        # Under the first revision, a call's start did not say whether it had a sub-agent.
        self._begin_run(event, caller, may_have_called=event.revision == FIRST_REVISION)

    def _begin_run(self, event: e.Event, caller: tuple[str, int] | None, *, may_have_called: bool) -> None:
        bookmark = self.bookmark
        may_have_called = may_have_called or bool(self.overview.sources)  # a fork has copies of sub-agents
        agent = self.overview.agent
        bookmark.run = Run(
            event.invocation, event.time, agent, event.seq, bookmark.last_end, caller, may_have_called
        )
        bookmark.stepped_at = event.time

    def _take_ending(self, event: e.AfterInvocationEvent) -> None:
        self._count_sub_agents(event)
        run = self.bookmark.run
        if run is not None:
            run.stop_reason = event.stop_reason
            run.last_seq = self.bookmark.last_end = event.seq
            self.ended.append(run)
            self.bookmark.run = None

    def _take_rewind(self, event: e.RewoundEvent) -> None:
        self.overview.rewinds += 1
        if event.since <= self.overview.first_opening:
            self.overview.first_opening = 0

    def _take_fork(self, event: e.ForkedEvent) -> None:
        self.overview.scores = {}
        self.overview.created = event.time
        self.overview.sources += [*event.ancestors, event.source]
        self.ended = []
        self.bookmark.last_end = 0
        copied = self.bookmark.run
        if copied is not None:
            caller = copied.caller
            went_with_its_caller = caller is not None and is_forked_child_log(event.session_id, caller[0])
            self._begin_run(event, caller if went_with_its_caller else None, may_have_called=True)

    def _take_model_call(self, event: e.AfterModelCallEvent) -> None:
        if event.phase is not Phase.TRIMMING and event.error is None and event.stop_reason != "cancelled":
            self.bookmark.last_turn = event.seq
            self._count_turn(1)
        if event.model_id is None and not event.usage:  # the call was closed before it was made
            return
        self._add(event.usage, event.cost)
        if (run := self.bookmark.run) is not None:
            model = _account_in(run.models, event.model_id)
            model.count += 1
            model.spend(event.usage, event.cost)
            model.end(event.latency_ms, has_failed=event.error is not None)

    def _take_verdict(self, event: e.VerdictEvent) -> None:
        if event.subject == self.bookmark.last_turn and _takes_back_the_reply(event):
            self._count_turn(-1)

    def _count_turn(self, change: int) -> None:
        self.overview.turns += change
        run = self.bookmark.run
        if run is not None and self.bookmark.last_turn > run.first_seq:  # else it is a fork's source's
            run.turns += change

    def _tool_of(self, event: e.BeforeToolCallEvent | e.AfterToolCallEvent) -> Account:
        name = event.tool_use["name"][:_MAX_NAME]
        self.overview.tools.add(name)
        return Account() if self.bookmark.run is None else _account_in(self.bookmark.run.tools, name)

    def _take_tool_start(self, event: e.ToolStartedEvent) -> None:
        if event.child is not None and self.bookmark.run is not None:
            self.bookmark.run.may_have_called = True

    def _take_tool_result(self, event: e.AfterToolCallEvent) -> None:
        tool = self._tool_of(event)
        tool.count += 1
        tool.end(event.duration_ms or None, has_failed=has_an_error(event))
        self._count_sub_agents(event)

    def _take_wait(self, event: InterimSpending) -> None:
        self.bookmark.has_waited = True
        self._count_sub_agents(event)

    def _take_question(self, event: e.InterruptEvent) -> None:
        self._take_wait(event)
        if self.bookmark.run is not None:
            self.bookmark.run.questions.append(event.id)

    def _take_answer(self, event: e.AnswerEvent) -> None:
        self._count_sub_agents(event)
        run = self.bookmark.run
        if run is not None and self.overview.sources and event.id not in run.questions:
            run.questions.append(event.id)

    def _take_end_of_batch(self, event: e.AfterToolsEvent) -> None:
        self.bookmark.has_waited = False

    def _count_sub_agents(
        self, event: e.AfterToolCallEvent | e.AnswerEvent | e.AfterInvocationEvent | InterimSpending
    ) -> None:
        open_spending = self.bookmark.totals.open
        if not (event.spend or open_spending.by_call):
            return
        change = open_spending.take(event)
        for spend in change.added if isinstance(event, InterimSpending) else event.spend:
            self._add(spend.usage, spend.cost)
        for spend in change.removed:
            self._add(spend.usage, spend.cost, times=-1)

        run = self.bookmark.run
        child = None if isinstance(event, e.AfterInvocationEvent) else event.child
        if run is None or child is None or not event.spend:
            return
        if not is_forked_child_log(child, event.session_id):  # whose figures have its source's in them
            run.reported[child] = {}
            for spend in event.spend:
                model = _account_in(run.reported[child], spend.model_id)
                model.count += spend.calls
                model.spend(spend.usage, spend.cost)

    def _add(self, usage: Mapping[str, Any], cost: float | None, times: int = 1) -> None:
        totals = self.bookmark.totals
        if cost is None:
            totals.unknown_costs += times
        else:
            totals.known_cost = round(totals.known_cost + times * cost, DOLLAR_DIGITS)
        self.overview.tokens += times * usage.get("totalTokens", 0)
        self.overview.cost = None if totals.unknown_costs else totals.known_cost

    _TAKERS: ClassVar[dict[type, Callable[..., object]]] = {
        e.LabelledEvent: _take_labels,
        e.FeedbackEvent: _take_feedback,
        e.BeforeInvocationEvent: _take_opening,
        e.AfterInvocationEvent: _take_ending,
        e.RewoundEvent: _take_rewind,
        e.ForkedEvent: _take_fork,
        e.AfterModelCallEvent: _take_model_call,
        e.VerdictEvent: _take_verdict,
        e.BeforeToolCallEvent: _tool_of,
        e.ToolStartedEvent: _take_tool_start,
        e.AfterToolCallEvent: _take_tool_result,
        e.AfterToolsEvent: _take_end_of_batch,
        e.AnswerEvent: _take_answer,
        **dict.fromkeys(get_args(InterimSpending), _take_wait),
        e.InterruptEvent: _take_question,
    }


_WRITTEN_WHILE_IDLE = frozenset(
    {
        e.StateChangedEvent,
        e.LabelledEvent,
        e.FeedbackEvent,
        e.MessageReceivedEvent,
        e.SignalReceivedEvent,
        e.ForkedEvent,
        e.FilesChangedEvent,
    }
)
_MAY_FAIL = frozenset({e.AfterToolCallEvent, *(kind for kind in TABLE if "error" in kind.__struct_fields__)})


def _account_in(accounts: dict[str, Account], name: str | None) -> Account:
    name = (name or "")[:_MAX_NAME]
    if name not in accounts:
        accounts[name] = Account()
    return accounts[name]


def has_an_error(event: e.Event) -> bool:
    """Whether an event tells of a failure: of a model call, a tool call, a hook or the invocation."""
    if isinstance(event, e.AfterToolCallEvent):
        return event.result.get("status") == "error"
    if isinstance(event, e.WaitStartedEvent) and event.child_wait is not None:
        return False  # the sub-agent's own log tells of it
    return getattr(event, "error", None) is not None


def _takes_back_the_reply(event: e.VerdictEvent) -> bool:
    return event.error is not None or any(isinstance(each.verdict, Retry | Stop) for each in event.rulings)
