"""Where did this run go wrong?

The model calls of a log and its sub-agents are put in one row. A search finds the likeliest one, and then
fresh forks from either side of it are tested. The search's own trials would flatter the step that they chose.
"""

import math
import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Unpack

from elsai._concurrency.loops import run_sync
from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import Agent, session_of
from elsai.core import events as e
from elsai.core.data.model import Failure
from elsai.core.data.options import check_count
from elsai.core.evolve import fold
from elsai.core.result import status_of
from elsai.errors import ConfigError
from elsai.evals._actions import action_of
from elsai.evals._bisection import Bisection, Probe
from elsai.evals._case import Grader, checked_graders, recorded_case, steps_after
from elsai.evals._change_point import ChangePoint
from elsai.evals._evaluate import CONCURRENCY, GradingOptions
from elsai.evals._files import require_its_files
from elsai.evals._grading import outcome_of
from elsai.evals._judge import Judging
from elsai.evals._logs import LogReader
from elsai.evals._recording import Playback, Recording
from elsai.evals._report import TrialOutcome, view_command
from elsai.evals._running import OnProgress, change_files, confined, map_concurrently, play, tool_names
from elsai.evals._sandbox import Fork, NoScore, OutOfMoney, TrialSandbox
from elsai.evals._statistics import fisher_p_value
from elsai.evals._suite import require_usable
from elsai.evals._typos import check_names
from elsai.evals._wallet import Wallet
from elsai.replay._read import Log
from elsai.runtime.log.tree import LogTree
from elsai.stores import MemoryStore, Store
from elsai.stores._open import open_store
from elsai.stores._query.trials import BISECT_PREFIX

_LEAST_TRIALS = 3
_SIGNIFICANT = 0.029  # at each of two looks, which makes 0.05 in all (Pocock, 1977)
_WORTH_A_SECOND_LOOK = 0.35


class _Options(GradingOptions, total=False):
    """The keywords of `bisect`."""

    trials: int
    approve: bool
    live_tools: Iterable[str]
    store: Store | str | os.PathLike[str] | None


def bisect(
    agent: Agent[Any], log: Log, grader: Grader | Iterable[Grader], **options: Unpack[_Options]
) -> Bisection:
    """Find the reply that doomed a run, by forking it at model calls. Only `live_tools` are run.

    Forks from just before that reply pass the grader significantly more often than forks from just after it.
    Each probe is `trials` forks, whose logs go to `store`. A run that gives no answer fails, unless
    `allow_unanswered`. The last two probes are fresh ones, for Fisher's exact test. A fork with a miss or a
    denial is no evidence, and one with no score counts against blaming the reply.
    """
    return run_sync(partial(bisect_async, agent, log, grader, **options))


async def bisect_async(
    agent: Agent[Any],
    log: Log,
    grader: Grader | Iterable[Grader],
    *,
    trials: int = 8,
    approve: bool = False,
    live_tools: Iterable[str] = (),
    store: Store | str | os.PathLike[str] | None = None,
    allow_unanswered: bool = False,
    max_concurrency: int = CONCURRENCY,
    max_cost: float | None = None,
    on_progress: OnProgress | None = None,
) -> Bisection:
    """Bisect as `bisect` does, on the caller's event loop."""
    check_count("trials", trials, least=_LEAST_TRIALS)
    check_count("max_concurrency", max_concurrency)
    if not (graders := checked_graders(grader)):
        raise ConfigError("bisect needs a grader, to tell a good run from a bad one.")
    wallet = Wallet(max_cost)
    await in_io_thread(wallet.require_usable, agent)
    await in_io_thread(require_usable, wallet, None, graders)
    tree = await in_io_thread(LogReader(agent.store).one, log)
    await in_io_thread(require_its_files, tree)
    live = tool_names(live_tools)
    check_names(agent, graders, live)
    forks = _Forks(
        agent,
        tree,
        graders,
        open_store(store),
        wallet,
        live,
        approve=approve,
        allow_unanswered=allow_unanswered,
    )
    return await _Search(tree, forks, wallet, trials, max_concurrency, on_progress).run()


class _ModelCall(NamedTuple):
    """A recorded call at any depth, and the fork that begins just before it.

    With no `reply`, it is where an invocation was broken off, by a failed call or a cancel.
    """

    tree: LogTree
    seq: int
    reply: e.AfterModelCallEvent | None
    fork: Fork


