"""Today's agent, held against a recorded run.

The log is folded event by event. What came from the world (replies, errors, results, answers, cancels,
crashes) is taken as recorded. At every other event, today's `decide`, tools and hooks say what they would
do in that very state, and the first answer that differs is the divergence.
"""

import os
from collections.abc import Collection, Sequence
from typing import Any

from attrs import evolve as changed
from attrs import frozen

from elsai.agent import Agent
from elsai.core import events as e
from elsai.core import steps
from elsai.core.codec import fields_of
from elsai.core.decide import decide
from elsai.core.evolve import evolve
from elsai.core.limits import merge_limits
from elsai.core.model import Failure
from elsai.core.state import STARTED, State
from elsai.core.values import Draft
from elsai.errors import ConfigError, LogFormatError
from elsai.hooks import HookContext
from elsai.replay._compare import Difference, compare, essence
from elsai.replay._read import Log, events_of
from elsai.runtime.batch import Batch
from elsai.runtime.bridge import run_sync
from elsai.runtime.control import Control
from elsai.runtime.judge import Judge
from elsai.runtime.orders import Resume, output_of
from elsai.runtime.recorder import CUT_OFF
from elsai.runtime.setup import DRAFT, STAND_IN
from elsai.stores import MemoryStore

_ASIDES = (e.CancelRequestedEvent, e.ResumedEvent, e.StateChangedEvent, e.HistoryReplacedEvent)


@frozen
class Verification:
    """`divergence` is the first difference, with the recording as `expected`. `checked` events agreed."""

    divergence: Difference | None
    checked: int

    @property
    def ok(self) -> bool:
        return self.divergence is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return str(self.divergence or f"The agent agrees with all {self.checked} events.")


def verify(
    log: Log,
    agent: Agent[Any],
    live_tools: bool = False,
    ignore: Collection[str] = (),
    *,
    invocation_state: dict[str, Any] | None = None,
) -> Verification:
    """Check that the agent would still do what the log says. No model is called, and nothing is stored.

    With `live_tools`, tools really run and their results are compared. `ignore` names fields to pass
    over, such as "system_prompt", "tools" or "state". In a fork, only the events after the fork count.
    """
    events = events_of(log)
    if not isinstance(agent, Agent) or not events:
        raise ConfigError("verify takes a log that has events, and then an agent.")
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    verifier = _Verifier(events, agent, live_tools, ignored, invocation_state or {})
    return run_sync(verifier.run)


