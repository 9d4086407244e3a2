"""What stands between one trial and the world: its money, its tools' results, its answers and its time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NamedTuple

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS
from elsai.core.data.signals import Wake
from elsai.core.data.verdicts import Answer, Deny, Replace
from elsai.core.interrupt import Interrupt
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.common import count_spending
from elsai.core.state import State
from elsai.errors import ElsaiError
from elsai.evals._files import changes_by, first_snapshots
from elsai.evals._recording import MISS, UNAPPROVED, Playback, stand_in_for
from elsai.evals._signals import SpareSignals, without_held_signals
from elsai.evals._wallet import Wallet
from elsai.runtime import AgentTool, Billed, Meter, Reservation, Room, adopted_by, as_a_trial, fork_log
from elsai.runtime.definition.kit import RecordedChange
from elsai.runtime.log.tree import LogTree
from elsai.runtime.meters.meter import EVALS_METER
from elsai.stores import Store
from elsai.tools._own import OwnTool
from elsai.tools._tool import BaseTool
from elsai.tools._wait import WaitingStep

_MAX_TURNS = 100  # since a model may ask for ever for what a trial always refuses
_MAX_PAUSES = 400  # since a workflow may sleep in a loop that has no end


class NoScore(ElsaiError):
    """A trial cannot be scored, for a reason that says nothing about the agent."""


class OutOfMoney(NoScore):
    """`max_cost` has been reached."""

    def __init__(self) -> None:
        super().__init__("max_cost was reached.")


class UserFault(NoScore):
    """A simulated user has failed, and not the agent."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The simulated user failed. {what}")


class JudgeOutage(NoScore):
    """A judge's model has failed, so another try may give a score."""


class Fork(NamedTuple):
    """Where a trial begins: after the first `at` events of a log.

    To begin within a sub-agent, `at` is just before its batch. `into` is then that call's id with the
    sub-agent's own fork, and `finished` are the sub-agents that are to give what they gave, by their ids.
    """

    tree: LogTree
    at: int
    into: "tuple[str, Fork] | None" = None
    finished: Mapping[str, LogTree] = FrozenDict()

    def past(self) -> list[e.Event]:
        """List the events that have happened before it, at every depth."""
        return [*self.tree.walk(self.at), *([] if self.into is None else self.into[1].past())]

    def files_it_lacks(self) -> list[RecordedChange]:
        """List the changes that belong to its past, but which its log has only after `at`."""
        keys = {
            event.idempotency_key
            for event in self._past_within_calls()
            if isinstance(event, e.ToolStartedEvent)
        }
        return [*first_snapshots(self.tree, self.at), *changes_by(keys, self.tree)]

    def _past_within_calls(self) -> Iterator[e.Event]:
        for child in self.finished.values():
            yield from child.walk()
        if self.into is not None:
            inner = self.into[1]
            yield from inner.tree.walk(inner.at)
            yield from inner._past_within_calls()  # noqa: SLF001 (it is of this very class)

    def completed(self, trial: LogTree) -> LogTree:
        """Give a trial that began here the sub-agents of its past, which its own store does not have."""
        past = {seq: child for seq, child in self.tree.children.items() if seq <= self.at}
        own = dict(trial.children)
        first_batch = takewhile(
            lambda event: not isinstance(event, e.AfterToolsEvent), trial.events[self.at :]
        )
        for start in (event for event in first_batch if isinstance(event, e.ToolStartedEvent)):
            call_id = start.tool_use["toolUseId"]
            if call_id in self.finished:
                past[start.seq] = self.finished[call_id]
            elif self.into is not None and call_id == self.into[0] and start.seq in own:
                own[start.seq] = self.into[1].completed(own[start.seq])
        return LogTree(
            trial.events, own | past, store=trial.store, borrowed=frozenset(past), blobs=trial.blobs
        )


class _TurnCap(Meter):
    """Ends an invocation that has no limits of its own, after so many turns."""

    def __init__(self, state: State, max_turns: int) -> None:
        self._state = state
        self._max_turns = max_turns

    async def admit(self) -> str | None:
        current = self._state.current
        has_own_limits = current.limits or current.opening.lifts_turns or current.member.sets_turns
        return "limit_turns" if not has_own_limits and current.tally.turns >= self._max_turns else None

    def count(self, event: Billed) -> None:
        """The log counts the turns."""


class _Spender(Meter):
    """Draws on a wallet. `on_refusal` is told when there is too little left for a call."""

    def __init__(self, wallet: Wallet, on_refusal: Callable[[], None]) -> None:
        self._wallet = wallet
        self._on_refusal = on_refusal

    @property
    def counts_dollars(self) -> bool:
        return self._wallet.max_cost is not None

    def rooms(self) -> list[Room]:
        return [self._wallet.room] if self.counts_dollars else []

    def expect(self, call: Reservation) -> None:
        self._wallet.make_room_for(call)

    async def admit(self) -> str | None:
        if self._wallet.admits_a_call():
            return None
        self._on_refusal()
        return "limit_cost"

    def count(self, event: Billed) -> None:
        """A call that an earlier eval left open is not this one's."""
        if isinstance(event, e.AfterModelCallEvent):
            count_spending(self._wallet.tally, event)


