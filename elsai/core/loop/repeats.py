"""Finding the discarded call that a new call repeats, so that it does not run again after a rewind.

Calls are alike if their tools' names and their inputs are. Two agents may have different tools of one name,
or share one. So a recorded call has its path, and the policy says which paths lead to the same tool.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict, fingerprint
from elsai.core.data.messages import error_result
from elsai.core.data.policy import Policy
from elsai.core.data.user_state import ABSENT
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.model import ModelState
from elsai.core.loop.standing import name_of_place

_MAY_BE_A_REPEAT = (
    "The call did not run. Before the conversation was rewound, {} made a call with the same name and input, "
    "and this one might do that a second time. If it is another action, it can be asked for in the next turn."
)


def by_key(calls: Iterable[e.RecordedCall]) -> dict[str, list[e.RecordedCall]]:
    """Group recorded calls by each of their keys."""
    grouped: dict[str, list[e.RecordedCall]] = {}
    for call in calls:
        for key in call.keys:
            grouped.setdefault(key, []).append(call)
    return grouped


def each_once(grouped: Mapping[str, Sequence[e.RecordedCall]]) -> list[e.RecordedCall]:
    """List the calls that `by_key` has grouped."""
    return list({(call.keys, call.path): call for calls in grouped.values() for call in calls}.values())


def has_succeeded(call: e.RecordedCall) -> bool:
    """Whether its result is no error."""
    return call.result.get("status") != "error"


def recorded_for(call: ToolCall, state: ModelState, policy: Policy) -> e.RecordedCall | None:
    """Give the discarded call that this one repeats. It will not run, so nobody need approve it."""
    if call.result is not None or call.was_started:
        return None
    rules = policy.tools.get(call.tool_key)
    if rules is not None and rules.read_only:  # which an older log does not say
        return None
    recorded = _recorded_calls(state, policy)
    path = (*policy.top_level.path, last_place_of(state, call))

    same, in_doubt = [], []
    for key in keys_of_call(state, call):
        for earlier in recorded.get(key, ()):
            is_the_same = _is_of_the_tool_at(path, earlier, policy)
            if is_the_same:
                same.append(earlier)
            elif is_the_same is None:
                in_doubt.append(earlier)
    if same:
        best = max(same, key=lambda each: (has_succeeded(each), each.path == path))
        return best if best.path == path else replace(best, replaced=False)  # this agent has hooks of its own
    return _held_back_by(in_doubt[0], call) if in_doubt else None


def writes_to_repeat(
    earlier: e.RecordedCall, state: ModelState, policy: Policy, read: Callable[[str], Any]
) -> dict[str, Any]:
    """Give a recorded call's writes, apart from those to keys that have a newer value. `read` gives that."""
    writes = _writes_of(earlier)
    if not earlier.written_over:  # which an older log does not say
        return writes
    recorded = _recorded_calls(state, policy)
    return {key: value for key, value in writes.items() if read(key) in _older_values(key, earlier, recorded)}


def _older_values(
    key: str, call: e.RecordedCall, recorded: Mapping[str, Sequence[e.RecordedCall]]
) -> Iterator[Any]:
    """Give the values that a key is known to have had, from the point of the rewind up to this call."""
    yield from (values.get(key, ABSENT) for values in call.written_over)
    for other in each_once(recorded):
        if key in (writes := _writes_of(other)):
            yield from (values.get(key, ABSENT) for values in other.written_over)
            yield writes[key]
        if (other.keys, other.path) == (call.keys, call.path):
            return


def _writes_of(call: e.RecordedCall) -> dict[str, Any]:
    return {**call.changes, **dict.fromkeys(call.deleted, ABSENT)}


def _recorded_calls(state: ModelState, policy: Policy) -> Mapping[str, Sequence[e.RecordedCall]]:
    return state.recorded or policy.top_level.recorded


def last_place_of(state: ModelState, call: ToolCall) -> str:
    """Give the end of a call's path. Each item of a step has its own, since code that asks twice means it."""
    step = None if call.step is None else call.step.name
    return name_of_place(call.tool_use["name"], state.active or state.current.opening.agent_name, step)


def _is_of_the_tool_at(path: tuple[str, ...], earlier: e.RecordedCall, policy: Policy) -> bool | None:
    if earlier.path in (path, ()):
        return True
    if policy.top_level.is_the_same_tool is None:
        return None
    return policy.top_level.is_the_same_tool(earlier.name, earlier.path, path)


def _held_back_by(earlier: e.RecordedCall, call: ToolCall) -> e.RecordedCall:
    """The call may be a repeat, so it must not run. It may be another tool's, so it gets nothing of that."""
    who = "another agent or step" if earlier.agent is None else f"the agent {earlier.agent!r}"
    refusal = error_result(call.tool_use, _MAY_BE_A_REPEAT.format(who))
    return replace(earlier, result=refusal, changes=FrozenDict(), deleted=(), replaced=False)


def keys_of_call(state: ModelState, call: ToolCall) -> list[str]:
    """Give a key for a call's input as it is now, and one for it as it was asked for.

    A person may edit an input, and a hook or a default may add something that is new each time.
    """
    asked = state.pending_tool_uses[call.index]["input"] if call.step is None else call.step.input
    inputs = (call.tool_use["input"], asked)
    return [key_of_input(call.tool_use["name"], each, is_a_step=call.step is not None) for each in inputs]


def key_of_input(tool: str, arguments: object, *, is_a_step: bool = False) -> str:
    """Give what is the same for calls that are alike. A step's result has a form of its own."""
    return fingerprint([tool, _as_numbers(arguments), is_a_step])


def _as_numbers(value: Any) -> Any:
    """Write 40.0 as 40, since a model writes the same amount either way."""
    if isinstance(value, Mapping):
        return {key: _as_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
