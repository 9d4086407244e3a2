"""A run's family: itself, and the runs of its sub-agents at any depth.

Each token is counted in the log whose model call spent it, and goes with the run that led to it. So a
sub-agent's count while it still runs, and a source's are not counted again in its fork. Only if a sub-agent's
log is missing, as after an import without it, does its caller's word count.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from msgspec import Struct

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.core.summary import Account, Overview, Run
from elsai.stores._query.entries import Catalog, has_lost_its_parent
from elsai.stores._query.trials import is_made_by_an_eval
from elsai.stores._run_types import RunInfo

_follows = attrgetter("run.follows")


class Found(Struct, gc=False):
    """A run, with its log's overview and the runs that it `called`.

    `models` are the accounts of its own model calls, and of the sub-agents whose logs are missing.
    `led_to_by` has the `key` of each run above it.
    """

    session_id: str
    run: Run
    overview: Overview
    status: str = ""
    called: "list[Found]" = []
    models: list[tuple[str, Account]] = []
    led_to_by: tuple[tuple[str, int], ...] = ()

    @property
    def key(self) -> tuple[str, int]:
        """What tells it from any other run."""
        return self.session_id, self.run.invocation

    def with_sub_agents(self) -> "list[Found]":
        """List it, and then the runs that it led to, at any depth."""
        family = [self]
        for each in family:
            family += each.called
        return family

    def spending(self) -> Account:
        """Add up what it and its sub-agents have spent."""
        total = Account()
        for each in self.with_sub_agents():
            for _, account in each.models:
                total.add(account, only_spending=True)
        return total

    def info(self) -> RunInfo:
        """Give it as users get it."""
        spent = self.spending()
        return RunInfo(
            session_id=self.session_id,
            invocation=self.run.invocation,
            agent=self.run.agent,
            status=self.status,
            started=self.run.started,
            seconds=round(self.run.seconds, 6),
            turns=self.run.turns,
            tokens=spent.tokens,
            cost=None if spent.unpriced else round(spent.cost, DOLLAR_DIGITS),
            labels=FrozenDict(self.overview.labels),
            score=self.overview.score_of(self.run.invocation),
        )


class Families:
    """Finds the callers and sub-agents of one batch of runs. It keeps the overviews that it has read."""

    def __init__(self, catalog: Catalog, was_deleted: Callable[[str], bool]) -> None:
        self._catalog = catalog
        self._was_deleted = was_deleted
        self._overviews: dict[str, Overview] = {}

    def load(self, names: Iterable[str]) -> None:
        """Read these logs' overviews at once, which is quicker than one by one."""
        self._overviews |= self._catalog.overviews(set(names) - self._overviews.keys())

    def with_overviews(self, entries: Sequence[tuple[str, Run]]) -> list[Found]:
        """A log that was erased meanwhile has none, and its runs are left out."""
        self.load(name for name, _ in entries)
        return [Found(name, run, self._overviews[name]) for name, run in entries if name in self._overviews]

    def has_a_caller(self, found: Found) -> bool:
        """A sub-agent's run whose caller is gone counts as top-level, so that its cost is not lost."""
        caller = found.run.caller
        return caller is not None and not has_lost_its_parent(found.overview, self._overviews.get(caller[0]))

    def is_in_a_fork_or_a_trial(self, found: Found) -> bool:
        """Whether a run is in a fork or a trial, or one of those led to it."""
        overview = found.overview
        seen = {found.session_id}
        while not (overview.sources or is_made_by_an_eval(overview.begun_with)):
            parent = overview.parent
            if parent is None or parent in seen:
                return False
            seen.add(parent)
            if parent not in self._overviews:
                self.load([parent])
            if has_lost_its_parent(overview, self._overviews.get(parent)):
                return False
            overview = self._overviews[parent]
        return True

    def add_sub_agents(self, runs: list[Found]) -> None:
        """Fill in `called` and `models`, a level at a time."""
        callers: dict[str, list[Found]] = {}
        self.load(name for each in runs for name in each.run.reported)
        for each in runs:
            each.models = list(each.run.models.items())
            for name, models in each.run.reported.items():
                if name not in self._overviews and not self._was_deleted(name):
                    each.models += models.items()
            if each.run.may_have_called:
                callers.setdefault(each.session_id, []).append(each)
        if not callers:
            return

        for in_one_log in callers.values():
            in_one_log.sort(key=_follows)
        called = []
        for child in self.with_overviews(self._catalog.runs_called_by(callers)):
            assert child.run.caller is not None, "it was found by that"
            name, seq = child.run.caller
            caller = callers[name][bisect_left(callers[name], seq, key=_follows) - 1]
            is_its_own_caller = child.key in caller.led_to_by  # as only in logs that were tampered with
            if caller.run.has_the_call(seq) and self.has_a_caller(child) and not is_its_own_caller:
                child.led_to_by = (*caller.led_to_by, caller.key)
                caller.called.append(child)
                called.append(child)
        self.add_sub_agents(called)
