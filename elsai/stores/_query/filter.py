"""Which logs or runs a search is for."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self, cast

from attrs import Attribute, field, frozen

from elsai.core.data.frozen import FrozenDict, escape_surrogates
from elsai.core.data.labels import freeze_labels
from elsai.core.summary import Overview, Run
from elsai.errors import ConfigError
from elsai.stores._query.trials import is_made_by_an_eval
from elsai.stores._types import LogInfo


def empty_filter_error(name: str, what_it_is: str) -> ConfigError:
    """Give the error for a filter that was given with nothing in it."""
    return ConfigError(f"The filter {name} is {what_it_is}. Give it a value, or leave it out.")


def given_filters(filters: dict[str, Any], left_out: object) -> dict[str, Any]:
    """Give those of a method's filters that are not at their default, `left_out`. `None` is refused."""
    given = {name: value for name, value in filters.items() if value is not left_out}
    for name, value in given.items():
        if value is None:
            raise empty_filter_error(name, "None")
    return given


def _check_text(_: object, attribute: "Attribute[Any]", value: object) -> None:
    if value is None:
        return
    if not isinstance(value, str):
        raise ConfigError(f"{attribute.name} must be text, not {value!r:.60}.")
    if not value.strip():
        raise empty_filter_error(attribute.name, "blank")
    if escape_surrogates(value) != value:
        raise ConfigError(f"{attribute.name} is not valid Unicode.")


def _labels(given: object) -> FrozenDict | None:
    if given is None:
        return None
    labels = freeze_labels(given)
    if not labels:
        raise empty_filter_error("labels", "empty")
    for key, value in labels.items():
        if not value.strip():
            raise ConfigError(f"The filter on the label {key!r} has no value.")
    return labels


def _moment(value: object) -> datetime | None:
    if isinstance(value, timedelta):
        if value < timedelta():
            raise ConfigError("For since and before, a timedelta is how long ago, so it cannot be negative.")
        return datetime.now(UTC) - value
    if value is None or (isinstance(value, datetime) and value.tzinfo is not None):
        return value
    raise ConfigError(
        f"since and before take a timedelta, or a datetime with a time zone (UTC will do), not {value!r:.60}."
    )


def _check_score(_: object, attribute: "Attribute[Any]", value: object) -> None:
    is_a_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value is not None and not (is_a_number and 0 <= cast(float, value) <= 1):
        raise ConfigError(f"{attribute.name} is a number from 0 to 1, not {value!r:.60}.")


def origin_of(overview: Overview) -> Literal["fork", "trial"] | None:
    """Say whether an eval has made a log, or else whether it is a fork."""
    if is_made_by_an_eval(overview.begun_with):
        return "trial"
    return "fork" if overview.sources else None


@frozen(kw_only=True)
class LogFilter:
    """The arguments of a search, checked. A log or a run must pass all that are given. The others are `None`.

    `max_score`, `forks` and `with_questions` are only for runs, and `origin` is only for logs.
    """

    labels: FrozenDict | None = field(default=None, converter=_labels)
    agent: str | None = field(default=None, validator=_check_text)
    status: str | None = field(default=None, validator=_check_text)
    tool: str | None = field(default=None, validator=_check_text)
    errors: bool | None = None
    text: str | None = field(default=None, validator=_check_text)
    since: datetime | None = field(default=None, converter=_moment)
    before: datetime | None = field(default=None, converter=_moment)
    children: bool = False
    max_score: float | None = field(default=None, validator=_check_score)
    forks: bool = False
    with_questions: bool = False
    origin: Literal["fork", "trial"] | None = None
    admits: Callable[[str, Overview], bool] | None = None
    """A last test of each log, by which a server keeps a search to what a person sees. It may be slow."""
    begun_with: Mapping[str, str] | None = None
    """Tells an index that a top-level log passes `admits` just if it began with these and is no eval's."""

    @classmethod
    def of(cls, filters: dict[str, Any], left_out: object, **switches: Any) -> Self:
        """Check a method's arguments. `left_out` is the default of its filters, which must not be `None`."""
        return cls(**given_filters(filters, left_out), **switches)

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.errors, bool | None) and isinstance(self.children, bool)):
            raise ConfigError("errors and children are True or False.")
        if not isinstance(self.forks, bool):
            raise ConfigError("forks is True or False.")

    @property
    def is_for_everything(self) -> bool:
        """Whether no filter was given."""
        return self == LogFilter(children=self.children, forks=self.forks)

    def passes(self, info: LogInfo, overview: Overview) -> bool:
        """Apply all but `text`, which needs the events."""
        return (
            (self.children or info.parent is None)
            and (self.labels is None or self.labels.items() <= overview.labels.items())
            and self.agent in (None, info.agent)
            and self.status in (None, info.status)
            and (self.tool is None or self.tool in overview.tools)
            and self.errors in (None, info.errors > 0)
            and (self.since is None or overview.last_active >= self.since)
            and (self.before is None or overview.last_active < self.before)
            and self.origin in (None, origin_of(overview))
            and self.is_admitted(info.session_id, overview)
        )

    def passes_run(self, run: Run, status: str, overview: Overview) -> bool:
        """Apply all but `text`, `admits`, and `children` and `forks`, which need the run's callers."""
        return (
            (self.labels is None or self.labels.items() <= overview.labels.items())
            and self.agent in (None, run.agent)
            and self.status in (None, status)
            and (self.tool is None or self.tool in run.tools)
            and self.errors in (None, run.errors > 0)
            and (not self.with_questions or bool(run.questions))
            and (self.since is None or run.started >= self.since)
            and (self.before is None or run.started < self.before)
            and self._passes_score(overview.score_of(run.invocation))
        )

    def is_admitted(self, session_id: str, overview: Overview) -> bool:
        """Apply `admits`."""
        return self.admits is None or self.admits(session_id, overview)

    def _passes_score(self, score: float | None) -> bool:
        return self.max_score is None or (score is not None and score <= self.max_score)
