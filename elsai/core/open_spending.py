"""What the sub-agents of open tool calls had spent when they last paused or were suspended.

A sub-agent's spending joins its caller's account when its call ends. Until then, results and listings add it
from here.
"""

from typing import TypeAlias

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.child_names import call_key_in
from elsai.core.data.metrics import Tally
from elsai.core.data.model import ModelSpend

InterimSpending: TypeAlias = (
    e.InterruptEvent | e.WaitStartedEvent | e.SubAgentPausedEvent | e.SubAgentSuspendedEvent
)
"""The events that can say what a sub-agent has spent so far."""


class Change(Struct, frozen=True):
    """What an event has done to it, for whoever keeps a running total."""

    added: tuple[ModelSpend, ...] = ()
    removed: tuple[ModelSpend, ...] = ()


_NO_CHANGE = Change()


class OpenSpending(Struct, gc=False):
    """It needs no fold, so that a log's summary can keep it too."""

    by_call: dict[str, tuple[ModelSpend, ...]] = field(default_factory=dict)
    """By each call's idempotency key, which stays the same in another batch and in a fork."""

    def take(self, event: e.Event) -> Change:
        """Keep the latest figure for each call, until an event counts all that its sub-agent has spent."""
        if isinstance(event, InterimSpending) and event.child is not None and event.spend:
            removed = self.by_call.get(call_key_in(event.child), ())
            self.by_call[call_key_in(event.child)] = event.spend
            return Change(event.spend, removed)
        match event:
            case e.AnswerEvent(child=str(log)) | e.AfterToolCallEvent(child=str(log)):
                return Change(removed=self.by_call.pop(call_key_in(log), ()))
            case e.AfterInvocationEvent() if self.by_call:
                removed = tuple(spend for spends in self.by_call.values() for spend in spends)
                self.by_call.clear()
                return Change(removed=removed)
        return _NO_CHANGE

    def tally(self) -> Tally:
        """Add it up. The dict is copied first, since another thread may be running its log."""
        tally = Tally()
        for spends in self.by_call.copy().values():
            for spend in spends:
                tally.spend(spend.model_id, spend.calls, spend.usage, spend.cost)
        return tally
