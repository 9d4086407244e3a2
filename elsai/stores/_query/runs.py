"""Finding runs, each with those of its sub-agents."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile

from elsai.core.data.options import check_count
from elsai.core.summary import Run
from elsai.errors import ConfigError, LogFormatError
from elsai.stores._query.catalog import catalog_of, no_progress
from elsai.stores._query.entries import OnProgress, RunPlace
from elsai.stores._query.families import Families, Found
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.tally import Tally
from elsai.stores._query.text import has_text
from elsai.stores._run_types import RunInfo
from elsai.stores.contract import Storage

_SMALLEST_BATCH = 64
_LARGEST_BATCH = 2_000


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

    def in_log(self, session_id: str) -> Iterator[Found]:
        """Give those of a log's runs that pass, in any order."""
        return self.among(iter(self._catalog.runs_in(session_id)))

    def among(self, candidates: Iterator[tuple[str, Run]], size: int = _LARGEST_BATCH) -> Iterator[Found]:
        """Give those of these runs that pass, looking at `size` of them at a time."""
        searched = 0
        while batch := list(islice(candidates, size)):
            families = Families(self._catalog, self._store.was_deleted)
            passed = self._passing(families.with_overviews(batch), families)
            families.add_sub_agents(passed)
            yield from filter(self._has_the_text, passed)
            searched += len(batch)
            self._on_progress("Searching", searched, 0)

    def _passing(self, runs: list[Found], families: Families) -> list[Found]:
        heads = self._store.heads({each.session_id for each in runs if each.run.stop_reason is None})
        for each in runs:
            each.status = each.run.stop_reason or heads[each.session_id].listed_status
        runs = [each for each in runs if self._wanted.passes_run(each.run, each.status, each.overview)]
        families.load(each.run.caller[0] for each in runs if each.run.caller is not None)
        if not self._wanted.children:
            runs = [each for each in runs if not families.has_a_caller(each)]
        if not self._wanted.forks:
            runs = [each for each in runs if not families.is_in_a_fork_or_a_trial(each)]
        return [each for each in runs if self._wanted.is_admitted(each.session_id, each.overview)]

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
