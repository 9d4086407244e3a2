"""What is measured, the same for every framework. It runs in each one's own venv, on the standard library.

An adapter subclasses `Framework` and calls `main`. Every workload checks its answers.
"""

import asyncio
import contextvars
import gc
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

PROMPT, ANSWER, DELTA = "add the numbers", "done", "tok "
HISTORY = [("assistant" if n % 2 else "user", f"{n:03} " + "word " * 39) for n in range(200)]
SCRIPT = contextvars.ContextVar("script")


class Framework:
    """One agent. It keeps its state in the folder `store`, and talks to the server at `url`, if given.

    With `sync`, it is used through `call`. With `everyday`, it has `guard` as a hook before each tool call,
    `observe` as a listener, and its default way of bounding the history. With either, its tool is sync.
    """

    shared = True  # whether one agent object is the fastest way to serve many conversations

    def __init__(self, variant="", store=None, session="s", url=None, *, sync=False, everyday=False):
        self.variant, self.store, self.session, self.url = variant, store, session, url
        self.sync, self.everyday = sync, everyday
        self.has_sync_tool = sync or everyday

    async def open(self): ...
    async def close(self): ...
    async def run(self, prompt): ...
    def call(self, prompt): ...
    async def stream(self, history):
        """Yield the text deltas of a reply to PROMPT, after (role, text) pairs."""

    async def load(self):
        """The stored messages."""

    async def resume(self):
        return await self.run("continue")

    def results(self, messages):
        """The text of each tool result."""


class Script:
    """What the model says and what the tool does, in one conversation."""

    def __init__(self, turns=0, size=0, latency=0.0, deltas=0):
        self.turns, self.size, self.latency, self.deltas = turns, size, latency, deltas
        self.step, self.runs, self.seen = 0, 0, []
        self.guarded, self.observed = 0, 0
        SCRIPT.set(self)

    async def calls(self, messages):
        """(id, arguments) of each call in the next reply. None means the final answer."""
        if self.latency:
            await asyncio.sleep(self.latency)
        return self.next_calls(messages)

    def next_calls(self, messages):
        if self.step == self.turns:
            self.seen = list(messages)
            return []
        self.step += 1
        return [(f"call_{self.step}", {"a": self.step, "b": 1})]

    async def add(self, a, b):
        return self.sum(a, b)

    def sum(self, a, b):
        self.runs += 1
        return str(a + b).ljust(self.size, ".")

    def check(self, framework, answer, messages=None):
        assert (answer, self.runs) == (ANSWER, self.turns), (answer, self.runs)
        if framework.url:
            return  # the server answers only to a whole history
        wanted = [str(n + 2).ljust(self.size, ".") for n in range(self.turns)]
        results = framework.results(messages or self.seen)
        if framework.everyday:
            assert self.guarded == self.turns <= self.observed, (self.guarded, self.observed)
            wanted = wanted[-len(results) :]  # a window may have dropped the first ones
        assert results == wanted, "the history lacks results"


async def add(a: int, b: int) -> str:
    """Add two numbers."""
    return await SCRIPT.get().add(a, b)


def sync_add(a: int, b: int) -> str:
    """Add two numbers."""
    return SCRIPT.get().sum(a, b)


sync_add.__name__ = "add"


def guard():
    SCRIPT.get().guarded += 1


def observe():
    SCRIPT.get().observed += 1


class Timer:
    def __enter__(self):
        gc.collect()
        self.cpu, self.wall = time.process_time(), time.perf_counter()
        return self

    def __exit__(self, *_):
        self.cpu, self.wall = time.process_time() - self.cpu, time.perf_counter() - self.wall


def megabytes(field="VmHWM"):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


async def opened(cls, *arguments, **options):
    framework = cls(*arguments, **options)
    await framework.open()
    return framework


async def converse(framework, turns, size=0):
    script = Script(turns, size)
    with Timer() as timer:
        answer = await framework.run(PROMPT)
    script.check(framework, answer)
    return script, timer


async def turns(cls, variant, count, size=0, **options):
    await converse(await opened(cls, variant, **options), 5, size)
    _, timer = await converse(await opened(cls, variant, **options), count, size)
    return {"cpu_us": timer.cpu / count * 1e6}


async def everyday(cls, variant, count):
    return await turns(cls, variant, count, everyday=True)


async def conversation(cls, variant, count, url):
    """A history that grows by a call and its result with each request. The path says for how long."""
    await converse(await opened(cls, variant, url=f"{url}/turns/5"), 5, size=1024)
    _, timer = await converse(await opened(cls, variant, url=f"{url}/turns/{count}"), count, size=1024)
    return {"cpu_us": timer.cpu / count * 1e6}


def sync_durable(cls, variant, count):
    """Like `durable`, from a program that has no event loop."""
    for turns in (3, count):
        with tempfile.TemporaryDirectory() as store:
            framework = asyncio.run(opened(cls, variant, store, sync=True))
            asyncio.run(framework.load())  # which makes the tables
            script = Script(turns, size=1024)
            with Timer() as timer:
                answer = framework.call(PROMPT)
            script.check(framework, answer)
            script.check(framework, answer, asyncio.run(framework.load()))
    return {"cpu_us": timer.cpu / count * 1e6}


