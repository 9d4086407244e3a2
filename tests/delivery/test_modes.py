"""`context.mode`, and that only a live run is delivered."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai import Agent, ToolContext, Wait
from elsai.evals import Case, Judge, backtest, bisect, evaluate, grade
from elsai.hooks import BeforeToolCallEvent, HookContext, StateChangedEvent
from elsai.replay import verify
from elsai.stores import MemoryStore
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.support import Receiver, adder

IN_HOOKS = {"prompt", "objects", "hook on clerk"}
EVERYWHERE = IN_HOOKS | {"hook on look", "tool", "thread", "other agent"}


def calling(name, **arguments):
    def reply(request):
        return "Done." if "toolResult" in request.messages[-1]["content"][0] else tool_call(name, **arguments)

    return ScriptedModel([reply] * 200)


class Office:
    """An agent with a sub-agent, whose tool runs a third. Each notes the mode, and has a subscriber."""

    def __init__(self):
        self.seen = set()
        self.crm = Receiver()
        self.crm.is_down = True  # so that anything owed stays in the store
        self.store = MemoryStore()
        shared = {"store": self.store, "subscribers": [DurableSubscriber("crm", self.crm)]}

        def look(context: ToolContext) -> str:
            self.seen.add(("tool", context.mode))
            with ThreadPoolExecutor() as pool:
                self.seen.add(("thread", pool.submit(lambda: context.mode).result()))
            Agent(ScriptedModel(["Hi."]), system_prompt=self.noting("other agent", "Hi."), **shared)("Hello.")
            return "Seen."

        def guard(event: BeforeToolCallEvent, context: HookContext):
            self.seen.add((f"hook on {event.tool_use['name']}", context.mode))

        clerk = Agent(calling("look"), name="clerk", description="Looks.", tools=[look], **shared)
        self.agent = Agent(
            calling("clerk", prompt="Look."),
            name="boss",
            tools=[clerk.as_tool()],
            hooks=[guard],
            system_prompt=self.noting("prompt", "Delegate."),
            invocation_state=self.noting("objects", {}),
            **shared,
        )

    def noting(self, place, value):
        def note(context):
            self.seen.add((place, context.mode))
            return value

        return note

    def assert_it_was(self, mode, places, *other_stores):
        assert {seen for _, seen in self.seen} == {mode}
        assert {place for place, _ in self.seen} >= places
        assert self.crm.tries == []
        for store in (self.store, *other_stores):
            assert store.record_kinds() == set()


@pytest.fixture
def office():
    return Office()


@pytest.fixture
def lived():
    other = Office()
    other.agent("Go.")
    return other


def test_a_run_is_live_everywhere(lived):
    assert lived.seen == {(place, "live") for place in EVERYWHERE}
    assert len(lived.store.deliveries()) == 3


def test_a_trial_is_an_eval_everywhere(office):
    trials = MemoryStore()
    evaluate(office.agent, [Case("one", "Go.", "Done.")], live_tools=["look"], store=trials)
    office.assert_it_was("eval", EVERYWHERE, trials)


def test_a_backtest_is_an_eval(office, lived):
    backtest(office.agent, lived.store)
    office.assert_it_was("eval", {"prompt", "objects"})


def test_a_bisection_is_an_eval(office, lived):
    forks = MemoryStore()
    bisect(office.agent, lived.agent.log, lambda trial: False, live_tools=["look"], store=forks)
    office.assert_it_was("eval", IN_HOOKS, forks)


def test_a_judge_and_an_agent_that_a_grader_runs_are_evals(office, lived):
    def asks_the_office(trial):
        return str(office.agent("Go.")) == "Done."

    def asks_it_too(request):
        asks_the_office(None)
        return '{"reason": "Fine.", "passed": true}'

    grade(lived.store, [asks_the_office])
    office.assert_it_was("eval", EVERYWHERE)
    office.seen.clear()
    office.agent = office.agent.session("other")
    grade(lived.store, [Judge(ScriptedModel([asks_it_too] * 5), "It is done.")])
    office.assert_it_was("eval", EVERYWHERE)


@pytest.mark.parametrize("live_tools", [False, True])
def test_a_verification_says_so(office, lived, live_tools):
    assert verify(lived.agent.log, office.agent, live_tools)
    office.assert_it_was("verify", IN_HOOKS)


def test_a_tool_that_a_verification_runs_is_told_so():
    modes = []

    def add(a: int, b: int, context: ToolContext) -> int:
        modes.append(context.mode)
        return a + b

    agent = adder(None, tools=[add])
    agent("go")
    assert verify(agent.log, agent, live_tools=True)
    agent("again")
    assert modes == ["live", "verify", "live"]


def test_a_trials_agent_is_not_live_in_a_thread_of_ones_own():
    modes = []

    def capture(event: BeforeToolCallEvent, context: HookContext):
        agents.append(context.agent)

    def note(event: StateChangedEvent, context: HookContext) -> None:
        modes.append(context.mode)

    agents = []
    evaluate(adder(None, hooks=[capture, note]), [Case("one", "go", "Done.")])
    modes.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(agents[0].state.set, "seen", True).result()
    assert modes == ["eval"]


@pytest.fixture
def recording(monkeypatch, recorded_run, tmp_path):
    for name in ("CI", "TF_BUILD", "BUILD_NUMBER"):
        monkeypatch.delenv(name, raising=False)
    return lambda agent, run: recorded_run(agent, run, log=tmp_path / "run.jsonl")


def test_a_test_is_recorded_as_an_eval_and_then_verified(office, recording):
    recording(office.agent, "Go.")
    assert office.seen >= {(place, "eval") for place in EVERYWHERE}
    office.seen = {(place, mode) for place, mode in office.seen if mode != "eval"}
    office.assert_it_was("verify", IN_HOOKS)


def test_a_function_that_is_being_recorded_can_signal(recording):
    def payment() -> Wait:
        return Wait(signal="paid")

    def drive(agent):
        agent("Go.")
        agent.signal("paid", 40)
        agent.resume()

    assert str(recording(Agent(calling("payment"), tools=[payment]), drive)) == "Done."
