"""What durable work costs: calls, transactions, SQL statements and hops to other threads.

Nothing here depends on timing. The event loop's clock stands still, the store has no ticks and no listener,
and whatever would run beside the loop is waited for at once.
"""

import asyncio
import re
from collections import Counter
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from itertools import count

import pytest

from elsai import Agent
from elsai.agent import AgentConfig
from elsai.agent.conversation_manager import NullConversationManager
from elsai.models import ModelResponse, TextDelta
from elsai.server import create_app
from elsai.server._conversations.workers import OwnWorker
from elsai.stores import Store
from elsai.stores._sql import writer
from elsai.stores._sql.sqlite.database import SQLiteDatabase
from elsai.stores._sql.storage import SqlStorage
from tests.costs.counting import assert_costs_as_recorded, counting_calls, for_each_more
from tests.server.direct import request

TRANSACTION, HOP = "transaction", "hop to a thread"


class CountingDatabase(SQLiteDatabase):
    def __init__(self, path, counts):
        super().__init__(path)
        self.counts = counts

    def query(self, sql, values):
        return self.counted("read", super().query)(sql, values)

    @contextmanager
    def transaction(self):
        self.counts[TRANSACTION] += 1
        with super().transaction() as query:
            yield self.counted("in a transaction", query)

    def counted(self, where, query):
        def count_and_query(sql, values):
            tables = re.findall(r"elsai_\w+", sql)
            self.counts[" ".join([f"{where}:", sql.split()[0], *tables[:1]])] += 1
            return query(sql, values)

        return count_and_query


class QuietStore(SqlStorage, Store):
    def listen(self, on_hint):
        return nullcontext()


class OrderlyStore(QuietStore):
    """A commit ends in the loop's next turn, so it cannot race with those who follow the run."""

    def append_async(self, claim, change, **_):
        return soon(self.append(claim, change))

    def claim_async(self, session_id, on_urgent, *, force=False):
        return soon(self.claim(session_id, on_urgent, force=force))

    def release_async(self, claim):
        return soon(self.release(claim))


def soon(result):
    future = asyncio.get_running_loop().create_future()
    future.get_loop().call_soon(future.set_result, result)
    return future


class StillLoop(asyncio.SelectorEventLoop):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def time(self):
        return 0

    def run_in_executor(self, executor, call, *arguments):
        self.counts[HOP] += 1
        return soon(call(*arguments))


@pytest.fixture
def cost_of(tmp_path, monkeypatch):
    """Give the calls, and the store's work, of `await work(store, size)`. Each has a new file, or `file`."""
    monkeypatch.setattr(writer, "_TICK_SECONDS", 3600)
    monkeypatch.setattr(OwnWorker, "head_start", timedelta(hours=1))
    numbers = count()

    def cost_of(work, size, *, file=None, kind=QuietStore):
        counts = Counter()
        database = CountingDatabase(tmp_path / (file or f"{next(numbers)}.db"), counts)
        runner = asyncio.Runner(loop_factory=lambda: StillLoop(counts))
        with counting_calls() as calls, runner, kind(database) as store:
            runner.run(work(store, size))
        return dict(calls), counts

    return cost_of


def assert_each_costs_as_recorded(name, cost_of, work, *, transactions, **options):
    cost_of(work, 2, **options)  # which fills the caches
    fewer, more = cost_of(work, 2, **options), cost_of(work, 6, **options)
    calls, store_work = (for_each_more(one, other, 4) for one, other in zip(fewer, more, strict=True))
    assert store_work.pop(TRANSACTION) == transactions
    assert_costs_as_recorded(f"{name}_in_the_store", store_work)
    assert_costs_as_recorded(name, calls)


async def add(a: int, b: int) -> int:
    return a + b


class CutOff(BaseException):
    pass


class Adding:
    """Calls `add` so many times for each prompt, and then answers in pieces, or is cut off."""

    def __init__(self, turns, *, is_cut_off=False):
        self.turns = turns
        self.is_cut_off = is_cut_off
        self.requests = count(1)

    async def stream(self, request):
        block = {"toolUse": {"toolUseId": "1", "name": "add", "input": {"a": 1, "b": 2}}}
        if next(self.requests) % (self.turns + 1) == 0:
            if self.is_cut_off:
                raise CutOff
            for piece in "Done.":
                yield TextDelta(piece)
            block = {"text": "Done."}
        yield ModelResponse({"role": "assistant", "content": [block]})


def agent_on(store, model=None):
    keeps_all = {
        "config": AgentConfig(limits={"turns": None}),
        "conversation_manager": NullConversationManager(),
    }
    return Agent(model or Adding(0), tools=[add], name="sums", store=store, session_id="s", **keeps_all)


def test_a_durable_turn(cost_of):
    async def take_turns(store, turns):
        result = await agent_on(store, Adding(turns)).invoke_async("Add.")
        assert result.metrics.turns == turns + 1

    assert_each_costs_as_recorded("durable_turn", cost_of, take_turns, transactions=2)


def test_a_durable_invocation(cost_of):
    async def invoke(store, times):
        agent = agent_on(store)
        for _ in range(times):
            assert str(await agent.invoke_async("Hi.")) == "Done."

    assert_each_costs_as_recorded("durable_invocation", cost_of, invoke, transactions=4)


def test_a_durable_step(cost_of):
    async def workflow(flow, steps: int) -> int:
        return sum([await flow.step(str(number), add, 1, 0) for number in range(steps)])

    async def take_steps(store, steps):
        result = await Agent(workflow=workflow, store=store).invoke_async(str(steps))
        assert result.output == steps

    assert_each_costs_as_recorded("durable_step", cost_of, take_steps, transactions=2)


def test_a_served_run(cost_of):
    async def serve(store, runs):
        app = create_app([agent_on(store, Adding(1))], token="dummy")
        async with app.lifespan():
            for number in range(runs):
                messages = [{"id": "m", "role": "user", "content": "Add."}]
                reply = await request(
                    app,
                    "POST",
                    url="/agents/sums/ag-ui",
                    params={},
                    headers={"authorization": "Bearer dummy"},
                    json={"threadId": str(number), "runId": "r", "messages": messages},
                )
                assert "TOOL_CALL_RESULT" in reply.text and "RUN_FINISHED" in reply.text

    assert_each_costs_as_recorded("served_run", cost_of, serve, transactions=7, kind=OrderlyStore)


@pytest.mark.parametrize("ending", ["ended", "cut_off"])
def test_reopening_a_long_log(cost_of, tmp_path, ending):
    async def reopen(store, turns):
        assert len(agent_on(store).messages) > 2 * turns

    turns = 200
    agent = agent_on(tmp_path / "long.db", Adding(turns, is_cut_off=ending == "cut_off"))
    with agent, pytest.raises(CutOff) if ending == "cut_off" else nullcontext():
        agent("Add.")
    cost_of(reopen, turns, file="long.db")  # which fills the caches
    calls, store_work = cost_of(reopen, turns, file="long.db")
    assert TRANSACTION not in store_work
    assert_costs_as_recorded(f"reopening_{ending}_in_the_store", store_work)
    assert_costs_as_recorded(f"reopening_{ending}", calls)
