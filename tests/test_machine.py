"""The table, and what `evolve` refuses."""

import asyncio
import itertools
from contextlib import suppress

import attrs
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from elsai import Phase
from elsai import hooks as h
from elsai.agent._agent import session_of
from elsai.agent.conversation_manager import SummarizingConversationManager
from elsai.core.evolve import evolve, fold
from elsai.core.machine import TABLE, next_phase
from elsai.core.state import State
from elsai.errors import ContextOverflowError, ElsaiError, LogFormatError, ModelError, ModelThrottledError
from elsai.replay import replay
from elsai.testing import tool_call
from tests.simulation import HookError, World, simulate
from tests.support import assert_valid_request, scripted, user

MODEL, TOOLS, TRIM, RETRY, DONE = Phase
RUNNING = [MODEL, TOOLS, TRIM, RETRY]
ROWS = {
    "BeforeInvocation": ([DONE], MODEL),
    "BeforeTools": ([MODEL], TOOLS),
    "AfterTools": ([TOOLS], MODEL),
    "BeforeTrim": ([MODEL], TRIM),
    "AfterTrim": ([TRIM], MODEL),
    "BeforeRetry": ([MODEL, TRIM], RETRY),
    "AfterRetry": ([RETRY], MODEL),
    "AfterInvocation": ([MODEL, TRIM, RETRY], DONE),
    **dict.fromkeys(["BeforeModelCall", "AfterModelCall"], ([MODEL, TRIM], None)),
    **dict.fromkeys(
        ["BeforeToolCall", "ToolStarted", "AfterToolCall", "Interrupt", "Answer"], ([TOOLS], None)
    ),
    "MessageAdded": ([MODEL], None),
    "HistoryReplaced": ([DONE], None),
    **dict.fromkeys(["Verdict", "CancelRequested", "Resumed"], (RUNNING, None)),
    **dict.fromkeys(["StateChanged", "Forked"], (list(Phase), None)),
}
LEGAL = {(phase, f"{name}Event"): to or phase for name, (sources, to) in ROWS.items() for phase in sources}


@pytest.fixture(scope="module")
def logs():
    """Simulated runs, and from each phase a fork that is cancelled, resumed, or fails in a hook."""
    found, phases = [], set()
    for seed in range(40):
        world = simulate(seed)
        source = world.agent
        found.append(source.log)
        for event in source.log:
            if (
                (event.phase, type(event)) not in phases
                and isinstance(event, _ENTERS)
                and getattr(event, "reason", "") != "end"
            ):
                phases.add((event.phase, type(event)))
                found += _variations(world, source, event)
    script = [ContextOverflowError, ModelThrottledError, ModelError]
    agent, _ = scripted(
        *script, messages=[user("Old.")] * 20, conversation_manager=SummarizingConversationManager()
    )
    agent.add_hook(lambda event, context: context.state.set("trims", True), h.BeforeTrimEvent)
    with pytest.raises(ModelError):
        agent("Go.")
    return [*found, agent.log]


_ENTERS = (
    h.BeforeInvocationEvent,
    h.BeforeToolsEvent,
    h.BeforeTrimEvent,
    h.BeforeRetryEvent,
    h.AfterInvocationEvent,
)


def _variations(world, source, event):
    cancelled = source.fork(at=event.seq)
    cancelled.state.set("note", 1)
    cancelled.cancel()
    cancelled.messages = [user("Anew.")]
    world.agent = broken = source.fork(at=event.seq, hooks=[lambda event: 1 / 0])
    with suppress(ZeroDivisionError):
        broken.resume()
    return [cancelled.log, broken.log]


def test_every_row_of_the_table_is_reached(logs):
    steps = [pair for log in logs for pair in zip([DONE, *(event.phase for event in log)], log, strict=False)]
    assert {(phase, type(event).__name__): event.phase for phase, event in steps} == LEGAL


def test_every_other_pair_is_refused(logs):
    samples = {type(event): event for log in logs for event in log}
    prefixes = {event.phase: log[: event.seq] for log in logs for event in log}
    for phase, kind in itertools.product(Phase, TABLE):
        assert next_phase(phase, kind) is LEGAL.get((phase, kind.__name__))
        if (phase, kind.__name__) not in LEGAL:
            last = prefixes[phase][-1]
            intruder = attrs.evolve(samples[kind], seq=last.seq + 1, invocation=last.invocation)
            with pytest.raises(LogFormatError, match=f"cannot happen in {phase}"):
                replay([*prefixes[phase], intruder])


