"""What watchers cost, and how soon they see a commit. Its argument is a workload and a store."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime

from workloads import Timer

from elsai import Agent
from elsai.hooks import AfterModelCallEvent, BeforeModelCallEvent
from elsai.testing import ScriptedModel, tool_call

TURNS = 100
WATCHERS = 1000
IDLE_SECONDS = 5


async def nothing() -> None:
    """Do nothing."""


def paced_agent(store, session_id):
    """Its turns are 53 ms apart, which is in step with no poll."""

    async def call(request):
        await asyncio.sleep(0.053)
        return tool_call("nothing")

    return Agent(
        ScriptedModel([call] * TURNS + ["Done."]), tools=[nothing], store=store, session_id=session_id
    )


async def delays(agent):
    """Time each commit's last event, from when it was stamped. So this includes the commit itself."""
    milliseconds = []
    seqs = []
    async for item in agent.watch():
        if event := item.get("event"):
            seqs.append(event.seq)
        if isinstance(event, BeforeModelCallEvent):
            milliseconds.append((datetime.now(UTC) - event.time).total_seconds() * 1000)
    assert str(item["result"]) == "Done." and seqs == list(range(1, len(seqs) + 1))
    steady = milliseconds[TURNS // 5 :]  # the first were over before the watcher came
    return {"median": statistics.median(steady), "p95": statistics.quantiles(steady, n=20)[-1]}


def elsewhere(workload, store):
    """Start a workload in another process, and wait until it says that it has begun."""
    process = subprocess.Popen(
        [sys.executable, __file__, json.dumps([workload, store])], stdout=subprocess.PIPE
    )
    process.stdout.readline()
    return process


async def same_process(store):
    async with paced_agent(store, "here") as agent:
        await agent.start_async("Go.")
        return await delays(agent)


async def write(store):
    async with paced_agent(store, "there") as agent:
        run = await agent.start_async("Go.")
        print("Begun.", flush=True)
        await run


async def other_process(store):
    with elsewhere("write", store):
        return await delays(Agent(store=store, session_id="there"))


async def stall(store, *, is_busy=False):
    async def never(request):
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel([never] * WATCHERS), store=store)
    await asyncio.gather(*(agent.session(str(number)).start_async("Go.") for number in range(WATCHERS)))
    print("Begun.", flush=True)
    while is_busy:
        await Agent(ScriptedModel(["Hi."]), store=agent.store).invoke_async("Go.")
        await asyncio.sleep(0.01)
    await never(None)


async def stall_and_write(store):
    await stall(store, is_busy=True)


async def idle(store, writer="stall"):
    """Each watcher has a log of its own, which another process is running."""

    async def watch(agent):
        async for item in agent.watch():
            assert not isinstance(item.get("event"), AfterModelCallEvent)
            joined.add(agent)

    joined = set()
    with elsewhere(writer, store) as process:
        try:
            agent = Agent(store=store)
            watchers = [asyncio.create_task(watch(agent.session(str(number)))) for number in range(WATCHERS)]
            began = time.monotonic()
            while len(joined) < WATCHERS or time.monotonic() < began + 2:
                await asyncio.sleep(0.5)
            with Timer() as timer:
                await asyncio.sleep(IDLE_SECONDS)
            assert not any(watcher.done() for watcher in watchers)
        finally:
            process.kill()
    return {"percent": 100 * timer.cpu / timer.wall}


async def idle_in_a_busy_store(store):
    return await idle(store, "stall_and_write")


if __name__ == "__main__":
    name, place = json.loads(sys.argv[1])
    print(json.dumps(asyncio.run(globals()[name](place))))
