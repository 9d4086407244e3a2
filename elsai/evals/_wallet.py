"""The money that all the trials, judges and simulated users of one eval draw on."""

from typing import Any

from elsai.agent._agent import Agent, session_of
from elsai.core.data.limits import is_valid_cap
from elsai.core.data.metrics import DOLLAR_DIGITS, Tally
from elsai.errors import ConfigError
from elsai.runtime import CallsInFlight, require_prices


class Wallet:
    """What one eval has spent. No model call begins once that is `max_cost`.

    If it `is_strict`, none begins that might take it past `max_cost`. Nor may calls use what is `kept_back`.
    """

    def __init__(self, max_cost: float | None, *, is_strict: bool = False) -> None:
        if max_cost is not None and not is_valid_cap("cost", max_cost):
            raise ConfigError(f"max_cost must be a positive number of dollars, not {max_cost!r:.60}.")
        self.max_cost = max_cost
        self.is_strict = is_strict
        self.kept_back = 0.0
        self.most_for_a_call = 0.0
        """The most that a strict one has had to have left, for a call to begin."""
        self.tally = Tally()
        self.calls = CallsInFlight()

    @property
    def is_empty(self) -> bool:
        """Whether no more model calls may begin."""
        return self.left <= 0

    @property
    def left(self) -> float:
        """The dollars that may yet be spent."""
        if self.max_cost is None:
            return float("inf")
        return round(self.max_cost - self.kept_back - self.tally.charged, DOLLAR_DIGITS)

    def require_usable(self, agent: Agent[Any]) -> None:
        """Refuse an agent that no trial could run, or whose cost could not be limited. This can block."""
        if not isinstance(agent, Agent):
            raise ConfigError(f"Expected an Agent, not {agent!r:.60}.")
        session = session_of(agent)
        session.team()
        if session.definition.workflow is None:
            session.definition.model_for(summary=False)
        require_prices(session.definition, {}, is_limited=self.max_cost is not None)
