"""Deliveries when the store, the process, the run or the subscriber goes wrong."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from elsai import Agent, Worker, tool
from elsai.errors import ElsaiError, StoreError
from elsai.hooks import AfterInvocationEvent, AfterToolCallEvent, BeforeInvocationEvent
from elsai.stores import MemoryStore
from elsai.stores._backlogs import kind_for
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.support import Receiver, adder, backlogs
from tests.server.serving import operator_of
from tests.support import ADD, OwnStore, add, approve, sql, wait_until
from tests.waiting.support import HOUR, work

KIND = kind_for("adder", "crm")


@pytest.fixture
def crm():
    return Receiver()


class Gate:
    """Holds a receiver's events back, from its `at`th, until it is opened."""

    def __init__(self, receiver, at=1):
        self.reached = threading.Semaphore(0)
        self._opened = threading.Event()
        self._receiver = receiver
        self._at = at

    def __call__(self, event, context):
        if event.seq >= self._at:
            self.reached.release()
            assert self._opened.wait(60)
        self._receiver(event, context)

    def wait(self):
        assert self.reached.acquire(timeout=45)

    def open(self):
        self._opened.set()


def couriers():
    return [thread for thread in threading.enumerate() if thread.name == "elsai-delivery"]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    wait_until(lambda: not couriers())


def assert_all_arrived(receiver, log):
    """A repeat may go back to an earlier event, but none is skipped, and each keeps its key."""
    keys = {}
    for event, context in zip(receiver.events, receiver.contexts, strict=True):
        if event.session_id == log[0].session_id:
            assert event.seq <= len(keys) + 1 and event == log[event.seq - 1]
            assert keys.setdefault(event.seq, context.idempotency_key) == context.idempotency_key
    assert len(keys) == len(log)


# The store


class Dying(OwnStore):
    """Dies at its `last` write of any kind, which it may have stored, and then does nothing more."""

    def __init__(self, inner, last, stores_it):
        super().__init__(inner)
        self.is_dead = False
        self._writes = count(1)
        self._last = last
        self._stores_it = stores_it

    def append(self, claim, change):
        self._write(super().append, claim, change)

    def write_records(self, records):
        self._write(super().write_records, records)

    def _write(self, write, *arguments):
        number = next(self._writes)
        if number < self._last or (number == self._last and self._stores_it):
            write(*arguments)
        if number >= self._last:
            self.is_dead = True
            raise OSError("the process died here")


@pytest.mark.parametrize("stores_it", [False, True])
@pytest.mark.parametrize("is_down", [False, True])
def test_a_crash_at_any_write_loses_no_event(clock, stores_it, is_down):
    def boss_on(store, crm):
        child = adder(None, name="child", tools=[tool(add, approval=True)])
        model = ScriptedModel([lambda r: "Done." if r.messages[1:] else tool_call("child", prompt="go")] * 9)
        subscribers = [DurableSubscriber("crm", crm)]
        return Agent(model, name="adder", tools=[child.as_tool()], subscribers=subscribers, store=store)

    for last in count(1):
        store, crm = MemoryStore(), Receiver()
        dying = Dying(store, last, stores_it)
        crm.is_down = is_down
        with suppress(ElsaiError):
            session = boss_on(dying, crm).session("s")
            session("go")
            approve(session)
            session.label(rating="good")
        crm.is_down = False
        for _ in range(2):  # before anyone has resumed it, and after
            clock.shift(HOUR)
            work(boss_on(store, crm))
            for info in store.logs():
                assert_all_arrived(crm, list(store.read(info.session_id)))
            session = boss_on(store, crm).session("s")
            while session.log and session.resume().interrupts:
                approve(session)
        clock.shift(2 * HOUR)
        work(boss_on(store, crm))
        assert backlogs(store) == []
        if not dying.is_dead:
            break
    assert last > 10


def test_a_workers_commit_of_unknown_fate_leaves_no_lease_behind(clock, crm):
    class Unsure(OwnStore):
        def append(self, claim, change):
            super().append(claim, change)
            if change.records:
                raise StoreError("The connection broke.")

    agent = adder(crm, Unsure(), event_type=AfterInvocationEvent)
    agent.submit("go")
    with pytest.raises(StoreError, match="connection broke"):
        work(agent)
    assert (crm.events, backlogs(agent.store)) == (agent.log[-1:], [])


