"""What sleeping runs cost a worker, how late a timer fires, and how a backlog of timers drains.

Its argument is a workload, a number of runs, and an empty store.
"""

import asyncio
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice
from multiprocessing import get_context

from msgspec.structs import replace
from workloads import megabytes

from elsai import Agent, Worker
from elsai.hooks import BeforeInvocationEvent
from elsai.stores._open import open_store
from elsai.stores.contract import Change

TIMERS = 100
WRITERS = 500
IDLE_SECONDS = 10
STEP_SECONDS = 0.05
PATIENCE = 60


class Steps:
    """What the steps of this process have seen."""

    def __init__(self):
        self.finished = self.under_way = self.most_at_once = 0
        self.first_began = self.last_ended = None

    async def follow_up(self) -> float:
        """Give the time at which it began."""
        began = time.time()
        self.first_began = self.first_began or began
        self.under_way += 1
        self.most_at_once = max(self.most_at_once, self.under_way)
        await asyncio.sleep(STEP_SECONDS)
        self.under_way -= 1
        self.finished += 1
        self.last_ended = time.time()
        return began


STEPS = Steps()


async def remind(flow, moment: str) -> float:
    if moment == "never":
        return 0.0
    await flow.sleep("nap", datetime.fromisoformat(moment))
    return await flow.step("follow up", STEPS.follow_up)


def reminders(store):
    return Agent(workflow=remind, name="reminders", store=store)


def put_to_sleep(agent, seconds):
    """Begin a run in this process, and leave it to the workers."""
    session = agent.session()
    result = session((datetime.now(UTC) + timedelta(seconds=seconds)).isoformat())
    assert result.stop_reason == "sleeping", result
    return session, result.wake_at


async def fill(store, count, seconds):
    """Each log is a copy of a real run, so they all sleep until one moment. Give that."""
    recorded, wake_at = await asyncio.to_thread(put_to_sleep, reminders(None), seconds)
    log, head = recorded.log, recorded.store.head(recorded.session_id)

    async def write(number):
        name = f"reminder-{number}"
        change = Change([replace(event, session_id=name) for event in log], head.status, head.plan)
        claim = await asyncio.to_thread(store.claim, name, lambda order: None)
        await store.append_async(claim, change)
        await asyncio.to_thread(store.release, claim)

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
    numbers = iter(range(count))
    while some := list(islice(numbers, WRITERS)):
        await asyncio.gather(*map(write, some))
    return wake_at


def work(place, parent):
    """Be a worker, and tell the parent how this process stands whenever it asks."""
    with Worker([reminders(place)]):
        while parent.recv():
            parent.send({"cpu": time.process_time(), "mb": megabytes("VmRSS"), **vars(STEPS)})


@contextmanager
def worker_on(place):
    """Run a worker in another process. Give a function that asks how it stands."""

    def ask():
        worker.send(True)
        return worker.recv()

    processes = get_context("spawn")
    worker, parent = processes.Pipe()
    process = processes.Process(target=work, args=(place, parent), daemon=True)
    process.start()
    parent.close()  # so that `ask` fails if the worker has died
    ask()
    yield ask
    worker.send(False)
    process.join()


def lateness_ms(agent, seconds):
    """From a timer's moment until the step after it begins."""
    session, wake_at = put_to_sleep(agent, seconds)
    time.sleep(seconds + 2 * STEP_SECONDS)  # in which this process leaves the store alone
    deadline = time.monotonic() + PATIENCE
    while (head := agent.store.head(session.session_id)).status != "end_turn" or head.has_writer:
        assert time.monotonic() < deadline, head
        time.sleep(0.01)
    began = float(agent.session(session.session_id).log[-1].output)
    return (began - wake_at.timestamp()) * 1000


def idle_cost(agent, ask):
    lateness_ms(agent, 0.5)  # so that the worker has loaded all that a run needs
    before = ask()
    time.sleep(IDLE_SECONDS)
    after = ask()
    return (after["cpu"] - before["cpu"]) / IDLE_SECONDS * 100, after["mb"]


def idle(store, count, place):
    agent = reminders(store)
    with worker_on(place) as ask:
        bare_percent, bare_mb = idle_cost(agent, ask)
    asyncio.run(fill(store, count, timedelta(days=3).total_seconds()))
    with worker_on(place) as ask:
        percent, mb = idle_cost(agent, ask)
        late = [lateness_ms(agent, 0.1 + number / 1000) for number in range(TIMERS)]  # in step with no poll
    assert min(late) >= 0
    return {
        "bare_percent": bare_percent,
        "bare_mb": bare_mb,
        "percent": percent,
        "mb": mb,
        "median": statistics.median(late),
        "worst": max(late),
    }


def prompt_wait_ms(agent):
    """From just before `submit` until the invocation's first event is stamped."""
    session = agent.session()
    began = datetime.now(UTC)
    assert session.submit("never").result(timeout=PATIENCE).stop_reason == "end_turn"
    opening = next(event for event in session.log if isinstance(event, BeforeInvocationEvent))
    return (opening.time - began).total_seconds() * 1000


def drain(store, count, place):
    agent = reminders(store)
    wake_at = asyncio.run(fill(store, count, 0.5))
    time.sleep(max(wake_at.timestamp() - time.time(), 0))
    waits = []
    with worker_on(place) as ask:
        while (steps := ask())["finished"] < count:
            if steps["finished"]:
                waits.append(prompt_wait_ms(agent))
            time.sleep(0.1)
    assert steps["finished"] == count and not store.due_logs(["reminders"], 1)
    return {
        "seconds": steps["last_ended"] - steps["first_began"],
        "at_once": steps["most_at_once"],
        "median": statistics.median(waits),
        "worst": max(waits),
    }


if __name__ == "__main__":
    workload, count, place = json.loads(sys.argv[1])
    with open_store(place) as store:
        print(json.dumps({"idle": idle, "drain": drain}[workload](store, count, place)))
