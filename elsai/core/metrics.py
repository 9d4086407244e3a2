"""The account of tokens, time and calls."""

from collections.abc import Mapping

import attrs
from attrs import define, field, frozen

from elsai.core.frozen import FrozenDict

USAGE_KEYS = ("inputTokens", "outputTokens", "totalTokens", "cacheReadInputTokens", "cacheWriteInputTokens")


@frozen
class ToolMetrics:
    """One tool's calls, how many gave an error result, and the time that they ran."""

    calls: int = 0
    errors: int = 0
    duration_ms: float = 0.0


@frozen
class Metrics:
    """A frozen account. `inputTokens` includes cached tokens, and `latencyMs` is time in model calls."""

    accumulated_usage: Mapping[str, int]
    accumulated_metrics: Mapping[str, float]
    turns: int
    retries: int
    tools: Mapping[str, ToolMetrics]


@define
class ToolTally:
    calls: int = 0
    errors: int = 0
    duration_ms: float = 0.0


@define
class Tally:
    """The running totals behind `Metrics`."""

    usage: dict[str, int] = field(factory=lambda: dict.fromkeys(USAGE_KEYS, 0))
    latency_ms: float = 0.0
    turns: int = 0
    retries: int = 0
    tools: dict[str, ToolTally] = field(factory=dict)

    def spend(self, usage: Mapping[str, int]) -> None:
        for key, count in usage.items():
            self.usage[key] = self.usage.get(key, 0) + count

    def count_calls(self, name: str, calls: int, errors: int, duration_ms: float) -> None:
        tool = self.tools.get(name) or self.tools.setdefault(name, ToolTally())
        tool.calls += calls
        tool.errors += errors
        tool.duration_ms += duration_ms

    def add(self, other: "Tally") -> None:
        self.spend(other.usage.copy())
        self.latency_ms += other.latency_ms
        self.turns += other.turns
        self.retries += other.retries
        for name, tool in other.tools.copy().items():
            self.count_calls(name, tool.calls, tool.errors, tool.duration_ms)


def metrics_of(*tallies: Tally) -> Metrics:
    total = Tally()
    for tally in tallies:
        total.add(tally)
    tools = FrozenDict({name: ToolMetrics(*attrs.astuple(tool)) for name, tool in total.tools.items()})
    latency = FrozenDict(latencyMs=round(total.latency_ms, 3))
    return Metrics(FrozenDict(total.usage), latency, total.turns, total.retries, tools)
