"""The options of the loop."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import field, frozen

from elsai import runtime
from elsai.core.data.by_fields import ByFields
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.limits import lifts_turns, merge_limits
from elsai.core.data.options import check_count, check_switch, optional_list
from elsai.core.data.prices import Price
from elsai.core.data.retry import ModelRetryStrategy
from elsai.errors import ConfigError
from elsai.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor

if TYPE_CHECKING:
    from elsai.runtime import Budget


def _checked(limits: Mapping[str, float | None] | None) -> Mapping[str, float | None] | None:
    if limits is None:
        return None
    caps = merge_limits(limits)
    return FrozenDict(caps, turns=None) if lifts_turns(limits) else caps


def _checked_prices(prices: Mapping[str, Price] | None) -> Mapping[str, Price] | None:
    if prices is None:
        return None
    if not isinstance(prices, Mapping):
        raise ConfigError(f"prices must be a dict from model ids to Price(...), not {type(prices).__name__}.")
    for model_id, price in prices.items():
        if not (isinstance(model_id, str) and isinstance(price, Price)):
            raise ConfigError(
                f"The price of {model_id!r} must be Price(input=..., output=...), not {price!r:.60}."
            )
    return FrozenDict(prices)


def _checked_budgets(given: "Sequence[Budget] | None") -> "tuple[Budget, ...]":
    budgets = tuple(optional_list("budgets", given))
    for budget in budgets:
        if not isinstance(budget, runtime.Budget):
            raise ConfigError(f"Each of budgets must be Budget(cost=...), not {budget!r:.60}.")
    return budgets


@frozen(kw_only=True, eq=False, repr=False)
class AgentConfig(ByFields):
    """`retry_strategy=None` turns retries off. `prices` are by model id, and hold for sub-agents too.

    `limits` caps one invocation's turns, total_tokens, output_tokens, cost (in dollars) and seconds. Unless
    it sets `turns`, even to `None`, there are 500. `budgets` cap the cost of all sessions together.

    A result that is longer than `max_result_chars` reaches the model as its start and end, and `read_result`
    gives the rest. With `stream_unguarded`, a reply's pieces do not wait for the hooks that judge it.

    A limit of `None` lifts it. In a team, a member's own limits and budgets also hold while it answers.
    """

    retry_strategy: ModelRetryStrategy | None = ModelRetryStrategy()
    tool_executor: ConcurrentToolExecutor | SequentialToolExecutor = ConcurrentToolExecutor()
    limits: Mapping[str, float | None] | None = field(default=None, converter=_checked)
    budgets: "tuple[Budget, ...]" = field(default=(), converter=_checked_budgets)
    prices: Mapping[str, Price] | None = field(default=None, converter=_checked_prices)
    max_result_chars: int | None = None
    stream_unguarded: bool = False

    def __attrs_post_init__(self) -> None:
        if self.max_result_chars is not None:
            check_count("max_result_chars", self.max_result_chars)
        check_switch("stream_unguarded", self.stream_unguarded)
        if not isinstance(self.retry_strategy, ModelRetryStrategy | None):
            raise ConfigError(
                f"retry_strategy must be ModelRetryStrategy(...) or None, not {self.retry_strategy!r}."
            )
        if not isinstance(self.tool_executor, ConcurrentToolExecutor | SequentialToolExecutor):
            raise ConfigError(
                "tool_executor must be ConcurrentToolExecutor() or SequentialToolExecutor(), "
                f"not {self.tool_executor!r}."
            )
