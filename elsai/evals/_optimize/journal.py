"""What an optimization must remember through a kill, beside the logs of its trials. All of it blocks."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from elsai.agent import Agent
from elsai.agent._agent import session_of
from elsai.core import events as e
from elsai.core.child_names import last_fork_of
from elsai.core.data.model import ModelRequest
from elsai.evals._trials import EvalName
from elsai.models._pricing import Pricing
from elsai.runtime.meters.in_flight import CallsInFlight, Reservation, dollars_in
from elsai.stores import Store
from elsai.stores._query.trials import EVAL_RUN


class Journal:
    """A log with no run, whose state has what was spent, and the prompt that was chosen for the test."""

    def __init__(self, agent: Agent[Any], store: Store, name: EvalName) -> None:
        self._agent = agent
        self._store = store
        self._run = name.labels[EVAL_RUN]
        self._log: Agent[Any] = Agent(store=store, session_id=name.prefix, labels=name.labels)

    def open(self) -> float:
        """Give the dollars that earlier tries have spent, and write them down.

        That comes before any trial which they left unfinished is erased, with the record of its cost.
        """
        totals = [
            each
            for each in self._log.log
            if isinstance(each, e.StateChangedEvent) and "spent" in each.changes
        ]
        spent = 0.0
        if totals:
            spent = totals[-1].changes["spent"]["dollars"] + self._spent_since(totals[-1].time)
        self._log.state.set("spent", {"dollars": spent, "tries": len(totals)})
        return spent

    def _spent_since(self, since: datetime) -> float:
        """A call that a kill has cut off may have been billed, so it counts as the costliest other."""
        spent = costliest = 0.0
        cut_off = 0
        for event in self._events():
            is_new = event.time > since
            if isinstance(event, e.BeforeModelCallEvent):
                cut_off += is_new
            elif isinstance(event, e.AfterModelCallEvent):
                costliest = max(costliest, dollars_in(event))
                if is_new:
                    cut_off -= 1
                    spent += dollars_in(event)
        if cut_off <= 0:
            return spent
        return spent + cut_off * (costliest or self._cost_of_a_long_reply())

    def _cost_of_a_long_reply(self) -> float:
        definition = session_of(self._agent).definition
        call = Reservation((), definition.model.get(), ModelRequest([], None, ()), Pricing(definition.prices))
        return call.dollars_it_may_take(CallsInFlight())

    def _events(self) -> Iterator[e.Event]:
        for info in self._store.find(labels={EVAL_RUN: self._run}, children=True):
            events = list(self._store.read(info.session_id))
            yield from events[last_fork_of(events) :]

    def choice(self) -> dict[str, Any] | None:
        """Give what `choose` was given, if the search has got that far."""
        found: dict[str, Any] | None = self._log.state.get("choice")
        return found

    def choose(self, choice: dict[str, Any]) -> None:
        """End the search for good. If a resume could search on, it could try the test until it passed."""
        self._log.state.set("choice", choice)
