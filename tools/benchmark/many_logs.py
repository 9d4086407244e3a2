"""Searches and statistics in a store with many logs. Its argument is their number and an empty store."""

import asyncio
import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import attrs
from workloads import Timer

from elsai import Agent
from elsai.core.data.frozen import FrozenDict
from elsai.core.events import BeforeModelCallEvent, LabelledEvent, ToolStartedEvent
from elsai.errors import ModelError
from elsai.stores._open import open_store
from elsai.stores.contract import Change
from elsai.testing import ScriptedModel, tool_call

PAGE = 50
USERS = 100
WRITERS = 200


def look(order: int) -> str:
    """Look up an order."""
    return "A kettle, shipped."


def refund(order: int) -> str:
    """Pay money back."""
    return "Refunded."


def recorded(*script):
    agent = Agent(ScriptedModel(script), tools=[look, refund], name="support", labels={"user": ""})
    try:
        agent("Where is order 7?")
    except ModelError:
        return agent.log, "error"
    return agent.log, "end_turn"


def commits_of(events):
    """A run commits before each call of a model or a tool."""
    ends = [event.seq for event in events if isinstance(event, BeforeModelCallEvent | ToolStartedEvent)]
    return [events[start:end] for start, end in pairwise([0, *ends, len(events)])]


async def fill(store, count, *, as_a_run_commits=False, over=timedelta(), tenants=0):
    """One log in a hundred has failed, and another has a refund. Each is a copy of a real run.

    They are spread `over` a time up to now, and among some `tenants`.
    """
    usual = recorded(tool_call("look", order=7), "It has shipped.")
    rare = [
        recorded(tool_call("look", order=7), ModelError("Down.")),
        recorded(tool_call("refund", order=7), "Done."),
    ]

    async def write(number):
        log, status = rare[number % 100] if number % 100 < len(rare) else usual
        name = f"ticket-{number}"
        now = datetime.now(UTC) - over * (1 - number / count)
        events = [
            attrs.evolve(event, session_id=name, time=now + (event.time - log[0].time)) for event in log
        ]
        assert isinstance(events[0], LabelledEvent)
        labels = {"user": f"u{number // 7 % USERS}"} | ({"tenant": f"t{number % tenants}"} if tenants else {})
        events[0] = attrs.evolve(events[0], labels=FrozenDict(labels))
        claim = await asyncio.to_thread(store.claim, name, lambda order: None)
        for commit in commits_of(events) if as_a_run_commits else [events]:
            await store.append_async(claim, Change(commit, status))
        await asyncio.to_thread(store.release, claim)

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    numbers = iter(range(count))
    while some := list(islice(numbers, WRITERS)):
        await asyncio.gather(*map(write, some))


def page_ms(store, **wanted):
    """Each search follows a new run, so that it has to catch the index up first."""
    times = []
    for _ in range(9):
        Agent(ScriptedModel(["Hi."]), store=store)("Go.")
        with Timer() as timer:
            page = store.find(**wanted, limit=PAGE)
        assert len(page) == PAGE
        times.append(timer.wall * 1000)
    return statistics.median(times)


def stats_seconds(place, count):
    command = [sys.executable, "-m", "elsai", "stats", "--by", "label:user", "--json", "--store", place]
    with Timer() as timer:
        output = subprocess.check_output(command)
    assert json.loads(output)["total"]["runs"] == count
    return timer.wall


def measure(count, place):
    with open_store(place) as store:
        asyncio.run(fill(store, count))
        with Timer() as indexing:
            store.find(limit=1)
        return {
            "index_s": indexing.wall,
            "stats_s": statistics.median(stats_seconds(place, count) for _ in range(3)),
            "label_ms": page_ms(store, labels={"user": "u7"}),
            "status_ms": page_ms(store, status="error"),
            "tool_ms": page_ms(store, tool="refund"),
        }


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
