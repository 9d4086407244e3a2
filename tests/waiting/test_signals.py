"""Signals: whom they are for, and that each is taken once."""

import asyncio

import pytest
from attrs import frozen

from elsai import Agent, Wait, tool
from elsai.errors import ConfigError, ExpiredError, StepError
from elsai.hooks import AfterInvocationEvent, AfterToolCallEvent, Replace, SignalReceivedEvent
from elsai.testing import tool_call
from tests.support import of_type, scripted
from tests.waiting.support import DAY, HOUR, assert_sound, status, stored_result, work


@frozen
class Payment:
    euros: int


async def collects(flow, text):
    if text == "later":
        await flow.sleep("first", HOUR)
    try:
        payment = await flow.wait("paid", output_type=Payment, timeout=DAY)
    except ExpiredError:
        return "Unpaid."
    return f"Paid {payment.euros}."


def collector(store=None):
    return Agent(workflow=collects, name="collector", store=store)


def test_a_signal_wakes_its_run_on_a_worker(any_store):
    agent = collector(any_store)
    agent("now")
    agent.session(agent.session_id).signal("paid", Payment(40))
    work(agent)
    assert str(stored_result(agent)) == "Paid 40."
    assert_sound(agent)


def test_a_resume_takes_a_signal_with_no_worker_and_no_name():
    agent = Agent(workflow=collects)
    assert agent("now").needs_resume
    agent.signal("paid", {"euros": 7})
    assert str(agent.resume()) == "Paid 7."


def test_an_early_signal_waits_and_does_not_wake_the_run(clock, local_store):
    agent = collector(local_store)
    agent("later")
    agent.signal("paid", {"euros": 1})
    work(agent)
    assert (status(agent), type(agent.log[-1])) == ("sleeping", SignalReceivedEvent)
    clock.shift(HOUR)
    work(agent)
    assert str(stored_result(agent)) == "Paid 1."
    assert_sound(agent)


def test_a_signal_for_a_queued_prompt_goes_to_that_one_alone(clock, local_store):
    agent = collector(local_store)
    later = agent.submit("now", due=2 * DAY)
    agent.signal("paid", {"euros": 2})
    sooner = agent.submit("now")
    for _ in range(3):
        work(agent)
        clock.shift(DAY)
    assert [str(each.result(timeout=0)) for each in (sooner, later)] == ["Unpaid.", "Paid 2."]


def test_the_signal_of_a_withdrawn_prompt_is_logged_as_unused(clock, local_store):
    agent = collector(local_store)
    agent.submit("now", idempotency_key="first")
    agent.signal("paid", {"euros": 2})
    agent.withdraw("first")
    assert agent("now").stop_reason == "sleeping"
    assert [each.unused for each in of_type(agent, SignalReceivedEvent)] == [True]


def test_a_signal_needs_an_invocation(local_store):
    agent = collector(local_store).session("inv-1")
    with pytest.raises(ConfigError, match="no log"):
        agent.signal("paid")
    agent("now")
    agent.cancel()
    with pytest.raises(ConfigError, match="no invocation under way"):
        agent.signal("paid")


def test_a_key_counts_once_even_after_the_end(local_store):
    agent = collector(local_store)
    agent("now")
    for _ in range(2):
        agent.signal("paid", {"euros": 3}, idempotency_key="d-1")
        work(agent)
    assert len(of_type(agent, SignalReceivedEvent)) == 1
    with pytest.raises(ConfigError, match="other content"):
        agent.signal("paid", {"euros": 4}, idempotency_key="d-1")


def test_each_is_taken_once_in_order_and_the_rest_are_logged_as_unused():
    async def gathers(flow, text):
        return [await flow.wait(f"bid-{number}", signal="bid") for number in range(3)]

    agent = Agent(workflow=gathers)
    agent("go")
    for bid in ("a", {"status": "error", "content": [{"text": "b"}]}, None, 4):
        agent.signal("bid", bid)
    assert agent.resume().output == ["a", {"status": "error", "content": [{"text": "b"}]}, None]
    assert of_type(agent, AfterInvocationEvent)[0].unused_signals == ("bid",)
    assert_sound(agent)
    assert agent("again").stop_reason == "sleeping"


def test_a_retry_gets_the_signals_that_a_failure_left():
    tries = []

    def flaky() -> None:
        tries.append(1)
        agent.signal("go", len(tries))
        if len(tries) == 1:
            raise OSError("down")

    async def flow_of(flow, text):
        await flow.step("flaky", flaky)
        return await flow.wait("go")

    agent = Agent(workflow=flow_of)
    with pytest.raises(StepError):
        agent("go")
    assert agent.resume(retry=True).output == 1