def test_a_damaged_backlog_is_reported_and_holds_up_no_other(clock, local_store, crm):
    agent = adder(crm, local_store)
    crm.is_down = True
    agent.session("bad")("go")
    [record] = local_store.records(KIND)
    local_store.write_records([record._replace(value=b"{")])
    for number in range(70):  # each leaves a record, and they are more than a worker looks at in one go
        Agent(store=local_store, session_id="bad").label(number=str(number))
    agent.session("good")("go")
    crm.is_down = False
    clock.shift(HOUR)
    with pytest.raises(StoreError, match="log 'bad' are damaged"):
        work(agent)
    assert crm.events == agent.session("good").log


def test_many_records_for_one_log_give_each_event_once(clock, local_store, crm):
    agent = adder(crm, local_store)
    agent("go")
    bare = Agent(store=local_store, session_id=agent.session_id)
    for number in range(100):
        bare.label(number=str(number))
    work(agent)
    assert (crm.events, backlogs(local_store)) == (agent.log, [])


def test_the_holder_of_an_erased_log_sends_nothing_of_the_next_with_that_name(local_store, crm):
    gate = Gate(crm)
    agent = adder(gate, local_store, labels={"tenant": "acme"}, session_id="s")
    with ThreadPoolExecutor() as threads:
        call = threads.submit(agent, "go")
        gate.wait()
        wait_until(lambda: local_store.head("s").listed_status == "end_turn")
        wait_until(lambda: not local_store.head("s").has_writer)
        erased = list(local_store.read("s"))
        local_store.delete("s", force=True)
        longer = ScriptedModel([ADD, ADD, ADD, "Done."])
        Agent(longer, tools=[add], store=local_store, session_id="s", labels={"tenant": "globex"})("go")
        gate.open()
        call.result()
    assert crm.events == erased[: len(crm.events)]


# Leases and backoffs


def test_a_failed_event_is_tried_again_while_its_run_is_busy(clock, crm):
    def slow(a: int, b: int) -> int:
        wait_until(lambda: any(each.failures for each in backlogs(agent.store)))
        crm.is_down = False
        clock.shift(timedelta(seconds=2))
        return len(wait_until(lambda: crm.events, 20))

    agent = adder(crm, tools=[tool(slow, name="add")], event_type=BeforeInvocationEvent)
    crm.is_down = True
    agent("go")
    assert [e.result["status"] for e in agent.log if isinstance(e, AfterToolCallEvent)] == ["success"]


def test_many_calls_in_a_short_outage_do_not_put_the_next_try_off(clock, crm):
    agent = adder(crm)
    crm.is_down = True
    for _ in range(15):
        agent("go")
    crm.is_down = False
    clock.shift(timedelta(seconds=2))
    work(agent)
    assert crm.events == agent.log


def test_an_early_try_that_a_crash_cut_off_waits_out_its_backoff(clock, crm):
    store = MemoryStore()
    crm.is_down = True
    for _ in range(8):
        clock.shift(timedelta(minutes=1))
        adder(crm, store, session_id="s")("go")
    adder(crm, Dying(store, 1, stores_it=True), session_id="s").resume()  # which has just taken the lease
    clock.shift(timedelta(seconds=20))
    work(adder(crm, store))
    [record] = store.records(KIND)
    assert (len(crm.tries), record.due) == (8, backlogs(store)[0].retry_at)


def test_a_holder_whose_lease_has_lapsed_stops_after_the_event_that_it_was_stuck_on(clock, crm):
    class CutOff(OwnStore):
        is_cut_off = False

        def write_records(self, records):
            if self.is_cut_off:
                raise StoreError("There is no route to the store.")
            super().write_records(records)

    store, stuck = MemoryStore(), Receiver()
    gate, its_store = Gate(stuck, at=2), CutOff(store)
    with ThreadPoolExecutor() as threads:
        its_store.is_cut_off = True
        call = threads.submit(adder(gate, its_store, session_id="s"), "go")
        gate.wait()
        wait_until(lambda: store.head("s").status == "end_turn")
        clock.shift(HOUR)
        work(adder(crm, store))
        its_store.is_cut_off = False
        gate.open()
        call.result()
    assert (crm.events, stuck.events) == (list(store.read("s")), crm.events[:2])
    assert (stuck.tries, backlogs(store)) == (crm.tries[:2], [])


