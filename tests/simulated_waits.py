"""Seeded workflows that sleep, wait, expire and retry, run with a fault at some append.

Each has every kind of wait, several at once, and most of them in sub-agents. The world sends what it has to
send, and moves the clock, only when the log rests. So what a run must return follows from its tree alone.
A log is run only while it is due or listed as abandoned, so a lost timer shows as a run that never ends.
"""

import asyncio
import itertools
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from elsai import Agent, Phase, ToolContext, Wait, tool
from elsai import hooks as h
from elsai.errors import ExpiredError, StoreError, TooLateError
from elsai.models import ModelResponse
from elsai.replay import read_log, replay
from elsai.scheduling.drive import drive
from elsai.testing import tool_call
from elsai.tools import ToolRetryStrategy
from tests.simulated_workflows import Composed
from tests.support import assert_is_its_log, of_type, reply

START = datetime(2031, 3, 3, 9, tzinfo=UTC)
HOUR = timedelta(hours=1)
IN_TIME = ("sleep", "signal", "early", "answered", "retried", "job")
TOO_LATE = ("late", "unanswered")


def grow(chance):
    """Give a tree with one leaf of each kind, on three levels of agents."""
    numbers = itertools.count(1)

    def node(kind, *children):
        return kind, next(numbers), list(children)

    a, b, c, d, e, f, g, i = [node(kind) for kind in chance.sample(IN_TIME + TOO_LATE, 8)]
    innermost = node("nested", node("gather", a, b))
    inner = node("nested", node("gather", innermost, node("chain", c, d), e))
    return node("chain", node("gather", inner, f, g), i)


def leaves_of(node):
    return [leaf for child in node[2] for leaf in leaves_of(child)] or [node]


def value_of(node):
    return sum(number if kind in IN_TIME else -number for kind, number, _ in leaves_of(node))


