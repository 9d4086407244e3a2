"""The table of transitions: the only thing that decides a phase.

Theory of operation
-------------------

An agent is in one of five phases. It rests in Done. An invocation takes it to AwaitingModel, and from
there it makes side trips, each opened by a `Before…` event and closed by an `After…` event:

                      ┌─► ExecutingTools    the reply asked for tools
    Done ◄─► AwaitingModel ─► Trimming      the history must get smaller
                      └─► Retrying          a model call failed, and a backoff is waited out

The log is the only state. Two pure functions are built on it:

- `evolve(state, event)` folds one event into the state, or refuses it. It looks the event up in the
  table below, and then hands it to the file in `loop` that owns it.
- `decide(state, policy)` gives the next step. That is either an event to append, or an effect, which is
  something that a pure function cannot do: call the model, check a tool's input, run the tool, draw a
  random delay, or sleep.

The runner in `elsai.runtime` is a loop around the two. It asks `decide`. If the step is an event, it
appends it. If it is an effect, it performs it, and appends an event with the outcome. Before a model, a
tool or a hook runs, and before a sleep, it commits what it has appended. So whatever happened in the world
was announced in the store before.

`decide` sees nothing but the state and the agent's policy, so it cannot tell a live run from one that
was resumed after a crash, forked, or is being verified. That is why they take the same steps, and why there
is no code for recovery beyond `ResumedEvent`, which says that whatever was in flight is lost.

Hooks run between two events. The last event is then *awaiting its verdict*, and what it brings (a prompt,
a reply, a result) has not yet joined the history. If the hooks object, a `VerdictEvent` follows and swaps
that content. Any other event that follows is proof that they did not, with one exception: an *aside*
says something about the run without moving it on, so the event before it still awaits its verdict.

No edge runs from ExecutingTools to Done, so every open tool call gets a result before an invocation can
end, even a cancelled one. Within that phase each call has stages of its own: see `loop/batch.py`.

A workflow goes through the same phases. In AwaitingModel it waits for its function in place of a model, and
the steps that the function asks for are a batch of tool calls: see `loop/workflow.py`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import Struct
from transitions import Machine

from elsai.core import events as e
from elsai.core.data.header import Phase
from elsai.core.data.verdicts import Ask, Configure, Deny, Replace, Respond, Retry, Stop, Verdict
from elsai.core.events import Event

AWAITING_MODEL = Phase.AWAITING_MODEL
EXECUTING_TOOLS = Phase.EXECUTING_TOOLS
TRIMMING = Phase.TRIMMING
RETRYING = Phase.RETRYING
DONE = Phase.DONE

RUNNING = (AWAITING_MODEL, EXECUTING_TOOLS, TRIMMING, RETRYING)
ANY_PHASE = (*RUNNING, DONE)
STAYS = None


class Row(Struct, frozen=True):
    """All that the loop needs to know about one type of event."""

    sources: tuple[Phase, ...]
    """The phases in which it may happen."""
    target: Phase | None
    """The phase after it, or `STAYS`."""
    verdicts: tuple[type[Verdict], ...] = ()
    """What its hooks may return."""
    guarded: bool = False
    """Whether its hooks stand guard over content or an action, so that it must not pass without them."""
    hooks_reversed: bool = False
    """Whether the hook that was added last runs first, so that hooks nest like `with` blocks."""
    is_aside: bool = False
    """Whether it leaves the event before it awaiting its verdict."""
    from_outside: bool = False
    """Whether a caller brings it about, and not `decide`, so that `verify` takes it as it was recorded."""


TABLE: dict[type[Event], Row] = {
    # Events that change the phase
    e.BeforeInvocationEvent: Row((DONE,), AWAITING_MODEL, (Replace, Stop), guarded=True),
    e.BeforeToolsEvent: Row((AWAITING_MODEL,), EXECUTING_TOOLS),
    e.AfterToolsEvent: Row((EXECUTING_TOOLS,), AWAITING_MODEL, (Stop,), hooks_reversed=True),
    e.BeforeTrimEvent: Row((AWAITING_MODEL,), TRIMMING),
    e.AfterTrimEvent: Row((TRIMMING,), AWAITING_MODEL, hooks_reversed=True),
    e.BeforeRetryEvent: Row((AWAITING_MODEL, TRIMMING), RETRYING),
    e.AfterRetryEvent: Row((RETRYING,), AWAITING_MODEL, hooks_reversed=True),
    e.AfterInvocationEvent: Row((AWAITING_MODEL, TRIMMING, RETRYING), DONE, hooks_reversed=True),
    # A model call. While trimming, it writes a summary.
    e.BeforeModelCallEvent: Row((AWAITING_MODEL, TRIMMING), STAYS, (Configure, Stop)),
    e.AfterModelCallEvent: Row(
        (AWAITING_MODEL, TRIMMING), STAYS, (Replace, Retry, Stop), guarded=True, hooks_reversed=True
    ),
    # A tool call
    e.BeforeToolCallEvent: Row((EXECUTING_TOOLS,), STAYS, (Replace, Respond, Deny, Ask), guarded=True),
    e.ToolStartedEvent: Row((EXECUTING_TOOLS,), STAYS),
    e.AfterToolCallEvent: Row((EXECUTING_TOOLS,), STAYS, (Replace,), guarded=True, hooks_reversed=True),
    e.InterruptEvent: Row((EXECUTING_TOOLS,), STAYS),
    e.AnswerEvent: Row((EXECUTING_TOOLS,), STAYS),
    e.WaitStartedEvent: Row((EXECUTING_TOOLS,), STAYS),
    e.WaitEndedEvent: Row((EXECUTING_TOOLS,), STAYS),
    e.SubAgentPausedEvent: Row((EXECUTING_TOOLS,), STAYS),
    # Teams and workflows
    e.HandoffEvent: Row((AWAITING_MODEL,), STAYS),
    e.StepsRequestedEvent: Row((AWAITING_MODEL,), STAYS),
    e.StepsSetAsideEvent: Row((AWAITING_MODEL, EXECUTING_TOOLS), STAYS, from_outside=True),
    e.WorkflowEndedEvent: Row((AWAITING_MODEL,), STAYS),
    # The history, and what hooks decided
    e.MessageAddedEvent: Row((AWAITING_MODEL,), STAYS),
    e.MessageTakenEvent: Row((AWAITING_MODEL,), STAYS),
    e.HistoryReplacedEvent: Row((DONE,), STAYS, from_outside=True),
    e.RewoundEvent: Row((DONE,), STAYS, from_outside=True),
    e.VerdictEvent: Row(RUNNING, STAYS),
    # Asides
    e.CancelRequestedEvent: Row(RUNNING, STAYS, is_aside=True, from_outside=True),
    e.ResumedEvent: Row(RUNNING, STAYS, is_aside=True, from_outside=True),
    e.SubAgentSuspendedEvent: Row((EXECUTING_TOOLS,), STAYS, is_aside=True, from_outside=True),
    e.StateChangedEvent: Row(ANY_PHASE, STAYS, is_aside=True, from_outside=True),
    e.ForkedEvent: Row(ANY_PHASE, STAYS, is_aside=True, from_outside=True),
    e.LabelledEvent: Row(ANY_PHASE, STAYS, is_aside=True, from_outside=True),
    e.FeedbackEvent: Row(ANY_PHASE, STAYS, is_aside=True, from_outside=True),
    e.FilesChangedEvent: Row(ANY_PHASE, STAYS, is_aside=True, from_outside=True),
    e.SignalReceivedEvent: Row(ANY_PHASE, STAYS, is_aside=True, from_outside=True),
    # Its hooks run later, when it is taken from the queue: see `loop/queue.py`.
    e.MessageReceivedEvent: Row(
        ANY_PHASE, STAYS, (Replace, Deny), guarded=True, is_aside=True, from_outside=True
    ),
}

MACHINE = Machine(
    model=None,
    states=[phase.value for phase in Phase],
    initial=DONE.value,
    transitions=[
        [event.__name__, source.value, (row.target or source).value]
        for event, row in TABLE.items()
        for source in row.sources
    ],
    auto_transitions=False,
)
"""The table as a `transitions` machine. It has no guards, callbacks or model of its own."""


def _look_up(phase: Phase, event: type[Event]) -> Phase | None:
    """Give the phase after `event`, or `None` when the table forbids it.

    The transition is not fired, since `transitions` would write of that to the application's logging.
    """
    transitions = MACHINE.get_transitions(event.__name__, source=phase.value)
    return Phase(str(transitions[0].dest)) if transitions else None


next_phase: Callable[[Phase, Any], Phase | None] = cache(_look_up)


def edges() -> dict[tuple[Phase, Phase], str]:
    """List the transitions that change the phase, each with the name of its event."""
    return {
        (Phase(str(transition.source)), Phase(str(transition.dest))): name
        for name in MACHINE.events
        for transition in MACHINE.get_transitions(name)
        if transition.source != transition.dest
    }
