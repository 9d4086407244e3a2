"""Opening a sub-agent's log, under all that it shares with its caller."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from msgspec import Struct

from elsai._concurrency.threads import in_io_thread
from elsai.core.data.prices import Price
from elsai.core.data.signals import Wake
from elsai.core.loop.stopping import StopRequest
from elsai.core.machine import DONE
from elsai.core.result import AgentResult
from elsai.core.state import State
from elsai.hooks._registry import HookContext
from elsai.runtime.definition.agent import AgentDefinition
from elsai.runtime.definition.caller import Payer
from elsai.runtime.definition.commands import CancelIdle, Command
from elsai.runtime.definition.sandbox import Sandbox
from elsai.runtime.delivery.subscriber import Deliveries
from elsai.runtime.effects.kits import Kits
from elsai.runtime.effects.running_call import CLOSING_SECONDS, RunContext
from elsai.runtime.effects.subagent.limits import SharedLimits
from elsai.stores import Store

if TYPE_CHECKING:
    from elsai.runtime.effects.budget_meter import BudgetMeter

logger = logging.getLogger("elsai")


class ChildSession(Protocol):
    """What a parent uses of its child's `Session`, which cannot be imported here since it imports this."""

    definition: AgentDefinition

    @property
    def loaded_state(self) -> State | None:
        """The state, if it is known without reading the log."""

    def state(self) -> State:
        """Give the state. This may block."""

    async def run(self, command: Command, context: HookContext) -> AgentResult[Any]:
        """Run a command."""

    def request_stop(self, request: StopRequest) -> None:
        """Ask its run to stop."""

    def run_out_of_time(self) -> None:
        """Have its run end for want of seconds."""

    def confine(self, sandbox: Sandbox) -> None:
        """Keep its runs within a sandbox."""


OpenChild: TypeAlias = Callable[[Store, str, dict[str, Any]], tuple[ChildSession, HookContext]]
"""Opens a session on a log of this store, with a context for its hooks that has this `invocation_state`."""


class Lineage(Struct, frozen=True):
    """What a run shares with its sub-agents.

    `open_unknown` opens the log of one that this agent does not have, so that even that can be ended.
    """

    store: Store
    limits: SharedLimits
    prices: Mapping[str, Price]
    open_unknown: OpenChild
    sandbox: Sandbox | None
    deliveries: Deliveries | None
    budgets: "BudgetMeter | None"
    kits: Kits

    def payer(self) -> Payer:
        """Say how a sub-agent that runs now is charged."""
        allowances = () if self.budgets is None else self.budgets.allowances()
        return Payer(allowances=allowances, fixed_labels=self.kits.home.labels, prices=self.prices)

    def open(self, open_child: OpenChild, log: str, run: RunContext) -> tuple[ChildSession, HookContext]:
        """Open a sub-agent's session. It is in the same sandbox as its caller, if that is in one."""
        child, context = open_child(self.store, log, run.invocation_state)
        if self.sandbox is not None:
            child.confine(self.sandbox)
        return child, context

    async def cancel(
        self, open_child: OpenChild, log: str, run: RunContext, wakes: tuple[Wake, ...]
    ) -> State | None:
        """Cancel a sub-agent that is not running, and give its state if that could be read.

        It first gets its `wakes`, so that a retry has the signals that were taken for it.
        """
        child, context = self.open(open_child, log, run)
        command = CancelIdle(force=True, wakes=wakes, deliveries=self.deliveries, payer=self.payer())
        ending = asyncio.create_task(_cancel_idle_child(child, context, log, command))
        await run.stop.await_shielded(asyncio.ensure_future(_wait_briefly(ending)))
        return child.loaded_state


async def _cancel_idle_child(
    child: ChildSession, context: HookContext, log: str, command: CancelIdle
) -> None:
    try:
        state = await in_io_thread(child.state)
        if state.phase is not DONE:
            await child.run(command, context)
    except Exception:  # the parent must go on, whatever has become of the child
        logger.exception("The sub-agent's log %r could not be ended", log)


async def _wait_briefly(task: asyncio.Task[None]) -> None:
    await asyncio.wait([task], timeout=CLOSING_SECONDS)
