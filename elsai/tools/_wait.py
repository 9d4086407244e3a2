"""Having a tool call wait, and the targets of a workflow's `sleep` and `wait`, which do only that."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from elsai.core.data.durations import Duration, moment_or_duration, optional_seconds
from elsai.core.data.frozen import FrozenDict, thaw
from elsai.core.data.signals import checked_signal_name
from elsai.errors import ConfigError
from elsai.tools._output import OutputShape
from elsai.tools._tool import RunnableTool, ToolContext


class Wait:
    """Return this from a tool to keep its call open `until` a moment or for a duration, or for a `signal`.

    Meanwhile the run sleeps, and needs no process. The signal's value becomes the call's result. With both,
    a signal that has not come in time gives an error result.

    It must be the tool's whole result. A step that is annotated `-> Payment | Wait` reads the signal as a
    `Payment`. A call that waits takes no place under `max_concurrency`, but a `SequentialToolExecutor` does
    hold later calls back. A duration is up to a hundred years, and sleep does not count as `seconds`.
    """

    # It is no attrs class, since those have a JSON form. One inside a list, or from a hook, would then pass
    # for a result, and the run would go on as if it had waited.
    __slots__ = ("_signal", "_until")

    def __init__(self, *, until: datetime | Duration | None = None, signal: str | None = None) -> None:
        if until is None and signal is None:
            raise ConfigError("A Wait needs `until`, `signal` or both.")
        self._until = None if until is None else moment_or_duration("until", until)
        self._signal = None if signal is None else checked_signal_name(signal)

    @property
    def until(self) -> datetime | timedelta | None:
        """The moment, or the duration."""
        return self._until

    @property
    def signal(self) -> str | None:
        """The signal's name."""
        return self._signal

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wait) and (self.until, self.signal) == (other.until, other.signal)

    def __hash__(self) -> int:
        return hash((self.until, self.signal))

    def __repr__(self) -> str:
        return f"Wait(until={self.until!r}, signal={self.signal!r})"


class TypedWait(Wait):
    """A wait whose signal must fit a `schema`, which is logged so that any sender can check it."""

    __slots__ = ("schema",)

    def __init__(self, *, until: Duration | None, signal: str, schema: FrozenDict | None) -> None:
        super().__init__(until=until, signal=signal)
        self.schema = schema


class WaitingStep(RunnableTool):
    """The target of a step that only waits, so that a repeat is always safe."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "Wait.", {"type": "object"}, read_only=True)

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Refuse what a hook may have put in the input's place, unless it makes a wait."""
        try:
            self._wait_for(arguments)
        except (KeyError, TypeError):
            raise ValueError("only its time and its signal can be changed, to others") from None
        return arguments

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Give the wait."""
        return self._wait_for(arguments)

    def read(self, value: Any) -> Any:
        """Give what the step's result stands for, or raise `ValueError`."""
        return thaw(value)

    def _wait_for(self, arguments: FrozenDict) -> Wait:
        raise NotImplementedError


class SleepStep(WaitingStep):
    """Its input has `until`: seconds, or a moment as text."""

    timing = "until"

    def __init__(self) -> None:
        super().__init__("sleep")

    def input_for(self, step: str, until: object) -> FrozenDict:
        """Give the input of a call."""
        when = moment_or_duration(f"The time of step {step!r}", until)
        return FrozenDict(until=when.isoformat() if isinstance(when, datetime) else when.total_seconds())

    def _wait_for(self, arguments: FrozenDict) -> Wait:
        until = arguments["until"]
        return Wait(until=datetime.fromisoformat(until) if isinstance(until, str) else until)


class SignalStep(WaitingStep):
    """Its input has `signal`, and may have a `timeout` in seconds."""

    timing = "timeout"

    def __init__(self, output: OutputShape | None) -> None:
        super().__init__("wait")
        self._output = output

    def input_for(self, step: str, signal: object, timeout: object) -> FrozenDict:
        """Give the input of a call."""
        arguments = FrozenDict(signal=checked_signal_name(signal))
        seconds = optional_seconds(f"The timeout of step {step!r}", timeout)
        return arguments if seconds is None else FrozenDict(arguments, timeout=seconds)

    def read(self, value: Any) -> Any:
        """Give the value that a signal stands for, or raise `ValueError`."""
        return thaw(value) if self._output is None else self._output.read(value)

    def _wait_for(self, arguments: FrozenDict) -> Wait:
        schema = None if self._output is None else self._output.schema
        signal = checked_signal_name(arguments["signal"])
        return TypedWait(until=arguments.get("timeout"), signal=signal, schema=schema)
