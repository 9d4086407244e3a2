"""What budgets write in a store's ledger.

A model call makes one expense for each label that its budgets go by, which names all of those budgets. So it
counts under each of them, and yet only once in a tenant's total.
"""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from elsai.stores._types import Expense

NO_LABEL = ""


class Scope(NamedTuple):
    """Whose spending is counted: that under the budget `name`, where the label `per` has this `value`."""

    name: str
    per: str
    value: str

    @classmethod
    def of_the_whole(cls, name: str) -> "Scope":
        """Give the scope of a budget that goes by no label."""
        return cls(name, NO_LABEL, name)


def blank_expenses(scopes: Iterable[Scope]) -> list[Expense]:
    """Give the expenses of a model call in these scopes, with no dollars yet."""
    names: dict[tuple[str, str], set[str]] = {}
    for name, per, value in scopes:
        names.setdefault((per, value), set()).add(name)
    return [Expense(per, value, json.dumps(sorted(each)), 0) for (per, value), each in names.items()]


def spent_under(name: str, expenses: Iterable[Expense]) -> float:
    """Add up the dollars that count against the budget of this name."""
    return sum(each.dollars for each in expenses if name in budgets_of(each))


def budgets_of(expense: Expense) -> frozenset[str]:
    """Name those that it counts against."""
    return _names_in(expense.budgets)


@lru_cache(256)
def _names_in(budgets: str) -> frozenset[str]:
    return frozenset(json.loads(budgets))
