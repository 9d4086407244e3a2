"""What an idle worker costs, and how soon it begins a prompt.

Its argument is a number of logs, and an empty store.
"""

import asyncio
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice
from multiprocessing import get_context

from msgspec.structs import replace

from elsai import Agent, Worker
from elsai.hooks import BeforeInvocationEvent
from elsai.stores._open import open_store
from elsai.stores.contract import Change, Plan
from elsai.testing import ScriptedModel

PROMPTS = 100
WRITERS = 200
IDLE_SECONDS = 10


def support(store):
    return Agent(ScriptedModel(["Done."] * (PROMPTS + 1)), name="support", store=store)


async def fill(store, count):
    """Each log is a copy of a real run, and is the worker's. One in ten has a prompt that is due tomorrow."""
    recorded = support(None)
    recorded("Where is order 7?")
    recorded.submit("Follow up.", due=timedelta(days=1))
    log, later = recorded.log, recorded.store.waiting(recorded.session_id, "queued")

    async def write(number):
        name = f"ticket-{number}"
        events = [replace(event, session_id=name) for event in log]
        change = Change(events, "end_turn", Plan("support"), orders=() if number % 10 else later)
        claim = await asyncio.to_thread(store.claim, name, lambda order: None)
        await store.append_async(claim, change)
        await asyncio.to_thread(store.release, claim)

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    numbers = iter(range(count))
    while some := list(islice(numbers, WRITERS)):
        await asyncio.gather(*map(write, some))


def work(place, parent):
    """Be a worker, and tell the parent this process's CPU time whenever it asks."""
    with Worker([support(place)]):
        while parent.recv():
            parent.send(time.process_time())


def idle_percent(worker):
    def cpu_seconds():
        worker.send(True)
        return worker.recv()

    before = cpu_seconds()
    time.sleep(IDLE_SECONDS)
    return (cpu_seconds() - before) / IDLE_SECONDS * 100


def delay_ms(agent):
    """From just before `submit` until the invocation's first event is stamped."""
    session = agent.session()
    began = datetime.now(UTC)
    assert str(session.submit("Go.").result(timeout=60)) == "Done."
    opening = next(event for event in session.log if isinstance(event, BeforeInvocationEvent))
    time.sleep(0.053)  # so that the worker is idle again, and in step with no poll
    return (opening.time - began).total_seconds() * 1000


def measure(count, place):
    processes = get_context("spawn")
    worker, parent = processes.Pipe()
    with open_store(place) as store:
        asyncio.run(fill(store, count))
        process = processes.Process(target=work, args=(place, parent), daemon=True)
        process.start()
        agent = support(store)
        delay_ms(agent)  # which waits for the worker to start
        percent = idle_percent(worker)
        delays = [delay_ms(agent) for _ in range(PROMPTS)]
        worker.send(False)
        process.join()
    return {
        "percent": percent,
        "median": statistics.median(delays),
        "p95": statistics.quantiles(delays, n=20)[-1],
    }


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
