"""Processes that spend tenants' budgets, for `tools/soak --only budgets`.

What the store's ledger says is held against files outside the store, in the working folder:

- `calls` has a line for each call that the model has begun, with its id, its tenant and its cost;
- `erased` has the bills of each log that was about to be erased;
- `notes` has a word for whatever else happens.
"""

import asyncio
import logging
import os
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

from elsai import Agent, Worker
from elsai.agent import AgentConfig, Budget, Price
from elsai.hooks import AfterModelCallEvent, BeforeModelCallEvent, ResumedEvent
from elsai.models import ModelResponse
from elsai.stores._open import open_store
from tests.delivery.soak import lines_of, note

TENANTS = ("acme", "globex", "initech")
A_ROUNDING_ERROR = 1e-7
SECONDS_BETWEEN_KILLS = 0.5
MOST_KILLS = 20  # or a slow machine would spend its time on starting processes
LONGEST_SECONDS = 60


class Shape(NamedTuple):
    """Each process has `width` runs under way for each tenant. The pairs are ranges to draw from."""

    cap: float
    width: int
    seconds: tuple[float, float]
    input_tokens: tuple[int, int]
    output_tokens: tuple[int, int]
    has_a_straggler: bool = False
    """Whether one process's calls last until the others have spent everything."""


PRICE = Price(input=1, output=5)
USUAL = Shape(cap=3, width=8, seconds=(0.01, 0.1), input_tokens=(1000, 20_000), output_tokens=(100, 2000))
WIDE = Shape(cap=20, width=100, seconds=(0.05, 0.6), input_tokens=(95_000, 100_000), output_tokens=(1, 10))
WITH_A_STRAGGLER = WIDE._replace(has_a_straggler=True)
UNDER_FIRE = USUAL._replace(cap=4, width=4)


# The agents


class Billing:
    """A model that writes down what each call costs. A prompt is a tenant, and perhaps a tool to call."""

    model_id = "billing"

    def __init__(self, shape, may_answer):
        self._may_answer = may_answer
        self._shape = shape
        self._chance = random.Random()

    async def stream(self, request):
        tenant = request.messages[0]["content"][0]["text"].split()[0]
        call = os.urandom(8).hex()
        tokens_in = self._chance.randint(*self._shape.input_tokens)
        tokens_out = self._chance.randint(*self._shape.output_tokens)
        note("calls", call, tenant, (tokens_in * PRICE.input + tokens_out * PRICE.output) / 1e6)
        await asyncio.sleep(self._chance.uniform(*self._shape.seconds))
        while not self._may_answer():
            await asyncio.sleep(0.1)
        content = [{"text": call}]
        if request.messages[-1]["content"][-1].get("text", "").endswith("helper"):
            content += [{"toolUse": {"name": "helper", "input": {"prompt": tenant}}}] * 2
        usage = {"inputTokens": tokens_in, "outputTokens": tokens_out}
        yield ModelResponse({"role": "assistant", "content": content}, usage=usage)


def clerk_on(place, shape, may_answer=lambda: True):
    logging.getLogger("elsai").setLevel(logging.CRITICAL)
    model = Billing(shape, may_answer)
    helper = Agent(model, name="helper", description="Helps.")
    config = AgentConfig(prices={model.model_id: PRICE}, budgets=[Budget(shape.cap, per="tenant")])
    return Agent(model, name="clerk", tools=[helper.as_tool()], config=config, store=place)


def start(target, *arguments):
    process = get_context("fork").Process(target=target, args=arguments)
    process.start()
    return process


def wait_for(process):
    process.join(LONGEST_SECONDS)
    if process.exitcode != 0:
        note("notes", "died")
        process.kill()


async def spend_it_all(clerk, shape, prompts):
    """Keep so many runs under way for every tenant, until each is refused."""

    async def one_after_another(tenant):
        stop_reason = None
        while stop_reason != "limit_budget":
            prompt = f"{tenant} {random.choice(prompts)}"
            stop_reason = (await clerk.session(labels={"tenant": tenant}).invoke_async(prompt)).stop_reason

    await asyncio.gather(*(one_after_another(tenant) for tenant in TENANTS for _ in range(shape.width)))


