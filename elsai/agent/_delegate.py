"""An agent as another's tool.

The call's log is named after its idempotency key. So running the call again, after a crash or an answer,
finds that log and resumes it.
"""

import asyncio
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from attrs import evolve as changed

from elsai.core.events import AfterModelCallEvent, BeforeModelCallEvent, Event
from elsai.core.frozen import FrozenDict
from elsai.core.metrics import Tally
from elsai.core.reply import admit_usage
from elsai.core.result import AgentResult, interrupts_of
from elsai.core.state import State
from elsai.errors import ConfigError
from elsai.tools._function import Options, check_options
from elsai.tools._tool import Delegation, Tool, ToolContext

if TYPE_CHECKING:
    from elsai.agent._agent import Agent

_SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "The whole task. The agent sees nothing else."}
    },
    "required": ["prompt"],
    "additionalProperties": False,
}
_LINKS: ContextVar[tuple[Delegation, ...]] = ContextVar("elsai_links", default=())
"""The calls that led to the running sub-agent, from the top down."""


class AgentTool(Tool):
    _delegates = True

    def __init__(self, agent: "Agent[Any]", **options: Unpack[Options]) -> None:
        check_options(options)
        if not (name := options.get("name") or agent.name):
            raise ConfigError("An agent needs a name to be a tool: Agent(name=...) or as_tool(name=...).")
        super().__init__(
            name,
            options.get("description") or agent.description or f"Hand a task to the {name} agent.",
            _SCHEMA,
            timeout=options.get("timeout"),
            approval=options.get("approval", False),
            on_crash=options.get("on_crash", "rerun"),
        )
        self._agent = agent

    def _check(self, arguments: FrozenDict) -> FrozenDict:
        prompt = arguments.get("prompt")
        if len(arguments) != 1 or not isinstance(prompt, str) or not prompt.strip():
            raise ValueError("expected one argument, `prompt`, with the task as text")
        return arguments

    async def _run(self, arguments: FrozenDict, context: ToolContext) -> object:
        link = context._delegation
        assert link is not None, "the batch links every call that delegates"
        child = self._agent._sibling(link.store, link.log, seeded=True)
        state = await asyncio.to_thread(child._conversation.journal.load)
        if not state.invocation and min(link.limits.values(), default=1) <= 0:
            link.suspend = False
            return _failure("The token budget is spent, so the agent did not run.")
        if link.suspend:
            return ""
        link.child, link.steer = child.session_id, child._conversation.steer
        link.usage, above = admit_usage(state.run.tally.usage), _LINKS.get()
        links = (*above, link) if above and above[-1].log == context.session_id else (link,)
        _LINKS.set(links)
        if link.limits:
            child.subscribe(partial(_share_budget, child, links), BeforeModelCallEvent | AfterModelCallEvent)
        try:
            result = await _go_on(child, state, arguments["prompt"], link, context.invocation_state)
        except ConfigError as error:
            if not state.interrupts():
                raise
            link.interrupts = tuple(changed(asked, reason=str(error)) for asked in interrupts_of(state))
            return ""
        finally:
            link.suspend = False
            if (ended := child._conversation.journal.loaded) is not None:
                link.usage = admit_usage(ended.run.tally.usage)
        link.interrupts, link.suspend = result.interrupts, result.stop_reason == "suspended"
        if result.error is not None:
            return _failure(str(result.error))
        if result.stop_reason == "cancelled" and any(each.budget_is_spent() for each in links):
            return _failure(f"The agent stopped early, because the token budget is spent. {result}".strip())
        if result.stop_reason not in ("end_turn", "stop_sequence", "stopped"):
            return _failure(f"The agent stopped early ({result.stop_reason}). {result}".strip())
        return child._state().run.output or str(result)

    async def _close(self) -> None:
        await self._agent.aclose()


def _share_budget(child: "Agent[Any]", links: tuple[Delegation, ...], event: Event) -> None:
    """Its own limits cannot know what others spend beside it, so it is cancelled before a call too many."""
    for link in links:
        if isinstance(event, AfterModelCallEvent):
            tally = Tally(dict(link.usage))
            tally.spend(event.usage)
            link.usage = admit_usage(tally.usage)
        elif link.budget_is_spent():
            child._conversation.steer(cancel=True)


async def _go_on(
    child: "Agent[Any]", state: State, prompt: str, link: Delegation, shared: dict[str, Any]
) -> AgentResult[Any]:
    if state.invocation:  # forced, because only the writer of the parent's log gets here
        answers = {
            asked.id: link.answers[asked.id] for asked in state.interrupts() if asked.id in link.answers
        }
        return await child.resume_async(answers, force=True, invocation_state=shared)
    own = child._config.limits or {}
    limits = {name: min(left, own.get(name) or left) for name, left in link.limits.items()}
    order = child._begin(prompt, limits, None, None, link.parent)
    return await child._conversation.invoke(changed(order, force=True), child._context(shared))


def _failure(text: str) -> dict[str, Any]:
    return {"status": "error", "content": [{"text": text}]}
