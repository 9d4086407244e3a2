"""The signals that a trial gets: a written case's own, or those of a recording."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.signals import Wake, checked_signal_name
from elsai.errors import ConfigError
from elsai.runtime.log.signal_checks import signal_value

Signals: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def checked_signals(signals: Signals) -> tuple[Mapping[str, Any], ...]:
    """Give a case's signals as mappings from names to values. One may be passed alone."""
    listed = [signals] if isinstance(signals, Mapping) else signals
    if not (isinstance(listed, list | tuple) and all(isinstance(each, Mapping) for each in listed)):
        raise ConfigError(
            f"signals is a mapping from names to values, or a list of such, not {signals!r:.60}."
        )
    return tuple(
        FrozenDict({checked_signal_name(name): signal_value(value) for name, value in each.items()})
        for each in listed
    )


class SpareSignals:
    """Gives each signal once, to the next wait for its name."""

    def __init__(self, signals: Iterable[Mapping[str, Any]]) -> None:
        self._values: defaultdict[str | None, deque[Any]] = defaultdict(deque)
        for each in signals:
            for name, value in each.items():
                self._values[name].append(value)

    def wake_for(self, wait: e.WaitStartedEvent) -> Wake | None:
        """End a wait with a signal, or else with its deadline. Give `None` if it has neither.

        A client's result goes by the name of its tool.
        """
        if wait.client and (results := self._values[wait.tool_use["name"]]):
            return Wake(wait.id, FrozenDict(value=FrozenDict(result=results.popleft())))
        if values := self._values[wait.signal]:
            return Wake(wait.id, FrozenDict(value=values.popleft()))
        return None if wait.until is None else Wake(wait.id)


def untaken_signals(events: Sequence[e.Event]) -> list[e.SignalReceivedEvent]:
    """List the signals that came for an invocation of a log, and that no wait took."""
    taken = {event.received for event in events if isinstance(event, e.WaitEndedEvent)}
    signals = (event for event in events if isinstance(event, e.SignalReceivedEvent))
    return [signal for signal in signals if not signal.unused and signal.seq not in taken]


def without_held_signals(events: Sequence[e.Event]) -> list[e.Event]:
    """Give the start of a fork that holds no signal, since its recording gives each in its turn."""
    unused = {signal.seq: replace(signal, unused=True) for signal in untaken_signals(events)}
    return [unused.get(event.seq, event) for event in events]
