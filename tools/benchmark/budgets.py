"""What a budget adds to a durable turn. Its argument has those of `turn`."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from elsai import Agent, tool
from elsai.agent import AgentConfig, Budget, Price
from elsai.agent.conversation_manager import NullConversationManager
from elsai.models import ModelResponse
from elsai.stores import SQLiteStore
from elsai.stores._expenses import Scope, blank_expenses
from elsai.stores._sql.ledger import add_expenses
from elsai.stores._sql.sqlite.database import SQLiteDatabase

TURNS = 100
PAIRS = 31
TOKENS = 1000
DOLLARS_A_CALL = 0.001


class Adds:
    """A model that asks for `TURNS` calls of `add`."""

    model_id = "adds"

    def __init__(self):
        self._replies = 0

    async def stream(self, request):
        self._replies += 1
        call = {"toolUse": {"name": "add", "input": {"a": self._replies, "b": 1}}}
        block = call if self._replies <= TURNS else {"text": "done"}
        yield ModelResponse({"role": "assistant", "content": [block]}, usage={"inputTokens": TOKENS})


def add(a: int, b: int) -> str:
    return str(a + b).ljust(1024, ".")


async def add_async(a: int, b: int) -> str:
    return add(a, b)


def fill_the_ledger(path, minutes):
    """Give the tenant an expense in each of so many minutes, up to now."""
    database = SQLiteDatabase(path)
    [blank] = blank_expenses([Scope("adder", "tenant", "acme")])
    now = datetime.now(UTC)
    with database.transaction() as query:
        for minute in range(minutes):
            expense = blank._replace(dollars=DOLLARS_A_CALL)
            add_expenses(database, query, [expense], now - timedelta(minutes=minute))
    database.disconnect_writer()


def cpu_seconds(store, is_sync, budgets):
    """The budget is a total, so that all of the ledger counts on any day of the month."""
    agent = Agent(
        Adds(),
        name="adder",
        tools=[tool(add if is_sync else add_async, name="add")],
        config=AgentConfig(prices={"adds": Price(input=1, output=1)}, budgets=budgets),
        conversation_manager=NullConversationManager(),
        store=store,
        labels={"tenant": "acme"},
    )
    began = time.process_time()
    result = agent("go") if is_sync else asyncio.run(agent.invoke_async("go"))
    seconds = time.process_time() - began
    assert str(result) == "done"
    return seconds


def turn(is_sync, minutes):
    """With and without take turns, so that a slow spell of the machine falls on both."""
    choices = ([], [Budget(1e6, per="tenant", period="total")])
    with tempfile.TemporaryDirectory() as folder, SQLiteStore(f"{folder}/db") as store:
        fill_the_ledger(Path(folder, "db"), minutes)
        pairs = [[cpu_seconds(store, is_sync, budgets) for budgets in choices] for _ in range(PAIRS + 1)]
        calls = minutes + len(pairs) * (TURNS + 1)
        assert store.spending(per="tenant") == {"acme": round(calls * DOLLARS_A_CALL, 6)}
    del pairs[0]  # which has imported things, and has added the ledger up
    return {
        "without_us": statistics.median(without for without, _ in pairs) / TURNS * 1e6,
        "with_us": statistics.median(with_it for _, with_it in pairs) / TURNS * 1e6,
        "cpu_ratio": statistics.median(with_it / without for without, with_it in pairs),
    }


if __name__ == "__main__":
    print(json.dumps(turn(*json.loads(sys.argv[1]))))
