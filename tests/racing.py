"""Answers and signals that race their deadlines, while their senders and the workers are killed.

Each log has one race. What its sender was told, and what its workflow then did, is noted in ledgers outside
the store, and `soak` compares those with the logs at the end. Run as a program, this file plays one of the
`ROLES` in the current folder.
"""

import asyncio
import itertools
import os
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from datetime import UTC, datetime
from pathlib import Path

from elsai import Agent, Worker, tool
from elsai import hooks as h
from elsai.errors import ConfigError, ExpiredError
from elsai.stores._open import open_store
from elsai.stores.contract import Order
from tests.hostile import note, noted
from tests.support import OwnStore, of_type

ROOT = Path(__file__).resolve().parent.parent
SECONDS_TO_ANSWER = 0.7
RACES_AT_ONCE = 3  # for each sender
PATIENCE = 120  # seconds


def act(race: str, outcome: str) -> None:
    note("acted", race, outcome)


async def racing(flow, race: str) -> None:
    try:
        if "answer" in race:
            await flow.ask("go", "Go?", timeout=SECONDS_TO_ANSWER)
        else:
            await flow.wait("go", timeout=SECONDS_TO_ANSWER)
        outcome = "counted"
    except ExpiredError:
        outcome = "expired"
    await flow.step("act", tool(act, on_crash="rerun"), race, outcome)


async def dawdle() -> None:
    await asyncio.sleep(SECONDS_TO_ANSWER + 0.2)


async def racing_somewhere(flow, race: str) -> None:
    """Race alone, in a sub-agent, or beside a tool that keeps a worker on the log past the deadline."""
    if "below" in race:
        await flow.step("below", Agent(workflow=racing, name="below"), race)
    elif "beside" in race:
        await asyncio.gather(racing(flow, race), flow.step("dawdle", tool(dawdle, on_crash="rerun")))
    else:
        await racing(flow, race)


def racer(store):
    return Agent(workflow=racing_somewhere, name="racer", store=store)


class SlowOrder(Order):
    """It is stamped in time, and is still being stored when a worker comes to let it expire."""

    def as_stored(self, number, now):
        time.sleep(0.15)
        return Order(*self).as_stored(number, now)


class SlowStore(OwnStore):
    def put(self, order, *arguments, **options):
        return super().put(SlowOrder(*order), *arguments, **options)


def work(store, temporal=None):
    Worker([racer(store)], temporal=temporal, heartbeat_timeout=3).run()


def send(store, _=None):
    numbers = itertools.count()

    def race_until_it_is_over():
        while not Path("over").exists():
            kind = f"{random.choice(['answer', 'signal'])}-{random.choice(['alone', 'below', 'beside'])}"
            run_a_race(store, f"{kind}-{os.getpid()}-{next(numbers)}")

    with ThreadPoolExecutor(RACES_AT_ONCE) as pool:
        racers = [pool.submit(race_until_it_is_over) for _ in range(RACES_AT_ONCE)]
        for ended in wait(racers, return_when=FIRST_EXCEPTION).done:
            if ended.exception() is not None:
                note("failed", type(ended.exception()).__name__)
            ended.result()


def run_a_race(store, race):
    session = racer(store).session(race)
    session.submit(race)
    while (opened := opening_in(store.read(race))) is None:
        time.sleep(0.05)
    lead = random.uniform(-0.02, 0.1)
    time.sleep(max((deadline_of(opened) - datetime.now(UTC)).total_seconds() - lead, 0))
    note("began", race)
    hand_in(SlowStore(store) if random.random() < 0.3 else store, race, opened)


def hand_in(store, race, opened):
    session = racer(store).session(race)
    try:
        if "answer" in race:
            session.submit(answers={opened.id: True}, idempotency_key="go")
        else:
            session.signal("go", idempotency_key="go")
    except ConfigError:
        note("told", race, "refused")
    else:
        note("told", race, "accepted")


def opening_in(log):
    return next(iter(of_type(log, h.InterruptEvent | h.WaitStartedEvent)), None)


def deadline_of(opened):
    return opened.expires if isinstance(opened, h.InterruptEvent) else opened.until


ROLES = {"work": work, "send": send}


