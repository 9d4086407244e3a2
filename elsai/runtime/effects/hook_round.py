"""Asking the hooks of one event, and checking what they return. Later hooks see a replacement."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from elsai._concurrency.loops import is_being_cancelled
from elsai.core import events as e
from elsai.core.data.frozen import FrozenList, escape_surrogates, validate_and_freeze
from elsai.core.data.messages import text_message
from elsai.core.data.model import GENERAL_CHOICES
from elsai.core.data.options import optional_list
from elsai.core.data.prompts import freeze_prompt, freeze_sent
from elsai.core.data.reply import freeze_reply
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.verdicts import Ask, Configure, Deny, Replace, Respond, Retry, Ruling, Stop, Verdict
from elsai.core.loop.invocation import check_something_to_answer
from elsai.core.machine import TABLE
from elsai.core.state import State
from elsai.errors import ConfigError, OutputError
from elsai.hooks._registry import Hook, HookContext
from elsai.runtime.effects.tool_inputs import ToolInputs
from elsai.tools._results import to_result

MAX_REJECTIONS = 3

_HAS_SOMETHING_TO_KEEP = (e.BeforeInvocationEvent, e.AfterModelCallEvent)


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
        self.is_inherited = False
        """Whether that hook is a calling agent's."""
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
        self.is_inherited = hook.is_inherited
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
        ruling = self._ruling_of(self._blaming_the_hook(self._loggable, verdict))
        earlier = self.rulings[-1:] if isinstance(verdict, Configure) else self.rulings  # the last one counts
        is_repeat = ruling in earlier and not isinstance(verdict, Replace)
        if not is_repeat:
            self.rulings.append(ruling)

    def _ruling_of(self, loggable: Verdict) -> Ruling:
        ruling = self._state.shown.added_prompts.ruling_of(self.current_hook, loggable)
        return replace(ruling, inherited=True) if self.is_inherited else ruling

    def _blaming_the_hook(self, check: Callable[[Any], Any], verdict: Verdict) -> Any:
        try:
            return check(verdict)
        except ConfigError as error:
            kind = type(verdict).__name__
            raise ConfigError(f"The hook {self.current_hook} gave a bad {kind}: {error}") from None

    def _loggable(self, verdict: Any) -> Verdict:
        """Check the value in a verdict, and give the verdict as the log keeps it."""
        match verdict, self._event:
            case Replace(value), _:
                return Replace(self._replace(value))
            case Respond(result), e.BeforeToolCallEvent(tool_use=tool_use):
                return Respond(to_result(tool_use, result))
            case Configure(system_prompt=str() | None, tools=None | [*_], add_prompt=str() | None), _:
                return self._loggable_configure(verdict)
            case Retry(), _ if self._state.model.rejections >= MAX_REJECTIONS:
                raise OutputError(
                    f"The hook {self.current_hook} still rejects the reply after three retries."
                )
            case Stop(str(text), keep=bool() | None as keep) | Retry(
                str(text), keep=bool() | None as keep
            ), _:
                self._check_keep(verdict)
                text = validate_and_freeze(text, "Its text")
                ending: Verdict = type(verdict)(text, keep=self._keep_to_log(keep))
                return ending
            case Deny(str(text)), _:
                return Deny(validate_and_freeze(text, "Its text"))
            case Ask(str(text), timeout=timeout), _:
                return Ask(validate_and_freeze(text, "Its text"), timeout=timeout)
        raise ConfigError(f"{verdict!r:.80} holds a value of the wrong type.")

    def _keep_to_log(self, keep: bool | None) -> bool | None:
        """Say outright that a refused prompt goes, since the fold keeps one where the log does not say."""
        is_a_prompt = isinstance(self._event, e.BeforeInvocationEvent)
        return bool(keep) if is_a_prompt and self._state.current.revision != FIRST_REVISION else keep

    def _check_keep(self, verdict: Stop | Retry) -> None:
        if verdict.keep is not None and not isinstance(self._event, _HAS_SOMETHING_TO_KEEP):
            raise ConfigError(
                f"keep is about a prompt or a reply, and {type(self._event).__name__} has neither."
            )
        if isinstance(verdict, Retry) and verdict.keep and not verdict.feedback.strip():
            raise ConfigError(
                "a reply that is kept needs feedback, or the model would have nothing to answer."
            )

    def _loggable_configure(self, verdict: Configure) -> Configure:
        if isinstance(verdict.hide_tools, str):
            raise ConfigError("hide_tools is a list of tools or their names, not text.")
        hidden = tuple(map(self._tool_name, optional_list("hide_tools", verdict.hide_tools)))
        return Configure(
            system_prompt=validate_and_freeze(verdict.system_prompt, "The system prompt"),
            tools=None if verdict.tools is None else tuple(map(self._tool_name, verdict.tools)),
            add_prompt=validate_and_freeze(verdict.add_prompt or None, "add_prompt"),
            hide_tools=tuple(sorted(hidden)),  # a set has no order that a replay would repeat
            tool_choice=self._tool_choice(verdict.tool_choice),
        )

    def _tool_choice(self, choice: Any) -> str | None:
        if choice is None or choice in GENERAL_CHOICES:
            return None if choice is None else str(choice)
        name = self._tool_name(choice)
        if self._inputs.is_still_deferred(name):
            raise ConfigError(f"the tool {name!r} is deferred, and the model has not found it.")
        return name

    def _tool_name(self, tool: Any) -> str:
        name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", None))
        if not (isinstance(name, str) and self._inputs.may_be_named(name)):
            raise ConfigError(f"the agent has no tool named {name!r}.")
        return escape_surrogates(str(name))

    def _replace(self, value: Any) -> Any:
        """Check new content for the event, have later hooks see it, and give it as the log keeps it."""
        event = self._event
        if isinstance(event, e.BeforeInvocationEvent):
            messages = freeze_prompt(value)
            check_something_to_answer(self._state, messages)
            self._event = replace(event, messages=messages)
            return FrozenList(messages)
        if isinstance(event, e.MessageReceivedEvent):
            message = freeze_sent(
                value["content"] if isinstance(value, dict) and "content" in value else value
            )
            self._event = replace(event, message=message)
            return message
        if isinstance(event, e.AfterModelCallEvent):
            message = freeze_reply(text_message("assistant", value) if isinstance(value, str) else value)
            self._event = replace(event, message=message)
            return message
        assert isinstance(event, e.AfterToolCallEvent), "`GuardRound` replaces tool inputs"
        result = to_result(event.tool_use, value)
        self._event = replace(event, result=result)
        return result
