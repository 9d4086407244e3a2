"""`optimize`: a search for a better system prompt, and then one test of it."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Unpack

from elsai._concurrency.loops import run_sync
from elsai._concurrency.threads import in_io_thread
from elsai.agent._agent import Agent, session_of
from elsai.core.data.options import check_count
from elsai.errors import ConfigError
from elsai.evals._case import Grader
from elsai.evals._evaluate import CONCURRENCY, TrialOptions, check_trial_options
from elsai.evals._makeup import makeup_of
from elsai.evals._optimize.candidates import Candidates, Pace
from elsai.evals._optimize.held_out import split
from elsai.evals._optimize.journal import Journal
from elsai.evals._optimize.reflection import Reflection
from elsai.evals._optimize.result import Optimization
from elsai.evals._running import OnProgress, tool_names
from elsai.evals._suite import Cases, Rules, prepare
from elsai.evals._trials import begin_eval
from elsai.evals._wallet import Wallet
from elsai.models import Model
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
    rewrites a prompt. No model call begins that might take the cost past `max_cost`, resumes included. So
    each needs room for its model's `max_tokens`, or with none for 128,000 tokens.
    `on_status` gets a sentence at each stage. The other options are `evaluate`'s. The agent is not changed,
    and of a team only the first agent's prompt is searched.

    A gain needs the paired interval above zero, and an exact sign test at 5%. A trial with no score, or with
    a call that its recording lacks, counts against the new prompt. Cases from one log, or with the same
    prompts, stay on one side and count as one. Once a prompt is chosen, a resume only finishes its test.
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
    check_trial_options(trials, max_concurrency, store, resume=resume)
    check_count("max_rounds", max_rounds)
    from elsai.evals._optimize.run import Run  # which needs an extra

    wallet = Wallet(max_cost, is_strict=True)
    rules = Rules(tool_names(live_tools), approve, allow_unanswered)
    suite = await in_io_thread(prepare, agent, cases, graders, wallet, rules)
    own_prompt = _system_prompt_of(agent)
    sides = await in_io_thread(split, suite, held_out)
    reflection = Reflection(agent, reflection_model)
    await in_io_thread(wallet.require_usable, reflection.agent)

    with makeup_of([agent, [each.graders for each in suite]]) as makeup:
        identity = ["optimize", makeup, held_out, trials]
        eval_ = await begin_eval(open_store(store), wallet, rules, suite, identity, resume=resume)
        candidates = Candidates(agent, own_prompt or "", eval_, Pace(trials, max_concurrency, on_progress))
        run = Run(candidates, sides, eval_, Journal(agent, eval_), on_status)
        choice = await run.search(reflection, max_rounds)
        return await run.test(choice, own_prompt)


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
