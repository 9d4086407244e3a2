"""`optimize`: a search for a better system prompt, and then one test of it."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any, Unpack

from elsai._concurrency.loops import run_sync
from elsai._concurrency.threads import call_store, in_io_thread
from elsai.agent._agent import Agent, session_of
from elsai.core.data.options import check_count
from elsai.errors import ConfigError
from elsai.evals._case import Grader
from elsai.evals._evaluate import CONCURRENCY, TrialOptions
from elsai.evals._makeup import makeup_of
from elsai.evals._optimize.candidates import Candidates
from elsai.evals._optimize.held_out import Split, paired_by_group, shows_a_gain, split
from elsai.evals._optimize.journal import Journal
from elsai.evals._optimize.reflection import Example, Reflection
from elsai.evals._optimize.result import Optimization
from elsai.evals._optimize.search import Search
from elsai.evals._report import Report, counted, has_no_score
from elsai.evals._running import OnProgress, tool_names
from elsai.evals._sandbox import NoScore, OutOfMoney
from elsai.evals._suite import Cases, Rules, prepare
from elsai.evals._trials import EvalName, Trials, name_for_an_eval
from elsai.evals._wallet import Wallet
from elsai.models import Model
from elsai.replay._describe import dollars
from elsai.stores import Store
from elsai.stores._open import open_store

HELD_OUT = 0.4
MAX_ROUNDS = 20


class _Options(TrialOptions, total=False):
    """The keywords of `optimize`."""

    reflection_model: Model | str | None
    held_out: float
    max_rounds: int
    on_status: Callable[[str], object] | None


def optimize(
    agent: Agent[Any], cases: Cases, graders: Iterable[Grader] = (), **options: Unpack[_Options]
) -> Optimization:
    """Search for a better system prompt, and test it on a `held_out` share of the cases.

    In each of up to `max_rounds` rounds, `reflection_model`, by default the agent's, reads failed trials and
    rewrites a prompt. No model call begins that might take the cost past `max_cost`, resumes included.
    `on_status` gets a sentence at each stage. The other options are `evaluate`'s. The agent is not changed.
    """
    return run_sync(partial(optimize_async, agent, cases, graders, **options))


async def optimize_async(
    agent: Agent[Any],
    cases: Cases,
    graders: Iterable[Grader] = (),
    *,
    reflection_model: Model | str | None = None,
    held_out: float = HELD_OUT,
    max_rounds: int = MAX_ROUNDS,
    on_status: Callable[[str], object] | None = None,
    trials: int = 1,
    approve: bool = False,
    live_tools: Iterable[str] = (),
    store: Store | str | os.PathLike[str] | None = None,
    resume: bool = False,
    allow_unanswered: bool = False,
    max_concurrency: int = CONCURRENCY,
    max_cost: float | None = None,
    on_progress: OnProgress | None = None,
) -> Optimization:
    """Optimize as `optimize` does, on the caller's event loop."""
    check_count("trials", trials)
    check_count("max_rounds", max_rounds)
    check_count("max_concurrency", max_concurrency)
    if resume and store is None:
        raise ConfigError("resume needs the store that has the trials.")
    await in_io_thread(import_module, "elsai.evals._optimize.genetic")  # which needs an extra
    wallet = Wallet(max_cost, is_strict=True)
    rules = Rules(tool_names(live_tools), approve, allow_unanswered)
    suite = await in_io_thread(prepare, agent, cases, graders, wallet, rules)
    prompt = _system_prompt_of(agent)
    sides = await in_io_thread(split, suite, held_out)
    reflection = Reflection(agent, reflection_model)
    await in_io_thread(wallet.require_usable, reflection.agent)

    logs = open_store(store)
    trials_done = count(1)
    with makeup_of(agent) as makeup:
        name = await name_for_an_eval(
            logs, suite, rules, ["optimize", makeup, held_out, trials], resume=resume
        )
        candidates = Candidates(
            agent,
            prompt or "",
            lambda variant, its_name: Trials(variant, logs, wallet, rules, its_name),
            name,
            wallet,
            trials=trials,
            max_concurrency=max_concurrency,
            on_trial=lambda: None if on_progress is None else on_progress(next(trials_done), 0),
        )
        run = _Run(candidates, sides, reflection, Journal(agent, logs, name), logs, wallet, name, on_status)
        return await run.run(prompt, max_rounds)


