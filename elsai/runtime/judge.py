"""Running one event's hooks, and turning what they return into one `VerdictEvent`.

Guards fail closed: a hook that raises, is cut off, or returns anything but a verdict for its event
leaves an error on the verdict, and then the content stays out of the history.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve as changed

from elsai.core import events as e
from elsai.core.evolve_verdicts import ALLOWED
from elsai.core.frozen import FrozenList, admit
from elsai.core.messages import admit_prompt, check_input, error_result, text_message, with_input
from elsai.core.reply import admit_reply
from elsai.core.state import State
from elsai.core.verdicts import Ask, Configure, Deny, Replace, Respond, Retry, Ruling, Stop, Verdict
from elsai.errors import ConfigError, OutputError
from elsai.hooks._registry import Hook, HookContext
from elsai.tools._results import to_result
from elsai.tools._tool import Tool

MAX_REJECTIONS = 3


async def call_hook(hook: Hook, event: e.Event, context: HookContext) -> object:
    outcome = hook.callback(event, context) if hook.takes_context else hook.callback(event)
    return await outcome if outcome is not None and inspect.isawaitable(outcome) else outcome


class Judge:
    def __init__(self, event: e.Event, state: State, tools: Mapping[str, Tool], context: HookContext) -> None:
        self.rulings: list[Ruling] = []
        self.speaking = ""  # the hook to blame for an exception
        self._shown, self._state, self._tools, self._context = event, state, tools, context
        self._invalid = False

    async def hear(self, hooks: Sequence[Hook]) -> None:
        """Later hooks see a replacement. A replaced tool input also goes back to the others."""
        waiting, rewriters = list(hooks), []
        while waiting and not self._invalid:
            hook, before = waiting.pop(0), self._shown
            await self._ask(hook, may_replace=hook not in rewriters)  # or two rewriters would never finish
            if isinstance(before, e.BeforeToolCallEvent) and self._shown != before:
                rewriters.append(hook)
                waiting += [other for other in hooks if other is not hook and other not in waiting]

    async def _ask(self, hook: Hook, *, may_replace: bool) -> None:
        self.speaking = hook.name
        verdict = await call_hook(hook, self._shown, self._context)
        if verdict is None:
            return
        allowed = ALLOWED.get(type(self._shown), ())
        if type(verdict) not in allowed:
            choices = " or ".join(["None", *(kind.__name__ for kind in allowed)])
            raise ConfigError(
                f"The hook {hook.name} returned {verdict!r:.60} for {type(self._shown).__name__}. "
                f"It may return {choices}."
            )
        if isinstance(verdict, Replace) and not may_replace:
            return
        try:
            ruling = Ruling(hook.name, self._admit(verdict))
        except ConfigError as error:
            raise ConfigError(f"The hook {hook.name} gave a bad {type(verdict).__name__}: {error}") from None
        if ruling not in self.rulings or isinstance(verdict, Replace):
            self.rulings.append(ruling)

    def _admit(self, verdict: Any) -> Verdict:
        """The verdict as the log keeps it."""
        match verdict, self._shown:
            case Replace(value), _:
                return self._replace(value)
            case Respond(result), e.BeforeToolCallEvent(tool_use=use):
                return Respond(to_result(use, result))
            case Configure(system_prompt=str() | None as prompt, tools=None | [*_] as tools), _:
                names = None if tools is None else tuple(map(self._tool_name, tools))
                return Configure(system_prompt=admit(prompt, "The system prompt"), tools=names)
            case Retry(), _ if self._state.run.rejections >= MAX_REJECTIONS:
                raise OutputError(f"The hook {self.speaking} still rejects the reply after three retries.")
            case Stop(str(text)) | Retry(str(text)) | Deny(str(text)) | Ask(str(text)), _:
                admitted: Verdict = type(verdict)(admit(text, "Its text"))
                return admitted
        raise ConfigError(f"{verdict!r:.80} holds a value of the wrong type.")

    def _tool_name(self, tool: Any) -> str:
        name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", None))
        if name not in self._tools:
            raise ConfigError(f"the agent has no tool named {name!r}.")
        return str(name)

    def _replace(self, value: Any) -> Verdict:
        match self._shown:
            case e.BeforeInvocationEvent() as event:
                messages = admit_prompt(value)
                check_input(self._state.messages, messages)
                self._shown = changed(event, messages=messages)
                return Replace(FrozenList(messages))
            case e.AfterModelCallEvent() as event:
                message = admit_reply(text_message("assistant", value) if isinstance(value, str) else value)
                self._shown = changed(event, message=message)
                return Replace(message)
            case e.AfterToolCallEvent() as event:
                result = to_result(event.tool_use, value)
                self._shown = changed(event, result=result)
                return Replace(result)
            case e.BeforeToolCallEvent() as event if isinstance(value, dict):
                arguments = admit(value, "The input")
                try:
                    arguments = self._tools[event.tool_use["name"]]._check(arguments)
                except ValueError as error:  # no hook may see it, and the tool must not run
                    self._invalid = True
                    self.rulings.append(Ruling(self.speaking, Replace(arguments)))
                    return Respond(error_result(event.tool_use, f"Invalid arguments, set by a hook: {error}"))
                self._shown = changed(event, tool_use=with_input(event.tool_use, arguments))
                return Replace(arguments)
        raise ConfigError(f"a tool input is a dict of arguments, not {type(value).__name__}.")
