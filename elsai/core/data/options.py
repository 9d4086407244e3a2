"""Checks for the values that users configure."""

import math
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from elsai.core.data.frozen import FrozenDict, validate_and_freeze
from elsai.errors import ConfigError

Mode: TypeAlias = Literal["live", "eval", "verify"]
"""What a run is for. Only a live one is meant to act on the world."""

_NO_METADATA = FrozenDict()


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse anything but an integer of at least `least`."""
    if type(value) is not int or value < least:
        raise ConfigError(f"{name} must be an integer of at least {least}, not {value!r}.")


def check_switch(name: str, value: object) -> None:
    """Refuse anything but `True` or `False`."""
    if not isinstance(value, bool):
        raise ConfigError(f"{name} is True or False, not {value!r:.60}.")


def check_seconds(name: str, value: object, *, zero: bool = False) -> None:
    """Refuse anything but a positive, finite number, or with `zero` also 0."""
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        is_long_enough = value >= 0 if zero else value > 0
        if is_long_enough:
            return
    wanted = "zero or a positive number" if zero else "a positive number"
    raise ConfigError(f"{name} must be {wanted} of seconds, not {value!r}.")


def optional_text(name: str, value: object) -> str | None:
    """Give text as the log would keep it, or `None`."""
    if value is None:
        return None
    if not isinstance(value, str):
        raise ConfigError(f"{name} must be text, not {type(value).__name__}.")
    text: str = validate_and_freeze(value, name)
    return text


def optional_list(name: str, value: object) -> Iterable[Any]:
    """Give the items of a list-like argument. `None` has none."""
    if value is None:
        return ()
    if isinstance(value, str | dict) or not isinstance(value, Iterable):
        raise ConfigError(f"{name} must be a list, not {value!r:.60}.")
    return value


def optional_dict(name: str, value: object) -> dict[str, Any]:
    """Give the very dict that was passed, or a new one for `None`."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ConfigError(f"{name} must be a dict, not {type(value).__name__}.")
    return value


def freeze_metadata(metadata: object) -> FrozenDict:
    """Give a call's `metadata` as the log keeps it."""
    if metadata is None:
        return _NO_METADATA
    logged: FrozenDict = validate_and_freeze(optional_dict("metadata", metadata), "metadata")
    return logged
