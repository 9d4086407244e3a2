"""What operators see of deliveries, and how they retry and discard them."""

import asyncio
import json

import pytest

from elsai import Agent, tool
from elsai.errors import ConfigError, UndeliveredError
from elsai.hooks import AfterInvocationEvent, AfterToolCallEvent, BeforeToolCallEvent
from elsai.stores import SQLiteStore
from elsai.stores._backlogs import kind_for
from elsai.subscribers import DurableSubscriber
from tests.delivery.operating import being_sent, command
from tests.delivery.support import Receiver, adder, backlogs
from tests.support import OwnStore, add, of_type, wait_until
from tests.waiting.conftest import START
from tests.waiting.support import DAY, HOUR, work

ERROR = "ConnectionError: The CRM is down."


@pytest.fixture
def crm():
    receiver = Receiver()
    receiver.is_down = True
    return receiver


@pytest.fixture
def store(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as store:
        yield store


def set_aside(agent, clock):
    agent("go")
    clock.shift(3 * DAY)
    work(agent)


# Listing


def test_a_log_is_listed_once_with_the_first_event_that_waits(any_store, crm):
    agent = adder(crm, any_store, event_type=AfterToolCallEvent, session_id="s")
    agent("one")
    agent("two")
    first = of_type(agent, AfterToolCallEvent)[0]
    [found] = any_store.deliveries()
    assert (found.session_id, found.subscriber, found.agent, found.status) == ("s", "crm", "adder", "failing")
    assert (found.seq, found.event, found.since) == (first.seq, "AfterToolCallEvent", first.time)
    assert (found.last_seq, found.failures, found.error) == (len(agent.log), 2, ERROR)
    assert found.next_try > first.time
    assert asyncio.run(any_store.deliveries_async("s", subscriber="crm", agent="adder")) == [found]
    assert any_store.deliveries("t") == any_store.deliveries(subscriber="x") == []
    assert any_store.deliveries(agent="x") == []


@pytest.mark.parametrize("filters", [{"session_id": None}, {"subscriber": ""}, {"agent": None}, {"limit": 0}])
def test_a_missing_value_never_finds_every_delivery(store, filters):
    with pytest.raises(ConfigError, match=next(iter(filters))):
        store.deliveries(**filters)


def test_the_worst_come_first_and_only_their_logs_are_read(clock, crm):
    class Counting(OwnStore):
        def read(self, session_id, after=0):
            read.append(session_id)
            return super().read(session_id, after)

    read = []
    store = Counting()
    agent = adder(crm, store)
    set_aside(agent.session("worst"), clock)
    for number in range(5):
        agent.session(f"log-{number}")("go")
        clock.shift(HOUR)
    read.clear()
    found = [(each.session_id, each.status) for each in store.deliveries(limit=2)]
    assert found == [("worst", "set_aside"), ("log-0", "overdue")]
    assert read == ["worst", "log-0"]


def test_a_cut_off_run_that_is_caught_up_owes_nothing(local_store):
    def crash(event: BeforeToolCallEvent):
        raise SystemExit

    agent = adder(Receiver(), local_store, hooks=[crash])
    with pytest.raises(SystemExit):
        agent("go")
    assert (len(backlogs(local_store)), local_store.deliveries()) == (1, [])
    assert local_store.erase(agent.session_id) == [agent.session_id]


def test_later_events_of_no_interest_are_not_owed(local_store, crm):
    agent = adder(crm, local_store, event_type=AfterToolCallEvent, session_id="s")
    agent("one")
    adder(None, local_store, session_id="s")("two")
    local_store.skip_deliveries(local_store.deliveries())
    assert (len(backlogs(local_store)), local_store.deliveries()) == (1, [])
    adder(crm, local_store, event_type=AfterInvocationEvent, session_id="s")("three")
    assert [each.event for each in local_store.deliveries()] == ["AfterInvocationEvent"]


# Retrying and discarding


def test_a_retry_is_due_now_and_has_three_more_days(clock, local_store, crm):
    agent = adder(crm, local_store)
    set_aside(agent, clock)
    found = local_store.deliveries()
    assert (found[0].status, found[0].next_try) == ("set_aside", None)
    assert asyncio.run(local_store.retry_deliveries_async(found * 2)) == found
    assert local_store.deliveries()[0].next_try == START + 3 * DAY
    for _ in range(3):
        work(agent)
        assert local_store.deliveries()[0].status == "failing"
        clock.shift(DAY)
    crm.is_down = False
    work(agent)
    assert (crm.events, local_store.deliveries()) == (agent.log, [])


def test_a_skip_discards_one_event_however_often_it_is_repeated(any_store, crm):
    agent = adder(crm, any_store, labels={"tenant": "acme"})
    agent("go")
    found = any_store.deliveries()
    assert any_store.skip_deliveries(found) == found
    assert asyncio.run(any_store.skip_deliveries_async(found)) == []
    crm.is_down = False
    work(agent)
    assert crm.events == agent.log[1:]
    assert (crm.contexts[0].labels, crm.contexts[0].attempt) == ({"tenant": "acme"}, 1)


def test_a_drop_leaves_nothing_and_spares_other_subscribers(any_store, crm):
    subscribers = [DurableSubscriber(name, crm) for name in ("crm", "audit")]
    adder(None, any_store, subscribers=subscribers)("go")
    found = any_store.deliveries(subscriber="crm")
    assert asyncio.run(any_store.drop_deliveries_async(found)) == found
    assert any_store.record_kinds() == {kind_for("adder", "audit")}


def test_a_drop_spares_what_was_logged_since_it_was_listed(local_store, crm):
    agent = adder(crm, local_store)
    agent("one")
    found = local_store.deliveries()
    agent("two")
    assert local_store.drop_deliveries(found) == found
    crm.is_down = False
    work(agent)
    assert crm.events == [event for event in agent.log if event.invocation == 2]


def test_a_drop_during_a_run_spares_the_rest_of_it(clock, local_store, crm):
    def add(a: int, b: int) -> int:
        found = wait_until(lambda: [each for each in local_store.deliveries() if each.status == "failing"])
        crm.is_down = False
        dropped.extend(local_store.drop_deliveries(found))
        return a + b

    dropped = []
    agent = adder(crm, local_store, tools=[add])
    agent("go")
    assert crm.events == agent.log[dropped[0].last_seq :]


def test_a_stale_listing_never_touches_a_new_log_of_that_name(local_store, crm):
    adder(crm, local_store, session_id="s")("go")
    stale = local_store.deliveries()
    local_store.erase("s", force=True)
    adder(crm, local_store, session_id="s")("go")
    assert local_store.drop_deliveries(stale) == local_store.skip_deliveries(stale) == []
    assert local_store.deliveries()[0].seq == 1


def test_what_is_being_sent_is_left_to_its_sender(store):
    with being_sent(store) as got:
        found = store.deliveries()
        assert [(each.status, each.next_try) for each in found] == [("sending", None)]
        assert store.skip_deliveries(found) == store.drop_deliveries(found) == []
        assert "in use just now" in command(store, "deliveries", "s", "--skip", 1, code=1).stderr
    assert got == list(store.read("s"))


def test_a_try_that_gets_in_between_is_not_overwritten(crm):
    class Raced(OwnStore):
        def write_records(self, records):
            while races:
                races.pop()()
            super().write_records(records)

    races = []
    store = Raced()
    agent = adder(crm, store)
    for name in "ab":
        agent.session(name)("go")
    found = store.deliveries()
    crm.is_down = False
    races.append(agent.session("a").resume)
    assert [each.session_id for each in store.skip_deliveries(found)] == ["b"]
    work(agent)
    assert crm.events == agent.session("a").log + agent.session("b").log[1:]


def test_a_damaged_backlog_is_listed_guards_its_log_and_can_be_dropped(local_store, crm):
    adder(crm, local_store, session_id="s")("go")
    [record] = local_store.records(kind_for("adder", "crm"))
    local_store.write_records([record._replace(value=b"?")])
    found = local_store.deliveries()
    assert "damaged" in found[0].error
    with pytest.raises(UndeliveredError):
        local_store.erase("s")
    assert local_store.retry_deliveries(found) == local_store.skip_deliveries(found) == []
    assert local_store.drop_deliveries(found) == found
    assert local_store.erase("s") == ["s"]


@pytest.mark.parametrize("given", ["s", None, [1]])
def test_only_deliveries_can_be_changed(store, given):
    with pytest.raises(ConfigError, match=r"store\.deliveries"):
        store.drop_deliveries(given)


# The command


def test_the_command_lists_and_retries(clock, store, crm):
    assert "No delivery waits" in command(store, "deliveries").stderr
    agent = adder(crm, store)
    for name in "ab":
        set_aside(agent.session(name), clock)
    listed = command(store, "deliveries", "--limit", 1)
    assert all(
        text in listed.stdout for text in ("set aside", "crm of adder", "BeforeInvocationEvent", ERROR)
    )
    assert "the first 1" in listed.stderr
    [data] = json.loads(command(store, "deliveries", "a", "--json").stdout)
    assert (data["status"], data["since"], data["next_try"]) == ("set_aside", START.isoformat(), None)
    assert "Made 1 due now" in command(store, "deliveries", "b", "--retry").stdout
    crm.is_down = False
    work(agent)
    assert crm.events == agent.session("b").log


def test_it_says_when_no_worker_has_the_subscriber(clock, store):
    agent = adder(Receiver(), store, tools=[tool(add, approval=True)], session_id="s")
    agent("go")
    assert "Undelivered" not in command(store, "show", "s").stdout
    Agent(store=store, session_id="s").cancel()
    assert ": waiting. The next try is at" in command(store, "show", "s").stdout
    clock.shift(HOUR)
    work(adder(None, store))
    assert "no running worker has that subscriber" in command(store, "deliveries").stderr
    assert "Undelivered: crm of adder has yet to get event" in command(store, "show", "s").stdout


def test_the_command_says_what_it_discards(store, crm):
    subscribers = [DurableSubscriber(name, crm) for name in ("crm", "audit")]
    agent = adder(None, store, subscribers=subscribers, session_id="s")
    agent("go")
    before = store.deliveries()
    mistakes = {
        "needs a log": ["--skip", 1],
        "not the next": ["s", "--skip", 2],
        "Choose one": ["s", "--skip", 1],
        "needs --subscriber": ["s", "--drop"],
        "not empty": ["--drop", "--subscriber", ""],
        "only one": ["--drop", "--retry"],
    }
    for message, arguments in mistakes.items():
        assert message in command(store, "deliveries", *arguments, code=2).stderr
    assert store.deliveries() == before

    skipped = command(store, "deliveries", "s", "--skip", 1, "--subscriber", "crm").stdout
    assert skipped == "Skipped event 1 (BeforeInvocationEvent) of s, which crm of adder will not get.\n"
    dropped = command(store, "deliveries", "--drop", "--subscriber", "crm").stdout
    assert dropped == f"Dropped events 2 to {len(agent.log)} of s, which crm of adder will not get.\n"
    data = json.loads(command(store, "deliveries", "--drop", "--subscriber", "audit", "--json").stdout)
    assert ([each["seq"] for each in data["dropped"]], store.record_kinds()) == ([1], set())
