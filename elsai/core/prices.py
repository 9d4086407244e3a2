"""What tokens cost."""

from collections.abc import Mapping

import attrs
from attrs import frozen

from elsai.core.metrics import DOLLAR_DIGITS
from elsai.errors import ConfigError

_LARGEST_PRICE = 1e12
_PER_MILLION = 1e6


@frozen
class Price:
    """Dollars for a million tokens. A cache price that is left out is the input price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __attrs_post_init__(self) -> None:
        for name, dollars in attrs.asdict(self).items():
            is_left_out = dollars is None and name.startswith("cache")
            if not (is_left_out or is_an_amount(dollars)):
                raise ConfigError(
                    f"The {name} price must be a number of dollars, 0 or more, not {dollars!r:.60}."
                )


def is_an_amount(dollars: object) -> bool:
    """Whether a value can be a price or a cost."""
    return (
        isinstance(dollars, int | float) and not isinstance(dollars, bool) and 0 <= dollars < _LARGEST_PRICE
    )


def cost_of(usage: Mapping[str, int], price: Price) -> float:
    """Give the dollars that a call's tokens cost. Its input tokens include the cached ones."""
    read = usage.get("cacheReadInputTokens", 0)
    written = usage.get("cacheWriteInputTokens", 0)
    uncached = max(usage.get("inputTokens", 0) - read - written, 0)
    dollars = uncached * price.input + usage.get("outputTokens", 0) * price.output
    dollars += read * (price.input if price.cache_read is None else price.cache_read)
    dollars += written * (price.input if price.cache_write is None else price.cache_write)
    return round(dollars / _PER_MILLION, DOLLAR_DIGITS)
