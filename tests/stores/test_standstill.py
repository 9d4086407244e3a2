"""An event loop stands still for SQLite's work, but never for a sync to disk, and never for long."""

import asyncio
import sqlite3
import threading

import pytest

from elsai._concurrency import standstill
from elsai._concurrency.threads import call_store
from elsai.stores import SQLiteStore
from elsai.stores._sql.sqlite import file
from elsai.stores.contract import Change, Head, Order
from tests.support import ADD, assert_is_its_log, scripted

PATIENCE = 20


@pytest.fixture(autouse=True)
def no_rest_so_far(monkeypatch):
    monkeypatch.setattr(standstill.Standstill, "_resting_until", 0.0)


@pytest.fixture
def endless_waits(monkeypatch):
    monkeypatch.setattr(standstill, "_LONGEST_SECONDS", 2 * PATIENCE)


class SyncsThatNeedTheLoop:
    """Has each commit off the loop wait until that has run, and notes whether it did."""

    def __init__(self, monkeypatch):
        self.loop = None
        self.loop_ran = []
        syncs = self

        class Connection(sqlite3.Connection):
            def execute(self, sql, *values):
                if sql == "COMMIT":
                    syncs.wait_for_the_loop()
                return super().execute(sql, *values)

        def connect(path, mode):
            return Connection(path, isolation_level=None, check_same_thread=False)

        monkeypatch.setattr(file, "connect", connect)

    def wait_for_the_loop(self):
        if self.loop is not None and all(self.loop_ran):
            ran = threading.Event()
            self.loop.call_soon_threadsafe(ran.set)
            self.loop_ran.append(ran.wait(PATIENCE))


@pytest.mark.usefixtures("endless_waits")
def test_a_read_is_over_before_any_other_task_goes_on(tmp_path):
    order = []

    def read():
        threading.Event().wait(0.05)
        order.append("read")

    async def main():
        asyncio.get_running_loop().call_soon(order.append, "other")
        await call_store(SQLiteStore(tmp_path / "log.db"), read)

    asyncio.run(main())
    assert order == ["read", "other"]


@pytest.mark.usefixtures("endless_waits")
def test_other_tasks_go_on_between_two_reads(tmp_path):
    store = SQLiteStore(tmp_path / "log.db")
    order = []

    async def read_twice(name):
        for _ in range(2):
            await call_store(store, order.append, name)

    async def main():
        await asyncio.gather(read_twice("a"), read_twice("b"))

    asyncio.run(main())
    assert order == ["a", "b", "a", "b"]


def test_the_loop_goes_on_beside_slow_work_and_then_stands_still_for_none(tmp_path, monkeypatch):
    monkeypatch.setattr(standstill, "_REST_SECONDS", 2 * PATIENCE)

    async def loop_runs_meanwhile():
        ran = threading.Event()
        asyncio.get_running_loop().call_soon(ran.set)
        return await call_store(SQLiteStore(tmp_path / "log.db"), ran.wait, PATIENCE)

    assert asyncio.run(loop_runs_meanwhile())
    monkeypatch.setattr(standstill, "_LONGEST_SECONDS", 2 * PATIENCE)
    assert asyncio.run(loop_runs_meanwhile())


@pytest.mark.usefixtures("endless_waits")
def test_the_loop_runs_during_every_sync(tmp_path, monkeypatch):
    syncs = SyncsThatNeedTheLoop(monkeypatch)
    store = SQLiteStore(tmp_path / "log.db")
    agents = [scripted(ADD, ADD, "Done.", store=store)[0] for _ in range(20)]

    async def main():
        syncs.loop = asyncio.get_running_loop()
        await call_store(store, store.put, Order("1", "prompt", "queued", b"{}"), Head("other"))
        await asyncio.gather(*(agent.invoke_async("Go.") for agent in agents))
        syncs.loop = None

    asyncio.run(main())
    assert len(syncs.loop_ran) > 5
    assert all(syncs.loop_ran)
    for agent in agents:
        assert_is_its_log(agent)


@pytest.mark.usefixtures("endless_waits")
def test_many_short_calls_do_not_add_up_to_a_long_standstill(tmp_path):
    store = SQLiteStore(tmp_path / "log.db")
    ended = []
    loop_has_run = threading.Event()

    def read():
        ended.append(loop_has_run.wait(0.002))

    async def main():
        calls = asyncio.gather(*(call_store(store, read) for _ in range(300)))
        asyncio.get_running_loop().call_soon(loop_has_run.set)
        await calls

    asyncio.run(main())
    assert any(ended)


async def make_busy(store):
    """Give claims on the logs "0" to "49", once the store has had several jobs at a time."""
    return await asyncio.gather(*(store.claim_async(str(number), bool) for number in range(50)))


def test_a_busy_store_keeps_its_writes_in_order(tmp_path):
    agent, _ = scripted("Hi.", session_id="0")
    agent("Go.")
    store = SQLiteStore(tmp_path / "log.db")

    async def main():
        claim, *_ = await make_busy(store)
        appending = store.append_async(claim, Change(list(agent.log), "end_turn"))
        store.release(claim)
        await appending

    asyncio.run(main())
    assert list(store.read("0")) == list(agent.log)


def test_a_busy_store_makes_a_write_whose_loop_never_runs_again(tmp_path):
    store = SQLiteStore(tmp_path / "log.db")
    loop = asyncio.new_event_loop()
    claim, *_ = loop.run_until_complete(make_busy(store))
    loop.call_soon(store.release_async, claim)
    loop.stop()
    loop.run_forever()
    loop.close()
    store.close()
    assert not store.head("0").has_writer
