"""Each time that a schedule names begins one log, whatever becomes of workers, clocks and code."""

import asyncio
import json
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from elsai import Agent, Schedule, Worker, load_agent, tool
from elsai import hooks as h
from elsai.errors import ConfigError, ConflictError, ElsaiError, StoreError
from elsai.evals import Case, evaluate
from elsai.replay import verify
from elsai.server import create_app
from elsai.stores import MemoryStore
from elsai.stores._open import open_store
from elsai.testing import tool_call
from tests.support import ADD, ROOT, OwnStore, add, approve, elsai_here, of_type, python, scripted, wait_until

MONDAY_NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


@pytest.fixture
def clock():
    with time_machine.travel(MONDAY_NOON) as traveller:
        yield traveller


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    with open_store(tmp_path / "log.db" if request.param == "sqlite" else None) as opened:
        yield opened


def nightly(cron="0 2 * * *", prompt="Go.", **options):
    return Schedule("nightly", cron, prompt=prompt, **options)


def books(*schedules, store=None, name="books", script=("Done.",) * 1100, **options):
    return scripted(*script, name=name, store=store, schedules=schedules, **options)[0]


def work(*agents):
    Worker(agents).run(once=True)


def openings(store, **filters):
    """How the runs that were fired began, in the order of their times."""
    logs = store.find(labels={"schedule": "nightly"}, **filters)
    found = [each for log in logs for each in of_type(store.read(log.session_id), h.BeforeInvocationEvent)]
    return sorted(found, key=lambda each: datetime.fromisoformat(each.metadata["elsai.due"]))


def fired(store, **filters):
    """The times of those, such as "05 02:00", as the schedule's clocks show them."""
    return [each.metadata["elsai.due"][8:16].replace("T", " ") for each in openings(store, **filters)]


def turn_back(store, minutes):
    """Have schedules count from earlier, for a store or a process whose clock cannot be moved."""
    for record in store.records("schedule"):
        progress = json.loads(record.value)
        earlier = datetime.fromisoformat(progress["through"]) - timedelta(minutes=minutes)
        value = json.dumps(progress | {"through": earlier.isoformat()}).encode()
        store.write_records([record._replace(value=value)])


def hourly_and_not_soon():
    return f"{(datetime.now(UTC).minute + 30) % 60} * * * *"


def test_it_counts_from_when_a_worker_first_saw_it_and_each_firing_is_a_labelled_log(clock, store):
    schedule = nightly(labels={"team": "tax"}, timezone="Europe/Berlin")
    agent = books(schedule, store=store, labels={"team": "all", "tenant": "acme"})
    clock.shift(3 * DAY)
    work(agent)
    assert store.logs() == []

    clock.shift(DAY)
    work(agent)
    work(agent)
    [log] = store.find()
    assert (log.status, log.agent) == ("end_turn", "books")
    assert log.labels == {"schedule": "nightly", "team": "tax", "tenant": "acme"}
    assert log.session_id.startswith("schedule-nightly-20270108T0100Z-")
    assert openings(store)[0].metadata == {"elsai.due": "2027-01-08T02:00:00+01:00"}
    assert verify(list(store.read(log.session_id)), agent).ok


def test_every_missed_firing_runs_and_an_erased_one_does_not_run_again(clock, store):
    agent = books(nightly(), store=store)
    work(agent)
    clock.shift(7 * DAY)
    work(agent)
    assert fired(store) == [f"{day:02} 02:00" for day in range(5, 12)]
    for log in store.logs():
        store.erase(log.session_id)
    work(agent)
    assert store.logs() == []


def test_past_the_limit_the_latest_run_and_the_loss_is_logged_and_recorded(clock, caplog):
    agent = books(nightly("* * * * *"))
    work(agent)
    clock.shift(3650 * DAY)
    work(agent)
    first, *rest = openings(agent.store)
    assert len(rest) == 999 and fired(agent.store)[-1] == "01 12:00"
    assert first.metadata["elsai.skipped_from"] == "2027-01-04T12:01:00+00:00"
    assert not any("elsai.skipped_from" in each.metadata for each in rest)
    [record] = caplog.records
    assert record.levelname == "ERROR" and "from 2027-01-04 12:01 UTC on" in record.message


@pytest.mark.parametrize("option", [{"missed": "last"}, {"overlap": "skip"}])
def test_only_the_latest_missed_firing_runs_if_that_is_asked(clock, option, caplog):
    agent = books(nightly(**option))
    work(agent)
    for days in (7, 1):
        clock.shift(days * DAY)
        work(agent)
    assert fired(agent.store) == ["11 02:00", "12 02:00"]
    assert caplog.text.count("drops its missed firings") == 1


