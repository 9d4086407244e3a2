"""The flags that choose logs or runs, which several commands share."""

import functools
import inspect
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from elsai.errors import ConfigError

if TYPE_CHECKING:
    from elsai.stores._query.filter import LogFilter

T = TypeVar("T")

_WHEN = "An age such as 30m, 12h, 7d or 2w, or a date such as 2026-03-01."


def _spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def _flag(name: str, metavar: str, text: str) -> inspect.Parameter:
    """Every one is taken as a list, so that one which is given twice can be refused."""
    option = typer.Option(_spelled(name), metavar=metavar, help=text)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[list[str] | None, option]
    )


def _switch(name: str, text: str) -> inspect.Parameter:
    option = typer.Option(f"--{name}", help=text)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, option]
    )


def _shared_flags(things: str, timed: str) -> list[inspect.Parameter]:
    return [
        _flag("label", "KEY=VALUE", f"Only {things} with this label. It may be repeated."),
        _flag("agent", "NAME", f"Only {things} of this agent."),
        _flag(
            "status",
            "STATUS",
            f"Only {things} with this status, such as end_turn, error, paused or sleeping.",
        ),
        _flag("tool", "NAME", f"Only {things} with a call to this tool."),
        _switch("errors", f"Only {things} in which something failed."),
        _flag("text", "TEXT", f"Only {things} in which this was said, in any case."),
        _flag("since", "WHEN", f"Only {things} {timed} since then. {_WHEN}"),
        _flag("before", "WHEN", f"Only {things} {timed} before then."),
    ]


_LOG_FLAGS = _shared_flags("logs", "last active")
_RUN_FLAGS = [
    *_shared_flags("runs", "started"),
    _flag("max_score", "SCORE", "Only runs with feedback this low, from 0 to 1."),
    _switch("children", "Let sub-agents' runs match the filters."),
    _switch("forks", "The runs of forks and of evals too."),
]


def with_filters(function: Callable[..., T]) -> Callable[..., T]:
    """Give a command the flags that choose logs. It gets them, checked, as its argument `wanted`."""
    return _with_flags(function, _LOG_FLAGS)


def with_run_filters(function: Callable[..., T]) -> Callable[..., T]:
    """Give it those that choose runs, in the same way."""
    return _with_flags(function, _RUN_FLAGS)


def _with_flags(function: Callable[..., T], its_flags: list[inspect.Parameter]) -> Callable[..., T]:
    signature = inspect.signature(function)
    own = [
        each.replace(kind=each.KEYWORD_ONLY)
        for each in signature.parameters.values()
        if each.name != "wanted"
    ]

    @functools.wraps(function)
    def run(**options: Any) -> T:
        flags = {flag.name: options.pop(flag.name) for flag in its_flags}
        return function(wanted=_filter_of(flags), **options)

    parameters = [*own, *its_flags]
    vars(run)["__signature__"] = signature.replace(parameters=parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _filter_of(flags: dict[str, Any]) -> "LogFilter":
    from elsai.cli._input import labels_of
    from elsai.stores._query.filter import LogFilter

    def one(name: str) -> str | None:
        values: list[str] = flags.get(name) or []
        if len(values) > 1:
            raise ConfigError(f"{_spelled(name)} can be given only once.")
        if values and not values[0].strip():
            raise ConfigError(f"{_spelled(name)} is empty.")
        return values[0] if values else None

    return LogFilter(
        labels=labels_of(flags["label"]) if flags["label"] else None,
        agent=one("agent"),
        status=one("status"),
        tool=one("tool"),
        errors=flags["errors"] or None,
        text=one("text"),
        since=_moment("since", one("since")),
        before=_moment("before", one("before")),
        max_score=_score(one("max_score")),
        children=flags.get("children", False),
        forks=flags.get("forks", False),
    )


def _score(text: str | None) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        raise ConfigError(f"--max-score is a number from 0 to 1, not {text!r:.60}.") from None


def _moment(name: str, text: str | None) -> datetime | None:
    """Read an age, or a date or time, which is local unless it has a zone."""
    from elsai.cli._input import duration_or_moment

    if text is None:
        return None
    try:
        when = duration_or_moment(text)
        return when if isinstance(when, datetime) else datetime.now().astimezone() - when
    except (ValueError, OverflowError):
        raise ConfigError(f"--{name} cannot be {text!r:.60}. {_WHEN}") from None
