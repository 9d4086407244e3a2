"""The prompts of one optimization, and their trials. No prompt is tried twice on one case."""

from collections.abc import Mapping, Sequence
from itertools import count
from statistics import fmean
from typing import Any, NamedTuple

from elsai.agent._agent import Agent, variant_of
from elsai.core.data.frozen import FrozenDict, fingerprint
from elsai.evals._report import Report, TrialOutcome
from elsai.evals._running import OnProgress, map_concurrently
from elsai.evals._suite import PreparedCase
from elsai.evals._trials import Eval, Trials


class Pace(NamedTuple):
    """How many `trials` a case gets, how many run at once, and who hears of each."""

    trials: int
    max_concurrency: int
    on_progress: OnProgress | None


class Candidates:
    """Tries an agent with its own prompt, which is the `first`, and with others."""

    def __init__(self, agent: Agent[Any], first: str, eval_: Eval, pace: Pace) -> None:
        self.first = first
        self._agent = agent
        self._eval = eval_
        self._pace = pace
        self._trials_done = count(1)
        self._origins: dict[str, Mapping[str, str]] = {first: FrozenDict()}
        self._outcomes: dict[str, dict[int, list[TrialOutcome]]] = {first: {}}  # by the number of the case
        self._charged: dict[str, float] = {}

    def add(self, prompt: str, origin: Mapping[str, str]) -> None:
        """Take a new prompt. It may quote people, so the labels of its `origin` go on its trials."""
        self._origins.setdefault(prompt, origin)
        self._outcomes.setdefault(prompt, {})

    def origin_of(self, prompt: str) -> Mapping[str, str]:
        """Give the labels that a prompt was added with."""
        return self._origins[prompt]

    async def try_on(self, prompts: Sequence[str], cases: Sequence[PreparedCase]) -> None:
        """Run the trials that are lacking. The prompts take turns, so that time favours none."""
        jobs = [
            (prompt, case, number)
            for case in {each.number: each for each in cases}.values()
            for number in range(1, self._pace.trials + 1)
            for prompt in (prompts if case.number % 2 else prompts[::-1])
            if case.number not in self._outcomes[prompt]
        ]
        if not jobs:
            return
        trials = {prompt: self._trials_of(prompt) for prompt in prompts}

        async def run(job: tuple[str, PreparedCase, int]) -> TrialOutcome:
            prompt, case, number = job
            outcome = await trials[prompt].trial(case, number)
            if self._pace.on_progress is not None:
                self._pace.on_progress(next(self._trials_done), 0)
            return outcome

        tally = self._eval.wallet.tally
        charged_before = tally.charged
        outcomes = await map_concurrently(run, jobs, self._pace.max_concurrency)
        for (prompt, case, _), outcome in zip(jobs, outcomes, strict=True):
            self._outcomes[prompt].setdefault(case.number, []).append(outcome)
        for prompt in prompts:
            self._charged[prompt] = self._charged.get(prompt, 0) + tally.charged - charged_before

    def _trials_of(self, prompt: str) -> Trials:
        agent = self._agent if prompt == self.first else variant_of(self._agent, system_prompt=prompt)
        return Trials(agent, self._eval.part(fingerprint(prompt)[:12], self._origins[prompt]))

    def report(self, prompt: str, cases: Sequence[PreparedCase]) -> Report:
        """Give a prompt's outcomes on cases that it has been tried on."""
        known = self._outcomes[prompt]
        return Report((outcome for each in cases for outcome in known[each.number]), self._eval.store)

    def scores_on(self, cases: Sequence[PreparedCase]) -> dict[str, float]:
        """Give the score of each prompt that has been tried on all of these, the oldest first."""
        return {
            prompt: fmean(mean_score(known[each.number]) for each in cases)
            for prompt, known in self._outcomes.items()
            if all(each.number in known for each in cases)
        }

    def cost_of_a_case(self, prompt: str) -> float:
        """Give the dollars that a case has taken with a prompt, on average.

        Only the wallet has estimates for unknown costs, and only the outcomes have what a resume has kept.
        """
        known = self._outcomes[prompt]
        reported = sum(outcome.cost or 0 for outcomes in known.values() for outcome in outcomes)
        return max(reported, self._charged.get(prompt, 0)) / len(known)


def mean_score(outcomes: Sequence[TrialOutcome]) -> float:
    """Give a case's score. In a search, a prompt gets no credit for a trial that has none."""
    return fmean(outcome.score or 0 for outcome in outcomes)
