"""Many agents' appends share a commit, and each still fails alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve

from elsai import Agent
from elsai.core.data.frozen import FrozenDict
from elsai.errors import StoreError
from elsai.hooks import AfterToolCallEvent
from elsai.stores import SQLiteStore
from elsai.stores._open import open_store
from elsai.stores.contract import Change
from elsai.testing import tool_call
from tests.support import ADD, add, assert_is_its_log, names, run_python, scripted


def test_an_append_that_cannot_be_encoded_fails_no_other(sql_place):
    store = open_store(sql_place)
    logs = {}
    for name in "abcde":
        agent, _ = scripted("Hi.", session_id=name)
        agent("Go.")
        logs[name] = list(agent.log)
    logs["c"][0] = evolve(logs["c"][0], metadata=FrozenDict(unwritable=object()))
    claims = {name: store.claim(name, bool) for name in logs}

    async def append_all():
        appends = [store.append_async(claims[name], Change(logs[name], "end_turn")) for name in logs]
        for name, append in zip(logs, appends, strict=True):
            if name == "c":
                with pytest.raises(StoreError, match="log 'c'"):
                    await append
            else:
                await append

    asyncio.run(append_all())
    for claim in claims.values():
        store.release(claim)
    assert {name: list(store.read(name)) for name in logs} == logs | {"c": []}
    store.close()


class Observed(SQLiteStore):
    """Notes the last event of each commit, and whether it was over when `append_async` returned."""

    def __init__(self, path):
        super().__init__(path)
        self.in_place = {}

    def append_async(self, claim, change, **options):
        [name] = names(change.events[-1:])
        future = super().append_async(claim, change, **options)
        self.in_place.setdefault(name, []).append(future.done())
        return future


def test_a_sync_call_commits_on_its_own_loop_unless_a_tool_is_running_there(tmp_path):
    async def wait(until: str):
        while len(store.in_place.get("AfterToolCall", ())) < int(until):
            await asyncio.sleep(0.001)

    def observe(event: AfterToolCallEvent):
        pass

    store = Observed(tmp_path / "log.db")
    calls = [tool_call("wait", until="0"), tool_call("wait", until="1")]
    agent, _ = scripted(calls, *[ADD] * 5, "Done.", tools=[wait, add], hooks=[observe], store=store)
    agent("Go.")
    while_the_other_ran, *alone = store.in_place["AfterToolCall"]
    assert not while_the_other_ran
    assert sum(alone) >= 4  # the store's own thread takes a turn five times a second
    assert_is_its_log(agent)


def test_a_sync_call_of_a_workflow_commits_on_its_own_loop_unless_its_function_has_other_tasks(tmp_path):
    async def workflow(flow, text):
        for number in range(5):
            await flow.step(str(number), add, 1, 2)
        other = asyncio.create_task(asyncio.Event().wait())
        await flow.step("last", add, 1, 2)
        other.cancel()

    store = Observed(tmp_path / "log.db")
    Agent(workflow=workflow, store=store)("Go.")
    *alone, beside_the_other = store.in_place["ToolStarted"]
    assert sum(alone) >= 4
    assert not beside_the_other


def test_an_async_call_never_commits_on_the_callers_loop(tmp_path):
    store = Observed(tmp_path / "log.db")
    asyncio.run(scripted(ADD, "Done.", store=store)[0].invoke_async("Go."))
    assert store.in_place["BeforeModelCall"] == [False, False]


def test_sync_calls_in_many_threads_share_a_store(sql_place):
    def converse(number):
        with scripted(*[ADD] * 10, f"Done {number}.", store=store)[0] as agent:
            assert str(agent("Go.")) == f"Done {number}."
            assert_is_its_log(agent)

    with open_store(sql_place) as store, ThreadPoolExecutor(8) as pool:
        list(pool.map(converse, range(16)))
        assert [info.status for info in store.logs()] == ["end_turn"] * 16


def test_a_sync_call_does_not_commit_on_its_loop_while_a_tool_has_left_a_task_there(tmp_path):
    async def leave_a_task():
        tasks.append(asyncio.create_task(asyncio.Event().wait()))

    async def end_it():
        tasks[0].cancel()
        await asyncio.wait(tasks)

    tasks = []
    store = Observed(tmp_path / "log.db")
    script = [tool_call("leave_a_task"), tool_call("end_it"), "Done."]
    scripted(*script, tools=[leave_a_task, end_it], store=store)[0]("Go.")
    assert not store.in_place["BeforeModelCall"][1]


def test_no_tool_starts_after_a_ctrl_c_that_came_while_the_loop_was_busy(tmp_path):
    program = """
import os, signal, time
from elsai import Agent
from elsai.hooks import BeforeToolCallEvent
from elsai.testing import ScriptedModel, tool_call

def wipe():
    print("wiped")

def press_ctrl_c(event: BeforeToolCallEvent):
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(1)

signal.signal(signal.SIGINT, signal.default_int_handler)
agent = Agent(ScriptedModel([tool_call("wipe"), "Done."]), tools=[wipe], hooks=[press_ctrl_c], store="log.db")
try:
    agent("Go.")
except KeyboardInterrupt:
    print(agent.log[-1].stop_reason)
"""
    assert run_python("-c", program, cwd=tmp_path).split() == ["cancelled"]
