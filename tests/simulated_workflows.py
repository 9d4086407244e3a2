"""Seeded workflows and teams, run with a fault at some append, and what must be true afterwards.

A workflow is a generated tree: chains, wide batches, loops, nested workflows, agents, questions and failures.
What it must return is worked out from the tree alone, with no part of elsai.
"""

import asyncio
import itertools
import random
from collections import Counter, defaultdict

from elsai import Agent, Phase, ToolContext, tool
from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.errors import StepError, StoreError
from elsai.models import ModelResponse
from elsai.replay import read_log, verify
from elsai.stores import MemoryStore
from elsai.testing import tool_call
from tests.simulation import FAULTS, FaultyStore
from tests.support import assert_is_its_log, assert_valid_request, of_type, reply

LEAVES = ("pay", "pay", "fetch", "approved", "flaky", "caught", "ask", "typed", "agent")
BRANCHES = ("chain", "gather", "map", "loop", "nested")


def grow(chance, numbers, depth):
    """Give a node: its kind, a number of its own, and its children."""
    kind = chance.choice(BRANCHES if depth == 3 or (depth and chance.random() < 0.45) else LEAVES)
    count = chance.randint(2, 3) if kind in ("chain", "gather") else int(kind == "nested")
    return kind, next(numbers), [grow(chance, numbers, depth - 1) for _ in range(count)]


def value_of(node, given):
    kind, number, children = node
    match kind:
        case "chain" | "nested":
            for child in children:
                given = value_of(child, given)
            return given
        case "gather":
            return sum(value_of(child, given) for child in children)
        case "map":
            return sum(given + number * 100 + item for item in range(5))
        case "loop":
            return given + sum(number * 100 + item for item in range(3))
        case "caught":
            return given - 1
        case "ask":
            return given + number % 2
    return given + number


class Composed:
    """What outlives every crash: the store, the effects, and the person who answers."""

    def __init__(self, seed, faults=(), store=None):
        self.seed = seed
        self.random = random.Random(seed)
        self.store = FaultyStore(store or MemoryStore(), dict(faults))
        self.session_id = f"{type(self).__name__} {seed} {faults}"
        self.runs = Counter()
        self.keys = defaultdict(set)
        self.violations = []

    async def act(self, token, context):
        """Have an effect. It must be on record as started, and not as finished."""
        events = [
            event
            for event in self.store.read(context.session_id)
            if isinstance(event, h.ToolStartedEvent | h.AfterToolCallEvent)
            and event.tool_use["input"].get("token") == token
        ]
        has_finished = any(
            event.result["status"] == "success" for event in of_type(events, h.AfterToolCallEvent)
        )
        if has_finished or not isinstance(events[-1], h.ToolStartedEvent):
            self.violations.append(f"{token} ran after its result, or before its start")
        self.runs[token] += 1
        self.keys[token].add(context.idempotency_key)
        for _ in range(self.random.randint(0, 5)):
            await asyncio.sleep(0)

    async def play(self):
        """Each step is a new agent, as if in a new process."""
        for _ in range(300):
            self.agent = agent = self.new_agent()
            try:
                if not of_type(agent, h.BeforeInvocationEvent):
                    result = await agent.invoke_async("0")
                else:
                    asked = self.random.sample(agent.interrupts, len(agent.interrupts))
                    answers = {each.id: self.answer(each) for each in asked[: self.random.randint(1, 3)]}
                    result = await agent.resume_async(answers, retry=True)
            except StoreError:
                await self.let_the_dead_process_settle()
                continue
            except StepError:
                assert agent.phase is Phase.DONE
                continue
            assert_is_its_log(agent)
            if result.stop_reason == "end_turn":
                return result
        raise AssertionError("the run never ends")

    async def let_the_dead_process_settle(self):
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)

    def check(self, result):
        assert not self.violations
        assert all(len(keys) == 1 for keys in self.keys.values())
        outcome = verify(self.agent.log, self.agent)
        assert outcome.ok, str(outcome)


