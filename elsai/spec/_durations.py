"""Durations and moments, as an agent file writes them."""

from contextlib import suppress
from datetime import datetime, timedelta

from elsai.core.data.durations import moment_or_duration, seconds_of, written_seconds
from elsai.core.data.options import check_seconds
from elsai.errors import ConfigError

A_DURATION = "seconds, or a duration such as 90s, 15m or 3d"


def read_seconds(value: object) -> float:
    """Give the seconds of a duration, or raise `ConfigError`. A number stays as it was written."""
    seconds = _as_seconds(value)
    if seconds is None:
        raise ConfigError(f"Expected {A_DURATION}, not {value!r:.60}.")
    check_seconds("It", seconds, zero=True)
    return seconds


def read_timeout(value: object) -> float:
    """Give the seconds until a deadline, or raise `ConfigError`."""
    return seconds_of("It", read_seconds(value))


def read_until(value: object) -> datetime | timedelta:
    """Give a duration, or a moment with its zone, or raise `ConfigError`."""
    if (seconds := _as_seconds(value)) is not None:
        return moment_or_duration("It", seconds)
    moment = _as_moment(value)
    if moment is None:
        raise ConfigError(
            f"Expected {A_DURATION}, or a moment such as 2027-03-01T09:00+01:00, not {value!r:.60}."
        )
    if moment.tzinfo is None:  # each worker would take it for its own local time
        raise ConfigError(f"{value!r:.60} has no time zone. Give a time that ends in Z, +01:00 or the like.")
    return moment_or_duration("It", moment)


def _as_seconds(value: object) -> float | None:
    """A template or a variable gives even a number as text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
        return written_seconds(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _as_moment(value: object) -> datetime | None:
    try:
        return datetime.fromisoformat(str(value).strip())
    except ValueError:
        return None
