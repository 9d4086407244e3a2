"""What a call returns."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, cast

import msgspec
from attrs import field, frozen

from elsai.core.machine import DONE
from elsai.core.messages import Message, message_of, text_of
from elsai.core.metrics import Metrics, metrics_of
from elsai.core.model import Failure
from elsai.core.state import State
from elsai.errors import OutputError

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Output = TypeVar("Output", default=Any)
else:
    from typing import TypeVar

    Output = TypeVar("Output")


@frozen
class Interrupt:
    """A call that waits for a person. `kind` is "approval", or "crash" when its outcome is unknown."""

    id: str
    kind: str
    tool_use: Mapping[str, Any]
    reason: str


@frozen
class AgentResult(Generic[Output]):
    """How an invocation ended or paused. `str()` gives the text of its last assistant message."""

    stop_reason: str
    message: Message
    metrics: Metrics
    interrupts: tuple[Interrupt, ...] = ()
    error: Failure | None = None
    _output: tuple[Any, ...] = field(default=(), repr=False, eq=False)

    @property
    def output(self) -> Output:
        """The typed answer. Raises `OutputError` when there is none."""
        if not self._output:
            raise OutputError(
                f"This result (stop reason {self.stop_reason!r}) has no typed output. "
                "There is one when output_type is given and the model finishes its answer."
            )
        return cast(Output, self._output[0])

    def __str__(self) -> str:
        return text_of(self.message)


def interrupts_of(state: State) -> tuple[Interrupt, ...]:
    return tuple(Interrupt(i.id, i.kind, i.tool_use, i.reason) for i in state.interrupts())


def result_of(state: State, decode: Callable[[str], Any] = msgspec.json.decode) -> AgentResult[Any]:
    """The result of the latest invocation, as it stands."""
    run, interrupts = state.run, interrupts_of(state)
    unfinished = "interrupt" if interrupts else "suspended"
    return AgentResult(
        run.stop_reason if state.phase is DONE and run.stop_reason else unfinished,
        run.message or message_of("assistant", ()),
        metrics_of(run.tally),
        interrupts,
        run.error,
        () if run.output is None else (decode(run.output),),
    )


def status_of(state: State) -> str:
    """One word for a listing: "unfinished", "paused", "idle" before any call, or the stop reason."""
    if state.phase is DONE:
        return state.run.stop_reason or "idle"
    return "paused" if state.run.open and state.interrupts() else "unfinished"