class _Verifier:
    def __init__(
        self,
        events: Sequence[e.Event],
        agent: Agent[Any],
        live: bool,
        ignore: set[str],
        shared: dict[str, Any],
    ) -> None:
        self._events, self._agent, self._live, self._shared = events, agent, live, shared
        self._ignore = ignore | ({"changes", "deleted"} if "state" in ignore else set())
        self._state = State()
        self._earlier_values = self._state.values  # before the last event

    async def run(self) -> Verification:
        state, setup = self._state, self._agent._conversation.setup
        STAND_IN.set((self._agent._conversation, state))
        self._tools = await setup.connect()
        self._batch = Batch(state, self._tools, Control(), self._shared, MemoryStore())
        start = max((event.seq for event in self._events if isinstance(event, e.ForkedEvent)), default=0)
        for event in self._events:
            if isinstance(event, e.UnknownEvent):
                raise LogFormatError(
                    f"Event {event.seq} is from a newer release. Upgrade elsai to verify it."
                )
            if event.seq > start and (difference := await self._check(event)):
                return Verification(difference, event.seq - start - 1)
            self._earlier_values = state.values
            evolve(state, event)
            if isinstance(event, e.BeforeInvocationEvent):
                own = {name: event.limits.get(name) for name in event.per_call if name != "output_type"}
                state.run.opening = changed(event, limits=merge_limits(self._agent._config.limits, own))
                typed_by_call = "output_type" in event.per_call
                output = None if typed_by_call else output_of(Resume(output=self._agent._output), state)
                self._policy = setup.policy(self._tools, output, closing=True)
        return Verification(None, len(self._events) - start)

    async def _check(self, event: e.Event) -> Difference | None:
        if isinstance(event, _ASIDES):
            return None
        if isinstance(event, e.BeforeInvocationEvent):
            output = self._agent._output
            schema = (
                event.output_schema if "output_type" in event.per_call else getattr(output, "schema", None)
            )
            return self._compare(event, changed(event, output_schema=schema))
        if (difference := await self._check_hooks(event)) or isinstance(event, e.VerdictEvent):
            return difference
        call = self._state.run.open.get(getattr(event, "call", -1))
        if isinstance(event, e.AnswerEvent) or getattr(event, "child_interrupt", None):
            return None
        if call is not None and call.stage is STARTED:
            return await self._check_result(event)
        return self._compare(event, self._next(event))

    async def _check_hooks(self, event: e.Event) -> Difference | None:
        """`event` is the first since the one that hooks were shown: their verdict, if they gave one."""
        subject, recorded = self._state.unjudged, isinstance(event, e.VerdictEvent)
        hooks = self._agent._conversation.hooks._table.get(type(subject or e.Event()), ())
        if subject is None or not (hooks or recorded) or getattr(event, "error", None) == CUT_OFF:
            return None
        draft, failure = Draft(self._state), None
        judge = Judge(subject, self._state, self._tools, HookContext(self._agent, draft, self._shared))
        token = DRAFT.set(draft)
        try:
            await judge.hear(hooks)
        except Exception as error:
            failure = Failure.of(error)
        finally:
            DRAFT.reset(token)
        verdict = e.VerdictEvent(subject=0, rulings=() if failure else tuple(judge.rulings), error=failure)
        if not recorded and (verdict.rulings or failure):
            return self._compare(event, verdict)
        difference = self._compare(event, verdict) if recorded else None
        writes = self._events[event.seq : event.seq + 1] if recorded else []
        return difference or self._compare_writes(event, writes, [] if failure else draft.events(), None)

    async def _check_result(self, event: e.Event) -> Difference | None:
        if not (self._live and isinstance(event, e.AfterToolCallEvent) and event.outcome == "ran"):
            return None
        if self._tools[event.tool_use["name"]]._delegates:  # a sub-agent needs a model
            return None
        batch, before = self._batch, self._events[event.seq - 2]
        wrote = isinstance(before, e.StateChangedEvent) and before.call == event.call
        values = self._state.values
        self._state.values = self._earlier_values if wrote else values
        batch.prepare(self._state.run.open[event.call], f"verify-{os.urandom(12).hex()}")
        batch.launch()
        await batch.wait()
        self._state.values = values
        *writes, result = batch.collect()
        return self._compare(event, result) or self._compare_writes(event, [before], writes, event.call)

    def _next(self, recorded: e.Event) -> e.Event | None:
        """What today's agent would append. A batch is decided call by call, so its order does not matter."""
        state, policy = self._state, self._policy
        if (call := state.run.open.get(getattr(recorded, "call", -1))) is not None:
            state = changed(state, run=changed(state.run, open={call.index: call}))
        if isinstance(recorded, e.BeforeModelCallEvent) and (settings := recorded.settings or state.settings):
            model = settings.model
            policy = changed(policy, settings=changed(policy.settings, model=model), summary_model=model)
        try:
            step = decide(state, policy)
        except Exception as error:
            return e.AfterInvocationEvent(stop_reason="error", error=Failure.of(error))
        if "output_type" in state.run.opening.per_call and _is_about_a_typed_answer(step, recorded):
            return recorded  # the call had a type of its own, and only that can say what it accepts
        match step:
            case steps.StartCall(call) if call.tool_use["name"] in self._tools:
                return e.ToolStartedEvent(call=call.index, tool_use=call.tool_use, idempotency_key="")
            case steps.CheckCall(call) | steps.StartCall(call):
                return self._batch.check(call)
            case steps.CallModel() if isinstance(recorded, e.AfterModelCallEvent):
                return recorded
            case e.AfterModelCallEvent() if isinstance(recorded, e.AfterModelCallEvent):
                return recorded  # cancelled, with the text so far
            case e.AfterToolCallEvent() if isinstance(recorded, e.AfterToolCallEvent):
                return changed(step, usage=recorded.usage)
            case steps.PlanRetry():
                return e.BeforeRetryEvent(attempt=step.failures, delay=0)
            case steps.Sleep():
                return e.AfterRetryEvent()
        return step if isinstance(step, e.Event) else None

    def _compare(self, recorded: e.Event, today: e.Event | None) -> Difference | None:
        if today is not None and type(today) is type(recorded) and fields_of(today) == fields_of(recorded):
            return None
        return compare(recorded.seq, self._essence(recorded), today and self._essence(today), self._ignore)

    def _essence(self, event: e.Event) -> dict[str, Any]:
        if isinstance(event, e.BeforeModelCallEvent) and event.settings is None:
            event = changed(event, settings=self._state.settings)
        return essence(event)

    def _compare_writes(
        self, event: e.Event, near: Sequence[e.Event], today: Sequence[e.Event], call: int | None
    ) -> Difference | None:
        recorded = [w for w in near if isinstance(w, e.StateChangedEvent) and w.call == call]
        if "state" in self._ignore or not (recorded or today):
            return None
        expected, actual = (essence(writes[0]) if writes else None for writes in (recorded, today))
        return compare(recorded[0].seq if recorded else event.seq, expected, actual, self._ignore)


def _is_about_a_typed_answer(step: steps.Step, recorded: e.Event) -> bool:
    """Whether `step` would end the invocation on an answer that the log accepts, refuses or sends back."""
    answered = isinstance(step, e.AfterInvocationEvent) and step.stop_reason in ("end_turn", "stop_sequence")
    if isinstance(recorded, e.MessageAddedEvent):
        return answered or (isinstance(step, e.BeforeTrimEvent) and step.reason == "end")
    if isinstance(recorded, e.AfterInvocationEvent) and answered:
        return recorded.output is not None or getattr(recorded.error, "type", None) == "OutputError"
    return False
