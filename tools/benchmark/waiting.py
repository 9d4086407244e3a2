"""A wait and a wake-up: what runs that wait cost their process, and how soon one goes on.

Its argument is a framework, a number of runs, and the URL of an empty PostgreSQL database.
"""

import asyncio
import json
import os
import statistics
import sys
import time
from datetime import UTC, datetime
from multiprocessing import get_context

from workloads import megabytes

WAKE_UPS = 50
SLEEP_SECONDS = 0.2
SETTLE_SECONDS = 2
IDLE_SECONDS = 5
DAY = 86_400


class Elsai:
    """`signal` is for another process, and the other methods for the one that has the runs."""

    def __init__(self, url, woke=None):
        from elsai import Agent

        async def workflow(flow, moment: str) -> None:
            if moment == "signal":
                await flow.wait("paid", timeout=DAY)
            else:
                await flow.sleep("nap", datetime.fromtimestamp(float(moment), UTC))
            await flow.step("woke", woke)

        self.agent = Agent(workflow=workflow, name="invoices", store=url)

    async def serve(self):
        from elsai import Worker

        self.working = asyncio.create_task(Worker([self.agent]).run_async())

    async def begin_wait(self, name):
        assert (await self.agent.session(name).invoke_async("signal")).stop_reason == "sleeping"

    async def begin_sleep(self, moment):
        assert (await self.agent.session().invoke_async(repr(moment))).stop_reason == "sleeping"

    def signal(self, name):
        self.agent.session(name).signal("paid", 40)


class Dbos:
    """The same, with async workflows, which hold no thread while they wait."""

    def __init__(self, url, woke=None):
        from dbos import DBOSClient

        self.url, self.woke = url, woke
        self.client = None if woke else DBOSClient(system_database_url=url)

    async def serve(self):
        from dbos import DBOS

        config = {"name": "bench", "system_database_url": self.url, "log_level": "ERROR"}
        DBOS(config=config | {"run_admin_server": False, "enable_otlp": False})
        woke = DBOS.step()(self.woke)

        @DBOS.workflow()
        async def workflow(moment):
            if moment is None:
                assert await DBOS.recv_async("paid", timeout_seconds=DAY) == 40
            else:
                await DBOS.sleep_async(moment - time.time())
            await woke()

        self.workflow = workflow
        DBOS.launch()

    async def begin_wait(self, name):
        from dbos import DBOS, SetWorkflowID

        with SetWorkflowID(name):
            await DBOS.start_workflow_async(self.workflow, None)

    async def begin_sleep(self, moment):
        from dbos import DBOS

        await DBOS.start_workflow_async(self.workflow, moment)

    def signal(self, name):
        self.client.send(name, 40, "paid")


FRAMEWORKS = {"elsai": Elsai, "dbos": Dbos}


def work(name, url, parent, wakings):
    """Have the runs, and do what the parent asks. The step after a wait sends the time at which it began."""

    async def woke() -> None:
        wakings.send(time.time())

    async def main():
        framework = FRAMEWORKS[name](url, woke)
        await framework.serve()
        while True:
            threads = len(os.listdir("/proc/self/task"))
            parent.send({"cpu": time.process_time(), "mb": megabytes("VmRSS"), "threads": threads})
            method, values = await asyncio.to_thread(parent.recv)
            for value in values:
                await getattr(framework, method)(value)

    asyncio.run(main())


def measure(name, count, url):
    def ask(method=None, values=()):
        worker.send((method, values))
        return worker.recv()

    def ms_after(moment):
        assert wakings.poll(60)
        woke_at = wakings.recv()
        time.sleep(0.053)  # so that the run has ended
        return (woke_at - moment) * 1000

    def signal_ms(run):
        began = time.time()
        sender.signal(run)
        return ms_after(began)

    def sleep_ms():
        moment = time.time() + SLEEP_SECONDS
        ask("begin_sleep", [moment])
        return ms_after(moment)

    processes = get_context("spawn")
    (worker, parent), (wakings, their_wakings) = processes.Pipe(), processes.Pipe()
    process = processes.Process(target=work, args=(name, url, parent, their_wakings), daemon=True)
    process.start()
    parent.close()  # so that `ask` fails if the worker has died
    try:
        worker.recv()
        sender = FRAMEWORKS[name](url)
        ask("begin_wait", ["first"])  # which pays for imports and connections
        signal_ms("first")
        bare = ask()
        runs = [f"invoice-{number}" for number in range(count)]
        ask("begin_wait", runs)
        time.sleep(SETTLE_SECONDS)
        before = ask()
        time.sleep(IDLE_SECONDS)
        after = ask()
        signals = [signal_ms(run) for run in runs[:WAKE_UPS]]
        sleeps = [sleep_ms() for _ in range(WAKE_UPS)]
    finally:
        process.kill()
    return {
        "signal_ms": statistics.median(signals),
        "sleep_ms": statistics.median(sleeps),
        "mb": after["mb"] - bare["mb"],
        "threads": after["threads"],
        "percent": (after["cpu"] - before["cpu"]) / IDLE_SECONDS * 100,
    }


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))), flush=True)
    os._exit(0)  # some frameworks leave threads behind