# The overshoot


def burst(place, shape, turn, all_are_ready, may_answer):
    """Learn what a call costs before any other process has spent much, and then begin with them."""
    has_begun = False
    clerk = clerk_on(place, shape, lambda: not has_begun or may_answer())
    with turn:
        for tenant in TENANTS:
            clerk.session(labels={"tenant": tenant})(tenant)
    has_begun = True
    all_are_ready.wait(LONGEST_SECONDS)
    asyncio.run(spend_it_all(clerk, shape, ["hello"]))


def overshoot(place, shape, processes):
    """Give the worst tenant's overshoot, in mean calls and as a part of the cap, and then the faults."""
    open_store(place).close()
    context = get_context("fork")
    others_are_done = context.Event()
    begin = partial(start, burst, place, shape, context.Lock(), context.Barrier(processes))
    others = [begin(lambda: True) for _ in range(processes - 1)]
    last = begin(others_are_done.is_set if shape.has_a_straggler else lambda: True)
    for process in others:
        wait_for(process)
    others_are_done.set()
    wait_for(last)
    with open_store(place) as store:
        faults = audit(store, shape)[1]
    calls, part = worst_overshoot(shape)
    return (
        calls,
        part,
        faults | {"Overshoots past the bound": int(part > bound_on_overshoot(shape, processes))},
    )


def worst_overshoot(shape):
    """This goes by the model's own account."""
    calls = lines_of("calls")
    spent = Counter()
    for _, tenant, cost in calls:
        spent[tenant] += cost
    dollars = max(spent.values()) - shape.cap
    return dollars / (spent.total() / len(calls)), dollars / shape.cap


def bound_on_overshoot(shape, processes):
    """Give the most that the manual allows, as a part of the cap: a call each, and an eighth for others."""
    dearest = (shape.input_tokens[1] * PRICE.input + shape.output_tokens[1] * PRICE.output) / 1e6
    return processes * dearest / shape.cap + (processes - 1) / 8


BURSTS = {
    "Usual, 1 process": (USUAL, 1),
    "Usual, 4 processes": (USUAL, 4),
    "Wide, 1 process": (WIDE, 1),
    "Wide, 4 processes": (WIDE, 4),
    "Wide, 4 processes, one a straggler": (WITH_A_STRAGGLER, 4),
}


# Under fire


class Caller:
    """Calls the agent, submits to it, and forks, rewinds and erases its logs, until a tenant is refused."""

    def __init__(self, clerk, tenant):
        self._clerk = clerk
        self._tenant = tenant

    def run(self):
        while True:
            session = self._clerk.session(labels={"tenant": self._tenant})
            if session(self._prompt()).stop_reason == "limit_budget":
                return
            random.choice([self._submit, self._fork, self._rewind, self._erase])(session)

    def _prompt(self):
        return f"{self._tenant} {random.choice(['hello', 'helper'])}"

    def _submit(self, session):
        for _ in range(2):
            session.submit(self._prompt())

    def _fork(self, session):
        announced = [event.seq for event in session.log if isinstance(event, BeforeModelCallEvent)]
        fork = session.fork(at=random.randint(announced[0], len(session.log)))
        note("notes", "forked")
        fork.resume()

    def _rewind(self, session):
        session.rewind()
        note("notes", "rewound")
        session(self._prompt())

    def _erase(self, session):
        store = self._clerk.store
        children = {event.child for event in session.log if getattr(event, "child", None)}
        for name in (session.session_id, *children):
            note("erased", *bills_in(store.read(name), self._tenant))
        store.erase(session.session_id)
        note("notes", "erased")


def call_from_threads(place):
    clerk = clerk_on(place, UNDER_FIRE)
    with ThreadPoolExecutor(len(TENANTS) * 2) as pool:
        list(pool.map(Caller.run, [Caller(clerk, tenant) for tenant in TENANTS * 2]))


def call_in_a_crowd(place):
    asyncio.run(spend_it_all(clerk_on(place, UNDER_FIRE), UNDER_FIRE, ["hello", "helper"]))


