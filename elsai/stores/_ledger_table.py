"""The ledger, for a store that has no database to keep it in order."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from datetime import datetime

from elsai.stores._types import Expense, minute_of, minutes_between


class _Minutes:
    """Dollars by the minute, so that the sum of a few costs nothing for the rest."""

    def __init__(self) -> None:
        self._in_order: list[int] = []
        self._dollars: dict[int, float] = {}

    def add(self, minute: int, dollars: float) -> None:
        if minute not in self._dollars:
            insort(self._in_order, minute)
        self._dollars[minute] = self._dollars.get(minute, 0) + dollars

    def within(self, minutes: range) -> list[float]:
        first = bisect_left(self._in_order, minutes.start)
        last = bisect_left(self._in_order, minutes.stop)
        return [self._dollars[minute] for minute in self._in_order[first:last]]


class LedgerTable:
    """Expenses by label, value and budgets."""

    def __init__(self) -> None:
        self._by_label: dict[str, dict[str, dict[str, _Minutes]]] = {}

    def add(self, expenses: Sequence[Expense], time: datetime) -> None:
        """Add expenses to the minute that has this time."""
        for per, value, budgets, dollars in expenses:
            by_budgets = self._by_label.setdefault(per, {}).setdefault(value, {})
            by_budgets.setdefault(budgets, _Minutes()).add(minute_of(time), dollars)

    def sums(
        self, per: str, value: str | None, since: datetime | None, before: datetime | None
    ) -> list[Expense]:
        """Do as `Store.expenses` says."""
        by_value = self._by_label.get(per, {})
        minutes = minutes_between(since, before)
        found = []
        for each in by_value if value is None else [value]:
            for budgets, history in by_value.get(each, {}).items():
                if amounts := history.within(minutes):
                    found.append(Expense(per, each, budgets, sum(amounts)))
        return found
