"""The two stages of an optimization: the search, and the one test of what it has chosen."""

from collections.abc import Callable

from elsai._concurrency.threads import call_store
from elsai.evals._optimize.candidates import Candidates
from elsai.evals._optimize.held_out import NOT_COMPARED, Split, paired_by_group, shows_a_gain
from elsai.evals._optimize.journal import Choice, Journal
from elsai.evals._optimize.reflection import Reflection
from elsai.evals._optimize.result import Optimization
from elsai.evals._optimize.search import Search
from elsai.evals._report import Report, counted
from elsai.evals._trials import Eval
from elsai.replay._describe import dollars


class Run:
    """One try at an optimization. `on_status` gets a sentence at each stage."""

    def __init__(
        self,
        candidates: Candidates,
        split: Split,
        eval_: Eval,
        journal: Journal,
        on_status: Callable[[str], object] | None,
    ) -> None:
        self._candidates = candidates
        self._split = split
        self._eval = eval_
        self._journal = journal
        self._on_status = on_status

    async def search(self, reflection: Reflection, max_rounds: int) -> Choice:
        """Search, unless an earlier try has chosen a prompt already."""
        store = self._eval.store
        await call_store(store, self._journal.open)
        if (earlier := await call_store(store, self._journal.choice)) is not None:
            self._candidates.add(earlier.prompt, earlier.origin)
            return earlier

        self._tell(f"Searching on {counted(len(self._split.searched), 'case')}.")
        search = Search(self._candidates, reflection, self._split, self._eval, self._tell)
        best, account = await search.run(max_rounds)
        if self._eval.wallet.has_refused:
            room = dollars(self._eval.wallet.worst_call)
            account += (
                f" Each call needs room for the longest reply, {room}, which a lower max_tokens would cut."
            )
        choice = Choice(best, dict(self._candidates.origin_of(best)), account)
        await call_store(store, self._journal.note_spending)
        if best != self._candidates.first:
            await call_store(store, self._journal.choose, choice)
        return choice

    async def test(self, choice: Choice, own_prompt: str | None) -> Optimization:
        """Try the old prompt and the chosen one on the held-out cases, if they differ."""
        old, new = self._candidates.first, choice.prompt
        cases = [] if new == old else self._split.held_out_cases()
        before = after = Report([])
        comparison = NOT_COMPARED
        if cases:
            self._tell(f"Testing both prompts on {counted(len(cases), 'held-out case')}.")
            await self._candidates.try_on([old, new], cases)
            await call_store(self._eval.store, self._journal.note_spending)
            before, after = self._candidates.report(old, cases), self._candidates.report(new, cases)
            comparison = paired_by_group(self._split.held_out, before, after)
        is_better = shows_a_gain(comparison)
        return Optimization(
            system_prompt=new if is_better else own_prompt,
            is_better=is_better,
            comparison=comparison,
            candidate=new if cases else None,
            before=before,
            after=after,
            search=choice.account,
            cost=self._cost(),
        )

    def _cost(self) -> float | None:
        """Under `max_cost`, a call whose cost is unknown has an estimate."""
        wallet = self._eval.wallet
        return None if wallet.tally.cost is None and wallet.max_cost is None else wallet.tally.charged

    def _tell(self, status: str) -> None:
        if self._on_status is not None:
            cost = self._cost()
            self._on_status(status if cost is None else f"{status} Spent: {dollars(cost)}.")
