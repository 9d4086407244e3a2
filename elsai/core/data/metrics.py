"""The account of tokens, time and calls."""

from collections.abc import Mapping

from attrs import frozen
from msgspec import Struct, field

from elsai.core.data.by_fields import ByFields
from elsai.core.data.frozen import FrozenDict

USAGE_KEYS = ("inputTokens", "outputTokens", "totalTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
DOLLAR_DIGITS = 10  # sums are rounded, so that ten calls of 0.1 reach a limit of 1


@frozen(eq=False, repr=False)
class ToolMetrics(ByFields):
    """One tool's calls, how many gave an error result, and the time that they ran."""

    calls: int = 0
    errors: int = 0
    duration_ms: float = 0.0


@frozen(eq=False, repr=False)
class ModelMetrics(ByFields):
    """One model's calls, their tokens, and their cost in dollars, which is `None` if any of it is unknown."""

    calls: int
    usage: Mapping[str, int]
    cost: float | None


@frozen(eq=False, repr=False)
class Metrics(ByFields):
    """A frozen account. `inputTokens` includes cached tokens, and `latencyMs` is time in model calls.

    `cost` is in dollars, and `None` if any model call's is unknown. Like tokens, it includes sub-agents.
    """

    accumulated_usage: Mapping[str, int]
    accumulated_metrics: Mapping[str, float]
    turns: int
    retries: int
    tools: Mapping[str, ToolMetrics]
    cost: float | None = None
    by_model: Mapping[str, ModelMetrics] = FrozenDict()


class ToolTally(Struct, gc=False):
    """The running totals behind `ToolMetrics`."""

    calls: int = 0
    errors: int = 0
    duration_ms: float = 0.0


class ModelTally(Struct, gc=False):
    """The running totals behind `ModelMetrics`."""

    calls: int = 0
    usage: dict[str, int] = field(default_factory=dict)
    cost: float | None = 0.0


class Tally(Struct, gc=False):
    """The running totals behind `Metrics`."""

    latency_ms: float = 0.0
    turns: int = 0
    retries: int = 0
    tools: dict[str, ToolTally] = field(default_factory=dict)
    models: dict[str, ModelTally] = field(default_factory=dict)
    charged: float = 0.0
    """The dollars that count against a cost limit: the known costs, and estimates for the others."""

    def spend(self, model_id: str, calls: int, usage: Mapping[str, int], cost: float | None) -> None:
        """Add calls of one model."""
        model = self.models.get(model_id)
        if model is None:
            model = self.models[model_id] = ModelTally()
        model.calls += calls
        model.cost = add_costs(model.cost, cost)
        for key, count in usage.items():
            model.usage[key] = model.usage.get(key, 0) + count

    def charge(self, dollars: float) -> None:
        """Count dollars against a cost limit."""
        self.charged = round(self.charged + dollars, DOLLAR_DIGITS)

    @property
    def usage(self) -> dict[str, int]:
        """The tokens of all the calls."""
        total = dict.fromkeys(USAGE_KEYS, 0)
        for model in self.models.copy().values():
            for key, count in model.usage.copy().items():
                total[key] = total.get(key, 0) + count
        return total

    @property
    def cost(self) -> float | None:
        """The dollars that all the calls cost, or `None` if any of that is unknown."""
        total: float | None = 0.0
        for model in self.models.copy().values():
            total = add_costs(total, model.cost)
        return total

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
        for model_id, model in other.models.copy().items():
            self.spend(model_id, model.calls, model.usage.copy(), model.cost)
        self.charge(other.charged)
        self.latency_ms += other.latency_ms
        self.turns += other.turns
        self.retries += other.retries
        for name, tool in other.tools.copy().items():
            self.count_calls(name, tool.calls, tool.errors, tool.duration_ms)


def add_costs(one: float | None, other: float | None) -> float | None:
    """Add dollars. If either amount is unknown, so is the sum."""
    return None if one is None or other is None else round(one + other, DOLLAR_DIGITS)


def metrics_of(*tallies: Tally) -> Metrics:
    """Add tallies up, and freeze the sum."""
    total = Tally()
    for tally in tallies:
        total.add(tally)
    tools = {
        name: ToolMetrics(tool.calls, tool.errors, tool.duration_ms) for name, tool in total.tools.items()
    }
    latency = FrozenDict(latencyMs=round(total.latency_ms, 3))
    no_tokens = dict.fromkeys(USAGE_KEYS, 0)
    models = {
        model_id: ModelMetrics(model.calls, FrozenDict(no_tokens | model.usage), model.cost)
        for model_id, model in total.models.items()
    }
    usage = FrozenDict(total.usage)
    return Metrics(
        usage, latency, total.turns, total.retries, FrozenDict(tools), total.cost, FrozenDict(models)
    )