def _system_prompt_of(agent: Agent[Any]) -> str | None:
    definition = session_of(agent).definition
    if definition.workflow is not None:
        raise ConfigError("A workflow has no system prompt. Optimize the agent of one of its steps.")
    if not isinstance(definition.system_prompt, str | None):
        raise ConfigError(
            "The agent's system prompt is a function, and only text can be rewritten. Give it the fixed "
            "part as text, and add the rest with a hook."
        )
    return definition.system_prompt


class _Run:
    """One try at an optimization."""

    def __init__(
        self,
        candidates: Candidates,
        sides: Split,
        reflection: Reflection,
        journal: Journal,
        store: Store,
        wallet: Wallet,
        name: EvalName,
        on_status: Callable[[str], object] | None,
    ) -> None:
        self._candidates = candidates
        self._sides = sides
        self._reflection = reflection
        self._store = store
        self._wallet = wallet
        self._name = name
        self._on_status = on_status
        self._journal = journal

    async def run(self, own_prompt: str | None, max_rounds: int) -> Optimization:
        """The old prompt is tested first, which shows what to keep back for the new one's test."""
        first = self._candidates.first_prompt
        self._wallet.tally.charge(await call_store(self._store, self._journal.open))
        before = await self._test(first, "your prompt")
        if has_no_score(before):
            raise NoScore(
                f"No trial has a score, so there is nothing to improve on. {before.outcomes[0].reason}"
            )

        best, account = await self._choose(max_rounds)
        after = before if best == first else await self._test(best, "the new prompt")
        comparison = paired_by_group(self._sides.held_out, before, after)
        is_better = shows_a_gain(comparison)
        return Optimization(
            system_prompt=best if is_better else own_prompt,
            is_better=is_better,
            comparison=comparison,
            candidate=None if best == first else best,
            before=before,
            after=after,
            search=account,
            cost=self._cost(),
        )

    async def _choose(self, max_rounds: int) -> tuple[str, str]:
        if (choice := await call_store(self._store, self._journal.choice)) is not None:
            return choice["prompt"], choice["account"]
        self._tell(f"Searching on {counted(len(self._sides.searched), 'case')}.")
        search = Search(self._candidates, self._sides, self._reflect, self._wallet, max_rounds, self._tell)
        best, account = await search.run()
        if best != self._candidates.first_prompt:
            await call_store(self._store, self._journal.choose, {"prompt": best, "account": account})
        return best, account

    async def _reflect(self, round_: int, prompt: str, examples: Sequence[Example]) -> str:
        name = self._name.under(f"round-{round_}")
        return await self._reflection.reply(prompt, examples, self._store, self._wallet, name)

    async def _test(self, prompt: str, whose: str) -> Report:
        cases = self._sides.held_out_cases()
        self._tell(f"Testing {whose} on {counted(len(cases), 'held-out case')}.")
        try:
            report = await self._candidates.report(prompt, cases)
        except OutOfMoney:
            raise ConfigError(
                f"max_cost is too low to test {whose} on the held-out cases. Each call needs room for a "
                f"long reply, and {dollars(self._cost() or 0)} is spent. Raise it, and resume."
            ) from None
        return Report(report.outcomes, self._store)

    def _cost(self) -> float | None:
        """Under `max_cost`, a call whose cost is unknown has an estimate."""
        tally = self._wallet.tally
        return None if tally.cost is None and self._wallet.max_cost is None else tally.charged

    def _tell(self, status: str) -> None:
        if self._on_status is not None:
            cost = self._cost()
            self._on_status(status if cost is None else f"{status} Spent: {dollars(cost)}.")
