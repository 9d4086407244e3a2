"""A file of cases, checked whole before any of them is run."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs

from elsai._util.text import brief
from elsai.core.data.frozen import escape_surrogates
from elsai.errors import ConfigError, ElsaiError
from elsai.evals._case import Case, Grader
from elsai.evals._case_columns import Columns, column_name, columns_of, fit_for_labels
from elsai.evals._case_rows import Row, rows_of
from elsai.evals._graders import Called, Contains, NeverCalled
from elsai.evals._user import SimulatedUser

_SHOWN_FAULTS = 20

logger = logging.getLogger("elsai")


def read_cases(
    path: Path,
    judge_for: Callable[[str], Grader],
    user_for: Callable[..., SimulatedUser],
    *,
    has_graders: bool,
    allow_gaps: bool = False,
) -> list[Case]:
    """Give the cases, or raise a `ConfigError` that names every bad one.

    `judge_for` makes the grader for a rubric, and `user_for` a simulated user of a goal and its options.
    Unless the whole eval `has_graders`, each case needs its own. `allow_gaps` is as for `Case.from_log`.
    """
    try:
        rows = _rows_with_typed_signals(path)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    faults: dict[str, list[str]] = {}  # the places of each
    table: dict[str, Columns] = {}  # by place
    for row in rows:
        try:
            table[row.place] = _columns_in(row)
        except ConfigError as error:
            faults.setdefault(str(error), []).append(row.place)
    _name_after_prompts([columns.known for columns in table.values()])
    labelling = fit_for_labels(list(table.values()))

    cases = []
    places: dict[str, str] = {}  # by name
    for place, (known, others) in table.items():
        try:
            labels = {heading: others[heading] for heading in labelling if heading in others}
            case = _case_of(known, labels, path.parent, judge_for, user_for, allow_gaps=allow_gaps)
            if places.setdefault(case.name, place) != place:
                raise ConfigError(f"The name {case.name!r} is taken by {places[case.name]}.")
            if not (has_graders or case.graders or case.expected):
                raise ConfigError(
                    "Nothing grades it. Give it `expected`, `called`, `never_called` or `rubric`."
                )
            cases.append(case)
        except ElsaiError as error:
            faults.setdefault(str(error), []).append(place)

    if faults:
        lines = [f"{path}, {brief(', '.join(places), 200)}: {fault}" for fault, places in faults.items()]
        more = [f"And {len(lines) - _SHOWN_FAULTS:,} more."] if len(lines) > _SHOWN_FAULTS else []
        raise ConfigError("\n".join([*lines[:_SHOWN_FAULTS], *more]))
    if not cases:
        raise ConfigError(f"{path} has no cases.")
    if left_out := {heading for row in table.values() for heading in row.others}.difference(labelling):
        named = brief(", ".join(sorted(left_out)), 1000)
        logger.warning("These columns of %s do not fit in labels, and are left out: %s.", path, named)
    return cases


def _rows_with_typed_signals(path: Path) -> list[Row]:
    """A signal's value is data, whose numbers and truth values must not become text as other columns' do."""
    rows = rows_of(path)
    if any(map(_headings_of_signals, rows)):
        for row, typed in zip(rows, rows_of(path, as_text=False), strict=True):
            for heading in _headings_of_signals(row):
                if typed.fault is not None:
                    raise ConfigError(f"{typed.place}: {typed.fault}")
                row.values[heading] = typed.values[heading]
    return rows


def _headings_of_signals(row: Row) -> list[str]:
    headings = row.values if isinstance(row.values, dict) else ()
    return [heading for heading in headings if column_name(heading) == "signals"]


def _columns_in(row: Row) -> Columns:
    if row.fault is not None:
        raise ConfigError(row.fault)
    if not isinstance(row.values, dict):
        raise ConfigError(f"A case has keys such as name, prompt and expected. This is {row.values!r:.60}.")
    return columns_of(row.values)


def _name_after_prompts(rows: Sequence[dict[str, Any]]) -> None:
    """Give each row that needs a name the start of its prompt or goal, and a number if others begin alike."""
    seen = Counter(row["name"] for row in rows if isinstance(row.get("name"), str))
    for row in rows:
        opening = row.get("prompt") or row.get("user", {}).get("goal")
        if opening and "name" not in row:
            start = escape_surrogates(brief(str(opening), 200)).replace("\0", "?")
            seen[start] += 1
            row["name"] = start if seen[start] == 1 else f"{start} #{seen[start]}"


def _case_of(
    values: dict[str, Any],
    more_labels: dict[str, str],
    folder: Path,
    judge_for: Callable[[str], Grader],
    user_for: Callable[..., SimulatedUser],
    *,
    allow_gaps: bool,
) -> Case:
    graders: list[Grader] = [
        *map(Called, _names_in(values.get("called"))),
        *map(NeverCalled, _names_in(values.get("never_called"))),
    ]
    if "rubric" in values:
        graders.append(judge_for(_text(values, "rubric")))
    name = values.get("name")
    expected = values.get("expected")
    if isinstance(expected, list):
        graders += map(Contains, expected)
        expected = None
    if "prompt" in values and "log" in values:
        raise ConfigError("It has both a prompt and a log.")
    if "log" in values and "signals" in values:
        raise ConfigError("It has a log, which gives its own signals.")
    if "log" in values and "user" in values:
        raise ConfigError(
            "It has a log, which gives its own prompts, and so it cannot have a simulated user."
        )
    if "log" in values:
        log = folder / _text(values, "log")
        invocation = _whole_number(values, "invocation") if "invocation" in values else None
        case = Case.from_log(
            log, invocation=invocation, name=name, expected=expected, graders=graders, allow_gaps=allow_gaps
        )
        return attrs.evolve(case, labels=more_labels | values.get("labels", case.labels))
    if "prompt" not in values and "user" not in values:
        raise ConfigError("It has no prompt.")
    user = _user_in(values["user"], user_for) if "user" in values else None
    labels = more_labels | values.get("labels", {})
    return Case(
        values["name"],
        values.get("prompt"),
        expected,
        graders,
        labels=labels,
        signals=_signals_in(values.get("signals", ())),
        user=user,
    )


def _user_in(values: dict[str, Any], user_for: Callable[..., SimulatedUser]) -> SimulatedUser:
    if unknown := values.keys() - {"goal", "max_prompts"}:
        raise ConfigError(
            f"Its user has a goal and perhaps max_prompts, and no {min(map(str, unknown))!r:.60}."
        )
    options = {"max_prompts": _whole_number(values, "max_prompts")} if "max_prompts" in values else {}
    return user_for(values.get("goal"), **options)


def _whole_number(values: dict[str, Any], key: str) -> int:
    """A spreadsheet, or pandas, may have written 3 as 3.0."""
    digits = re.fullmatch(r"([0-9]{1,9})(\.0+)?", str(values[key]))
    if digits is None:
        raise ConfigError(f"Its {key} must be a whole number, not {values[key]!r:.60}.")
    return int(digits[1])


def _signals_in(value: Any) -> Any:
    """Read a case's signals, which in a cell are JSON."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise ConfigError(f'Its signals must be JSON, such as {{"paid": 40}}, not {value!r:.60}.') from None


def _text(values: dict[str, Any], key: str) -> str:
    if not isinstance(values[key], str):
        raise ConfigError(f"Its {key} must be text, not {values[key]!r:.60}.")
    return str(values[key])


def _names_in(value: Any) -> list[Any]:
    """Read a list of tools, which in a cell is separated by commas or spaces."""
    if isinstance(value, str):
        return value.replace(",", " ").replace(";", " ").split()
    return value if isinstance(value, list) else [] if value is None else [value]
