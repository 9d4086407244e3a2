"""How soon each screen of the console opens in Chromium. Its argument is a number of logs and a store.

An empty store is filled first. The server has a process of its own, whose CPU time is read too. Each screen
is loaded as a whole page, after a new run, and is open when some words of its content are drawn.
"""

import asyncio
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import uvicorn
from many_logs import fill
from playwright.sync_api import sync_playwright

from elsai import Agent, Schedule, Wait, tool
from elsai.agent import AgentConfig, Budget, Price
from elsai.runtime import copy_log
from elsai.server import Operator, create_app
from elsai.stores._open import open_store
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Notes

TOKEN = "dummy"
TENANTS = 2
LOADS = 5
LONG_LOGS = (5_000, 10_000)  # events
SCREENS = {  # who opens it, its address, and the words
    "Runs, with totals and charts of them all": (TOKEN, "runs", "Where is order 7?"),
    "Sorted by tokens": (TOKEN, "runs?sort=tokens", "Ask the clerk."),
    "Those that failed": (TOKEN, "runs?status=error", "Down."),
    "For the operator of half of them": ("t0", "runs", "Where is order 7?"),
    "A search of the latest 250": (TOKEN, "runs?text=order", "Where is order 7?"),
    "Logs": (TOKEN, "runs?view=logs", "newest"),
    "A log": (TOKEN, "log?id=ticket-7", "It has shipped."),
    "A log of 5,000 events": (TOKEN, "log?id=long-5000-{load}", "It has shipped."),
    "A log of 10,000 events": (TOKEN, "log?id=long-10000-{load}", "It has shipped."),
    "The same again": (TOKEN, "log?id=long-10000-0", "It has shipped."),
    "Inbox": (TOKEN, "inbox", "The user asked"),
    "Chat": (TOKEN, "chat?id=ticket-7", "It has shipped."),
    "Schedules": (TOKEN, "automation?tab=schedules", "yearly"),
    "Sleeping": (TOKEN, "automation?tab=sleeping", "The signal"),
    "Stuck": (TOKEN, "automation?tab=stuck", "No run is stuck"),
    "Deliveries": (TOKEN, "automation?tab=deliveries", "No delivery is failing"),
    "Budgets": (TOKEN, "automation?tab=budgets", "for all time"),
    "Notes": (TOKEN, "automation?tab=notes", "Likes kettles."),
}
WHEN_DRAWN = """(words) => new Promise((resolve) => {
  const look = () => document.querySelector("main")?.textContent.includes(words)
    ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))
    : setTimeout(look, 5);
  look();
})"""


@tool(approval=True)
def refund(order: int) -> str:
    """Pay money back."""
    return "Refunded."


def nap() -> Wait:
    """Wait for a parcel."""
    return Wait(until=datetime.now(UTC) + timedelta(days=30), signal="delivered")


def look_up(order: int) -> str:
    """Find an order."""
    return "A kettle, sent on Monday by the usual carrier. " * 4


def support(store, *replies):
    prices = {"scripted": Price(input=3, output=15)}
    clerk = Agent(ScriptedModel(["Looked."]), name="clerk", config=AgentConfig(prices=prices))
    return Agent(
        ScriptedModel(replies),
        name="support",
        tools=[refund, nap, look_up, clerk.as_tool(), Notes(per="user")],
        labels={"tenant": "t0", "user": "u0"},
        schedules=[Schedule("yearly", "0 0 1 7 *", prompt="Take stock.")],
        config=AgentConfig(prices=prices, budgets=[Budget(1000, per="user", period="total")]),
        store=store,
    )


def fill_with_every_kind(store, count):
    """One log in a hundred asks, one sleeps, one has a note, and one calls a sub-agent, which has another."""
    kinds = {
        "Refund it.": [tool_call("refund", order=7)],
        "Wait for it.": [tool_call("nap")],
        "Note it.": [tool_call("remember", text="Likes kettles."), "Noted."],
        "Ask the clerk.": [tool_call("clerk", prompt="Look."), "Done."],
    }
    each = count // 100
    for number in range(each):
        for prompt, replies in kinds.items():
            labels = {"tenant": f"t{number % TENANTS}", "user": f"u{number}"}
            support(store, *replies).session(labels=labels)(prompt)
    asyncio.run(fill(store, count - 5 * each, over=timedelta(days=28), tenants=TENANTS))


def fill_long_logs(store, events):
    """Each run has two model calls and a tool call. Each load has a copy that the server has never read."""
    replies = [tool_call("look_up", order=7), "It has shipped."] * events
    session = support(store, *replies).session(f"long-{events}")
    while store.head(session.session_id).seq < events:
        session("And the next order?")
    for load in range(LOADS):
        copy_log(session.log, store, f"long-{events}-{load}")


def serve(place, descriptor):
    def authenticate(request):
        return Operator("sam", labels={"tenant": "t0"})

    app = create_app([support(place)], token=TOKEN, authenticate=authenticate, max_caller_requests=10**6)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket.socket(fileno=descriptor)])


@contextmanager
def server_of(place):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, __file__, "serve", place, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield process, f"http://127.0.0.1:{listener.getsockname()[1]}/"
            finally:
                process.kill()


def cpu_ms(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return 1000 * (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def open_once(page, process, url, words):
    page.goto("about:blank")
    time.sleep(0.3)  # for the last page's requests to end
    before = cpu_ms(process)
    page.goto(url, wait_until="commit")
    return {"ms": page.evaluate(WHEN_DRAWN, words), "cpu_ms": cpu_ms(process) - before}


def follow_once(page, process, store, log):
    """Add a run to the log that is open, and wait until it is drawn."""
    time.sleep(1)  # for the page to rest after its last load
    before = cpu_ms(process)
    words = f"Reply {time.time_ns()}."
    support(store, words).session(log)("Any news?")
    began = page.evaluate("performance.now()")
    return {"ms": page.evaluate(WHEN_DRAWN, words) - began, "cpu_ms": cpu_ms(process) - before}


def medians_of(loads):
    return {key: statistics.median(load[key] for load in loads) for key in loads[0]}


def measure(count, place):
    results = {}
    with open_store(place) as store:
        if not store.find(limit=1):
            for events in LONG_LOGS:
                fill_long_logs(store, events)
            fill_with_every_kind(store, count)
        store.find(limit=1)  # which makes the index
        with server_of(place) as (process, url), sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            for title, (who, address, words) in SCREENS.items():
                page.goto(f"{url}#token={who}")
                page.wait_for_selector("#operator")
                loads = []
                for load in range(LOADS):
                    support(store, "Hi.").session(f"newest-{time.time_ns()}")("Where is order 7?")
                    loads.append(open_once(page, process, f"{url}#{address.format(load=load)}", words))
                results[title] = medians_of(loads)
                print(title, results[title], file=sys.stderr)
            open_once(page, process, f"{url}#log?id=long-10000", "All runs")
            news = [follow_once(page, process, store, "long-10000") for _ in range(LOADS)]
            results["A new run in an open log of 10,000 events"] = medians_of(news)
    return results


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2], int(sys.argv[3]))
    else:
        print(json.dumps(measure(*json.loads(sys.argv[1]))))
