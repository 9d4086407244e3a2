"""What a call returns."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, cast

import msgspec
from attrs import field, frozen

from elsai.core.data.by_fields import ByFields
from elsai.core.data.messages import Message, message_of, text_of
from elsai.core.data.metrics import Metrics, Tally, metrics_of
from elsai.core.data.model import Failure
from elsai.core.events import WaitStartedEvent
from elsai.core.interrupt import Interrupt
from elsai.core.loop.common import Invocation, can_be_retried
from elsai.core.loop.waiting import due_at
from elsai.core.machine import DONE
from elsai.core.state import State
from elsai.errors import OutputError

if TYPE_CHECKING:  # a type variable can have a default only from Python 3.13
    from typing_extensions import TypeVar

    Output = TypeVar("Output", default=Any)
else:
    from typing import TypeVar

    Output = TypeVar("Output")


@frozen(eq=False, repr=False)
class AgentResult(ByFields, Generic[Output]):
    """How an invocation ended or paused. `str()` gives the text of its last assistant message.

    `invocation` is its number in the log, which is never used again.
    A run that is "sleeping" has `waits`, as a paused one may. `wake_at` is the first of their deadlines, and
    of its questions'. With `needs_resume`, no worker will wake it, and only `resume()` does.
    A run needs that if its agent has no name, it was passed an `invocation_state`, or its session has a guard
    of its own or is a fork that differs from its agent.

    A limit's stop reason is "limit_" and its name. Of several, the first of these counts: turns,
    total_tokens, output_tokens, cost, seconds and handoffs. After "max_tokens", the reply's text is kept and
    its tool calls are dropped.
    """

    stop_reason: str
    message: Message
    metrics: Metrics
    interrupts: tuple[Interrupt, ...] = ()
    error: Failure | None = None
    _output: tuple[Any, ...] = field(default=(), repr=False, eq=False)
    invocation: int = field(default=0, kw_only=True)
    waits: tuple[WaitStartedEvent, ...] = field(default=(), kw_only=True)
    wake_at: datetime | None = field(default=None, kw_only=True)
    needs_resume: bool = field(default=False, kw_only=True)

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


def has_output(result: AgentResult[Any]) -> bool:
    """Whether a result has a typed answer, which may well be `None`."""
    return bool(result._output)  # noqa: SLF001 (a function, so that the public class gains no name)


def interrupts_of(state: State) -> tuple[Interrupt, ...]:
    """List the open questions, as users see them."""
    return state.batch.questions()


def result_of(
    state: State, decode: Callable[[str], Any] = msgspec.json.decode, *, needs_resume: bool = False
) -> AgentResult[Any]:
    """Give the result of the latest invocation, as it stands. `decode` reads its typed answer."""
    ending = state.ending
    interrupts = interrupts_of(state)
    if state.phase is DONE and ending.stop_reason:
        stop_reason = ending.stop_reason
    elif interrupts:
        stop_reason = "interrupt"
    else:
        stop_reason = "sleeping" if is_sleeping(state) else "suspended"
    has_waited = state.batch.waiting is not None
    return AgentResult(
        stop_reason,
        state.current.last_message or message_of("assistant", ()),
        metrics_of(*_tallies_of(state.current)),
        interrupts,
        ending.error,
        () if ending.output is None else (decode(ending.output),),
        invocation=state.invocation,
        waits=state.batch.waits() if has_waited else (),
        wake_at=due_at(state) if has_waited else None,
        needs_resume=needs_resume,
    )


def is_sleeping(state: State) -> bool:
    """Whether the run has nothing to do until a time or a signal comes."""
    return state.batch.is_asleep and not state.ending.is_broken_off


def total_metrics(state: State) -> Metrics:
    """Give the account of a whole log."""
    return metrics_of(state.past_totals, *_tallies_of(state.current))


def _tallies_of(invocation: Invocation) -> list[Tally]:
    waiting = invocation.open_spending
    return [invocation.tally, waiting.tally()] if waiting.by_call else [invocation.tally]


def status_of(state: State) -> str:
    """Give one word for a listing: "unfinished", "paused", "sleeping", "idle", or the stop reason."""
    if state.phase is DONE:
        return state.ending.stop_reason or "idle"
    if state.batch.waiting is None:
        return "unfinished"
    if state.batch.has_questions:
        return "paused"
    return "sleeping" if is_sleeping(state) else "unfinished"


def has_fallen_short(state: State) -> bool:
    """Whether the latest invocation is over, and can be retried."""
    return state.phase is DONE and can_be_retried(state.ending.stop_reason or "")
