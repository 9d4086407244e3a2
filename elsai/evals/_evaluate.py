"""`evaluate` runs an agent on cases and grades the logs. `grade` does only the second half."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any, TypedDict, Unpack

import attrs

from elsai._concurrency.loops import run_sync
from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import Agent
from elsai.core import events as e
from elsai.core.data.options import check_count
from elsai.errors import ConfigError
from elsai.evals._case import (
    Grader,
    checked_graders,
    recorded_case,
)
from elsai.evals._grading import outcome_of
from elsai.evals._judge import Judging
from elsai.evals._logs import LogReader, Logs, Unreadable
from elsai.evals._makeup import makeup_of
from elsai.evals._report import Report, TrialOutcome
from elsai.evals._running import (
    OnProgress,
    map_concurrently,
    tool_names,
)
from elsai.evals._suite import Cases, Rules, prepare, require_usable
from elsai.evals._trials import Trials, begin_eval
from elsai.evals._wallet import Wallet
from elsai.runtime.log.tree import LogTree
from elsai.stores import MemoryStore, Store
from elsai.stores._open import open_store

CONCURRENCY = 4


class Bounds(TypedDict, total=False):
    """The keywords that every kind of eval takes."""

    max_concurrency: int
    max_cost: float | None
    on_progress: OnProgress | None


class GradingOptions(Bounds, total=False):
    """The keywords of every kind of eval that has graders."""

    allow_unanswered: bool


class TrialOptions(GradingOptions, total=False):
    """The keywords of `evaluate`."""

    trials: int
    approve: bool
    live_tools: Iterable[str]
    store: Store | str | os.PathLike[str] | None
    resume: bool


def evaluate(
    agent: Agent[Any], cases: Cases, graders: Iterable[Grader] = (), **options: Unpack[TrialOptions]
) -> Report:
    """Run each case `trials` times, each on a log of its own in `store`, and grade them.

    `cases` may be the path of a file. A written case runs its tools, and one from a log only `live_tools`.
    Either needs `approve` for a tool that needs approval. With `resume`, the finished trials of the last
    such eval in the store are not run again. A run that gives no answer scores 0, unless `allow_unanswered`.

    Any change to the agent or its helpers, in a setting or in the code of a hook or a tool, makes it another
    eval. A new API key does not, nor does what a tool reads from outside. A cut-off trial starts over.
    An agent with no limits gets 100 turns for each prompt, and 400 pauses, or twice what its recording took.
    In a trial, `signal` and `submit` do nothing. `max_cost` also covers agents that graders and tools run.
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
    check_trial_options(trials, max_concurrency, store, resume=resume)
    wallet = Wallet(max_cost)
    rules = Rules(tool_names(live_tools), approve, allow_unanswered)
    suite = await in_io_thread(prepare, agent, cases, graders, wallet, rules)

    logs = open_store(store)
    jobs = [(case, number) for case in suite for number in range(1, trials + 1)]
    with makeup_of(agent) as makeup:
        run = Trials(agent, await begin_eval(logs, wallet, rules, suite, makeup, resume=resume))
        outcomes = await map_concurrently(lambda job: run.trial(*job), jobs, max_concurrency, on_progress)
    return Report(outcomes, logs)


def check_trial_options(trials: int, max_concurrency: int, store: object, *, resume: bool) -> None:
    """Refuse those options of `evaluate` that could not work."""
    check_count("trials", trials)
    check_count("max_concurrency", max_concurrency)
    if resume and store is None:
        raise ConfigError("resume needs the store that has the trials.")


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


def _is_an_imported_chat(tree: LogTree) -> bool:
    """Whether no run wrote its replies. Such a log ends where its chat did, and not for any fault."""
    replies = [event for event in tree.events if isinstance(event, e.AfterModelCallEvent)]
    return bool(replies) and not any(reply.usage or reply.latency_ms for reply in replies)
