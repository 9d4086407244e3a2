"""Today's agent, held against a recorded run.

The log is folded event by event. What came from the world (replies, errors, results, answers, signals, the
passing of time, cancels, crashes) is taken as recorded. At every other event, a rehearsal says what today's
agent would do in that very state, and the first answer that differs is the divergence. elsai's own wording is
never one.

Also taken as recorded are rewinds, a moment to sleep until (which may come from a clock), a tool's failed try
if today's `max_attempts` allows the next, an MCP server's change of tools during the log, and the values that
parallel tools `update`. What a tool's own `Wait` says is checked only with `live_tools`, which runs only a
call's last try, and no sub-agent.

0.1 and 0.2 made plainer schemas of the same functions. In their logs, the parameters and their types must be
as recorded, and so must every description, default and bound that the log has. One that it lacks gives only a
note, unless a recorded call breaks it. Of a docstring, the part before its first section counts. Where their
guards undid each other's replacements, the first verdict of each counts, and the outcome is as recorded.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

import attrs
from attrs import frozen
from msgspec.structs import replace

from elsai._concurrency.loops import run_sync
from elsai._util.json_schema import meaning_of
from elsai.agent._agent import Agent, context_of, session_of
from elsai.core import effects
from elsai.core import events as e
from elsai.core.child_names import last_fork_of
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import error_result
from elsai.core.data.model import ANSWERED, Settings, ToolSpec
from elsai.core.data.revision import DESCRIBED_AS_TODAY
from elsai.core.data.verdicts import Deny
from elsai.core.decide import needs_admission
from elsai.core.loop.batch import STARTED, ToolCall
from elsai.core.loop.waiting import timer_event
from elsai.core.machine import TABLE
from elsai.core.open_spending import InterimSpending
from elsai.core.state import State
from elsai.core.vocabulary import require_known
from elsai.errors import ConfigError
from elsai.models._model import model_name
from elsai.replay._compare import Difference, comparable, compare
from elsai.replay._read import Log, events_of
from elsai.replay._rehearsal import Rehearsal, Rehearsed, rehearse
from elsai.replay._wording import could_be_described_as, in_the_logs_words, verdict_in_the_logs_words
from elsai.runtime import CUT_OFF, AgentDefinition, StreamedReplyError
from elsai.tools._own import OwnTool

_STATE_FIELDS = {"changes", "deleted"}
_CLOCK_SLACK = timedelta(seconds=1)
_SAYS_MORE = (
    "The log is of an earlier revision of elsai. Today a tool or the output type has a fuller schema or "
    "description, which was not tried on the model."
)
_SERVER_CHANGED = (
    "An MCP server changed its tools during the log, or is down. These are taken as recorded: {}."
)


@frozen
class Verification:
    """`divergence` is the first difference, with the recording as `expected`. `checked` events agreed.

    `notes` say what else to know before trusting it, such as that the model is another and was not tried.
    """

    divergence: Difference | None
    checked: int
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether there is no divergence."""
        return self.divergence is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        outcome = self.divergence or f"The agent agrees with all {self.checked} events."
        return "\n".join([str(outcome), *self.notes])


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
    session = session_of(agent)

    async def run() -> Verification:
        async with rehearse(session, context_of(agent, invocation_state), events) as rehearsal:
            verifier = _Verifier(events, rehearsal, session.definition, live_tools, ignored)
            return await verifier.run()

    return run_sync(run)


