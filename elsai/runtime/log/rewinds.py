"""Working out a rewind from a log: where it goes back to, and which discarded calls have acted on the world.

It reads logs, and so it blocks.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from elsai._util.text import brief
from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict, to_json
from elsai.core.data.messages import ToolResult, error_result
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.evolve import evolve
from elsai.core.loop.rewind import shown_in, stands
from elsai.core.loop.tools import OUTCOME_UNKNOWN, keys_of_call
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.runtime.log.loader import StateLoader
from elsai.stores import Store
from elsai.stores._types import moved_on_error

_MAX_CALLS_IN_A_NOTE = 50
_MAX_INPUT_IN_A_NOTE = 500
_NOTE = (
    "[Note from the system: the conversation was rewound to this point, which undoes nothing in the world. "
    "In the part that was discarded, these tool calls were made:\n{}\n"
    "Do not do any of that a second time. In this turn, a call with the very same input gives the result "
    "that it had, and does not run.]"
)


def opening_to_go_back_to(events: Iterable[e.Event], state: State, before: object) -> e.BeforeInvocationEvent:
    """Find the opening of an invocation that stands. With no number, it is that of the last prompt."""
    log = state.session_id
    openings = (event for event in events if isinstance(event, e.BeforeInvocationEvent))
    if before is None:
        prompts = [each for each in openings if stands(state, each.invocation) and not each.goes_on]
        if not prompts:
            raise ConfigError(f"Log {log!r} has no prompt to go back to.")
        return prompts[-1]
    number = standing_invocation(state, before)
    return next(each for each in openings if each.invocation == number)


def standing_invocation(state: State, number: object) -> int:
    """Give the number if it is that of an invocation which stands, and else raise `ConfigError`."""
    log = state.session_id
    if type(number) is not int:
        raise ConfigError(f"An invocation is given as an int, such as result.invocation, not {number!r:.60}.")
    if not 0 < number <= state.invocation:
        has = f"has had the invocations 1 to {state.invocation}" if state.invocation else "has had none"
        raise ConfigError(f"There is no invocation {number!r:.60}: log {log!r} {has}.")
    if not stands(state, number):
        raise ConfigError(f"Invocation {number} of log {log!r} was rewound already.")
    return number


def checked_rewind(store: Store, state: State, before: object) -> e.BeforeInvocationEvent:
    """Give the opening of the invocation that a rewind would go back to before, or raise `ConfigError`.

    To regenerate the last answer, that takes no reading. Only a workflow's log is folded.
    """
    log = state.session_id
    latest = state.current.opening
    if latest.parent is not None and not state.current.forked_at:
        raise ConfigError(f"Log {log!r} is a sub-agent's. Rewind its caller, {latest.parent.session_id!r}.")
    number = None if before is None else standing_invocation(state, before)
    is_the_latest = not latest.goes_on if number is None else number == latest.invocation
    opening = latest
    if not (is_the_latest and stands(state, latest.invocation)):
        opening = opening_to_go_back_to(islice(store.read(log), state.seq), state, before)
    if latest.workflow:
        rewind_of(store, state, opening.invocation, "")  # which refuses to pass a step
    return opening


def rewind_of(store: Store, state: State, before: int, event_id: str) -> e.RewoundEvent:
    """Give the event that takes a log with this state back, or raise `ConfigError`."""
    log = state.session_id
    invocation = standing_invocation(state, before)
    then = StateLoader(store, log).refresh(last_invocation=invocation - 1)  # from a checkpoint, if one fits
    events = islice(store.read(log, then.seq), max(state.seq - then.seq, 0))
    opening = next(events, None)
    if not isinstance(opening, e.BeforeInvocationEvent):  # it was erased meanwhile
        raise moved_on_error(log)

    waiting = {each.seq: each for each in (*then.queue, *state.queue)}
    rewind = e.RewoundEvent(
        before=opening.invocation,
        since=opening.seq,
        id=event_id,
        messages=tuple(then.messages),
        state=FrozenDict(then.user_state),
        active=then.active,
        shown=shown_in(then),
        queued=tuple(e.QueuedMessage(seq, each.id, each.message) for seq, each in sorted(waiting.items())),
    )
    is_noted = then.rewind_note is None
    evolve(then, opening)
    earlier = list({call.keys: call for call in then.recorded.values()}.values())
    calls = list(_calls_that_acted(events, then, store))
    _refuse_to_pass_a_step(calls, log)
    new = [call.recorded for call in calls]
    to_note = new if is_noted else [*earlier, *new]
    return replace(rewind, recorded=_best_of([*earlier, *new]), note=_note_on(to_note))


class _Start(Struct):
    """A call that was started, as far as the log has told of it."""

    event: e.ToolStartedEvent
    asked_input: FrozenDict | None
    """As the model gave it. What hooks or code have put there may be secret."""
    keys: dict[str, None] = {}
    children: dict[str, None] = {}
    has_run: bool = False
    """Whether a try has ended. One that then waits for another may be closed as skipped."""
    result: ToolResult | None = None
    outcome: e.Outcome = "unknown"
    writes: dict[str, Any] = {}
    deleted: dict[str, None] = {}


class _Acted(NamedTuple):
    """A call that has or may have acted. `step` is the log's own step that it is, or lies under."""

    recorded: e.RecordedCall
    step: str | None


