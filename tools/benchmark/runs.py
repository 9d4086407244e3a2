"""Searching runs, and making the index. Its arguments are a workload and that workload's."""

import asyncio
import http.client
import json
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count

import attrs
import msgspec
from many_logs import PAGE, fill, look
from workloads import Timer

from elsai import Agent
from elsai.errors import ModelError
from elsai.stores._open import open_store
from elsai.stores.contract import Change
from elsai.testing import ScriptedModel, tool_call

TENANTS = 10
DAYS = 100
RUNS_PER_LOG = 5
DAY = timedelta(days=1)
IDS_PER_DAY = 1_000_000
TOKEN = "a-token-for-the-benchmark"


def sql_in(place):
    """Give a connection of the benchmark's own, and its mark for a parameter."""
    if "://" in place:
        import psycopg

        return psycopg.connect(place), "%s"
    import sqlite3

    return sqlite3.connect(place), "?"


def filled(place, logs):
    with open_store(place) as store:
        asyncio.run(fill(store, logs, as_a_run_commits=True))
    return {}


def first_build(place):
    connection, _ = sql_in(place)
    with closing(connection):
        for table in ("", "_tags", "_runs", "_run_tags", "_mark"):
            connection.execute(f"DROP TABLE IF EXISTS elsai_index{table}")
        connection.commit()
    import elsai.stores._query.catalog
    import elsai.stores._sql.index  # noqa: F401 (imports are not what is measured)

    with open_store(place) as store:
        list(store.read("ticket-0"))
        with Timer() as timer:
            assert store.find(limit=1)
        return {"cpu_us": timer.cpu * 1e6 / len(store.logs())}


def fill_a_day(store, day, runs):
    """Each log is a copy of a real conversation. One in ten has a run that failed."""

    def conversation(*last_replies):
        usual = [tool_call("look", order=7), "It has shipped."]
        agent = Agent(
            ScriptedModel([*usual * (RUNS_PER_LOG - 1), *last_replies]),
            tools=[look],
            name="support",
            labels={"tenant": ""},
        )
        try:
            for _ in range(RUNS_PER_LOG):
                agent("Where is order 7?")
        except ModelError:
            return agent.log, "error"
        return agent.log, "end_turn"

    usual, failed = conversation("Goodbye."), conversation(ModelError("Down."))
    logs = runs // RUNS_PER_LOG

    def write(number):
        log, status = failed if number // TENANTS % 10 == 0 else usual
        name = f"ticket-{number}"
        shift = day + DAY * number / logs - log[0].time
        events = [attrs.evolve(event, session_id=name, time=event.time + shift) for event in log]
        events[0] = attrs.evolve(events[0], labels=type(log[0].labels)(tenant=f"t{number % TENANTS}"))
        claim = store.claim(name, lambda order: None)
        store.append(claim, Change(events, status))
        store.release(claim)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write, range(logs)))


def copy_to_earlier_days(place):
    """Copy the logs' headings and what the index has of their runs, but not their events."""
    from elsai.stores._sql.indexing import RUN

    connection, mark = sql_in(place)
    own_ids = "OVERRIDING SYSTEM VALUE" if "://" in place else ""
    with closing(connection):
        cursor = connection.cursor()
        logs = cursor.execute("SELECT id, name, seq, status FROM elsai_logs").fetchall()
        runs = [
            (log, RUN.decode(run))
            for log, run in cursor.execute("SELECT log, run FROM elsai_index_runs").fetchall()
        ]
        cursor.execute("CREATE TEMP TABLE first_tags AS SELECT * FROM elsai_index_run_tags")
        for day in range(1, DAYS):
            ids = day * IDS_PER_DAY
            micros = day * DAY // timedelta(microseconds=1)
            cursor.executemany(
                f"INSERT INTO elsai_logs (id, name, seq, status) {own_ids} "
                f"VALUES ({mark}, {mark}, {mark}, {mark})",
                [(log + ids, b"%d-%b" % (day, name), seq, status) for log, name, seq, status in logs],
            )
            cursor.execute(
                f"INSERT INTO elsai_index "
                f"SELECT log + {ids}, seq, last_active - {micros}, overview, bookmark "
                f"FROM elsai_index WHERE log < {IDS_PER_DAY}"
            )
            earlier = [
                (log, msgspec.structs.replace(run, started=run.started - day * DAY)) for log, run in runs
            ]
            cursor.executemany(
                f"INSERT INTO elsai_index_runs VALUES ({mark}, {mark}, {mark})",
                [(log + ids, run.invocation, msgspec.msgpack.encode(run)) for log, run in earlier],
            )
            cursor.execute(
                "INSERT INTO elsai_index_run_tags "
                f"SELECT tag, started - {micros}, log + {ids}, invocation FROM first_tags"
            )
        if "://" in place:
            cursor.execute("ANALYZE")  # as autovacuum would have, over those days
        connection.commit()