class _Verifier:
    """Walks a log, and compares each event with what today's agent would have done there."""

    def __init__(
        self,
        events: Sequence[e.Event],
        rehearsal: Rehearsal,
        definition: AgentDefinition,
        live_tools: bool,
        ignore: set[str],
    ) -> None:
        self._events = events
        self._rehearsal = rehearsal
        self._state = rehearsal.state
        self._definition = definition
        self._live_tools = live_tools
        self._ignore = ignore | _STATE_FIELDS if "state" in ignore else ignore
        self._unmet_ignore = ignore - {"state", "verdicts", "timeout", *_field_names()}
        self._met_fields: set[str] = set()
        self._agreed_settings: Settings | None = None  # the log's
        self._todays_agreed_settings: Settings | None = None
        self._findings: dict[str, None] = {}  # notes, in the order that they were first made
        self._last_fork = last_fork_of(events)
        self._starts: dict[int, e.ToolStartedEvent] = {}  # the latest of each call

    async def run(self) -> Verification:
        for event in self._events:
            require_known(event)
            subject = self._to_check_before(event)
            if subject is not None and (difference := await self._check(subject)):
                return Verification(difference, subject.seq - self._last_fork - 1, self._notes())
            if isinstance(event, e.ToolStartedEvent):
                self._starts[event.call] = event
            await self._rehearsal.advance(event)
        return Verification(None, len(self._events) - self._last_fork, self._notes())

    def _to_check_before(self, event: e.Event) -> e.Event | None:
        """Give the event to check before this one is folded in.

        That is itself, except that a result or a wait is checked ahead of the writes that its tool made.
        """
        if event.seq <= self._last_fork or self._writes_of(event) is not None:
            return None
        following = self._event_at(event.seq + 1)
        if following is not None and self._writes_of(following) is event:
            return following
        return None if TABLE[type(event)].from_outside else event

    async def _check(self, event: e.Event) -> Difference | None:
        if isinstance(event, e.BeforeInvocationEvent):
            as_today = replace(event, workflow=self._definition.workflow is not None)
            return self._compare(event, as_today) or self._check_output_schema(event)
        await self._rehearsal.find_the_targets()
        difference = await self._check_hooks(event)
        is_the_worlds = isinstance(event, e.AnswerEvent | e.WaitEndedEvent) or _is_a_recorded_result(event)
        is_a_childs = isinstance(event, InterimSpending) and event.child is not None
        if difference or isinstance(event, e.VerdictEvent) or is_the_worlds or is_a_childs:
            return difference
        if self._has_failed_to_set_up(event):
            return None
        if self._rehearsal.is_prompt_due:
            await self._rehearsal.write_prompt(event)
        if self._rehearsal.is_workflow_due:
            today = await self._rehearsal.run_workflow()
            return self._compare(event, in_the_logs_words(today, event, self._state))
        call = self._state.batch.open_call(getattr(event, "call", None))
        if call is not None and self._rehearsal.knows_only_the_spec_of(call):
            return None
        if call is not None and call.stage is STARTED:
            return await self._check_result(event, call)
        if isinstance(event, e.BeforeModelCallEvent) and event.summary is None:
            return self._check_model_call(event)
        return self._check_step(event, call)

    def _has_failed_to_set_up(self, event: e.Event) -> bool:
        """Whether a prompt's function or a member's server failed, which comes from the world."""
        has_failed = isinstance(event, e.AfterInvocationEvent) and event.error is not None
        follows_a_handoff = isinstance(self._state.awaiting_verdict, e.HandoffEvent)
        return has_failed and (follows_a_handoff or self._rehearsal.is_prompt_due)

    def _check_model_call(self, event: e.BeforeModelCallEvent) -> Difference | None:
        settings = event.settings or self._state.settings
        if settings is not None and settings is not self._agreed_settings:
            brought = self._rehearsal.follow_servers(self._agreed_settings, settings)
            if brought:
                self._findings[_SERVER_CHANGED.format(", ".join(brought))] = None
        difference = self._check_step(event, None)
        self._agreed_settings = settings
        self._todays_agreed_settings = self._rehearsal.settings()
        return difference

    def _check_step(self, event: e.Event, call: ToolCall | None) -> Difference | None:
        today = self._todays_event(event, call)
        return self._compare(event, today and in_the_logs_words(today, event, self._state))

    def _check_output_schema(self, event: e.BeforeInvocationEvent) -> Difference | None:
        if "output_type" in event.per_call:
            return None
        output = self._definition.output
        difference = self._compare(event, replace(event, output_schema=output.schema if output else None))
        if difference is not None and output is not None and output.is_that_of(event):
            self._findings[_SAYS_MORE] = None
            return None
        return difference

    async def _check_hooks(self, event: e.Event) -> Difference | None:
        """`event` is the first since the one that hooks were shown: their verdict, if they gave one."""
        recorded = event if isinstance(event, e.VerdictEvent) else None
        if self._state.awaiting_verdict is None or (recorded is not None and _is_a_fact(recorded)):
            return None
        today = await self._rehearsal.run_hooks(event)
        if recorded is None and not today.events:
            return None
        verdict = today.events[0] if today.events else e.VerdictEvent(subject=0)
        assert isinstance(verdict, e.VerdictEvent), "it comes before the writes"
        if recorded is not None:
            verdict = verdict_in_the_logs_words(verdict, recorded)

        gave_a_verdict = bool(verdict.rulings) or verdict.error is not None
        if (recorded is not None or gave_a_verdict) and (difference := self._compare(event, verdict)):
            return difference if verdict.error is None else _showing_the_exception(difference, event, verdict)

        following = self._event_at(event.seq + 1)
        is_the_hooks = isinstance(following, e.StateChangedEvent) and following.call is None
        return self._compare_writes(event, following if recorded and is_the_hooks else None, today)

    async def _check_result(self, event: e.Event, call: ToolCall) -> Difference | None:
        if isinstance(event, e.WaitStartedEvent) and event.error is not None:
            return self._check_failed_try(event, call)
        has_run = isinstance(event, e.AfterToolCallEvent) and event.outcome == "ran"
        may_run = self._live_tools or call.is_a_waiting_step
        if not (may_run and (has_run or isinstance(event, e.WaitStartedEvent))):
            return None
        today = await self._rehearsal.run_tool(call)
        if today is None:
            return None
        difference = self._compare(event, today.events[-1]) or self._check_duration(event, today.waits_for)
        return difference or self._compare_writes(event, self._writes_of(event), today)

    def _check_failed_try(self, event: e.WaitStartedEvent, call: ToolCall) -> Difference | None:
        """Its error came from the world, so only whether it gets another try is today's agent's to say."""
        tool = self._rehearsal.tool_named(call.tool_key)
        strategy = None if tool is None else tool.retry_strategy
        if strategy is not None and call.failed_tries + 1 < strategy.max_attempts:
            return None
        result = error_result(call.tool_use, str(event.error))
        closing = e.AfterToolCallEvent(call=call.index, tool_use=call.tool_use, result=result, outcome="ran")
        return self._compare(event, closing)

    def _check_duration(self, event: e.Event, today: timedelta | None) -> Difference | None:
        """The log has only a wait's deadline, which was set at some time while its tool ran."""
        if today is None or not isinstance(event, e.WaitStartedEvent) or event.until is None:
            return None
        shortest = event.until - event.time
        longest = event.until - self._starts[event.call].time
        if shortest - _CLOCK_SLACK <= today <= longest + _CLOCK_SLACK:
            return None
        expected = self._comparable(event) | {"until": round(shortest.total_seconds())}
        return compare(event.seq, expected, expected | {"until": today.total_seconds()}, self._ignore)

    def _todays_event(self, recorded: e.Event, call: ToolCall | None) -> e.Event | None:
        """Give what today's agent would append in place of a recorded event, or `None` for nothing."""
        agent = self._rehearsal
        logged = self._settings_of(recorded)
        step = agent.next_step(call, None if logged is None else logged.model)
        has_own_type = "output_type" in self._state.current.opening.per_call
        if has_own_type and _is_about_a_typed_answer(step, recorded):
            return recorded  # only the call's own type can say what it accepts

        if _is_ended_by_a_shared_limit(step, recorded, self._state):
            return recorded  # what the others spent is a fact from outside this log

        if call is not None and _is_approved_by_a_caller(step, recorded, call, self._state):
            step = effects.StartCall(call.index)

        match step:
            case effects.StartCall(index) | effects.CheckCall(index):
                call = self._state.batch.calls[index]
                if isinstance(step, effects.StartCall) and agent.has_tool(call):
                    return e.ToolStartedEvent(call=index, tool_use=call.tool_use, idempotency_key="")
                return _with_usage_of(recorded, agent.check_call(call, recorded))
            case effects.CallModel() | e.AfterModelCallEvent() if isinstance(recorded, e.AfterModelCallEvent):
                return recorded  # the reply, or the text until a cancel
            case e.BeforeModelCallEvent() if self._keeps_agreed_settings(recorded):
                return replace(step, settings=None)  # since comparing them again takes long
            case e.BeforeModelCallEvent(settings=Settings() as settings, summary=None):
                return replace(step, settings=self._with_tools_as_logged(settings, recorded))
            case e.HandoffEvent() if isinstance(recorded, e.HandoffEvent):
                return replace(step, limits=recorded.limits, lifts_turns=recorded.lifts_turns)
            case effects.PlanRetry():
                return e.BeforeRetryEvent(attempt=step.failed_attempts, delay=0)
            case effects.Pause() if self._state.phase is e.Phase.RETRYING:
                return timer_event(self._state)
        return _with_usage_of(recorded, step) if isinstance(step, e.Event) else None

    def _with_tools_as_logged(self, today: Settings, recorded: e.Event) -> Settings:
        """Give each tool the spec that it has in the log, if the two differ only in elsai's wording."""
        settings = self._settings_of(recorded)
        if settings is None or "tools" in self._ignore:
            return today
        logged = {spec.name: spec for spec in settings.tools}
        tools = [self._spec_as_logged(spec, logged.get(spec.name, spec)) for spec in today.tools]
        return replace(today, tools=tuple(tools))

    def _spec_as_logged(self, today: ToolSpec, logged: ToolSpec) -> ToolSpec:
        tool = self._rehearsal.tool_named(today.name)
        if isinstance(tool, OwnTool):
            return logged
        is_of_an_earlier_revision = self._state.current.revision < DESCRIBED_AS_TODAY
        if tool is None or not (is_of_an_earlier_revision and could_be_described_as(tool, logged)):
            return today
        has_the_same_schema = meaning_of(today.input_schema) == meaning_of(logged.input_schema)
        if not (has_the_same_schema and today.description == logged.description):
            self._findings[_SAYS_MORE] = None
        return logged

    def _keeps_agreed_settings(self, event: e.Event) -> bool:
        keeps_settings = isinstance(event, e.BeforeModelCallEvent) and event.settings is None
        is_as_agreed = keeps_settings and self._state.settings is self._agreed_settings
        return is_as_agreed and self._rehearsal.settings() == self._todays_agreed_settings

    def _settings_of(self, event: e.Event) -> Settings | None:
        return (event.settings or self._state.settings) if isinstance(event, e.BeforeModelCallEvent) else None

    # Comparing

    def _compare(self, recorded: e.Event, today: e.Event | None) -> Difference | None:
        if today is None:
            return compare(recorded.seq, self._comparable(recorded), None, self._ignore)
        fields_of = e.event_codec().fields_of
        is_identical = type(today) is type(recorded) and fields_of(today) == fields_of(recorded)
        if is_identical and not self._unmet_ignore:
            return None
        return compare(recorded.seq, self._comparable(recorded), self._comparable(today), self._ignore)

    def _compare_writes(
        self, event: e.Event, recorded: e.Event | None, rehearsed: Rehearsed
    ) -> Difference | None:
        today = next((each for each in rehearsed.events if isinstance(each, e.StateChangedEvent)), None)
        if "state" in self._ignore or (recorded is None and today is None):
            return None
        # Among parallel calls, what `update` makes of a value depends on which of them came first.
        racing_keys = rehearsed.updated_keys if len(self._state.batch.calls) > 1 else set()
        expected = recorded and self._comparable(_without_values(recorded, racing_keys))
        actual = today and self._comparable(_without_values(today, racing_keys))
        return compare((recorded or event).seq, expected, actual, self._ignore)

    def _comparable(self, event: e.Event) -> dict[str, Any]:
        if isinstance(event, e.BeforeModelCallEvent) and event.settings is None:
            event = replace(event, settings=self._state.settings)
        data = comparable(event, since=self._state.time)
        if self._unmet_ignore:
            self._met_fields.update(_keys_in(data))
        return data

    def _event_at(self, seq: int) -> e.Event | None:
        return self._events[seq - 1] if 0 < seq <= len(self._events) else None

    def _writes_of(self, event: e.Event) -> e.Event | None:
        """Give the writes to the state that share an event's commit, if it is a call's result or wait."""
        before = self._event_at(event.seq - 1)
        if isinstance(event, e.AfterToolCallEvent | e.WaitStartedEvent) and isinstance(
            before, e.StateChangedEvent
        ):
            return before if before.call == event.call else None
        return None

    # Notes

    def _notes(self) -> tuple[str, ...]:
        return (*self._findings, *self._model_notes(), *self._ignore_notes())

    def _model_notes(self) -> Iterator[str]:
        """Say so if the log's replies came from another model than the agent's."""
        if self._definition.model.chosen is None or "model" in self._ignore:
            return
        todays = model_name(self._definition.model.chosen)
        recorded: dict[str, None] = {}
        current = None
        is_a_members = False
        for event in self._events:
            if isinstance(event, e.HandoffEvent):
                is_a_members = event.to != self._definition.name
            if isinstance(event, e.BeforeModelCallEvent) and event.summary is None and not is_a_members:
                current = event.settings.model if event.settings else current
                if event.seq > self._last_fork and current not in (None, todays):
                    recorded[repr(current)] = None
        if recorded:
            yield (
                f"The model differs: the log's replies came from {' and '.join(recorded)}, and the agent "
                f"has {todays!r}, which was not tried. To try it, fork the log."
            )

    def _ignore_notes(self) -> Iterator[str]:
        if not self._unmet_ignore - self._met_fields:
            return
        known = {"state", *_field_names(), *self._met_fields}
        for event in self._events:
            known.update(_keys_in(event.to_dict()))
        for name in sorted(map(str, self._unmet_ignore - known)):
            close = get_close_matches(name[:100], known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            yield f"There is no field {name!r} to ignore.{hint}"


def _field_names() -> set[str]:
    """List the names that any log may have, even if the one at hand does not."""
    return {*Settings.__struct_fields__, *(name for kind in TABLE for name in kind.__struct_fields__)}


def _keys_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys_in(item)


def _is_a_recorded_result(event: e.Event) -> bool:
    """A sub-agent gets those from a rewind in another log."""
    return isinstance(event, e.AfterToolCallEvent) and event.outcome == "recorded"


def _is_a_fact(verdict: e.VerdictEvent) -> bool:
    """Whether something else than the agent's own hooks settled it: a cancel, a stream or a calling agent."""
    came_too_late = verdict.error is not None and verdict.error.type == StreamedReplyError.__name__
    was_denied_above = any(each.inherited and isinstance(each.verdict, Deny) for each in verdict.rulings)
    return verdict.error == CUT_OFF or came_too_late or verdict.inherited or was_denied_above


def _showing_the_exception(difference: Difference, recorded: e.Event, today: e.VerdictEvent) -> Difference:
    """Make a difference say what a hook raised, which matters more than the verdict that it did not give."""
    recorded_error = recorded.error if isinstance(recorded, e.VerdictEvent) else None
    return attrs.evolve(
        difference,
        path="error",
        expected=recorded_error and str(recorded_error),
        actual=f"The hook {today.failed_hook} raised {today.error}",
    )


def _with_usage_of(recorded: e.Event, today: e.Event) -> e.Event:
    """Take as recorded the spending of a sub-agent that was ended along with its call."""
    if isinstance(recorded, e.AfterToolCallEvent) and isinstance(today, e.AfterToolCallEvent):
        return replace(today, usage=recorded.usage, spend=recorded.spend, charged=recorded.charged)
    return today


def _without_values(writes: e.Event, keys: set[str]) -> e.Event:
    assert isinstance(writes, e.StateChangedEvent)
    changes = {key: None if key in keys else value for key, value in writes.changes.items()}
    return replace(writes, changes=FrozenDict(changes))


def _is_ended_by_a_shared_limit(step: effects.Step, recorded: e.Event, state: State) -> bool:
    """Whether the agent would call the model, where the log says that a shared limit was used up."""
    was_ended = isinstance(recorded, e.AfterInvocationEvent) and recorded.shared_limit
    return was_ended and needs_admission(step, state)


def _is_approved_by_a_caller(step: effects.Step, recorded: e.Event, call: ToolCall, state: State) -> bool:
    """Whether a sub-agent would ask, where the log says that a standing approval in another log answered."""
    would_ask = isinstance(step, e.InterruptEvent) and step.kind == "approval" and call.question is None
    was_approved = isinstance(recorded, e.ToolStartedEvent) and recorded.approved_by is not None
    return would_ask and was_approved and state.current.opening.parent is not None


def _is_about_a_typed_answer(step: effects.Step, recorded: e.Event) -> bool:
    """Whether `step` would end the invocation on an answer that the log accepts, refuses or sends back."""
    would_accept = isinstance(step, e.AfterInvocationEvent) and step.stop_reason in ANSWERED
    if isinstance(recorded, e.MessageAddedEvent):
        return would_accept or (isinstance(step, e.BeforeTrimEvent) and step.reason == "end")
    if isinstance(recorded, e.AfterInvocationEvent) and would_accept:
        was_refused = recorded.error is not None and recorded.error.type == "OutputError"
        return recorded.output is not None or was_refused
    return False
