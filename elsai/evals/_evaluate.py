"""`evaluate` runs an agent on cases and grades the logs. `grade` does only the second half."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

import attrs

from elsai._concurrency.loops import run_sync
from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import Agent, session_of
from elsai.core import events as e
from elsai.core.data.frozen import fingerprint
from elsai.core.data.labels import without
from elsai.core.data.metrics import add_costs
from elsai.core.data.model import Failure
from elsai.core.data.options import check_count, optional_list
from elsai.core.evolve import fold
from elsai.core.result import result_of, total_metrics
from elsai.errors import ConfigError
from elsai.evals._case import (
    Case,
    Grader,
    Prompt,
    RecordedCase,
    Step,
    changeable_labels_of,
    checked_graders,
    recorded_case,
    steps_of,
)
from elsai.evals._case_files import read_cases
from elsai.evals._graders import Contains
from elsai.evals._judge import JUDGING, Judge, Judging, agent_of, judges_for
from elsai.evals._logs import LogReader, Logs, Unreadable, mark_of
from elsai.evals._makeup import makeup_of
from elsai.evals._recording import Playback, Recording, denials_in, misses_in
from elsai.evals._report import Report, TrialOutcome, view_command
from elsai.evals._running import (
    CUT_OFF,
    OnProgress,
    confined,
    has_answered,
    map_concurrently,
    play,
    tool_names,
)
from elsai.evals._sandbox import NoScore, OutOfMoney, TrialSandbox, Wallet
from elsai.evals._trial import outage_in, score_of, trial_of
from elsai.evals._typos import check_names
from elsai.runtime import as_a_trial
from elsai.runtime.log.tree import LogTree
from elsai.stores import MemoryStore, Store
from elsai.stores._open import open_store
from elsai.stores._query.trials import EVAL_RUN, MADE_FROM
from elsai.tools._output import OutputShape

CONCURRENCY = 4
Cases = Iterable[Case] | str | os.PathLike[str]


class Bounds(TypedDict, total=False):
    """The keywords that every kind of eval takes."""

    max_concurrency: int
    max_cost: float | None
    on_progress: OnProgress | None


class GradingOptions(Bounds, total=False):
    """The keywords of every kind of eval that has graders."""

    allow_unanswered: bool


class _Options(GradingOptions, total=False):
    """The keywords of `evaluate`."""

    trials: int
    approve: bool
    live_tools: Iterable[str]
    store: Store | str | os.PathLike[str] | None
    resume: bool


def evaluate(
    agent: Agent[Any], cases: Cases, graders: Iterable[Grader] = (), **options: Unpack[_Options]
) -> Report:
    """Run each case `trials` times, each on a log of its own in `store`, and grade them.

    `cases` may be the path of a file. A written case runs its tools, and one from a log only `live_tools`.
    Either needs `approve` for a tool that needs approval. With `resume`, the finished trials of the last
    such eval in the store are not run again. A run that gives no answer scores 0, unless `allow_unanswered`.
    """
    return run_sync(partial(evaluate_async, agent, cases, graders, **options))


async def evaluate_async(
    agent: Agent[Any],
    cases: Cases,
    graders: Iterable[Grader] = (),
    *,
    trials: int = 1,
    approve: bool = False,
    live_tools: Iterable[str] = (),
    store: Store | str | os.PathLike[str] | None = None,
    resume: bool = False,
    allow_unanswered: bool = False,
    max_concurrency: int = CONCURRENCY,
    max_cost: float | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Evaluate as `evaluate` does, on the caller's event loop."""
    check_count("trials", trials)
    check_count("max_concurrency", max_concurrency)
    if resume and store is None:
        raise ConfigError("resume needs the store that has the trials.")
    shared = checked_graders(graders)
    if isinstance(cases, str | os.PathLike):
        cases = await in_io_thread(
            partial(read_cases, Path(cases), judges_for(agent), has_graders=bool(shared))
        )
    suite = [_Prepared.of(case, shared) for case in _checked_cases(cases)]
    wallet = Wallet(max_cost)
    graded_by = [grader for each in suite for grader in each.graders]
    await in_io_thread(require_usable, wallet, agent, graded_by)
    live = tool_names(live_tools)
    check_names(agent, graded_by, live)

    run = _Run(agent, open_store(store), wallet, live, approve=approve, allow_unanswered=allow_unanswered)
    jobs = [(index, case, number) for index, case in enumerate(suite, 1) for number in range(1, trials + 1)]
    with makeup_of(agent) as makeup:
        await run.begin(suite, makeup, resume=resume)
        outcomes = await map_concurrently(lambda job: run.trial(*job), jobs, max_concurrency, on_progress)
    return Report(outcomes, run.store)


