"""A log as it stood at one event."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve as changed
from attrs import frozen

from elsai.core.events import BeforeModelCallEvent, Event, Phase, VerdictEvent, type_name
from elsai.core.evolve import evolve, fold
from elsai.core.frozen import FrozenList
from elsai.core.metrics import Metrics, metrics_of
from elsai.core.model import ModelRequest
from elsai.core.request import request_of
from elsai.core.result import AgentResult, Interrupt, interrupts_of, result_of
from elsai.errors import ConfigError
from elsai.hooks._registry import describe
from elsai.replay._read import Log, events_of
from elsai.runtime.bridge import run_sync
from elsai.runtime.subscriptions import Subscribers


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
    ended = state.invocation and (state.phase is Phase.DONE or state.interrupts())
    return Snapshot(
        state.seq,
        state.phase,
        FrozenList(state.messages),
        state.values,
        metrics_of(state.earlier, state.run.tally),
        interrupts_of(state),
        result_of(state) if ended else None,
    )


def request_at(log: Log, seq: int) -> ModelRequest:
    """The exact request that was sent for the `BeforeModelCallEvent` with this `seq`."""
    events = events_of(log)
    event = events[_checked(seq, events, least=1) - 1]
    if not isinstance(event, BeforeModelCallEvent):
        calls = sorted(
            (e.seq for e in events if isinstance(e, BeforeModelCallEvent)), key=lambda n: abs(n - seq)
        )
        nearest = f" The nearest is event {calls[0]}." if calls else ""
        raise ConfigError(f"Event {seq} is a {type_name(event)}, not a BeforeModelCallEvent.{nearest}")
    state = fold(events[:seq])
    for verdict in events[seq : seq + 1]:
        if isinstance(verdict, VerdictEvent):
            evolve(state, verdict)
    if state.run.model_call is None:
        raise ConfigError(f"A hook stopped the model call at event {seq}, so no request was sent.")
    request = request_of(state)
    return changed(request, messages=FrozenList(request.messages))


async def _publish(subscribers: Subscribers, events: Sequence[Event]) -> None:
    for event in events:
        subscribers.publish([event])
        await subscribers.drain()


def _checked(seq: object, events: Sequence[Event], least: int) -> int:
    if type(seq) is not int or not least <= seq <= len(events):
        raise ConfigError(f"There is no event {seq!r}: the log has events 1 to {len(events)}.")
    return seq
