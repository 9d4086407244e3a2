"""A log as it stood at one event."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs
from attrs import frozen

from elsai._concurrency.loops import run_sync
from elsai.core.data.frozen import FrozenList
from elsai.core.data.metrics import Metrics
from elsai.core.data.model import ModelRequest
from elsai.core.events import BeforeModelCallEvent, Event, Phase, VerdictEvent, type_name
from elsai.core.evolve import evolve, fold
from elsai.core.interrupt import Interrupt
from elsai.core.request import request_of
from elsai.core.result import AgentResult, interrupts_of, is_sleeping, result_of, total_metrics
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.hooks._registry import describe
from elsai.replay._read import Log, events_of
from elsai.runtime import Subscribers


@frozen
class Snapshot:
    """What a log adds up to. `result` is the latest invocation's, and `None` while that is under way."""

    seq: int
    phase: Phase
    messages: list[dict[str, Any]]
    state: Mapping[str, Any]
    metrics: Metrics
    interrupts: tuple[Interrupt, ...]
    result: AgentResult[Any] | None


def replay(log: Log, until: int | None = None, subscribers: Iterable[Callable[[Any], Any]] = ()) -> Snapshot:
    """Rebuild the state after the event `until`, showing each event to `subscribers`. Nothing is run."""
    events = events_of(log)
    if until is not None:
        events = events[: _checked(until, events, least=0)]
    state = fold(events)
    if described := [describe(subscriber, None) for subscriber in subscribers]:
        run_sync(lambda: _publish(Subscribers(described), events))
    has_result = state.invocation > 0 and (
        state.phase is Phase.DONE or state.batch.has_questions or is_sleeping(state)
    )
    return Snapshot(
        state.seq,
        state.phase,
        FrozenList(state.messages),
        state.user_state,
        total_metrics(state),
        interrupts_of(state),
        result_of(state) if has_result else None,
    )


def request_at(log: Log, seq: int) -> ModelRequest:
    """Give the exact request that was sent for the `BeforeModelCallEvent` with this `seq`."""
    events = events_of(log)
    event = events[_checked(seq, events, least=1) - 1]
    if not isinstance(event, BeforeModelCallEvent):
        calls = [other.seq for other in events if isinstance(other, BeforeModelCallEvent)]
        nearest = f" The nearest is event {min(calls, key=lambda call: abs(call - seq))}." if calls else ""
        raise ConfigError(f"Event {seq} is a {type_name(event)}, not a BeforeModelCallEvent.{nearest}")
    state = fold(events[:seq])
    if seq < len(events) and isinstance(events[seq], VerdictEvent):  # a hook may have configured the call
        evolve(state, events[seq])
    if state.current.model_call is None:
        raise ConfigError(f"A hook stopped the model call at event {seq}, so no request was sent.")
    request = request_of(state)
    return attrs.evolve(request, messages=FrozenList(request.messages))


async def _publish(subscribers: Subscribers, events: Sequence[Event]) -> None:
    state = State()
    for event in events:
        evolve(state, event)
        subscribers.publish([event], state)
        await subscribers.drain()


def _checked(seq: object, events: Sequence[Event], least: int) -> int:
    if type(seq) is not int or not least <= seq <= len(events):
        raise ConfigError(f"There is no event {seq!r}: the log has events 1 to {len(events)}.")
    return seq
