"""Runners and workers that are killed while they deliver, for `tools/soak --only deliveries`.

Everything that is counted goes into ledgers outside the store, in the working folder:

- `arrived` has a line for each event that a subscriber has taken;
- `erased` has the events of each log that was about to be erased;
- `notes` has a word for whatever else happens.
"""

import fcntl
import json
import logging
import os
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

from elsai import Agent, Worker, tool
from elsai.core.data.frozen import fingerprint
from elsai.errors import ConcurrencyError, UndeliveredError
from elsai.hooks import AfterToolCallEvent, ForkedEvent, ToolStartedEvent
from elsai.models import ModelResponse
from elsai.replay._import import import_log
from elsai.stores._open import open_store
from elsai.subscribers import DurableSubscriber

RUNNERS = WORKERS = 2
SECONDS_BETWEEN_KILLS = 0.5
OUTAGE = (0.4, 0.6)  # as parts of the time under fire
LONGEST_SECONDS = 90  # after the last kill, for all to arrive
WANTED = {"all": None, "results": AfterToolCallEvent.__name__}


def note(ledger, *line):
    with open(ledger, "ab", buffering=0) as file:
        file.write(json.dumps(line).encode() + b"\n")


def lines_of(ledger):
    """The last may be incomplete, while it is being written."""
    lines = Path(ledger).read_text().split("\n")[:-1] if Path(ledger).exists() else []
    return [json.loads(line) for line in lines]


def identity_of(event):
    """It has the time, since the names of erased logs are used again."""
    return event.session_id, event.seq, event.time.timestamp()


# The agents


