"""Each budget of the served agents: what has been spent under it, and its limit."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from elsai.agent._agent import session_of
from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.runtime.definition.budget import Budget, cap_of, labels_in
from elsai.runtime.meters.accounts import Period
from elsai.server._http.exchange import Exchange
from elsai.stores._expenses import NO_LABEL, budgets_of
from elsai.stores._query.catalog import catalog_of
from elsai.stores._query.filter import LogFilter

logger = logging.getLogger("elsai")


class Spending(NamedTuple):
    """The dollars of one `value` of a budget's label, in the period that `ends` then."""

    name: str
    budget: Budget
    agents_labels: Mapping[str, str]
    value: str | None
    dollars: float
    ends: datetime | None

    @property
    def labels(self) -> dict[str, str]:
        """Those of the logs that it counts."""
        if self.budget.per is None or self.value is None:
            return {}
        return labels_in(self.budget.per, self.value)


def spending_in_sight(exchange: Exchange) -> list[Spending]:
    """List what has been spent under each budget, the most first. This blocks."""
    now = exchange.service.store.now()
    found: list[Spending] = []
    seen: list[tuple[str, Budget]] = []
    for agent in exchange.service.agents.values():
        for definition in session_of(agent).definition.known_agents():
            for budget in definition.budgets:
                name = budget.name or definition.name or ""
                if (name, budget) not in seen:
                    seen.append((name, budget))
                    since, ends = Period(budget.period, budget.timezone).around(now)
                    spent = _spent_by_value(exchange, name, budget, since)
                    found += [
                        Spending(name, budget, definition.labels, *each, ends) for each in spent.items()
                    ]
    return sorted(found, key=lambda each: (-each.dollars, each.name, each.value or ""))


def _spent_by_value(
    exchange: Exchange, name: str, budget: Budget, since: datetime | None
) -> dict[str | None, float]:
    """A tenant's operator gets a budget only if it goes by their one label. Any other counts others' logs."""
    person = exchange.person
    if not person.has_the_token and list(person.labels) != [budget.per]:
        return {}
    per = budget.per or NO_LABEL
    only = name if budget.per is None else person.labels.get(per)
    if per == "caller":  # who has a value for each tenant
        only = None
    spent: defaultdict[str, float] = defaultdict(float, {} if only is None else {only: 0})
    for expense in exchange.service.store.expenses(per, only, since, None):
        is_in_sight = person.labels.items() <= labels_in(per, expense.value).items()
        if name in budgets_of(expense) and is_in_sight:
            spent[expense.value] += expense.dollars
    if budget.per is None or not spent:
        return {None: round(spent[name], DOLLAR_DIGITS)}
    return {value: round(dollars, DOLLAR_DIGITS) for value, dollars in spent.items()}


def row_of_spending(exchange: Exchange, spending: Spending) -> dict[str, Any]:
    """Give it as the page gets it. Its `limit` is null if there is none, or with `is_limit_known` false."""
    limit = _limit_of(exchange, spending)
    return {
        "name": spending.name,
        "per": spending.budget.per,
        "value": spending.value,
        "labels": spending.labels,
        "period": spending.budget.period,
        "ends": spending.ends,
        "spent": spending.dollars,
        "limit": None if limit == math.inf else limit,
        "is_limit_known": limit is not None,
    }


def _limit_of(exchange: Exchange, spending: Spending) -> float | None:
    """A function of the labels is asked with those of the latest log that has this value."""
    budget = spending.budget
    labels = dict(spending.agents_labels)
    if callable(budget.cost) and budget.per is not None:
        if spending.value is None:
            return None
        labels |= _labels_of_the_latest_log(exchange, spending.labels)
    try:
        return cap_of(budget, labels)
    except Exception:
        logger.exception("The budget %r could not give its limit to the console.", spending.name)
        return None


def _labels_of_the_latest_log(exchange: Exchange, own: dict[str, str]) -> dict[str, str]:
    wanted = exchange.sight.narrowed(LogFilter(labels=own))
    for entry in catalog_of(exchange.service.store).candidates(wanted, None, 1):
        if wanted.passes(entry.info, entry.overview):
            return entry.overview.begun_with | own
    return own
