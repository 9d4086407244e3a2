"""Refusing a cost limit or a budget that could not be kept, since a model under it has no price."""

from collections.abc import Mapping

from elsai.core.data.prices import Price
from elsai.models._pricing import Pricing
from elsai.runtime.definition.agent import AgentDefinition


def require_prices(
    definition: AgentDefinition,
    inherited: Mapping[str, Price],
    *,
    is_limited: bool,
    with_budgets: bool = False,
) -> None:
    """Refuse a model with no price under any cost limit, the agent's or a helper's. This can block."""
    prices = {**inherited, **definition.prices}
    is_limited = is_limited or (with_budgets and bool(definition.budgets))
    if is_limited and definition.workflow is None:
        Pricing(prices).require_prices(definition.model_for(summary=summary) for summary in (False, True))
    for helper in definition.helpers():
        is_helper_limited = is_limited or "cost" in helper.limits
        require_prices(helper, prices, is_limited=is_helper_limited, with_budgets=with_budgets)
