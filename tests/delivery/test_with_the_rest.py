"""Durable subscribers, where they meet labels, forks, teams, sub-agents and guards."""

import pytest

from elsai import Agent, tool
from elsai.errors import ConfigError
from elsai.hooks import (
    AfterToolCallEvent,
    BeforeToolCallEvent,
    Deny,
    InterruptEvent,
    Replace,
    Respond,
)
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.support import Receiver, adder
from tests.support import add, of_type
from tests.waiting.support import HOUR, work


@pytest.fixture
def crm():
    return Receiver()


def boss_of(child, **options):
    """An agent that calls `child` once for each prompt."""

    def delegates(request):
        has_a_result = "toolResult" in request.messages[-1]["content"][0]
        return "Done." if has_a_result else tool_call("child", prompt="go")

    options = {"name": "boss", "tools": [child.as_tool(name="child")]} | options
    return Agent(ScriptedModel([delegates] * 20), **options)


def team_with(member, **options):
    """An agent that hands off to `member`, at the first prompt of each log."""
    model = ScriptedModel([tool_call(f"transfer_to_{member.name}")] * 2)
    return Agent(model, name="desk", handoffs=[member], **options)


def test_an_event_lacks_the_labels_that_came_later_in_its_commit(crm):
    def add(a: int, b: int):
        agent.session(agent.session_id).label(stage="late")
        return a + b

    agent = adder(crm, event_type=AfterToolCallEvent, tools=[add], labels={"tenant": "acme"})
    agent("one")
    agent("two")
    assert [each.labels for each in crm.contexts] == [{"tenant": "acme"}, {"tenant": "acme", "stage": "late"}]


def test_a_sub_agent_that_is_forked_with_its_caller_has_that_fork_as_its_parent(crm):
    child = adder(None, tools=[tool(add, approval=True)])
    agent = boss_of(child, subscribers=[DurableSubscriber("crm", crm, event_type=AfterToolCallEvent)])
    [asked] = agent("go").interrupts
    fork = agent.fork()
    fork.resume({asked.id: True})
    parents = {
        event.tool_use["name"]: context.parent
        for event, context in zip(crm.events, crm.contexts, strict=True)
    }
    assert parents == {"add": fork.session_id, "child": None}


def test_a_sub_agents_log_that_is_forked_alone_has_no_parent(crm):
    child = adder(crm, tools=[tool(add, approval=True)], event_type=AfterToolCallEvent)
    agent = boss_of(child, store=child.store)
    agent("go")
    fork = child.session(of_type(agent, InterruptEvent)[0].child).fork()
    fork.resume({fork.interrupts[0].id: True})
    assert [context.parent for context in crm.contexts] == [None]


@pytest.mark.parametrize("lead", [boss_of, team_with])
def test_namesakes_give_an_event_the_same_key(crm, lead):
    mine = DurableSubscriber("crm", crm, event_type=AfterToolCallEvent)
    lead(adder(crm, event_type=AfterToolCallEvent), subscribers=[mine])("go")
    assert (
        len(set(crm.tries)) == len({(event.session_id, event.seq) for event in crm.events}) < len(crm.tries)
    )


def test_namesakes_that_the_store_could_not_tell_apart_are_refused_before_any_run(crm):
    with pytest.raises(ConfigError, match="Two durable subscribers are named 'crm'"):
        boss_of(boss_of(adder(crm, name=None)), name=None, subscribers=[DurableSubscriber("crm", crm)])


@pytest.mark.parametrize("lead", [boss_of, team_with])
def test_only_the_subscribers_that_a_fork_is_given_hear_of_it(crm, lead):
    agent = lead(adder(crm))
    own = Receiver()
    silent = agent.fork(subscribers=[]).fork()
    heard = agent.fork(subscribers=[DurableSubscriber("own", own, event_type=AfterToolCallEvent)])
    assert [str(fork("go")) for fork in (silent, heard)] == ["Done.", "Done."]
    assert (crm.tries, agent.store.deliveries()) == ([], [])
    assert own.of(heard.session_id) == of_type(heard, AfterToolCallEvent) != []


def test_a_fork_that_lacks_a_subscriber_leaves_nothing_to_workers_that_have_it(crm):
    with pytest.raises(ConfigError, match="lacks the subscriber 'crm'"):
        boss_of(adder(crm)).fork(subscribers=[]).submit("go")
    without_any = adder(None)
    sent = without_any.fork(subscribers=[]).submit("go")
    work(without_any)
    assert str(sent.result()) == "Done."


@pytest.mark.parametrize(
    ("verdict", "told"),
    [(Replace({"a": 5, "b": 2}), [{"a": 5, "b": 2}]), (Respond("3"), []), (Deny("No."), [])],
)
def test_it_can_tell_what_really_ran_whatever_guards_do(crm, verdict, told):
    def judge(event: BeforeToolCallEvent):
        return verdict

    def withhold(event: AfterToolCallEvent):
        return Replace("Withheld.")

    def has_run(event):
        return event.outcome == "ran" and event.result["status"] == "success"

    adder(crm, event_type=AfterToolCallEvent, when=has_run, hooks=[judge, withhold])("go")
    assert [event.tool_use["input"] for event in crm.events] == told


@pytest.mark.parametrize("name", ["clerk", None])
def test_a_worker_delivers_for_each_of_its_namesakes_that_share_a_subscriber(clock, local_store, crm, name):
    shared = [DurableSubscriber("crm", crm, event_type=AfterToolCallEvent)]

    def office(desk):
        clerk = adder(None, name=name, labels={"desk": desk}, subscribers=shared)
        return boss_of(clerk, name=desk, store=local_store)

    offices = [office(desk) for desk in ("north", "south", "west")]
    crm.is_down = True
    for each in offices:
        each("go")
    crm.is_down = False
    clock.shift(HOUR)
    work(*offices[:2])
    assert sorted(context.labels["desk"] for context in crm.contexts) == ["north", "south"]
