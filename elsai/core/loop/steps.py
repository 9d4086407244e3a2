"""The steps of a workflow, by name: those that have finished, and those that are to be taken up again.

They are folded from the log and are no part of the history, so no trim touches them. They are kept past the
end of an invocation only while it can be retried.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import ToolUse, result_text, value_in, with_input
from elsai.core.loop.batch import CLOSED, Batch, EarlierTry, ToolCall


class FinishedStep(Struct, array_like=True):
    """What is kept of a step's call once its batch is over. A long workflow has thousands."""

    step: e.StepRequest
    requested_at: int
    has_failed: bool
    value: Any
    """What it gave, as frozen JSON, or else the text of its error."""
    outcome: e.Outcome

    # For a retry, which may also be of a step whose value the function could not use. See `ToolCall`.
    is_in_doubt: bool
    edited_input: FrozenDict | None
    idempotency_key: str | None
    inherited: bool
    child: str | None

    @classmethod
    def of(cls, call: ToolCall) -> "FinishedStep":
        """Give what is to be kept of a closed call."""
        assert call.step is not None and call.result is not None, "it is a step, and has finished"
        return cls(
            step=call.step,
            requested_at=call.requested_at,
            has_failed=call.has_failed,
            value=result_text(call.result) if call.has_failed else value_in(call.result),
            outcome=call.outcome,
            is_in_doubt=_is_in_doubt(call),
            edited_input=call.edited_input,
            idempotency_key=call.idempotency_key,
            inherited=call.inherited,
            child=call.child,
        )

    @property
    def was_started(self) -> bool:
        """Whether its tool was ever started."""
        return self.idempotency_key is not None


class WorkflowProgress(Struct):
    """How far the latest workflow has got, over all its retries."""

    first_message: int
    """Where its input begins in the history."""
    input: str | None = None
    """The text that its function is given, fixed once that has done anything."""
    requested: list[ToolCall] = field(default_factory=list)
    """The steps of the batch that is about to open."""
    last_requested_at: int = 0
    finished: dict[str, FinishedStep] = field(default_factory=dict)
    unfinished: dict[str, ToolCall] = field(default_factory=dict)
    """Steps that were set aside or are to be retried. Each goes on from here if the function asks for it."""
    ending: e.WorkflowEndedEvent | None = None
    code: e.WorkflowCode | None = None
    """The code that ran it last, if the log says."""
    expected: dict[str, int] = field(default_factory=dict)
    """The steps that this very code has asked for, and must ask for again, with the `seq` of each."""
    revised_at: int = 0
    """The `seq` of the last steps that were asked for under the first revision's defaults."""

    def take_over(self, code: e.WorkflowCode | None) -> None:
        """Go on with other code, which may ask for any steps."""
        self.code = code
        self.expected.clear()

    def request(self, event: e.StepsRequestedEvent) -> None:
        """Make the calls of the next batch."""
        self.requested = [self._call_for(step, index, event.seq) for index, step in enumerate(event.steps)]
        self.last_requested_at = event.seq
        self.expected.update((step.name, event.seq) for step in event.steps)

    def take_batch(self, calls: Iterable[ToolCall]) -> None:
        """Keep the calls of a batch that is over."""
        for call in calls:
            if call.stage is CLOSED:
                self.finished[call.tool_key] = FinishedStep.of(call)
            else:
                self.unfinished[call.tool_key] = call

    def begin_retry(self, seq: int) -> None:
        """Give another try to the steps that the last invocation ended over."""
        for name, call in list(self.unfinished.items()):
            if call.was_started and is_an_agents(call):  # its sub-agent was cancelled with the invocation
                self.unfinished[name] = _for_another_try(call, seq, is_in_doubt=call.may_have_acted)
        for name in self._steps_to_retry():
            failed = self.finished.pop(name)
            self.unfinished[name] = _for_another_try(failed, seq, is_in_doubt=failed.is_in_doubt)
        self.ending = None
        first_retried = min((self.expected.get(name, seq) for name in self.unfinished), default=seq)
        self.expected = {name: at for name, at in self.expected.items() if at <= first_retried}

    def resumable(self, batch: Batch) -> list[ToolCall | FinishedStep]:
        """List the started steps that are not open in the batch, and yet may go on."""
        ended: list[ToolCall | FinishedStep] = [*self.finished.values()]
        ended += [call for call in batch.calls if call.stage is CLOSED]
        failed = [call for call in ended if call.has_failed]
        return [call for call in (*failed, *self.unfinished.values(), *self.requested) if call.was_started]

    def _steps_to_retry(self) -> list[str]:
        """Name the steps that the function's error came from, and the failures of the last batch.

        Any other failure was dealt with. To run it now could do twice what a fallback has done since.
        """
        blamed = set(() if self.ending is None else self.ending.failed_steps)
        return [
            name
            for name, step in self.finished.items()
            if name in blamed or (step.has_failed and step.requested_at == self.last_requested_at)
        ]

    def _call_for(self, step: e.StepRequest, index: int, seq: int) -> ToolCall:
        earlier = self.unfinished.pop(step.name, None)
        if earlier is None or not is_for(earlier, step):
            return ToolCall(index, _tool_use_of(step), step=step, requested_at=seq)
        return _moved(earlier, step, index, seq)


def is_for(call: ToolCall, step: e.StepRequest) -> bool:
    """Whether a call is the very one that a step asks for."""
    logged = call.step
    if logged is None:
        return False
    return logged.target == step.target and logged.kind == step.kind and logged.input == step.input


def is_an_agents(call: ToolCall) -> bool:
    """Whether a call is a step that runs a sub-agent."""
    return call.step is not None and call.step.kind == "agent"


def _tool_use_of(step: e.StepRequest) -> ToolUse:
    return ToolUse(FrozenDict(toolUseId=step.name, name=step.target, input=step.input, step=step.name))


def _moved(call: ToolCall, step: e.StepRequest, index: int, seq: int) -> ToolCall:
    """Give a call a place in a new batch. Its open questions and waits keep their ids."""
    return replace(
        call,
        index=index,
        step=step,
        requested_at=seq,
        interrupts=tuple(replace(asked, call=index) for asked in call.interrupts),
        waits=tuple(replace(wait, call=index) for wait in call.waits),
        before_answer=None if call.before_answer is None else _moved(call.before_answer, step, index, seq),
    )


def _is_in_doubt(call: ToolCall) -> bool:
    """Whether a failed step may have taken effect. One whose result was withheld or unfit surely has."""
    is_still_out_there = call.outcome == "expired" and call.was_started  # as a job that another system has
    if is_still_out_there:
        return True
    return call.outcome == "unknown" or call.has_run_well or call.earlier_try is EarlierTry.UNKNOWN


def _for_another_try(call: ToolCall | FinishedStep, seq: int, *, is_in_doubt: bool) -> ToolCall:
    """Give a step a new call, which is judged afresh. It keeps its key, its child and a person's edit."""
    assert call.step is not None, "it is a step"
    tool_use = _tool_use_of(call.step)
    return ToolCall(
        0,  # until it is given its place in a batch
        tool_use if call.edited_input is None else with_input(tool_use, call.edited_input),
        edited_input=call.edited_input,
        idempotency_key=call.idempotency_key,
        times_lost=1 if is_in_doubt else 0,
        inherited=call.inherited,
        child=call.child,
        step=call.step,
        retried_at=seq,
        earlier_try=EarlierTry.UNKNOWN if is_in_doubt else EarlierTry.FAILED,
    )
