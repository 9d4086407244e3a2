"""Checks for the durations and moments that users give."""

import re
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from elsai.core.data.options import check_seconds
from elsai.errors import ConfigError

Duration: TypeAlias = float | timedelta

WRITTEN_DURATION = r"(\d+(?:\.\d+)?)([smhdw])"

_LONGEST = timedelta(days=36_500)
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def written_seconds(text: str) -> float | None:
    """Give the seconds of a duration such as 90s, 15m or 3d, or `None` for any other text."""
    written = re.fullmatch(WRITTEN_DURATION, text.strip())
    return None if written is None else float(written[1]) * _SECONDS_IN[written[2]]


def seconds_of(name: str, duration: object) -> float:
    """Give the seconds of a duration, which is a number of them or a `timedelta`."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float):
        raise ConfigError(f"{name} is seconds or a timedelta, not {duration!r:.60}.")
    if seconds > _LONGEST.total_seconds():
        raise ConfigError(f"{name} is at most {_LONGEST.days:,} days.")
    check_seconds(name, seconds, zero=True)
    return float(seconds)


def optional_seconds(name: str, duration: object) -> float | None:
    """Give the seconds of a duration, or `None`."""
    return None if duration is None else seconds_of(name, duration)


def moment_or_duration(name: str, when: object) -> datetime | timedelta:
    """Check a moment, which is given in UTC, or a duration from now."""
    if isinstance(when, timedelta | int | float):
        return timedelta(seconds=seconds_of(name, when))
    if not isinstance(when, datetime) or when.utcoffset() is None:
        raise ConfigError(
            f"{name} is seconds, a timedelta, or a datetime with a time zone, not {when!r:.60}."
        )
    if abs(when - datetime.now(UTC)) > _LONGEST:
        raise ConfigError(f"{name} is at most {_LONGEST.days:,} days from now.")
    return when.astimezone(UTC)


def moment_of(when: datetime | timedelta | None, now: datetime) -> datetime | None:
    """Give the moment that `when` stands for, if it is counted from `now`."""
    return now + when if isinstance(when, timedelta) else when


def in_words(moment: datetime) -> str:
    """Give a moment as messages have it."""
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
