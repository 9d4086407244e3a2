"""Checks for the numbers that users configure."""

import math

from elsai.errors import ConfigError


def check_count(name: str, value: object, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise ConfigError(f"{name} must be an integer of at least {least}, not {value!r}.")


def check_seconds(name: str, value: object, *, zero: bool = False) -> None:
    number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not (number and isinstance(value, int | float) and (value >= 0 if zero else value > 0)):
        raise ConfigError(f"{name} must be {'zero or ' * zero}a positive number of seconds, not {value!r}.")
