"""All the features together, in any order, against a plain model of what must hold.

Most faults lie where two features meet. So this drives a team with guards, a sub-agent and a workflow through
random prompts, answers, signals, messages, labels, forks, rewinds, erasures, crashes and jumps of the clock,
directly and through a worker, for two tenants on one store. Beside the store, each `Conversation` keeps in
plain Python what its users did and were told. After every step:

- nothing forbidden or unapproved has run or reached the model;
- nothing has run twice;
- nothing that was accepted is lost, and nothing that was taken back has run;
- no wait has ended early, and none is forgotten;
- nothing has crossed tenants;
- the notes are those that the calls which stand have left;
- the costs add up, in each log and in each tenant's budget.

A new feature joins it as a rule, and as what it adds to `Conversation`.
"""

import asyncio
import math
import random
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import pytest
import time_machine
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from elsai import Agent, ToolContext, Wait, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, Budget, Price
from elsai.agent.conversation_manager import SlidingWindowConversationManager
from elsai.errors import ConfigError, ExpiredError, NoInvocationError, StoreError, TooLateError
from elsai.models import ModelResponse
from elsai.replay import read_log, replay, verify
from elsai.runtime.log.tree import LogTree
from elsai.scheduling.drive import drive
from elsai.stores import MemoryStore, SQLiteStore
from elsai.testing import tool_call
from elsai.tools import Notes, Tool
from tests.support import assert_valid_request, of_type

TENANTS = ("acme", "globex")
NAMES = ("a", "b", "c")  # few, so that they get used again
MOST_ALLOWED = 100
A_REPLY = {"inputTokens": 1_000_000, "outputTokens": 0}  # which costs a dollar
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
UNFINISHED = ("paused", "sleeping", "abandoned")

ANY_ONE = st.integers(0, 99)
PERHAPS_A_CRASH = st.none() | st.none() | st.tuples(st.integers(1, 14), st.booleans())


class Mortal:
    """Makes a store die at some append, before or after it is stored, and take no more until `restart`."""

    appends_left = None
    stores_the_last = False
    is_dead = False

    def restart(self, crash=None):
        self.appends_left, self.stores_the_last = crash or (None, False)
        self.is_dead = False

    def append(self, claim, change):
        if self.survives_to_append():
            super().append(claim, change)
        self.raise_if_dead()

    def survives_to_append(self):
        if self.is_dead:
            return False
        if self.appends_left is not None:
            self.appends_left -= 1
            self.is_dead = self.appends_left == 0
        return self.stores_the_last or not self.is_dead

    def raise_if_dead(self):
        if self.is_dead:
            raise OSError("the process died here")


class MortalMemory(Mortal, MemoryStore):
    pass


class MortalSQLite(Mortal, SQLiteStore):
    def append_async(self, claim, change, *, may_block=False):
        return asyncio.ensure_future(asyncio.to_thread(self.append, claim, change))


@dataclass
class Conversation:
    """The plain model of one log. Every text and payment has a number that no other has."""

    name: str
    tenant: str
    source: "Conversation | None" = None
    payments: dict[int, int] = field(default_factory=dict)
    """For each that was made, how many events the log had then."""
    approved: set[int] = field(default_factory=set)
    approved_for_workers: set[int] = field(default_factory=set)
    """These may be made, unless another answer comes first."""
    trusts_wires: bool = False
    """Whether it may have a standing approval, which no fork or rewind keeps."""
    tries_wires: bool = False
    """Whether the model often asks for a wire, as it does where standing approvals are tested."""
    submitted: list[str] = field(default_factory=list)
    """The prompts that were left for workers, each with its own text as its key."""
    postponed: set[str] = field(default_factory=set)
    """Those among them that never fall due here."""
    dropped: set[str] = field(default_factory=set)
    """Those among them that were withdrawn or cancelled in time."""
    prompts: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    """Those that `send` has accepted."""
    signals: dict[str, datetime] = field(default_factory=dict)
    """The values that `signal` has accepted, and when. Each is its own key."""
    answered: set[str] = field(default_factory=set)
    """The questions for which `submit` has accepted an answer, which therefore never expire."""
    seen: set[str] = field(default_factory=set)
    """The prompts and messages that the model has been sent."""
    rewound: set[str] = field(default_factory=set)
    """The prompts that a rewind has discarded."""
    to_repeat: list[dict] = field(default_factory=list)
    """The payments that the model asks for again in its next reply, as it would when it regenerates."""
    rating: str | None = None
    replies: int = 0
    has_crashed: bool = False

    def descends_from(self, other):
        return self is other or (self.source is not None and self.source.descends_from(other))


