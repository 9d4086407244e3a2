"""Caps on one invocation."""

from collections.abc import Mapping
from typing import NewType

from elsai.core.frozen import FrozenDict, validate_and_freeze
from elsai.core.metrics import Tally
from elsai.errors import ConfigError

Limits = NewType("Limits", FrozenDict)
NO_LIMITS = Limits(FrozenDict())
LIMIT_NAMES = ("turns", "total_tokens", "output_tokens")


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


def _check_limit(name: object, cap: object) -> None:
    if name not in LIMIT_NAMES:
        raise ConfigError(f"Unknown limit {name!r}. The limits are {', '.join(LIMIT_NAMES)}.")
    is_count = type(cap) is int and cap >= 1
    if cap is not None and not is_count:
        raise ConfigError(f"The limit {name!r} must be a positive integer or None, not {cap!r}.")


def remaining(limits: Limits, tally: Tally) -> dict[str, int]:
    """Give what is left under each cap, in order of priority."""
    used = {
        "turns": tally.turns,
        "total_tokens": tally.usage["totalTokens"],
        "output_tokens": tally.usage["outputTokens"],
    }
    return {name: limits[name] - spent for name, spent in used.items() if name in limits}


def limit_reached(limits: Limits, tally: Tally) -> str | None:
    """Give the stop reason of the first cap that is used up."""
    for name, left in remaining(limits, tally).items():
        if left <= 0:
            return f"limit_{name}"
    return None
