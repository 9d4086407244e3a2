"""The account of tokens, time and calls."""

from collections.abc import Mapping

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
    """The running totals behind `ToolMetrics`."""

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
        """Add token counts."""
        for key, count in usage.items():
            self.usage[key] = self.usage.get(key, 0) + count

    def count_calls(self, name: str, calls: int, errors: int, duration_ms: float) -> None:
        """Add to one tool's totals."""
        if name not in self.tools:
            self.tools[name] = ToolTally()
        tool = self.tools[name]
        tool.calls += calls
        tool.errors += errors
        tool.duration_ms += duration_ms

    def add(self, other: "Tally") -> None:
        """Add another tally. Its dicts are copied first, since another thread may be running its log."""
        self.spend(other.usage.copy())
        self.latency_ms += other.latency_ms
        self.turns += other.turns
        self.retries += other.retries
        for name, tool in other.tools.copy().items():
            self.count_calls(name, tool.calls, tool.errors, tool.duration_ms)


def metrics_of(*tallies: Tally) -> Metrics:
    """Add tallies up, and freeze the sum."""
    total = Tally()
    for tally in tallies:
        total.add(tally)
    tools = {
        name: ToolMetrics(tool.calls, tool.errors, tool.duration_ms) for name, tool in total.tools.items()
    }
    latency = FrozenDict(latencyMs=round(total.latency_ms, 3))
    return Metrics(FrozenDict(total.usage), latency, total.turns, total.retries, FrozenDict(tools))
