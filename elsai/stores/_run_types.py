"""What a search of runs gives, and what a count of them does."""

from collections.abc import Mapping
from datetime import datetime

from attrs import field, frozen


@frozen(kw_only=True)
class RunInfo:
    """One invocation. `status` is its stop reason, or while it is unfinished, its log's status.

    `seconds` leave out pauses and downtime. `tokens` and `cost` include its sub-agents', and nothing that a
    fork has copied. `cost` is `None` if a model call had no price. `labels` are its log's as they are now,
    and `score` is its lowest feedback.
    """

    session_id: str
    invocation: int
    agent: str | None
    status: str
    started: datetime
    seconds: float
    turns: int
    tokens: int
    cost: float | None
    labels: Mapping[str, str] = field(hash=False)
    score: float | None


@frozen(kw_only=True)
class StatsRow:
    """The figures of some runs, or by model or tool, of some calls. `key` is `None` if they have none.

    `cost` is `None` if a model call had no price, and `known_cost` is that of the others. `latency_ms` has
    "p50", "p95" and "p99", of those that have ended.
    """

    key: str | None
    runs: int
    failures: int
    tokens: int
    cost: float | None
    known_cost: float
    latency_ms: Mapping[str, float | None] = field(hash=False)


@frozen(kw_only=True)
class Stats:
    """A table with a row for each value of what it is `by`. Days are in order, and others by most runs."""

    by: str
    rows: tuple[StatsRow, ...]
    total: StatsRow
