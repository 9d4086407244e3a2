"""What a model call costs.

The service's own figure comes first, then the user's `prices`, and then the table of the `prices` extra.
"""

import math
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from elsai.core.data.frozen import to_json
from elsai.core.data.messages import transcript
from elsai.core.data.metrics import USAGE_KEYS
from elsai.core.data.model import Charge, ModelRequest
from elsai.core.data.prices import SERVICE_TOOLS, Price, cost_of
from elsai.errors import ConfigError
from elsai.models._model import members_of, model_name
from elsai.models._price_table import Listing, has_table, load_table

_HIGH_PRICE = Price(
    input=15, output=75, web_search=0.035, file_search=0.0025, code_execution=0.05, image_generation=0.25
)
"""For an estimate of what has no price."""
_DEAR_TOKENS = 2.5
"""How many times their standard price tokens are guessed to cost, in a tier or a cache that has none."""
_CHARACTERS_PER_TOKEN = 3
_FREE = Price(input=0, output=0)
_SOME_TOKENS = {"inputTokens": 1, "outputTokens": 1}


class Pricing:
    """Prices one run's calls, with the user's `prices` by model id."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self._rates: dict[tuple[int, str | None, str | None], Price | Listing | None] = {}

    def cost(self, model: object, usage: Mapping[str, int]) -> float | None:
        """Give the dollars for a usage on the standard terms, or `None` if they are unknown."""
        return self.cost_of_charge(model, Charge(usage))

    def cost_of_charge(self, model: object, charge: Charge, served_as: str | None = None) -> float | None:
        """Give the dollars for a call of this model, or for a part of one, or `None` if they are unknown.

        `served_as` is the service's name for the model, which says more than a deployment's does.
        """
        key = (id(model), served_as, charge.model_id)
        if key not in self._rates:
            self._rates[key] = self._rate_of(model, served_as, charge.model_id)
        rate = self._rates[key]
        if rate is None:
            return None
        has_no_counts = not (charge.usage.get("inputTokens") or charge.usage.get("outputTokens"))
        if has_no_counts:  # no call takes no tokens, so the service did not say
            return 0.0 if isinstance(rate, Price) and rate.input == rate.output == 0 else None
        return cost_of(charge.usage, rate) if isinstance(rate, Price) else rate.cost(charge)

    def estimate(self, model: object, charge: Charge) -> float:
        """Give a cost that is on the high side where it is not known, by a fallback's dearest member."""
        return max(self._estimate(member, charge) for member in members_of(model))

    def _estimate(self, model: object, charge: Charge) -> float:
        if (known := self.cost_of_charge(model, charge)) is not None:
            return known
        uses = {key: count for key, count in charge.usage.items() if key in SERVICE_TOOLS}
        tokens = {key: count for key, count in charge.usage.items() if key not in uses}
        return self._estimate_for_tokens(model, replace(charge, usage=tokens)) + _at_a_high_price(uses)

    def _estimate_for_tokens(self, model: object, charge: Charge) -> float:
        if (known := self.cost_of_charge(model, charge)) is not None:
            return known
        plain_tokens = {key: count for key, count in charge.usage.items() if key in USAGE_KEYS}
        standard = self.cost_of_charge(model, Charge(plain_tokens, charge.model_id))
        return _at_a_high_price(plain_tokens) if standard is None else standard * _DEAR_TOKENS

    def is_free(self, model: object) -> bool:
        """Whether a model's calls cost nothing, however many tokens they take."""
        return all(self.cost(member, {}) == 0 for member in members_of(model))

    def must_load_the_table(self, model: object) -> bool:
        """Whether pricing a call would load the table. Then `load_table` should come first, off the loop."""
        if load_table.cache_info().currsize:
            return False
        return any(_may_be_listed(each) and self._price_of(each, None) is None for each in members_of(model))

    def require_prices(self, models: Iterable[object]) -> None:
        """Refuse models whose calls a cost limit could not count."""
        for model in models:
            for member in members_of(model):
                if not getattr(member, "reports_cost", False) and self.cost(member, _SOME_TOKENS) is None:
                    raise _no_price_error(member)

    def _rate_of(
        self, model: object, served_as: str | None, other_model: str | None
    ) -> Price | Listing | None:
        """Where the service has had another model do the work, only that one's prices count."""
        if other_model is not None:
            return self._prices.get(other_model) or _listing_of(model, other_model)
        return self._price_of(model, served_as) or _listing_of(model, served_as, _model_id_of(model))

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


def _at_a_high_price(usage: Mapping[str, int]) -> float:
    dollars = cost_of(usage, _HIGH_PRICE)
    assert dollars is not None, "it has a price for every tool"
    return dollars


def _no_price_error(model: object) -> ConfigError:
    key = _model_id_of(model) or model_name(model)
    extra = "" if has_table() else ", or install the 'prices' extra"
    return ConfigError(
        f"A cost limit or a budget needs a price for {model_name(model)}. "
        f"Pass AgentConfig(prices={{{key!r}: Price(input=..., output=...)}}), or `prices` in a file{extra}."
    )


def _model_id_of(model: object) -> str | None:
    model_id = getattr(model, "model_id", None)
    return model_id if isinstance(model_id, str) else None


def _may_be_listed(model: object) -> bool:
    return _model_id_of(model) not in (None, "scripted") and has_table()


def _listing_of(model: object, *names: str | None) -> Listing | None:
    """Look for the first of these names among the models of this one's provider."""
    if not _may_be_listed(model):
        return None
    provider = model_name(model).partition(":")[0] if hasattr(model, "log_name") else None
    return Listing.find(provider, [name for name in names if name])
