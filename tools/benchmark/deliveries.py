"""What a durable subscriber adds to a turn, and how a worker drains a backlog.

Its argument is a workload, and then what that function takes.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from elsai import Agent, Worker, tool
from elsai.agent.conversation_manager import NullConversationManager
from elsai.models import ModelResponse
from elsai.stores._backlogs import Backlog, kind_for, new_record
from elsai.stores._open import open_store
from elsai.stores.contract import Change
from elsai.subscribers import DurableSubscriber

TURNS = 100
EVENTS_IN_A_COMMIT = 4
PAIRS = 21
# Whether the call is sync, the kind of subscriber, and the turns in each call.
CALLS = {
    "async": (False, "sync", TURNS),
    "sync": (True, "sync", TURNS),
    "async_subscriber": (False, "async", TURNS),
    "one_turn": (False, "sync", 1),
}


class Seconds(NamedTuple):
    cpu: float
    wall: float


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
        began = Seconds(time.process_time(), time.perf_counter())
        for session in sessions:
            result = (
                session("go", limits=limits) if is_sync else await session.invoke_async("go", limits=limits)
            )
            assert str(result) == "done"
        return Seconds(time.process_time() - began.cpu, time.perf_counter() - began.wall)

    seconds = asyncio.run(timed())
    assert counter.total() == (sum(store.head(each.session_id).seq for each in sessions) if callback else 0)
    return seconds


def turn(call):
    """With and without take turns, so that a slow spell of the machine falls on both."""
    is_sync, subscriber, turns = CALLS[call]
    kinds = ("none", subscriber)
    with tempfile.TemporaryDirectory() as folder, open_store(f"{folder}/db") as store:
        pairs = [[seconds_for_turns(store, is_sync, kind, turns) for kind in kinds] for _ in range(PAIRS + 1)]
    del pairs[0]  # which has made the tables
    return {
        "without_us": statistics.median(without.cpu for without, _ in pairs) / TURNS * 1e6,
        "with_us": statistics.median(with_it.cpu for _, with_it in pairs) / TURNS * 1e6,
        "cpu_ratio": statistics.median(with_it.cpu / without.cpu for without, with_it in pairs),
        "wall_ratio": statistics.median(with_it.wall / without.wall for without, with_it in pairs),
    }


def leave_a_backlog(place, events_wanted, is_one_log):
    """Store copies of a real run, as an outage leaves them."""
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
    return {"events": logs * len(log)}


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
    return {"seconds": seconds, "peak_mb": peak_mb()}


if __name__ == "__main__":
    workload, *arguments = json.loads(sys.argv[1])
    function = {"turn": turn, "leave_a_backlog": leave_a_backlog, "drain": drain}[workload]
    print(json.dumps(function(*arguments)))
