"""Waiting: when a log that can do nothing now goes on by itself, and with which event.

`decide` says only `Pause`. Every deadline is in the log, so whoever has the state knows when it is due, and
its passing is logged too, so a replay needs no clock.

A *timer* is a wait that only time can end: a sleep, or the backoff before another try. An *expiry* is the
deadline of a question or of a wait for a signal. Only a top-level log decides those, since orders go to it.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain

from elsai.core import events as e
from elsai.core.data.durations import in_words
from elsai.core.data.signals import Wake
from elsai.core.data.verdicts import Deny
from elsai.core.loop.signals import ending_by_a_signal
from elsai.core.loop.wait_index import NO_WAITS, Deadline, Opened, WaitIndex
from elsai.core.machine import RETRYING
from elsai.core.state import State


def due_at(state: State) -> datetime | None:
    """Give the moment at which a log that is only waiting goes on by itself. It may have passed.

    Give `None` if there is none, as when it has ended, or waits with no deadline for a person or a signal.
    """
    if not state.ending.is_broken_off and ending_by_a_signal(state.current, state.batch) is not None:
        return state.time
    return min(filter(None, [next_timer_at(state), next_expiry_at(state)]), default=None)


def needs_waking(state: State) -> bool:
    """Whether a time or a signal can make the log go on, with nobody there to resume it."""
    return state.batch.has_sleepers or _waits_of(state).expiring_questions > 0


def next_try_at(state: State) -> datetime | None:
    """Give the end of the first backoff, of a model call or a tool call."""
    if state.phase is RETRYING and not state.ending.is_broken_off:
        return state.retry.retry_at
    return _first_time(_waits_of(state).backoffs)


def next_timer_at(state: State) -> datetime | None:
    """Give the end of the first timer."""
    return next_try_at(state) if state.phase is RETRYING else _first_time(_waits_of(state).timers)


def next_expiry_at(state: State) -> datetime | None:
    """Give the first expiry."""
    return _first_time(_waits_of(state).expiries)


def has_come(moment: datetime | None, now: datetime) -> bool:
    """Whether there is such a moment, and it is not after `now`."""
    return moment is not None and moment <= now


def timer_event(state: State) -> e.Event:
    """Give the event that logs the end of the first timer."""
    if state.phase is RETRYING:
        return e.AfterRetryEvent()
    return _event_at(state, _waits_of(state).timers[0])


def expiry_event(state: State) -> e.Event:
    """Give the event that logs the first expiry."""
    return _event_at(state, _waits_of(state).expiries[0])


def events_for(state: State, wakes: tuple[Wake, ...]) -> list[e.AnswerEvent | e.WaitEndedEvent]:
    """Give the events that log what was decided outside the log.

    What is no longer open is passed over, and so is a wait whose signal the log holds already.
    """
    waits = (wait for wait in state.batch.waits() if wait.signal not in state.current.signals)
    opened: list[Opened] = [*state.batch.interrupts(), *waits]
    by_id = {each.id: each for each in opened}
    return [_event_for(by_id.pop(wake.id), wake) for wake in wakes if wake.id in by_id]


def with_signals_held(state: State, endings: Sequence[e.Event]) -> list[e.Event]:
    """Turn each ending by a signal back into a held signal, and leave the other endings as they are.

    This is for a workflow whose code has changed. Its waiting steps are about to be set aside, so the
    signal must stay for whichever wait the new code asks for.
    """
    waits = {wait.id: wait for wait in state.batch.waits()}
    others: list[e.Event] = []
    held: list[e.Event] = []
    for ending in endings:
        if isinstance(ending, e.WaitEndedEvent) and ending.by == "signal":
            wait = waits[ending.id]
            held.append(
                e.SignalReceivedEvent(name=str(wait.signal), value=ending.value, sent=wait.time, id=wait.id)
            )
        else:
            others.append(ending)
    return others + held  # the signals last, to share a commit with the event that sets the steps aside


def _event_at(state: State, deadline: Deadline) -> e.Event:
    call = state.batch.calls[deadline.call]
    opened: Iterable[Opened] = chain(call.interrupts, call.waits)
    return _event_for(next(each for each in opened if each.id == deadline.id), Wake(deadline.id))


def _event_for(opened: Opened, wake: Wake) -> e.AnswerEvent | e.WaitEndedEvent:
    """An expiry of a question is its answer, so whoever follows questions need know of nothing else."""
    call, tool_use = opened.call, opened.tool_use
    if isinstance(opened, e.InterruptEvent):
        deadline = "in time" if opened.expires is None else f"by {in_words(opened.expires)}"
        refusal = Deny(f"Nobody answered {deadline}.")
        return e.AnswerEvent(call=call, tool_use=tool_use, id=opened.id, answer=refusal, expired=True)
    if wake.content is None:
        return e.WaitEndedEvent(call=call, tool_use=tool_use, id=opened.id, by="time")
    value = wake.content["value"]
    return e.WaitEndedEvent(call=call, tool_use=tool_use, id=opened.id, by="signal", value=value)


def _waits_of(state: State) -> WaitIndex:
    """An invocation that is being closed waits for nothing."""
    waiting = state.batch.waiting
    return NO_WAITS if waiting is None or state.ending.is_broken_off else waiting


def _first_time(deadlines: list[Deadline]) -> datetime | None:
    return deadlines[0].time if deadlines else None
