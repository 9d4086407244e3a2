"""Dividing a span of time into the bars of a chart, by the clocks of one time zone."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple


class _Unit(NamedTuple):
    """`start_of` gives the start of the one that has a local time. `step` from a start is in the next."""

    name: str
    longest_span: timedelta
    start_of: Callable[[datetime], datetime]
    step: timedelta


def _minute_of(time: datetime) -> datetime:
    return time.replace(second=0, microsecond=0)


def _day_of(time: datetime) -> datetime:
    return _minute_of(time).replace(hour=0, minute=0, fold=0)


_UNITS = (
    _Unit("minute", timedelta(minutes=90), _minute_of, timedelta(minutes=1)),
    _Unit(
        "hour", timedelta(hours=73), lambda time: _minute_of(time).replace(minute=0), timedelta(minutes=90)
    ),
    _Unit("day", timedelta(days=92), _day_of, timedelta(hours=36)),
    _Unit("week", timedelta(days=500), lambda time: _day_of(time) - timedelta(time.weekday()), timedelta(8)),
    _Unit("month", timedelta(days=2500), lambda time: _day_of(time).replace(day=1), timedelta(days=32)),
    _Unit("year", timedelta.max, lambda time: _day_of(time).replace(month=1, day=1), timedelta(days=367)),
)


def periods_between(since: datetime, before: datetime, zone: tzinfo) -> tuple[str, list[datetime]]:
    """Give a unit that suits a span, and the edges of as many as cover it."""
    unit = next(unit for unit in _UNITS if before - since <= unit.longest_span)

    def start_of(moment: datetime) -> datetime:
        return unit.start_of(moment.astimezone(zone)).astimezone(UTC)

    edges = [min(start_of(since), since)]
    while edges[-1] < before:
        following = start_of(edges[-1] + unit.step)
        edges.append(following if following > edges[-1] else edges[-1] + unit.step)  # a zone may skip a day
    return unit.name, edges