def grade(
    logs: Logs, graders: Iterable[Grader], *, case: str | None = None, **options: Unpack[GradingOptions]
) -> Report:
    """Grade recorded logs, one at a time and with no agent. The label named by `case` groups them into cases.

    `logs` is a store, an export, or any iterable of logs. One that ends with no answer scores 0, unless
    `allow_unanswered`.
    """
    return run_sync(partial(grade_async, logs, graders, case=case, **options))


async def grade_async(
    logs: Logs,
    graders: Iterable[Grader],
    *,
    case: str | None = None,
    allow_unanswered: bool = False,
    max_concurrency: int = CONCURRENCY,
    max_cost: float | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Grade as `grade` does, on the caller's event loop."""
    check_count("max_concurrency", max_concurrency)
    if not (checked := checked_graders(graders)):
        raise ConfigError("grade needs at least one grader.")
    wallet = Wallet(max_cost)
    await in_io_thread(require_usable, wallet, None, checked)

    async def grade_one(tree: LogTree | Unreadable) -> TrialOutcome:
        if isinstance(tree, Unreadable):
            return TrialOutcome(tree.session_id, tree.session_id, None, tree.fault)
        recorded = recorded_case(tree)
        if case is not None:
            if not recorded.labels.get(case, "").strip():
                return TrialOutcome(tree.session_id, tree.session_id, None, f"It has no label {case!r}.")
            recorded = attrs.evolve(recorded, name=recorded.labels[case])
        judging = Judging(MemoryStore(), wallet)
        needs_no_answer = allow_unanswered or _is_an_imported_chat(tree)
        return await outcome_of(recorded, tree, checked, judging, allow_unanswered=needs_no_answer)

    outcomes = await map_concurrently(grade_one, LogReader().many(logs), max_concurrency, on_progress)
    if not outcomes:
        raise ConfigError("There are no logs to grade.")
    return Report(outcomes)


def require_usable(wallet: Wallet, agent: Agent[Any] | None, graders: Iterable[Grader]) -> None:
    """Find what is wrong with the agent or a judge, before any money is spent. This can block."""
    judges = {agent_of(grader) for grader in graders if isinstance(grader, Judge)}
    for each in judges if agent is None else (agent, *judges):
        wallet.require_usable(each)


async def outcome_of(
    case: Case,
    tree: LogTree,
    graders: Sequence[Grader],
    judging: Judging,
    output: OutputShape | None = None,
    *,
    allow_unanswered: bool,
) -> TrialOutcome:
    """Grade one log."""
    state = fold(tree.events)
    token = JUDGING.set(judging)
    try:
        trial = trial_of(case, tree, state, output)
        with as_a_trial():  # a grader may run an agent
            score = await score_of(trial, tree, graders, allow_unanswered=allow_unanswered)
        value, reason = score.value, score.reason
    except NoScore as error:
        value, reason = None, str(error)
    finally:
        JUDGING.reset(token)
    cost = add_costs(total_metrics(state).cost, judging.cost)
    command = view_command(tree.store, tree.session_id)
    return TrialOutcome(
        case.name, tree.session_id, value, reason, cost, misses_in(tree), command, denials_in(tree)
    )


def _is_an_imported_chat(tree: LogTree) -> bool:
    """Whether no run wrote its replies. Such a log ends where its chat did, and not for any fault."""
    replies = [event for event in tree.events if isinstance(event, e.AfterModelCallEvent)]
    return bool(replies) and not any(reply.usage or reply.latency_ms for reply in replies)


def _checked_cases(cases: Iterable[Case]) -> list[Case]:
    listed = [cases] if isinstance(cases, Case) else list(optional_list("cases", cases))
    if not listed:
        raise ConfigError("There are no cases.")
    for case in listed:
        if not isinstance(case, Case):
            raise ConfigError(
                f"cases has Case(name, prompt, expected) or Case.from_log(log), not {case!r:.60}."
            )
    [(name, count)] = Counter(case.name for case in listed).most_common(1)
    if count > 1:
        raise ConfigError(f"{count} cases are named {name!r}. For more trials of one, use trials=.")
    return listed


class _Prepared(NamedTuple):
    """A case, with all that its trials share."""

    case: Case
    steps: list[Step]
    graders: tuple[Grader, ...]
    recording: Recording | None

    @classmethod
    def of(cls, case: Case, shared: tuple[Grader, ...]) -> "_Prepared":
        expected = () if case.expected is None else (Contains(case.expected),)
        if not (graders := (*expected, *case.graders, *shared)):
            raise ConfigError(f"Nothing grades the case {case.name!r}. Give it `expected`, or a grader.")
        return cls(
            case, steps_of(case), graders, Recording(case.tree) if isinstance(case, RecordedCase) else None
        )

    def prompts(self) -> list[Prompt]:
        return [step for step in self.steps if isinstance(step, Prompt)]


class _Run:
    """One eval. Its trials are named after it, so that a resume finds them."""

    def __init__(
        self,
        agent: Agent[Any],
        store: Store,
        wallet: Wallet,
        live_tools: frozenset[str],
        *,
        approve: bool,
        allow_unanswered: bool,
    ) -> None:
        self.store = store
        self._agent = agent
        self._definition = session_of(agent).definition
        self._wallet = wallet
        self._live_tools = live_tools
        self._approve = approve
        self._allow_unanswered = allow_unanswered
        self._labels = {EVAL_RUN: os.urandom(4).hex()}
        self._is_resumed = False

    async def begin(self, suite: list[_Prepared], makeup: str, *, resume: bool) -> None:
        """To resume, take the name of the last eval with the same cases, options and makeup."""
        cases = [[each.case.name, each.case.labels, each.prompts(), _version_of(each.case)] for each in suite]
        key = fingerprint([cases, makeup, self._approve, self._allow_unanswered, sorted(self._live_tools)])
        self._labels["eval.suite"] = key
        found = await self.store.find_async(labels={"eval.suite": key}) if resume else []
        trials = (
            info for info in found if info.session_id.startswith("eval-")
        )  # their forks have the label too
        if (latest := next(trials, None)) is not None:
            self._labels[EVAL_RUN] = latest.labels[EVAL_RUN]
            self._is_resumed = True

    async def trial(self, index: int, prepared: _Prepared, number: int) -> TrialOutcome:
        """Run one trial unless it is finished, and grade it."""
        case = prepared.case
        session_id = f"eval-{self._labels[EVAL_RUN]}-{index}-{number}"
        try:
            tree = await self._finished_trial(session_id, prepared) if self._is_resumed else None
            was_kept = tree is not None
            if tree is None:
                await self._play(session_id, prepared)
                tree = await self._read(session_id)
        except Exception as error:
            return await self._without_a_score(case, session_id, error)
        assert tree is not None, "it has been played"
        judging = Judging(self.store, self._wallet)
        outcome = await outcome_of(
            case,
            tree,
            prepared.graders,
            judging,
            self._definition.output,
            allow_unanswered=self._allow_unanswered,
        )
        return attrs.evolve(outcome, was_kept=True) if was_kept else outcome

    async def _play(self, session_id: str, prepared: _Prepared) -> None:
        if self._wallet.is_empty:
            raise OutOfMoney
        playback = None if prepared.recording is None else Playback(prepared.recording)
        sandbox = TrialSandbox(
            self._wallet,
            self.store,
            playback,
            self._live_tools,
            approve=self._approve,
            signals=prepared.case.signals,
        )
        changeable = changeable_labels_of(prepared.case)
        labels = {
            **without(prepared.case.labels, changeable),
            **self._labels,
            "eval.case": prepared.case.name,
        }
        if isinstance(prepared.case, RecordedCase):
            labels[MADE_FROM] = mark_of(prepared.case.tree)
        agent = confined(self._agent, self.store, session_id, sandbox, labels, changeable)
        await play(agent, prepared.steps, sandbox, allow_unanswered=self._allow_unanswered)

    async def _finished_trial(self, session_id: str, prepared: _Prepared) -> LogTree | None:
        """One that was cut off is erased, and begins again. Resumed, it would be a trial of a crash."""
        tree = await self._read(session_id)
        if tree is None or _is_finished(
            tree, len(prepared.prompts()), allow_unanswered=self._allow_unanswered
        ):
            return tree
        await self.store.erase_async(session_id)
        return None

    async def _read(self, session_id: str) -> LogTree | None:
        if self.store.blocking:
            return await in_io_thread(LogTree.read, self.store, session_id)
        return LogTree.read(self.store, session_id)

    async def _without_a_score(self, case: Case, session_id: str, error: Exception) -> TrialOutcome:
        reason = str(error) if isinstance(error, NoScore) else str(Failure.of(error))
        tree = await self._read(session_id)
        if tree is None:
            return TrialOutcome(case.name, "", None, reason)
        cost = total_metrics(fold(tree.events)).cost
        return TrialOutcome(
            case.name, session_id, None, reason, cost, view_command=view_command(self.store, session_id)
        )


def _version_of(case: Case) -> object:
    if isinstance(case, RecordedCase):
        return [case.tree.session_id, case.tree.events[-1].time]
    return case.signals or None


def _is_finished(tree: LogTree, prompts: int, *, allow_unanswered: bool) -> bool:
    endings = [event for event in tree.events if isinstance(event, e.AfterInvocationEvent)]
    if not endings or tree.events[-1].phase is not e.Phase.DONE or outage_in(tree) is not None:
        return False
    last = endings[-1]
    state = fold(tree.events)
    was_cut_short = last.stop_reason == "cancelled" or CUT_OFF in state.labels
    never_began = last.error is not None and not any(
        each.replies() for each in tree.trees()
    )  # as with a bad key
    could_not_go_on = last.error is not None or not (allow_unanswered or has_answered(result_of(state)))
    return not (was_cut_short or never_began) and (len(endings) == prompts or could_not_go_on)
