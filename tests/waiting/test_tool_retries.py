"""Tools that are run again after an exception."""

import asyncio

import pytest

from elsai import Agent, ToolContext, tool
from elsai.errors import ConfigError, StepError
from elsai.hooks import AfterToolCallEvent, InterruptEvent, ToolStartedEvent, WaitStartedEvent
from elsai.testing import tool_call
from elsai.tools import ToolRetryStrategy
from tests.support import of_type, scripted
from tests.waiting.support import HOUR, assert_sound, status, work

AT_ONCE = ToolRetryStrategy(max_attempts=3, initial_delay=0)


def flaky(keys, failures, strategy=AT_ONCE, **options):
    def book(context: ToolContext) -> str:
        keys.append(context.idempotency_key)
        if len(keys) <= failures:
            raise ConnectionError(f"try {len(keys)}")
        return "Booked."

    return tool(book, retry_strategy=strategy, **options)


def test_every_try_is_logged_and_has_one_key_and_one_approval():
    keys = []
    agent, _ = scripted(tool_call("book"), "Done.", tools=[flaky(keys, 2, approval=True)])
    [asked] = agent("go").interrupts
    assert str(agent.resume({asked.id: True})) == "Done."
    assert (len(keys), len(set(keys))) == (3, 1)
    failures = [(wait.attempt, wait.error.message) for wait in of_type(agent, WaitStartedEvent)]
    assert failures == [(1, "try 1"), (2, "try 2")]
    counts = [len(of_type(agent, kind)) for kind in (ToolStartedEvent, AfterToolCallEvent, InterruptEvent)]
    assert counts == [3, 1, 1]
    assert_sound(agent)


@pytest.mark.parametrize(("strategy", "tries"), [(AT_ONCE, 3), (ToolRetryStrategy(on=KeyError), 1)])
def test_the_last_error_is_the_steps(strategy, tries):
    keys = []
    book = flaky(keys, 9, strategy)

    async def books(flow, text):
        await flow.step("book", book)

    with pytest.raises(StepError, match=f"try {tries}"):
        Agent(workflow=books)("go")
    assert len(keys) == tries


def test_a_try_that_times_out_is_tried_again():
    tries = []

    @tool(timeout=0.01, retry_strategy=AT_ONCE)
    async def slow() -> str:
        tries.append(1)
        if len(tries) == 1:
            await asyncio.Event().wait()
        return "Quick."

    agent, _ = scripted(tool_call("slow"), "Done.", tools=[slow])
    agent("go")
    assert [each.result["content"] for each in of_type(agent, AfterToolCallEvent)] == [[{"text": "Quick."}]]


def pays_and_hangs(tries, last_error):
    @tool(timeout=0.2, on_crash="ask", retry_strategy=ToolRetryStrategy(initial_delay=0, on=OSError))
    async def pay(context: ToolContext) -> str:
        tries.append(1)
        if len(tries) == 1:
            await asyncio.Event().wait()
        context.state.set("tries", len(tries))
        raise last_error

    return pay


@pytest.mark.parametrize(("error", "outcome"), [(OSError("Down."), "unknown"), (KeyError("No card."), "ran")])
def test_tries_that_run_out_do_not_say_that_one_which_timed_out_has_failed(error, outcome):
    tries = []
    agent, _ = scripted(tool_call("pay"), "Done.", tools=[pays_and_hangs(tries, error)])
    agent("go")
    [closing] = of_type(agent, AfterToolCallEvent)
    assert (closing.outcome, agent.state.get("tries")) == (outcome, len(tries))
    assert str(error) in closing.result["content"][0]["text"]
    assert_sound(agent)


def test_a_workflows_retry_asks_about_such_a_step():
    pay = pays_and_hangs([], OSError("Down."))

    async def pays(flow, text):
        await flow.step("pay", pay)

    agent = Agent(workflow=pays)
    with pytest.raises(StepError, match="unknown outcome"):
        agent("go")
    assert [asked.kind for asked in agent.resume(retry=True).interrupts] == ["crash"]


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
def test_a_worker_lets_go_during_a_long_backoff(clock, local_store, in_a_sub_agent):
    keys = []
    book = flaky(keys, 1, ToolRetryStrategy(initial_delay=HOUR, max_delay=HOUR))
    tools = [book]
    if in_a_sub_agent:
        tools = [scripted(tool_call("book"), "Booked.", tools=[book])[0].as_tool(name="book")]
    call = tool_call("book", prompt="Book.") if in_a_sub_agent else tool_call("book")
    agent, _ = scripted(call, "Done.", tools=tools, name="agent", store=local_store)
    sent = agent.submit("go")
    for _ in range(12):  # none of which may count as a takeover in vain
        work(agent)
        agent.signal("noise")
    with pytest.raises(TimeoutError):
        sent.result(timeout=0)
    clock.shift(HOUR)
    work(agent)
    assert (status(agent), len(keys), len(set(keys))) == ("end_turn", 2, 1)


def test_a_strategy_says_that_a_repeat_is_safe():
    assert flaky([], 0).on_crash == "rerun"
    assert flaky([], 0, on_crash="ask").on_crash == "ask"


@pytest.mark.parametrize("options", [{"on": "OSError"}, {"on": ()}, {"max_attempts": 0}, {"max_delay": -1}])
def test_a_bad_strategy_is_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        ToolRetryStrategy(**options)
