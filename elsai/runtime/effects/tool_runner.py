"""The tool calls that are running.

A call is prepared when its `ToolStartedEvent` is appended, and runs only after that is committed.
"""

import asyncio
import os

from elsai._concurrency.threads import resolve
from elsai.core import events as e
from elsai.core.loop.batch import ToolCall
from elsai.core.loop.tools import GiveUp, why_cancelled
from elsai.runtime.definition.kit import KitTool
from elsai.runtime.definition.sandbox import Sandbox
from elsai.runtime.effects.kits import Kits
from elsai.runtime.effects.running_call import CLOSING_SECONDS, PlainCall, RunContext, RunningCall
from elsai.runtime.effects.subagent.children import Children
from elsai.runtime.effects.subagent.tool import AgentTool
from elsai.runtime.effects.tool_inputs import ToolInputs
from elsai.tools._tool import BaseTool, RunnableTool


class ToolRunner:
    """Runs the calls of one run side by side, and gives their events in the order that they end."""

    def __init__(
        self, run: RunContext, inputs: ToolInputs, children: Children, sandbox: Sandbox | None, kits: Kits
    ) -> None:
        self.finished: list[RunningCall] = []
        """The calls that have ended, and whose events are yet to be taken."""
        self._run = run
        self._inputs = inputs
        self._children = children
        self._sandbox = sandbox
        self._kits = kits
        self._calls: dict[int, RunningCall] = {}  # all whose events are yet to be taken
        self._prepared: list[RunningCall] = []
        self._to_suspend: dict[int, RunningCall] = {}
        self._waiter: asyncio.Future[None] | None = None
        self._is_woken = False
        self._crash: BaseException | None = None
        if self._kits.top is not None:
            self._kits.top.on_waiting = self.wake

    @property
    def is_idle(self) -> bool:
        """Whether the events of every call have been taken."""
        return not self._calls

    def prepare(self, call: ToolCall, tool: BaseTool, approved_by: str | None) -> e.ToolStartedEvent:
        """Get a call ready to be started, and give the event that must be committed first."""
        key = call.idempotency_key or os.urandom(16).hex()
        running = self._make_call(call, tool, key)
        running.on_end = self._on_end
        self._calls[call.index] = running
        self._to_suspend[call.index] = running
        self._prepared.append(running)
        self._run.stop.on_suspend = self.suspend
        return e.ToolStartedEvent(
            call=call.index,
            tool_use=call.tool_use,
            idempotency_key=key,
            child=running.child_log,
            read_only=tool.read_only,
            approved_by=approved_by,
            kit=tool.kit_name,
            client=tool.is_run_by_a_client,
        )

    def start_prepared(self) -> None:
        """Run the tools of the calls whose start is now committed."""
        for running in self._prepared:
            running.start()
        self._prepared.clear()

    def skip_prepared(self, reason: GiveUp) -> None:
        """End the calls that were never started."""
        for running in self._prepared:
            running.give_up(reason)
        self._prepared.clear()

    async def wait(self) -> None:
        """Wait for a call to finish, or for a lent hook's writes. Raise what a call has crashed with."""
        await asyncio.sleep(0)  # a tool that waits for nothing ends now, which saves a turn of the event loop
        lender = self._children.lender
        has_lent_writes = lender is not None and lender.waiting
        if not (self.finished or has_lent_writes or self._is_woken) and self._crash is None:
            self._waiter = self._run.stop.loop.create_future()
            await self._waiter
        self._is_woken = False
        if self._crash is not None:
            raise self._crash

    def wake(self) -> None:
        """Have `wait` return, now or the next time, though no call has finished."""
        self._is_woken = True
        self._wake()

    def take_finished(self) -> RunningCall:
        """Give the next call that has ended, and forget it."""
        running = self.finished.pop(0)
        del self._calls[running.call.index]
        self._to_suspend.pop(running.call.index, None)
        return running

    def suspend(self) -> None:
        """Ask each call to suspend, once."""
        while self._to_suspend:
            _, running = self._to_suspend.popitem()
            running.suspend()

    async def cancel_all(self) -> None:
        """End every call now, and give those that have logs of their own a moment to close them."""
        unfinished = self._unfinished()
        for running in unfinished:
            running.give_up(why_cancelled(self._run.state))
        self._prepared.clear()
        closing = [running.task for running in unfinished if running.child_log and running.task]
        if closing:
            await asyncio.wait(closing, timeout=CLOSING_SECONDS)

    def abandon(self) -> None:
        """Leave the calls as a crash would."""
        self._run.stop.on_suspend = None
        if self._children.lender is not None:
            self._children.lender.close()
        if self._kits.top is not None:
            self._kits.top.on_waiting = None
        for running in self._unfinished():
            running.abandon()

    def _make_call(self, call: ToolCall, tool: BaseTool, key: str) -> RunningCall:
        """Give the kind of call that its tool takes."""
        if self._sandbox is not None:
            tool = self._sandbox.tool_for(
                call, tool, self._run.state.session_id, self._inputs.asked_for(call)
            )
        if type(tool) is KitTool:
            return self._kits.make_call(call, self._run, tool, self._inputs.arguments_for(call), key)
        if isinstance(tool, RunnableTool):
            tool, arguments = self._inputs.to_run(call, tool)
            return PlainCall(call, self._run, tool, arguments, key)
        assert isinstance(tool, AgentTool), "there is no third kind"
        return self._children.make_call(call, tool, key, self._wake)

    def _unfinished(self) -> list[RunningCall]:
        return [running for running in self._calls.values() if running.result is None]

    def _on_end(self, running: RunningCall) -> None:
        if running.result is None:
            self._crash = running.crash
        else:
            self.finished.append(running)
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None:
            resolve(self._waiter)