def cap(event: h.BeforeToolCallEvent):
    is_too_much = event.tool_use["input"].get("amount", 0) > MOST_ALLOWED
    return h.Deny("Too much.") if is_too_much else None


def no_secret_prompts(event: h.BeforeInvocationEvent):
    return h.Stop("Not here.") if "SECRET" in str(event.messages) else None


def no_secret_messages(event: h.MessageReceivedEvent):
    return h.Replace(event.message["content"][0]["text"].replace(" SECRET", ""))


def hide_cards(event: h.AfterToolCallEvent):
    return h.Replace("Paid.") if "CARD" in str(event.result) else None


GUARDS = [cap, no_secret_prompts, no_secret_messages, hide_cards]


def is_in_time(asked):
    return asked.expires is None or datetime.now(UTC) < asked.expires


class Together(RuleBasedStateMachine):
    """It is the model and the tools as well, so it sees all that they see. One log is driven at a time."""

    model_id = "simulated"
    on_sqlite = False

    @initialize(seed=st.integers(0, 10**6))
    def begin(self, seed):
        self.random = random.Random(seed)
        self.travel = time_machine.travel(datetime(2031, 3, 3, tzinfo=UTC), tick=False)
        self.clock = self.travel.start()
        self.folder = tempfile.TemporaryDirectory()
        self.store = MortalSQLite(Path(self.folder.name, "logs.db")) if self.on_sqlite else MortalMemory()
        self.numbers = count(1)
        self.conversations = {}
        self.erased = []
        self.notes_gone_for_good = set()
        self.gone = []
        self.past_questions = {name: set() for name in NAMES}
        self.violations = []
        self.driven = None
        wire = tool(self.wire, name="wire", approval=True, approval_timeout=DAY)
        self.tools = [tool(self.pay, name="pay"), wire, tool(self.hold, name="hold")]
        self.tools.append(Tool.from_schema("draw", "Draw in the browser.", {}, client=True))
        notes = Notes(per="tenant")
        config = AgentConfig(limits={"turns": 3})
        self.clerk = Agent(self, name="clerk", tools=[*self.tools, notes], config=config)
        pipeline = Agent(workflow=self.pipeline, name="pipeline")
        helpers = [self.clerk.as_tool(), pipeline.as_tool()]
        billing = Agent(self, name="billing", tools=[*self.tools, helpers[0]], handoffs=["front"])
        self.options = {
            "name": "front",
            "tools": [*self.tools, *helpers, notes],
            "handoffs": [billing],
            "conversation_manager": SlidingWindowConversationManager(4),
            "config": AgentConfig(
                limits={"turns": 4},
                prices={self.model_id: Price(1, 0)},
                budgets=[Budget(math.inf, per="tenant")],
            ),
            "store": self.store,
        }
        for name, tenant in zip(NAMES, TENANTS, strict=False):
            self.prompt(name, tenant, is_secret=False, crash=None)

    def teardown(self):
        if hasattr(self, "store"):
            try:
                self.every_log_can_go_on_and_verifies()
            finally:
                self.travel.stop()
                self.store.close()
                self.folder.cleanup()

    # The model, the tools and the workflow

    async def stream(self, request):
        conversation = self.driven
        text = str(list(request.messages))
        try:
            assert_valid_request(request.messages)
            assert "SECRET" not in text and "CARD" not in text, "what a guard refused has reached the model"
            tenants = re.findall(r"of (acme|globex)", f"{request.system_prompt} {text}")
            assert set(tenants) <= {conversation.tenant}
            assert not any(prompt in text for prompt in conversation.rewound), "it was sent what was rewound"
            for call, number in re.findall(r"'call-(\d+)'[^{}]*{'text': 'Drawing (\d+)", text):
                assert call == number, "a client's result has ended another call"
        except AssertionError as violation:
            self.violations.append(violation)
        conversation.seen.update(re.findall(r"(?:Prompt|Message) \d+ of \w+", text))
        await self.dawdle()
        names = [spec.name for spec in request.tools if spec.name not in ("remember", "forget")]
        calls = [self.call(self.random.choice(names)) for _ in range(self.random.choice([0, 0, 1, 2, 3]))]
        if conversation.tries_wires and self.random.random() < 0.7:
            calls = [self.call("wire")]
        while conversation.to_repeat:
            again = tool_call("pay", **conversation.to_repeat.pop())["toolUse"]
            calls.append({"toolUse": again | {"toolUseId": f"call-{next(self.numbers)}"}})
        if len(names) < len(request.tools) and self.random.random() < (0.7 if calls else 0.2):
            calls.append(self.call_to_the_notebook(request.system_prompt))
        conversation.replies += 1
        yield ModelResponse({"role": "assistant", "content": calls or [{"text": "Done."}]}, usage=A_REPLY)

    def call(self, name):
        number = next(self.numbers)
        arguments = {"number": number, "amount": self.random.choice([5, 5, 500])}
        if name not in ("pay", "wire", "hold", "draw"):
            arguments = {} if name.startswith("transfer") else {"prompt": str(number)}
        return {"toolUse": tool_call(name, **arguments)["toolUse"] | {"toolUseId": f"call-{number}"}}

    def call_to_the_notebook(self, system_prompt):
        """Write a note, or replace or forget one that it is shown, which may have gone since."""
        old = self.random.choice([None, *re.findall(r'"id": "(\w+)"', system_prompt)])
        call = tool_call("remember", text=self.text("Note", self.driven), replaces=old)
        if old is not None and self.random.random() < 0.3:
            call = tool_call("forget", id=old)
        return {"toolUse": call["toolUse"] | {"toolUseId": f"call-{next(self.numbers)}"}}

    async def dawdle(self):
        for _ in range(self.random.randint(0, 4)):
            await asyncio.sleep(0)

    async def pay(self, number: int, amount: int, context: ToolContext) -> str:
        conversation = self.driven
        self.require(amount <= MOST_ALLOWED, f"payment {number} is forbidden")
        self.require(number not in conversation.payments, f"payment {number} has run twice")
        self.require(context.labels["tenant"] == conversation.tenant, "it ran as another tenant")
        conversation.payments[number] = len(list(self.store.read(conversation.name)))
        await self.dawdle()
        return "Paid by CARD."

    async def wire(self, number: int, amount: int, context: ToolContext) -> str:
        approved = self.driven.approved | self.driven.approved_for_workers
        self.require(number in approved or self.driven.trusts_wires, f"nobody has approved wire {number}")
        return await self.pay(number, amount, context)

    async def hold(self, number: int, amount: int) -> Wait:
        await self.dawdle()
        return Wait(until=HOUR) if number % 2 else Wait(signal="done", until=DAY)

    async def pipeline(self, flow, text: str):
        number = int(text)
        pay, wire, *_ = self.tools
        steps = [flow.step("pay", pay, number, 5), flow.step("overpay", pay, -number, 500)]
        if number % 2:
            steps += [flow.sleep("nap", HOUR), flow.wait("done", timeout=DAY)]
        await asyncio.gather(*steps, flow.step("clerk", self.clerk, text), return_exceptions=True)
        with suppress(ExpiredError):
            if await flow.ask("more", "Wire some more?", timeout=DAY):
                await flow.step("wire", wire, 10**6 + number, 5)

    def require(self, holds, violation):
        """An `assert` in a tool would only be its error result."""
        if not holds:
            self.violations.append(AssertionError(violation))

    # Driving

    def agent_on(self, conversation, hooks=GUARDS):
        """A new agent for every step, as in a new process."""
        labels = {"tenant": conversation.tenant}
        return Agent(self, hooks=hooks, session_id=conversation.name, labels=labels, **self.options)

    def one_of(self, which, *statuses):
        """A rule passes if there is none. A precondition would make what is drawn depend on threads."""
        logs = {info.session_id: info.status for info in self.store.logs()}
        found = [each for each in self.conversations.values() if not statuses or logs[each.name] in statuses]
        return found[which % len(found)] if found else None

    def drive(self, conversation, call, crash=None):
        """Give the call's result, or `None` if the process died."""

        async def until_all_is_over():
            try:
                return await call
            finally:
                if others := asyncio.all_tasks() - {asyncio.current_task()}:
                    await asyncio.wait(others)

        self.driven = conversation
        self.store.restart(crash)
        try:
            return asyncio.run(until_all_is_over())
        except (StoreError, OSError):
            assert self.store.is_dead
            return None
        finally:
            conversation.has_crashed |= self.store.is_dead
            self.store.restart()

    def text(self, kind, conversation):
        return f"{kind} {next(self.numbers)} of {conversation.tenant}"

    @rule(
        name=st.sampled_from(NAMES),
        tenant=st.sampled_from(TENANTS),
        is_secret=st.sampled_from([False] * 4 + [True]),
        crash=PERHAPS_A_CRASH,
    )
    def prompt(self, name, tenant, is_secret, crash):
        conversation = self.conversations.get(name) or Conversation(name, tenant)
        agent = self.agent_on(conversation)
        if agent.phase != "Done":
            return
        text = self.text("Prompt", conversation)
        result = self.drive(conversation, agent.invoke_async(text + " SECRET" * is_secret), crash)
        if self.store.info(name) is not None:
            self.conversations[name] = conversation
        if result is not None and not is_secret:
            conversation.prompts.append(text)
            assert {text, *conversation.messages} <= conversation.seen, "the model has missed some input"

    @rule(
        which=ANY_ONE,
        answers=st.lists(st.sampled_from([True, True, False]), max_size=4),
        crash=PERHAPS_A_CRASH,
    )
    def answer_or_resume(self, which, answers, crash):
        conversation = self.one_of(which, *UNFINISHED)
        if conversation is None:
            return
        agent = self.agent_on(conversation)
        given = self.answers_for(agent, answers, conversation.approved)
        result = self.drive(conversation, agent.resume_async(given), crash)
        if result is not None:
            assert given.keys().isdisjoint(asked.id for asked in result.interrupts)
        if (
            result is not None
            and not result.interrupts
            and not (conversation.has_crashed or conversation.source)
        ):
            assert conversation.approved <= conversation.payments.keys(), "an approval was lost"

    @rule(which=ANY_ONE, always=st.sampled_from(["input", "tool"]), crash=PERHAPS_A_CRASH)
    def approve_for_good(self, which, always, crash):
        """No two wires have one input, so an approval for that must let no other through."""
        conversation = self.one_of(which)
        if conversation is None:
            return
        conversation.tries_wires = True
        if not self.still_waiting(conversation):
            self.prompt(conversation.name, conversation.tenant, is_secret=False, crash=None)
        agent = self.agent_on(conversation)
        approvals = [asked for asked in agent.interrupts if asked.kind == "approval" and is_in_time(asked)]
        for asked in approvals[:1]:
            conversation.approved_for_workers.add(asked.tool_use["input"]["number"])
            conversation.trusts_wires |= always == "tool"
            self.drive(conversation, agent.resume_async({asked.id: h.Approve(always=always)}), crash)

    @rule(which=ANY_ONE, crash=PERHAPS_A_CRASH)
    def give_the_clients_results(self, which, crash):
        conversation = self.one_of(which, "paused", "sleeping")
        if conversation is None:
            return
        agent = self.agent_on(conversation)
        for wait in replay(agent.log).result.waits:
            if wait.client:
                text = f"Drawing {wait.tool_use['input']['number']} of {conversation.tenant}"
                agent.signal(wait.signal, {"result": text}, idempotency_key=wait.signal)
        self.drive(conversation, agent.resume_async(), crash)

    @rule(which=ANY_ONE, left_out=st.sampled_from(GUARDS), force=st.booleans())
    def resume_without_a_guard(self, which, left_out, force):
        conversation = self.one_of(which, *UNFINISHED)
        if conversation is None:
            return
        agent = self.agent_on(conversation, [guard for guard in GUARDS if guard is not left_out])
        before = agent.log
        with pytest.raises(ConfigError, match=left_out.__name__):
            self.drive(
                conversation, agent.resume_async({asked.id: True for asked in agent.interrupts}, force=force)
            )
        assert agent.log == before

    @rule(which=ANY_ONE)
    def cancel(self, which):
        conversation = self.driven = self.one_of(which)
        if conversation is None:
            return
        conversation.dropped.update(set(self.still_waiting(conversation)) - conversation.postponed)
        self.agent_on(conversation).cancel()
        conversation.approved &= conversation.payments.keys()
        conversation.approved_for_workers.clear()

    @rule(which=ANY_ONE, back=st.integers(0, 2))
    def rewind(self, which, back):
        conversation = self.driven = self.one_of(which)
        if conversation is None:
            return
        agent = self.agent_on(conversation)
        standing = []
        for event in agent.log:
            if isinstance(event, h.BeforeInvocationEvent):
                standing.append(event)
            elif isinstance(event, h.RewoundEvent):
                standing = [each for each in standing if each.invocation < event.before]
        if not (discarded := standing[-1 - back :]):
            return
        conversation.dropped.update(set(self.still_waiting(conversation)) - conversation.postponed)
        agent.rewind(before=discarded[0].invocation)
        conversation.approved &= conversation.payments.keys()
        conversation.approved_for_workers.clear()
        conversation.trusts_wires = False

        log = agent.log
        then = replay(log, discarded[0].seq - 1)
        assert (agent.messages, agent.interrupts) == (then.messages, ())
        said = str([each.messages for each in discarded if not each.goes_on])
        conversation.rewound.update(re.findall(r"Prompt \d+ of \w+", said))
        still_there = str(agent.messages + agent.queued)
        conversation.seen.update(text for text in conversation.messages if text not in still_there)
        starts = [each.tool_use for each in of_type(log[discarded[0].seq :], h.ToolStartedEvent)]
        paid = [each["input"] for each in starts if each["name"] == "pay"]
        conversation.to_repeat = [each for each in paid if each["number"] in conversation.payments][:2]
        if conversation.tries_wires and not self.still_waiting(conversation):
            self.prompt(conversation.name, conversation.tenant, is_secret=False, crash=None)

    @rule(
        name=st.sampled_from(NAMES),
        tenant=st.sampled_from(TENANTS),
        kind=st.sampled_from(["plain"] * 4 + ["secret", "postponed"]),
    )
    def submit(self, name, tenant, kind):
        conversation = self.conversations.setdefault(name, Conversation(name, tenant))
        text = self.text("Prompt", conversation) + " SECRET" * (kind == "secret")
        conversation.submitted.append(text)
        if kind == "postponed":
            conversation.postponed.add(text)
        self.hand_in(conversation, text)

    @rule(which=ANY_ONE, which_prompt=ANY_ONE, takes_it_back=st.booleans())
    def submit_again_or_withdraw(self, which, which_prompt, takes_it_back):
        conversation = self.one_of(which)
        if conversation is None or not conversation.submitted:
            return
        text = conversation.submitted[which_prompt % len(conversation.submitted)]
        if not takes_it_back:
            self.hand_in(conversation, text)
            return
        was_withdrawn = self.agent_on(conversation).withdraw(text)
        if text not in conversation.dropped:
            assert was_withdrawn == (text not in self.begun(conversation))
        if was_withdrawn:
            conversation.dropped.add(text)

    @rule(which=ANY_ONE, answers=st.lists(st.sampled_from([True, True, False]), min_size=1, max_size=4))
    def submit_answers(self, which, answers):
        conversation = self.one_of(which, "paused")
        if conversation is None:
            return
        agent = self.agent_on(conversation)
        if given := self.answers_for(agent, answers, conversation.approved_for_workers):
            agent.submit(answers=given)
            conversation.answered.update(given)

    @rule(which=ANY_ONE, is_submitted=st.booleans())
    def answer_too_late(self, which, is_submitted):
        conversation = self.one_of(which, "paused")
        if conversation is None:
            return
        agent = self.agent_on(conversation)
        if late := {asked.id: True for asked in agent.interrupts if not is_in_time(asked)}:
            with pytest.raises(TooLateError):
                agent.submit(answers=late) if is_submitted else self.drive(
                    conversation, agent.resume_async(late)
                )

    @rule(which=ANY_ONE, is_a_repeat=st.sampled_from([False, False, True]))
    def signal(self, which, is_a_repeat):
        conversation = self.one_of(which)
        if conversation is None:
            return
        agent = self.agent_on(conversation)
        text = self.text("Signal", conversation)
        if is_a_repeat and conversation.signals:
            text = min(conversation.signals)
        elif agent.phase == "Done" and not self.still_waiting(conversation):
            with pytest.raises(NoInvocationError):
                agent.signal("done", text, idempotency_key=text)
            return
        agent.signal("done", text, idempotency_key=text)
        conversation.signals.setdefault(text, datetime.now(UTC))

    @rule(hours=st.sampled_from([1, 1, 23, 24, 99]))
    def let_time_pass(self, hours):
        self.clock.shift(hours * HOUR)

    @rule(which=ANY_ONE, crash=PERHAPS_A_CRASH)
    def work(self, which, crash):
        """One turn of a worker, which knows nothing of tenants."""
        if due := self.due_now():
            conversation = self.conversations[due[which % len(due)]]
            agent = Agent(self, hooks=GUARDS, session_id=conversation.name, **self.options)
            self.drive(conversation, drive(agent), crash)

    def hand_in(self, conversation, text):
        due = 9999 * DAY if text in conversation.postponed else None
        self.agent_on(conversation).submit(text, idempotency_key=text, due=due, metadata={"text": text})

    def due_now(self):
        return sorted(due.session_id for due in self.store.due_logs(["front"], 9) if due.seconds <= 0)

    def begun(self, conversation):
        """List the submitted prompts that have begun an invocation, in order. A retry has them again."""
        openings = of_type(self.store.read(conversation.name), h.BeforeInvocationEvent)
        texts = dict.fromkeys(opening.metadata.get("text") for opening in openings)
        return [text for text in texts if text in conversation.submitted]

    def still_waiting(self, conversation):
        gone = {*self.begun(conversation), *conversation.dropped}
        return [text for text in conversation.submitted if text not in gone]

    def answers_for(self, agent, answers, approved):
        """Pair answers with the questions that take one, and add the wires that they allow to `approved`."""
        given = dict(
            zip([asked.id for asked in agent.interrupts if is_in_time(asked)], answers, strict=False)
        )
        for asked in agent.interrupts:
            if given.get(asked.id) and asked.kind == "approval":
                approved.add(asked.tool_use["input"]["number"])
        return given

    @rule(which=ANY_ONE, crash=PERHAPS_A_CRASH)
    def retry(self, which, crash):
        conversation = self.one_of(which, "cancelled", "limit_turns")
        if conversation is None:
            return
        self.drive(conversation, self.agent_on(conversation).resume_async(retry=True), crash)

    @rule(which=ANY_ONE, is_secret=st.booleans())
    def send(self, which, is_secret):
        conversation = self.one_of(which)
        if conversation is None:
            return
        text = self.text("Message", conversation)
        self.agent_on(conversation).send(text + " SECRET" * is_secret)
        conversation.messages.append(text)

    @rule(which=ANY_ONE, rating=st.sampled_from(["good", "bad"]))
    def label(self, which, rating):
        conversation = self.one_of(which)
        if conversation is None:
            return
        self.agent_on(conversation).label(rating=rating)
        conversation.rating = rating

    @rule(which=ANY_ONE)
    def delete_a_note(self, which):
        if notes := self.store.notes():
            note = notes[which % len(notes)]
            replaced = {new: old for new, old in self.edits_of(self.conversations.values()) if new}
            earlier_form = note.id
            while earlier_form in replaced and earlier_form not in self.notes_gone_for_good:
                self.notes_gone_for_good.add(earlier_form)
                earlier_form = replaced[earlier_form]
            self.store.forget_notes([note])

    def edits_of(self, conversations):
        """Give what each call that stands has written and what it has removed, by id. Forks' do not count."""
        for conversation in (each for each in conversations if each.source is None):
            tree = LogTree.read(self.store, conversation.name)
            for closing in of_type(list(tree.walk() if tree else ()), h.AfterToolCallEvent):
                given = closing.tool_use["input"]
                if (
                    closing.tool_use["name"] in ("remember", "forget")
                    and closing.result["status"] == "success"
                ):
                    written = re.search(r"[0-9a-f]{12}", str(closing.result["content"]))
                    yield written and written[0], given.get("replaces") or given.get("id")

    @rule(which=ANY_ONE, by_another_label=st.booleans())
    def intrude(self, which, by_another_label):
        conversation = self.one_of(which)
        if conversation is None:
            return
        [other] = set(TENANTS) - {conversation.tenant}
        labels = {"user": "eve"} if by_another_label else {"tenant": other}
        intruder = Agent(self, hooks=GUARDS, session_id=conversation.name, labels=labels, **self.options)
        has_events = self.store.info(conversation.name).seq > 0
        for attempt in (
            lambda: intruder.messages if has_events else intruder.queued,
            lambda: intruder.log,
            lambda: intruder("Mine."),
            lambda: intruder.send("Mine."),
            lambda: intruder.label(rating="mine"),
            lambda: intruder.submit("Mine."),
            lambda: intruder.signal("done", "Mine."),
            lambda: intruder.withdraw("Mine."),
            intruder.resume,
            intruder.cancel,
            intruder.rewind,
            intruder.fork,
        ):
            with pytest.raises(ConfigError, match="was not begun with"):
                attempt()

    @rule(which=ANY_ONE, back=st.integers(0, 12))
    def fork(self, which, back):
        source = self.one_of(which)
        if source is None or len(self.conversations) == len(NAMES):
            return
        name = min(set(NAMES) - self.conversations.keys())
        agent = self.agent_on(source)
        log = agent.log
        if not log:
            return
        at = max(len(log) - back, 1)
        agent.fork(at, session_id=name)
        payments = {number: seq for number, seq in source.payments.items() if seq < at or at == len(log)}
        labels = [event.labels for event in of_type(log[:at], h.LabelledEvent) if event.id]
        self.conversations[name] = Conversation(
            name,
            source.tenant,
            source,
            payments=payments,
            tries_wires=source.tries_wires,
            approved=set(source.approved),
            approved_for_workers=set(source.approved_for_workers),
            rating=labels[-1]["rating"] if labels else None,
        )

    @rule(which=ANY_ONE)
    def erase(self, which):
        doomed = self.one_of(which)
        if doomed is None:
            return
        gone = [each for each in self.conversations.values() if each.descends_from(doomed)]
        self.notes_gone_for_good.update(removed for _, removed in self.edits_of(gone))
        for conversation in gone:
            asked = of_type(self.store.read(conversation.name), h.InterruptEvent)
            self.past_questions[conversation.name].update(event.id for event in asked)
            del self.conversations[conversation.name]
        self.store.erase(doomed.name)
        self.gone += gone
        self.erased += [text for each in gone for text in each.prompts + each.messages + each.submitted]
        self.erased += [text for each in gone for text in each.signals]

    # What must hold

    @invariant()
    def nothing_forbidden_has_run_and_nothing_twice(self):
        if self.violations:
            raise self.violations[0]

    @invariant()
    def nothing_accepted_is_lost(self):
        for conversation in self.conversations.values():
            agent = self.agent_on(conversation)
            taken = [event.message for event in of_type(agent, h.MessageAddedEvent)]
            kept = str(taken + agent.queued)
            for text in conversation.prompts:
                assert kept.count(text) == 1
            if agent.phase == "Done":  # else one may be between the queue and the history
                most = 1 + len(of_type(agent, h.RewoundEvent))  # which may queue one again
                assert all(1 <= kept.count(text) <= most for text in conversation.messages)
            assert agent.labels.get("rating") == conversation.rating

    @invariant()
    def what_was_submitted_waits_or_has_begun_once_and_in_order(self):
        for conversation in self.conversations.values():
            to_run = [text for text in conversation.submitted if text not in conversation.dropped]
            due = [text for text in to_run if text not in conversation.postponed]
            begun = self.begun(conversation)
            assert begun == due[: len(begun)]
            assert len(self.store.waiting(conversation.name, "queued")) == len(to_run) - len(begun)
            added = str([each.message for each in of_type(self.agent_on(conversation), h.MessageAddedEvent)])
            assert all(added.count(text) <= 1 for text in begun)

    @invariant()
    def each_signal_waits_or_is_held_taken_or_unused(self):
        for conversation in self.conversations.values():
            log = list(self.store.read(conversation.name))
            signals = [each for each in of_type(log, h.SignalReceivedEvent) if each.name == "done"]
            received = [each for each in signals if each.value in conversation.signals]
            assert len({each.value for each in received}) == len(received)
            assert len(received) + len(self.waiting_signals(conversation)) == len(conversation.signals)
            assert all(each.sent == conversation.signals[each.value] for each in received)

            held, unused = [], []
            for event in log:
                match event:
                    case h.SignalReceivedEvent(unused=False):
                        held.append(event)
                    case h.WaitEndedEvent(by="signal"):
                        taken = next(each for each in held if each.value == event.value)
                        assert taken is next(each for each in held if each.name == taken.name)
                        held.remove(taken)
                    case h.AfterInvocationEvent():
                        assert len(event.unused_signals) == len(held)
                        held, unused = [], held
                    case h.BeforeInvocationEvent(goes_on=True):
                        held = unused

    def waiting_signals(self, conversation):
        waiting = self.store.waiting(conversation.name, "urgent") + self.store.waiting(
            conversation.name, "mail"
        )
        return [order for order in waiting if "signal" in order.kind and b"Drawing" not in order.content]

    @invariant()
    def a_deadline_counts_only_when_it_has_come_and_nothing_was_in_time(self):
        for conversation in self.conversations.values():
            log = list(self.store.read(conversation.name))
            waits = {wait.id: wait for wait in of_type(log, h.WaitStartedEvent)}
            for ending in of_type(log, h.WaitEndedEvent):
                deadline = waits.pop(ending.id).until
                assert (
                    ending.time >= deadline
                    if ending.by == "time"
                    else log[ending.received - 1].sent < deadline
                )
            deadlines = {asked.id: asked.expires for asked in of_type(log, h.InterruptEvent)}
            for expiry in (answer for answer in of_type(log, h.AnswerEvent) if answer.expired):
                assert expiry.time >= deadlines[expiry.id] and expiry.id not in conversation.answered

    @invariant()
    def workers_know_of_every_deadline(self):
        due_in = {due.session_id: due.seconds for due in self.store.due_logs(["front"], 9)}
        for conversation in self.conversations.values():
            if conversation.source is None and self.store.info(conversation.name).status in UNFINISHED[:2]:
                wake_at = replay(self.agent_on(conversation).log).result.wake_at
                if wake_at is not None:
                    assert due_in[conversation.name] <= max((wake_at - datetime.now(UTC)).total_seconds(), 0)

    @invariant()
    def nothing_crosses_tenants_or_outlives_an_erasure(self):
        for tenant in TENANTS:
            found = {info.session_id for info in self.store.find(labels={"tenant": tenant})}
            assert found == {each.name for each in self.conversations.values() if each.tenant == tenant}
        infos = self.store.find(children=True)
        names = {info.session_id for info in infos}
        assert all(info.parent in names for info in infos if info.parent), "a sub-agent's log was left"
        for conversation in self.conversations.values():
            agent = self.agent_on(conversation)
            assert not any(text in str(agent.messages + agent.queued) for text in self.erased)
            open_ids = {asked.id for asked in agent.interrupts}
            assert open_ids.isdisjoint(self.past_questions[conversation.name]), "a question's id came back"

    @invariant()
    def the_notes_are_what_the_calls_that_stand_have_left(self):
        edits = list(self.edits_of(self.conversations.values()))
        expected = {written for written, _ in edits} - {removed for _, removed in edits} - {None}
        notes = self.store.notes()
        assert {note.id for note in notes} == expected - self.notes_gone_for_good
        assert len({note.text for note in notes}) == len(notes), "a note was written twice"
        assert all(note.text.endswith(note.scope["tenant"]) for note in notes)

    @invariant()
    def the_costs_add_up(self):
        for conversation in self.conversations.values():
            cost = self.agent_on(conversation).metrics.cost
            info = self.store.info(conversation.name)
            assert info.cost == cost
            if conversation.source is not None:
                continue
            assert cost <= conversation.replies
            if not conversation.has_crashed:
                assert cost == conversation.replies
            if info.status not in UNFINISHED:
                assert cost == self.replies_logged_under(conversation.name)

    @invariant()
    def each_reply_is_charged_once_to_its_tenant(self):
        """A crash may lose a reply, which is then charged an estimate of far less than a cent."""
        spending = self.store.spending(per="tenant")
        for tenant in TENANTS:
            own = [each for each in (*self.conversations.values(), *self.gone) if each.tenant == tenant]
            certain = sum(each.replies for each in own if not each.has_crashed)
            assert certain <= round(spending.get(tenant, 0)) <= sum(each.replies for each in own)

    def replies_logged_under(self, name):
        children = [info.session_id for info in self.store.find(children=True) if info.parent == name]
        own = [event for event in of_type(self.store.read(name), h.AfterModelCallEvent) if event.usage]
        return len(own) + sum(map(self.replies_logged_under, children))

    def every_log_can_go_on_and_verifies(self):
        for conversation in self.conversations.values():
            self.finish(conversation)
            assert set(self.still_waiting(conversation)) <= conversation.postponed, "a prompt never ran"
            assert all(order.kind == "early signal" for order in self.waiting_signals(conversation))
            agent = self.agent_on(conversation)
            if agent.log:
                outcome = verify(agent.log, agent)
                assert outcome.ok, str(outcome)
        for info in self.store.find(agent="clerk", children=True):
            outcome = verify(read_log(self.store, info.session_id), self.clerk)
            assert outcome.ok, str(outcome)
        self.nothing_forbidden_has_run_and_nothing_twice()
        self.nothing_accepted_is_lost()
        self.what_was_submitted_waits_or_has_begun_once_and_in_order()
        self.each_signal_waits_or_is_held_taken_or_unused()
        self.a_deadline_counts_only_when_it_has_come_and_nothing_was_in_time()
        self.the_costs_add_up()

    def finish(self, conversation):
        """Let workers do what is due, refuse every question and let time pass, until the log rests."""
        for _ in range(500):
            agent = self.agent_on(conversation)
            if conversation.name in (due := self.due_now()):
                self.work(due.index(conversation.name), crash=None)
            elif agent.phase != "Done":
                refusals = {asked.id: False for asked in agent.interrupts if is_in_time(asked)}
                if self.drive(conversation, agent.resume_async(refusals)).stop_reason == "sleeping":
                    self.clock.shift(DAY)
            else:
                return
        raise AssertionError("a log stays due, whatever workers do")


class TogetherOnSQLite(Together):
    on_sqlite = True
