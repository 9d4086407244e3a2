"""What an optimization must remember through a kill, beside the logs of its trials. All of it blocks."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from elsai.agent._agent import Agent, session_of
from elsai.core import events as e
from elsai.core.child_names import last_fork_of
from elsai.core.data.model import ModelRequest
from elsai.evals._trials import Eval
from elsai.models._pricing import Pricing
from elsai.runtime.meters.in_flight import Reservation, dollars_in
from elsai.stores._query.trials import EVAL_RUN


class Choice(NamedTuple):
    """The prompt that a search has ended with, the labels of its origin, and how the search went."""

    prompt: str
    origin: dict[str, str]
    account: str


class Journal:
    """Logs with no run, whose states have what was spent, and the prompt that was chosen for the test."""

    def __init__(self, agent: Agent[Any], eval_: Eval) -> None:
        self._agent = agent
        self._eval = eval_
        self._spending = _log_of(eval_)

    def open(self) -> None:
        """Charge the wallet what earlier tries have spent, and write that down.

        That comes before any trial which they left unfinished is erased, with the record of its cost.
        """
        totals = [each for each in self._spending.log if isinstance(each, e.StateChangedEvent)]
        if totals:
            self._eval.wallet.tally.charge(totals[-1].changes["spent"] + self._spent_since(totals[-1].time))
        self.note_spending()

    def note_spending(self) -> None:
        """Write down what the wallet has been charged. No model call may be under way."""
        self._spending.state.set("spent", self._eval.wallet.tally.charged)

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

    def _events(self) -> Iterator[e.Event]:
        store = self._eval.store
        for info in store.find(labels={EVAL_RUN: self._eval.labels[EVAL_RUN]}, children=True):
            events = list(store.read(info.session_id))
            yield from events[last_fork_of(events) :]

    def _cost_of_a_long_reply(self) -> float:
        definition = session_of(self._agent).definition
        call = Reservation((), definition.model.get(), ModelRequest([], None, ()), Pricing(definition.prices))
        return call.estimate(largest={"cost": 0})["cost"]

    def choice(self) -> Choice | None:
        """Give what `choose` was given, if the search has got that far."""
        found = _log_of(self._eval.part("choice")).state.get("choice")
        return None if found is None else Choice(**found)

    def choose(self, choice: Choice) -> None:
        """End the search for good. If a resume could search on, it could take the test until it passed."""
        _log_of(self._eval.part("choice", choice.origin)).state.set("choice", choice._asdict())


def _log_of(eval_: Eval) -> Agent[Any]:
    return Agent(store=eval_.store, session_id=eval_.prefix, labels=eval_.labels)