class TrialSandbox:
    """With a `playback`, no tool runs but those in `live_tools`. Without one, all do.

    It ends every wait at once, with one of the recording's or the case's `signals`, or else its deadline.
    Its model calls draw on the `wallet`.
    """

    def __init__(
        self,
        wallet: Wallet,
        store: Store,
        playback: Playback | None = None,
        live_tools: Collection[str] = (),
        *,
        approve: bool = False,
        signals: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        self.max_turns = _MAX_TURNS if playback is None else max(_MAX_TURNS, 2 * playback.recorded_turns)
        self.max_pauses = max(_MAX_PAUSES, 2 * self.max_turns, 2 * playback.recorded_wakes if playback else 0)
        self.ran_out_of_money = False
        self._signals = SpareSignals(signals if playback is None else playback.untaken_signals)
        self._wallet = wallet
        self._store = store
        self.source = store
        self.recorded_briefings: Mapping[str | None, str] = {} if playback is None else playback.briefings
        self._playback = playback
        self._live_tools = live_tools
        self._approve = approve
        self._child_forks: dict[tuple[str, str], Fork] = {}  # by log and call id
        self._finished: set[tuple[str, str]] = set()

    def meters_for(self, state: State) -> list[Meter]:
        """Give the limits that the run of this log is under."""
        return [_TurnCap(state, self.max_turns), self.spender()]

    def spender(self) -> Meter:
        """Give a meter for one run's model calls. A refusal is remembered, in `ran_out_of_money`."""
        return _Spender(self._wallet, self._note_a_refusal)

    @contextmanager
    def around_users_code(self) -> Iterator[None]:
        """Have the code within leave no work for workers, and any agent that it runs draw on the wallet."""
        token = EVALS_METER.set(self.spender)
        try:
            with as_a_trial():
                yield
        finally:
            EVALS_METER.reset(token)

    def _note_a_refusal(self) -> None:
        self.ran_out_of_money = True

    def tool_for(self, call: ToolCall, tool: BaseTool, session_id: str, asked: FrozenDict) -> BaseTool:
        """Sub-agents run, since they are confined too. So do elsai's own tools, unless they reach outside."""
        playback = self._playback
        is_harmless = isinstance(tool, WaitingStep) or (
            isinstance(tool, OwnTool) and not tool.reaches_outside
        )
        if playback is None or is_harmless:
            return tool
        if isinstance(tool, AgentTool):
            key = (session_id, call.tool_use["toolUseId"])
            has_finished = key in self._finished
            self._finished.discard(key)  # since ids repeat
            runs = not (has_finished or playback.has_only_the_result_of(call.tool_use, tool))
        else:
            runs = tool.name in self._live_tools
        return (
            tool
            if runs
            else stand_in_for(tool, call.tool_use, playback.result_for(call.tool_use, tool, asked))
        )

    def answer_to(self, asked: Interrupt) -> Answer | Wake:
        """Answer as the recording does. Only `approve` lets a tool really run: a person agreed just once."""
        recorded = None if self._playback is None else self._playback.answer_for(asked)
        if isinstance(recorded, Wake):
            return recorded
        if asked.kind == "question":
            if recorded is not None:
                return recorded
            if self._approve and not _wants_a_value(asked):
                return True
            if self._playback is None and asked.expires is not None:
                return Wake(asked.id)
            return Deny(UNAPPROVED if self._playback is None else MISS)

        answer = True if recorded is None else recorded
        is_live = self._playback is None or asked.tool_use["name"] in self._live_tools
        would_run = is_live and (answer is True or isinstance(answer, Replace))
        return Deny(UNAPPROVED) if would_run and not self._approve else answer

    def wake_for(self, wait: e.WaitStartedEvent) -> Wake | None:
        """End a wait, unless it has no deadline and there is no signal for it."""
        recorded = None if self._playback is None else self._playback.wake_for(wait)
        return recorded or self._signals.wake_for(wait)

    def begin_at(
        self,
        fork: Fork,
        session_id: str,
        parent_log: str | None = None,
        labels: Mapping[str, str] = NO_LABELS,
    ) -> None:
        """Store the start of a trial's log, or of a sub-agent's in it, with fixed `labels`. This blocks."""
        events: Sequence[e.Event] = without_held_signals(fork.tree.events[: fork.at])
        if parent_log is not None:
            events = adopted_by(parent_log, events)
        at = len(events)
        if labels:  # a fork takes along those that never change, even from past its event
            events = [
                *(_agreeing_with(labels, event) for event in events),
                e.LabelledEvent(labels=FrozenDict(labels)),
            ]
        fork_log(events, at, self._store, session_id, source=None, blobs=fork.tree.blobs)
        self._finished.update((session_id, call_id) for call_id in fork.finished)
        if fork.into is not None:
            call_id, child = fork.into
            self._child_forks[session_id, call_id] = child

    def prepare_child(self, call: ToolCall, parent: e.Parent, child_log: str) -> None:
        """Store the start of the sub-agent that the trial begins within."""
        fork = self._child_forks.pop((parent.session_id, call.tool_use["toolUseId"]), None)
        if fork is not None:
            self.begin_at(fork, child_log, parent.session_id)

    @property
    def has_reached_its_fork(self) -> bool:
        """Whether the agent has called the sub-agent that the trial was to begin within, if there is one."""
        return not self._child_forks


def _agreeing_with(labels: Mapping[str, str], event: e.Event) -> e.Event:
    """Give an event that fixes no label to another value, as those of an earlier eval's trial would."""
    if not (isinstance(event, e.LabelledEvent) and event.id is None):
        return event
    agreeing = {key: labels.get(key, value) for key, value in event.labels.items()}
    return replace(event, labels=FrozenDict(agreeing))


def _wants_a_value(asked: Interrupt) -> bool:
    return asked.kind == "question" and "schema" in asked.tool_use["input"]