def test_an_unfit_value_is_refused_or_if_early_fails_the_step(clock):
    agent = collector()
    agent("now")
    with pytest.raises(ConfigError, match="signal 'paid' is not valid"):
        agent.signal("paid", {"euros": "many"})
    early = agent.session()
    early("later")
    early.signal("paid", {"euros": "many"})
    clock.shift(HOUR)
    with pytest.raises(StepError, match="does not fit"):
        early.resume()


@pytest.mark.parametrize(("delay", "answer"), [(23 * HOUR, "Paid 5."), (DAY, "Unpaid.")])
def test_when_it_was_sent_decides_however_late_the_worker_is(clock, local_store, delay, answer):
    agent = collector(local_store)
    agent("now")
    clock.shift(delay)
    agent.signal("paid", {"euros": 5})
    clock.shift(30 * DAY)
    work(agent)
    assert str(stored_result(agent)) == answer
    assert_sound(agent)


def export(table: str) -> Wait:
    return Wait(signal=f"exported-{table}", until=DAY)


def test_a_models_tool_gets_a_signal_as_text_that_hooks_can_replace(clock):
    def mask(event: AfterToolCallEvent):
        return Replace("masked") if "secret" in str(event.result) else None

    calls = [tool_call("export", table=name) for name in "abc"]
    agent, _ = scripted(calls, "Done.", tools=[export], hooks=[mask])
    agent("go")
    agent.signal("exported-a", {"image": {"format": "png"}})
    agent.signal("exported-b", "secret")
    clock.shift(DAY)
    agent.resume()
    got = [block["toolResult"] for block in agent.messages[2]["content"]]
    assert [(each["status"], each["content"][0]["text"].replace(" ", "")) for each in got] == [
        ("success", '{"image":{"format":"png"}}'),
        ("success", "masked"),
        ("error", "Thesignal'exported-c'didnotcomeby2031-03-0409:00:00UTC."),
    ]


def test_a_step_that_gives_a_wait_has_the_signals_value():
    def hand_off(cached: bool) -> Payment | Wait:
        return Payment(1) if cached else Wait(signal="done")

    async def both(flow, text):
        return [each.euros for each in await flow.map("job", hand_off, [True, False])]

    agent = Agent(workflow=both)
    agent("go")
    agent.signal("done", {"euros": 2})
    assert agent.resume().output == [1, 2]


def test_a_live_run_hears_of_a_signal_while_a_tool_runs(any_store):
    taken = asyncio.Event()

    @tool
    async def send_and_outlast() -> str:
        await agent.session(agent.session_id).signal_async("exported-a", 1)
        await taken.wait()
        return "Seen."

    calls = [tool_call("export", table="a"), tool_call("send_and_outlast")]
    agent, _ = scripted(calls, "Done.", tools=[export, send_and_outlast], store=any_store)
    agent.subscribe(lambda event: taken.set(), AfterToolCallEvent)
    assert str(agent("go")) == "Done."


def test_only_so_many_wait_but_one_that_is_awaited_still_gets_in():
    agent = collector()
    agent("now")
    for _ in range(1000):
        agent.signal("noise")
    with pytest.raises(ConfigError, match="1,000 signals"):
        agent.signal("noise")
    agent.signal("paid", {"euros": 6})
    assert str(agent.resume()) == "Paid 6."


def test_a_signal_does_not_have_a_worker_take_a_run_with_live_objects(clock, local_store):
    agent = collector(local_store)
    agent.submit("now")
    work(agent)
    agent.cancel()
    agent("now", invocation_state={"user": "ada"})
    agent.signal("paid", {"euros": 8})
    work(agent)
    assert (status(agent), local_store.due_logs(["collector"], 1)) == ("sleeping", [])
    assert str(agent.resume(invocation_state={"user": "ada"})) == "Paid 8."


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("", 1, "name"),
        ("a\nb", 1, "name"),
        (5, 1, "name"),
        ("x", object(), "value"),
        ("x", "y" * 2**21, "value"),
    ],
    ids=["empty", "two lines", "a number", "no JSON", "too large"],
)
def test_a_bad_signal_is_refused(name, value, complaint):
    agent = collector()
    agent("now")
    with pytest.raises(ConfigError, match=complaint):
        agent.signal(name, value)
    assert not agent.store.waiting(agent.session_id, "urgent")
