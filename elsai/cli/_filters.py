"""The flags that choose logs, which several commands share."""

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


def _flag(name: str, metavar: str, text: str) -> inspect.Parameter:
    """Every one is taken as a list, so that one which is given twice can be refused."""
    option = typer.Option(f"--{name}", metavar=metavar, help=text)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[list[str] | None, option]
    )


_FLAGS = [
    _flag("label", "KEY=VALUE", "Only logs with this label. It may be repeated."),
    _flag("agent", "NAME", "Only logs of this agent."),
    _flag("status", "STATUS", "Only logs with this status, such as end_turn, error, paused or sleeping."),
    _flag("tool", "NAME", "Only logs with a call to this tool."),
    inspect.Parameter(
        "errors",
        inspect.Parameter.KEYWORD_ONLY,
        default=False,
        annotation=Annotated[bool, typer.Option("--errors", help="Only logs in which something failed.")],
    ),
    _flag("text", "TEXT", "Only logs in which this was said, in any case."),
    _flag("since", "WHEN", f"Only logs last active since then. {_WHEN}"),
    _flag("before", "WHEN", "Only logs last active before then."),
]


def with_filters(function: Callable[..., T]) -> Callable[..., T]:
    """Give a command the filter flags. It gets them, checked, as its argument `wanted`."""
    signature = inspect.signature(function)
    own = [
        each.replace(kind=each.KEYWORD_ONLY)
        for each in signature.parameters.values()
        if each.name != "wanted"
    ]

    @functools.wraps(function)
    def run(**options: Any) -> T:
        flags = {flag.name: options.pop(flag.name) for flag in _FLAGS}
        return function(wanted=_filter_of(flags), **options)

    parameters = [*own, *_FLAGS]
    vars(run)["__signature__"] = signature.replace(parameters=parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _filter_of(flags: dict[str, Any]) -> "LogFilter":
    from elsai.cli._input import labels_of
    from elsai.stores._query.filter import LogFilter

    def one(name: str) -> str | None:
        values: list[str] = flags[name] or []
        if len(values) > 1:
            raise ConfigError(f"--{name} can be given only once.")
        if values and not values[0].strip():
            raise ConfigError(f"--{name} is empty.")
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
    )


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