def test_a_frozen_run_does_not_keep_back_the_events_of_the_one_that_took_over(crm):
    is_frozen, thawed = threading.Event(), threading.Event()

    def freezes(a: int, b: int) -> int:
        is_frozen.set()
        return thawed.wait(60)

    store = MemoryStore()
    with ThreadPoolExecutor() as threads:
        threads.submit(adder(crm, store, session_id="s", tools=[tool(freezes, name="add")]), "go")
        try:
            assert is_frozen.wait(45)
            successor = adder(crm, store, session_id="s")
            successor.resume(force=True)
            wait_until(lambda: not backlogs(store), 30)
        finally:
            thawed.set()
    assert crm.events == successor.log


def test_a_pause_and_a_resume_during_an_outage(clock, local_store, crm):
    agent = adder(crm, local_store, tools=[tool(add, approval=True)])
    agent("one")
    crm.is_down = True
    approve(agent)
    agent("two")
    approve(agent)
    crm.is_down = False
    clock.shift(HOUR)
    work(agent)
    assert (crm.events, backlogs(local_store)) == (agent.log, [])


def test_a_subscriber_that_falls_thousands_of_events_behind_misses_none(local_store, crm):
    gate = Gate(crm, at=3)
    subscribers = [DurableSubscriber("crm", gate)]
    agent = Agent(
        ScriptedModel([ADD] * 200 + ["Done."]), tools=[add], subscribers=subscribers, store=local_store
    )
    agent.subscribe(lambda event: gate.open(), AfterInvocationEvent)
    agent("go", limits={"turns": None})
    assert crm.events == agent.log and len(crm.events) > 1500


def test_an_async_subscriber_that_fails_in_the_midst_of_a_backlog_goes_on_from_there(clock, crm):
    async def picky(event, context):
        await asyncio.sleep(0)
        if (event.seq, context.attempt) == (70, 1):
            raise ValueError("Not now.")
        crm(event, context)

    agent = adder(picky)
    crm.is_down = True
    for _ in range(8):
        agent("go")
    crm.is_down = False
    for arrived in (agent.log[:69], agent.log):
        clock.shift(HOUR)
        work(agent)
        assert crm.events == arrived


def test_the_events_before_the_damage_in_a_log_arrive(clock, tmp_path, crm):
    place = tmp_path / "logs.db"
    with adder(crm, place) as agent:
        crm.is_down = True
        agent("go")
        log = agent.log
        [(first_lost,)] = sql(place, "SELECT max(first_seq) FROM elsai_commits")
        sql(place, "DELETE FROM elsai_commits WHERE first_seq = ?", first_lost)
        crm.is_down = False
        clock.shift(HOUR)
        work(agent)
        assert crm.events == log[: first_lost - 1]
        assert "missing" in backlogs(agent.store)[0].error


# The process


def test_ctrl_c_ends_a_call_that_waits_for_a_subscriber(crm):
    gate = Gate(crm)
    agent = adder(gate)
    agent.subscribe(lambda event: signal.raise_signal(signal.SIGINT), AfterInvocationEvent)
    with pytest.raises(KeyboardInterrupt):
        agent("go")
    gate.open()
    wait_until(lambda: not backlogs(agent.store))
    assert crm.events == agent.log


