"""elsai alone, at a usual size and at ten times it. Its argument is a workload, a size and a URL."""

import asyncio
import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from with_elsai import TOOL, Scripted
from workloads import ANSWER, DELTA, PROMPT, Script, Timer, megabytes

from elsai import Agent


def command(*arguments):
    with Timer() as timer:
        done = subprocess.run(
            [sys.executable, "-m", "elsai", *arguments], capture_output=True, text=True, check=True
        )
    return timer.wall, done.stdout


async def converse(agent, turns, **options):
    script = Script(turns, **options)
    assert (str(await agent.invoke_async(PROMPT)), script.runs) == (ANSWER, turns)


async def durable_agents(count, url):
    agent = Agent(Scripted(), tools=[TOOL], store="db")
    await converse(agent, 1)
    with Timer() as timer:
        await asyncio.gather(*(converse(agent.session(), 5, latency=0.05) for _ in range(count)))
    return {"Durable agents at once on one SQLite file, 5 turns each (s)": timer.wall}


async def streams(count, url):
    from elsai.models import OpenAIModel

    agent = Agent(OpenAIModel("paced", base_url=url))
    await agent.invoke_async(PROMPT)
    with Timer() as timer:
        results = await asyncio.gather(*(agent.session().invoke_async(PROMPT) for _ in range(count)))
    assert {str(result) for result in results} == {DELTA * 20}
    return {"HTTP streams at once, each 20 deltas over 1 s (s)": timer.wall}


async def long_log(count, url):
    from elsai.replay import read_log, replay, verify
    from elsai.runtime import copy_log
    from elsai.stores import SQLiteStore

    await converse(agent := Agent(Scripted(), tools=[TOOL]), count // 9)
    copy_log(agent.log, SQLiteStore("db"), "s")
    with Timer() as replaying:
        assert replay(read_log("db")).messages == agent.messages
    with Timer() as verifying:
        assert verify("db", agent).ok
    showing, shown = command("show", "s", "--store", "db")
    viewing, _ = command("view", "s", "--store", "db", "-o", "page.html")
    assert shown.count("\n") > count
    return {
        "Events read and replayed (s)": replaying.wall,
        "Events read and verified (s)": verifying.wall,
        "Events through `elsai show` (s)": showing,
        "Events through `elsai view` (s)": viewing,
        "Events in the viewer's page (MB)": Path("page.html").stat().st_size / 1e6,
    }


async def listing(count, url):
    agent = Agent(Scripted(), store="db")
    for _ in range(count // 500):
        await asyncio.gather(*(converse(agent.session(), 0) for _ in range(500)))
    seconds, listed = command("ls", "--store", "db")
    assert listed.count("end_turn") == count
    return {"Logs through `elsai ls` (s)": seconds}


async def long_session(count, url):
    await converse(Agent(Scripted(), tools=[TOOL], store="db"), count, size=1024)
    return {"Turns of a durable session with the default window (peak MB)": megabytes()}


if __name__ == "__main__":
    workload, size, address = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print(json.dumps(asyncio.run(globals()[workload](size, address))))
