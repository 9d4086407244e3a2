"""The tools that one run has: the agent's own, its servers', and those that elsai adds."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.model import Settings, ToolSpec
from elsai.core.data.policy import Policy
from elsai.core.state import State
from elsai.models._model import model_name
from elsai.runtime.definition.agent import AgentDefinition, by_name
from elsai.tools._output import OutputShape
from elsai.tools._tool import BaseTool, Offer, Toolset, offer_of
from elsai.tools.executors import SequentialToolExecutor

if TYPE_CHECKING:
    from elsai.runtime.definition.log_tools import ReadLog


class Toolbox(Struct, frozen=True):
    """Tools by name, and the `instructions` that come with them.

    `served` are the names of those from servers, and `unavailable` the optional servers that are down.
    """

    tools: Mapping[str, BaseTool] = FrozenDict()
    instructions: str | None = None
    served: frozenset[str] = frozenset()
    unavailable: tuple[str, ...] = ()

    def deferred(self) -> list[ToolSpec]:
        """List the tools that are hidden until a search finds them."""
        return [tool.spec for tool in self.tools.values() if tool.defer]

    def policy(self, agent: AgentDefinition, output: OutputShape | None, *, needs_model: bool) -> Policy:
        """Give what `decide` must know. Ending or verifying a run calls no model, so it needs none set."""
        needs_model = needs_model and agent.workflow is None
        reply_model = model_name(agent.model_for(summary=False)) if needs_model else ""
        has_summary_model = needs_model and agent.summary_model is not None
        summary_model = model_name(agent.model_for(summary=True)) if has_summary_model else reply_model
        prompt = agent.system_prompt
        specs = tuple(tool.spec for tool in self.tools.values() if not tool.defer)
        return Policy(
            settings=Settings(
                reply_model, None if callable(prompt) else prompt, specs, self.instructions, self.unavailable
            ),
            lacks_prompt=callable(prompt),
            lacks_briefing=bool(agent.kits),
            deferred={spec.name: spec for spec in self.deferred()},
            max_result_chars=agent.max_result_chars,
            summary_model=summary_model,
            tools={name: tool.rules() for name, tool in self.tools.items()},
            manager=agent.manager,
            retry=agent.retry,
            sequential=isinstance(agent.executor, SequentialToolExecutor),
            max_concurrency=getattr(agent.executor, "max_concurrency", None),
            check_output=None if output is None else output.check,
        )


class ToolSource:
    """Makes a run's toolbox, and makes it again when servers may have changed their tools."""

    def __init__(
        self, agent: AgentDefinition, transfers: Sequence[BaseTool], state: State, read_log: "ReadLog"
    ) -> None:
        self.latest = Toolbox()
        self._entries = [*agent.tools, *transfers]
        self._offers: dict[Toolset, Offer] = {}
        pages_results = agent.max_result_chars is not None and bool(agent.tools)
        defers = any(entry.defer for entry in agent.tools)
        if pages_results or defers:
            from elsai.runtime.definition.log_tools import (
                read_result_tool,
                search_tools_tool,
            )  # most agents need neither

            if agent.max_result_chars is not None:
                self._entries.append(read_result_tool(state, read_log, agent.max_result_chars))
            if defers:
                self._entries.append(search_tools_tool(state, lambda: self.latest.deferred()))

    async def connect(self) -> Toolbox:
        """Connect to the servers if need be. One that is down is not tried again in this run."""
        await self._ask_servers()
        tools: list[BaseTool] = []
        instructions = []
        for entry in self._entries:
            offer = self._offers[entry] if isinstance(entry, Toolset) else Offer([entry], entry.instructions)
            tools += offer.tools
            instructions.append(offer.instructions)
        self.latest = Toolbox(by_name(tools), "\n\n".join(filter(None, instructions)) or None)
        if offers := self._offers.values():
            self.latest = replace(
                self.latest,
                served=frozenset(tool.name for offer in offers for tool in offer.tools),
                unavailable=tuple(offer.outage for offer in offers if offer.outage),
            )
        return self.latest

    async def _ask_servers(self) -> None:
        down = [server for server, offer in self._offers.items() if offer.outage]
        servers = [entry for entry in self._entries if isinstance(entry, Toolset) and entry not in down]
        if servers:
            outcomes = await asyncio.gather(*map(offer_of, servers), return_exceptions=True)
            for server, outcome in zip(servers, outcomes, strict=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                self._offers[server] = outcome
