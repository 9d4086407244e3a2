"""Listing and counting runs. `test_find.py` compares them with a plain fold of random logs."""

import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from elsai import Agent, Wait, tool
from elsai.agent import AgentConfig, Price
from elsai.errors import ConfigError, ModelError
from elsai.evals import Case, evaluate
from elsai.runtime.log.forks import copy_log
from elsai.stores import MemoryStore, SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace
from tests.support import ADD, NO_WAIT, add, elsai_here

CONFIG = AgentConfig(retry_strategy=NO_WAIT, prices={"scripted": Price(input=100_000, output=0)})
"""With this, each reply costs a dollar."""
DOWN = ModelError("Down.")
HELP = tool_call("helper", prompt="Help.")
DAY = timedelta(days=1)


def priced(store, *replies, tools=(add,), name="desk", **options):
    return Agent(ScriptedModel(replies), tools=list(tools), name=name, config=CONFIG, store=store, **options)


def with_a_helper(store, *replies, its_tool=add, **options):
    helper = priced(None, ADD, "Helped.", "Helped.", tools=[its_tool], name="helper")
    return priced(store, *replies, tools=[helper.as_tool()], **options)


def costs(store, **wanted):
    return [(run.invocation, run.status, run.cost) for run in store.runs(**wanted)]


def test_what_a_tenants_failed_runs_cost_yesterday(any_store):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    acme = with_a_helper(any_store, DOWN, HELP, DOWN, "Fine.", ADD, DOWN, labels={"tenant": "acme"})
    other = priced(any_store, ADD, DOWN, labels={"tenant": "globex"})
    for agent, days_ago in ((acme, 2), (acme, 1), (other, 1), (acme, 0.5), (acme, 0)):
        with time_machine.travel(today - days_ago * DAY, tick=False), suppress(ModelError):
            agent("Go.")

    wanted = {"labels": {"tenant": "acme"}, "status": "error", "since": today - DAY, "before": today}
    assert costs(any_store, **wanted) == [(2, "error", 3)]
    [row] = any_store.stats(by="day", **wanted).rows
    assert (row.key, row.runs, row.failures, row.cost) == (str((today - DAY).date()), 1, 1, 3)
    by_agent = asyncio.run(any_store.stats_async(**wanted))
    assert [(row.key, row.runs, row.cost) for row in by_agent.rows] == [("desk", 1, 1), ("helper", 1, 2)]
    assert (by_agent.total.runs, by_agent.total.cost) == (1, 3)
    assert any_store.stats(children=True).total.cost == any_store.stats(by="model").total.cost == 6


def test_each_run_has_the_cost_of_all_below_it_and_the_total_has_it_once(any_store):
    middle = with_a_helper(None, HELP, "Passed on.", name="middle")
    top = priced(any_store, "Hi.", tool_call("middle", prompt="Help."), "Done.", tools=[middle.as_tool()])
    top("Hello.")
    top("Go.")
    runs = any_store.runs(children=True)
    assert [(run.agent, run.cost) for run in runs] == [("helper", 2), ("middle", 4), ("desk", 6), ("desk", 1)]
    total = any_store.stats(children=True).total
    assert (total.runs, total.cost) == (2, 7)


def test_a_run_is_found_by_its_own_tools_text_errors_and_agent(any_store):
    first = priced(any_store, tool_call("add", a="x"), "Sorry.", "Welcome.", session_id="log")
    first("Add apples.")
    first("Thanks.")
    priced(any_store, "Bye.", name="night", session_id="log")("Pears?")

    def found(**wanted):
        return [run.invocation for run in asyncio.run(any_store.runs_async(**wanted))]

    assert found(tool="add") == found(errors=True) == found(text="APPLES") == [1]
    assert (found(text="welcome"), found(agent="night"), found(agent="desk")) == ([2], [3], [2, 1])
    assert [run.turns for run in any_store.runs()] == [1, 1, 2]


def test_an_open_run_has_its_logs_status_and_what_its_sub_agent_has_spent_so_far(any_store):
    seen = []

    @tool(name="add", approval=True)
    def peek(a: int, b: int) -> Wait:
        seen.extend(costs(any_store, status="running"))
        return Wait(signal="go")

    agent = with_a_helper(any_store, HELP, "Done.", its_tool=peek)
    [asked] = agent("Go.").interrupts
    assert costs(any_store, status="paused") == [(1, "paused", 2)]
    agent.resume({asked.id: True})
    assert (seen, costs(any_store, status="sleeping")) == ([(1, "running", 2)], [(1, "sleeping", 2)])
    assert any_store.stats().total.latency_ms["p50"] is None
    agent.signal("go", 1)
    agent.resume()
    assert (costs(any_store), costs(any_store, status="sleeping")) == ([(1, "end_turn", 4)], [])


@pytest.mark.parametrize("edits_a_file", [False, True])
def test_a_pause_is_not_in_a_runs_seconds(any_store, tmp_path, edits_a_file):
    folder = tmp_path / "project"
    folder.mkdir()
    workspaces = [Workspace(folder, shell=False)] if edits_a_file else []
    with time_machine.travel(datetime.now(UTC) - 2 * DAY, tick=False) as clock:

        @tool(name="add", approval=True)
        def slow(a: int, b: int) -> int:
            clock.shift(7)
            return 0

        agent = priced(any_store, ADD, "Done.", tools=[slow, *workspaces])
        [asked] = agent("Go.").interrupts
        clock.shift(DAY)
        (folder / "mine.txt").write_text("Written during the pause.")
        agent.resume({asked.id: True})
    assert [run.seconds for run in any_store.runs()] == [7]


