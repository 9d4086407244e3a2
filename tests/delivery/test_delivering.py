"""Durable subscribers: what they get, when, and from whom."""

import asyncio
import threading

import pytest

from elsai import Agent, Worker, tool
from elsai.errors import ConfigError
from elsai.evals import Case, evaluate
from elsai.hooks import AfterInvocationEvent, AfterToolCallEvent, ForkedEvent, InterruptEvent, LabelledEvent
from elsai.replay import verify
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.support import Receiver, adder, backlogs
from tests.support import add, of_type, wait_until
from tests.waiting.support import DAY, HOUR, work


@pytest.fixture
def crm():
    return Receiver()


def test_a_direct_call_returns_once_every_event_has_arrived(any_store, crm):
    agent = adder(crm, any_store, labels={"tenant": "acme"})
    agent("one")
    agent("two")
    assert crm.events == agent.log
    assert len(set(crm.tries)) == len(crm.events)
    assert {context.labels["tenant"] for context in crm.contexts} == {"acme"}
    assert backlogs(any_store) == []


def test_only_what_was_asked_for_arrives(crm):
    def is_the_second(event):
        return event.invocation == 2

    agent = adder(crm, event_type=AfterToolCallEvent, when=is_the_second)
    agent("one")
    agent("two")
    assert crm.events == of_type(agent, AfterToolCallEvent)[1:]


def test_a_slow_subscriber_does_not_hold_the_run_back():
    has_ended = threading.Event()
    got = []
    agent = adder(lambda event: got.append(has_ended.wait(30)))
    agent.subscribe(lambda event: has_ended.set(), AfterInvocationEvent)
    agent("go")
    assert got == [True] * len(agent.log)


def test_an_async_subscriber_runs_on_the_callers_loop():
    loops = set()

    async def note(event):
        loops.add(asyncio.get_running_loop())

    async def call():
        await adder(note).invoke_async("go")
        return asyncio.get_running_loop()

    assert loops == {asyncio.run(call())}


def test_a_worker_delivers_what_an_outage_has_left(clock, local_store, crm):
    agent = adder(crm, local_store)
    crm.is_down = True
    agent("one")
    agent("two")
    work(agent)
    assert len(crm.tries) == 2  # one for each call, and none before the backoff is over
    crm.is_down = False
    clock.shift(HOUR)
    work(agent)
    assert crm.events == agent.log
    assert (set(crm.tries[:3]), crm.contexts[0].attempt) == ({crm.tries[0]}, 3)
    assert backlogs(local_store) == []


def test_the_next_call_delivers_it_with_no_worker(crm):
    agent = adder(crm)
    crm.is_down = True
    agent("one")
    crm.is_down = False
    agent.resume()
    assert crm.events == agent.log


def test_a_log_that_keeps_failing_holds_up_no_other_and_is_set_aside(clock, local_store, crm):
    def picky(event, context):
        if event.session_id == "bad":
            raise ValueError("No such customer.")
        crm(event, context)

    agent = adder(picky, local_store)
    crm.is_down = True
    agent.session("bad")("go")
    agent.session("good")("go")
    crm.is_down = False
    for _ in range(2):
        clock.shift(DAY)
        work(agent)
    assert crm.events == agent.session("good").log
    assert [each.is_set_aside for each in backlogs(local_store)] == [False]
    clock.shift(DAY)
    work(agent)
    agent.session("bad")("more")
    [backlog] = backlogs(local_store)
    assert (backlog.is_set_aside, backlog.after, backlog.error) == (True, 0, "ValueError: No such customer.")


def test_it_never_gets_the_runs_of_an_agent_without_it(clock, local_store, crm):
    without = adder(None, local_store, session_id="s")
    agent = adder(crm, local_store, session_id="s")
    crm.is_down = True
    for each in (without, agent, without, agent):
        each("go")
    crm.is_down = False
    clock.shift(HOUR)
    work(agent)
    assert crm.events == [event for event in agent.log if event.invocation in (2, 4)]


def test_it_hears_of_a_cancel_and_a_label_from_a_process_that_lacks_it(local_store, crm):
    agent = adder(crm, local_store, tools=[tool(add, approval=True)])
    agent("go")
    bare = Agent(store=local_store, session_id=agent.session_id)
    bare.cancel()
    bare.label(rating="bad")
    work(agent)
    assert crm.events == agent.log
    assert crm.contexts[-1].labels == {"rating": "bad"}


def test_what_is_written_between_runs_leaves_nothing_owed(crm):
    agent = adder(crm, event_type=LabelledEvent)
    agent("go")
    agent.state.set("seen", True)
    agent.label(rating="good")
    assert (crm.events, backlogs(agent.store)) == (agent.log[-1:], [])


def test_a_slow_subscriber_does_not_keep_a_label_from_plain_ones():
    is_published = threading.Event()
    got = []
    agent = adder(lambda event: got.append(is_published.wait(5)), event_type=LabelledEvent)
    agent("go")
    agent.subscribe(lambda event: is_published.set(), LabelledEvent)
    agent.label(rating="good")
    assert got == [True]


def test_a_fork_sends_only_what_it_does_itself(local_store, crm):
    agent = adder(crm, local_store, tools=[tool(add, approval=True)])
    [asked] = agent("go").interrupts
    fork, silent = agent.fork(), agent.fork(subscribers=[])
    work(agent)
    assert crm.events == agent.log
    fork.resume({asked.id: True})
    silent.resume({asked.id: True})
    work(agent)
    assert crm.of(fork.session_id) == fork.log[of_type(fork, ForkedEvent)[0].seq :]
    assert crm.of(silent.session_id) == []