def median_ms(store, search, expected):
    """Each search follows a new run, so that it has to catch the index up first."""
    times = []
    for _ in range(9):
        Agent(ScriptedModel(["Hi."]), store=store)("Go.")
        with Timer() as timer:
            found = search()
        assert found == expected, found
        times.append(timer.wall * 1000)
    return statistics.median(times)


def searches(place, runs):
    last_day = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - DAY
    with open_store(place) as store:
        fill_a_day(store, last_day, runs // DAYS)
        store.runs(limit=1)
    copy_to_earlier_days(place)

    tenant = {"labels": {"tenant": "t7"}}
    middle_day = last_day - DAYS // 2 * DAY
    day = {"since": middle_day, "before": middle_day + DAY}
    in_a_day = runs // DAYS // TENANTS
    with open_store(place) as store:
        [middle] = store.runs(**tenant, **day, limit=1)

        def page_ms(**wanted):
            return median_ms(store, lambda: len(store.runs(**wanted, limit=PAGE)), PAGE)

        def totals_ms(expected, **wanted):
            return median_ms(store, lambda: store.stats(**tenant, **day, **wanted).total.runs, expected)

        return {
            "page_ms": page_ms(),
            "tenant_ms": page_ms(**tenant, cursor=middle),
            "failed_ms": page_ms(**tenant, status="error"),
            "day_ms": totals_ms(in_a_day),
            "failed_day_ms": totals_ms(in_a_day // 10 // RUNS_PER_LOG, status="error"),
        }


def serve(place, descriptor):
    import uvicorn

    from elsai.server import create_app

    agent = Agent(ScriptedModel(["Hi."] * 100_000), name="support", store=place)
    config = uvicorn.Config(create_app([agent], token=TOKEN), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


def requests_meanwhile(place, logs):
    """One client asks for a listing until it gets one, while another makes one durable run after another."""
    with open_store(place) as store:
        asyncio.run(fill(store, logs))
    listener = socket.create_server(("127.0.0.1", 0))
    names = count()

    def timed(method, path, body=None):
        with closing(http.client.HTTPConnection(*listener.getsockname(), timeout=60)) as client:
            began = time.perf_counter()
            client.request(
                method,
                f"/agents/support/{path}",
                body,
                {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"},
            )
            response = client.getresponse()
            response.read()
            return response.status, (time.perf_counter() - began) * 1000

    def run_ms():
        status, milliseconds = timed("POST", f"sessions/s{next(names)}/runs?wait=true", '{"prompt": "Go."}')
        assert status == 200, status
        return milliseconds

    def listings_ms():
        times = []
        status = 503
        while status == 503:
            status, milliseconds = timed("GET", "sessions")
            times.append(milliseconds)
        assert status == 200, status
        return times

    command = [sys.executable, __file__, json.dumps(["serve", place, listener.fileno()])]
    with (
        listener,
        subprocess.Popen(command, pass_fds=[listener.fileno()]) as server,
        ThreadPoolExecutor() as pool,
    ):
        try:
            before = [run_ms() for _ in range(30)]
            listings = pool.submit(listings_ms)
            meanwhile = []
            while not listings.done():
                meanwhile.append(run_ms())
        finally:
            server.terminate()
    return {
        "indexing_s": sum(listings.result()) / 1000,
        "listing_ms": max(listings.result()),
        "usual_run_ms": statistics.median(before),
        "run_ms": statistics.median(meanwhile),
        "longest_run_ms": max(meanwhile),
    }


if __name__ == "__main__":
    workload, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[workload](*arguments)))