@pytest.mark.parametrize(("overlap", "days"), [("allow", ["05", "06", "07"]), ("skip", ["05", "07"])])
def test_a_firing_runs_beside_an_unfinished_one_unless_it_is_to_skip(clock, store, overlap, days):
    script = [ADD, *["Done."] * 3]
    agent = books(nightly(overlap=overlap), store=store, script=script, tools=[tool(add, approval=True)])
    for _ in range(3):
        work(agent)
        clock.shift(DAY)
    [paused] = store.find(status="paused")
    approve(agent.session(paused.session_id))
    work(agent)
    assert fired(store) == [f"{day} 02:00" for day in days]
    skipped = openings(store)[-1].metadata.get("elsai.skipped_from")
    assert skipped == ("2027-01-06T02:00:00+00:00" if overlap == "skip" else None)


def test_a_run_that_sleeps_counts_as_unfinished(clock):
    async def workflow(flow, text):
        await flow.sleep("rest", 30 * HOUR)
        return text

    agent = Agent(name="books", workflow=workflow, schedules=[nightly(overlap="skip")])
    for _ in range(8):
        work(agent)
        clock.shift(12 * HOUR)
    assert fired(agent.store) == ["05 02:00", "07 02:00"]


@pytest.mark.parametrize("step", [timedelta(minutes=20), timedelta(hours=4)])
@pytest.mark.parametrize(
    ("day", "cron", "times"),
    [
        ((3, 28), "30 2 * * *", ["03:00+02"]),
        ((3, 28), "0,30 2,3 * * *", ["03:00+02", "03:30+02"]),
        ((3, 28), "30 * * * *", ["00:30+01", "01:30+01", "03:30+02", "04:30+02"]),
        ((10, 31), "30 2 * * *", ["02:30+02"]),
        ((10, 31), "30 * * * *", ["01:30+02", "02:30+02", "02:30+01", "03:30+01"]),
    ],
)
def test_when_the_clocks_change_a_fixed_time_fires_once_and_an_hourly_line_every_hour(
    clock, day, cron, times, step
):
    agent = books(nightly(cron, lambda due: f"{due:%H:%M%z}"[:-2], timezone="Europe/Berlin"))
    clock.move_to(datetime(2027, *day, tzinfo=UTC) - HOUR)
    work(agent)
    for _ in range(4 * HOUR // step):
        clock.shift(step)
        work(agent)
    assert [each.messages[0]["content"][0]["text"] for each in openings(agent.store)] == times


def test_a_schedule_first_seen_in_the_repeated_hour_does_not_fire_for_its_first_round(clock):
    agent = books(nightly("30 2 * * *", timezone="Europe/Berlin"))
    clock.move_to(datetime(2027, 10, 31, 1, 10, tzinfo=UTC))
    work(agent)
    clock.shift(25 * HOUR)
    work(agent)
    assert fired(agent.store) == ["01 02:30"]


def test_a_clock_that_is_set_back_fires_nothing_twice(clock):
    agent = books(nightly())
    for days in (0, 2, -2, 3):
        clock.shift(days * DAY)
        work(agent)
    assert fired(agent.store) == ["05 02:00", "06 02:00", "07 02:00"]


@pytest.mark.parametrize(
    ("changed", "later"),
    [
        (nightly("0 */6 * * *"), ["05 18:00", "06 00:00", "06 06:00", "06 12:00"]),
        (nightly(timezone="America/New_York"), ["06 02:00"]),
    ],
)
def test_a_new_line_or_zone_counts_from_now_and_what_the_old_one_missed_still_runs(
    clock, store, changed, later
):
    work(books(nightly(), store=store))
    clock.shift(DAY)
    work(books(changed, store=store))
    assert len(fired(store)) == 1
    clock.shift(DAY)
    work(books(changed, store=store))
    assert fired(store)[1:] == later


def test_old_and_new_workers_side_by_side_fire_each_time_once_and_the_one_that_stays_decides(clock):
    store = MemoryStore()
    old, new = books(nightly("0 2,4 * * *"), store=store), books(nightly("0 3,4 * * *"), store=store)
    with Worker([old]), Worker([new]):
        for count, wait in enumerate((14 * HOUR, HOUR, HOUR), start=1):
            clock.shift(wait)
            wait_until(lambda count=count: len(store.find(status="end_turn")) == count)
    work(new)
    clock.shift(DAY)
    work(new)
    assert fired(store) == ["05 02:00", "05 03:00", "05 04:00", "06 03:00", "06 04:00"]


def test_a_schedule_that_comes_back_after_a_year_counts_afresh(clock, store, caplog):
    work(books(nightly(), store=store))
    work(books(store=store))
    for days in (365, 1):
        clock.shift(days * DAY)
        work(books(nightly(), store=store))
    assert fired(store) == ["05 02:00"]
    assert "was removed on 2027-01-04" in caplog.text


def test_an_old_worker_that_lacks_the_schedule_and_restarts_in_a_deploy_costs_it_nothing(clock):
    agent = books(nightly())
    work(agent)
    work(books(store=agent.store))
    for wait in (15 * HOUR, 2 * DAY):
        clock.shift(wait)
        work(agent)
    assert fired(agent.store) == ["05 02:00", "06 02:00", "07 02:00"]


def test_each_agent_and_each_name_has_a_schedule_of_its_own(clock, store):
    longer = Schedule("nightly-2", "0 3 * * *", prompt="Go.")
    agents = [books(longer, nightly(), store=store), books(nightly(), store=store, name="books/nightly")]
    for _ in range(2):
        for agent in agents:
            work(agent)
        work(books(store=store, name="another"))
        clock.shift(2 * DAY)
    assert fired(store, agent="books") == fired(store, agent="books/nightly") == ["05 02:00", "06 02:00"]
    assert len(store.logs()) == 6
    assert not any("/" in log.session_id for log in store.logs())  # as every caller's has


def test_only_the_agents_that_a_worker_is_given_fire(clock, folder):
    store, worked = MemoryStore(), []
    helper, member = books(nightly(), store=store), books(nightly(), store=store, name="member")

    def work_once() -> None:
        work(helper)
        worked.append(True)

    script = [tool_call("books", prompt="Hi."), "Done."] * 2
    boss = books(store=store, name="boss", script=script, tools=[helper.as_tool()], handoffs=[member])
    tried = books(nightly(), name="tried", script=[tool_call("work_once"), "Done."] * 2, tools=[work_once])
    for _ in range(2):
        boss.session().submit("Hi.")
        sibling = helper.session()
        sibling("Hi.")
        work(boss, sibling.fork(name="forked"))
        evaluate(tried, [Case("a", "Hi.")], [lambda trial: True])
        clock.shift(DAY)
    assert len(worked) == 2
    assert fired(store) == store.records("schedule") == tried.store.records("schedule") == []


@pytest.mark.parametrize(
    "failure", [KeyError("db"), ConflictError("db"), SystemExit(), asyncio.CancelledError()]
)
def test_a_prompt_that_fails_is_raised_after_the_rest_is_done_and_stays_due(clock, failure):
    async def prompt(due):
        if failures:
            raise failures.pop()
        return "Go."

    failures = [failure]
    agent = books(nightly(prompt=prompt), Schedule("other", "0 2 * * *", prompt="Go."))
    work(agent)
    clock.shift(2 * DAY)
    with pytest.raises(ElsaiError, match="'nightly' of 'books' has no prompt for 2027-01-05 02:00 UTC"):
        work(agent)
    assert [log.status for log in agent.store.logs()] == ["end_turn"] * 2
    work(agent)
    assert fired(agent.store) == ["05 02:00", "06 02:00"]


def test_a_worker_tries_a_bad_prompt_again_and_a_slow_one_holds_up_nothing_else(clock, caplog):
    prompts = [None, "Go."]
    never = threading.Event()
    slow = Schedule("slow", "0 2 * * *", prompt=lambda due: never.wait())
    agent = books(slow, nightly(prompt=lambda due: prompts.pop(0)))
    work(agent)
    clock.shift(DAY)
    with Worker([agent]):
        wait_until(lambda: agent.store.find(status="end_turn"))
    never.set()
    assert fired(agent.store) == ["05 02:00"]
    assert caplog.text.count("could not fire") == 1
    work(books(Schedule("slow", "0 2 * * *", prompt="Go."), store=agent.store))
    assert len(agent.store.find(labels={"schedule": "slow"})) == 1


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("nth", [1, 2])
def test_a_commit_whose_fate_is_unknown_fires_once(clock, store, nth, is_stored):
    class Failing(OwnStore):
        firings = 0

        def append(self, claim, change):
            self.firings += bool(change.orders)
            fails = change.orders and self.firings == nth
            if is_stored or not fails:
                super().append(claim, change)
            if fails:
                raise StoreError("The connection is lost.")

    agent = books(nightly(), store=Failing(store))
    work(agent)
    clock.shift(2 * DAY)
    with pytest.raises(StoreError):
        work(agent)
    work(agent)
    assert fired(store) == ["05 02:00", "06 02:00"] and len(store.logs()) == 2


RACER = """
import os, sys
from elsai import Agent, Schedule, Worker
from elsai.testing import ScriptedModel

place, cron, dies_at = sys.argv[1:]
calls = []

def prompt(due):
    calls.append(due)
    if len(calls) == 1:
        print(flush=True)
        sys.stdin.read()  # until every racer has come to the same firing
    if len(calls) == int(dies_at):
        os._exit(0)
    return "Go."

schedules = [Schedule("nightly", cron, prompt=prompt)]
Worker([Agent(ScriptedModel(["Done."] * 99), name="books", store=place, schedules=schedules)]).run(once=True)
"""


def test_processes_that_race_and_die_fire_each_time_once(sql_place):
    cron = hourly_and_not_soon()
    with books(nightly(cron), store=sql_place) as agent:
        work(agent)
        turn_back(agent.store, minutes=20 * 60)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
        racers = [subprocess.Popen([sys.executable, "-c", RACER, sql_place, cron, n], **pipes) for n in "350"]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.close()
        assert [racer.wait() for racer in racers] == [0, 0, 0]
        times = fired(agent.store, status="end_turn")
        assert len(times) == len(set(times)) == len(agent.store.logs()) == 20


@pytest.mark.xdist_group("temporal")
def test_a_worker_on_temporal_fires_and_a_server_on_temporal_does_not(database, temporal):
    async def main():
        async with create_app([agent], token="t", temporal=temporal.address).lifespan():
            await agent.store.find_async()
        assert agent.store.logs() == []
        async with Worker([agent], temporal=temporal.address):
            await asyncio.to_thread(wait_until, lambda: len(agent.store.find(status="end_turn")) == 2)

    with books(nightly(hourly_and_not_soon()), store=database, name="books-on-temporal") as agent:
        work(agent)
        turn_back(agent.store, minutes=120)
        asyncio.run(main())
        assert len(agent.store.logs()) == 2


def test_a_server_fires_with_no_request_in_its_own_store(clock, store):
    async def main():
        async with create_app([books(nightly())], token="t", store=store).lifespan():
            await asyncio.to_thread(wait_until, lambda: store.records("schedule"))
            clock.shift(DAY)
            await asyncio.to_thread(wait_until, lambda: store.find(status="end_turn"))

    asyncio.run(main())
    assert fired(store) == ["05 02:00"]


def test_a_clock_that_jumps_just_as_it_is_read_delays_no_firing(clock):
    class Jumping(MemoryStore):
        readings = 0

        def now(self):
            time = super().now()
            self.readings += 1
            if self.readings == 3:  # the last before the alarm sleeps
                clock.shift(DAY)
            return time

    store = Jumping()

    async def main():
        async with create_app([books(nightly())], token="t", store=store).lifespan():
            await asyncio.to_thread(wait_until, lambda: store.find(status="end_turn"))

    asyncio.run(main())
    assert fired(store) == ["05 02:00"]


def test_a_worker_with_no_schedule_loads_no_cron_library():
    program = "import sys, elsai; elsai.Worker([elsai.Agent(name='a')]).run(once=True); print(*sys.modules)"
    assert {"cronsim", "elsai.scheduling.alarm"}.isdisjoint(python(program).split())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"cron": "0 24 * * *"}, "has a bad hour"),
        ({"cron": "0 0 30 2 *"}, "has a bad day-of-month"),
        ({"cron": "0 0 */31 2 MON#5"}, "never fires"),
        *[
            ({"cron": line}, "five fields")
            for line in ("@daily", "0 0 2 * * *", "", None, "1" * 5000 + " * * * *")
        ],
        *[
            ({"timezone": zone}, "timezone is a name")
            for zone in ("Berlin", "Europe", "../x", "", "a\0", UTC)
        ],
        *[({"name": name}, "schedule's name") for name in ("", "a/b", "a b", "a\n", "a" * 101, None)],
        *[({"prompt": prompt}, "empty") for prompt in ("", [], None)],
        ({"prompt": 7}, "prompt"),
        ({"prompt": lambda: "Go."}, "one argument, the due time"),
        ({"labels": {"schedule": "x"}}, "the schedule's name"),
        ({"labels": {"n": 1}}, "must be text"),
        ({"overlap": "queue"}, "overlap is"),
        ({"missed": "none"}, "missed is"),
    ],
    ids=lambda value: ascii(value)[:30] if isinstance(value, str) else "",
)
def test_a_mistake_in_a_schedule_is_refused_at_once(mistake, message):
    with pytest.raises(ConfigError, match=message):
        Schedule(**{"name": "nightly", "cron": "0 2 * * *", "prompt": "Go."} | mistake)


