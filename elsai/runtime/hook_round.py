"""Asking the hooks of one event, and checking what they return.

Later hooks see a replacement. A replaced tool input also goes back to the hooks that came before, until
none of them wants it changed.
"""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from elsai._loops import is_being_cancelled
from elsai.core import events as e
from elsai.core.frozen import FrozenDict, FrozenList, validate_and_freeze
from elsai.core.machine import TABLE
from elsai.core.messages import check_input, error_result, freeze_prompt, text_message, with_input
from elsai.core.reply import freeze_reply
from elsai.core.state import State
from elsai.core.user_state import AgentState
from elsai.core.verdicts import Ask, Configure, Deny, Replace, Respond, Retry, Ruling, Stop, Verdict
from elsai.errors import ConfigError, OutputError
from elsai.hooks._registry import Hook, HookContext
from elsai.runtime.state_writes import CURRENT_WRITES, PendingWrites, SharedValues
from elsai.runtime.tool_inputs import ToolInputs
from elsai.tools._results import to_result

MAX_REJECTIONS = 3

_Path = tuple[str, ...]


async def call_hook(hook: Hook, event: e.Event, context: HookContext) -> object:
    """Call a hook, sync or async, and give what it returns."""
    try:
        outcome = hook.callback(event, context) if hook.takes_context else hook.callback(event)
        if outcome is not None and inspect.isawaitable(outcome):
            return await outcome
        return outcome
    except asyncio.CancelledError as error:
        if is_being_cancelled():
            raise
        raise RuntimeError(f"The hook {hook.name} waited for something that was cancelled.") from error


class HookRound:
    """The hooks of one event, each asked once. What a hook raises, `run` raises."""

    def __init__(self, event: e.Event, state: State, inputs: ToolInputs, context: HookContext) -> None:
        self.rulings: list[Ruling] = []
        self.current_hook = ""
        """The name of the hook that was asked last, which is the one to blame for an exception."""
        self._event = event  # with the replacements so far
        self._state = state
        self._inputs = inputs
        self._context = context

    async def run(self, hooks: Sequence[Hook]) -> None:
        """Ask the hooks, and gather their verdicts in `rulings`."""
        for hook in hooks:
            verdict = await self._ask(hook)
            if verdict is not None:
                self._rule(verdict)

    async def _ask(self, hook: Hook) -> Any:
        """Give a hook's verdict, if it is of a kind that the event allows."""
        self.current_hook = hook.name
        verdict = await call_hook(hook, self._event, self._context)
        allowed = TABLE[type(self._event)].verdicts
        if verdict is None or type(verdict) in allowed:
            return verdict
        choices = " or ".join(["None", *(kind.__name__ for kind in allowed)])
        raise ConfigError(
            f"The hook {hook.name} returned {verdict!r:.60} for {type(self._event).__name__}. "
            f"It may return {choices}."
        )

    def _rule(self, verdict: Verdict) -> None:
        """Add the current hook's verdict to the rulings, as the log keeps it."""
        ruling = Ruling(self.current_hook, self._blaming_the_hook(self._loggable, verdict))
        is_repeat = ruling in self.rulings and not isinstance(verdict, Replace)
        if not is_repeat:
            self.rulings.append(ruling)

    def _blaming_the_hook(self, check: Callable[[Any], Any], verdict: Verdict) -> Any:
        try:
            return check(verdict)
        except ConfigError as error:
            kind = type(verdict).__name__
            raise ConfigError(f"The hook {self.current_hook} gave a bad {kind}: {error}") from None

    def _loggable(self, verdict: Any) -> Verdict:
        match verdict, self._event:
            case Replace(value), _:
                return Replace(self._replace(value))
            case Respond(result), e.BeforeToolCallEvent(tool_use=tool_use):
                return Respond(to_result(tool_use, result))
            case Configure(system_prompt=str() | None as prompt, tools=None | [*_] as tools), _:
                names = None if tools is None else tuple(map(self._tool_name, tools))
                return Configure(system_prompt=validate_and_freeze(prompt, "The system prompt"), tools=names)
            case Retry(), _ if self._state.model.rejections >= MAX_REJECTIONS:
                raise OutputError(
                    f"The hook {self.current_hook} still rejects the reply after three retries."
                )
            case Stop(str(text)) | Retry(str(text)) | Deny(str(text)) | Ask(str(text)), _:
                loggable: Verdict = type(verdict)(validate_and_freeze(text, "Its text"))
                return loggable
        raise ConfigError(f"{verdict!r:.80} holds a value of the wrong type.")

    def _tool_name(self, tool: Any) -> str:
        name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", None))
        if name not in self._inputs.tools:
            raise ConfigError(f"the agent has no tool named {name!r}.")
        return str(name)

    def _replace(self, value: Any) -> Any:
        """Check new content for the event, have later hooks see it, and give it as the log keeps it."""
        event = self._event
        if isinstance(event, e.BeforeInvocationEvent):
            messages = freeze_prompt(value)
            check_input(self._state.messages, messages)
            self._event = attrs.evolve(event, messages=messages)
            return FrozenList(messages)
        if isinstance(event, e.AfterModelCallEvent):
            message = freeze_reply(text_message("assistant", value) if isinstance(value, str) else value)
            self._event = attrs.evolve(event, message=message)
            return message
        assert isinstance(event, e.AfterToolCallEvent), "`GuardRound` replaces tool inputs"
        result = to_result(event.tool_use, value)
        self._event = attrs.evolve(event, result=result)
        return result