def test_every_event_survives_the_codec_and_is_immutable(logs):
    for event in itertools.chain(*logs):
        assert h.Event.from_dict(event.to_dict()) == event
        with pytest.raises(AttributeError):
            event.seq = 0


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ([*range(1, 11), 11, 11], "already has its result"),
        ([*range(1, 12), 13], "still open"),
        ([1, 2, 3, 4, 5, 15], "has no result"),
        ([1, 2, 3, 4, 5, 18], "has no result"),
        ([1, 2, 4], "no model call is open"),
        ([1, 2, 3, 3], "a model call is open"),
        ([1, 2, 2], "no message is due"),
        ([*range(1, 7), 9], "not ready to start"),
    ],
)
def test_an_event_that_breaks_a_rule_is_refused(order, words):
    agent, _ = scripted([tool_call("add", a=1, b=1)] * 2, "Done.")
    agent("Go.")
    log = [attrs.evolve(agent.log[number - 1], seq=seq) for seq, number in enumerate(order, 1)]
    replay(log[:-1])
    with pytest.raises(LogFormatError, match=words):
        replay(log)


def test_a_gap_is_refused():
    agent, _ = scripted("Hi.")
    agent("Go.")
    with pytest.raises(LogFormatError, match="event 2 was expected"):
        replay([agent.log[0], agent.log[2]])


class Lives(RuleBasedStateMachine):
    """Calls, answers and edits in any order, with a cancel, a suspension or a raising hook at any event."""

    @initialize(seed=st.integers(0, 10**6))
    def begin(self, seed):
        self.world, self.shadow, self.trap, self.faults = World(seed), State(), None, []
        self.agent = self.world.new_agent(subscribers=[self.watch], hooks=[self.spring, *self.world.hooks])

    def watch(self, event):
        try:
            evolve(self.shadow, event)
            if event.seq == len(self.agent.log):
                assert self.shadow == session_of(self.agent).state()
        except Exception as error:
            self.faults.append(error)

    def spring(self, event):
        if self.trap is not None and event.seq >= self.trap[0]:
            (_, action), self.trap = self.trap, None
            if action == "raise":
                raise HookError
            if session_of(self.agent).current_run is not None:
                getattr(self.agent, action)()

    def go(self, call):
        with suppress(ElsaiError, TimeoutError, HookError):
            asyncio.run(call)

    @rule(ahead=st.integers(1, 30), action=st.sampled_from(["cancel", "suspend", "raise"]))
    def set_a_trap(self, ahead, action):
        self.trap = self.shadow.seq + ahead, action

    @precondition(lambda self: self.agent.phase is DONE)
    @rule(
        limits=st.dictionaries(
            st.sampled_from(["turns", "total_tokens", "output_tokens"]), st.integers(1, 40)
        )
    )
    def call(self, limits):
        self.go(self.agent.invoke_async("Go.", limits=limits))

    @precondition(lambda self: self.agent.phase is not DONE)
    @rule(count=st.integers(0, 4))
    def answer(self, count):
        self.go(
            self.agent.resume_async(
                {asked.id: self.world.answer(asked) for asked in self.agent.interrupts[:count]}
            )
        )

    @rule()
    def cancel(self):
        self.agent.cancel()
        assert self.agent.phase is DONE

    @precondition(lambda self: self.agent.phase is DONE)
    @rule()
    def start_over(self):
        self.agent.messages = [user("Anew.")]

    @rule(value=st.integers(0, 3))
    def write_state(self, value):
        self.agent.state.set("key", value)

    @invariant()
    def the_log_is_the_only_state(self):
        log = self.agent.log
        assert not self.faults
        assert "AssertionError" not in str(log)
        assert not log or fold(log) == session_of(self.agent).state()
        if self.agent.phase is DONE and self.agent.messages:
            assert_valid_request(self.agent.messages)


TestLives = Lives.TestCase
TestLives.settings = settings(max_examples=150, stateful_step_count=15)
