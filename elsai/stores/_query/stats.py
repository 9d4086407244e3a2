"""Runs, failures, tokens, cost and latency, of the runs that a search finds."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.core.summary import Account, Run
from elsai.errors import ConfigError
from elsai.stores._query.catalog import no_progress
from elsai.stores._query.entries import OnProgress
from elsai.stores._query.families import Found
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.runs import RunSearch
from elsai.stores._run_types import Stats, StatsRow
from elsai.stores.contract import Storage

GROUPINGS = ("agent", "model", "tool", "day")
PERCENTILES = (50, 95, 99)

_BY_LABEL = "label:"


def statistics_of(store: Storage, wanted: LogFilter, by: str, on_progress: OnProgress = no_progress) -> Stats:
    """Do as `Store.stats` says."""
    is_by_label = isinstance(by, str) and by.startswith(_BY_LABEL) and by != _BY_LABEL
    if not (is_by_label or by in GROUPINGS):
        raise ConfigError(f"Statistics are by {', '.join(GROUPINGS)} or label:KEY, not by {by!r:.60}.")

    runs: Iterable[Found] = RunSearch(store, wanted, on_progress).runs()
    if wanted.children:
        runs = _outermost(runs)
    groups: defaultdict[str, Account] = defaultdict(Account)
    total = Account()
    for found in runs:
        if by in ("model", "tool"):
            _count_calls(found, by, groups, total)
        else:
            _count_run(found, by, groups, total)

    keys = sorted(groups)
    if by != "day":
        keys.sort(key=lambda key: groups[key].count, reverse=True)
    rows = tuple(_row_of(key, groups[key]) for key in keys)
    return Stats(by=by, rows=rows, total=_row_of("", total))


def _outermost(runs: Iterable[Found]) -> list[Found]:
    """Leave out the sub-agents' runs that already count with a caller."""
    runs = list(runs)
    inner = {each.key for found in runs for each in found.with_sub_agents()[1:]}
    return [found for found in runs if found.key not in inner]


def _count_calls(found: Found, by: str, groups: defaultdict[str, Account], total: Account) -> None:
    for each in found.with_sub_agents():
        accounts = each.models if by == "model" else each.run.tools.items()
        for name, account in accounts:
            if account.count:
                groups[name].add(account)
                total.add(account)


def _count_run(found: Found, by: str, groups: defaultdict[str, Account], total: Account) -> None:
    """Only by agent does a sub-agent's run have a row of its own. It is never a run of the total."""
    _add_run(total, found.run)
    for each in found.with_sub_agents():
        group = groups[(each.run.agent or "") if by == "agent" else _key_of(found, by)]
        if each is found or by == "agent":
            _add_run(group, each.run)
        for _, account in each.models:
            group.add(account, only_spending=True)
            total.add(account, only_spending=True)


def _key_of(found: Found, by: str) -> str:
    if by == "day":
        return found.run.started.astimezone(UTC).date().isoformat()
    return found.overview.labels.get(by.removeprefix(_BY_LABEL), "")


def _add_run(account: Account, run: Run) -> None:
    account.count += 1
    if run.stop_reason is not None:
        account.end(round(run.seconds * 1000, 3), has_failed=run.stop_reason == "error")


def _row_of(key: str, account: Account) -> StatsRow:
    times = sorted(account.milliseconds)
    known_cost = round(account.cost, DOLLAR_DIGITS)
    latency = {
        f"p{percent}": times[math.ceil(len(times) * percent / 100) - 1] if times else None
        for percent in PERCENTILES
    }
    return StatsRow(
        key=key or None,
        runs=account.count,
        failures=account.failures,
        tokens=account.tokens,
        cost=None if account.unpriced else known_cost,
        known_cost=known_cost,
        latency_ms=FrozenDict(latency),
    )