def start(role, place, temporal):
    command = [sys.executable, "-m", "tests.racing", role, place, *filter(None, [temporal])]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)})


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.02)


def soak(place, kills, temporal=None):
    """Run in the current folder until so many processes have been killed. Give the counts, and the faults."""
    chance = random.Random(0)
    roles = ["work", "send", "work", "send"]
    with open_store(place) as store:
        store.logs()  # which makes its tables
        processes = [start(role, place, temporal) for role in roles]
        try:
            for number in range(kills):
                wanted = len(noted("began")) + chance.randint(4, 8)
                wait_until(lambda wanted=wanted: len(noted("began")) >= wanted or noted("failed"))
                time.sleep(chance.uniform(0, 0.05))  # so that it falls near a deadline
                victim = number % len(roles)
                if processes[victim].poll() is not None:
                    note("failed", roles[victim])
                processes[victim].kill()
                processes[victim].wait()
                processes[victim] = start(roles[victim], place, temporal)
            Path("over").touch()
            wait_until(lambda: all(sender.poll() is not None for sender in processes[1::2]))
            repeat_those_cut_off(store)
            wait_until(lambda: all(is_settled(store, info) for info in store.logs()))
        finally:
            for process in processes:
                process.kill()
                process.wait()
        return audit(store, kills)


def repeat_those_cut_off(store):
    """A sender that was never told sends again, under the same key."""
    told = {race for race, _ in noted("told")}
    for (race,) in noted("began"):
        if race not in told:
            note("repeated", race)
            hand_in(store, race, opening_in(store.read(race)))


def is_settled(store, info):
    return info.status == "end_turn" and not store.waiting(info.session_id, "urgent")


def audit(store, kills):
    told = dict(noted("told"))
    acted = defaultdict(set)
    for race, outcome in noted("acted"):
        acted[race].add(outcome)
    races = store.find(agent="racer")
    found = Counter()
    for info in races:
        race = info.session_id
        found.update(faults_of(list(store.read(race)), told.get(race), acted[race]))
    outcomes = Counter(outcome for race in told for outcome in acted[race])
    counts = {
        "Races, kills, and repeats by senders that were cut off": (len(told), kills, len(noted("repeated"))),
        "Won by the answer or the signal, and by the deadline": (outcomes["counted"], outcomes["expired"]),
    }
    faults = {fault: found[fault] for fault in FAULTS}
    faults["Runs left unfinished, or with input waiting"] = sum(not is_settled(store, info) for info in races)
    faults["Processes that failed"] = len(noted("failed"))
    return counts, faults


FAULTS = (
    "Races in which both counted, or neither",
    "Deadlines that counted early",
    "Answers whose sender was told otherwise than the log has it",
    "Accepted signals lost or repeated, and refused ones logged",
    "Signals in time that did not count, and late ones that did",
)


def faults_of(log, told, acted):
    """Hold one race's log against what its sender was told, and against what its workflow did."""
    opened = opening_in(log)
    endings = of_type(log, h.AnswerEvent | h.WaitEndedEvent)
    expiries = [each for each in endings if (each.by == "time" if hasattr(each, "by") else each.expired)]
    has_counted = len(expiries) < len(endings)
    is_an_answer = isinstance(opened, h.InterruptEvent)
    signals = of_type(log, h.SignalReceivedEvent)
    unused = [each.name for each in signals if each.unused]
    unused += [name for end in of_type(log, h.AfterInvocationEvent) for name in end.unused_signals]
    accepted = int(told == "accepted")
    holds = (
        len(endings) == 1 and acted == {"counted" if has_counted else "expired"},
        all(expiry.time >= deadline_of(opened) for expiry in expiries),
        not is_an_answer or has_counted == accepted,
        is_an_answer or len(signals) == has_counted + len(unused) == accepted,
        is_an_answer or has_counted == any(each.sent < opened.until for each in signals),
    )
    return [fault for fault, is_right in zip(FAULTS, holds, strict=True) if not is_right]


if __name__ == "__main__":
    with open_store(sys.argv[2]) as opened_store:
        ROLES[sys.argv[1]](opened_store, *sys.argv[3:])