def _model_calls_in(tree: LogTree) -> Iterator[_ModelCall]:
    """Sub-agents that ran side by side are taken as if they had run in the order that they began."""
    replies = tree.replies()
    before_the_batch = 0
    earlier_in_the_batch: dict[str, LogTree] = {}
    broken_off_at = None
    for event in tree.standing():
        if event.seq in replies:
            yield _ModelCall(tree, event.seq, replies[event.seq], Fork(tree, event.seq - 1))
            broken_off_at = None
        elif isinstance(event, e.BeforeModelCallEvent | e.CancelRequestedEvent):
            broken_off_at = broken_off_at or event.seq
        elif isinstance(event, e.AfterInvocationEvent):
            if broken_off_at is not None and event.stop_reason in ("error", "cancelled"):
                yield _ModelCall(tree, broken_off_at, None, Fork(tree, broken_off_at - 1))
            broken_off_at = None
        elif isinstance(event, e.BeforeToolsEvent):
            before_the_batch = event.seq - 1
            earlier_in_the_batch = {}
        elif isinstance(event, e.ToolStartedEvent) and event.seq in tree.children:
            call_id = event.tool_use["toolUseId"]
            for inner in _model_calls_in(tree.children[event.seq]):
                yield inner._replace(
                    fork=Fork(tree, before_the_batch, (call_id, inner.fork), earlier_in_the_batch)
                )
            earlier_in_the_batch = {**earlier_in_the_batch, call_id: tree.children[event.seq]}


class _Forks:
    """Runs and grades forks of one log."""

    def __init__(
        self,
        agent: Agent[Any],
        tree: LogTree,
        graders: tuple[Grader, ...],
        store: Store,
        wallet: Wallet,
        live_tools: frozenset[str],
        *,
        approve: bool,
        allow_unanswered: bool,
    ) -> None:
        self._agent = agent
        self._tree = tree
        self._case = recorded_case(tree)
        self._recording = Recording(tree)
        self._graders = graders
        self._store = store
        self._wallet = wallet
        self._live_tools = live_tools
        self._approve = approve
        self._allow_unanswered = allow_unanswered

    async def trial(self, fork: Fork | None) -> TrialOutcome:
        """Go on from a fork to the end of the conversation. With no fork, grade the log itself again."""
        if fork is None:
            return await self._grade(self._tree, MemoryStore())  # so that a judge is really asked again
        session_id = BISECT_PREFIX + os.urandom(6).hex()
        try:
            await self._play(fork, session_id)
        except Exception as error:
            reason = str(error) if isinstance(error, NoScore) else str(Failure.of(error))
            return TrialOutcome(self._case.name, "", None, reason)
        tree = await in_io_thread(LogTree.read, self._store, session_id)
        assert tree is not None, "it has been played"
        return await self._grade(fork.completed(tree), self._store)

    async def _grade(self, tree: LogTree, judges_store: Store) -> TrialOutcome:
        output = session_of(self._agent).definition.output
        judging = Judging(judges_store, self._wallet)
        return await outcome_of(
            self._case, tree, self._graders, judging, output, allow_unanswered=self._allow_unanswered
        )

    async def _play(self, fork: Fork, session_id: str) -> None:
        if self._wallet.is_empty:
            raise OutOfMoney
        playback = Playback(self._recording, fork.past())
        sandbox = TrialSandbox(self._wallet, self._store, playback, self._live_tools, approve=self._approve)
        await in_io_thread(sandbox.begin_at, fork, session_id)
        agent = confined(self._agent, self._store, session_id, sandbox)
        for change in fork.files_it_lacks():
            await in_io_thread(change_files, agent, change)
        steps = steps_after(self._tree, fork.at)
        await play(agent, steps, sandbox, allow_unanswered=self._allow_unanswered, is_a_fork=True)
        if not sandbox.has_reached_its_fork:
            raise NoScore("Today's agent did not call the sub-agent that the fork was to begin within.")


