"""Adding up the budgets' ledger."""

from collections.abc import Mapping
from typing import Any

from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.errors import ConfigError
from elsai.stores._expenses import NO_LABEL, budgets_of
from elsai.stores._query.filter import LogFilter
from elsai.stores.contract import Storage


def spending(store: Storage, filters: Mapping[str, Any]) -> dict[str, float]:
    """Do as `Store.spending` says, with the filters that it was given."""
    for key, given in filters.items():
        if key in ("per", "name") and not (isinstance(given, str) and given.strip()):
            raise ConfigError(f"{key} must be text that is not blank, not {given!r:.60}.")
    span = LogFilter(since=filters.get("since"), before=filters.get("before"))
    totals: dict[str, float] = {}
    for expense in store.expenses(filters.get("per", NO_LABEL), None, span.since, span.before):
        if "name" not in filters or filters["name"] in budgets_of(expense):
            totals[expense.value] = totals.get(expense.value, 0) + expense.dollars
    return {value: round(totals[value], DOLLAR_DIGITS) for value in sorted(totals)}