class Waits(Composed):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tree = grow(self.random)
        self.is_submitted = self.seed % 2 == 0
        self.has_hooks = self.seed % 4 in (1, 2)
        self.asks_after_a_crash = self.seed % 3 == 1
        self.signals = set()

    # The agents

    def new_agent(self):
        return self.agent_for(self.tree, store=self.store, session_id=self.session_id)

    def agent_for(self, node, **options):
        async def workflow(flow, text: str) -> int:
            return await self.take(flow, node)

        def look(event: h.WaitStartedEvent | h.WaitEndedEvent | h.AnswerEvent | h.SubAgentPausedEvent):
            """So each of these has a commit of its own."""

        return Agent(workflow=workflow, name=f"flow{node[1]}", hooks=[look] * self.has_hooks, **options)

    async def take(self, flow, node):
        kind, number, children = node
        name = f"{kind} {number}"
        try:
            match kind:
                case "chain":
                    return sum([await self.take(flow, child) for child in children])
                case "gather":
                    return sum(await asyncio.gather(*(self.take(flow, child) for child in children)))
                case "nested":
                    is_outermost = node is self.tree[2][0][2][0]
                    on_crash = "ask" if self.asks_after_a_crash and is_outermost else "rerun"
                    return await flow.step(name, self.agent_for(children[0]).as_tool(on_crash=on_crash), "go")
                case "sleep":
                    await flow.sleep(name, number * HOUR)
                    return number
                case "signal" | "early" | "late":
                    return await flow.wait(name, output_type=int, timeout=number * HOUR)
                case "answered" | "unanswered":
                    return await flow.ask(name, "Which?", output_type=int, timeout=number * HOUR)
                case "job":
                    clerk = Agent(self, tools=[tool(self.job, on_crash="rerun")], output_type=int)
                    return await flow.step(name, clerk, name)
        except ExpiredError:
            return -number
        delay = HOUR if self.is_submitted else 0  # a script would stay for it
        strategy = ToolRetryStrategy(initial_delay=delay, max_delay=delay)
        return await flow.step(name, tool(self.flaky, retry_strategy=strategy), number)

    async def flaky(self, token: int, context: ToolContext) -> int:
        await self.act(token, context)
        if self.runs[token] <= 2:
            raise OSError("Not yet.")
        return token

    async def job(self, token: str, context: ToolContext) -> Wait:
        await self.act(token, context)
        return Wait(signal=token)

    async def stream(self, request):
        """The model of an agent's step: it hands a job out, and answers with what comes back."""
        last = request.messages[-1]["content"][0]
        if "toolResult" in last:
            yield reply(last["toolResult"]["content"][0]["text"])
        else:
            yield ModelResponse({"role": "assistant", "content": [tool_call("job", token=last["text"])]})

    # The world

    async def play(self):
        """Each step is a new agent, as if in a new process."""
        with time_machine.travel(START, tick=False) as self.clock:
            if self.is_submitted:
                self.new_agent().submit("go")
                self.send_early_signals(self.new_agent())
            for _ in range(100):
                self.agent = agent = self.new_agent()
                try:
                    if not await self.take_a_step(agent):
                        return replay(agent.log).result
                except StoreError:
                    await self.let_the_dead_process_settle()
        raise AssertionError("the run never ends")

    async def take_a_step(self, agent):
        is_due = any(due.seconds <= 0 for due in self.store.due_logs([agent.name], 9))
        is_abandoned = self.store.head(self.session_id).listed_status == "abandoned"
        if is_due and (self.is_submitted or self.random.random() < 0.5):
            await drive(agent)
        elif not of_type(agent, h.BeforeInvocationEvent):
            await agent.invoke_async("go")
        elif agent.phase is Phase.DONE:
            if not is_due:
                return False
        elif is_due or (is_abandoned and not self.is_submitted):
            await agent.resume_async()
        else:
            self.go_on_at_rest(agent)
            return True
        assert_is_its_log(agent)
        return True

    def go_on_at_rest(self, agent):
        """Send what is to be in time, let time pass, and send what is too late. Nothing runs meanwhile."""
        if run_again := {asked.id: True for asked in agent.interrupts if asked.kind == "crash"}:
            agent.submit(answers=run_again)
            return
        self.send_early_signals(agent)
        for wait in agent.waits:
            if wait.signal is not None and not wait.signal.startswith("late"):
                self.signal(agent, wait.signal)
        for asked in agent.interrupts:
            if asked.tool_use["step"].startswith("answered"):
                self.answer(agent, asked)

        self.clock.shift(self.random.choice([2, 5, 99]) * HOUR)
        now = datetime.now(UTC)
        for wait in agent.waits:
            if wait.signal is not None and wait.signal.startswith("late") and wait.until <= now:
                self.signal(agent, wait.signal)
        for asked in agent.interrupts:
            if asked.tool_use["step"].startswith("unanswered") and asked.expires <= now:
                with pytest.raises(TooLateError):
                    self.answer(agent, asked)

    def send_early_signals(self, agent):
        for kind, number, _ in leaves_of(self.tree):
            if kind == "early":
                self.signal(agent, f"early {number}")

    def signal(self, agent, name):
        agent.signal(name, int(name.split()[1]), idempotency_key=name)
        self.signals.add(name)

    def answer(self, agent, asked):
        agent.submit(answers={asked.id: int(asked.tool_use["step"].split()[1])})

    def check(self, result):
        super().check(result)
        assert result.output == value_of(self.tree)
        logs = [read_log(self.store, info.session_id) for info in self.store.logs()]
        assert all(log[-1].phase is Phase.DONE for log in logs)
        self.check_that_each_wait_counts_once(logs)
        self.check_that_each_signal_counts_once(self.agent.log)

    def check_that_each_wait_counts_once(self, logs):
        begun = Counter()
        for log in logs:
            waits = {wait.id: wait for wait in of_type(log, h.WaitStartedEvent)}
            own = {wait.id for wait in waits.values() if wait.child is None}
            endings = of_type(log, h.WaitEndedEvent)
            assert sorted(own) == sorted(ending.id for ending in endings if ending.id in own)
            assert all(ending.by == "signal" or ending.time >= waits[ending.id].until for ending in endings)
            begun.update((str(waits[each].tool_use["input"]), waits[each].attempt) for each in own)
        assert set(begun.values()) == {1}

    def check_that_each_signal_counts_once(self, log):
        received = {event.seq: event.name for event in of_type(log, h.SignalReceivedEvent)}
        taken = [received[ending.received] for ending in of_type(log, h.WaitEndedEvent) if ending.received]
        unused = list(log[-1].unused_signals)
        assert sorted(received.values()) == sorted(taken + unused) == sorted(self.signals)
        assert all(name.startswith("late") for name in unused)