class _Search:
    """One bisection."""

    def __init__(
        self,
        tree: LogTree,
        forks: _Forks,
        wallet: Wallet,
        trials: int,
        max_concurrency: int,
        on_progress: OnProgress | None,
    ) -> None:
        self._tree = tree
        self._calls = list(_model_calls_in(tree))
        self._forks = forks
        self._wallet = wallet
        self._trials = trials
        self._max_concurrency = max_concurrency
        self._on_progress = on_progress
        self._probes: list[Probe] = []

    async def run(self) -> Bisection:
        """Search, and then test what was found."""
        if not any(call.reply for call in self._calls):
            raise ConfigError(f"The log has no model call to fork at. {self._on_missing_logs()}".strip())
        if self._tree.events[-1].phase is not e.Phase.DONE:
            return self._report("The log is unfinished. Resume it, or cancel it.")
        if status_of(fold(self._tree.events)) == "rewound":
            return self._report("The log was rewound, and has had no prompt since.")
        itself = await self._forks.trial(None)
        if itself.score is None:
            return self._report(f"The log itself has no score. {itself.reason}")
        if itself.passed:
            return self._report("The log passes the grader, so there is no failure to look for.")

        search = ChangePoint(len(self._calls))
        most_probes = 2 * math.ceil(math.log2(len(self._calls))) + 4
        while len(self._probes) < most_probes and (index := search.next_probe()) is not None:
            probe = await self._probe(index)
            search.add(index, probe.passes, probe.trials - probe.passes)
            if self._wallet.is_empty:
                return self._report(str(OutOfMoney()))
        return await self._test(search.likeliest())

    async def _test(self, index: int) -> Bisection:
        before = after = _Side()
        for _ in range(2):
            before = before.adding(await self._probe(index))
            after = after.adding(await self._probe(index + 1))
            p_value = fisher_p_value(*before.at_worst(), *after.at_best())
            if not _SIGNIFICANT < p_value <= _WORTH_A_SECOND_LOOK:
                break

        call = self._calls[index]
        evidence = (
            f"{before.passes} of {before.trials} forks from before it pass, "
            f"and {after.passes} of {after.trials} from after it"
        )
        if unscored := before.unscored + after.unscored:
            evidence += f", with {unscored} more that have no score and count against it"
        if p_value <= _SIGNIFICANT and call.reply is None:
            place = f"event {call.seq} of log {call.tree.session_id}"
            return self._report(
                f"No reply is at fault. It was broken off at {place}: {evidence}.", None, p_value
            )
        if p_value <= _SIGNIFICANT:
            return self._report(f"{evidence} (p = {p_value:.2g}).", call, p_value)
        if self._wallet.is_empty:
            return self._report(str(OutOfMoney()))
        if not any(probe.trials for probe in self._probes if probe.seq is not None):
            return self._report("No fork is evidence.")
        if not any(probe.passes for probe in self._probes):
            return self._report(
                "No fork passes, so the fault may lie in the prompt, the tools or the grader."
            )
        return self._report(
            f"The likeliest is event {call.seq}, but {evidence} (p = {p_value:.2g}).", None, p_value
        )

    async def _probe(self, index: int) -> Probe:
        call = self._calls[index] if index < len(self._calls) else None
        forks = [None if call is None else call.fork] * self._trials
        outcomes = await map_concurrently(
            self._forks.trial, forks, self._max_concurrency, self._tell_progress
        )
        evidence = [
            each
            for each in outcomes
            if each.score is not None and (call is None or not (each.missed_tools or each.denied_tools))
        ]
        log = self._tree if call is None else call.tree
        seq = None if call is None else call.seq
        self._probes.append(
            Probe(log.session_id, seq, sum(each.passed for each in evidence), len(evidence), tuple(outcomes))
        )
        return self._probes[-1]

    def _tell_progress(self, done: int, _: int) -> None:
        if self._on_progress is not None:
            self._on_progress(len(self._probes) * self._trials + done, 0)

    def _on_missing_logs(self) -> str:
        if self._tree.lacks_logs():
            return "Some sub-agents' logs are missing. An export needs --children."
        return ""

    def _report(self, reason: str, call: _ModelCall | None = None, p_value: float | None = None) -> Bisection:
        missed = [
            name for probe in self._probes for outcome in probe.outcomes for name in outcome.missed_tools
        ]
        return Bisection(
            session_id=None if call is None else call.tree.session_id,
            seq=None if call is None else call.seq,
            reply=None if call is None or call.reply is None else action_of(call.reply.message),
            reason=f"{reason} {self._on_missing_logs()}".strip(),
            p_value=p_value,
            probes=tuple(self._probes),
            missed_tools=tuple(dict.fromkeys(missed)),
            cost=self._wallet.tally.cost,
            view_command=None if call is None else view_command(call.tree.store, call.tree.session_id),
            agent=None if call is None else call.tree.agent_name,
        )


class _Side(NamedTuple):
    """The forks from one side of a reply. It is blamed only if the `unscored` could not have cleared it."""

    passes: int = 0
    trials: int = 0
    unscored: int = 0

    def adding(self, probe: Probe) -> "_Side":
        """Give it with a probe's forks too."""
        unscored = sum(each.score is None and not each.missed_tools for each in probe.outcomes)
        return _Side(self.passes + probe.passes, self.trials + probe.trials, self.unscored + unscored)

    def at_worst(self) -> tuple[int, int]:
        """Give its passes and trials, if all those with no score had failed."""
        return self.passes, self.trials + self.unscored

    def at_best(self) -> tuple[int, int]:
        """Give its passes and trials, if all those with no score had passed."""
        return self.passes + self.unscored, self.trials + self.unscored