def test_an_agent_refuses_schedules_that_it_could_not_fire():
    async def workflow(flow, text):
        return text

    image = [{"image": {"format": "png", "source": {"bytes": b"x"}}}]
    for arguments, message in [
        ({"schedules": nightly()}, "must be a list"),
        ({"schedules": ["0 2 * * *"]}, "Schedule objects"),
        ({"schedules": [nightly(), nightly()]}, "Two schedules are named 'nightly'"),
        ({"schedules": [nightly()], "labels": {str(n): "" for n in range(64)}}, "at most 64 labels"),
        ({"schedules": [nightly(prompt=image)], "workflow": workflow}, "text"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Agent(**arguments)


FILE = """\
model: {use: "elsai.testing:ScriptedModel", options: {replies: [Done.]}}
schedules:
  - name: nightly
    cron: 0 2 * * *
    timezone: Europe/Berlin
    labels: {team: tax}
    missed: last
    prompt: {use: "./prompts.py:day"}
  - {name: yearly, cron: 0 0 1 1 *, prompt: {file: prompts.py}}
"""


@pytest.fixture
def file(folder):
    (folder / "prompts.py").write_text("def day(due):\n    return f'Do {due:%A}.'\n")
    (folder / "books.yaml").write_text(FILE)
    return folder / "books.yaml"


def test_the_command_fires_a_files_schedule_and_says_when_it_is_due(clock, file):
    assert (
        "'nightly' of 'books' is next due 2027-01-05 02:00 CET.\n"
        in elsai_here("worker", file, "--once").stderr
    )
    clock.shift(3 * DAY)
    elsai_here("worker", file, "--once")
    assert "last fired for 2027-01-07 02:00 CET" in elsai_here("worker", file, "--once").stderr
    assert "schedule-nightly-20270107T0100Z" in elsai_here("ls", "--label", "schedule=nightly").stdout
    assert "Do Thursday." in elsai_here("show", "last").stdout


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("name: nightly", "name: a/b", "[0].name (line 3)"),
        ("0 2 * * *", "0 2 * *", "[0].cron (line 4)"),
        ("Europe/Berlin", "Berlin", "[0].timezone (line 5)"),
        ("team:", "schedule:", "[0].labels (line 6)"),
        ("missed: last", "missed: first", "[0].missed (line 7)"),
        ("py:day", "py:night", "[0].prompt (line 8)"),
        ("yearly", "nightly", "[1].name (line 9)"),
    ],
)
def test_a_mistake_in_a_files_schedule_names_its_line(file, old, new, place):
    file.write_text(FILE.replace(old, new))
    with pytest.raises(ConfigError) as raised:
        load_agent(file)
    assert f"schedules{place}: " in str(raised.value)