def _calls_that_acted(events: Iterable[e.Event], state: State, store: Store) -> Iterator[_Acted]:
    """Give those among these events, and in their sub-agents' logs. One whose log is gone counts itself."""
    for start in _starts_in(events, state):
        if start.event.read_only or (start.outcome == "skipped" and not start.has_run):
            continue
        step = start.event.tool_use.get("step")
        logs = [log for log in start.children if store.head(log).seq]
        if not logs:
            yield _Acted(_as_recorded(start), step)
        for log in logs:
            for call in _calls_that_acted(store.read(log), State(log), store):
                yield call._replace(step=step)


def _starts_in(events: Iterable[e.Event], state: State) -> Iterable[_Start]:
    """Fold events into the state, and gather their calls. A result counts as hooks have left it."""
    starts: dict[str, _Start] = {}
    for event in events:
        if isinstance(event, e.AfterToolsEvent | e.StepsSetAsideEvent):
            _take_results(state, starts)
        evolve(state, event)
        index = getattr(event, "call", None)
        if index is None or not 0 <= index < len(state.batch.calls):
            continue
        call = state.batch.calls[index]
        if isinstance(event, e.ToolStartedEvent) and event.idempotency_key not in starts:
            asked = None if call.step is not None else state.pending_tool_uses[index]["input"]
            starts[event.idempotency_key] = _Start(event, asked)
        if (start := starts.get(call.idempotency_key or "")) is None:
            continue
        if isinstance(event, e.ToolStartedEvent):
            start.keys |= dict.fromkeys(keys_of_call(state, call))
            if (
                state.current.revision == FIRST_REVISION
            ):  # under which a start did not name its sub-agent's log
                start.children[event.idempotency_key] = None
        start.has_run |= isinstance(event, e.WaitStartedEvent) or getattr(event, "outcome", None) == "ran"
        if (child := getattr(event, "child", None)) is not None:
            start.children[child] = None
        if isinstance(event, e.StateChangedEvent):
            start.writes |= event.changes
            start.deleted = {
                key: None for key in (*start.deleted, *event.deleted) if key not in event.changes
            }
    _take_results(state, starts)
    return starts.values()


def _take_results(state: State, starts: dict[str, _Start]) -> None:
    for call in state.batch.calls:
        if call.idempotency_key in starts and call.result is not None:
            start = starts[call.idempotency_key]
            start.result = call.result
            start.outcome = call.outcome


def _as_recorded(start: _Start) -> e.RecordedCall:
    tool_use = start.event.tool_use
    result = None if start.outcome == "skipped" else start.result
    return e.RecordedCall(
        keys=tuple(start.keys),
        name=tool_use["name"],
        input=start.asked_input,
        result=result or error_result(tool_use, OUTCOME_UNKNOWN),
        outcome="unknown" if result is None else start.outcome,
        changes=FrozenDict({key: value for key, value in start.writes.items() if key not in start.deleted}),
        deleted=tuple(start.deleted),
    )


def _refuse_to_pass_a_step(calls: list[_Acted], log: str) -> None:
    """A workflow's code can be told nothing, and would take another way as though nothing had happened."""
    for call in calls:
        if call.step is not None:
            raise ConfigError(
                f"Log {log!r} cannot be rewound past step {call.step!r}, which may have acted on the world. "
                "If it only reads, mark its tool with read_only=True."
            )


def _best_of(calls: list[e.RecordedCall]) -> tuple[e.RecordedCall, ...]:
    """Of the calls that are alike, keep the last that succeeded, or else the last."""
    best: dict[str, int] = {}
    for index, call in enumerate(calls):
        for key in call.keys:
            if key not in best or _has_succeeded(call) or not _has_succeeded(calls[best[key]]):
                best[key] = index
    return tuple(
        replace(calls[index], keys=tuple(key for key in calls[index].keys if best[key] == index))
        for index in sorted(set(best.values()))
    )


def _has_succeeded(call: e.RecordedCall) -> bool:
    return call.result.get("status") != "error"


def _note_on(calls: list[e.RecordedCall]) -> str | None:
    """It has no result, since that is a stranger's text, and the note is given as the user's."""
    if not calls:
        return None
    lines = [_line_on(call) for call in calls[-_MAX_CALLS_IN_A_NOTE:]]
    if earlier := calls[:-_MAX_CALLS_IN_A_NOTE]:
        names = ", ".join(dict.fromkeys(call.name for call in earlier))
        lines.insert(0, f"- {len(earlier):,} earlier calls, to {brief(names, _MAX_INPUT_IN_A_NOTE)}")
    return _NOTE.format("\n".join(lines))


def _line_on(call: e.RecordedCall) -> str:
    arguments = "" if call.input is None else f" {brief(to_json(call.input), _MAX_INPUT_IN_A_NOTE)}"
    if _has_succeeded(call):
        return f"- {call.name}{arguments}: it ran."
    how = "it failed" if call.outcome == "ran" else "its outcome is unknown"
    return f"- {call.name}{arguments}: {how}, and it may have taken effect."
