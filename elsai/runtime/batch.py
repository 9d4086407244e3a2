"""The tool calls that are running.

A call is `prepare`d when its start is appended, and `launch`ed only after that is committed. Each ends
once, by returning, timing out or being abandoned; whatever it returns or writes after that is dropped.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from attrs import define

from elsai.core import events as e
from elsai.core.decide_tools import close, interrupt_id
from elsai.core.evolve_tools import UNKNOWN
from elsai.core.frozen import FrozenDict
from elsai.core.limits import remaining
from elsai.core.messages import ToolResult, ToolUse, error_result, with_input
from elsai.core.metrics import Tally
from elsai.core.model import NO_USAGE, words_of
from elsai.core.state import Call, State
from elsai.core.values import Draft
from elsai.errors import StoreError
from elsai.runtime.control import Control
from elsai.runtime.setup import DRAFT
from elsai.stores import Store
from elsai.tools._results import to_result
from elsai.tools._tool import Delegation, Tool, ToolContext

logger = logging.getLogger("elsai")


@define(eq=False)
class Job:
    call: Call
    tool: Tool
    context: ToolContext
    draft: Draft
    task: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle | None = None
    started: float = 0.0
    last_words: str = "The tool was cancelled."
    ending: tuple[ToolResult, e.Outcome, float] | None = None


class Batch:
    def __init__(
        self, state: State, tools: Mapping[str, Tool], control: Control, shared: dict[str, Any], store: Store
    ) -> None:
        self.jobs: dict[int, Job] = {}
        self.finished: deque[Job] = deque()
        self._state, self._tools, self._control, self._invocation_state = state, tools, control, shared
        self._store = store
        self._prepared: list[Job] = []
        self._waiter: asyncio.Future[None] | None = None
        self._crash: BaseException | None = None

    def check(self, call: Call) -> e.BeforeToolCallEvent | e.AfterToolCallEvent:
        """The call with its arguments as the tool understands them, or else its error result."""
        use, offered = call.tool_use, self._state.run.configure.tools
        tool = self._tools.get(use["name"])
        if tool is None or (offered is not None and tool.name not in offered):
            names = ", ".join(self._tools if offered is None else offered) or "none"
            fault = f"There is no tool named {use['name']!r}. Available tools: {names}."
        elif "invalidInput" in use:
            fault = (
                f"The arguments are not a JSON object, so the call did not run: {use['invalidInput']!s:.500}"
            )
        else:
            try:
                arguments: FrozenDict = tool._check(use["input"])
                checked = use if arguments is use["input"] else with_input(use, arguments)
                return e.BeforeToolCallEvent(call=call.index, tool_use=checked)
            except Exception as error:  # a user's validator may raise anything
                fault = f"Invalid arguments for {tool.name}: {error}"
        return e.AfterToolCallEvent(
            call=call.index, tool_use=use, result=error_result(use, fault), outcome="invalid"
        )

    def prepare(self, call: Call, key: str) -> None:
        state, tool = self._state, self._tools[call.tool_use["name"]]
        draft = Draft(state)
        context = ToolContext(key, state.session_id, draft, self._invocation_state)
        if tool._delegates:
            tokens, answers = self._tokens_left(state.run.tally), dict(call.child_answers)
            log = call.child_log(state.session_id) if call.key else key
            self._control.on_suspend = self.suspend_children
            parent = e.Parent(state.session_id, state.seq + 1)
            context._delegation = Delegation(self._store, log, parent, tokens, answers, self._budget_is_spent)
        self.jobs[call.index] = job = Job(call, tool, context, draft)
        self._prepared.append(job)

    def launch(self) -> None:
        loop = self._control.loop
        for job in self._prepared:
            job.started = perf_counter()
            job.task = loop.create_task(self._run(job))
            if job.tool.timeout is not None:
                job.timer = loop.call_later(job.tool.timeout, self._time_out, job)
        self._prepared.clear()

    async def wait(self) -> None:
        if not self.finished and self._crash is None:
            self._waiter = self._control.loop.create_future()
            await self._waiter
        if self._crash is not None:
            raise self._crash

    def collect(self) -> list[e.Event]:
        """The events of the next finished call, which belong in one commit."""
        job = self.finished.popleft()
        assert job.ending is not None
        index, (result, outcome, duration_ms) = job.call.index, job.ending
        del self.jobs[index]
        link = job.context._delegation
        if link is not None and link.suspend and outcome == "ran":
            return []  # the call stays started, so a resume takes it up
        if link is not None and link.interrupts:
            return [
                e.InterruptEvent(
                    call=index,
                    tool_use=ToolUse(FrozenDict(asked.tool_use)),
                    id=interrupt_id(self._state.seq + offset),
                    kind="crash" if asked.kind == "crash" else "approval",
                    reason=asked.reason,
                    child=link.child,
                    child_interrupt=asked.id,
                )
                for offset, asked in enumerate(link.interrupts, 1)
            ]
        event = e.AfterToolCallEvent(
            call=index,
            tool_use=job.call.tool_use,
            result=result,
            outcome=outcome,
            duration_ms=duration_ms,
            child=link.child if link else None,
            usage=link.usage if link else NO_USAGE,
        )
        return [*job.draft.events(index), event] if outcome == "ran" else [event]

    def suspend_children(self) -> None:
        for job in self.jobs.values():
            if (link := job.context._delegation) and job.ending is None and job.tool.on_crash == "rerun":
                link.suspend = True
                if link.steer is not None:
                    link.steer(False)

    def skip_prepared(self, why: str) -> None:
        for job in self._prepared:
            self._give_up(job, why)
        self._prepared.clear()

    def abandon(self, why: str) -> list[asyncio.Task[None]]:
        """End every call now. Returns the tasks of sub-agents, which have logs of their own to close."""
        live = [job for job in self.jobs.values() if job.ending is None]
        if why == "interrupted":  # as in a crash, a sub-agent is left to be resumed
            self.suspend_children()
            live = [job for job in live if not job.tool._delegates]
        for job in live:
            self._give_up(job, why)
        self._prepared.clear()
        return [job.task for job in live if job.task is not None and job.tool._delegates]

    def _tokens_left(self, tally: Tally) -> dict[str, int]:
        budget = remaining(self._state.run.opening.limits, tally)
        return {name: left for name, left in budget.items() if name != "turns"}

    def _budget_is_spent(self) -> bool:
        tally = Tally()
        tally.spend(self._state.run.tally.usage)
        for job in self.jobs.values():
            tally.spend(link.usage if (link := job.context._delegation) else NO_USAGE)
        return min(self._tokens_left(tally).values(), default=1) <= 0

    async def _run(self, job: Job) -> None:
        use, outcome = job.call.tool_use, "ran"
        DRAFT.set(job.draft)
        try:
            value = await job.tool._run(use["input"], job.context)
        except (Exception, SystemExit) as error:
            if job.tool._delegates and isinstance(error, StoreError):  # a crash, which a resume takes up
                self._crash = error
                return self._wake()
            logger.debug("The tool %s raised", job.tool.name, exc_info=True)
            result = error_result(
                use, f"{type(error).__name__}: {words_of(error):.100000}".removesuffix(": ")
            )
        except asyncio.CancelledError:
            result, outcome = error_result(use, f"{job.last_words} {UNKNOWN}"), "unknown"
        except KeyboardInterrupt as error:
            return self._control.on_keyboard_interrupt(error)
        except GeneratorExit:
            raise
        except BaseException as error:
            self._crash = error
            return self._wake()
        else:
            try:
                result = to_result(use, value)
            except ValueError as error:
                result = error_result(use, f"The call ran, but its result was lost. {error}")
        return self._end(job, result, "ran" if outcome == "ran" else "unknown")

    def _time_out(self, job: Job) -> None:
        job.last_words = f"The call timed out after {job.tool.timeout:g} seconds."
        if job.tool._delegates:  # it ends as soon as it has closed its log and counted its tokens
            self._cancel(job)
        else:
            self._stop(job, error_result(job.call.tool_use, f"{job.last_words} {UNKNOWN}"), "unknown")

    def _give_up(self, job: Job, why: str) -> None:
        event = close(job.call, why, started=job.task is not None or job.call.losses > 0)
        self._stop(job, event.result, event.outcome)

    def _stop(self, job: Job, result: ToolResult, outcome: e.Outcome) -> None:
        self._end(job, result, outcome)
        self._cancel(job)

    def _cancel(self, job: Job) -> None:
        job.context.cancelled = True
        if (link := job.context._delegation) and link.steer is not None:
            link.steer(True)
        if job.task is not None:
            job.task.cancel()

    def _end(self, job: Job, result: ToolResult, outcome: e.Outcome) -> None:
        if job.ending is None:
            job.ending = result, outcome, int((perf_counter() - job.started) * 1e6) / 1e3 if job.task else 0.0
            if job.timer is not None:
                job.timer.cancel()
            self.finished.append(job)
            self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
