"""The calls that a rewind discards though they may have acted on the world, and the model's note on them.

It reads sub-agents' logs, and so it blocks.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from elsai._util.text import brief
from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict, to_json
from elsai.core.data.messages import ToolResult, error_result
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.user_state import ABSENT
from elsai.core.evolve import evolve
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.repeats import has_succeeded, keys_of_call, last_place_of
from elsai.core.loop.standing import place_of
from elsai.core.loop.tools import OUTCOME_UNKNOWN
from elsai.core.state import State
from elsai.stores import Store

_MAX_CALLS_IN_A_NOTE = 50
_MAX_INPUT_IN_A_NOTE = 500
_NOTE = (
    "[Note from the system: the conversation was rewound to this point, which undoes nothing in the world. "
    "In the part that was discarded, these tool calls were made:\n{}\n"
    "Do not do any of that a second time. In this turn, a call with the very same input gives the result "
    "that it had, and does not run.]"
)


class DiscardedCall(NamedTuple):
    """A call that has or may have acted. `step` is the top-level log's step that it is, or lies under.

    It `is_lasting` if a kit's tool has said that a rewind cannot undo it.
    """

    recorded: e.RecordedCall
    step: str | None
    start: e.ToolStartedEvent
    is_lasting: bool


def calls_that_acted(
    events: Iterable[e.Event], state: State, store: Store, above: tuple[str, ...] = ()
) -> Iterator[DiscardedCall]:
    """Give the calls among these events that may have acted. The events are folded into `state`.

    A sub-agent's call is replaced by the calls in its log. If that log is gone, it counts itself.
    `above` is the path of calls that leads to this log.
    """
    values_at_first = dict(state.user_state)
    for started in _started_calls_in(events, state):
        if not started.may_have_acted:
            continue
        step = started.start.tool_use.get("step")
        child_logs = [log for log in started.child_logs if store.head(log).seq]
        if not child_logs:
            recorded = started.as_recorded(above, values_at_first)
            yield DiscardedCall(recorded, step, started.start, started.is_lasting)
        for log in child_logs:
            for call in calls_that_acted(store.read(log), State(log), store, (*above, started.place)):
                yield call._replace(step=step)


class _StartedCall:
    """What the events so far say of a call that was started."""

    def __init__(self, start: e.ToolStartedEvent, call: ToolCall, state: State) -> None:
        self.start = start
        self.is_lasting = False
        self.place = place_of(state, call)
        self._last_place = last_place_of(state, call)
        self._agent = state.active or state.current.opening.agent_name
        self.child_logs: dict[str, None] = {}  # a set, in order
        # The model's input, since what hooks or code have put there may be secret.
        self._asked_input = state.pending_tool_uses[call.index]["input"] if call.step is None else None
        self._keys: dict[str, None] = {}
        self._has_run = False  # a call that waits for another try may yet be closed as skipped
        self._tools_own_result: ToolResult | None = None
        self._result: ToolResult | None = None
        self._outcome: e.Outcome = "unknown"
        self._changes: dict[str, Any] = {}
        self._deleted: dict[str, None] = {}
        self._values_before: dict[str, Any] = {}  # of the keys that it has written

    @property
    def may_have_acted(self) -> bool:
        never_ran = self._outcome == "skipped" and not self._has_run
        return not (self.start.read_only or never_ran)

    def take(self, event: e.Event, call: ToolCall, state: State) -> None:
        """Take one of its events, which `state` has had already."""
        match event:
            case e.ToolStartedEvent():
                self._keys |= dict.fromkeys(keys_of_call(state, call))
                if state.current.revision == FIRST_REVISION:  # whose starts did not name a sub-agent's log
                    self.child_logs[event.idempotency_key] = None
            case e.WaitStartedEvent() | e.AfterToolCallEvent(outcome="ran"):
                self._has_run = True
        if isinstance(event, e.AfterToolCallEvent):
            self._tools_own_result = event.result
            self.is_lasting = event.lasting
        if (child_log := getattr(event, "child", None)) is not None:
            self.child_logs[child_log] = None

    def take_writes(self, event: e.StateChangedEvent, state: State) -> None:
        """Take its writes, which `state` is yet to have."""
        for key in (*event.deleted, *event.changes):
            self._values_before.setdefault(key, state.user_state.get(key, ABSENT))
        for key in event.deleted:
            self._changes.pop(key, None)
            self._deleted[key] = None
        for key, value in event.changes.items():
            self._deleted.pop(key, None)
            self._changes[key] = value

    def take_result(self, call: ToolCall) -> None:
        """Take its result from the batch, which has it as hooks have left it."""
        self._result = call.result
        self._outcome = call.outcome

    def as_recorded(self, above: tuple[str, ...], values_at_first: Mapping[str, Any]) -> e.RecordedCall:
        """Give it as a rewind logs it. If it was cut off or left waiting, its outcome is unknown."""
        tool_use = self.start.tool_use
        result, outcome = self._result, self._outcome
        if result is None or outcome == "skipped":
            result, outcome = error_result(tool_use, OUTCOME_UNKNOWN), "unknown"
        older = (values_at_first, self._values_before) if self._values_before else ()
        return e.RecordedCall(
            keys=tuple(self._keys),
            name=tool_use["name"],
            input=self._asked_input,
            result=result,
            outcome=outcome,
            changes=FrozenDict(self._changes),
            deleted=tuple(self._deleted),
            agent=self._agent,
            path=(*above, self._last_place),
            replaced=result is self._result and self._tools_own_result not in (None, result),
            written_over=tuple(map(self._for_its_keys, older)),
        )

    def _for_its_keys(self, values: Mapping[str, Any]) -> FrozenDict:
        found = {key: values.get(key, ABSENT) for key in self._values_before}
        return FrozenDict({key: value for key, value in found.items() if value is not ABSENT})


def _started_calls_in(events: Iterable[e.Event], state: State) -> Iterable[_StartedCall]:
    """Fold events into the state, and gather the calls that they start. All tries of a call are one."""
    by_key: dict[str | None, _StartedCall] = {}  # by idempotency key

    def take_results() -> None:
        for call in state.batch.calls:
            if call.idempotency_key in by_key and call.result is not None:
                by_key[call.idempotency_key].take_result(call)

    def call_of(event: e.Event) -> ToolCall | None:
        index: int | None = getattr(event, "call", None)
        return state.batch.calls[index] if index is not None and 0 <= index < len(state.batch.calls) else None

    for event in events:
        if isinstance(event, e.AfterToolsEvent | e.StepsSetAsideEvent):  # which end the batch
            take_results()
        elif isinstance(event, e.StateChangedEvent):
            writer = call_of(event)
            if writer is not None and writer.idempotency_key in by_key:
                by_key[writer.idempotency_key].take_writes(event, state)
        evolve(state, event)
        if (call := call_of(event)) is None:
            continue
        if isinstance(event, e.ToolStartedEvent) and event.idempotency_key not in by_key:
            by_key[event.idempotency_key] = _StartedCall(event, call, state)
        if call.idempotency_key in by_key:
            by_key[call.idempotency_key].take(event, call, state)
    take_results()
    return by_key.values()


def one_for_each_key(calls: list[e.RecordedCall]) -> tuple[e.RecordedCall, ...]:
    """Of the calls that share a key and a path, leave it to the last that succeeded, or else to the last."""
    owners: dict[tuple[str, tuple[str, ...]], int] = {}
    for index, call in enumerate(calls):
        for key in call.keys:
            owner = owners.get((key, call.path))
            is_owned_by_a_success = owner is not None and has_succeeded(calls[owner])
            if has_succeeded(call) or not is_owned_by_a_success:
                owners[key, call.path] = index
    kept = []
    for index in sorted(set(owners.values())):
        call = calls[index]
        keys = tuple(key for key in call.keys if owners[key, call.path] == index)
        kept.append(replace(call, keys=keys))
    return tuple(kept)


def note_on(calls: list[e.RecordedCall]) -> str | None:
    """Tell the model of these calls. Results are left out, since a stranger's text must not be the user's."""
    if not calls:
        return None
    lines = [_line_on(call) for call in calls[-_MAX_CALLS_IN_A_NOTE:]]
    if earlier := calls[:-_MAX_CALLS_IN_A_NOTE]:
        names = ", ".join(dict.fromkeys(call.name for call in earlier))
        lines.insert(0, f"- {len(earlier):,} earlier calls, to {brief(names, _MAX_INPUT_IN_A_NOTE)}")
    return _NOTE.format("\n".join(lines))


def _line_on(call: e.RecordedCall) -> str:
    arguments = "" if call.input is None else f" {_arguments_that_fit(call.input)}"
    by_whom = "" if call.agent is None else f", by {call.agent}"
    if has_succeeded(call):
        return f"- {call.name}{arguments}{by_whom}: it ran."
    how = "it failed" if call.outcome == "ran" else "its outcome is unknown"
    return f"- {call.name}{arguments}{by_whom}: {how}, and it may have taken effect."


def _arguments_that_fit(arguments: FrozenDict) -> str:
    """Write each argument exactly or not at all, since a secret that was cut would escape redaction."""
    shown = {}
    room = _MAX_INPUT_IN_A_NOTE
    for name, value in arguments.items():
        size = len(to_json({name: value}))
        if size <= room:
            shown[name] = value
            room -= size
    rest = "" if len(shown) == len(arguments) else " and more that is too long to show"
    return to_json(shown) + rest
