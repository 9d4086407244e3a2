"""What a log, or a stretch of one, has used."""

from attrs import frozen

from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.core.result import total_metrics
from elsai.core.state import State


@frozen
class Totals:
    """Sub-agents count too. `cost` is in dollars, and `None` if a model call had no price."""

    turns: int = 0
    tool_calls: int = 0
    retries: int = 0
    tokens: int = 0
    cost: float | None = 0.0

    @classmethod
    def of(cls, state: State) -> "Totals":
        """Give those of a log up to this state."""
        metrics = total_metrics(state)
        tool_calls = sum(tool.calls for tool in metrics.tools.values())
        tokens = metrics.accumulated_usage["totalTokens"]
        return cls(metrics.turns, tool_calls, metrics.retries, tokens, metrics.cost)

    def since(self, earlier: "Totals") -> "Totals":
        """Give what was added to those. So a fork is not charged for what it has copied."""
        cost = None
        if self.cost is not None and earlier.cost is not None:
            cost = round(self.cost - earlier.cost, DOLLAR_DIGITS)
        return Totals(
            self.turns - earlier.turns,
            self.tool_calls - earlier.tool_calls,
            self.retries - earlier.retries,
            self.tokens - earlier.tokens,
            cost,
        )
