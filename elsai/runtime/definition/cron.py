"""The times that a cron line names. Every worker loads this, so its libraries are imported on use."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

from msgspec import Struct

from elsai.errors import ConfigError

_FIELDS = 5  # cronsim takes seconds too, but then fires twice when the clocks go back
_MAX_LINE = 1000
_ANY_MOMENT = datetime(2000, 1, 1, tzinfo=UTC)


class Cron(Struct, frozen=True):
    """A cron line, on the clocks of a time zone."""

    line: str
    timezone: str

    @property
    def zone(self) -> tzinfo:
        """The time zone that it names."""
        from zoneinfo import ZoneInfo

        return ZoneInfo(self.timezone)

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        """Give its times past a moment, in order. They are in UTC, where no hour comes twice."""
        from cronsim import CronSim

        for local in CronSim(self.line, moment.astimezone(self.zone)):
            time = local.astimezone(UTC)
            if time > moment:  # within an hour that is repeated, cronsim may give a time of its first round
                yield time
                moment = time


def check_line(line: object) -> None:
    """Refuse anything but a cron line that fires."""
    from cronsim import CronSim, CronSimError

    if not (isinstance(line, str) and len(line) <= _MAX_LINE and len(line.split()) == _FIELDS):
        raise ConfigError(
            "A cron line has five fields: minute, hour, day of the month, month and day of the week, "
            f"as in '0 2 * * *'. {line!r:.60} is not one."
        )
    try:
        first = next(CronSim(line, _ANY_MOMENT), None)
    except CronSimError as error:
        raise ConfigError(f"The cron line {line!r:.60} has a {str(error).lower()}.") from None
    if first is None:
        raise ConfigError(f"The cron line {line!r:.60} never fires.")


def check_timezone(name: object) -> None:
    """Refuse anything but the name of a time zone."""
    from zoneinfo import ZoneInfo

    unknown = ConfigError(f"timezone is a name such as 'Europe/Berlin' or 'UTC', not {name!r:.60}.")
    if not isinstance(name, str):
        raise unknown
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise unknown from None
