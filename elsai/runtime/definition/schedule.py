"""A prompt that an agent is to get at set times."""

import inspect
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Literal

from attrs import field, frozen

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import freeze_labels
from elsai.core.data.prompts import freeze_prompt
from elsai.errors import ConfigError
from elsai.runtime.definition.cron import check_line, check_timezone

LABEL = "schedule"

_NAME = re.compile(r"\w[\w.-]{0,99}")  # with no slash, which the name of every caller's log has


@frozen
class Schedule:
    """Begins a log at each time that a `cron` line names, while a worker serves the agent.

    - `prompt`: a prompt, or a function of the due time that gives one.
    - `timezone`: whose clocks the line goes by.
    - `labels`: for each log, which is also labelled `schedule=NAME`.
    - `overlap`: with "skip", it does not fire while its last run is unfinished.
    - `missed`: with "last", only the latest of the firings that no worker was there for runs.

    The line has the five fields of Debian's cron. `L` is a month's last day, and `MON#1` its first Monday. A
    fixed time in an hour that the clocks skip fires when that hour ends, and one in a repeated hour fires
    once. A line whose minute or hour begins with `*` follows real time.

    A changed line or zone counts from when a worker first sees it, and what the old one had missed still
    runs. A schedule that is removed and comes back within a day runs what it missed, and after longer it
    counts afresh. Only the agents that a worker is given fire theirs, not their sub-agents or members, and a
    server with `temporal` leaves that to its workers.

    A prompt's function, sync or async, gets the due time in the schedule's zone. If it raises, or takes over
    60 seconds, it is tried again, and later firings wait. The run's `metadata` has the due time as
    `elsai.due`, and the first of any firings that were passed over as `elsai.skipped_from`. At most 1,000
    missed ones run, and with `overlap="skip"` only the latest.
    """

    name: str
    cron: str
    prompt: str | list[Any] | Callable[[datetime], Any] = field(kw_only=True, hash=False)
    timezone: str = field(default="UTC", kw_only=True)
    labels: Mapping[str, str] | None = field(default=None, kw_only=True, hash=False)
    overlap: Literal["allow", "skip"] = field(default="allow", kw_only=True)
    missed: Literal["all", "last"] = field(default="all", kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_name(self.name)
        check_line(self.cron)
        check_timezone(self.timezone)
        check_prompt(self.prompt)
        labels_for(self.name, self.labels)
        if self.overlap not in ("allow", "skip"):
            raise ConfigError(f"overlap is 'allow' or 'skip', not {self.overlap!r:.60}.")
        if self.missed not in ("all", "last"):
            raise ConfigError(f"missed is 'all' or 'last', not {self.missed!r:.60}.")
        if self.labels is not None:
            object.__setattr__(self, "labels", freeze_labels(self.labels))


def check_name(name: object) -> None:
    """Refuse a name that could not be part of a log's."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ConfigError(
            "A schedule's name is 1 to 100 letters, digits and '_', with '-' or '.' within, "
            f"not {name!r:.60}."
        )


def check_prompt(prompt: object) -> None:
    """Refuse anything but a prompt, or a function that could be called with the due time."""
    if not callable(prompt):
        is_blank = prompt is None or (isinstance(prompt, str) and not prompt.strip())
        if is_blank or not freeze_prompt(prompt):
            raise ConfigError("A schedule's prompt cannot be empty.")
        return
    try:
        inspect.signature(prompt).bind(None)
    except TypeError:
        raise ConfigError(
            f"A schedule's prompt may be a function of one argument, the due time, unlike {prompt!r:.60}."
        ) from None
    except ValueError:  # it has no signature to check
        pass


def labels_for(name: str, given: Mapping[str, str] | None) -> FrozenDict:
    """Give the labels that a schedule puts on its logs."""
    labels = freeze_labels(given)
    if LABEL in labels:
        raise ConfigError(f"The label {LABEL!r} is the schedule's name. Choose another key.")
    return freeze_labels(labels | {LABEL: name})
