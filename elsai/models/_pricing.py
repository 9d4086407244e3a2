"""What a model call costs.

The service's own figure comes first, then the user's `prices`, and then the table of the `prices` extra.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from elsai.core.frozen import to_json
from elsai.core.messages import transcript
from elsai.core.metrics import DOLLAR_DIGITS
from elsai.core.model import ModelRequest
from elsai.core.prices import Price, cost_of
from elsai.errors import ConfigError
from elsai.models._model import members_of, model_name

_HIGH_PRICE = Price(input=15, output=75)  # for an estimate, when a model has no price but its own reports
_CHARACTERS_PER_TOKEN = 3
_FREE = Price(input=0, output=0)
_SOME_TOKENS = {"inputTokens": 1, "outputTokens": 1}
# The table's names for providers, where they are not elsai's.
_TABLE_PROVIDERS = {
    "bedrock": "aws",
    "gemini": "google",
    "openai-responses": "openai",
    "azure-responses": "azure",
}


class _Listing(NamedTuple):
    """Where a model is in the table."""

    provider: str | None
    name: str


class Pricing:
    """Prices one run's calls, with the user's `prices` by model id."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self._rates: dict[tuple[int, str | None], Price | _Listing | None] = {}  # by `id(model)`
        self._models_seen: set[int] = set()

    def cost(self, model: object, usage: Mapping[str, int], served_as: str | None = None) -> float | None:
        """Give the dollars for one model's tokens, or `None` if they are unknown.

        `served_as` is the service's name for the model, which says more than a deployment's does.
        """
        key = (id(model), served_as)
        if key not in self._rates:
            self._rates[key] = self._price_of(model, served_as) or _listing_of(model, served_as)
        rate = self._rates[key]
        if rate is None:
            return None
        has_no_counts = not (usage.get("inputTokens") or usage.get("outputTokens"))
        if has_no_counts:  # no call takes no tokens, so the service did not say
            return 0.0 if isinstance(rate, Price) and rate.input == rate.output == 0 else None
        return cost_of(usage, rate) if isinstance(rate, Price) else _cost_from_table(rate, usage)

    def estimate(self, model: object, usage: Mapping[str, int]) -> float:
        """Give a cost for guessed tokens, by the dearest of a fallback's members."""
        costs = [self.cost(member, usage) for member in members_of(model)]
        return max(cost_of(usage, _HIGH_PRICE) if cost is None else cost for cost in costs)

    def is_free(self, model: object) -> bool:
        """Whether a model's calls cost nothing, however many tokens they take."""
        return all(self.cost(member, {}) == 0 for member in members_of(model))

    def must_load_the_table(self, model: object) -> bool:
        """Whether pricing a call would load the table. Then `load_table` should come first, off the loop."""
        if id(model) in self._models_seen:
            return False
        self._models_seen.add(id(model))
        if load_table.cache_info().currsize:
            return False
        return any(_may_be_listed(each) and self._price_of(each, None) is None for each in members_of(model))

    def require_prices(self, models: Iterable[object]) -> None:
        """Refuse models whose calls a cost limit could not count."""
        for model in models:
            for member in members_of(model):
                if not getattr(member, "reports_cost", False) and self.cost(member, _SOME_TOKENS) is None:
                    raise _no_price_error(member)

    def _price_of(self, model: object, served_as: str | None) -> Price | None:
        name = model_name(model)
        if self._prices:
            for key in (_model_id_of(model), name, served_as):
                if key is not None and key in self._prices:
                    return self._prices[key]
        is_local = name.partition(":")[0] == "local" and hasattr(model, "log_name")
        return _FREE if is_local else None


def guess_usage(request: ModelRequest, output_characters: int) -> dict[str, int]:
    """Guess the tokens of a call that did not say, on the high side."""
    tools = [[tool.name, tool.description, tool.input_schema] for tool in request.tools]
    characters = len(transcript(request.messages)) + len(request.system_prompt or "") + len(to_json(tools))
    return {
        "inputTokens": math.ceil(characters / _CHARACTERS_PER_TOKEN),
        "outputTokens": math.ceil(output_characters / _CHARACTERS_PER_TOKEN),
    }


def _no_price_error(model: object) -> ConfigError:
    key = _model_id_of(model) or model_name(model)
    extra = "" if has_table() else ", or install the 'prices' extra"
    return ConfigError(
        f"A cost limit needs a price for {model_name(model)}. "
        f"Pass AgentConfig(prices={{{key!r}: Price(input=..., output=...)}}), or `prices` in a file{extra}."
    )


def _model_id_of(model: object) -> str | None:
    model_id = getattr(model, "model_id", None)
    return model_id if isinstance(model_id, str) else None


@cache
def has_table() -> bool:
    """Whether the `prices` extra is installed."""
    return find_spec("genai_prices") is not None


@cache
def load_table() -> Any:
    """Import the table, and have it read its data. This blocks for a third of a second."""
    import genai_prices

    with suppress(LookupError):
        genai_prices.calc_price(genai_prices.Usage(input_tokens=1), "")
    return genai_prices


def _may_be_listed(model: object) -> bool:
    return _model_id_of(model) not in (None, "scripted") and has_table()


def _listing_of(model: object, served_as: str | None) -> _Listing | None:
    if not _may_be_listed(model):
        return None
    provider = model_name(model).partition(":")[0] if hasattr(model, "log_name") else None
    provider = _TABLE_PROVIDERS.get(provider or "", provider)
    names = filter(None, [served_as, _model_id_of(model)])
    return next((_Listing(provider, name) for name in names if _is_in_table(provider, name)), None)


def _cost_from_table(listing: _Listing, usage: Mapping[str, int]) -> float | None:
    table = load_table()
    try:
        tokens = table.Usage(
            input_tokens=usage.get("inputTokens", 0),
            output_tokens=usage.get("outputTokens", 0),
            cache_read_tokens=usage.get("cacheReadInputTokens"),
            cache_write_tokens=usage.get("cacheWriteInputTokens"),
        )
        price = table.calc_price(tokens, listing.name, provider_id=listing.provider)
    except ValueError:  # the counts do not add up
        return None
    return round(float(price.total_price), DOLLAR_DIGITS)


@lru_cache(maxsize=256)
def _is_in_table(provider: str | None, name: str) -> bool:
    table = load_table()
    try:
        table.calc_price(table.Usage(input_tokens=1), name, provider_id=provider)
    except LookupError:
        return False
    return True
