"""Caps on one invocation."""

from collections.abc import Mapping
from typing import NewType

from elsai.core.frozen import FrozenDict
from elsai.core.metrics import Tally
from elsai.errors import ConfigError

Limits = NewType("Limits", FrozenDict)
NO_LIMITS = Limits(FrozenDict())
_KEYS = ("turns", "total_tokens", "output_tokens")


def merge_limits(*layers: object) -> Limits:
    """Later layers override earlier ones key by key, and `None` lifts a cap."""
    merged = {}
    for layer in layers:
        if layer is None:
            continue
        if not isinstance(layer, Mapping):
            raise ConfigError(f"limits must be a dict such as {{'turns': 5}}, not {type(layer).__name__}.")
        for key, cap in layer.items():
            if key not in _KEYS:
                raise ConfigError(f"Unknown limit {key!r}. The limits are {', '.join(_KEYS)}.")
            if cap is not None and (type(cap) is not int or cap < 1):
                raise ConfigError(f"The limit {key!r} must be a positive integer or None, not {cap!r}.")
            merged[key] = cap
    return Limits(FrozenDict({key: cap for key, cap in merged.items() if cap is not None}))


def remaining(limits: Limits, tally: Tally) -> dict[str, int]:
    """What is left under each cap, in order of priority."""
    used = (tally.turns, tally.usage["totalTokens"], tally.usage["outputTokens"])
    return {key: limits[key] - spent for key, spent in zip(_KEYS, used, strict=True) if key in limits}


def limit_reached(limits: Limits, tally: Tally) -> str | None:
    """The stop reason of the first cap that is used up."""
    return next((f"limit_{key}" for key, left in remaining(limits, tally).items() if left <= 0), None)