def test_neither_verify_nor_an_eval_delivers_anything(crm):
    agent = adder(crm)
    agent("go")
    crm.events.clear()
    assert verify(agent.log, agent).ok
    evaluate(agent, [Case("one", "go")], [lambda trial: True])
    work(agent)
    assert crm.events == []


@pytest.mark.parametrize("is_down", [False, True])
def test_a_sub_agents_events_are_delivered_too(clock, local_store, crm, is_down):
    own = Receiver()
    shared = DurableSubscriber("crm", crm)
    child = adder(None, name="child", subscribers=[shared, DurableSubscriber("own", own)])
    model = ScriptedModel([tool_call("child", prompt="go"), "Done."])
    agent = Agent(model, name="boss", tools=[child.as_tool()], subscribers=[shared], store=local_store)
    crm.is_down = own.is_down = is_down
    agent("go")
    if is_down:
        crm.is_down = own.is_down = False
        clock.shift(HOUR)
        work(agent)
    child_log = list(local_store.read(of_type(agent, AfterToolCallEvent)[0].child))
    assert (crm.of(agent.session_id), crm.of(child_log[0].session_id)) == (agent.log, child_log)
    assert own.events == child_log
    assert {context.parent for context in own.contexts} == {agent.session_id}


def workflow_that_calls(helper, store):
    async def relay(flow, text):
        return await flow.step("help", helper, text)

    return Agent(workflow=relay, name="relay", store=store)


def test_it_is_enough_to_give_a_worker_the_agent_that_a_workflow_calls(clock, local_store, crm):
    helper = adder(crm)
    agent = workflow_that_calls(helper, local_store)
    crm.is_down = True
    agent("go")
    crm.is_down = False
    clock.shift(HOUR)
    work(agent, helper)
    assert crm.events == list(local_store.read(of_type(agent, AfterToolCallEvent)[0].child))
    assert backlogs(local_store) == []


def test_a_worker_does_not_guess_which_of_two_namesakes_a_workflow_has_called(clock, local_store, crm):
    stranger = Receiver()
    helper = adder(crm)
    agent = workflow_that_calls(helper, local_store)
    other = Agent(name="other", tools=[adder(stranger).as_tool()])
    crm.is_down = True
    agent("go")
    clock.shift(HOUR)
    work(agent, other, helper)
    assert (stranger.tries, len(backlogs(local_store))) == ([], 1)


def test_a_workers_runs_are_delivered_by_the_time_that_it_stops(any_store, crm):
    agent = adder(crm, any_store)
    with Worker([agent]):
        sent = [agent.submit(str(number)) for number in range(5)]
        sent[-1].result(timeout=60)
        wait_until(lambda: len(crm.events) >= len(agent.log))
    assert crm.events == agent.log


def test_two_never_deliver_at_once(any_store, crm):
    inside = threading.Lock()

    def alone(event, context):
        assert inside.acquire(blocking=False)
        try:
            threading.Event().wait(0.001)
            crm(event, context)
        finally:
            inside.release()

    agent = adder(alone, any_store, tools=[tool(add, approval=True)])
    with Worker([agent]), Worker([agent]):
        for _ in range(5):
            [asked] = agent.submit("go").result(timeout=60).interrupts
            agent.submit(answers={asked.id: True}).result(timeout=60)
        wait_until(lambda: not backlogs(any_store))
    assert crm.events == agent.log
    assert {context.attempt for context in crm.contexts} == {1}


def test_a_subscriber_may_answer_the_question_that_it_hears_of():
    def approve(event: InterruptEvent):
        agent.session(event.session_id).submit(answers={event.id: True}, idempotency_key=event.id)

    agent = adder(approve, tools=[tool(add, approval=True)])
    agent("go")
    work(agent)
    assert agent.log[-1].stop_reason == "end_turn"


def test_no_worker_takes_what_an_agent_with_no_name_has_left(clock, local_store, crm):
    nameless = adder(crm, local_store, name=None)
    crm.is_down = True
    nameless("go")
    crm.is_down = False
    clock.shift(HOUR)
    work(adder(crm, local_store))
    assert crm.events == []
    nameless.resume()
    assert crm.events == nameless.log


def test_another_tenants_worker_gets_nothing(clock, local_store, crm):
    agent = adder(crm, local_store, labels={"tenant": "acme"})
    crm.is_down = True
    agent("go")
    crm.is_down = False
    stranger = Receiver()
    for worker in (adder(stranger, local_store, labels={"tenant": "globex"}), agent):
        clock.shift(HOUR)
        work(worker)
    assert (stranger.tries, crm.events) == ([], agent.log)


def test_a_name_that_is_used_again_gets_other_keys(crm):
    agent = adder(crm)
    for _ in range(2):
        agent.session("s")("go")
        agent.store.erase("s")
    assert len(set(crm.tries)) == len(crm.tries)


def test_mistakes_are_refused(crm):
    with pytest.raises(ConfigError, match="name is printable"):
        DurableSubscriber("", crm)
    with pytest.raises(ConfigError, match="when"):
        DurableSubscriber("crm", crm, when=True)
    with pytest.raises(ConfigError, match="Two durable subscribers"):
        Agent(subscribers=[DurableSubscriber("crm", crm), DurableSubscriber("crm", crm)])
    with pytest.raises(ConfigError, match=r"goes in Agent\(subscribers"):
        Agent().subscribe(DurableSubscriber("crm", crm))
