"""Whatever is done to an agent, in whatever order, its log is its only state."""

import asyncio
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from elsai import Phase
from elsai.agent._agent import session_of
from elsai.core.evolve import evolve, fold
from elsai.core.state import State
from elsai.errors import ElsaiError
from tests.simulation import HookError, World
from tests.support import assert_valid_request, user


class Lives(RuleBasedStateMachine):
    """Calls, answers and edits in any order, with a cancel, a suspension or a raising hook at any event."""

    @initialize(seed=st.integers(0, 10**6))
    def begin(self, seed):
        self.world = World(seed)
        self.shadow = State()
        self.trap = None
        self.agent = self.world.new_agent(subscribers=[self.watch], hooks=[self.spring, *self.world.hooks])

    def watch(self, event):
        with self.world.checking():
            evolve(self.shadow, event)
            if event.seq == len(self.agent.log):
                assert self.shadow == session_of(self.agent).state()

    def spring(self, event):
        if self.trap is not None and event.seq >= self.trap[0]:
            _, action = self.trap
            self.trap = None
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

    @precondition(lambda self: self.agent.phase is Phase.DONE)
    @rule(
        limits=st.dictionaries(
            st.sampled_from(["turns", "total_tokens", "output_tokens"]), st.integers(1, 40)
        )
    )
    def call(self, limits):
        self.go(self.agent.invoke_async("Go.", limits=limits))

    @precondition(lambda self: self.agent.phase is not Phase.DONE)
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
        assert self.agent.phase is Phase.DONE

    @precondition(lambda self: self.agent.phase is Phase.DONE)
    @rule()
    def start_over(self):
        self.agent.messages = [user("Anew.")]

    @rule(value=st.integers(0, 3))
    def write_state(self, value):
        self.agent.state.set("key", value)

    @invariant()
    def the_log_is_the_only_state(self):
        log = self.agent.log
        self.world.assert_no_violations()
        assert not log or fold(log) == session_of(self.agent).state()
        if self.agent.phase is Phase.DONE and self.agent.messages:
            assert_valid_request(self.agent.messages)


TestLives = Lives.TestCase
TestLives.settings = settings(max_examples=150, stateful_step_count=15)