async def durable(cls, variant, count):
    with tempfile.TemporaryDirectory() as warm, tempfile.TemporaryDirectory() as store:
        for folder, warming in ((warm, 3), (warm, None), (store, 0)):  # lazy imports, and then the tables
            framework = await opened(cls, variant, folder, "warm")
            await (framework.load() if warming is None else converse(framework, warming))
            await framework.close()
        framework = await opened(cls, variant, store)
        await framework.load()
        script, timer = await converse(framework, count, size=1024)
        await framework.close()
        size = sum(file.stat().st_size for file in Path(store).rglob("*") if file.is_file())
        with Timer() as reopening:
            framework = await opened(cls, variant, store)
            messages = await framework.load()
        script.check(framework, ANSWER, messages)
        await framework.close()
    return {"cpu_us": timer.cpu / count * 1e6, "kb": size / 1e3, "reopen_ms": reopening.wall * 1e3}


class Hanging(Script):
    """After its turns, the model asks for one more call, which says so and never returns."""

    def __init__(self, turns):
        super().__init__(turns + 1, size=1024)

    async def add(self, a, b):
        if a == self.turns:
            print("hanging", flush=True)
            await asyncio.sleep(600)
        return self.sum(a, b)


async def hang(cls, variant, store, count):
    Hanging(count)
    await (await opened(cls, variant, store)).run(PROMPT)


async def reopen(cls, variant, store, count):
    """Read the history of a run that was killed in `hang`."""
    with tempfile.TemporaryDirectory() as warm:
        await converse(await opened(cls, variant, warm), 3)
        await (await opened(cls, variant, warm)).load()
    with Timer() as timer:
        framework = await opened(cls, variant, store)
        messages = await framework.load()
    assert framework.results(messages) == [str(n + 2).ljust(1024, ".") for n in range(count)]
    return {"wall_ms": timer.wall * 1e3}


async def deltas(cls, variant):
    for count in (50, 20_000):
        framework = await opened(cls, variant)
        Script(deltas=count)
        with Timer() as timer:
            got = [delta async for delta in framework.stream(())]
        assert got == [DELTA] * count
    return {"cpu_us": timer.cpu / count * 1e6}


async def crowd(cls, variant):
    """1,000 agents at once, each with five tool turns and a model that takes 50 ms."""
    await converse(first := await opened(cls, variant), 2)

    async def one():
        script = Script(5, latency=0.05)
        return script, await (first if cls.shared else await opened(cls, variant)).run(PROMPT)

    with Timer() as timer:
        outcomes = await asyncio.gather(*(one() for _ in range(1000)))
    for script, answer in outcomes:
        script.check(first, answer)
    return {"wall_ms": timer.wall * 1e3, "peak_mb": megabytes()}


async def start(cls, variant):
    framework = await opened(cls, variant)
    ready = time.time() - float(os.environ["BENCH_STARTED"])
    await converse(framework, 1)
    return {"wall_ms": ready * 1e3}


async def request(cls, variant, url):
    framework, samples = await opened(cls, variant, url=url), []
    for _ in range(31):  # the first one connects
        began = time.process_time()
        assert [delta async for delta in framework.stream(HISTORY)] == [DELTA]
        samples.append(time.process_time() - began)
    return {"cpu_us": statistics.median(samples[1:]) * 1e6}


class Doomed(Script):
    """Three calls at once. In the first process the third hangs; in the second the model asks for nothing."""

    def __init__(self, ledger, resumed):
        super().__init__()
        self.ledger, self.resumed = ledger, resumed

    async def calls(self, messages):
        self.seen = list(messages)
        return [] if self.resumed else [(f"call_{a}", {"a": a, "b": 100}) for a in (1, 2, 3)]

    async def add(self, a, b):
        await asyncio.sleep(60 if a == 3 and not self.resumed else 0)
        with self.ledger.open("a") as ledger:
            ledger.write(f"{a}\n")
        return str(a + b)


async def crash(cls, variant, store, resumed):
    script, framework = Doomed(Path(store, "ledger"), resumed), await opened(cls, variant, store)
    answer = await (framework.resume() if resumed else framework.run(PROMPT))
    assert answer == ANSWER
    again, seen = script.ledger.read_text().split()[2:], framework.results(script.seen)
    fates = {"run again" if str(a) in again else "kept" if str(a + 100) in seen else "lost" for a in (1, 2)}
    return {"fate": " and ".join(sorted(fates))}


def main(cls):
    name, *arguments = json.loads(sys.argv[1])
    workload = globals()[name]

    def report(figures):
        print(json.dumps(figures), flush=True)
        os._exit(0)  # some frameworks leave threads behind

    async def measure():
        report(await workload(cls, *arguments))

    if asyncio.iscoroutinefunction(workload):
        asyncio.run(measure())
    else:
        report(workload(cls, *arguments))
