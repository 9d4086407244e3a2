"""Stand-ins for what a recorded log shows of its hooks, and a rehearsal cannot work out for itself."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.revision import DESCRIBED_AS_TODAY
from elsai.core.data.verdicts import Replace, Ruling
from elsai.core.loop.batch import ToolCall
from elsai.core.state import State
from elsai.hooks._registry import Hook, HookTable
from elsai.runtime.definition.team import Team
from elsai.runtime.effects.tool_inputs import ToolInputs
from elsai.tools._tool import BaseTool


class _Due(NamedTuple):
    """An inherited hook's ruling, and the tool input that it was given on."""

    ruling: Ruling
    arguments: Any


def stand_ins_for_inherited(subject: e.Event, rulings: Sequence[Ruling]) -> HookTable:
    """Give hooks that rule on an event as a sub-agent's callers did, each on the input that it saw."""
    due: deque[_Due] = deque()
    arguments = _input_in(subject)
    for ruling in rulings:
        if ruling.inherited:
            due.append(_Due(ruling, arguments))
        if isinstance(ruling.verdict, Replace) and arguments is not None:
            arguments = ruling.verdict.value

    def stand_in_for(ruling: Ruling) -> Hook:
        def rule(event: e.Event) -> object:
            if not due or due[0].ruling is not ruling or due[0].arguments != _input_in(event):
                return None
            return due.popleft().ruling.verdict

        hook = Hook(rule, ruling.hook, (type(subject),), takes_context=False)
        return replace(hook, original=hook, lender="a caller")

    stand_ins = tuple(stand_in_for(each.ruling) for each in due)
    return HookTable({type(subject): stand_ins} if stand_ins else {})


def _input_in(event: e.Event) -> Any:
    return event.tool_use["input"] if isinstance(event, e.BeforeToolCallEvent) else None


def settled_as_recorded(today: e.VerdictEvent, recorded: e.VerdictEvent, guards: Sequence[Hook]) -> e.Event:
    """Take from the log what came of guards that undid each other, since its revision had another rule.

    Every guard has been asked once by then, and those verdicts are still today's.
    """
    agreed = _count_uncontested(today.rulings)
    rest = recorded.rulings[agreed:]
    was_contested = agreed < len(today.rulings) or agreed == _count_uncontested(recorded.rulings)
    has_those_guards = {ruling.hook for ruling in rest} <= {guard.name for guard in guards}
    if not (was_contested and has_those_guards) or _turns_in(today) == _turns_in(recorded):
        return today
    return replace(today, rulings=today.rulings[:agreed] + rest)


def _turns_in(verdict: e.VerdictEvent) -> list[tuple[str, type]]:
    return [(ruling.hook, type(ruling.verdict)) for ruling in verdict.rulings]


def _count_uncontested(rulings: Sequence[Ruling]) -> int:
    """Count the rulings before a guard replaces the input again, after another has."""
    replacers: list[str] = []
    for index, ruling in enumerate(rulings):
        if isinstance(ruling.verdict, Replace):
            if ruling.hook in replacers[:-1]:
                return index
            replacers.append(ruling.hook)
    return len(rulings)


class RecordedInputs(ToolInputs):
    """Spells a call's input as some recorded events do, if those differ only in its defaults."""

    def __init__(self, state: State, tools: Mapping[str, BaseTool], team: Team, *recorded: e.Event) -> None:
        super().__init__(state, tools, team.may_have_tool)
        self._spellings = [each for event in reversed(recorded) for each in _inputs_in(event)]

    def validate(self, call: ToolCall, arguments: FrozenDict) -> FrozenDict:
        """Give an input for this call as its tool will understand it, or raise `ValueError`."""
        understood = super().validate(call, arguments)
        was_read_as_today = self._state.current.revision >= DESCRIBED_AS_TODAY  # before, 1 passed for true
        if call.tool_key not in self.tools or (was_read_as_today and understood in self._spellings):
            return understood
        defaults = self.tools[call.tool_key].defaults
        given = defaults.fill(arguments)
        for spelling in self._spellings:
            readings = [defaults.fill(spelling)]
            if not was_read_as_today:  # then it may be as it was before its validators
                with suppress(Exception):
                    readings.append(super().validate(call, spelling))
            if any(_differ_only_in_made_values(each, understood, given) for each in readings):
                return spelling
        return understood


def _differ_only_in_made_values(one: Any, other: Any, given: Any) -> bool:
    """Whether two inputs are equal but for values that were not given, such as a factory's new id."""
    if one == other:
        return True
    values = (one, other, given)
    if all(isinstance(each, dict) for each in values) and one.keys() == other.keys():
        return all(
            _differ_only_in_made_values(one[key], other[key], given[key]) for key in one.keys() & given
        )
    if all(isinstance(each, list) for each in values) and len(one) == len(other) == len(given):
        return all(map(_differ_only_in_made_values, one, other, given))
    return False


def _inputs_in(event: e.Event) -> list[FrozenDict]:
    if isinstance(event, e.VerdictEvent):
        return [ruling.verdict.value for ruling in event.rulings if isinstance(ruling.verdict, Replace)]
    return [event.tool_use["input"]] if isinstance(event, e.BeforeToolCallEvent) else []
