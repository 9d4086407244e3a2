"""What a listing and the statistics need of a log. It holds no message content.

A summary takes events one at a time and needs no fold, so a stored one can go on with only what is new.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.data.header import Phase
from elsai.core.data.labels import relabelled
from elsai.core.data.metrics import DOLLAR_DIGITS, Tally
from elsai.core.data.verdicts import Retry, Stop
from elsai.core.loop.common import Spending, count_spending
from elsai.core.open_spending import InterimSpending, OpenSpending

REVISION = 5  # raise it whenever the same events come to give another summary

_MAX_NAME = 200  # of a tool or a model, which a model's reply may have made up
_NEVER = datetime.min.replace(tzinfo=UTC)
_BOOKKEEPING = (e.LabelledEvent, e.FeedbackEvent, e.StateChangedEvent, e.ResumedEvent)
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
    scores: dict[str, float] = {}
    """The feedback that counts, by its invocation and name."""


class Account(Struct, array_like=True, gc=False):
    """Some invocations or calls. `cost` is the part that is known, and `unpriced` counts the other calls."""

    count: int = 0
    failures: int = 0
    tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0
    milliseconds: list[float] = []

    def spend(self, event: e.AfterModelCallEvent) -> None:
        """Add a model call's tokens and cost."""
        self.tokens += event.usage.get("totalTokens", 0)
        self.cost += event.cost or 0
        self.unpriced += 1 if event.cost is None else 0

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


class Figures(Struct, array_like=True):
    """What happened in this very log: not in its sub-agents, nor in the source of a fork.

    `runs` are its invocations, by the UTC day on which each began and then by agent.
    """

    runs: dict[str, dict[str, Account]] = {}
    models: dict[str, Account] = {}
    tools: dict[str, Account] = {}

    day: str = ""
    stepped_at: datetime | None = None
    """The time of the latest invocation's last step or resume, while it is unfinished."""
    seconds: float = 0.0
    last_turn: int = 0
    """The `seq` of the last reply, which hooks may yet take back."""
    totals: Totals = field(default_factory=Totals)
    has_waited: bool = False
    """Whether a call of the open batch has. A cancel, which logs no resume, may then come after days."""