def work(place):
    Worker([clerk_on(place, UNDER_FIRE)], concurrency=10).run()


def kill_until_all_is_spent(place):
    """Kill one process after another, and go on until the callers are refused. Give the number of kills."""
    parts = [call_from_threads, call_in_a_crowd, work, work]
    processes = [start(part, place) for part in parts]
    chance, kills = random.Random(0), 0
    try:
        while any(caller.exitcode != 0 for caller in processes[:2]) and kills < MOST_KILLS:
            time.sleep(SECONDS_BETWEEN_KILLS)
            slot = chance.choice([slot for slot, each in enumerate(processes) if each.exitcode != 0] or [2])
            if processes[slot].exitcode:
                note("notes", "died")
            processes[slot].kill()
            processes[slot].join()
            processes[slot] = start(parts[slot], place)
            kills += 1
        for caller in processes[:2]:
            wait_for(caller)
    finally:
        for process in processes:
            process.kill()
            process.join()
    return kills


def end_what_was_cut_off(clerk):
    """Workers take up their own runs. Of the others, one half is resumed, and one half is cancelled."""
    while any(info.status == "running" for info in clerk.store.logs()):
        time.sleep(0.1)  # until the server has noticed that their writers are dead
    Worker([clerk]).run(once=True)
    for number, info in enumerate(clerk.store.find(status="abandoned")):
        session = clerk.session(info.session_id)
        session.cancel() if number % 2 else session.resume()
        note("notes", "cancelled" if number % 2 else "resumed")


def under_fire(place):
    """Spend every budget among kills. Give the counts and the faults."""
    open_store(place).close()
    kills = kill_until_all_is_spent(place)
    with clerk_on(place, UNDER_FIRE) as clerk:
        end_what_was_cut_off(clerk)
        cut_off, faults = audit(clerk.store, UNDER_FIRE)
    notes = Counter(word for (word,) in lines_of("notes"))
    counts = {
        "Model calls, and those that a kill cut off": f"{len(lines_of('calls')):,} and {cut_off}",
        "Kills, and direct runs then resumed and cancelled": (
            f"{kills}, {notes['resumed']} and {notes['cancelled']}"
        ),
        "Forks, rewinds and erasures": f"{notes['forked']}, {notes['rewound']} and {notes['erased']}",
    }
    return counts, faults


# The audit


def bills_in(log, tenant):
    """List a log's replies by their ids, and its estimates by their times, which a fork's copies share."""
    bills = []
    for event in log:
        if isinstance(event, AfterModelCallEvent) and event.message is not None:
            bills.append((tenant, event.message["content"][0]["text"], None))
        elif isinstance(event, ResumedEvent) and event.estimate:
            bills.append((tenant, event.time.isoformat(), event.estimate))
    return bills


def audit(store, shape):
    """Hold the store's ledger against the model's. Give how many calls were cut off, and the faults."""
    bills = {tuple(bill) for log in lines_of("erased") for bill in log}
    for info in store.find(children=True):
        bills.update(bills_in(store.read(info.session_id), info.labels.get("tenant")))
    answered = {call for _, call, estimate in bills if estimate is None}

    owed = defaultdict(float)
    cut_off = Counter()
    for call, tenant, cost in lines_of("calls"):
        if call in answered:
            owed[tenant] += cost
        else:
            cut_off[tenant] += 1
    estimated = Counter()
    for tenant, _, estimate in bills:
        if estimate is not None:
            owed[tenant] += estimate
            estimated[tenant] += 1

    charged = store.spending(per="tenant")
    faults = {
        "Tenants whose ledger is not the sum of their calls": sum(
            abs(charged.get(tenant, 0) - owed[tenant]) > A_ROUNDING_ERROR for tenant in {*charged, *TENANTS}
        ),
        "Calls cut off and never charged": (cut_off - estimated).total(),
        "Tenants refused below their cap": sum(
            charged.get(tenant, 0) < shape.cap - A_ROUNDING_ERROR for tenant in TENANTS
        ),
        "Processes that failed": lines_of("notes").count(["died"]),
    }
    return cut_off.total(), faults
