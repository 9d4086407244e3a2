"""Asking the guards of one tool call, until all of them have seen the input that it will run with.

A replaced input goes back to every other hook. So a hook that has replaced it may want to do so again, and
what happens then depends on its kind, which shows when it is tried on its own output:

- A *conversion*, as from euros to cents, changes whatever it is given. It has done its work already.
- A *limit* leaves its own output alone. Another hook has broken the limit, so it is applied once more.

If that does not settle it, or one hook is of both kinds, the call is denied.
"""

from collections import deque
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import attrs
from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.frozen import FrozenDict, freeze, thaw, validate_and_freeze
from elsai.core.messages import error_result, with_input
from elsai.core.user_state import AgentState
from elsai.core.verdicts import Deny, Replace, Respond, Ruling
from elsai.errors import ConfigError
from elsai.hooks._registry import Hook
from elsai.runtime.hook_round import HookRound, call_hook
from elsai.runtime.state_writes import CURRENT_WRITES, PendingWrites, SharedValues

_MAX_REPLACEMENTS = 2  # by one hook

_Path = tuple[str | int, ...]


class Repeat(Enum):
    """What to do about a hook that would replace the input again."""

    IGNORE = auto()
    APPLY = auto()
    DENY = auto()


class GuardRound(HookRound):
    """The hooks of one `BeforeToolCallEvent`."""

    _event: e.BeforeToolCallEvent

    async def run(self, hooks: Sequence[Hook]) -> None:
        """Ask the guards, and gather their verdicts in `rulings`."""
        waiting = deque(hooks)
        outputs: dict[Hook, list[FrozenDict]] = {}
        while waiting:
            hook = waiting.popleft()
            verdict = await self._ask(hook)
            if not isinstance(verdict, Replace):
                if verdict is not None:
                    self._rule(verdict)
                continue

            proposed = self._blaming_the_hook(_frozen_input, verdict)
            if hook in outputs:
                repeat = await self.judge_repeat(hook, outputs[hook], proposed)
                if repeat is Repeat.IGNORE:
                    continue
                if repeat is Repeat.DENY:
                    reason = f"The hooks disagree about its input: {hook.name} would change it again."
                    self._rule(Deny(reason))
                    return

            before = self._input
            if not self._replace_input(proposed):
                return
            if self._input != before:
                outputs.setdefault(hook, []).append(self._input)
                waiting.extend(other for other in hooks if other is not hook and other not in waiting)

    async def judge_repeat(self, hook: Hook, outputs: list[FrozenDict], proposed: FrozenDict) -> Repeat:
        """Tell a conversion from a limit. `outputs` are the inputs that the hook has made so far."""
        proposed = self._as_understood(proposed)
        wanted = _changed_fields(self._input, proposed)
        if not wanted:
            return Repeat.IGNORE

        own_output = outputs[-1]
        converted = wanted & _changed_fields(own_output, await self._try(hook, own_output))
        if not converted:
            return Repeat.APPLY if len(outputs) < _MAX_REPLACEMENTS else Repeat.DENY
        if converted != wanted:
            return Repeat.DENY
        for path in converted & _changed_fields(own_output, self._input):
            if await self._also_limits(hook, path, own_output, proposed):
                return Repeat.DENY
        return Repeat.IGNORE

    @property
    def _input(self) -> FrozenDict:
        arguments: FrozenDict = self._event.tool_use["input"]
        return arguments

    def _replace_input(self, proposed: FrozenDict) -> bool:
        """Give the call another input, and say whether it is valid. If not, no hook or tool may get it."""
        try:
            arguments = self._validate(proposed)
        except ValueError as error:
            refusal = error_result(self._event.tool_use, f"Invalid arguments, set by a hook: {error}")
            self.rulings.append(Ruling(self.current_hook, Replace(proposed)))
            self.rulings.append(Ruling(self.current_hook, Respond(refusal)))
            return False
        self._event = self._with_input(arguments)
        self.rulings.append(Ruling(self.current_hook, Replace(arguments)))
        return True

    async def _also_limits(
        self, hook: Hook, path: _Path, own_output: FrozenDict, proposed: FrozenDict
    ) -> bool:
        """Whether a number that a hook converts is also past a limit of that hook, as in `min(100, x * 0.9)`.

        It is if the hook gives the same for a number that is farther still from its own.
        """
        own = _value_at(own_output, path)
        current = _value_at(self._input, path)
        if not (isinstance(own, int | float) and isinstance(current, int | float)):
            return False
        farther = current * 2 if abs(current) > abs(own) else type(current)(current / 2)
        if farther == current:
            return False
        try:
            output = await self._try(hook, self._validate(_with_value(self._input, path, farther)))
        except Exception:  # nobody asked for that number, so it must not fail the run
            return False
        return bool(_value_at(output, path) == _value_at(proposed, path))

    async def _try(self, hook: Hook, arguments: FrozenDict) -> FrozenDict:
        """Give what a hook makes of an input that will not run. What it writes to the state is dropped."""
        writes = PendingWrites(SharedValues(self._state))
        context = attrs.evolve(self._context, state=AgentState(writes))
        token = CURRENT_WRITES.set(writes)
        try:
            verdict = await call_hook(hook, self._with_input(arguments), context)
        finally:
            CURRENT_WRITES.reset(token)
        if not isinstance(verdict, Replace):
            return arguments
        return self._as_understood(self._blaming_the_hook(_frozen_input, verdict))

    def _as_understood(self, arguments: FrozenDict) -> FrozenDict:
        """Give an input in the form in which it can be compared with others, even if it is not valid."""
        try:
            return self._validate(arguments)
        except ValueError:
            return arguments

    def _validate(self, arguments: FrozenDict) -> FrozenDict:
        return self._inputs.validate(self._state.batch.calls[self._event.call], arguments)

    def _with_input(self, arguments: FrozenDict) -> e.BeforeToolCallEvent:
        return replace(self._event, tool_use=with_input(self._event.tool_use, arguments))


class FirstReleaseGuardRound(GuardRound):
    """The rule that the first release wrote its logs by. It is used only to verify those."""

    async def judge_repeat(self, hook: Hook, outputs: list[FrozenDict], proposed: FrozenDict) -> Repeat:
        """No hook replaces the input twice."""
        return Repeat.IGNORE


def _frozen_input(verdict: Replace) -> FrozenDict:
    if not isinstance(verdict.value, dict):
        raise ConfigError(f"a tool input is a dict of arguments, not {type(verdict.value).__name__}.")
    arguments: FrozenDict = validate_and_freeze(verdict.value, "The input")
    return arguments


def _changed_fields(old: Any, new: Any, path: _Path = ()) -> set[_Path]:
    """Give the paths of the innermost fields that differ between two JSON values."""
    if old == new:
        return set()
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old = dict(enumerate(old))
        new = dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {path}
    changed = {(*path, key) for key in old.keys() ^ new.keys()}
    for key in old.keys() & new.keys():
        changed |= _changed_fields(old[key], new[key], (*path, key))
    return changed


def _value_at(value: Any, path: _Path) -> Any:
    """Give the field at a path, or `None` if there is none."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _with_value(arguments: FrozenDict, path: _Path, value: object) -> FrozenDict:
    edited = thaw(arguments)
    _value_at(edited, path[:-1])[path[-1]] = value
    frozen: FrozenDict = freeze(edited)
    return frozen
