"""Caps on one invocation."""

from collections.abc import Mapping
from typing import NewType

from elsai.core.data.frozen import FrozenDict, validate_and_freeze
from elsai.core.data.metrics import DOLLAR_DIGITS, Tally
from elsai.errors import ConfigError

Limits = NewType("Limits", FrozenDict)
NO_LIMITS = Limits(FrozenDict())
COUNT_NAMES = ("turns", "total_tokens", "output_tokens")
LIMIT_NAMES = (*COUNT_NAMES, "cost", "seconds")
"""In order of priority."""

DEFAULT_TURNS = 500
"""What an invocation gets if nobody has set `turns`, so that no model can loop for ever."""

BUDGET_IS_SPENT = "limit_budget"
"""The stop reason under a `Budget`, which holds across invocations."""

_LARGEST_AMOUNT = 1e15


def merge_limits(*layers: object) -> Limits:
    """Check and combine limits. Later layers override earlier ones key by key, and `None` lifts a cap."""
    merged = {}
    for layer in layers:
        if layer is None:
            continue
        if not isinstance(layer, Mapping):
            raise ConfigError(f"limits must be a dict such as {{'turns': 5}}, not {type(layer).__name__}.")
        for name, cap in layer.items():
            _check_limit(name, cap)
            merged[name] = cap
    caps = {name: cap for name, cap in merged.items() if cap is not None}
    return Limits(validate_and_freeze(caps, "limits")) if caps else NO_LIMITS


def lifts_turns(limits: Mapping[str, object] | None, *, otherwise: bool = False) -> bool:
    """Whether checked limits lift `turns`, and so the default. If they do not name it, say `otherwise`."""
    return limits["turns"] is None if limits and "turns" in limits else otherwise


def _check_limit(name: object, cap: object) -> None:
    if name not in LIMIT_NAMES:
        raise ConfigError(f"Unknown limit {name!r}. The limits are {', '.join(LIMIT_NAMES)}.")
    if cap is not None and not is_valid_cap(name, cap):
        wanted = "integer" if name in COUNT_NAMES else "number"
        raise ConfigError(f"The limit {name!r} must be a positive {wanted} or None, not {cap!r:.60}.")


def is_valid_cap(name: object, cap: object) -> bool:
    """Whether a value can be the cap of this limit."""
    if name in COUNT_NAMES:
        return type(cap) is int and cap >= 1
    return isinstance(cap, int | float) and not isinstance(cap, bool) and 0 < cap < _LARGEST_AMOUNT


def spent_by(tally: Tally) -> dict[str, float]:
    """Give what an account counts against the limits that sub-agents share and add to."""
    usage = tally.usage
    return {
        "total_tokens": usage["totalTokens"],
        "output_tokens": usage["outputTokens"],
        "cost": tally.charged,
    }


def used_by(tally: Tally, seconds: float) -> dict[str, float]:
    """Give what counts against each limit, in order of priority."""
    return {"turns": tally.turns, **spent_by(tally), "seconds": seconds}


def less(amounts: Mapping[str, float], others: Mapping[str, float]) -> dict[str, float]:
    """Give what is left of each amount without the other of its name, in order of priority."""
    return {
        name: round(amounts[name] - others.get(name, 0), DOLLAR_DIGITS)
        for name in LIMIT_NAMES
        if name in amounts
    }


def least(one: Mapping[str, float], other: Mapping[str, float]) -> dict[str, float]:
    """Give the smaller amount under each name, in order of priority."""
    return {
        name: min(amounts[name] for amounts in (one, other) if name in amounts)
        for name in LIMIT_NAMES
        if name in one or name in other
    }


def first_used_up(left: Mapping[str, float]) -> str | None:
    """Give the stop reason of the first cap that has nothing left."""
    return next((f"limit_{name}" for name, amount in left.items() if amount <= 0), None)
