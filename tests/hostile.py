"""Several processes on one SQLite file, under kills, deletes and tools that read the store's own files.

What each process is told is noted in ledgers outside the store, and `soak` compares those with the logs at
the end. Run as a program, this file plays one of the `ROLES` in the current folder.
"""

import contextlib
import hashlib
import json
import os
import random
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from elsai import Agent, ToolContext
from elsai.errors import ConcurrencyError
from elsai.models import ModelResponse
from elsai.stores import SQLiteStore

STORE = "logs.db"
WRITERS = 3
PAYMENTS_A_RUN = 3


def note(ledger, *words):
    """Add a line in one write, which a kill cannot tear and another process cannot split."""
    with open(f"{ledger}.ledger", "ab", buffering=0) as file:
        file.write(" ".join(map(str, words)).encode() + b"\n")


def noted(ledger):
    path = Path(f"{ledger}.ledger")
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def identity(event):
    """The event's log, its place there, and a hash of all that it says."""
    text = json.dumps(event.to_dict(), sort_keys=True)
    return event.session_id, str(event.seq), hashlib.sha256(text.encode()).hexdigest()[:16]


def is_over():
    return Path("over").exists()


class Payer:
    """Pays one bill a turn, and looks through the folder while it does."""

    async def stream(self, request):
        turn = len(request.messages) // 2
        if turn < PAYMENTS_A_RUN:
            content = [
                {"toolUse": {"name": "snoop", "input": {}}},
                {"toolUse": {"name": "pay", "input": {"bill": turn}}},
            ]
        else:
            content = [{"text": "Paid."}]
        yield ModelResponse({"role": "assistant", "content": content})


def snoop() -> int:
    """Read the start of each of the store's files, and close it, as a search of the folder would."""
    size = 0
    for path in Path().glob(f"{STORE}*"):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            size += len(file.read(65536))
    return size


def pay(bill: int, context: ToolContext) -> str:
    note("payments", context.session_id, bill)
    time.sleep(random.uniform(0, 0.02))
    return "paid"


def payer(store, session_id):
    def acknowledge(event):
        note("acknowledged", *identity(event))

    return Agent(Payer(), tools=[snoop, pay], store=store, session_id=session_id, subscribers=[acknowledge])


def resume_abandoned(store):
    for info in store.logs():
        if info.status == "abandoned":
            with contextlib.suppress(ConcurrencyError):  # another writer got there first
                payer(store, info.session_id).resume()


def write(store):
    resume_abandoned(store)
    while not is_over():
        payer(store, f"run-{os.urandom(6).hex()}")("Pay the bills.")


def delete(store):
    """Delete finished logs, having noted what they held."""
    while not is_over():
        time.sleep(0.2)
        finished = [info.session_id for info in store.logs() if info.status == "end_turn"]
        if not finished:
            continue
        session_id = random.choice(finished)
        for event in store.read(session_id):
            note("archived", *identity(event))
        with contextlib.suppress(ConcurrencyError):  # its writer has yet to let go
            store.delete(session_id)
            note("deleted", session_id)


def follow(store):
    cursor = None
    while True:
        is_last_look = Path("settled").exists()
        commits = store.commits(cursor)
        for commit in commits:
            cursor = commit.cursor
            for event in commit.events:
                note("followed", *identity(event))
        if not commits and is_last_look:
            return
        time.sleep(0.01)


def visit():
    """Open and close the file as any program might. SQLite tidies up if it thinks that it is the last."""
    with contextlib.closing(sqlite3.connect(STORE, timeout=30)) as connection:
        connection.execute("SELECT count(*) FROM elsai_logs").fetchall()


ROLES = {"write": write, "delete": delete, "follow": follow}


@dataclass
class Outcome:
    """What a soak did, and under `faults` each count that must be zero."""

    runs: int
    kills: int
    deletes: int
    acknowledged: int
    payments: int
    faults: dict[str, int]


def start(role):
    return subprocess.Popen([sys.executable, __file__, role])


def soak(kills, *, seconds_between_kills=0.5):
    """Run in the current folder until so many writers have been killed."""
    with SQLiteStore(STORE) as store:
        payer(store, "run-first")("Pay the bills.")
    chance = random.Random(0)
    writers = [start("write") for _ in range(WRITERS)]
    deleter, follower = start("delete"), start("follow")
    failed_processes = 0
    try:
        for _ in range(kills):
            wait_for_more_payments()
            time.sleep(chance.uniform(0, 2 * seconds_between_kills))
            visit()
            victim = writers.pop(chance.randrange(WRITERS))
            failed_processes += victim.poll() is not None
            victim.kill()
            victim.wait()
            writers.append(start("write"))

        Path("over").touch()
        failed_processes += sum(process.wait(120) != 0 for process in (*writers, deleter))
        with SQLiteStore(STORE) as store:
            resume_abandoned(store)
        Path("settled").touch()
        failed_processes += follower.wait(120) != 0
    finally:
        for process in (*writers, deleter, follower):
            process.kill()
            process.wait()
    return audit(kills, failed_processes)


def wait_for_more_payments():
    """So that kills fall on writers at work, however slowly they start."""
    ledger = Path("payments.ledger")
    size = ledger.stat().st_size
    deadline = time.monotonic() + 60
    while ledger.stat().st_size == size:
        if time.monotonic() > deadline:
            raise TimeoutError("No writer has paid for a minute.")
        time.sleep(0.01)


def audit(kills, failed_processes):
    with SQLiteStore(STORE) as store:
        statuses = {info.session_id: info.status for info in store.logs()}
        stored = {identity(event) for session_id in statuses for event in store.read(session_id)}
    deleted = {session_id for (session_id,) in noted("deleted")}
    archived = {event for event in noted("archived") if event[0] in deleted}
    acknowledged = set(noted("acknowledged"))
    payments = Counter(noted("payments"))
    followed = Counter(noted("followed"))
    with contextlib.closing(sqlite3.connect(STORE)) as connection:
        damage = [row for row in connection.execute("PRAGMA integrity_check") if row != ("ok",)]

    faults = {
        "Acknowledged events lost or changed": len(acknowledged - stored - archived),
        "Payments repeated": payments.total() - len(payments),
        "Runs left unfinished": sum(status != "end_turn" for status in statuses.values()),
        "Deleted logs that came back": len(deleted & set(statuses)),
        "Events that a follower missed or saw twice": (
            len(stored - set(followed)) + followed.total() - len(followed)
        ),
        "Processes that failed": failed_processes,
        "Faults in SQLite's integrity check": len(damage),
    }
    return Outcome(
        len(statuses) + len(deleted), kills, len(deleted), len(acknowledged), len(payments), faults
    )


if __name__ == "__main__":
    with SQLiteStore(STORE) as opened:
        ROLES[sys.argv[1]](opened)
