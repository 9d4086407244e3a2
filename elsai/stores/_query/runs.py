"""Finding runs, each with those of its sub-agents.

Each token is counted in the log whose model call spent it, and goes with the run that led to it. So a
sub-agent's count while it still runs, and a source's are not counted again in its fork. Only if a sub-agent's
log is missing, as after an import without it, does its caller's word count.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from operator import attrgetter

from msgspec import Struct

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.core.data.options import check_count
from elsai.core.summary import Account, Overview, Run
from elsai.errors import ConfigError, LogFormatError
from elsai.stores._query.catalog import catalog_of, no_progress
from elsai.stores._query.entries import OnProgress, RunPlace, has_lost_its_parent
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.tally import Tally
from elsai.stores._query.text import has_text
from elsai.stores._query.trials import is_made_by_an_eval
from elsai.stores._run_types import RunInfo
from elsai.stores.contract import Storage

_SMALLEST_BATCH = 64
_LARGEST_BATCH = 2_000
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


def find_runs(
    store: Storage,
    wanted: LogFilter,
    *,
    limit: int | None = None,
    cursor: RunInfo | None = None,
    on_progress: OnProgress = no_progress,
) -> list[RunInfo]:
    """Do as `Store.runs` says."""
    if limit is not None:
        check_count("limit", limit)
    after = None
    if cursor is not None:
        if not isinstance(cursor, RunInfo):
            raise ConfigError(f"cursor takes the last run of a page from runs, not {cursor!r:.60}.")
        after = (cursor.started, cursor.session_id, cursor.invocation)
    found = RunSearch(store, wanted, on_progress).runs(after, limit)
    return [each.info() for each in islice(found, limit)]


class RunSearch:
    """One search. It works in batches, so that it need not ask the store about each run."""

    def __init__(self, store: Storage, wanted: LogFilter, on_progress: OnProgress) -> None:
        self._store = store
        self._wanted = wanted
        self._on_progress = on_progress
        self._catalog = catalog_of(store, on_progress)
        self._overviews: dict[str, Overview] = {}  # of the logs that the batch has met

    def runs(self, after: RunPlace | None = None, page: int | None = None) -> Iterator[Found]:
        """Give the runs that pass, the latest to start first. `page` is how many are likely to be read."""
        size = min(max(page or _LARGEST_BATCH, _SMALLEST_BATCH), _LARGEST_BATCH)
        return self.among(self._catalog.run_candidates(self._wanted, after, size), size)

    def tally(self) -> Tally | None:
        """Count the runs that pass, as far as the store can without reading them."""
        return self._catalog.tally(self._wanted)

    def named(self, keys: Sequence[tuple[str, int]]) -> list[Found]:
        """Give those that pass of the runs with these logs and invocations, in this order."""
        logs = {name for name, _ in keys}
        entries = {(name, each.run.invocation): each for name in logs for each in self._catalog.runs_in(name)}
        return list(self.among(entries[key] for key in dict.fromkeys(keys) if key in entries))

    def among(self, candidates: Iterator[tuple[str, Run]], size: int = _LARGEST_BATCH) -> Iterator[Found]:
        """Give those of these runs that pass, looking at `size` of them at a time."""
        searched = 0
        while batch := list(islice(candidates, size)):
            self._overviews = {}
            passed = self._passing(self._with_overviews(batch))
            self._add_sub_agents(passed)
            yield from filter(self._has_the_text, passed)
            searched += len(batch)
            self._on_progress("Searching", searched, 0)

    def _load(self, names: Iterable[str]) -> None:
        self._overviews |= self._catalog.overviews(set(names) - self._overviews.keys())

    def _with_overviews(self, entries: Sequence[tuple[str, Run]]) -> list[Found]:
        """A log that was erased meanwhile has none, and its runs are left out."""
        self._load(name for name, _ in entries)
        return [Found(name, run, self._overviews[name]) for name, run in entries if name in self._overviews]

    def _passing(self, runs: list[Found]) -> list[Found]:
        heads = self._store.heads({each.session_id for each in runs if each.run.stop_reason is None})
        for each in runs:
            each.status = each.run.stop_reason or heads[each.session_id].listed_status
        runs = [each for each in runs if self._wanted.passes_run(each.run, each.status, each.overview)]
        self._load(each.run.caller[0] for each in runs if each.run.caller is not None)
        if not self._wanted.children:
            runs = [each for each in runs if not self._has_a_caller(each)]
        if not self._wanted.forks:
            runs = [each for each in runs if not self._is_in_a_fork_or_a_trial(each)]
        return [each for each in runs if self._wanted.is_admitted(each.session_id, each.overview)]

    def _has_a_caller(self, found: Found) -> bool:
        """A sub-agent's run whose caller is gone counts as top-level, so that its cost is not lost."""
        caller = found.run.caller
        return caller is not None and not has_lost_its_parent(found.overview, self._overviews.get(caller[0]))

    def _is_in_a_fork_or_a_trial(self, found: Found) -> bool:
        """Whether a run is in a fork or a trial, or one of those led to it."""
        overview = found.overview
        seen = {found.session_id}
        while not (overview.sources or is_made_by_an_eval(overview.begun_with)):
            parent = overview.parent
            if parent is None or parent in seen:
                return False
            seen.add(parent)
            if parent not in self._overviews:
                self._load([parent])
            if has_lost_its_parent(overview, self._overviews.get(parent)):
                return False
            overview = self._overviews[parent]
        return True

    def _add_sub_agents(self, runs: list[Found]) -> None:
        """Fill in `called` and `models`, a level at a time."""
        callers: dict[str, list[Found]] = {}
        self._load(name for each in runs for name in each.run.reported)
        for each in runs:
            each.models = list(each.run.models.items())
            for name, models in each.run.reported.items():
                if name not in self._overviews and not self._store.was_deleted(name):
                    each.models += models.items()
            if each.run.may_have_called:
                callers.setdefault(each.session_id, []).append(each)
        if not callers:
            return

        for in_one_log in callers.values():
            in_one_log.sort(key=_follows)
        called = []
        for child in self._with_overviews(self._catalog.runs_called_by(callers)):
            assert child.run.caller is not None, "it was found by that"
            name, seq = child.run.caller
            caller = callers[name][bisect_left(callers[name], seq, key=_follows) - 1]
            is_its_own_caller = child.key in caller.led_to_by  # as only in logs that were tampered with
            if caller.run.has_the_call(seq) and self._has_a_caller(child) and not is_its_own_caller:
                child.led_to_by = (*caller.led_to_by, caller.key)
                caller.called.append(child)
                called.append(child)
        self._add_sub_agents(called)

    def _has_the_text(self, found: Found) -> bool:
        return self._wanted.text is None or says(self._store, found, self._wanted.text)


def says(store: Storage, found: Found, text: str) -> bool:
    """Whether this was said in a run. It reads the run's events."""
    last_seq = found.run.last_seq
    with suppress(LogFormatError):
        later = store.read(found.session_id, found.run.first_seq - 1)
        own = takewhile(lambda event: last_seq is None or event.seq <= last_seq, later)
        return has_text(own, text)
    return False