class GuardRound(HookRound):
    """The guards of one tool call, asked until all of them have seen its final input.

    A hook replaces the input once. If it would do so again, after another has had its say, it is one of two
    kinds. One converts whatever it is given, as from euros to cents, and has done its work. The other holds
    the input to a limit that was then broken, and so the call is denied.
    """

    _event: e.BeforeToolCallEvent

    async def run(self, hooks: Sequence[Hook]) -> None:
        """Ask the guards, and gather their verdicts in `rulings`."""
        waiting = deque(hooks)
        own_inputs: dict[Hook, FrozenDict] = {}
        while waiting:
            hook = waiting.popleft()
            verdict = await self._ask(hook)
            if not isinstance(verdict, Replace):
                if verdict is not None:
                    self._rule(verdict)
                continue

            proposed = self._blaming_the_hook(_frozen_input, verdict)
            if hook in own_inputs:
                if not await self._is_content(hook, own_inputs[hook], proposed):
                    self._rule(
                        Deny(f"The hooks disagree about its input: {hook.name} would change it again.")
                    )
                    return
                continue

            before = self._input
            if not self._replace_input(proposed):
                return
            if self._input != before:
                own_inputs[hook] = self._input
                waiting.extend(other for other in hooks if other is not hook and other not in waiting)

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

    async def _is_content(self, hook: Hook, own_input: FrozenDict, proposed: FrozenDict) -> bool:
        """Whether a hook's second replacement changes only fields that it converts whatever they hold.

        Those are the fields that it changes yet again when it is shown its own output.
        """
        own_outputs = [own_input]
        try:
            proposed = self._validate(proposed)
        except ValueError:  # so it cannot be shown to a hook
            pass
        else:
            own_outputs.append(proposed)

        wanted_changes = _changed_fields(self._input, proposed)
        if not wanted_changes:
            return True
        for output in own_outputs:
            if not wanted_changes <= await self._fields_changed_by(hook, output):
                return False
        return True

    async def _fields_changed_by(self, hook: Hook, arguments: FrozenDict) -> set[_Path]:
        """Try a hook on an input that will not run. What it writes to the state is dropped."""
        writes = PendingWrites(SharedValues(self._state))
        context = attrs.evolve(self._context, state=AgentState(writes))
        token = CURRENT_WRITES.set(writes)
        try:
            verdict = await call_hook(hook, self._with_input(arguments), context)
        finally:
            CURRENT_WRITES.reset(token)
        if not isinstance(verdict, Replace):
            return set()
        proposed = self._blaming_the_hook(_frozen_input, verdict)
        try:
            return _changed_fields(arguments, self._validate(proposed))
        except ValueError:
            return _changed_fields(arguments, proposed)

    def _validate(self, arguments: FrozenDict) -> FrozenDict:
        return self._inputs.validate(self._state.batch.calls[self._event.call], arguments)

    def _with_input(self, arguments: FrozenDict) -> e.BeforeToolCallEvent:
        return attrs.evolve(self._event, tool_use=with_input(self._event.tool_use, arguments))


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
        old = {str(index): item for index, item in enumerate(old)}
        new = {str(index): item for index, item in enumerate(new)}
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {path}
    changed = {(*path, key) for key in old.keys() ^ new.keys()}
    for key in old.keys() & new.keys():
        changed |= _changed_fields(old[key], new[key], (*path, key))
    return changed