def take(subscriber, event, context):
    if Path("outage").exists():
        note("notes", "failed")
        raise ConnectionError("The receiver is down.")
    with open(f"locks/{fingerprint([subscriber, event.session_id])}", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("notes", "overlap")
        time.sleep(0.002)  # so that kills land in deliveries too
        note("arrived", subscriber, context.idempotency_key, *identity_of(event))


def take_any(event, context):
    take("all", event, context)


async def take_a_result(event: AfterToolCallEvent, context):
    take("results", event, context)


class CallsWhatItIsTold:
    async def stream(self, request):
        last = request.messages[-1]["content"][-1]
        inputs = {"helper": {"prompt": "pay"}, "pay": {}, "refund": {}}
        calls = [{"toolUse": {"name": name, "input": inputs[name]}} for name in last.get("text", "").split()]
        yield ModelResponse({"role": "assistant", "content": calls or [{"text": "Done."}]})


def pay() -> str:
    time.sleep(0.01)
    return "Paid."


def clerk_on(place):
    helper = Agent(CallsWhatItIsTold(), name="helper", description="Helps.", tools=[pay])
    tools = [pay, helper.as_tool(), tool(pay, name="refund", approval=True)]
    subscribers = [DurableSubscriber("all", take_any), DurableSubscriber("results", take_a_result)]
    return Agent(CallsWhatItIsTold(), name="clerk", tools=tools, subscribers=subscribers, store=place)


# The processes


def finish(session):
    while asked := session.resume().interrupts:
        session.resume({each.id: True for each in asked})


class Runner:
    """Calls the agent, submits to it, and forks, imports and erases its logs, until it is killed."""

    def __init__(self, place, slot):
        self._clerk = clerk_on(place)
        self._slot = slot
        self._chance = random.Random()

    def run(self):
        while True:
            self._chance.choice([self._submit, self._fork, self._import, self._erase])()

    def _call(self, session):
        session(self._chance.choice(["pay", "pay helper", "helper refund"]))
        finish(session)
        return session

    def _submit(self):
        session = self._clerk.session()
        for prompt in ("pay helper", "pay"):
            session.submit(prompt)

    def _fork(self):
        source = self._call(self._clerk.session())
        fork = source.fork(at=self._chance.randint(1, len(source.log)))
        note("notes", "forked")
        finish(fork)

    def _import(self):
        log = self._call(self._clerk.session()).log
        name = f"imported-{os.urandom(6).hex()}-{len(log)}"
        import_log(log, [], self._clerk.store, self._clerk.store, name)
        note("notes", "imported")
        self._clerk.session(name).submit("pay")

    def _erase(self):
        store = self._clerk.store
        session = self._clerk.session(f"doomed-{self._slot}")
        with suppress(ConcurrencyError):  # the server may not have noticed yet that the last runner is dead
            if session.log:
                finish(session)
            log = self._call(session).log
            children = {event.child for event in log if isinstance(event, ToolStartedEvent) and event.child}
            for events in filter(None, [log, *(list(store.read(child)) for child in children)]):
                note("erased", *summary_of(events))
            try:
                store.erase(session.session_id)
                note("notes", "erased")
            except UndeliveredError:
                note("notes", "refused")


def play(slot, place, address):
    logging.getLogger("elsai").setLevel(logging.CRITICAL)
    if slot < RUNNERS:
        Runner(place, slot).run()
    else:
        Worker([clerk_on(place)], temporal=address, concurrency=10, heartbeat_timeout=3).run()


# The audit


def summary_of(log):
    """Give how many of a log's events are copies, and each one's type and identity."""
    name = log[0].session_id
    copied = max((event.seq for event in log if isinstance(event, ForkedEvent)), default=0)
    if name.startswith("imported-") and name.count("-") == 2 and name.rpartition("-")[2].isdigit():
        copied = int(name.rpartition("-")[2])
    return copied, [(type(event).__name__, *identity_of(event)) for event in log]


def audit(store):
    """Hold the ledgers against the logs. Give the events owed, the repeats, and the faults."""
    arrivals = lines_of("arrived")
    stored = [summary_of(log) for info in store.logs() if (log := list(store.read(info.session_id)))]
    before = {}  # for each delivery that is owed, the one that must come first
    copies = set()
    for copied, events in [*stored, *lines_of("erased")]:
        copies.update(tuple(identity) for _, *identity in events[:copied])
        for subscriber, wanted in WANTED.items():
            owed = [(subscriber, *identity) for kind, *identity in events[copied:] if wanted in (None, kind)]
            before.update(zip(owed, [None, *owed], strict=False))

    keys = defaultdict(set)
    early = 0
    for subscriber, key, *identity in arrivals:
        delivery = (subscriber, *identity)
        early += before.get(delivery) is not None and before[delivery] not in keys
        keys[delivery].add(key)
    all_keys = Counter(key for own in keys.values() for key in own)
    unowed = [delivery for delivery in keys if delivery not in before]
    faults = {
        "Events that never arrived": sum(delivery not in keys for delivery in before),
        "Events that came before an earlier one of their log": early,
        "Repeats with another key": sum(len(own) - 1 for own in keys.values()),
        "Keys that two events shared": sum(uses > 1 for uses in all_keys.values()),
        "Copied events that were sent": sum(delivery[1:] in copies for delivery in unowed),
        "Other events that were not subscribed to": sum(delivery[1:] not in copies for delivery in unowed),
    }
    return len(before), len(arrivals) - len(keys), faults


def has_settled(store):
    is_at_work = store.due_logs(["clerk"], 1) or any(info.status == "running" for info in store.logs())
    return not is_at_work and not audit(store)[2]["Events that never arrived"]


def soak(place, kills, address=None):
    """Kill so many runners and workers, and let the workers catch up. Give the counts and the faults."""

    def hire(slot):
        process = get_context("fork").Process(target=play, args=(slot, place, address))
        process.start()
        return process

    def kill(process):
        if not process.is_alive():
            note("notes", "died")
        process.kill()
        process.join()

    Path("locks").mkdir()
    processes = [hire(slot) for slot in range(RUNNERS + WORKERS)]
    chance = random.Random(0)
    try:
        for number in range(kills):
            time.sleep(SECONDS_BETWEEN_KILLS)
            if OUTAGE[0] <= number / kills < OUTAGE[1]:
                Path("outage").touch()
            else:
                Path("outage").unlink(missing_ok=True)
            slot = chance.randrange(len(processes))
            kill(processes[slot])
            processes[slot] = hire(slot)
        Path("outage").unlink(missing_ok=True)
        for _ in range(RUNNERS):
            kill(processes.pop(0))
        last_kill = time.monotonic()
        with open_store(place) as store:
            while not has_settled(store) and time.monotonic() < last_kill + LONGEST_SECONDS:
                time.sleep(1)
            seconds = time.monotonic() - last_kill
            owed, repeats, faults = audit(store)
            logs = len(store.logs())
    finally:
        for process in processes:
            kill(process)

    notes = Counter(word for (word,) in lines_of("notes"))
    counts = {
        "Logs, and kills": f"{logs:,} and {kills + RUNNERS}",
        "Forks, and imports": f"{notes['forked']} and {notes['imported']}",
        "Erasures made, and refused": f"{notes['erased']} and {notes['refused']}",
        "Deliveries owed, and repeated": f"{owed:,} and {repeats:,}",
        "Tries that failed in the outage": f"{notes['failed']:,}",
        "From the last kill until all had arrived": f"{seconds:.0f} s",
    }
    faults |= {"Two deliveries of one log at once": notes["overlap"], "Processes that failed": notes["died"]}
    return counts, faults
