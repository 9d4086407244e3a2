"""Questions and approvals that expire. An answer and its deadline never both count."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai import Agent, tool
from elsai.errors import ConfigError, ExpiredError, StepError
from elsai.hooks import AfterToolCallEvent, AnswerEvent, Ask, BeforeToolCallEvent
from elsai.stores.contract import Order
from elsai.testing import tool_call
from tests.support import OwnStore, of_type, scripted
from tests.waiting.conftest import START
from tests.waiting.support import DAY, HOUR, assert_sound, stored_result, work


async def escalates(flow, text):
    try:
        return f"Manager: {await flow.ask('approve', 'Pay?', timeout=DAY)}"
    except ExpiredError:
        return f"Director: {await flow.ask('escalate', 'Nobody answered. Pay?')}"


@pytest.fixture
def paused(clock, local_store):
    agent = Agent(workflow=escalates, name="invoice", store=local_store)
    result = agent("go")
    assert (result.stop_reason, result.wake_at) == ("interrupt", START + DAY)
    assert result.interrupts[0].expires == START + DAY
    return agent, result.interrupts[0].id


def test_a_worker_lets_a_question_expire(paused, clock):
    agent, _ = paused
    clock.shift(DAY)
    work(agent)
    [escalation] = stored_result(agent).interrupts
    assert str(agent.resume({escalation.id: True})) == "Director: True"
    assert_sound(agent)


@pytest.mark.parametrize("go_on", [work, Agent.resume])
def test_an_answer_in_time_counts_however_late_it_is_read(paused, clock, go_on):
    agent, question = paused
    clock.shift(23 * HOUR)
    sent = agent.submit(answers={question: True})
    clock.shift(9 * DAY)
    go_on(agent)
    assert str(sent.result(timeout=0)) == "Manager: True"


@pytest.mark.parametrize("is_logged", [False, True])
@pytest.mark.parametrize("way", ["submit", "resume"])
def test_a_late_answer_is_refused_and_told_why(paused, clock, way, is_logged):
    agent, question = paused
    clock.shift(DAY)
    if is_logged:
        work(agent)
    with pytest.raises(ConfigError, match="too late: the question expired at 2031-03-04 09:00:00 UTC"):
        getattr(agent, way)(answers={question: True})
    work(agent)
    assert [answer.expired for answer in of_type(agent, AnswerEvent)] == [True]


def test_a_live_run_waits_for_an_answer_that_is_stamped_and_not_yet_stored(clock, local_store):
    stamped = threading.Event()

    class SlowOrder(Order):
        def as_stored(self, number, now):
            clock.shift(HOUR)
            stamped.set()
            time.sleep(0.1)  # in which a run that did not wait would let the question expire
            return Order(*self).as_stored(number, now)

    class Slow(OwnStore):
        def put(self, order, *arguments, **options):
            return super().put(SlowOrder(*order), *arguments, **options)

    def answer_slowly() -> None:
        sender = Agent(name="asker", store=Slow(local_store), session_id=agent.session_id)
        pool.submit(sender.submit, answers={sender.interrupts[0].id: True})
        stamped.wait(30)

    async def both(flow, text):
        return await asyncio.gather(flow.ask("sure", "Sure?", timeout=HOUR), flow.step("send", answer_slowly))

    agent = Agent(workflow=both, name="asker", store=local_store)
    with ThreadPoolExecutor(1) as pool:
        assert agent("go").output == [True, None]


def test_a_repeat_is_told_what_its_first_sender_was_never_told(paused, clock):
    """That one was killed between storing its late answer and looking at the stamp."""
    agent, question = paused
    clock.shift(23 * HOUR)

    class Slow(OwnStore):
        def put(self, *arguments, **options):
            clock.shift(HOUR)
            super().put(*arguments, **options)
            raise SystemExit

    sender = Agent(name="invoice", store=Slow(agent.store), session_id=agent.session_id)
    with pytest.raises(SystemExit):
        sender.submit(answers={question: True}, idempotency_key="click")
    for _ in range(2):
        with pytest.raises(ConfigError, match="too late"):
            agent.submit(answers={question: True}, idempotency_key="click")
        work(agent)
    assert [answer.expired for answer in of_type(agent, AnswerEvent)] == [True]


def test_a_changed_timeout_strands_no_run(paused, clock):
    agent, question = paused

    async def hastier(flow, text):
        return await flow.ask("approve", "Pay?", timeout=HOUR)

    clock.shift(2 * HOUR)
    changed = Agent(workflow=hastier, name="invoice", store=agent.store, session_id=agent.session_id)
    assert changed.resume({question: True}).output is True


def refunder(ran, **options):
    def refund() -> str:
        ran.append(1)
        return "Refunded."

    return tool(refund, **options)


def asks(timeout):
    def guard(event: BeforeToolCallEvent):
        return Ask("Sure?", timeout=timeout)

    return guard


@pytest.mark.parametrize(
    ("options", "hooks"),
    [
        ({"approval": True, "approval_timeout": HOUR}, []),
        ({}, [asks(HOUR)]),
        ({}, [asks(DAY), asks(3600), asks(None)]),
        ({"approval": True, "approval_timeout": HOUR}, [asks(DAY)]),
    ],
)
def test_an_approval_is_denied_at_the_shortest_timeout(clock, options, hooks):
    ran = []
    agent, _ = scripted(tool_call("refund"), "Sorry.", tools=[refunder(ran, **options)], hooks=hooks)
    assert agent("go").wake_at == START + HOUR
    clock.shift(HOUR)
    assert str(agent.resume()) == "Sorry."
    [closing] = of_type(agent, AfterToolCallEvent)
    assert (ran, closing.outcome) == ([], "denied")
    assert "Nobody answered by 2031-03-03 10:00:00 UTC" in closing.result["content"][0]["text"]
    assert_sound(agent)


def test_an_expired_approval_of_a_step_is_a_plain_denial(clock):
    refund = refunder([], approval=True, approval_timeout=HOUR)

    async def refunds(flow, text):
        await flow.step("refund", refund)

    agent = Agent(workflow=refunds)
    agent("go")
    clock.shift(HOUR)
    with pytest.raises(StepError) as raised:
        agent.resume()
    assert (type(raised.value), raised.value.outcome) == (StepError, "denied")


def test_a_timeout_needs_an_approval_and_a_duration():
    with pytest.raises(ConfigError, match="needs no approval"):
        refunder([], approval_timeout=HOUR)
    with pytest.raises(ConfigError, match="seconds or a timedelta"):
        refunder([], approval=True, approval_timeout="1h")
    with pytest.raises(ConfigError, match="zero or a positive"):
        Ask(timeout=-1)
