"""The search for a prompt: what its rounds do, and when they end."""

from collections.abc import Awaitable, Callable, Sequence

from elsai.evals._optimize.candidates import Candidates, mean_score
from elsai.evals._optimize.held_out import Split
from elsai.evals._optimize.reflection import Example
from elsai.evals._report import counted
from elsai.evals._sandbox import OutOfMoney
from elsai.evals._wallet import Wallet

_MARGIN = 1.5  # on the expected cost of the test, which must not run out of money


class Search:
    """In each round, `reflect` gets the round's number, a prompt and some of its trials, and rewrites it.

    The held-out cases are only counted here, to keep back the money for their test.
    """

    def __init__(
        self,
        candidates: Candidates,
        split: Split,
        reflect: Callable[[int, str, Sequence[Example]], Awaitable[str]],
        wallet: Wallet,
        max_rounds: int,
        tell: Callable[[str], None],
    ) -> None:
        self._candidates = candidates
        self._cases = split.searched
        self._held_out = len(split.held_out_cases())
        self._reflect = reflect
        self._wallet = wallet
        self._room_for_a_call = wallet.most_for_a_call
        self._max_rounds = max_rounds
        self._tell = tell
        self._rounds = 0
        self._scores: dict[str, float] = {}

    async def run(self) -> tuple[str, str]:
        """Give the prompt with the highest score, the oldest if some tie, and how the search went."""
        from elsai.evals._optimize.genetic import search

        try:
            self._keep_money_back()
            await search(self, self._candidates.first_prompt, len(self._cases))
            ending = "with every case passing" if self._is_perfect() else "at max_rounds"
        except OutOfMoney:
            ending = "at max_cost"
        finally:
            self._wallet.kept_back = 0

        first = self._candidates.first_prompt
        account = f"The search ended {ending}, after {counted(self._rounds, 'round')}."
        if not self._scores:
            return first, account
        best = max(self._scores, key=self._scores.__getitem__)
        rise = f"went from {self._scores[first]:.2f} to" if best != first else "stayed at"
        return best, f"{account} On its {len(self._cases)} cases, the score {rise} {self._scores[best]:.2f}."

    async def scores(self, prompt: str, cases: Sequence[int]) -> list[float]:
        """Give a prompt's score on each of some cases, by their indexes."""
        chosen = [self._cases[index] for index in cases]
        report = await self._candidates.report(prompt, chosen)
        self._scores = self._candidates.scores_on(self._cases)
        self._keep_money_back()
        return [mean_score(report.cases[each.case.name]) for each in chosen]

    async def rewrite(self, prompt: str, cases: Sequence[int]) -> str:
        """Show the model each case's worst trial. One with no score says nothing of the prompt."""
        self._rounds += 1
        best = max(self._scores.values())
        self._tell(f"Round {self._rounds} of at most {self._max_rounds}. The best score is {best:.2f}.")
        examples = []
        for prepared in (self._cases[index] for index in dict.fromkeys(cases)):
            report = await self._candidates.report(prompt, [prepared])
            if scored := [each for each in report.outcomes if each.score is not None]:
                examples.append(Example(prepared.case, min(scored, key=lambda each: each.score or 0)))
        if all(example.outcome.passed for example in examples):
            return ""
        return await self._reflect(self._rounds, prompt, examples)

    def is_over(self) -> bool:
        """Whether to begin no further round."""
        return self._rounds >= self._max_rounds or self._is_perfect()

    def _is_perfect(self) -> bool:
        return 1 in self._scores.values()

    def _keep_money_back(self) -> None:
        test = self._held_out * self._candidates.most_for_a_case
        self._wallet.kept_back = _MARGIN * test + self._room_for_a_call
