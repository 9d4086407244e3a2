"""What tokens cost, and the uses of a service's own tools."""

from collections.abc import Mapping

import attrs
from attrs import frozen

from elsai.core.data.by_fields import ByFields
from elsai.core.data.metrics import DOLLAR_DIGITS
from elsai.errors import ConfigError

_LARGEST_PRICE = 1e12
_PER_MILLION = 1e6

SERVICE_TOOLS = {
    "webSearchRequests": "web_search",
    "fileSearchRequests": "file_search",
    "codeExecutionRequests": "code_execution",
    "imageGenerationRequests": "image_generation",
}
"""The keys of a usage that count a tool's billed uses, each with the field of `Price` for one use."""


@frozen(eq=False, repr=False)
class Price(ByFields):
    """Dollars for a million tokens, and for one use of each of the service's own tools.

    A cache price that is left out is the input price. A tool whose price is left out makes the cost unknown.

    It holds in any tier and region. The table of the `prices` extra has no price for `code_execution`, since
    services bill a container's time, nor for `image_generation`, nor for most searches on Vertex AI.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    web_search: float | None = None
    file_search: float | None = None
    code_execution: float | None = None
    image_generation: float | None = None

    def __attrs_post_init__(self) -> None:
        for name, dollars in attrs.asdict(self).items():
            is_left_out = dollars is None and name not in ("input", "output")
            if not (is_left_out or is_an_amount(dollars)):
                raise ConfigError(
                    f"The {name} price must be a number of dollars, 0 or more, not {dollars!r:.60}."
                )


def is_an_amount(dollars: object) -> bool:
    """Whether a value can be a price or a cost."""
    return (
        isinstance(dollars, int | float) and not isinstance(dollars, bool) and 0 <= dollars < _LARGEST_PRICE
    )


def cost_of(usage: Mapping[str, int], price: Price) -> float | None:
    """Give the dollars that a call costs, or `None` if it used a tool that has no price."""
    dollars = _cost_of_tokens(usage, price)
    for key, name in SERVICE_TOOLS.items():
        if uses := usage.get(key):
            dollars_per_use = getattr(price, name)
            if dollars_per_use is None:
                return None
            dollars += uses * dollars_per_use
    return round(dollars, DOLLAR_DIGITS)


def _cost_of_tokens(usage: Mapping[str, int], price: Price) -> float:
    """The input tokens include the cached ones."""
    read = usage.get("cacheReadInputTokens", 0)
    written = usage.get("cacheWriteInputTokens", 0)
    uncached = max(usage.get("inputTokens", 0) - read - written, 0)
    dollars = uncached * price.input + usage.get("outputTokens", 0) * price.output
    dollars += read * (price.input if price.cache_read is None else price.cache_read)
    dollars += written * (price.input if price.cache_write is None else price.cache_write)
    return dollars / _PER_MILLION