def test_an_event_loop_that_closes_during_a_delivery_loses_nothing(clock, crm):
    async def give_up():
        has_begun = asyncio.Event()

        async def hangs(event):
            has_begun.set()
            await asyncio.Event().wait()

        call = asyncio.create_task(adder(hangs, store, session_id="s").invoke_async("go"))
        await has_begun.wait()
        call.cancel()
        await asyncio.wait([call])

    store = MemoryStore()
    asyncio.run(give_up())
    wait_until(lambda: not couriers())
    clock.shift(HOUR)
    work(adder(crm, store))
    assert crm.events == list(store.read("s"))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_delivers_its_own_runs_and_leaves_its_parents_alone(tmp_path, crm):
    gate = Gate(crm)
    agent = adder(gate, tmp_path / "logs.db", session_id="parent")
    with agent, ThreadPoolExecutor() as threads:
        call = threads.submit(agent, "go")
        gate.wait()
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(45)
                own = adder(crm, agent.store)
                own("go")
                work(own)
                os._exit(crm.events != own.log)
            finally:
                os._exit(2)
        status = os.waitpid(child, 0)[1]
        gate.open()
        call.result()
        assert (status, crm.events) == (0, agent.log)


# Workers and servers


def test_a_worker_stops_though_its_subscribers_hang(crm):
    gate = Gate(crm)
    is_waiting, was_cancelled = threading.Event(), threading.Event()

    async def hangs(event):
        is_waiting.set()
        try:
            await asyncio.Event().wait()
        finally:
            was_cancelled.set()

    async def work_for_a_while():
        async with Worker([agent]):
            await (await agent.submit_async("go")).result_async(timeout=45)
            await asyncio.to_thread(is_waiting.wait, 45)
        assert was_cancelled.is_set()

    agent = adder(None, subscribers=[DurableSubscriber("crm", gate), DurableSubscriber("own", hangs)])
    asyncio.run(work_for_a_while())
    [given_back] = backlogs(agent.store, name="own")
    assert (crm.events, given_back.holder, given_back.failures) == ([], None, 0)
    gate.open()
    wait_until(lambda: not couriers())
    work(adder(crm, agent.store))
    assert crm.events == agent.log


def test_a_subscriber_that_is_slower_than_a_worker_does_not_get_a_thread_for_every_run(crm):
    gate = Gate(crm)
    agent = adder(gate, event_type=AfterInvocationEvent, tools=[])
    sent = [agent.session().submit("go") for _ in range(400)]
    with Worker([agent], concurrency=10):
        for each in sent:
            each.result(timeout=60)
        most_threads = len(couriers())
        gate.open()
        wait_until(lambda: not backlogs(agent.store))
    assert most_threads <= 300
    assert sorted(event.session_id for event in crm.events) == sorted(each.session_id for each in sent)


def test_a_server_delivers_a_backlog_and_holds_no_request_for_a_subscriber(local_store, crm):
    gate = Gate(crm)
    crm.is_down = True
    adder(crm, local_store, session_id="earlier")("go")
    crm.is_down = False
    with operator_of(adder(gate, local_store)) as client:
        for prompt in ("one", "two"):
            reply = client.post("/agents/adder/sessions/s/runs?wait=true", json={"prompt": prompt})
            assert (reply.status_code, crm.events) == (200, [])
        fork = client.post("/console/fork", json={"log": "s", "at": 2}).json()["log"]
        gate.open()
        wait_until(lambda: crm.of(fork) and not backlogs(local_store))
    for name in ("earlier", "s"):
        assert crm.of(name) == list(local_store.read(name))
    assert {context.attempt for context in crm.contexts} == {1, 2}


def ride_out_an_outage(database, **options):
    crm = Receiver()
    name = f"adder-{os.urandom(4).hex()}"
    crm.is_down = True
    with (
        adder(crm, database, name=name, tools=[tool(add, approval=True)]) as agent,
        Worker([agent], **options),
    ):
        [asked] = agent.submit("go").result(timeout=60).interrupts
        agent.submit(answers={asked.id: True}).result(timeout=60)
        wait_until(lambda: crm.tries)
        crm.is_down = False
        wait_until(lambda: not backlogs(agent.store, name))
        assert crm.events == agent.log
    return crm


def test_a_worker_on_postgres_rides_out_an_outage(database):
    assert ride_out_an_outage(database).contexts[0].attempt > 1


@pytest.mark.xdist_group("temporal")
def test_a_worker_on_temporal_does_too(database, temporal):
    assert ride_out_an_outage(database, temporal=temporal.address).contexts[0].attempt > 1
