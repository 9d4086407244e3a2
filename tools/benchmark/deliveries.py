"""What a durable subscriber adds to a turn, and how a worker drains a backlog.

Run it with the Python in .venv-test, from the project's root: `python -m tools.benchmark.deliveries`.
"""

import argparse
import asyncio
import os
import platform
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path

from msgspec.structs import replace

from elsai import Agent, Worker, tool
from elsai.agent.conversation_manager import NullConversationManager
from elsai.models import ModelResponse
from elsai.stores import Change
from elsai.stores._backlogs import Backlog, kind_for, new_record
from elsai.stores._open import open_store
from elsai.subscribers import DurableSubscriber
from tests.servers import Postgres
from tools.benchmark.report import figure, fill, table

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
TURNS = 100
EVENTS_IN_A_COMMIT = 4
# The title, whether the call is sync, whether the subscriber is, and the turns in each call.
CALLS = [
    ("A durable turn, async", False, True, TURNS),
    ("A durable turn, sync call", True, True, TURNS),
    ("A durable turn, async, with an async subscriber", False, False, TURNS),
    ("A whole async call of one turn", False, True, 1),
]


class Adds:
    """A model that asks for so many calls of `add` after each prompt."""

    def __init__(self, turns):
        self._turns = turns
        self._replies = 0

    async def stream(self, request):
        self._replies += 1
        call = {"toolUse": {"name": "add", "input": {"a": self._replies, "b": 1}}}
        block = call if self._replies % (self._turns + 1) else {"text": "done"}
        yield ModelResponse({"role": "assistant", "content": [block]})


def add(a: int, b: int) -> str:
    return str(a + b).ljust(1024, ".")


async def add_async(a: int, b: int) -> str:
    return add(a, b)


class Counter:
    """A subscriber's callback, which takes the context, as one that cares about repeats must."""

    def __init__(self):
        self._arrived = iter(range(sys.maxsize))  # which threads can share

    def note(self, event, context):
        assert context.idempotency_key
        next(self._arrived)

    async def note_async(self, event, context):
        self.note(event, context)

    def total(self):
        return next(self._arrived)


def adder(store, turns, callback=None, *, is_sync=False):
    return Agent(
        Adds(turns),
        name="adder",
        tools=[tool(add if is_sync else add_async, name="add")],
        subscribers=[DurableSubscriber("crm", callback)] if callback else [],
        conversation_manager=NullConversationManager(),
        store=store,
    )


def seconds_for_turns(store, is_sync, kind, turns):
    """Give the CPU time and the wall time of `TURNS` turns, until the last event has arrived."""
    counter = Counter()
    callback = {"none": None, "sync": counter.note, "async": counter.note_async}[kind]
    agent = adder(store, turns, callback, is_sync=is_sync)
    sessions = [agent.session() for _ in range(TURNS // turns)]
    limits = {"turns": None}

    async def timed():
        began = time.process_time(), time.perf_counter()
        for session in sessions:
            result = (
                session("go", limits=limits) if is_sync else await session.invoke_async("go", limits=limits)
            )
            assert str(result) == "done"
        return time.process_time() - began[0], time.perf_counter() - began[1]

    seconds = asyncio.run(timed())
    assert counter.total() == (sum(store.head(each.session_id).seq for each in sessions) if callback else 0)
    return seconds


def turn_row(title, is_sync, has_a_sync_subscriber, turns, runs):
    """With and without take turns, so that a slow spell of the machine falls on both."""
    kinds = ("none", "sync" if has_a_sync_subscriber else "async")
    with tempfile.TemporaryDirectory() as folder, open_store(f"{folder}/db") as store:
        pairs = [[seconds_for_turns(store, is_sync, kind, turns) for kind in kinds] for _ in range(runs + 1)]
    del pairs[0]  # which has made the tables
    cpu_us = [statistics.median(pair[side][0] for pair in pairs) / TURNS * 1e6 for side in (0, 1)]
    ratios = [statistics.median(with_it[n] / without[n] for without, with_it in pairs) for n in (0, 1)]
    return [title, *map(figure, cpu_us), *(f"{ratio:.2f}x" for ratio in ratios)]


def leave_a_backlog(place, events_wanted, is_one_log):
    """Store copies of a real run, as an outage leaves them. Give the number of events."""
    turns = events_wanted // 8 if is_one_log else 1
    recorded = adder(None, turns, Counter().note)
    recorded("go", limits={"turns": None})
    log = recorded.log
    step = EVENTS_IN_A_COMMIT if is_one_log else len(log)

    def write(number):
        name = f"ticket-{number}"
        events = [replace(event, session_id=name) for event in log]
        record = new_record(name, Backlog(subscriber="crm", agent="adder", after=0), datetime.now(UTC))
        claim = store.claim(name, lambda order: None)
        for start in range(0, len(events), step):
            store.append(
                claim, Change(events[start : start + step], "end_turn", records=[] if start else [record])
            )
        store.release(claim)

    logs = 1 if is_one_log else events_wanted // len(log)
    with open_store(place) as store, ThreadPoolExecutor(32) as threads:
        list(threads.map(write, range(logs)))
    return logs * len(log)


def peak_mb():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1e3


def drain(place, events):
    counter = Counter()
    agent = adder(place, 1, counter.note)
    began = time.perf_counter()
    Worker([agent]).run(once=True)
    seconds = time.perf_counter() - began
    assert counter.total() == events and not agent.store.records(kind_for("adder", "crm"))
    return seconds, peak_mb()


def alone(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def backlog_rows(name, new_place, sizes):
    for title, is_one_log in (("one log", True), ("logs of one turn", False)):
        places = [new_place() for _ in sizes]
        counts = [
            alone(leave_a_backlog, place, size, is_one_log) for place, size in zip(places, sizes, strict=True)
        ]
        seconds, megabytes = zip(*map(alone, [drain] * len(sizes), places, counts), strict=True)
        yield [f"{name}, {title}", *map(figure, seconds + megabytes)]


def turns_table(options):
    rows = [alone(turn_row, *call, options.runs) for call in CALLS]
    return table(["On SQLite", "CPU without (µs)", "CPU with one (µs)", "Ratio of CPU", "Of wall time"], rows)


def backlogs_table(options):
    if missing := Postgres.missing():
        sys.exit(missing)
    sizes = (options.events // 10, options.events)
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        rows = [
            *backlog_rows("SQLite", lambda: f"{tempfile.mkdtemp(dir=folder)}/db", sizes),
            *backlog_rows("PostgreSQL", postgres.new_database, sizes),
        ]
    columns = [f"{size:,} events ({unit})" for unit in ("s", "peak MB") for size in sizes]
    return table(["Draining a backlog", *columns], rows)


SECTIONS = {"subscribed": turns_table, "backlogs": backlogs_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(SECTIONS))
    parser.add_argument("--runs", type=int, default=21, help="pairs of samples, for the cost of a turn")
    parser.add_argument("--events", type=int, default=100_000, help="in the larger backlog")
    parser.add_argument("--publish", action="store_true", help="write the figures into docs/performance.md")
    options = parser.parse_args()
    setting = f"{time.strftime('%Y-%m-%d')}: {os.cpu_count()} cores, Python {platform.python_version()}"
    for name in [options.only] if options.only else SECTIONS:
        text = f"{SECTIONS[name](options)}\nMeasured on {setting}.\n"
        print(text)
        if options.publish:
            fill(PAGE, name, text)


if __name__ == "__main__":
    main()