class Summary(Struct):
    """A log's first `seq` events."""

    overview: Overview
    figures: Figures
    seq: int = 0

    @classmethod
    def empty(cls) -> "Summary":
        """Give the summary of no events."""
        return cls(Overview(), Figures())

    def take(self, event: e.Event) -> None:
        """Add the log's next event."""
        overview = self.overview
        self.seq = event.seq
        if event.seq == 1:
            overview.created = event.time
        if event.seq == 1 or not isinstance(event, _BOOKKEEPING):
            overview.last_active = event.time
        if has_an_error(event):
            overview.errors += 1
        self._keep_time(event)
        match event:
            case e.LabelledEvent():
                overview.labels = relabelled(overview.labels, event.labels, event.removed)
            case e.BeforeInvocationEvent():
                overview.agent = event.agent_name
                if event.invocation == 1 and event.parent is not None:
                    overview.parent = event.parent.session_id
                overview.first_opening = overview.first_opening or event.seq
                self._begin_run(event)
            case e.RewoundEvent():
                overview.rewinds += 1
                if event.since <= overview.first_opening:
                    overview.first_opening = 0
            case e.FeedbackEvent():
                self._take_feedback(event)
            case e.AfterInvocationEvent():
                self._run().end(
                    round(self.figures.seconds * 1000, 3), has_failed=event.stop_reason == "error"
                )
                self.figures.stepped_at = None
            case e.ForkedEvent():
                self._take_fork(event)
            case e.AfterModelCallEvent():
                self._take_model_call(event)
            case e.VerdictEvent() if event.subject == self.figures.last_turn and _takes_back_the_reply(event):
                overview.turns -= 1
            case e.BeforeToolCallEvent():
                overview.tools.add(event.tool_use["name"][:_MAX_NAME])
            case e.AfterToolCallEvent():
                self._take_tool_call(event)
        if isinstance(event, Spending | InterimSpending):
            self._count_spending(event)

    def _run(self) -> Account:
        by_agent = self.figures.runs.setdefault(self.figures.day, {})
        return by_agent.setdefault(self.overview.agent or "", Account())

    def _begin_run(self, event: e.Event) -> None:
        self.figures.day = event.time.astimezone(UTC).date().isoformat()
        self.figures.stepped_at = event.time
        self.figures.seconds = 0.0
        self._run().count += 1

    def _keep_time(self, event: e.Event) -> None:
        """As for the limit on seconds, pauses and downtime do not count."""
        figures = self.figures
        if figures.stepped_at is None or isinstance(event, _WRITTEN_WHILE_IDLE):
            return
        ends_a_wait = figures.has_waited and isinstance(event, e.CancelRequestedEvent)
        if not (ends_a_wait or isinstance(event, e.ResumedEvent)):
            figures.seconds += max((event.time - figures.stepped_at).total_seconds(), 0)
        figures.stepped_at = event.time
        if isinstance(event, InterimSpending | e.AfterToolsEvent):
            figures.has_waited = isinstance(event, InterimSpending)

    def _take_feedback(self, event: e.FeedbackEvent) -> None:
        key = f"{event.about} {event.name}"
        if event.score is None:
            self.overview.scores.pop(key, None)
        else:
            self.overview.scores[key] = event.score

    def _take_fork(self, event: e.ForkedEvent) -> None:
        self.overview.scores = {}
        self.overview.created = event.time
        self.overview.sources += [*event.ancestors, event.source]
        self.figures = Figures(
            last_turn=self.figures.last_turn, totals=self.figures.totals, has_waited=self.figures.has_waited
        )
        if event.phase is not Phase.DONE:
            self._begin_run(event)

    def _take_model_call(self, event: e.AfterModelCallEvent) -> None:
        if event.phase is not Phase.TRIMMING and event.error is None and event.stop_reason != "cancelled":
            self.overview.turns += 1
            self.figures.last_turn = event.seq
        if event.model_id is not None or event.usage:  # else the call was closed before it was made
            model = self.figures.models.setdefault((event.model_id or "")[:_MAX_NAME], Account())
            model.count += 1
            model.spend(event)
            model.end(event.latency_ms, has_failed=event.error is not None)
            self._run().spend(event)

    def _take_tool_call(self, event: e.AfterToolCallEvent) -> None:
        name = event.tool_use["name"][:_MAX_NAME]
        self.overview.tools.add(name)
        tool = self.figures.tools.setdefault(name, Account())
        tool.count += 1
        tool.end(event.duration_ms or None, has_failed=has_an_error(event))

    def _count_spending(self, event: e.Event) -> None:
        tally = Tally()
        if isinstance(event, Spending):
            count_spending(tally, event)
        if tally.models:
            self._add(tally.usage, tally.cost)
        change = self.figures.totals.open.take(event)
        for spend in change.added:
            self._add(spend.usage, spend.cost)
        for spend in change.removed:
            self._add(spend.usage, spend.cost, times=-1)

    def _add(self, usage: Mapping[str, int], cost: float | None, times: int = 1) -> None:
        totals = self.figures.totals
        if cost is None:
            totals.unknown_costs += times
        else:
            totals.known_cost = round(totals.known_cost + times * cost, DOLLAR_DIGITS)
        self.overview.tokens += times * usage.get("totalTokens", 0)
        self.overview.cost = None if totals.unknown_costs else totals.known_cost


_WRITTEN_WHILE_IDLE = (
    e.StateChangedEvent,
    e.LabelledEvent,
    e.FeedbackEvent,
    e.MessageReceivedEvent,
    e.SignalReceivedEvent,
    e.ForkedEvent,
)


def has_an_error(event: e.Event) -> bool:
    """Whether an event tells of a failure: of a model call, a tool call, a hook or the invocation."""
    if isinstance(event, e.AfterToolCallEvent):
        return event.result.get("status") == "error"
    if isinstance(event, e.WaitStartedEvent) and event.child_wait is not None:
        return False  # the sub-agent's own log tells of it
    return getattr(event, "error", None) is not None


def _takes_back_the_reply(event: e.VerdictEvent) -> bool:
    return event.error is not None or any(isinstance(each.verdict, Retry | Stop) for each in event.rulings)