def test_runs_that_were_retried_or_rewound_still_cost_money(any_store):
    agent = priced(any_store, ADD, DOWN, "Done.", "Again.")
    with pytest.raises(ModelError):
        agent("Go.")
    agent.resume(retry=True)
    any_store.runs()
    agent.rewind()
    agent("Go.")
    assert costs(any_store) == [(3, "end_turn", 1), (2, "end_turn", 1), (1, "error", 1)]


def test_a_fork_inside_a_sub_agent_counts_only_what_it_spends_itself(any_store):
    agent = with_a_helper(any_store, HELP, "Done.", its_tool=tool(add, approval=True))
    agent("Go.")
    fork = agent.fork()
    fork.resume({asked.id: True for asked in fork.interrupts})
    assert costs(any_store) == [(1, "paused", 2)]
    assert costs(any_store, forks=True) == [(1, "end_turn", 2), (1, "paused", 2)]
    assert [any_store.info(each.session_id).source for each in (agent, fork)] == [None, agent.session_id]


def test_trials_are_left_out_unless_asked_for(any_store):
    evaluate(
        priced(None, "Hi.", labels={"tenant": "acme"}),
        [Case("hello", "Hello.")],
        [lambda trial: True],
        store=any_store,
    )
    assert (costs(any_store), any_store.stats().total.runs) == ([], 0)
    assert costs(any_store, forks=True, labels={"tenant": "acme"}) == [(1, "end_turn", 1)]


@pytest.mark.parametrize("with_children", [True, False])
def test_an_import_costs_the_same_with_or_without_its_sub_agents(any_store, with_children):
    source = MemoryStore()
    with_a_helper(source, HELP, "Done.")("Go.")
    for info in source.find(children=with_children):
        copy_log(list(source.read(info.session_id)), any_store, info.session_id)
    assert costs(any_store) == [(1, "end_turn", 4)]
    assert any_store.runs()[0].started == source.runs()[0].started


def test_later_feedback_and_labels_reach_earlier_runs_even_while_they_wait_to_be_logged(any_store):
    def low():
        return [(run.invocation, run.score) for run in any_store.runs(max_score=0.5, labels={"queue": "b"})]

    seen = []

    @tool(name="add")
    def rate(a: int, b: int) -> int:
        agent.label(queue="b")
        agent.feedback(0.5, invocation=1, name="tone")
        seen.extend(low())
        return 0

    agent = priced(any_store, "One.", "Two.", ADD, "Three.", tools=[rate])
    for _ in range(3):
        agent("Go.")
        agent.label(queue="a")
        assert low() == []
    agent.label(queue="b")
    assert seen == low() == [(1, 0.5)]
    agent.feedback(0, invocation=1)
    agent.feedback(1, invocation=2)
    assert low() == [(1, 0)]
    agent.feedback(None, invocation=1)
    agent.feedback(None, invocation=1, name="tone")
    assert (low(), len(any_store.runs())) == ([], 3)


def test_erased_runs_go_and_a_sub_agent_that_is_left_counts_by_itself(any_store):
    for name in ("erased", "deleted"):
        with_a_helper(any_store, HELP, "Done.", session_id=name)("Go.")
    assert any_store.stats().total.cost == 8
    any_store.erase("erased")
    any_store.delete("deleted")
    priced(any_store, "Hi.", session_id="deleted")("Go.")
    assert [(run.agent, run.cost) for run in any_store.runs()] == [("desk", 1), ("helper", 2)]


def test_pages_miss_none_of_the_runs_that_started_at_one_moment(any_store):
    with time_machine.travel(datetime.now(UTC) - DAY, tick=False):
        for name in ("a", "é", "B"):
            agent = priced(any_store, *["Hi."] * 25, session_id=name)
            for _ in range(25):
                agent("Go.")
    paged = any_store.runs(limit=70)
    paged += any_store.runs(limit=70, cursor=paged[-1])
    assert [(run.session_id, run.invocation) for run in paged] == [
        (name, number) for name in "éaB" for number in range(25, 0, -1)
    ]


@pytest.mark.parametrize(
    "wanted",
    [
        {"labels": None},
        {"labels": {}},
        {"max_score": None},
        {"max_score": 2},
        {"max_score": True},
        {"max_score": float("nan")},
        {"forks": "yes"},
        {"status": " "},
    ],
)
def test_a_bad_filter_is_refused(wanted):
    for search in (MemoryStore().runs, MemoryStore().stats):
        with pytest.raises(ConfigError, match=next(iter(wanted))):
            search(**wanted)


def test_the_commands(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as store:
        agent = priced(store, "One.", "Two.", "Three.", session_id="log")
        agent("Go.")
        agent.feedback(0)
        agent("Go.")
        agent.fork()("Go.")

    def command(*words, code=0):
        return elsai_here(*words, "--store", tmp_path / "log.db", code=code)

    [run] = json.loads(command("runs", "--max-score", "0", "--json").stdout)
    assert (run["session_id"], run["invocation"], run["score"], run["cost"]) == ("log", 1, 0, 1)
    assert len(command("runs", "--limit", "1").stdout.splitlines()) == 2
    assert json.loads(command("stats", "--forks", "--json").stdout)["total"]["runs"] == 3
    assert "--max-score is a number" in command("runs", "--max-score", "low", code=2).stderr


def test_a_label_that_is_added_later_makes_no_run_a_trial(any_store):
    agent = priced(any_store, "Hello.")
    agent("Hi.")
    agent.label(**{"eval.case": "a greeting"})
    assert costs(any_store) == [(1, "end_turn", 1)]


def test_the_command_says_what_a_status_is_when_no_run_has_it(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as store:
        priced(store, "Hello.")("Hi.")
    shown = elsai_here("runs", "--status", "failed", "--store", str(tmp_path / "log.db"))
    assert "such as end_turn or error" in shown.stderr