def test_a_prompt_function_that_hangs_is_given_up_on_and_its_firing_stays_due(clock):
    never = threading.Event()

    def hangs(due):
        for _ in range(200):
            if not never.wait(0.05):
                clock.shift(timedelta(minutes=1))

    agent = books(nightly(prompt=hangs))
    work(agent)
    clock.shift(DAY)
    with pytest.raises(ElsaiError, match=r"stays due.*60 seconds"):
        work(agent)
    never.set()
    work(books(nightly(), store=agent.store))
    assert fired(agent.store) == ["05 02:00"]


def test_a_namesake_of_another_tenant_is_refused_and_takes_no_firing(clock, store):
    acmes, bolts = (books(nightly(), store=store, labels={"tenant": name}) for name in ("acme", "bolt"))
    work(acmes)
    clock.shift(DAY)
    with pytest.raises(ConfigError, match="another 'tenant'"), Worker([bolts]):
        pass
    assert fired(store) == []
    work(acmes)
    assert [log.labels["tenant"] for log in store.find()] == ["acme"]


def test_a_label_that_changes_is_moved_to_the_schedule_and_nothing_is_missed(clock, store):
    work(books(nightly(), store=store, labels={"team": "tax"}))
    clock.shift(DAY)
    work(books(nightly(labels={"team": "audit"}), store=store))
    assert [log.labels["team"] for log in store.find()] == ["audit"]