class Workflows(Composed):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tree = grow(self.random, itertools.count(1), 3)
        self.has_hooks = self.seed % 2 == 0
        self.paid = set()

    def new_agent(self):
        return self.agent_for(self.tree, store=self.store, session_id=self.session_id)

    def agent_for(self, node, **options):
        async def workflow(flow, given: int) -> int:
            return await self.take(flow, node, given)

        def look(event: h.BeforeToolCallEvent | h.AfterToolCallEvent | h.StepsRequestedEvent, context):
            context.state.set("last", type(event).__name__)

        return Agent(workflow=workflow, name=f"flow{node[1]}", hooks=[look] * self.has_hooks, **options)

    async def pay(self, token: int, given: int, context: ToolContext) -> int:
        self.paid.add(token)
        await self.act(token, context)
        return given + token

    async def pay_item(self, pair: tuple[int, int]) -> int:
        return sum(pair)

    async def fetch(self, token: int, given: int, context: ToolContext) -> int:
        await self.act(token, context)
        return given + token

    async def flaky(self, token: int, given: int, context: ToolContext) -> int:
        await self.act(token, context)
        if self.runs[token] == 1:
            raise OSError("Not yet.")
        return given + token

    async def broken(self):
        raise OSError("Never.")

    async def stream(self, request):
        """The model of an agent's step: it pays, and answers with what that gave."""
        last = request.messages[-1]["content"][0]
        if "toolResult" in last and last["toolResult"]["status"] == "success":
            yield reply(last["toolResult"]["content"][0]["text"])
        else:
            token, given = map(int, request.messages[0]["content"][0]["text"].split())
            content = [tool_call("pay", token=token, given=given)]
            yield ModelResponse({"role": "assistant", "content": content})

    async def take(self, flow, node, given):
        kind, number, children = node
        name = f"{kind}{number}"
        match kind:
            case "chain":
                for child in children:
                    given = await self.take(flow, child, given)
                return given
            case "gather":
                return sum(await asyncio.gather(*(self.take(flow, child, given) for child in children)))
            case "nested":
                return await flow.step(name, self.agent_for(children[0]), given)
            case "map":
                pairs = [(given, number * 100 + item) for item in range(5)]
                return sum(
                    await flow.map(name, tool(self.pay_item, on_crash="rerun"), pairs, max_concurrency=2)
                )
            case "loop":
                for item in range(3):
                    given = await flow.step(f"{name}.{item}", self.pay, number * 100 + item, given)
                return given
            case "caught":
                try:
                    return await flow.step(name, tool(self.broken, on_crash="rerun"))
                except StepError:
                    return given - 1
            case "ask":
                return given + await flow.ask(name, f"{number}")
            case "typed":
                return given + await flow.ask(name, f"{number}", output_type=int)
            case "agent":
                pay = tool(self.pay, approval=number % 2 == 0, on_crash="ask")
                return await flow.step(name, Agent(self, tools=[pay], output_type=int), f"{number} {given}")
        targets = {
            "pay": self.pay,
            "approved": tool(self.pay, approval=True),
            "fetch": tool(self.fetch, on_crash="rerun"),
            "flaky": tool(self.flaky, on_crash="rerun"),
        }
        return await flow.step(name, targets[kind], number, given)

    def answer(self, asked):
        arguments = asked.tool_use["input"]
        if asked.kind == "question":
            return int(asked.reason) if "schema" in arguments else int(asked.reason) % 2 == 1
        if asked.kind == "crash" and arguments["token"] in self.paid:
            return h.Respond(arguments["token"] + arguments["given"])
        return True

    def check(self, result):
        super().check(result)
        assert result.output == value_of(self.tree, 0)
        assert all(self.runs[token] == 1 for token in self.paid)
        assert all(
            read_log(self.store, info.session_id)[-1].phase is Phase.DONE for info in self.store.logs()
        )


class Teams(Composed):
    """Three agents, whose every reply follows from the history. So any run must end with the same one."""

    def new_agent(self):
        def member(name, handoffs, **options):
            def guard(event: h.BeforeToolCallEvent):
                return h.Deny("Not there.") if (name, event.handoff) == ("b", "c") else None

            async def work(token: str, context: ToolContext) -> str:
                if not token.startswith(name):
                    self.violations.append(f"{name}'s tool ran for {token}")
                await self.act(token, context)
                return f"Done by {name}."

            return Agent(
                Speaker(self, name),
                name=name,
                system_prompt=lambda context: f"You are {name}.",
                tools=[tool(work, on_crash="rerun", approval=name == "c")],
                hooks=[guard] * (name == "b"),
                handoffs=handoffs,
                config=AgentConfig(retry_strategy=None),
                **options,
            )

        c = member("c", ["a", "b"])
        return member("a", [member("b", ["a", c]), c], store=self.store, session_id=self.session_id)

    def answer(self, asked):
        return True

    def check(self, result):
        super().check(result)
        assert_valid_request(self.agent.messages)
        if self.store.faults:
            unharmed = simulate_composed(Teams, self.seed).agent
            assert (self.agent.messages, self.agent.active) == (unharmed.messages, unharmed.active)


class Speaker:
    def __init__(self, world, name):
        self.world = world
        self.name = name

    async def stream(self, request):
        assert_valid_request(list(request.messages))
        if request.system_prompt != f"You are {self.name}.":
            self.world.violations.append(f"{self.name} got the prompt {request.system_prompt!r}")
        turn = len(request.messages)
        chance = random.Random(f"{self.world.seed} {turn}")
        calls = [(spec.name, {}) for spec in request.tools if spec.name != "work"]
        calls += [("work", {"token": f"{self.name} {turn} {index}"}) for index in range(2)]
        content = [
            {"toolUse": {"toolUseId": f"call_{index}", "name": name, "input": arguments}}
            for index, (name, arguments) in enumerate(chance.sample(calls, chance.randint(1, 4)))
        ]
        yield reply(self.name) if turn > 10 else ModelResponse({"role": "assistant", "content": content})


def simulate_composed(kind, seed, faults=(), store=None):
    """Play and check one run, and give its world."""
    world = kind(seed, faults, store)
    try:
        world.check(asyncio.run(world.play()))
    except BaseException as error:
        error.add_note(f"simulate_composed({kind.__name__}, {seed}, {faults})")
        raise
    return world


def composed_schedules(kind, seed):
    """A crash before and after every append of the seed's run. One in three has a second soon after."""
    chance = random.Random(seed)
    for append in range(1, simulate_composed(kind, seed).store.appends + 1):
        for fault in FAULTS[:2]:
            second = (append + chance.randint(1, 4), chance.choice(FAULTS[:2]))
            yield ((append, fault), *[second] * (chance.random() < 1 / 3))
