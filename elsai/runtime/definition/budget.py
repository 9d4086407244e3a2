"""A cap on what an agent spends, across its sessions and processes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Literal

from attrs import field, frozen

from elsai._util.text import escape_slashes, unescape_slashes
from elsai.core.data.labels import freeze_labels, has_a_value
from elsai.errors import ConfigError
from elsai.runtime.definition.cron import check_timezone
from elsai.stores._expenses import Scope

_PERIODS = ("day", "month", "total")


@frozen
class Budget:
    """Ends runs with `limit_budget` once model calls have cost so many dollars, sub-agents' included.

    - `cost`: the dollars, or a function of a log's fixed labels that gives them. `math.inf` only counts.
    - `per`: a label, each of whose values has a budget of its own. Without it, the agent has one in all.
      A "caller" counts with their "tenant", if they have one, and so is "acme/ada" in `store.spending`.
    - `period`: a calendar "day" or "month" in `timezone`, or "total".
    - `name`: what its spending is kept under, by default the agent's name. Equal names share it. A
      store knows an agent only by its name, so when you rename one, give its old name here.

    The ledger is read before each model call, and if it cannot be, the run stops with `StoreError`. A call
    that a crash cuts off is charged an estimate when its run is resumed or cancelled. A fork counts only its
    new calls. When only a sub-agent's own budget is spent, its tool call fails.
    """

    cost: float | Callable[[Mapping[str, str]], float]
    per: str | None = field(default=None, kw_only=True)
    period: Literal["day", "month", "total"] = field(default="month", kw_only=True)
    timezone: str = field(default="UTC", kw_only=True)
    name: str | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _check_cost(self.cost)
        if self.per is not None:
            _check_per(self.per)
        if self.period not in _PERIODS:
            raise ConfigError(f"A budget's period is 'day', 'month' or 'total', not {self.period!r:.60}.")
        check_timezone(self.timezone)
        if self.name is not None and not (isinstance(self.name, str) and self.name.strip()):
            raise ConfigError(f"A budget's name is text that is not blank, not {self.name!r:.60}.")


def _check_cost(cost: object) -> None:
    """Refuse anything but dollars, or a plain function."""
    if inspect.iscoroutinefunction(cost):
        raise ConfigError("A budget's cost cannot be an async function. A plain one may block.")
    if not (callable(cost) or _is_dollars(cost)):
        raise ConfigError(
            f"A budget's cost is 0 or more dollars, or a function of the labels, not {cost!r:.60}."
        )


def _check_per(per: object) -> None:
    """Refuse anything but a label's key."""
    if not isinstance(per, str):
        raise ConfigError(f"A budget's per is the key of one label, such as 'tenant', not {per!r:.60}.")
    freeze_labels({per: ""})


def has_its_label(budget: Budget, labels: Mapping[str, str]) -> bool:
    """Whether these fixed labels have the one that a budget goes by, if it goes by any."""
    return budget.per is None or has_a_value(labels, budget.per)


def scope_of(budget: Budget, agent_name: str | None, labels: Mapping[str, str]) -> Scope:
    """Say whose spending a log with these fixed labels adds to. They have the one that it goes by."""
    name = budget.name or agent_name or ""
    if budget.per is None:
        return Scope.of_the_whole(name)
    return Scope(name, budget.per, _value_for(budget.per, labels))


def _value_for(per: str, labels: Mapping[str, str]) -> str:
    """Give what the ledger knows these labels by. Two tenants may each have a caller of one name."""
    if per != "caller":
        return labels[per]
    return "/".join(escape_slashes(labels[key]) for key in ("tenant", "caller") if key in labels)


def labels_in(per: str, value: str) -> dict[str, str]:
    """Give the labels that a value in the ledger stands for."""
    if per != "caller":
        return {per: value}
    tenant, slash, caller = value.rpartition("/")
    labels = {"tenant": tenant, "caller": caller} if slash else {"caller": caller}
    return {key: unescape_slashes(each) for key, each in labels.items()}


def cap_of(budget: Budget, labels: Mapping[str, str]) -> float:
    """Give the dollars for a log with these fixed labels. The user's function may block."""
    cap = budget.cost(labels) if callable(budget.cost) else budget.cost
    if not _is_dollars(cap):
        raise ConfigError(f"A budget's function must give 0 or more dollars, or math.inf, not {cap!r:.60}.")
    return cap


def _is_dollars(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value >= 0
