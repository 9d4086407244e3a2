"""Many logs, laid out for a terminal and for `--json`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import attrs
from rich.cells import cell_len

from elsai._util.text import brief, is_printable, printable
from elsai.replay._describe import dollars, duration
from elsai.stores import LogInfo, RunInfo, Stats, StatsRow

_LABELS_WIDTH = 60


def last_active_of(info: LogInfo) -> datetime:
    """Say when the conversation of a log that a search has found last went on."""
    assert info.last_active is not None, "a search fills it in"
    return info.last_active


def local_time(moment: datetime) -> str:
    """Write a moment as listings have it."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def listing_data(info: LogInfo, wake_at: datetime | None) -> dict[str, Any]:
    """Give a log's line as `--json` shows it."""
    fields = attrs.asdict(info, recurse=False) | {"wake_at": wake_at}
    times = {name: value.isoformat() for name, value in fields.items() if isinstance(value, datetime)}
    return fields | times


def listing_table(logs: Sequence[LogInfo], waits: Mapping[str, str]) -> str:
    """Lay out a listing. A column in which no log has anything is left out."""
    has_costs = any(info.cost for info in logs)
    rows = [
        [
            "LAST ACTIVE",
            "STATUS",
            "EVENTS",
            "COST" if has_costs else "",
            "LOG",
            "AGENT",
            "REWINDS",
            "SCORE",
            "LABELS",
            "WAITS FOR",
        ]
    ]
    for info in logs:
        cost = "-" if info.cost is None else dollars(info.cost)
        labels = " ".join(f"{key}={value}" for key, value in info.labels.items())
        rows.append(
            [
                local_time(last_active_of(info)),
                brief(info.status),
                str(info.seq),
                cost if has_costs else "",
                on_one_line(info.session_id),
                brief(info.agent or "", 30),
                str(info.rewinds or ""),
                "" if info.score is None else f"{info.score:g}",
                brief(labels, _LABELS_WIDTH),
                waits.get(info.session_id, ""),
            ]
        )
    return table(rows, right=(2, 3, 6, 7))


def run_data(run: RunInfo) -> dict[str, Any]:
    """Give a run's line as `--json` shows it."""
    return attrs.asdict(run, recurse=False) | {"started": run.started.isoformat()}


def runs_table(runs: Sequence[RunInfo]) -> str:
    """Lay out runs. A column in which none has anything is left out."""
    rows = [
        ["STARTED", "STATUS", "TIME", "TURNS", "TOKENS", "COST", "LOG", "RUN", "AGENT", "SCORE", "LABELS"]
    ]
    for run in runs:
        labels = " ".join(f"{key}={value}" for key, value in run.labels.items())
        rows.append(
            [
                local_time(run.started),
                brief(run.status),
                duration(run.seconds * 1000),
                str(run.turns),
                f"{run.tokens:,}",
                "-" if run.cost is None else dollars(run.cost),
                on_one_line(run.session_id),
                str(run.invocation),
                brief(run.agent or "", 30),
                "" if run.score is None else f"{run.score:g}",
                brief(labels, _LABELS_WIDTH),
            ]
        )
    return table(rows, right=(2, 3, 4, 5, 7, 9))


def statistics_data(statistics: Stats) -> dict[str, Any]:
    """Give statistics as `--json` shows them."""
    data = attrs.asdict(statistics)
    del data["total"]["key"]
    return data


def statistics_table(statistics: Stats) -> str:
    """Lay out statistics. Tools spend nothing, so they have no columns for that."""
    by = statistics.by
    counted = "CALLS" if by in ("model", "tool") else "RUNS"
    rows = [[by.removeprefix("label:").upper(), counted, "FAILED", "TOKENS", "COST", "P50", "P95", "P99"]]
    rows += [[brief(row.key or "", 60) or "(none)", *_cells(row)] for row in statistics.rows]
    rows.append(["Total", *_cells(statistics.total)])
    if by == "tool":
        rows = [row[:3] + row[5:] for row in rows]
    return table(rows, right=range(1, 8))


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Line up cells under the first row's headings. The columns in `right` are aligned to that side."""
    columns = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    shown = [[printable(cell) for cell in row] for row in rows]
    widths = {index: max(cell_len(row[index]) for row in shown) for index in columns}
    return "\n".join(
        "  ".join(
            padded(row[index], widths[index], to_the_right=index in right) for index in columns
        ).rstrip()
        for row in shown
    )


def padded(text: str, width: int, *, to_the_right: bool = False) -> str:
    """Fill text up to a width on a terminal, where a Chinese character takes two cells and an accent none."""
    spaces = " " * (width - cell_len(text))
    return spaces + text if to_the_right else text + spaces


def on_one_line(name: str) -> str:
    """Give a name that cannot pass for two."""
    return name if is_printable(name) else ascii(name)


def _cells(row: StatsRow) -> list[str]:
    cost = dollars(row.known_cost)
    if row.cost is None:
        cost = f"over {cost}" if row.known_cost else "unknown"
    times = ["-" if time is None else duration(time) for time in row.latency_ms.values()]
    return [f"{row.runs:,}", f"{row.failures:,}", f"{row.tokens:,}", cost, *times]
