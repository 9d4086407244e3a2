"""Reading the filters of a list from a request's query."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypeVar

from starlette.datastructures import QueryParams

from elsai.errors import ConfigError
from elsai.stores._query.filter import LogFilter, empty_filter_error

Choice = TypeVar("Choice", bound=str)

FILTERS = ("label", "agent", "status", "tool", "errors", "since", "before")

_YEARS = range(1970, 2200)


def filter_in(query: QueryParams) -> LogFilter:
    """Give the filter of a query. Each `label` is KEY=VALUE, in which the value may be any text."""
    return LogFilter(
        labels=_labels_in(query.getlist("label")),
        agent=query.get("agent"),
        status=query.get("status"),
        tool=query.get("tool"),
        errors=True if "errors" in query else None,
        since=moment_in(query, "since"),
        before=moment_in(query, "before"),
    )


def _labels_in(pairs: Sequence[str]) -> dict[str, str] | None:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise ConfigError(f"Write a label as KEY=VALUE, not as {pair!r:.60}.")
        if labels.setdefault(key, value) != value:
            raise ConfigError(f"A log has only one value for the label {key!r:.60}. Choose one.")
    return labels or None


def moment_in(query: QueryParams, name: str) -> datetime | None:
    """Read a time with its zone, in ISO 8601."""
    if name not in query:
        return None
    try:
        moment = datetime.fromisoformat(query[name])
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or moment.year not in _YEARS:
        raise ConfigError(
            f"{name} is a time such as 2027-03-04T09:00Z, from 1970 to 2199, not {query[name]!r:.60}."
        )
    return moment


def number_in(query: QueryParams, name: str, default: int, most: int) -> int:
    """Read a whole number from 1 up."""
    text = query.get(name, str(default))
    if not (text.isascii() and text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
        raise ConfigError(f"{name} is a whole number from 1 to {most:,}, not {text!r:.60}.")
    return int(text)


def choice_in(query: QueryParams, name: str, choices: Sequence[Choice]) -> Choice | None:
    """Read one of some words, if it is given."""
    if name not in query:
        return None
    for choice in choices:
        if choice == query[name]:
            return choice
    raise ConfigError(f"{name} is one of {', '.join(choices)}, not {query[name]!r:.60}.")


def text_in(query: QueryParams) -> str | None:
    """Read what is searched for."""
    if "text" not in query:
        return None
    if not query["text"].strip():
        raise empty_filter_error("text", "blank")
    return query["text"].strip()
