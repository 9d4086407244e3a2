"""The money that all the trials, judges and simulated users of one eval draw on."""

import math
from typing import Any

from elsai.agent._agent import Agent, session_of
from elsai.core.data.limits import is_valid_cap
from elsai.core.data.metrics import DOLLAR_DIGITS, Tally
from elsai.errors import ConfigError
from elsai.runtime import CallsInFlight, Reservation, Room, require_prices


class Wallet:
    """What one eval has spent. No model call begins once that is `max_cost`.

    If it `is_strict`, none begins unless there is enough left for the worst that any call so far might have
    cost. Nor may calls use what is `kept_back`.
    """

    def __init__(self, max_cost: float | None, *, is_strict: bool = False) -> None:
        if max_cost is not None and not is_valid_cap("cost", max_cost):
            raise ConfigError(f"max_cost must be a positive number of dollars, not {max_cost!r:.60}.")
        self.max_cost = max_cost
        self.kept_back = 0.0
        self.worst_call = 0.0
        self.has_refused = False
        self.tally = Tally()
        self.room = Room(CallsInFlight(at_worst=is_strict), lambda: {"cost": self._left()})
        self._is_strict = is_strict

    @property
    def is_empty(self) -> bool:
        """Whether no more model calls may begin."""
        return self._left() <= 0

    def admits_a_call(self) -> bool:
        """Say whether a model call may begin, and if not, remember that it `has_refused`."""
        self.has_refused |= self.is_empty
        return not self.is_empty

    def make_room_for(self, call: Reservation) -> None:
        """Hear of a call that is about to ask."""
        if self._is_strict:
            self.worst_call = max(self.worst_call, self.room.calls.estimate_of(call)["cost"])

    def _left(self) -> float:
        if self.max_cost is None:
            return math.inf
        return round(self.max_cost - self.kept_back - self.worst_call - self.tally.charged, DOLLAR_DIGITS)

    def require_usable(self, agent: Agent[Any]) -> None:
        """Refuse an agent that no trial could run, or whose cost could not be limited. This can block."""
        if not isinstance(agent, Agent):
            raise ConfigError(f"Expected an Agent, not {agent!r:.60}.")
        session = session_of(agent)
        session.team()
        if session.definition.workflow is None:
            session.definition.model_for(summary=False)
        require_prices(session.definition, {}, is_limited=self.max_cost is not None)
