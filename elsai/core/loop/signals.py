"""Signals: each is logged when it comes, and held until a wait takes it.

A wait takes the first signal of its name, unless that was sent after the wait's deadline. Both times are in
the log, so it does not matter how late the run gets to look.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.signals import HeldSignal
from elsai.core.loop.batch import Batch
from elsai.core.loop.common import CommonState, Invocation
from elsai.core.loop.wait_index import NO_WAITS
from elsai.core.machine import DONE


def on_signal_received(state: CommonState, event: e.SignalReceivedEvent) -> None:
    """Hold a signal, unless it has come too late for its invocation."""
    if event.unused:
        return
    if state.phase is DONE:
        raise ValueError("no invocation is under way")
    held = HeldSignal(event.seq, event.sent, FrozenDict(value=event.value))
    state.current.signals.setdefault(event.name, []).append(held)


def take_signal(current: Invocation, name: str | None, received: int) -> None:
    """Forget the first signal of this name, which a wait has taken."""
    if name is None or name not in current.signals or current.signals[name][0].seq != received:
        raise ValueError(f"event {received} is not the first signal that it waits for")
    del current.signals[name][0]
    if not current.signals[name]:
        del current.signals[name]


def waits_that_would_take(batch: Batch, name: str, sent: datetime) -> Iterator[e.WaitStartedEvent]:
    """Give the open waits that a signal sent at this time would be in time for, in their turn."""
    listeners = (batch.waiting or NO_WAITS).listeners.get(name, ())
    return (each.wait for each in listeners if each.wait.until is None or sent < each.wait.until)


def ending_by_a_signal(current: Invocation, batch: Batch) -> e.WaitEndedEvent | None:
    """Give the event in which a wait takes a signal, if any can."""
    listeners = (batch.waiting or NO_WAITS).listeners
    if not listeners:
        return None
    for name in filter(listeners.__contains__, current.signals):
        held = current.signals[name][0]
        for wait in waits_that_would_take(batch, name, held.sent):
            return e.WaitEndedEvent(
                call=wait.call,
                tool_use=wait.tool_use,
                id=wait.id,
                by="signal",
                value=held.content["value"],
                received=held.seq,
            )
    return None


def with_unused_signals(current: Invocation, ending: e.AfterInvocationEvent) -> e.AfterInvocationEvent:
    """Have an invocation's last event name the signals that no wait has taken."""
    if not current.signals:
        return ending
    names = (name for name, held in current.signals.items() for _ in held)
    return replace(ending, unused_signals=tuple(names))
