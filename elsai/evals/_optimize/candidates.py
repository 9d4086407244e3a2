"""The prompts of one optimization, and their trials. No prompt is tried twice on one case."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from elsai.agent._agent import Agent, variant_of
from elsai.core.data.frozen import fingerprint
from elsai.evals._report import Report, TrialOutcome
from elsai.evals._running import map_concurrently
from elsai.evals._sandbox import OutOfMoney
from elsai.evals._suite import PreparedCase
from elsai.evals._trials import EvalName, Trials
from elsai.evals._wallet import Wallet


class Candidates:
    """Runs `trials` of each case. `trials_for` gives what runs those of an agent, under a name."""

    def __init__(
        self,
        agent: Agent[Any],
        first_prompt: str,
        trials_for: Callable[[Agent[Any], EvalName], Trials],
        name: EvalName,
        wallet: Wallet,
        *,
        trials: int,
        max_concurrency: int,
        on_trial: Callable[[], None],
    ) -> None:
        self.first_prompt = first_prompt
        self.most_for_a_case = 0.0
        """The dollars that a case has cost on average, under the costliest prompt."""
        self._agent = agent
        self._trials_for = trials_for
        self._name = name
        self._wallet = wallet
        self._trials = trials
        self._max_concurrency = max_concurrency
        self._on_trial = on_trial
        self._outcomes: dict[str, dict[int, list[TrialOutcome]]] = {}  # by prompt, and the number of the case
        self._costs: dict[str, float] = {}  # by prompt

    async def report(self, prompt: str, cases: Sequence[PreparedCase]) -> Report:
        """Give a prompt's outcomes on some cases, or raise `OutOfMoney`."""
        known = self._outcomes.setdefault(prompt, {})
        new = {each.number: each for each in cases if each.number not in known}
        if new:
            await self._try(prompt, list(new.values()))
        return Report(outcome for each in cases for outcome in known[each.number])

    async def _try(self, prompt: str, cases: Sequence[PreparedCase]) -> None:
        agent = self._agent if prompt == self.first_prompt else variant_of(self._agent, system_prompt=prompt)
        trials = self._trials_for(agent, self._name.under(fingerprint(prompt)[:12]))
        jobs = [(case, number) for case in cases for number in range(1, self._trials + 1)]
        spent_before = self._wallet.tally.charged

        async def trial(job: tuple[PreparedCase, int]) -> TrialOutcome:
            outcome = await trials.trial(*job)
            self._on_trial()
            return outcome

        outcomes = await map_concurrently(trial, jobs, self._max_concurrency)
        if any(each.score is None and each.reason == str(OutOfMoney()) for each in outcomes):
            raise OutOfMoney
        known = self._outcomes[prompt]
        for (case, _), outcome in zip(jobs, outcomes, strict=True):
            known.setdefault(case.number, []).append(outcome)

        # Only the wallet has estimates for unknown costs, and only the report has the trials that were kept.
        cost = max(self._wallet.tally.charged - spent_before, Report(outcomes).cost or 0)
        self._costs[prompt] = self._costs.get(prompt, 0) + cost
        self.most_for_a_case = max(self.most_for_a_case, self._costs[prompt] / len(known))

    def scores_on(self, cases: Sequence[PreparedCase]) -> dict[str, float]:
        """Give the score of each prompt that has been tried on all of these, the oldest first."""
        return {
            prompt: fmean(mean_score(known[each.number]) for each in cases)
            for prompt, known in self._outcomes.items()
            if all(each.number in known for each in cases)
        }


def mean_score(outcomes: Sequence[TrialOutcome]) -> float:
    """Give a case's score. In a search, a prompt gets no credit for a trial that has none."""
    return fmean(outcome.score or 0 for outcome in outcomes)
