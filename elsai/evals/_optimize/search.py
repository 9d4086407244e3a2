"""The search for a prompt: what its rounds do, and when they end."""

from collections.abc import Callable, Sequence

from elsai.core.data.model import Failure
from elsai.errors import ModelError
from elsai.evals._optimize import genetic
from elsai.evals._optimize.candidates import Candidates, mean_score
from elsai.evals._optimize.held_out import Split
from elsai.evals._optimize.reflection import Example, Reflection
from elsai.evals._report import counted, has_no_score
from elsai.evals._sandbox import NoScore, OutOfMoney
from elsai.evals._trials import Eval

_MARGIN = 1.25  # on the expected cost of the test, which must not run out of money


class Search:
    """Has prompts rewritten and tried. The held-out cases are only counted, to keep money back for them."""

    def __init__(
        self,
        candidates: Candidates,
        reflection: Reflection,
        split: Split,
        eval_: Eval,
        tell: Callable[[str], None],
    ) -> None:
        self._candidates = candidates
        self._reflection = reflection
        self._cases = split.searched
        self._held_out = len(split.held_out_cases())
        self._eval = eval_
        self._tell = tell
        self._rounds = 0
        self._max_rounds = 0
        self._scores: dict[str, float] = {}  # of the prompts that have been tried on all its cases

    async def run(self, max_rounds: int) -> tuple[str, str]:
        """Give the prompt with the highest score, the oldest if some tie, and how the search went."""
        first = self._candidates.first
        self._max_rounds = max_rounds
        try:
            await genetic.search(self, first, len(self._cases))
            ending = "with every case passing" if self._is_perfect() else "at max_rounds"
        except OutOfMoney:
            ending = "at max_cost"
        except ModelError as error:
            if self._best() == first:
                raise
            ending = f"when the reflection failed ({Failure.of(error)})"
        finally:
            self._eval.wallet.kept_back = 0

        account = f"The search ended {ending}, after {counted(self._rounds, 'round')}."
        if not self._scores:
            return first, account
        best = self._best()
        rise = "stayed at" if best == first else f"went from {self._scores[first]:.2f} to"
        return best, f"{account} On its {len(self._cases)} cases, the score {rise} {self._scores[best]:.2f}."

    async def scores(self, prompt: str, cases: Sequence[int]) -> list[float]:
        """Give a prompt's score on each of some cases, by their indexes."""
        chosen = [self._cases[index] for index in cases]
        await self._candidates.try_on([prompt], chosen)
        if self._eval.wallet.has_refused:
            raise OutOfMoney
        report = self._candidates.report(prompt, chosen)
        if has_no_score(report) and not self._scores:
            raise NoScore(
                f"No trial has a score, so there is nothing to improve on. {report.outcomes[0].reason}"
            )
        self._scores = self._candidates.scores_on(self._cases)
        self._keep_money_back(prompt)
        return [mean_score(report.cases[each.case.name]) for each in chosen]

    async def rewrite(self, prompt: str, cases: Sequence[int]) -> str:
        """Show the model each case's worst trial. One with no score says nothing of the prompt."""
        self._rounds += 1
        best = self._scores[self._best()]
        self._tell(f"Round {self._rounds} of at most {self._max_rounds}. The best score is {best:.2f}.")
        examples = []
        for prepared in (self._cases[index] for index in dict.fromkeys(cases)):
            outcomes = self._candidates.report(prompt, [prepared]).outcomes
            if scored := [each for each in outcomes if each.score is not None]:
                examples.append(Example(prepared.case, min(scored, key=lambda each: each.score or 0)))
        if all(example.outcome.passed for example in examples):
            return ""
        reply, origin = await self._reflection.reply(
            prompt, examples, self._eval.part(f"round-{self._rounds}")
        )
        if rewritten := genetic.prompt_in(reply):
            self._candidates.add(rewritten, origin)
        return rewritten

    def is_over(self) -> bool:
        """Whether to begin no further round."""
        return self._rounds >= self._max_rounds or self._is_perfect()

    def _best(self) -> str:
        return max(self._scores, key=self._scores.__getitem__, default=self._candidates.first)

    def _is_perfect(self) -> bool:
        return 1 in self._scores.values()

    def _keep_money_back(self, latest: str) -> None:
        """The test is of the first prompt, and of the best, which the latest may turn out to be."""
        cost_of_a_case = self._candidates.cost_of_a_case
        for_the_new = max(cost_of_a_case(self._best()), cost_of_a_case(latest))
        for_both = cost_of_a_case(self._candidates.first) + for_the_new
        self._eval.wallet.kept_back = _MARGIN * self._held_out * for_both
